"""What the PyTorch tests share: a session, and comparisons with eager training."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from ged.torch import Trainer


@pytest.fixture(name="session")
def torch_session(package_session):
    torch.manual_seed(0)
    torch.set_num_threads(1)  # Idle OpenMP threads would spin beside the daemon's.
    return package_session


def mlp(*middle):
    return nn.Sequential(nn.Linear(12, 24), *middle, nn.ReLU(), nn.Linear(24, 5))


def labelled(count, shape=(8, 12), classes=5):
    return [(torch.randn(shape), torch.randint(classes, shape[:1])) for _ in range(count)]


def classify(model, batch):
    return F.cross_entropy(model(batch[0]), batch[1])


def sgd(model, lr=1e-2):
    return torch.optim.SGD(model.parameters(), lr, momentum=0.9)


def adam(model, lr=1e-3):
    return torch.optim.Adam(model.parameters(), lr)


def train_eagerly(model, step, optimizer, batches, scheduler=None):
    losses = []
    for batch in batches:
        optimizer.zero_grad()
        loss = step(model, batch)
        loss.backward()
        optimizer.step()
        if scheduler:
            scheduler.step()
        losses.append(loss.item())
    return losses


def distance(actual, expected, floor=0.0):
    """Relative, in L2."""
    error = (actual.double() - expected.double()).norm()
    return float(error / expected.double().norm().clamp_min(max(floor, 1e-30)))


def assert_each_close(actual, expected, limit):
    """Tensors by name. One that is zero but for rounding is judged on the others' scale."""
    assert actual.keys() == expected.keys()
    floor = 1e-3 * max(float(x.double().norm()) for x in expected.values())
    errors = {name: distance(actual[name], x, floor) for name, x in expected.items()}
    assert {name: error for name, error in errors.items() if not error <= limit} == {}


def gradients(model):
    return {name: p.grad for name, p in model.named_parameters() if p.grad is not None}


def first_step(session, model, step, batch, with_tasks=False, **options):
    """A step's results, its gradients, and the model's state or else the plan's tasks.

    SGD's first buffer is the gradient itself.
    """
    model = copy.deepcopy(model)
    optimizer = sgd(model, lr=0)
    with Trainer(session, model, step, optimizer, batch, **options) as trainer:
        (result,) = trainer.iterate([batch])
        trainer.sync()
        programs = trainer.graph.plan().programs if with_tasks else ()
    tasks = [task for program in programs for task in program.tasks]
    state = optimizer.state
    found = {n: state[p]["momentum_buffer"] for n, p in model.named_parameters() if p in state}
    return result, found, tasks if with_tasks else model.state_dict()


def assert_first_step(session, model, step, batch, limit=1e-4):
    result, found, state = first_step(session, model, step, batch)
    reference = copy.deepcopy(model)
    loss = step(reference, batch)
    loss.backward()
    assert result.loss == pytest.approx(loss.item(), rel=1e-4)
    assert_each_close(found, gradients(reference), limit)
    torch.testing.assert_close(state, reference.state_dict(), rtol=1e-4, atol=1e-5)


def assert_same_bits(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def smooth_cnn():
    """Without the kinks of ReLU and max pooling, rounding cannot hide a wrong gradient."""
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.SiLU()),
        *(nn.Conv2d(16, 16, 3, 2, 1, bias=False), nn.BatchNorm2d(16), nn.SiLU()),
        *(nn.AvgPool2d(3, 2, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 5)),
    )


def step_as_ddp(model, step, shares):
    """Each rank's loss, the mean of their gradients, and each rank's model after its passes."""
    replicas = [copy.deepcopy(model) for _ in shares]
    losses = [step(replica, share) for replica, share in zip(replicas, shares, strict=True)]
    (sum(losses) / len(shares)).backward()
    found = [gradients(replica) for replica in replicas]
    mean = {name: sum(each[name] for each in found) for name in found[0]}
    return [loss.item() for loss in losses], mean, replicas
