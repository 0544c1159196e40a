"""Running graphs through the service: tensors of every kind and size, and stopping a run."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import helper

from api import (
    Client,
    Session,
    enum_name,
    linear,
    model,
    node,
    one_op,
    random,
    refused,
)
from programs import wait_until


def start_endless_run(session, **call):
    """A million steps of a third of a GFLOP each."""
    session.add(linear(random(512, 512), rows=640), "endless")
    request = session.run_request({"x": random(640, 512)}, "endless", repeat=1_000_000)
    before = session.client.stats().runs
    future = session.client.RunGraph.future(request, **call)
    wait_until(lambda: session.client.stats().runs > before or future.done(), "the run to start")
    return future


def test_a_native_graph_with_every_kind_of_attribute(client, session):
    table = {"dtype": "FLOAT32", "dims": [1], "floats": [100]}
    graph = {
        "inputs": [{"name": "x", "dtype": "FLOAT32", "dims": [-1, 2]}],
        "constants": [{"name": "pads", "dtype": "INT64", "dims": [4], "ints": [0, 1, 0, 0]}],
        "nodes": [
            node("Add", "joined k", "sum"),
            node("Add", "sum row", "y"),
            node("LeakyRelu", "x", "leaky", attributes=[{"name": "alpha", "f": 0.5}]),
            node("Transpose", "leaky", "turned", attributes=[{"name": "perm", "ints": [1, 0]}]),
            node("Pad", "turned pads", "padded", attributes=[{"name": "mode", "s": "edge"}]),
            node("Concat", "padded padded", "joined", attributes=[{"name": "axis", "i": 0}]),
            node("Constant", "", "k", attributes=[{"name": "value", "t": table}]),
            node("Constant", "", "row", attributes=[{"name": "value_floats", "floats": [0, 10]}]),
        ],
        "outputs": ["y"],
    }
    session.add(graph, options={"input_shape": "x:1,2"})
    response = client.RunGraph(session.ids(inputs=[{"dims": [1, 2], "ints": [-2, 3]}]))
    (y,) = response.outputs
    assert (y.name, y.dims, y.floats) == ("y", [4, 2], [99, 109, 103, 113] * 2)


@pytest.mark.parametrize(
    ("dtype", "field", "values"),
    [
        ("FLOAT32", "floats", [0.5, float("inf")]),
        ("FLOAT16", "floats", [0.5, -65504]),
        ("BFLOAT16", "floats", [0.5, -256]),
        ("FLOAT64", "doubles", [0.1, 1e300]),
        ("INT8", "ints", [-128, 127]),
        ("UINT32", "ints", [0, 2**32 - 1]),
        ("INT64", "ints", [-(2**63), 2**63 - 1]),
        ("UINT64", "uints", [1, 2**64 - 1]),
        ("BOOL", "ints", [1, 0]),
    ],
)
def test_numbers_go_in_and_come_out_exactly(client, session, dtype, field, values):
    session.add(one_op("Identity", dtype=dtype))
    (y,) = client.RunGraph(session.ids(inputs=[{"dims": [2], field: values}])).outputs
    assert getattr(y, field) == values
    assert not y.data


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2)])
@pytest.mark.parametrize("run", [Session.run, Session.stream_run])
def test_rank_0_and_zero_size_tensors(session, run, shape):
    session.add(one_op("Neg", shape))
    x = np.full(shape, 3, np.float32)
    np.testing.assert_array_equal(run(session, {"x": x})[0], -x, strict=True)


def test_inputs_go_by_name_in_any_order(session):
    nodes = [helper.make_node("Sub", ["a", "б\n"], ["y"])]
    session.add(model(nodes, {"a": [1], "б\n": [1]}, ["y", "a"]))
    inputs = {"б\n": np.float32([1]), "a": np.float32([5])}
    for run in (session.run, session.stream_run):
        assert [output.tolist() for output in run(inputs)] == [[4], [5]]


def test_a_model_and_tensors_past_the_message_limit_travel_in_chunks(session):
    weight, x = random(2100, 2100), random(2100, 2100, seed=1)
    nodes = [helper.make_node("Add", ["x", "w"], ["y"])]
    session.add(model(nodes, {"x": x.shape}, ["y", "x"], {"w": weight}))
    y, same = session.stream_run({"x": x})
    np.testing.assert_array_equal(y, x + weight)
    np.testing.assert_array_equal(same, x)


def test_outputs_too_large_for_one_message_point_to_the_stream(session):
    nodes = [helper.make_node("Expand", ["x", "shape"], ["y"])]
    session.add(model(nodes, {"x": [1]}, ["y"], {"shape": np.int64([5 << 20])}))
    with refused("RESOURCE_EXHAUSTED", "StreamRun"):
        session.run({"x": random(1)})


def test_a_run_builds_on_first_use_and_times_each_step(client, session):
    session.add(one_op("Tanh", [1234]))
    first, second = (
        client.RunGraph(session.run_request({"x": random(1234)}, repeat=n)) for n in (0, 3)
    )
    assert (enum_name(first, "cache"), len(first.step_ms)) == ("miss", 1)
    assert (enum_name(second, "cache"), len(second.step_ms)) == ("hit", 3)
    assert min(second.step_ms) > 0


def test_two_graphs_that_differ_in_one_weight_share_a_plan_but_not_results(session):
    weight, x = random(37, 5), random(2, 37)
    other = weight.copy()
    other[3, 3] += 1
    assert session.add(linear(weight), "a").key == session.add(linear(other), "b").key
    assert [enum_name(session.build(graph), "cache") for graph in "ab"] == ["miss", "hit"]
    for graph, values in (("a", weight), ("b", other), ("a", weight)):
        np.testing.assert_allclose(session.run({"x": x}, graph)[0], x @ values, atol=1e-5)


def test_concurrent_runs_of_one_graph_each_get_their_own_result(session):
    weight = random(64, 64)
    session.add(linear(weight))
    inputs = [random(2, 64, seed=seed) for seed in range(64)]
    with ThreadPoolExecutor(16) as pool:
        outputs = list(pool.map(lambda x: session.run({"x": x})[0], inputs))
    np.testing.assert_allclose(outputs, np.array(inputs) @ weight, atol=1e-4)


def test_a_failed_step_leaves_the_graph_usable(session):
    graph = one_op(dims=[1], dtype="INT64") | {
        "constants": [{"name": "table", "dtype": "FLOAT32", "dims": [2], "floats": [7, 8]}],
        "nodes": [node("Gather", "table x", "y", name="lookup")],
    }
    session.add(graph)
    with pytest.raises(Exception, match="lookup"):
        session.run({"x": np.int64([2])})
    assert session.run({"x": np.int64([1])})[0].tolist() == [8]


def test_cancelling_stops_a_run(client, session):
    before = client.stats().runs_cancelled
    start_endless_run(session).cancel()
    wait_until(lambda: client.stats().runs_active == 0, "the run to stop")
    assert client.stats().runs_cancelled == before + 1
    assert session.run({"x": random(640, 512)}, "endless")[0].shape == (640, 512)


def test_a_deadline_stops_a_run(client, session):
    with refused("DEADLINE_EXCEEDED"):
        start_endless_run(session, timeout=0.5).result()
    wait_until(lambda: client.stats().runs_active == 0, "the run to stop")


def test_closing_a_session_aborts_its_running_and_waiting_runs(client):
    session = Session(client)
    runs = [start_endless_run(session) for _ in range(3)]
    session.close()
    for run in runs:
        with refused("ABORTED", '"endless"'):
            run.result()


@pytest.mark.parametrize("workers", [1, 2])
def test_long_runs_starve_neither_compiles_nor_other_runs(start_daemon, workers):
    client = Client(start_daemon("--workers", workers).address)
    runs = [start_endless_run(Session(client)) for _ in range(3)]
    session = Session(client)
    session.add(one_op("Neg"))
    assert session.run({"x": np.float32([1, 2])})[0].tolist() == [-1, -2]
    assert all(run.cancel() for run in runs)
