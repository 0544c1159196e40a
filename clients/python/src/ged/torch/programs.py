"""Finds or builds the graph that a trainer should run for its next batches.

A program is a captured step with its built graph. It is valid for certain batch shapes, and only
while the model, the optimiser and the Python objects that the step read are as they were (`guard`).
`Programs` checks that before each run, and captures the step again when no program fits.

The example, the gears and the first shapes that a step meets get plans for known shapes. All others
share a plan for unknown shapes (`lengths`), as far as the guards and the build options allow.
"""

import contextlib
import hashlib
import itertools
import math
import re
import threading
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

import ged
from ged.torch import aliases, deployment
from ged.torch.accumulation import find_runs
from ged.torch.assembly import CHECK_SCOPE, Assembly, Recipe, signatures
from ged.torch.batches import Batch
from ged.torch.cache import MAX_GRAPHS, GraphCache
from ged.torch.capture import Capture
from ged.torch.errors import UnsupportedError
from ged.torch.gears import Group, grouped, merge
from ged.torch.guard import Guard
from ged.torch.lengths import Axis, Captured, Captures, OpenShapes
from ged.torch.mirror import Mirror
from ged.torch.optimizers import Update
from ged.torch.schedule import Settings
from ged.torch.state import ModelState
from ged.torch.variables import Variables
from ged.torch.writes import own_access
from ged.v1 import graph_pb2

# Options that are planned from known sizes. So is a group's step, whose ranks must agree on plans.
_NEED_SIZES = ("devices", "micro_batches", "swap", "memory_limit")
_REFUSALS = (ged.InvalidArgumentError, ged.UnimplementedError, ged.ResourceExhaustedError)
_tracing = threading.RLock()  # PyTorch's tracer is global, and a group's ranks may be threads.


def _elements(batches: Group) -> int:
    return max(sum(array.size for array in batch.arrays) for batch in batches)


@dataclass(eq=False)
class Program:
    """A captured step."""

    recipe: Recipe
    optimizer: Hashable  # Its structure.
    served: list[Hashable] = field(default_factory=list)  # The signatures of its steps' batches.
    open_shapes: OpenShapes | None = None  # The steps that it serves, if its shapes are unknown.
    digest: Hashable = None  # Of its graph, which other captures may come to as well.
    guards: list[Guard] = field(default_factory=list)
    tensors: dict[str, torch.Tensor] = field(default_factory=dict)  # By their variables' names.
    stepped: set[str] = field(default_factory=set)  # The names that it assigns to.
    checks: list[str] = field(default_factory=list)  # The texts of its assertions.
    runs: list[range] = field(default_factory=list)  # Of a step's batches; see `accumulation`.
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
        self._captures = Captures(state)
        self._too_large = math.inf  # The `_elements` from which a plan must know its shapes.
        self._needs_sizes = deployment.is_searched(options) or any(map(options.get, _NEED_SIZES))
        self.queue = variables.prefix

    def serves(self, program: Program, batches: Group) -> bool:
        if program.open_shapes is None:
            return signatures(batches) in program.served
        return program.open_shapes.serves(batches) and not self._is_fixed(program.recipe, batches)

    def make_room(self, program: Program, batches: Group) -> bool:
        """After a step has run out of memory: whether it has another chance.

        The other graphs give up their memory first. Then batches so large get plans for their known
        shapes, which alone can be made to fit by recomputation.
        """
        if program.recipe.ranks > 1:  # The other ranks' steps have failed, and do not try again.
            return False
        if self._cache.close_others(program.digest):
            return True
        if program.open_shapes:
            self._too_large = min(self._too_large, _elements(batches))
        return program.open_shapes is not None

    def _is_fixed(self, recipe: Recipe, batches: Group) -> bool:
        """Whether these shapes get a plan of their own, whatever else may serve them."""
        if _elements(batches) >= self._too_large:
            return True
        if all(self._captures.is_first(recipe, batch) for batch in batches):
            return True
        return signatures(batches) in map(signatures, grouped(self._gears, len(batches)))

    def _served_with(self, batches: Group) -> list[Group]:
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
        own = (each for each in self._programs if each.recipe == recipe)
        known = (each for each in own if self.serves(each, batches) and each.holds())
        first = next(known, None)
        if first is None or first is not self._programs[0]:
            self.follow_model()
        update = recipe.update
        optimizer = (update.structure(), update.momenta(settings)) if update else None
        candidates = itertools.chain([first], known) if first else ()
        program = next((x for x in candidates if x.optimizer == optimizer and self.has(x)), None)
        if program is None:
            with _tracing:
                groups = self._served_with(batches)
                kinds = {batch.signature: batch for group in groups for batch in group}
                captured = {key: self._captures.find(recipe, x) for key, x in kinds.items()}
            opened = not self._is_fixed(recipe, batches) and self._open(
                recipe, optimizer, batches, captured, settings
            )
            program, graph = opened or self._specialise(
                Program(recipe, optimizer), groups, captured, settings
            )
        else:
            graph = self._cache.use(program.digest)
        if self._programs[:1] != [program]:
            others = [each for each in self._programs if each is not program]
            self._programs = [program, *others[: MAX_GRAPHS - 1]]
            self._mirror.link(program.tensors, program.stepped)
        return program, graph

    def prepare_lengths(self, example: Program, batches: Group, settings: Settings) -> None:
        """Builds for unknown shapes now, if the example was captured as one that may vary."""
        with own_access():
            kept = self._captures.kept(example.recipe, batches[0])
            if kept and len(self._gears) == 1:
                captured = {batches[0].signature: kept}
                if built := self._open(
                    example.recipe, example.optimizer, batches, captured, settings
                ):
                    self._programs.append(built[0])

    def send_changes(self, program: Program) -> None:
        """Before a run: what the script has written to its tensors goes to their variables."""
        with own_access():
            self._mirror.fetch_shared(program.tensors.keys() - program.stepped)
            self._mirror.upload()
            self._update.follow_script()
            self._mirror.note_steps(program.stepped)
            if program.optimizer:
                self._update.note_steps()

    def receive_changes(self) -> None:
        """After a run: NumPy arrays get what steps have written, since they cannot be trapped."""
        with own_access():
            self._mirror.fetch_for_arrays()
            self._update.fetch_for_arrays()

    def holds(self, program: Program, recipe: Recipe) -> bool:
        """Whether its guards hold, with the model in the mode that the recipe runs in."""
        with own_access(), contextlib.nullcontext() if recipe.update else self._state.evaluating():
            return program.holds()

    def has_changes(self, program: Program) -> bool:
        """Whether the script has written to a tensor that the program reads."""
        if program.optimizer and self._update.is_changed():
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
            self._captures.clear()
        state.scan()
        mirror.link({entry.variable: entry.tensor for entry in state.entries})
        if is_other:
            self._update.upload()

    def _specialise(
        self,
        program: Program,
        groups: list[Group],
        captured: Mapping[Hashable, Captured],
        settings: Settings,
    ) -> tuple[Program, ged.Graph]:
        """Builds for the known shapes of these steps."""
        program.served = list(map(signatures, groups))
        kinds = {batch.signature: batch for group in groups for batch in group}
        captures = {key: captured[key].of(batch) for key, batch in kinds.items()}
        return self._build(program, groups, *self._assemble(program, groups, captures, settings))

    def _open(
        self,
        recipe: Recipe,
        optimizer: Hashable,
        batches: Group,
        captured: Mapping[Hashable, Captured],
        settings: Settings,
    ) -> tuple[Program, ged.Graph] | None:
        """Builds for unknown shapes. None if every extent must be known."""
        each, known = [captured[batch.signature] for batch in batches], set[Axis]()
        share = not any(x.has_open_results for x in each)  # A loop's results have one shape.
        while not self._needs_sizes and recipe.ranks == 1:
            shapes = OpenShapes(batches, each, known, share)
            if not shapes.symbols.extents:
                break
            program, groups = Program(recipe, optimizer, open_shapes=shapes), [shapes.batches]
            try:
                kinds = dict(zip(shapes.batches, each, strict=True))
                captures = {batch.signature: x.of(batch) for batch, x in kinds.items()}
                assembled = self._assemble(program, groups, captures, settings)
            except (UnsupportedError, TypeError, ValueError, RuntimeError, AttributeError):
                break  # A lowering needs integers, or else it fails with those too.
            if pinned := shapes.pinned():
                known |= pinned
                continue
            if shapes.serves(batches):
                with contextlib.suppress(*_REFUSALS):
                    return self._build(program, groups, *assembled)
            if not share or len(kinds) == len(batches):
                break
            share = False
        return None

    def _assemble(
        self,
        program: Program,
        groups: list[Group],
        captures: Mapping[Hashable, Capture],
        settings: Settings,
    ) -> tuple[list[graph_pb2.Graph], dict[str, torch.Tensor]]:
        """A graph for each group, and the optimiser's slots. Notes in `program` what they use."""
        names: dict[int, str] = {}

        def name_of(path: str, tensor: torch.Tensor) -> str:
            if id(tensor) not in names:
                attribute = self._state.attributes.get(id(tensor))
                name = f"model/{attribute}" if attribute else f"outside/{path}"
                names[id(tensor)] = self._mirror.name_for(name, tensor, set(names.values()))
            return names[id(tensor)]

        graphs, slots = [], dict[str, torch.Tensor]()
        program.guards = list(dict.fromkeys(captured.guard for captured in captures.values()))
        for captured in captures.values():
            program.written_batch |= captured.written_batch
        symbols = program.open_shapes.symbols if program.open_shapes else None
        program.runs = find_runs(groups)
        with _tracing:
            for batches in groups:
                assembly = Assembly(
                    self._state, self._variables, program.recipe, name_of, program.checks, symbols
                )
                graphs.append(assembly.assemble(batches, program.runs, settings, captures))
                program.tensors |= assembly.tensors
                program.stepped |= assembly.stepped
                slots |= assembly.slots
        return graphs, slots

    def _build(
        self,
        program: Program,
        groups: list[Group],
        graphs: list[graph_pb2.Graph],
        slots: dict[str, torch.Tensor],
    ) -> tuple[Program, ged.Graph]:
        tensors = list(program.tensors.values())
        program.addresses = [tensor.const_data_ptr() for tensor in tensors]
        program.overlaps = aliases.overlapping(tensors)
        self._mirror.link(program.tensors, program.stepped)
        self._mirror.upload(strict=False)
        stored = self._variables.stored
        self._variables.write({k: torch.zeros_like(x) for k, x in slots.items() if k not in stored})
        message, options = merge(graphs)
        serialized = message.SerializeToString(deterministic=True)
        program.digest = (hashlib.sha256(serialized).digest(), signatures(groups[0]), repr(options))
        graph = self._cache.get(
            program.digest, lambda: self._deploy(message, options, program.recipe, groups)
        )
        return program, graph

    def _deploy(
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
        self._captures.clear()
        self._cache.close()
