"""Mixed calls from many clients at once, good and bad, with every answer checked."""

import contextlib
import itertools
import os
import random
import re
import socket
import struct
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
from numpy.testing import assert_array_equal

from api import (
    Client,
    Session,
    describe,
    linear,
    long_chain,
    make_external,
    message,
    node,
    one_op,
    refused,
)
from programs import Daemon
from stateful import ONE, counting, summing

DEADLINE = 300  # Of every call, so that a lost one fails the run and does not hang it.
REFUSALS = {"INVALID_ARGUMENT", "UNIMPLEMENTED", "NOT_FOUND", "RESOURCE_EXHAUSTED"}


class Counted:
    """A method that counts its calls."""

    def __init__(self, stub, name, counts):
        self.stub, self.name, self.counts = stub, name, counts

    def __call__(self, request, timeout=DEADLINE):
        self.counts[self.name] += 1
        return self.stub(request, timeout=timeout)

    def future(self, request):
        self.counts[self.name] += 1
        return self.stub.future(request, timeout=DEADLINE)


@contextlib.contextmanager
def may_end_with(*codes):
    try:
        yield
    except grpc.RpcError as error:
        if error.code().name not in codes:
            raise


def frame(kind, flags, stream, payload):
    """Of HTTP/2."""
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload


def raw_call(method, body):
    """All that a client sends for one call on a new connection."""
    fields = {":method": "POST", ":scheme": "http", ":path": f"/ged.v1.GraphEngine/{method}"}
    fields |= {":authority": "localhost", "content-type": "application/grpc", "te": "trailers"}
    headers = b"".join(
        bytes([0, len(key), *key.encode(), len(value), *value.encode()])
        for key, value in fields.items()
    )
    start = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, 0, 0, b"") + frame(1, 4, 1, headers)
    return start + frame(0, 1, 1, struct.pack(">BI", 0, len(body)) + body)


def scaled(factor):
    """y = x * factor."""
    constants = [{"name": "c", "dtype": "FLOAT32", "floats": [factor]}]
    return one_op(dims=(-1, 4)) | {"constants": constants, "nodes": [node("Mul", "x c", "y")]}


class User:
    """One client with a session of its own. All numbers are whole, so results are exact."""

    def __init__(self, address, number, connect=Client):
        self.address, self.number, self.open_client = address, number, connect
        self.random, self.numbers = random.Random(number), np.random.default_rng(number)
        self.calls, self.deeds = Counter(), Counter()
        self.client = self.connect()
        self.open_session()

    def connect(self):
        client = self.open_client(self.address)
        for name, stub in list(vars(client).items()):
            if name[0].isupper():
                setattr(client, name, Counted(stub, name, self.calls))
        return client

    def whole(self, *shape):
        return self.numbers.integers(-3, 4, shape).astype(np.float32)

    def open_session(self):
        self.session = Session(self.client, f"user {self.number}")
        self.weight = self.whole(16, 8)
        self.session.add(linear(self.weight), "linear")
        self.session.add(linear(self.weight, "rows"), "open", options={"input_shape": "x:-1,16"})
        self.session.add(counting(4), "counting")
        self.session.add(counting(4, ["next_c"], "cd"), "endless")
        self.session.add(summing(), "summing")

    def write(self, **values):
        tensors = [describe(name, v) | {"data": v.tobytes()} for name, v in values.items()]
        self.client.WriteVariables({"session_id": self.session.id, "variables": tensors})

    def read(self, *names):
        reply = self.client.ReadVariables({"session_id": self.session.id, "names": names})
        return [list(tensor.floats) for tensor in reply.variables]

    @contextlib.contextmanager
    def holding(self, graph, **fields):
        self.session.add(graph, **fields)
        yield
        self.client.RemoveGraph(self.session.ids())

    def pause(self):
        time.sleep(self.random.random() * 0.004)

    def run_model(self):
        x = self.whole(2, 16)
        assert_array_equal(self.session.run({"x": x}, "linear")[0], x @ self.weight)

    def run_open_shape(self):
        x = self.whole(self.random.randint(1, 24), 16)
        assert_array_equal(self.session.run({"x": x}, "open")[0], x @ self.weight)

    def compile_and_run(self):
        """Half of the graphs are new, and the others are also other clients'."""
        common = self.deeds["compile_and_run"] // 2
        factor = 2 + self.random.choice([self.random.randrange(1 << 20), common])
        known = {"input_shape": "x:4,4"}
        gears = {"input_shape": "x:-1,4", "dynamic_batch_size": "2,4,8"}
        options = self.random.choice([known, known, gears, known | {"devices": 2, "cut": "n"}])
        with self.holding(scaled(factor), options=options):
            self.session.build()
            x = self.whole(4, 4)
            assert_array_equal(self.session.run({"x": x})[0], x * factor)
            assert next(self.client.FetchPlan(self.session.ids())).data.startswith(b"GEDPLAN")

    def stream_large_tensors(self):
        """Large enough for workers to parse, and for kernels to take several threads."""
        weight, x = self.whole(128, 128), self.whole(512, 128)
        model = linear(weight, 512)
        model.graph.node[0].output[0] = "product"
        model.graph.node.add(op_type="Relu", input=["product"], output=["y"])
        digest = self.session.upload(model.SerializeToString())
        self.client.AddGraph(self.session.ids(onnx_digest=digest))
        assert_array_equal(self.session.stream_run({"x": x})[0], np.maximum(x @ weight, 0))
        self.client.RemoveGraph(self.session.ids())
        self.client.RemoveBlobs({"session_id": self.session.id, "digests": [digest]})

    def bind_a_weight(self):
        weight, x = self.whole(16, 8), self.whole(2, 16)
        model = linear(weight)
        blobs = {"session_id": self.session.id}
        blobs["digests"] = [self.session.upload(make_external(model))]
        assert not self.client.FindMissingBlobs(blobs).digests
        with self.holding(model):
            weights = [{"name": "w", "digest": blobs["digests"][0]}]
            self.client.BindWeights(self.session.ids(weights=weights))
            assert_array_equal(self.session.run({"x": x})[0], x @ weight)
        self.client.RemoveBlobs(blobs)

    def stream_a_variable(self):
        value, ids = self.whole(1 << 15), {"session_id": self.session.id}
        parts = [{"start": ids | {"variables": [describe("large", value)]}}]
        self.client.StreamWriteVariables(iter([*parts, {"chunk": {"data": value.tobytes()}}]))
        assert "large" in [each.name for each in self.client.ListVariables(ids).variables]
        ids["names"] = ["large"]
        read = b"".join(part.chunk.data for part in self.client.StreamReadVariables(ids))
        assert read == value.tobytes()
        self.client.RemoveVariables(ids)

    def train(self):
        start, steps = self.whole(4), self.random.randint(1, 20)
        self.write(a=start, b=start)
        self.client.RunGraph(self.session.run_request(ONE, "counting", iterations_per_loop=steps))
        assert self.read("a", "b") == [(start + steps).tolist()] * 2

    def feed_a_loop(self):
        batches = self.whole(self.random.randint(1, 50), 2)
        self.write(total=np.zeros(2, np.float32))
        queues = [{"name": "q", "tensors": [{"dtype": "FLOAT32", "dims": [2]}]}]
        requests = [{"start": self.session.ids("summing", queues=queues)}]
        requests.append({"batches": [{"queue": "q", "data": batches.tobytes()}]})
        results = b"".join(each.results.data for each in self.client.RunLoop(iter(requests)))
        assert results == batches.cumsum(0).tobytes()

    def reduce_in_a_group(self):
        sessions, x = [Session(self.client) for _ in range(2)], self.whole(2, 2)
        joins = [
            self.client.JoinGroup(
                {"session_id": each.id, "name": sessions[0].id, "rank": rank, "size": 2}
            )
            for rank, each in enumerate(sessions)
        ]
        for each, join in zip(sessions, joins, strict=True):
            next(join)
            each.add(one_op("ged.AllReduce"))
        runs = [
            self.client.RunGraph.future(each.run_request({"x": row}))
            for each, row in zip(sessions, x, strict=True)
        ]
        assert [run.result().outputs[0].data for run in runs] == [x.sum(0).tobytes()] * 2
        for each in sessions:
            each.close()

    def look_around(self):
        assert self.client.stats().sessions > 0
        assert self.session.id in [s.session_id for s in self.client.ListSessions({}).sessions]
        assert set(self.session.states()) == {"linear", "open", "counting", "endless", "summing"}

    def change_session(self):
        self.session.close()
        with refused("NOT_FOUND"):
            self.session.build("linear")
        self.open_session()

    def cancel_a_compile(self):
        """By a deadline too, since a client that is short of CPU cancels only after the end."""
        new_key = {"memory_limit": self.random.randrange(1 << 30, 1 << 40)}
        with self.holding(long_chain(5000), options=new_key):
            events = self.client.StreamBuild(self.session.ids(), timeout=0.003)
            self.pause()
            events.cancel()

    @contextlib.contextmanager
    def endless_steps(self):
        """The request of a run that is to be broken off, which must leave only whole steps.

        The daemon may learn of its end at any later time, so its variables are its own.
        """
        self.write(c=np.zeros(4, np.float32), d=np.zeros(4, np.float32))
        yield self.session.run_request(ONE, "endless", iterations_per_loop=1 << 40)
        c, d = self.read("c", "d")
        assert c == d

    def checkpoint_during_a_run(self):
        with self.endless_steps() as request:
            run = self.client.RunGraph.future(request)
            self.pause()
            self.client.CheckpointVariables({"session_id": self.session.id})
            assert run.cancel()

    def unload(self):
        """Only a daemon with a state folder can, and the session works on in either case."""
        try:
            self.client.UnloadSession({"session_id": self.session.id})
        except grpc.RpcError as error:
            if "no state_dir" not in error.details():
                raise
        self.run_model()

    def cancel_a_run(self):
        with self.endless_steps() as request:
            run = self.client.RunGraph.future(request)
            self.pause()
            assert run.cancel()

    def miss_a_deadline(self):
        with self.endless_steps() as request, refused("DEADLINE_EXCEEDED"):
            self.client.RunGraph(request, timeout=0.005)

    def drop_a_connection(self):
        with self.endless_steps() as request:
            other = self.connect()
            other.stats()
            run = other.RunGraph.future(request)
            self.pause()
            other.channel.close()
            assert run.code() != grpc.StatusCode.OK

    def reset_a_connection(self):
        """As a client's crash does, anywhere from the greeting to after the request."""
        request = self.session.run_request({"x": self.whole(2, 16)}, "linear")
        data = raw_call("RunGraph", message("RunGraphRequest")(**request).SerializeToString())
        host, _, port = self.address.rpartition(":")
        with socket.create_connection((host, int(port)), DEADLINE) as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            connection.sendall(data[: self.random.randint(1, 2 * len(data))])
            self.pause()

    def send_a_wrong_graph(self):
        wrong = [node("NoSuchOp", "x", "y"), node("Add", "x y", "y"), node("Add", "x nothing", "y")]
        wrong.append(node("Concat", "x x", "y", attributes=[{"name": "axis", "i": 9}]))
        graph = one_op() | {"nodes": [self.random.choice(wrong)]}
        with self.holding(graph), may_end_with("INVALID_ARGUMENT", "UNIMPLEMENTED"):
            self.session.build()
            raise AssertionError("a wrong graph was built")

    def send_a_damaged_model(self):
        """A few changed bytes may leave it valid."""
        data = bytearray(linear(self.whole(2, 2)).SerializeToString())
        for _ in range(self.random.randint(1, 3)):
            data[self.random.randrange(len(data))] = self.random.randrange(256)
        data = data[: self.random.randint(1, 4 * len(data))]
        with may_end_with(*REFUSALS), self.holding(bytes(data)), may_end_with(*REFUSALS):
            self.session.build()

    def send_a_wrong_input(self):
        with refused("INVALID_ARGUMENT", '"x"'):
            self.session.run({"x": self.whole(3, 5)}, "linear")

    # How often each is done.
    MIX = {
        **{run_model: 25, run_open_shape: 10, compile_and_run: 8, stream_large_tensors: 1},
        **{train: 5, feed_a_loop: 3, reduce_in_a_group: 1, look_around: 4, change_session: 1},
        **{bind_a_weight: 1, stream_a_variable: 1, checkpoint_during_a_run: 1},
        **{cancel_a_compile: 2, cancel_a_run: 2, miss_a_deadline: 1, unload: 1},
        **{drop_a_connection: 2, reset_a_connection: 2},
        **{send_a_wrong_graph: 3, send_a_damaged_model: 5, send_a_wrong_input: 2},
    }

    def work(self, calls, on_calls):
        """Makes at least so many calls, and leaves nothing behind."""
        deck = list(Counter(self.MIX).elements())
        self.random.shuffle(deck)
        reported = 0
        for deed in itertools.cycle(deck):
            deed(self)
            self.deeds[deed.__name__] += 1
            on_calls(self.calls.total() - reported)
            if (reported := self.calls.total()) >= calls:
                break
        self.session.close()
        self.client.channel.close()


def start_on_tcp(folder, *flags, **options):
    """A daemon with a state folder, and its address on loopback."""
    flags += ("--listen", "127.0.0.1:0", "--state-dir", folder / "state")
    daemon = Daemon(folder, *flags, **options)
    return daemon, re.search(r"127\.0\.0\.1:\d+", daemon.log)[0]


def descriptors(daemon):
    return len(os.listdir(f"/proc/{daemon.process.pid}/fd"))


def busy(client):
    """Counts what a daemon without clients must not have."""
    stats = client.stats()
    return stats.sessions + stats.graphs + stats.runs_active + stats.compiles_active


def held(client):
    """The bytes that the daemon has reserved, but for its cache."""
    stats = client.stats()
    return stats.memory_bytes - stats.memory_overhead_bytes - stats.cache_bytes


def drive(address, numbers, calls_each, on_calls=lambda _: None, connect=Client):
    """Runs a user for each number, on a TCP address. Gives the counts of calls and of deeds."""
    users = [User(address, number, connect) for number in numbers]
    with ThreadPoolExecutor(len(users)) as threads:
        list(threads.map(lambda user: user.work(calls_each, on_calls), users))
    return sum((u.calls for u in users), Counter()), sum((u.deeds for u in users), Counter())
