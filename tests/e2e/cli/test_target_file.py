"""A target and its cluster as a file, through gectl and Python."""

import json

import numpy as np
import pytest

import ged
from deployed import classifier, outputs

CLUSTER = {
    "name": "Our cluster",
    "base": "Ascend910B2",
    "memory": "96GiB",
    "devices_per_node": 1,
    "network": {"latency": "10ms"},
}


def saved(folder, content, name="cluster.json"):
    (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder / name


def test_a_plan_is_keyed_by_the_files_content_and_opens_and_runs(gectl, tmp_path):
    model, target, plan = classifier(tmp_path), saved(tmp_path, CLUSTER), tmp_path / "a.plan"

    def compiled(*flags):
        return gectl.json("compile", model, "--devices", 2, "--cut", "n", *flags)

    first = compiled("--target", target, "-o", plan)
    assert first["target"] == "Our cluster"
    assert first["estimate"]["step_seconds"] > 0.01
    assert compiled("--soc_version", "Ascend910B2")["estimate"]["step_seconds"] < 0.001
    respelt = dict(reversed(CLUSTER.items())) | {"memory": 96 << 30}
    respelt = saved(
        tmp_path, "\ufeff" + json.dumps(respelt, indent=2).replace("\n", "\r\n"), "b.json"
    )
    assert compiled("--soc_version", respelt)["key"] == first["key"]
    saved(tmp_path, CLUSTER | {"network": {"latency": "11ms"}})
    assert compiled("--target", target)["key"] != first["key"]

    assert "Our cluster" in gectl("inspect", plan).stdout
    gectl("run", model, "--plan", plan, "--out", tmp_path / "got")
    gectl("run", model, "--out", tmp_path / "wanted")
    for got, wanted in zip(outputs(tmp_path / "got"), outputs(tmp_path / "wanted"), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


def test_gectl_names_what_is_wrong_with_a_file(gectl, relu, tmp_path):
    mistyped = saved(tmp_path, CLUSTER | {"memroy": 1})
    assert 'no key "memroy"' in gectl.refusal("compile", relu, "--target", mistyped)
    for flags, cause in [
        (["--soc_version", tmp_path / "none.json"], "none.json"),
        (["--target", saved(tmp_path, "", "empty.json")], "empty.json is empty"),
        (["--target", mistyped, "--soc_version", mistyped], "give only one"),
    ]:
        assert cause in gectl("compile", relu, *flags, status=2).stderr


def test_python_takes_a_path_or_a_dict(package_session, relu, tmp_path):
    path = saved(tmp_path, CLUSTER)
    summaries = [
        package_session.build(relu, **{option: value}).summary
        for option in ("target", "soc_version")
        for value in (path, str(path), CLUSTER)
    ]
    assert {(each.target, each.key) for each in summaries} == {("Our cluster", summaries[0].key)}
    with pytest.raises(ged.InvalidArgumentError, match=r"cannot read .*none\.json"):
        package_session.build(relu, soc_version=tmp_path / "none.json")
