"""The registry that says how each ATen op is translated, and the `Call` that a lowering gets.

`@lowers` registers a function that writes an op with ged's operators. `@decomposes` registers one
that defines it by other ATen ops. `walk` looks each op of a trace up here.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from ged.torch.builder import Builder, Shape, Value


@dataclass
class Call:
    """One use of an ATen op."""

    graph: Builder
    name: str  # Without namespace or overload.
    examples: list[Any]  # The positional arguments, with fake tensors.
    result: Any  # A fake tensor, or several.
    key: Value  # With `stream`, what random numbers depend on.
    stream: int

    @property
    def first(self) -> torch.Tensor:
        results = [self.result] if isinstance(self.result, torch.Tensor) else self.result
        tensor: torch.Tensor = next(each for each in results if each is not None)
        return tensor

    @property
    def dtype(self) -> torch.dtype:
        return self.first.dtype

    @property
    def shape(self) -> Shape:
        return tuple(self.first.shape)


# A lowering takes a Call and then the op's arguments, with defaults filled in and Values for
# tensors. Its results are cast and reshaped to the op's own types, so it may compute in a wider
# type and keep reduced axes. It returns NotImplemented to have the op decomposed instead.
Lowering = Callable[..., Any]
F = TypeVar("F", bound=Lowering)

_LOWERINGS: dict[str, Lowering] = {}
_DECOMPOSITIONS: dict[str, Callable[..., Any]] = {}


def _registrar(table: dict[str, Any], names: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        table.update(dict.fromkeys(names.split(), function))
        return function

    return register


def lowers(names: str) -> Callable[[F], F]:
    """Names are such as "sum", for every overload, "max.dim" or "prims::iota"."""
    return _registrar(_LOWERINGS, names)


def decomposes(names: str) -> Callable[[F], F]:
    """Registers a definition in PyTorch's terms, for an op that PyTorch's own tables lack."""
    return _registrar(_DECOMPOSITIONS, names)


def _find(table: dict[str, Lowering], op: torch._ops.OpOverload) -> Lowering | None:
    name = op._schema.name.removeprefix("aten::")
    return table.get(f"{name}.{op._overloadname}") or table.get(name)


def find_lowering(op: torch._ops.OpOverload) -> Lowering | None:
    return _find(_LOWERINGS, op)


def find_decomposition(op: torch._ops.OpOverload) -> Callable[..., Any] | None:
    """Ops are decomposed after autograd, so a forward op never parts from its own gradient."""
    found = _find(_DECOMPOSITIONS, op) or torch._decomp.decomposition_table.get(op)
    return found or (op.decompose if op._can_decompose() else None)
