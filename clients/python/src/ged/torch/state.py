"""Lists a model's parameters and buffers, and swaps them for other tensors during a trace.

Each becomes one variable in the daemon, so a tensor with several names, such as a tied weight, is
one `Entry`. Tracing puts a fake tensor in all of its places, and the original back afterwards.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from ged.torch.errors import UnsupportedError


@dataclass
class Entry:
    """A parameter, a buffer or an attribute that has a gradient, however many names it has."""

    name: str
    tensor: torch.Tensor
    places: list[tuple[dict[str, Any], str]] = field(default_factory=list)

    @property
    def variable(self) -> str:
        return f"model/{self.name}"


class ModelState:
    """As of the last `scan`.

    Attributes:
        positions: Of the entries, by the ids of their tensors.
        types: Each entry's name, dtype and shape.
        attributes: The names of the modules' other tensors, by their ids.
    """

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.scan()

    def scan(self) -> None:
        self.modules = dict(self.model.named_modules())
        self.attributes: dict[int, str] = {}
        found: dict[int, Entry] = {}
        for kind in ("_parameters", "_buffers", "__dict__"):
            for prefix, module in self.modules.items():
                holder = getattr(module, kind)
                for key, x in holder.items():
                    if not isinstance(x, torch.Tensor):
                        continue
                    name = f"{prefix}.{key}".lstrip(".")
                    if nn.parameter.is_lazy(x):
                        raise UnsupportedError(f"{name} has no shape yet; run the lazy model once")
                    if kind != "__dict__" or id(x) in found or (x.requires_grad and x.is_leaf):
                        found.setdefault(id(x), Entry(name, x)).places.append((holder, key))
                    else:
                        self.attributes.setdefault(id(x), name)
        self.entries = list(found.values())
        self.positions = {key: index for index, key in enumerate(found)}
        self.types = [(e.name, e.tensor.dtype, e.tensor.shape) for e in self.entries]

    @contextlib.contextmanager
    def swapped(self, tensors: Sequence[torch.Tensor]) -> Iterator[None]:
        """Puts a tensor in each entry's places."""
        try:
            self._place(tensors)
            yield
        finally:
            self._place([entry.tensor for entry in self.entries])

    def _place(self, tensors: Sequence[torch.Tensor]) -> None:
        for entry, tensor in zip(self.entries, tensors, strict=True):
            for holder, key in entry.places:
                holder[key] = tensor

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        modes = [(module, module.training) for module in self.model.modules()]
        try:
            self.model.eval()
            yield
        finally:
            for module, training in modes:
                module.training = training
