"""The gRPC channel to one daemon, through which the whole package makes its calls.

It takes a method's name and a request, and gives the response or raises a `ged.Error`. Retries
across a restart of the daemon (`_retry`), the diagnosis of TLS failures (`_tls`) and the handling
of Ctrl-C (`_interrupts`) are applied here, so that no caller repeats them.
"""

import contextlib
import itertools
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import grpc
from google.protobuf import message_factory

from ged._errors import DeadlineExceededError, Error, FailedPreconditionError, translate
from ged._interrupts import SafeInterrupt
from ged._retry import (
    PING_ANSWER_SECONDS,
    PING_SECONDS,
    REPEATABLE,
    Attempts,
    Change,
    RetryPolicy,
    seconds_until,
)
from ged._tls import Tls, diagnose
from ged.v1 import service_pb2

_T = TypeVar("_T")

_CLOSE_SECONDS = 2
_TIDY_SECONDS = 10
_TIDY_AGAIN_SECONDS = 0.2  # After such a call has had no answer.
_OPTIONS: list[tuple[str, int | str]] = [
    ("grpc.max_receive_message_length", 16 << 20),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),  # They would keep a copy of what a stream has sent.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.keepalive_time_ms", PING_SECONDS * 1000),
    ("grpc.keepalive_timeout_ms", PING_ANSWER_SECONDS * 1000),
    ("grpc.http2.ping_timeout_ms", PING_ANSWER_SECONDS * 1000),
    ("grpc.http2.max_pings_without_data", 0),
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

    def __init__(
        self, address: str, target: str, tls: Tls | None, retries: RetryPolicy, is_private: bool
    ) -> None:
        self.is_private = is_private  # Whether its daemon ends with it.
        self.address = address
        self._owner: int | None = os.getpid()
        self._tls = tls
        self._tidy_seconds: float = _TIDY_SECONDS
        self._retries = retries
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

    @property
    def files(self) -> list[Path]:
        """Those that it reads."""
        paths = (self._tls.ca, self._tls.cert, self._tls.key) if self._tls else ()
        return [Path(path) for path in paths if path]

    def _explain(self, failure: grpc.RpcError) -> Error:
        return diagnose(failure, self.address, self._tls) or translate(failure, self.address)

    def _start(self, method: str, request: object, timeout: float | None = None) -> Any:
        if not self.is_open:
            raise FailedPreconditionError("the client is closed, or belongs to another process")
        return self._methods[method](request() if callable(request) else request, timeout=timeout)

    def _persist(self, attempt: Callable[[], _T], attempts: Attempts) -> _T:
        while True:
            try:
                with SafeInterrupt():
                    result = attempt()
            except grpc.RpcError as failure:
                if not (self.is_open and self._retries.waits(failure, attempts)):
                    raise self._explain(failure) from None
            else:
                self._retries.note_answer()
                self._tidy_seconds = _TIDY_SECONDS
                return result

    def call(
        self,
        method: str,
        request: object,
        *,
        repeatable: bool = False,
        change: Change | None = None,
        deadline: float | None = None,
    ) -> Any:
        """The one response. For a stream of requests, `request` is a function that gives them.

        A call that a restart has cut off is made again if its method, or `repeatable`, allows it.
        One that changes variables gives its request, or the start of its stream, as `change`.
        `deadline` is on the monotonic clock, and holds for all attempts together.
        """
        attempts = Attempts(repeatable or method in REPEATABLE, change)
        if not (attempts.repeatable or change):
            self._await_daemon(deadline)
        return self._persist(
            lambda: self._start(method, request, seconds_until(deadline)), attempts
        )

    def stream(
        self,
        method: str,
        request: object,
        *,
        repeatable: bool = False,
        change: Change | None = None,
        deadline: float | None = None,
    ) -> Iterator[Any]:
        """The same for many responses, until the first. Not reading to the end cancels the call."""

        def begin() -> tuple[Any, list[Any]]:
            call = self._start(method, request, seconds_until(deadline))
            try:
                return call, list(itertools.islice(call, 1))
            except BaseException:
                call.cancel()
                raise

        call, first = self._persist(begin, Attempts(repeatable or method in REPEATABLE, change))
        try:
            yield from first
            while True:
                with SafeInterrupt():
                    response = next(call, None)
                if response is None:
                    return
                yield response
        except grpc.RpcError as failure:
            raise self._explain(failure) from None
        finally:
            with SafeInterrupt():
                call.cancel()

    def _await_daemon(self, deadline: float | None) -> None:
        """Before a call that is never repeated, lest it go to a connection that has ended."""
        if self._retries.seconds != 0:
            self.call("GetStats", service_pb2.GetStatsRequest(), deadline=deadline)

    def converse(self, method: str, request: object, deadline: float | None = None) -> Any:
        """A call that is never repeated, as gRPC gives it. It begins once the daemon is there."""
        self._await_daemon(deadline)
        with SafeInterrupt():
            return self._start(method, request, seconds_until(deadline))

    def tidy(self, method: str, request: object, waits: bool = False) -> bool:
        """A call on the way out, which raises nothing and says if it succeeded. It soon gives up on
        a daemon that is away and, unless it `waits`, on one that is slow."""
        timeout = None if waits else self._tidy_seconds
        attempts = Attempts(True, tidying=True)
        try:
            self._persist(lambda: self._start(method, request, timeout), attempts)
        except Error as failure:
            if isinstance(failure, DeadlineExceededError):
                self._tidy_seconds = _TIDY_AGAIN_SECONDS
            return False
        return True

    def close(self) -> None:
        was_open, self._owner = self.is_open, None
        if not was_open:
            return
        # grpcio cancels every call, and then waits for ever for one that Ctrl-C has orphaned.
        closing = threading.Thread(target=self._channel.close, daemon=True)
        with contextlib.suppress(RuntimeError):  # From 3.12 on, no thread starts at Python's exit.
            closing.start()
            closing.join(_CLOSE_SECONDS)
