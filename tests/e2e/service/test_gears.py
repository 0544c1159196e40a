"""Gears through the daemon: results, refusals, training loops, and compiling side by side."""

import numpy as np
import pytest

import ged
from api import Client, Session, long_chain
from ged.v1 import graph_pb2
from onnx_models import floats, make_model, parse
from plan_races import assert_race_free
from programs import EXAMPLES, wait_until
from reference import Reference
from stateful import FLOAT32, full, get_next, node, variable

WEIGHT = floats(40, 48)


def layer():
    """Its weight is scaled at load, and it divides by its batch size."""
    model = parse("""g (float[n, 40] x) => (float[n, 48] y) {
        two = Constant <value = float {2}> ()
        doubled = Mul(w, two)
        product = MatMul(x, doubled)
        rows = Shape <end = 1> (x)
        count = Cast <to = 1> (rows)
        y = Div(product, count)
    }""")
    model.graph.initializer.extend(make_model([], {}, [], {"w": WEIGHT}).graph.initializer)
    return model.SerializeToString()


def test_each_gear_gives_its_own_result_from_one_copy_of_the_weights(package_session):
    graph = package_session.build(
        layer(), input_shape={"x": [-1, 40]}, dynamic_batch_size=[4, 1, 7]
    )
    for rows in (7, 1, 4, 7):
        outputs = graph.run({"x": floats(rows, 40)})
        assert outputs.gear == (rows,)
        expected = floats(rows, 40) @ (2 * WEIGHT) / rows
        np.testing.assert_allclose(outputs["y"], expected, atol=1e-4, strict=True)
    alone = package_session.build(layer(), input_shape="x:7,40").summary
    assert graph.summary.weight_bytes < alone.weight_bytes + WEIGHT.nbytes // 4
    assert graph.summary.arena_bytes == alone.arena_bytes
    assert {program.batch_label for program in graph.plan().programs} == {
        *("", "Batch_0", "Batch_1", "Batch_2")
    }
    with pytest.raises(ged.InvalidArgumentError, match=r"gear.*4.*1.*7"):
        graph.run({"x": floats(2, 40)})


def test_lists_and_text_are_the_same_options(package_session):
    spellings = [
        {"input_shape": "x:-1,-1", "dynamic_dims": "1,40;2,40"},
        {"input_shape": " x: -1, -1;", "dynamic_dims": "1, 40; 2, 40; "},
        {"input_shape": {"x": (-1, -1)}, "dynamic_dims": np.array([[1, 40], [2, 40]])},
    ]
    assert len({package_session.build(layer(), **each).summary.key for each in spellings}) == 1


ADD = parse("g (float[a] x, float[b] z) => (float[c] y) { y = Add(x, z) }").SerializeToString()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"input_shape": "x:-1;z:-1", "dynamic_dims": "2,2;2,3;2,4"}, 'gear "2,3": node .*Add'),
        ({"input_shape": "x:-1", "dynamic_dims": "1;2"}, 'gear "1": "z" is .*every open extent'),
        ({"input_shape": "x:2;z:2", "dynamic_dims": "1;2"}, "no -1 to fill"),
        ({"input_shape": "q:-1", "dynamic_dims": "1;2"}, '"q", which is not an input'),
    ],
)
def test_a_refusal_names_the_gear_and_the_cause(package_session, options, words):
    with pytest.raises(ged.InvalidArgumentError, match=words):
        package_session.build(ADD, **options)


def accumulating(*changes):
    """Adds the sum of each batch, after `changes` from x to z, to a variable."""
    nodes = [variable("total", 1), get_next("q", "x", -1), *changes, node("ReduceSum", "z", "sum")]
    nodes += [node("Add", "total sum", "y"), node("ged.Assign", "total y", "")]
    return graph_pb2.Graph(nodes=nodes, outputs=["y"])


def totals(session, message, lengths):
    session.write_variables({"total": full(0, 1)})
    graph = session.build(message, input_shape="x:-1", dynamic_batch_size="3,5")
    steps = graph.loop(feeds={"q": ([full(2, length)] for length in lengths)})
    return [(*step.outputs.gear, step.outputs["y"].item()) for step in steps]


def test_a_loop_changes_gear_with_each_batch(package_session):
    message = accumulating(node("Identity", "x", "z"))
    assert totals(package_session, message, [5, 3, 3, 5]) == [(5, 10), (3, 16), (3, 22), (5, 32)]
    assert package_session.read_variables("ge_global_step")["ge_global_step"] == [4]


def test_a_labelled_node_belongs_to_its_gear_alone(package_session):
    square = node("Mul", "x x", "z", _batch_label="Batch_1")
    message = accumulating(node("Neg", "x", "z", _batch_label="Batch_0"), square)
    assert totals(package_session, message, [3, 5]) == [(3, -6), (5, 14)]
    with pytest.raises(ged.InvalidArgumentError, match="no option gives gears"):
        package_session.build(message)
    with pytest.raises(ged.InvalidArgumentError, match="one of Batch_0 to Batch_1"):
        totals(package_session, accumulating(node("Neg", "x", "z", _batch_label="Batch_2")), [])


def test_input_shape_cannot_contradict_a_queue(package_session):
    message = graph_pb2.Graph(nodes=[get_next("q", "x", 4, -1, dtype=FLOAT32)], outputs=["x"])
    with pytest.raises(ged.InvalidArgumentError, match=r"contradicts \[4,-1\]"):
        package_session.build(message, input_shape="x:-1,2", dynamic_batch_size="4,5")


def test_plans_have_the_same_bytes_on_any_number_of_workers(start_daemon):
    variants = [
        {"input_shape": "x:3,40"},
        {"input_shape": "x:-1,40", "dynamic_batch_size": range(1, 25)},
    ]

    def plans(workers):
        address = start_daemon("--workers", workers).address
        with ged.connect(address) as client, client.session() as session:
            return [session.build(layer(), **options).plan_file() for options in variants]

    assert plans(1) == plans(4)


@pytest.mark.parametrize("workers", [1, 3])
def test_a_compile_of_many_gears_can_be_cancelled(start_daemon, workers):
    client = Client(start_daemon("--workers", workers).address)
    session, model = Session(client), long_chain(20_000, ("n", "n"))
    gears = ";".join(f"{n},{n}" for n in range(1, 101))
    session.add(model, options={"input_shape": "t0:-1,-1", "dynamic_dims": gears})
    call = client.StreamBuild(session.ids())
    wait_until(lambda: client.stats().compiles_active, "the compile to start")
    call.cancel()
    wait_until(lambda: client.stats().compiles_cancelled, "the compile to stop")


def image(batch, height, width):
    return {"batch": batch, "height": height, "width": width}


TEXTS = {"dynamic_dims": "1,8,1,8;3,5,3,5;2,16,2,16"}, {}
TEXT_GEARS = [{"batch": batch, "seq": seq} for batch, seq in [(1, 8), (3, 5), (2, 16)]]
REAL = {
    "resnet50-batch": (
        *({"dynamic_batch_size": "1,3"}, {"height": 64, "width": 64}),
        [image(1, 64, 64), image(3, 64, 64)],
    ),
    "resnet50-image": (
        *({"dynamic_image_size": "64,96;33,47"}, {"batch": 1}),
        [image(1, 64, 96), image(1, 33, 47)],
    ),
    "bert_base": (*TEXTS, TEXT_GEARS),
    "llama_8l": (*TEXTS, TEXT_GEARS),
}


@pytest.mark.unsanitized
@pytest.mark.parametrize("name", REAL)
def test_real_models_match_in_every_gear(package_session, gectl, tmp_path, name):
    skeleton = EXAMPLES / f"{name.partition('-')[0]}.onnx"
    (options, fixed, gears), model = REAL[name], Reference(skeleton, tmp_path)
    graph = package_session.build(model.path, input_shape=model.input_shape(**fixed), **options)
    for dims in gears:
        inputs = model.inputs(**dims)
        assert model.error(inputs, graph.run(inputs)) <= 1e-3
    alone = [package_session.build(skeleton, input_shape=model.input_shape(**d)) for d in gears]
    assert graph.summary.arena_bytes <= 1.02 * max(each.summary.arena_bytes for each in alone)
    assert graph.summary.weight_bytes <= 1.02 * max(each.summary.weight_bytes for each in alone)

    (tmp_path / "plan").write_bytes(graph.plan_file())
    assert_race_free(gectl("inspect", tmp_path / "plan", "--json").stdout)
    for file in tmp_path.iterdir():
        file.unlink()
