"""Puts a step's graph together from its captures, and keeps the graphs that are built."""

import threading
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

import ged
from ged.torch import deployment
from ged.torch.batches import Batch
from ged.torch.builder import Builder, Value
from ged.torch.cache import GraphCache
from ged.torch.capture import Capture, StepFunction, capture
from ged.torch.errors import UnsupportedError
from ged.torch.gears import Group, grouped, merge
from ged.torch.lowering import Lowerer
from ged.torch.optimizers import Update, clip_norm
from ged.torch.ranks import Collectives
from ged.torch.schedule import Settings
from ged.torch.state import Entry, ModelState
from ged.torch.variables import EVALUATION_RANDOM, RANDOM, Variables
from ged.v1 import graph_pb2

_tracing = threading.RLock()  # PyTorch's tracer is global, and a group's ranks may be threads.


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


def variable_name(entry: Entry) -> str:
    return f"model/{entry.name}"


def signatures(batches: Group) -> tuple[Hashable, ...]:
    return tuple(batch.signature for batch in batches)


def _combine(values: list[Value]) -> Value:
    """One step's result from those of its batches: scalars' mean, and other tensors end to end."""
    first = values[0]
    if len(values) == 1:
        return first
    if first.rank:
        return first.graph.concat(values, 0)
    dtype = torch.promote_types(first.dtype, torch.float32)
    return first.graph.concat([value.to(dtype).flatten() for value in values], 0).total() / len(
        values
    )


class _Assembly:
    """The graph of one step. Its queue holds the batches' tensors and then the settings."""

    def __init__(self, state: ModelState, variables: Variables, recipe: Recipe) -> None:
        self._state, self._variables, self._recipe = state, variables, recipe
        self._graph = Builder()
        self._group = (
            Collectives(self._graph, variables, recipe.ranks) if recipe.ranks > 1 else None
        )
        self._initial = [self._declare(variable_name(e), e.tensor) for e in state.entries]
        self._current = dict(enumerate(self._initial))
        self._captured: dict[str, tuple[Value, Value]] = {}  # As the step starts, and now.
        self._gradients: dict[int, Value] = {}
        self._results: dict[str, list[Value]] = {}
        self.attributes: dict[str, torch.Tensor] = {}  # The model's plain tensors that are read.
        self.slots: dict[str, torch.Tensor] = {}

    def _declare(self, name: str, like: torch.Tensor) -> Value:
        return self._variables.declare(self._graph, name, like)

    def assemble(
        self, batches: Group, settings: Settings, captures: dict[Hashable, Capture]
    ) -> graph_pb2.Graph:
        """`captures` holds those made so far, by a batch's signature."""
        graph, recipe = self._graph, self._recipe
        types = [(x.dtype, x.shape) for batch in batches for x in batch.tensors()]
        rows = (len(settings), len(settings[0]))
        *fed, fed_settings = graph.get_next(self._variables.prefix, [*types, (torch.float64, rows)])
        next_key = torch.tensor([0, 1])
        key = self._declare(RANDOM if recipe.update else EVALUATION_RANDOM, next_key)
        lowerer = Lowerer(graph, self._group.own_key(key) if self._group else key)
        for batch in batches:
            if batch.signature not in captures:
                captures[batch.signature] = capture(
                    self._state, recipe.step, batch, recipe.autocast, recipe.update is not None
                )
            self._add_batch(lowerer, captures[batch.signature], fed[: len(batch.arrays)])
            del fed[: len(batch.arrays)]
        graph.scope = "optimizer"
        outputs = {name: _combine(values) for name, values in self._results.items()}
        if self._group:
            fed_settings = self._agree(self._group, fed_settings)
        if recipe.update:
            outputs |= self._update(recipe.update, fed_settings, settings)
        graph.scope = "state"
        graph.assign(key, key + graph.constant(next_key))
        for pair in (
            *zip(self._initial, self._current.values(), strict=True),
            *self._captured.values(),
        ):
            graph.assign(*pair)
        return graph.finish(outputs)

    def _add_batch(self, lowerer: Lowerer, captured: Capture, batch: list[Value]) -> None:
        entries, traced = self._state.entries, captured.trace
        outside = [self._variables.capture(tensor) for tensor in traced.captured]
        for name, tensor in zip(outside, traced.captured, strict=True):
            variable = self._declare(name, tensor)
            self._captured.setdefault(name, (variable, variable))
        inputs = [*self._current.values(), *batch, *(self._captured[name][1] for name in outside)]
        outputs, written = lowerer.lower(traced, inputs)
        for name in captured.names:
            value = outputs.pop(0)
            self._results.setdefault(name, []).append(
                value.reshape(()) if name == "loss" else value
            )
        for position, name in enumerate(outside, len(entries) + len(batch)):
            if position in written:
                self._variables.note_changing(name)
            self._captured[name] = (
                self._captured[name][0],
                written.get(position, inputs[position]),
            )
        live = set(traced.live_nodes())
        for position, (entry, node) in enumerate(zip(entries, traced.placeholders, strict=False)):
            if not entry.is_registered:
                if node not in live:
                    continue
                self.attributes[variable_name(entry)] = entry.tensor
            if new := outputs[len(entries) + position] or written.get(position):
                self._current[position] = new.to(entry.tensor.dtype)
            if gradient := outputs[position]:
                total = self._gradients.get(position)
                self._gradients[position] = total + gradient if total else gradient

    def _agree(self, group: Collectives, settings: Value) -> Value:
        """All ranks take the gradients' mean, and rank 0's buffers and settings."""
        settings = group.from_first(settings)
        for position, entry in enumerate(self._state.entries):
            if entry.is_registered and self._current[position] is not self._initial[position]:
                self._current[position] = group.from_first(self._current[position])
        # Collectives keep their order, and the last layer's gradient is the first to be ready.
        for position in reversed(self._gradients):
            self._gradients[position] = group.mean(self._gradients[position])
        return settings

    def _update(self, update: Update, fed: Value, settings: Settings) -> dict[str, Value]:
        recipe, members = self._recipe, update.members()
        gradients = {p: g / recipe.accumulate for p, g in self._gradients.items() if p in members}
        if not gradients:
            raise UnsupportedError("the loss depends on none of the optimiser's parameters")
        metrics = {}
        if (limit := recipe.max_grad_value) is not None:
            gradients = {p: g.map("Max", -limit).map("Min", limit) for p, g in gradients.items()}
        if recipe.max_grad_norm is not None:
            metrics["grad_norm"] = clip_norm(gradients, recipe.max_grad_norm)
        weights, self.slots = update.emit(fed, update.momenta(settings), self._current, gradients)
        self._current.update(weights)
        return metrics


class Programs:
    """The graphs of one trainer, each built when it is first needed."""

    def __init__(
        self,
        session: ged.Session,
        state: ModelState,
        variables: Variables,
        gears: Sequence[Batch],
        options: dict[str, Any],
    ) -> None:
        self._session, self._state, self._variables = session, state, variables
        self._gears, self._options = gears, options
        self._cache: GraphCache[ged.Graph] = GraphCache()
        self.queue = variables.prefix

    def served_with(self, batches: Group) -> list[Group]:
        """The kinds of step that the graph for these batches runs: the gears, or just theirs."""
        groups = grouped(self._gears, len(batches))
        return groups if signatures(batches) in map(signatures, groups) else [batches]

    def find(self, recipe: Recipe, batches: Group, settings: Settings) -> ged.Graph:
        """The graph for these batches, with its variables ready."""
        update, groups = recipe.update, self.served_with(batches)
        structure = (update.structure(), update.momenta(settings)) if update else None

        def lookup() -> ged.Graph:
            key = (recipe, signatures(groups[0]), structure, self._state.flags())
            return self._cache.get(key, lambda: self._build(recipe, groups, settings))

        if update:
            graph = lookup()
        else:
            with self._state.evaluating():
                graph = lookup()
        self._variables.refresh_captured()
        return graph

    def _build(self, recipe: Recipe, groups: list[Group], settings: Settings) -> ged.Graph:
        captures: dict[Hashable, Capture] = {}
        graphs, stored = [], self._variables.stored
        for batches in groups:
            assembly = _Assembly(self._state, self._variables, recipe)
            with _tracing:
                graphs.append(assembly.assemble(batches, settings, captures))
            self._variables.write({k: x for k, x in assembly.attributes.items() if k not in stored})
            self._variables.write(
                {k: torch.zeros_like(x) for k, x in assembly.slots.items() if k not in stored}
            )
        message, gear_options = merge(graphs)
        options = self._options | gear_options
        if not recipe.update:  # These name nodes of the training step.
            options.pop("fp_point", None)
            options.pop("bp_point", None)
        is_example = groups[0][-1].signature == self._gears[0].signature
        strict = is_example and recipe.update is not None
        return deployment.build(self._session, message, groups, options, strict)

    def close(self) -> None:
        self._cache.close()
