"""Explained misses, and plans that outlast their daemon."""

import json
import signal
import sqlite3

import onnx
import pytest
from onnx import helper

import ged
from api import (
    Client,
    Session,
    enum_name,
    long_chain,
    message,
    model,
    one_op,
    random,
    refused,
)
from deployed import training
from programs import Daemon, Gectl, wait_until

SHAPE = {"input_shape": "x:4,2,8,8"}
TWO = SHAPE | {"devices": 2}
AUTO = TWO | {"parallel": "auto"}  # There, a degree of 1 differs from one that is left open.
# For each option: the others that it needs, and two values.
OPTIONS = {
    "input_shape": ({}, "x:4,2,8,8", "x:2,2,8,8"),
    "out_nodes": (SHAPE, "", "first:0"),
    "soc_version": (SHAPE, "host", "Ascend910B2"),
    "target": (SHAPE, '{"base": "host"}', '{"base": "host", "memory": "1GiB"}'),
    "memory_limit": (SHAPE, 0, 1 << 33),
    "max_streams": (SHAPE, 0, 2),
    "enable_single_stream": (SHAPE, False, True),
    "stream_max_parallel_num": (SHAPE, "", "DNN_VM_HOST_CPU:2"),
    "disable_reuse_memory": (SHAPE, False, True),
    "profiling": (SHAPE, False, True),
    "fp_point": (SHAPE, "", "first"),
    "bp_point": (SHAPE, "", "second"),
    "dynamic_batch_size": ({"input_shape": "x:-1,2,8,8"}, "1,2", "1,4"),
    "dynamic_image_size": ({"input_shape": "x:1,2,-1,-1"}, "4,4;8,8", "4,4;6,6"),
    "dynamic_dims": ({"input_shape": "x:-1,2,-1,8"}, "1,4;2,8", "1,4;3,8"),
    "placement": (SHAPE, "", "host"),
    "devices": (SHAPE, 0, 2),
    "cut": (TWO, "n", "h"),
    "batch_inputs": (TWO, "", "x"),
    "local_batch_norm": (TWO, False, True),
    "shard": ({"devices": 2}, "", "weight"),
    "swap": (SHAPE | {"memory_limit": 1 << 30}, False, True),
    "pipeline_stages": (TWO, 0, 2),
    "micro_batches": (TWO | {"pipeline_stages": 2}, 2, 4),
    "hcom_parallel": (TWO, False, True),
    "alone": (SHAPE, False, True),
    "gelu": (SHAPE, "tanh", "erf"),
    "recompute": (SHAPE, "auto", "full"),
    "precision_mode": (SHAPE, "force_fp32", "force_fp16"),
    "precision_mode_v2": (SHAPE, "mixed_bfloat16", "mixed_float16"),
    "keep_dtype": (SHAPE | {"precision_mode": "force_fp16"}, "first", "second"),
    "tensor_parallel": (AUTO, 0, 1),
    "context_parallel": (AUTO, 0, 1),
    "expert_parallel": (AUTO, 0, 1),
    "virtual_stages": (AUTO, 0, 1),
    "devices_per_node": (TWO, 0, 1),
    "parallel": (SHAPE | {"devices": 4}, "manual", "auto"),
}


def convolutions(last="Relu"):
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["a"], "first", pads=[1] * 4),
        helper.make_node("Conv", ["a", "w"], ["b"], "second", pads=[1] * 4),
        helper.make_node(last, ["b"], ["y"]),
    ]
    return model(nodes, {"x": ["n", 2, "h", "w"]}, ["y"], {"w": random(2, 2, 3, 3)})


def build(daemon, source, **fields):
    session = Session(Client(daemon.address))
    session.add(source, **fields)
    built = session.build()
    session.close()
    return built


def summary(built):
    reason = enum_name(built.miss, "reason") if built.HasField("miss") else None
    return enum_name(built, "cache"), enum_name(built, "origin"), reason


def changes(built):
    return [
        (enum_name(change, "part"), change.option, change.old_value, change.new_value)
        for change in built.miss.changes
    ]


def spelt(value):
    return json.dumps(value) if isinstance(value, bool) else str(value)


def test_each_option_is_named_when_it_changes(start_daemon, tmp_path):
    daemon = start_daemon()
    for field in message("BuildOptions").DESCRIPTOR.fields:
        name = field.name
        others, old, new = OPTIONS[name]
        source = onnx.load(training(tmp_path)) if name == "shard" else convolutions()
        before = build(daemon, source, name=name, options=others | {name: old})
        after = build(daemon, source, name=name, options=others | {name: new})
        part = "target" if name == "soc_version" else "option"
        assert summary(after) == ("miss", "compile", "changed"), name
        assert changes(after) == [(part, name, spelt(old), spelt(new))]
        assert after.miss.previous_key == before.plan.key != after.plan.key
        assert name in after.miss.explanation


def test_only_what_changes_the_key_is_named(start_daemon):
    daemon = start_daemon()
    first = build(daemon, convolutions(), options=SHAPE)
    assert summary(first) == ("miss", "compile", "new")
    respelt = {"input_shape": " x: 4,2,8,8;", "soc_version": "HOST", "devices": 1}
    assert summary(build(daemon, convolutions(), options=respelt)) == ("hit", "memory", None)
    other = build(daemon, convolutions("Tanh"), options=respelt | {"max_streams": 2})
    assert other.miss.explanation == (
        'the graph changed; option max_streams changed from "0" to "2"'
    )


def test_a_miss_is_compared_with_the_most_similar_build(start_daemon):
    daemon = start_daemon()
    first = build(daemon, convolutions(), options=SHAPE)
    for name, (others, _, new) in OPTIONS.items():
        if others == SHAPE:
            built = build(daemon, convolutions(), options=SHAPE | {name: new})
            assert [change.option for change in built.miss.changes] == [name]
    assert built.miss.previous_key == first.plan.key


def test_an_evicted_plan_is_no_change(start_daemon):
    daemon = start_daemon("--cache-bytes", 0)
    for op in ("Relu", "Neg"):
        build(daemon, one_op(op))
    assert summary(build(daemon, one_op("Relu"))) == ("miss", "compile", "evicted")


def test_a_run_that_builds_explains_too(start_daemon):
    session = Session(Client(start_daemon().address))
    for op, reason in (("Relu", "new"), ("Neg", "changed")):
        session.add(one_op(op), op, name="step")
        ran = session.client.RunGraph(session.run_request({"x": random(2)}, op))
        assert summary(ran) == ("miss", "compile", reason)


def test_gectl_knows_a_model_by_its_path(start_daemon, tmp_path):
    gectl, path = Gectl(start_daemon().address), tmp_path / "model.onnx"
    onnx.save(convolutions(), path)
    first = gectl.json("compile", path, "--input_shape=x:1,2,8,8")
    assert (first["cache"], first["origin"], first["miss"]["reason"]) == ("miss", "compile", "new")
    text = gectl("compile", "./model.onnx", "--input_shape=x:2,2,8,8", cwd=tmp_path).stdout
    assert 'option input_shape changed from "x:1,2,8,8" to "x:2,2,8,8"' in text
    hit = gectl.json("compile", path, "--input_shape=x:1,2,8,8")
    assert (hit["cache"], hit["origin"], hit["miss"]) == ("hit", "memory", None)
    onnx.save(convolutions("Tanh"), path)
    miss = gectl.json("compile", path, "--input_shape=x:1,2,8,8")["miss"]
    assert [change["part"] for change in miss["changes"]] == ["graph"]
    assert miss["previous_key"] == first["key"]
    renamed = gectl.json("compile", path, "--input_shape=x:3,2,8,8", "--name", "another")
    assert renamed["miss"]["reason"] == "new"


def test_python_says_why(start_daemon, tmp_path):
    onnx.save(convolutions(), tmp_path / "model.onnx")
    with ged.connect(start_daemon().address) as client, client.session() as session:
        session.build(tmp_path / "model.onnx", **SHAPE)
        graph = session.build(tmp_path / "model.onnx", soc_version="ascend910b1", **SHAPE)
        assert graph.miss.changes == (
            ged.KeyChange("target", "soc_version", "host", "Ascend910B1"),
        )
        assert "target" in str(graph.miss)
        hit = session.build(convolutions().SerializeToString(), name="net", **SHAPE)
        assert (hit.cache, hit.origin, hit.miss) == ("hit", "memory", None)
        graph = session.build(convolutions("Tanh").SerializeToString(), name="net", **SHAPE)
        assert (graph.miss.reason, str(graph.miss)) == ("changed", "the graph changed")


@pytest.fixture
def restart(tmp_path_factory, tmp_path):
    """Ends the daemon of a state folder, if it has one, and starts the next."""
    running = []

    def restart(*flags, by=signal.SIGKILL):
        for daemon in running[-1:]:
            daemon.process.send_signal(by)
            daemon.process.wait()
        running.append(Daemon(tmp_path_factory.mktemp("daemon"), "--state-dir", tmp_path, *flags))
        return running[-1]

    yield restart
    running[-1].stop()


def test_a_restarted_daemon_answers_from_its_store(restart):
    first = build(restart(), convolutions(), options=SHAPE)
    daemon = restart()
    other = build(daemon, convolutions(), options=SHAPE | {"max_streams": 2})
    assert changes(other) == [("option", "max_streams", "0", "2")]
    again = build(daemon, convolutions(), options=SHAPE)
    assert (summary(again), again.plan) == (("hit", "store", None), first.plan)
    assert summary(build(daemon, convolutions(), options=SHAPE)) == ("hit", "memory", None)
    stats = Client(daemon.address).stats()
    assert (stats.compiles, stats.store_hits, stats.cache_hits) == (1, 1, 1)


def test_another_compiler_is_named(restart, tmp_path):
    daemon = restart("--store-bytes", 1)
    build(daemon, one_op("Neg"))
    compiler = Client(daemon.address).stats().compiler
    daemon.stop()
    with sqlite3.connect(tmp_path / "index.db") as index:
        index.execute("UPDATE names SET parts = json_set(parts, '$[0].compiler', '0.0.1+old')")
    index.close()
    built = build(restart(), one_op("Relu"))
    assert changes(built)[1:] == [("compiler", "", "0.0.1+old", compiler)]


@pytest.mark.parametrize("damage", ["flipped", "truncated", "another key's"])
def test_a_damaged_plan_is_compiled_again(restart, tmp_path, damage):
    daemon = restart()
    path, other = (tmp_path / "plans" / build(daemon, one_op(op)).plan.key for op in ("Neg", "Abs"))
    whole = path.read_bytes()
    path.chmod(0o600)
    path.write_bytes(
        {
            "flipped": whole[:-1] + bytes([whole[-1] ^ 1]),
            "truncated": whole[:100],
            "another key's": other.read_bytes(),
        }[damage]
    )
    daemon = restart()
    assert summary(build(daemon, one_op("Neg"))) == ("miss", "compile", "damaged")
    assert Client(daemon.address).stats().plans_damaged == 1
    assert path.read_bytes() == whole


@pytest.mark.unsanitized
def test_a_key_that_was_compiling_at_two_crashes_is_refused(restart, tmp_path):
    def start_compile(daemon):
        session = Session(Client(daemon.address))
        key = session.add(long_chain(100_000)).key
        call = session.client.BuildGraph.future(session.ids())
        wait_until((tmp_path / "compiles" / f"{key}.running").exists, "the compile to start")
        return call

    daemon = restart("--drain-seconds", 0)
    start_compile(daemon).cancel()
    wait_until(lambda: Client(daemon.address).stats().compiles_cancelled, "the compile to stop")
    calls = [start_compile(restart("--drain-seconds", 0))]
    calls.append(start_compile(restart(by=signal.SIGTERM)))
    calls.append(start_compile(restart()))
    daemon = restart()
    with refused("FAILED_PRECONDITION", "crashed twice", ".refused"):
        build(daemon, long_chain(100_000))
    assert Client(daemon.address).stats().compiles_refused == 1
    assert summary(build(daemon, one_op()))[0] == "miss"
    (mark,) = (tmp_path / "compiles").glob("*.refused")
    mark.unlink()
    start_compile(daemon).cancel()
