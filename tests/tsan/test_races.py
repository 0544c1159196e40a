"""The daemon under ThreadSanitizer, which makes it exit with 66 after a report. See `make tsan`."""

import contextlib
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ascend
from api import Client
from certificates import Authority, tcp_address
from load import User, drive, start_on_tcp
from programs import Daemon, wait_until
from redis_server import Redis
from stateful import ONE
from stored import Restartable
from test_operation import METRICS, reload, scrape

# The cache and the store are small, so that plans are evicted while others are in use.
SMALL = ['{"cache_bytes": "64KiB", "store_bytes": "16KiB", "log_level": "debug"}']
SMALL += ['{"cache_bytes": "1MiB", "log_format": "json", "max_sessions": 999}', "{"]


@contextlib.contextmanager
def meanwhile(action):
    """Repeats an action during the block, and at least once."""
    ended = threading.Event()

    def repeat():
        action()
        while not ended.wait(0.1):
            action()

    with ThreadPoolExecutor() as threads:
        job = threads.submit(repeat)
        try:
            yield
        finally:
            ended.set()
        job.result()


def test_clients_with_tls_during_reloads_and_scrapes(tmp_path):
    authority = Authority(tmp_path)
    pair, settings = authority.issue("alice"), itertools.cycle(SMALL)
    flags = (*authority.daemon_flags(), *METRICS, "--state-dir", tmp_path / "state")
    with Daemon(tmp_path, *flags, "--threads", 2, config={}) as daemon:
        with meanwhile(lambda: (reload(daemon, next(settings)), scrape(daemon))):
            address = tcp_address(daemon)
            _, deeds = drive(
                address, range(6), 200, connect=lambda _: authority.connect(daemon, pair)
            )
        assert len(deeds) == len(User.MIX)
        reload(daemon, SMALL[0])
        wait_until(lambda: scrape(daemon)["ged_store_evictions_total"], "an eviction")


def test_two_daemons_with_a_redis_that_restarts(tmp_path_factory):
    folder = tmp_path_factory.mktemp
    with Redis(folder("redis")) as redis, contextlib.ExitStack() as stack:
        flags = (*redis.flags, "--redis-timeout-ms", 60_000, "--cache-bytes", "64KiB")
        daemons, addresses = zip(*(start_on_tcp(folder("ged"), *flags) for _ in "ab"), strict=True)
        monitors = [Client(stack.enter_context(each).address) for each in daemons]
        wait_until(lambda: all(each.stats().redis_up for each in monitors), "Redis")
        threads = stack.enter_context(ThreadPoolExecutor())
        jobs = [threads.submit(drive, address, range(3), 80) for address in addresses]
        wait_until(lambda: any(each.stats().shared_hits for each in monitors), "a shared plan")
        redis.stop()
        redis.start()
        for job in jobs:
            job.result()


def test_a_stop_during_runs_and_a_start_from_the_store(tmp_path):
    with contextlib.closing(Restartable(tmp_path, "--drain-seconds", 0)) as kept:
        users = [User(kept.address, number) for number in range(4)]
        runs = []
        for user in users:
            user.run_model()
            user.write(c=np.zeros(4, np.float32), d=np.zeros(4, np.float32))
            request = user.session.run_request(ONE, "endless", iterations_per_loop=1 << 40)
            runs.append(user.client.RunGraph.future(request))
        wait_until(lambda: all(user.read("c")[0][0] for user in users), "steps")
        kept.restart()
        assert all(run.exception() for run in runs)

        def go_on(user):
            user.client = user.session.client = user.connect()
            user.run_model()
            c, d = user.read("c", "d")
            assert c == d != [0] * 4

        with ThreadPoolExecutor() as threads:
            list(threads.map(go_on, users))
        assert kept.client.stats().store_hits


def test_the_ascend_back_end(tmp_path):
    daemon, address = start_on_tcp(
        tmp_path, "--backend", "ascend", env=ascend.environment(tmp_path)
    )
    with daemon:
        drive(address, range(4), 120)
    ascend.assert_orderly_end(tmp_path)


def test_planted_races_are_reported(tmp_path):
    daemon, address = start_on_tcp(tmp_path, "--threads", 2, env={"GED_PLANT_RACES": "1"})
    user = User(address, 0)
    try:
        with meanwhile(Client(address).stats):
            while not all(f"'planted_in_{each}'" in daemon.log for each in ("kernels", "calls")):
                assert user.calls.total() < 1000, "a planted race is not reported"
                user.stream_large_tensors()
                user.compile_and_run()
    finally:
        with pytest.raises(AssertionError, match="ThreadSanitizer"):
            daemon.stop()
    assert daemon.process.returncode == 66
