"""Generated ONNX models of about a given number of nodes, for measuring how a compile scales."""

import onnx
from onnx import helper

WIDTH = 32


class Maker:
    def __init__(self) -> None:
        self.model = helper.make_model(helper.make_graph([], "generated", [], []))
        self.model.opset_import[0].version = 21
        self.graph = self.model.graph

    def input(self, name: str, rows: int = WIDTH) -> str:
        info = helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [rows, WIDTH])
        self.graph.input.append(info)
        return name

    def op(self, kind: str, *inputs: str) -> str:
        name = f"v{len(self.graph.node)}"
        self.graph.node.add(op_type=kind, input=inputs, output=[name], name=name)
        return name

    def finish(self, *outputs: str) -> bytes:
        for name in outputs:
            self.graph.output.add(name=name)
        return self.model.SerializeToString()


def deep(nodes: int) -> bytes:
    """Residual blocks, one after another."""
    m = Maker()
    x, w = m.input("x"), m.input("w")
    for _ in range(nodes // 4):
        x = m.op("Add", x, m.op("Softmax", m.op("Relu", m.op("MatMul", x, w))))
    return m.finish(x)


def wide(nodes: int) -> bytes:
    """Short branches that are all alive at once, joined at the end."""
    m = Maker()
    x = m.input("x")
    branches = [
        m.op("Softmax", m.op("Tanh", m.op("MatMul", m.op("Neg", m.input(f"w{i}")), x)))
        for i in range(nodes // 4)
    ]
    join = m.op("Concat", *branches)
    m.graph.node[-1].attribute.append(helper.make_attribute("axis", 1))
    return m.finish(m.op("Softmax", join))


def training(nodes: int, batch: int = WIDTH) -> bytes:
    """Layers forward, their gradients backward, and then an update of each weight."""
    m = Maker()
    rate, activations = m.input("rate"), [m.input("x", batch)]
    weights = [m.input(f"w{i}") for i in range(nodes // 10)]
    for w in weights:
        activations.append(m.op("Relu", m.op("MatMul", activations[-1], w)))
    dy, gradients = activations[-1], {}
    for i, w in reversed(list(enumerate(weights))):
        dy = m.op("Mul", dy, m.op("Sign", activations[i + 1]))
        gradients[w] = m.op("MatMul", m.op("Transpose", activations[i]), dy)
        dy = m.op("MatMul", dy, m.op("Transpose", w))
    return m.finish(*(m.op("Sub", w, m.op("Mul", rate, gradients[w])) for w in weights))
