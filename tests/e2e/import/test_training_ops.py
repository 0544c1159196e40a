"""The operators of docs/training-ops.md, through the daemon, against PyTorch's autograd in f64."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto, helper

from api import node, random, refused

torch = pytest.importorskip("torch")
F = torch.nn.functional

TYPES = {np.float32: 2e-5, np.float64: 1e-6}  # Attributes such as epsilon are f32.
graph_ids = itertools.count()


def onnx_model(nodes, inputs, outputs):
    infos = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ged", 1)]
    return helper.make_model(helper.make_graph(nodes, "test", infos, results), opset_imports=opsets)


@pytest.fixture
def run(session):
    """Runs one operator on arrays, and returns `results` outputs. In float64, extents are open."""

    def run_op(op, *arrays, results=1, **attributes):
        inputs = {f"x{i}": np.asarray(array) for i, array in enumerate(arrays)}
        outputs = [f"y{i}" for i in range(results)]
        only = helper.make_node(op, inputs, outputs, "it", domain="ged", **attributes)
        graph = f"g{next(graph_ids)}"
        model = onnx_model([only], inputs, outputs)
        for value in model.graph.input if arrays and inputs["x0"].dtype == np.float64 else ():
            is_filter = (op, value.name) == ("ConvBackwardInput", "x1")
            for dim in () if is_filter else value.type.tensor_type.shape.dim:
                dim.dim_param = "?"
        session.add(model, graph)
        values = session.run(inputs, graph)
        return values if results > 1 else values[0]

    return run_op


@pytest.fixture(params=TYPES)
def dtype(request):
    return request.param


def differentiate(function, *arrays):
    """The function's value, a random gradient of that, and the gradients of the arguments."""
    leaves = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in arrays]
    y = function(*leaves)
    dy = random(*y.shape, seed=9).astype(arrays[0].dtype)
    gradients = torch.autograd.grad(y, leaves, torch.tensor(dy, dtype=torch.float64))
    return y.detach().numpy(), dy, *(gradient.numpy() for gradient in gradients)


def assert_close(actual, expected, dtype, tolerance=None):
    assert (actual.dtype, actual.shape) == (dtype, expected.shape)
    bound = (tolerance or TYPES[dtype]) * np.abs(expected).max()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=bound)


@pytest.mark.parametrize(
    ("image", "kernel", "stride", "pad", "dilation", "group"),
    [
        ((2, 16, 9, 9), (32, 16, 3, 3), 1, 1, 1, 1),
        ((2, 16, 8, 8), (32, 16, 3, 3), 2, 1, 1, 1),
        ((2, 16, 8, 8), (32, 16, 1, 1), 2, 0, 1, 1),
        ((3, 32, 5, 4), (16, 32, 1, 1), 1, 0, 1, 1),
        ((2, 3, 16, 17), (20, 3, 7, 7), 2, 3, 1, 1),
        ((3, 64, 7, 7), (64, 64, 3, 3), 1, 1, 1, 1),
        ((3, 32, 21, 16), (96, 32, 3, 3), 1, 0, 1, 1),
        ((2, 32, 2, 2), (32, 32, 3, 3), 1, 1, 1, 1),
        ((2, 32, 1, 1), (32, 32, 3, 3), 2, 1, 1, 1),
        ((2, 6, 9, 11), (4, 3, 2, 3), 3, 1, 2, 2),
        ((2, 24, 7, 7), (24, 1, 3, 3), 2, 1, 1, 24),
        ((2, 4, 5, 5), (3, 4, 1, 1), 1, 2, 1, 1),
        ((2, 5, 20), (7, 5, 4), 2, 0, 1, 1),
        ((1, 2, 5, 6, 7), (3, 2, 3, 2, 3), 2, 1, 1, 1),
    ],
)
def test_convolution(run, dtype, image, kernel, stride, pad, dilation, group):
    axes = len(image) - 2
    x, w = random(*image).astype(dtype), random(*kernel, seed=1).astype(dtype)
    conv = getattr(F, f"conv{axes}d")
    _, dy, dx, dw = differentiate(lambda x, w: conv(x, w, None, stride, pad, dilation, group), x, w)
    window = {"strides": [stride] * axes, "pads": [pad] * 2 * axes, "dilations": [dilation] * axes}
    window["group"] = group
    assert_close(run("ConvBackwardInput", dy, w, input_shape=image, **window), dx, dtype)
    assert_close(run("ConvBackwardInput", dy, w, x, **window), dx, dtype)
    assert_close(run("ConvBackwardFilter", dy, x, filter_shape=kernel, **window), dw, dtype)


POOLS = [
    ((2, 150, 9, 8), 3, 2, 1, False),
    ((2, 5, 7, 7), 2, 2, 0, False),
    ((1, 3, 8, 9), 3, 2, 1, True),
    ((3, 1, 11), 4, 3, 0, True),
    ((1, 2, 5, 6, 4), 2, 1, 1, False),
]


def pool_window(image, kernel, stride, pad, ceil):
    axes = len(image) - 2
    window = {"kernel_shape": [kernel] * axes, "strides": [stride] * axes}
    return axes, window | {"pads": [pad] * 2 * axes, "ceil_mode": int(ceil)}


@pytest.mark.parametrize("dilation", [1, 2])
@pytest.mark.parametrize("case", POOLS)
def test_max_pool_gives_ties_to_the_first(run, dtype, case, dilation):
    image, kernel, stride, pad, ceil = case
    axes, window = pool_window(*case)
    x = random(*image).round().astype(dtype)
    pool = getattr(F, f"max_pool{axes}d")
    _, dy, dx = differentiate(lambda x: pool(x, kernel, stride, pad, dilation, ceil), x)
    assert_close(run("MaxPoolBackward", dy, x, dilations=[dilation] * axes, **window), dx, dtype)


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("case", POOLS)
def test_average_pool(run, dtype, case, padded):
    axes, window = pool_window(*case)
    pool = getattr(F, f"avg_pool{axes}d")
    _, dy, dx = differentiate(lambda x: pool(x, *case[1:], padded), random(*case[0]).astype(dtype))
    window |= {"input_shape": case[0], "count_include_pad": int(padded)}
    assert_close(run("AveragePoolBackward", dy, **window), dx, dtype)


@pytest.mark.parametrize("shape", [(300, 600), (4, 5, 30), (3, 20, 9, 7), (5, 1, 2, 3, 4)])
def test_batch_norm(run, dtype, shape):
    x = (100 + random(*shape)).astype(dtype)
    scale, bias = (random(shape[1], seed=seed).astype(dtype) for seed in (1, 2))
    y, dy, *gradients = differentiate(
        lambda x, scale, bias: F.batch_norm(x, None, None, scale, bias, True, eps=0.01),
        *(x, scale, bias),
    )
    axes = (0, *range(2, x.ndim))
    forward = run("BatchNormTraining", x, scale, bias, results=3, epsilon=0.01)
    moments = x.mean(axes, np.float64), x.var(axes, np.float64)
    backward = run("BatchNormBackward", dy, x, scale, *forward[1:], results=3, epsilon=0.01)
    for actual, expected in zip(forward + backward, (y, *moments, *gradients), strict=True):
        assert_close(actual, expected, dtype)


@pytest.mark.parametrize(("shape", "axis"), [((3, 50, 77), -1), ((4, 5, 6), 1), ((9,), 0)])
def test_layer_norm(run, dtype, shape, axis):
    x, row = (10 + random(*shape)).astype(dtype), shape[axis:]
    scale = random(*row, seed=1).astype(dtype)
    _, dy, *expected = differentiate(lambda x, w, b: F.layer_norm(x, row, w, b), x, scale, scale)
    over = {"axis": tuple(range(len(shape) - len(row), len(shape))), "keepdims": True}
    for saved in [], [x.mean(**over), (x.var(**over) + 1e-5) ** -0.5]:
        actual = run("LayerNormBackward", dy, x, scale, *saved, results=3, axis=axis)
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair, dtype)


@pytest.mark.parametrize(
    ("op", "function", "takes_result", "attributes"),
    [
        ("Relu", F.relu, True, {}),
        ("Tanh", F.tanh, True, {}),
        ("Sigmoid", F.sigmoid, True, {}),
        ("Silu", F.silu, False, {}),
        ("Gelu", F.gelu, False, {}),
        ("Gelu", lambda x: F.gelu(x, approximate="tanh"), False, {"approximate": "tanh"}),
        ("Softmax", lambda x: F.softmax(x, -1), True, {}),
        ("Softmax", lambda x: F.softmax(x, 0), True, {"axis": 0}),
        ("LogSoftmax", lambda x: F.log_softmax(x, 1), True, {"axis": 1}),
    ],
)
def test_activation(run, dtype, op, function, takes_result, attributes):
    x = (3 * random(5, 6, 70)).astype(dtype)
    x.flat[:3] = 0, 200, -200
    y, dy, dx = differentiate(function, x)
    saved = y.astype(dtype) if takes_result else x
    assert_close(run(f"{op}Backward", dy, saved, **attributes), dx, dtype)


@pytest.mark.parametrize("padding", [None, 2])
def test_embedding_sums_repeated_rows(run, dtype, padding):
    indices = np.array([[2, 0, 6, 2], [6, 6, 1, 3]])
    _, dy, expected = differentiate(
        lambda table: F.embedding(torch.tensor(indices), table, padding),
        random(7, 40).astype(dtype),
    )
    actual = run("EmbeddingBackward", dy, indices, rows=7, padding_index=padding or -1)
    assert_close(actual, expected, dtype)


@pytest.mark.parametrize("classes", [3, 50257])
def test_cross_entropy(run, dtype, classes):
    logits, labels = (4 * random(5, classes)).astype(dtype), np.array([0, -100, 2, classes - 1, 1])
    logits[0, 1] = -np.inf
    expected, dloss, dlogits = differentiate(
        lambda x: F.cross_entropy(x, torch.tensor(labels), reduction="none"), logits
    )
    loss, log_sum = run("CrossEntropy", logits, labels, results=2, ignore_index=-100)
    assert_close(loss, expected, dtype)
    actual = run("CrossEntropyBackward", dloss, logits, labels, log_sum, ignore_index=-100)
    assert_close(actual, dlogits, dtype)


@pytest.mark.parametrize("bad", [-1, 3, 1 << 40])
def test_a_label_or_row_out_of_range_fails_the_run(run, bad):
    with refused("OUT_OF_RANGE", f"label {bad} of row 1"):
        run("CrossEntropy", random(2, 3), np.array([0, bad]))
    with refused("OUT_OF_RANGE", f"index {4 * bad}"):
        run("EmbeddingBackward", random(2, 3), np.array([0, 4 * bad]), rows=3)


def test_random_numbers_depend_on_key_stream_and_index_alone(run):
    def draw(seed=1, step=2, stream=3, shape=(1001, 101)):
        return run("RandomUniform", np.array([seed, step]), shape=shape, stream=stream).ravel()

    x = draw()
    assert np.array_equal(draw(shape=[7, 3]), x[:21])
    assert 0 <= x.min() < x.max() < 1
    assert np.abs(np.sort(x) - np.linspace(0, 1, x.size)).max() < 0.006
    for other in (draw(seed=2), draw(step=3), draw(stream=4), np.roll(x, 1)):
        assert abs(np.corrcoef(x, other)[0, 1]) < 0.015


def test_normal_numbers_and_dropout(run):
    key = np.array([5, 0])
    x = run("RandomNormal", key, shape=[300, 400], stream=0)
    moments = [np.mean(x.astype(np.float64) ** power) for power in (1, 2, 3, 4)]
    np.testing.assert_allclose(moments, [0, 1, 0, 3], atol=0.03, rtol=0.02)
    y, kept = run("Dropout", x, key, results=2, ratio=0.25, stream=1)
    assert abs(kept.mean() - 0.75) < 0.005
    np.testing.assert_allclose(y, x * kept / 0.75, rtol=1e-6)
    assert not run("Dropout", x, key, ratio=1.0, stream=1).any()


def follow(optimizer, update, **settings):
    """Checks four updates of a parameter; `update(p, g, state, step)` returns p and its state."""
    p, state = random(33, 70), [np.zeros((33, 70), np.float32)] * 2
    leaf = torch.tensor(p, dtype=torch.float64, requires_grad=True)
    reference = optimizer([leaf], **settings)
    for step in range(1, 5):
        g = random(33, 70, seed=step)
        leaf.grad = torch.tensor(g, dtype=torch.float64)
        reference.step()
        p, *state = update(p, g, state, step)
        assert_close(p, leaf.detach().numpy(), np.float32, 1e-6)


@pytest.mark.parametrize(("nesterov", "dampening"), [(False, 0.3), (True, 0.0)])
def test_momentum(run, nesterov, dampening):
    def update(p, g, state, step):
        scalars = 0.1, 0.9, dampening if step > 1 else 0.0, 0.01
        return run("ApplyMomentum", p, g, state[0], *scalars, results=2, nesterov=int(nesterov))

    settings = {"lr": 0.1, "momentum": 0.9, "dampening": dampening, "weight_decay": 0.01}
    follow(torch.optim.SGD, update, nesterov=nesterov, **settings)


def test_plain_descent(run):
    def update(p, g, state, step):
        return [run("ApplyGradientDescent", p, g, 0.1, 0.01)]

    follow(torch.optim.SGD, update, lr=0.1, weight_decay=0.01)


def test_amsgrad(run):
    def update(p, g, state, step):
        m, v, most = [*state, state[0]][:3]
        return run("ApplyAdam", p, g, m, v, 0.1, 0.9, 0.5, 1e-2, 0.0, step, most, results=4)

    follow(torch.optim.Adam, update, lr=0.1, betas=(0.9, 0.5), eps=1e-2, amsgrad=True)


@pytest.mark.parametrize("decoupled", [False, True])
def test_adam_keeps_the_accuracy_of_its_scalars(run, decoupled):
    def update(p, g, state, step):
        scalars = 0.5, 0.9, 0.99999, 1e-2, 0.1, step
        return run("ApplyAdam", p, g, *state, *scalars, results=3, decoupled=int(decoupled))

    optimizer = torch.optim.AdamW if decoupled else torch.optim.Adam
    follow(optimizer, update, lr=0.5, betas=(0.9, 0.99999), eps=1e-2, weight_decay=0.1)


@pytest.mark.parametrize("half", [TensorProto.BFLOAT16, TensorProto.FLOAT16])
def test_16_bit_activations_over_f32_parameters(session, half):
    x, w, scale = random(4, 8, 6, 6), random(8, 8, 1, 1, seed=1), random(8, seed=2)
    labels = np.arange(4)

    def outputs(to):
        def ged(op, inputs, results, **attributes):
            return helper.make_node(op, inputs.split(), results.split(), domain="ged", **attributes)

        names = ["dx", "dw", "dscale", "pooled", "dlogits"]
        nodes = [
            helper.make_node("Cast", ["x"], ["h"], to=to),
            helper.make_node("Cast", ["w"], ["hw"], to=to),
            ged("BatchNormTraining", "h scale scale", "y mean variance"),
            ged("SiluBackward", "y h", "dy"),
            ged("BatchNormBackward", "dy h scale mean variance", "dh dscale"),
            ged("ConvBackwardInput", "dh hw", "dx", input_shape=x.shape),
            ged("ConvBackwardFilter", "dh y", "dw", filter_shape=w.shape),
            ged("MaxPoolBackward", "dx h", "pooled", kernel_shape=[1, 1]),
            helper.make_node("Flatten", ["h"], ["logits"]),
            ged("CrossEntropy", "logits labels", "loss sum"),
            ged("CrossEntropyBackward", "loss logits labels sum", "dlogits"),
            *(helper.make_node("Cast", [n], [n + "32"], to=TensorProto.FLOAT) for n in names),
        ]
        inputs = {"x": x, "w": w, "scale": scale, "labels": labels}
        session.add(onnx_model(nodes, inputs, [n + "32" for n in names]), f"g{to}")
        return session.run(inputs, f"g{to}")

    for actual, expected in zip(outputs(half), outputs(TensorProto.FLOAT), strict=True):
        assert_close(actual, expected, np.float32, 0.03)


X, KEY = random(2, 4, 6, 6), np.array([1, 2])


@pytest.mark.parametrize(
    ("op", "arrays", "attributes", "words"),
    [
        ("ConvBackwardInput", (X, X[:, :, :1, :1]), {}, "input_shape is required"),
        ("ConvBackwardInput", (X, X[:, :, :1, :1]), {"input_shape": X.shape}, "forward operator"),
        ("ConvBackwardFilter", (X, X), {"filter_shape": [4, 3, 1, 1]}, "channels"),
        ("ConvBackwardFilter", (X, X), {"filter_shape": [4, -4, 1, 1]}, "filter_shape"),
        ("MaxPoolBackward", (X, X), {"kernel_shape": [2, 2]}, "forward operator gives"),
        ("AveragePoolBackward", (X,), {"input_shape": [2], "kernel_shape": [1]}, "needs rank"),
        ("BatchNormTraining", (X, random(3), random(4)), {}, "the scale is f32[3]"),
        ("LayerNormBackward", (X, X, random(6)), {"axis": 4}, "axis 4"),
        ("LayerNormBackward", (X, X, random(6)), {"axis": 2}, "must be f32[6,6]"),
        ("ReluBackward", (X[0], X), {}, "needs the shape"),
        ("EmbeddingBackward", (X, KEY), {"rows": 3}, "needs rank 2"),
        ("EmbeddingBackward", (X[:, 0, 0], KEY), {"rows": 3, "padding_index": 3}, "padding_index"),
        ("CrossEntropy", (X, KEY), {}, "[N, C]"),
        ("RandomUniform", (KEY[:1],), {"shape": [2], "stream": 0}, "i64[2]"),
        ("RandomNormal", (KEY,), {"shape": [2], "stream": -1}, "stream"),
        ("Dropout", (X, KEY), {"ratio": 1.5, "stream": 0}, "ratio is 1.5"),
        ("ApplyMomentum", (X, X, X, KEY, 0.0, 0.0, 0.0), {}, "one element"),
        ("ApplyMomentum", (X, X[0], X, 0.0, 0.0, 0.0, 0.0), {}, "g is f32[4,6,6]"),
        ("Variable", (), {"dtype": 1, "shape": [2]}, "name is required"),
        ("GetNext", (), {"queue": "q", "dtypes": [1], "ranks": [2], "dims": [3]}, "dims has 1"),
        ("Assign", (X, X), {}, "no outputs"),
    ],
)
def test_refusals(run, op, arrays, attributes, words):
    with refused("INVALID_ARGUMENT", f"({op})", words):
        run(op, *arrays, **attributes)


def test_a_native_graph_writes_the_domain_before_the_op(session):
    inputs = [{"name": "x", "dtype": "FLOAT32", "dims": [2]}]
    graph = {"inputs": inputs, "nodes": [node("ged.ReluBackward", "x x", "y")], "outputs": ["y"]}
    session.add(graph)
    assert session.run({"x": np.float32([-1, 2])})[0].tolist() == [0, 2]
    with refused("UNIMPLEMENTED", "ged.Relu"):
        session.add(graph | {"nodes": [node("ged.Relu", "x", "y")]}, "other")
        session.build("other")
