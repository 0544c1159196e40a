"""The models of examples/ through the daemon, against ONNX Runtime and a check for races."""

import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

from materialize import make_inputs, write_weights
from plan_races import assert_race_free
from programs import EXAMPLES, ROOT

LARGE = ["densenet121", "resnet50", "vit_b_16", "gpt2", "gpt_train_step_12l", "llama_8l"]
GRAPHS = [
    *("googlenet", "mobilenet_v2", "bert_base"),
    *(pytest.param(name, marks=pytest.mark.unsanitized) for name in LARGE),
]

# A smaller input_shape, or None for the case's own, and how to deploy the graph.
DEPLOYED = {
    "resnet50": ("image:3,3,64,64", [(2, "n"), (3, "h")]),
    "bert_base": ("input_ids:3,8;attention_mask:3,8", [(2, "n")]),
    "gpt_train_step_12l": (None, [(3, "n")]),
}


@pytest.fixture(params=GRAPHS)
def case(request, tmp_path):
    """A model with seeded weights, its data, and its input_shape. It may take a gigabyte."""
    skeleton = EXAMPLES / f"{request.param}.onnx"
    command = [sys.executable, ROOT / "tests" / "support" / "materialize.py", skeleton, tmp_path]
    yield skeleton, tmp_path, subprocess.check_output(command, text=True).strip()
    shutil.rmtree(tmp_path)


def check_deployed(gectl, folder, data, shapes, deployments):
    """`folder`/out has what one device gives for `data`."""
    command = ["run", folder / "model.onnx", *(["--input_shape", shapes] if shapes else data)]
    if shapes:
        gectl(*command, "--out", folder / "out")
    for devices, cut in deployments:
        gectl(*command, "--devices", devices, "--cut", cut, "--out", folder / cut)
        for path in (folder / "out").iterdir():
            expected, actual = np.load(path), np.load(folder / cut / path.name)
            limit = 1e-3 * np.abs(expected).max()
            np.testing.assert_allclose(actual, expected, rtol=0, atol=limit, strict=True)


def test_outputs_match_and_the_plan_is_safe(gectl, case):
    skeleton, folder, shapes = case
    data, out, plan = folder / "test_data_set_0", folder / "out", folder / "plan"
    flags = ["--input_shape", shapes, "--data", data, "--out", out, "--repeat", 2]
    key = gectl.json("run", folder / "model.onnx", *flags)["key"]
    count = len(list(data.glob("output_*.pb")))
    assert len(list(out.iterdir())) == count > 0
    for index in range(count):
        expected = onnx.numpy_helper.to_array(onnx.load_tensor(data / f"output_{index}.pb"))
        limit = 1e-3 * np.abs(expected).max()
        actual = np.load(out / f"output_{index}.npy")
        np.testing.assert_allclose(
            actual, expected, rtol=0, atol=limit, strict=True, err_msg=str(index)
        )

    assert gectl.json("compile", skeleton, "--input_shape", shapes, "-o", plan)["key"] == key
    assert_race_free(gectl("inspect", plan, "--json").stdout)
    if skeleton.stem in DEPLOYED:
        check_deployed(gectl, folder, ["--data", data], *DEPLOYED[skeleton.stem])


def test_the_check_for_races_finds_planted_ones(gectl, tmp_path):
    flags = ["--input_shape", "image:1,3,224,224", "--soc_version=Ascend910B3", "--max_streams=4"]
    gectl("compile", EXAMPLES / "googlenet.onnx", *flags, "-o", tmp_path / "plan")
    described = gectl("inspect", tmp_path / "plan", "--json").stdout
    assert_race_free(described)
    with pytest.raises(AssertionError, match="races for buffer"):
        assert_race_free(described.replace("TASK_KIND_EVENT_WAIT", "TASK_KIND_KERNEL"))
    plan = json.loads(described)
    for buffer in plan["programs"][0]["buffers"]:
        buffer["offset"] = 0
    with pytest.raises(AssertionError, match="share memory"):
        assert_race_free(json.dumps(plan))


@pytest.mark.unsanitized
@pytest.mark.parametrize("name", ["bert_base", "gpt2", "llama_8l"])
def test_one_compile_serves_a_series_of_shapes(package_session, tmp_path, name):
    skeleton = EXAMPLES / f"{name}.onnx"
    path, model = shutil.copy(skeleton, tmp_path), onnx.load(skeleton, load_external_data=False)
    write_weights(model, tmp_path)
    peer = onnxruntime.InferenceSession(path)
    with package_session.build(path) as graph:
        assert [symbol.name for symbol in graph.plan().symbols] == ["batch", "seq"]
        for batch, seq in [(2, 7), (1, 1), (3, 18), (2, 7)]:
            inputs = make_inputs(model, {"batch": batch, "seq": seq})
            if "attention_mask" in inputs:
                inputs["attention_mask"][1:, -2:] = 0
            pairs = zip(graph.run(inputs).values(), peer.run(None, inputs), strict=True)
            for actual, expected in pairs:
                limit = 1e-3 * np.abs(expected).max()
                np.testing.assert_allclose(actual, expected, rtol=0, atol=limit, strict=True)
    shutil.rmtree(tmp_path)
