"""Measures deployment over several devices against its targets.

deployment.py [MEASURE...]
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from harness import BIN, ROOT, SHARED, Measure, Row, report


def matching() -> Iterator[Row]:
    """The worst difference from one device's outputs, over each output's largest magnitude."""
    for name, cuts in {"resnet50": "nh", "bert_base": "n", "gpt_train_step_12l": "n"}.items():
        with tempfile.TemporaryDirectory() as temporary:
            folder, skeleton = Path(temporary), SHARED / "graphs" / "onnx" / f"{name}.onnx"
            materialize = str(ROOT / "tests" / "support" / "materialize.py")
            subprocess.check_output([sys.executable, materialize, skeleton, folder, "batch=12"])
            run = [
                BIN / "gectl",
                "run",
                folder / "model.onnx",
                "--data",
                folder / "test_data_set_0",
            ]
            subprocess.check_output([*run, "--out", folder / "one"])
            for cut, devices in ((cut, devices) for cut in cuts for devices in "234"):
                flags = ["--devices", devices, "--cut", cut]
                subprocess.check_output([*run, *flags, "--out", folder / "many"])
                errors = [
                    np.abs(np.load(folder / "many" / path.name) - (wanted := np.load(path))).max()
                    / max(np.abs(wanted).max(), np.finfo(np.float32).tiny)
                    for path in (folder / "one").iterdir()
                ]
                worst = float(np.nan_to_num(errors, nan=np.inf).max())
                yield f"{name}, cut {cut} on {devices} devices: relative error", worst, 1e-3


MEASURES: dict[str, Measure] = {"matching": matching}

if __name__ == "__main__":
    sys.exit(report(MEASURES, sys.argv[1:]))
