"""gectl on graphs with variables, queues and profiling points."""

import json

import numpy as np
import pytest
from onnx import TensorProto, helper

import ged
from api import model
from stateful import full


@pytest.fixture
def path(tmp_path):
    """total += batch; y = total @ x."""
    floats = TensorProto.FLOAT
    nodes = [
        helper.make_node("Variable", [], ["total"], domain="ged", dtype=floats, shape=[2, 2]),
        helper.make_node(
            "GetNext", [], ["batch"], domain="ged", queue="q", dtypes=[floats], ranks=[1], dims=[2]
        ),
        helper.make_node("Add", ["total", "batch"], ["sum"], "add"),
        helper.make_node("Assign", ["total", "sum"], [], domain="ged"),
        helper.make_node("MatMul", ["sum", "x"], ["y"], "product"),
    ]
    nodes[0].attribute.append(helper.make_attribute("name", "total"))
    built = model(nodes, {"x": [2, 2]}, ["sum", "y"])
    built.opset_import.append(helper.make_opsetid("ged", 1))
    (tmp_path / "m.onnx").write_bytes(built.SerializeToString())
    return tmp_path / "m.onnx"


def test_seeded_state_is_the_same_here_and_in_a_daemon(gectl, path):
    def total(*flags):
        gectl("run", path, "--out", path.parent, *flags)
        return np.load(path.parent / "output_0.npy")

    gectl("compile", path, "-o", path.parent / "plan")
    one, two, six = total(), total("--iterations_per_loop", 2), total("--repeat", 6)
    assert (two > one).all()
    np.testing.assert_allclose(six, one + 5 * (two - one), rtol=1e-4)
    looped = ["--iterations_per_loop", 3, "--repeat", 2]
    assert np.array_equal(total(*looped), six)
    assert np.array_equal(total(*looped, "--plan", path.parent / "plan"), six)
    gectl("run", path, "--iterations_per_loop", 0, status=2)


def test_a_sessions_own_values_are_kept(gectl, path, package_session):
    package_session.write_variables({"total": full(100, 2, 2)})
    gectl("run", path, "--session", package_session.id, "--iterations_per_loop", 4)
    values = package_session.read_variables(["total", "ge_global_step"])
    assert values["ge_global_step"] == 4
    assert ((values["total"] > 100) & (values["total"] < 100.4)).all()


@pytest.mark.parametrize("local", [False, True])
def test_a_profiled_run_gives_a_breakdown_and_a_trace(gectl, path, local):
    gectl("compile", path, "--profiling", "-o", path.parent / "plan")
    command = ["run", path, "--iterations_per_loop", 3, "--trace", path.parent / "trace.json"]
    command += ["--plan", path.parent / "plan"] * local
    assert "the mean of 3 steps" in gectl(*command).stdout
    assert [each["step"] for each in gectl.json(*command)["profiles"]] == [0, 1, 2]
    events = json.loads((path.parent / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events].count("product") == 3


POINTS = '{"output": "/unused", "training_trace": "on", "fp_point": "product", "bp_point": ""}'


@pytest.mark.parametrize(
    ("mode", "text", "given", "expected"),
    [
        ("true", "", {}, {"profiling": True}),
        (" TRUE\n", POINTS, {}, {"fp_point": "product"}),
        ("", POINTS, {}, {"fp_point": "product"}),
        ("true", POINTS, {"fp_point": "add"}, {"fp_point": "add"}),
        ("true", POINTS, {"profiling": False}, {}),
        ("false", POINTS, {}, {}),
        ("true", '{"training_trace": "off"}', {}, {}),
        ("maybe", "", {}, "PROFILING_MODE"),
        ("true", "training_trace", {}, "not JSON"),
        ("true", "[]", {}, "JSON object"),
        ("true", '{"fp_point": 1}', {}, "string"),
        ("true", '{"bp_point": "nowhere"}', {}, '"nowhere" matches no node'),
    ],
)
def test_both_clients_read_ges_environment(
    gectl, package_session, path, monkeypatch, mode, text, given, expected
):
    key = isinstance(expected, dict) and package_session.build(path, **expected).summary.key
    settings = {"PROFILING_MODE": mode, "PROFILING_OPTIONS": text}
    for item in settings.items():
        monkeypatch.setenv(*item)
    flags = [f"--{name}={str(value).lower()}" for name, value in given.items()]
    done = gectl("compile", path, "--json", *flags, env=gectl.env | settings, status=int(not key))
    if key:
        assert json.loads(done.stdout)["key"] == key
        assert package_session.build(path, **given).summary.key == key
        return
    assert expected in done.stderr
    with pytest.raises(ged.InvalidArgumentError, match=expected):
        package_session.build(path)
