"""What a graph cannot carry and no guard can follow is refused, with its cause."""

import copy
import itertools
import random
import time

import pytest

pytest.importorskip("torch")

import numpy as np
import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from ged.torch import Trainer, UnsupportedError
from torch_checks import assert_same_bits, sgd, torch_session, train_eagerly  # noqa: F401
from torch_net import BATCHES, TUNED, Net, having, plain, step, tuned

pytestmark = pytest.mark.unsanitized

GAIN = 1.0


def test_a_change_that_may_come_from_old_values_is_refused_until_sync(session):
    model = Net(plain)
    trainer = Trainer(session, model, step, sgd(model), BATCHES[0])
    trainer.run(BATCHES)
    trained = trainer.state_dict()
    model.load_state_dict({name: x * 0.5 for name, x in model.state_dict().items()})
    with pytest.raises(UnsupportedError, match=r"a\.weight.*sync"):
        trainer.run(BATCHES)
    trainer.sync()
    assert_same_bits(model.a.weight.detach(), trained["a.weight"])
    assert len(trainer.run(BATCHES)) == len(BATCHES)


def test_a_change_while_steps_run_ahead_is_refused(session):
    model, reference = Net(tuned, TUNED), Net(tuned, TUNED)
    trainer = Trainer(session, model, step, sgd(model), BATCHES[0])

    def annealing(steps, net):
        for each in steps:
            yield each
            net.slotted.gain *= 0.5

    losses = [each.loss for each in annealing(trainer.iterate(BATCHES[:3], lockstep=True), model)]
    expected = train_eagerly(reference, step, sgd(reference), annealing(BATCHES[:3], reference))
    assert losses == pytest.approx(expected, rel=1e-4)
    with pytest.raises(UnsupportedError, match="lockstep"):
        list(annealing(trainer.iterate(BATCHES), model))
    endless = annealing(trainer.iterate(itertools.cycle(BATCHES)), model)
    with pytest.raises(UnsupportedError, match="lockstep"):
        list(itertools.islice(endless, 5))


def test_a_buffer_that_is_rebound_from_its_old_values_is_refused(session):
    def counting(net, x):
        return plain(net, x * net.count.add_(1))

    model = Net(counting, lambda net: net.register_buffer("count", torch.zeros(())))
    trainer = Trainer(session, model, step, sgd(model), BATCHES[0])
    trainer.run(BATCHES[:2])
    model.count = model.count / 2
    with pytest.raises(UnsupportedError, match=r"count.*sync"):
        trainer.run(BATCHES)


def count_in_dict(net, x):
    net.counts["calls"] += 1
    return plain(net, x) * (net.counts["calls"] > 100)


def count_in_array(net, x):
    net.array += 1
    return plain(net, x)


def count_in_global(net, x):
    global GAIN
    GAIN += 1
    return plain(net, x)


def count_by_length(net, x):
    net.log.append(1)
    return plain(net, x) * (len(net.log) > 100)


def count_by_slice(net, x):
    net.log.append(1)
    return plain(net, x) * bool(net.log[100:])


def hooking(net, x):
    net.a.weight.register_hook(lambda gradient: gradient / 2)
    return plain(net, x)


def through_array(net, x):
    return plain(net, x * torch.from_numpy(net.array).add_(1).float().sum())


def first_call(net, x):
    if not net.is_ready:
        net.is_ready, _ = True, net.state.copy_(x.std(0))
    return plain(net, x)


def first_noise(net, x):
    net.noise = torch.randn(4) if net.noise is None else net.noise
    return plain(net, x + net.noise)


def delayed(net, x):
    net.line = [*net.line[1:], x]
    return plain(net, x if net.line[0] is None else net.line[0])


def numpy_draw(net, x):
    return plain(net, x * net.numpy.uniform())


def python_draw(net, x):
    return plain(net, x * net.python.random())


def iterating(net, x):
    return plain(net, x * next(net.counter))


def seeding(net, x):
    torch.manual_seed(5)
    return plain(net, x + torch.randn(4))


def own_generator(net, x):
    return plain(net, x + torch.randn(4, generator=torch.Generator()))


def clock(net, x):
    return plain(net, x * time.perf_counter())


def listing(net, x):
    return plain(net, x * net.tensor.tolist())


def tying(net, x):
    net.b.weight.data = net.a.weight.data
    return plain(net, x)


@pytest.mark.parametrize(
    "body",
    [
        *(count_in_dict, count_in_array, count_in_global, count_by_length, first_call, first_noise),
        *(delayed, numpy_draw, python_draw, iterating, seeding, own_generator, listing, tying),
        *(count_by_slice, hooking, through_array),
    ],
)
def test_a_step_whose_calls_would_differ_is_refused_with_its_line(session, body):
    model = Net(body, having(counts={"calls": 0}, array=np.zeros(2), log=[], is_ready=False))
    having(noise=None, line=[None] * 4, tensor=torch.ones(()))(model)
    having(numpy=np.random.default_rng(0), python=random.Random(0))(model)
    model.counter = itertools.count()
    lines = "|".join(str(body.__code__.co_firstlineno + n) for n in (1, 2))
    with pytest.raises(UnsupportedError, match=f"{__file__}:({lines}): "):
        Trainer(session, model, step, sgd(model), BATCHES[0])
    assert (model.counts, model.log, model.is_ready, model.noise) == ({"calls": 0}, [], False, None)
    assert (GAIN, model.array.sum()) == (1, 0)
    assert model.numpy.uniform() == np.random.default_rng(0).uniform()


def test_a_step_that_uses_the_clock_is_refused(session):
    model = Net(clock)
    with pytest.raises(UnsupportedError, match="second call would differ"):
        Trainer(session, model, step, sgd(model), BATCHES[0])


def test_a_write_to_a_batch_that_shares_memory_is_refused(session):
    def doubling(model, batch):
        return step(model, batch[1].mul_(2) + batch[0])

    model, x = Net(plain), BATCHES[0].clone()
    trainer = Trainer(session, model, doubling, sgd(model), (x, x))
    assert len(trainer.run([(x, x.clone())])) == 1
    with pytest.raises(UnsupportedError, match=f"{doubling.__code__.co_firstlineno + 1}: .*shares"):
        trainer.run([(x, x[:])])


@pytest.mark.parametrize("is_global", [False, True])
def test_an_optimiser_hook_is_refused_whenever_it_comes(session, is_global):
    optimizer = sgd(model := Net(plain))
    trainer = Trainer(session, model, step, optimizer, BATCHES[0])
    register = register_optimizer_step_post_hook if is_global else optimizer.register_step_pre_hook
    with register(lambda *_: None), pytest.raises(UnsupportedError, match=f"{__file__}.*hooks"):
        trainer.run(BATCHES)
    assert len(trainer.run(BATCHES[:1], steps=1)) == 1


def zeroed(net):
    net.b.bias.data.zero_()
    net.wide = nn.Parameter(torch.zeros(5000))


def widened(net, x):
    return plain(net, x) + net.wide.mean()


@pytest.mark.parametrize("name", ["b.bias", "wide"])
@pytest.mark.parametrize("kind", ["older", "newer", "NumPy"])
def test_a_reset_through_an_alias_is_refused_until_sync(session, name, kind):
    """The write leaves the script's tensor with the values and the version that it had."""
    model = Net(widened, zeroed)
    older = model.get_parameter(name).data
    trainer = Trainer(session, model, step, sgd(model), BATCHES[0])
    trainer.run(BATCHES[:2])
    alias = older if kind == "older" else model.state_dict()[name].data
    alias = alias.numpy() if kind == "NumPy" else alias
    alias[:] = 0
    with pytest.raises(UnsupportedError, match=f"{name}.*sync"):
        trainer.run(BATCHES)
    trainer.sync()
    assert alias.any()
    alias[:] = 0
    expected = step(model, BATCHES[0]).item()
    assert trainer.run(BATCHES[:1]) == pytest.approx([expected])


@pytest.mark.parametrize("name", ["b.bias", "wide"])
@pytest.mark.parametrize("lockstep", [False, True])
def test_a_reset_through_an_older_numpy_array_applies(session, name, lockstep):
    model, reference = Net(widened, zeroed), Net(widened, zeroed)
    array = model.get_parameter(name).detach().numpy()
    trainer = Trainer(session, model, step, sgd(model), BATCHES[0])

    def resetting(items, array):
        for each in items:
            yield each
            array[:] = 0

    runs = (trainer.run([batch])[0] for batch in BATCHES)
    steps = (each.loss for each in trainer.iterate(BATCHES, lockstep=True))
    losses = list(resetting(steps if lockstep else runs, array))
    batches = resetting(BATCHES, reference.get_parameter(name).detach().numpy())
    assert losses == pytest.approx(train_eagerly(reference, step, sgd(reference), batches), 1e-5)


def test_loaded_weights_keep_their_values_though_the_script_holds_aliases(session, tmp_path):
    model = Net(plain)
    torch.save(model.state_dict(), tmp_path / "model.pt")
    model.load_state_dict(loaded := torch.load(tmp_path / "model.pt"), assign=True)
    Trainer(session, model, step, sgd(model), BATCHES[0]).run(BATCHES)
    assert_same_bits(loaded, torch.load(tmp_path / "model.pt"))


@pytest.mark.parametrize("name", ["b.bias", "wide"])
@pytest.mark.parametrize("kind", ["tensor", "data", "NumPy"])
def test_the_optimisers_state_may_be_held_across_runs_and_syncs(session, name, kind):
    def hold(net, optimizer):
        momentum = optimizer.state[net.get_parameter(name)]["momentum_buffer"]
        if kind == "NumPy":
            return momentum.numpy()
        return momentum.data if kind == "data" else momentum

    model, reference = Net(widened, zeroed), Net(widened, zeroed)
    ours, theirs = sgd(model), sgd(reference)
    trainer = Trainer(session, model, step, ours, BATCHES[0])
    trainer.run(BATCHES[:1])
    trainer.sync()
    held = hold(model, ours)
    for _ in range(3):
        trainer.run(BATCHES[:1])
        held[:] = 0
        if kind != "NumPy":
            with pytest.raises(UnsupportedError, match="optimiser's state.*sync"):
                trainer.run(BATCHES[:1])
            trainer.sync()
            assert held.any()
            held[:] = 0
    trainer.run(BATCHES[:1])
    trainer.sync()
    for count in (2, 1, 1, 1):
        train_eagerly(reference, step, theirs, BATCHES[:1] * count)
        hold(reference, theirs)[:] = 0
    torch.testing.assert_close(model.state_dict(), reference.state_dict(), rtol=1e-5, atol=1e-7)


def test_reading_the_old_values_is_no_change(session):
    model, reference = Net(widened, zeroed), Net(widened, zeroed)
    trainer = Trainer(session, model, step, sgd(model), BATCHES[0])
    losses = trainer.run(BATCHES[:2])
    step(model, BATCHES[0]).backward()
    assert not copy.deepcopy(model).wide.any()
    assert not any(model.b.bias.tolist())
    assert Trainer(session, model, step, sgd(model), BATCHES[0]).run(BATCHES[:2]) == losses
    losses += trainer.run(BATCHES[2:])
    assert losses == pytest.approx(train_eagerly(reference, step, sgd(reference), BATCHES), 1e-4)


@pytest.mark.parametrize("where", ["model", "outside"])
def test_a_second_optimiser_between_runs_needs_gradients_of_its_own(session, where):
    model, critic = Net(plain), nn.Linear(4, 4)
    other = model.b if where == "model" else critic
    second, unrelated = sgd(other), sgd(nn.Linear(1, 1))
    trainer = Trainer(session, model, lambda m, x: step(m, critic(x)), sgd(model.a), BATCHES[0])
    for _ in ("without a gradient", "with an old one"):
        trainer.run(BATCHES[:1])
        unrelated.step()
        with pytest.raises(UnsupportedError, match="SGD has no new gradient for .*weight"):
            second.step()
        before = other.weight.detach().clone()
        step(other, BATCHES[0]).backward()
        second.step()
        assert not other.weight.equal(before)
