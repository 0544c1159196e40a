"""Uploads large data, such as weights, to a session as blobs that requests name by digest.

The session keeps a blob for the length of a `with` block, in which the caller makes the request
that refers to it. A graph keeps what it has taken from a blob after that.
"""

import contextlib
import hashlib
import threading
from collections.abc import Iterator, Sequence

from ged._arrays import pieces
from ged._channel import Channel
from ged.v1 import service_pb2


class Blobs:
    def __init__(self, channel: Channel, session_id: str) -> None:
        self._channel = channel
        self._session_id = session_id
        self._lock = threading.Lock()  # Or one thread might remove a blob that another has sent.

    @contextlib.contextmanager
    def held(self, blobs: Sequence[bytes | memoryview]) -> Iterator[list[str]]:
        """Uploads the blobs and gives their digests. Graphs keep what they take from them."""
        digests = [hashlib.sha256(blob).hexdigest() for blob in blobs]
        with self._lock:
            try:
                distinct = dict(zip(digests, blobs, strict=True))
                self._channel.call("UploadBlobs", lambda: self._requests(distinct))
                yield digests
            finally:
                request = service_pb2.RemoveBlobsRequest(
                    session_id=self._session_id, digests=digests
                )
                self._channel.tidy("RemoveBlobs", request)

    def _requests(
        self, blobs: dict[str, bytes | memoryview]
    ) -> Iterator[service_pb2.UploadBlobsRequest]:
        for digest, blob in blobs.items():
            header = service_pb2.BlobHeader(
                session_id=self._session_id, size=len(blob), digest=digest
            )
            yield service_pb2.UploadBlobsRequest(header=header)
            for piece in pieces(blob):
                yield service_pb2.UploadBlobsRequest(data=piece)
