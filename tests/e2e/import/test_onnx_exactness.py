"""ONNX operators where a textbook formula, or arithmetic in the wrong type, would be wrong."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper

import ged
from onnx_models import floats, ints, make_model, parse, reference

NAN, INF, HALF = np.nan, np.inf, Fraction(1, 2)


@pytest.fixture
def build(package_session):
    return lambda model: package_session.build(model.SerializeToString())


ROUNDINGS = {
    "round_prefer_floor": lambda x: math.ceil(x - HALF),
    "round_prefer_ceil": lambda x: math.floor(x + HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}
# Where element i of b lies among a elements.
TRANSFORMS = {
    "half_pixel": lambda i, a, b: (i + HALF) * a / b - HALF,
    "half_pixel_symmetric": lambda i, a, b: (i + HALF) * a / b - HALF,
    "pytorch_half_pixel": lambda i, a, b: (i + HALF) * a / b - HALF if b > 1 else 0,
    "tf_half_pixel_for_nn": lambda i, a, b: (i + HALF) * a / b,
    "asymmetric": lambda i, a, b: Fraction(i * a, b),
    "align_corners": lambda i, a, b: Fraction(i * (a - 1), max(b - 1, 1)),
}
EXTENTS = [(20, 6), (7, 2), (14, 4), (2, 7), (6, 20), (9, 1), (21, 9), (26, 22), (1050, 300)]


def resizes(transform, operands, declared):
    """y0 to y3 are x, resized with each rounding."""
    nodes = [
        f"""y{i} = Resize<nearest_mode = "{rounding}",
                          coordinate_transformation_mode = "{transform}">(x, {operands})"""
        for i, rounding in enumerate(ROUNDINGS)
    ]
    return parse(f"g (float[n] x, {declared}) => (y0, y1, y2, y3) {{ {' '.join(nodes)} }}", 19)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_nearest_pixels_for_given_sizes_are_exact(build, transform):
    graph = build(resizes(transform, '"", "", s', "int64[1] s"))
    for a, b in EXTENTS:
        outputs = graph.run({"x": np.arange(a, dtype="f"), "s": ints(b)})
        for y, rounded in zip(outputs.values(), ROUNDINGS.values(), strict=True):
            wanted = [rounded(TRANSFORMS[transform](i, a, b)) for i in range(b)]
            assert_array_equal(y, np.clip(wanted, 0, a - 1))


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_nearest_pixels_for_given_scales_are_onnx_runtimes(build, transform):
    model = resizes(transform, '"", s', "float[1] s")
    graph = build(model)
    for a, b in EXTENTS:
        feeds = {"x": np.arange(a, dtype="f"), "s": np.float32([b / a])}
        assert_array_equal(list(graph.run(feeds).values()), reference(model, feeds))


@pytest.mark.parametrize(
    "imports", list(itertools.permutations([("", 11), ("ai.onnx", 13), ("", 12)]))
)
def test_the_highest_of_repeated_opsets_counts(build, imports):
    model = parse("g (float[1,3,2] x) => (y) { y = Softmax<axis = 1>(x) }")
    del model.opset_import[:]
    model.opset_import.extend(helper.make_opsetid(*each) for each in imports)
    assert_allclose(build(model).run({"x": np.zeros((1, 3, 2), "f")})["y"], 1 / 3, 1e-6)


def test_an_unknown_ir_version_is_refused(build, gectl, tmp_path):
    model = parse("g (float[1] x) => (y) { y = Neg(x) }")
    model.ir_version = 99
    with pytest.raises(ged.UnimplementedError, match="IR version 99"):
        build(model)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    assert "IR version 99" in gectl.refusal("compile", tmp_path / "model.onnx")


def of_a_size(dtype, factor, tail):
    """`big` is the extent of x times a factor, and `back` is that divided by the factor."""
    return parse(
        f"""g (float[n] x) => (y) <{dtype}[1] factor = {{{factor}}}, {dtype}[1] zero = {{0}}> {{
            shape = Shape(x)
            size = CastLike(shape, factor)
            big = Mul(size, factor)
            back = Div(big, factor)
            {tail}
        }}"""
    )


@pytest.mark.parametrize(("dtype", "factor"), [("int32", 1 << 20), ("int64", 1 << 51)])
@pytest.mark.parametrize(
    ("tail", "expected"),
    [
        ("wide = Cast<to = 7>(back) ones = ConstantOfShape(wide) y = Size(ones)", 300),
        ("y = Less(big, zero)", False),
        (
            """top = ReduceMax<keepdims = 0>(x) positive = Cast<to = 9>(top)
            y = If(positive) <then_branch = a () => (p) { p = Less(big, zero) },
                              else_branch = b () => (q) { q = Less(zero, zero) }>""",
            False,
        ),
    ],
)
def test_sizes_that_would_wrap_fail_the_run(build, dtype, factor, tail, expected):
    graph = build(of_a_size(dtype, factor, tail))
    assert graph.run({"x": np.ones(300, "f")})["y"] == expected
    with pytest.raises(ged.InvalidArgumentError, match="overflow"):
        graph.run({"x": np.ones(7000, "f")})


def test_sizes_that_are_only_data_wrap(build):
    model, feeds = of_a_size("int32", 1 << 20, "y = Neg(back)"), {"x": np.ones(7000, "f")}
    assert build(model).run(feeds)["y"] == reference(model, feeds)[0]


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize("end", [1 << 60, (1 << 63) - 2, (1 << 63) - 1, (1 << 31) - 1, -(1 << 63)])
def test_a_backward_slice_takes_a_huge_end_as_onnx_runtime_does(build, known, end):
    feeds = {"x": np.arange(5, dtype="f")} | ({} if known else {"e": ints(end)})
    constants = {"s": ints(3), "a": ints(0), "d": ints(-1)} | ({"e": ints(end)} if known else {})
    model = make_model([helper.make_node("Slice", list("xsead"), ["y"])], feeds, ["y"], constants)
    assert_array_equal(build(model).run(feeds)["y"], reference(model, feeds)[0])


def f16(*values):
    return np.array(values, np.float16)


def f32(*values):
    return np.array(values, np.float32)


# An operator and what the case is about: its inputs, attributes and last result.
CASES = {
    "ArgMin of NaN": ([f32(1, NAN, -INF, NAN)], {}, [1]),
    "ArgMin of the last NaN": ([f32(1, NAN, NAN, 0)], {"select_last_index": 1}, [2]),
    "ArgMax of zeros": ([f32(-0.0, 0)], {}, [0]),
    "Elu near 0": ([f32(-1e-10, -1e-4, -INF)], {}, [-1e-10, -9.9995e-5, -1]),
    "Celu near 0": ([f32(-1e-3)], {"alpha": 1e6}, [-1e-3]),
    "Sum of halves": ([f16(2048), *[f16(1)] * 4], {}, [2052]),
    "Gemm of halves": ([f16([512]), f16([512])], {"alpha": 1 / 512}, [[512]]),
    "Einsum of halves": ([f16(512), f16(512), f16(1 / 512)], {"equation": "i,i,i->i"}, [512]),
    "Pow by a large odd number": ([f32(-1), ints((1 << 24) + 1)], {}, [-1]),
    "Col2Im of NaN": (
        [f32([[NAN], [1], [2], [3]]), ints(2, 2), ints(2, 2)],
        {},
        [[[[NAN, 1], [2, 3]]]],
    ),
    "GridSample beside an infinity": (
        [f32([[[INF, 1]]]), f32([[[-3, 0], [0.5, 0]]])],
        {},
        [[[[0, 1]]]],
    ),
    "MaxPool with the index of NaN": (
        [f32([[1, NAN, 3, 4], [1, 2, NAN, 0]])],
        {"kernel_shape": [2], "strides": [2]},
        [[[1, 3], [5, 6]]],
    ),
    "QLinearMatMul of sums that cancel": (
        [
            np.full((1, 8193), 255, np.uint8),
            *(np.float32(1), np.uint8(0)),
            np.int8([127] * 4096 + [-127] * 4096 + [0])[:, None],
            *(np.float32(1), np.int8(0), np.float32(1), np.uint8(100)),
        ],
        {},
        [[100]],
    ),
    "QLinearConv of sums that cancel": (
        [
            np.full((1, 2731, 3), 255, np.uint8),
            *(np.float32(1), np.uint8(0)),
            np.int8([127] * 4096 + [-127] * 4096 + [0]).reshape(1, -1, 3),
            *(np.float32(1), np.int8(0), np.float32(1), np.uint8(100)),
        ],
        {},
        [[[100]]],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_an_operator_keeps_its_range_and_special_values(build, case):
    inputs, attributes, expected = CASES[case]
    op = case.split()[0]
    feeds = {f"x{i}": np.asarray(each) for i, each in enumerate(inputs)}
    node = helper.make_node(op, feeds, ["values", "y"] if op == "MaxPool" else ["y"], **attributes)
    assert_allclose(build(make_model([node], feeds, ["y"])).run(feeds)["y"], expected, 1e-6)


@pytest.mark.parametrize(("op", "choose"), [("Min", min), ("Max", max)])
def test_extremes_keep_nan_and_order_the_zeros(build, op, choose):
    pairs = list(itertools.product([NAN, -NAN, -INF, -2.5, -0.0, 0.0, 1e-30, 1.5, INF], repeat=2))
    feeds = dict(zip("ab", np.array(pairs, np.float32).T.copy(), strict=True))
    y = build(make_model([helper.make_node(op, feeds, ["y"])], feeds, ["y"])).run(feeds)["y"]
    expected = f32(*(choose(pair, key=lambda x: (x, math.copysign(1, x))) for pair in pairs))
    is_nan = np.isnan(pairs).any(axis=1)
    assert_array_equal(np.isnan(y), is_nan)
    assert y[~is_nan].tobytes() == expected[~is_nan].tobytes()


@pytest.mark.parametrize("groups", [1, 3])
@pytest.mark.parametrize(("members", "side"), [(300, 1), (70, 3), (3, 16), (2, 17)])
def test_integer_convolutions_are_exact_past_the_digits_of_float32(build, groups, members, side):
    random = np.random.default_rng(side)
    x = random.integers(240, 256, (2, groups * members, side, side), np.uint8)
    w = random.integers(240, 256, (groups * 4, members, side, side), np.uint8)
    feeds = {"x": x, "w": w}
    graph = build(
        make_model([helper.make_node("ConvInteger", feeds, ["y"], group=groups)], feeds, ["y"])
    )
    sums = np.einsum("ngk,gfk->ngf", x.reshape(2, groups, -1), w.reshape(groups, 4, -1), dtype=int)
    assert graph.run(feeds)["y"].ravel().tolist() == sums.ravel().tolist()


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("RMSNormalization", [f32(1, 1)], {}),
        ("LayerNormalization", [f32(1, 1)], {}),
        ("GroupNormalization", [f32(1), f32(0)], {"num_groups": 1}),
    ],
)
def test_a_stash_type_of_double_has_its_range(build, op, operands, attributes):
    feeds = {"x": f32([[-1e30, 1e30]])} | {f"p{i}": each for i, each in enumerate(operands)}
    node = helper.make_node(op, feeds, ["y"], stash_type=11, **attributes)
    assert_allclose(
        build(make_model([node], feeds, ["y"], opset=23)).run(feeds)["y"], [[[-1, 1]]], 1e-6
    )


@pytest.mark.parametrize("op", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
def test_a_negative_label_fails_the_run(build, op):
    feeds = {"x": f32([1, 2], [3, 4]), "labels": ints(0, -1)}
    graph = build(make_model([helper.make_node(op, feeds, ["y"])], feeds, ["y"]))
    with pytest.raises(ged.OutOfRangeError, match="index"):
        graph.run(feeds)


@pytest.mark.parametrize("length", [1000, 2 * 521, 3**7, 1 << 19])
@pytest.mark.parametrize("kind", ["fft", "ifft", "rfft", "irfft"])
def test_a_long_fourier_transform_needs_little_memory(build, kind, length):
    x = floats(2, 900, 1 if kind == "rfft" else 2)
    signal = x[..., 0] if kind == "rfft" else x[..., 0] + 1j * x[..., 1]
    wanted = getattr(np.fft, kind)(signal, length)
    wanted = np.stack([wanted.real] if kind == "irfft" else [wanted.real, wanted.imag], -1)
    attributes = {"inverse": int("i" in kind), "onesided": int("r" in kind)}
    node = helper.make_node("DFT", ["x", "length"], ["y"], **attributes)
    graph = build(make_model([node], {"x": x}, ["y"], {"length": np.int64(length)}, 20))
    assert graph.summary.memory_bytes < (32 << 20) + 200 * length
    assert_allclose(graph.run({"x": x})["y"], wanted, atol=1e-5 * np.abs(wanted).max())
