"""What the clients write harms neither an input nor, if the writing fails, an older file."""

import os
import stat
from pathlib import Path

import numpy as np
import pytest

import ged
from api import random
from test_package import save


@pytest.fixture
def files(gectl, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path, random(8, 1000), "w.bin")
    gectl("compile", "m.onnx", "-o", "m.plan", "--name", tmp_path, "--dump", "dump")
    for folder in ("data", "chained"):
        Path(folder).mkdir()
    np.save("data/input_0.npy", random(2, 8))
    gectl("run", "m.onnx", "--data=data", "--out=out")
    Path("key.pem").write_text("secret")
    os.link("m.onnx", "hard")
    for link, target in {
        "soft": "m.onnx",
        "here": ".",
        "dangling": "new",
        "p.times": "w.bin",
        "chained/output_0.npy": "../data/input_0.npy",
        "chained/00-import.ir": "../m.onnx",
    }.items():
        os.symlink(target, link)
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_gectl_refuses_before_any_work(gectl, files):
    before, compiles = contents(files), gectl.json("stats")["compiles"]
    for command in (
        *(f"compile m.onnx -o {name}" for name in ("m.onnx", "hard", "soft", "here/m.onnx", "p")),
        "compile soft --html data/../m.onnx",
        "compile m.onnx -o w.bin --max_streams=1",
        "compile m.onnx -o made/../m.onnx --dump made",
        "compile m.onnx --dump chained",
        "compile m.onnx -o key.pem --tls-key key.pem",
        "run m.onnx --trace w.bin",
        "run m.onnx --plan m.plan --trace m.plan",
        "run m.onnx --data data --trace data/input_0.npy",
        "run m.onnx --data data --out chained",
        "inspect m.plan --html m.plan",
        "inspect m.plan --html m.plan.times",
    ):
        assert "would overwrite an input" in gectl.refusal(*command.split()), command
    for command in (
        "compile m.onnx -o new --html here/new",
        "compile m.onnx -o new --html dangling",
        "compile m.onnx -o new --html new.times",
        "compile m.onnx -o made/00-import.ir --dump made",
        "run m.onnx --out made --trace made/output_0.npy",
    ):
        assert "would both write" in gectl.refusal(*command.split()), command
    assert (contents(files), gectl.json("stats")["compiles"]) == (before, compiles)


def test_gectl_shares_folders_and_devices_and_follows_links(gectl, files):
    gectl("run", "m.onnx", "--data=data", "--out=data", "--dump=data", "--trace=data/trace.json")
    gectl("compile", "m.onnx", "-o", "/dev/null", "--html", "/dev/null")
    gectl("compile", "m.onnx", "-o", "dangling")
    Path("new").chmod(0o640)
    gectl("compile", "m.onnx", "-o", "dangling")
    assert Path("dangling").is_symlink()
    assert stat.S_IMODE(Path("new").stat().st_mode) == 0o640
    assert Path("new").read_bytes() == Path("m.plan").read_bytes()
    assert "<html" in gectl("inspect", "m.plan", "--html", "/dev/stdout").stdout


def test_a_failed_write_leaves_the_older_file(gectl, files):
    # Not by preexec_fn: gRPC's threads would restart in the forked child, and abort it.
    limited = ["prlimit", "--fsize=64"]
    for name in ("page", "trace"):
        Path(name).write_text("older")
    before = contents(files)
    for command in (
        "compile m.onnx -o m.plan",
        "compile m.onnx --dump dump",
        "inspect m.plan --html page",
        "run m.onnx --out out",
        "run m.onnx --trace trace",
    ):
        assert "too large" in gectl(*command.split(), status=1, launcher=limited).stderr
    assert contents(files) == before


def test_pythons_trace_spares_the_model(package_session, files):
    before = contents(files)
    graph = package_session.build("m.onnx", profiling=True)
    run = graph.loop(1, inputs={"x": random(2, 8)}, profile=True)
    list(run)
    for name in ("m.onnx", "hard", "here/w.bin"):
        with pytest.raises(ged.InvalidArgumentError, match="would overwrite"):
            run.write_trace(name)
    assert contents(files) == before
    run.write_trace("dangling")
    assert "traceEvents" in Path("new").read_text()
