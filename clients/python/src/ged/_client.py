"""`connect` and `Client`, the package's entry points.

`connect` uses the address that it is given, else GED_SERVER, else the system's daemon, and else
starts a private one, so that a script runs with no setup. The client that it gives opens sessions
and reads the daemon's statistics.
"""

import atexit
import contextlib
import os
import re
import socket
from typing import Self
from urllib.parse import quote

from ged._channel import Channel
from ged._daemon import PrivateDaemon
from ged._errors import InvalidArgumentError, RolledBackError
from ged._job_daemon import JobDaemon
from ged._launch import job_name
from ged._retry import RetryPolicy
from ged._session import Session
from ged._tls import PathName, Tls
from ged.v1 import service_pb2


def _target(address: str) -> str:
    """An address as gRPC takes it."""
    if path := re.fullmatch(r"unix:(?://)?(.+)", address):
        return "unix:" + quote(os.fsencode(path[1]))
    if (port := re.fullmatch(r"[^/ ]+:(\d+)", address)) and int(port[1]) <= 65535:
        return address
    raise InvalidArgumentError(f'"{address}" is neither host:port nor unix:///path')


def _system_address() -> str | None:
    path = os.environ.get("GED_SYSTEM_SOCKET") or "/run/ged/ged.sock"
    with socket.socket(socket.AF_UNIX) as probe:
        return f"unix://{path}" if probe.connect_ex(path) == 0 else None


class Client:
    """A connection to a daemon, which threads may share.

    Closing it closes the sessions that it opened. An exception in its `with` block, or Python's
    exit, abandons them instead.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        tls: bool | None = None,
        tls_ca: PathName | None = None,
        tls_cert: PathName | None = None,
        tls_key: PathName | None = None,
        tls_server_name: str | None = None,
        retry_seconds: float | None = None,
    ) -> None:
        retries = RetryPolicy(retry_seconds)
        self._daemon: PrivateDaemon | JobDaemon | None = None
        address = address or os.environ.get("GED_SERVER") or _system_address()
        if not address:
            self._daemon = JobDaemon(job) if (job := job_name()) else PrivateDaemon()
            address = self._daemon.address
            retries = RetryPolicy(0)  # Nobody restarts it.
        self.address = address
        security = None
        if not address.startswith("unix:"):
            security = Tls.choose(
                tls, ca=tls_ca, cert=tls_cert, key=tls_key, server_name=tls_server_name
            )
        self._channel = Channel(address, _target(address), security, retries, bool(self._daemon))
        self._sessions: list[Session] = []
        atexit.register(self._abandon)

    def session(self, name: str = "") -> Session:
        """Opens a session. `name` is a label for `gectl sessions`."""
        info = self._channel.call("CreateSession", service_pb2.CreateSessionRequest(name=name))
        session = Session(self._channel, info, self._forget)
        self._sessions.append(session)
        return session

    def attach(self, session_id: str, *, accept_rollback: bool = False) -> Session:
        """Works in a session that is open already, such as that of a job which has died.

        Closing the client leaves it open. If a crash has rolled its variables back, this raises
        RolledBackError, unless `accept_rollback`.
        """
        request = service_pb2.ListVariablesRequest(session_id=session_id)
        listed = self._channel.call("ListVariables", request)
        info = service_pb2.Session(
            session_id=session_id,
            variables_version=listed.variables_version,
            stored=listed.stored,
        )
        session = Session(self._channel, info, self._forget, attached=True)
        if listed.rolled_back and not accept_rollback:
            raise RolledBackError(
                f"the variables were rolled back: a crash has lost the latest steps of "
                f'"{listed.rolled_back[0]}"; attach with accept_rollback=True to go on'
            )
        if listed.rolled_back:
            session.accept_rollback()
        self._sessions.append(session)
        return session

    def _forget(self, session: Session) -> None:
        with contextlib.suppress(ValueError):
            self._sessions.remove(session)

    def sessions(self) -> list[service_pb2.Session]:
        """The caller's open sessions, from any client. An operator gets everyone's."""
        return list(self._channel.call("ListSessions", service_pb2.ListSessionsRequest()).sessions)

    def close_session(self, session_id: str) -> None:
        """Closes any of those that `sessions` lists."""
        self._channel.call("CloseSession", service_pb2.CloseSessionRequest(session_id=session_id))

    def stats(self) -> service_pb2.Stats:
        stats: service_pb2.Stats = self._channel.call("GetStats", service_pb2.GetStatsRequest())
        return stats

    def close(self) -> None:
        for session in list(self._sessions):
            if not session.attached:
                session.close()
        self._disconnect()

    def _abandon(self) -> None:
        try:
            for session in list(self._sessions):
                if session.uses_variables or not session.attached:
                    session.abandon()
        finally:
            self._disconnect()

    def _disconnect(self) -> None:
        atexit.unregister(self._abandon)
        self._sessions.clear()
        self._channel.close()
        if self._daemon:
            self._daemon.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception: object, *_: object) -> None:
        if exception:
            self._abandon()
        else:
            self.close()


def connect(
    address: str | None = None,
    *,
    tls: bool | None = None,
    tls_ca: PathName | None = None,
    tls_cert: PathName | None = None,
    tls_key: PathName | None = None,
    tls_server_name: str | None = None,
    retry_seconds: float | None = None,
) -> Client:
    """Connects to `address`, GED_SERVER or the system's daemon, or else starts a private one.

    Under torchrun, the ranks on one machine share that.

    Any `tls` keyword secures a host:port. `tls_ca` has the authorities of the daemon's certificate,
    instead of the system's, and `tls_cert` and `tls_key` are for mutual TLS. Their defaults are
    GED_TLS, GED_TLS_CA and so on, which `tls=False` sets aside.

    A call waits `retry_seconds` for a daemon that is restarting, and is repeated if that is safe.
    The default is GED_RETRY_SECONDS, or else 60, or 3 until the daemon has answered once.
    """
    return Client(
        address,
        tls=tls,
        tls_ca=tls_ca,
        tls_cert=tls_cert,
        tls_key=tls_key,
        tls_server_name=tls_server_name,
        retry_seconds=retry_seconds,
    )
