"""The state folder: what outlasts a crash, and what damage, a full disk and the budget do."""

import contextlib
import os
import re
import resource
import shutil
import sqlite3
import stat
import subprocess
from pathlib import Path

import numpy as np
import pytest

from api import Client, digest, enum_name, linear, make_external, one_op, random, refused
from crashes import survive
from programs import BIN, ROOT, Daemon, Gectl, wait_until
from stateful import ONE, counting, full, node
from stored import Kept, Restartable

W = np.arange(64, dtype=np.float32).reshape(8, 8)
X = {"x": np.arange(16, dtype=np.float32).reshape(2, 8)}


@pytest.fixture
def kept(tmp_path):
    daemon = Restartable(tmp_path, "--listen", "127.0.0.1:0")
    yield daemon
    daemon.stop()


def fill(session):
    """Something of every kind. tests/data/state_1 was written by this, and then a SIGKILL."""
    session.add(linear(W), "inline", name="linear")
    session.add(linear(W + 1, "n"), "options", options={"input_shape": "x:2,8"})
    external = linear(W + 2)
    files = [{"location": "weights.bin", "digest": session.upload(make_external(external, gap=12))}]
    session.add(external, "external", files=files)
    session.add(external, "bound")
    session.bind("bound", w=session.upload((W + 3).tobytes()))
    session.call("RemoveBlobs", digests=[files[0]["digest"], digest((W + 3).tobytes())])
    session.upload(b"a blob")
    session.add(counting(2), "count")
    session.build("inline")
    session.write({"a": full(1, 2), "b": full(2, 2), "none": np.zeros((0, 3), np.int64)})
    session.steps(ONE, 10, "count")
    session.call("CheckpointVariables")
    session.steps(ONE, 5, "count")


def check_filled(session):
    assert list(session.states()) == ["inline", "options", "external", "bound", "count"]
    for offset, graph in enumerate(["inline", "options", "external", "bound"]):
        np.testing.assert_array_equal(session.run(X, graph)[0], X["x"] @ (W + offset))
    assert session.missing(digest(b"a blob"), digest(W.tobytes())) == [digest(W.tobytes())]
    assert session.read("none")[0].shape == (0, 3)
    with refused("FAILED_PRECONDITION", "rolled back"):
        session.steps(ONE, 1, "count")
    session.steps(ONE, 1, "count", variables_version=session.version())
    assert [each.tolist() for each in session.read("a", "b")] == [[12, 12], [13, 13]]
    session.add(linear(W), "inline")
    with refused("ALREADY_EXISTS", "other weights"):
        session.add(linear(W + 1), "inline")


def damage(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def edit_index(kept, sql):
    with contextlib.closing(sqlite3.connect(kept.state / "index.db")) as index:
        index.executescript(sql)


def refusal_to_start(kept):
    command = [BIN / "ged", "--listen", f"{kept.address}2", "--state-dir", kept.state]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    return done.stderr


def test_all_that_was_acknowledged_outlasts_a_crash(kept):
    session = Kept(kept, "mine")
    fill(session)
    (before,) = kept.client.ListSessions({}).sessions
    kept.crash()
    (after,) = kept.client.ListSessions({}).sessions
    for name in (
        "session_id",
        "name",
        "owner",
        "created_unix_seconds",
        "blob_bytes",
        "variable_bytes",
    ):
        assert getattr(after, name) == getattr(before, name)
    assert session.states()["inline"] == "built"
    assert enum_name(session.build("inline"), "origin") == "store"
    assert kept.client.stats().compiles == 0
    check_filled(session)
    assert not kept.anonymous().ListSessions({}).sessions


def test_a_folder_of_format_1_opens_and_runs(tmp_path):
    """Another build of the compiler wrote it, so its keys and plans are of no use."""
    shutil.copytree(ROOT / "tests" / "data" / "state_1", tmp_path / "state")
    with contextlib.closing(Restartable(tmp_path, "--listen", "127.0.0.1:0")) as kept:
        client = kept.anonymous()
        filled, member = client.ListSessions({}).sessions
        assert (filled.name, filled.owner, member.group, member.rank) == (
            "all",
            "anonymous",
            "job",
            1,
        )
        check_filled(Kept(client, id=filled.session_id))
        kept.restart("--store-bytes", 0)  # It now holds its new plans, and no longer the old.
        session = Kept(kept.anonymous(), id=filled.session_id)
        assert kept.files("plans") == {each.key for each in session.call("ListGraphs").graphs}


def test_removals_outlast_a_crash_and_free_their_files(kept):
    closed, session = Kept(kept), Kept(kept)
    for each in (closed, session):
        fill(each)
    closed.close()
    kept.crash()
    assert [each.session_id for each in kept.client.ListSessions({}).sessions] == [session.id]
    check_filled(session)
    for graph in session.states():
        session.call("RemoveGraph", graph_id=graph)
    session.call("RemoveBlobs", digests=[digest(b"a blob")])
    session.call("RemoveVariables", names=[v.name for v in session.call("ListVariables").variables])
    assert not kept.files("data")
    kept.crash()
    (info,) = kept.client.ListSessions({}).sessions
    assert (info.graph_count, info.blob_count, info.variable_count) == (0, 0, 0)


def test_a_start_reads_no_data_and_sweeps_orphans(kept):
    session = Kept(kept)
    blob = session.upload(linear(random(512, 512)).SerializeToString())
    session.write({"big": random(512, 512)})
    files = kept.files("data")
    kept.kill()
    for orphan in ("data/7.ged-tmp", f"data/{digest(b'')}", f"plans/{digest(b'')}"):
        (kept.state / orphan).write_text("left over")
    kept.restart()
    assert (kept.files("data"), kept.files("plans")) == (files, set())
    stats = kept.client.stats()
    assert stats.memory_bytes < 1 << 19 < 2 << 20 < stats.store_bytes
    session.call("AddGraph", graph_id="g", onnx_digest=blob)
    np.testing.assert_array_equal(
        session.run({"x": np.eye(2, 512, dtype="f")})[0], random(512, 512)[:2]
    )
    for path in kept.state.rglob("*"):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077, path


@pytest.mark.parametrize("harm", [damage, Path.unlink, lambda path: path.write_text("short")])
def test_damaged_data_is_named_and_can_be_sent_again(kept, harm):
    session = Kept(kept)
    fill(session)
    session.add(one_op(), "unbuilt")
    session.build("bound")
    kept.stop()
    for path in (kept.state / "data").iterdir():
        if path.stat().st_size:
            harm(path)
    kept.start()
    for graph in ("inline", "bound"):
        with refused("DATA_LOSS", f'graph "{graph}"', 'weight "w"'):
            session.run(X, graph)
    with refused("DATA_LOSS", 'graph "unbuilt"'):
        session.build("unbuilt")
    with refused("DATA_LOSS", 'variable "a"'):
        session.read("a")
    with refused("DATA_LOSS", 'variable "a"'):
        session.steps(ONE, 1, "count")
    with refused("DATA_LOSS", "onnx_digest"):
        session.call("AddGraph", graph_id="new", onnx_digest=digest(b"a blob"))
    assert session.missing(digest(b"a blob"))

    session.add(linear(W), "inline")
    session.upload((W + 3).tobytes())
    session.upload(b"a blob")
    session.write({"a": full(7, 2)})
    assert not session.missing(digest(b"a blob"))
    assert session.read("a")[0].tolist() == [7, 7]
    for graph, weight in (("inline", W), ("bound", W + 3)):
        np.testing.assert_array_equal(session.run(X, graph)[0], X["x"] @ weight)


def test_a_damaged_record_is_left_out(kept):
    session = Kept(kept)
    session.write({"a": full(1, 2), "b": full(2, 2)})
    kept.stop()
    edit_index(
        kept,
        "UPDATE records SET body = (SELECT body FROM records WHERE name = 'b') WHERE name = 'a'",
    )
    kept.start()
    assert 'variable "a" is damaged' in kept.daemon.log
    with refused("NOT_FOUND", '"a"'):
        session.read("a")
    assert session.read("b")[0].tolist() == [2, 2]


def test_a_damaged_record_hides_no_roll_back_and_no_group(kept):
    session = Kept(kept)
    graph = counting()
    graph.nodes.append(node("ged.AllReduce", "step", "sum"))
    graph.outputs.append("sum")
    session.add(counting())
    version = session.write({"a": full(0, 1), "b": full(0, 1)})
    session.steps(ONE)
    member = Kept(kept)
    member.add(graph)
    member.write({"a": full(0, 1), "b": full(0, 1)})
    joined = member.call("JoinGroup", name="job", rank=1, size=2)
    next(joined)
    kept.kill()
    edit_index(kept, "UPDATE records SET body = x'00' WHERE part = 'changed' OR kind = 'group'")
    kept.restart()
    for carried in ({}, {"variables_since": version}):
        with refused("FAILED_PRECONDITION", "rolled back"):
            session.steps(ONE, **carried)
    with refused("ABORTED", "must join anew"):
        member.steps(ONE)


def test_files_that_are_not_the_stores_are_left_alone(tmp_path):
    mine = [tmp_path / "state" / name for name in ("plans/bert.plan", "data/1.tmp", "data/cafe")]
    for path in mine:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    with contextlib.closing(Restartable(tmp_path)) as kept:
        kept.restart()
        assert kept.client.stats().store_bytes == 0
    assert [path.read_text() for path in mine] == ["mine"] * 3


def test_another_identity_reaches_nothing_after_a_restart(kept):
    owner = Kept(kept)
    secret = owner.upload(W.tobytes())
    kept.crash()
    other = Kept(kept.anonymous())
    assert other.missing(secret) == [secret]
    model = linear(W)
    make_external(model)
    other.add(model)
    with refused("FAILED_PRECONDITION", "no blob"):
        other.bind("g", w=secret)
    with refused("NOT_FOUND"):
        Kept(other.client, id=owner.id).missing(secret)
    other.upload(W.tobytes())
    other.close()
    assert not owner.missing(secret)


def test_a_second_daemon_is_refused_even_without_the_lock_file(kept):
    session = Kept(kept)
    session.upload(b"precious")
    kept.restart()
    assert "in use by a running daemon" in refusal_to_start(kept)
    (kept.state / "ged.lock").unlink()
    assert "in use" in refusal_to_start(kept)
    assert not session.missing(digest(b"precious"))


def test_a_folder_that_cannot_be_read_is_refused_and_left_alone(kept):
    Kept(kept).upload(b"precious")
    kept.stop()
    index = kept.state / "index.db"
    edit_index(kept, "PRAGMA user_version = 2")
    newer = index.read_bytes()
    assert "format version 2" in refusal_to_start(kept)
    assert index.read_bytes() == newer
    index.write_bytes(b"?" * len(newer))
    assert "index.db is damaged" in refusal_to_start(kept)
    index.unlink()
    assert "index.db is missing" in refusal_to_start(kept)
    assert kept.files("data") == {digest(b"precious")}


def test_the_budget_evicts_the_least_recently_used_plan_that_no_session_holds(kept):
    def build(session, rows):
        session.add(one_op(dims=[rows]), str(rows))
        return session.build(str(rows)).plan.key

    holder, passer = Kept(kept), Kept(kept)
    held, first, second, third = build(holder, 2), *(build(passer, rows) for rows in (3, 4, 5))
    for rows in (4, 5, 3):
        passer.call("RemoveGraph", graph_id=str(rows))
    kept.restart("--store-bytes", kept.client.stats().store_bytes - 1)
    assert kept.files("plans") == {held, first, third}
    fourth = build(holder, 6)
    assert kept.files("plans") & {first, second, third} <= {first}
    kept.restart("--store-bytes", 0)
    assert kept.files("plans") == {held, fourth}
    holder.close()
    assert (kept.files("plans"), kept.client.stats().store_bytes) == (set(), 0)


def test_closing_does_not_wait_for_a_worker(tmp_path):
    with contextlib.closing(Restartable(tmp_path, "--workers", 1)) as kept:
        session = Kept(kept)
        session.add(counting())
        session.write({"a": full(0, 1), "b": full(0, 1)})
        run = kept.client.RunGraph.future(session.run_request(ONE, iterations_per_loop=1 << 40))
        wait_until(lambda: kept.client.stats().runs_active, "the run")
        session.close()
        with refused("ABORTED"):
            run.result()
        assert not kept.files("data")


@pytest.mark.usefixtures("namespaces")
def test_a_full_disk_fails_that_request_and_nothing_else(tmp_path):
    """The daemon has a small tmpfs, which the test reaches through its view of the root."""
    (tmp_path / "state").mkdir()
    mount = f'mount -t tmpfs -o size=4m tmpfs "{tmp_path}/state" && exec "$@"'
    within = ["unshare", "-rm", "sh", "-c", mount, "-"]
    with Daemon(tmp_path, "--state-dir", tmp_path / "state", within=within) as daemon:
        state = Path(f"/proc/{daemon.process.pid}/root{tmp_path}/state")
        client = Client(daemon.address)
        session, spare = Kept(client), Kept(client)
        fill(session)
        session.call("CheckpointVariables")
        session.build("bound")
        spare.upload(bytes(1 << 19))
        with refused("RESOURCE_EXHAUSTED", "disk", "full"):
            session.upload(bytes(5 << 20))
        session.upload(b"there is still room")

        with contextlib.suppress(OSError), (state / "filler").open("wb", 0) as filler:
            while filler.write(bytes(4096)):
                pass
        files, version = set((state / "data").iterdir()), session.version()
        for request in (
            lambda: session.upload(b"more"),
            lambda: session.add(linear(W + 9), "more"),
            lambda: session.write({"a": full(0, 2), "new": full(0, 2)}),
        ):
            with refused("RESOURCE_EXHAUSTED", "disk", "full"):
                request()
        assert (set((state / "data").iterdir()), session.version()) == (files, version)
        assert "more" not in session.states()
        np.testing.assert_array_equal(session.run(X, "bound")[0], X["x"] @ (W + 3))
        session.steps(ONE, 4, "count")
        with refused("RESOURCE_EXHAUSTED", "disk", "full"):
            session.call("CheckpointVariables")
        assert session.read("a")[0].tolist() == [20, 20]
        for _ in range(200):  # More than the index's log has room for.
            session.call("RemoveVariables", names=["none"])
        spare.close()

        (state / "filler").unlink()
        assert session.call("CheckpointVariables").written_count == 3
        client.channel.close()


def test_a_checkpoint_that_fails_at_the_exit_is_reported(kept):
    session = Kept(kept, "large")
    session.add(counting(3 << 18))
    version = session.write({"a": full(0, 3 << 18), "b": full(0, 3 << 18)})
    session.steps(ONE)
    resource.prlimit(kept.daemon.process.pid, resource.RLIMIT_FSIZE, (2 << 20, 2 << 20))
    kept.daemon.process.terminate()
    assert kept.daemon.process.wait(60) == 1
    assert 'session "large" will be rolled back' in kept.daemon.log
    kept.restart()
    with refused("FAILED_PRECONDITION", "rolled back"):
        session.steps(ONE, variables_since=version)


def test_gectl_shows_the_store(kept):
    Kept(kept).upload(bytes(2048))
    assert "2.0 KiB of 16.0 GiB" in Gectl(kept.address)("stats").stdout


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not installed")
def test_the_manuals_walk_through(tmp_path_factory):
    (script,) = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "store.md").read_text(), re.S)
    guard = "trap 'jobs -pr | xargs -r kill || true; wait' EXIT\n"
    places = {"TMPDIR": str(tmp_path_factory.mktemp("m")), "PATH": f"{BIN}:{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", guard + script],
        env=os.environ | places,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    assert re.findall(r"^\[(\d)\]$", done.stdout, re.M) == ["1", "2", "3", "3"]
    assert "the variables were rolled back" in done.stderr


def test_random_kills_lose_nothing(tmp_path):
    assert survive(tmp_path, rounds=4, seed=1)["acknowledged"]
