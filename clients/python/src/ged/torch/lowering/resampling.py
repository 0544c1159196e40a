"""Lowers image resizing and adaptive average pooling, and their gradients.

Along one axis, each result is a weighted sum of a few source elements, called taps. The taps'
positions and weights are computed here, as constants, and applied to each axis in turn. Unlike a
product with a dense matrix, this lets a NaN reach only the results that read it, and needs no table
larger than the taps.
"""

import functools
import math
import operator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ged.torch.builder import Value
from ged.torch.lowering.table import Call, lowers
from ged.torch.lowering.windows import spatial_axes

_FUSED_TAPS = 8  # So many are added in one elementwise pass, and more by a reduction.
_LONG_ROW = 16


@dataclass
class _Taps:
    """A linear map along one axis. Each result has a row in both tables."""

    extent: int  # Of the input.
    sources: Tensor  # A row with fewer taps than others is filled up with `extent`.
    weights: Tensor

    def transposed(self) -> "_Taps":
        count = len(self.sources)
        is_tap = self.sources < self.extent
        sources, order = self.sources[is_tap].sort(stable=True)
        places = sources, torch.arange(len(sources)) - torch.searchsorted(sources, sources)
        shape = (self.extent, int(places[1].max()) + 1)
        readers = is_tap.nonzero()[order, 0]
        return _Taps(
            count,
            torch.full(shape, count).index_put(places, readers),
            self.weights.new_zeros(shape).index_put(places, self.weights[is_tap][order]),
        )

    def apply(self, x: Value) -> Value:
        """Along the middle axis of three."""
        count, width = self.sources.shape
        is_tap, sources = self.sources < self.extent, self.sources.flatten()
        copies = len(sources) // self.extent
        if torch.equal(sources, torch.arange(self.extent).repeat_interleave(copies)):
            taps = x.unsqueeze(2).expand([*x.shape[:2], copies, x.shape[2]])
        else:
            # A row's unused taps read nearby too, so that a band of rows needs only a halo.
            nearby = (torch.arange(count) * self.extent // count)[:, None]
            taps = x.take(1, x.graph.constant(self.sources.where(is_tap, nearby)))
        taps = taps.reshape([x.shape[0], count, width, x.shape[2]])

        def terms(start: int, end: int) -> Value:
            part, weights = taps.slice(2, start, end), self.weights[:, start:end, None]
            if not (weights == 1).all():
                part *= x.graph.constant(weights.to(x.dtype))
            kept = is_tap[:, start:end, None]
            return part if kept.all() else part.where(x.graph.constant(kept), 0)

        if width > _FUSED_TAPS:
            return terms(0, width).reduce("Sum", [2])
        return functools.reduce(operator.add, (terms(tap, tap + 1) for tap in range(width)))


def _ranges(extent: int, starts: Tensor, ends: Tensor) -> Tensor:
    """The sources of taps that each span a range."""
    sources = starts[:, None] + torch.arange(int((ends - starts).max()))
    return sources.masked_fill(sources >= ends[:, None], extent)


def _along_axes(x: Value, maps: list[_Taps], backward: bool) -> Value:
    """The channels go last, and the batch too if they are few, so that each tap is a long row."""
    planes = x.rank - len(maps)
    first = planes - 1 if x.shape[planes - 1] >= _LONG_ROW else 0
    order = [*range(first), *range(planes, x.rank), *range(first, planes)]
    x = x.permute(order)
    for axis, given in enumerate(maps, first):
        taps = given.transposed() if backward else given
        before, after = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
        result = taps.apply(x.reshape([before, taps.extent, after]))
        x = result.reshape(x.resized(axis, len(taps.sources)))
    return x.unpermute(order)


@lowers("_adaptive_avg_pool2d _adaptive_avg_pool3d")
@lowers("_adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward")
def _adaptive_average_pool(c: Call, given: Value, _: Any) -> Value:
    axes, backward = spatial_axes(c), c.name.endswith("backward")
    source, target = (c.shape, given.shape) if backward else (given.shape, c.shape)
    if not given.size:
        return c.graph.full(c.shape, 0, c.dtype)
    maps = []
    for extent, size in zip(source[-axes:], target[-axes:], strict=True):
        starts = torch.arange(size) * extent // size
        ends = (torch.arange(1, size + 1) * extent + size - 1) // size
        sources = _ranges(extent, starts, ends)
        weights = 1 / (ends - starts).double()
        maps.append(_Taps(extent, sources, weights[:, None].expand(sources.shape)))
    return given if source == target else _along_axes(given.widen(), maps, backward)


def _triangle(distances: Tensor) -> Tensor:
    return (1 - distances.abs()).clamp(min=0)


def _cubic(distances: Tensor, a: float) -> Tensor:
    """Keys's cubic convolution kernel."""
    x = distances.abs()
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, ((a * x - 5 * a) * x + 8 * a) * x - 4 * a
    return near.where(x <= 1, far.where(x < 2, 0))


def _antialiased(extent: int, centres: Tensor, step: Tensor, is_cubic: bool) -> _Taps:
    """The kernel is stretched by the step between results, and renormalised at the edges."""
    stretch = step.clamp(min=1)
    support = stretch * (2 if is_cubic else 1)
    starts = ((centres - support).double() + 0.5).long().clamp(min=0)
    sources = _ranges(extent, starts, ((centres + support).double() + 0.5).long().clamp(max=extent))
    distances = (sources - centres[:, None] + 0.5) / stretch
    weights = (_cubic(distances, -0.5) if is_cubic else _triangle(distances)) * (sources < extent)
    totals = weights.sum(1, keepdim=True)
    return _Taps(extent, sources, weights / totals.masked_fill(totals == 0, 1))


def _ignores_scale(c: Call) -> bool:
    """Whether PyTorch's kernel for this nearest resize has cases for the same and double size."""
    x, axes = c.examples[0], spatial_axes(c)
    layout = torch.channels_last if axes == 2 else torch.channels_last_3d
    by_channels = axes > 1 and x.is_contiguous(memory_format=layout) and x.shape[1] > 3
    is_small = axes == 2 and sum(c.shape[2:]) <= 128
    return "exact" not in c.name and (c.name.endswith("backward") or by_channels or is_small)


def _resize_taps(c: Call, extent: int, size: int, scale: float | None, corners: bool) -> _Taps:
    """Positions are computed in the type that PyTorch's kernels use, so that they round alike."""
    dtype = torch.float64 if c.dtype is torch.float64 else torch.float32
    ratio = (extent - 1) / max(size - 1, 1) * (size > 1) if corners else extent / size
    step = torch.tensor(1 / scale if scale and not corners else ratio, dtype=dtype)
    places, is_cubic = torch.arange(size, dtype=dtype), "cubic" in c.name
    if "nearest" in c.name:
        if size in (extent, 2 * extent) and _ignores_scale(c):
            step = torch.tensor(ratio)
        sources = ((places + 0.5 * ("exact" in c.name)) * step).long().clamp(max=extent - 1)
        return _Taps(extent, sources[:, None], torch.ones(size, 1))
    if size == extent and not (is_cubic and "_aa" not in c.name):
        return _Taps(extent, torch.arange(size)[:, None], torch.ones(size, 1))
    if "_aa" in c.name:
        return _antialiased(extent, (places + 0.5) * step, step, is_cubic)
    positions = places * step if corners else (places + 0.5) * step - 0.5
    positions = (positions if is_cubic else positions.clamp(min=0))[:, None]
    sources = positions.floor().long() + (torch.arange(-1, 3) if is_cubic else torch.arange(2))
    weights = _cubic(sources - positions, -0.75) if is_cubic else _triangle(sources - positions)
    return _Taps(extent, sources.clamp(0, extent - 1), weights)


_RESIZES = (
    *(f"upsample_{kind}" for kind in ("linear1d", "bilinear2d", "trilinear3d", "bicubic2d")),
    *(f"{kind}{n}d" for kind in ("upsample_nearest", "_upsample_nearest_exact") for n in "123"),
    "_upsample_bilinear2d_aa",
    "_upsample_bicubic2d_aa",
)


@lowers(" ".join(f"{name}.default {name}_backward" for name in _RESIZES))
def _resize(c: Call, given: Value, sizes: list[int], *arguments: Any) -> Any:
    axes, backward = spatial_axes(c), c.name.endswith("backward")
    only_copies = "nearest" in c.name and not backward
    if not only_copies and not c.dtype.is_floating_point:
        return NotImplemented
    if backward and "cubic" in c.name and c.shape == given.shape:  # So says PyTorch's kernel.
        return given
    extents = (c.shape if backward else given.shape)[2:]
    corners, scales = any(arguments[backward:-axes]), arguments[-axes:]
    maps = [_resize_taps(c, *each, corners) for each in zip(extents, sizes, scales, strict=True)]
    return _along_axes(given if only_copies else given.widen(), maps, backward)
