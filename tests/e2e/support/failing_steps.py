"""Random training steps that fail on one bad value, at a random place among their updates."""

import random

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import ged

ROWS, WIDTH = 8, 6
FLOAT, INT64 = TensorProto.FLOAT, TensorProto.INT64
FAULTS = ["gather", "gather_elements", "label", "division", "scatter"]


def node(op, inputs, outputs, **attributes):
    domain, _, op = op.rpartition(".")
    made = helper.make_node(op, inputs.split(), outputs.split(), domain=domain)
    made.attribute.extend(helper.make_attribute(*each) for each in attributes.items())
    return made


def model(nodes, inputs, outputs, **constants):
    graph = helper.make_graph(
        nodes,
        "step",
        [helper.make_tensor_value_info(name, *kind) for name, kind in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ged", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def variable(name, *shape):
    return node("ged.Variable", "", name, name=name, dtype=FLOAT, shape=list(shape))


class Step:
    """Layers with weights, momentum and running means. The input `ids` holds the bad value.

    `rows` is the batch's extent in the graph. `queued` takes the inputs from the queue q, and
    `grouped` sums gradients over a group. `branches` allows an If or a Loop around the fault.
    """

    def __init__(self, seed, rows=ROWS, queued=False, grouped=False, branches=False):
        self.random = random.Random(seed)
        self.fault = FAULTS[seed % len(FAULTS)]
        self.error = ged.InvalidArgumentError if self.fault == "division" else ged.OutOfRangeError
        self.grouped, self.branches = grouped, branches
        self.nodes, self.shapes, self.count = [], {}, 0
        inputs = {"x": (FLOAT, [rows, WIDTH]), "ids": (INT64, [rows])}
        if queued:
            ports = {"dtypes": [FLOAT, INT64], "ranks": [2, 1], "dims": [rows, WIDTH, rows]}
            self.nodes.append(node("ged.GetNext", "", "x ids", queue="q", **ports))
        loss = self.add_layers(self.random.randint(3, 5))
        self.model = model(
            self.nodes,
            {} if queued else inputs,
            [loss],
            rate=np.float32(0.01),
            two=np.float32(2),
            hundred=np.int64(100),
            twice=np.int64(2),
            first=np.array([0]),
            last=np.array([1]),
        )

    def emit(self, op, inputs, **attributes):
        self.count += 1
        self.nodes.append(node(op, inputs, f"t{self.count}", **attributes))
        return f"t{self.count}"

    def variable(self, *shape):
        name = f"v{len(self.shapes)}"
        self.shapes[name] = shape
        self.nodes.append(variable(name, *shape))
        return name

    def assign(self, name, value):
        self.nodes.append(node("ged.Assign", f"{name} {value}", ""))

    def accumulate(self, name, term):
        total = self.emit("Add", f"{name} {term}")
        self.assign(name, total)
        return total

    def add_layers(self, depth):
        place, h, layers = self.random.randrange(2 * depth), "x", []
        for i in range(depth):
            weight = self.variable(WIDTH, WIDTH)
            layers.append((h, weight))
            h = self.emit("Tanh", self.emit("MatMul", f"{h} {weight}"))
            if self.random.random() < 0.6:
                self.accumulate(self.variable(1, WIDTH), self.emit("ReduceMean", f"{h} first"))
            h = self.add_fault(h) if i == place else h
        loss = self.emit("ReduceSum", h, keepdims=0)
        for i, (before, weight) in enumerate(reversed(layers), depth):
            h = self.add_fault(h) if i == place else h
            gradient = self.emit("MatMul", f"{self.emit('Transpose', before)} {h}")
            h = self.emit("MatMul", f"{h} {self.emit('Transpose', weight)}")
            gradient = self.emit("ged.AllReduce", gradient) if self.grouped else gradient
            speed = self.accumulate(self.variable(WIDTH, WIDTH), gradient)
            self.assign(weight, self.emit("Sub", f"{weight} {self.emit('Mul', f'{speed} rate')}"))
        return loss

    def add_fault(self, h):
        ids = "ids"
        if self.random.random() < 0.5:  # The same values, but only known once h is.
            bounded = self.emit("Tanh", self.emit("ReduceMax", f"{h} last", keepdims=0))
            zeros = self.emit("Cast", self.emit("Less", f"two {bounded}"), to=INT64)
            ids = self.emit("Add", f"ids {zeros}")
        if self.fault == "scatter":
            table = self.variable(WIDTH, WIDTH)
            places = self.emit("Unsqueeze", f"{ids} last")
            self.assign(table, self.emit("ScatterND", f"{table} {places} {h}", reduction="add"))
            return h
        table = self.variable(WIDTH, 1) if self.fault == "gather" else None
        outer, self.nodes = self.nodes, []
        result = self.emit("Tanh", self.emit("Add", f"{h} {self.column(h, ids, table)}"))
        inner, self.nodes = self.nodes, outer
        if self.branches:
            return self.add_control(h, inner, result)
        self.nodes += inner
        return result

    def column(self, h, ids, table):
        if self.fault == "gather":
            return self.emit("Gather", f"{table} {ids}")
        if self.fault == "gather_elements":
            return self.emit(
                "GatherElements", f"{h} {self.emit('Unsqueeze', f'{ids} last')}", axis=1
            )
        if self.fault == "label":
            self.nodes.append(node("ged.CrossEntropy", f"{h} {ids}", "losses log_sums"))
            return self.emit("Unsqueeze", "losses last")
        quotients = self.emit("Cast", self.emit("Div", f"hundred {ids}"), to=FLOAT)
        return self.emit("Unsqueeze", f"{self.emit('Mul', f'{quotients} rate')} last")

    def add_control(self, h, nodes, result):
        def block(nodes, inputs, *outputs):
            infos = [helper.make_empty_tensor_value_info(name) for name in outputs]
            return helper.make_graph(nodes, "block", inputs, infos)

        if self.random.random() < 0.5:
            largest = self.emit("Tanh", self.emit("ReduceMax", h, keepdims=0))
            other = block([node("Neg", h, "negated")], [], "negated")
            always = self.emit("Less", f"{largest} two")
            return self.emit("If", always, then_branch=block(nodes, [], result), else_branch=other)
        kinds = {"i": (INT64, []), "on": (TensorProto.BOOL, []), "sum": (FLOAT, None)}
        inputs = [helper.make_tensor_value_info(name, *kind) for name, kind in kinds.items()]
        body = block([*nodes, node("Add", f"sum {result}", "more")], inputs, "on", "more")
        self.nodes.append(helper.make_node("Loop", ["twice", "", h], ["looped"], body=body))
        return "looped"

    def variables(self):
        numbers = np.random.default_rng(0)
        return {k: numbers.normal(0, 0.4, shape).astype("f") for k, shape in self.shapes.items()}

    def batch(self, bad=False, rows=ROWS):
        numbers = np.random.default_rng(self.random.randrange(1 << 32))
        ids = numbers.integers(1, WIDTH, rows)
        if bad:
            ids[numbers.integers(rows)] = 0 if self.fault == "division" else 99
        return {"x": numbers.normal(size=(rows, WIDTH)).astype("f"), "ids": ids}

    def state(self, session):
        values = session.read_variables([*self.shapes, "ge_global_step"])
        return {name: value.tobytes() for name, value in values.items()}
