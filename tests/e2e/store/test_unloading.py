"""Unloading: by request, idleness, a lost client or a lack of memory. It never loses anything."""

import contextlib
import resource
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from api import Client, linear, long_chain, one_op, random, refused
from ascend import start_ascend  # noqa: F401
from ged.v1 import graph_pb2
from programs import Gectl, wait_until
from stateful import FLOAT32, ONE, counting, full, node, variable
from stored import Kept, Restartable

MIB = 1 << 20
W = random(1024, 1024)
X = {"x": np.eye(2, 1024, dtype=np.float32)}


@pytest.fixture
def start(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda *flags: stack.enter_context(contextlib.closing(Restartable(tmp_path, *flags)))


def listed(kept, session):
    sessions = kept.client.ListSessions({}).sessions
    return next(each for each in sessions if each.session_id == session.id)


def trained(daemon, mebibytes, value=0):
    """Variables of that size, with 3 steps that are only in memory."""
    session, size = Kept(daemon), mebibytes * MIB // 8
    session.add(counting(size, outputs=["step"]), "count")
    session.write({"a": full(value, size)})
    session.write({"b": full(value + 0.5, size)})
    session.steps(ONE, 3, "count")
    return session


def summing_products():
    nodes = [variable("a", 64, 64), node("MatMul", "x a", "y"), node("Add", "a x", "next")]
    inputs = [{"name": "x", "dtype": FLOAT32, "dims": [64, 64]}]
    nodes.append(node("ged.Assign", "a next", ""))
    return graph_pb2.Graph(inputs=inputs, nodes=nodes, outputs=["y"])


def values(session, **claim):
    """The distinct elements of each variable."""
    found = [set(), set()]
    for index, name in enumerate("ab"):
        for part in session.call("StreamReadVariables", names=[name], **claim):
            found[index].update(np.unique(np.frombuffer(part.chunk.data, np.float32)).tolist())
    return found


def test_an_unloaded_session_frees_its_memory_and_goes_on(start):
    kept = start()
    session = trained(kept, 8)
    blob = session.upload(linear(W + 1).SerializeToString())
    session.add(linear(W), "loaded")
    session.add(linear(W + 2), "unbuilt")
    session.run(X, "loaded")
    before, version = listed(kept, session), session.version()
    assert before.stored
    assert not before.unloaded
    assert before.memory_bytes >= 20 * MIB

    after = session.call("UnloadSession")
    assert after.unloaded
    assert after.memory_bytes < MIB
    wait_until(lambda: kept.client.stats().memory_bytes < MIB, "the memory to return")
    on_disk = sum(path.stat().st_size for path in (kept.state / "data").iterdir())
    assert after.stored_bytes == on_disk > 20 * MIB
    assert session.states() == {"count": "built", "loaded": "built", "unbuilt": "added"}
    assert listed(kept, session).unloaded

    session.steps(ONE, 1, "count", variables_version=version)
    assert values(session) == [{4}, {4.5}]
    session.call("AddGraph", graph_id="blob", onnx_digest=blob)
    for offset, graph in enumerate(["loaded", "blob", "unbuilt"]):
        np.testing.assert_array_equal(session.run(X, graph)[0], (W + offset)[:2])
    assert not listed(kept, session).unloaded
    session.call("UnloadSession")
    kept.crash()
    assert values(session, variables_since=version) == [{4}, {4.5}]


def test_an_unloaded_variable_costs_less_than_a_page(start):
    session = Kept(start())
    session.write({f"v{n}": full(0, 1) for n in range(256)})
    assert session.call("UnloadSession").memory_bytes < 256 * 1024


def test_unloading_gives_back_the_latest_write(start):
    session = trained(start(), 1)
    session.call("CheckpointVariables")
    session.write({"a": full(9, MIB // 8)})
    session.call("UnloadSession")
    assert values(session) == [{9}, {3.5}]


def test_unloading_among_steps_and_reads_changes_no_result(start):
    session = trained(start(), 1)

    def read():
        a, b = session.read("a", "b")
        assert set((b - a).tolist()) == {0.5}

    calls = [lambda: session.steps(ONE, 2, "count"), lambda: session.call("UnloadSession")]
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda call: call(), [*calls, read, read] * 30))
    assert values(session) == [{63}, {63.5}]


@pytest.mark.parametrize("devices", [1, 2])
def test_an_accelerator_gives_up_its_models_and_variables(start_ascend, tmp_path, devices):  # noqa: F811
    daemon = start_ascend("--state-dir", tmp_path)
    client = Client(daemon.address)
    with daemon.client.session() as session:
        session.write_variables({"a": full(0, 64, 64)})
        graph = session.build(summing_products(), devices=devices)
        for step in range(3):
            assert graph.run({"x": full(1, 64, 64)})["y"].max() == 64 * step
            assert client.UnloadSession({"session_id": session.id}).unloaded
    client.channel.close()


def test_gectl_unloads_and_shows_what_is_stored(start):
    kept = start()
    session, gectl = Kept(kept), Gectl(kept.address)
    session.upload(bytes(MIB))
    session.write({"a": full(1, MIB // 2)})
    assert "unloaded" not in gectl("sessions").stdout
    gectl("unload", session.id)
    header, row = gectl("sessions").stdout.splitlines()
    assert row[: header.index("STORED") + len("STORED")].split()[-3:] == ["unloaded", "3.0", "MiB"]
    assert "1 sessions unloaded" in gectl("stats").stdout


def test_without_a_state_folder_nothing_is_unloaded(start_daemon):
    client = Client(start_daemon().address)
    assert not client.CreateSession({}).stored
    with refused("FAILED_PRECONDITION", "state_dir"):
        Kept(client).call("UnloadSession")


def test_a_failed_checkpoint_keeps_the_changes_in_memory(start):
    kept = start("--memory-bytes", "40MiB", "--reserve-bytes", 0)
    session, pid = trained(kept, 24), kept.daemon.process.pid
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (2 * MIB, resource.RLIM_INFINITY))
    with refused("RESOURCE_EXHAUSTED", "memory_bytes"):
        Kept(kept).upload(bytes(24 * MIB))
    with refused("RESOURCE_EXHAUSTED", "disk", "full"):
        session.call("UnloadSession")
    assert not listed(kept, session).unloaded
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert values(session) == [{3}, {3.5}]


def test_idleness_unloads_and_closes_only_what_is_empty(start):
    kept = start("--max-idle-seconds", 2)
    session, uploader, empty = trained(kept, 1), Kept(kept), Kept(kept)
    blob = uploader.upload(b"kept")
    wait_until(lambda: kept.client.stats().sessions_expired, "the empty session to expire")
    wait_until(lambda: listed(kept, session).unloaded, "the unloading")
    wait_until(lambda: listed(kept, uploader).unloaded, "the unloading")
    kept.crash()
    assert values(session) == [{3}, {3.5}]
    assert not uploader.missing(blob)
    with refused("NOT_FOUND"):
        empty.version()


@pytest.mark.parametrize("asked", [False, True])
def test_without_a_state_folder_variables_expire_only_if_asked(start_daemon, asked):
    client = Client(start_daemon("--max-idle-seconds", 1, *["--expire-variables"] * asked).address)
    session = Kept(client)
    session.write({"a": full(1, 2)})
    Kept(client).add(one_op())
    wait_until(lambda: client.stats().sessions_expired > asked, "sessions to expire")
    left = [each.session_id for each in client.ListSessions({}).sessions]
    assert left == ([] if asked else [session.id])


def test_a_session_whose_client_has_gone_is_unloaded(start):
    kept = start()
    connected, other = trained(kept, 1), Client(kept.address)
    deserted = Kept(kept, id=trained(other, 1).id)
    other.channel.close()
    wait_until(lambda: listed(kept, deserted).unloaded, "the unloading")
    assert not listed(kept, connected).unloaded
    kept.crash()
    assert values(deserted) == [{3}, {3.5}]


def test_a_lack_of_memory_unloads_the_least_recently_used(start):
    kept = start("--memory-bytes", "80MiB", "--reserve-bytes", 0)
    sessions = [trained(kept, 20, 10 * n) for n in range(3)]
    sessions[0].steps(ONE, 1, "count")
    sessions.append(trained(kept, 20, 30))
    assert [listed(kept, each).unloaded for each in sessions] == [False, True, False, False]
    with refused("RESOURCE_EXHAUSTED", "memory_bytes"):
        Kept(kept).upload(bytes(81 * MIB))
    assert kept.client.stats().sessions_unloaded == 1
    assert [values(each)[0] for each in sessions] == [{4}, {13}, {23}, {33}]


def compile_a_chain(session):
    session.add(long_chain(5000))
    session.build()


def run_with_weights(session):
    session.add(linear(W))
    np.testing.assert_array_equal(session.run(X)[0], W[:2])


def run_large_tensors(session):
    session.add(one_op(dims=[2 * MIB]))
    assert session.stream_run({"x": full(2, 2 * MIB)})[0].min() == 2


@pytest.mark.parametrize(
    "use",
    [
        lambda session: session.upload(bytes(20 * MIB)),
        compile_a_chain,
        run_with_weights,
        run_large_tensors,
    ],
)
def test_any_call_gets_the_memory_of_an_idle_session(start, use):
    """The only worker waits for the unloading, which therefore must need none."""
    kept = start("--memory-bytes", "64MiB", "--reserve-bytes", 0, "--workers", 1)
    idle = trained(kept, 24)
    idle.upload(bytes(37 * MIB))
    use(Kept(kept))
    wait_until(lambda: listed(kept, idle).unloaded, "the unloading")
    assert values(idle) == [{3}, {3.5}]


def test_sessions_that_do_not_fit_together_take_turns(start):
    kept = start("--memory-bytes", "64MiB")
    sessions = [trained(kept, 16, 100 * n) for n in range(6)]

    def train(half):
        for session in half * 3:
            session.steps(ONE, 1, "count")

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(train, [sessions[:3], sessions[3:]]))
    assert [values(each)[0] for each in sessions] == [{100 * n + 6} for n in range(6)]
    assert kept.client.stats().memory_bytes <= 64 * MIB
