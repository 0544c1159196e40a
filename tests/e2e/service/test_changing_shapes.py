"""Runs and loops whose shapes change, through the service, the package and gectl."""

import json
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import ged
from api import Client, Session, linear, random, refused
from ged.v1 import graph_pb2, service_pb2
from onnx_models import parse
from programs import wait_until
from stateful import full, get_next, node, variable

WEIGHT = random(64, 48)
LINEAR = linear(WEIGHT, rows="batch")
GEARS = {"input_shape": "x:-1,64", "dynamic_batch_size": "2,5,1"}


def assert_product(y, x):
    np.testing.assert_allclose(y, x @ WEIGHT, atol=1e-4, strict=True)


def test_a_run_reports_its_gear_and_any_other_shape_is_refused(package_session):
    graph = package_session.build(LINEAR.SerializeToString(), **GEARS)
    assert [list(gear.outputs[0].dims) for gear in graph.summary.gears] == [
        [2, 48],
        [5, 48],
        [1, 48],
    ]
    assert graph.summary.build == service_pb2.BUILD_KIND_KNOWN_SHAPE
    for rows in (5, 1, 2, 5):
        outputs = graph.run({"x": random(rows, 64)})
        assert outputs.gear == (rows,)
        assert_product(outputs["y"], random(rows, 64))
    with pytest.raises(ValueError, match=r'"x" as f32\[3,64\]; the gears are 2, 5, 1'):
        graph.run({"x": random(3, 64)})


def test_each_new_shape_is_resolved_once(client, session):
    session.add(LINEAR)
    before = client.stats()
    for rows in (3, 700, 0, 3, 1, 700, 0):
        for run in (session.run, session.stream_run):
            assert_product(*run({"x": random(rows, 64)}), random(rows, 64))
    after = client.stats()
    assert after.shapes_resolved - before.shapes_resolved == 4
    assert after.compiles - before.compiles <= 1


def test_inputs_that_disagree_are_named(session):
    session.add(parse("g (float[n,2] a, float[n,2] b, float[?,2] c) => (y) { y = Sum(a, b, c) }"))
    good = {name: full(1, 3, 2) for name in "abc"}
    for wrong, words in (
        ({"b": full(1, 1, 2)}, ['size "n"', 'input "a"', 'input "b"']),
        ({"b": full(1, 3, 4)}, ['input "b"', "f32[3,4] is given", "f32[-1,2]"]),
        ({"c": full(1, 2, 2)}, ["node", "broadcast"]),
    ):
        with refused("INVALID_ARGUMENT", *words):
            session.run(good | wrong)
    assert np.array_equal(*session.run(good | {"c": full(1, 1, 2)}), full(3, 3, 2))


def test_an_output_too_large_for_a_message_needs_a_stream(package_session, session):
    model = parse("g (float[1] x, int64[1] n) => (y) { y = Expand(x, n) }")
    inputs = {"x": full(2, 1), "n": np.int64([5_000_000])}
    session.add(model)
    with refused("RESOURCE_EXHAUSTED", "StreamRun"):
        session.run(inputs)
    outputs = package_session.build(model.SerializeToString()).run(inputs)
    assert np.array_equal(outputs["y"], full(2, 5_000_000))
    assert outputs.gear is None


def tally():
    """Adds each batch's rows to the variable total, and gives the batch negated and the total."""
    nodes = [variable("total", 2), get_next("q", "x", -1, 2), node("Neg", "x", "minus")]
    nodes += [node("Einsum", "x", "sum", equation="ij->j"), node("Add", "total sum", "y")]
    nodes += [node("ged.Assign", "total y", "")]
    return graph_pb2.Graph(nodes=nodes, outputs=["minus", "y"])


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ({"input_shape": "x:-1,2", "dynamic_batch_size": "4,1,3"}, [4, 4, 3, 1] * 100),
        ({}, [3, 0, 200_000, 1, 300_000, *range(20)]),
    ],
)
def test_a_loop_takes_batches_of_any_permitted_shape(package_session, options, sizes):
    package_session.write_variables({"total": full(0, 2)})
    graph = package_session.build(tally(), **options)
    run = graph.loop(None, {"q": ([full(1, rows, 2)] for rows in sizes)})
    for step, rows, total in zip(run, sizes, np.cumsum(sizes), strict=True):
        np.testing.assert_array_equal(step.outputs["minus"], full(-1, rows, 2), strict=True)
        assert np.array_equal(step.outputs["y"], full(total, 2))
        assert step.outputs.gear == ((rows,) if options else None)
    assert package_session.read_variables(["ge_global_step"])["ge_global_step"] == len(sizes)


def test_a_batch_that_is_no_gear_ends_a_loop_after_the_steps_before_it(package_session):
    package_session.write_variables({"total": full(0, 2)})
    graph = package_session.build(tally(), input_shape="x:-1,2", dynamic_batch_size="4,1")
    run = graph.loop(None, {"q": [[full(1, rows, 2)] for rows in (4, 1, 2, 4)]})
    with pytest.raises(ValueError, match=r'queue "q" as f32\[2,2\]; the gears are 4, 1'):
        list(run)
    assert (run.steps, [len(x) for (x,) in run.unused["q"]]) == (2, [2, 4])
    assert np.array_equal(package_session.read_variables(["total"])["total"], full(5, 2))


def negate_batches(session, dims, data, piece=3):
    start = session.ids(queues=[{"name": "q", "tensors": [{"dtype": "FLOAT32", "dims": dims}]}])
    pieces = [data[at : at + piece] for at in range(0, len(data), piece)]
    requests = [{"start": start}, *({"batches": [{"queue": "q", "data": each}]} for each in pieces)]
    return b"".join(each.results.data for each in session.client.RunLoop(iter(requests)))


def framed(value, rows):
    return struct.pack("<q", rows) + full(value, rows, 2).tobytes()


def test_open_extents_travel_before_their_batch(session):
    nodes = [get_next("q", "x", -1, 2), node("Neg", "x", "y")]
    session.add(graph_pb2.Graph(nodes=nodes, outputs=["y"]))
    sizes = (2, 0, 0, 5)
    sent = b"".join(framed(1, rows) for rows in sizes)
    assert negate_batches(session, [-1, 2], sent) == b"".join(framed(-1, rows) for rows in sizes)
    assert negate_batches(session, [3, 2], full(1, 6, 2).tobytes()) == 2 * framed(-1, 3)
    for code, dims, data, words in (
        ("INVALID_ARGUMENT", [-1, -1], b"", "f32[-1,-1] is given"),
        ("INVALID_ARGUMENT", [-2, 2], b"", "extent -2"),
        ("INVALID_ARGUMENT", [-1, 2], struct.pack("<q", -1), "extent -1"),
        ("INVALID_ARGUMENT", [-1, 2], struct.pack("<q", 1 << 62), "overflows"),
        ("RESOURCE_EXHAUSTED", [-1, 2], struct.pack("<q", 1 << 40), "a queue"),
        ("INVALID_ARGUMENT", [-1, 2], sent[:5], "within a batch's extents"),
        ("INVALID_ARGUMENT", [-1, 2], sent[:9], "9 bytes into a batch of 24"),
    ):
        with refused(code, words):
            negate_batches(session, dims, data)


def repeating(body="next = Neg(v)", collects=False):
    """A Loop of n iterations over x. It may also collect the values that it meets."""
    outer, inner = ("y, all", "next, seen") if collects else ("y", "next")
    return parse(f"""g (int64 n, float[k] x) => ({outer}) {{
        go = Constant <value = bool {{1}}> ()
        {outer} = Loop(n, go, x) <body = b (int64 i, bool c, v) => (c2, {inner}) {{
            c2 = Identity(c)
            seen = Identity(v)
            {body}
        }}>
    }}""")


ENDLESS = {"n": np.array(1 << 62), "x": full(1, 3)}


def test_an_endless_loop_stops_when_asked_and_holds_up_nobody(start_daemon):
    daemon = start_daemon("--drain-seconds=0", "--workers=1", "--threads=1")
    client = Client(daemon.address)
    session, other = Session(client), Session(client)
    other.add(LINEAR)
    for each in (session, other):
        each.add(repeating(), "loop")
    with refused("DEADLINE_EXCEEDED"):
        client.RunGraph(session.run_request(ENDLESS, "loop"), timeout=0.2)
    assert np.array_equal(*session.run(ENDLESS | {"n": np.array(3)}, "loop"), full(-1, 3))
    with ThreadPoolExecutor() as threads:
        closed = threads.submit(session.run, ENDLESS, "loop")
        wait_until(lambda: client.stats().runs_active == 1, "the loop to start")
        assert_product(*other.run({"x": random(2, 64)}), random(2, 64))
        session.close()
        with refused("ABORTED"):
            closed.result()
        stopped = threads.submit(other.run, ENDLESS, "loop")
        wait_until(lambda: client.stats().runs_active == 1, "the loop to start")
        daemon.stop()
        assert stopped.exception()


def test_a_loop_that_collects_for_ever_runs_out_of_memory_and_frees_it(start_daemon):
    with ged.connect(start_daemon("--memory-bytes=64MiB").address) as client:
        graph = client.session().build(repeating(collects=True).SerializeToString())
        with pytest.raises(ged.ResourceExhaustedError, match="collects"):
            graph.run(ENDLESS | {"x": full(1, 10_000)})
        wait_until(lambda: client.stats().memory_bytes < 4 << 20, "the memory to be freed")
        outputs = graph.run({"n": np.array(3), "x": full(1, 2)})
        assert outputs["all"].tolist() == [[1, 1], [-1, -1], [1, 1]]


def test_a_loop_whose_shapes_always_change_stays_flat_in_memory(start_daemon):
    body = "one = Constant <value = float[1] {1}> ()\n next = Concat <axis = 0> (v, one)"
    with ged.connect(start_daemon().address) as client:
        graph = client.session().build(repeating(body).SerializeToString())
        used = []
        for count in (400, 3000):
            outputs = graph.run({"n": np.array(count), "x": full(1, 1)})
            assert np.array_equal(outputs["y"], full(1, count + 1))
            used.append(client.stats().memory_bytes)
        assert client.stats().shapes_resolved >= 3000
        assert used[1] < used[0] + (1 << 20)


def test_a_step_that_outlasts_its_turns_on_a_worker_is_whole(package_session):
    graph = package_session.build(repeating(collects=True).SerializeToString())
    count = 100_001
    with ThreadPoolExecutor() as threads:
        runs = [threads.submit(graph.run, {"n": np.array(count), "x": full(x, 1)}) for x in (2, 3)]
        steps = list(graph.loop(2, inputs={"n": np.array(count), "x": full(5, 1)}))
    results = [*(run.result() for run in runs), *(step.outputs for step in steps)]
    for outputs, x in zip(results, (2, 3, 5, 5), strict=True):
        assert np.array_equal(outputs["all"][:, 0], x * (-1) ** np.arange(count))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(LINEAR, "m.onnx")
    np.save("input_0.npy", random(5, 64))


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize(
    ("flags", "build", "gear"),
    [
        ([f"--{name}={value}" for name, value in GEARS.items()], "known-shape", [5]),
        (["--input_shape=x:-1,64"], "unknown-shape", None),
        (["--input_shape=x:-1,64", "--placement=host"], "host-cpu", None),
    ],
)
def test_gectl_takes_a_runs_shapes_from_its_data(gectl, flags, build, gear):
    gectl("compile", "m.onnx", *flags, "-o", "p")
    for source in (flags, ["--plan=p"]):
        report = gectl.json("run", "m.onnx", *source, "--data=.", "--out=.")
        assert (report["build"], report["inputs"][0]["dims"]) == (build, [-1, 64])
        assert report["gear"] == (gear and {"index": 1, "values": gear})
        assert_product(np.load("output_0.npy"), random(5, 64))
    seeded = gectl.json("run", "m.onnx", "--plan=p", "--input_shape=x:1,64")
    assert seeded["output_shapes"] == [[1, 48]]
    if gear:
        assert gectl.json("run", "m.onnx", *flags)["gear"]["values"] == [2]
    assert gectl("verify", "p").stdout == "p: ok\n"
    text = gectl("inspect", "p", "--html=p.html").stdout
    assert build in text
    assert "x f32[-1,64]" in text
    assert ('"open":false' if gear else '"open":true') in Path("p.html").read_text()


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize(("count", "truncated"), [(7, False), (60_000, True)])
def test_a_trace_follows_a_loop_within_bounds(gectl, count, truncated):
    onnx.save(repeating("t = Softmax(v)\n next = Neg(t)"), "m.onnx")
    np.save("input_0.npy", np.array(count))
    np.save("input_1.npy", full(1, 3))
    (profile,) = gectl.json("run", "m.onnx", "--data=.", "--trace=t.json")["profiles"]
    trace = json.loads(Path("t.json").read_text())
    kernels = [
        each for each in trace["traceEvents"] if "Softmax" in each.get("args", {}).get("ops", [])
    ]
    assert trace["otherData"]["truncated"] == truncated
    assert len(kernels) == count or (truncated and len(kernels) > 10_000)
    assert profile["step_ms"] * 1000 > kernels[-1]["ts"]
