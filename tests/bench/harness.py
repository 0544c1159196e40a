"""What the benchmarks share. Importing it makes `ged` the checkout's package."""

import contextlib
import importlib
import os
import socket as sockets
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BIN = ROOT / os.environ.get("GED_BUILD", "build") / "bin"
EXAMPLES = ROOT / "examples"
MODELS = sorted(EXAMPLES.glob("*.onnx"))
# Others' data, which may not be copied into the repository. docs/testing.md says what it holds.
SHARED = Path(os.environ.get("GED_SHARED", ROOT.parent / "shared"))

# What was measured, its value, and the most that it may be.
Row = tuple[str, float, float]
Measure = Callable[[], Iterator[Row]]

sys.path.append(str(ROOT / "tests" / "support"))
importlib.import_module("checkout")


def _listens(path: Path) -> bool:
    """The socket's file exists a moment before that."""
    with sockets.socket(sockets.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0


@contextlib.contextmanager
def daemon(*flags: str) -> Iterator[tuple[str, int]]:
    """A daemon of the benchmark's own: its address and its process id."""
    with tempfile.TemporaryDirectory() as folder:
        socket = Path(folder) / "ged.sock"
        command = [str(BIN / "ged"), "--quiet", "--listen", f"unix://{socket}", *flags]
        with subprocess.Popen(command) as process:
            try:
                while not _listens(socket) and process.poll() is None:
                    time.sleep(0.01)
                yield f"unix://{socket}", process.pid
            finally:
                process.terminate()


def report(measures: Mapping[str, Measure], names: list[str]) -> int:
    """Prints the named measures, or all, as a table. Returns 1 if one misses its target."""
    if not set(names) <= set(measures):
        sys.exit(f"the measures are {', '.join(measures)}")
    print("| Measure | Value | At most | |\n|---|---|---|---|")
    missed = False
    for name in names or measures:
        for what, value, most in measures[name]():
            verdict = "" if value <= most else "missed"  # A NaN misses.
            print(f"| {what} | {value:.4g} | {most} | {verdict} |", flush=True)
            missed |= bool(verdict)
    return int(missed)
