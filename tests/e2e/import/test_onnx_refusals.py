"""Bad models get an error that names the cause, and the daemon keeps serving."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from onnx_models import Runner, floats, make_model, parse

X = {"x": floats(2, 3)}
GOOD = make_model([helper.make_node("MatMul", ["x", "w"], ["y"])], X, ["y"], {"w": floats(3, 64)})


@pytest.fixture
def runner(gectl, tmp_path):
    runner = Runner(gectl, tmp_path)
    yield runner
    runner.compile(GOOD)


def assert_mentions(reason, *parts):
    assert [part for part in parts if part not in reason] == [], reason


def over_x(body, constants=""):
    return f"g (float[2,3] x) => (y) {f'<{constants}>' if constants else ''} {{ {body} }}"


BAD_GRAPHS = {
    "sampling ratio out of range": (
        over_x(
            "y = RoiAlign<sampling_ratio = -9223372036854775807>(image, box, index)",
            "float[1,1,1,1] image = {1}, float[1,4] box = {0, 0, 1, 1}, int64[1] index = {0}",
        ),
        "sampling_ratio",
    ),
    "axis of a scalar that only a run knows": (
        "g (float x, int64 axis) => (y) { y = CumSum<reverse = 1>(x, axis) }",
        "a scalar has no axis",
    ),
    "cycle": (over_x("a = Add(x, y) y = Relu(a)"), "cycle", '"Add_a"', '"Relu_y"'),
    "node that reads itself": (over_x("y = Add(x, y)"), "cycle", '"Add_y"'),
    "cycle through a branch": (
        over_x(
            "y = If(c) <then_branch = a () => (y) {}, else_branch = b () => (x) {}>", "bool c = {1}"
        ),
        "cycle",
        '"If_y"',
    ),
    "missing producer": (over_x("y = Add(x, ghost)"), '"Add_y" (Add)', '"ghost" has no producer'),
    "missing output": (over_x("a = Relu(x)"), 'output "y" has no producer'),
    "two producers": (over_x("y = Relu(x) y = Neg(x)"), '"y" is defined twice'),
    "shapes that do not broadcast": (
        over_x("y = Add(x, w)", "float[2] w = {1, 2}"),
        '"Add_y" (Add)',
        "f32[2,3]",
        "f32[2]",
    ),
    "types that differ": (over_x("y = Add(x, w)", "int64 w = {1}"), '"Add_y"', "types differ"),
    "inner extents that differ": (over_x("y = MatMul(x, x)"), '"MatMul_y" (MatMul)', "f32[2,3]"),
    "bias that would widen the result": (
        over_x("y = Gemm<transB = 1>(x, x, c)", "float[2,1,1] c = {1, 2}"),
        '"Gemm_y"',
        "C is f32[2,1,1]",
    ),
    "reshape to another size": (
        over_x("y = Reshape(x, s)", "int64[2] s = {4, -1}"),
        "f32[2,3] cannot be reshaped to [4,-1]",
    ),
    "result that overflows": (
        over_x("y = Expand(x, s)", "int64[4] s = {4294967296, 4294967296, 1, 1}"),
        '"Expand_y"',
        "overflows",
    ),
    "input that overflows": (
        "g (float[4294967296,4294967296] x) => (y) { y = Relu(x) }",
        'input "x"',
        "overflows",
    ),
    "range without a practical end": (
        over_x("y = Range(a, b, a)", "int64 a = {1}, int64 b = {9223372036854775807}"),
        '"Range_y"',
        "past the limit",
    ),
    "axis out of range": (over_x("y = Softmax<axis = 2>(x)"), '"Softmax_y"', "axis 2"),
    "too few inputs": (over_x("y = Add(x)"), '"Add_y"', "needs 2"),
    "required input left out": (over_x("y = Where(x, , x)"), '"Where_y"', "input 1 is required"),
    "attribute of the wrong type": (over_x("y = Softmax<axis = 1.0>(x)"), "attribute axis", "INT"),
    "unknown attribute": (over_x("y = Relu<leak = 0.5>(x)"), '"Relu_y"', "attribute leak"),
    "unknown mode": (
        over_x('y = Pad<mode = "mirror">(x, p)', "int64[4] p = {0, 0, 0, 1}"),
        'mode "mirror" is not supported',
    ),
    "position from run-time data": (
        "g (float[2,3] x, int64 n) => (y) { s = Abs(n) q = SplitToSequence(x)"
        " y = SequenceAt(q, s) }",
        '"SequenceAt_y"',
        '"s" must be known at compile time',
        'input "n"',
    ),
    "rank from run-time data": (
        "g (float[2,3] x, int64[n] s) => (y) { y = Reshape(x, s) }",
        '"Reshape_y"',
        "i64[n]",
    ),
    "input of unknown rank": ("g (float[] x) => (y) { y = Relu(x) }", 'input "x"', "input_shape"),
    "division by zero in a shape": (
        over_x("s = Shape(x) t = Div(s, z) y = Reshape(x, t)", "int64 z = {0}"),
        '"Div_t"',
    ),
    "endless loop": (
        over_x("y = Loop(, , x) <body = b (int64 i, bool c, float[2,3] p) => (c, p) {}>"),
        '"Loop_y"',
        "past the limit of 1048576",
    ),
    "function that calls itself": (
        over_x("y = local.F(x)")
        + '<domain: "local", opset_import: ["local" : 1]> F (x) => (y) { y = local.F(x) }',
        "(F)",
        "calls itself",
    ),
    "sequence as an output": (over_x("y = SequenceConstruct(x)"), 'output "y"', "only tensors"),
    "string input": ("g (string[2] x) => (y) { y = Identity(x) }", 'input "x"', "string"),
}


@pytest.mark.parametrize("name", BAD_GRAPHS)
def test_bad_graph(runner, name):
    text, *parts = BAD_GRAPHS[name]
    assert_mentions(runner.refusal(parse(text)), *parts)


def test_unsupported_operators_are_listed_at_once(runner):
    branches = "then_branch = a () => (t) { t = Bernoulli(c) }, else_branch = b () => (x) {}"
    body = f"a = Col(x) b = Col(a) c = local.Mine(b) d = Mish(c) y = If(d) <{branches}>"
    assert_mentions(
        runner.refusal(parse(over_x(body), opset=17)),
        'Col (node "Col_a" and 1 more)',
        'local.Mine (node "Mine_c")',
        'Bernoulli (node "Bernoulli_t")',
        "Mish at opset 17",
    )


@pytest.mark.parametrize("opset", [5, 99])
def test_opset_out_of_range(runner, opset):
    assert f"Relu at opset {opset}" in runner.refusal(parse(over_x("y = Relu(x)"), opset))


@pytest.mark.parametrize("data", [b"", b"\x89PNG\r\n\x1a\n" + bytes(40), b"PK\x03\x04", b"hello\n"])
def test_foreign_file(runner, data):
    assert "ONNX" in runner.refusal(data)


@pytest.mark.parametrize("cut", [1, 6, 30, 400])
def test_truncated_file(runner, cut):
    assert "truncated" in runner.refusal(GOOD.SerializeToString()[:-cut])


def nested_branches(depth):
    """Built in place, since protobuf's own parser has a limit too."""
    model = parse(over_x("", "bool c = {1}"))
    graph = model.graph
    for _ in range(depth):
        other = helper.make_graph([], "other", [], [helper.make_empty_tensor_value_info("x")])
        graph.node.append(helper.make_node("If", ["c"], ["y"], else_branch=other))
        graph = graph.node[0].attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
        graph.output.add(name="y")
    graph.node.append(helper.make_node("Relu", ["x"], ["y"]))
    return model


def test_nesting_has_a_limit(runner):
    np.testing.assert_array_equal(runner.run(nested_branches(30), X)[0], np.maximum(X["x"], 0))
    assert "nested past the limit of 30" in runner.refusal(nested_branches(31))
    assert "nested past the limit" in runner.refusal(nested_branches(40))


def with_weight(**fields):
    model = onnx.ModelProto()
    model.CopyFrom(GOOD)
    weight = {"name": "w", "data_type": TensorProto.FLOAT, "dims": [3, 64]}
    model.graph.initializer[0].CopyFrom(TensorProto(**weight | fields))
    return model


def external(**entries):
    pairs = [onnx.StringStringEntryProto(key=key, value=value) for key, value in entries.items()]
    return {"data_location": TensorProto.EXTERNAL, "external_data": pairs}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"raw_data": bytes(767)}, "shorter than declared"),
        ({"raw_data": bytes(772)}, "longer than declared"),
        ({"float_data": [1.0]}, "shorter than declared"),
        ({}, "shorter than declared"),
        (external(location="w.bin", length="700"), "shorter than declared"),
        (external(location="w.bin", offset="-4"), "offset"),
        ({"dims": [1 << 40, 1 << 40]}, "overflows"),
        ({"dims": [3, -64]}, "-64"),
        ({"data_type": TensorProto.COMPLEX64}, "complex64"),
    ],
)
def test_bad_weight(runner, fields, cause):
    assert_mentions(runner.refusal(with_weight(**fields)), '"w"', cause)


def test_weight_file_is_needed_only_for_a_run(runner, gectl):
    path = runner.save(with_weight(**external(location="w.bin", offset="8")))
    gectl("compile", path)
    assert "w.bin" in gectl.refusal("run", path)
    (path.parent / "w.bin").write_bytes(bytes(8 + 767))
    assert '"w"' in gectl.refusal("run", path)


@pytest.mark.parametrize(
    ("flags", "parts"),
    [
        (["--input_shape", "x:2,4"], ['input "x"', "axis 1", "[batch,3]"]),
        (["--input_shape", "x:2"], ['input "x"', "rank 1"]),
        (["--input_shape", "x:2,3;z:1"], ['"z"', "not an input"]),
        (["--input_shape", "x:2,3", "--out_nodes", "ghost:0"], ["out_nodes", '"ghost:0"']),
        (["--input_shape", "x:2,3", "--out_nodes", "Relu_y:1"], ["out_nodes", "no such output"]),
    ],
)
def test_bad_options(runner, flags, parts):
    model = parse("g (float[batch,3] x) => (y) { y = Relu(x) }")
    assert_mentions(runner.refusal(model, *flags), *parts)
