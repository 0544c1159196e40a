"""Lowers ATen's ops that work along axes: reductions, scans, sorts and softmax.

Each function takes one call of an op, and writes it with ged's operators. PyTorch's conventions are
handled here, such as an absent `dim`, `keepdim`, and an axis of a scalar.
"""

import math
from typing import Any

import torch

from ged.torch.builder import Value
from ged.torch.lowering.elementwise import promote
from ged.torch.lowering.table import Call, lowers

_REDUCTIONS = {
    **{name: name.title() for name in ("sum", "mean", "prod", "max", "min")},
    **dict.fromkeys(["amax", "any"], "Max"),
    **dict.fromkeys(["amin", "all"], "Min"),
}

Dims = int | list[int] | None


def _axes(x: Value, dims: Dims) -> list[int]:
    return [x.axis(dim) for dim in ([dims] if isinstance(dims, int) else dims or range(x.rank))]


def _lines(c: Call, x: Value, dim: int | None) -> tuple[Value, int]:
    """x as numbers with at least one axis, and that axis. With no `dim`, x is one line."""
    x = promote(c, x, x.dtype)
    return (x.flatten(), 0) if dim is None or not x.rank else (x, x.axis(dim))


@lowers("sum mean prod amax amin max.default min.default")
@lowers("prims::sum prims::prod prims::amax prims::amin")
def _reduce(c: Call, x: Value, dims: Dims = None, *_: Any, **__: Any) -> Value:
    return promote(c, x).reduce(_REDUCTIONS[c.name], _axes(x, dims))


@lowers("any all")
def _quantify(c: Call, x: Value, dims: Dims = None, *_: Any) -> Value:
    axes = [] if dims == [] else _axes(x, dims)
    return promote(c, x, torch.bool).reduce(_REDUCTIONS[c.name], axes) > 0


@lowers("var.correction var_mean.correction std.correction std_mean.correction prims::var")
def _variance(
    c: Call, x: Value, dims: Dims, correction: float | None = None, **_: Any
) -> Value | list[Value]:
    """Measures from the first element, so that a mean far from 0 costs the spread no digits."""
    x, axes = x.widen(), _axes(x, dims) if x.rank else []
    count = math.prod(x.shape[axis] for axis in axes)
    freedom = max(count - (1 if correction is None else correction), 0)
    origin = x if count else x.like(0)
    for axis in axes if count else ():
        origin = origin.slice(axis, 0, 1)
    origin = origin.fill(origin.test("IsInf"), 0)
    share = 0.5 ** count.bit_length()  # Scales terms exactly, so that no sum overflows.
    centred = x - origin
    offset = (centred * share).reduce("Sum", axes) / (count * share)
    centred, mean = centred - offset, origin + offset
    if c.name.startswith("var"):
        spread = (centred * share * centred).reduce("Sum", axes) / (freedom * share)
    else:  # A deviation has twice the range of its square, so the terms are scaled first.
        scale = centred.map("Abs").reduce("Max", axes).map("Max", torch.finfo(x.dtype).tiny)
        centred /= scale
        spread = ((centred * centred).reduce("Sum", axes) / freedom).sqrt() * scale
    return [spread, mean] if c.name.endswith("mean") else spread


@lowers("argmax argmin")
def _position(c: Call, x: Value, dim: int | None, keepdim: bool) -> Value:
    x, axis = _lines(c, x, dim)
    op = "ArgMax" if c.name.endswith("max") else "ArgMin"
    return c.graph.emit(op, [x], (torch.int64, x.resized(axis, 1)), axis=axis)


@lowers("max.dim min.dim")
def _extreme(c: Call, x: Value, dim: int, keepdim: bool) -> list[Value]:
    return [_reduce(c, x, dim), _position(c, x, dim, keepdim)]


@lowers("topk")
def _topk(c: Call, x: Value, k: int, dim: int, largest: bool, *_: Any) -> list[Value]:
    x, axis = _lines(c, x, dim)
    results = [(dtype, x.resized(axis, k)) for dtype in (x.dtype, torch.int64)]
    return c.graph.emit_many("TopK", [x, c.graph.ints([k])], results, axis=axis, largest=largest)


@lowers("sort.default sort.stable")
def _sort(c: Call, x: Value, dim: int, descending: bool, **_: Any) -> list[Value]:
    return _topk(c, x, x.shape[dim] if x.rank else 1, dim, descending)


@lowers("cumsum")
def _cumsum(c: Call, x: Value, dim: int, **_: Any) -> Value:
    x, axis = _lines(c, x.to(c.dtype), dim)
    return x.apply("CumSum", c.graph.scalar(axis, torch.int64))


@lowers("_softmax")
def _softmax(c: Call, x: Value, dim: int, *_: Any) -> Value:
    x, axis = _lines(c, x, dim)
    return x.apply("Softmax", axis=axis)


def safe_softmax(x: Value, axis: int) -> Value:
    """Softmax that gives zeros, not NaN, for a line that is wholly masked."""
    return x.apply("Softmax", axis=axis).fill(x.reduce("Max", [axis]).equals(-math.inf), 0)


@lowers("_safe_softmax")
def _safe_softmax(c: Call, x: Value, dim: int, *_: Any) -> Value:
    return safe_softmax(*_lines(c, x.to(c.dtype), dim))


@lowers("_softmax_backward_data")
def _softmax_backward(c: Call, dy: Value, y: Value, dim: int, *_: Any) -> Value:
    (dy, axis), (y, _axis) = _lines(c, dy, dim), _lines(c, y, dim)
    return dy.apply("ged.SoftmaxBackward", y, axis=axis)
