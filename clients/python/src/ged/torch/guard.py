"""Checks before a run that the Python objects which a captured step read are still the same.

A trace fixes the values of Python objects, such as a module's dropout rate. `Guard` compares them
with a snapshot (`snapshot`) from the time of the capture, like a guard of Dynamo. If one differs,
the trainer does not use that graph. The check precedes every run, so it is kept cheap.
"""

import operator
from itertools import chain
from typing import Any

import torch
from torch import nn

from ged.torch import holders
from ged.torch.snapshot import Change, Holder, Snapshot


class Guard:
    """Tells whether a snapshot's objects still hold all that the step may have read.

    Most of a model's are dicts that never change, so those are first compared in bulk by identity.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self._bulk: list[Holder] = []
        self._single: list[Holder] = []
        self._tensors: list[Holder] = []
        self._is_volatile = snapshot.is_volatile
        self._matters = snapshot.matters
        self._instances = snapshot.instances
        self._classes = list(map(type, self._instances))
        for holder in snapshot.holders:
            if holder.kind in (holders.RANDOM, holders.ITERATOR):
                continue  # A step that advances one is refused.
            is_dict = isinstance(holder.owner, dict)
            if holder.is_private and holder.kind is holders.TENSOR:
                continue
            if holder.kind is holders.TENSOR:
                self._tensors.append(holder)
            elif holder.kind is not holders.FUNCTION or not holder.is_private:
                is_plain = is_dict or holder.kind in (holders.SEQUENCE, holders.SET, holders.CLASS)
                is_plain |= holder.kind is holders.CELL and bool(holder.contents)
                (self._bulk if is_plain else self._single).append(holder)
        self._settings = _global_settings()
        self._tensor_states = self._read_tensors()
        self._rebase()

    def holds(self) -> bool:
        if self._is_volatile or list(map(type, self._instances)) != self._classes:
            return False
        suspects = self._single
        is_moved = any(self._empty) or not _identical(self._read_bulk(), self._values)
        if is_moved:
            suspects = suspects + self._bulk
        with torch._C.DisableTorchFunctionSubclass():
            if self._read_tensors() != self._tensor_states or self._settings != _global_settings():
                return False
        changes = [change for each in suspects for change in each.changes()]
        if any(self._matters(change) and not _is_equal_list(change) for change in changes):
            return False
        changed = {change.holder for change in changes}
        if is_moved:  # What has changed harmlessly, such as a script's globals, will do so again.
            self._single += [each for each in self._bulk if each in changed]
            self._bulk = [each for each in self._bulk if each not in changed]
            self._rebase()
        return True

    def _read_tensors(self) -> list[Any]:
        return [
            (
                x.requires_grad,
                x.dtype,
                x.shape,
                dict(x._backward_hooks) if x._backward_hooks else None,
                bool(x._post_accumulate_grad_hooks),
            )
            for x in (holder.owner for holder in self._tensors)
        ]

    def _rebase(self) -> None:
        self._cells = [each.owner for each in self._bulk if each.kind is holders.CELL]
        owners = [
            vars(each.owner) if each.kind is holders.CLASS else each.owner
            for each in self._bulk
            if each.kind is not holders.CELL
        ]
        self._empty = [owner for owner in owners if not owner]
        self._filled = [owner for owner in owners if owner]
        self._views = [owner.values() for owner in self._filled if hasattr(owner, "values")]
        self._values = self._read_bulk()

    def _read_bulk(self) -> tuple[list[int], list[Any]]:
        items = chain.from_iterable(chain(self._filled, self._views))
        try:
            contents = list(map(operator.attrgetter("cell_contents"), self._cells))
        except ValueError:  # The script has deleted a closure's variable.
            return [-1], []
        return list(map(len, self._filled)), [*items, *contents]


def _is_equal_list(change: Change) -> bool:
    """Such as the one that transformers puts in a model's config whenever it saves the model."""
    _, _, old, new = change
    return type(old) is type(new) is list and holders.same(tuple(old), tuple(new))


def _identical(new: tuple[list[int], list[Any]], old: tuple[list[int], list[Any]]) -> bool:
    return new[0] == old[0] and all(map(operator.is_, new[1], old[1]))


def _global_settings() -> tuple[Any, ...]:
    return torch.get_default_dtype(), nn.modules.module._global_is_full_backward_hook
