"""Who the daemon takes a TCP caller for, and what it lets a connection do."""

import contextlib
import json
import os
import shutil
import signal
import socket
import struct
import subprocess

import pytest

from api import Client, Session, refused
from certificates import ANONYMOUS, Authority, tcp_address
from http2 import ACK, DATA, GOAWAY, PING, PREFACE, frame, frames, one_call
from programs import BIN, ISOLATED, ROOT, Daemon, wait_until
from test_listening import NOBODY, public_folder  # noqa: F401
from test_store import Kept, check_filled

ME = f"uid:{os.geteuid()}"


def connect(daemon):
    return socket.create_connection(tcp_address(daemon).split(":"), timeout=60)


def gectl(folder, address, *words, user=NOBODY, within=()):
    become = ["setpriv", f"--reuid={user}", f"--regid={NOBODY}", "--clear-groups"]
    command = [*within, *become, folder / "gectl", "--server", address, *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, cwd=folder)


def identity(*arguments, flags=(), **options):
    done = gectl(*arguments, "stats", "--json", *flags, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["identity"]


@pytest.mark.parametrize("tls", [False, True])
def test_a_local_user_reaches_nothing_of_anothers(public_folder, tls):  # noqa: F811
    authority = Authority(public_folder)
    flags = authority.daemon_flags(mutual=False) if tls else ["--listen", "127.0.0.1:0"]
    trust = ["--tls-ca", authority.cert] * tls
    with Daemon(public_folder, *flags) as daemon:
        address = tcp_address(daemon)
        session = Session(authority.connect(daemon) if tls else Client(address))
        assert identity(public_folder, address, flags=trust) == f"uid:{NOBODY}"
        assert session.id not in gectl(public_folder, address, "sessions", *trust).stdout
        assert "no session" in gectl(public_folder, address, "close", session.id, *trust).stderr
        session.client = Client(daemon.address)
        assert session.states() == {}, "its owner has it on the unix socket too"


def test_only_a_named_user_is_an_operator_over_tcp(start_daemon):
    for flags, expected in (([], False), (["--operators", ME], True)):
        daemon = start_daemon("--listen", "127.0.0.1:0", *flags)
        stats = Client(tcp_address(daemon)).stats()
        assert (stats.identity, stats.is_operator) == (ME, expected)
        assert Client(daemon.address).stats().is_operator


def test_a_socket_that_is_bound_to_loopback_is_found(start_daemon):
    host, port = tcp_address(start_daemon("--listen", "127.0.0.1:0")).split(":")
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
        connection.connect((host, int(port)))
        connection.sendall(one_call("GetStats"))
        assert any(kind == DATA and ME.encode() in body for kind, _, body in frames(connection))


@pytest.mark.parametrize("ending", ["close", "reset", "half"])
def test_a_caller_that_has_gone_is_nobody(start_daemon, ending):
    """The kernel shows root as the user of a closed socket. Nothing may be done in that name."""
    daemon = start_daemon("--listen", "127.0.0.1:0", "--max-connections=1")
    with contextlib.ExitStack() as stack:
        daemon.process.send_signal(signal.SIGSTOP)
        stack.callback(daemon.process.send_signal, signal.SIGCONT)
        connection = stack.enter_context(connect(daemon))
        connection.sendall(one_call("CreateSession"))
        if ending == "reset":
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        connection.shutdown(socket.SHUT_WR) if ending == "half" else connection.close()
        with connect(daemon) as later:
            later.sendall(one_call("GetStats"))
            daemon.process.send_signal(signal.SIGCONT)
            assert any(kind == DATA for kind, _, _ in frames(later)), "it took no place of root's"
    assert "opened a session" not in daemon.log


@pytest.mark.usefixtures("namespaces")
def test_each_kind_of_address(public_folder):  # noqa: F811
    """The daemon has a network of its own, with a cable to a second one."""
    own = [word.replace("-rn", "-n") for word in ISOLATED]
    with contextlib.ExitStack() as stack:
        flags = ("--listen=[::]:50051", "--listen=127.0.0.1:50052", "--allow-plaintext")
        daemon = stack.enter_context(Daemon(public_folder, *flags, within=own))
        far = stack.enter_context(subprocess.Popen([*own, "cat"], stdin=subprocess.PIPE))
        wait_until(lambda: os.readlink(f"/proc/{far.pid}/exe").endswith("cat"), "the network")
        here, there = (["nsenter", "-n", f"-t{each.pid}"] for each in (daemon.process, far))
        cable = f"link add v type veth peer name v netns {far.pid}\n"
        for within, first, host in ((here, cable, 1), (there, "", 2)):
            lines = f"addr add 192.0.2.{host}/24 dev v\naddr add fd00::{host}/64 dev v nodad\n"
            script = f"{first}{lines}link set v up\n".encode()
            subprocess.run([*within, "ip", "-batch", "-"], input=script, check=True)
        beyond = ["192.0.2.1:50051", "[fd00::1]:50051"]
        loopback = ["127.8.8.8:50051", "[::1]:50051", "127.0.0.1:50052", "[::ffff:127.0.0.1]:50052"]
        for address in beyond + loopback:
            assert identity(public_folder, address, within=here) == f"uid:{NOBODY}", address
        for address in beyond:
            assert identity(public_folder, address, within=there, user=0) == "anonymous", address


@pytest.mark.usefixtures("namespaces")
def test_a_local_caller_that_cannot_be_looked_up_is_refused():
    """The listening socket is handed to a daemon in another network namespace."""
    script = 'LISTEN_FDS=1 LISTEN_PID=$$ exec "$@" 3<&0 </dev/null'
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        subprocess.Popen([*ISOLATED, "sh", "-c", script, "-", BIN / "ged"], stdin=listener) as ged,
    ):
        try:
            with refused("PERMISSION_DENIED", "cannot tell which local user"):
                Client(f"127.0.0.1:{listener.getsockname()[1]}").GetStats({}, timeout=60)
        finally:
            ged.terminate()


def test_stored_anonymous_sessions_open_to_those_who_are_meant(public_folder):  # noqa: F811
    shutil.copytree(ROOT / "tests" / "data" / "state_1", public_folder / "state")
    flags = ("--listen=127.0.0.1:0", "--state-dir", public_folder / "state")
    with Daemon(public_folder, *flags, "--anonymous-users=uid:4242") as daemon:
        address = tcp_address(daemon)
        filled, _ = Client(address).ListSessions({}).sessions
        assert filled.owner == "anonymous"
        check_filled(Kept(Client(address), id=filled.session_id))
        assert Kept(Client(daemon.address), id=filled.session_id).states()
        assert filled.session_id not in gectl(public_folder, address, "sessions").stdout
        assert "no session" in gectl(public_folder, address, "close", filled.session_id).stderr
        assert gectl(public_folder, address, "close", filled.session_id, user=4242).returncode == 0


def test_a_proxys_user_can_be_anonymous(start_daemon):
    daemon = start_daemon("--listen", "127.0.0.1:0", ANONYMOUS)
    own, forwarded = Session(Client(daemon.address)), Client(tcp_address(daemon))
    assert (forwarded.stats().identity, own.client.stats().identity) == ("anonymous", ME)
    assert not forwarded.ListSessions({}).sessions


def test_a_client_may_ping_as_often_as_it_likes(start_daemon):
    with connect(start_daemon("--listen", "127.0.0.1:0")) as connection:
        connection.sendall(PREFACE)
        replies = frames(connection)
        for number in range(20):
            connection.sendall(frame(PING, body=number.to_bytes(8)))
            reply = next(each for each in replies if each[0] == GOAWAY or each[:2] == (PING, ACK))
            assert reply == (PING, ACK, number.to_bytes(8))
