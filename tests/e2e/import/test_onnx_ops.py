"""Single operators beside ONNX Runtime: what ONNX's node tests leave out, and the differences
between opsets. Each also runs with open extents, and with its operands given by the run."""

import copy
import itertools
from dataclasses import dataclass

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from onnx_models import Runner, assert_same, floats, ints, make_model, reference


@dataclass
class Known:
    """An operand that is an initializer."""

    array: np.ndarray


def known(*values):
    return Known(ints(*values))


def scalar(value, dtype=np.float32):
    return Known(np.array(value, dtype))


def scales(*values):
    return Known(np.array(values, np.float32))


def weight(*shape):
    return Known(floats(*shape))


def case(op, opset, *operands, outputs=1, **attributes):
    """An operand is an array (an input), Known, or None (left out)."""
    names = ["" if operand is None else f"x{i}" for i, operand in enumerate(operands)]
    named = list(zip(names, operands, strict=True))
    inputs = {name: x for name, x in named if isinstance(x, np.ndarray)}
    constants = {name: x.array for name, x in named if isinstance(x, Known)}
    results = [f"y{i}" for i in range(outputs)]
    node = helper.make_node(op, names, results, **attributes)
    label = "-".join([op, str(opset), *(f"{key}={value}" for key, value in attributes.items())])
    model = make_model([node], inputs, results, constants, opset)
    return pytest.param(model, inputs, id=label[:100])


X = floats(2, 3, 4)
IMAGE = floats(2, 4, 7, 6)
HALF = floats(2, 4, 7, 6, dtype=np.float16)
END = np.iinfo(np.int64).max


def version_cases():
    for op in ("Softmax", "LogSoftmax", "Hardmax"):
        for opset in (9, 11, 13):
            yield case(op, opset, X)
            yield case(op, opset, X, axis=0)
    yield case("Clip", 9, X, min=-0.5)
    yield case("Clip", 13, X, None, scalar(0.5))
    yield case("Clip", 13, X, scalar(1), scalar(-1))
    yield case("Slice", 9, X, starts=[1, -3], ends=[9, -1], axes=[0, 2])
    yield case("Slice", 13, X, known(-1, END), known(-END - 1, 0), known(2, -2), known(-1, -2))
    yield case("Slice", 13, X, known(2), known(1), known(1))
    yield case("Slice", 13, X, known(-2), known(END), known(2), known(-1))
    yield case("Resize", 13, IMAGE, None, scales(1, 1, 1.1, 1), mode="linear")
    yield case("Pad", 9, X, pads=[0, 1, 2, 1, 0, 0], value=3.0)
    yield case("Split", 11, X, outputs=2, axis=-1, split=[1, 3])
    yield case("Split", 13, X, known(0, 3), outputs=2, axis=1)
    yield case("Split", 18, floats(7), outputs=3, num_outputs=3)
    yield case("Squeeze", 11, floats(1, 3, 1), axes=[-1])
    yield case("Squeeze", 13, floats(1, 3, 1))
    yield case("Unsqueeze", 11, X, axes=[-1, 0])
    yield case("TopK", 9, X, outputs=2, k=2)
    yield case("TopK", 11, X, known(2), outputs=2, axis=1, largest=0)
    yield case("Reshape", 14, floats(0, 3), known(3, 0), allowzero=1)
    yield case("Reshape", 13, X, known(0, -1, 2))
    yield case("Shape", 15, X, start=-9, end=-1)
    yield case("Upsample", 9, IMAGE, scales(1, 1, 2, 1.5), mode="linear")
    yield case("Resize", 10, IMAGE, scales(1, 1, 0.6, 2.5))
    yield case("Resize", 11, IMAGE, scales(), scales(), known(2, 4, 9, 3))
    yield case("Scatter", 9, X, ints([[1, 0]]), floats(1, 1, 2), axis=2)
    for name in ["L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]:
        yield case(f"Reduce{name}", 11, X, axes=[-1, 0], keepdims=0)
        yield case(f"Reduce{name}", 18, X, known(1))
        if name != "Mean":  # The mean of nothing is not defined.
            yield case(f"Reduce{name}", 18, floats(2, 0, 3), known(1))
    yield case("ReduceSum", 18, X, noop_with_empty_axes=1)
    yield case("ReduceMax", 20, X > 1, known(2), keepdims=0)


def window_cases():
    for mode in ("SAME_UPPER", "SAME_LOWER", "VALID"):
        window = {"auto_pad": mode, "strides": [2, 3]}
        yield case("Conv", 11, IMAGE, weight(6, 2, 4, 2), weight(6), group=2, **window)
        yield case("ConvTranspose", 11, IMAGE, weight(4, 3, 3, 4), weight(3), **window)
        yield case("MaxPool", 12, IMAGE, kernel_shape=[2, 4], **window)
        yield case("AveragePool", 11, IMAGE, kernel_shape=[4, 4], count_include_pad=1, **window)
    yield case("Conv", 22, X, floats(5, 3, 2), dilations=[2], pads=[0, 3])
    yield case("Conv", 11, floats(1, 2, 4, 5, 3), weight(3, 2, 2, 3, 1), pads=[1, 0, 0, 0, 1, 2])
    yield case("ConvTranspose", 11, X, weight(3, 2, 3), group=3, strides=[3], output_padding=[2])
    yield case(
        "ConvTranspose", 11, IMAGE, weight(4, 1, 3, 3), strides=[2, 2], output_shape=[14, 12]
    )
    for ceil, kernel, stride, pad in itertools.product((0, 1), (2, 3), (2, 3), (0, 1)):
        window = {"ceil_mode": ceil, "kernel_shape": [kernel] * 2, "strides": [stride] * 2}
        window["pads"] = [pad] * 4
        yield case("MaxPool", 22, IMAGE.round(), outputs=2, **window)
        yield case("AveragePool", 22, IMAGE, **window)
        yield case("AveragePool", 22, IMAGE, count_include_pad=1, **window)
    yield case("AveragePool", 19, X, kernel_shape=[2], dilations=[2], pads=[1, 1])
    yield case("LpPool", 18, IMAGE, kernel_shape=[3, 2], p=3, pads=[1, 0, 1, 1])
    spacing = {"strides": [2, 3], "pads": [1, 0, 0, 1], "dilations": [2, 1]}
    yield case("Col2Im", 18, floats(2, 12, 6), known(7, 7), known(2, 3), **spacing)
    pooled = [floats(1, 1, 2), ints([[1, 4]]), known(1, 1, 5)]
    yield case("MaxUnpool", 22, *pooled, kernel_shape=[2], strides=[2])
    yield case("GlobalLpPool", 18, IMAGE, p=3)


def resize_cases():
    transforms = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners"]
    for transform in [*transforms, "asymmetric"]:
        how = {"coordinate_transformation_mode": transform}
        for mode in ("nearest", "linear", "cubic"):
            yield case("Resize", 19, IMAGE, None, scales(1, 1, 1.7, 0.6), mode=mode, **how)
            yield case("Resize", 19, IMAGE, None, None, known(2, 4, 1, 12), mode=mode, **how)
    for rounding in ("round_prefer_ceil", "floor", "ceil"):
        yield case("Resize", 13, IMAGE, None, scales(1, 1, 2, 0.5), nearest_mode=rounding)
    for mode in ("linear", "cubic"):
        yield case("Resize", 18, IMAGE, None, None, known(2, 4, 3, 2), mode=mode, antialias=1)
        yield case("Resize", 18, IMAGE, None, scales(1, 1, 1.1, 0.5), mode=mode, antialias=1)
    for policy in ("not_larger", "not_smaller"):
        how = {"axes": [3, 2], "keep_aspect_ratio_policy": policy}
        yield case("Resize", 18, IMAGE, None, None, known(9, 4), **how)
    for mode, padding, align in itertools.product(
        ("linear", "nearest", "cubic"), ("zeros", "border", "reflection"), (0, 1)
    ):
        how = {"mode": mode, "padding_mode": padding, "align_corners": align}
        yield case("GridSample", 20, IMAGE, floats(2, 3, 5, 2), **how)
    yield case("AffineGrid", 20, floats(2, 2, 3), known(2, 1, 4, 5))
    yield case("AffineGrid", 20, floats(1, 3, 4), known(1, 1, 2, 3, 4), align_corners=1)
    yield case("GridSample", 20, floats(1, 2, 3, 4, 5), floats(1, 2, 2, 3, 3))


def movement_cases():
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield case("Pad", 19, IMAGE, known(0, 0, 2, 1, 0, 1, 3, 0), mode=mode)
        yield case("Pad", 19, IMAGE, known(-1, 2, 1, -2), None, known(-1, 2), mode=mode)
    yield case("Pad", 19, X, known(9, 6), None, known(2), mode="wrap")
    for indices in ([2, 1, 0], [1, 1], [0, -1], [0, 2, 1], [[0], [1]], [], -2):
        yield case("Gather", 13, X, Known(np.array(indices, np.int64)), axis=1)
    yield case("Tile", 13, X, known(2, 1, 3))
    yield case("Tile", 13, X, known(1, 0, 2))
    yield case("Tile", 13, floats(*[2] * 7), known(*[2] * 7))
    yield case("Expand", 13, floats(3, 1), known(2, 1, 4))
    yield case("Concat", 13, X, floats(2, 0, 4), X, axis=-2)
    yield case("ScatterND", 18, X, ints([1], [1]), floats(2, 3, 4), reduction="max")
    yield case("OneHot", 11, ints(0, -1, 7), scalar(3, np.int64), scales(-1, 2), axis=0)
    yield case("Trilu", 14, X, scalar(-1, np.int64), upper=0)
    yield case("CumSum", 14, X, scalar(-2, np.int32), exclusive=1, reverse=1)
    yield case("Range", 11, *(scalar(v, np.int64) for v in (5, -4, -3)))
    yield case("Range", 11, *(scalar(v) for v in (1, 0, 0.5)))
    yield case("CenterCropPad", 18, X, known(6, 1), axes=[1, 2])


def product_cases():
    for a, b in [((4,), (4,)), ((4,), (2, 4, 3)), ((2, 3, 4), (4,)), ((2, 1, 3, 4), (5, 4, 2))]:
        yield case("MatMul", 13, floats(*a), floats(*b))
    yield case("MatMul", 13, floats(2, 0), floats(0, 3))
    yield case("Gemm", 9, floats(4, 3), weight(5, 4), weight(3, 1), transA=1, transB=1, beta=0.5)
    for equation, *shapes in [
        ("bhid,bhjd->bhij", (2, 3, 4, 5), (2, 3, 6, 5)),
        ("...ij,...jk", (2, 1, 3, 4), (1, 5, 4, 2)),
        ("ij,jk,kl->li", (2, 3), (3, 4), (4, 5)),
        ("i , j -> j i", (3,), (4,)),
        ("iji->j", (3, 2, 3)),
        ("ba", (2, 3)),
        ("abc,cd->a", (2, 3, 4), (4, 5)),
        ("ij,ij->ij", (1, 3), (2, 3)),
    ]:
        yield case("Einsum", 12, *(floats(*shape) for shape in shapes), equation=equation)


def norm_cases():
    channels = [weight(4), Known(floats(4) + 1)]
    statistics = [Known(floats(4) / 2), Known(floats(4) ** 2 + 1)]
    yield case("BatchNormalization", 9, IMAGE, *channels, *statistics, epsilon=0.1)
    yield case("BatchNormalization", 15, floats(3, 4), *channels, *statistics)
    yield case("InstanceNormalization", 22, IMAGE, *channels)
    yield case("GroupNormalization", 21, IMAGE, *channels, num_groups=2)
    yield case("LayerNormalization", 17, IMAGE, weight(7, 6), axis=2)
    yield case("LayerNormalization", 17, X, *channels, outputs=3)
    yield case("RMSNormalization", 23, X, weight(3, 4), axis=1)
    yield case("LpNormalization", 22, X * (X > 0.5), p=1)
    yield case("LRN", 13, IMAGE, size=3, alpha=0.5)


def type_cases():
    for op in ("HardSwish", "Mish", "Elu", "Softsign", "Gelu"):
        yield case(op, 22, HALF)
    yield case("LeakyRelu", 16, X, alpha=-2.0)
    yield case("ReduceL2", 18, HALF * 100)
    yield case("Pow", 15, X, ints(2, 3, 0, 1))
    yield case("Pow", 15, ints(4, 9), np.array(0.5, np.float32))
    yield case("Mod", 13, ints(-7, 7, 6), ints(3, -3, 3))
    yield case("CastLike", 19, X * 9, known(1))
    yield case("Cast", 21, X.round(), to=TensorProto.BOOL)
    yield case("BitwiseXor", 18, ints(5, -1), ints(3))
    codes = (IMAGE * 40).astype(np.int8)
    yield case("QuantizeLinear", 13, IMAGE, scales(0.01, 0.1, 1, 2), Known(codes[0, :, 0, 0]))
    yield case("DequantizeLinear", 21, codes, weight(2, 4, 3, 6), axis=2, block_size=3)


def sequence_model_cases():
    q, k, v = floats(2, 4, 3, 8), floats(2, 2, 5, 8), floats(2, 2, 5, 6)
    yield case("Attention", 23, q, k, v, floats(3, 5) > -1, scale=0.2)
    yield case("Attention", 23, q, k, v, is_causal=1, softcap=2.0)
    past = [floats(2, 2, 1, 8), floats(2, 2, 1, 6)]
    yield case("Attention", 23, q, k, v, floats(2, 1, 3, 6), *past, outputs=3)
    flat = [floats(2, 3, 32), floats(2, 5, 16), floats(2, 5, 12)]
    yield case("Attention", 23, *flat, q_num_heads=4, kv_num_heads=2)
    tables = [floats(9, 2), floats(9, 2) + 1, ints([0, 4, 8], [1, 1, 2])]
    for interleaved in (0, 1):
        how = {"interleaved": interleaved, "rotary_embedding_dim": 4}
        yield case("RotaryEmbedding", 23, q, *tables, **how)
    lengths = np.array([5, 2, 3], np.int32)
    for op, gates, outputs, extra in [
        ("RNN", 1, 2, {"activations": ["Relu", "Tanh"]}),
        ("GRU", 3, 2, {}),
        ("GRU", 3, 2, {"linear_before_reset": 1}),
        ("LSTM", 4, 3, {}),
        ("LSTM", 4, 3, {"clip": 0.7}),
    ]:
        layer = [weight(2, gates * 6, 4), weight(2, gates * 6, 6), weight(2, gates * 12)]
        how = {"outputs": outputs, "hidden_size": 6, "direction": "bidirectional", **extra}
        yield case(op, 14, floats(5, 3, 4), *layer, lengths, floats(2, 3, 6), **how)


def signal_cases():
    yield case("DFT", 17, floats(2, 7, 3, 1), onesided=1)
    for length in (4, 9):
        operands = [floats(2, 6, 3, 2), scalar(length, np.int64), scalar(1, np.int64)]
        yield case("DFT", 20, *operands, inverse=1)
    yield case("STFT", 17, floats(2, 50, 1), scalar(7, np.int64), weight(12))
    yield case("HannWindow", 17, scalar(9, np.int64), periodic=0)


def detection_cases():
    boxes, scores = np.abs(floats(2, 150, 4)) + floats(2, 150, 1), floats(2, 3, 150)
    for most, centers in itertools.product((0, 7, END), (0, 1)):
        limits = known(most), scales(0.3), scales(0.4)
        yield case("NonMaxSuppression", 11, boxes, scores, *limits, center_point_box=centers)
    yield case("NonMaxSuppression", 11, boxes, np.round(scores), known(20))
    yield case("NonMaxSuppression", 11, boxes, scores, known(20), None, scales(9))
    regions = np.array([[0, 0, 9, 11], [-7, -5, 4, 3], [3, 2, 3, 2], [5, 1, 30, 25]], np.float32)
    for opset, ratio, mode in itertools.product((10, 16), (0, 2), ("avg", "max")):
        how = {"output_height": 3, "output_width": 2, "sampling_ratio": ratio, "mode": mode}
        yield case("RoiAlign", opset, IMAGE, regions, ints(1, 0, 0, 1), spatial_scale=0.5, **how)


def sorting_cases():
    repeated = np.round(floats(9, 2, 2) / 2)
    for in_order, how in itertools.product((0, 1), ({}, {"axis": 0}, {"axis": -1})):
        yield case("Unique", 11, repeated + 0, outputs=4, sorted=in_order, **how)
    yield case("Det", 11, floats(2, 3, 5, 5))
    yield case("Det", 11, np.array([[[0, 1], [1, 0]], [[0, 2], [0, 3]], [[1, 2], [2, 4]]], "f"))


def quantized_cases():
    def bytes_of(*shape, dtype=np.uint8):
        return (floats(*shape) * 40).astype(np.int64).astype(dtype)

    image, zero = bytes_of(2, 4, 7, 6), scalar(120, np.uint8)
    yield case("ConvInteger", 10, image, Known(bytes_of(6, 2, 3, 2)), zero, zero, group=2)
    large = 255 - bytes_of(5, 700) % 4  # Its sums are past what float32 holds exactly.
    yield case("MatMulInteger", 10, large, Known(large.T.copy()), scalar(1, np.uint8))
    x = image, scalar(0.02), zero
    w = Known(bytes_of(3, 4, 3, 3, dtype=np.int8)), scales(0.01, 0.02, 0.03), scalar(0, np.int8)
    y = scalar(0.7), zero
    yield case("QLinearConv", 10, *x, *w, *y, Known(np.int32([900, -70, 3])), pads=[1, 0, 1, 2])
    yield case("QLinearMatMul", 10, *x, Known(bytes_of(6, 3)), scalar(0.03), zero, *y)


def sampling_cases():
    offsets, mask = floats(2, 24, 4, 5), floats(2, 12, 4, 5)
    how = {"group": 2, "offset_group": 2, "strides": [2, 1], "pads": [1, 0, 1, 0]}
    yield case("DeformConv", 19, IMAGE, weight(6, 2, 3, 2), offsets, weight(6), mask, **how)
    yield case("MaxPool", 12, IMAGE, outputs=2, kernel_shape=[3, 2], storage_order=1)
    for mode in ("nearest", "linear"):
        yield case("Resize", 13, IMAGE, None, scales(1, 1, 3, 2), mode=mode)
    yield case("DFT", 20, floats(2, 5, 2), None, scalar(1, np.int64), inverse=1, onesided=1)
    sizes = [scalar(value, np.int64) for value in (20, 256, 16000)]
    yield case("MelWeightMatrix", 17, *sizes, scalar(30), scalar(7600))


FAMILIES = [
    detection_cases,
    sorting_cases,
    quantized_cases,
    sampling_cases,
    signal_cases,
    version_cases,
    window_cases,
    resize_cases,
    movement_cases,
    product_cases,
    norm_cases,
    type_cases,
    sequence_model_cases,
]


CASES = [each for family in FAMILIES for each in family()]


@pytest.mark.parametrize(("model", "inputs"), CASES)
def test_matches_onnx_runtime(gectl, tmp_path, model, inputs):
    Runner(gectl, tmp_path).check(model, inputs)


def with_open_extents(model, inputs):
    """A convolution's kernel, and the rank that a Squeeze without axes leaves, must be known."""
    (node,) = model.graph.node
    must_be_known = {"Conv": node.input[1:2], "Squeeze": [] if node.input[1:] else node.input}
    for value in model.graph.input:
        if value.name in must_be_known.get(node.op_type, ()):
            continue
        for dim in value.type.tensor_type.shape.dim:
            dim.dim_param = "?"
    return inputs


def with_operands_from_the_run(model, inputs):
    given = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    for tensor in model.graph.initializer:
        info = helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        model.graph.input.append(info)
    model.graph.ClearField("initializer")
    return inputs | given


@pytest.mark.parametrize("change", [with_open_extents, with_operands_from_the_run])
@pytest.mark.parametrize(("model", "inputs"), CASES)
def test_matches_with_less_known(package_session, model, inputs, change):
    expected, model = reference(model, inputs), copy.deepcopy(model)
    inputs = change(model, inputs)
    with package_session.build(model.SerializeToString()) as graph:
        assert_same(list(graph.run(inputs).values()), expected)
