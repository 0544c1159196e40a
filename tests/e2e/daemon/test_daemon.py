"""The ged program: its settings, its addresses, systemd, the standard services, and stopping."""

import json
import queue
import re
import signal
import socket
import subprocess

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from api import Client, Session, digest, enum_name, refused
from programs import BIN, Gectl, wait_until


def refusal(*flags, status=1):
    done = subprocess.run(
        [BIN / "ged", *map(str, flags)], capture_output=True, text=True, timeout=60
    )
    assert done.returncode == status, done.stderr
    return done.stderr


def tcp_address(daemon):
    return re.search(r"listening on (127\.0\.0\.1:\d+)", daemon.log)[1]


@pytest.fixture
def spare(tmp_path_factory):
    """Flags for a socket that nothing else uses."""
    return ["--listen", f"unix://{tmp_path_factory.mktemp('spare')}/s"]


def start_upload(daemon):
    """A call that stays in flight until its queue gets the last byte and None."""
    session, pieces = Session(Client(daemon.address)), queue.Queue()
    pieces.put({"header": {"session_id": session.id, "size": 2}, "data": b"a"})
    future = session.client.UploadBlobs.future(iter(pieces.get, None))
    wait_until(lambda: session.client.stats().uploaded_bytes, "the upload to start")
    return future, pieces


def test_one_daemon_serves_tcp_and_unix_sockets(start_daemon, tmp_path_factory):
    odd = f"unix://{tmp_path_factory.mktemp('odd')}/new/a b%41?#é.sock"
    daemon = start_daemon("--listen", "127.0.0.1:0", "--listen", odd)
    session = Session(Client(tcp_address(daemon)))
    for address in (daemon.address, tcp_address(daemon), odd):
        assert session.id in Gectl(address)("sessions").stdout
    assert (tmp_path_factory.getbasetemp() / odd.removeprefix("unix://")).is_socket()


def test_a_second_daemon_is_refused(start_daemon, spare, tmp_path):
    first = start_daemon("--listen", "127.0.0.1:0", "--state-dir", tmp_path / "a" / "state")
    for flags in (
        ["--listen", first.address],
        ["--listen", tcp_address(first)],
        [*spare, "--state-dir", tmp_path / "a" / "state"],
    ):
        assert "in use" in refusal(*flags)
    assert Client(first.address).is_serving()


def test_another_programs_socket_or_file_is_left_alone(spare, tmp_path):
    path = spare[1].removeprefix("unix://")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path)
        listener.listen()
        assert "another program" in refusal(*spare)
    (tmp_path / "f").write_text("precious")
    assert "cannot listen" in refusal("--listen", f"unix://{tmp_path}/f")
    assert (tmp_path / "f").read_text() == "precious"


def test_a_killed_daemons_socket_can_be_used_again(start_daemon, spare):
    killed = subprocess.Popen([BIN / "ged", *spare], stderr=subprocess.PIPE, text=True)
    with killed:
        assert any("ready" in line for line in killed.stderr)
        killed.kill()
    start_daemon(*spare)
    assert Client(spare[1]).is_serving()


def test_flags_win_over_the_configuration_file(start_daemon):
    config = {"workers": 3, "threads": 2, "cache_bytes": "1 MiB", "memory-bytes": 1 << 30}
    stats = Client(start_daemon("--threads=1", config=config).address).stats()
    assert (stats.workers, stats.cache_limit_bytes, stats.memory_limit_bytes) == (
        3,
        1 << 20,
        1 << 30,
    )
    assert "1 thread" in stats.device


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"wokers": 2}', '"wokers": there is no such key'),
        ('\ufeff{"workers": -1}\r\n', '"workers": "-1" is not a whole number'),
        ('{"workers": 0}', "workers is 0"),
        ('{"workers": 1, "workers": 2}', "duplicate"),
        ('{"backend": 7}', '"backend": a string is needed'),
        ('{\n"workers": 2,\n}', "ged.json:3:"),
        ("[]", "object"),
        ("", "ged.json:"),
    ],
)
def test_a_bad_configuration_file(spare, tmp_path, text, words):
    (tmp_path / "ged.json").write_text(text)
    assert words in refusal(*spare, "--config", tmp_path / "ged.json")


def test_the_file_can_list_addresses(start_daemon, spare, tmp_path):
    taken = start_daemon().address
    (tmp_path / "ged.json").write_text(json.dumps({"listen": [spare[1], taken]}))
    log = refusal("--config", tmp_path / "ged.json")
    assert f"listening on {spare[1]}" in log
    assert f"cannot listen on {taken}" in log


@pytest.mark.parametrize(
    "flags",
    [
        ["--frob"],
        ["--workers"],
        ["--workers", "two"],
        ["--workers=0"],
        ["--listen", "50051"],
        ["serve"],
    ],
)
def test_wrong_usage(spare, flags):
    assert "ged --help" in refusal(*spare, *flags, status=2)


def test_a_backend_that_is_not_there(spare):
    assert "ascend" in refusal(*spare, "--backend", "ascend")


def test_sigterm_lets_calls_end_and_takes_no_new_ones(start_daemon):
    daemon = start_daemon()
    watch = Client(daemon.address).Watch({})
    assert next(watch).status == 1
    upload, pieces = start_upload(daemon)
    daemon.process.terminate()
    assert [update.status for update in watch] == [2], "NOT_SERVING, and then the end"
    late = Client(daemon.address)
    assert late.Check({}).status == 2
    assert [update.status for update in late.Watch({})] == [2]
    questions = queue.Queue()  # This stream stays open, and must not hold the daemon.
    questions.put({"list_services": ""})
    answers = late.ServerReflectionInfo(iter(questions.get, None))
    assert next(answers).list_services_response.service
    with refused("UNAVAILABLE"):
        late.CreateSession({}, timeout=10)
    pieces.put({"data": b"b"})
    pieces.put(None)
    assert upload.result().digests == [digest(b"ab")]
    assert daemon.process.wait(20) == 0
    questions.put(None)
    assert [path.name for path in daemon.log_path.parent.iterdir()] == ["ged.log"]


@pytest.mark.parametrize("drain_seconds", [0, 3600])
def test_the_time_limit_or_a_second_signal_ends_the_drain(start_daemon, drain_seconds):
    daemon = start_daemon("--drain-seconds", drain_seconds)
    upload, pieces = start_upload(daemon)
    daemon.process.terminate()
    wait_until(lambda: "draining" in daemon.log, "the drain to start")
    if drain_seconds:
        daemon.process.send_signal(signal.SIGINT)
    assert daemon.process.wait(60) == 0
    assert upload.exception().code().name in ("UNAVAILABLE", "CANCELLED")
    pieces.put(None)


def test_systemd_is_told_of_readiness_and_stopping(start_daemon, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("systemd") / "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(path)
        manager.settimeout(60)
        daemon = start_daemon(env={"NOTIFY_SOCKET": path})
        assert manager.recv(99) == b"READY=1"
        daemon.stop()
        assert manager.recv(99) == b"STOPPING=1"


def test_health_knows_the_services(client):
    assert enum_name(client.Check({"service": "ged.v1.GraphEngine"}), "status") == "serving"
    with refused("NOT_FOUND"):
        client.Check({"service": "ged.v1.Nothing"})
    watch = client.Watch({"service": "ged.v1.Nothing"})
    assert enum_name(next(watch), "status") == "unknown"
    watch.cancel()


def test_reflection_serves_files_with_their_imports_and_comments(client):
    requests = [
        {"list_services": ""},
        {"file_containing_symbol": "ged.v1.GraphEngine.RunGraph"},
        {"file_by_filename": "ged/v1/plan.proto"},
        {"file_containing_symbol": "ged.v1.GraphEng"},
    ]
    listing, *answers, missing = client.ServerReflectionInfo(iter(requests))
    assert {"ged.v1.GraphEngine", "grpc.health.v1.Health"} < {
        service.name for service in listing.list_services_response.service
    }
    service, plan = (
        [
            FileDescriptorProto.FromString(f)
            for f in answer.file_descriptor_response.file_descriptor_proto
        ]
        for answer in answers
    )
    assert {file.name for file in service[1:]} == set(service[0].dependency)
    assert [file.name for file in plan] == [
        f"ged/v1/{x}.proto" for x in ("plan", "options", "tensor")
    ]
    assert "Opens a session" in str(service[0].source_code_info)
    assert missing.error_response.error_code == 5
