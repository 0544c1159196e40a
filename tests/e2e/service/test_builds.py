"""Building through the service: progress, the cache, joined compiles, and stopping one."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from api import Client, Session, enum_name, long_chain, message, one_op, refused
from programs import wait_until

LONG = 100_000


@pytest.fixture
def fresh(start_daemon):
    """A connection to a daemon whose cache and counters are empty."""
    return Client(start_daemon().address)


def outcome(session, graph="g"):
    return enum_name(session.build(graph), "cache")


def start_long_build(client, **call):
    session = Session(client)
    session.add(long_chain(LONG))
    return session, client.StreamBuild(session.ids(), **call)


def test_a_second_session_hits_the_cache(fresh):
    first, second = Session(fresh), Session(fresh)
    key = first.add(one_op()).key
    assert second.add(one_op(), "another name").key == key
    assert [outcome(first), outcome(first)] == ["miss", "hit"]
    first.close()
    hit = second.build("another name")
    assert (enum_name(hit, "cache"), hit.plan.key, len(hit.passes)) == ("hit", key, 0)
    stats = fresh.stats()
    assert (stats.compiles, stats.cache_hits, stats.cache_plans) == (1, 1, 1)


def test_options_are_part_of_the_key(fresh):
    session = Session(fresh)
    for graph, shape in enumerate(["x:2", "x:3", " x : 2 ;"]):
        session.add(one_op(dims=[-1]), str(graph), options={"input_shape": shape})
    assert [outcome(session, graph) for graph in "012"] == ["miss", "miss", "hit"]


def test_the_cache_drops_the_least_recently_used_plan(fresh, start_daemon):
    def build(client, width):
        session = Session(client)
        session.add(one_op(dims=[width]))
        return outcome(session), session

    build(fresh, 1)
    limit = fresh.stats().cache_bytes * 5 // 2
    client = Client(start_daemon("--cache-bytes", limit).address)
    results = [build(client, width) for width in (1, 2, 1, 3, 1, 2)]
    assert [result for result, _ in results] == ["miss", "miss", "hit", "miss", "hit", "miss"]
    stats = client.stats()
    assert (stats.cache_plans, stats.cache_evictions) == (2, 2)
    assert stats.cache_bytes <= limit
    assert outcome(results[3][1]) == "hit", "a session keeps a plan that the cache has dropped"


def test_progress_comes_pass_by_pass(fresh):
    session = Session(fresh)
    session.add(one_op())
    *reports, last = fresh.StreamBuild(session.ids())
    passes = [event.pass_report for event in reports]
    assert len(passes) > 3
    assert [(p.index, p.count) for p in passes] == [(i, len(passes)) for i in range(len(passes))]
    assert list(last.result.passes) == passes
    assert [event.WhichOneof("event") for event in fresh.StreamBuild(session.ids())] == ["result"]


def test_a_large_plan_and_large_dumps_travel_in_chunks(client, session, gectl, tmp_path):
    session.add(long_chain(LONG))
    pieces = [piece.data for piece in client.FetchPlan(session.ids())]
    plan = b"".join(pieces)
    assert len(plan) == session.build().plan.file_bytes > 4 << 20
    (tmp_path / "plan").write_bytes(plan)
    gectl("verify", tmp_path / "plan")
    events = client.StreamBuild(session.ids(dump=True))
    next(events)
    first_dump = b"".join(iter(lambda: next(events).ir, b""))
    assert first_dump.count(b"MatMul ") == LONG
    events.cancel()


def test_32_clients_cause_one_compile_while_health_answers(start_daemon):
    address = start_daemon().address
    graph, barrier = long_chain(LONG // 4), threading.Barrier(33, timeout=300)

    def build(_):
        session = Session(Client(address))
        session.add(graph)
        barrier.wait()
        return session.build()

    monitor = Client(address)
    checks_during_compile = 0
    with ThreadPoolExecutor(32) as pool:
        futures = [pool.submit(build, rank) for rank in range(32)]
        barrier.wait()
        while not all(future.done() for future in futures):
            active = monitor.stats().compiles_active
            assert monitor.is_serving()
            checks_during_compile += active and monitor.stats().compiles_active
    builds = [future.result() for future in futures]
    outcomes = Counter(enum_name(each, "cache") for each in builds)
    stats = monitor.stats()
    assert stats.compiles == outcomes["miss"] == 1
    assert stats.cache_joins == outcomes["joined"] > 0
    assert len({each.plan.key for each in builds}) == 1
    assert checks_during_compile > 0


def expect_cancelled_compile(client):
    wait_until(lambda: client.stats().compiles_active == 0, "the compile to end")
    stats = client.stats()
    assert (stats.compiles, stats.compiles_cancelled, stats.cache_plans) == (1, 1, 0)


def test_cancelling_stops_a_compile(fresh):
    session, events = start_long_build(fresh)
    wait_until(lambda: session.states() == {"g": "building"}, "the compile to start")
    events.cancel()
    expect_cancelled_compile(fresh)
    assert outcome(session) == "miss"


def test_a_deadline_stops_a_compile(fresh):
    _, events = start_long_build(fresh, timeout=0.05)
    with refused("DEADLINE_EXCEEDED"):
        list(events)
    expect_cancelled_compile(fresh)


def test_removing_a_graph_stops_its_compile(fresh):
    session, events = start_long_build(fresh)
    wait_until(lambda: session.states() == {"g": "building"}, "the compile to start")
    fresh.RemoveGraph(session.ids())
    with refused("ABORTED", '"g"'):
        list(events)
    expect_cancelled_compile(fresh)


def test_a_compile_goes_on_while_anyone_waits(fresh):
    stays = Session(fresh)
    stays.add(long_chain(LONG))
    leaves, first = start_long_build(fresh)
    wait_until(lambda: leaves.states() == {"g": "building"}, "the compile to start")
    second = fresh.StreamBuild(stays.ids())
    wait_until(lambda: fresh.stats().cache_joins, "the second build to join")
    leaves.close()
    *reports, last = second
    assert enum_name(last.result, "cache") == "joined"
    assert [event.pass_report.index for event in reports] == list(range(len(reports)))
    assert fresh.stats().compiles == 1
    with refused("ABORTED"):
        list(first)


def test_a_compile_past_the_memory_budget_is_refused(start_daemon):
    client = Client(start_daemon("--memory-bytes", "2MiB").address)
    session = Session(client)
    with refused("RESOURCE_EXHAUSTED", "memory budget"):
        session.add(long_chain(20_000))
    session.add(one_op())
    assert outcome(session) == "miss"


def test_an_option_of_a_later_release_is_refused_and_not_ignored(session):
    options = message("BuildOptions").FromString(b"\xf8\x7f\x01")
    with refused("UNIMPLEMENTED", "2047"):
        session.add(one_op(), options=options)
