"""Fixtures that every end-to-end test shares: a running daemon, and gectl pointed at it."""

import os
import subprocess

import pytest

import ged
from api import Client, Session
from programs import ISOLATED, Daemon, Gectl, starter


def pytest_sessionfinish(session):
    """CI sets GED_NO_SKIPS, so that a missing tool cannot pass for a green run."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("GED_NO_SKIPS") and reporter.stats.get("skipped"):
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
