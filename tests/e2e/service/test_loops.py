"""Loops on the device, through the Python package."""

import itertools
import json
import subprocess
import sys
import threading

import numpy as np
import pytest

import ged
from api import random
from ged.v1 import graph_pb2, tensor_pb2
from programs import wait_until
from stateful import ONE, counting, full, get_next, node, regression, summing, variable


@pytest.fixture
def session(package_session):
    return package_session


def value(session, name):
    return session.read_variables([name])[name].flat[0]


def summer(session, size=2):
    session.write_variables({"total": full(0, size)})
    return session.build(summing(size))


def counter(session, size=1, **options):
    session.write_variables({"a": full(0, size), "b": full(0, size)})
    return session.build(counting(size, **options))


def numbered(size=2):
    return ([full(n, size)] for n in itertools.count(1))


@pytest.mark.parametrize(("size", "steps"), [(2, 1000), (100_000, 25), (700_001, 5), (0, 3)])
def test_n_steps_take_n_batches_in_order(session, size, steps):
    batches = numbered(size)
    run = summer(session, size).loop(steps, {"q": batches})
    for n, step in enumerate(run, 1):
        assert np.array_equal(step.outputs["y"], full(n * (n + 1) // 2, size))
        assert step.profile is None
    assert (n, run.steps, run.unused, run.remaining) == (steps, steps, {"q": []}, [])
    assert np.array_equal(next(batches)[0], full(steps + 1, size))
    assert value(session, "ge_global_step") == steps


def test_one_call_gives_the_bits_of_many(session):
    graph = session.build(regression())
    xs = [[random(4, 8, seed=n)] for n in range(30)]
    ys = [[x.sum(1, keepdims=True)] for (x,) in xs]
    session.write_variables({"w": full(0, 8, 1)})
    together = [step.outputs["loss"] for step in graph.loop(None, {"xs": xs, "ys": ys})]
    weights = session.read_variables(["w"])["w"]
    session.write_variables({"w": full(0, 8, 1)})
    feeds = {"xs": iter(xs), "ys": iter(ys)}
    assert [step.outputs["loss"] for _ in xs for step in graph.loop(1, feeds)] == together
    assert session.read_variables(["w"])["w"].tobytes() == weights.tobytes()
    assert together[-1] < together[0] / 10


@pytest.mark.parametrize(("iterations", "count"), [(10, 3), (None, 0), (0, 3)])
def test_data_that_ends_early_ends_the_run(session, iterations, count):
    run = summer(session).loop(iterations, {"q": itertools.islice(numbered(), count)})
    assert len(list(run)) == run.steps == (0 if iterations == 0 else count)


def test_the_longer_of_two_feeds_gets_its_batch_back(session):
    session.write_variables({"w": full(0, 8, 1)})
    xs = [[full(n, 4, 8)] for n in range(5)]
    feeds = {"xs": iter(xs), "ys": [[full(0, 4, 1)]] * 2}
    run = session.build(regression()).loop(None, feeds)
    assert len(list(run)) == 2
    assert [x[0, 0] for (x,) in (*run.unused["xs"], *feeds["xs"])] == [2, 3, 4]


def test_closing_early_accounts_for_every_batch_even_in_a_reused_array(session):
    def batches():
        array = full(0, 2)
        for n in itertools.count(1):
            array[:] = n
            yield [array]

    source = batches()
    with summer(session).loop(None, {"q": source}) as run:
        next(run)
    assert run.steps == 1 + len(run.remaining) == value(session, "ge_global_step")
    assert value(session, "total") == run.steps * (run.steps + 1) // 2
    rest = [batch[0][0] for batch in run.unused["q"]] + [next(source)[0][0]]
    assert rest == list(range(run.steps + 1, run.steps + 1 + len(rest)))


def test_a_failing_iterable_or_a_wrong_batch_comes_after_the_earlier_steps(session):
    graph = summer(session)
    run = graph.loop(None, {"q": ([full(1 // n, 2)] for n in (1, 1, 0))})
    assert len(list(itertools.islice(run, 2))) == 2
    with pytest.raises(ZeroDivisionError):
        next(run)
    wrong = [np.zeros(3)]
    run = graph.loop(None, {"q": [[full(1, 2)], wrong]})
    with pytest.raises(ged.InvalidArgumentError, match=r'"q".*float64\[3\].*float32\[2\]'):
        list(run)
    assert (run.steps, value(session, "total")) == (1, 3)
    assert run.unused["q"][0] is wrong
    with pytest.raises(ged.InvalidArgumentError, match=r"\['p'\].*\['q'\]"):
        graph.loop(1, {"p": []})


def test_a_failing_step_comes_after_the_earlier_ones(session):
    session.write_variables({"table": full(7, 3)})
    nodes = [variable("table", 3), get_next("q", "i", dtype=tensor_pb2.INT64)]
    graph = session.build(
        graph_pb2.Graph(nodes=[*nodes, node("Gather", "table i", "y")], outputs=["y"])
    )
    run = graph.loop(None, {"q": [[np.int64(i)] for i in (0, 1, 9, 2)]})
    assert [next(run).outputs["y"], next(run).outputs["y"]] == [7, 7]
    with pytest.raises(ged.OutOfRangeError):
        next(run)
    assert run.unused == {"q": [[9], [2]]}


def test_other_work_comes_between_steps_and_never_within_one(start_daemon):
    with ged.connect(start_daemon("--workers", 1).address) as client:
        session = client.session()
        graph = counter(session, 1 << 18, outputs=())
        nodes = [variable("a", 1 << 18), variable("b", 1 << 18), node("Sub", "a b", "difference")]
        compare = session.build(graph_pb2.Graph(nodes=nodes, outputs=["difference"]))
        done = threading.Event()
        with graph.loop(inputs=ONE) as run:
            reader = threading.Thread(target=lambda: any(done.is_set() for _ in run))
            reader.start()
            try:
                for _ in range(10):
                    assert not compare.run()["difference"].any()
                    assert (
                        len(
                            np.unique(
                                list(session.read_variables("ab"[n] for n in (0, 1)).values())
                            )
                        )
                        == 1
                    )
                    graph.run(ONE)
            finally:
                done.set()
                reader.join()
        assert value(session, "a") == run.steps + 10


def test_a_loop_waits_for_its_client_and_holds_nothing_meanwhile(session):
    graph = counter(session)
    with graph.loop(inputs=ONE) as run:
        next(run)
        wait_until(lambda: value(session, "a") >= 256, "the loop to fill its queue of results")
        graph.run(ONE)
    assert run.steps <= 512
    assert value(session, "a") == run.steps + 1


def test_a_vanished_client_stops_at_a_step_boundary(daemon, session):
    graph = counter(session, 1 << 18, outputs=())
    script = f"""
import os, ged
from ged.v1 import service_pb2
start = dict(session_id="{session.id}", graph_id="g0", inputs=[dict(floats=[1])])
with ged.connect("{daemon.address}") as client:
    requests = iter([service_pb2.RunLoopRequest(start=start)])
    for response in client._channel.stream("RunLoop", requests):
        if response.results.steps:
            os._exit(0)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    with ged.connect(daemon.address) as client:
        wait_until(lambda: client.stats().runs_active == 0, "the loop to stop")
    values = session.read_variables(["a", "b", "ge_global_step"])
    assert (
        np.unique([values["a"], values["b"]]).tolist() == values["ge_global_step"].tolist() != [0]
    )
    graph.run(ONE)


def test_closing_the_graph_aborts_a_waiting_loop(session):
    graph = summer(session)
    run = graph.loop(None, {"q": numbered()})
    next(run)
    graph.close()
    with pytest.raises(ged.AbortedError):
        list(run)
    assert run.steps == value(session, "ge_global_step")


@pytest.mark.parametrize("_attempt", range(10))
def test_a_daemon_that_shuts_down_delivers_its_steps(start_daemon, _attempt):
    """The last reply races with the client's writes, so one attempt shows little."""
    daemon = start_daemon()
    with ged.connect(daemon.address, retry_seconds=0) as client:
        run = counter(client.session()).loop(inputs=ONE)
        seen = [next(run)]
        daemon.process.terminate()
        with pytest.raises(ged.UnavailableError, match="shut down after"):
            seen.extend(run)
    assert seen[-1].outputs["next_a"] == len(seen) == run.steps


def test_the_budget_is_flat_over_ten_thousand_steps_and_is_given_back(start_daemon):
    with ged.connect(start_daemon().address) as client:
        graph = summer(client.session())
        list(graph.loop(1, {"q": numbered()}))
        before = client.stats().memory_bytes
        run = graph.loop(10_000, {"q": numbered()})
        used = [client.stats().memory_bytes for _ in itertools.islice(run, 999, None, 1000)]
        assert len(used) == 10
        assert max(used) <= used[0] + (256 << 10)
        wait_until(lambda: client.stats().memory_bytes <= before, "the loop's memory")


def test_a_profiled_run_has_breakdowns_and_a_trace(session, tmp_path):
    model = regression(grouped=True)
    session.join(session.id, 0, 1)
    model.nodes[3].name = name = 'a "quoted" </node>\\é'
    session.write_variables({"w": full(0, 8, 1)})
    feeds = {"xs": [[full(1, 4, 8)]] * 3, "ys": [[full(1, 4, 1)]] * 3}
    with pytest.raises(ged.FailedPreconditionError, match="profiling"):
        list(session.build(model).loop(3, feeds, profile=True))
    run = session.build(model, profiling=True).loop(3, feeds, profile=True)
    profiles = [step.profile for step in run]
    assert [(p.step, p.gap_ms > 0) for p in profiles] == [(0, False), (1, True), (2, True)]
    for p in profiles:
        phases = [p.before_forward_ms, p.forward_backward_ms, p.after_backward_ms]
        assert min(phases) >= 0
        assert sum(phases) == pytest.approx(p.step_ms, rel=1e-4)
        (all_reduce,) = p.all_reduce_ms
        assert 0 < all_reduce < p.after_backward_ms
    run.write_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    names = [event["name"] for event in events]
    for each in (name, "forward start", "backward end", "all-reduce 0 end", "step end"):
        assert names.count(each) == 3
    steps = [event["dur"] / 1000 for event in events if event.get("cat") == "step"]
    assert steps == pytest.approx([p.step_ms for p in profiles], rel=1e-4)
    assert {e["tid"] for e in events} == {e["tid"] for e in events if e["ph"] == "M"}


def test_a_trace_is_bounded(session, tmp_path):
    session.write_variables({"a": full(0, 1), "b": full(0, 1)})
    run = session.build(counting(), profiling=True).loop(20_000, inputs=ONE, profile=True)
    assert [step.profile.step for step in run] == list(range(20_000))
    run.write_trace(tmp_path / "trace.json")
    trace = json.loads((tmp_path / "trace.json").read_text())
    assert trace["otherData"] == {"steps": 20_000, "truncated": True}
    assert sum(event["ph"] != "M" for event in trace["traceEvents"]) == 100_000
