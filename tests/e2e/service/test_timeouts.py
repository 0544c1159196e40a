"""Runs that take too long, and daemons that say nothing."""

import contextlib
import signal

import numpy as np
import pytest

import ged
from onnx_models import parse
from programs import Gectl, wait_until
from test_abandon import ENDLESS

COUNTING_UP = """g (int64 n, float x) => (float y) {
    go = Constant <value = bool {1}> ()
    y = Loop(n, go, x) <body = b (int64 i, bool c, float v) => (bool d, float w) {
        d = Identity(c)
        w = Neg(v) }> }"""


def turns(count):
    return {"n": np.int64(count), "x": np.float32(1)}


def test_a_python_run_ends_at_its_timeout_and_is_not_repeated(start_daemon):
    with ged.connect(start_daemon().address) as client, client.session() as session:
        graph = session.build(parse(COUNTING_UP).SerializeToString())
        for timeout in (600, float("inf")):
            assert graph.run(turns(3), timeout=timeout)["y"] == -1
        with pytest.raises(ged.DeadlineExceededError, match="timeout"):
            graph.run(turns(1 << 60), timeout=0.3)
        with pytest.raises(ged.DeadlineExceededError, match="timeout"):
            for _ in graph.loop(inputs=turns(1), timeout=0.3):
                pass
        wait_until(lambda: not client.stats().runs_active, "the runs to end")
        assert client.stats().runs <= 4
        for timeout in (0, -1, float("nan")):
            with pytest.raises(ged.InvalidArgumentError, match="timeout"):
                graph.run(turns(1), timeout=timeout)


def test_a_timeout_also_ends_the_wait_for_a_restart(start_daemon, relu):
    daemon = start_daemon()
    with ged.connect(daemon.address, retry_seconds=3600) as client:
        graph = client.attach(client.session().id).build(relu)
        daemon.stop()
        with pytest.raises(ged.DeadlineExceededError):
            graph.run({"x": np.float32([1, 2])}, timeout=0.3)


def test_a_gectl_run_ends_at_its_timeout_and_is_not_repeated(start_daemon, relu, tmp_path):
    gectl = Gectl(start_daemon().address)
    gectl("compile", relu, "-o", tmp_path / "plan")
    for where in ([], ["--plan", tmp_path / "plan"]):
        assert "--timeout 0.3" in gectl.refusal("run", relu, ENDLESS, "--timeout=0.3", *where)
        gectl("run", relu, "--timeout=600", *where)
    stats = gectl.json("stats")
    assert stats["runs"] <= 2
    assert not stats["sessions"]
    for text in ("0", "-1", "nan", "5s", ""):
        gectl("run", relu, f"--timeout={text}", status=2)


def test_python_notices_a_frozen_daemon_by_its_pings(start_daemon, monkeypatch):
    """With the real figures, this would take a minute."""
    options = dict(ged._channel._OPTIONS)
    quick = {name: value // 20 for name, value in options.items() if "time" in name}
    monkeypatch.setattr("ged._channel._OPTIONS", list((options | quick).items()))
    daemon = start_daemon()
    with ged.connect(daemon.address) as client:
        client.stats()
        daemon.process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(ged.UnavailableError, match="ping|keepalive"):
                client.stats()
        finally:
            daemon.process.send_signal(signal.SIGCONT)

        def answers():  # A call can still meet the connection that gRPC is closing.
            with contextlib.suppress(ged.UnavailableError):
                return client.stats().workers

        assert wait_until(answers, "an answer")
