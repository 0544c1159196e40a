"""How a client's work ends: only a close or a normal end deletes what a session has stored."""

# ruff: noqa: PT012 (whole scripts are what raises)

import contextlib
import re
import shlex
import signal
import subprocess
import sys
import threading
import time

import onnx
import pytest

import ged
from ged._interrupts import SafeInterrupt
from onnx_models import parse
from programs import BIN, Gectl, wait_until
from stateful import ONE, counting, full, summing
from test_retries import start_counting


def count_to(session, goal):
    graph = start_counting(session)
    for _ in range(goal):
        graph.run(ONE)
    return graph


def stored_count(daemon, session_id, **how):
    with ged.connect(daemon.address) as client:
        return client.attach(session_id, **how).read_variables("a")["a"].item()


def listed(daemon):
    return daemon.client.ListSessions({}).sessions


@pytest.mark.parametrize("kind", [RuntimeError, KeyboardInterrupt, SystemExit])
@pytest.mark.parametrize("has_block", [True, False])
def test_an_exception_stores_the_session_and_says_how_to_go_on(kept, capsys, kind, has_block):
    with pytest.raises(kind), ged.connect(kept.address) as client, contextlib.ExitStack() as stack:
        session = stack.enter_context(client.session()) if has_block else client.session()
        count_to(session, 3)
        client.session().build(counting())  # It has no variables, so it is not worth keeping.
        raise kind
    assert [(each.session_id, each.unloaded) for each in listed(kept)] == [(session.id, True)]
    kept.crash()
    (line,) = capsys.readouterr().err.splitlines()
    attach, delete = re.search("Go on with (.*), or delete it with: gectl (.*)", line).groups()
    assert eval(attach).read_variables("a")["a"] == [3]
    Gectl("")(*shlex.split(delete))
    assert not listed(kept)
    assert not kept.files("data")


def test_a_normal_end_or_a_close_frees_the_session(kept, capsys):
    with ged.connect(kept.address) as client:
        with client.session() as session:
            count_to(session, 1)
        count_to(client.session(), 1)
    with pytest.raises(KeyError), ged.connect(kept.address) as client, client.session() as session:
        count_to(session, 1)
        session.close()
        raise KeyError
    assert not listed(kept)
    assert not capsys.readouterr().err


def test_a_caught_exception_keeps_its_session_past_the_clients_end(kept):
    with ged.connect(kept.address) as client:
        with contextlib.suppress(KeyError), client.session() as session:
            count_to(session, 2)
            raise KeyError
        with contextlib.suppress(KeyError), client.attach(session.id) as attached:
            attached.build(counting()).run(ONE)
            raise KeyError
    kept.crash()
    assert stored_count(kept, session.id) == 3


def test_without_a_store_an_exception_frees_only_its_own_session(start_daemon, capsys):
    with ged.connect(start_daemon().address) as client:
        other = client.session()
        for session in (client.session(), client.attach(other.id)):
            with contextlib.suppress(KeyError), session:
                count_to(session, 1)
                raise KeyError
        assert [each.session_id for each in client.sessions()] == [other.id]
    assert capsys.readouterr().err.count("is kept") == 1


def test_a_restart_during_a_loop_keeps_every_step(kept, capsys):
    with (
        pytest.raises(ged.UnavailableError),
        ged.connect(kept.address) as client,
        client.session() as session,
    ):
        session.write_variables({"total": full(0, 2)})
        with session.build(summing()).loop(
            feeds={"q": ([full(1, 2)] for _ in iter(int, 1))}
        ) as run:
            next(run)
            kept.restart()
            list(run)
    assert session.id in capsys.readouterr().err
    with ged.connect(kept.address) as client:
        assert client.attach(session.id).read_variables("total")["total"][0] == run.steps


def test_an_uncaught_roll_back_keeps_the_checkpoint(kept, capsys):
    with (
        pytest.raises(ged.RolledBackError),
        ged.connect(kept.address) as client,
        client.session() as session,
    ):
        graph = count_to(session, 2)
        session.checkpoint()
        graph.run(ONE)
        kept.crash()
        graph.run(ONE)
    assert "accept_rollback=True" in capsys.readouterr().err
    assert stored_count(kept, session.id, accept_rollback=True) == 2


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_a_daemon_that_does_not_answer_is_not_waited_for(kept, capsys, monkeypatch, how):
    monkeypatch.setattr("ged._channel._TIDY_SECONDS", 0.5)
    monkeypatch.setattr("ged._retry._BRIEF_SECONDS", 0.5)
    with (
        pytest.raises(KeyError),
        ged.connect(kept.address, retry_seconds=3600) as client,
        client.session() as session,
    ):
        count_to(session, 2)
        session.checkpoint()
        kept.daemon.process.send_signal(how)
        raise KeyError
    assert session.id in capsys.readouterr().err
    kept.crash()
    assert stored_count(kept, session.id) == 2


EXITING = """
import gc, os, sys, numpy, ged
with ged.connect(sys.argv[1]) as client, client.session() as session:
    session.write_variables({"a": numpy.float32([1])})
    if not os.fork():
        sys.exit()
    os.wait()
    assert not client.sessions()[0].unloaded
ged.connect(sys.argv[1]).session().write_variables({"a": numpy.float32([2])})
gc.collect()
"""


def test_pythons_exit_keeps_a_session_and_a_childs_exit_does_nothing(kept):
    done = subprocess.run(
        [sys.executable, "-c", EXITING, kept.address], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    (session,) = listed(kept)
    assert (done.stderr.count("is kept"), session.unloaded) == (1, True)
    assert stored_count(kept, session.session_id) == 2


@pytest.fixture
def counter(tmp_path):
    model = parse("""g () => (float[1] y) {
        a = ged.Variable <name = "a", dtype = 1, shape = [1]> ()
        one = Constant <value_float = 1.0> ()
        y = Add(a, one)
        = ged.Assign(a, y) }""")
    model.opset_import.add(domain="ged", version=1)
    onnx.save(model, tmp_path / "counter.onnx")
    return tmp_path / "counter.onnx"


ENDLESS = "--iterations_per_loop=4000000000"


def interrupt_gectl(daemon, *arguments):
    command = [BIN / "gectl", "--server", daemon.address, "run", ENDLESS, *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: daemon.client.stats().runs_active, "the run")
        process.terminate()
        return process.communicate()[1]


def test_gectl_keeps_an_interrupted_session_only_if_it_has_variables(kept, counter, relu):
    assert not interrupt_gectl(kept, relu)
    assert not listed(kept)
    wait_until(lambda: not kept.client.stats().runs_active, "the run's end")
    line = interrupt_gectl(kept, counter)
    (session,) = listed(kept)
    assert session.unloaded
    assert not session.graph_count
    interrupt_gectl(kept, counter, "--session", session.session_id)
    kept.crash()
    gectl, before = Gectl(kept.address), stored_count(kept, session.session_id)
    gectl("run", counter, *re.search(r"--session \w+", line)[0].split())
    assert stored_count(kept, session.session_id) == pytest.approx(before + 1)
    Gectl("")(*shlex.split(line.partition("with: gectl")[2]))
    assert not listed(kept)


def test_ctrl_c_within_a_call_leaves_no_lock_held():
    class Interrupted(threading._PyRLock):
        def __enter__(self):
            self.acquire()
            signal.raise_signal(signal.SIGINT)

    lock, before = Interrupted(), signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), SafeInterrupt():
            with threading.Condition(lock):
                pass
            time.sleep(60)
    finally:
        signal.signal(signal.SIGINT, before)
    assert not lock._is_owned()
