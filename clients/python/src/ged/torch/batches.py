"""A trainer's batches, and the queue of those that were drawn and that no step has used yet.

A batch is any nesting of tuples, lists and dicts with tensors in it. `Batch` separates the tensors,
which travel to the daemon, from the structure and shapes, which decide the graph that can run it.
Batches are drawn ahead of the device, so they are kept until a step has used them, and none is lost
when a run stops early.
"""

import copy
import dataclasses
import enum
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np
import torch

from ged.torch.errors import UnsupportedError
from ged.torch.tensors import Array, to_array, to_tensor

_TENSORS = (torch.Tensor, np.ndarray)
_SEQUENCES = (tuple, list)
_CONSTANTS = (type(None), int, float, str, bytes, enum.Enum, torch.dtype, np.generic)


def _flatten(tree: Any, leaves: list[Any]) -> tuple[Any, ...]:
    """Appends the tensors, and returns all but their values."""
    if isinstance(tree, _TENSORS):
        leaves.append(tree)
        return tree.dtype, tree.shape
    if isinstance(tree, _SEQUENCES):
        return type(tree), *[_flatten(item, leaves) for item in tree]
    if isinstance(tree, Mapping):
        return type(tree), *[(key, _flatten(item, leaves)) for key, item in tree.items()]
    if isinstance(tree, _CONSTANTS):
        return type(tree), tree
    if dataclasses.is_dataclass(tree):
        fields = dataclasses.fields(tree)
        return type(tree), *[_flatten(getattr(tree, field.name), leaves) for field in fields]
    raise UnsupportedError(
        f"a batch holds a {type(tree).__name__}; it may hold tensors, arrays, numbers and strings"
        " in tuples, lists, mappings and dataclasses"
    )


def _rebuild(tree: Any, tensors: Iterator[Any]) -> Any:
    if isinstance(tree, _TENSORS):
        return next(tensors)
    if isinstance(tree, _SEQUENCES):
        items = [_rebuild(item, tensors) for item in tree]
        return getattr(type(tree), "_make", type(tree))(items)
    if isinstance(tree, Mapping):
        mapping = copy.copy(tree) if isinstance(tree, MutableMapping) else {}
        for key, item in tree.items():
            mapping[key] = _rebuild(item, tensors)
        return mapping
    if isinstance(tree, _CONSTANTS):
        return tree
    record = copy.copy(tree)
    for field in dataclasses.fields(tree):
        object.__setattr__(record, field.name, _rebuild(getattr(tree, field.name), tensors))
    return record


def _paths(tree: Any, path: str) -> Iterator[str]:
    items: Iterable[tuple[object, Any]] = ()
    if isinstance(tree, _TENSORS):
        yield path.removeprefix(".")
    elif isinstance(tree, _SEQUENCES):
        items = zip(getattr(tree, "_fields", range(len(tree))), tree, strict=True)
    elif isinstance(tree, Mapping):
        items = tree.items()
    elif not isinstance(tree, _CONSTANTS):
        items = ((field.name, getattr(tree, field.name)) for field in dataclasses.fields(tree))
    for key, item in items:
        yield from _paths(item, f"{path}.{key}")


def _zeros(like: Any, shape: tuple[int, ...]) -> Any:
    if isinstance(like, np.ndarray):
        return np.zeros(shape, like.dtype)
    return like.new_zeros(shape, device="cpu")


class Batch:
    """A snapshot of a batch, since an iterator may write the next into the same memory."""

    __slots__ = ("_tree", "arrays", "signature")

    def __init__(self, tree: Any) -> None:
        self._tree = tree
        leaves: list[Any] = []
        self.signature = _flatten(tree, leaves)  # Equal where one graph serves both.
        self.arrays: list[Array] = [
            (leaf if isinstance(leaf, np.ndarray) else to_array(leaf)).copy() for leaf in leaves
        ]

    @classmethod
    def shaped_as(cls, tree: Any) -> "Batch":
        """A batch of zeros. The tensors of `tree` may be on the meta device."""
        leaves: list[Any] = []
        _flatten(tree, leaves)
        return cls(_rebuild(tree, (_zeros(leaf, leaf.shape) for leaf in leaves)))

    @property
    def length(self) -> tuple[int, ...]:
        """The leading extent of the first tensor that has one."""
        return next((array.shape[:1] for array in self.arrays if array.ndim), (0,))

    def paths(self) -> list[str]:
        """A name for each tensor: the keys and positions that lead to it, joined by dots."""
        return list(_paths(self._tree, ""))

    def resized(self, size: int) -> "Batch":
        """Zeros, with this extent on axis 0 of each tensor that is as long as the first."""
        length = self.length
        leaves: list[Any] = []
        _flatten(self._tree, leaves)
        shapes = [(size, *x.shape[1:]) if x.shape[:1] == length else x.shape for x in self.arrays]
        return Batch(_rebuild(self._tree, map(_zeros, leaves, shapes)))

    def shares_memory(self, position: int) -> bool:
        """Whether that tensor, as it was given, overlaps another of the batch."""
        leaves: list[Any] = []
        _flatten(self._tree, leaves)
        arrays = [leaf if isinstance(leaf, np.ndarray) else to_array(leaf) for leaf in leaves]
        own = arrays.pop(position)
        return any(np.shares_memory(own, other) for other in arrays)

    def tensors(self) -> list[torch.Tensor]:
        return [to_tensor(array) for array in self.arrays]

    def tree(self, tensors: Iterable[torch.Tensor] | None = None) -> Any:
        """The batch as it was given, or with other tensors in the places of its own."""
        return _rebuild(self._tree, iter(self.tensors() if tensors is None else tensors))


class BatchQueue:
    """Batches that were drawn and not yet used, ahead of those that an iterator still holds."""

    def __init__(self, waiting: deque[Batch], batches: Iterable[Any]) -> None:
        self._waiting = waiting
        self._iterator = iter(batches)
        self._ended = False
        self._is_collection = self._iterator is not batches
        self._drawn = 0

    def peek(self, count: int) -> list[Batch] | None:
        """The next batches, or None if there are not so many."""
        while len(self._waiting) < count:
            tree = self if self._ended else next(self._iterator, self)
            if tree is self:
                self._ended = True
                return None
            self._waiting.append(Batch(tree))
            self._drawn += 1
        return [self._waiting[index] for index in range(count)]

    def take(self, count: int) -> None:
        for _ in range(count):
            self._waiting.popleft()

    def put_back(self, batches: list[Batch]) -> None:
        self._waiting.extendleft(reversed(batches))

    def abandon(self) -> None:
        """A collection starts over when it is given again, so what was drawn ahead is dropped."""
        for _ in range(min(self._drawn, len(self._waiting)) if self._is_collection else 0):
            self._waiting.pop()
