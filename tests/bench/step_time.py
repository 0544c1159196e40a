"""Step time of ged beside ONNX Runtime's, on the same threads and in one run.

    step_time.py [--threads N] [--rounds N] [MODEL.onnx | CASE_FOLDER]...

A model is a skeleton for materialize.py. A case is a folder with model.onnx and test_data_set_0.
With none given, the models are those in examples/. Exits with 1 if an output is wrong or a
target is missed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

from harness import BIN, MODELS, ROOT, daemon

MAX_MEAN_RATIO = 1.0
MAX_RATIO = 1.3
TOLERANCE = 1e-3  # Of an output's largest magnitude.
WARM_UP = 2  # Steps at the start of each round, which are not counted.
ROUND_SECONDS = 1.0
SETTLE_SECONDS = 0.3  # For one side's threads to stop spinning before the other is timed.

Arrays = dict[str, NDArray[Any]]


def time_peer(session: onnxruntime.InferenceSession, inputs: Arrays, steps: int) -> float:
    """The median step in ms. Outputs are bound, so that as in ged none is allocated or copied."""
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    for output in session.get_outputs():
        binding.bind_output(output.name)
    times = []
    for _ in range(WARM_UP + steps):
        start = time.perf_counter()
        session.run_with_iobinding(binding)
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times[WARM_UP:])


def time_ged(server: str, case: Path, out: Path, steps: int) -> float:
    command = [str(BIN / "gectl"), "--server", server, "run", str(case / "model.onnx"), "--json"]
    command += ["--data", str(case / "test_data_set_0"), "--out", str(out)]
    report = json.loads(subprocess.check_output([*command, "--repeat", str(WARM_UP + steps)]))
    return float(statistics.median(report["step_ms"][WARM_UP:]))


def worst_error(expected: list[NDArray[Any]], out: Path) -> float:
    errors = [
        np.abs(np.load(out / f"output_{index}.npy").astype(float) - array).max(initial=0)
        / max(np.abs(array).max(initial=0), sys.float_info.min)
        for index, array in enumerate(expected)
    ]
    return float(np.max(errors))


def measure(server: str, case: Path, threads: int, rounds: int) -> tuple[float, ...]:
    """The medians over interleaved rounds of ged's time, the peer's and their ratio; the error."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(case / "model.onnx", options)
    inputs = {
        value.name: onnx.numpy_helper.to_array(
            onnx.load_tensor(case / "test_data_set_0" / f"input_{index}.pb")
        )
        for index, value in enumerate(session.get_inputs())
    }
    steps = max(5, min(200, round(1e3 * ROUND_SECONDS / time_peer(session, inputs, 1))))
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as out:
        for _ in range(rounds):
            time.sleep(SETTLE_SECONDS)
            ours.append(time_ged(server, case, Path(out), steps))
            time.sleep(SETTLE_SECONDS)
            theirs.append(time_peer(session, inputs, steps))
        error = worst_error(session.run(None, inputs), Path(out))
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    return (*map(statistics.median, (ours, theirs, ratios)), error)


def compare(server: str, models: list[Path], threads: int, rounds: int) -> bool:
    print(f"ONNX Runtime {onnxruntime.__version__}, {threads} threads, {rounds} rounds\n")
    print("| Graph | ged, ms | ONNX Runtime, ms | Ratio | Error |\n|---|---|---|---|---|")
    ratios, right = [], True
    for model in models:
        with tempfile.TemporaryDirectory() as folder:
            case = model if model.is_dir() else Path(folder)
            if not model.is_dir():
                script = ROOT / "tests" / "support" / "materialize.py"
                subprocess.check_output([sys.executable, script, model, case])
            ours, theirs, ratio, error = measure(server, case, threads, rounds)
        print(
            f"| {model.stem} | {ours:.1f} | {theirs:.1f} | {ratio:.2f} | {error:.0e} |", flush=True
        )
        ratios.append(ratio)
        right &= error <= TOLERANCE
    mean = statistics.geometric_mean(ratios)
    print(f"| Geometric mean | | | {mean:.2f} | |")
    print(f"\nGeometric mean {mean:.2f} (target {MAX_MEAN_RATIO}), ", end="")
    print(f"worst {max(ratios):.2f} (target {MAX_RATIO}), outputs {'right' if right else 'WRONG'}")
    return right and mean <= MAX_MEAN_RATIO and max(ratios) <= MAX_RATIO


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("models", type=Path, nargs="*")
    arguments = parser.parse_args()
    models = arguments.models or MODELS
    with daemon("--threads", str(arguments.threads)) as (server, _):
        return 0 if compare(server, models, arguments.threads, arguments.rounds) else 1


if __name__ == "__main__":
    sys.exit(main())
