"""Gives the optimiser's hyperparameters, such as the learning rate, for each coming step.

The device runs ahead of the script, so they are needed before those steps have run. `Schedule`
computes them with a copy of the user's scheduler, and moves the real one only by the steps that did
run.
"""

import copy
import inspect
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from torch.optim import Optimizer, lr_scheduler
from torch.utils import _pytree as pytree

from ged.torch.errors import UnsupportedError

Group = dict[str, Any]
Settings = tuple[tuple[float, ...], ...]  # The hyperparameters of one step, a row for each group.


class _Snapshot(NamedTuple):
    step: int
    groups: list[Group]
    scheduler: dict[str, Any]


def _settings(groups: list[Group]) -> Settings:
    return tuple(
        (float(g["lr"]), *map(float, g["betas"]), float(g["eps"]), float(g["weight_decay"]))
        if "betas" in g
        else (float(g["lr"]), float(g["momentum"]), float(g["dampening"]), float(g["weight_decay"]))
        for g in groups
    )


def _copy_group(group: Group) -> Group:
    return {key: value if key == "params" else copy.deepcopy(value) for key, value in group.items()}


def _method_owners(scheduler: lr_scheduler.LRScheduler) -> Iterator[object]:
    """The script's objects whose methods a scheduler calls. They are no part of its state."""
    for value in pytree.tree_leaves(vars(scheduler)):
        if isinstance(value, lr_scheduler.LRScheduler):
            yield from _method_owners(value)
        elif inspect.ismethod(value) and not isinstance(value.__self__, lr_scheduler.LRScheduler):
            yield value.__self__


class Schedule:
    """The hyperparameters of each step. The user's scheduler counts only the steps that ran."""

    def __init__(self, optimizer: Optimizer, scheduler: lr_scheduler.LRScheduler | None) -> None:
        if isinstance(scheduler, lr_scheduler.ReduceLROnPlateau):
            raise UnsupportedError(
                "ReduceLROnPlateau needs a metric: leave it out here, and step it between runs"
            )
        if scheduler is not None and getattr(scheduler, "optimizer", None) is not optimizer:
            raise UnsupportedError("the scheduler belongs to another optimiser")
        vars(optimizer)["_opt_called"] = True  # Or schedulers warn that they are stepped first.
        self._optimizer = optimizer
        self.scheduler = scheduler
        self._snapshots: list[
            _Snapshot
        ] = []  # The first run's, and after each change by the script.
        self._stepped_to: Settings | None = None

    def now(self) -> Settings:
        return _settings(self._optimizer.param_groups)

    def advance(self) -> Settings:
        if self.scheduler is not None:
            self.scheduler.step()
        self._stepped_to = self.now()
        return self._stepped_to

    def ahead(self) -> Iterator[Settings]:
        """From the next step on. A copy of the scheduler runs on a copy of the groups."""
        if self.scheduler is None:
            return itertools.repeat(self.now())
        shadow = object.__new__(type(self._optimizer))
        groups = self._copy_groups()
        vars(shadow).update(vars(self._optimizer), param_groups=groups)
        shared: dict[int, Any] = {id(owner): owner for owner in _method_owners(self.scheduler)}
        scheduler = copy.deepcopy(self.scheduler, shared | {id(self._optimizer): shadow})

        def generate() -> Iterator[Settings]:
            while True:
                yield _settings(groups)
                scheduler.step()

        return generate()

    @property
    def position(self) -> int:
        """The scheduler's own count of steps."""
        scheduler: Any = self.scheduler
        while isinstance(scheduler, lr_scheduler.ChainedScheduler):
            scheduler = scheduler._schedulers[0]
        return int(getattr(scheduler, "last_epoch", 0))

    def note_step(self, step: int) -> None:
        """Before a run. Takes a snapshot if `move` could not get here by stepping from the last."""
        if self.scheduler is not None and self.now() != self._stepped_to:
            self._stepped_to = self.now()
            state = self._copy(self.scheduler.state_dict())
            self._snapshots.append(_Snapshot(step, self._copy_groups(), state))

    def forget(self) -> None:
        """After the scheduler was loaded: no earlier state will be needed."""
        self._snapshots.clear()
        self._stepped_to = None

    def move(self, start: int, goal: int) -> None:
        """From step `start` to step `goal`, which may be earlier."""
        if self.scheduler is None:
            return
        if goal < start and self._snapshots:
            while len(self._snapshots) > 1 and self._snapshots[-1].step > goal:
                self._snapshots.pop()
            start, groups, state = self._snapshots[-1]
            for group, saved in zip(self._optimizer.param_groups, groups, strict=False):
                group.update(_copy_group(saved))
            self.scheduler.load_state_dict(self._copy(state))
        else:
            self.note_step(start)
        for _ in range(goal - start):
            self.scheduler.step()
        self._stepped_to = self.now()

    def _copy_groups(self) -> list[Group]:
        return [_copy_group(group) for group in self._optimizer.param_groups]

    def _copy(self, state: dict[str, Any]) -> dict[str, Any]:
        assert self.scheduler
        shared = (self._optimizer, self.scheduler, *_method_owners(self.scheduler))
        return copy.deepcopy(state, {id(each): each for each in shared})
