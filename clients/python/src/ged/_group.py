"""`Group`, which makes a session one rank of a job that several processes run together.

The collectives in the graphs of a group's sessions, such as AllReduce, exchange data with each
other. Membership is a call that stays open, so the daemon learns at once when a rank's process has
died, and fails the others' steps instead of leaving them to wait.
"""

import math
from typing import Self

import grpc

from ged._channel import Channel
from ged._errors import InvalidArgumentError, translate
from ged.v1 import service_pb2

_MAX_FIELD = 2**32 - 1


class Group:
    """Made by Session.join. The membership ends with `leave`, the session or the process.

    Attributes:
        id: Equal for ranks that have joined the same group on the same daemon, and for no others.
    """

    def __init__(
        self, channel: Channel, session_id: str, name: str, rank: int, size: int, timeout: float
    ) -> None:
        if not (0 <= rank <= _MAX_FIELD and 0 <= size <= _MAX_FIELD):
            raise InvalidArgumentError(f"there is no rank {rank} in a group of {size}")
        if not timeout > 0:
            raise InvalidArgumentError(f"timeout is {timeout}, and must be positive")
        self.name, self.rank, self.size = name, rank, size
        request = service_pb2.JoinGroupRequest(
            session_id=session_id,
            name=name,
            rank=rank,
            size=size,
            timeout_ms=math.ceil(min(timeout * 1000, _MAX_FIELD)),
        )
        self._channel = channel
        self._call = channel.converse("JoinGroup", request)
        try:
            self.id: str = next(self._call).group_id
        except grpc.RpcError as failure:
            raise translate(failure, channel.address) from None

    def leave(self) -> None:
        """Breaks the group: no member can take another step with collectives."""
        if self._channel.is_open:
            self._call.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.leave()
