"""Starts a private daemon as a child process, for when `connect` finds none to use.

The daemon listens on a unix socket in a temporary folder. It ends with its owner, even if that is
killed, so a script leaves no process behind.
"""

import os
import select
import shutil
import socket
import subprocess
import tempfile
import weakref
from pathlib import Path

from ged._errors import UnavailableError

_POLL_SECONDS = 0.02
_MAX_TMPDIR_BYTES = 80  # A socket's path is short.


def find_program() -> str:
    named = os.environ.get("GED_DAEMON")
    if program := shutil.which(named or "ged"):
        return program
    if named:
        raise UnavailableError(f"GED_DAEMON is {named}, which is not a program")
    raise UnavailableError(
        "no daemon is running, and there is no ged on PATH to start: "
        "set GED_SERVER to a daemon's address, or GED_DAEMON to the program"
    )


def _stop(owner: int, process: subprocess.Popen[bytes], folder: str) -> None:
    if os.getpid() != owner:
        return
    process.kill()  # It holds nothing that is worth draining.
    process.wait()
    shutil.rmtree(folder, ignore_errors=True)


class PrivateDaemon:
    """It ends when it is stopped or dropped, and by itself if this process is killed."""

    def __init__(self) -> None:
        program = find_program()
        short = len(os.fsencode(tempfile.gettempdir())) <= _MAX_TMPDIR_BYTES
        folder = tempfile.mkdtemp(prefix="ged-", dir=None if short else "/tmp")
        self.address = f"unix://{folder}/ged.sock"
        notify_path = str(Path(folder, "notify"))
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify:
            notify.bind(notify_path)
            process = subprocess.Popen(
                [program, "--quiet", f"--listen={self.address}", f"--parent={os.getpid()}"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env=os.environ | {"NOTIFY_SOCKET": notify_path},
                start_new_session=True,  # So that Ctrl-C reaches only this process.
            )
            self.stop = weakref.finalize(self, _stop, os.getpid(), process, folder)
            # It says that it is ready as it would to systemd.
            while not select.select([notify], [], [], _POLL_SECONDS)[0]:
                if process.poll() is not None:
                    self.stop()
                    raise UnavailableError(f"{program} ended at once")
        os.unlink(notify_path)
