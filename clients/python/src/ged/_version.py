"""Tracks the version of a session's variables, so that a rollback cannot pass unnoticed.

After a crash, the daemon restores variables from their last checkpoint. Each call on them carries
the latest version that this client has seen. If the daemon has lost that version, the call raises
RolledBackError instead of going on with older weights.
"""

import threading


class Version:
    """The latest version that was reported, which every call on the variables carries.

    It is carried as `variables_since`, which later versions pass too: other threads, a failed step
    or a loop that was cut short may have changed the variables, and that is no roll-back.
    """

    def __init__(self, seen: int) -> None:
        self.seen = seen
        self._lock = threading.Lock()

    def note(self, reported: int) -> None:
        """Only from the answer to a call that carried the version."""
        with self._lock:
            self.seen = max(self.seen, reported)

    def accept(self, reported: int) -> None:
        with self._lock:
            self.seen = reported
