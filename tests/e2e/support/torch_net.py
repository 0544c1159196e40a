"""A small model with any forward function, for the tests of what a capture guards and refuses."""

import copy
import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from ged.torch import Trainer
from torch_checks import sgd, train_eagerly

BATCHES = [torch.randn(6, 4, generator=torch.Generator().manual_seed(i)) for i in range(6)]


class Net(nn.Module):
    gain = 1.0

    def __init__(self, body, setup=None):
        super().__init__()
        torch.manual_seed(1)
        self.a, self.b, self.act, self.body = nn.Linear(4, 4), nn.Linear(4, 4), nn.Tanh(), body
        self.register_buffer("state", torch.ones(4))
        if setup:
            setup(self)

    def forward(self, x):
        return self.body(self, x)


def step(model, x):
    return (model(x) - 1).square().mean()


def plain(net, x):
    return net.b(net.act(net.a(x)) * net.state)


def having(**values):
    return lambda net: [setattr(net, k, copy.deepcopy(v)) for k, v in values.items()]


def assert_eager(session, body, setup=None, change=lambda net, optimizer: None):
    """Three runs of two steps, with `change` after the first. Gives both models."""
    model, reference = Net(body, setup), Net(body, setup)
    optimizer, eager = sgd(model, 0.05), sgd(reference, 0.05)
    trainer = Trainer(session, model, step, optimizer, BATCHES[0])
    losses, expected = trainer.run(BATCHES[:2]), train_eagerly(reference, step, eager, BATCHES[:2])
    change(model, optimizer)
    change(reference, eager)
    losses += trainer.run(BATCHES[2:4]) + trainer.run(BATCHES[4:])
    expected += train_eagerly(reference, step, eager, BATCHES[2:])
    assert losses == pytest.approx(expected, rel=1e-4)
    trainer.sync()
    torch.testing.assert_close(model.state_dict(), reference.state_dict(), rtol=1e-4, atol=1e-5)
    return model, reference


@dataclasses.dataclass(slots=True)
class Slotted:
    gain: float = 1.0


def tuned(net, x):
    h = plain(net, x) * float(net.number) * net.config.inner["gains"][0] * net.slotted.gain
    h = h * torch.from_numpy(net.array) * net.tensor * net.held[0] * getattr(net, "extra", 1)
    return h.tanh() if net.mode == "tanh" else h


TUNED = having(
    number=np.float64(1),
    config=SimpleNamespace(inner={"gains": [1.0]}),
    slotted=Slotted(),
    array=np.ones(4, np.float32),
    tensor=torch.ones(()),
    held=[torch.ones(4)],
    mode="",
)
