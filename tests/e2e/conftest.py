"""Fixtures that every end-to-end test shares: a running daemon, and gectl pointed at it."""

import contextlib
import os
import subprocess

import onnx
import pytest

import ged
from api import Client, Session
from onnx_models import parse
from programs import BIN, ISOLATED, NO_OUTSIDE_DATA, Daemon, Gectl, starter
from stored import Restartable


def pytest_sessionfinish(session):
    """CI sets GED_NO_SKIPS, so that a missing tool cannot pass for a green run."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    reasons = [report.longrepr[2] for report in reporter.stats.get("skipped", [])]
    if os.environ.get("GED_NO_SKIPS") and any(NO_OUTSIDE_DATA not in each for each in reasons):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session")
def namespaces():
    """For a test that makes a network or mounts of its own, which many containers forbid."""
    if subprocess.run([*ISOLATED, "unshare", "-m", "true"]).returncode:
        pytest.skip("namespaces are not available")


@pytest.fixture(scope="session")
def daemon(tmp_path_factory):
    """One daemon for the whole run. It must exit cleanly at the end, which also finds leaks."""
    with Daemon(tmp_path_factory.mktemp("daemon")) as running:
        yield running


@pytest.fixture(scope="session")
def gectl(daemon):
    return Gectl(daemon.address)


@pytest.fixture
def start_daemon(tmp_path_factory):
    """Starts daemons of a test's own, with Daemon's arguments, and stops them after it."""
    yield from starter(Daemon, tmp_path_factory)


@pytest.fixture
def kept(tmp_path_factory):
    """A daemon with a state folder, which the test may stop, kill and start again."""
    with contextlib.closing(Restartable(tmp_path_factory.mktemp("kept"))) as running:
        yield running


@pytest.fixture
def no_daemon(monkeypatch, tmp_path):
    """Has the Python package start a private daemon."""
    monkeypatch.delenv("GED_SERVER", raising=False)
    monkeypatch.setenv("GED_SYSTEM_SOCKET", str(tmp_path / "absent.sock"))
    monkeypatch.setenv("GED_DAEMON", str(BIN / "ged"))


@pytest.fixture
def relu(tmp_path):
    """A small model's file."""
    onnx.save(parse("g (float[2] x) => (float[2] y) { y = Relu(x) }"), tmp_path / "relu.onnx")
    return tmp_path / "relu.onnx"


@pytest.fixture
def client(daemon):
    """A connection to the shared daemon, which must still be serving after the test."""
    connection = Client(daemon.address)
    yield connection
    assert connection.is_serving()
    connection.channel.close()


@pytest.fixture
def package_session(daemon):
    """A session of the Python package, on the shared daemon."""
    with ged.connect(daemon.address) as connection, connection.session() as opened:
        yield opened


@pytest.fixture
def session(client):
    opened = Session(client)
    yield opened
    opened.close()
