"""Sessions as the ranks of a group: their collectives meet, and a lost member fails the others."""

import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import parser

import ged
from ged.v1 import graph_pb2
from programs import Daemon, Gectl, wait_until
from stateful import FLOAT32, full, get_next, node, summing, variable

_names = (f"job{n}" for n in itertools.count())


def reducing(size=2, op="Identity"):
    nodes = [node(op, "x", "own"), node("ged.AllReduce", "own", "y")]
    inputs = [{"name": "x", "dtype": FLOAT32, "dims": [size]}]
    return graph_pb2.Graph(inputs=inputs, nodes=nodes, outputs=["y"])


def accumulating():
    """Adds the sum of all ranks' batches to the variable total."""
    nodes = [variable("total", 2), get_next("q", "x", 2), node("ged.AllReduce", "x", "sum")]
    nodes += [node("Add", "total sum", "y"), node("ged.Assign", "total y", "")]
    return graph_pb2.Graph(nodes=nodes, outputs=["y"])


@pytest.fixture(scope="module")
def connection(tmp_path_factory):
    """With one worker, a job that waited for another member's would never end."""
    folder = tmp_path_factory.mktemp("daemon")
    with Daemon(folder, "--workers", 1) as daemon, ged.connect(daemon.address) as client:
        yield client


@pytest.fixture
def pool():
    with ThreadPoolExecutor(4) as threads:
        yield threads


def members(connection, size, present=None, timeout=60):
    name, sessions = next(_names), [connection.session() for _ in range(present or size)]
    for rank, session in enumerate(sessions):
        session.join(name, rank, size, timeout)
        session.write_variables({"total": full(0, 2)})
    return sessions


def run(session, value=1, graph=None):
    return session.build(graph or reducing()).run({"x": full(value, 2)})["y"].tolist()


def feed(values):
    return {"q": ([full(value, 2)] for value in values)}


def totals(session, values, iterations=None):
    steps = session.build(accumulating()).loop(iterations, feed(values))
    return [float(step.outputs["y"][0]) for step in steps]


def started(connection, pool, function, *arguments):
    future = pool.submit(function, *arguments)
    wait_until(lambda: connection.stats().runs_active, "the run to start")
    return future


def test_four_ranks_sum_their_own_data_with_one_compile_and_one_worker(connection, pool):
    before = connection.stats().compiles
    graph = reducing(op="Neg")
    sums = pool.map(run, members(connection, 4), [1, 10, 100, 1000], [graph] * 4)
    assert list(sums) == [[-1111, -1111]] * 4
    assert connection.stats().compiles == before + 1


def test_steps_meet_one_by_one_however_they_are_divided_into_runs(connection, pool):
    first, second, third = members(connection, 3)
    whole = pool.submit(totals, first, range(600))
    bounded = pool.submit(totals, second, itertools.repeat(1), 600)
    pieces = [x for count in (1, 299, 300) for x in totals(third, itertools.repeat(2), count)]
    assert pieces == whole.result() == bounded.result() == np.cumsum(np.arange(3, 603)).tolist()


def test_a_sum_of_weights_or_constants_is_taken_in_the_step(connection, pool):
    constant = {"name": "c", "dtype": FLOAT32, "dims": [5000], "floats": [1] * 5000}
    nodes = [node("ged.AllReduce", "c", "sum"), node("ReduceMax", "sum", "y")]
    graph = graph_pb2.Graph(constants=[constant], nodes=nodes, outputs=["y"])
    sums = pool.map(lambda each: each.build(graph).run()["y"].item(), members(connection, 2))
    assert list(sums) == [2, 2]


def test_a_waiting_member_holds_up_nothing_of_its_own_or_of_others(connection, pool):
    first, second = members(connection, 2)
    waiting = started(connection, pool, totals, first, [1])
    assert first.read_variables("total")["total"].tolist() == [0, 0]
    assert [x.outputs["y"][0] for x in first.build(summing()).loop(None, feed([5]))] == [5]
    outsider = connection.session()
    assert outsider.build(reducing(), alone=True).run({"x": full(3, 2)})["y"].tolist() == [3, 3]
    with pytest.raises(ged.FailedPreconditionError, match="in no group"):
        run(outsider)
    assert (totals(second, [2]), waiting.result()) == ([3], [8])


def test_wrong_claims_are_refused_and_harm_nobody(connection, pool):
    (first,), other = members(connection, 2, present=1), connection.session()
    name = first.group.name
    for claim, words in {
        (name, 0, 2): "another session is rank 0",
        (name, 1, 3): "has size 2, not 3",
        (name, 2, 2): "has ranks 0 to 1",
        (name, -1, 2): "no rank -1",
        (name, 1, 2, 0): "must be positive",
        ("", 0, 2): "needs 1 to 256 bytes",
        ("large", 0, 1025): "outside 1 to 1024",
    }.items():
        with pytest.raises(ged.Error, match=words):
            other.join(*claim)
    with pytest.raises(ged.FailedPreconditionError, match="is rank 0 of group .* already"):
        first.join("another", 0, 2)
    assert other.join(name, 1, 2).id == first.group.id
    listed = Gectl(connection.address).json("sessions")["sessions"]
    assert [each["rank"] for each in listed if each["group"] == name] == [0, 1]
    waiting = started(connection, pool, run, first)
    with pytest.raises(ged.FailedPreconditionError, match="one at a time"):
        run(first)
    assert run(other) == waiting.result() == [2, 2]


@pytest.mark.parametrize(
    ("graph", "size", "words"),
    [
        (reducing(op="Neg"), 2, "different graphs or options"),
        (reducing(3), 3, r"f32\[2\].*f32\[3\]"),
    ],
)
def test_members_with_different_graphs_get_an_error(connection, pool, graph, size, words):
    first, second = members(connection, 2)
    waiting = pool.submit(run, first)
    with pytest.raises(ged.FailedPreconditionError, match=words):
        second.build(graph).run({"x": full(1, size)})
    assert isinstance(waiting.exception(), ged.FailedPreconditionError)


def test_a_collective_that_one_rank_skips_is_an_error(connection, pool):
    graph = parser.parse_model(
        """<ir_version: 10, opset_import: ["": 21, "ged": 1]>
        g (float[2] x) => (float[2] y) {
            most = ReduceMax(x)
            positive = Cast<to = 9>(most)
            y = If(positive) <
                then_branch = t () => (float[2] sum) { sum = ged.AllReduce(x) },
                else_branch = e () => (float[2] own) { own = Neg(x) }>
        }"""
    ).SerializeToString()
    sessions = members(connection, 2)
    assert list(pool.map(run, sessions, [1, 2], [graph] * 2)) == [[3, 3]] * 2
    skipping = pool.submit(run, sessions[1], 0, graph)
    with pytest.raises(ged.Error, match="rank 1 has ended its step"):
        run(sessions[0], 1, graph)
    skipping.exception()


@pytest.mark.parametrize("how", ["closed its session", "has left", "run of rank 1 has ended"])
def test_a_lost_member_fails_the_others_between_whole_steps(connection, pool, how):
    first, second = members(connection, 2)
    survivor = pool.submit(totals, first, itertools.repeat(1))
    graph = second.build(accumulating())
    steps = graph.loop(None, feed(itertools.repeat(1)))
    next(steps)
    {"closed its session": second.close, "has left": second.group.leave}.get(how, graph.close)()
    with pytest.raises(ged.AbortedError, match=how) as caught:
        survivor.result()
    assert "rank 1" in str(caught.value)
    state = first.read_variables(["total", "ge_global_step"])
    assert state["total"][0] == 2 * state["ge_global_step"].item() > 0
    with pytest.raises(ged.AbortedError, match=how):  # It does not go on alone.
        run(first)
    first.join(first.group.name, 0, 1)
    assert run(first) == [1, 1]


def test_a_killed_process_is_noticed_before_the_time_out(connection, pool):
    (first,) = members(connection, 2, present=1, timeout=3600)
    script = (
        f"import ged; s = ged.connect({connection.address!r}).session();"
        f"s.join({first.group.name!r}, 1, 2); import os; os.fork() or os._exit(0); os.wait();"
        "s.variables(); print(flush=True); input()"
    )
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        process.stdout.readline()
        waiting = started(connection, pool, run, first)
        process.kill()
        assert process.stderr.read() == b""  # A member may fork, as data loaders do.
    with pytest.raises(ged.AbortedError, match="rank 1 has left, or its process"):
        waiting.result(60)


@pytest.mark.parametrize(("present", "words"), [(1, "has not joined"), (2, "has not come")])
def test_an_absent_member_is_named_after_the_time_out(connection, present, words):
    sessions = members(connection, 2, present, timeout=0.05)
    with pytest.raises(ged.AbortedError, match=f"rank 1 {words}.*rank 0 has waited 0.05 s"):
        run(sessions[0])


def test_a_step_that_fails_on_one_rank_fails_the_others(connection, pool):
    graph = reducing()
    del graph.nodes[0]
    graph.nodes.insert(0, node("Gather", "x at", "own"))
    graph.nodes.insert(0, node("Cast", "x", "at", to=7))
    first, second = members(connection, 2)
    waiting = pool.submit(run, first, 1, graph)
    with pytest.raises(ged.OutOfRangeError):
        run(second, 9, graph)
    assert "rank 1" in str(waiting.exception())


def test_loops_that_have_met_end_together(connection, pool):
    first, second = members(connection, 2)
    other = pool.submit(totals, first, itertools.repeat(1))
    with second.build(accumulating()).loop(None, feed(itertools.repeat(1))) as steps:
        next(steps)
    assert len(other.result()) == steps.steps

    longer = pool.submit(totals, first, [1] * 5)
    assert len(totals(second, [1] * 4)) == 4
    with pytest.raises(ged.FailedPreconditionError, match="of rank 1 have ended, and rank 0 has"):
        longer.result()


def test_a_daemon_stops_without_waiting_for_a_group(start_daemon, pool):
    daemon = start_daemon()
    with ged.connect(daemon.address, retry_seconds=0) as client:
        waiting = started(client, pool, run, *members(client, 2, present=1, timeout=3600))
        daemon.stop()
        assert isinstance(waiting.exception(), ged.UnavailableError)
