"""The Python package: models, finding a daemon, and installing it."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import ged
from api import linear, make_external, random
from programs import BIN, ROOT, wait_until
from stateful import counting


def save(folder, weight, location=None):
    built = linear(weight)
    if location:
        (folder / location).write_bytes(make_external(built, location, gap=3))
    (folder / "m.onnx").write_bytes(built.SerializeToString())
    return folder / "m.onnx"


@pytest.mark.parametrize("location", [None, "weights é.bin"])
@pytest.mark.parametrize("columns", [2, 600_000])
def test_large_weights_travel_once_and_only_for_a_run(daemon, gectl, tmp_path, location, columns):
    weight, x = random(8, columns), random(2, 8, seed=1)
    path = save(tmp_path, weight, location)
    with ged.connect(daemon.address) as client, client.session() as session:
        before = client.stats().uploaded_bytes
        graph = session.build(path)
        assert client.stats().uploaded_bytes == before
        for _ in range(2):
            np.testing.assert_allclose(graph.run({"x": x})["y"], x @ weight, atol=1e-4)
        assert client.stats().uploaded_bytes - before == (columns > 2) * weight.nbytes
        assert graph.plan().key == graph.summary.key == gectl.json("compile", path)["key"]
        assert session.build(str(path)).cache == "hit"


def test_external_files_are_needed_only_for_a_run_and_only_from_the_models_folder(
    package_session, tmp_path
):
    (tmp_path / "model").mkdir()
    path = save(tmp_path / "model", random(8, 1000), "w.bin")
    graph, inputs = package_session.build(path), {"x": random(2, 8)}
    with pytest.raises(ged.NotFoundError, match="from its path"):
        package_session.build(path.read_bytes()).run(inputs)
    (tmp_path / "model/w.bin").rename(tmp_path / "w.bin")
    with pytest.raises(ged.NotFoundError, match="w.bin is missing"):
        graph.run(inputs)
    (tmp_path / "model/w.bin").write_bytes(bytes(10))
    with pytest.raises(ged.InvalidArgumentError, match="shorter than declared"):
        graph.run(inputs)
    with pytest.raises(ged.InvalidArgumentError, match="outside the model's folder"):
        package_session.build(save(tmp_path / "model", random(8, 1000), "../w.bin")).run(inputs)


def test_errors_name_their_cause(package_session, tmp_path):
    data = linear(random(8, 2)).SerializeToString()
    graph = package_session.build(data)
    with pytest.raises(ged.InvalidArgumentError, match=r'"x": f64\[2,8\].*f32\[2,8\]'):
        graph.run({"x": np.zeros((2, 8))})
    with pytest.raises(ged.InvalidArgumentError, match="complex64"):
        graph.run({"x": np.zeros((2, 8), np.complex64)})
    with pytest.raises(ged.InvalidArgumentError, match="input_shapes is no build option"):
        package_session.build(data, input_shapes="x:1")
    with pytest.raises(ged.InvalidArgumentError, match="max_streams"):
        package_session.build(data, max_streams="many")
    with pytest.raises(ged.InvalidArgumentError, match="not an ONNX model"):
        package_session.build(b"\xff\xff")
    with pytest.raises(ged.InvalidArgumentError, match="neither host:port"):
        ged.connect("/tmp/ged.sock")
    with pytest.raises(ged.UnavailableError, match="absent.sock"):
        ged.connect(f"unix://{tmp_path}/absent.sock").session()
    x = random(2, 8)
    assert np.array_equal(graph.run({"x": x.astype(">f4")})["y"], graph.run({"x": x})["y"])


@pytest.mark.usefixtures("no_daemon")
def test_the_daemon_is_chosen_in_order(start_daemon, monkeypatch):
    system, named = start_daemon(), start_daemon()
    monkeypatch.setenv("GED_SYSTEM_SOCKET", system.address.removeprefix("unix://"))
    with ged.connect() as client:
        assert client.address == system.address
        client.session()
    monkeypatch.setenv("GED_SERVER", named.address)
    with ged.connect() as client, ged.connect(system.address) as other:
        assert (client.address, other.address) == (named.address, system.address)
        assert other.stats().sessions == 0


@pytest.mark.usefixtures("no_daemon")
def test_a_private_daemon_outlives_its_thread_and_not_its_client(monkeypatch, tmp_path):
    monkeypatch.delenv("GED_DAEMON")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ged.UnavailableError, match="GED_DAEMON"):
        ged.connect()
    monkeypatch.setenv("PATH", str(BIN))
    clients = []
    thread = threading.Thread(target=lambda: clients.append(ged.connect()))
    thread.start()
    thread.join()
    with clients[0] as client:
        assert client.session().build(counting()).cache == "miss"
    assert not Path(client.address.removeprefix("unix://")).parent.exists()


@pytest.mark.usefixtures("no_daemon")
def test_a_private_daemon_ends_when_its_process_is_killed():
    script = "import ged; client = ged.connect(); print(client.address, flush=True); input()"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script], text=True, **pipes) as process:
        socket = Path(process.stdout.readline().strip().removeprefix("unix://"))
        assert socket.exists()
        process.send_signal(signal.SIGKILL)
        process.communicate(timeout=60)  # The daemon holds standard error open while it lives.
    wait_until(lambda: not socket.exists(), "the socket to go")
    shutil.rmtree(socket.parent)


def test_sessions_are_closed_when_python_exits(start_daemon):
    address = start_daemon().address
    script = "import sys, ged; client = ged.connect(sys.argv[1]); client.session()"
    subprocess.run([sys.executable, "-c", script, address], check=True)
    with ged.connect(address) as client:
        assert client.stats().sessions == 0


CHECK = """
import importlib.metadata, pathlib, sys, ged
folder = pathlib.Path(ged.__file__).parent
assert folder.is_relative_to(sys.argv[1]) and (folder / "py.typed").exists()
assert (folder / "v1/graph_pb2.pyi").exists() and (folder / "torch/backend.py").exists()
assert importlib.metadata.entry_points(group="torch_dynamo_backends")["ged"]
with ged.connect() as client:
    assert client.session().build(sys.argv[2]).plan().outputs[0].name == "y"
assert not {"torch", "onnx"} & set(sys.modules)
"""


@pytest.mark.unsanitized
@pytest.mark.usefixtures("no_daemon")
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_installs_it(tmp_path, source):
    def run(*command, **options):
        subprocess.run(list(map(str, command)), cwd=tmp_path, check=True, **options)

    def pip(command, *arguments):
        offline = ["--no-build-isolation", "--no-deps", "--no-index", "--no-cache-dir"]
        run(sys.executable, "-m", "pip", command, "-q", *offline, *arguments)

    repository = tmp_path / "repository"
    generated = shutil.ignore_patterns("v1", "build", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT / "clients/python", repository / "clients/python", ignore=generated)
    shutil.copytree(ROOT / "proto", repository / "proto")
    if source == "wheel":
        pip("wheel", repository / "clients/python")
        (requirement,) = tmp_path.glob("*.whl")
    else:
        git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@invalid"]
        for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Test"]):
            run(*git, *command)
        requirement = f"git+file://{repository}#subdirectory=clients/python"
    pip("install", "--target", "site", requirement)
    shutil.rmtree(repository)
    env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    run(tmp_path / "site/bin/ged-plan", "--help", env=env)
    run(sys.executable, "-c", CHECK, tmp_path / "site", save(tmp_path, random(8, 2)), env=env)
