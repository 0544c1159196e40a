"""Each limit's refusal, and fairness between sessions."""

import contextlib
import json
import os
import queue
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from google.protobuf.internal.encoder import _VarintBytes
from onnx import parser

import ged
from api import Client, Session, linear, long_chain, message, one_op, random, refused
from certificates import ANONYMOUS, Authority, tcp_address
from ged.v1 import graph_pb2
from programs import BIN, Gectl, wait_until

MIB = 1 << 20
BRANCHING = """<ir_version: 8, opset_import: ["": 17]> g (bool c, float[2] x) => (y) {
    y = If (c) <then_branch = t () => (a) {a = Neg(x)}, else_branch = e () => (b) {b = Abs(x)}>
}"""


def exhausted(*words):
    return refused("RESOURCE_EXHAUSTED", *words)


def succeeds(call):
    with contextlib.suppress(grpc.RpcError):
        call()
        return True
    return False


@pytest.fixture
def limited(start_daemon):
    """A session on a daemon with these settings."""
    return lambda **config: Session(Client(start_daemon(config=config).address))


@contextlib.contextmanager
def stalled_upload(session):
    """A call that is in flight for the length of the block."""
    pieces, before = queue.Queue(), session.client.stats().uploaded_bytes
    pieces.put({"header": {"session_id": session.id, "size": 2}, "data": b"a"})
    future = session.client.UploadBlobs.future(iter(pieces.get, None))
    try:
        wait_until(lambda: session.client.stats().uploaded_bytes > before, "the upload to start")
        yield
    finally:
        pieces.put({"data": b"b"})
        pieces.put(None)
    future.result()


def test_message_size(limited):
    session = limited(max_message_bytes="64KiB")
    session.upload(bytes(60 << 10))
    with exhausted("max_message_bytes is 65536"):
        session.upload(bytes(64 << 10))
    with exhausted("max_message_bytes"):
        session.client.AddGraph(session.ids(onnx=bytes(20 * MIB)))
    with refused("INVALID_ARGUMENT"):
        (larger := limited(max_message_bytes="32MiB")).client.AddGraph(
            larger.ids(onnx=bytes(20 * MIB))
        )


def test_a_graph_may_be_larger_than_a_message(start_daemon):
    graph = graph_pb2.Graph(inputs=[{"name": "t0", "dtype": "FLOAT32", "dims": [1]}])
    for i in range(3):
        graph.nodes.add(name=str(i) * MIB, op="Neg", inputs=[f"t{i}"], outputs=[f"t{i + 1}"])
    graph.outputs.append("t3")
    with ged.connect(start_daemon("--max-message-bytes=2MiB").address) as client:
        assert client.session().build(graph).run({"t0": np.ones(1, "f")})["t3"] == -1


def test_a_huge_message_is_not_held_whole(limited):
    session = limited(max_message_bytes="1MiB", max_buffer_bytes="8MiB")
    with exhausted():
        session.client.AddGraph(session.ids(onnx=bytes(96 * MIB)))
    assert session.client.stats().limit_refusals == 0, "gRPC has cancelled it"


def test_both_clients_name_the_setting_that_grpc_cannot(start_daemon, tmp_path):
    daemon = start_daemon("--max-message-bytes=8KiB", "--max-buffer-bytes=16KiB")
    (path := tmp_path / "m.onnx").write_bytes(linear(random(1024, 1024)).SerializeToString())
    assert "max_buffer_bytes" in Gectl(daemon.address).refusal("run", path)
    with (
        ged.connect(daemon.address) as client,
        pytest.raises(ged.ResourceExhaustedError, match="max_buffer_bytes"),
    ):
        client.session().build(path).run({"x": random(2, 1024)})


def test_both_clients_name_the_setting_when_grpc_closes_the_connection(tmp_path):
    """A real daemon's closing races with the client's writes, so a mock gives gRPC's words."""

    def refuse(_, context):
        context.abort(grpc.StatusCode.UNAVAILABLE, "GOAWAY received; Debug Text: Buffers full")

    address, server = f"unix://{tmp_path}/mock.sock", grpc.server(ThreadPoolExecutor(1))
    methods = {"GetStats": grpc.unary_unary_rpc_method_handler(refuse)}
    service = grpc.method_handlers_generic_handler("ged.v1.GraphEngine", methods)
    server.add_generic_rpc_handlers([service])
    server.add_insecure_port(address)
    server.start()
    try:
        assert "max_buffer_bytes" in Gectl(address).refusal("stats")
        with (
            pytest.raises(ged.UnavailableError, match="max_buffer_bytes"),
            ged.connect(address, retry_seconds=0) as client,
        ):
            client.stats()
    finally:
        server.stop(None).wait()


def test_a_compressed_message_is_not_inflated(session):
    with refused("UNIMPLEMENTED"):
        session.client.AddGraph(session.ids(onnx=bytes(MIB)), compression=grpc.Compression.Gzip)


def test_graph_size_and_nesting(limited):
    session = limited(max_graph_nodes=10, max_graph_bytes=2000, max_nesting=0)
    session.add(long_chain(10), "most")
    session.add(linear(random(256, 256)), "weights do not count")
    with exhausted("are 11", "max_graph_nodes is 10"):
        session.add(long_chain(11))
    with exhausted("max_graph_bytes is 2000"):
        session.add(long_chain(200))
    with refused("INVALID_ARGUMENT", "max_nesting"):
        session.add(parser.parse_model(BRANCHING))
    with exhausted("are 3"):
        limited(max_graph_nodes=2, max_nesting=1).add(parser.parse_model(BRANCHING))


def field(number, data):
    """A protobuf field of any length."""
    tag, length = number << 3 | 2, len(data)
    return b"".join(_VarintBytes(each) for each in (tag, length)) + data


def in_branch(graph):
    return field(1, field(5, field(6, graph)))


MANY = 2_000_000  # Unpacked, each list takes several times the budget below.
NODES, NAMED_NODES = field(1, b"") * MANY, field(1, field(3, b"a long name")) * (MANY // 4)
FEW_NODES = {"max_graph_nodes": 1000}
TOO_MUCH = {
    "nodes": ("onnx", field(7, NODES), FEW_NODES, "max_graph_nodes"),
    "a subgraph's": ("onnx", field(7, in_branch(NODES)), FEW_NODES, "max_graph_nodes"),
    "a function's": ("onnx", field(25, field(7, b"") * MANY), FEW_NODES, "max_graph_nodes"),
    "GE's": ("air", field(7, field(6, b"") * MANY), FEW_NODES, "max_graph_nodes"),
    "native": ("graph", field(3, b"") * MANY, FEW_NODES, "max_graph_nodes"),
    "bytes": ("onnx", field(7, NAMED_NODES), {"max_graph_bytes": MIB}, "max_graph_bytes"),
    "nesting": ("onnx", field(7, in_branch(NAMED_NODES)), {"max_nesting": 0}, "max_nesting"),
    "empty nodes": ("onnx", field(7, NODES), {}, "nearly all empty"),
    "attributes": ("onnx", field(7, field(1, field(5, b"") * MANY)), {}, "nearly all empty"),
    "initializers": ("onnx", field(7, field(5, b"") * MANY), {}, "nearly all empty"),
    "GE's graphs": ("air", field(7, b"") * MANY, {}, "nearly all empty"),
    "constants": ("graph", field(2, b"") * MANY, {}, "nearly all empty"),
}


@pytest.mark.parametrize("case", TOO_MUCH)
def test_a_graph_is_refused_before_it_is_unpacked(limited, case):
    source, data, settings, words = TOO_MUCH[case]
    session = limited(memory_bytes="32MiB", **settings)
    fields = message("AddGraphRequest").DESCRIPTOR.fields_by_name
    sources = [
        field(fields[source].number, data),
        field(fields[f"{source}_digest"].number, session.upload(data).encode()),
    ]
    add_graph = session.client.channel.unary_unary("/ged.v1.GraphEngine/AddGraph")
    for each in sources:
        with refused("INVALID_ARGUMENT" if case == "nesting" else "RESOURCE_EXHAUSTED", words):
            add_graph(field(1, session.id.encode()) + field(2, b"g") + each)
    assert session.client.stats().limit_refusals == (len(sources) if settings else 0)


def test_sessions_are_counted_for_each_identity_and_a_reload_changes_the_limit(start_daemon):
    daemon = start_daemon("--listen", "127.0.0.1:0", ANONYMOUS, config={"max_sessions": 1})
    client = Client(daemon.address)
    first = Session(client)
    with exhausted("max_sessions is 1"):
        Session(client)
    Session(Client(tcp_address(daemon)))
    first.close()
    Session(client)
    daemon.log_path.with_name("ged.json").write_text(json.dumps({"max_sessions": 2}))
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: succeeds(lambda: Session(client)), "the reload")


def test_a_sessions_memory_is_all_that_it_holds(limited):
    session = limited(max_session_bytes="4MiB")
    client, setting = session.client, "max_session_bytes"

    def used():
        return client.ListSessions({}).sessions[0].memory_bytes

    def write(size):
        variable = {"name": "v", "dtype": "UINT8", "dims": [size], "data": bytes(size)}
        client.WriteVariables({"session_id": session.id, "variables": [variable]})

    blob = session.upload(bytes(3 * MIB))
    with exhausted(setting):
        session.upload(bytes(2 * MIB))
    with exhausted(setting):
        write(2 * MIB)
    with exhausted(setting):
        client.AddGraph(session.ids(onnx=linear(random(512, 512)).SerializeToString()))
    Session(client).upload(bytes(3 * MIB))
    client.RemoveBlobs({"session_id": session.id, "digests": [blob]})
    wait_until(lambda: used() == 0, "the memory to return")

    session.add(one_op("Neg", [MIB // 4]), "tensors")
    session.run({"x": random(MIB // 4)}, "tensors")
    session.add(linear(random(384, 384)), "model")
    session.run({"x": random(2, 384)}, "model")
    wait_until(lambda: MIB / 2 < used() < MIB, "only the model to count")
    write(2 * MIB)
    with exhausted(setting):
        session.run({"x": random(MIB // 4)}, "tensors")
    for graph in ("tensors", "model"):
        client.RemoveGraph(session.ids(graph))
    client.RemoveVariables({"session_id": session.id, "names": ["v"]})
    wait_until(lambda: used() == 0, "the memory to return")


@pytest.mark.parametrize(
    "source",
    [
        "k = Squeeze(wide) row = Mul(n, k) all = Range(zero, row, one) v = CumSum(all, zero)",
        """ones = Expand(one, wide) v = Loop(n, ) <body = b (int64 i, bool c) => (d, e) {
            d = Identity(c) e = Add(ones, i)}>""",
    ],
    ids=["arena", "list"],
)
def test_memory_of_unknown_size_stays_within_the_sessions_limit(start_daemon, source):
    text = f"""<ir_version: 8, opset_import: ["": 17]> g (int64 n) => (y)
        <int64 zero = {{0}}, int64 one = {{1}}, int64[1] wide = {{1024}}> {{
        {source} y = ReduceMax<keepdims = 0>(v)}}"""
    with ged.connect(start_daemon("--max-session-bytes=4MiB").address) as client:
        graph = client.session().build(parser.parse_model(text).SerializeToString())
        small = graph.run({"n": np.int64(16)})["y"]
        with pytest.raises(ged.ResourceExhaustedError, match="max_session_bytes"):
            graph.run({"n": np.int64(1024)})
        assert graph.run({"n": np.int64(16)})["y"] == small > 1


def test_queue_depth_is_each_sessions_own(limited):
    session = limited(max_queue_depth=2)
    with stalled_upload(session), stalled_upload(session):
        with exhausted("max_queue_depth is 2"):
            session.add(one_op())
        assert session.states() == {}
        Session(session.client).add(one_op())
    session.add(one_op())


def test_past_the_limit_of_calls_one_can_still_look_and_tidy(start_daemon):
    client = Client(start_daemon("--max-calls", 1).address)
    session, watch = Session(client), None

    def hold_the_only_call():
        nonlocal watch
        next(watch := client.Watch({}))

    wait_until(lambda: succeeds(hold_the_only_call), "the first call to be gone")
    with exhausted("max_calls is 1"):
        Session(client)
    assert client.is_serving()
    session.close()
    watch.cancel()
    wait_until(lambda: succeeds(lambda: Session(client)), "room for a call")


@pytest.mark.parametrize("tls", [False, True])
def test_connections(start_daemon, tmp_path, tls):
    authority = Authority(tmp_path)
    flags = authority.daemon_flags(mutual=False) if tls else ["--listen", "127.0.0.1:0"]
    daemon = start_daemon("--max-connections", 1, ANONYMOUS, *flags)

    def connect():
        return authority.connect(daemon) if tls else Client(tcp_address(daemon))

    first = connect()
    assert first.is_serving()
    with exhausted("max_connections is 1"):
        connect().stats()
    assert Client(daemon.address).stats().connections == 2, "another identity has its own"
    first.channel.close()
    wait_until(lambda: succeeds(lambda: connect().stats()), "room for a connection")


def is_told_of_open_files(client):
    with pytest.raises(grpc.RpcError) as caught:
        client.stats()
    error = caught.value
    return error.code().name == "RESOURCE_EXHAUSTED" and "open files" in error.details()


def test_a_flood_of_connections_leaves_descriptors_for_the_rest(tmp_path_factory):
    path = f"{tmp_path_factory.mktemp('flood')}/s"
    command = ["prlimit", "--nofile=128", BIN / "ged", f"--listen=unix://{path}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("ready" in line for line in process.stderr)
            early = Client(f"unix://{path}")
            assert early.is_serving()
            idle = len(os.listdir(f"/proc/{process.pid}/fd"))
            with contextlib.ExitStack() as flood:
                for _ in range(300):
                    flood.enter_context(socket.socket(socket.AF_UNIX)).connect(path)
                # While it still takes the flood in, the daemon may reset a connection instead.
                wait_until(lambda: is_told_of_open_files(Client(f"unix://{path}")), "why")
                Session(early).add(one_op())
            wait_until(lambda: len(os.listdir(f"/proc/{process.pid}/fd")) <= idle, "descriptors")
            assert Client(f"unix://{path}").is_serving()
        finally:
            process.terminate()
    assert process.returncode == 0


def test_an_idle_session_is_closed_for_good_and_a_busy_one_is_not(start_daemon, tmp_path):
    daemon = start_daemon("--max-idle-seconds", 2, "--state-dir", tmp_path)
    client = Client(daemon.address)
    busy = Session(client)
    with stalled_upload(busy):
        idle = Session(client)
        wait_until(lambda: client.stats().sessions_expired, "the session to expire")
        assert [each.session_id for each in client.ListSessions({}).sessions] == [busy.id]
    with refused("NOT_FOUND", "max_idle_seconds"):
        idle.states()
    client.channel.close()
    daemon.stop()
    restarted = Client(start_daemon("--state-dir", tmp_path).address)
    assert idle.id not in {each.session_id for each in restarted.ListSessions({}).sessions}


@pytest.mark.parametrize("stores", [False, True])
def test_a_session_with_a_long_queue_does_not_hold_up_another(start_daemon, tmp_path, stores):
    """In order of arrival, every compile of the first would end before the second got a worker."""
    client = Client(start_daemon("--workers", 2, *["--state-dir", tmp_path] * stores).address)
    busy, other = Session(client), Session(client)
    graphs = [str(width) for width in range(1, 41)]
    for session, graph in [*((busy, each) for each in graphs), (other, graphs[-1])]:
        session.add(
            long_chain(20_000, ("n", "n")), graph, options={"input_shape": f"t0:{graph},{graph}"}
        )
    builds = [client.BuildGraph.future(busy.ids(graph)) for graph in graphs]
    wait_until(lambda: client.stats().compiles == len(graphs), "the builds to arrive")
    other.upload(bytes(4 * MIB))
    other.add(linear(random(64, 64)))
    other.run({"x": random(2, 64)})
    other.build(graphs[-1])  # It joins the compile at the end of that queue.
    assert client.stats().compiles_active > 1
    for build in builds:
        build.cancel()
