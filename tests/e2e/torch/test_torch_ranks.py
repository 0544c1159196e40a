"""Trainers as the ranks of a group, in threads and under torchrun."""

import copy
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

pytest.importorskip("torch")

import torch
from torch import nn

import ged
from ged.torch import Trainer, UnsupportedError
from programs import BIN, ISOLATED, wait_until
from torch_checks import (
    assert_each_close,
    assert_same_bits,
    classify,
    labelled,
    mlp,
    sgd,
    step_as_ddp,
)

pytestmark = pytest.mark.unsanitized

# It makes a trainer at the daemon of its arguments that is its rank's, or at the default.
SCRIPT = """
import os, sys, torch, ged, ged.torch
rank = int(os.environ["RANK"])
torch.manual_seed(rank)
model = torch.nn.Linear(4, 1)
batches = [torch.randn(3, 4) for _ in range(5)]
optimizer = torch.optim.SGD(model.parameters(), 0.1)
with ged.connect() as client, client.session() as session:
    step = lambda model, x: model(x).square().mean()
    trainer = ged.torch.Trainer(session, model, step, optimizer, batches[0])
    trainer.run(batches)
    result = [trainer.state_dict(), client.address, client.stats().compiles]
    torch.save(result, f"{sys.argv[1]}/{rank}.pt")
with ged.connect(sys.argv[2 + rank]) as client:
    try:
        ged.torch.Trainer(client.session(), model, None, optimizer, batches[0])
    except ged.FailedPreconditionError as error:
        print(error)
"""


@pytest.fixture
def on_ranks(daemon, request):
    """Calls a function on two ranks at once, each with its trainer. They start unlike."""
    torch.manual_seed(0)
    with ged.connect(daemon.address) as client, ThreadPoolExecutor(2) as pool:

        def call(function, models, **options):
            def work(rank):
                session, model = client.session(), models[rank]
                session.join(request.node.name, rank, 2, timeout=30)
                optimizer = sgd(model, 1e-2 * (1 + rank))
                trainer = Trainer(session, model, classify, optimizer, example, **options)
                return function(trainer, rank)

            example = labelled(1)[0]
            return [pool.submit(work, rank) for rank in range(2)]

        yield call


def test_ranks_train_one_model_as_ddp_does(on_ranks):
    models = [mlp(nn.BatchNorm1d(24)) for _ in range(2)]
    data = [[*labelled(5), *labelled(1, (length, 12))] for length in (8, 3)]
    reference, start = copy.deepcopy(models[0]), copy.deepcopy(models[0].state_dict())

    def train(trainer, rank):
        return trainer.run(data[rank]), trainer.state_dict(), trainer.graph.summary.key

    futures = on_ranks(train, models, dynamic_batch_size=[3])
    (losses, state, key), (other_losses, *others) = (future.result() for future in futures)
    assert_same_bits(state, others[0])
    assert key == others[1]
    optimizer = sgd(reference)
    for index, shares in enumerate(zip(*data, strict=True)):
        expected, mean, replicas = step_as_ddp(reference, classify, shares)
        assert [losses[index], other_losses[index]] == pytest.approx(expected, rel=1e-5)
        reference.load_state_dict(replicas[0].state_dict())
        for name, parameter in reference.named_parameters():
            parameter.grad = mean[name]
        optimizer.step()
        optimizer.zero_grad()
    updates = [
        {k: x - start[k] for k, x in each.items()} for each in (state, reference.state_dict())
    ]
    assert_each_close(*updates, 0.01)


@pytest.mark.parametrize("options", [{"dynamic_batch_size": [3]}, {"micro_batches": 3}], ids=str)
def test_ranks_that_accumulate_average_all_their_batches(on_ranks, options):
    model, length = mlp(), 3 if "dynamic_batch_size" in options else 8
    data = [labelled(2), [*labelled(1), *labelled(1, (length, 12))]]

    def train(trainer, rank):
        trainer.run(data[rank])
        return trainer.state_dict()

    futures = on_ranks(train, [copy.deepcopy(model) for _ in data], accumulate=2, **options)
    optimizer = sgd(model)
    (sum(classify(model, batch) for batches in data for batch in batches) / 4).backward()
    optimizer.step()
    for future in futures:
        torch.testing.assert_close(future.result(), model.state_dict(), rtol=1e-6, atol=1e-7)


def test_ranks_differ_in_dropout_and_stay_equal_through_pauses_breaks_and_loads(on_ranks):
    batches, loaded = labelled(1) * 400, [mlp(nn.Dropout(0.5)).state_dict() for _ in range(2)]

    def train(trainer, rank):
        losses = []
        for step in trainer.iterate(batches):
            losses.append(step.loss)
            if rank == 0 and step.index == 2:
                trainer.evaluate(batches[:1])
            if step.index == 5:
                break
        trainer.restore(trainer.checkpoint())
        trainer.load_state_dict(loaded[rank])
        losses += trainer.run(batches, steps=3)
        return losses, trainer.global_step, trainer.state_dict()

    futures = on_ranks(train, [mlp(nn.Dropout(0.5)) for _ in range(2)], seed=1)
    first, second = (future.result() for future in futures)
    assert all(a != b for a, b in zip(first[0], second[0], strict=True))
    assert_same_bits(first[1:], second[1:])


def test_ranks_restore_pending_batches_of_their_own_and_never_anothers(on_ranks):
    data, saved = [labelled(3), labelled(6)[3:]], {}

    def train(trainer, rank):
        trainer.run(iter(data[rank][:1]))
        saved[rank] = trainer.checkpoint()
        assert len(saved[rank]["pending"]) == 1
        expected = trainer.run(data[rank][1:2])
        trainer.restore(saved[rank])
        assert trainer.run(data[rank][1:2]) == expected
        trainer.restore(saved[0])
        for _ in range(2):
            with pytest.raises(UnsupportedError, match="ranks 0 and 1 .* same pending batches"):
                trainer.run(data[rank][1:2])
        trainer.drop_pending()
        assert trainer.run(data[rank][:2]) == expected

    for future in on_ranks(train, [mlp(), mlp()], accumulate=2):
        future.result()


@pytest.mark.parametrize(
    ("last", "words"),
    [([None, 8], "rank 0 have ended, and rank 1 has more"), ([3, 5], r"f32\[3,12\].*f32\[5,12\]")],
)
def test_uneven_data_is_an_error_that_says_so(on_ranks, last, words):
    data = [labelled(2) + (labelled(1, (length, 12)) if length else []) for length in last]
    futures = on_ranks(lambda trainer, rank: trainer.run(data[rank]), [mlp(), mlp()])
    with pytest.raises(ged.FailedPreconditionError, match=words) as caught:
        futures[1].result()
    assert "as many batches" in caught.value.__notes__[0]


def test_a_launcher_is_never_ignored_unless_the_script_says_so(package_session, monkeypatch):
    model, batches = mlp(), labelled(1)
    given = (package_session, model, classify, sgd(model), batches[0])
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("GED_GROUP_TIMEOUT", "1")
    assert len(Trainer(*given, alone=True).run(batches)) == 1
    with pytest.raises(ValueError, match='RANK is ""'):
        Trainer(*given)
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("MASTER_PORT", "1")
    with pytest.raises(UnsupportedError, match="each of a group's 2 ranks has one"):
        Trainer(*given, devices=2)
    with pytest.raises(ged.AbortedError, match="rank 1 has not joined it on this daemon"):
        Trainer(*given)


@pytest.mark.usefixtures("namespaces")
def test_under_torchrun_ranks_share_a_private_daemon_or_say_that_they_do_not(
    tmp_path, daemon, start_daemon
):
    (tmp_path / "script.py").write_text(SCRIPT)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    arguments = [tmp_path / "script.py", tmp_path, daemon.address, start_daemon().address]
    env = {
        "GED_DAEMON": str(BIN / "ged"),
        "GED_SERVER": "",
        "GED_SYSTEM_SOCKET": f"{tmp_path}/none",
    }
    done = subprocess.run(
        [*ISOLATED, *launcher, "--master-addr=127.0.0.1", *arguments],
        env=os.environ | env,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("have reached different daemons") == 2
    (state, address, compiles), other = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert_same_bits(state, other[0])
    assert (address, compiles) == (other[1], 2)  # The step, and the broadcast of rank 0's weights.
    socket = Path(address.removeprefix("unix://"))
    wait_until(lambda: not socket.parent.exists(), "the private daemon to end")
