"""Sessions, and the blobs and graphs that they hold."""

import numpy as np
import pytest

from api import (
    Client,
    Session,
    digest,
    linear,
    make_external,
    one_op,
    random,
    refused,
    schema_files,
)
from programs import wait_until


def test_sessions_are_listed_until_closed(start_daemon):
    client = Client(start_daemon().address)
    first, second = Session(client, "ранг 0"), Session(client)
    first.add(one_op())
    first.upload(b"12345")
    listed = client.ListSessions({}).sessions
    assert [(s.session_id, s.name, s.graph_count, s.blob_count, s.blob_bytes) for s in listed] == [
        (first.id, "ранг 0", 1, 1, 5),
        (second.id, "", 0, 0, 0),
    ]
    first.close()
    assert [s.session_id for s in client.ListSessions({}).sessions] == [second.id]
    with refused("NOT_FOUND", first.id):
        first.close()


def test_closing_a_session_returns_its_memory(start_daemon):
    client = Client(start_daemon("--cache-bytes", 0).address)
    idle = client.stats().memory_bytes
    session = Session(client)
    session.add(linear(random(1024, 1024)))
    session.run({"x": random(2, 1024)})
    assert client.stats().memory_bytes > idle + (4 << 20)
    session.close()
    wait_until(lambda: client.stats().memory_bytes == idle, "the memory to return")


def test_a_full_daemon_still_answers_and_can_be_emptied(start_daemon):
    client = Client(start_daemon("--memory-bytes", "1MiB").address)
    session = Session(client)
    blobs = (index.to_bytes(1000) for index in range(2000))
    pieces = ({"header": {"session_id": session.id, "size": 1000}, "data": blob} for blob in blobs)
    with refused("RESOURCE_EXHAUSTED", "memory budget"):
        client.UploadBlobs(pieces)
    with refused("RESOURCE_EXHAUSTED", "memory budget"):
        [session.upload(index.to_bytes(100)) for index in range(2000)]
    assert client.is_serving()
    session.close()
    wait_until(lambda: client.stats().memory_bytes < 1 << 16, "the memory to return")
    Session(client).upload(bytes(1 << 18))


def test_graphs_are_listed_with_their_state(session):
    for name in ("added", "built", "loaded"):
        session.add(one_op("Neg"), name)
    session.build("built")
    session.run({"x": random(2)}, "loaded")
    assert session.states() == {"added": "added", "built": "built", "loaded": "loaded"}
    session.client.RemoveGraph(session.ids("built"))
    assert list(session.states()) == ["added", "loaded"]
    with refused("NOT_FOUND", '"built"'):
        session.build("built")
    session.add(one_op("Abs"), "built")


def test_a_graph_id_names_one_graph(session):
    weight = random(8, 8)
    key = session.add(linear(weight)).key
    assert session.add(linear(weight)).key == key
    with refused("ALREADY_EXISTS", '"g"', "another graph"):
        session.add(linear(weight, rows=3))
    with refused("ALREADY_EXISTS", "other options"):
        session.add(linear(weight), options={"disable_reuse_memory": True})
    with refused("ALREADY_EXISTS", "other weights"):
        session.add(linear(weight + 1))
    x = random(2, 8)
    np.testing.assert_allclose(session.run({"x": x})[0], x @ weight, atol=1e-5)


def test_sessions_do_not_share_ids_or_blobs(client, session):
    other = Session(client)
    session.add(one_op("Neg"))
    other.add(one_op("Abs"))
    x = np.float32([-1, 2])
    assert session.run({"x": x})[0].tolist() == [1, -2]
    assert other.run({"x": x})[0].tolist() == [1, 2]
    held = session.upload(one := linear(random(2, 2)).SerializeToString())
    assert held == digest(one)
    with refused("FAILED_PRECONDITION", held):
        client.AddGraph(other.ids("h", onnx_digest=held))
    other.close()


def test_missing_blobs(client, session):
    def missing(*digests):
        return client.FindMissingBlobs({"session_id": session.id, "digests": digests}).digests

    held, empty, absent = session.upload(b"held"), session.upload(b""), digest(b"absent")
    assert missing(held, absent, held.upper(), empty) == [absent]
    client.RemoveBlobs({"session_id": session.id, "digests": [held, absent]})
    assert missing(held, empty) == [held]
    with refused("INVALID_ARGUMENT", '"abc"'):
        missing("abc")


def test_one_upload_takes_many_blobs_and_names_them(client, session):
    pieces = [
        {"header": {"session_id": session.id, "size": 4}, "data": b"ab"},
        {"data": b"cd"},
        {"header": {"session_id": session.id, "size": 1}, "data": b"e"},
    ]
    assert client.UploadBlobs(iter(pieces)).digests == [digest(b"abcd"), digest(b"e")]


@pytest.mark.parametrize(
    ("header", "data", "code", "words"),
    [
        ({"size": 4}, b"abc", "INVALID_ARGUMENT", "announced with 4 bytes, and 3 came"),
        ({"size": 2}, b"abc", "INVALID_ARGUMENT", "announced with 2 bytes, and 3 came"),
        ({"size": 3, "digest": digest(b"abd")}, b"abc", "DATA_LOSS", digest(b"abc")),
        ({"size": 2**64 - 1}, b"", "RESOURCE_EXHAUSTED", "memory budget"),
        (None, b"abc", "INVALID_ARGUMENT", "before a header"),
    ],
)
def test_a_bad_upload_stores_nothing(client, session, header, data, code, words):
    with refused(code, words):
        client.UploadBlobs(
            iter([{"header": header and header | {"session_id": session.id}, "data": data}])
        )
    (mine,) = (s for s in client.ListSessions({}).sessions if s.session_id == session.id)
    assert mine.blob_count == 0


@pytest.mark.parametrize("gap", [0, 1])
def test_external_files_travel_as_blobs(session, gap):
    weight, x = random(16, 4), random(2, 16)
    onnx_model = linear(weight)
    file = session.upload(make_external(onnx_model, "sub/weights.bin", gap))
    session.add(onnx_model, files=[{"location": "sub/weights.bin", "digest": file}])
    session.client.RemoveBlobs({"session_id": session.id, "digests": [file]})
    np.testing.assert_allclose(session.run({"x": x})[0], x @ weight, atol=1e-5)


def test_a_short_external_file_names_the_tensor(session):
    onnx_model = linear(random(16, 4))
    file = session.upload(make_external(onnx_model)[:-1])
    with refused("INVALID_ARGUMENT", '"w"', "shorter than declared", "255"):
        session.add(onnx_model, files=[{"location": "weights.bin", "digest": file}])


def test_weights_are_needed_only_for_a_run(client, session):
    def bind(name, data):
        client.BindWeights(session.ids(weights=[{"name": name, "digest": session.upload(data)}]))

    weight, x = random(16, 4), random(2, 16)
    onnx_model = linear(weight)
    values = make_external(onnx_model)
    session.add(onnx_model)
    assert [(w.name, w.dims) for w in session.build().plan.weights] == [("w", [16, 4])]
    with refused("FAILED_PRECONDITION", '"w"', "weights.bin"):
        session.run({"x": x})
    with refused("INVALID_ARGUMENT", '"w"', "shorter than declared"):
        bind("w", values[:-4])
    with refused("NOT_FOUND", '"v"'):
        bind("v", values)
    bind("w", values)
    np.testing.assert_allclose(session.run({"x": x})[0], x @ weight, atol=1e-5)
    bind("w", values)
    with refused("ALREADY_EXISTS", '"w"'):
        bind("w", values[::-1])


def test_every_field_and_method_of_the_api_has_a_comment():
    service, method, message, field = 6, 2, 4, 2
    for file in (file for file in schema_files() if file.package == "ged.v1"):
        commented = {tuple(at.path) for at in file.source_code_info.location if at.leading_comments}
        for i, each in enumerate(file.message_type):
            for j, member in enumerate(each.field):
                assert (message, i, field, j) in commented, f"{each.name}.{member.name}"
        for i, each in enumerate(file.service):
            for j, member in enumerate(each.method):
                assert (service, i, method, j) in commented, member.name
