"""Reads, writes and removes the variables that belong to one trainer.

Several trainers may share a session, so each puts its own prefix before its variables' names.
`Variables` adds that prefix and converts to and from PyTorch's tensors, so the other modules use
plain names.
"""

import itertools
import threading
from collections.abc import Iterable, Mapping
from typing import Self

import torch
from torch.utils.dlpack import from_dlpack

import ged
from ged.torch.builder import Builder, Value
from ged.torch.tensors import to_array, to_tensor

RANDOM = "random"  # The key of training's random numbers: the seed and the step.
EVALUATION_RANDOM = "evaluation_random"
SCHEDULE = "schedule"  # The scheduler's count of steps, less the trainer's.

_choosing = threading.Lock()


def random_keys(seed: int, step: int) -> dict[str, torch.Tensor]:
    return {RANDOM: torch.tensor([seed, step]), EVALUATION_RANDOM: torch.tensor([~seed, 0])}


class Variables:
    """Those whose names start with one prefix, which the others' methods leave out."""

    def __init__(self, session: ged.Session, prefix: str, stored: Iterable[str] = ()) -> None:
        self._session = session
        self.prefix = prefix
        self.stored = set(stored)

    @classmethod
    def create(cls, session: ged.Session, seed: int) -> Self:
        # Names are part of a plan's key, so the same script must arrive at the same ones.
        with _choosing:
            taken = {info.name.partition("/")[0] for info in session.variables()}
            prefix = next(p for n in itertools.count() if (p := f"trainer{n}") not in taken)
            variables = cls(session, prefix)
            variables.write(random_keys(seed, 0))
        return variables

    @property
    def is_open(self) -> bool:
        return self._session.is_open

    def step(self) -> int:
        """The optimiser steps that the values have had."""
        return int(self.read([RANDOM])[RANDOM][1])

    def declare(self, graph: Builder, name: str, like: torch.Tensor) -> Value:
        return graph.variable(f"{self.prefix}/{name}", like.dtype, like.shape)

    def write(self, tensors: Mapping[str, torch.Tensor]) -> None:
        """Tensors on the meta device have nothing to write."""
        real = {name: tensor for name, tensor in tensors.items() if not tensor.is_meta}
        if real:
            # Through DLPack, since a tensor that NumPy has seen needs a checksum before each run.
            views = {name: from_dlpack(tensor.detach()) for name, tensor in real.items()}
            self._session.write_variables(
                {f"{self.prefix}/{name}": to_array(view) for name, view in views.items()}
            )
        self.stored.update(real)

    def replace(self, tensors: Mapping[str, torch.Tensor]) -> None:
        """As `write`, even if the daemon has no room for both the old values and the new. A stored
        session still gets all of them or none."""
        try:
            self.write(tensors)
        except ged.ResourceExhaustedError:
            if self._session.stored:
                self._session.unload()
                self.write(tensors)
            else:
                for name, tensor in tensors.items():
                    self.write({name: tensor})

    def read(self, names: Iterable[str]) -> dict[str, torch.Tensor]:
        full = {f"{self.prefix}/{name}": name for name in names}
        arrays = self._session.read_variables(list(full)) if full else {}
        return {name: to_tensor(arrays[key]) for key, name in full.items()}

    def remove(self, names: Iterable[str] | None = None) -> None:
        """These, or all."""
        gone = self.stored.intersection(self.stored if names is None else names)
        if gone:
            self._session.remove_variables([f"{self.prefix}/{name}" for name in sorted(gone)])
        self.stored -= gone
