"""A session is its maker's alone, and so is all that it holds."""

import numpy as np
import pytest

import ged
from api import (
    Client,
    Session,
    digest,
    enum_name,
    linear,
    make_external,
    one_op,
    random,
    refused,
    schemas,
)
from certificates import Authority
from programs import Daemon, Gectl


def naming(message, session_id):
    """The fields of a request that names a session, or None if it cannot."""
    if "session_id" in message.fields_by_name:
        return {"session_id": session_id}
    for name in ("start", "header"):
        if field := message.fields_by_name.get(name):
            return {name: naming(field.message_type, session_id)}
    return None


METHODS = schemas().FindServiceByName("ged.v1.GraphEngine").methods
ON_SESSIONS = {method.name: method for method in METHODS if naming(method.input_type, "")}


def call_on(session, client, name):
    method = ON_SESSIONS[name]
    request = naming(method.input_type, session.id)
    answer = getattr(client, name)(iter([request]) if method.client_streaming else request)
    return list(answer) if method.server_streaming else answer


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def shared(authority, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    flags = [*authority.daemon_flags(), "--operators=cert:olga", "--state-dir", folder / "state"]
    with Daemon(folder, *flags) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def people(authority, shared):
    return [authority.connect(shared, authority.issue(name)) for name in ("alice", "bob", "olga")]


@pytest.fixture
def sessions(people):
    """One of Alice's, and one of Bob's."""
    yield [Session(client) for client in people[:2]]
    for each in people[2].ListSessions({}).sessions:
        people[2].CloseSession({"session_id": each.session_id})


def test_every_method_names_a_session_or_is_known_not_to():
    others = {method.name for method in METHODS} - set(ON_SESSIONS)
    assert others == {"CreateSession", "ListSessions", "GetStats"}


def test_no_method_reaches_anothers_session(people, sessions):
    _, bob, operator = people
    for name in ON_SESSIONS:
        with refused("NOT_FOUND", "there is no session", "cert:bob"):
            call_on(sessions[0], bob, name)
        if name not in ("CloseSession", "UnloadSession"):
            with refused("PERMISSION_DENIED", "cert:alice"):
                call_on(sessions[0], operator, name)
    assert sessions[0].states() == {}


def test_a_stream_cannot_go_on_into_anothers_session(sessions):
    hers, his = sessions
    with refused("NOT_FOUND"):
        his.client.UploadBlobs({"header": {"session_id": each.id}} for each in (his, hers))


def test_lists_and_counts_are_ones_own_but_for_an_operator(people, sessions, shared):
    sessions[0].add(one_op())
    seen = [
        ([each.owner for each in client.ListSessions({}).sessions], stats.sessions, stats.graphs)
        for client in (*people, Client(shared.address))
        if (stats := client.stats())
    ]
    everything = (["cert:alice", "cert:bob"], 2, 1)
    assert seen == [(["cert:alice"], 1, 1), (["cert:bob"], 1, 0), everything, everything]


def test_an_operator_closes_any_session_from_either_client(sessions, shared):
    assert "cert:alice" in Gectl(shared.address)("sessions").stdout
    Gectl(shared.address)("close", sessions[0].id)
    with ged.connect(shared.address) as client:
        assert [each.session_id for each in client.sessions()] == [sessions[1].id]
        client.close_session(sessions[1].id)
        assert client.sessions() == []


def test_ids_have_128_random_bits(people, sessions):
    ids = [int(Session(people[0]).id, 16) for _ in range(64)]
    assert all(0 < sum(each >> bit & 1 for each in ids) < 64 for bit in range(128))


def test_a_digest_opens_nothing_of_anothers(sessions):
    hers, his = sessions
    weight = random(64, 64)
    model = linear(weight)
    name = model.graph.initializer[0].name
    make_external(model)
    secret = hers.upload(weight.tobytes())
    for session in sessions:
        session.add(model)
    binding = {"weights": [{"name": name, "digest": secret}]}
    hers.client.BindWeights(hers.ids(**binding))
    hers.run({"x": random(2, 64)})

    asked = {"session_id": his.id, "digests": [secret, digest(b"what nobody has")]}
    assert his.client.FindMissingBlobs(asked).digests == asked["digests"]
    with refused("FAILED_PRECONDITION", "upload it first"):
        his.client.BindWeights(his.ids(**binding))
    with refused("FAILED_PRECONDITION", "upload it first"):
        his.client.AddGraph(his.ids("other", onnx_digest=secret))
    with refused("FAILED_PRECONDITION", "upload it first"):
        his.add(model, "other", files=[{"location": "weights.bin", "digest": secret}])
    with refused("FAILED_PRECONDITION", "has no values"):
        his.run({"x": random(2, 64)})
    header = {"session_id": his.id, "size": weight.nbytes, "digest": secret}
    with refused("INVALID_ARGUMENT", "0 came"):
        his.client.UploadBlobs(iter([{"header": header}]))
    with refused("DATA_LOSS"):
        his.client.UploadBlobs(iter([{"header": header, "data": bytes(weight.nbytes)}]))
    his.client.RemoveBlobs(asked)
    assert not hers.client.FindMissingBlobs({"session_id": hers.id, "digests": [secret]}).digests


def test_a_shared_plan_and_its_dump_hold_nobodys_weights(sessions):
    x, weights = random(2, 48), [random(48, 48, seed=seed) for seed in (1, 2)]
    for session, weight, cache in zip(sessions, weights, ("miss", "hit"), strict=True):
        session.add(linear(weight))
        assert enum_name(session.build(), "cache") == cache
        np.testing.assert_allclose(session.run({"x": x})[0], x @ weight, atol=1e-4)

    def seen(session):
        events = session.client.StreamBuild(session.ids(dump=True))
        plan = b"".join(each.data for each in session.client.FetchPlan(session.ids()))
        return plan, b"".join(each.ir for each in events)

    plan, dump = seen(sessions[1])
    assert (plan, dump) == seen(sessions[0]), "they do not depend on the weights"
    assert b"MatMul" in dump
    assert weights[0][0].tobytes() not in plan


def test_a_restart_changes_no_owner_and_opens_no_stored_blob(start_daemon, tmp_path):
    authority = Authority(tmp_path)
    flags = [*authority.daemon_flags(), "--state-dir", tmp_path / "state"]
    pairs = [authority.issue(name) for name in ("alice", "bob")]
    daemon = start_daemon(*flags)
    hers, his = sessions = [Session(authority.connect(daemon, pair)) for pair in pairs]
    secret = hers.upload(b"weights")
    daemon.stop()
    daemon = start_daemon(*flags)
    for session, pair, missing in zip(sessions, pairs, ([], [secret]), strict=True):
        session.client = authority.connect(daemon, pair)
        asked = {"session_id": session.id, "digests": [secret]}
        assert session.client.FindMissingBlobs(asked).digests == missing
    for name in ON_SESSIONS:
        with refused("NOT_FOUND", "cert:bob"):
            call_on(hers, his.client, name)


def test_each_identity_has_group_names_of_its_own(sessions):
    joins = [
        each.client.JoinGroup({"session_id": each.id, "name": "job", "rank": 0, "size": 2})
        for each in sessions
    ]
    assert len({next(join).group_id for join in joins}) == 2
    for join in joins:
        join.cancel()
