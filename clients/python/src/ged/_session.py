"""Sessions, which hold graphs and variables."""

import itertools
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy.typing as npt

from ged._arrays import CHUNK_BYTES, Array, Outgoing, receive
from ged._blobs import Blobs
from ged._channel import Channel
from ged._errors import BuildWarning
from ged._graph import Graph
from ged._group import Group
from ged._model import Model, air_files
from ged._options import build_options
from ged._version import Version
from ged.v1 import graph_pb2, service_pb2, tensor_pb2


def _listed(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


class Session:
    """Made by Client.session or Client.attach. Threads may share it.

    Attributes:
        address: Its daemon's.
        group: The one that it joined last, or None.
    """

    def __init__(
        self,
        channel: Channel,
        id: str,
        on_close: Callable[["Session"], None],
        version: int = 0,
        prefix: str = "g",
    ) -> None:
        self.id = id
        self.address = channel.address
        self.group: Group | None = None
        self._channel = channel
        self._on_close = on_close
        self._blobs = Blobs(channel, id)
        self._version = Version(version)
        self._graph_ids = map((prefix + "{}").format, itertools.count())

    def build(
        self,
        model: str | os.PathLike[str] | bytes | graph_pb2.Graph,
        *,
        name: str | None = None,
        **options: Any,
    ) -> Graph:
        """Compiles an ONNX file or its bytes, an .air file or a Graph message.

        `options` are BuildOptions' fields. An ONNX model's large weights are sent only when the
        graph first runs. What the plan warns of is a BuildWarning. A miss is explained by the
        earlier builds of the same `name`: by default a file's path, and otherwise the graph's
        number in its session.
        """
        request = service_pb2.AddGraphRequest(
            session_id=self.id, graph_id=next(self._graph_ids), options=build_options(options)
        )
        if not name and isinstance(model, str | os.PathLike):
            name = str(Path(model).parent.resolve() / Path(model).name)
        request.name = (name or "").encode(errors="backslashreplace").decode()
        onnx = None
        if isinstance(model, graph_pb2.Graph):
            request.graph.CopyFrom(model)
            self._channel.call("AddGraph", request)
        elif not isinstance(model, bytes) and Path(model).suffix.lower() == ".air":
            self._add_air(request, Path(model).absolute())
        else:
            if isinstance(model, bytes):
                onnx = Model(model)
            else:
                onnx = Model(Path(model).read_bytes(), Path(model).absolute())
            self._add_onnx(request, onnx.skeleton)
        graph = Graph(self._channel, self._blobs, self.id, request.graph_id, onnx, self._version)
        for warning in graph.summary.warnings:
            warnings.warn(warning, BuildWarning, 2)
        return graph

    def _add_air(self, request: service_pb2.AddGraphRequest, path: Path) -> None:
        data = path.read_bytes()
        files = air_files(data, path)
        with self._blobs.held([data, *files.values()]) as (request.air_digest, *digests):
            for location, digest in zip(files, digests, strict=True):
                request.files.add(location=location, digest=digest)
            self._channel.call("AddGraph", request)

    def _add_onnx(self, request: service_pb2.AddGraphRequest, skeleton: bytes) -> None:
        if len(skeleton) <= CHUNK_BYTES:
            request.onnx = skeleton
            self._channel.call("AddGraph", request)
            return
        with self._blobs.held([skeleton]) as (request.onnx_digest,):
            self._channel.call("AddGraph", request)

    def join(self, name: str, rank: int, size: int, timeout: float = 600) -> Group:
        """Makes the session one rank of a group, in which its graphs' collectives meet the others'.

        It returns at once. A step waits `timeout` seconds for the other ranks.
        """
        self.group = Group(self._channel, self.id, name, rank, size, timeout)
        return self.group

    def write_variables(self, values: Mapping[str, npt.ArrayLike]) -> None:
        """Gives variables values, creating those that are new: all between two steps, or none."""
        outgoing = Outgoing(values.items())
        start = service_pb2.WriteVariablesRequest(
            session_id=self.id, variables=outgoing.tensors, variables_since=self._version.seen
        )
        if outgoing.whole:
            written = self._channel.call("WriteVariables", start, change=start)
        else:
            part = service_pb2.StreamWriteVariablesRequest
            written = self._channel.call(
                "StreamWriteVariables", lambda: outgoing.stream(part, start), change=start
            )
        self._version.note(written.variables_version)

    def read_variables(self, names: Iterable[str]) -> dict[str, Array]:
        """The values that variables have at one moment between two steps."""
        request = service_pb2.ReadVariablesRequest(
            session_id=self.id, names=_listed(names), variables_since=self._version.seen
        )
        parts = self._channel.stream("StreamReadVariables", request)
        result = next(part.result for part in parts if part.HasField("result"))
        self._version.note(result.variables_version)
        return receive(result.variables, (part.chunk for part in parts if part.HasField("chunk")))

    @property
    def variables_version(self) -> int:
        """The latest version of the variables that the daemon has reported to this object."""
        return self._version.seen

    def checkpoint(self) -> int:
        """Has the daemon store the variables as they are between two steps. Gives their version."""
        request = service_pb2.CheckpointVariablesRequest(
            session_id=self.id, variables_since=self._version.seen
        )
        written = self._channel.call("CheckpointVariables", request, repeatable=True)
        version: int = written.variables_version
        self._version.note(version)
        return version

    def accept_rollback(self) -> None:
        """After a RolledBackError, goes on with the variables as the daemon has them."""
        request = service_pb2.CheckpointVariablesRequest(session_id=self.id, accept_rollback=True)
        self._version.accept(self._channel.call("CheckpointVariables", request).variables_version)

    def variables(self) -> list[tensor_pb2.TensorInfo]:
        """The name and type of each variable, oldest first."""
        request = service_pb2.ListVariablesRequest(session_id=self.id)
        return list(self._channel.call("ListVariables", request).variables)

    def remove_variables(self, names: Iterable[str]) -> None:
        """Frees variables. A name that the session does not have is passed over."""
        request = service_pb2.RemoveVariablesRequest(session_id=self.id, names=_listed(names))
        self._channel.call("RemoveVariables", request)

    def close(self) -> None:
        """Frees all that the session holds. It raises nothing, even if the daemon has gone."""
        self._on_close(self)
        request = service_pb2.CloseSessionRequest(session_id=self.id)
        self._channel.tidy("CloseSession", request)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
