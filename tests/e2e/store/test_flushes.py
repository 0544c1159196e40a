"""What a power cut needs and no SIGKILL can show, from the daemon's system calls: the order of the
flushes, and that the loop makes none of them."""

import itertools
import re
import shutil

import numpy as np
import pytest

from api import Client, linear
from programs import Daemon
from stateful import ONE, counting, full
from stored import Kept

pytestmark = [
    pytest.mark.unsanitized,  # The leak checker cannot run under a tracer.
    pytest.mark.skipif(not shutil.which("strace"), reason="needs strace"),
]

EVENTS = {
    "flush": r"fsync\(\d+<.*\.ged-tmp>",
    "rename": r"renameat2?\(.*\.ged-tmp",
    "folder": r"fsync\(\d+<.*/(data|plans)>",
    "commit": r"f(data)?sync\(\d+<.*/index\.db-wal>",
    "unlink": r'unlinkat\(\d+<.*/data>, "[0-9a-f]{64}"',
}
PUBLISH = ["flush", "rename", "folder", "commit"]


class Traced:
    def __init__(self, folder):
        self.state, trace = folder / "state", folder / "trace"
        within = ["strace", "-D", "-f", "-y", "-e", "trace=%file,%desc", "-o", trace]
        self.daemon = Daemon(folder, "--state-dir", self.state, within=within)
        self.client = Client(self.daemon.address)
        self.trace = trace.open()
        self.trace.read()

    def events(self):
        """Those since the last time, each once where it repeats."""
        lines = [line for line in self.trace if str(self.state) in line]
        assert not [line for line in lines if int(line.split()[0]) == self.daemon.process.pid]
        found = (name for line in lines for name, call in EVENTS.items() if re.search(call, line))
        return [name for name, _ in itertools.groupby(found)]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.channel.close()
        self.trace.close()
        self.daemon.stop()


def test_all_is_flushed_before_its_reply_and_never_by_the_loop(tmp_path):
    weight = np.eye(8, dtype=np.float32)
    with Traced(tmp_path) as traced:
        session = Kept(traced)
        assert traced.events() == ["commit"]
        session.upload(b"a blob")
        assert traced.events() == PUBLISH
        session.add(linear(weight), "linear")
        assert traced.events() == PUBLISH
        session.build("linear")
        assert traced.events() == PUBLISH
        session.write({"a": full(0, 1), "b": full(1, 1)})
        assert traced.events() == PUBLISH
        session.add(counting())
        session.build()
        traced.events()
        session.steps(ONE, 5)
        assert traced.events() == ["commit"]  # That the variables are about to change.
        session.steps(ONE, 5)
        assert traced.events() == []
        session.call("CheckpointVariables")
        assert traced.events() == [*PUBLISH, "unlink"]

    with Traced(tmp_path) as traced:
        session = Kept(traced, id=session.id)
        assert not session.missing(session.upload(b"a blob"))
        assert session.read("a")[0].tolist() == [10]
        session.run({"x": weight[:2]}, "linear")
        session.steps(ONE)
        traced.client.stats()
        traced.events()
        session.close()
        assert traced.events() == ["commit", "unlink"]
