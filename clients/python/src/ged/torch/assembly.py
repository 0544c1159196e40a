"""Builds the graph of one optimiser step from the traces of the user's step function.

It lowers the forward and backward pass (`capture`), in a loop if the step has several batches
(`accumulation`), and adds the optimiser's update (`optimizers`). The result is one ged.v1.Graph
that reads its batches from a queue and updates variables, so the daemon can repeat it without the
script.
"""

import functools
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ged.torch import aliases
from ged.torch.accumulation import BatchLoop, stacked_types
from ged.torch.builder import Builder, Value
from ged.torch.capture import Capture, StepFunction
from ged.torch.errors import UnsupportedError
from ged.torch.gears import Group
from ged.torch.lowering import Lowerer
from ged.torch.optimizers import Update, clip_norm
from ged.torch.ranks import Collectives
from ged.torch.schedule import Settings
from ged.torch.state import ModelState
from ged.torch.symbols import Symbols
from ged.torch.tracing import trace
from ged.torch.variables import EVALUATION_RANDOM, RANDOM, Variables
from ged.v1 import graph_pb2

CHECK_SCOPE = "assertion"  # With a number, that of the node which fails with an assertion.
LOOP_SCOPE = "accumulate"


@dataclass(frozen=True)
class Recipe:
    """What a step does."""

    step: StepFunction
    autocast: torch.dtype | None
    update: Update | None = None  # None evaluates.
    accumulate: int = 1
    max_grad_norm: float | None = None
    max_grad_value: float | None = None
    ranks: int = 1  # Of the group whose gradients it averages.


def signatures(batches: Group) -> tuple[Hashable, ...]:
    return tuple(batch.signature for batch in batches)


@dataclass
class _Pass:
    """What the forward and backward pass give, for one batch or for all of a step's."""

    results: dict[str, Value] = field(default_factory=dict)
    gradients: dict[int, Value] = field(default_factory=dict)  # By position.
    passed: list[Value] = field(default_factory=list)  # Zeros that need assertions to hold.


class Assembly:
    """The graph of one step. Its queue holds the batches' tensors and then the settings.

    Attributes:
        tensors: The script's tensors that it reads, by their variables' names.
        stepped: Those of the names that it assigns to.
        slots: For each variable of the optimiser, a tensor of its type.
    """

    def __init__(
        self,
        state: ModelState,
        variables: Variables,
        recipe: Recipe,
        name_of: Callable[[str, torch.Tensor], str],
        checks: list[str],
        symbols: Symbols | None = None,
    ) -> None:
        """`name_of` names an outside tensor's variable. `checks` receives assertions' texts.

        `symbols` are those of the batches' shapes, for a graph of unknown shapes.
        """
        self._state, self._variables, self._recipe = state, variables, recipe
        self._name_of, self._checks = name_of, checks
        self._graph = Builder(symbols)
        self._group = (
            Collectives(self._graph, variables, recipe.ranks) if recipe.ranks > 1 else None
        )
        self.tensors: dict[str, torch.Tensor] = {}
        self.stepped: set[str] = set()
        self.slots: dict[str, torch.Tensor] = {}
        self._positions: dict[int, int] = {}  # By a tensor's id.
        self._initial: list[Value] = []
        self._current: dict[int, Value] = {}
        for entry in state.entries:
            self._add_tensor(entry.variable, entry.tensor)

    def _add_tensor(self, name: str, tensor: torch.Tensor) -> None:
        position = self._positions[id(tensor)] = len(self.tensors)
        self.tensors[name] = tensor
        self._initial.append(self._declare(name, tensor))
        self._current[position] = self._initial[-1]

    def _declare(self, name: str, like: torch.Tensor) -> Value:
        return self._variables.declare(self._graph, name, like)

    def assemble(
        self,
        batches: Group,
        runs: Sequence[range],
        settings: Settings,
        captures: Mapping[Hashable, Capture],
    ) -> graph_pb2.Graph:
        """`runs` are those of `accumulation`, and `captures` are by a batch's signature."""
        graph, recipe = self._graph, self._recipe
        loops = len(batches) > 1
        is_open, types = graph.symbols is not None, batches[0].types()
        if loops:
            stacks = (stacked_types(batches[run.start].types(), run, is_open) for run in runs)
            types = [each for stack in stacks for each in stack]
        rows = (len(settings), len(settings[0]))
        *fed, fed_settings = graph.get_next(self._variables.prefix, [*types, (torch.float64, rows)])
        next_key = torch.tensor([0, 1])
        key = self._declare(RANDOM if recipe.update else EVALUATION_RANDOM, next_key)
        own_key = self._group.own_key(key) if self._group else key
        lowerer = Lowerer(graph, own_key)
        if loops:
            step = self._accumulate(batches, runs, captures, fed, own_key)
        else:
            step = self._add_batch(lowerer, captures[batches[0].signature], fed)
        graph.scope = "optimizer"
        outputs = step.results
        if self._group:
            fed_settings = self._agree(self._group, step.gradients, fed_settings)
        if recipe.update:
            entries, members = self._state.entries, recipe.update.members()
            others = (entries[p] for p in step.gradients if p not in members)
            recipe.update.unapplied.add((entry.name, entry.tensor) for entry in others)
            recipe.update.unapplied.add(x for c in captures.values() for x in c.with_gradients)
            outputs |= self._update(recipe.update, lowerer, step.gradients, fed_settings, settings)
        graph.scope = "state"
        graph.assign(key, sum(step.passed, key + graph.constant(next_key)))
        for name, old, new in zip(self.tensors, self._initial, self._current.values(), strict=True):
            graph.assign(old, new)
            if new is not old:
                self.stepped.add(name)
        return graph.finish(outputs)

    def _accumulate(
        self,
        batches: Group,
        runs: Sequence[range],
        captures: Mapping[Hashable, Capture],
        stacks: list[Value],
        key: Value,
    ) -> _Pass:
        """Sums the gradients, averages scalar results, and puts the others end to end."""
        graph, step, fed = self._graph, _Pass(), iter(stacks)
        results: dict[str, list[Value]] = {}
        counts = Counter[str]()
        for run in runs:
            first = batches[run.start]
            captured = captures[first.signature]
            graph.scope = LOOP_SCOPE
            loop = BatchLoop(graph, run)
            batch = loop.take(fed, first.types())
            states = {p: loop.state(self._current[p]) for p in self._written_by(captured, batch)}
            self._current |= states
            one = self._add_batch(Lowerer(graph, loop.key(key)), captured, batch)
            graph.scope = LOOP_SCOPE
            self._current |= {p: loop.result(x, self._current[p]) for p, x in states.items()}
            step.passed += map(loop.total, one.passed)
            for name, x in one.results.items():
                wide = torch.promote_types(x.dtype, torch.float32)
                part = loop.joined(x) if x.rank else loop.total(x.to(wide))
                results.setdefault(name, []).append(part)
                counts[name] += len(run)
            names = list(self.tensors)
            for position, term in one.gradients.items():
                graph.scope = f"{LOOP_SCOPE}/{names[position].removeprefix('model/')}"
                step.gradients[position] = loop.total(term, step.gradients.get(position))
        graph.scope = LOOP_SCOPE
        for name, (head, *rest) in results.items():
            step.results[name] = (
                graph.concat([head, *rest], 0) if head.rank else sum(rest, head) / counts[name]
            )
        return step

    def _inputs_of(self, captured: Capture, batch: list[Value]) -> list[int | None]:
        """For each input of a trace, its tensor's position, or None if it is the batch's."""
        for path, tensor in captured.outside:
            if id(tensor) not in self._positions:
                self._add_tensor(self._name_of(path, tensor), tensor)
        outside = [self._positions[id(tensor)] for _, tensor in captured.outside]
        return [*range(len(self._state.entries)), *[None] * len(batch), *outside]

    def _written_by(self, captured: Capture, batch: list[Value]) -> list[int]:
        """The positions of the tensors that a trace changes."""
        positions = self._inputs_of(captured, batch)
        written = {positions[index] for index in captured.trace.updates}
        written |= {self._positions[x.subject] for x in captured.outputs if x.role == "value"}
        return sorted(position for position in written if position is not None)

    def _add_batch(self, lowerer: Lowerer, captured: Capture, batch: list[Value]) -> _Pass:
        positions, fed = self._inputs_of(captured, batch), iter(batch)
        inputs: list[Any] = [next(fed) if p is None else self._current[p] for p in positions]
        inputs += [None] * (len(captured.trace.placeholders) - len(inputs))
        outputs, written = lowerer.lower(captured.trace, inputs)
        one = _Pass(passed=[self._add_check(*check) for check in lowerer.take_checks()])
        for index, value in written.items():
            if (position := positions[index]) is not None:
                self._current[position] = value
        for (role, subject), value in zip(captured.outputs, outputs, strict=True):
            if role == "result":
                one.results[subject] = value.reshape(()) if subject == "loss" else value
            elif role == "check":
                one.passed.append(self._add_check(value, subject))
            elif role == "value":
                position = self._positions[subject]
                self._current[position] = value.to(self._initial[position].dtype)
            else:
                total = one.gradients.get(position := self._positions[subject])
                one.gradients[position] = total + value if total else value
        return one

    def _add_check(self, condition: Value, text: str) -> Value:
        """An index out of range fails a step on any device, and the step then changes nothing."""
        graph = self._graph
        graph.scope = f"{CHECK_SCOPE}{len(self._checks)}"
        self._checks.append(text)
        index = graph.ints([0]).where(condition.reshape([1]), graph.ints([1]))
        return graph.ints([0]).take(0, index)

    def _agree(self, group: Collectives, gradients: dict[int, Value], settings: Value) -> Value:
        """All ranks take the gradients' mean, and rank 0's buffers and settings."""
        settings = group.from_first(settings)
        for position in range(len(self._state.entries)):
            if self._current[position] is not self._initial[position]:
                self._current[position] = group.from_first(self._current[position])
        # Collectives keep their order, and the last layer's gradient is the first to be ready.
        for position in reversed(gradients):
            gradients[position] = group.mean(gradients[position])
        return settings

    def _update(
        self,
        update: Update,
        lowerer: Lowerer,
        sums: dict[int, Value],
        fed: Value,
        settings: Settings,
    ) -> dict[str, Value]:
        recipe, members = self._recipe, update.members()
        gradients = {p: g / recipe.accumulate for p, g in sums.items() if p in members}
        if not gradients:
            raise UnsupportedError("the loss depends on none of the optimiser's parameters")
        metrics = {}
        if (limit := recipe.max_grad_value) is not None:
            gradients = {p: g.map("Max", -limit).map("Min", limit) for p, g in gradients.items()}
        if recipe.max_grad_norm is not None:
            metrics["grad_norm"] = clip_norm(gradients, recipe.max_grad_norm)
        tensors = list(self.tensors.values())
        overlaps = aliases.overlapping(tensors)
        if overlaps:  # Each update then sees those before it.
            gradients = {p: gradients[p] for p in members if p in gradients}

        def assign(position: int, weight: Value) -> None:
            self._current[position] = weight = weight.to(tensors[position].dtype)
            for other in overlaps.get(position, ()):
                pair = [tensors[position], tensors[other]]
                repeat = functools.partial(aliases.repeat_write, *pair)
                examples = [torch.empty(x.shape, dtype=x.dtype, device="meta") for x in pair]
                traced = trace(lambda *x, repeat=repeat: [repeat(*x)], examples)
                (self._current[other],), _ = lowerer.lower(traced, [weight, self._current[other]])

        self.slots = update.emit(fed, update.momenta(settings), self._current, gradients, assign)
        return metrics
