"""Calls to one daemon's GraphEngine service."""

import os
from collections.abc import Iterator
from typing import Any

import grpc
from google.protobuf import message_factory

from ged._errors import Error, FailedPreconditionError, translate
from ged._tls import Tls, diagnose
from ged.v1 import service_pb2

_OPTIONS: list[tuple[str, int | str]] = [
    ("grpc.max_receive_message_length", 16 << 20),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),  # They would keep a copy of what a stream has sent.
    ("grpc.use_local_subchannel_pool", 1),
    # A thread that waited on JoinGroup would be inside gRPC whenever a data loader forks.
    ("SingleThreadedUnaryStream", 1),
]


def _open(target: str, tls: Tls | None) -> grpc.Channel:
    if not tls:
        return grpc.insecure_channel(target, _OPTIONS)
    name = [("grpc.ssl_target_name_override", tls.server_name)] if tls.server_name else []
    return grpc.secure_channel(target, tls.credentials(), [*_OPTIONS, *name])


class Channel:
    """Thread-safe. `address` is as the user gave it, and `target` as gRPC takes it."""

    def __init__(self, address: str, target: str, tls: Tls | None = None) -> None:
        self.address = address
        self._owner: int | None = os.getpid()
        self._tls = tls
        self._channel = _open(target, tls)
        service = service_pb2.DESCRIPTOR.services_by_name["GraphEngine"]
        self._methods = {method.name: self._stub(method) for method in service.methods}

    def _stub(self, method: Any) -> Any:
        sides = (method.client_streaming, method.server_streaming)
        make = getattr(self._channel, "_".join("stream" if side else "unary" for side in sides))
        return make(
            f"/{method.containing_service.full_name}/{method.name}",
            message_factory.GetMessageClass(method.input_type).SerializeToString,
            message_factory.GetMessageClass(method.output_type).FromString,
        )

    @property
    def is_open(self) -> bool:
        """False in a forked child too, which must not tidy up what its parent still uses."""
        return self._owner == os.getpid()

    def _explain(self, failure: grpc.RpcError) -> Error:
        return diagnose(failure, self.address, self._tls) or translate(failure, self.address)

    def call(self, method: str, request: object, timeout: float | None = None) -> Any:
        """The response or, if the method streams them, the call. `request` may be an iterator."""
        if not self.is_open:
            raise FailedPreconditionError("the client is closed, or belongs to another process")
        try:
            return self._methods[method](request, timeout=timeout)
        except grpc.RpcError as failure:
            raise self._explain(failure) from None

    def stream(self, method: str, request: object) -> Iterator[Any]:
        """The responses. The call is cancelled if they are not read to the end."""
        call = self.call(method, request)
        try:
            yield from call
        except grpc.RpcError as failure:
            raise self._explain(failure) from None
        finally:
            call.cancel()

    def close(self) -> None:
        if self.is_open:
            self._channel.close()
        self._owner = None
