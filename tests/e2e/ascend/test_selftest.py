"""gectl selftest, on the double of CANN."""

import json
import os

import pytest

from programs import BIN, Gectl

CANN = {"ASCEND_HOME_PATH": str(BIN.parent / "cann" / "current"), "ASCEND_OPP_PATH": "/"}


def test_every_case_agrees_and_breaks_no_rule(start_daemon, relu, tmp_path):
    report = tmp_path / "report.json"
    daemon = start_daemon("--backend", "ascend", env=CANN | {"CANN_DOUBLE": f"report={report}"})
    gectl = Gectl(daemon.address)
    found = gectl.json("selftest", "-o", tmp_path / "measured.json")
    assert found["ok"]
    assert found["gectl"] == found["daemon"]
    assert "Ascend910B3" in found["device"]
    assert {case["verdict"] for case in found["cases"]} == {"ok"}
    assert 0 < max(case["worst_error"] for case in found["cases"]) < 0.03
    assert {"Conv", "Training, SGD", "Training, AdamW"} <= {case["op"] for case in found["cases"]}
    product = found["rates"]["matrix.bf16"]
    assert 0 < product["measured"] < product["modelled"] / 100, "the double is far slower"
    assert json.loads((tmp_path / "measured.json").read_text()) == found["target"]
    assert found["target"]["matrix"]["bf16"].endswith(("MFLOP/s", "GFLOP/s"))
    planned = gectl.json("compile", relu, "--target", tmp_path / "measured.json")
    assert planned["target"] == "measured Ascend910B3"
    assert gectl.json("sessions")["sessions"] == []
    daemon.stop()
    assert json.loads(report.read_text())["broken"] == []


@pytest.mark.unsanitized
def test_a_wrong_result_and_a_failure_are_named():
    env = os.environ | CANN | {"CANN_DOUBLE": "wrong=aclnnLogSoftmax fail=aclnnErf:1"}
    env.pop("GED_SERVER", None)
    done = Gectl("")("selftest", "--backend", "ascend", status=1, env=env)
    rows = [line.split() for line in done.stdout.split("\n\n")[1].splitlines()[1:]]
    erf, softmax = (row for row in rows if row[-1] != "ok")
    assert erf[:4] == ["Erf", "f32", "-", "failed:"]
    assert "aclnnErf" in erf
    assert softmax[:5] == ["LogSoftmax", "f32", "0.001", "differs:", "y[0]"]
    assert f"2 of the {len(rows)} cases" in done.stderr


def test_a_daemon_that_is_not_there_is_no_finding(tmp_path):
    assert Gectl(f"unix://{tmp_path}/none.sock")("selftest", status=1).stdout == ""
