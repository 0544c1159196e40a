"""The checkpoints that the daemon takes by itself, and a disk that is slow or fails."""

import contextlib
import itertools
import json
import resource
import shutil
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import ged
from api import Client, digest, refused
from programs import Daemon, wait_until
from stateful import ONE, counting, full, get_next, node, summing
from stored import Kept, Restartable

needs_strace = pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
NO_LEAK_CHECK = {"ASAN_OPTIONS": "detect_leaks=0"}  # It does not work under strace.


@pytest.fixture
def kept(tmp_path):
    with contextlib.closing(Restartable(tmp_path, "--checkpoint-seconds", 1)) as daemon:
        yield daemon


def counter(daemon):
    session = Kept(daemon)
    session.add(counting())
    session.write({"a": full(0, 1), "b": full(0, 1)})
    return session


def injecting(fault, *paths):
    """A command that runs another with a fault in its system calls on those paths, or on any."""
    calls = fault.partition(":")[0]
    only = [word for path in paths for word in ("-P", path)]
    return ["strace", "-Dfqq", "-o/dev/null", *only, f"-etrace={calls}", f"-einject={fault}"]


def test_steps_are_stored_after_a_session_has_gone_quiet(kept):
    session = counter(kept)
    version = session.steps(ONE, 7)
    wait_until(lambda: kept.client.stats().checkpoints, "a checkpoint")
    kept.crash()
    assert session.read("a", variables_version=version)[0].tolist() == [7]


def test_one_long_run_is_stored_between_its_steps(kept):
    session = counter(kept)
    run = kept.client.RunGraph.future(session.run_request(ONE, iterations_per_loop=1 << 40))
    wait_until(lambda: kept.client.stats().checkpoints >= 2, "checkpoints")
    assert not run.done()
    kept.crash()
    session.call("CheckpointVariables", accept_rollback=True)
    a, b, step = (each.item() for each in session.read("a", "b", "ge_global_step"))
    assert a == b == min(step, 1 << 24) > 0


def test_the_first_checkpoint_of_many_small_variables_comes_later(kept):
    session, names = Kept(kept), [f"v{n}" for n in range(60)]
    session.add(counting(outputs=["step"], names=names))
    session.write(dict.fromkeys(names, full(0, 1)))
    started = time.monotonic()
    session.steps(ONE)
    wait_until(lambda: kept.client.stats().checkpoints, "a checkpoint")
    assert time.monotonic() - started > 24 * 60 * 0.002


def test_the_interval_is_reloaded(tmp_path):
    flags = ["--state-dir", tmp_path / "state"]
    with Daemon(tmp_path, *flags, config={"checkpoint_seconds": 0}) as daemon:
        client = Client(daemon.address)
        session = counter(client)
        session.steps(ONE)
        wait_until(lambda: client.ListSessions({}).sessions[0].idle_seconds >= 2, "time to pass")
        assert not client.stats().checkpoints
        (tmp_path / "ged.json").write_text(json.dumps({"checkpoint_seconds": 1}))
        daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda: client.stats().checkpoints, "a checkpoint", seconds=8)
        client.channel.close()


@needs_strace
def test_slow_checkpoints_come_less_often(tmp_path):
    slow = injecting("fsync:delay_exit=400000", tmp_path / "state" / "data")
    flags = ["--state-dir", tmp_path / "state", "--checkpoint-seconds", 1]
    with Daemon(tmp_path, *flags, within=slow, env=NO_LEAK_CHECK) as daemon:
        client = Client(daemon.address)
        session = counter(client)
        session.steps(ONE)
        wait_until(lambda: client.stats().checkpoints, "a checkpoint")
        session.steps(ONE)
        wait_until(lambda: client.ListSessions({}).sessions[0].idle_seconds >= 3, "time to pass")
        assert client.stats().checkpoints == 1
        client.channel.close()


@pytest.mark.parametrize("unloads", [0, 12])
def test_a_groups_ranks_are_stored_at_one_step(kept, unloads):
    graph = summing()
    del graph.nodes[1]
    graph.nodes.insert(1, get_next("q", "own", 2))
    graph.nodes.insert(2, node("ged.AllReduce", "own", "x"))

    def train(session):
        with contextlib.suppress(ged.Error):
            for _ in session.build(graph).loop(None, {"q": itertools.repeat([full(1, 2)])}):
                pass

    with ged.connect(kept.address, retry_seconds=0) as client, ThreadPoolExecutor(3) as threads:
        ranks = [client.session() for _ in range(3)]
        for rank, session in enumerate(ranks):
            session.join("job", rank, 3)
            session.write_variables({"total": full(0, 2)})
        loops = threads.map(train, ranks)
        try:
            wait_until(lambda: kept.client.stats().checkpoints, "a checkpoint")
            requests = [{"session_id": ranks[n % 3].id} for n in range(unloads)]
            for call in [kept.client.UnloadSession.future(each) for each in requests]:
                call.result()
        finally:
            kept.kill()
        list(loops)
    kept.restart()
    stored = [Kept(kept, id=each.id) for each in ranks]
    (total,) = {each.read("total", variables_since=each.version())[0][0] for each in stored}
    assert total > 0


@needs_strace
def test_a_slow_last_checkpoint_keeps_systemd_waiting(tmp_path, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("systemd") / "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(path)
        manager.settimeout(0.1)
        daemon = Daemon(
            tmp_path,
            *("--state-dir", tmp_path / "state", "--checkpoint-seconds", 0),
            within=injecting("fsync:delay_exit=1500000", tmp_path / "state" / "data"),
            env={"NOTIFY_SOCKET": path, "WATCHDOG_USEC": "1000000", **NO_LEAK_CHECK},
        )
        messages = []  # Each with whether the checkpoint was being flushed.

        def listen():
            while daemon.process.poll() is None:
                with contextlib.suppress(TimeoutError):
                    text = manager.recv(99).decode()
                    messages.append((text, (tmp_path / "state" / "data" / stepped).exists()))

        stepped = digest(full(1, 1).tobytes())
        with ThreadPoolExecutor(1) as threads, daemon:
            threads.submit(listen)
            client = Client(daemon.address)
            counter(client).steps(ONE)
            client.channel.close()
    assert messages.count(("WATCHDOG=1", True)) >= 2
    texts = [text for text, _ in messages]
    for text, following in itertools.pairwise(texts[texts.index("STOPPING=1") :]):
        if text == "WATCHDOG=1":
            assert int(following.removeprefix("EXTEND_TIMEOUT_USEC=")) > 500_000_000


def test_a_limit_that_the_index_meets_is_a_full_disk(kept):
    session = Kept(kept)
    blobs = [session.upload(bytes([n])) for n in range(8)]
    log_bytes = (kept.state / "index.db-wal").stat().st_size
    resource.prlimit(kept.daemon.process.pid, resource.RLIMIT_FSIZE, (log_bytes, log_bytes))
    with refused("RESOURCE_EXHAUSTED", "disk", "full"):
        for n in range(100):
            blobs.append(session.upload(b"%d more" % n))
    assert kept.files("data") == set(blobs)
    session.call("RemoveBlobs", digests=blobs[:1])
    session.close()
    assert not kept.files("data")


@needs_strace
@pytest.mark.parametrize(
    ("calls", "code", "keeps_file"),
    [("pwrite64", "RESOURCE_EXHAUSTED", False), ("fsync,fdatasync", "INTERNAL", True)],
)
def test_a_quota_is_a_full_disk_unless_the_commit_may_count(kept, calls, code, keeps_file):
    session = Kept(kept)
    kept.kill()
    failing = injecting(f"{calls}:error=EDQUOT", kept.state / "index.db-wal")
    daemon = Daemon(kept.folder, "--state-dir", kept.state, within=failing)
    try:
        with refused(code):
            Kept(Client(daemon.address), id=session.id).upload(b"in doubt")
        assert bool(kept.files("data")) == keeps_file
    finally:
        daemon.process.kill()
        daemon.process.wait()
    kept.restart()
    assert len(kept.files("data")) == kept.client.ListSessions({}).sessions[0].blob_count
