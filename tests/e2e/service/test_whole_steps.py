"""A step that fails or is cancelled changes no variable, and costs none of the steps before it."""

import itertools
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import TensorProto, helper

import ged
from ascend import Ascend
from failing_steps import FLOAT, INT64, ROWS, Step, model, node, variable
from programs import Daemon, wait_until

SEEDS = range(int(os.environ.get("GED_TEST_SEEDS", "10")))
GEARS = {"input_shape": "x:-1,6;ids:-1", "dynamic_batch_size": f"4,{ROWS}"}
# The graph's keywords, and the build's.
DEPLOYMENTS = {
    "alone": ({}, {}),
    "streams": ({}, {"max_streams": 4}),
    "control flow": ({"branches": True}, {}),
    "gears": ({"rows": "n"}, GEARS),
    "unknown shapes": ({"rows": "n"}, {}),
    "replicas": ({}, {"devices": 3}),
    "replicas with control flow": ({"branches": True}, {"devices": 2}),
    "replicas with unknown shapes": ({"rows": "n"}, {"devices": 2}),
    "overlap": ({}, {"devices": 2, "hcom_parallel": True}),
    "shards": ({}, {"devices": 2, "shard": "weight"}),
    "pipeline": ({}, {"devices": 2, "pipeline_stages": 2}),
    "pipeline of replicas": ({}, {"devices": 4, "pipeline_stages": 2, "micro_batches": 2}),
}
_names = (f"job{n}" for n in itertools.count())


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    with Daemon(folder, "--workers", 2) as daemon, ged.connect(daemon.address) as client:
        yield client


@pytest.fixture(scope="module")
def ascend(tmp_path_factory):
    with Ascend(tmp_path_factory.mktemp("ascend"), settings="devices=4") as daemon:
        yield daemon.client


@pytest.fixture(params=["host", "ascend"])
def backend(request):
    return request.getfixturevalue(request.param)


def built(session, step, **options):
    session.write_variables(step.variables())
    return session.build(step.model, **options)


def feed(batches):
    return {"q": ([batch["x"], batch["ids"]] for batch in batches)}


@pytest.mark.parametrize("deployment", DEPLOYMENTS)
def test_training_goes_on_after_a_failed_step_as_if_it_had_never_been(backend, deployment):
    shape, options = DEPLOYMENTS[deployment]
    for seed in SEEDS:
        step = Step(seed, **shape)
        with backend.session() as session, backend.session() as spared:
            graphs = [built(each, step, **options) for each in (session, spared)]
            for _ in range(3):
                batch = step.batch()
                for graph in graphs:
                    graph.run(batch)
                assert step.state(session) == step.state(spared), seed
                with pytest.raises(step.error, match="node"):
                    graphs[0].run(step.batch(bad=True))
                assert step.state(session) == step.state(spared), seed


@pytest.mark.parametrize("options", [{}, {"devices": 2}], ids=str)
def test_a_loop_keeps_the_steps_before_a_bad_batch_and_none_after(backend, options):
    for seed in SEEDS:
        step, good = Step(seed, queued=True), 1 + seed % 4
        batches = [step.batch(bad=i == good) for i in range(8)]
        with backend.session() as session, backend.session() as spared:
            list(built(spared, step, **options).loop(feeds=feed(batches[:good])))
            results = []
            with pytest.raises(step.error):
                results.extend(built(session, step, **options).loop(feeds=feed(batches)))
            assert len(results) == good, seed
            assert step.state(session) == step.state(spared), seed


def group_of(client, size):
    name, sessions = next(_names), [client.session() for _ in range(size)]
    for rank, session in enumerate(sessions):
        session.join(name, rank, size)
    return sessions


def at_once(*calls):
    """What each call returns or raises."""
    with ThreadPoolExecutor(len(calls)) as threads:
        futures = [threads.submit(*call) for call in calls]
        return [future.exception() or future.result() for future in futures]


@pytest.mark.parametrize("branches", [False, True])
def test_a_bad_batch_on_one_member_changes_nothing_in_its_group(backend, branches):
    for seed in SEEDS:
        step, sessions = Step(seed, grouped=True, branches=branches), group_of(backend, 3)
        graphs = [built(session, step) for session in sessions]
        outputs = at_once(*[(graph.run, step.batch()) for graph in graphs])
        assert not any(isinstance(each, Exception) for each in outputs), (seed, outputs)
        before = [step.state(session) for session in sessions]
        runs = [(graph.run, step.batch(bad=rank == seed % 3)) for rank, graph in enumerate(graphs)]
        errors = at_once(*runs)
        assert all(isinstance(error, ged.Error) for error in errors), (seed, errors)
        assert isinstance(errors[seed % 3], step.error), (seed, errors)
        assert [step.state(session) for session in sessions] == before, seed
        for session in sessions:
            session.close()


COUNT = [variable("n", 1), node("Add", "n one", "next"), node("ged.Assign", "n next", "")]
ONE = np.float32(1)


def start_counting(session, graph, **options):
    session.write_variables({"n": np.zeros(1, "f")})
    return session.build(graph, **options)


def count_of(session):
    return float(session.read_variables(["n"])["n"][0])


def test_members_that_disagree_on_a_later_collective_change_nothing(backend):
    nodes = [*COUNT, node("Mul", "x next", "own"), node("ged.AllReduce", "own", "y")]
    graph = model(nodes, {"x": (FLOAT, ["size"])}, ["y"], one=ONE)
    sessions = group_of(backend, 2)
    graphs = [start_counting(session, graph) for session in sessions]
    errors = at_once(*[(g.run, {"x": np.ones(2 + i, "f")}) for i, g in enumerate(graphs)])
    assert all("ranks disagree" in str(error) for error in errors), errors
    assert [count_of(session) for session in sessions] == [0, 0]


@pytest.mark.parametrize(("index", "steps"), [(0, 1), (99, 0)])
def test_members_that_commit_at_different_points_still_agree(host, index, steps):
    """One knows the step to be brief and votes at its start. The other votes at its end."""
    nodes = [*COUNT, node("Expand", "next shape", "all"), node("ReduceSum", "all", "own")]
    nodes += [node("ged.AllReduce", "own", "sum"), node("Gather", "sum index", "y")]
    graph = model(nodes, {"index": (INT64, [])}, ["y"], one=ONE, shape=np.array([1 << 23]))
    sessions, name = [host.session(), host.session()], next(_names)
    graphs = [start_counting(session, graph) for session in sessions]
    own_group = sessions[0].join(next(_names), 0, 1)
    for _ in range(3):
        graphs[0].run({"index": 0})
    own_group.leave()
    for rank, session in enumerate(sessions):
        session.join(name, rank, 2)
    results = at_once((graphs[0].run, {"index": 0}), (graphs[1].run, {"index": index}))
    assert [isinstance(each, ged.Error) for each in results] == [not steps] * 2, results
    assert [count_of(session) for session in sessions] == [3 + steps, steps]


def count_or_rolled_back(session):
    try:
        return count_of(session)
    except ged.RolledBackError:
        session.accept_rollback()
        return f"rolled back to {count_of(session)}"


@pytest.mark.parametrize("fault", ["task", "wait"])
@pytest.mark.parametrize(("members", "devices"), [(1, 1), (1, 2), (2, 1)])
def test_a_fault_of_the_device_undoes_the_step_or_rolls_all_ranks_back(
    tmp_path, members, devices, fault
):
    nodes = [*COUNT, node("Mul", "x next", "own")]
    nodes.append(node("ged.AllReduce" if members > 1 else "Neg", "own", "y"))
    graph, seen = model(nodes, {"x": (FLOAT, [4, 1, 1])}, ["y"], one=ONE), set()
    if fault == "wait":
        fault = "aclrtSynchronizeStream" + "WithTimeout" * (members * devices > 1)
    flags = ["--state-dir", tmp_path / "state", "--checkpoint-seconds", 0]
    with Ascend(tmp_path, *flags, settings="devices=2") as daemon:
        for place in itertools.count(1):
            sessions = (
                group_of(daemon.client, members) if members > 1 else [daemon.client.session()]
            )
            runs = [(start_counting(each, graph, devices=devices).run, X) for each in sessions]
            at_once(*runs)
            daemon.ask(f"fail={fault}:{place}")
            failed = {isinstance(each, ged.Error) for each in at_once(*runs)}
            counts = {count_or_rolled_back(each) for each in sessions}
            if failed == {False}:
                break
            assert failed == {True}, place
            assert counts in ({1}, {"rolled back to 0.0"}), place
            seen |= counts
            for session in sessions:
                session.close()
    assert counts == {2}
    assert "rolled back to 0.0" in seen


def test_outputs_that_cannot_be_returned_undo_their_step(start_daemon):
    nodes = [*COUNT, node("Expand", "next shape", "y")]
    graph = model(nodes, {"shape": (INT64, [1])}, ["y"], one=ONE)
    with ged.connect(start_daemon("--memory-bytes", "256MiB").address) as client:
        session = client.session()
        graph = start_counting(session, graph)
        graph.run({"shape": [2]})
        with pytest.raises(ged.ResourceExhaustedError):
            graph.run({"shape": [36 << 20]})  # It fits once, and not twice.
        with pytest.raises(ged.ResourceExhaustedError):
            list(graph.loop(2, inputs={"shape": [36 << 20]}))
        assert count_of(session) == 1


def long_sum(*more):
    """Sums 2^40 copies of the updated counter."""
    nodes = [*COUNT, node("Mul", "next x", "term"), node("Expand", "term shape", "all")]
    nodes += [node("ReduceSum", "all", "y"), *more]
    shape = np.array([4, 1 << 19, 1 << 19])
    return model(nodes, {"x": (FLOAT, [4, 1, 1])}, [nodes[-1].output[0]], one=ONE, shape=shape)


def endless_loop(*more):
    kinds = {"i": (INT64, []), "on": (TensorProto.BOOL, []), "v": (FLOAT, [4, 1, 1])}
    inputs = [helper.make_tensor_value_info(name, *kind) for name, kind in kinds.items()]
    outputs = [helper.make_empty_tensor_value_info(name) for name in ("on", "v2")]
    body = helper.make_graph([node("Add", "v one", "v2")], "body", inputs, outputs)
    nodes = [*COUNT, node("ReduceMin", "x", "least", keepdims=0), node("Equal", "least one", "go")]
    nodes += [helper.make_node("Loop", ["", "go", "x"], ["y"], body=body), *more]
    return model(nodes, {"x": (FLOAT, [4, 1, 1])}, [nodes[-1].output[0]], one=ONE)


X = {"x": np.ones((4, 1, 1), "f")}


@pytest.mark.parametrize("options", [{}, {"devices": 2}], ids=str)
@pytest.mark.parametrize("graph", [long_sum, endless_loop])
def test_a_step_that_would_never_end_is_cancelled_and_undone(host, graph, options):
    with host.session() as session:
        graph = start_counting(session, graph(), **options)
        with pytest.raises(ged.DeadlineExceededError):
            graph.run(X, timeout=0.5)
        assert count_of(session) == 0


@pytest.mark.parametrize("graph", [long_sum, endless_loop])
def test_endless_groups_hold_no_worker_and_end_when_one_member_cancels(host, graph):
    graph = graph(node("ged.AllReduce", "y", "total"))
    groups = [group_of(host, 2) for _ in range(3)]
    graphs = [[start_counting(session, graph) for session in group] for group in groups]
    with ThreadPoolExecutor(6) as threads, host.session() as other:
        runs = [threads.submit(each.run, X) for group in graphs for each in group]
        wait_until(lambda: host.stats().runs_active == 6, "the runs to start")
        time.sleep(0.2)
        start_counting(other, model(COUNT, {}, ["next"], one=ONE)).run(timeout=60)
        for group in graphs:
            group[1].close()
        assert all(isinstance(run.exception(60), ged.AbortedError) for run in runs)
    for session in itertools.chain(*groups):
        assert count_of(session) == 0
        session.close()


def test_closing_a_session_stops_a_step_that_had_no_room_to_be_undone(start_daemon):
    size = 36 << 20  # It fits once, and not twice.
    nodes = [variable("n", size), *COUNT[1:], node("Expand", "next shape", "all")]
    nodes += [node("ReduceSum", "all", "y")]
    graph = model(nodes, {}, ["y"], one=ONE, shape=np.array([1 << 16, size]))
    with ged.connect(start_daemon("--memory-bytes", "256MiB").address) as client:
        session = client.session()
        session.write_variables({"n": np.zeros(size, "f")})
        with pytest.raises(ged.DeadlineExceededError):
            session.build(graph).run(timeout=2)
        session.close()
        wait_until(lambda: not client.stats().runs_active, "the step to stop", 15)
