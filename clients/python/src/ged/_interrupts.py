"""Context managers that postpone Ctrl-C through code that an exception would corrupt.

Python raises KeyboardInterrupt between any two bytecodes. That could leave one of grpcio's locks
held, or lose the count of the steps that the device has run. These catch SIGINT, and deliver it at
a safe point.
"""

# The module `signal` wraps this one in enums, which would add a tenth to a small call.
import _signal  # type: ignore[import-not-found]
import os
import threading
import traceback
from types import FrameType
from typing import Any

_RESEND_SECONDS = 0.001


class _Interception:
    """Within it, SIGINT goes to `_handle` first. Inside a hold, it does nothing."""

    def __enter__(self) -> None:
        self._held: tuple[Any, ...] | None = None
        in_charge = threading.current_thread() is threading.main_thread()
        self._handler: Any = _signal.getsignal(_signal.SIGINT) if in_charge else None
        if isinstance(getattr(self._handler, "__self__", None), HeldInterrupt):
            self._handler = None
        if callable(self._handler):
            _signal.signal(_signal.SIGINT, self._handle)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        raise NotImplementedError

    def __exit__(self, *_: object) -> None:
        if callable(self._handler):
            _signal.signal(_signal.SIGINT, self._handler)
            if self._held:
                self._handler(*self._held)


class HeldInterrupt(_Interception):
    """For counting steps: the first SIGINT takes effect on leaving, and a second at once."""

    def _handle(self, number: int, frame: FrameType | None) -> None:
        earlier, self._held = self._held, None if self._held else (number, frame)
        if earlier:
            self._handler(number, frame)


class SafeInterrupt(_Interception):
    """For calls into grpcio: SIGINT is put off for a moment while a lock is taken or released.

    An exception there leaves the lock held, and the channel's other threads then wait for ever.
    """

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if any(each.f_code in _UNSAFE for each, _ in traceback.walk_stack(frame)):
            threading.Timer(_RESEND_SECONDS, os.kill, (os.getpid(), number)).start()
        else:
            self._handler(number, frame)


_UNSAFE = (
    threading.Condition.__enter__.__code__,
    threading.Condition.__exit__.__code__,
    SafeInterrupt._handle.__code__,
)
