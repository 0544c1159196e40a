"""Finds or builds the graph that a trainer should run for its next batches.

A program is a captured step with its built graph. It is valid for certain batch shapes, and only
while the model, the optimiser and the Python objects that the step read are as they were (`guard`).
`Programs` checks that before each run, and captures the step again when no program fits.
"""

import contextlib
import hashlib
import re
import threading
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

import ged
from ged.torch import aliases, deployment
from ged.torch.assembly import CHECK_SCOPE, Assembly, Recipe, signatures
from ged.torch.batches import Batch
from ged.torch.cache import MAX_GRAPHS, GraphCache
from ged.torch.capture import Capture, capture
from ged.torch.errors import UnsupportedError
from ged.torch.gears import Group, grouped, merge
from ged.torch.guard import Guard
from ged.torch.mirror import Mirror
from ged.torch.optimizers import Update
from ged.torch.schedule import Settings
from ged.torch.state import ModelState
from ged.torch.variables import Variables
from ged.torch.writes import own_access
from ged.v1 import graph_pb2

_tracing = threading.RLock()  # PyTorch's tracer is global, and a group's ranks may be threads.


@dataclass(eq=False)
class Program:
    """A captured step."""

    key: tuple[Any, Hashable]  # Its recipe and batches, and its optimiser's structure.
    digest: Hashable = None  # Of its graph, which other captures may come to as well.
    guards: list[Guard] = field(default_factory=list)
    tensors: dict[str, torch.Tensor] = field(default_factory=dict)  # By their variables' names.
    stepped: set[str] = field(default_factory=set)  # The names that it assigns to.
    checks: list[str] = field(default_factory=list)  # The texts of its assertions.
    written_batch: dict[int, str] = field(default_factory=dict)
    addresses: list[int] = field(default_factory=list)
    overlaps: dict[int, list[int]] = field(default_factory=dict)

    def holds(self) -> bool:
        if not all(guard.holds() for guard in self.guards):
            return False
        with torch._C.DisableTorchFunctionSubclass():
            tensors = list(self.tensors.values())
            addresses = [tensor.const_data_ptr() for tensor in tensors]
            if addresses != self.addresses:
                if self.overlaps or aliases.overlapping(tensors):
                    return False
                self.addresses = addresses
        return True

    def check_batches(self, batches: Group) -> None:
        for position, line in self.written_batch.items():
            if any(position < len(x.arrays) and x.shares_memory(position) for x in batches):
                raise UnsupportedError(
                    f"{line}: the step writes to a tensor of the batch that shares memory with"
                    " another; clone it first"
                )

    def failed_assertion(self, error: ged.Error) -> str | None:
        found = re.search(rf'"{CHECK_SCOPE}(\d+)/', str(error))
        return self.checks[int(found[1])] if found and self.checks else None


class Programs:
    """The graphs of one trainer, each built when it is first needed."""

    def __init__(
        self,
        session: ged.Session,
        state: ModelState,
        variables: Variables,
        mirror: Mirror,
        update: Update,
        gears: Sequence[Batch],
        options: dict[str, Any],
    ) -> None:
        self._session, self._state, self._variables = session, state, variables
        self._mirror, self._update = mirror, update
        self._gears, self._options = gears, options
        self._cache: GraphCache[ged.Graph] = GraphCache()
        self._programs: list[Program] = []  # The one used last is first.
        self.queue = variables.prefix

    def served_with(self, batches: Group) -> list[Group]:
        """The kinds of step that the graph for these batches runs: the gears, or just theirs."""
        groups = grouped(self._gears, len(batches))
        return groups if signatures(batches) in map(signatures, groups) else [batches]

    def find(self, recipe: Recipe, batches: Group, settings: Settings) -> tuple[Program, ged.Graph]:
        """The program for these batches and the script as it is now, with its variables linked."""
        with own_access():
            if recipe.update:
                return self._find(recipe, batches, settings)
            with self._state.evaluating():
                return self._find(recipe, batches, settings)

    def _find(
        self, recipe: Recipe, batches: Group, settings: Settings
    ) -> tuple[Program, ged.Graph]:
        groups, update = self.served_with(batches), recipe.update
        kind = (recipe, signatures(groups[0]))
        known = (each for each in self._programs if each.key[0] == kind and each.holds())
        first = next(known, None)
        if first is None or first is not self._programs[0]:
            self.follow_model()
        key = (kind, (update.structure(), update.momenta(settings)) if update else None)
        candidates = [first] if first and first.key == key else known
        program = next((x for x in candidates if x.key == key and x.digest in self._cache), None)
        if program is None:
            program, graph = self._capture(Program(key), recipe, groups, settings)
        else:
            graph = self._cache.use(program.digest)
        if self._programs[:1] != [program]:
            others = [each for each in self._programs if each is not program]
            self._programs = [program, *others[: MAX_GRAPHS - 1]]
            self._mirror.link(program.tensors, program.stepped)
        return program, graph

    def send_changes(self, program: Program) -> None:
        """Before a run: what the script has written to its tensors goes to their variables."""
        with own_access():
            self._mirror.fetch_shared(program.tensors.keys() - program.stepped)
            self._mirror.upload()
            self._update.follow_script()
            self._mirror.note_steps(program.stepped)
            if program.key[1]:
                self._update.note_steps()

    def holds(self, program: Program, recipe: Recipe) -> bool:
        """Whether its guards hold, with the model in the mode that the recipe runs in."""
        with own_access(), contextlib.nullcontext() if recipe.update else self._state.evaluating():
            return program.holds()

    def has_changes(self, program: Program) -> bool:
        """Whether the script has written to a tensor that the program reads."""
        if program.key[1] and self._update.is_changed():
            return True
        return not program.tensors.keys().isdisjoint(self._mirror.changed())

    def follow_model(self) -> None:
        """Takes up parameters and buffers that the script has added, removed or replaced."""
        state, mirror = self._state, self._mirror
        now = ModelState(state.model)
        pairs = zip(state.entries, now.entries, strict=False)
        replaced = {p for p, (old, new) in enumerate(pairs) if old.tensor is not new.tensor}
        is_trained = any(state.entries[p].tensor.requires_grad for p in replaced)
        is_other = now.types != state.types or is_trained
        if is_other:  # The script's objects take the values across to the new variables.
            mirror.check_new(
                {e.name: e.tensor for e in now.entries if id(e.tensor) not in state.positions}
            )
            mirror.download(keep_changed=True)
            if not self._update.is_changed():
                self._update.copy_back()
            self.close()
            kept = set(state.types).intersection(now.types)
            gone = {
                e.variable for e, t in zip(state.entries, state.types, strict=True) if t not in kept
            }
            gone |= {f"model/{name}" for name, _, _ in set(now.types) - kept}
            mirror.unlink(gone)
            self._variables.remove(gone | self._update.variable_names())
        if is_other or replaced:
            self._update.note_former([entry.tensor for entry in state.entries])
            self._programs = [] if is_other else self._programs
        state.scan()
        mirror.link({entry.variable: entry.tensor for entry in state.entries})
        if is_other:
            self._update.upload()

    def _capture(
        self, program: Program, recipe: Recipe, groups: list[Group], settings: Settings
    ) -> tuple[Program, ged.Graph]:
        names: dict[int, str] = {}

        def name_of(path: str, tensor: torch.Tensor) -> str:
            if id(tensor) not in names:
                attribute = self._state.attributes.get(id(tensor))
                name = f"model/{attribute}" if attribute else f"outside/{path}"
                names[id(tensor)] = self._mirror.name_for(name, tensor, set(names.values()))
            return names[id(tensor)]

        captures: dict[Hashable, Capture] = {}
        graphs, slots = [], dict[str, torch.Tensor]()
        with _tracing:
            for signature, batch in {x.signature: x for group in groups for x in group}.items():
                captures[signature] = captured = capture(
                    self._state, recipe.step, batch, recipe.autocast, recipe.update is not None
                )
                program.guards.append(captured.guard)
                program.written_batch |= captured.written_batch
            for batches in groups:
                assembly = Assembly(self._state, self._variables, recipe, name_of, program.checks)
                graphs.append(assembly.assemble(batches, settings, captures))
                program.tensors |= assembly.tensors
                program.stepped |= assembly.stepped
                slots |= assembly.slots
        tensors = list(program.tensors.values())
        program.addresses = [tensor.const_data_ptr() for tensor in tensors]
        program.overlaps = aliases.overlapping(tensors)
        self._mirror.link(program.tensors, program.stepped)
        self._mirror.upload(strict=False)
        stored = self._variables.stored
        self._variables.write({k: torch.zeros_like(x) for k, x in slots.items() if k not in stored})
        message, options = merge(graphs)
        serialized = message.SerializeToString(deterministic=True)
        program.digest = (hashlib.sha256(serialized).digest(), program.key[0][1], repr(options))
        graph = self._cache.get(
            program.digest, lambda: self._build(message, options, recipe, groups)
        )
        return program, graph

    def _build(
        self, message: graph_pb2.Graph, options: dict[str, Any], recipe: Recipe, groups: list[Group]
    ) -> ged.Graph:
        options = self._options | options
        if not recipe.update:  # These name nodes of the training step.
            options.pop("fp_point", None)
            options.pop("bp_point", None)
        is_example = groups[0][-1].signature == self._gears[0].signature
        strict = is_example and recipe.update is not None
        return deployment.build(self._session, message, groups, options, strict)

    def has(self, program: Program) -> bool:
        """Whether its graph is still open."""
        return program.digest in self._cache

    def close(self) -> None:
        self._programs = []
        self._cache.close()
