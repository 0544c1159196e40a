"""Decides whether a failed call is made again, so that scripts outlast a restart of the daemon.

A call is repeated only if that cannot do its work twice: its method is idempotent, or the daemon is
known not to have started on it. The channel asks after each failure, and this module also limits
how long it waits for the daemon to return.
"""

import math
import os
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import grpc

from ged._errors import InvalidArgumentError
from ged.v1 import service_pb2

Change = service_pb2.RunGraphRequest | service_pb2.WriteVariablesRequest

# Making one of these twice has the effect of making it once, but for an empty session left behind.
REPEATABLE = frozenset(
    {
        *("CreateSession", "CloseSession", "UnloadSession", "ListSessions", "GetStats"),
        *("FindMissingBlobs", "UploadBlobs", "RemoveBlobs"),
        *("AddGraph", "BindWeights", "ListGraphs", "RemoveGraph", "BuildGraph", "FetchPlan"),
        *("ListVariables", "ReadVariables", "StreamReadVariables"),
    }
)

_DEFAULT_SECONDS = 60
_BRIEF_SECONDS = 3  # For an address that may be mistyped, and for tidying up.
_PAUSE_SECONDS = 0.1
_MAX_TIMEOUT = 1e9  # Thirty years. A much later deadline would overflow gRPC's clock.
_MAX_LOSSES = 2  # A call that is cut off again and again may be what brings the daemon down.

# While a call is open, a quiet daemon is pinged, and counts as dead if it does not answer. Its
# event loop answers, however long the call's own work takes.
PING_SECONDS, PING_ANSWER_SECONDS = 20, 40
_PING_UNANSWERED = re.compile("keepalive|ping timeout|timed out", re.IGNORECASE)
# How gRPC ends a call that it has sent to a daemon which was stopping, or had just gone.
_CAME_LATE = re.compile("GOAWAY|Broken pipe")


def deadline_after(timeout: float | None) -> float | None:
    """On the monotonic clock. None, as infinity, sets no limit."""
    if timeout is not None and not timeout > 0:
        raise InvalidArgumentError(f"timeout is {timeout}, and must be a positive number or None")
    return None if timeout is None or timeout > _MAX_TIMEOUT else time.monotonic() + timeout


def seconds_until(deadline: float | None) -> float | None:
    return None if deadline is None else max(deadline - time.monotonic(), 0)


def _read_seconds(seconds: float | None) -> float | None:
    said = os.environ.get("GED_RETRY_SECONDS") or None if seconds is None else seconds
    try:
        if said is None or 0 <= float(said) < math.inf:
            return None if said is None else float(said)
    except ValueError:
        pass
    name = "GED_RETRY_SECONDS" if seconds is None else "retry_seconds"
    raise InvalidArgumentError(f'{name} is "{said}", and must be a number, 0 or more')


@dataclass
class Attempts:
    """Those of one call. Calls that tidy up share one brief wait.

    `change` is the request of a call that changes variables.
    """

    repeatable: bool
    change: Change | None = None
    tidying: bool = False
    first_failure: float | None = None
    losses: int = 0


def _pin(failure: grpc.RpcError, change: Change | None) -> bool:
    """gRPC ends a call that arrives just as a daemon stops, before the daemon sees it.

    That status is no proof, so the request now asks for the very version that it was meant for,
    and is refused if it has had its effect after all.
    """
    came_late = failure.code().name == "CANCELLED" or _CAME_LATE.search(failure.details() or "")
    if not came_late or change is None or not change.variables_since:
        return False
    change.variables_version = change.variables_since
    return True


class RetryPolicy:
    """How long one channel waits for its daemon. `seconds` is as connect takes it."""

    def __init__(self, seconds: float | None) -> None:
        self.seconds = _read_seconds(seconds)
        self._has_answered = False
        self._silent_since: float | None = None

    def note_answer(self) -> None:
        self._has_answered = True
        self._silent_since = None

    def _may_repeat(self, failure: grpc.RpcError, attempts: Attempts) -> bool:
        """The daemon's own statuses say whether it had started on the call."""
        if failure.code().name == "DEADLINE_EXCEEDED":
            return False
        trailers: Iterable[Any] = failure.trailing_metadata() or ()
        started = [value for key, value in trailers if key == "ged-started"]
        if started or failure.code().name not in ("UNAVAILABLE", "CANCELLED"):
            self._has_answered = True
            return started == ["false"]
        details = failure.details() or ""
        if details.startswith("failed to connect"):
            return (
                self._has_answered or "No such file" in details or "Connection refused" in details
            )
        attempts.losses += 1
        attempts.first_failure = None  # It was at work, perhaps for long, so a new wait begins.
        if _PING_UNANSWERED.search(details):  # That silence is a part of the wait.
            attempts.first_failure = time.monotonic() - PING_SECONDS - PING_ANSWER_SECONDS
        is_safe = attempts.repeatable or _pin(failure, attempts.change)
        return is_safe and attempts.losses <= _MAX_LOSSES

    def waits(self, failure: grpc.RpcError, attempts: Attempts) -> bool:
        """Whether to try again. If so, it has paused."""
        if not self._may_repeat(failure, attempts):
            return False
        now = time.monotonic()
        silent_since = self._silent_since = self._silent_since or now
        attempts.first_failure = attempts.first_failure or now
        limit = self.seconds
        if limit is None:
            limit = _DEFAULT_SECONDS if self._has_answered else _BRIEF_SECONDS
        if attempts.tidying and now >= silent_since + _BRIEF_SECONDS:
            return False
        if now >= attempts.first_failure + limit:
            return False
        time.sleep(_PAUSE_SECONDS)
        return True
