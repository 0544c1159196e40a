"""Attention reaches the fused kernels however a script writes it, and gives what PyTorch gives."""

import math
import random

import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from torch_checks import assert_each_close, first_step, gradients, torch_session  # noqa: F401

pytestmark = pytest.mark.unsanitized


def having(tasks, op):
    return [task for task in tasks if any(step.op == op for step in task.steps)]


def count(tasks, op):
    return len(having(tasks, op))


def expect_eager(session, model, step, batch, limit=1e-4):
    result, found, tasks = first_step(session, model, step, batch, with_tasks=True)
    loss = step(model, batch)
    loss.backward()
    assert result.loss == pytest.approx(loss.item(), rel=limit)
    assert_each_close(found, gradients(model), limit)
    return tasks


class RandomAttention(nn.Module):
    def __init__(self, seed):
        super().__init__()
        pick = random.Random(seed).choice
        outer = pick([(), (3,), (2, 4), (2, 4), (2, 4), (2, 3, 2)])
        queries, keys, width = pick([1, 5, 37]), pick([1, 7, 141]), pick([3, 16])
        self.options = {
            "scale": pick([None, 0.3]),
            "enable_gqa": len(outer) > 1 and pick([0, 1]) == 1,
        }
        shared = (
            (*outer[:-1], 2) if self.options["enable_gqa"] else [pick([n, n, 1]) for n in outer]
        )
        self.q = nn.Parameter(torch.randn(*outer, queries, width))
        self.k = nn.Parameter(torch.randn(*shared, keys, width))
        self.v = nn.Parameter(torch.randn(*shared, keys, pick([width, 5])))
        shape = [pick([n, 1]) for n in (*outer, queries)][pick([0, len(outer)]) :]
        attends = (torch.rand(*shape, keys) > 0.3) & (torch.rand(*shape, 1) > 0.2)
        added = torch.randn(attends.shape).masked_fill(~attends, -math.inf)
        self.register_buffer("mask", pick([None, attends, added]))
        self.options["is_causal"] = self.mask is None and pick([True, False])

    def forward(self):
        y = F.scaled_dot_product_attention(self.q, self.k, self.v, self.mask, **self.options)
        return (y * torch.arange(y.numel()).view(y.shape).cos() + y.square()).sum()


def test_every_form_of_sdpa_is_one_kernel_each_way(session):
    model = nn.ModuleList(RandomAttention(seed) for seed in range(12))
    tasks = expect_eager(session, model, lambda m, x: sum(each() for each in m) * x, torch.ones(()))
    assert (count(tasks, "Attention"), count(tasks, "AttentionGradient")) == (12, 12)


class Dropping(nn.Module):
    """Its values end with the identity, so its result ends with the weights that were used."""

    def __init__(self):
        super().__init__()
        self.project = nn.Linear(6, 18)

    def forward(self, x, kept=None):
        q, k, v = self.project(x).chunk(3, -1)
        v = torch.cat([v, torch.eye(9).expand(*x.shape[:2], 9, 9)], -1)
        if kept is None:
            return F.scaled_dot_product_attention(q, k, v, dropout_p=0.25)
        return ((q @ k.mT / 6**0.5).softmax(-1) * kept / 0.75) @ v


def squares(model, y):
    return y.square().sum()


def slope(model, y):
    return torch.autograd.grad(y.square().sum(), model.project.weight, create_graph=True)[0].norm()


def expect_dropout(model, x, y, found, loss=squares):
    kept = y[..., 6:] != 0
    assert 0.65 < kept.float().mean() < 0.85
    model.zero_grad()
    expected = model(x, kept)
    loss(model, expected).backward()
    torch.testing.assert_close(y, expected)
    assert_each_close(found, gradients(model), 1e-4)


@pytest.mark.parametrize("form", ["plain", "checkpointed", "differentiated twice"])
def test_the_gradient_drops_what_the_forward_pass_dropped(session, form):
    loss = slope if form == "differentiated twice" else squares

    def step(model, x):
        y = checkpoint(model, x, use_reentrant=False) if form == "checkpointed" else model(x)
        return loss(model, y), {"y": y}

    model, x = Dropping(), torch.randn(4, 3, 9, 6)
    torch.manual_seed(1)
    result, found, tasks = first_step(session, model, step, x, with_tasks=True)
    assert count(tasks, "AttentionGradient") == 1
    expect_dropout(model, x, torch.as_tensor(result.metrics["y"]), found, loss)
    if form == "plain":
        torch.manual_seed(1)
        split = first_step(session, model, step, x, devices=2)
        assert_each_close(split[1], found, 1e-5)


def test_dropout_through_torch_compile(session):
    model, x = Dropping(), torch.randn(4, 3, 9, 6)
    y = torch.compile(model, backend="ged", options={"session": session})(x)
    assert any(node.shape == (4, 3, 9) for node in y.grad_fn.saved_tensors)
    assert not any(
        node.shape == (4, 3, 9, 9) and node.stride(0) for node in y.grad_fn.saved_tensors
    )
    squares(model, y).backward()
    expect_dropout(model, x, y.detach(), gradients(model))


def test_multi_head_attention_under_autocast_stays_bfloat16(session):
    def step(model, x):
        with torch.autocast("cpu", torch.bfloat16):
            y = model(x, x, x, key_padding_mask=x[..., 0] > 1, need_weights=False)[0]
        return y.float().square().mean()

    model = nn.MultiheadAttention(16, 2, batch_first=True)
    tasks = expect_eager(session, model, step, torch.randn(3, 11, 16), 3e-2)
    assert (count(tasks, "Attention"), count(tasks, "AttentionGradient")) == (1, 1)


def test_a_mask_may_need_a_gradient(session):
    model = nn.ParameterList([torch.randn(2, 3, 5, 4), torch.randn(3, 5, 5)])

    def step(model, x):
        return (F.scaled_dot_product_attention(model[0], x, x, model[1]) * x).sum()

    expect_eager(session, model, step, torch.randn(2, 3, 5, 4))


@pytest.mark.parametrize("queries", [3, 150])
def test_a_nan_at_a_hidden_key_gives_the_definitions_value_or_eagers_nan(session, queries):
    visible = torch.ones(queries, 150, dtype=torch.bool).tril()
    masks = [{"is_causal": True}, {"attn_mask": visible}, {"attn_mask": visible.float().log()}]
    q, k, v = torch.randn(1, 1, queries, 8), torch.randn(1, 1, 150, 8), torch.randn(1, 1, 150, 8)
    hidden = queries - 1  # From all queries but the last.
    spoiled = [
        x.index_fill(2, torch.tensor(hidden), n) for x in (k, v) for n in (math.nan, math.inf)
    ]
    pairs = [(x, v) for x in spoiled[:2]] + [(k, x) for x in spoiled[2:]]

    def attend(pairs):
        ys = [F.scaled_dot_product_attention(q, *pair, **mask) for pair in pairs for mask in masks]
        return torch.cat(ys)[:, :, :hidden]

    def step(model, pairs):
        return model.weight.sum(), {"y": attend(pairs)}

    y = torch.as_tensor(first_step(session, nn.Linear(1, 1), step, pairs)[0].metrics["y"])
    with sdpa_kernel(SDPBackend.MATH):
        eager, defined = attend(pairs), attend([(k, v)] * len(pairs))
    assert (y.isclose(defined, 1e-4, 1e-5) | (y.isnan() & eager.isnan())).all()
    assert (y.isfinite() & eager.isnan()).any()


TOKENS = torch.arange(42).view(2, 21) * 7 % 50
PADDED = {"attention_mask": torch.tensor([[0] * 4 + [1] * 17, [1] * 15 + [0] * 6])}
PACKED = {"position_ids": torch.stack([torch.arange(21) % 7, torch.arange(21) % 16])}
FAMILIES = {
    "llama": ({}, {}),
    "mistral": ({"sliding_window": 5}, PACKED),
    # It spells attention out, and its first four queries see no key.
    "gemma2": ({"sliding_window": 5, "attn_logit_softcapping": 0.5}, PADDED),
    "bert": ({"attention_probs_dropout_prob": 0, "hidden_dropout_prob": 0}, PADDED),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_the_masks_of_transformers_leave_nothing_quadratic(session, family):
    transformers = pytest.importorskip("transformers")
    changes, inputs = FAMILIES[family]
    sizes = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 8, "head_dim": 8}
    heads = {"num_hidden_layers": 1, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(
        family, **sizes, **heads, **changes, initializer_range=0.3, use_cache=False
    )

    def step(model, batch):
        return model(**batch).last_hidden_state.sin().mean()

    model = transformers.AutoModel.from_config(config).train()
    tasks = expect_eager(session, model, step, {"input_ids": TOKENS, **inputs})
    assert not [task.node for task in tasks for x in task.outputs if list(x.dims).count(21) > 1]
    for task in having(tasks, "Attention") + having(tasks, "AttentionGradient"):
        assert task.inputs[1].dims[1] == (4 if family == "bert" else 2)
        assert (len(task.inputs[5].dims) == 4) == (inputs is PACKED)
