"""Where the daemon listens: sockets' modes, users' identities, systemd's sockets, plaintext TCP."""

import json
import os
import shutil
import socket
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest

from api import Client, Session
from certificates import Authority
from programs import BIN, ISOLATED, Daemon, wait_until

NOBODY = 65534


def ged(*flags, status=1, prefix=(), **options):
    command = [*prefix, BIN / "ged", *map(str, flags)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, **options)
    assert done.returncode == status, done.stderr
    return done.stderr


def socket_file(daemon):
    return os.stat(daemon.address.removeprefix("unix://"))


@pytest.mark.parametrize(
    ("umask", "flags", "mode"),
    [
        (0o022, [], 0o600),
        (0o007, [], 0o660),
        (0o000, [], 0o666),
        (0o000, ["--socket-group", os.getegid()], 0o660),
        (0o077, ["--socket-group", os.getegid()], 0o660),
        (0o077, ["--socket-mode", "666"], 0o666),
    ],
)
def test_a_sockets_mode(start_daemon, umask, flags, mode):
    former = os.umask(umask)
    try:
        assert stat.S_IMODE(socket_file(start_daemon(*flags)).st_mode) == mode
    finally:
        os.umask(former)


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("socket_mode", "rw"),
        ("socket_mode", "0680"),
        ("socket_mode", "4660"),
        ("socket_group", "no such group"),
        ("operators", "alice"),
        ("operators", "user:no such user"),
        ("operators", "uid:-1"),
        ("anonymous_users", "cert:alice"),
    ],
)
def test_a_wrong_setting_is_named(flag, value):
    assert flag in ged("--check-config", f"--{flag}", value)


@pytest.fixture
def public_folder():
    """One that other users can reach, with a gectl."""
    if os.geteuid() != 0:
        pytest.skip("only root can act as other users")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        shutil.copy(BIN / "gectl", folder)
        yield Path(folder)


def test_users_are_told_apart_and_kept_out_by_the_mode(public_folder):
    def gectl(*words, user, group=NOBODY):
        command = [public_folder / "gectl", "--server", daemon.address, *words]
        options = {"user": user, "group": group, "extra_groups": [], "cwd": public_folder}
        return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)

    with Daemon(public_folder, "--socket-group", NOBODY, "--operators", "uid:4242") as daemon:
        assert socket_file(daemon).st_gid == NOBODY
        session = Session(Client(daemon.address))
        assert "Permission denied" in gectl("stats", user=NOBODY, group=4242).stderr
        stats = json.loads(gectl("stats", "--json", user=NOBODY).stdout)
        assert (stats["identity"], stats["sessions"]) == (f"uid:{NOBODY}", 0)
        assert session.id not in gectl("sessions", user=NOBODY).stdout
        assert "no session" in gectl("close", session.id, user=NOBODY).stderr
        assert "uid:0" in gectl("sessions", user=4242).stdout
        assert gectl("close", session.id, user=4242).returncode == 0
        assert not session.client.ListSessions({}).sessions


def isolated_log(folder, *flags):
    """What a daemon logs in a network of its own, until it is ready or has refused."""
    log = folder / "log"
    with log.open("w") as out:
        process = subprocess.Popen([*ISOLATED, BIN / "ged", *map(str, flags)], stderr=out)
    with process:
        wait_until(lambda: "ready" in log.read_text() or process.poll() is not None, "ged")
        process.terminate()
    return log.read_text()


@pytest.mark.parametrize("address", ["0.0.0.0:50051", "[::]:50051", "0:50051"])
@pytest.mark.usefixtures("namespaces")
def test_plaintext_beyond_loopback_needs_the_flag(tmp_path, address):
    assert "--allow-plaintext" in ged("--listen", address, prefix=ISOLATED)
    assert "--allow-plaintext" in ged("--listen", address, "--check-config", prefix=ISOLATED)
    assert f"listening on {address}" in isolated_log(
        tmp_path, "--listen", address, "--allow-plaintext"
    )


@pytest.mark.usefixtures("namespaces")
def test_loopback_or_tls_needs_no_flag(tmp_path):
    assert "ready" in isolated_log(tmp_path, "--listen=localhost:0", "--listen=127.8.8.8:0")
    tls = Authority(tmp_path).daemon_flags(mutual=False)
    assert "ready" in isolated_log(tmp_path, *tls, "--listen=0.0.0.0:0")


def activated(listener, *flags, **options):
    """Starts ged as systemd would for a socket unit."""
    script = 'LISTEN_FDS=1 LISTEN_PID=$$ exec "$@" 3<&0 </dev/null'
    command = ["sh", "-c", script, "-", BIN / "ged", *flags]
    return subprocess.Popen(command, stdin=listener, stderr=subprocess.PIPE, text=True, **options)


@pytest.mark.parametrize("named_too", [False, True])
def test_an_inherited_socket_is_served_and_left_in_place(tmp_path_factory, named_too):
    folder = tmp_path_factory.mktemp("activated")
    address = f"unix://{folder}/s"
    env = os.environ | {"GED_SYSTEM_SOCKET": f"{folder}/default"}
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/s")
        listener.listen()
        with activated(listener, *["--listen", address] * named_too, env=env) as process:
            try:
                assert Client(address).GetStats({}, timeout=60).identity == f"uid:{os.geteuid()}"
                assert os.listdir(folder) == ["s"]
            finally:
                process.terminate()
        assert process.returncode == 0
    assert os.listdir(folder) == ["s"]


def test_an_inherited_socket_that_does_not_listen_is_refused():
    with socket.socket(socket.AF_UNIX) as wrong, activated(wrong) as process:
        assert "ListenStream=" in process.stderr.read()
    assert process.returncode == 1
