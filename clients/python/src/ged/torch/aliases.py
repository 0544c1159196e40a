"""Reproduces in-place writes to tensors that share memory, such as a buffer and a view of it.

In the daemon each tensor is a variable with memory of its own, so a write to one would not reach
the other. This module finds the tensors that overlap, and expresses the effect of a write on each
as ops that can be traced into the graph.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch

from ged.torch.errors import UnsupportedError
from ged.torch.tensors import Array, byte_range


def storage_key(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def overlap(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Whether their ranges of memory meet."""
    if first.is_meta or storage_key(first) != storage_key(second):
        return False
    one, other = byte_range(first), byte_range(second)
    return max(one.start, other.start) < min(one.stop, other.stop)


def overlapping(tensors: Sequence[torch.Tensor]) -> dict[int, list[int]]:
    """For the position of each tensor that overlaps others, their positions."""
    by_storage = defaultdict(list)
    for position, tensor in enumerate(tensors):
        by_storage[storage_key(tensor)].append(position)
    found = {
        i: [j for j in group if j != i and overlap(tensors[i], tensors[j])]
        for group in by_storage.values()
        for i in group
    }
    return {position: others for position, others in found.items() if others}


def _offsets(tensor: torch.Tensor) -> Array:
    offsets = np.array(tensor.storage_offset())
    for extent, stride in zip(tensor.shape, tensor.stride(), strict=True):
        offsets = offsets[..., None] + np.arange(extent) * stride
    return np.asarray(offsets)


def repeat_write(
    source: torch.Tensor, target: torch.Tensor, written: torch.Tensor, old: torch.Tensor
) -> torch.Tensor:
    """What `target` holds once `source` holds `written`, if it held `old`. It can be traced."""
    if source.dtype != target.dtype:
        raise UnsupportedError(
            f"the step writes to memory that is both a {source.dtype} and a {target.dtype} tensor"
        )
    theirs, ours = _offsets(source).ravel(), _offsets(target).ravel()
    if np.array_equal(theirs, ours):
        return written.reshape(old.shape).clone()
    order = np.argsort(theirs, kind="stable")
    indices = order[np.searchsorted(theirs, ours, sorter=order).clip(max=len(order) - 1)]
    taken = written.flatten().index_select(0, torch.from_numpy(indices))
    if not (is_shared := theirs[indices] == ours).all():
        taken = taken.where(torch.from_numpy(is_shared), old.flatten())
    return taken.reshape(old.shape)
