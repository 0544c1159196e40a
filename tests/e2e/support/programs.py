"""The built programs, as tests drive them. GED_BUILD names the build folder."""

import json
import os
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
BIN = ROOT / os.environ.get("GED_BUILD", "build") / "bin"
EXAMPLES = ROOT / "examples"
# Others' data, which may not be copied into the repository. docs/testing.md says what it holds.
SHARED = Path(os.environ.get("GED_SHARED", ROOT.parent / "shared"))
# Begins the reason of a skip for want of that data, which is the only skip that CI allows.
NO_OUTSIDE_DATA = "outside data is absent"
# Runs a command that would listen on every interface in a network that has only loopback.
ISOLATED = [
    "unshare",
    "-rn",
    "sh",
    "-c",
    'PATH=$PATH:/usr/sbin ip link set lo up && exec "$@"',
    "-",
]


def wait_until(condition, what, seconds=60):
    """Polls until the condition gives something true, and returns that."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.005)
    return value


class Daemon:
    """A ged that serves on a unix socket in `folder`. `config` is its configuration file's JSON.

    `within` is a command that executes the rest of its arguments.
    """

    def __init__(self, folder, *flags, config=None, env=None, within=()):
        self.address = f"unix://{folder}/ged.sock"
        self.log_path = folder / "ged.log"
        command = [*within, BIN / "ged", "--listen", self.address, *map(str, flags)]
        if config is not None:
            (folder / "ged.json").write_text(json.dumps(config))
            command += ["--config", folder / "ged.json"]
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(command, stderr=log, env=os.environ | (env or {}))
        wait_until(lambda: "ready" in self.log or self.process.poll() is not None, "ged to start")
        assert self.process.poll() is None, self.log

    @property
    def log(self):
        return self.log_path.read_text()

    def stop(self):
        self.process.terminate()
        try:
            assert self.process.wait(60) == 0, self.log
        finally:
            self.process.kill()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


def starter(kind, tmp_path_factory):
    """For a fixture: yields a function that starts daemons of that kind, and then stops them."""
    started = []

    def start(*flags, **options):
        started.append(kind(tmp_path_factory.mktemp("daemon"), *flags, **options))
        return started[-1]

    yield start
    for each in started:
        each.stop()


class Gectl:
    """Runs gectl against one daemon."""

    def __init__(self, address):
        self.env = os.environ | {"GED_SERVER": address}

    def __call__(self, *arguments, status=0, launcher=(), **options):
        """The finished process, with text output, once its exit status is checked."""
        done = subprocess.run(
            [*launcher, BIN / "gectl", *map(str, arguments)],
            capture_output=True,
            text=True,
            timeout=600,
            **{"env": self.env} | options,
        )
        assert done.returncode == status, f"exit status {done.returncode}\n{done.stderr}"
        return done

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").stdout)

    def refusal(self, *arguments):
        """The reason that gectl gives for exit status 1."""
        return self(*arguments, status=1).stderr
