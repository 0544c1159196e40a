"""Graphs that are compiled once and run with several shapes, operands and courses."""

import itertools

import numpy as np
import pytest
from onnx import numpy_helper

import ged
from onnx_models import assert_same, floats, ints, parse, reference

END = np.iinfo(np.int64).max


def check(session, model, *runs, opset=18, **options):
    """Each run is a tuple of inputs. Returns the plan."""
    model = parse(model, opset) if isinstance(model, str) else model
    names = [value.name for value in model.graph.input]
    with session.build(model.SerializeToString(), **options) as graph:
        for run in runs:
            inputs = dict(zip(names, map(np.asarray, run), strict=True))
            try:
                assert_same(list(graph.run(inputs).values()), reference(model, inputs))
            except (AssertionError, ged.Error) as failure:
                failure.add_note(f"with {inputs}")
                raise
        return graph.plan()


def refused(session, text, *run):
    model = parse(text)
    inputs = dict(zip((v.name for v in model.graph.input), map(np.asarray, run), strict=True))
    with session.build(model.SerializeToString()) as graph, pytest.raises(ged.Error) as failure:
        graph.run(inputs)
    return str(failure.value)


# Of x, float[n,m].
BY_SHAPE = {
    "shape and size": "y = Shape(x) z = Size(x)",
    "flatten and back": "s = Shape(x) y = Flatten<axis = 0>(x) z = Reshape<allowzero = 1>(y, s)",
    "last column, and all but it": "y = Slice(x, minus, end, one) z = Slice(x, zero, minus, one)",
    "reversed, and every other": "y = Slice(x, minus, end, one, minus) "
    "z = Slice(x, one, end, zero, two)",
    "halves by shape": "m = Shape<start = 1>(x) h = Div(m, two) y = Slice(x, zero, h, one) "
    "z = Slice(x, h, m, one)",
    "ranges": "m = Size(x) y = Range(m, none, down) f = Cast<to = 1>(m) z = Range(unit, f, unit)",
    "range by fractions": "m = Size(x) f = Cast<to = 1>(m) y = Range(unit, f, half) z = Neg(y)",
    "fill and tile": "s = Shape(x) y = ConstantOfShape(s) z = Tile(x, s)",
    "extent through floats": "s = Shape(x) f = Cast<to = 1>(s) h = Mul(f, half) c = Ceil(h) "
    "t = Cast<to = 7>(c) y = Expand(unit, t) z = Shape(y)",
    "triangle and identity": "y = Trilu(x) z = EyeLike<k = 1>(x)",
    "nonzero and compress": "r = Relu(x) y = NonZero(r) t = Transpose(y) z = GatherND(x, t)",
    "sums": "y = ReduceSum(x, one) z = CumSum<reverse = 1, exclusive = 1>(x, none)",
    "branch on a shape": "m = Size(x) big = Less(few, m) z = Neg(x) y = If(big) <then_branch = "
    "a () => (t) { t = Concat<axis = 0>(x, z) }, else_branch = b () => (t) { t = Transpose(z) }>",
}


@pytest.mark.parametrize("name", BY_SHAPE)
def test_one_compile_serves_every_shape(package_session, name):
    text = f"""g (float[n,m] x) => (y, z) <int64[1] zero = {{0}}, int64[1] one = {{1}},
        int64[1] two = {{2}}, int64[1] minus = {{-1}}, int64[1] end = {{{END}}}, int64 none = {{0}},
        int64 down = {{-2}}, int64 few = {{5}}, float unit = {{1}}, float half = {{0.5}}>
        {{ {BY_SHAPE[name]} }}"""
    shapes = [(3, 4), (1, 1), (0, 3), (2, 0), (5, 1), (2, 7), (3, 4)]
    check(package_session, text, *((floats(*shape),) for shape in shapes))


@pytest.mark.parametrize("extents", ["?", "n"])
def test_unnamed_extents_may_differ_and_broadcast(package_session, extents):
    model = parse("""g (float[?,?] a, float[?,?] b) => (y, z) {
        y = Sub(a, b) z = Concat<axis = 0>(y, y) }""")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = extents
    pairs = [((2, 3), (2, 3)), ((1, 3), (4, 1)), ((4, 1), (1, 1)), ((0, 2), (1, 2))]
    check(package_session, model, *((floats(*a), floats(*b) + 1) for a, b in pairs))


def test_mask_of_another_symbol_fuses_and_may_still_broadcast(package_session):
    text = """g (float[n,4] q, float[4,n] k, float[m] mask) => (y) {
        s = MatMul(q, k) t = Add(s, mask) y = MatMul(t, q) }"""
    runs = [(floats(n, 4), floats(4, n), floats(m)) for n, m in [(3, 3), (3, 1), (1, 1)]]
    plan = check(package_session, text, *runs)
    kernels = [[step.op for step in task.steps] for task in plan.programs[0].tasks]
    assert ["MatMul", "Add"] in kernels
    assert "Add_t" in refused(package_session, text, floats(1, 4), floats(4, 1), floats(3))


@pytest.mark.parametrize("name", ["", "?", "-1", "None"])
def test_extents_called_unknown_may_differ(package_session, name):
    model = parse("g (float[n] a, float[n] b) => (y) { y = Concat<axis = 0>(a, b) }")
    for value in model.graph.input:
        value.type.tensor_type.shape.dim[0].dim_param = name
    check(package_session, model, (floats(2), floats(3)))


@pytest.mark.parametrize(
    ("dtype", "to", "factor"), [("int32", 6, 15 * 10**8), ("int64", 7, 10**18)]
)
def test_hash_of_an_extent_wraps(package_session, dtype, to, factor):
    text = f"""g (float[n] x) => (y) <{dtype} k = {{{factor}}}, {dtype} zero = {{0}}> {{
        s = Shape(x) c = Cast<to = {to}>(s) h = Mul(c, k) y = Less(h, zero) }}"""
    check(package_session, text, *[(floats(n),) for n in (1, 2, 10)])


def test_arithmetic_on_a_bound_sees_it_unclamped(package_session):
    text = """g (float[n] x, int64[1] end) => (y) <int64[1] zero = {0}, int64[1] five = {5}> {
        t = Slice(x, zero, end) e = Max(end, zero) rest = Mod(e, five) y = Slice(t, zero, rest) }"""
    check(package_session, text, *[(floats(6), ints(end)) for end in (3, 2**62, END)])


def test_input_shape_may_fix_some_extents(package_session):
    text = "g (float[n,m] a, float[n,m] b) => (y) { y = Add(a, b) }"
    runs = [(floats(2, m), floats(2, m)) for m in (1, 5)]
    plan = check(package_session, text, *runs, input_shape="a:2,-1")
    assert [list(port.dims) for port in plan.inputs] == [[2, -1]] * 2


@pytest.mark.parametrize("size", ["0", "1", "4", "n"])
def test_slice_by_any_bounds(package_session, size):
    text = f"""g (float[2,{size}] x, int64[1] s, int64[1] e, int64[1] a, int64[1] t) => (y) {{
        y = Slice(x, s, e, a, t) }}"""
    x = floats(2, 3 if size == "n" else int(size))
    bounds = [-END - 1, -5, -1, 0, 2, END]
    runs = [
        (x, ints(start), ints(end), ints(-1), ints(step))
        for start, end, step in itertools.product(bounds, bounds, [1, -1, -2, END])
    ]
    check(package_session, text, *runs, (x, ints(1), ints(2), ints(0), ints(1)))


X = floats(2, 3, 4)
PAIRS = [ints(0, 1), ints(-1, 0), ints(2, -2)]
OPERANDS = {
    "Reshape(x, a)": [ints(4, 6, 1), ints(0, -1, 2), ints(-1, 0, 0), ints(1, 1, -1)],
    "Unsqueeze(x, a)": [*PAIRS, ints(4, 3)],
    "ReduceSum<keepdims = 0>(x, a)": PAIRS,
    "ReduceMean(x, a)": PAIRS,
    "ReduceLogSumExp<keepdims = 0>(x, a)": PAIRS,
    "CumSum<reverse = 1>(x, a)": [np.int64(axis) for axis in (0, -2, 2)],
    "Expand(x, a)": [ints(1, 1, 1, 1), ints(5, 2, 1, 4), ints(0, 1, 3, 1)],
    "Tile(x, a)": [ints(1, 1, 1), ints(2, 1, 3), ints(1, 0, 1)],
    "Pad(x, a)": [ints(0, 0, 0, 0, 0, 0), ints(1, -1, 2, 0, 2, -3)],
    'Pad<mode = "reflect">(x, a)': [ints(0, 0, 0, 0, 0, 0), ints(1, 2, 0, 0, 1, 3)],
    'Pad<mode = "edge">(x, a)': [ints(0, 5, 0, 1, 0, 0), ints(0, -1, 0, 0, 2, 0)],
    "CenterCropPad(x, a)": [ints(2, 3, 4), ints(5, 2, 1)],
}


@pytest.mark.parametrize("call", OPERANDS)
def test_operand_changes_from_run_to_run(package_session, call):
    shape = list(OPERANDS[call][0].shape) or ""
    text = f"g (float[n,3,m] x, int64{shape} a) => (y) {{ y = {call} }}"
    check(package_session, text, *((X, a) for a in OPERANDS[call]))


def test_squeeze_by_axes_from_the_run(package_session):
    text = "g (float[?,?,?,?] x, int64[2] a) => (y) { y = Squeeze(x, a) }"
    runs = [(floats(1, 3, 1, 2), ints(-2, 0)), (floats(0, 1, 1, 1), ints(3, 1))]
    check(package_session, text, *runs)


def test_integer_mean_over_axes_from_the_run_rounds_once(package_session):
    text = "g (int32[2,2] x, int64[2] a) => (y) { y = ReduceMean(x, a) }"
    check(package_session, text, (np.int32([[1, 2], [2, 3]]), ints(1, 0)))


@pytest.mark.parametrize("dtype", ["int32", "int64", "float"])
def test_range_of_inputs(package_session, dtype):
    text = f"g ({dtype} a, {dtype} b, {dtype} c) => (y) {{ y = Range(a, b, c) }}"
    bounds = np.array([(0, 5, 1), (7, -2, -3), (3, 3, 1), (4, 1, 2)], dtype.replace("float", "f"))
    check(package_session, text, *bounds)


# By the part of the message: the inputs, the body and a run.
BAD_RUNS = {
    '"Add_y": extent 3 does not broadcast to 2': (
        "float[?] a, float[?] b",
        "y = Add(a, b)",
        floats(2),
        floats(3),
    ),
    '"MatMul_y": the sizes 3 and 1 differ': (
        "float[2,?] a, float[?,2] b",
        "y = MatMul(a, b)",
        floats(2, 3),
        floats(1, 2),
    ),
    '"Reshape_y": 6 elements cannot be reshaped to 4': (
        "float[6] a, int64[2] b",
        "y = Reshape(a, b)",
        floats(6),
        ints(4, -1),
    ),
    '"Reshape_y": -1 cannot be inferred beside 0 or another -1': (
        "float[6] a, int64[2] b",
        "y = Reshape(a, b)",
        floats(6),
        [-1, -1],
    ),
    '"Squeeze_y": an open extent is 1, which would change the rank': (
        "float[?,2] a",
        "y = Squeeze(a)",
        floats(1, 2),
    ),
    '"Squeeze_y": an axis of extent 2 cannot be removed': (
        "float[1,2] a, int64[1] b",
        "y = Squeeze(a, b)",
        floats(1, 2),
        [1],
    ),
    '"ReduceSum_y": an axis is 2, more than 1': (
        "float[2,2] a, int64[1] b",
        "y = ReduceSum(a, b)",
        floats(2, 2),
        [2],
    ),
    '"Slice_y": a step is 0': (
        "float[2] a, int64[1] b",
        "y = Slice(a, b, b, b, b)",
        floats(2),
        [0],
    ),
    '"TopK_y": k is 3, more than 2': (
        "float[2] a, int64[1] b",
        "y, i = TopK(a, b)",
        floats(2),
        [3],
    ),
    '"MaxPool_y": the window of 3 is larger than the padded input of 2': (
        "float[1,1,?] a",
        "y = MaxPool<kernel_shape = [3]>(a)",
        floats(1, 1, 2),
    ),
    '"a[1]" is -1': ("int64[2] a", "y = ConstantOfShape(a)", [2, -1]),
    '"Range_y": delta is 0': ("float a", "y = Range(a, a, a)", np.float32(0)),
}


@pytest.mark.parametrize("message", BAD_RUNS)
def test_bad_run_names_its_place_and_cause(package_session, message):
    inputs, body, *run = BAD_RUNS[message]
    assert message in refused(package_session, f"g ({inputs}) => (y) {{ {body} }}", *run)


def test_weights_before_a_choice_by_data_stay_out_of_the_plan(gectl, tmp_path):
    model = parse("g (float[2,3] x) => (y) { p = MatMul(x, w) r = Relu(p) y = NonZero(r) }")
    keys = set()
    for weight in (floats(3, 5), floats(3, 5) + 1):
        del model.graph.initializer[:]
        model.graph.initializer.append(numpy_helper.from_array(weight, "w"))
        (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
        keys.add(gectl.json("compile", tmp_path / "model.onnx")["key"])
    assert len(keys) == 1


# Of x, float[n,3], the count k and the condition c. w is a weight.
BY_COURSE = {
    "branches that read different values": """e = Exp(x) r = Relu(x) z = Neg(e)
        y = If(c) <then_branch = a () => (t) { t = MatMul(e, w) },
                   else_branch = b () => (t) { t = Add(r, x) }>""",
    "branches that give outer values and constants": """
        y, z = If(c) <then_branch = a () => (t, u) { t = Identity(x) u = Identity(w) },
                      else_branch = b () => (t, u) { t = Identity(w) u = Identity(t) }>""",
    "branch that shapes by outer sizes": """s = Shape(x) z = Neg(x)
        y = If(c) <then_branch = a () => (t) { t = ConstantOfShape(s) },
                   else_branch = b () => (t) { t = Reshape(z, s) }>""",
    "loop that swaps and collects": """e = Exp(x)
        y, o, z = Loop(k, c, x, e) <body = b (int64 i, bool g, float[n,3] p, float[n,3] q)
            => (bool d, float[n,3] s, float[n,3] t, float[n,3] u) {
            d = Identity(g) f = Cast<to = 1>(i) m = MatMul(q, w) s = Add(m, f) t = Identity(p)
            u = Mul(s, x) }>""",
    "loop that grows what it carries": """
        y = Loop(k, c, x) <body = b (int64 i, bool g, float[?,3] p) => (bool d, float[?,3] q) {
            d = Identity(g) q = Concat<axis = 0>(p, w) }>
        z = Shape(y)""",
    "loop whose second value grows only with the first": """
        y, z = Loop(k, c, w, w) <body = b (int64 i, bool g, float[?,3] p, float[?,3] q)
            => (bool d, float[?,3] s, float[?,3] t) {
            d = Identity(g) s = Concat<axis = 0>(p, x) t = Neg(p) }>""",
    "loop that ends by its data": """
        y, z = Loop(, c, x) <body = b (int64 i, bool g, float[n,3] p)
            => (bool d, float[n,3] q, int64 j) {
            q = Add(p, p) a = ReduceL1<keepdims = 0>(q) d = Less(a, limit) j = Add(i, k) }>""",
    "loop that slices by its count": """
        y = Loop(k, c, limit) <body = b (int64 i, bool g, float p) => (bool d, float q) {
            d = Identity(g) e = Unsqueeze(i, zero) s = Slice(x, zero, e)
            a = ReduceSum<keepdims = 0>(s) q = Add(p, a) }>
        z = Neg(y)""",
    "branch in a loop in a loop, with shadowed names": """
        y = Loop(k, c, x) <body = b (int64 i, bool g, float[n,3] x) => (bool d, float[n,3] q) {
            d = Identity(g) two = Add(i, i)
            q = Loop(two, g, x) <body = b (int64 i, bool g, float[n,3] x)
                => (bool h, float[n,3] r) {
                h = Identity(g) early = Less(i, k)
                r = If(early) <then_branch = a () => (t) { m = MatMul(x, w) t = Tanh(m) },
                               else_branch = b () => (t) { t = Add(x, limit) }> }> }>
        z = Sub(y, x)""",
    "scan of an open length": """start = ReduceSum<keepdims = 0>(w, zero)
        y, z = Scan(start, x) <num_scan_inputs = 1, scan_input_directions = [1],
            scan_output_axes = [1], body = b (float[3] s, float[3] v) => (float[3] t, float[3] u) {
            m = MatMul(s, w) t = Add(m, v) u = Neg(t) }>""",
}


@pytest.mark.parametrize("name", BY_COURSE)
def test_one_compile_serves_every_course(package_session, name):
    model = parse(f"""g (float[n,3] x, int64 k, bool c) => (y, z)
        <float limit = {{40}}, int64[1] zero = {{0}}> {{ {BY_COURSE[name]} }}""")
    model.graph.initializer.append(numpy_helper.from_array(floats(3, 3), "w"))
    runs = [(2, 3, True), (1, 1, True), (4, 2, True), (2, 3, True)]
    if "collects" not in name:  # Of nothing, ONNX Runtime does not know the shape.
        runs += [(2, 0, True), (3, 2, False)]
    check(package_session, model, *((floats(n, 3), k, c) for n, k, c in runs))


COUNTED = """g (float[2,3] x) => (y, z) <int64 k = {%d}, float half = {0.5}> {
    y, z = Loop(k, , x) <body = b (int64 i, bool g, float[2,3] p)
        => (bool d, float[2,3] q, float[2,3] u) {
        d = Identity(g) h = Mul(p, half) q = Add(h, x) u = Neg(p) }> }"""


def test_counted_loop_stays_rolled_and_keeps_its_shapes(package_session):
    short, long = (check(package_session, COUNTED % k, (floats(2, 3),)) for k in (3, 300))
    assert len(long.programs) == len(short.programs) > 1
    assert long.ByteSize() < 1.1 * short.ByteSize()
    assert [list(port.dims) for port in long.outputs] == [[2, 3], [300, 2, 3]]


@pytest.mark.parametrize("source", ["int64 k) => (y, z) <", ") => (y, z) <int64 k = {0}, "])
def test_loop_of_no_trips_collects_nothing(package_session, source):
    given = source.startswith("int64")
    head = "g (float[2,3] x" + (", " if given else "") + source
    text = head + COUNTED.split("{%d}, ")[1]
    with package_session.build(parse(text).SerializeToString()) as graph:
        outputs = graph.run({"x": floats(2, 3)} | ({"k": np.array(0)} if given else {}))
    assert_same(list(outputs.values()), [floats(2, 3), floats(0, 2, 3)])


UNROLLED = {
    "rank that grows": """y = Loop(k, , x) <body = b (int64 i, bool g, p) => (bool d, q) {
        d = Identity(g) q = Unsqueeze(p, zero) }>""",
    "sequence read by the count": """s = SplitToSequence<axis = 1>(x)
        y = Loop(k, , x) <body = b (int64 i, bool g, float[2,3] p) => (bool d, float[2,3] q) {
            d = Identity(g) e = SequenceAt(s, i) q = Mul(p, e) }>""",
    "result that a later node needs at compile time": """s = SplitToSequence<axis = 1>(x)
        at = Loop(k, , k) <body = b (int64 i, bool g, int64 p) => (bool d, int64 q) {
            d = Identity(g) q = Sub(p, i) }>
        y = SequenceAt(s, at)""",
}


@pytest.mark.parametrize("name", UNROLLED)
def test_loop_that_cannot_stay_rolled_is_unrolled(package_session, name):
    head = "g (float[2,3] x) => (y) <int64 k = {3}, int64[1] zero = {0}>"
    check(package_session, f"{head} {{ {UNROLLED[name]} }}", (floats(2, 3),))


def test_deep_nest_of_growing_loops_still_compiles(package_session):
    body = "q0 = Concat<axis = 0>(p1, x)"
    for k in range(1, 21):
        body = f"""q{k} = Loop(one, , x) <body = b (int64 i{k}, bool g{k}, p{k})
            => (g{k}, r{k}) {{ {body} r{k} = Concat<axis = 0>(q{k - 1}, x) }}>"""
    model = parse(f"g (float[1] x) => (q20) <int64 one = {{1}}> {{ {body} }}")
    with package_session.build(model.SerializeToString()) as graph:
        assert graph.run({"x": np.float32([3])})["q20"].tolist() == [3] * 22


LISTED = """g (float[n,2,3] x) => (y, z) <int64 last = {-1}, int64[1] zero = {0}, bool yes = {1}> {
    shape = Shape<end = 1>(x) count = Squeeze(shape) first = ReduceSum<keepdims = 0>(x, zero)
    start = %s
    list, z = Loop(count, yes, start, first) <body = b (int64 i, bool c, seq(float) l, h) =>
        (bool d, seq(float) m, k) {
        d = Identity(c) row = Gather(x, i) k = Add(h, row) m = SequenceInsert(l, %s) }>
    %s }"""


@pytest.mark.parametrize("start", ["SequenceEmpty()", "SequenceConstruct(first, first)"])
@pytest.mark.parametrize(
    "reader",
    [
        "y = ConcatFromSequence<axis = -1, new_axis = 1>(list)",
        "y = ConcatFromSequence<axis = 0>(list)",
        "y = ConcatFromSequence<axis = -1>(list)",
        "y = SequenceAt(list, last)",
        "y = SequenceLength(list)",
    ],
)
def test_open_loop_may_fill_a_list(package_session, start, reader):
    check(package_session, LISTED % (start, "k", reader), *[(floats(n, 2, 3),) for n in (1, 4)])


@pytest.mark.parametrize(
    ("inserted", "reader", "cause"),
    [
        ("k, i", "y = SequenceLength(list)", '"start" is to append one value'),
        ("k", "e = SequenceErase(list) y = SequenceLength(e)", 'the length of "list"'),
    ],
)
def test_other_uses_of_such_a_list_are_refused(package_session, inserted, reader, cause):
    model = parse(LISTED % ("SequenceEmpty()", inserted, reader))
    with pytest.raises(ged.UnimplementedError, match=cause):
        package_session.build(model.SerializeToString())


def test_gears_may_hold_a_loop(package_session):
    text = (COUNTED % 3).replace("[2,3]", "[n,3]")
    runs = [(floats(n, 3),) for n in (4, 1)]
    check(package_session, text, *runs, input_shape="x:-1,3", dynamic_batch_size="1,4")


EITHER = """g (float[n] x, float[m] mask, bool c) => (y) { y = If(c) <then_branch = a () => (t) {
    t = Add(x, mask) }, else_branch = b () => (t) { t = %s }> }"""


@pytest.mark.parametrize("gears", [None, "2,3;3,3"])
def test_branch_that_does_not_fit_is_refused_only_when_taken(package_session, gears):
    options = {"input_shape": "x:2;mask:3"}
    if gears:
        options = {"input_shape": "x:-1;mask:-1", "dynamic_dims": gears}
        check(package_session, EITHER % "Neg(x)", (floats(3), floats(3), True), **options)
    check(package_session, EITHER % "Neg(x)", (floats(2), floats(3), False), **options)
    graph = package_session.build(parse(EITHER % "Neg(x)").SerializeToString(), **options)
    with graph, pytest.raises(ged.InvalidArgumentError, match=r'then_branch.*"Add_t".*broadcast'):
        graph.run({"x": floats(2), "mask": floats(3), "c": np.array(True)})
    with pytest.raises(ged.InvalidArgumentError, match=r'"If_y".*"Mul_t".*broadcast'):
        package_session.build(parse(EITHER % "Mul(x, mask)").SerializeToString(), **options)


def test_branches_of_two_ranks_are_refused(package_session):
    text = """g (float[2,3] x, bool c) => (y) { y = If(c) <then_branch = a () => (t) {
        t = Neg(x) }, else_branch = b () => (t) { t = ReduceSum<keepdims = 0>(x) }> }"""
    with pytest.raises(ged.UnimplementedError, match=r'"If_y".*only extents may change'):
        package_session.build(parse(text).SerializeToString())
