"""Checkpoints, and the version of variables by which a roll-back is noticed."""

import contextlib

import numpy as np
import pytest

import ged
from api import one_op, refused
from programs import Gectl, wait_until
from stateful import ONE, counting, full, node, summing
from stored import Kept, Restartable


@pytest.fixture
def kept(tmp_path):
    with contextlib.closing(Restartable(tmp_path)) as daemon:
        yield daemon


def counter(daemon, size=1):
    session = Kept(daemon)
    session.add(counting(size))
    session.write({"a": full(0, size), "b": full(0, size)})
    return session


def values(session):
    return np.unique(session.read("a", "b", variables_since=session.version())).tolist()


def again(call):
    """The result of a call, once the package has reached the restarted daemon."""

    def attempt():
        with contextlib.suppress(ged.UnavailableError):
            return [call()]

    return wait_until(attempt, "the connection")[0]


def test_versions_are_reported_and_checked_without_a_store(client):
    session = counter(client)
    first = session.version()
    second = session.steps(ONE, 3, variables_version=first)
    assert first < second == session.version()
    session.add(one_op(dims=[1]), "plain")
    for stale in (
        lambda: session.steps(ONE, variables_version=first),
        lambda: session.steps({"x": full(1, 1)}, graph="plain", variables_version=first),
        lambda: session.write({"a": full(9, 1)}, variables_version=first),
        lambda: session.read("a", variables_version=first),
        lambda: session.steps(ONE, variables_since=second + 1),
    ):
        with refused("FAILED_PRECONDITION", str(second)):
            stale()
    assert values(session) == [3]
    start = session.ids(inputs=session.run_request(ONE)["inputs"], iterations=2)
    with refused("FAILED_PRECONDITION", "have changed"):
        list(client.RunLoop(iter([{"start": start | {"variables_version": first}}])))
    *_, last = client.RunLoop(iter([{"start": start | {"variables_since": first}}]))
    assert second < last.end.variables_version == session.version()
    assert values(session) == [5]
    with refused("FAILED_PRECONDITION", "state_dir"):
        session.call("CheckpointVariables")
    session.close()


def test_sigterm_and_a_checkpoint_keep_values_and_version(kept):
    session = counter(kept)
    version = session.steps(ONE, 3)
    kept.restart()
    version = session.steps(ONE, 1, variables_version=version)
    assert session.call("CheckpointVariables").written_count == 3  # With the global step.
    assert session.call("CheckpointVariables").written_count == 0
    kept.crash()
    assert (values(session), session.version()) == ([4], version)
    session.steps(ONE)


def test_a_checkpoint_during_a_run_is_one_moment(kept):
    session = counter(kept, 1 << 16)
    run = kept.client.RunGraph.future(session.run_request(ONE, iterations_per_loop=1 << 40))
    wait_until(lambda: values(session) != [0], "a step")
    session.call("CheckpointVariables")
    kept.crash()
    assert run.exception()
    (value,) = values(session)
    assert 0 < value == session.read("ge_global_step")[0].item()


def test_sigterm_during_a_run_keeps_whole_steps(kept):
    kept.restart("--drain-seconds", 0)
    session = counter(kept, 1 << 16)
    version = session.version()
    run = kept.client.RunGraph.future(session.run_request(ONE, iterations_per_loop=1 << 40))
    (seen,) = wait_until(lambda: set(values(session)) - {0}, "a step")
    kept.daemon.stop()
    assert run.exception()
    kept.restart()
    (value,) = values(session)
    assert seen <= value == session.read("ge_global_step")[0].item()
    session.steps(ONE, variables_since=version)


def test_no_version_repeats_after_crashes(kept):
    session, seen = counter(kept), []
    for _ in range(3):
        seen.append(session.version())
        seen.append(session.steps(ONE, variables_version=seen[-1]))
        kept.crash()
        session.write({"other": full(0, 1)})  # This does not hide the roll-back.
        for version in seen:
            with refused("FAILED_PRECONDITION", "rolled back"):
                session.steps(ONE, variables_since=version)
        assert values(session) == [0]
    assert seen == sorted(set(seen))


def test_a_client_without_versions_trains_again_once_it_has_written_or_accepted(kept):
    writer, accepter = counter(kept), counter(kept)
    for session in (writer, accepter):
        session.steps(ONE)
    kept.crash()
    kept.restart()
    gectl = Gectl(kept.address)
    assert kept.daemon.log.count("has lost the steps") == 2
    assert gectl("sessions").stdout.count("(rolled back)") == 2
    assert list(writer.call("ListVariables").rolled_back) == ["a", "b"]
    for name in "ab":
        with refused("FAILED_PRECONDITION", "rolled back", f'"{name}"'):
            writer.steps(ONE)
        writer.write({name: full(5, 1)})
    writer.steps(ONE)
    assert values(writer) == [6]

    assert "rolled back" in gectl.refusal("checkpoint", accepter.id)
    for call in (lambda: accepter.steps(ONE), lambda: accepter.read("a")):
        with refused("FAILED_PRECONDITION", "gectl checkpoint --accept_rollback"):
            call()
    version = gectl.json("checkpoint", accepter.id, "--accept_rollback")["variables_version"]
    kept.crash()
    assert accepter.version() == int(version)
    accepter.steps(ONE)
    assert values(accepter) == [1]


def test_the_package_notices_a_roll_back_by_itself(kept):
    def total(*batches):
        steps = list(graph.loop(feeds={"q": [[full(each, 2)] for each in batches]}))
        return steps[-1].outputs["y"][0]

    with ged.connect(kept.address) as client, client.session() as session:
        graph = session.build(summing())
        session.write_variables({"total": full(0, 2)})
        total(1, 2)
        kept.restart()
        again(session.variables)
        assert total(3) == 6
        assert session.checkpoint() == session.variables_version
        total(4)
        kept.crash()
        again(session.variables)
        for call in (
            lambda: total(5),
            lambda: session.read_variables("total"),
            lambda: session.write_variables({"other": full(0, 1)}),
            session.checkpoint,
        ):
            with pytest.raises(ged.RolledBackError):
                call()
        session.accept_rollback()
        assert total(10) == 16


def test_the_package_attaches_to_a_session_that_its_client_has_left(kept):
    left = counter(kept)
    with ged.connect(kept.address) as client:
        sessions = [client.attach(left.id), client.attach(left.id)]
        for session, graph in zip(sessions, [counting(1), summing()], strict=True):
            session.build(graph)
        with pytest.raises(ged.NotFoundError):
            client.attach("0" * 32)
    left.steps(ONE, 2)
    left.call("CheckpointVariables")
    left.steps(ONE, 3)
    kept.crash()
    with ged.connect(kept.address) as client:
        with pytest.raises(ged.RolledBackError, match="accept_rollback=True"):
            client.attach(left.id)
        with client.attach(left.id, accept_rollback=True) as session:
            assert session.read_variables("a")["a"] == [2]
        assert client.sessions() == []


def test_a_rank_does_not_go_on_alone(kept):
    graph = counting()
    graph.nodes.append(node("ged.AllReduce", "step", "sum"))
    graph.outputs.append("sum")
    with ged.connect(kept.address) as client, client.session() as session:
        session.join("job", 1, 2)
        session.write_variables({"a": full(0, 1), "b": full(0, 1)})
        built = session.build(graph)
        kept.crash()
        again(session.variables)
        with pytest.raises(ged.AbortedError, match='group "job": the daemon has restarted'):
            built.run(ONE)
        session.join("job", 0, 1)
        assert built.run(ONE)["sum"] == 1


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "options",
    [{}, {"devices": 2, "shard": "weight"}, {"devices": 2, "pipeline_stages": 2}],
    ids=str,
)
def test_a_trainer_outlasts_a_stop_and_a_crash_to_the_same_bits(kept, options):
    pytest.importorskip("torch")
    from ged.torch import Trainer
    from torch_checks import adam, classify, labelled, mlp

    model, batches = mlp(), labelled(6) * 100  # More than the device runs ahead.
    with ged.connect(kept.address) as client, client.session() as session:
        with Trainer(session, model, classify, adam(model), batches[0], **options) as trainer:
            expected = trainer.run(batches)
        trainer = Trainer(session, model, classify, adam(model), batches[0], **options)
        steps = trainer.iterate(iter(batches))
        losses = [next(steps).loss]
        kept.restart()
        with pytest.raises(ged.UnavailableError, match="shut down"):
            losses.extend(step.loss for step in steps)
        done = trainer.global_step
        trainer.drop_pending()
        assert losses + trainer.run(batches[done : done + 2]) == expected[: done + 2]

        session.checkpoint()
        trainer.run(batches[:4])
        kept.crash()
        again(session.variables)
        with pytest.raises(ged.RolledBackError):
            trainer.run(batches[:1])
        with pytest.raises(ged.RolledBackError):
            trainer.state_dict()
        assert (trainer.accept_rollback(), trainer.global_step) == (4, done + 2)
        trainer.drop_pending()
        assert trainer.run(batches[done + 2 :]) == expected[done + 2 :]
