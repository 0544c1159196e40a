"""What a training script needs from Trainer."""

import collections
import copy
import dataclasses
import io
import itertools
import json
import random
import signal
import threading

import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch.optim import SGD, Adam, AdamW, lr_scheduler

import ged
from ged.torch import Trainer, UnsupportedError
from torch_checks import (
    adam,
    assert_same_bits,
    classify,
    labelled,
    mlp,
    sgd,
    torch_session,  # noqa: F401
    train_eagerly,
)

pytestmark = pytest.mark.unsanitized


def assert_follows(trainer, losses, reference, expected):
    assert losses == pytest.approx(expected, rel=1e-5)
    torch.testing.assert_close(trainer.state_dict(), reference.state_dict(), rtol=1e-4, atol=1e-5)


def twins(model):
    return model, copy.deepcopy(model)


def groups(model, **second):
    return [{"params": model[0].parameters()}, {"params": model[1:].parameters(), **second}]


OPTIMIZERS = {
    "plain": lambda m: SGD(groups(m, lr=0.2, weight_decay=0.1), 0.1),
    "dampened": lambda m: SGD(groups(m, momentum=0), 0.1, momentum=0.9, dampening=0.5),
    "nesterov": lambda m: SGD(groups(m, maximize=True), 0.05, 0.8, weight_decay=0.1, nesterov=True),
    "adam": lambda m: Adam(groups(m, betas=(0.5, 0.7), eps=1e-3), 0.01, weight_decay=0.1),
    "adamw": lambda m: AdamW(groups(m, weight_decay=0.5, maximize=True), torch.tensor(0.01)),
    "amsgrad": lambda m: AdamW(m.parameters(), 0.01, (0.9, 0.5), amsgrad=True),
    "partial": lambda m: Adam(m[0].parameters(), 0.01, amsgrad=True, weight_decay=0.1),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimisers_follow_eager_and_hand_their_state_over(session, name):
    (model, reference), batches = twins(mlp()), labelled(9)
    optimizer, eager = OPTIMIZERS[name](model), OPTIMIZERS[name](reference)
    expected = train_eagerly(reference, classify, eager, batches)
    losses = []
    for start in (0, 5):
        trainer = Trainer(session, model, classify, optimizer, batches[0])
        losses += trainer.run(batches[start : start + 4])
        trainer.sync()
        losses += train_eagerly(model, classify, optimizer, batches[start + 4 : start + 5])
    assert_follows(trainer, losses, reference, expected)
    states = (each.state_dict()["state"] for each in (optimizer, eager))
    torch.testing.assert_close(*states, rtol=1e-4, atol=1e-6)


def one_cycle(optimizer):
    return lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=40)


def warm_cosine(optimizer):
    parts = [
        lr_scheduler.LinearLR(optimizer, 0.1, 1, 5),
        lr_scheduler.CosineAnnealingLR(optimizer, 35),
    ]
    return lr_scheduler.SequentialLR(optimizer, parts, [5])


class Script:
    def __init__(self):
        self.uncopyable = threading.Lock()

    def rate(self, step):
        return 1 / (1 + step)


def by_method(optimizer):
    return lr_scheduler.LambdaLR(optimizer, Script().rate)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("make", "schedule"), [(sgd, one_cycle), (adam, warm_cosine), (sgd, by_method)]
)
def test_a_schedule_counts_only_steps_that_ran_and_no_batch_is_lost(session, make, schedule):
    (model, reference), batches = twins(mlp()), labelled(40)
    optimizer, eager = make(model), make(reference)
    scheduler = schedule(optimizer)
    trainer = Trainer(session, model, classify, optimizer, batches[0], scheduler=scheduler)
    source = iter(batches)
    losses = trainer.run(source, steps=3)
    for step in trainer.iterate(source):
        losses.append(step.loss)
        assert scheduler.last_epoch == step.index + 1 == len(losses)
        if step.index == 5:
            break
    losses += [step.loss for step in trainer.unseen]
    assert scheduler.last_epoch == trainer.global_step == len(losses)
    losses += trainer.run(source)
    expected = train_eagerly(reference, classify, eager, batches, schedule(eager))
    assert_follows(trainer, losses, reference, expected)
    assert optimizer.param_groups[0]["lr"] == eager.param_groups[0]["lr"]


def test_settings_change_between_runs_or_in_lockstep_without_a_build(session, monkeypatch):
    (model, reference), batches = twins(mlp()), labelled(6)
    optimizer, eager = sgd(model, 0.1), sgd(reference, 0.1)
    trainer = Trainer(session, model, classify, optimizer, batches[0])
    monkeypatch.delattr(ged.Session, "build")

    def halving(steps):
        for step in steps:
            optimizer.param_groups[0]["lr"] /= 2
            yield step.loss

    losses = list(halving(trainer.iterate(batches, lockstep=True)))
    expected = train_eagerly(
        reference, classify, eager, batches, lr_scheduler.StepLR(eager, 1, 0.5)
    )
    assert_follows(trainer, losses, reference, expected)
    with pytest.raises(UnsupportedError, match="lockstep"):
        list(halving(trainer.iterate(batches)))


@pytest.mark.parametrize("clip", ["max_grad_norm", "max_grad_value"])
def test_accumulation_and_clipping_follow_eager(session, clip):
    (model, reference), batches = twins(mlp(nn.Tanh(), nn.BatchNorm1d(24))), labelled(9)
    batches[4] = labelled(1, (5, 12))[0]
    trainer = Trainer(session, model, classify, sgd(model), batches[0], accumulate=3, **{clip: 0.1})
    steps = list(trainer.iterate(batches[:5]))
    assert len(trainer.pending) == 2
    steps += trainer.iterate(batches[5:])
    eager, expected = sgd(reference), []
    for start, step in zip((0, 3, 6), steps, strict=True):
        eager.zero_grad()
        loss = sum(classify(reference, batch) for batch in batches[start : start + 3]) / 3
        loss.backward()
        if clip == "max_grad_norm":
            norm = nn.utils.clip_grad_norm_(reference.parameters(), 0.1)
            assert step.metrics == pytest.approx({"grad_norm": norm.item()}, rel=1e-5)
        else:
            nn.utils.clip_grad_value_(reference.parameters(), 0.1)
        eager.step()
        expected.append(loss.item())
    assert_follows(trainer, [step.loss for step in steps], reference, expected)


def test_a_data_loader_with_a_short_last_batch(session):
    model, reference = twins(mlp())
    loader = torch.utils.data.DataLoader(
        torch.utils.data.TensorDataset(*labelled(1, (21, 12))[0]), 8
    )
    trainer = Trainer(session, model, classify, sgd(model), next(iter(loader)))
    losses = trainer.run(loader) + trainer.run(loader)
    expected = train_eagerly(reference, classify, sgd(reference), [*loader, *loader])
    assert_follows(trainer, losses, reference, expected)


def test_batches_are_any_tree_and_may_reuse_their_memory(session):
    Pair = collections.namedtuple("Pair", "x weight")
    Record = dataclasses.make_dataclass("Record", ["pair", "rest"], frozen=True)
    (model, reference), batches = twins(mlp()), labelled(6)

    def trees(buffer):
        for index, (x, y) in enumerate(batches):
            yield Record(Pair(buffer.copy_(x), 1 + index // 4), {"y": [y.numpy()], "id": None})

    def step(model, tree):
        return classify(model, (tree.pair.x, torch.as_tensor(tree.rest["y"][0]))) * tree.pair.weight

    buffer = torch.empty(12, 8).t()
    trainer = Trainer(session, model, step, sgd(model), next(trees(buffer)))
    expected = train_eagerly(reference, step, sgd(reference), trees(buffer))
    assert_follows(trainer, trainer.run(trees(buffer)), reference, expected)


def test_an_iterators_error_comes_after_the_earlier_steps(session):
    model, batches = mlp(), labelled(3)
    trainer = Trainer(session, model, classify, sgd(model), batches[0])
    with pytest.raises(ZeroDivisionError):
        trainer.run(batches[index] if index < 3 else 1 / 0 for index in range(9))
    assert (trainer.global_step, trainer.pending) == (3, [])
    assert trainer.run([]) == trainer.run(batches, steps=0) == []


def test_ctrl_c_stops_between_steps_and_loses_nothing(session):
    model, batches = mlp(), labelled(600)
    trainer, quiet = (Trainer(session, model, classify, adam(model), batches[0]) for _ in "ab")

    def interrupting():
        for index, batch in enumerate(batches):
            if index == 300:
                signal.raise_signal(signal.SIGINT)
            yield batch

    source, before = interrupting(), signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        trainer.run(source)
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    done = trainer.global_step
    assert trainer.run(source) == quiet.run(batches)[done:]


def test_a_bad_label_fails_its_step_and_is_not_tried_again(session):
    model, batches = mlp(), labelled(5)
    trainer = Trainer(session, model, classify, sgd(model), batches[0])
    source = iter([*batches[:2], (batches[2][0], torch.full([8], 7)), *batches[3:]])
    with pytest.raises(ged.Error, match="range|class"):
        trainer.run(source)
    assert trainer.global_step == 2
    assert len(trainer.run(source)) == 2


class Odd(nn.Module):
    """Tied, frozen and unused weights; buffers that are rebound; unregistered tensors."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.frozen = (nn.Linear(12, 12) for _ in range(3))
        self.unused, self.head = nn.Linear(2, 2), nn.Linear(12, 5)
        self.second.weight = self.first.weight
        self.frozen.requires_grad_(False)
        self.register_buffer("average", torch.zeros(12))
        self.register_buffer("calls", torch.zeros(()), persistent=False)
        self.scale, self.cache = torch.rand(12), None

    def forward(self, x):
        if self.cache is None:
            self.cache = torch.arange(12) / 12
        self.calls += 1
        self.scale = self.scale * 0.9
        self.hidden = self.frozen(self.second(self.first(x).tanh()) * self.scale + self.cache)
        self.average = 0.5 * self.average + self.hidden.detach().mean(0)
        return self.head(self.hidden - self.average) / self.calls.clone()


def test_tied_frozen_and_unused_weights_and_changing_buffers(session):
    (model, reference), batches = twins(Odd()), labelled(8)
    optimizer, eager = (
        AdamW(each.parameters(), 0.01, weight_decay=1) for each in (model, reference)
    )
    before = copy.deepcopy(model.state_dict())
    trainer = Trainer(session, model, classify, optimizer, batches[0])
    losses, expected = [], []
    for part in (batches[:4], batches[4:]):
        losses += trainer.run(part)
        expected += train_eagerly(reference, classify, eager, part)
        for each in (model, reference):
            each.frozen.requires_grad_(True)
    assert_follows(trainer, losses, reference, expected)
    assert_same_bits(model.state_dict(), before)
    assert model.cache is None


def test_tensors_from_outside_the_model_are_variables_that_follow_the_script(session):
    (model, reference), teacher, batches = twins(mlp()), nn.Linear(12, 5), labelled(4)
    weight = torch.tensor(1.0)

    def step(model, batch):
        return (weight + 1).sqrt() * (model(batch[0]) - teacher(batch[0])).square().mean()

    trainer = Trainer(session, model, step, sgd(model), batches[0])
    assert teacher.weight.grad is None
    plan = trainer.graph.plan().SerializeToString()
    assert all(x.detach().numpy().tobytes() not in plan for x in (teacher.weight, model[0].weight))
    eager, losses, expected = sgd(reference), [], []
    for _ in range(2):
        losses += trainer.run(batches)
        expected += train_eagerly(reference, step, eager, batches)
        weight.mul_(3)
    assert_follows(trainer, losses, reference, expected)


def with_metrics(model, batch):
    logits = model(batch[0])
    metrics = {"right": (logits.argmax(1) == batch[1]).sum(), "logits": logits}
    return nn.functional.cross_entropy(logits, batch[1]), metrics


def noisy():
    return mlp(nn.BatchNorm1d(24), nn.Dropout(0.3))


def test_evaluation_sees_the_weights_and_does_not_disturb_training(session):
    model, batches = noisy(), labelled(30)
    trainer, quiet = (Trainer(session, model, with_metrics, adam(model), batches[0]) for _ in "ab")
    losses = []
    for step in trainer.iterate(batches):
        losses.append(step.loss)
        if step.index % 10 == 2:
            (result,) = trainer.evaluate(batches[:1])
            reference = noisy().eval()
            reference.load_state_dict(trainer.state_dict())
            loss, metrics = with_metrics(reference, batches[0])
            assert result.loss == pytest.approx(loss.item(), rel=1e-5)
            assert result.metrics["right"] == metrics["right"].item()
            torch.testing.assert_close(result.metrics["logits"], metrics["logits"].detach())
    assert model.training
    assert losses == quiet.run(batches)


def test_dropout_differs_by_step_and_by_seed(session):
    model, batches = noisy(), labelled(1) * 3
    trainers = [
        Trainer(session, model, classify, sgd(model, 0), batches[0], seed=s) for s in (1, 2)
    ]
    assert len({loss for trainer in trainers for loss in trainer.run(batches)}) == 6
    model[2].p = 0.0
    assert trainers[0].run(batches) == pytest.approx([classify(model, batches[0]).item()] * 3)


def test_a_checkpoint_resumes_to_the_same_bits(session):
    def start(seed):
        torch.manual_seed(seed)
        model = nn.Sequential(nn.BatchNorm1d(12), nn.Dropout(0.2), Odd())
        optimizer = AdamW(model.parameters())
        options = {"scheduler": one_cycle(optimizer), "accumulate": 2}
        return Trainer(session, model, classify, optimizer, batches[0], **options)

    batches, file = labelled(16), io.BytesIO()
    first, second = start(1), start(2)
    second.run(batches[:3])
    first.run(batches[:7])
    torch.save(first.checkpoint(), file)
    second.restore(torch.load(io.BytesIO(file.getvalue())))
    assert first.run(batches[7:]) == second.run(batches[7:])
    assert second.global_step == 8
    for part in ("model", "optimizer", "variables"):
        ours, theirs = (each.checkpoint()[part] for each in (first, second))
        assert_same_bits(ours.get("state", ours), theirs.get("state", theirs))


def test_the_same_script_hits_the_plan_cache_and_closing_frees_the_variables(session):
    keys = []
    for model in (noisy(), noisy()):
        with Trainer(session, model, classify, adam(model), labelled(1)[0]) as trainer:
            keys.append(trainer.graph.summary.key)
        assert not session.variables()
    assert keys[0] == keys[1]
    with pytest.raises(ValueError, match="closed"):
        trainer.run(labelled(1))


def test_profiling_points_go_by_the_modules_names(session, tmp_path):
    model, batches = nn.ModuleDict({"body": mlp()}), labelled(4)

    def step(model, batch):
        return classify(model.body, batch)

    points = {"fp_point": "body.0/MatMul", "bp_point": "body.0/grad/MatMul"}
    trainer = Trainer(session, model, step, sgd(model), batches[0], **points)
    steps = trainer.profile(batches, trace=tmp_path / "trace.json")
    assert [0 < s.profile.forward_backward_ms < s.profile.step_ms for s in steps] == [True] * 4
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert len(trainer.evaluate(batches)) == 4


OUTSIDE = torch.tensor(2.0)


def counting(model, batch):
    model.count = getattr(model, "count", 0) + 1
    return classify(model, batch) / model.count


def carrying(model, batch):
    model.carried = model(batch[0]) + getattr(model, "carried", torch.zeros(())).detach()
    return model.carried.sum()


def branching(model, batch):
    return classify(model, batch) if batch[0].sum() > 0 else None


def sparse(model, batch):
    return nn.functional.embedding(batch[1], model[0].weight, sparse=True).sum()


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (counting, "carries model.count"),
        (carrying, "carries model.carried"),
        (
            branching,
            f"test_torch_trainer.py:{branching.__code__.co_firstlineno + 1}: .* depends on",
        ),
        (sparse, "sparse"),
        (lambda m, b: m(b[0])[b[1] > 0].sum(), "depends on a tensor's values"),
        (lambda m, b: classify(m, b) * random.random(), "random numbers"),
        (lambda m, b: classify(m, b) * (2 if torch.rand([]) < 0.5 else 1), "tensor's values"),
        (lambda m, b: classify(m, b) * float(OUTSIDE), "tensor's values"),
        (lambda m, b: m(b[0]), r"scalar loss.*\[8, 5\]"),
        (lambda m, b: classify(m, b).detach(), "no parameter"),
    ],
)
def test_a_step_that_cannot_be_reproduced_is_refused(session, step, words):
    model = mlp()
    with pytest.raises(UnsupportedError, match=words):
        Trainer(session, model, step, sgd(model), labelled(1)[0])
    assert {type(p) for p in model.parameters()} == {nn.Parameter}


def test_other_refusals_name_their_cause(session):
    model, (batch,) = mlp(), labelled(1)
    optimizer = sgd(model)
    given = {"model": model, "step": classify, "optimizer": optimizer, "example": batch}
    for words, change in {
        "RMSprop": {"optimizer": torch.optim.RMSprop(model.parameters())},
        "not the model's": {"optimizer": sgd(mlp())},
        "ReduceLROnPlateau": {"scheduler": lr_scheduler.ReduceLROnPlateau(optimizer)},
        "another optimiser": {"scheduler": one_cycle(sgd(model))},
        "holds a count": {"example": itertools.count()},
    }.items():
        with pytest.raises(UnsupportedError, match=words):
            Trainer(session, **given | change)
