"""Daemons that share plans through a real redis-server, whatever becomes of it or of them."""

import contextlib
import hashlib
import hmac
import os
import re
import signal
import socket
import sqlite3
import struct
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import onnx.parser
import pytest

from api import Client, Session, enum_name, long_chain, one_op, refused
from certificates import Authority
from ged.v1 import plan_pb2
from programs import BIN, ROOT, Daemon, Gectl, wait_until
from redis_server import SECRET, Redis, free_port
from stateful import ONE, counting
from stateful import full as filled
from stored import Kept

COMPILED, SHARED, WAITED = ("miss", "compile"), ("hit", "shared"), ("joined", "shared")
PATIENT = {"redis_timeout_ms": 60_000, "redis_lease_seconds": 600, "redis_wait_seconds": 600}


class Member:
    """A daemon with a state folder. Its limits are too long to matter, unless a test sets them."""

    def __init__(self, folder, url, **settings):
        self.state = folder / "state"
        config = {"redis": url, "state_dir": str(self.state)} | PATIENT | settings
        config = {name: value for name, value in config.items() if value is not None}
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

    def plan(self, source):
        key, call = self.start(source)
        call.result()
        return (self.state / "plans" / key).read_bytes()

    def wait_for(self, counter, value=1):
        wait_until(lambda: getattr(self.client.stats(), counter) == value, f"{counter} {value}")

    def hold(self, source):
        """Makes a compile wait at its start, by a pipe where it marks that, until it is let go."""
        mark = self.state / "compiles" / f"{self.key(source)}.running"
        os.mkfifo(mark)
        key, call = self.start(source)
        self.wait_for("compiles_active")
        return key, call, lambda: mark.open().close()


def signed(key, plan, secret=SECRET):
    """A plan file as Redis holds it, by the manual."""
    text = f"ged plan\n{key}{hashlib.sha256(plan).hexdigest()}"
    return plan + hmac.digest(secret.encode(), text.encode(), "sha256")


def rekeyed(plan, key):
    """A valid plan file that claims another key."""
    message = plan_pb2.Plan.FromString(plan[56:])
    message.key = key
    body = message.SerializeToString()
    return plan[:16] + struct.pack("<Q", len(body)) + hashlib.sha256(body).digest() + body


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
            settings = {"redis_secret_file": str(redis.secret_file)} | settings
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
    key = members[0].key(long_chain(2000))
    assert {signed(key, plan) for plan in plans} == {redis("GET", f"ged:plan:{key}")}


def test_a_shared_plan_is_stored_and_expires(member, redis):
    first, second = member(redis_expiry_seconds=100), member(redis_expiry_seconds=5000)
    key = first.key(one_op())
    assert first.build(one_op()) == COMPILED
    assert 0 < redis("TTL", f"ged:plan:{key}") <= 100
    assert second.build(one_op()) == SHARED
    assert 100 < redis("TTL", f"ged:plan:{key}") <= 5000
    assert signed(key, (second.state / "plans" / key).read_bytes()) == redis(
        "GET", f"ged:plan:{key}"
    )
    assert "1 from Redis" in Gectl(second.daemon.address)("stats").stdout
    redis("FLUSHALL")
    assert first.build(one_op()) == ("hit", "memory")
    wait_until(lambda: redis("EXISTS", f"ged:plan:{key}"), "the hit to be offered")


def test_a_large_plan_travels_in_pieces(member, redis):
    first, second = member(), member()
    key, call = first.start(long_chain(20_000))
    assert call.result().plan.file_bytes + 32 == redis("STRLEN", f"ged:plan:{key}") > 2 << 20
    assert second.build(long_chain(20_000)) == SHARED
    assert redis("TTL", f"ged:plan:{key}") > 3600
    redis("CONFIG", "SET", "proto-max-bulk-len", "2mb")
    assert first.build(long_chain(20_001)) == COMPILED
    first.wait_for("redis_failures")
    assert redis("KEYS", "ged:upload:*") == []
    assert_hit_sends_nothing(first, redis, long_chain(20_001))


def assert_hit_sends_nothing(daemon, redis, graph):
    """Offers are served in turn, so the upload of a later one shows that this one is over."""
    marker = one_op(dims=[77])
    daemon.build(marker)
    redis("DEL", f"ged:plan:{daemon.key(marker)}")
    redis("CONFIG", "RESETSTAT")
    assert daemon.build(graph) == ("hit", "memory")
    wait_until(
        lambda: daemon.build(marker) and redis("EXISTS", f"ged:plan:{daemon.key(marker)}"), "offers"
    )
    assert int(re.search(rb"total_net_input_bytes:(\d+)", redis("INFO", "stats"))[1]) < 1 << 20


def test_a_plan_that_is_too_large_evicts_no_other(member, redis):
    redis("CONFIG", "SET", "maxmemory-policy", "allkeys-lru", "maxmemory", "4mb")
    first, second = member(), member()
    assert (first.build(one_op()), first.build(long_chain(20_000))) == (COMPILED, COMPILED)
    wait_until(lambda: "of the server's maxmemory" in first.daemon.log, "a warning")
    assert b"evicted_keys:0" in redis("INFO", "stats")
    assert_hit_sends_nothing(first, redis, long_chain(20_000))
    assert second.build(one_op()) == SHARED


def test_only_a_plan_that_is_signed_for_its_key_is_used(member, redis):
    maker, victim = member(), member()
    for width, forge in enumerate(
        [
            lambda key, plan: plan,
            lambda key, plan: signed(key, plan, SECRET.upper()),
            lambda key, plan: signed(key[::-1], plan),
            lambda key, plan: plan + signed(key, plan[:-1])[-32:],
            lambda key, plan: signed(key, b""),
        ],
        1,
    ):
        graph = one_op("Abs", [width])
        key = victim.key(graph)
        redis(
            "SET", f"ged:plan:{key}", forge(key, rekeyed(maker.plan(one_op("Neg", [width])), key))
        )
        session = Session(victim.client)
        session.add(graph)
        assert list(session.run({"x": filled(3, width)})[0]) == [3] * width
        assert victim.client.stats().plans_damaged == width
        assert maker.build(graph) == SHARED, "it has been replaced"
    assert "not signed" in victim.daemon.log


def test_a_daemon_without_a_secret_says_so_and_shares_nothing(member, redis):
    signer, old = member(), member(redis_secret_file=None)
    assert (signer.build(one_op()), old.build(one_op())) == (COMPILED, COMPILED)
    assert "without redis_secret_file" in old.daemon.log
    assert not old.client.stats().redis_up
    assert "without redis_secret_file" in check_config("--redis", redis.url, status=0)


def test_a_secret_as_an_editor_saves_it(member, redis, tmp_path):
    path = tmp_path / "my secret"
    path.write_text(f" {SECRET} \n\n", "utf-8-sig", newline="\r\n")
    assert member().build(one_op()) == COMPILED
    assert member(redis_secret_file=str(path)).build(one_op()) == SHARED
    for content in (b"short", b"\xff" * 40, SECRET.encode("utf-16")):
        path.write_bytes(content)
        assert "32 characters" in check_config("--redis", redis.url, "--redis-secret-file", path)


@pytest.mark.parametrize("place", ["Redis", "the store"])
def test_a_plan_touches_only_the_variables_that_its_graph_names(member, redis, place):
    maker, victim = member(), member()
    graph = counting(names="a")
    key = victim.key(graph)
    forged = rekeyed(maker.plan(counting(names="ab")), key)
    if place == "Redis":
        redis("SET", f"ged:plan:{key}", signed(key, forged))
    else:
        victim.plan(graph)
        victim.daemon.stop()
        redis("FLUSHALL")
        (victim.state / "plans" / key).write_bytes(forged)
        with contextlib.closing(sqlite3.connect(victim.state / "index.db")) as index, index:
            index.execute("UPDATE plans SET size = ?", [len(forged)])
        victim = member(state_dir=str(victim.state))
    session = Kept(victim.client)
    session.write({"a": filled(0, 1), "b": filled(0, 1)})
    session.add(graph)
    session.steps(ONE)
    assert [list(each) for each in session.read("a", "b")] == [[1], [0]]
    assert f'{place} is of no use: it uses variable "b"' in victim.daemon.log
    assert maker.build(graph) == SHARED


def test_a_variable_may_be_named_by_a_functions_caller(member):
    graph = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 17, "ged": 1, "own": 1]>
        g () => (y) { y = own.Read <which = "v"> () }
        <domain: "own", opset_import: ["": 17, "ged": 1]>
        Read <which> () => (y) {
            v = ged.Variable <name: string = @which, dtype = 1, shape = [2]> ()
            y = Neg(v)
        }""")
    assert (member().build(graph), member().build(graph)) == (COMPILED, SHARED)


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
    rights = re.search(r"~ged:\* \+.*", (ROOT / "docs" / "cache.md").read_text())[0].split()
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
        key, held, let_go = first.hold(long_chain(20_000))
        _, waiting = second.start(long_chain(20_000))
        second.wait_for("redis_lookups_active")
        time.sleep(0.3)  # For a renewal of the lease.
        let_go()
        assert (outcome(held), outcome(waiting)) == (COMPILED, WAITED)
        assert {entry[3] for entry in redis("ACL", "LOG")} == {b"auth"}, "no command was refused"
        for command in (["FLUSHALL"], ["KEYS", "*"], ["GET", key]):
            assert b"no permissions" in redis("ACL", "DRYRUN", "ann", *command)
        assert b"db3:keys=" in redis("INFO", "keyspace")
        wait_until(lambda: "WRONGPASS" in wrong.daemon.log, "a warning")
        assert not any("s3cr" in each.daemon.log for each in (first, second, wrong))


def check_config(*flags, status=2):
    command = [BIN / "ged", "--check-config", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stderr


def test_a_password_on_the_command_line_is_refused(redis):
    said = check_config("--redis", f"unix://:s3cret@{redis.path}")
    assert "--redis-password-file" in said
    assert "s3cret" not in said


def test_tls_with_certificates_on_both_sides(member, tmp_path):
    authority, stranger, port = Authority(tmp_path), Authority(tmp_path, "stranger"), free_port()
    served, own = authority.issue("redis", "IP:127.0.0.1"), authority.issue("ged")
    flags = ("--tls-port", port, "--tls-ca-cert-file", authority.cert)
    with Redis(tmp_path, *flags, "--tls-cert-file", served.cert, "--tls-key-file", served.key):
        url = f"rediss://127.0.0.1:{port}/1"
        good = {"ca": authority.cert, "cert": own.cert, "key": own.key}

        def start(url=url, **files):
            return member(url, **{f"redis_tls_{name}": str(path) for name, path in files.items()})

        first, second = start(**good), start(**good)
        for graph in (one_op(), long_chain(20_000)):
            assert (first.build(graph), second.build(graph)) == (COMPILED, SHARED)
        for daemon, words in [
            (start(**good | {"ca": stranger.cert}), "certificate is refused"),
            (start(cert=own.cert, key=own.key), "certificate is refused"),
            (start(url.replace("127.0.0.1", "localhost"), **good), "hostname mismatch"),
            (start(ca=authority.cert), "without Redis"),
        ]:
            assert daemon.build(one_op()) == COMPILED
            wait_until(lambda daemon=daemon, words=words: words in daemon.daemon.log, words)
            assert not daemon.client.stats().redis_up
    assert "rediss://" in check_config("--redis=cache", "--redis-tls-ca", authority.cert)
    assert "redis_tls_key" in check_config("--redis", url, "--redis-tls-cert", own.cert)


def test_after_a_failover_the_new_primary_is_found(member, redis, tmp_path):
    """The link stands for a name that is moved from one server to another."""
    link = tmp_path / "primary"
    link.symlink_to(redis.path)
    first, second = (member(f"unix://{link}") for _ in "ab")
    assert (first.build(one_op()), second.build(one_op())) == (COMPILED, SHARED)
    port = free_port()
    with Redis(tmp_path, port=port) as promoted:
        redis("REPLICAOF", "127.0.0.1", port)
        first.wait_for("redis_up", 0)
        wait_until(lambda: "read-only replica" in first.daemon.log, "a warning")
        assert first.build(one_op("Abs")) == COMPILED
        link.unlink()
        link.symlink_to(promoted.path)
        assert (first.build(one_op("Neg")), second.build(one_op("Neg"))) == (COMPILED, SHARED)
        first.wait_for("redis_up")


@pytest.mark.parametrize("has_slots", [False, True])
def test_cluster_mode_is_named_and_counts_as_down(member, tmp_path, has_slots):
    with Redis(tmp_path, "--cluster-enabled", "yes", "--cluster-port", free_port()) as node:
        if has_slots:
            node("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
            wait_until(lambda: b"cluster_state:ok" in node("CLUSTER", "INFO"), "the cluster")
        daemon = member(node.url)
        wait_until(lambda: "cluster mode" in daemon.daemon.log, "a warning")
        assert daemon.build(one_op()) == COMPILED
        assert not daemon.client.stats().redis_up
        assert "sharing plans" not in daemon.daemon.log


@pytest.mark.parametrize(
    "answer", [b"*2000000000\r\n", b":0\r\n*9\r\n", b"$900000000\r\n" + bytes(2 << 20)], ids=len
)
def test_an_answer_that_redis_would_not_give_ends_the_connection(member, tmp_path, answer):
    with socket.create_server(str(tmp_path / "s"), family=socket.AF_UNIX) as server:
        daemon = member(f"unix://{tmp_path}/s", redis_timeout_ms=1000)
        with server.accept()[0] as connection:
            with contextlib.suppress(OSError):
                connection.sendall(answer)
            wait_until(lambda: "not what Redis would give" in daemon.daemon.log, "a warning")
    assert daemon.build(one_op()) == COMPILED
