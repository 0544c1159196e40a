"""What the state folder costs, each beside the same work without it. TMPDIR chooses the disk."""

import contextlib
import hashlib
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from harness import ROOT, Row, daemon, report

sys.path.append(str(ROOT / "tests" / "e2e" / "support"))
import ged
from api import long_chain
from stateful import ONE, counting, full
from stored import Kept, Restartable

MIB = 1 << 20


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


@contextlib.contextmanager
def kept(*flags: str) -> Iterator[tuple[Restartable, ged.Session]]:
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Restartable(Path(folder), *flags)) as running,
        ged.connect(running.address) as client,
    ):
        yield running, client.session()


def write_plainly(path: Path, data: np.ndarray) -> None:
    hashlib.sha256(data)
    with path.open("wb", 0) as file:
        file.write(data)
        os.fsync(file.fileno())


def counter(session: ged.Session, size: int) -> ged.Graph:
    session.write_variables({"a": full(0, size), "b": full(1e6, size)})
    return session.build(counting(size, outputs=["step"]))


def steps() -> Iterator[Row]:
    with kept() as (_, stored), daemon() as (address, _), ged.connect(address) as client:
        graphs = [counter(session, 1) for session in (stored, client.session())]
        times = [[seconds(lambda g=g: g.run(ONE)) for g in graphs] for _ in range(2000)]
    with_store, without = np.median(times, axis=0)
    yield "A call of one small step, against no store", with_store / without, 1.1


def checkpoint() -> Iterator[Row]:
    with kept() as (running, session):
        graph, data, ratios = counter(session, 64 * MIB), full(1, 128 * MIB), []
        for _ in range(5):
            graph.run(ONE)
            plain = seconds(lambda: write_plainly(running.folder / "plain", data))
            ratios.append(seconds(session.checkpoint) / plain)
    yield (
        "A checkpoint of 512 MiB, against SHA-256, write and fsync",
        statistics.median(ratios),
        1.2,
    )


def periodic() -> Iterator[Row]:
    """At the shortest interval. A checkpoint delays the step that waits for it and the one that
    notes new changes, so twice as many of the slowest steps are all laid to its account."""
    for name, size in (("8 bytes", 1), ("64 MiB", 8 * MIB)):
        with kept("--checkpoint-seconds", "1") as (running, session):
            graph, times, end = counter(session, size), [], time.monotonic() + 25
            graph.run(ONE)
            while time.monotonic() < end:
                times.append(seconds(lambda g=graph: g.run(ONE)))
            count = running.client.stats().checkpoints
        assert count
        delays = np.sort(times)[-2 * count :] - np.median(times)
        yield f"The share of time in periodic checkpoints of {name}", sum(delays) / sum(times), 0.05


def crash_once() -> tuple[float, float]:
    """The seconds to start again, and a build from the store over its compile."""
    with kept() as (running, opened):
        opened.write_variables({f"v{n}": full(n, 4) for n in range(10_000)})
        session = Kept(running)
        session.add(long_chain(100_000))
        compiled = seconds(session.build)
        running.kill()
        started = seconds(running.restart)
        session.states()
        found = seconds(session.build)
        assert running.client.stats().compiles == 0
    return started, found / compiled


def restart() -> Iterator[Row]:
    started, ratio = map(statistics.median, zip(*(crash_once() for _ in range(5)), strict=True))
    yield "Seconds to start after a crash, with 10,000 variables", started, 1
    yield "A build of 100,000 nodes from the store, against its compile", ratio, 0.5


if __name__ == "__main__":
    measures = {each.__name__: each for each in (steps, checkpoint, periodic, restart)}
    sys.exit(report(measures, sys.argv[1:]))
