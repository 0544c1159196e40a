"""A soak on loopback: many clients make mixed calls, and the daemon must stay as it was.

docs/testing.md has the method. It prints the figures, and fails on a miss or a wrong answer.
"""

import argparse
import contextlib
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from pathlib import Path

import numpy as np

import harness

sys.path.append(str(harness.ROOT / "tests/e2e/support"))

from api import Client  # noqa: E402
from load import User, busy, descriptors, drive, held, start_on_tcp  # noqa: E402
from programs import wait_until  # noqa: E402

PROCESSES = 4
IDLE_SECONDS = 5
PROBE_PAUSE_US = 5000  # As in health.c.
# Small enough to fill early, so that evictions are part of the soak.
LIMITS = ("--cache-bytes", "2MiB", "--store-bytes", "1MiB")
# The daemon's counters of what the load must have caused.
EVENTS = (
    "compiles_cancelled",
    "compiles_failed",
    "runs_cancelled",
    "cache_evictions",
    "store_evictions",
)


def start_generator(counter):
    """Clients stand for other machines, so they take only the time that the daemon leaves."""
    global calls_made
    calls_made = counter
    os.nice(19)


def count(calls):
    with calls_made.get_lock():
        calls_made.value += calls


def generate(address, numbers, calls_each):
    try:
        return drive(address, numbers, calls_each, count)
    except Exception as error:  # gRPC's cannot be pickled.
        raise RuntimeError(str(error)) from error


@contextlib.contextmanager
def probing(address):
    """A list that holds the round trips of health checks, in microseconds, after the block."""
    times = []
    with tempfile.TemporaryFile() as out:
        command = [harness.BIN / "bench_health", address]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=out) as probe:
            yield times
        assert probe.returncode == 0, "a health check failed"
        out.seek(0)
        times.extend(map(float, out))


def with_skipped(times):
    """A slow check holds up those that were due meanwhile, which would each have waited too."""
    return np.concatenate([np.arange(each, 0, -PROBE_PAUSE_US) for each in times])


def resident_mib(daemon):
    pages = Path(f"/proc/{daemon.process.pid}/statm").read_text().split()[1]
    return int(pages) * os.sysconf("SC_PAGESIZE") / 2**20


def threads(daemon):
    return len(os.listdir(f"/proc/{daemon.process.pid}/task"))


GAUGES = {"resident MiB": resident_mib, "descriptors": descriptors, "threads": threads}


def load(daemon, address, arguments):
    """The counts of calls and deeds, and rows of the calls so far and the gauges."""
    context = multiprocessing.get_context("spawn")
    counter, samples = context.Value("q"), []
    calls_each = -(-arguments.calls // arguments.clients)
    deadline = time.monotonic() + arguments.seconds
    with ProcessPoolExecutor(PROCESSES, context, start_generator, [counter]) as pool:
        shares = [range(i, arguments.clients, PROCESSES) for i in range(PROCESSES)]
        jobs = [pool.submit(generate, address, share, calls_each) for share in shares if share]
        while wait(jobs, 0.2, FIRST_EXCEPTION).not_done:
            assert daemon.process.poll() is None, f"the daemon has ended\n{daemon.log[-4000:]}"
            samples.append((counter.value, *(gauge(daemon) for gauge in GAUGES.values())))
            if time.monotonic() > deadline or any(j.done() and j.exception() for j in jobs):
                daemon.process.kill()  # Which ends every client's calls.
                for job in jobs:
                    if job.done():
                        job.result()
                sys.exit(f"only {counter.value} calls were made in {arguments.seconds} s")
        calls, deeds = (
            sum(each, Counter()) for each in zip(*(j.result() for j in jobs), strict=True)
        )
    return calls, deeds, np.array(samples)


def tenths(samples, column):
    """The median of a column in each tenth of the calls."""
    tenth = np.minimum(samples[:, 0] * 10 // samples[-1, 0], 9)
    return [np.median(samples[tenth == i, column]) for i in range(10) if (tenth == i).any()]


def growth(medians):
    """From the third to fifth tenths, when caches have filled, to the sixth and later."""
    return max(medians[5:]) / max(medians[2:5])


def soak(daemon, address, arguments):
    monitor = Client(address)
    reserved = held(monitor)
    before = descriptors(daemon)
    with probing(address) as idle:
        time.sleep(IDLE_SECONDS)
    started = time.monotonic()
    with probing(address) as loaded:
        calls, deeds, samples = load(daemon, address, arguments)
    seconds = time.monotonic() - started
    print(f"{calls.total():,} calls by {arguments.clients} clients in {seconds:.0f} s")
    print(", ".join(f"{name.replace('_', ' ')} {n:,}" for name, n in deeds.most_common()))
    for name, times in (("idle", idle), ("under load", loaded)):
        median, p99, worst = np.percentile(with_skipped(times), [50, 99, 100])
        print(f"{len(times):,} health checks {name}: median {median:.0f} us,", end=" ")
        print(f"p99 {p99:.0f} us, worst {worst:.0f} us")
    medians = {name: tenths(samples, 1 + i) for i, name in enumerate(GAUGES)}
    for name, values in medians.items():
        print(f"By tenth, {name}:", *(f"{each:.0f}" for each in values))
    with contextlib.suppress(AssertionError):
        wait_until(lambda: not busy(monitor) and descriptors(daemon) <= before, "quiet", 10)
    stats = monitor.stats()
    events = {name: getattr(stats, name) for name in EVENTS}
    print(", ".join(f"{name} {n:,}" for name, n in events.items()), end="\n\n")
    slowdown = np.percentile(with_skipped(loaded), 99) / np.median(idle)
    errors = [line for line in daemon.log.splitlines() if line.startswith("ged: error")]
    for line in errors[:10]:
        print(line)
    return [
        ("Health's p99 under load / idle median", slowdown, 20),
        *((f"Growth of {name}", growth(values), 1.1) for name, values in medians.items()),
        ("Descriptors left open", descriptors(daemon) - before, 0),
        ("Reserved bytes left outside the cache", held(monitor) - reserved, 0),
        ("Sessions, graphs, runs and compiles left", busy(monitor), 0),
        ("Stored bytes past the limit", max(stats.store_bytes - stats.store_limit_bytes, 0), 0),
        ("Errors in the log", len(errors), 0),
        (
            "Kinds of call or event that never came",
            len(User.MIX) - len(deeds) + [*events.values()].count(0),
            0,
        ),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--seconds", type=int, default=900, help="after which it fails")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        daemon, address = start_on_tcp(Path(name), *LIMITS)
        try:
            rows = soak(daemon, address, arguments)
            daemon.stop()
        finally:
            daemon.process.kill()
    return harness.report({"soak": lambda: rows}, [])


if __name__ == "__main__":
    sys.exit(main())
