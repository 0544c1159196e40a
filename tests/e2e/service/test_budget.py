"""The memory budget counts what is held: weights once, and uploads as they arrive."""

import contextlib
import itertools
import queue
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
from onnx import TensorProto, helper

import ged
from api import CHUNK, Client, Session, digest, linear, model, one_op, random, refused
from ge_models import Graph
from ged.v1 import graph_pb2
from programs import Gectl, wait_until
from stateful import get_next, node

MIB = 1 << 20
WIDTH, LAYERS = 1024, 16  # 64 MiB of weights.


def exhausted(*words):
    return refused("RESOURCE_EXHAUSTED", *words)


def session_bytes(client):
    return sum(each.memory_bytes for each in client.ListSessions({}).sessions)


@pytest.fixture(scope="module")
def weights():
    return {f"w{i}": random(WIDTH, WIDTH, seed=i) / 32 for i in range(LAYERS)}


def chain(weights, rows=2):
    nodes = [helper.make_node("MatMul", [f"t{i}", f"w{i}"], [f"t{i + 1}"]) for i in range(LAYERS)]
    return model(nodes, {"t0": [rows, WIDTH]}, [f"t{LAYERS}"], weights).SerializeToString()


def assert_chain(actual, x, weights):
    np.testing.assert_allclose(actual, np.linalg.multi_dot([x, *weights.values()]), atol=1e-3)


@pytest.mark.parametrize("stores", [False, True])
def test_a_model_runs_in_less_than_twice_its_weights(start_daemon, tmp_path, weights, stores):
    flags = ["--memory-bytes=120MiB", *["--state-dir", tmp_path] * stores]
    daemon, x = start_daemon(*flags), random(2, WIDTH)
    with ged.connect(daemon.address) as client, client.session() as session:
        (y,) = session.build(chain(weights)).run({"t0": x}).values()
        assert_chain(y, x, weights)
        assert 64 * MIB < session_bytes(Client(daemon.address)) < 84 * MIB


def test_gectl_leaves_no_second_copy_of_the_weights(start_daemon, tmp_path, weights):
    (path := tmp_path / "m.onnx").write_bytes(chain(weights))
    Gectl(start_daemon("--memory-bytes=120MiB").address)("run", path)


def test_ranks_share_one_count_of_their_weights(start_daemon, weights):
    daemon, x = start_daemon("--memory-bytes=200MiB"), random(4, WIDTH)
    with ged.connect(daemon.address) as client:
        with client.session() as session:
            (y,) = session.build(chain(weights, 4), devices=2).run({"t0": x}).values()
            assert_chain(y, x, weights)
            assert 64 * MIB < client.stats().memory_bytes < 100 * MIB
        wait_until(lambda: client.stats().memory_bytes < 8 * MIB, "the memory to return")


def test_constants_within_a_file_are_copied_once(start_daemon, weights, tmp_path):
    graph, x = Graph(), random(2, WIDTH)
    edge = graph.data("x", x.shape)
    for weight in weights.values():
        edge = graph.op("MatMul", edge, graph.const(weight))
    graph.returns(edge)
    client = Client(start_daemon("--memory-bytes=160MiB").address)
    for source, data, name in (
        ("air_digest", graph.save(tmp_path).read_bytes(), "x"),
        ("onnx_digest", chain(weights), "t0"),
    ):
        session = Session(client)
        blob = session.upload(data)
        client.AddGraph(session.ids(**{source: blob}))
        client.RemoveBlobs({"session_id": session.id, "digests": [blob]})
        wait_until(lambda: session_bytes(client) < 70 * MIB, "the file to be freed")
        assert_chain(session.run({name: x})[0], x, weights)
        session.close()
        wait_until(lambda: client.stats().memory_bytes < 8 * MIB, "the memory to return")


def test_a_load_that_ran_out_of_memory_goes_on_later(start_daemon, weights):
    """Memory comes back bit by bit, so the load fails at many points."""
    client = Client(start_daemon("--memory-bytes=140MiB", "--reserve-bytes=0").address)
    session, other, x = Session(client), Session(client), random(2, WIDTH)
    session.add(chain(weights))
    session.build()
    client.RemoveBlobs({"session_id": session.id, "digests": [digest(chain(weights))]})
    wait_until(lambda: session_bytes(client) < 70 * MIB, "the file to be freed")
    blobs, refusals = [], ""
    with exhausted("memory_bytes"):
        blobs.extend(other.upload(index.to_bytes(MIB)) for index in itertools.count())
    while True:
        try:
            (y,) = session.run({"t0": x})
            break
        except grpc.RpcError as error:
            refusals += error.details()
        before = client.stats().memory_bytes
        client.RemoveBlobs({"session_id": other.id, "digests": [blobs.pop()]})
        wait_until(lambda limit=before: client.stats().memory_bytes < limit, "the blob to go")
    assert "the next of the weights" in refusals
    assert "the packed weights" in refusals
    assert_chain(y, x, weights)


def test_a_load_that_is_cancelled_again_and_again_ends_right(client, session, weights):
    session.add(chain(weights))
    session.build()
    request = session.run_request({"t0": (x := random(2, WIDTH))})
    for milliseconds in range(2, 40, 2):
        with contextlib.suppress(grpc.RpcError):
            client.RunGraph(request, timeout=milliseconds / 1000)
    assert_chain(session.run({"t0": x})[0], x, weights)


def test_a_large_load_holds_up_no_call_and_can_be_cancelled(start_daemon):
    """All of it happens before the load has touched the whole arena."""
    daemon = start_daemon("--memory-bytes=6GiB")
    session = Session(client := Client(daemon.address))
    nodes = [
        helper.make_node("Pad", ["x", "p"], ["e"]),
        helper.make_node("Gather", ["e", "i"], ["y"]),
    ]
    constants = {"p": np.array([1 << 30, 0]), "i": np.array([5])}
    session.add(model(nodes, {"x": [1]}, ["y"], constants))
    run = client.RunGraph.future(session.run_request({"x": random(1)}))
    wait_until(lambda: client.stats().memory_bytes > 4096 * MIB, "the arena to be reserved")
    Session(client).upload(bytes(4 * MIB))  # Its memory is mapped while the arena is being filled.
    run.cancel()
    wait_until(lambda: client.stats().memory_bytes < 64 * MIB, "the arena to be freed")
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) << 10 < 4096 * MIB


class Upload:
    """A stream of some kind that has announced `size` bytes, which the test sends when it likes."""

    def __init__(self, session, kind, size):
        client, self.parts = session.client, queue.Queue()
        parts, tensor = iter(self.parts.get, None), {"dtype": "UINT8", "dims": [size]}
        self.chunk = lambda data: {"chunk": {"data": data}}
        if kind == "blob":
            self.parts.put({"header": {"session_id": session.id, "size": size}})
            self.chunk = lambda data: {"data": data}
            self.finish = client.UploadBlobs.future(parts).result
        elif kind == "variable":
            start = {"session_id": session.id, "variables": [tensor | {"name": "v"}]}
            self.parts.put({"start": start})
            self.finish = client.StreamWriteVariables.future(parts).result
        elif kind == "input":
            session.add(one_op("Shape", [size], "UINT8"))
            self.parts.put({"start": session.ids(inputs=[tensor])})
            self.finish = lambda answers=client.StreamRun(parts): list(answers)  # noqa: B008
        else:
            nodes = [get_next("q", "x", size, dtype=TensorProto.UINT8), node("Shape", "x", "y")]
            session.add(graph_pb2.Graph(nodes=nodes, outputs=["y"]))
            queues = [{"name": "q", "tensors": [tensor]}]
            self.parts.put({"start": session.ids(queues=queues, iterations=1)})
            self.chunk = lambda data: {"batches": [{"queue": "q", "data": data}]}
            self.finish = lambda answers=client.RunLoop(parts): list(answers)  # noqa: B008

    def send(self, size):
        for _ in range(size // CHUNK):
            self.parts.put(self.chunk(bytes(CHUNK)))

    def succeeds(self):
        self.parts.put(None)
        try:
            self.finish()
        except grpc.RpcError as error:
            if error.code().name != "RESOURCE_EXHAUSTED":
                raise
            return False
        return True


KINDS = ["blob", "variable", "input", "queue"]


@pytest.mark.parametrize("kind", KINDS)
def test_an_upload_takes_memory_as_its_bytes_arrive(start_daemon, kind):
    client = Client(start_daemon("--memory-bytes=64MiB").address)
    stalled = Upload(Session(client), kind, 40 * MIB)
    stalled.send(4 * MIB)
    wait_until(lambda: session_bytes(client) >= 4 * MIB, "the first bytes")
    assert session_bytes(client) < 8 * MIB
    (other := Session(client)).upload(bytes(40 * MIB))
    other.close()
    wait_until(lambda: client.stats().memory_bytes < 16 * MIB, "the memory to return")
    stalled.send(36 * MIB)
    assert stalled.succeeds()


@pytest.mark.parametrize("kind", KINDS)
def test_what_can_never_fit_is_refused_at_its_header(start_daemon, kind):
    client = Client(start_daemon("--memory-bytes=64MiB").address)
    with exhausted("memory_bytes"):
        Upload(Session(client), kind, 65 * MIB).finish()


@pytest.mark.parametrize("kind", KINDS)
def test_of_two_uploads_that_fit_one_at_a_time_one_succeeds(start_daemon, kind):
    client = Client(start_daemon("--memory-bytes=64MiB").address)
    uploads = [Upload(Session(client), kind, 48 * MIB) for _ in range(2)]
    for each in uploads:
        each.send(20 * MIB)
    wait_until(lambda: session_bytes(client) >= 40 * MIB, "both to be under way")
    for each in uploads:
        each.send(28 * MIB)
    with ThreadPoolExecutor(2) as pool:
        assert any(list(pool.map(Upload.succeeds, uploads)))


def test_a_loop_waits_for_the_memory_of_an_upload_that_was_refused(start_daemon):
    client = Client(start_daemon("--memory-bytes=64MiB", "--reserve-bytes=0").address)
    loop, other = Upload(Session(client), "queue", 30 * MIB), Session(client)
    loop.send(4 * MIB)
    wait_until(lambda: session_bytes(client) >= 4 * MIB, "the loop's first bytes")
    other.upload(bytes(44 * MIB))
    with exhausted("memory_bytes"):
        other.upload(bytes(30 * MIB))
    loop.send(26 * MIB)
    time.sleep(0.3)
    other.close()
    assert loop.succeeds()


@pytest.mark.parametrize("size", [3 * MIB, 20 * MIB])
@pytest.mark.parametrize("kind", ["blob", "variable"])
def test_one_session_cannot_take_all_the_memory(start_daemon, kind, size):
    address = start_daemon("--memory-bytes=64MiB").address
    with ged.connect(address) as client:
        large, raw = client.session(), Session(Client(address))

        def fill(each):
            for index in itertools.count():
                if kind == "blob":
                    raw.upload(index.to_bytes(each))
                else:
                    large.write_variables({f"{each}.{index}": np.zeros(each, "u1")})

        for each in (size, 64 << 10):
            with pytest.raises((grpc.RpcError, ged.Error), match="reserve_bytes"):
                fill(each)
        small, weight, x = client.session(), random(256, 256), random(2, 256)
        small.write_variables({"v": np.zeros(2 * MIB, "u1")})
        y = small.build(linear(weight).SerializeToString()).run({"x": x})["y"]
        np.testing.assert_allclose(y, x @ weight, atol=1e-3)
