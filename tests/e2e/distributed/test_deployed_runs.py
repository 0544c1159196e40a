"""Deployed graphs run in one daemon, and take and give whole tensors."""

import functools
import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from deployed import classifier, outputs, training
from onnx_models import assert_same, floats, parse, reference
from programs import Gectl


@pytest.mark.parametrize(
    ("options", "shapes"),
    [
        ({"cut": "n", "batch_inputs": ["x"]}, [(5, 11), (1, 4), (7, 9)]),
        ({"cut": "h"}, [(5, 11), (1, 3), (2, 20)]),
        ({"cut": "all"}, [(6, 5), (1, 12)]),
        (
            {"input_shape": "x:-1,3,11,6", "dynamic_batch_size": "2,3,8"},
            [(3, 11), (8, 11), (2, 11)],
        ),
    ],
)
def test_shapes_change_from_run_to_run(package_session, tmp_path, options, shapes):
    path = classifier(tmp_path, "n,3,h,6")
    with package_session.build(path, devices=3, **options) as graph:
        for batch, height in shapes:
            inputs = {"x": floats(batch, 3, height, 6)}
            assert_same(list(graph.run(inputs).values()), reference(onnx.load(path), inputs))


@pytest.mark.parametrize(
    ("mode", "transform", "height"),
    [
        ("nearest", "asymmetric", 256),
        ("nearest", "half_pixel", 249),
        ("linear", "half_pixel", 256),
        ("linear", "align_corners", 249),
        ("cubic", "pytorch_half_pixel", 21),
    ],
)
def test_a_resize_works_in_bands(package_session, tmp_path, mode, transform, height):
    model = parse(
        f"""g (float[n,8,32,32] x) => (y) {{
            a = Conv <pads = [1, 1, 1, 1]> (x, w)
            to = Constant <value_ints = [{height}, 200]> ()
            b = Resize <
                axes = [2, 3], mode = "{mode}", coordinate_transformation_mode = "{transform}"
            > (a,,, to)
            y = Softmax <axis = 1> (b)
        }}"""
    )
    model.graph.initializer.append(numpy_helper.from_array(floats(8, 8, 3, 3) / 8, "w"))
    onnx.save(model, tmp_path / "model.onnx")
    inputs = {"x": floats(1, 8, 32, 32)}
    build = functools.partial(package_session.build, tmp_path / "model.onnx")
    with build(input_shape="x:1,8,32,32") as whole:
        wanted, arena = whole.run(inputs)["y"], whole.summary.arena_bytes
    with build(input_shape="x:1,8,32,32", devices=4, cut="h") as graph:
        assert_same([graph.run(inputs)["y"]], [wanted])
        assert graph.summary.arena_bytes < 0.55 * arena
    with build(devices=5, cut="h") as graph:  # One graph then serves all ranks.
        assert_same([graph.run(inputs)["y"]], [wanted])


@pytest.mark.parametrize("options", [{}, {"shard": "weight"}, {"pipeline_stages": 2}])
def test_the_session_has_whole_variables_between_loops(package_session, tmp_path, options):
    path, start = training(tmp_path), floats(4, 67, 67) / 8
    names, batches = ["u", "v", "mu", "mv"], [(x,) for x in floats(6, 8, 67)]

    def train(**deployment):
        with package_session.build(path, **deployment) as graph:
            package_session.write_variables(dict(zip(names, start, strict=True)))
            losses = [step.outputs["loss"] for step in graph.loop(3, {"q": batches[:3]})]
            package_session.write_variables({"v": package_session.read_variables(["u"])["u"]})
            losses += [step.outputs["loss"] for step in graph.loop(3, {"q": batches[3:]})]
        return [np.array(losses), *package_session.read_variables(names).values()]

    assert_same(train(devices=4, **options), train())


def test_a_plan_runs_without_a_daemon_and_is_not_deployed_twice(gectl, tmp_path):
    path, plan, trace = classifier(tmp_path), tmp_path / "plan", tmp_path / "trace.json"
    gectl("compile", path, "--devices", 4, "--cut", "n", "--profiling", "-o", plan)
    gectl("run", path, "--out", tmp_path / "one")
    report = gectl.json("run", path, "--plan", plan, "--out", tmp_path / "four", "--trace", trace)
    assert_same(outputs(tmp_path / "four"), outputs(tmp_path / "one"))
    assert len(report["profiles"][0]["all_reduce_ms"]) == 1
    events = json.loads(trace.read_text())["traceEvents"]
    assert [event.get("args", {}).get("ops") for event in events].count(["AllReduce"]) == 1
    assert "deploying twice" in gectl("run", path, "--plan", plan, "--devices", 4, status=2).stderr


def test_a_daemon_refuses_more_ranks_than_it_can_hold(start_daemon, tmp_path):
    gectl = Gectl(start_daemon("--memory-bytes", "64MiB").address)
    path = classifier(tmp_path, "64,3,256,256")
    gectl("compile", path, "--devices", 64, "--cut", "n")
    assert "64 ranks in one process" in gectl.refusal("run", path, "--devices", 64, "--cut", "n")
    gectl("run", classifier(tmp_path), "--devices", 2)


def test_a_plan_that_fits_only_without_overlap_goes_without(gectl, tmp_path):
    def compiled(*flags):
        deployed = ("--soc_version", "Ascend910B2", "--devices", 2, "--recompute", "none")
        return gectl.json("compile", training(tmp_path), *deployed, "--shard", "weight", *flags)

    usual, serial = compiled()["estimate"], compiled("--enable_single_stream")["estimate"]
    assert usual["step_seconds"] < serial["step_seconds"]
    assert usual["device_bytes"] > serial["device_bytes"]
    tight = compiled("--memory_limit", serial["device_bytes"])["estimate"]
    assert tight["device_bytes"] == serial["device_bytes"]
