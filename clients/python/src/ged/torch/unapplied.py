"""Refuses the step of an optimiser that waits for gradients which a trainer has dropped.

A step may give gradients to tensors that the trainer's optimiser does not hold. In PyTorch they
stay in `grad`, and the script can step a second optimiser after the run. Here they never leave the
device, so that optimiser would skip the tensors, or apply older gradients, without a word.
"""

import functools
import weakref
from collections.abc import Iterable
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.weak import WeakIdKeyDictionary

from ged.torch.errors import UnsupportedError
from ged.torch.tensors import version_of


def _gradient_of(tensor: torch.Tensor) -> tuple[weakref.ref[torch.Tensor], int] | None:
    gradient = tensor.grad
    return None if gradient is None else (weakref.ref(gradient), version_of(gradient))


def _is_unchanged(tensor: torch.Tensor, old: tuple[weakref.ref[torch.Tensor], int] | None) -> bool:
    gradient = tensor.grad
    if gradient is None or old is None:
        return gradient is None
    return old[0]() is gradient and old[1] == version_of(gradient)


class UnappliedGradients:
    """Those of one trainer. PyTorch's optimisers ask it before each step, while it exists."""

    def __init__(self) -> None:
        self._names: Any = WeakIdKeyDictionary()  # By tensor.
        self._at_run: Any = WeakIdKeyDictionary()  # The script's own `grad` of each, at the last.
        self._is_hooked = False

    def add(self, tensors: Iterable[tuple[str, torch.Tensor]]) -> None:
        """The step gives these a gradient that the trainer does not apply."""
        for name, tensor in tensors:
            self._names[tensor] = name
        if self._names and not self._is_hooked:
            hook = functools.partial(_check, weakref.ref(self))
            weakref.finalize(self, register_optimizer_step_pre_hook(hook).remove)
            self._is_hooked = True

    def note_steps(self) -> None:
        for tensor in self._names:
            self._at_run[tensor] = _gradient_of(tensor)

    def check(self, optimizer: Optimizer) -> None:
        """Raises if it holds such a tensor, and none of its gradients is newer than the run."""
        held = [tensor for group in optimizer.param_groups for tensor in group["params"]]
        waiting = [tensor for tensor in held if tensor in self._at_run]
        if waiting and all(_is_unchanged(tensor, self._at_run.get(tensor)) for tensor in held):
            raise UnsupportedError(
                f"this {type(optimizer).__name__} has no new gradient for"
                f" {self._names[waiting[0]]}, since a trainer's steps leave no grad in the script;"
                " give the tensor to the trainer's optimiser, or step this one within the step"
            )


def _check(
    owner: weakref.ref[UnappliedGradients], optimizer: Optimizer, args: Any, kwargs: Any
) -> None:
    """A closure computes gradients itself, and within a capture they are the step's own."""
    has_closure = any(map(callable, (*args[1:], *kwargs.values())))
    if (gradients := owner()) and not has_closure and get_proxy_mode() is None:
        gradients.check(optimizer)


def is_own_hook(hook: Any) -> bool:
    return isinstance(hook, functools.partial) and hook.func is _check
