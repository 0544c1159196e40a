"""Lowerings at sizes and values that PyTorch's operator database does not reach."""

import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch.nn import functional as F

import ged
from ged.torch import Trainer
from ged.torch.backend import compile_graph
from ged.torch.errors import UnsupportedError
from torch_checks import first_step, sgd, torch_session  # noqa: F401

INF, NAN = torch.inf, torch.nan


def assert_like_eager(session, cases, rtol=1e-5, atol=0.0):
    """Each case is a function and its tensors. One graph holds them all."""

    def step(model, batch):
        results = {name: cases[name][0](*tensors) for name, tensors in batch.items()}
        return model[0].sum(), {name: y[None] for name, y in results.items()}

    model = nn.ParameterList([torch.ones(1)])
    batch = {name: case[1:] for name, case in cases.items()}
    found = first_step(session, model, step, batch)[0].metrics
    torch.testing.assert_close(found, step(model, batch)[1], rtol=rtol, atol=atol, equal_nan=True)


def gradient(function):
    def compute(x, *others):
        x = x.detach().requires_grad_()
        y = function(x, *others)
        wide = torch.promote_types(y.dtype, torch.float32)
        weights = torch.arange(y.numel(), dtype=wide).cos().view(y.shape).to(y.dtype)
        return torch.autograd.grad(y, x, weights)[0]

    return compute


def with_gradients(cases):
    return cases | {f"d {name}": (gradient(f), *rest) for name, (f, *rest) in cases.items()}


def held_bytes(daemon, function, x):
    """What a session holds after a training step through `function`."""
    model = nn.ParameterList([x])
    with ged.connect(daemon.address) as client, client.session() as session:
        Trainer(session, model, lambda m, _: function(m[0]).sum(), sgd(model), None).run([None])
        return next(s.memory_bytes for s in client.sessions() if s.session_id == session.id)


def test_a_norm_in_float64_keeps_every_digit_of_its_epsilon(session):
    x, ones = torch.randn(3, 4, 5).double() / 9, torch.ones(4).double()
    cases = {
        "layer": (lambda x: F.layer_norm(x, [5], eps=0.1), x),
        "batch": (lambda x: F.batch_norm(x, None, None, training=True, eps=0.1), x),
        "running": (lambda x, v: F.batch_norm(x, v, v / 9, eps=0.1), x, ones),
        "instance": (lambda x: F.instance_norm(x, eps=0.1), x),
        "group": (lambda x: F.group_norm(x, 2, eps=0.1), x),
        "rms": (lambda x: F.rms_norm(x, [5], eps=0.1), x),
    }
    assert_like_eager(session, with_gradients(cases), rtol=1e-12, atol=1e-13)


def test_dropout_in_float64_scales_by_every_digit_of_its_ratio(session):
    def step(model, x):
        return model[0].sum(), {"y": F.dropout(x, 0.1)}

    result = first_step(session, nn.ParameterList([torch.ones(1)]), step, torch.ones(50).double())
    assert result[0].metrics["y"].max().item() == pytest.approx(1 / 0.9, rel=1e-14)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_an_infinite_tap_over_padding_adds_nothing_as_in_onednn(session, dtype):
    x, w = torch.arange(1.0, 9).view(2, 4), torch.tensor([[[INF, 2, 1, 3]], [[1, 1, 2, -INF]]])

    def step(model, batch):
        return model[0].sum(), {"y": F.conv1d(*batch, padding=3, dilation=2, groups=2)}

    batch = x.to(dtype), w.to(dtype)
    found = first_step(session, nn.ParameterList([torch.ones(1)]), step, batch)[0].metrics["y"]
    assert found.tolist() == [[14, 5, 8, INF], [-INF, 19, 22, 12]]


def test_functions_keep_their_range(session):
    tail, sides = torch.linspace(-3, 9, 500), torch.tensor([3e20, 3e-25, INF, NAN, 0, -0.0, -2])
    cases = {
        "erfc": (torch.erfc, tail),
        "hypot": (torch.hypot, sides[:, None], sides),
        "atan2": (lambda y, x: 1 / torch.atan2(y, x), sides[2:, None], sides[2:]),
        "floor": (lambda x, y: 1 / (x // y), sides[2:, None], sides[2:]),
        "std": (lambda x: x.std(1), torch.randn(2, 9) * torch.tensor([[1e25], [1e-25]])),
        "gelu": (gradient(lambda x: F.gelu(x, approximate="tanh")), torch.tensor([1e15, -1e15])),
        "cumprod": (lambda x: x.cumprod(0), torch.tensor([1e-30, 1e30, 1e30, 1e-30])),
        "after 0": (lambda x: x.cumprod(0), torch.tensor([3, 0] + [1e30] * 40)),
        "ldexp": (torch.ldexp, torch.tensor([1e-30, 1e30, 0]), torch.tensor([200, -200, 900])),
    }
    assert_like_eager(session, cases)
    factors = torch.tensor([1e-300, 1e300, -1e300, 1e-300], dtype=torch.float64)
    assert_like_eager(session, {"cumprod": (lambda x: x.cumprod(0), factors)}, rtol=1e-14)
    assert_like_eager(session, {"erfc": (torch.erfc, tail.double() * 2.5)}, rtol=1e-13)


def test_a_variance_keeps_its_digits_and_range(session):
    rows = torch.randn(4, 1003) * torch.tensor([[1], [0], [3e18], [0]])
    rows += torch.tensor([[3e6], [0.1], [0], [3e37]])
    cases = {
        "var": (lambda x: x.var(1), rows),
        "mean": (lambda x: torch.var_mean(x, 1)[1], rows[[0, 1, 3]]),
        "d std": (gradient(torch.std), rows[1]),
    }
    assert_like_eager(session, cases)


def test_halves_round_their_operands_as_pytorch_does(session):
    x, tenths = torch.tensor([1000, 7, 60000]).half(), torch.full([3], 0.1).bfloat16()
    cases = {
        "count": (torch.div, x, torch.tensor([100_000])),
        "factor": (torch.mul, x, torch.tensor(1e-8, dtype=torch.float64)),
        "remainder": (lambda x: x % 0.1, x),
        "trunc": (lambda x, y: x.div(y, rounding_mode="trunc"), torch.ones(3).bfloat16(), tenths),
    }
    assert_like_eager(session, cases, rtol=1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_powers_and_their_logarithms_are_exact(session, dtype):
    exponents = torch.arange(-60, 60, dtype=dtype)
    cases = {
        "exp2": (torch.exp2, exponents),
        "log2": (torch.log2, 2**exponents),
        "log10": (torch.log10, torch.tensor([10**n for n in range(11)], dtype=dtype)),
    }
    assert_like_eager(session, cases, rtol=0)


def test_integers_do_not_wrap_on_the_way(session):
    x = torch.tensor([-128, -127, -1, 0, 5, 127], dtype=torch.int8)
    cases = {
        "clamp": (lambda x: x.clamp(-1000, 1000), x),
        "bytes": (lambda x: x.clamp(0, 256) + x.clamp_min(-1) + x.clamp_max(300), x.byte()),
        "hardtanh": (lambda x: F.hardtanh(x, -(2**40), 2**40), x.int()),
        "floor": (lambda x, y: x // y, x[:, None], x[[0, 1, 4, 5]]),
        "linspace": (lambda: torch.linspace(4.3, -3, 50, dtype=torch.int64),),
        "pool": (lambda x: F.avg_pool2d(x.view(1, 3, 2), (1, 2)), x.long() * (2**54 + 1)),
    }
    assert_like_eager(session, cases, rtol=0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.where(x > 1, x, 300),
        lambda x: F.pad(x, (1, 1), value=300),
        lambda x: x.scatter(0, x.long(), 300),
    ],
)
def test_a_number_that_would_wrap_is_refused(session, function):
    with pytest.raises(UnsupportedError, match="uint8 cannot hold 300"):
        assert_like_eager(session, {"y": (function, torch.arange(3).byte())})


def test_special_values(session):
    x, ones = torch.tensor([1, NAN, 0, -2, 3]), torch.ones(2, 2)
    zeros = torch.tensor([0.0, -0.0])
    cases = {
        "argmin": (torch.argmin, x),
        "min": (lambda x: x.min(0).indices, x),
        "median": (lambda x: x.median(0).indices, x),
        "pool": (lambda x: F.max_pool1d(x[None], 3, 1, return_indices=True)[1], x),
        "addmm": (lambda c, a: torch.addmm(c, a, c, alpha=0), ones, ones * NAN),
        "addmv": (lambda c, a: torch.addmv(c, a, c, alpha=0), ones[0], ones * NAN),
        "adaptive": (lambda x: F.adaptive_max_pool1d(x.repeat(1, 2), 1, True)[1], x),
        "cdist": (lambda x, y: torch.cdist(x, y, INF), x[None], torch.zeros(2, 5)),
        "minimum": (lambda a, b: 1 / a.minimum(b), zeros, -zeros),
        "maximum": (lambda a, b: 1 / a.maximum(b), zeros, -zeros),
        "clamp": (lambda x: 1 / torch.cat([x.clamp(min=0), x.clamp(max=0)]), zeros),
    }
    assert_like_eager(session, cases)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_sums_of_halves_do_not_stall(session, dtype):
    x, i = torch.ones(5000, 2, dtype=dtype), torch.zeros(5000, dtype=torch.int64)
    zeros, wide = x.new_zeros(1, 2), i[:, None].expand(-1, 2)
    cases = {
        "index_add": (lambda z, i, x: z.index_add(0, i, x), zeros, i, x),
        "scatter_add": (lambda z, i, x: z.scatter_add(0, i, x), zeros, wide, x),
        "mean": (lambda z, i, x: z.scatter_reduce(0, i, x, "mean"), zeros, wide, x),
        "bag": (lambda i, x: F.embedding_bag(i[None], x, mode="mean"), i, x),
        "cumsum": (lambda x: x.cumsum(0), x),
        "norm": (lambda x: x.norm(dim=0), x * 4),
        "logsumexp": (lambda x: x.logsumexp(0), x),
    }
    assert_like_eager(session, cases, rtol=0.01)


def test_cross_entropy_of_logits_far_from_zero(session):
    logits = torch.randn(4, 6) + torch.tensor([[0], [1e5], [-1e9], [0]])
    logits[3, 2] = -1e9
    cases = {
        "losses": (
            lambda x, y: F.cross_entropy(x, y, reduction="none"),
            logits,
            torch.tensor([0, 1, 5, 2]),
        )
    }
    assert_like_eager(session, with_gradients(cases), atol=1e-6)


def resize(mode, **options):
    return lambda x: F.interpolate(x, mode=mode, **options)


def test_windows_keep_special_values_local(session):
    x = torch.randn(1, 2, 12, 10)
    x[0, 0, 0, 0], x[0, 1, 7, 7] = NAN, INF
    grid = torch.linspace(-1.5, 1.5, 30).view(1, 1, -1, 1).expand(-1, -1, -1, 2)
    functions = {
        "grid": lambda x: F.grid_sample(x, grid, align_corners=False),
        "adaptive": lambda x: F.adaptive_avg_pool2d(x, (5, 4)),
        "divisor": lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, divisor_override=5),
        "antialias": resize("bilinear", size=(5, 4), antialias=True),
        "bilinear": resize("bilinear", scale_factor=2),
    }
    cases = {name: (function, x) for name, function in functions.items()}
    assert_like_eager(session, with_gradients(cases), atol=1e-5)


@pytest.mark.parametrize("shape", [(2, 32, 5, 6), (1, 32, 41, 38)])
@pytest.mark.parametrize("special", [INF, NAN, 3e38])
def test_winograd_keeps_special_values(session, shape, special):
    """Few tiles and many take different paths. The transforms would overflow at 3e38."""
    x, w, dy = torch.rand(shape), torch.randn(64, 32, 3, 3), torch.randn(shape[0], 64, *shape[2:])
    w, dy, plain = w / 10, dy / 10, dy / 10
    x[0, 3, -1, 1:3], dy[0, 40, 1, 1] = special, -special
    cases = {
        "y": (lambda x, w: F.conv2d(x, w, padding=1), x, w),
        "dx": (lambda dy, w: F.conv_transpose2d(dy, w, padding=1), dy, w),
        "dw": (lambda x, dy: nn.grad.conv2d_weight(x, (64, 32, 3, 3), dy, padding=1), x, plain),
    }
    assert_like_eager(session, cases, rtol=1e-2, atol=1e-4)


def test_a_scale_that_leaves_or_doubles_the_size(session):
    cases = {
        f"{mode} {scale} {extent}": (resize(mode, scale_factor=scale), torch.randn(1, 2, extent, 7))
        for mode in ("nearest", "nearest-exact", "bilinear", "bicubic")
        for scale in (1.05, 2.05)
        for extent in (7, 130)
    }
    assert_like_eager(session, with_gradients(cases), atol=2e-4)
    function, x = cases["bilinear 1.05 7"]
    compiled = torch.compile(function, backend=compile_graph, options={"session": session})
    torch.testing.assert_close(compiled(x), function(x))


def test_kernels_larger_than_the_image(session):
    x = torch.randn(1, 2, 4, 5)
    cases = {
        str(window): (lambda x, window=window: F.avg_pool2d(x, *window), x)
        for window in [
            (512, None, 0, True),
            (9, 2, 4),
            (9, 3, 3, True, False),
            ((2, 7), 2, 1, True),
        ]
    }
    assert_like_eager(session, with_gradients(cases), atol=1e-6)


def test_searches(session):
    bounds, x = (
        torch.randn(100).round(decimals=1).sort().values,
        torch.randn(3, 50).round(decimals=1),
    )
    x[0, :2] = torch.tensor([NAN, INF])
    members = torch.cat([bounds, torch.full([200], NAN), torch.tensor([INF])])
    cases = {
        "left": (torch.searchsorted, bounds, x),
        "right": (lambda bounds, x: torch.searchsorted(bounds, x, right=True), bounds, x),
        "isin": (lambda x, members: torch.isin(x, members), x, members[100:]),
        "isin more": (lambda x, members: torch.isin(x, members), x, bounds),
    }
    assert_like_eager(session, cases)


LARGE = {
    "pool": (lambda x: F.avg_pool2d(x, 512, ceil_mode=True), (2, 128, 4, 4)),
    "padded pool": (lambda x: F.avg_pool2d(x, 512, padding=256), (2, 128, 4, 4)),
    "adaptive": (lambda x: F.adaptive_avg_pool1d(x, 7001), (1, 1, 30000)),
    "antialias": (resize("bilinear", size=(2, 7001), antialias=True), (1, 1, 2, 30000)),
    "search": (lambda x: x * torch.searchsorted(x.detach().sort().values, x.detach()), (20000,)),
    "isin": (lambda x: x * torch.isin(x.detach(), x.detach() * 2), (20000,)),
    "bags": (lambda x: F.embedding_bag(torch.arange(20000).view(-1, 2), x), (20000, 2)),
}


@pytest.mark.parametrize("name", LARGE)
def test_memory_grows_with_the_tensors_alone(daemon, name):
    function, shape = LARGE[name]
    assert held_bytes(daemon, function, torch.randn(shape)) < 16 << 20


def test_distances_are_computed_in_parts(daemon, session, monkeypatch):
    monkeypatch.setattr("ged.torch.lowering.composites._MOST_TERMS", 1 << 18)
    x, y = torch.randn(200, 128), torch.randn(200, 128)
    assert held_bytes(daemon, lambda x: torch.cdist(x, x * 2, 1), x) < 8 << 20
    cases = {"cdist": (lambda x, y: torch.cdist(x, y, 3), x[:30], y)}
    assert_like_eager(session, with_gradients(cases), atol=1e-4)


def test_bags_are_computed_in_parts(daemon, session, monkeypatch):
    monkeypatch.setattr("ged.torch.lowering.composites._MOST_TERMS", 1 << 18)
    x, words = torch.randn(16, 512), torch.randint(16, (10, 1000))
    assert held_bytes(daemon, lambda x: F.embedding_bag(words, x), x) < 8 << 20
    cases = with_gradients({"bags": (lambda x, words: F.embedding_bag(words, x), x, words)})
    assert_like_eager(session, cases, atol=1e-4)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x**300,
        lambda x: F.threshold(x, 300, 1),
        lambda x: x.add(x, alpha=300),
        lambda x: x.half().masked_fill(x > 0, 1e9),
    ],
)
def test_a_number_that_pytorchs_kernel_refuses_is_refused(session, function):
    with pytest.raises(UnsupportedError, match="cannot hold"):
        assert_like_eager(session, {"y": (function, torch.arange(3).byte())})


# Each takes [0, 1, 1], and refuses [1, 2, -1].
CHECKED = {
    "one_hot": lambda x: F.one_hot(x, 2),
    "one_hot in inference mode": torch.inference_mode()(lambda x: F.one_hot(x, 2)),
    "input": lambda x: F.binary_cross_entropy(x.float(), torch.full([3], 0.5)),
    "target": lambda x: F.binary_cross_entropy(torch.full([3], 0.5), x.float()),
    "bernoulli": lambda x: x.float().bernoulli(),
    "normal": lambda x: torch.normal(0, x.float()).isfinite(),
    "index_add": lambda x: torch.zeros(3).index_add(0, x, torch.ones(3)),
    "index_copy": lambda x: torch.zeros(3).index_copy(0, x, torch.ones(3)),
    "offsets": lambda x: F.embedding_bag(torch.arange(3), torch.eye(3), x.abs()),
}


@pytest.mark.parametrize("name", CHECKED)
def test_values_that_pytorchs_kernel_refuses_fail_the_step(session, name):
    function, bad = CHECKED[name], torch.tensor([1, 2, -1])
    assert_like_eager(session, {"y": (function, torch.tensor([0, 1, 1]))})
    with pytest.raises(ged.OutOfRangeError):
        assert_like_eager(session, {"y": (function, bad)})
    if "inference" not in name:
        with pytest.raises((RuntimeError, ged.OutOfRangeError)):
            torch.compile(function, backend=compile_graph, options={"session": session})(bad)


def test_distances_of_nothing(session):
    cases = {
        "no batch": (lambda x: torch.cdist(x[None][:0], x[None]).sum(), torch.randn(3, 4)),
        "no features": (lambda x: torch.cdist(x[:, :0], x[:, :0], INF), torch.randn(3, 4)),
    }
    assert_like_eager(session, with_gradients(cases))
