"""One table of model files for both clients, and what they say of a run."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import ged
from api import linear, make_external, model, random
from programs import BIN, Gectl, wait_until

X = random(2, 8, seed=1)


class RefusedError(Exception):
    pass


def run_in_python(daemon, path, meanwhile):
    try:
        with ged.connect(daemon.address) as client, client.session() as session:
            graph = session.build(path)
            meanwhile()
            return graph.run({"x": X})["y"]
    except ged.Error as error:
        raise RefusedError(str(error)) from None


def has_socket(process):
    with contextlib.suppress(FileNotFoundError):
        return any("socket:" in os.readlink(fd) for fd in Path(f"/proc/{process.pid}/fd").iterdir())


def run_in_gectl(daemon, path, meanwhile):
    """The daemon is stopped until gectl has read the model and turned to it."""
    np.save("input_0.npy", X)
    command = [BIN / "gectl", "run", path, "--data", ".", "--out", "out"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        gectl = subprocess.Popen(command, env=Gectl(daemon.address).env, text=True, **pipes)
        wait_until(lambda: gectl.poll() is not None or has_socket(gectl), "gectl to connect")
        meanwhile()
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    error = gectl.communicate(timeout=60)[1]
    if gectl.returncode == 1:
        raise RefusedError(error)
    assert gectl.returncode == 0, error
    return np.load("out/output_0.npy")


@pytest.fixture(params=[run_in_python, run_in_gectl])
def run(request, daemon, tmp_path, monkeypatch):
    """Builds a model, calls `meanwhile`, and runs it on X."""
    monkeypatch.chdir(tmp_path)
    return lambda path, meanwhile=lambda: None: request.param(daemon, path, meanwhile)


def save(folder, weight, **entries):
    """Writes m.onnx, and w.bin with the weight from byte 4. `entries` replace the model's own."""
    built = linear(weight)
    Path(folder, "sub").mkdir(parents=True)
    Path(folder, "w.bin").write_bytes(make_external(built, "w.bin", gap=4))
    listed = built.graph.initializer[0].external_data
    entries = {entry.key: entry.value for entry in listed} | entries
    del listed[:]
    for key, value in entries.items():
        listed.add(key=key, value=value.format(bytes=weight.nbytes, folder=Path(folder).absolute()))
    Path(folder, "m.onnx").write_bytes(built.SerializeToString())
    return f"{folder}/m.onnx"


# The entries of the weight, and the words of the refusal if there is one.
ENTRIES = [
    ({}, None),
    ({"length": "{bytes}", "checksum": "0"}, None),
    ({"location": "./w.bin", "offset": "+04"}, None),
    ({"location": "link.bin"}, None),
    ({"length": "8"}, "shorter than declared"),
    ({"length": "{bytes}0"}, "longer than declared"),
    ({"length": "all"}, "not a number of bytes"),
    ({"offset": ""}, "not a number of bytes"),
    ({"offset": "-4"}, "not a number of bytes"),
    ({"offset": "\N{ARABIC-INDIC DIGIT FOUR}"}, "not a number of bytes"),
    ({"offset": "9" * 30}, "not a number of bytes"),
    ({"offset": "5"}, "shorter than declared"),
    ({"location": "sub/../w.bin"}, "outside the model's folder"),
    ({"location": "{folder}/w.bin"}, "outside the model's folder"),
    ({"location": "away.bin"}, "outside the model's folder"),
    ({"location": "none.bin"}, 'none.bin|weight "w"'),
    ({"location": "sub"}, "sub"),
    ({"location": "loop.bin"}, 'loop.bin|weight "w"'),
    ({"location": ""}, '"w"'),
]


@pytest.mark.parametrize("columns", [2, 1000])
@pytest.mark.parametrize(("entries", "refusal"), ENTRIES, ids=str)
def test_external_data(run, columns, entries, refusal):
    weight = random(8, columns)
    path = save("model", weight, **entries)
    Path("outside.bin").write_bytes(Path("model/w.bin").read_bytes())
    for name, target in {"link": "w.bin", "away": "../outside.bin", "loop": "loop.bin"}.items():
        os.symlink(target, f"model/{name}.bin")
    if refusal:
        with pytest.raises(RefusedError, match=refusal):
            run(path)
    else:
        np.testing.assert_allclose(run(path), X @ weight, atol=1e-5)


def relink(link, target):
    os.remove(link)
    os.symlink(target, link)


@pytest.mark.parametrize("moved", ["folder", "file"])
def test_a_moved_link_leaves_the_weights_of_the_build(run, moved):
    weight = random(8, 1000)
    save("v1", weight, location="link.bin")
    save("v1/v2", weight + 1, location="link.bin")
    for link, target in {"now": "v1", "v1/link.bin": "w.bin", "v1/v2/link.bin": "w.bin"}.items():
        os.symlink(target, link)
    link, target = ("now", "v1/v2") if moved == "folder" else ("v1/link.bin", "v2/w.bin")
    got = run("now/m.onnx", lambda: relink(link, target))
    np.testing.assert_allclose(got, X @ weight, atol=1e-5)


def overwrite(keep_time):
    before = os.stat("v1/w.bin")
    with open("v1/w.bin", "r+b") as file:
        file.write(Path("v2/w.bin").read_bytes())
    if keep_time:
        os.utime("v1/w.bin", ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "change",
    [
        lambda: overwrite(keep_time=False),
        lambda: overwrite(keep_time=True),
        lambda: os.truncate("v1/w.bin", 10),
        lambda: os.replace("v2/w.bin", "v1/w.bin"),
    ],
    ids=["overwritten", "overwritten with its old time", "truncated", "replaced"],
)
def test_weights_that_change_after_the_build_are_never_used(run, change):
    weight = random(8, 1000)
    path = save("v1", weight)
    save("v2", weight + 1)
    try:
        outcome = run(path, change)
    except RefusedError as error:
        outcome = str(error)
    if isinstance(outcome, str):
        assert "w.bin" in outcome
    else:
        np.testing.assert_allclose(outcome, X @ weight, atol=1e-5)


def run_difference(gectl, folder, names, **how):
    """Runs a - b on files of 1 and 10 with those names. None makes an .npy file."""
    onnx.save(
        model([helper.make_node("Sub", ["a", "b"], ["y"])], {"a": [1], "b": [1]}, ["y"]),
        folder / "m.onnx",
    )
    for number, (name, value) in enumerate(zip(names, np.float32([[1], [10]]), strict=True)):
        if name is None:
            np.save(folder / f"input_{number}.npy", value)
        else:
            onnx.save_tensor(numpy_helper.from_array(value, name), folder / f"input_{number}.pb")
    return gectl("run", folder / "m.onnx", "--data", folder, "--out", folder / "out", **how)


@pytest.mark.parametrize(
    ("names", "expected"), [("ab", -9), ("ba", 9), (["", ""], -9), ([None, "b"], -9)]
)
def test_tensor_files_are_bound_by_their_names(gectl, tmp_path, names, expected):
    run_difference(gectl, tmp_path, names)
    assert np.load(tmp_path / "out/output_0.npy") == [expected]


@pytest.mark.parametrize(
    ("names", "words"),
    [("aa", 'both for input "a"'), (["b", None], 'both for input "b"'), ("ac", 'named "c"')],
)
def test_tensor_files_whose_names_do_not_fit_are_refused(gectl, tmp_path, names, words):
    assert words in run_difference(gectl, tmp_path, names, status=1).stderr


@pytest.mark.parametrize(
    ("options", "ending"),
    [
        ({}, ""),
        ({"soc_version": "Ascend910B3"}, ", in place of Ascend910B3"),
        ({"devices": 2}, ", shared by all 2 ranks"),
    ],
)
def test_a_run_says_what_ran_it(gectl, package_session, tmp_path, options, ending):
    path, plan = tmp_path / "m.onnx", tmp_path / "m.plan"
    onnx.save(linear(random(8, 4)), path)
    flags = [f"--{key}={value}" for key, value in options.items()]
    expected = gectl.json("stats")["device"] + ending
    assert package_session.build(path, **options).run({"x": X}).device == expected
    assert f" {expected}\n" in gectl("run", path, *flags).stdout
    gectl("compile", path, "-o", plan, *flags)
    assert gectl.json("run", path, "--plan", plan)["device"] == expected


@pytest.mark.parametrize("rows", [4, "n"])
def test_ranks_have_modelled_times_only_for_known_shapes(gectl, tmp_path, rows):
    onnx.save(linear(random(64, 64), rows), tmp_path / "m.onnx")
    command = ["compile", tmp_path / "m.onnx", "--devices", 2]
    figures = gectl.json(*command)["deployment"]["ranks"][0]["figures"]
    assert bool(figures["modelled_step_ns"]) == (rows == 4)
    assert (f"{'-':>11}" * 3 in gectl(*command).stdout) == (rows == "n")
