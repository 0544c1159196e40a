"""Small models to deploy, and what gectl writes for them."""

import numpy as np
import onnx
from onnx import numpy_helper

from onnx_models import floats, parse


def classifier(folder, image="5,3,11,6"):
    """Two windows and a dense layer, with results for each image and for the batch."""
    model = parse(
        f"""g (float[{image}] x) => (y, mean) {{
            a = Conv <pads = [1, 1, 1, 1]> (x, w)
            b = Relu(a)
            c = MaxPool <kernel_shape = [3, 3], strides = [2, 2]> (b)
            d = GlobalAveragePool(c)
            e = Flatten(d)
            y = MatMul(e, v)
            mean = ReduceMean(y)
        }}"""
    )
    for name, shape in {"w": (4, 3, 3, 3), "v": (4, 7)}.items():
        model.graph.initializer.append(numpy_helper.from_array(floats(*shape), name))
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def training(folder, dtype=onnx.TensorProto.FLOAT, width=67):
    """A step of descent with momentum on two layers, which also gives the new weights."""
    state = "\n".join(
        f'{name} = ged.Variable <name = "{name}", dtype = {dtype}, shape = [{width}, {width}]> ()'
        for name in ["u", "v", "mu", "mv"]
    )
    updates = "\n".join(
        f"n{w} = Add(m{w}, d{w})\n s{w} = Mul(n{w}, rate)\n new_{w} = Sub({w}, s{w})" for w in "uv"
    )
    model = parse(
        f"""g () => (loss, new_u) {{
            {state}
            x = ged.GetNext <queue = "q", dtypes = [{dtype}], ranks = [2], dims = [8, {width}]> ()
            small = Constant <value_float = 0.001> ()
            rate = Cast <to = {dtype}> (small)
            h = MatMul(x, u)
            y = MatMul(h, v)
            loss = ReduceSumSquare(y)
            ht = Transpose(h)
            dv = MatMul(ht, y)
            vt = Transpose(v)
            dh = MatMul(y, vt)
            xt = Transpose(x)
            du = MatMul(xt, dh)
            {updates}
        }}"""
    )
    for old, new in {"u": "new_u", "v": "new_v", "mu": "nu", "mv": "nv"}.items():
        model.graph.node.append(onnx.helper.make_node("Assign", [old, new], [], domain="ged"))
    model.opset_import.append(onnx.helper.make_opsetid("ged", 1))
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def attention(folder):
    """Two projections around causal attention with 4 heads."""
    model = parse(
        """g (float[2,8,16] x) => (y) {
            h = MatMul(x, w)
            a = Attention <is_causal = 1, q_num_heads = 4, kv_num_heads = 4> (h, h, h)
            y = MatMul(a, v)
        }""",
        23,
    )
    for name in "wv":
        model.graph.initializer.append(numpy_helper.from_array(floats(16, 16), name))
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def outputs(folder):
    arrays = [np.load(path) for path in sorted(folder.iterdir())]
    assert arrays
    return arrays
