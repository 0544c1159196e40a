"""Small graphs with variables and queues, as Graph messages."""

import numpy as np

from ged.v1 import graph_pb2, tensor_pb2

FLOAT32 = tensor_pb2.FLOAT32


def node(op, inputs, outputs, name_="", **attributes):
    kinds = {int: "i", str: "s", list: "ints"}
    return graph_pb2.Node(
        name=name_ or outputs,
        op=op,
        inputs=inputs.split(),
        outputs=outputs.split(),
        attributes=[{"name": key, kinds[type(value)]: value} for key, value in attributes.items()],
    )


def variable(name, *shape):
    return node("ged.Variable", "", name, name=name, dtype=FLOAT32, shape=list(shape))


def get_next(queue, output, *shape, dtype=FLOAT32):
    shapes = {"ranks": [len(shape)], "dims": list(shape)}
    return node("ged.GetNext", "", output, queue=queue, dtypes=[dtype], **shapes)


def summing(size=2):
    """Adds each batch of queue q to the variable total, and gives the new total."""
    nodes = [variable("total", size), get_next("q", "x", size), node("Add", "total x", "y")]
    return graph_pb2.Graph(nodes=[*nodes, node("ged.Assign", "total y", "")], outputs=["y"])


def counting(size=1, outputs=("next_a",), names="ab"):
    """Adds the input step to each of the variables, which therefore stay equal."""
    nodes = []
    for name in names:
        nodes += [variable(name, size), node("Add", f"{name} step", f"next_{name}")]
        nodes += [node("ged.Assign", f"{name} next_{name}", "")]
    return graph_pb2.Graph(
        inputs=[{"name": "step", "dtype": FLOAT32}], nodes=nodes, outputs=outputs
    )


def regression(grouped=False):
    """A step of gradient descent on w. `grouped` gives it an all-reduce."""
    summing = "ged.AllReduce" if grouped else "Identity"
    nodes = [
        *(variable("w", 8, 1), get_next("xs", "x", 4, 8), get_next("ys", "y", 4, 1)),
        *(node("MatMul", "x w", "forward"), node("Sub", "forward y", "error")),
        node("ReduceSumSquare", "error", "loss", keepdims=0),
        *(node("Transpose", "x", "xt"), node("MatMul", "xt error", "gradient")),
        *(node(summing, "gradient", "summed"), node("Mul", "summed rate", "change")),
        *(node("Sub", "w change", "updated"), node("ged.Assign", "w updated", "")),
    ]
    rate = {"name": "rate", "dtype": FLOAT32, "floats": [0.02]}
    return graph_pb2.Graph(constants=[rate], nodes=nodes, outputs=["loss"])


def full(value, *shape):
    return np.full(shape, value, np.float32)


ONE = {"step": full(1)}
