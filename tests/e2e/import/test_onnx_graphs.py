"""Whole graphs that are odd but valid, control flow, functions, weights and options."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from onnx_models import Runner, assert_same, floats, ints, make_model, parse, reference

X = {"x": floats(2, 3)}


@pytest.fixture
def runner(gectl, tmp_path):
    return Runner(gectl, tmp_path)


GRAPHS = {
    "through bfloat16": "g (float[2,3] x) => (y) { h = Cast<to = 16>(x) y = Cast<to = 1>(h) }",
    "optional input left out": """g (float[2,3] x) => (y) <float top = {0.5}> {
        y = Clip(x, , top) }""",
    "initializer that is also an input": """g (float[2,3] x, float[3] w = {1, 2, 3}) => (y) {
        y = Mul(x, w) }""",
    "intermediate that is an output": "g (float[2,3] x) => (a, y) { a = Relu(x) y = Exp(a) }",
    "input that is an output": "g (float[2,3] x) => (float[2,3] x, y) { y = Neg(x) }",
    "constant and weight that are outputs": """g (float[2,3] x) => (y, c, float[3] w)
        <float[3] w = {1, 2, 3}> { c = Constant<value_ints = [4, 5]>() y = Add(x, w) }""",
    "one value under three names": """g (float[2,3] x) => (a, b, c) {
        a = Relu(x) b = Identity(a) c = Relu(x) }""",
    "nothing but an identity": "g (float[2,3] x) => (y) { y = Identity(x) }",
    "nothing but a shape": "g (float[2,3] x) => (y) { s = Shape(x) y = ReduceProd(s) }",
    "shape arithmetic": """g (float[2,3] x) => (y, z)
        <int64 one = {1}, int64[1] at = {0}, int64[1] rest = {-1}, float half = {0.5}> {
        s = Shape(x) n = Gather(s, one) f = Cast<to = 1>(n) h = Mul(f, half) c = Ceil(h)
        k = Cast<to = 7>(c) u = Unsqueeze(k, at) t = Concat<axis = 0>(rest, u)
        y = Reshape(x, t) z = ConstantOfShape(u) }""",
    "sequences": """g (float[2,3] x) => (y, n) <int64 first = {0}, int64 last = {-1}> {
        parts = SplitToSequence<axis = 1, keepdims = 0>(x) end = SequenceAt(parts, last)
        twice = Add(end, end) a = SequenceInsert(parts, twice) b = SequenceInsert(parts, end)
        c = SequenceErase(a, first) d = SequenceInsert(c, end, first) n = SequenceLength(b)
        y = ConcatFromSequence<axis = -1, new_axis = 1>(d) }""",
    "branch on a shape": """g (float[2,3] x) => (y) <int64 six = {6}> {
        n = Size(x) same = Equal(n, six) r = Relu(x)
        y = If(same) <then_branch = a () => (t) { t = Transpose(r) },
                      else_branch = b () => (t) { t = Neg(x) }> }""",
    "loop that swaps and collects": """g (float[2,3] x) => (a, b, all)
        <int64 trips = {3}, bool go = {1}> { e = Exp(x)
        a, b, all = Loop(trips, go, x, e) <body = body (int64 i, bool c, float[2,3] p, float[2,3] q)
            => (bool d, float[2,3] s, float[2,3] t, float[2,3] u) {
            d = Identity(c) f = Cast<to = 1>(i) s = Add(q, f) t = Identity(p) u = Mul(s, x) }> }""",
    "loop that ends by its condition": """g (float[2,3] x) => (y) <bool go = {1}, int64 k = {3}> {
        y = Loop(, go, x) <body = body (int64 i, bool c, float[2,3] p) => (bool d, float[2,3] q) {
            d = Less(i, k) q = Add(p, p) }> }""",
    "loop that never runs": """g (float[2,3] x) => (y) <int64 trips = {0}, bool go = {1}> {
        y = Loop(trips, go, x) <body = body (int64 i, bool c, float[2,3] p)
            => (bool d, float[2,3] q) { d = Identity(c) q = Neg(p) }> }""",
    "loop whose input shadows a name": """g (float[2,3] x) => (y) <int64 n = {2}, bool go = {1}> {
        z = Loop(n, go, x) <body = body (int64 i, bool c, float[2,3] x) => (bool d, float[2,3] q) {
            d = Identity(c) q = Mul(x, x) }>
        y = Sub(z, x) }""",
    "loop that builds a sequence": """g (float[2,3] x) => (y) <int64 n = {2}, bool go = {1}> {
        none = SequenceEmpty()
        rows = Loop(n, go, none) <body = body (int64 i, bool c, seq(float[3]) s)
            => (bool d, seq(float[3]) t) {
            d = Identity(c) row = Gather(x, i) t = SequenceInsert(s, row) }>
        y = ConcatFromSequence<axis = 0>(rows) }""",
    "scan backwards": """g (float[2,3] x) => (last, all) <float[2] zero = {0, 0}> {
        last, all = Scan(zero, x) <num_scan_inputs = 1, scan_input_axes = [1],
            scan_input_directions = [1], scan_output_axes = [-1], scan_output_directions = [1],
            body = body (float[2] s, float[2] v) => (float[2] t, float[2] u) {
            t = Add(s, v) u = Neg(t) }> }""",
    "nested functions with attributes": """g (float[2,3] x) => (a, b) {
            a = local.Outer<slope = 0.25>(x) b = local.Outer<slope = 3.0>(a) }
        <domain: "local", opset_import: ["" : 18, "local" : 1]>
        Outer <slope> (x) => (y) { t = local.Inner<a: float = @slope>(x) y = Add(t, x) }
        <domain: "local", opset_import: ["" : 18]>
        Inner <a> (x) => (y) { y = LeakyRelu<alpha: float = @a>(x) }""",
}


@pytest.mark.parametrize("name", GRAPHS)
def test_graph_matches_onnx_runtime(runner, name):
    runner.check(parse(GRAPHS[name]), X)


@pytest.mark.parametrize("name", ["shape arithmetic", "branch on a shape", "sequences"])
def test_nodes_may_be_in_any_order(runner, name):
    model = parse(GRAPHS[name])
    expected = reference(model, X)
    model.graph.node.reverse()
    assert_same(runner.run(model, X), expected)


def test_names_may_be_any_text(runner):
    x, w, y = '入力 "x":0', "poids/é\n%s", "🙂;,\\"
    nodes = [helper.make_node("Mul", [x, w], [y], name="узел <1>")]
    inputs = {x: floats(2, 3)}
    runner.check(make_model(nodes, inputs, [y], {w: floats(3)}), inputs)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3)])
def test_scalars_and_empty_tensors(runner, shape):
    nodes = [
        helper.make_node("Add", ["x", "w"], ["a"]),
        helper.make_node("Tanh", ["a"], ["y"]),
        helper.make_node("ReduceSum", ["y"], ["total"], keepdims=0),
    ]
    inputs = {"x": floats(*shape)}
    runner.check(make_model(nodes, inputs, ["y", "total"], {"w": floats(*shape)}), inputs)


def test_graph_without_inputs(runner):
    runner.check(parse("g () => (y) <int64[2] a = {1, 2}> { y = Add(a, a) }"))


def test_function_attribute_takes_its_default(runner):
    model = parse("""g (float[2,3] x) => (y) { y = local.Leak(x) }
        <domain: "local", opset_import: ["" : 18]>
        Leak <a: float = 0.5> (x) => (y) { y = LeakyRelu<alpha: float = @a>(x) }""")
    assert_same(runner.run(model, X), [np.maximum(X["x"], X["x"] / 2)])


def linear_model(weight):
    return make_model([helper.make_node("Mul", ["x", "w"], ["y"])], X, ["y"], {"w": weight})


@pytest.mark.parametrize("shape", [(), (3,), (900, 2, 3)])
def test_graphs_that_differ_in_one_weight_give_their_own_results(runner, shape):
    first, second = floats(*shape), floats(*shape)
    second.flat[-1] += 1
    for weight in (first, second, first):
        runner.check(linear_model(weight), X)


def test_new_checkpoint_hits_the_cache(runner):
    first, second = linear_model(floats(5, 1, 3)), linear_model(floats(5, 1, 3) + 1)
    second.producer_name = second.graph.name = second.graph.node[0].doc_string = "another"
    key = runner.compile(first)["key"]
    built = runner.compile(second)
    assert (built["key"], built["cache"]) == (key, "hit")


@pytest.mark.parametrize(
    "dtype", [np.float16, np.float32, np.float64, np.int8, np.uint32, np.bool_]
)
@pytest.mark.parametrize("size", [3, 5000])
def test_tensors_in_typed_fields(runner, dtype, size):
    values = np.abs(floats(size) * 9).round().astype(dtype)
    tensor = helper.make_tensor("w", helper.np_dtype_to_tensor_dtype(values.dtype), [size], values)
    nodes = [helper.make_node("Constant", [], ["c"], value=tensor)]
    model = make_model(nodes, {}, ["w", "c"])
    model.graph.initializer.append(tensor)
    assert not tensor.raw_data
    assert_same(runner.run(model), [values, values])


def test_external_data_holds_weights_and_shapes(runner):
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["a"]),
        helper.make_node("Reshape", ["a", "shape"], ["b"]),
        helper.make_node("Resize", ["b", "", "scales"], ["y"]),
    ]
    tensors = {"w": floats(3, 8), "shape": ints(1, 1, 4, 4), "scales": np.float32([1, 1, 2, 3])}
    model = make_model(nodes, X, ["y"], tensors)
    expected = reference(model, X)
    path = runner.save(model, X)
    onnx.save(model, path, save_as_external_data=True, location="all.bin", size_threshold=0)
    assert (path.parent / "all.bin").stat().st_size >= sum(t.nbytes for t in tensors.values())
    assert_same(runner.run_file(path), expected)


def test_branches_may_each_have_a_weight_of_one_name(runner):
    def branch(weight):
        output = helper.make_tensor_value_info("t", TensorProto.FLOAT, [2, 3])
        nodes = [helper.make_node("Mul", ["x", "w"], ["t"])]
        return helper.make_graph(nodes, "b", [], [output], [numpy_helper.from_array(weight, "w")])

    branches = {"then_branch": branch(floats(3)), "else_branch": branch(floats(3) + 1)}
    nodes = [helper.make_node("If", [c], [f"y_{c}"], **branches) for c in ("yes", "no")]
    conditions = {"yes": np.array(True), "no": np.array(False)}
    runner.check(make_model(nodes, X, ["y_yes", "y_no"], conditions), X)


def test_symbol_given_for_one_input_serves_another(runner):
    model = parse("g (float[batch,3] a, float[batch,1] b) => (y) { y = Add(a, b) }")
    assert runner.run(model, None, "--input_shape", "a:5,3")[0].shape == (5, 3)


def test_given_shapes_win_over_a_shared_symbol(runner):
    model = parse("g (float[n] a, float[n] b) => (y) { y = Concat<axis = 0>(a, b) }")
    assert runner.run(model, None, "--input_shape", "a:2;b:5")[0].shape == (7,)


def test_out_nodes_cut_off_unsupported_operators(runner):
    model = parse("g (float[2,3] x) => (y) { a = Relu(x) b = Neg(a) y = local.Unknown(b) }")
    model.graph.node[1].name = "block:neg"
    relu = np.maximum(X["x"], 0)
    assert_same(runner.run(model, X, "--out_nodes", "block:neg:0;a"), [-relu, relu])


def test_long_chain_in_reverse_order(runner):
    count = 50_000
    nodes = [helper.make_node("Neg", [f"v{i}"], [f"v{i + 1}"]) for i in reversed(range(count))]
    inputs = {"v0": floats(3)}
    assert_same(runner.run(make_model(nodes, inputs, [f"v{count}"]), inputs), [inputs["v0"]])
