"""Steps on two cores that four busy processes share: the default against --threads 1.

    contention.py [MEASURE]...

Exits with 1 if a target is missed.
"""

import contextlib
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial

import numpy as np
import onnx.parser

from harness import Row, daemon, report

# isort: split
import ged

CORES = 2
BUSY_PROCESSES = 4
MAX_RATIO = 1.5
ROUNDS = 5
ROUND_SECONDS = 0.5

# The shape of each layer's input, that of w, and a layer that makes {y} from {x}.
CHAINS = {
    "small": ("64,128", "128,128", "{y}m = MatMul({x}, w) {y} = Softmax({y}m)"),
    "products": ("256,256", "256,256", "{y}m = MatMul({x}, w) {y} = Softmax({y}m)"),
    "convolutions": (
        "1,64,28,28",
        "64,64,5,5",
        "{y}c = Conv<pads = [2, 2, 2, 2]>({x}, w) {y} = Tanh({y}c)",
    ),
    "filter gradients": (
        "8,16,28,28",
        "16,16,5,5",
        "{y}w = ged.ConvBackwardFilter<filter_shape = [16, 16, 5, 5], pads = [2, 2, 2, 2]>({x}, t0)"
        " {y}c = Conv<pads = [2, 2, 2, 2]>({x}, {y}w) {y} = Tanh({y}c)",
    ),
}
LAYERS = 20


@contextlib.contextmanager
def busy_processes() -> Iterator[None]:
    """Each ends by itself if this process does."""
    spin = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(10**6))"
    processes = [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(BUSY_PROCESSES)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def chain(name: str) -> Iterator[Row]:
    x, w, layer = CHAINS[name]
    layers = " ".join(layer.format(x=f"t{i}", y=f"t{i + 1}") for i in range(LAYERS))
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : 18, "ged" : 1]>'
        f"g (float[{x}] t0, float[{w}] w) => (float[{x}] t{LAYERS}) {{ {layers} }}"
    ).SerializeToString()
    random = np.random.default_rng(0)
    inputs = {
        key: random.standard_normal([int(each) for each in shape.split(",")], np.float32)
        for key, shape in {"t0": x, "w": w}.items()
    }
    with contextlib.ExitStack() as stack:
        graphs = []
        for flags in [], ["--threads", "1"]:
            address, _ = stack.enter_context(daemon(*flags))
            graphs.append(stack.enter_context(ged.connect(address)).session().build(model))
            graphs[-1].run(inputs)
        stack.enter_context(busy_processes())
        ratios = []
        for _ in range(ROUNDS):
            means = []
            for graph in graphs:
                times, end = [], time.monotonic() + ROUND_SECONDS
                while time.monotonic() < end:
                    times.append(graph.run(inputs).step_ms)
                means.append(statistics.mean(times))
            ratios.append(means[0] / means[1])
    yield f"{name}: the mean step, over that of one thread", statistics.median(ratios), MAX_RATIO


if __name__ == "__main__":
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    sys.exit(report({name: partial(chain, name) for name in CHAINS}, sys.argv[1:]))
