"""What a step reads or changes is carried by the graph, or guarded."""

import array
import copy
import ctypes
import enum
import functools
import io
import itertools
import logging
import mmap
import os
import sqlite3
import sys
import threading
import time
from types import ModuleType

import pytest

pytest.importorskip("torch")

import numpy as np
import tokenizers
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

import ged
from ged.torch import Trainer, lengths
from programs import ROOT
from torch_checks import assert_same_bits, sgd, torch_session, train_eagerly  # noqa: F401
from torch_net import BATCHES, TUNED, Net, assert_eager, having, plain, step, tuned

pytestmark = pytest.mark.unsanitized

GAIN = 1.0
settings = ModuleType("settings")
settings.gain = 1.0


@pytest.fixture
def captures(monkeypatch):
    """Grows by one with each capture."""
    seen, capture = [], lengths.capture
    monkeypatch.setattr(lengths, "capture", lambda *a, **k: seen.append(0) or capture(*a, **k))
    return seen


def moving_average(net, x):
    h, old = net.a(x), net.state.data
    net.state.data = 0.5 * old + 0.5 * h.data.mean(0)
    return net.b(h - net.state + old)


def clipped_weight(net, x):
    net.a.weight.data = net.a.weight.data.clamp(-0.1, 0.1)
    return plain(net, x)


def binarised(net, x):
    h = net.a(x)
    h.data = h.data.sign()
    return net.b(h)


def memory_in_list(net, x):
    h = net.a(x)
    y = net.b(h + net.held[0])
    net.held[0] = h.detach().mean(0)
    return y


def held_data(net, x):
    old = net.held[0].data
    net.held[0].data = old * 0.5
    return plain(net, x * net.held[0] + old)


def write_then_read_view(net, x):
    net.state.mul_(0.9)
    return plain(net, x) * net.view.sum()


def cached_mask(net, x):
    if not hasattr(net, "mask"):
        logging.getLogger(__name__).info("making the mask")
        net.mask = torch.arange(4) / 4
    net.log.append(x.mean())
    net.last = x
    return plain(net, x * net.mask)


@functools.cache
def ramp(count):
    return torch.arange(count) / count


def share_weights(net):
    net.b.weight.data = net.a.weight.data.t()


def flatten_weights(net):
    flat = torch.randn(32)
    net.a.weight.data, net.b.weight.data = flat[:16].view(4, 4), flat[16:].view(4, 4)
    net.held = [flat]


CARRIED = {
    "buffer's data": (moving_average, None),
    "weight's data": (clipped_weight, None),
    "activation's data": (binarised, None),
    "outside data": (held_data, having(held=[torch.ones(4)])),
    "tensor in a list": (memory_in_list, having(held=[torch.ones(4)])),
    "view of a buffer": (write_then_read_view, lambda n: setattr(n, "view", n.state[1::2])),
    "two weights in one memory": (plain, share_weights),
    "flat weights": (lambda n, x: plain(n, x) * n.held[0].mean(), flatten_weights),
    "earlier reference": (
        lambda n, x: plain(n, x) + x @ n.held[0] + x @ n.held[1],
        lambda n: setattr(n, "held", [n.a.weight, n.b.weight.t()]),
    ),
    "cache and log": (cached_mask, having(log=[])),
    "functools.cache": (lambda n, x: plain(n, x * ramp(4)), None),
    "weight's attribute": (
        lambda n, x: plain(n, x) * getattr(n.a.weight, "scale", 1),
        lambda n: setattr(n.a.weight, "scale", 2),
    ),
    "clock that is not used": (lambda n, x: (time.time(), plain(n, x))[1], None),
}


@pytest.mark.parametrize("name", CARRIED)
def test_what_a_step_changes_is_carried(session, captures, name):
    ramp.cache_clear()
    model, reference = assert_eager(session, *CARRIED[name])
    torch.testing.assert_close(getattr(model, "held", 0), getattr(reference, "held", 0))
    assert len(captures) == 1
    assert not hasattr(model, "mask")
    assert not getattr(model, "log", None)


def without_grad(change):
    return torch.no_grad()(lambda net, _: change(net))


RECAPTURED = {
    "NumPy number": lambda n, _: setattr(n, "number", np.exp(1.0)),
    "string": lambda n, _: setattr(n, "mode", "tanh"),
    "new attribute": lambda n, _: setattr(n, "extra", 2),
    "nested container": lambda n, _: n.config.inner["gains"].insert(0, 2.0),
    "slot": lambda n, _: setattr(n.slotted, "gain", 2.0),
    "array": lambda n, _: n.array.fill(2),
    "rebound tensor": lambda n, _: setattr(n, "tensor", torch.tensor(2.0)),
    "reshaped tensor": lambda n, _: setattr(n, "tensor", torch.arange(4.0)),
    "rebound buffer": lambda n, _: setattr(n, "state", torch.arange(4.0)),
    "activation": lambda n, _: setattr(n, "act", nn.LeakyReLU(0.9)),
    "layer": lambda n, _: setattr(n, "b", copy.deepcopy(Net(plain).a)),
    "class": lambda n, _: setattr(n.act, "__class__", nn.Sigmoid),
    "method": lambda n, _: setattr(n.act, "forward", torch.sin),
    "forward hook": lambda n, _: n.a.register_forward_hook(lambda _, __, y: y * 3),
    "gradient hook": lambda n, _: n.a.weight.register_hook(lambda g: g * -5),
    "backward hook": lambda n, _: n.b.register_full_backward_pre_hook(lambda _, g: (g[0] * 3,)),
    "frozen": lambda n, _: n.a.requires_grad_(False),
    "pruning": lambda n, _: prune.l1_unstructured(n.a, "weight", 0.5),
    "parametrisation": lambda n, _: parametrizations.weight_norm(n.a),
    "new group": lambda n, optimizer: (
        setattr(n, "tensor", nn.Parameter(torch.tensor(2.0))),
        optimizer.add_param_group({"params": [n.tensor]}),
    ),
}
UPLOADED = {
    "attribute": without_grad(lambda n: n.tensor.fill_(2)),
    "buffer": without_grad(lambda n: n.state.mul_(2)),
    "outside, by data": without_grad(lambda n: n.held[0].data.fill_(2)),
    "outside, by NumPy": without_grad(lambda n: n.held[0].numpy().fill(2)),
    "weight": without_grad(lambda n: n.a.weight.mul_(0.5)),
    "weight, by data": without_grad(lambda n: n.a.weight.data.clamp_(-0.2, 0.2)),
    "weight's data": without_grad(lambda n: setattr(n.a.weight, "data", n.b.weight.data * 2)),
    "weight's row": without_grad(lambda n: n.a.weight[0].zero_()),
    "weight, from itself": without_grad(lambda n: n.a.weight.copy_(n.a.weight.clamp(-0.2, 0.2))),
    "cleared momentum": lambda n, optimizer: optimizer.state.clear(),
    "one momentum": lambda n, optimizer: optimizer.state[n.a.weight]["momentum_buffer"].neg_(),
    "loaded weights": without_grad(lambda n: n.load_state_dict(Net(plain).state_dict())),
    "loaded optimiser": lambda n, optimizer: optimizer.load_state_dict(sgd(n, 0.1).state_dict()),
    "equal number": lambda n, _: setattr(n.slotted, "gain", float("1")),
    "equal list": lambda n, _: n.config.inner.update(gains=[1.0]),
    "unread list": lambda n, _: setattr(n, "my_history", [1]),
}


@pytest.mark.parametrize("name", RECAPTURED | UPLOADED)
def test_a_change_between_runs_is_seen(session, captures, name):
    if name == "unread list":  # `tuned` calls getattr, which could read anything.
        assert_eager(session, plain, None, UPLOADED[name])
    else:
        assert_eager(session, tuned, TUNED, (RECAPTURED | UPLOADED)[name])
    assert len(captures) == 1 + (name in RECAPTURED)


@pytest.mark.parametrize("where", ["global", "module", "class", "closure", "environment", "hook"])
def test_a_change_outside_the_model_is_seen(session, monkeypatch, request, where):
    local = 1.0

    def body(net, x):
        gain = GAIN * settings.gain * net.gain * local * float(os.environ.get("TEST_GAIN", "1"))
        return plain(net, x) * gain

    def change(*_):
        nonlocal local
        if where == "closure":
            local = 2.0
        elif where == "environment":
            monkeypatch.setenv("TEST_GAIN", "2")
        elif where == "hook":
            if not nn.modules.module._global_forward_hooks:
                hook = nn.modules.module.register_module_forward_hook(lambda _, __, y: y * 1.1)
                request.addfinalizer(hook.remove)
        else:
            owner = {"global": sys.modules[__name__], "module": settings, "class": Net}[where]
            monkeypatch.setattr(owner, "GAIN" if where == "global" else "gain", 2.0)

    assert_eager(session, body, None, change)


def child_logger():
    parent, child = logging.Logger("parent", logging.INFO), logging.Logger("child")
    child.parent = parent
    return child


def enum_member():
    member = enum.Enum("Phase", ["WARM"], module=__name__).WARM
    member.gain = 1.0
    return member


class Gains(ctypes.Structure):
    _fields_ = (("first", ctypes.c_double),)


# How to make each, read a number from it, and change that.
HELD = {
    "distribution": (
        lambda: torch.distributions.Normal(0.0, 1.0),
        lambda x: x.entropy(),
        lambda x: setattr(x, "scale", torch.tensor(2.0)),
    ),
    "array": (lambda: array.array("d", [1]), lambda x: x[0], lambda x: x.insert(0, 2)),
    "objects": (
        lambda: np.array([[1], None], object),
        lambda x: x[0][-1],
        lambda x: x[0].append(2),
    ),
    "structure": (lambda: Gains(1), lambda x: x.first, lambda x: setattr(x, "first", 2)),
    "mapped memory": (lambda: mmap.mmap(-1, 1), lambda x: 1 + x[0], lambda x: x.write(b"\1")),
    "database": (
        lambda: sqlite3.connect(":memory:"),
        lambda x: 1 + x.execute("pragma user_version").fetchone()[0],
        lambda x: x.execute("pragma user_version = 1"),
    ),
    "extension": (
        lambda: [tokenizers.AddedToken("a")],
        lambda x: 1 + x[0].special,
        lambda x: setattr(x[0], "special", True),
    ),
    "event": (threading.Event, lambda x: 1 + x.is_set(), threading.Event.set),
    "enum": (enum_member, lambda x: x.gain, lambda x: setattr(x, "gain", 2.0)),
    "logger": (
        child_logger,
        lambda x: x.getEffectiveLevel() / 10,
        lambda x: x.parent.setLevel(logging.DEBUG),
    ),
}


@pytest.mark.parametrize("name", HELD)
def test_a_change_within_an_object_of_any_kind_is_seen(session, name):
    make, read, change = HELD[name]
    assert_eager(
        session,
        lambda net, x: plain(net, x * read(net.held)),
        lambda net: setattr(net, "held", make()),
        lambda net, _: change(net.held),
    )


def test_an_extensions_object_that_the_step_does_not_name_costs_no_capture(session, captures):
    assert_eager(session, tuned, lambda n: (TUNED(n), setattr(n, "kept", mmap.mmap(-1, 1))))
    assert len(captures) == 1


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: (x,), lambda x: {0: x}])
def test_the_attributes_of_a_batchs_tensor_are_part_of_the_batch(session, wrap):
    def tagged(model, batch):
        x = batch if isinstance(batch, torch.Tensor) else batch[0]
        return step(model, x * getattr(x, "gain", 1) + getattr(x, "shift", 0))

    tensors = [x.clone() for x in BATCHES]
    tensors[1].gain, tensors[2].gain = 2, 3
    tensors[3].shift, tensors[4].shift = BATCHES[0], BATCHES[1]
    model, reference, batches = Net(plain), Net(plain), list(map(wrap, tensors))
    losses = Trainer(session, model, tagged, sgd(model), batches[0]).run(batches)
    assert losses == pytest.approx(train_eagerly(reference, tagged, sgd(reference), batches), 1e-4)


def test_the_model_keeps_its_own_values_until_sync(session):
    """So each trainer of one model starts from the same weights."""
    model = Net(plain)
    first = Trainer(session, model, step, sgd(model), BATCHES[0])
    losses = first.run(BATCHES)
    assert Trainer(session, model, step, sgd(model), BATCHES[0]).run(BATCHES) == losses
    assert_same_bits(model.state_dict(), Net(plain).state_dict())
    first.sync()
    assert_same_bits(model.state_dict(), first.state_dict())


def test_a_file_that_the_step_reads_is_read_for_each_run(session, tmp_path):
    (path := tmp_path / "gain").write_text("1")
    assert_eager(
        session,
        lambda net, x: plain(net, x * float(path.read_text())),
        change=lambda *_: path.write_text("2"),
    )


def test_a_list_that_took_an_equal_ones_place_is_watched(session, captures):
    model = Net(tuned, TUNED)
    trainer = Trainer(session, model, step, sgd(model), BATCHES[0])
    model.config.inner["gains"] = gains = [1.0]
    trainer.run(BATCHES[:1])
    gains[0] = 2.0
    trainer.run(BATCHES[:1])
    assert len(captures) == 2


def test_a_large_tensor_is_watched_through_every_alias(session):
    table = torch.ones(100, 100)
    alias, model = table.data, Net(plain)

    def scaled(model, x):
        return step(model, x), {"sum": table.sum()}

    first, second = (Trainer(session, model, scaled, sgd(model), BATCHES[0]) for _ in "ab")
    for value, write in enumerate(
        [lambda v: table.data.fill_(v), alias.fill_, lambda v: table.numpy().fill(v)] * 2
    ):
        write(value)
        for trainer in (first, second):
            assert next(trainer.iterate(BATCHES[:1])).metrics["sum"] == value * 10_000


def test_a_loops_body_may_change_what_makes_no_difference(session):
    def start():
        model = Net(tuned, TUNED)
        return model, Trainer(session, model, step, sgd(model), BATCHES[0])

    (model, trainer), losses = start(), []
    for each in trainer.iterate(BATCHES):
        model.config.progress = each.index
        losses.append(each.loss)
    assert losses == start()[1].run(BATCHES)


def test_a_trainer_reads_what_another_has_trained(session):
    def players():
        one, other = Net(plain), Net(clipped_weight)
        return [
            (one, lambda m, x: step(m, other.a(x)), sgd(one, 0.1)),
            (other, lambda m, x: step(m, one.a(x)), sgd(other, 0.1)),
        ]

    trainers, eager = [Trainer(session, *each, BATCHES[0]) for each in players()], players()
    for _, index in itertools.product(range(2), range(2)):
        expected = train_eagerly(*eager[index], BATCHES)
        assert trainers[index].run(BATCHES) == pytest.approx(expected, rel=1e-4)


def averaged():
    model = Net(plain)
    average = copy.deepcopy(model).requires_grad_(False)

    def averaging(model, x):
        with torch.no_grad():
            torch._foreach_lerp_(list(average.parameters()), list(model.parameters()), 0.5)
        return step(model, x)

    return (model, averaging, sgd(model, 0.1)), average


@pytest.mark.parametrize("way", ["sync", "exception", "checkpoint", "resume"])
def test_an_average_outside_the_model_comes_back(session, way):
    (script, average), (eager, expected) = averaged(), averaged()
    train_eagerly(*eager, BATCHES)
    trainer, file = Trainer(session, *script, BATCHES[0]), io.BytesIO()
    trainer.run(BATCHES[:3])
    if way == "checkpoint":
        torch.save(trainer.checkpoint(), file)
    if way in ("checkpoint", "resume"):
        script, average = averaged()
        trainer = Trainer(session, *script, BATCHES[0], resume=way == "resume")
    if way == "checkpoint":
        trainer.restore(torch.load(io.BytesIO(file.getvalue())))
    trainer.run(BATCHES[3:])
    if way == "exception":
        with pytest.raises(KeyError), trainer:
            raise KeyError
    else:
        trainer.sync()
    torch.testing.assert_close(average.state_dict(), expected.state_dict())


def test_a_checkpoint_with_the_average_under_another_name_is_refused(session):
    trainer = Trainer(session, *averaged()[0], BATCHES[0])
    checkpoint = trainer.checkpoint()
    saved = checkpoint["variables"]
    saved["outside/ema.a.bias"] = saved.pop("outside/average.a.bias")
    with pytest.raises(ValueError, match=r"average\.a\.bias.*ema\.a\.bias"):
        trainer.restore(checkpoint)


@pytest.mark.parametrize("options", [{}, {"devices": 2}, {"accumulate": 2}])
def test_a_failed_assertion_fails_its_step_which_changes_nothing(session, options):
    def guarded(model, x):
        torch._assert_async(x.isfinite().all(), "the batch is not finite")
        return step(model, x)

    model = Net(plain)
    trainer = Trainer(session, model, guarded, sgd(model), BATCHES[0], **options)
    trainer.run(BATCHES[:2])
    before, line = trainer.state_dict(), guarded.__code__.co_firstlineno + 1
    with pytest.raises(ged.OutOfRangeError, match=f":{line}: the batch is not finite"):
        trainer.run([BATCHES[0] / 0] * 2)
    assert_same_bits(trainer.state_dict(), before)


def test_a_distribution_checks_its_arguments_in_each_step(session, monkeypatch):
    # torch.compile turns the checks off for the rest of the process.
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)

    def likelihood(net, x):
        kinds, y = torch.distributions, plain(net, x)
        return (
            kinds.Normal(y, x.abs()).log_prob(x).exp()
            + kinds.Bernoulli(logits=y).log_prob((x > 0).float())
            + kinds.Categorical(probs=y.softmax(1)).log_prob(x.argmax(1))[:, None]
        )

    model, _ = assert_eager(session, likelihood)
    trainer = Trainer(session, model, step, sgd(model), BATCHES[0])
    with pytest.raises(ged.OutOfRangeError, match=f"{__file__}.*distribution"):
        trainer.run([torch.zeros(6, 4)])


def test_a_checkpoint_of_format_1_opens(session):
    """Release 2783890 wrote the file, after three steps of this script."""

    def script():
        model = Net(write_then_read_view, having(view=torch.ones(2)))
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        return model, optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)

    (model, optimizer, scheduler), (reference, eager, schedule) = script(), script()
    trainer = Trainer(session, model, step, optimizer, BATCHES[0], scheduler=scheduler)
    trainer.restore(torch.load(ROOT / "tests/data/trainer_checkpoint_1.pt"))
    expected = train_eagerly(reference, step, eager, BATCHES, schedule)
    assert trainer.global_step == 3
    assert trainer.run(BATCHES[3:]) == pytest.approx(expected[3:], rel=1e-4)
