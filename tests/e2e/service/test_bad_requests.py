"""Each bad request gets a status that names the cause. The client fixture checks that the daemon
keeps serving."""

import contextlib

import grpc
import numpy as np
import pytest

from api import linear, message, node, one_op, random, refused, schemas

X = {"name": "x", "dims": [2], "floats": [1, 2]}


def raw_call(client, method, request):
    return client.channel.unary_unary(f"/ged.v1.GraphEngine/{method}")(request)


def test_an_unknown_method(client):
    with refused("UNIMPLEMENTED", "GraphEngine/Frobnicate"):
        raw_call(client, "Frobnicate", b"")


@pytest.mark.parametrize(
    ("request_bytes", "words"),
    [
        (b"\x0a\x05ab", "truncated"),
        (b"\x0a\x01\xff", "UTF-8"),
        (b"\x0a\x03a\0b", "UTF-8"),
        (b"\xff" * 9, "not of type"),
    ],
)
def test_bytes_that_are_no_request(client, request_bytes, words):
    with refused("INVALID_ARGUMENT", "CreateSessionRequest", words):
        raw_call(client, "CreateSession", request_bytes)


def test_a_message_past_the_limit(client, session):
    with refused("RESOURCE_EXHAUSTED"):
        client.AddGraph(session.ids(onnx=bytes(17 << 20)))


@pytest.mark.parametrize(
    "method", [m.name for m in schemas().FindServiceByName("ged.v1.GraphEngine").methods]
)
def test_a_call_with_no_message(client, method):
    call = client.channel.stream_stream(f"/ged.v1.GraphEngine/{method}")(iter([]))
    if method == "UploadBlobs":
        assert list(call) == [b""]
    else:
        with refused("INVALID_ARGUMENT"):
            list(call)


def test_ids_that_name_nothing(client, session):
    with refused("INVALID_ARGUMENT", "session_id"):
        client.BuildGraph({})
    with refused("NOT_FOUND", '"nobody"'):
        client.RunGraph({"session_id": "nobody"})
    for graph_id in ("", "g" * 257):
        with refused("INVALID_ARGUMENT", "graph_id"):
            session.add(one_op(), graph_id)
    with refused("INVALID_ARGUMENT", "onnx_digest"):
        client.AddGraph(session.ids())


def test_a_long_reason_is_cut_to_fit_the_trailers(session):
    with refused("NOT_FOUND", "no graph", "..."):
        session.build("ж" * 20_000)


@pytest.mark.parametrize(
    ("change", "code", "words"),
    [
        ({"nodes": [node("Relu", "ghost", "y")]}, "INVALID_ARGUMENT", ["ghost"]),
        (
            {"nodes": [node("Relu", "z", "y", name="a"), node("Neg", "y", "z", name="b")]},
            "INVALID_ARGUMENT",
            ["cycle"],
        ),
        (
            {"nodes": [node("Frob", "x", "z"), node("Nicate", "z", "y")]},
            "UNIMPLEMENTED",
            ["Frob", "Nicate"],
        ),
        (
            {
                "nodes": [node("Add", "x c", "y", name="сумма")],
                "constants": [{"name": "c", "dtype": "FLOAT32", "dims": [3], "ints": [1, 2, 3]}],
            },
            "INVALID_ARGUMENT",
            ["сумма"],
        ),
        ({"inputs": [{"name": "x", "dims": [2]}]}, "INVALID_ARGUMENT", ['"x"', "dtype"]),
        (
            {"inputs": [{"name": "x", "dtype": "FLOAT32", "dims": [2**40, 2**40]}]},
            "INVALID_ARGUMENT",
            ['"x"'],
        ),
        (
            {"constants": [{"name": "c", "dtype": "INT8", "dims": [3], "ints": [1]}]},
            "INVALID_ARGUMENT",
            ['"c"', "needs 3"],
        ),
        (
            {"constants": [{"name": "c", "dtype": "INT8", "ints": [300]}]},
            "INVALID_ARGUMENT",
            ['"c"', "300"],
        ),
        (
            {"nodes": [node("Elu", "x", "y", attributes=[{"name": "alpha", "f": 1, "ints": [1]}])]},
            "INVALID_ARGUMENT",
            ['"alpha"', "more than one"],
        ),
    ],
)
def test_a_bad_graph(session, change, code, words):
    def add_and_build():
        session.add(one_op() | change)
        session.build()

    with refused(code, *words):
        add_and_build()


def test_bad_options(session):
    with refused("INVALID_ARGUMENT", "Z80"):
        session.add(one_op(), options={"soc_version": "Z80"})


def test_a_truncated_model(session):
    with refused("INVALID_ARGUMENT", "truncated"):
        session.add(linear(random(8, 8)).SerializeToString()[:100])


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ([], '"x" is missing'),
        ([X | {"name": "z"}], 'no input "z"'),
        ([X, X], "twice"),
        ([X, X | {"name": ""}], "2 inputs are given"),
        ([X | {"dims": [1, 2]}], "f32[1,2] is given, and the plan takes f32[2]"),
        ([X | {"dtype": "FLOAT64"}], "f64[2] is given"),
        ([X | {"dims": [-2]}], '"x"'),
        ([X | {"floats": [1]}], "1 values are given"),
        ([X | {"floats": []}], "0 bytes are given"),
        ([X | {"floats": [], "data": bytes(9)}], "9 bytes are given"),
        ([X | {"data": bytes(8)}], "more than one"),
        ([X | {"floats": [], "doubles": [1, 1e300]}], "does not fit in f32"),
    ],
)
def test_inputs_are_checked_against_the_plan(client, session, inputs, words):
    session.add(one_op())
    with refused("INVALID_ARGUMENT", words):
        client.RunGraph(session.ids(inputs=inputs))


def test_too_many_repeats(client, session):
    session.add(one_op())
    with refused("INVALID_ARGUMENT", "repeat"):
        client.RunGraph(session.ids(inputs=[X], options={"repeat": 2**32 - 1}))


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        (["chunk"], "one start"),
        (["start", "start"], "one start"),
        (["start", "chunk"], '"x": 4 bytes are given'),
        (["start", "chunk", "chunk", "chunk"], '"x": 12 bytes are given'),
        (["start", "stray"], "for input 1"),
    ],
)
def test_a_malformed_stream_of_inputs(client, session, parts, words):
    session.add(one_op())
    kinds = {
        "start": {"start": session.ids(inputs=[{"name": "x", "dims": [2]}])},
        "chunk": {"chunk": {"data": bytes(4)}},
        "stray": {"chunk": {"index": 1}},
    }
    with refused("INVALID_ARGUMENT", words):
        list(client.StreamRun(kinds[part] for part in parts))


def test_an_input_past_the_memory_budget(client, session):
    session.add(one_op("Identity", [2**38]))
    with refused("RESOURCE_EXHAUSTED"):
        client.RunGraph(session.ids(inputs=[{"dims": [2**38]}]))


def test_requests_with_random_bytes_changed(client, session):
    """The fixture's health check is the test: whatever the answer, the daemon survives."""
    rng = np.random.default_rng(0)
    body = message("AddGraphRequest")(
        onnx=linear(random(2, 2)).SerializeToString()
    ).SerializeToString()
    ran = 0
    for index in range(300):
        damaged = bytearray(body)
        damaged[rng.integers(len(body))] = rng.integers(256)
        ids = message("AddGraphRequest")(**session.ids(str(index))).SerializeToString()
        with contextlib.suppress(grpc.RpcError):
            raw_call(client, "AddGraph", bytes(damaged) + ids)
            session.run({"x": random(2, 2)}, str(index))
            ran += 1
    assert 0 < ran < 300
