"""Daemons that share plans through a real redis-server, whatever becomes of it or of them."""

import contextlib
import os
import signal
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from api import Client, Session, enum_name, long_chain, one_op, refused
from programs import BIN, Daemon, Gectl, wait_until
from redis_server import Redis, free_port

COMPILED, SHARED, WAITED = ("miss", "compile"), ("hit", "shared"), ("joined", "shared")
PATIENT = {"redis_timeout_ms": 60_000, "redis_lease_seconds": 600, "redis_wait_seconds": 600}


class Member:
    """A daemon with a state folder. Its limits are too long to matter, unless a test sets them."""

    def __init__(self, folder, url, **settings):
        self.state = folder / "state"
        config = {"redis": url, "state_dir": str(self.state)} | PATIENT | settings
        self.daemon = Daemon(folder, config=config)
        self.client = Client(self.daemon.address)

    def start(self, source):
        """The key, and the call that builds it."""
        session = Session(self.client)
        return session.add(source).key, self.client.BuildGraph.future(session.ids(), timeout=50)

    def build(self, source):
        return outcome(self.start(source)[1])

    def key(self, source):
        return Session(self.client).add(source).key

    def wait_for(self, counter, value=1):
        wait_until(lambda: getattr(self.client.stats(), counter) == value, f"{counter} {value}")

    def hold(self, source):
        """Makes a compile wait at its start, by a pipe where it marks that, until it is let go."""
        mark = self.state / "compiles" / f"{self.key(source)}.running"
        os.mkfifo(mark)
        key, call = self.start(source)
        self.wait_for("compiles_active")
        return key, call, lambda: mark.open().close()


def outcome(call):
    return enum_name(call.result(), "cache"), enum_name(call.result(), "origin")


@pytest.fixture
def redis(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def member(tmp_path_factory, redis):
    """Starts daemons, and stops those that the test has not killed."""
    with contextlib.ExitStack() as stack:

        def start(url=redis.url, **settings):
            started = Member(tmp_path_factory.mktemp("daemon"), url, **settings)
            stack.callback(lambda: started.daemon.process.returncode or started.daemon.stop())
            return started

        yield start


def test_three_daemons_and_48_clients_make_one_compile(member, redis):
    members, barrier = [member() for _ in range(3)], threading.Barrier(48, timeout=300)

    def build(rank):
        session = Session(Client(members[rank % 3].daemon.address))
        session.add(long_chain(2000))
        barrier.wait()
        built = session.build()
        plan = b"".join(piece.data for piece in session.client.FetchPlan(session.ids()))
        return enum_name(built, "cache"), plan

    with ThreadPoolExecutor(48) as pool:
        outcomes, plans = zip(*pool.map(build, range(48)), strict=True)
    assert sum(each.client.stats().compiles for each in members) == Counter(outcomes)["miss"] == 1
    wait_until(lambda: redis("DBSIZE") == 1, "the lease to be given back")
    assert set(plans) == {redis("GET", *redis("KEYS", "ged:plan:*"))}


def test_a_shared_plan_is_stored_and_expires(member, redis):
    first, second = member(redis_expiry_seconds=100), member(redis_expiry_seconds=5000)
    key = first.key(one_op())
    assert first.build(one_op()) == COMPILED
    assert 0 < redis("TTL", f"ged:plan:{key}") <= 100
    assert second.build(one_op()) == SHARED
    assert 100 < redis("TTL", f"ged:plan:{key}") <= 5000
    assert (second.state / "plans" / key).read_bytes() == redis("GET", f"ged:plan:{key}")
    assert "1 from Redis" in Gectl(second.daemon.address)("stats").stdout
    redis("FLUSHALL")
    assert first.build(one_op()) == ("hit", "memory")
    wait_until(lambda: redis("EXISTS", f"ged:plan:{key}"), "the hit to be offered")


def test_a_large_plan_travels_in_pieces(member, redis):
    first, second = member(), member()
    key, call = first.start(long_chain(20_000))
    assert call.result().plan.file_bytes == redis("STRLEN", f"ged:plan:{key}") > 2 << 20
    assert second.build(long_chain(20_000)) == SHARED
    assert redis("TTL", f"ged:plan:{key}") > 3600
    redis("CONFIG", "SET", "proto-max-bulk-len", "2mb")
    assert first.build(long_chain(20_001)) == COMPILED
    first.wait_for("redis_failures")
    assert redis("KEYS", "ged:upload:*") == []


def test_a_lease_is_renewed_and_its_waiters_hold_no_worker(member, redis):
    holder, other = member(redis_lease_seconds=1), member(workers=1)
    key, held, let_go = holder.hold(one_op())
    _, waiting = other.start(one_op())
    other.wait_for("redis_lookups_active")
    assert other.build(one_op("Neg")) == COMPILED
    token = redis("GET", f"ged:lease:{key}")
    time.sleep(1.2)
    assert redis("GET", f"ged:lease:{key}") == token
    assert redis("TTL", f"ged:lease:{key}") <= 1
    let_go()
    assert (outcome(held), outcome(waiting)) == (COMPILED, WAITED)


def test_the_holder_dies(member):
    holder, other = member(redis_lease_seconds=1), member()
    _, held, _ = holder.hold(one_op())
    _, waiting = other.start(one_op())
    other.wait_for("redis_lookups_active")
    holder.daemon.process.kill()
    holder.daemon.process.wait()
    assert held.exception()
    assert outcome(waiting) == COMPILED


def test_the_holder_fails(member):
    holder, other = member(), member()
    _, held, let_go = holder.hold(one_op("Frob"))
    _, waiting = other.start(one_op("Frob"))
    other.wait_for("redis_lookups_active")
    let_go()
    for call in (held, waiting):
        with refused("UNIMPLEMENTED", "Frob"):
            call.result()


def test_a_holder_that_never_ends_is_waited_for_only_so_long(member, redis):
    holder, other = member(), member(redis_wait_seconds=0)
    key, held, let_go = holder.hold(one_op())
    assert other.build(one_op()) == COMPILED
    assert "redis_wait_seconds" in other.daemon.log
    redis("SET", f"ged:lease:{key}", "a later holder's")
    let_go()
    assert outcome(held) == COMPILED
    holder.daemon.stop()
    assert redis("GET", f"ged:lease:{key}") == b"a later holder's"


def test_a_wait_lasts_until_its_last_caller_leaves(member, redis):
    daemon = member()
    redis("SET", f"ged:lease:{daemon.key(one_op())}", "another's", "EX", 600)
    sessions = [Session(daemon.client) for _ in range(2)]
    calls = [daemon.client.BuildGraph.future(s.ids()) for s in sessions if s.add(one_op())]
    for session in sessions:
        wait_until(lambda s=session: s.states() == {"g": "building"}, "the build to start")
    daemon.wait_for("redis_lookups_active")
    for session, call, left in zip(sessions, calls, (1, 0), strict=True):
        session.close()
        assert call.exception()
        assert daemon.client.stats().redis_lookups_active == left
    assert daemon.client.stats().compiles == 0


def test_rubbish_is_replaced(member, redis):
    first, second = member(redis_lease_seconds=1), member()
    other, call = first.start(one_op("Abs"))
    call.result()
    plan = redis("GET", f"ged:plan:{other}")
    commands = [
        ("SET", "ged:plan:{}", plan),
        ("SET", "ged:plan:{}", plan[:-1] + bytes([plan[-1] ^ 1])),
        ("SET", "ged:plan:{}", "rubbish"),
        ("SET", "ged:plan:{}", ""),
        ("RPUSH", "ged:plan:{}", "a list"),
        ("RPUSH", "ged:lease:{}", "a list that never expires"),
    ]
    for width, (command, name, value) in enumerate(commands, 1):
        graph = one_op(dims=[width])
        redis(command, name.format(first.key(graph)), value)
        _, call = first.start(graph)
        assert outcome(call) == COMPILED
        assert (enum_name(call.result().miss, "reason") == "damaged") == (width <= 3)
        assert second.build(graph) == SHARED
    assert first.client.stats().plans_damaged == 3


@contextlib.contextmanager
def down(redis):
    redis.stop()
    yield
    redis.start()


@contextlib.contextmanager
def frozen(redis):
    redis.process.send_signal(signal.SIGSTOP)
    yield
    redis.process.send_signal(signal.SIGCONT)


@contextlib.contextmanager
def slow(redis):
    redis("CLIENT", "PAUSE", 600_000, "WRITE")
    yield
    redis("CLIENT", "UNPAUSE")


@contextlib.contextmanager
def full(redis):
    redis("CONFIG", "SET", "maxmemory", 1)
    yield
    redis("CONFIG", "SET", "maxmemory", 0)


@pytest.mark.parametrize("trouble", [down, frozen, slow, full])
def test_compiling_goes_on_and_sharing_resumes(member, redis, trouble):
    first, second = member(redis_timeout_ms=200), member()
    first.wait_for("redis_up")
    with trouble(redis):
        for op in ("Neg", "Abs"):
            assert first.build(one_op(op)) == COMPILED
        wait_until(lambda: "without Redis" in first.daemon.log, "a warning")
    widths = iter(range(1, 1 << 20))

    def shares():
        graph = one_op(dims=[next(widths)])
        return (first.build(graph), second.build(graph)) == (COMPILED, SHARED)

    wait_until(shares, "sharing to resume")


def test_a_restart_between_two_builds_goes_unnoticed(member, redis):
    first, second = member(), member()
    assert (first.build(one_op()), second.build(one_op())) == (COMPILED, SHARED)
    redis.stop()
    redis.start()
    assert (first.build(one_op("Neg")), second.build(one_op("Neg"))) == (COMPILED, SHARED)


def test_a_user_a_password_and_a_database_over_tcp(member, tmp_path):
    rights = ("~ged:*", "+@string", "+@keyspace", "+eval", "+ping", "+select")
    port, secret = free_port(), "s3cr@t/%"
    (tmp_path / "password").write_text(f"{secret} \r\n")
    with Redis(tmp_path, "--user", "ann", "on", f">{secret}", *rights, port=port) as redis:
        address = f"127.0.0.1:{port}/3"
        first = member(f"redis://ann:s3cr%40t%2F%25@{address}")
        second = member(f"valkey://ann@{address}", redis_password_file=str(tmp_path / "password"))
        wrong = member(f"redis://ann:s3cr@{address}")
        assert [each.build(one_op()) for each in (first, second, wrong)] == [
            *(COMPILED, SHARED, COMPILED)
        ]
        assert b"db3:keys=" in redis("INFO", "keyspace")
        wait_until(lambda: "WRONGPASS" in wrong.daemon.log, "a warning")
        assert not any("s3cr" in each.daemon.log for each in (first, second, wrong))


def test_a_password_on_the_command_line_is_refused(redis):
    command = [BIN / "ged", "--check-config", "--redis", f"unix://:s3cret@{redis.path}"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert "--redis-password-file" in done.stderr
    assert "s3cret" not in done.stderr
