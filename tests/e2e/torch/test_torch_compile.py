"""The torch.compile back end, and the examples."""

import copy
import os
import re
import subprocess
import sys

import pytest

pytest.importorskip("torch")

import torch
from torch import nn

from ged.torch import UnsupportedError
from programs import ROOT
from torch_checks import assert_each_close, gradients, mlp, torch_session  # noqa: F401

pytestmark = pytest.mark.unsanitized


@pytest.fixture
def compiled(session):
    torch.compiler.reset()
    return lambda f, **how: torch.compile(f, backend="ged", options={"session": session}, **how)


def test_changing_shapes_graph_breaks_and_buffers(compiled, session, monkeypatch):
    class Broken(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.norm = mlp(nn.Tanh(), nn.BatchNorm1d(24)), nn.LayerNorm(5)

        def forward(self, x):
            y = self.body(x.view(-1, 12))
            return self.norm(y if y.sum() > 0 else -y).sin() / x.shape[0]

    model = Broken()
    reference, fast = copy.deepcopy(model), compiled(model)
    inputs = [torch.randn(rows, 24) for rows in (4, 6, 7)]
    for x in inputs:
        y, expected = fast(x), reference(x)
        torch.testing.assert_close(y, expected)
        (y.square().sum() + expected.square().sum()).backward()
    assert_each_close(gradients(model), gradients(reference), 1e-4)
    torch.testing.assert_close(model.state_dict(), reference.state_dict())
    monkeypatch.delattr(type(session), "build")
    fast(inputs[1]).square().sum().backward()


def test_strides_aliases_and_mutated_inputs_are_eagers(compiled):
    def function(x, counter):
        counter[1:].add_(1)
        y = x.exp()
        return y.t(), y[1:, ::2], x[1], y.sum(0).expand(3, -1), *(x * 2).unbind(1), x.shape[0]

    results = []
    for f in (function, compiled(function)):
        x, counter = torch.arange(48.0).div(48).view(6, 8).requires_grad_(), torch.zeros(6)
        *outputs, rows = f(x.t()[2:6], counter[::2])
        sum(y.square().sum() for y in outputs).backward()
        assert outputs[2].data_ptr() == x.t()[3].data_ptr()
        assert outputs[0].untyped_storage().data_ptr() == outputs[1].untyped_storage().data_ptr()
        results.append((outputs, [y.stride() for y in outputs], rows, x.grad, counter))
    torch.testing.assert_close(*results)


def test_dropout_follows_the_seed_and_its_gradient_the_mask(compiled):
    drop, x = compiled(nn.Dropout(0.5)), torch.ones(1000, requires_grad=True)
    torch.manual_seed(1)
    first, second = drop(x), drop(x)
    first.sum().backward()
    torch.manual_seed(1)
    assert drop(x).equal(first)
    assert not first.equal(second)
    assert x.grad.equal(first)


def test_autocast_and_inference(compiled):
    model, x = mlp(), torch.randn(4, 12)
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(compiled(model)(x), model(x), rtol=0.02, atol=0.01)


def test_an_op_that_cannot_be_lowered_is_named_with_its_line(compiled):
    def function(x):
        return torch.linalg.inv(x) + 1

    line = function.__code__.co_firstlineno + 1
    with pytest.raises(UnsupportedError, match=f"linalg_inv_ex.* at {__file__}:{line}: return"):
        compiled(function)(torch.eye(2))


def run_example(daemon, name, *arguments):
    command = [sys.executable, ROOT / "clients/python/examples" / name, *arguments]
    environment = os.environ | {"GED_SERVER": daemon.address, "OMP_NUM_THREADS": "1"}
    return subprocess.check_output(command, env=environment, text=True, timeout=600)


@pytest.mark.parametrize("command", [["train_gpt.py", "--steps=30"], ["compile_model.py"]])
def test_an_examples_loss_falls(daemon, command):
    losses = re.findall(r"  loss ([\d.]+)", run_example(daemon, *command))
    assert float(losses[-1]) < 0.8 * float(losses[0])


@pytest.mark.parametrize("overlaps_first", [True, False])
def test_a_written_input_that_starts_or_ceases_to_overlap_is_refused(compiled, overlaps_first):
    def function(a, b):
        return a.add_(1).sum() + b * 2

    def inputs(overlap):
        x = torch.arange(6.0)
        return x[:4] if overlap else x[:4].clone(), x[2:]

    fast = compiled(function)
    torch.testing.assert_close(fast(*inputs(overlaps_first)), function(*inputs(overlaps_first)))
    with pytest.raises(UnsupportedError, match="share memory"):
        fast(*inputs(not overlaps_first))


def test_as_strided_counts_from_the_start_of_the_storage(compiled):
    fast, x = compiled(lambda a: a.as_strided([2], [1], 2) * 2), torch.arange(6.0)
    for start in range(3):
        assert fast(x[start : start + 4]).tolist() == [4, 6]


def test_inputs_that_are_only_read_may_overlap_in_any_way(compiled):
    fast = compiled(lambda count, a, b: count.add_(1) * a + b)
    count, x = torch.zeros(()), torch.arange(6.0)
    assert [fast(count, x[i : i + 2], x[1:3]).tolist() for i in (0, 4)] == [[1, 3], [9, 12]]
