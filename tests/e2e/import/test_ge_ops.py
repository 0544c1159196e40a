"""GE's operators, in the forms that the samples lack."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ged
from ge_models import DT_FLOAT, DT_INT64, Graph, assert_outputs, floats, port
from ged.v1 import plan_pb2


@pytest.fixture
def build(package_session, tmp_path):
    return lambda graph: package_session.build(graph.save(tmp_path), alone=True)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


X, Y, ROW, LABELS = floats(3, 4), floats(3, 4), floats(4), np.array([1, 3, 0])
PLACES = np.array([[3, 0], [1, 2], [0, 2]])
SCATTERED = X.copy()
np.put_along_axis(SCATTERED, PLACES, Y[:, :2], 1)
KEPT = np.array([1, 0, 1], "f") * ROW[LABELS]
CUBE, IMAGE = floats(3, 4, 5), floats(2, 4, 6)
SIZES, SIGNED, HALVES = np.int32([3, 8]), np.array([-7, 7, -6]), np.float16([1, 2, 3])
POSITIVE, SCALAR, STEEP = np.abs(X) + 0.5, np.float32(1.5), X * 4
BLOCKS = IMAGE.reshape(2, 2, 2, 3, 2)
PEAKS = BLOCKS.max((2, 4), keepdims=True) == BLOCKS
POOL = {"ksize": [1, 2, 2, 1], "strides": [1, 2, 2, 1]}
AVERAGE = {"ksize": [1, 1, 2, 2], "strides": [1, 1, 2, 2], "data_format": "NCHW"}
EDGES = {"ksize": [1, 1, 1, 2], "strides": [1, 1, 1, 2], "pads": [0, 0, 1, 0], "ceil_mode": True}

# An op and what the case is about: its inputs, attributes and results.
OPS = {
    "AddN": ((X, Y, X), {"N": 3}, 2 * X + Y),
    "SelectV2": ((X > 0, X, ROW), {}, np.where(X > 0, X, ROW)),
    "GreaterEqual": ((X, Y), {}, X >= Y),
    "Sigmoid": ((X,), {}, 1 / (1 + np.exp(-X))),
    "SigmoidGrad": ((X, Y), {}, Y * X * (1 - X)),
    "ExpandDims": ((X, -1), {}, X[..., None]),
    "Unsqueeze": ((X,), {"axes": [0, 2]}, X[None, :, None]),
    "BroadcastTo": ((ROW, [2, -1]), {}, np.tile(ROW, (2, 1))),
    "SplitV": ((X, [1, -1], 1), {"num_split": 2}, X[:, :1], X[:, 1:]),
    "StridedSliceV2": ((X, 3, 0, np.int32(1), -2), {"begin_mask": 0}, X[:, 3:0:-2]),
    "GatherElements": ((X, PLACES), {"dim": 1}, np.take_along_axis(X, PLACES, 1)),
    "ScatterElements": ((X, PLACES, Y[:, :2]), {"axis": 1, "reduction": "none"}, SCATTERED),
    "Empty": (([2, 3],), {"dtype": DT_FLOAT, "init": False}, np.zeros((2, 3), "f")),
    "Cast": ((X * 3,), {"dst_type": DT_INT64}, (X * 3).astype("q")),
    "MatMulV2": ((X, Y, ROW[:3], ""), {"transpose_x2": True}, X @ Y.T + ROW[:3]),
    "BiasAdd": ((X, ROW), {"data_format": "NHWC"}, X + ROW),
    "BiasAddGrad": ((X.reshape(1, 3, 2, 2),), {"data_format": "NCHW"}, X.sum(1)),
    "MseLoss": ((X, Y), {"reduction": "mean"}, ((X - Y) ** 2).mean()),
    "MseLossGrad": ((X, Y, 3.0), {"reduction": "mean"}, (X - Y) / 2),
    "NLLLoss": (
        (X, LABELS, ROW),
        {"reduction": "none", "ignore_index": 3},
        -X[range(3), LABELS] * KEPT,
        KEPT.sum(),
    ),
    "SoftmaxCrossEntropyWithLogits": (
        (X, softmax(Y)),
        {},
        -(np.log(softmax(X)) * softmax(Y)).sum(1),
        softmax(X) - softmax(Y),
    ),
    "SparseSoftmaxCrossEntropyWithLogits": (
        (X, LABELS),
        {},
        -np.log(softmax(X))[range(3), LABELS],
        softmax(X) - np.eye(4, dtype="f")[LABELS],
    ),
    "BatchNormV3": (
        (X, ROW, ROW, ROW, ROW),
        {"epsilon": 0.5, "is_training": True},
        (X - X.mean(0)) / np.sqrt(X.var(0) + 0.5) * ROW + ROW,
    ),
    "HcomBroadcast": ((X, X > 0), {"root_rank": 0, "group": "world"}, X, X > 0),
    "Abs": ((X,), {}, np.abs(X)),
    "Ceil": ((X,), {}, np.ceil(X)),
    "Floor": ((X,), {}, np.floor(X)),
    "Cos": ((X,), {}, np.cos(X)),
    "Sin": ((X,), {}, np.sin(X)),
    "Erf": ((X,), {}, np.vectorize(math.erf, "f")(X)),
    "Neg": ((X,), {}, -X),
    "Sign": ((X,), {}, np.sign(X)),
    "Sqrt": ((POSITIVE,), {}, POSITIVE**0.5),
    "Rsqrt": ((POSITIVE,), {}, POSITIVE**-0.5),
    "Reciprocal": ((X,), {}, 1 / X),
    "Exp": ((X,), {"base": -1.0, "scale": 1.0, "shift": 0.0}, np.exp(X)),
    "Exp to a base": ((X,), {"base": 2.0, "scale": 3.0, "shift": 1.0}, 2 ** (3 * X + 1)),
    "Log": ((POSITIVE,), {"base": 10.0}, np.log10(POSITIVE)),
    "Tanh of integers": ((LABELS,), {}, np.tanh(LABELS).astype("f")),
    "Muls": ((HALVES,), {"value": 0.5}, HALVES / 2),
    "Mul of sizes": ((SIZES, 2), {}, SIZES * 2),
    "Mul by an integer": ((X, 2), {}, X * 2),
    "Mul of halves by a number": ((HALVES / 1024, 1e5), {}, np.float16([97.625, 195.25, 293])),
    "Mul of truths": ((X > 0, Y > 0), {}, (X > 0) & (Y > 0)),
    "Add of truths": ((X > 0, Y > 0), {}, (X > 0) | (Y > 0)),
    "Add of two widths": ((HALVES, ROW[:3]), {}, HALVES + ROW[:3]),
    "Equal to a fraction": ((SIZES, 3.5), {}, SIZES == 3.5),
    "SelectV2 of a number": ((X > 0, 1, X), {}, np.where(X > 0, 1, X)),
    "Div": ((X, ROW), {}, X / ROW),
    "FloorDiv": ((SIGNED, [2, -2, 3]), {}, SIGNED // [2, -2, 3]),
    "FloorDiv of reals": ((X, 0.5), {}, X // 0.5),
    "FloorMod": ((SIGNED, [2, -2, 4]), {}, SIGNED % [2, -2, 4]),
    "Pow": ((POSITIVE, ROW), {}, POSITIVE**ROW),
    "Maximum": ((X, ROW), {}, np.maximum(X, ROW)),
    "Minimum": ((X, ROW), {}, np.minimum(X, ROW)),
    "Less": ((LABELS, 1), {}, LABELS < 1),
    "LessEqual": ((LABELS, 1), {}, LABELS <= 1),
    "Greater": ((LABELS, 1), {}, LABELS > 1),
    "NotEqual": ((LABELS, 1), {}, LABELS != 1),
    "LogicalNot": ((LABELS,), {}, LABELS == 0),
    "LogicalAnd": ((LABELS, [2, 0, 1]), {}, np.array([True, False, False])),
    "LogicalOr": ((X > 0, Y > 0), {}, (X > 0) | (Y > 0)),
    "AxpyV2": ((X, ROW, 3.0), {}, X + 3 * ROW),
    "Sxpy": ((X, ROW, 3.0), {}, X - 3 * ROW),
    "Addcmul": ((X, Y, ROW, 3.0), {}, X + 3 * Y * ROW),
    "Addcdiv": ((X, Y, ROW, 3.0), {}, X + 3 * Y / ROW),
    "Lerp": ((X, Y, 0.25), {}, 0.75 * X + 0.25 * Y),
    "ClipByValueV2": ((X, 0, ROW), {}, np.clip(X, 0, ROW)),
    "ZerosLike": ((X,), {}, np.zeros_like(X)),
    "Triu": ((X,), {"diagonal": 1}, np.triu(X, 1)),
    "Swish": ((X,), {"scale": 2.0}, X / (1 + np.exp(-2 * X))),
    "LeakyRelu": ((X,), {"negative_slope": 0.25}, np.maximum(X, X / 4)),
    "LeakyReluGrad": ((Y, X), {"negative_slope": 0.25}, np.where(X > 0, Y, Y / 4)),
    "HardtanhGrad": ((X, Y), {"min_val": 0.0, "max_val": 1.0}, Y * (X > 0) * (X < 1)),
    "HardSigmoid": ((STEEP,), {}, np.clip(STEEP / 6 + 0.5, 0, 1)),
    "HardSigmoidGrad": ((Y, STEEP), {}, Y / 6 * (np.abs(STEEP) < 3)),
    "HardSwish": ((STEEP,), {}, STEEP * np.clip(STEEP / 6 + 0.5, 0, 1)),
    "HardSwishGrad": ((ROW, [-4.0, -1.5, 0.0, 4.0]), {}, ROW * np.float32([0, 0, 0.5, 1])),
    "ReduceMax": ((X, [-1]), {"keep_dims": True}, X.max(1, keepdims=True)),
    "ReduceAny": ((X > 0.5, [0]), {}, (X > 0.5).any(0)),
    "ReduceAll": ((X < 0.5, [0]), {}, (X < 0.5).all(0)),
    "ReduceMeanWithCast": ((SIZES, [0]), {"dtype": DT_FLOAT}, np.float32(5.5)),
    "ArgMaxV2": ((X, -1), {"dtype": DT_INT64}, X.argmax(1)),
    "ArgMaxWithValue": ((X,), {"dimension": 0}, X.argmax(0).astype("i"), X.max(0)),
    "Cumsum": ((X, 1), {"reverse": True}, X[:, ::-1].cumsum(1)[:, ::-1]),
    "SoftmaxV2 of a scalar": ((SCALAR,), {"axes": [0]}, np.float32(1)),
    "SoftmaxGrad of a scalar": ((SCALAR, 2.0), {"axes": [-1]}, np.float32(-1.5)),
    "LogSoftmaxGrad of a scalar": ((SCALAR, 0.0), {"axis": [0]}, np.float32(0)),
    "GatherV2 of a scalar": ((SCALAR, [0], 0), {}, SCALAR),
    "GatherElements of a scalar": ((SCALAR, [0, 0]), {"dim": 0}, np.float32([1.5, 1.5])),
    "ScatterElements into a scalar": ((SCALAR, 0, 2.0), {"reduction": "add"}, SCALAR + 2),
    "ScatterElements with spare updates": ((X, PLACES, Y), {"axis": 1}, SCATTERED),
    "IndexByTensor of adjacent axes": (
        (CUBE, PLACES, [-1, 2]),
        {"indices_mask": [0, 1, 1]},
        CUBE[:, PLACES, [-1, 2]],
    ),
    "IndexByTensor of axes apart": (
        (CUBE[None], [2, 0], PLACES),
        {"indices_mask": [0, 1, 0, 1]},
        CUBE[None][:, [2, 0], :, PLACES],
    ),
    "EmbeddingDenseGrad by frequency": (
        (X, [2, 0, 2]),
        {"num_weights": 3, "scale_grad_by_freq": True},
        np.stack([X[1], 0 * ROW, (X[0] + X[2]) / 2]),
    ),
    "Squeeze": ((X[None, :, None],), {"axis": [-2]}, X[None]),
    "Unpack": ((X,), {"axis": 0, "num": 3}, *X),
    "Expand": ((ROW, [3, 1]), {}, np.tile(ROW, (3, 1))),
    "Tile": ((X, [2, 1, 3]), {}, np.tile(X, (2, 1, 3))),
    "PadV3": ((X, [1, 0, -1, 2], 7), {}, np.pad(X[:, 1:], [(1, 0), (0, 2)], constant_values=7)),
    "ConcatV2 with an empty vector": ((X, ROW[:0], Y, 1), {"N": 3}, np.hstack([X, Y])),
    "Range of fractions": ((np.float32(0), 1, 0.04), {}, np.arange(25, dtype="f") / 25),
    "BNInferGrad": ((X, ROW, POSITIVE[0]), {"epsilon": 0.5}, X * ROW / (POSITIVE[0] + 0.5) ** 0.5),
    "BNInferGrad without epsilon": ((X, ROW, 0 * ROW), {}, 100 * X * ROW),
    "BNTrainingUpdateGrad without epsilon": (
        (X, Y, 0 * ROW, 0 * ROW),
        {},
        100 * (X * Y).sum(0),
        X.sum(0),
    ),
    "BNTrainingReduceGrad without epsilon": (
        (X, Y, 0 * ROW, 0 * ROW, ROW, 0 * ROW, 0 * ROW),
        {},
        100 * X * ROW,
    ),
    "AddN of halves": ((np.float16([2048]), *[np.float16([1])] * 4), {"N": 5}, np.float16([2052])),
    "ApplyAdam of halves": (
        (np.float16([1]), *np.float16([[0], [0]]), 0.9, 0.999, 0.5, 0.9, 0.999, 1e-8, [1e-4]),
        {},
        np.float16([0.5015]),
    ),
    "Equal of halves and a number": ((np.float16([0.1, 1]), 0.1), {}, np.array([True, False])),
    "FloorDiv at the least integer": (
        (np.int32([-(2**31)]), np.int32(3)),
        {},
        np.int32([-715827883]),
    ),
    "Lerp at its end": ((np.float32([1e8]), [1.0], 1.0), {}, np.float32([1])),
    "ReduceAll of numbers": ((np.int32([[-1, 0], [-1, 2]]), [1]), {}, np.array([False, True])),
    "ReduceSum of bools": ((np.ones(256, bool), [0]), {}, np.bool_(True)),
    "MaxPoolWithArgmaxV1 with its indices": (
        (np.float32([[[[150, 1, 2, 3], [4, 5, 9, 7]], [[1, np.nan, 3, 3], [4, 5, 3, 0]]]] * 2),),
        POOL,
        np.float32([[[[150, 9]], [[np.nan, 3]]]] * 2),
        np.int32([[[[0, 6]], [[1, 2]]]] * 2),
    ),
    "MaxPoolWithArgmaxV1 of one image": ((IMAGE,), POOL, BLOCKS.max((2, 4))),
    "MaxPoolGradWithArgmaxV1 of one image": (
        (IMAGE, BLOCKS.max((2, 4))),
        POOL,
        (BLOCKS * PEAKS).reshape(IMAGE.shape),
    ),
    "AvgPoolV2": ((IMAGE[None],), AVERAGE, BLOCKS.mean((2, 4))[None]),
    "AvgPoolV2 of padding": (
        (np.float32([[[2, 4, 6, 8]]]),),
        EDGES | {"exclusive": False},
        np.float32([[[1, 5, 8]]]),
    ),
    "AvgPoolV2 without padding": (
        (np.float32([[[2, 4, 6, 8]]]),),
        EDGES,
        np.float32([[[2, 5, 8]]]),
    ),
    "Conv2DTranspose": (
        (np.array([1, 1, 6, 8]), X[None, None], Y[None, None, :2, :2], [1.0]),
        {"strides": [1, 1, 2, 2], "output_padding": [0] * 4, "data_format": "NCHW"},
        np.kron(X, Y[:2, :2])[None, None] + 1,
    ),
}


@pytest.mark.parametrize("case", OPS)
def test_an_op_follows_its_formula(build, case):
    inputs, attributes, *expected = OPS[case]
    g = Graph()
    first = np.asarray(inputs[0])
    x = g.data("x", first.shape, first.dtype)
    y = g.op(case.split()[0], x, *inputs[1:], outputs=len(expected), **attributes)
    g.returns(*(port(y, i) for i in range(len(expected))))
    assert_outputs(list(build(g).run({"x": first}).values()), expected)


@pytest.mark.parametrize("declared", [[1, 2, 4, 6], [-1] * 4])
def test_an_average_pool_shares_its_gradient(build, declared):
    g = Graph()
    x = g.data("x", declared)
    dx = g.op("AvgPoolV2Grad", g.op("Shape", x), g.op("AvgPoolV2", x, **AVERAGE), **AVERAGE)
    shares = BLOCKS.mean((2, 4)).repeat(2, 1).repeat(2, 2) / 4
    assert_outputs(list(build(g.returns(dx)).run({"x": IMAGE[None]}).values()), [shares[None]])


def test_tensorflows_layouts_give_what_nchw_gives(build):
    x, w, dy = floats(2, 4, 7, 6), floats(6, 2, 3, 2), floats(2, 6, 4, 7)

    def run(image, filter, image_axes, filter_axes):
        g = Graph()
        a, b, c = x.transpose(image_axes), w.transpose(filter_axes), dy.transpose(image_axes)
        strides = [[1, 1, 2, 1][axis] for axis in image_axes]
        window = {"data_format": image, "strides": strides, "pads": [1, 2, 0, 2], "groups": 2}
        y = g.op("Conv2D", a, b, layouts=[image, filter], **window)
        dx = g.op("Conv2DBackpropInput", list(a.shape), b, c, layouts=["ND", filter], **window)
        dw = g.op("Conv2DBackpropFilter", a, list(b.shape), c, **window)
        outputs = build(g.returns(y, dx, dw)).run().values()
        layouts = (image_axes, image_axes, filter_axes)
        return [v.transpose(np.argsort(axes)) for v, axes in zip(outputs, layouts, strict=True)]

    y, dx, dw = plain = run("NCHW", "NCHW", (0, 1, 2, 3), (0, 1, 2, 3))
    assert_outputs(run("NHWC", "HWCN", (0, 2, 3, 1), (2, 3, 1, 0)), plain)
    assert_allclose([(dx * x).sum(), (dw * w).sum()], (y * dy).sum(), rtol=1e-4)


def test_a_batch_norms_variance_survives_a_large_mean(build):
    g = Graph()
    x = g.data("x", [3, 4])
    sums = g.op("BNTrainingReduce", x, outputs=2)
    update = g.op("BNTrainingUpdate", x, sums, port(sums, 1), *[ROW] * 4, outputs=5)
    outputs = build(g.returns(port(update, 4))).run({"x": X + 1e4})
    assert_outputs(list(outputs.values()), [(X + 1e4).var(0, "d").astype("f")])


@pytest.mark.parametrize("op", ["NLLLoss", "SparseSoftmaxCrossEntropyWithLogits"])
def test_a_negative_label_fails_the_run(build, op):
    g = Graph()
    graph = build(g.returns(g.op(op, X, g.data("labels", [3], "int64"))))
    with pytest.raises(ged.OutOfRangeError, match="index"):
        graph.run({"labels": np.array([0, -1, 2])})


def test_a_large_average_pool_shares_its_gradient(build):
    g = Graph()
    dy, wanted = floats(1, 2, 2, 3), np.zeros((1, 2, 13, 17), "f")
    for row, column in np.ndindex(2, 3):
        part = wanted[..., 3 * row : 3 * row + 9, 2 * column : 2 * column + 12]
        part += dy[..., row, column, None, None] / 108
    window = {"ksize": [1, 1, 9, 12], "strides": [1, 1, 3, 2], "pads": [1, 0, 0, 1]}
    shape = [1, 2, 12, 16]
    dx = g.op("AvgPoolV2Grad", shape, g.data("dy", dy.shape), exclusive=False, **window)
    assert_outputs(list(build(g.returns(dx)).run({"dy": dy}).values()), [wanted[..., 1:, :16]])


def test_a_gradient_checks_its_labels(build):
    g = Graph()
    dx = g.op("NLLLossGrad", X, 1.0, g.data("labels", [3], "int64"), reduction="sum")
    with pytest.raises(ged.OutOfRangeError, match="index 4"):
        build(g.returns(dx)).run({"labels": np.array([0, 4, 2])})


def test_a_real_division_of_integers_warns(build):
    g = Graph()
    with pytest.warns(ged.BuildWarning, match="RealDiv of two integers"):
        build(g.returns(g.op("RealDiv", g.data("x", [1], "int32"), 2)))


def test_layer_norm_is_one_kernel(build):
    g = Graph()
    graph = build(g.returns(g.op("LayerNormV4", g.data("x", [3, 4]), [4], ROW, Y[0], outputs=3)))
    (program,) = (each for each in graph.plan().programs if each.role == plan_pb2.ROLE_STEP)
    assert [step.op for task in program.tasks for step in task.steps] == ["LayerNorm"]
    normal = (X - X.mean(1, keepdims=True)) / np.sqrt(X.var(1, keepdims=True) + 1e-5)
    assert_outputs(list(graph.run({"x": X}).values()), [normal * ROW + Y[0]])
