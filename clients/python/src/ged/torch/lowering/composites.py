"""Decompositions into simpler ATen ops, for ops that PyTorch's own tables do not decompose right.

Each is ordinary PyTorch code, registered with `@decomposes`. It is traced in place of the op, and
the ops that it calls are lowered in turn. Where PyTorch's definition of an op and its eager kernel
differ, as on NaN, these follow the kernel.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ged.torch.builder import wide
from ged.torch.errors import UnsupportedError
from ged.torch.lowering.table import decomposes

_MEAN_LOSS = 1  # A loss's `reduction`.
_FEW = 16  # So many members are each compared with every element.
_MOST_TERMS = 1 << 24  # That distances and bags hold at once.


def _gradients(function: Callable[..., Tensor], dy: Tensor, *inputs: Tensor) -> Sequence[Tensor]:
    with torch.enable_grad():
        leaves = [x.detach().requires_grad_() for x in inputs]
        return torch.autograd.grad(function(*leaves), leaves, dy, materialize_grads=True)


@decomposes("fmax")
def _fmax(x: Tensor, y: Tensor) -> Tensor:
    return torch.where((x >= y) | y.isnan(), x, y)


@decomposes("fmin")
def _fmin(x: Tensor, y: Tensor) -> Tensor:
    return torch.where((x <= y) | y.isnan(), x, y)


@decomposes("round.decimals")
def _round(x: Tensor, decimals: int) -> Tensor:
    x, power = x.to(wide(x.dtype)), 10.0 ** abs(decimals)
    return (x * power).round() / power if decimals >= 0 else (x / power).round() * power


@decomposes("isin.Tensor_Tensor")
def _isin(x: Tensor, members: Tensor, assume_unique: bool = False, invert: bool = False) -> Tensor:
    common = torch.result_type(x, members)
    x, members = x.to(common), members.to(common).flatten()
    if len(members) <= _FEW:
        return (x.unsqueeze(-1) == members).any(-1) ^ invert
    members = members.sort().values  # NaNs come last, where they must not mislead the search.
    places = _searchsorted(members.nan_to_num(math.inf, math.inf, -math.inf), x)
    return (members[places.clamp(max=len(members) - 1)].view(x.shape) == x) ^ invert


@decomposes("searchsorted.Tensor")
def _searchsorted(bounds: Tensor, x: Tensor, right: bool = False, **options: Any) -> Tensor:
    """A binary search, which probes where PyTorch's does."""
    if options.get("sorter") is not None:
        bounds = bounds.gather(-1, options["sorter"])
    common, count = torch.result_type(bounds, x), bounds.shape[-1]
    bounds, x = bounds.to(common), (x.flatten() if bounds.dim() == 1 else x).to(common)
    low = torch.zeros_like(x, dtype=torch.int64)
    high = low + count
    for _ in range(count.bit_length()):
        middle = (low + high).div(2, rounding_mode="trunc")
        probe = bounds.gather(-1, middle.clamp(max=count - 1))
        is_past = probe > x if right or options.get("side") == "right" else probe >= x
        low, high = low.where(is_past, (middle + 1).minimum(high)), middle.where(is_past, high)
    return low


@decomposes("median.dim")
def _median(x: Tensor, dim: int, keepdim: bool = False) -> list[Tensor]:
    x = x.reshape(x.shape or [1])
    indices = x.sort(dim).indices.narrow(dim, (x.shape[dim] - 1) // 2, 1)
    if x.is_floating_point():
        has_nan, first_nan = x.isnan().max(dim, True)
        indices = first_nan.where(has_nan, indices)
    return [x.gather(dim, indices), indices]


@decomposes("median.default")
def _median_of_all(x: Tensor) -> Tensor:
    return _median(x.flatten(), 0)[0] if x.numel() else x.new_full((), math.nan)


def _times_power_of_2(x: Tensor, exponents: Tensor) -> Tensor:
    """In three steps, since the power may be out of range where the result is not."""
    limit = -2.5 * math.log2(torch.finfo(x.dtype).tiny)
    exponents = exponents.to(x.dtype).clamp(-limit, limit)
    third = (exponents / 3).trunc()
    factor = third.exp2()
    return x * factor * factor * (exponents - 2 * third).exp2()


@decomposes("ldexp")
def _ldexp(x: Tensor, exponents: Tensor) -> Tensor:
    if x.is_floating_point() and not exponents.is_floating_point():
        return _times_power_of_2(x.to(wide(x.dtype)), exponents)
    common = wide(torch.true_divide(x, exponents).dtype)
    return x.to(common) * exponents.to(common).exp2()


def _scan_products(x: Tensor, dim: int) -> Tensor:
    """A scan that doubles its reach in each round."""
    reach = 1
    while reach < x.shape[dim]:
        earlier = x.narrow(dim, 0, x.shape[dim] - reach)
        x = x * torch.cat([torch.ones_like(x.narrow(dim, 0, reach)), earlier], dim)
        reach *= 2
    return x


@decomposes("cumprod")
def _cumprod(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    """Floats run in float64, as in PyTorch.

    The scan forms the product of every stretch, which may overflow where no result does. So powers
    of 2 are summed apart, and those products stay near 1.
    """
    x = x.to(dtype or x.dtype).reshape(x.shape or [1])
    if not x.is_floating_point():
        return _scan_products(x.long(), dim)
    exponents = x.double().abs().log2().nan_to_num(0, 0, 0).cumsum(dim).round()
    steps = exponents.diff(dim=dim, prepend=torch.zeros_like(exponents.narrow(dim, 0, 1)))
    return _times_power_of_2(_scan_products(_times_power_of_2(x.double(), -steps), dim), exponents)


@decomposes("addmv")
def _addmv(bias: Tensor, a: Tensor, x: Tensor, **factors: Any) -> Tensor:
    return torch.addmm(bias.unsqueeze(-1), a, x.unsqueeze(-1), **factors)


@decomposes("linspace")
def _linspace(start: Any, end: Any, steps: int, **options: Any) -> Tensor:
    """PyTorch's kernel casts the ends to an integer result's type, and its definition does not."""
    dtype = options.get("dtype")
    if dtype and not dtype.is_floating_point:
        start, end = (x.to(dtype) if isinstance(x, Tensor) else int(x) for x in (start, end))
        dtype = torch.float64  # In which the kernel steps.
    spaced: Tensor = torch._refs.linspace(start, end, steps, dtype=dtype)
    return spaced


@decomposes("put")
def _put(x: Tensor, indices: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    return x.flatten().index_put((indices.flatten(),), source.flatten(), accumulate)


def _from_start(op: torch._ops.OpOverload) -> Callable[..., Tensor]:
    """PyTorch's definition counts a negative index from the end, which its kernel refuses."""

    def define(x: Tensor, dim: int, indices: Tensor, *others: Any, **options: Any) -> Tensor:
        indices = indices.where(indices >= 0, indices - (x.shape[dim] if x.dim() else 1))
        y: Tensor = torch._decomp.decomposition_table[op](x, dim, indices, *others, **options)
        return y

    return define


decomposes("index_add.default")(_from_start(torch.ops.aten.index_add.default))
decomposes("index_copy.default")(_from_start(torch.ops.aten.index_copy.default))


@decomposes("masked_scatter")
def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)  # type: ignore[no-untyped-call]
    places = (mask.flatten().cumsum(0) - 1).clamp(min=0)
    return torch.where(mask.flatten(), source.flatten()[places], x.flatten())


@decomposes("masked_scatter_backward")
def _masked_scatter_backward(dy: Tensor, mask: Tensor, shape: list[int]) -> Tensor:
    return _gradients(lambda x: _masked_scatter(dy, mask, x), dy.flatten(), dy.new_zeros(shape))[0]


def _rows_at_once(x: Tensor, y: Tensor) -> int:
    batch = torch.broadcast_shapes(x.shape[:-2], y.shape[:-2])  # type: ignore[no-untyped-call]
    return max(_MOST_TERMS // max(math.prod([*batch, *y.shape[-2:]]), 1), 1)


@decomposes("_cdist_forward")
def _distances(x: Tensor, y: Tensor, p: float, mode: int | None = None) -> Tensor:
    if not x.shape[-1]:
        return x.unsqueeze(-2).sum(-1) + y.unsqueeze(-3).sum(-1)
    parts = (
        part.unsqueeze(-2) - y.unsqueeze(-3) for part in torch.split(x, _rows_at_once(x, y), -2)
    )
    if p == math.inf:  # PyTorch's kernel passes over a NaN here.
        parts = (part.masked_fill(part.isnan(), 0) for part in parts)
    return torch.cat([torch.linalg.vector_norm(part, p, -1) for part in parts], -2)


@decomposes("_cdist_backward")
def _distances_backward(dy: Tensor, x: Tensor, y: Tensor, p: float, distances: Tensor) -> Tensor:
    def gradient(dy: Tensor, x: Tensor, distances: Tensor) -> Tensor:
        differences, distances = x.unsqueeze(-2) - y.unsqueeze(-3), distances.unsqueeze(-1)
        signs = differences.sign().where(~differences.isnan(), differences)
        if p == 2:
            slopes = (differences / distances).masked_fill(distances == 0, 0)
        elif p == math.inf:
            slopes = signs * (differences.abs() == distances)
        elif p in (0, 1):
            slopes = signs * p
        else:
            slopes = signs * (differences.abs() / distances) ** (p - 1)
            slopes = slopes.masked_fill(differences == 0, 0)
        return (slopes * dy.unsqueeze(-1)).sum(-2)

    if not dy.numel():
        return torch.zeros_like(x)
    parts = (torch.split(each, _rows_at_once(x, y), -2) for each in (dy, x, distances))
    return torch.cat([gradient(*part) for part in zip(*parts, strict=True)], -2)


@decomposes("smooth_l1_loss_backward.default")
def _smooth_l1_backward(dy: Tensor, x: Tensor, y: Tensor, reduction: int, beta: float) -> Tensor:
    """PyTorch's own definition gives 0 for NaN, which its kernel passes on."""
    dy, x, y = (each.to(wide(each.dtype)) for each in (dy, x, y))
    error = x - y
    slope = torch.where(error.abs() >= beta, error.sign(), error / beta)
    return slope * dy / (x.numel() if reduction == _MEAN_LOSS else 1)


_sample_by_corners = torch._decomp.decomposition_table[torch.ops.aten.grid_sampler_2d.default]


@decomposes("grid_sampler_2d")
def _sample(x: Tensor, grid: Tensor, *modes: Any) -> Tensor:
    """For a place outside the image, PyTorch's definition multiplies the first pixel by 0.

    So if that pixel is not finite, it is taken out, and added only where it has a weight.
    """
    x, grid = x.to(wide(x.dtype)), grid.to(wide(grid.dtype))
    is_first = (torch.arange(x.shape[2] * x.shape[3]) == 0).view(x.shape[2:])
    shares = _sample_by_corners(is_first.to(x.dtype).expand_as(x[:, :1]), grid, *modes)
    first = x[:, :, :1, :1]
    y: Tensor = _sample_by_corners(x.masked_fill(is_first & ~first.isfinite(), 0), grid, *modes)
    return y.where(first.isfinite() | (shares == 0), y + shares * first)


@decomposes("grid_sampler_2d_backward")
def _sample_backward(dy: Tensor, x: Tensor, grid: Tensor, *modes: Any) -> Sequence[Tensor]:
    dy, x, grid = (each.to(wide(each.dtype)) for each in (dy, x, grid))
    return _gradients(lambda x, grid: _sample_by_corners(x, grid, *modes[:-1]), dy, x, grid)


@decomposes("_weight_norm_interface_backward")
def _weight_norm_backward(
    dw: Tensor, v: Tensor, g: Tensor, norms: Tensor, dim: int
) -> list[Tensor]:
    dw, v, g = (each.to(wide(each.dtype)) for each in (dw, v, g))
    others = [axis for axis in range(v.dim()) if axis != dim]
    dg = ((dw * v).sum(others, keepdim=True) if others else dw * v) / norms
    return [(dw - v * dg / norms) * g / norms, dg]


_SUM, _MEAN, _MAX = range(3)


def _bags(
    indices: Tensor, offsets: Tensor, count: int, padding: int, mode: int, weights: Tensor | None
) -> tuple[Tensor, Tensor]:
    """For each index, its bag and its weight. What is in no bag goes to one after the last."""
    starts = offsets.new_zeros(len(indices) + 1).index_add(0, offsets, torch.ones_like(offsets))
    bags = starts[:-1].cumsum(0) - 1
    bags = bags.masked_fill(indices == padding, count)
    weights = torch.ones(len(indices), dtype=torch.float64) if weights is None else weights
    if mode == _MEAN:
        weights = weights / weights.new_zeros(count + 1).index_add(0, bags, weights)[bags]
    return bags, weights[:, None]


def _add_rows(rows: Tensor, sources: Tensor, weights: Tensor, places: Tensor, count: int) -> Tensor:
    """`count` sums, each of the weighted `rows[sources]` that have its place."""
    sums = rows.new_zeros(count, rows.shape[1], dtype=wide(rows.dtype))
    at_once = max(_MOST_TERMS // max(rows.shape[1], 1), 1)
    parts = (torch.split(each, at_once) for each in (sources, weights.to(sums.dtype), places))
    for source, weight, place in zip(*parts, strict=True):
        sums = sums.index_add(0, place, torch.embedding(rows, source) * weight)
    return sums


@decomposes("_embedding_bag _embedding_bag_forward_only")
def _embedding_bag(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    by_frequency: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    weights: Tensor | None = None,
    has_end: bool = False,
    padding: int = -1,
) -> list[Tensor]:
    if mode == _MAX or by_frequency:
        raise UnsupportedError('mode="max" and scale_grad_by_freq are not supported')
    shaped, *notes = torch.ops.aten._embedding_bag(
        table, indices, offsets, by_frequency, mode, sparse, weights, has_end, padding
    )
    bags, weights = _bags(indices, offsets, len(shaped), padding, mode, weights)
    sums = _add_rows(table, indices, weights, bags, len(shaped) + 1)
    # The other results are notes for the gradient, which here works from the offsets.
    return [sums[:-1], *(torch.zeros(note.shape, dtype=note.dtype) for note in notes)]


@decomposes("_embedding_bag_backward")
def _embedding_bag_backward(dy: Tensor, indices: Tensor, offsets: Tensor, *others: Any) -> Tensor:
    rows, _, mode, _, weights = others[3:8]
    padding = others[8] if len(others) > 8 else -1
    bags, weights = _bags(indices, offsets, len(dy), padding, mode, weights)
    return _add_rows(torch.nn.functional.pad(dy, (0, 0, 0, 1)), bags, weights, indices, rows)
