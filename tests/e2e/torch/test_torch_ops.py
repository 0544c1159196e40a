"""Each lowering's results and gradients, beside eager PyTorch's."""

import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch.nn import functional as F

from ged.torch import Trainer, UnsupportedError
from torch_checks import first_step, sgd, torch_session  # noqa: F401

INF = float("inf")


def sdpa(x, **options):
    return F.scaled_dot_product_attention(x, x.cos(), x.sin(), **options)


def edited(x, edit):
    y = x * 2
    edit(y)
    return y


def labels(x, axis=1):
    return x.flip(0).argmax(axis)


def put(where, value):
    return lambda y: y.__setitem__(where(y), value(y))


# For each family: the input's shape, and functions of it.
FAMILIES = {
    "activations": (
        (4, 6),
        [
            *(F.relu, F.relu6, F.gelu, F.silu, F.mish, F.elu, F.selu, F.celu, F.leaky_relu, F.glu),
            *(F.hardswish, F.hardsigmoid, F.hardtanh, F.softplus, F.softsign, F.logsigmoid),
            *(F.tanhshrink, F.softshrink, F.hardshrink, torch.tanh, torch.sigmoid),
            lambda x: F.gelu(x, approximate="tanh"),
            lambda x: F.prelu(x, x[0]),
            lambda x: F.threshold(x, 0.3, 2.0),
            lambda x: x.softmax(0) + x.log_softmax(1) + F.softmin(x, -1),
            lambda x: F.relu(x * 2, inplace=True),
        ],
    ),
    "arithmetic": (
        (4, 6),
        [
            *(torch.abs, torch.exp, torch.erf, torch.erfc, torch.sin, torch.atan, torch.cosh),
            *(torch.expm1, torch.exp2, torch.sign, torch.trunc, torch.frac, torch.round),
            lambda x: (x.abs() * 1e-9).log1p() * 1e9 + (x * 1e-9).expm1() * 1e9,
            lambda x: x.abs().log2() + x.abs().log10() + x.abs().rsqrt() + x.reciprocal(),
            lambda x: x**2 + x**3 + x.abs() ** 1.5 + 2**x + x.abs() ** x + x**0,
            lambda x: torch.add(x, x[0], alpha=2) - torch.rsub(x, 3, alpha=2),
            lambda x: x % 0.7 + x % -0.7 + x.fmod(0.7) + x.detach() // 0.3,
            lambda x: torch.atan2(x, x.flip(0)) + torch.hypot(x, x[0]) + x.copysign(x[1]),
            lambda x: x.clamp(-0.5, 0.5) + x.clamp(min=x[0]) + x.maximum(x[1]) + x.minimum(x[2]),
            lambda x: x.lerp(x[0], 0.3) + x.addcmul(x, x, value=2) + torch.logaddexp(x, x[0]),
            lambda x: torch.where(x > 0, x, 0.5) + x.masked_fill(x < 0, 3),
            lambda x: x.masked_fill(x < 0, -INF).nan_to_num(neginf=-2) + x.log().detach().isnan(),
            lambda x: x.sigmoid().logit() + torch.xlogy(x, x.abs()),
        ],
    ),
    "promotion": (
        (4, 6),
        [
            lambda x: (x * 9).long() / 2,
            lambda x: (x * 9).int() * 0.5,
            lambda x: (x * 9).long() // 4 + (x * 9).long() % -4,
            lambda x: (x * 9).long().div(4, rounding_mode="trunc"),
            lambda x: (x * 9).int() + (x.sum() * 9).long(),
            lambda x: (x * 9).long() > 0.5,
            lambda x: (x * 9).long() ** 2 & 6 | 1,
            lambda x: (x.abs() * 50).byte() + (x * 30).char(),
            lambda x: (x.abs() * 50).byte() * 7,
            lambda x: (x > 0) + (x > 1),
            lambda x: (x > 0) * (x < 1) ^ ~(x > 0.5),
            lambda x: (x > 0).sum() + (x > 0).cumsum(1),
            lambda x: (x > 0) * 2.5 + torch.logical_and(x.long(), x),
            lambda x: x + x.double().sum(),
            lambda x: x.double() * 0.1 + x,
            lambda x: (x.detach().bfloat16() * 0.1 + 3).float(),
            lambda x: x.detach().half() + x.detach().bfloat16(),
            lambda x: (x * 9).long().exp(),
            lambda x: torch.cat([x, x.long()]),
        ],
    ),
    "shapes": (
        (3, 4, 6),
        [
            lambda x: x.permute(2, 0, 1).reshape(6, -1).t()[1:9:3, -1],
            lambda x: x[:, None, 1:, ::4].expand(-1, 2, -1, -1),
            lambda x: torch.stack(x.chunk(3, -1)[::2], 1) + x.split([1, 3], 1)[0].sum(),
            lambda x: torch.cat([x.unbind(1)[2], x[:0, 0], x[0]]),
            lambda x: x.repeat(2, 1, 2, 1),
            lambda x: x.repeat_interleave(2, 1).roll((1, -2), (0, 2)).flip(0, 2),
            lambda x: x.tril(1) + 2 * x.triu(-1),
            lambda x: x.diagonal(1, 2, 1),
            lambda x: torch.diag_embed(x[0]) + torch.eye(6),
            lambda x: x.unfold(2, 3, 2),
            lambda x: F.pad(x, (1, -2, 0, 3), value=2),
            *(lambda x, m=m: F.pad(x, (2, 1, 1, 2), m) for m in ("reflect", "replicate")),
            lambda x: F.pad(x, (2, 1), "circular"),
            lambda x: F.pixel_shuffle(x.transpose(0, 1), 2),
            lambda x: edited(x, lambda y: y[:, 1:3].mul_(x[:, :2])),
            lambda x: edited(x, lambda y: y.transpose(0, 2)[::2].sigmoid_()),
            lambda x: edited(x, lambda y: y[1].zero_()),
            lambda x: x * torch.arange(0.5, 3.5, 0.5) + torch.linspace(0, 1, 6),
            lambda x: x * torch.tensor([1.0, 2, 3, 4, 5, 6]) + torch.full_like(x, 2),
        ],
    ),
    "indexing": (
        (3, 4, 6),
        [
            lambda x: x[[2, 0, -1]],
            lambda x: x[torch.arange(3), labels(x)[:, 0]] + x[torch.arange(3) * 0, [3, 1, 0]],
            lambda x: x[torch.arange(len(x))[:, None], torch.tensor([-1, 0])],
            lambda x: x[torch.arange(2), torch.arange(2)] + x[:1][torch.arange(1), [1, 0]],
            lambda x: x[:, torch.tensor([[0], [3]]), torch.tensor([1, -1, 1])],
            lambda x: x[torch.tensor([0, 2]), :, torch.tensor([1, 1])],
            lambda x: x.gather(2, x.argsort(2)[:2, :3, :2]),
            lambda x: x.index_select(1, torch.tensor([3, 3, 0])),
            lambda x: x.scatter(2, x.argsort(2)[..., :2], x[..., 2:4] * 3),
            lambda x: x.scatter(1, x.argmax(1, True), 2.0),
            lambda x: x.scatter_add(1, (x > 0).long(), x),
            lambda x: x.scatter_reduce(1, (x > 0).long(), x * 2, "amax", include_self=False),
            lambda x: x.scatter_reduce(1, (x > 0).long(), x * 2, "mean"),
            lambda x: x.index_add(1, torch.tensor([1, 1]), x[:, :2]),
            lambda x: edited(x, put(lambda y: y > 0, lambda y: 0.5)),
            lambda x: edited(x, put(lambda y: (slice(None), [0, 2]), lambda y: y[0, 0] * 3)),
            lambda x: F.one_hot(x.argmax(2), 6),
            lambda x: F.embedding(x.argmax(2), x.view(12, 6), padding_idx=1),
        ],
    ),
    "composites": (
        (3, 4, 6),
        [
            lambda x: x.fmax(x[0]) + x.fmin(x[1]) + x.round(decimals=1),
            lambda x: torch.isin((x * 3).long(), torch.tensor([0, 2])),
            lambda x: torch.searchsorted(x[0, 0].sort().values, x, right=True),
            lambda x: x.median(1).values + x.median(),
            lambda x: x.cumprod(2),
            lambda x: F.embedding_bag(x[0].argsort(), x.view(12, 6), padding_idx=1),
            lambda x: F.embedding_bag(x[0, 0].argsort(), x.view(12, 6), torch.tensor([0, 2, 2])),
            lambda x: x.take(torch.tensor([5, -1, 5])),
            lambda x: x.masked_scatter(x[0] > 0, x.exp()),
            lambda x: torch.cdist(x, x[0] + 1) + torch.cdist(x, x.cos(), 1),
            lambda x: F.grid_sample(x[None], x.view(1, 6, 6, 2).tanh(), align_corners=False),
        ],
    ),
    "reductions": (
        (3, 4, 6),
        [
            lambda x: x.sum((0, 2)) + x.mean() + x.amax((0, 2)) + x.min(),
            lambda x: x.max(1).values + x.min(1).indices + x.argmin(1) + x.argmax(),
            lambda x: x.var(1) + x.std(1, correction=0) + x.logsumexp(1),
            lambda x: x.norm(dim=1) + x.norm(1, dim=1) + x.norm(INF, dim=1),
            lambda x: (x > 1).any(1) ^ (x > -1).all(1),
            lambda x: x.prod(1) + x.cumsum(1).sum(1),
            lambda x: x.topk(2, 1).values + x.topk(2, 1, largest=False).indices,
            lambda x: x.sort(descending=True).values,
            lambda x: F.normalize(x, dim=1) + F.cosine_similarity(x, x.exp(), 1)[:, None],
            lambda x: torch.einsum("abc,dbc->adb", x, x),
            lambda x: torch.baddbmm(x[..., :4], x, x.mT, beta=0.5, alpha=2),
            lambda x: x[0] @ x[1, 0] + x[0, 0] @ x[0, 1],
        ],
    ),
    "losses": (
        (8, 5),
        [
            lambda x: F.cross_entropy(x, labels(x), ignore_index=2),
            lambda x: F.cross_entropy(x, labels(x), x[0].detach().abs(), ignore_index=1),
            lambda x: F.cross_entropy(x, labels(x), reduction="none"),
            lambda x: F.cross_entropy(x, labels(x), reduction="sum", label_smoothing=0.1),
            lambda x: F.cross_entropy(x, x.flip(0).softmax(1)),
            lambda x: F.cross_entropy(x[0], labels(x)[0]),
            lambda x: F.cross_entropy(x.view(2, 4, 5), labels(x.view(2, 4, 5))),
            lambda x: F.nll_loss(x, labels(x), x[0].detach().abs(), ignore_index=0),
            lambda x: F.binary_cross_entropy(x.sigmoid(), (x.flip(0) > 0).float()),
            lambda x: F.binary_cross_entropy_with_logits(
                x, (x.flip(0) > 0).float(), pos_weight=x[0].detach().abs()
            ),
            *(
                lambda x, f=f: f(x, x.flip(0))
                for f in (F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.huber_loss)
            ),
            lambda x: F.kl_div(x.log_softmax(1), x.flip(0).softmax(1), reduction="batchmean"),
            lambda x: torch.distributions.Categorical(logits=x).log_prob(labels(x)),
            lambda x: F.triplet_margin_loss(x, x.flip(0), x.flip(1)),
            lambda x: F.cosine_embedding_loss(x, x.flip(0), x[:, 0].detach().sign()),
        ],
    ),
    "norms": (
        (3, 4, 6, 5),
        [
            lambda x: F.layer_norm(x, (6, 5), x[0, 0], x[0, 1]),
            lambda x: F.layer_norm(x, (5,)),
            lambda x: F.rms_norm(x, (5,), x[0, 0, 0]),
            lambda x: F.group_norm(x, 2, x[0, :, 0, 0], x[0, :, 0, 1]),
            lambda x: F.instance_norm(x, weight=x[0, :, 0, 0]),
            lambda x: F.batch_norm(x, None, None, training=True),
            lambda x: F.batch_norm(x, torch.ones(4), torch.ones(4) * 2, x[0, :, 0, 0]),
            lambda x: F.local_response_norm(x, 3),
        ],
    ),
    "attention": (
        (2, 4, 6, 8),
        [
            sdpa,
            lambda x: sdpa(x, is_causal=True, scale=0.2),
            lambda x: sdpa(x, attn_mask=x[:, :1, :, :6] > 0.8),
            lambda x: sdpa(x, attn_mask=x[0, 0, :, :6]),
            lambda x: sdpa(x[0], is_causal=True),
            lambda x: F.scaled_dot_product_attention(
                x[:, :, :4], x[:, :2], x[:, 2:], is_causal=True, enable_gqa=True
            ),
        ],
    ),
    "convolutions": (
        (4, 4, 7, 6),
        [
            lambda x: F.conv2d(x, x[:, :, :3, :2], x[0, :, 0, 0], (2, 1), 1),
            lambda x: F.conv2d(x, x[:, :2, :3, :3], None, 1, "same", 2, groups=2),
            lambda x: F.conv2d(x, x[:, :1, :3, :3], None, 2, 1, groups=4),
            lambda x: F.conv1d(x[0], x[0, :, :, :3], None, 2),
            lambda x: F.conv3d(x[None], x[:2, None, :2, :2, :2].expand(2, 4, 2, 2, 2), padding=1),
            lambda x: F.conv_transpose2d(x, x[:, :2, :3, :3], x[0, :, 0, 0], 2, 1, 1, groups=2),
            lambda x: F.conv_transpose1d(x[:, :, 0], x[0, :, :3, :2], None, 1, 0, 1, dilation=2),
            lambda x: F.fold(F.unfold(x, 2), (7, 6), 2),
        ],
    ),
    "pools": (
        (2, 4, 7, 6),
        [
            lambda x: F.max_pool2d(x, 3, 2, 1),
            lambda x: F.max_pool2d(x[0], 2, 2, 1, ceil_mode=True),
            lambda x: sum(F.max_pool2d(x, 2, 1, dilation=2, return_indices=True)),
            lambda x: F.max_pool1d(x[0], 2),
            lambda x: F.max_pool3d(x, 2),
            lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
            lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
            lambda x: F.avg_pool2d(x, 2, divisor_override=3),
            lambda x: F.avg_pool3d(x, 2),
            lambda x: F.adaptive_avg_pool2d(x.contiguous(memory_format=torch.channels_last), 1),
            lambda x: F.adaptive_avg_pool2d(x, (3, 8)),
            lambda x: F.adaptive_avg_pool1d(x[0], 4),
            lambda x: F.adaptive_max_pool2d(x, (3, 4)),
            lambda x: F.interpolate(x, scale_factor=2),
            lambda x: F.interpolate(x, (5, 9), mode="nearest-exact"),
            lambda x: F.interpolate(x, scale_factor=1.5, mode="bilinear"),
            lambda x: F.interpolate(x, (9, 4), mode="bicubic", align_corners=True),
            lambda x: F.interpolate(x, (3, 4), mode="bilinear", antialias=True),
            lambda x: F.interpolate(x[0], 9, mode="linear"),
            lambda x: F.interpolate(x[None], scale_factor=2, mode="trilinear"),
        ],
    ),
}


def weighted_sum(outputs):
    floats = [y for y in outputs.values() if y.requires_grad]
    return sum((y * torch.arange(y.numel()).cos().view(y.shape)).sum().float() for y in floats)


def assert_like_eager(session, shape, functions):
    """One graph holds them all. Each function has an input of its own."""
    model = nn.ParameterList(torch.randn(shape) for _ in functions)

    def step(model, _):
        outputs = {str(index): f(model[index]) for index, f in enumerate(functions)}
        return weighted_sum(outputs), outputs

    result, gradients, _ = first_step(session, model, step, None)
    loss, expected = step(model, None)
    loss.backward()
    expected = {name: y.detach() if y.dim() else y.item() for name, y in expected.items()}
    torch.testing.assert_close(result.metrics, expected, rtol=1e-4, atol=2e-5)
    wanted = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    torch.testing.assert_close(gradients, wanted, rtol=2e-4, atol=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_results_and_gradients_are_eagers(session, family):
    assert_like_eager(session, *FAMILIES[family])


def test_random_ops_have_their_distributions(session):
    draws = {
        "dropout": (lambda x: F.dropout(x, 0.25), 1, 1 / 3),
        "channels": (lambda x: F.dropout1d(x.view(1, -1, 1), 0.5), 1, 1),
        "rand": (torch.rand_like, 0.5, 1 / 12),
        "again": (torch.rand_like, 0.5, 1 / 12),
        "randn": (torch.randn_like, 0, 1),
        "normal": (lambda x: torch.empty_like(x).normal_(2, 0.5), 2, 0.25),
        "uniform": (lambda x: torch.empty_like(x).uniform_(-1, 3), 1, 16 / 12),
        "exponential": (lambda x: torch.empty_like(x).exponential_(2), 0.5, 0.25),
        "bernoulli": (lambda x: torch.bernoulli(x.detach() * 0.2), 0.2, 0.16),
        "randint": (lambda x: torch.randint(1, 5, x.shape), 2.5, 1.25),
    }
    model = nn.ParameterList([torch.ones(40000)])

    def step(model, _):
        outputs = {name: draw(model[0]) for name, (draw, _, _) in draws.items()}
        return outputs["dropout"].sum(), outputs | {"order": torch.randperm(50)}

    result, gradients, _ = first_step(session, model, step, None)
    for name, (_, mean, variance) in draws.items():
        values = result.metrics[name].float()
        assert values.mean() == pytest.approx(mean, abs=0.03), name
        assert values.var() == pytest.approx(variance, rel=0.06), name
    assert not result.metrics["rand"].equal(result.metrics["again"])
    assert sorted(result.metrics["order"].tolist()) == list(range(50))
    assert result.metrics["order"].tolist() != list(range(50))
    torch.testing.assert_close(gradients["0"], result.metrics["dropout"])


def test_every_op_that_cannot_be_lowered_is_named_with_its_line(session):
    def step(model, _):
        first = torch.lgamma(model[0])
        return (first + torch.linalg.inv(model[0])).sum()

    model = nn.ParameterList([torch.eye(3)])
    with pytest.raises(UnsupportedError) as caught:
        Trainer(session, model, step, sgd(model), None)
    line = step.__code__.co_firstlineno
    text = str(caught.value)
    assert f"aten.digamma.default at {__file__}:{line + 1}: first = torch.lgamma" in text
    assert f"aten.linalg_inv_ex.default at {__file__}:{line + 2}: return" in text
    assert not session.variables()
