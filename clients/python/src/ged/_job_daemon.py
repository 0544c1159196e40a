"""One private daemon for all of a job's ranks on this machine.

Ranks end in any order, so none of them can own it. The first starts a keeper, which is this module
as a program. It tells each rank the address, and stops the daemon once the last has hung up. Its
socket is abstract, so nothing is left behind whoever is killed.
"""

import contextlib
import hashlib
import os
import select
import socket
import struct
import subprocess
import sys
import threading
import time

from ged._daemon import PrivateDaemon, find_program
from ged._errors import UnavailableError

_RETRY_SECONDS = (0, 0.01, 0.1, 1)  # A keeper may be about to listen, or just leaving.
_IDLE_SECONDS = 1  # For a rank that connects again.
_CREDENTIALS = struct.Struct("iII")
_MAX_ADDRESS_BYTES = 4096


def _is_own_user(peer: socket.socket) -> bool:
    credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return bool(_CREDENTIALS.unpack(credentials)[1] == os.geteuid())


def _start_keeper(listener: socket.socket) -> None:
    keeper = subprocess.Popen(
        [sys.executable, "-c", f"import {__name__} as m; m.keep({listener.fileno()})"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        pass_fds=[listener.fileno()],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,  # A launcher signals each rank's whole process group.
    )
    threading.Thread(target=keeper.wait, daemon=True).start()


def _elect_keeper(name: str) -> None:
    """Only one rank can bind the name."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        try:
            listener.bind(name)
        except OSError:
            return
        listener.listen(socket.SOMAXCONN)
        _start_keeper(listener)


class JobDaemon:
    """This process's share in it, which ends when it is stopped or the process ends."""

    def __init__(self, job: str) -> None:
        find_program()
        self._owner = os.getpid()
        name = f"\0ged-{os.geteuid()}-{hashlib.sha256(os.fsencode(job)).hexdigest()}"
        for delay in _RETRY_SECONDS:
            time.sleep(delay)
            _elect_keeper(name)
            self._link = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            with contextlib.suppress(ConnectionError):
                self._link.connect(name)
                if _is_own_user(self._link) and (said := self._link.recv(_MAX_ADDRESS_BYTES)):
                    self.address = os.fsdecode(said)
                    return
            self._link.close()
        raise UnavailableError("the job's ranks cannot start a daemon to share: set GED_SERVER")

    def stop(self) -> None:
        if os.getpid() == self._owner:
            with contextlib.suppress(OSError):
                self._link.shutdown(socket.SHUT_RDWR)  # Forked data loaders hold it too.
        self._link.close()


def keep(descriptor: int) -> None:
    """The keeper's work, given its listening socket."""
    daemon = PrivateDaemon()
    with socket.socket(fileno=descriptor) as listener, select.epoll() as events:
        events.register(listener, select.EPOLLIN)
        ranks: dict[int, socket.socket] = {}
        while ready := events.poll(None if ranks else _IDLE_SECONDS):
            for source, _ in ready:
                if source in ranks:
                    ranks.pop(source).close()
                    continue
                rank = listener.accept()[0]
                ranks[rank.fileno()] = rank
                events.register(rank, select.EPOLLIN)
                with contextlib.suppress(ConnectionError):
                    rank.send(os.fsencode(daemon.address) if _is_own_user(rank) else b"")
    daemon.stop()
