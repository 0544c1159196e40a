"""RunLoop as any gRPC client sees it, including those that are careless or wrong."""

import time

import numpy as np
import pytest

from api import enum_name, refused
from programs import wait_until
from stateful import counting, full, regression, summing


def declare(name, *dims):
    return {"name": name, "tensors": [{"dtype": "FLOAT32", "dims": dims}]}


def prepare(session, graph, **variables):
    session.add(graph)
    tensors = [
        {"name": name, "dtype": "FLOAT32", "dims": dims, "data": full(0, *dims).tobytes()}
        for name, dims in variables.items()
    ]
    session.client.WriteVariables({"session_id": session.id, "variables": tensors})


def chunk(data, queue="q"):
    return {"batches": [{"queue": queue, "data": data}]}


def steps_run(session):
    request = {"session_id": session.id, "names": ["ge_global_step"]}
    return session.client.ReadVariables(request).variables[0].uints[0]


@pytest.mark.parametrize("paced", [False, True])
@pytest.mark.parametrize("piece", [3, 40_000])
def test_batches_may_be_cut_anywhere_and_overfill_their_queue(session, piece, paced):
    prepare(session, summing(), total=[2])
    batches = np.arange(100 if piece == 3 else 20_000, dtype=np.float32).reshape(-1, 2) % 7
    data = batches.tobytes()
    start = session.ids(queues=[declare("q", 2)], queue_capacity=3, paced=paced)
    requests = [{"start": start}, *(chunk(data[i : i + piece]) for i in range(0, len(data), piece))]
    opened, *results, last = session.client.RunLoop(iter(requests))
    assert opened.opened.queue_capacity == 3
    assert b"".join(each.results.data for each in results) == batches.cumsum(0).tobytes()
    assert sum(each.results.steps for each in results) == last.end.steps == len(batches)
    assert enum_name(last.end, "reason") == "data"


def test_a_loop_ends_after_its_iterations_with_batches_still_waiting(session):
    prepare(session, summing(), total=[2])
    start = session.ids(queues=[declare("q", 2)], iterations=5)
    *_, last = session.client.RunLoop(iter([{"start": start} | chunk(bytes(8000))]))
    assert (last.end.steps, enum_name(last.end, "reason"), steps_run(session)) == (
        5,
        "iterations",
        5,
    )


def test_a_queue_that_runs_too_far_ahead_is_an_error_and_no_deadlock(session):
    prepare(session, regression(), w=[8, 1])
    start = session.ids(queues=[declare("xs", 4, 8), declare("ys", 4, 1)], queue_capacity=2)
    requests = [{"start": start}, chunk(bytes(16), "ys"), chunk(bytes(128 * 4), "xs")]
    with refused("FAILED_PRECONDITION", '"xs" is full', '"ys" is empty'):
        list(session.client.RunLoop(iter(requests)))
    assert steps_run(session) == 1
    start["iterations"] = 1
    assert list(session.client.RunLoop(iter(requests)))[-1].end.steps == 1


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"queues": []}, '"q" is missing'),
        ({"queues": [declare("p", 2)]}, 'no queue "p"'),
        ({"queues": [declare("q", 3)]}, "f32[3] is given, and the plan takes f32[2]"),
        ({"queues": [declare("q", 2)] * 2}, "twice"),
        ({"queues": [{"name": "q"}]}, "0 tensors"),
        ({"queues": [declare("q", 2)], "queue_capacity": 1 << 20}, "queue_capacity"),
    ],
)
def test_a_wrong_start_is_refused(session, fields, words):
    prepare(session, summing(), total=[2])
    with refused("INVALID_ARGUMENT", words):
        list(session.client.RunLoop(iter([{"start": session.ids(**fields)}])))


@pytest.mark.parametrize(
    ("requests", "words"),
    [
        ([chunk(bytes(3))], "3 bytes into a batch of 8"),
        ([chunk(bytes(8), "p")], 'no queue "p"'),
        ([{"start": {}}], "no other may"),
        ([{"input": {"data": b"x"}}], "inputs were whole"),
    ],
)
def test_a_wrong_request_is_refused_after_the_results_so_far(session, requests, words):
    prepare(session, summing(), total=[2])
    start = session.ids(queues=[declare("q", 2)], queue_capacity=2)
    responses = []
    with refused("INVALID_ARGUMENT", words):
        responses.extend(
            session.client.RunLoop(iter([{"start": start}, chunk(bytes(80)), *requests]))
        )
    assert sum(each.results.steps for each in responses) == steps_run(session) >= 8


@pytest.mark.parametrize("requests", [[], [{"stop": True}]])
def test_a_stream_needs_a_start(client, requests):
    with refused("INVALID_ARGUMENT", "start"):
        list(client.RunLoop(iter(requests)))


def test_a_client_that_does_not_read_stalls_its_loop(session):
    prepare(session, counting(1 << 18), a=[1 << 18], b=[1 << 18])
    call = session.client.RunLoop(iter([{"start": session.ids(inputs=[{"floats": [1]}])}]))
    next(each for each in call if each.results.steps)

    def stalled():
        before = steps_run(session)
        time.sleep(0.2)
        return steps_run(session) == before

    wait_until(stalled, "the loop to stall", 20)
    assert steps_run(session) < 100
    call.cancel()
    wait_until(lambda: session.client.stats().runs_active == 0, "the loop to end")
