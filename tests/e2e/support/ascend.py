"""Daemons whose Ascend back end runs on the double in tests/cann, and small graphs for them."""

import json
import socket
from collections import Counter

import numpy as np
import pytest
from onnx import numpy_helper

import ged
from onnx_models import assert_same, floats, parse
from programs import BIN, Daemon, starter

# What must never be left to the host: products, and the core ops of norms and their gradients.
HEAVY = {"Conv", "ConvTranspose", "ConvFilterGradient", "MatMul", "MixedMatMul"}
HEAVY |= {"LayerNorm", "Covariance"}


def environment(folder, settings="", install="current"):
    return {
        "ASCEND_HOME_PATH": str(BIN.parent / "cann" / install),
        "ASCEND_OPP_PATH": str(folder),
        "CANN_DOUBLE": f"control={folder}/cann.sock report={folder}/cann.json {settings}",
    }


def assert_orderly_end(folder):
    report = json.loads((folder / "cann.json").read_text())
    assert (report["broken"], report["live"], report["initialised"]) == ([], {}, False)


class Ascend(Daemon):
    """Stopping it checks that it broke no rule and leaked nothing."""

    def __init__(self, folder, *flags, settings="", install="current"):
        env = environment(folder, settings, install)
        super().__init__(folder, "--backend", "ascend", *flags, env=env)
        self.folder = folder
        self.client = ged.connect(self.address)

    def ask(self, settings=""):
        """Applies the double's settings, and gives its report."""
        with socket.socket(socket.AF_UNIX) as peer:
            peer.connect(str(self.folder / "cann.sock"))
            peer.sendall(f"{settings}\n".encode())
            with peer.makefile() as reply:
                return json.load(reply)

    def calls(self):
        return Counter(self.ask()["calls"])

    def stop(self):
        self.client.close()
        super().stop()
        assert_orderly_end(self.folder)


@pytest.fixture
def start_ascend(tmp_path_factory):
    """Starts daemons of a test's own, with Ascend's arguments, and stops them after it."""
    yield from starter(Ascend, tmp_path_factory)


def assert_outputs(actual, expected):
    assert list(actual) == list(expected)
    assert_same(list(actual.values()), list(expected.values()))


def host_ops(graph):
    """The ops that a plan's steps compute on the host engine."""
    tasks = [task for program in graph.plan().programs for task in program.tasks]
    return {step.op for task in tasks if task.engine == "DNN_VM_HOST_CPU" for step in task.steps}


def with_weights(text, **shapes):
    model = parse(text)
    for name, shape in shapes.items():
        model.graph.initializer.append(numpy_helper.from_array(floats(*shape), name))
    return model.SerializeToString()


def branches(count, size):
    """Products that nothing orders, which max_streams spreads over several streams."""
    lines = [f"p{i} = MatMul(x, w{i})\n t{i} = Tanh(p{i})" for i in range(count)]
    terms = ", ".join(f"t{i}" for i in range(count))
    body = "\n".join([*lines, f"y = Sum({terms})"])
    model = parse(f"g (float[{size}, {size}] x) => (y) {{ {body} }}")
    for i in range(count):
        weight = floats(size, size) / np.float32(size + i)
        model.graph.initializer.append(numpy_helper.from_array(weight, f"w{i}"))
    return model.SerializeToString()
