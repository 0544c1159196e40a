"""What the README tells a new user to do."""

import json
import os
import re
import shutil
import subprocess

import pytest

from programs import BIN, ROOT


def json_values(text):
    decoder = json.JSONDecoder()
    return [decoder.raw_decode(text, at.start())[0] for at in re.finditer(r"^\{", text, re.M)]


def test_the_grpcurl_walk_through(tmp_path_factory):
    if not shutil.which("grpcurl"):
        pytest.skip("grpcurl is not installed")
    section = (
        (ROOT / "README.md").read_text().split("\n## With grpcurl alone\n")[1].split("\n## ")[0]
    )
    script = "".join(re.findall(r"```sh\n(.*?)```", section, re.S))
    (promised,) = re.findall(r"```json\n(.*?)```", section, re.S)
    folder = tmp_path_factory.mktemp("readme")
    (folder / "build").mkdir()
    (folder / "build" / "bin").symlink_to(BIN)
    guard = "trap 'jobs -pr | xargs -r kill || true; wait' EXIT\n"
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", guard + script],
        cwd=folder,
        env=os.environ | {"TMPDIR": str(folder)},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    assert "ged.v1.GraphEngine.RunGraph" in done.stdout
    answers = json_values(done.stdout)
    assert {"status": "SERVING"} in answers
    assert any(answer.get("cache") == "CACHE_OUTCOME_MISS" for answer in answers)
    assert json.loads(promised) in answers
    assert json.loads(promised)["floats"] == [9, 0]


def test_the_demo_runs_and_hits_the_cache():
    shown = subprocess.check_output([ROOT / "examples" / "demo.sh", BIN], text=True)
    assert re.findall(r"^cache +(miss|hit)$", shown, re.M) == ["miss", "hit"]
    assert "the median of 5" in shown
    assert not re.search(r"\b(nan|inf)\b", shown)
