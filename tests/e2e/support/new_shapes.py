"""A load of ever new shapes that fills a daemon's memory budget, and what stays resident."""

import itertools
import math
import time
from collections import deque
from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnx import helper

import ged
from onnx_models import assert_same, floats, make_model, reference

MIB = 1 << 20
SLACK = 64 * MIB
CHECK_EVERY = 16  # Runs, of which one is compared with ONNX Runtime.


class Layers(NamedTuple):
    """A chain of ops, each with its attributes and its weight's shape, and its input's extents.
    A pair is the range of an extent that changes."""

    ops: list[tuple[str, dict, tuple[int, ...] | None]]
    extents: tuple[int | tuple[int, int], ...]


def conv(channels, kernel, dilation=1, stride=1, group=1, op="Conv"):
    rank = len(kernel)
    attributes = {"dilations": [dilation] * rank, "strides": [stride] * rank, "group": group}
    attributes["pads"] = [dilation * (side // 2) for side in kernel] * 2
    return op, attributes, (channels, channels // group, *kernel)


def product(rows, columns):
    return "MatMul", {}, (rows, columns)


def pool(*kernel):
    return "AveragePool", {"kernel_shape": kernel, "pads": [side // 2 for side in kernel] * 2}, None


KINDS = [
    Layers([conv(32, [7], 12), conv(32, [11], 5), conv(32, [3])], (1, 32, (2000, 40000))),
    Layers([conv(48, [5], 3), conv(48, [3], 27), conv(48, [9], group=3)], (2, 48, (100, 2000))),
    Layers(
        [conv(16, [4], 1, 2), pool(9), conv(16, [4], 1, 2, op="ConvTranspose")],
        (1, 16, (500, 60000)),
    ),
    Layers(
        [conv(32, [3, 3]), conv(32, [3, 3], 6), conv(32, [5, 5], 1, 2)], (1, 32, (8, 90), (8, 300))
    ),
    Layers([conv(8, [3, 3], 2), conv(8, [3, 7], group=8)], (1, 8, (2, 6), (1000, 30000))),
    Layers([conv(8, [3, 3, 3], 2), pool(3, 3, 3)], (1, 8, (3, 8), (3, 20), (5, 500))),
    Layers([product(256, 512), product(512, 96), product(96, 256)], ((1, 4), (1, 700), 256)),
]


def draw_input(layers, rng):
    shape = [e if isinstance(e, int) else int(rng.integers(*e)) for e in layers.extents]
    return rng.random(shape, np.float32)


def model_of(layers, x, open_shapes):
    nodes, weights = [], {}
    for i, (op, attributes, shape) in enumerate(layers.ops):
        own = {f"w{i}": floats(*shape) / math.sqrt(math.prod(shape[1:]))} if shape else {}
        nodes.append(helper.make_node(op, [f"t{i}", *own], [f"t{i + 1}"], **attributes))
        weights |= own
    model = make_model(nodes, {"t0": x}, [f"t{len(nodes)}"], weights)
    for axis, dim in enumerate(model.graph.input[0].type.tensor_type.shape.dim):
        if open_shapes and not isinstance(layers.extents[axis], int):
            dim.dim_param = f"n{axis}"
    return model


def status_bytes(pid, field="VmRSS"):
    return 1024 * int(Path(f"/proc/{pid}/status").read_text().partition(f"{field}:")[2].split()[0])


class Outcome(NamedTuple):
    start_bytes: int
    peak_bytes: int
    end_bytes: int  # Once the sessions have closed.
    refusals: int


def run_session(session, layers, rng, open_shapes, numbers):
    """Eight new shapes: of one graph, or each of a graph of its own."""
    graph = None
    for number in itertools.islice(numbers, 8):
        x = draw_input(layers, rng)
        if not (graph and open_shapes):
            model = model_of(layers, x, open_shapes)
            graph = session.build(model.SerializeToString())
        outputs = graph.run({"t0": x})
        if number % CHECK_EVERY == 0:
            assert_same(list(outputs.values()), reference(model, {"t0": x}))


def soak(address, pid, session_count, open_shapes, seed=0):
    """Sessions stay open until something is refused for want of memory. The oldest then closes."""
    rng, numbers = np.random.default_rng(seed), itertools.count()
    sessions, refusals = deque(), 0
    with ged.connect(address) as client:
        client.stats()
        start = status_bytes(pid)
        for layers in itertools.islice(itertools.cycle(KINDS), session_count):
            try:
                sessions.append(client.session())
                run_session(sessions[-1], layers, rng, open_shapes, numbers)
            except ged.ResourceExhaustedError:
                refusals += 1
                for _ in range(min(2, len(sessions))):
                    sessions.popleft().close()
        for session in sessions:
            session.close()
        time.sleep(1)
        return Outcome(start, status_bytes(pid, "VmHWM"), status_bytes(pid), refusals)
