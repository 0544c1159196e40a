"""Both clients across a restart: what they wait for, what they repeat, and what they never do."""

import contextlib
import select
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import onnx
import pytest

import ged
from api import Client
from onnx_models import parse
from programs import BIN, Daemon, Gectl, wait_until
from stateful import ONE, counting, full
from test_daemon import start_upload


class Relay:
    """Stands between clients and a daemon, and breaks the connection in place of a reply whenever
    `cuts` finds in the daemon's stats that the call has had its effect."""

    def __init__(self, daemon):
        self.stats, self.cuts = Client(daemon.address).stats, lambda stats: False
        self.path = daemon.address.removeprefix("unix://")
        self.address = daemon.address + "2"
        self.listener = socket.create_server(self.path + "2", family=socket.AF_UNIX)
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self.listener.accept()[0]
                threading.Thread(target=self.carry, args=[client], daemon=True).start()

    def carry(self, client):
        with contextlib.suppress(OSError), client, socket.socket(socket.AF_UNIX) as server:
            server.connect(self.path)
            while True:
                source = select.select([client, server], [], [])[0][0]
                data = source.recv(1 << 16)
                if not data or (source is server and self.cuts(self.stats())):
                    return
                (client if source is server else server).sendall(data)

    def cut_after(self, counter, times=1):
        """After each of the next so many rises of a counter."""
        first = getattr(self.stats(), counter) + 1
        due = set(range(first, first + times))

        def cuts(stats):
            is_due = getattr(stats, counter) in due
            due.discard(getattr(stats, counter))
            return is_due

        self.cuts = cuts


@pytest.fixture
def relay(start_daemon):
    running = Relay(start_daemon())
    yield running
    running.listener.shutdown(socket.SHUT_RDWR)
    running.listener.close()


@pytest.fixture
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("restart")


def start_counting(session):
    session.write_variables({"a": full(0, 1), "b": full(0, 1)})
    return session.build(counting())


def test_python_repeats_a_run_without_variables(relay, relu):
    with ged.connect(relay.address) as client, client.session() as session:
        graph = session.build(relu)
        relay.cut_after("runs")
        assert list(graph.run({"x": np.float32([-1, 2])})["y"]) == [0, 2]
        assert relay.stats().runs == 2
        relay.cut_after("runs", times=99)
        with pytest.raises(ged.UnavailableError):
            graph.run({"x": np.float32([-1, 2])})
        assert relay.stats().runs <= 5, "a call that keeps being cut off is given up"


def test_python_never_repeats_a_run_with_variables(relay):
    with ged.connect(relay.address) as client, client.session() as session:
        graph = start_counting(session)
        relay.cut_after("runs")
        with pytest.raises(ged.UnavailableError):
            graph.run(ONE)
        assert session.variables(), "the next call connects again"
        assert relay.stats().runs == 1


def test_python_steps_through_restarts_exactly_once_each(kept):
    with ged.connect(kept.address) as client, client.session() as session:
        graph, counts, done = start_counting(session), [], threading.Event()

        def step():
            while not done.is_set():
                try:
                    counts.append(graph.run(ONE)["next_a"].item())
                except ged.UnavailableError:  # A connection that broke at the last moment.
                    if (count := session.read_variables("a")["a"].item()) != len(counts):
                        counts.append(count)

        with ThreadPoolExecutor() as pool:
            stepping = pool.submit(step)
            try:
                for _ in range(6):
                    goal = len(counts) + 3
                    wait_until(lambda goal=goal: len(counts) > goal or stepping.done(), "steps")
                    kept.restart()
            finally:
                done.set()
            stepping.result()
        assert counts == list(range(1, len(counts) + 1))


class Failing(grpc.GenericRpcHandler):
    """A proxy for unary calls, which fails the next call of a method as gRPC itself would."""

    def __init__(self, channel):
        self.channel, self.due = channel, {}

    def fail(self, method, code, passes_on=True, details=""):
        self.due[method] = ((grpc.StatusCode[code], details or code), passes_on)

    def service(self, details):
        def relay(request, context):
            forward = self.channel.unary_unary(details.method)
            status, passes_on = self.due.pop(details.method.split("/")[-1], (None, True))
            try:
                response = forward(request) if passes_on else None
            except grpc.RpcError as failure:
                context.abort(failure.code(), failure.details())
            return context.abort(*status) if status else response

        return grpc.unary_unary_rpc_method_handler(relay)


@pytest.fixture
def proxy(kept):
    with ThreadPoolExecutor() as pool:
        failing = Failing(kept.client.channel)
        failing.address = kept.address + "2"
        server = grpc.server(pool, [failing])
        server.add_insecure_port(failing.address)
        server.start()
        yield failing
        server.stop(None).wait()


@pytest.mark.parametrize("had_effect", [False, True])
@pytest.mark.parametrize(
    ("code", "details"),
    [
        ("CANCELLED", ""),
        ("UNAVAILABLE", "sendmsg: Broken pipe (32)"),
        ("UNAVAILABLE", "Stream removed (GOAWAY received)"),
    ],
)
def test_a_step_that_meets_a_stopping_daemon_happens_once(proxy, had_effect, code, details):
    with ged.connect(proxy.address) as client, client.session() as session:
        proxy.fail("WriteVariables", code, False, details)
        graph = start_counting(session)
        proxy.fail("RunGraph", code, had_effect, details)
        refusal = pytest.raises(ged.FailedPreconditionError, match="have changed")
        with refusal if had_effect else contextlib.nullcontext():
            graph.run(ONE)
        assert graph.run(ONE)["next_a"] == 2


def test_a_checkpoint_is_repeated_unless_it_accepts_a_rollback(proxy):
    gectl = Gectl(proxy.address)
    with ged.connect(proxy.address) as client, client.session() as session:
        start_counting(session).run(ONE)
        for checkpoint in (session.checkpoint, lambda: gectl("checkpoint", session.id)):
            proxy.fail("CheckpointVariables", "UNAVAILABLE")
            checkpoint()
            assert not proxy.due
        proxy.fail("CheckpointVariables", "UNAVAILABLE")
        with pytest.raises(ged.UnavailableError):
            session.accept_rollback()
        proxy.fail("CheckpointVariables", "UNAVAILABLE")
        assert "not repeated" in gectl.refusal("checkpoint", session.id, "--accept_rollback")


def test_python_sends_a_stream_of_weights_again(relay):
    weight = np.arange(1 << 20, dtype=np.float32)
    model = parse(f"g (float x) => (float[{weight.size}] y) {{ y = Add(x, w) }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    with ged.connect(relay.address) as client, client.session() as session:
        graph = session.build(model.SerializeToString())
        cuts = iter([True])
        relay.cuts = lambda stats: stats.uploaded_bytes and next(cuts, False)
        np.testing.assert_array_equal(graph.run({"x": full(1)})["y"], weight + 1)
        assert relay.stats().uploaded_bytes > weight.nbytes


def test_gectl_starts_over_and_leaves_nothing(relay, relu):
    relay.cut_after("runs")
    assert Gectl(relay.address).json("run", relu)["step_ms"]
    assert (relay.stats().runs, relay.stats().sessions) == (2, 0)


def test_gectl_never_repeats_a_run_with_variables(relay, tmp_path):
    model = parse("""g (float x) => (float[1] y) {
        v = ged.Variable <name = "v", dtype = 1, shape = [1]> ()
        y = Add(v, x)
        = ged.Assign(v, y) }""")
    model.opset_import.add(domain="ged", version=1)
    onnx.save(model, tmp_path / "m.onnx")
    relay.cut_after("runs")
    assert "not repeated" in Gectl(relay.address).refusal("run", tmp_path / "m.onnx")
    assert (relay.stats().runs, relay.stats().sessions) == (1, 0)


def test_the_selftest_goes_on_after_a_cut(relay):
    relay.cut_after("runs")
    command = [BIN / "gectl", "--server", relay.address, "selftest"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as selftest:
        wait_until(lambda: relay.stats().runs > 2 or selftest.poll() is not None, "more cases")
        selftest.terminate()
    assert relay.stats().runs > 2


def test_gectl_waits_out_a_drain(folder, relu):
    first = Daemon(folder)
    upload, pieces = start_upload(first)
    first.process.terminate()
    wait_until(lambda: "draining" in first.log, "the drain")
    with ThreadPoolExecutor() as pool:
        compiled = pool.submit(Gectl(first.address).json, "compile", relu)
        wait_until(lambda: "method=CreateSession code=UNAVAILABLE" in first.log, "the refusal")
        upload.cancel()
        pieces.put(None)
        first.stop()
        with Daemon(folder):
            assert compiled.result()["cache"] == "miss"


@pytest.mark.parametrize("command", ["checkpoint", "close", "unload"])
def test_gectl_takes_no_private_daemon_for_a_named_session(folder, command):
    gectl = Gectl("")
    gectl.env["GED_SYSTEM_SOCKET"] = f"{folder}/ged.sock"
    assert "does not answer" in gectl.refusal(command, "0", "--retry-seconds=0")


def test_the_wait_is_bounded_and_settable(folder, monkeypatch):
    with Daemon(folder) as daemon:
        client = ged.connect(daemon.address, retry_seconds=0.2)
        client.stats()
    with client, pytest.raises(ged.UnavailableError):
        client.stats()
    assert "does not answer" in Gectl(daemon.address).refusal("stats", "--retry-seconds=1")
    monkeypatch.setenv("GED_RETRY_SECONDS", "soon")
    assert "GED_RETRY_SECONDS" in Gectl(daemon.address).refusal("stats")
    with pytest.raises(ged.InvalidArgumentError, match="GED_RETRY_SECONDS"):
        ged.connect(daemon.address)
