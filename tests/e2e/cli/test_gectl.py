"""gectl's commands, files and exit statuses."""

import json
import os
import pty
import signal
import socket
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from google.protobuf import json_format
from onnx import helper, numpy_helper

from api import Client, Session, linear, long_chain, make_external, message, model, random
from programs import BIN, Gectl, wait_until

WEIGHT, X = random(6, 3), random(4, 6, seed=1)
PLAN_HEADER_BYTES = 56


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The working folder: m.onnx has an open batch and an external weight, and data/ its input."""
    monkeypatch.chdir(tmp_path)
    onnx_model = linear(WEIGHT, rows="batch")
    Path("weights.bin").write_bytes(make_external(onnx_model))
    onnx.save(onnx_model, "m.onnx")
    Path("data").mkdir()
    np.save("data/input_0.npy", X)


def check_run(gectl, *flags, path="m.onnx", **options):
    done = gectl("run", path, "--data", "data", "--out", "out/put", "--json", *flags, **options)
    np.testing.assert_allclose(np.load("out/put/output_0.npy"), X @ WEIGHT, atol=1e-5, strict=True)
    return json.loads(done.stdout)


def save_identity(array):
    result = model([], {}, ["x"])
    dtype = helper.np_dtype_to_tensor_dtype(array.dtype.newbyteorder("="))
    result.graph.input.append(helper.make_tensor_value_info("x", dtype, None))
    onnx.save(result, "m.onnx")


def save_endless():
    onnx.save(linear(random(512, 512), rows=640), "endless.onnx")
    return [BIN / "gectl", "run", "endless.onnx", "--repeat", "1000000"]


def test_compile_misses_then_hits_and_sends_no_weights(start_daemon):
    gectl = Gectl(start_daemon().address)
    Path("weights.bin").unlink()
    first = gectl.json("compile", "m.onnx", "--input_shape", "x:4,6")
    second = gectl.json("compile", "--input-shape=x:4,6", "m.onnx")
    assert (first["cache"], second["cache"], second["key"]) == ("miss", "hit", first["key"])
    assert isinstance(first["arena_bytes"], int)
    stats = gectl.json("stats")
    assert (stats["compiles"], stats["uploaded_bytes"], stats["sessions"]) == (1, 0, 0)
    assert "weights.bin" in gectl.refusal("run", "m.onnx", "--data", "data")


def test_the_data_gives_the_shapes(gectl):
    key = gectl.json("compile", "m.onnx", "--input_shape", "x:4,6")["key"]
    result = check_run(gectl, "--repeat", 3)
    assert (result["key"], result["cache"], len(result["step_ms"])) == (key, "hit", 3)
    assert "f32[4,6] is given" in gectl.refusal(
        "run", "m.onnx", "--data=data", "--input_shape=x:5,6"
    )


def test_only_weights_that_the_plan_needs_and_the_session_lacks_are_sent(start_daemon):
    address = start_daemon().address
    gectl, client = Gectl(address), Client(address)
    nodes = [helper.make_node("MatMul", ["x", name], [f"x{name}"]) for name in "abc"]
    weights = {"a": WEIGHT, "b": WEIGHT, "c": WEIGHT + 1}
    onnx.save(model(nodes, {"x": X.shape}, ["xa", "xb"], weights), "m.onnx")
    session = Session(client)
    for _ in range(2):
        check_run(gectl, "--session", session.id)
        assert client.stats().uploaded_bytes == WEIGHT.nbytes
    assert session.states() == {}


def test_random_inputs_are_seeded(gectl):
    for out in "ab":
        gectl("run", "m.onnx", "--input_shape", "x:2,6", "--out", out)
    first, second = (np.load(f"{out}/output_0.npy") for out in "ab")
    np.testing.assert_array_equal(first, second)
    assert len(np.unique(first)) == first.size


def test_the_summary_is_readable_and_keeps_names_as_text(gectl):
    onnx.save(
        model([helper.make_node("Neg", ["x"], ["y\x1b[2J"])], {"x": [7]}, ["y\x1b[2J"]), "m.onnx"
    )
    done = gectl("run", "m.onnx", "--repeat=2")
    for word in ("tasks", "stream", "arena", "passes", "median of 2", "y\\x1b[2J f32[7] = -0."):
        assert word in done.stdout
    assert done.stderr == ""


def test_a_terminal_gets_progress(gectl):
    ours, theirs = pty.openpty()
    command = [BIN / "gectl", "compile", "m.onnx", "--input_shape=x:99,6"]
    subprocess.run(command, env=gectl.env | {"TERM": "xterm"}, stderr=theirs, check=True)
    os.close(theirs)
    shown = os.read(ours, 1 << 16)
    os.close(ours)
    assert shown.count(b"] compiling: ") > 3


@pytest.mark.parametrize(
    ("words", "where"), [(["m.onnx", "--dump", "a/b"], "a/b"), (["--dump", "m.onnx"], "ged-dump")]
)
def test_dump_writes_the_ir_even_of_a_cached_plan(gectl, words, where):
    gectl("compile", "m.onnx", "--input_shape=x:4,6")
    gectl("compile", "--input_shape=x:4,6", *words)
    dumps = sorted(Path(where).iterdir())
    assert len(dumps) > 3
    assert dumps[0].name.startswith("00-")
    assert all("f32[4,6]" in dump.read_text() for dump in dumps)


def test_a_plan_file_runs_without_a_daemon(gectl):
    key = gectl.json("compile", "m.onnx", "--input_shape=x:4,6", "-o", "p")["key"]
    offline = Gectl(f"unix://{Path.cwd()}/none")
    assert check_run(offline, "--plan", "p", "--threads", 1, "--input_shape=x:4,6")["key"] == key
    assert "f32[5,6] is given" in offline.refusal(
        "run", "m.onnx", "--plan=p", "--input_shape=x:5,6"
    )
    onnx.save(linear(random(6, 4), rows="batch"), "other.onnx")
    assert "another graph" in offline.refusal("run", "other.onnx", "--plan", "p")


def test_inspect_prints_protobufs_json_mapping(gectl):
    name = 'q"\\\n\u2603'
    nodes = [
        helper.make_node("Elu", ["x"], ["e"], name, alpha=0.1),
        helper.make_node("Add", ["e", "k"], ["y"]),
    ]
    onnx.save(model(nodes, {"x": [2]}, ["y"], {"k": np.float32([-np.inf])}), "m.onnx")
    gectl("compile", "m.onnx", "-o", "p")
    plan = message("Plan").FromString(Path("p").read_bytes()[PLAN_HEADER_BYTES:])
    expected = json_format.MessageToDict(plan, preserving_proto_field_name=True)
    assert gectl.json("inspect", "p") == expected
    assert plan.key in gectl("inspect", "p").stdout


def test_a_large_graph_and_plan(gectl):
    Path("m.onnx").write_bytes(long_chain(50_000))
    tasks = gectl.json("compile", "m.onnx", "-o", "p")["task_count"]
    assert len(gectl.json("inspect", "p")["programs"][0]["tasks"]) == tasks >= 50_000


def test_verify_refuses_a_damaged_plan(gectl):
    gectl("compile", "m.onnx", "--input_shape=x:4,6", "-o", "p")
    assert gectl("verify", "p").stdout == "p: ok\n"
    good = Path("p").read_bytes()
    for bad, words in (
        (good[:-1], "truncated"),
        (good[:-1] + b"\xff", "checksum"),
        (b"", "not a plan"),
    ):
        Path("p").write_bytes(bad)
        assert words in gectl.refusal("verify", "p")


@pytest.mark.parametrize(
    ("array", "version"),
    [
        (np.asfortranarray(random(2, 3, 4)), (1, 0)),
        (np.asfortranarray(random(3, 2).astype(">f8")), (2, 0)),
        (np.arange(5, dtype=">i2"), (3, 0)),
        (np.array([[True, False]]), None),
        (np.array(7, np.uint64), None),
        (np.zeros((0, 3), np.float16), None),
    ],
)
def test_npy_as_numpy_saves_it(gectl, array, version):
    save_identity(array)
    with open("data/input_0.npy", "wb") as file:
        np.lib.format.write_array(file, array, version)
    gectl("run", "m.onnx", "--data", "data", "--out", "out")
    expected = array.astype(array.dtype.newbyteorder("="))
    np.testing.assert_array_equal(np.load("out/output_0.npy"), expected, strict=True)


def test_bfloat16_comes_from_pb_and_is_written_as_float32(gectl):
    tensor = helper.make_tensor("any name", onnx.TensorProto.BFLOAT16, [2], [1.5, -256])
    save_identity(numpy_helper.to_array(tensor))
    onnx.save_tensor(tensor, "data/input_0.pb")
    assert "both" in gectl.refusal("run", "m.onnx", "--data", "data")
    Path("data/input_0.npy").unlink()
    gectl("run", "m.onnx", "--data", "data", "--out", "out")
    np.testing.assert_array_equal(np.load("out/output_0.npy"), np.float32([1.5, -256]), strict=True)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda path: np.save(path, X.astype(np.complex64)), "<c8"),
        (lambda path: np.save(path, np.zeros(2, [("a", "f4")])), "its dtype"),
        (lambda path: np.save(path, X.astype(np.float64)), "f64[4,6] is given"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "truncated"),
        (lambda path: path.write_bytes(path.read_bytes()[:40]), "truncated"),
        (lambda path: path.write_text("1,2,3,4,5,6,7,8"), "not a .npy"),
        (lambda path: path.unlink(), 'input_0.npy for input "x"'),
        (lambda path: np.save("data/input_1.npy", X), "input_1"),
    ],
)
def test_bad_data(gectl, damage, words):
    damage(Path("data/input_0.npy"))
    assert words in gectl.refusal("run", "m.onnx", "--data", "data")


def test_a_short_weight_file_names_the_tensor(gectl):
    Path("weights.bin").write_bytes(bytes(10))
    assert '"w": shorter than declared' in gectl.refusal("run", "m.onnx", "--data", "data")


@pytest.mark.parametrize("location", ["../weights.bin", "{}/weights.bin", "link"])
def test_external_data_stays_in_the_models_folder(gectl, location):
    Path("inner").mkdir()
    Path("inner/link").symlink_to("../weights.bin")
    onnx_model = linear(WEIGHT, rows=4)
    make_external(onnx_model, location.format(Path.cwd()))
    Path("inner/m.onnx").write_bytes(onnx_model.SerializeToString())
    assert "outside the model's folder" in gectl.refusal("run", "inner/m.onnx")


def test_a_model_and_its_weights_may_both_be_links(gectl):
    Path("snapshot").mkdir()
    for name in ("m.onnx", "weights.bin"):
        Path("snapshot", name).symlink_to(f"../{name}")
    check_run(gectl, path="snapshot/m.onnx")


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["compile", "absent.onnx"], "absent.onnx: No such file"),
        (["compile", "data"], "not a regular file"),
        (["compile", "data/input_0.npy"], "input_0.npy: "),
        (["run", "m.onnx"], "give --data, or --input_shape"),
        (["compile", "m.onnx", "--input_shape=x:4,6", "-o", "absent/p"], "absent/p"),
        (["compile", "m.onnx", "--input_shape=x:4,6", "-o", "/dev/full"], "No space"),
        (["compile", "m.onnx", "--input_shape=x:4,6", "--memory_limit=1"], "memory"),
        (["run", "m.onnx", "--data=data", "--out=m.onnx"], "not a folder"),
        (["--server", "unix:absent.sock", "stats"], "absent.sock does not answer"),
    ],
)
def test_a_refusal_exits_with_1(gectl, words, reason):
    done = gectl(*words, status=1)
    assert reason in done.stderr
    assert done.stdout == ""


@pytest.mark.parametrize(
    "words",
    [
        "",
        "frob",
        "compile",
        "compile m.onnx m.onnx",
        "compile m.onnx --frob",
        "compile m.onnx --repeat 2",
        "compile m.onnx --input_shape",
        "compile m.onnx --max_streams=-1",
        "compile m.onnx --enable_single_stream=maybe",
        "run m.onnx --repeat 0",
        "run m.onnx --plan p --dump",
        "--server nowhere stats",
    ],
)
def test_wrong_usage_exits_with_2(gectl, words):
    assert "gectl --help" in gectl(*words.split(), status=2).stderr


def test_every_build_option_is_a_flag_with_help(gectl):
    text = gectl("--help").stdout
    for field in message("BuildOptions").DESCRIPTOR.fields:
        assert f"\n  --{field.name} " in text
    assert "Puts every task on one stream." in text
    assert "--repeat" not in gectl("compile", "--help").stdout

    def key(*flags):
        return gectl.json("compile", "m.onnx", "--input_shape=x:4,6", *flags)["key"]

    assert key("--disable_reuse_memory") == key("--disable_reuse_memory=true") != key()
    assert key("--disable_reuse_memory=false") == key("--disable_reuse_memory=0") == key()
    assert key("--memory_limit", "1GiB") == key("--memory_limit", 1 << 30) != key()


def test_interrupting_gectl_stops_its_run_and_closes_its_session(start_daemon):
    address = start_daemon().address
    client = Client(address)
    with subprocess.Popen([*save_endless(), "--server", address]) as process:
        try:
            wait_until(lambda: client.stats().runs_active, "the run to start")
        finally:
            process.terminate()
    assert process.returncode == -signal.SIGTERM
    assert client.stats().sessions == 0
    wait_until(lambda: client.stats().runs_active == 0, "the run to stop")


@pytest.fixture
def alone(tmp_path_factory):
    """An environment that names no daemon, and whose system socket does not exist."""
    temporary = tmp_path_factory.mktemp("tmp")
    return os.environ | {
        "GED_SERVER": "",
        "GED_SYSTEM_SOCKET": f"{temporary}/none",
        "TMPDIR": str(temporary),
    }


def test_the_system_socket_comes_before_a_private_daemon(gectl, start_daemon, alone):
    address = start_daemon().address
    check_run(gectl, env=alone | {"GED_SYSTEM_SOCKET": address.removeprefix("unix://")})
    assert Client(address).stats().runs == 1


def test_a_private_daemon_leaves_nothing_behind(gectl, alone):
    for _ in range(2):
        assert check_run(gectl, "--threads", 1, env=alone)["cache"] == "miss"
    assert os.listdir(alone["TMPDIR"]) == []


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_a_private_daemon_never_outlives_gectl(alone, ending):
    def is_alive(pid):
        try:
            return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
        except OSError:
            return False

    with subprocess.Popen(save_endless(), env=alone) as process:
        try:
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
            child = int(wait_until(children.read_text, "the private daemon"))
            wait_until(lambda: not os.listdir(alone["TMPDIR"]), "gectl to connect")
            assert is_alive(child)
        finally:
            process.send_signal(ending)
    wait_until(lambda: not is_alive(child), "the private daemon to end")


def test_an_error_is_one_write_so_that_ranks_do_not_mix_their_lines(gectl, tmp_path):
    command = ["verify", tmp_path / "absent.plan"]
    reader, writer = socket.socketpair(type=socket.SOCK_SEQPACKET)  # Each write stays a packet.
    with reader, writer, subprocess.Popen([BIN / "gectl", *command], stderr=writer):
        writer.close()
        writes = list(iter(lambda: reader.recv(4096).decode(), ""))
    assert writes == [gectl.refusal(*command)]
