"""Installs ged from a git URL of the checkout's last commit, outside it, and runs a model.

    python tests/bench/fresh_clone.py

It builds everything anew, and pip needs its index. The clone is deleted before anything runs.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

ROOT = Path(__file__).resolve().parents[2]
MODEL = ROOT / "tests/data/format_1.onnx"
CLIENT = """
import numpy, ged
with ged.connect() as client, client.session() as session:
    graph = session.build("model.onnx")
    names = [each.name for each in graph.summary.inputs]
    outputs = graph.run({name: numpy.load(f"input_{i}.npy") for i, name in enumerate(names)})
    numpy.save("python.npy", outputs[graph.summary.outputs[0].name])
"""


def check(folder: Path) -> None:
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("GED_", "PYTHONPATH"))}
    env = inherited | {
        "PATH": f"{folder}/prefix/bin:{os.environ['PATH']}",
        "GED_SYSTEM_SOCKET": f"{folder}/none",  # So that both clients start the installed daemon.
    }

    def run(*command: str | Path) -> str:
        print("+", *command, flush=True)
        return subprocess.check_output(command, cwd=folder, env=env, text=True)

    url = ROOT.as_uri()
    run("git", "clone", "--quiet", url, "clone")
    print(run("make", "--no-print-directory", "-C", "clone", "package").splitlines()[-1])
    run("cmake", "--install", "clone/build", "--prefix", "prefix")
    shutil.rmtree(folder / "clone")
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", "--quiet", f"git+{url}#subdirectory=clients/python")

    shutil.copy(MODEL, folder / "model.onnx")
    peer = onnxruntime.InferenceSession(MODEL)
    inputs = {}
    for number, each in enumerate(peer.get_inputs()):
        inputs[each.name] = np.random.default_rng(number).random(each.shape, np.float32)
        np.save(folder / f"input_{number}.npy", inputs[each.name])
    report = json.loads(run("gectl", "run", "model.onnx", "--data", ".", "--out", ".", "--json"))
    assert report["cache"] == "miss"
    (folder / "client.py").write_text(CLIENT)
    run("venv/bin/python", "client.py")
    for name in ("output_0.npy", "python.npy"):
        expected = peer.run(None, inputs)[0]
        np.testing.assert_allclose(np.load(folder / name), expected, rtol=1e-4, atol=1e-5)
    print("gectl and the Python package both match ONNX Runtime.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        check(Path(scratch))
