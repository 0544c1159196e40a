"""Traces the user's step function: the forward pass, the loss, its metrics and its gradients.

`capture` calls the function on fake tensors, which have shapes and no values, and gives a graph of
ATen ops. That graph then runs in place of the function for every later step, so all that the
function reads or changes must be accounted for. Tensors become inputs and outputs of the graph.
Python objects are watched for changes (`snapshot`). If the step changes one itself, it is called
again, and must compute the same (`repetition`). Anything else is refused, with its line.
"""

import contextlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensor
from torch.distributions import constraints
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils._python_dispatch import _disable_current_modes

from ged.torch import aliases, holders
from ged.torch.batches import Batch
from ged.torch.code_use import CodeUse
from ged.torch.errors import UnsupportedError
from ged.torch.guard import Guard
from ged.torch.plain_numbers import as_plain_numbers
from ged.torch.repetition import (
    Numbering,
    cached_nodes,
    evolves,
    has_symbols,
    lengthen_logs,
    years_later,
)
from ged.torch.snapshot import Change, Snapshot, nested_values
from ged.torch.state import Entry, ModelState
from ged.torch.symbols import SYMBOLIC, Symbols
from ged.torch.tensors import memory_of
from ged.torch.tracing import Trace, new_input, trace
from ged.torch.watcher import Watcher

StepFunction = Callable[[Any, Any], Any]

_TABLE = 1 << 16  # The most elements of a constant tensor from which a cache is computed again.
_SEED = 0x6765645F73656564  # Of PyTorch's generator during a capture: one that no script sets.


class Output(NamedTuple):
    """What one of a trace's outputs is."""

    role: str  # "result", "gradient", "value" (a tensor's new one) or "check".
    subject: Any  # A result's name, the id of the script's tensor, or an assertion's text.


@dataclass
class Capture:
    """A trace from the model's entries, a batch's tensors and `outside`. It reads no others."""

    trace: Trace
    outputs: list[Output]  # The first is the loss.
    outside: list[tuple[str, torch.Tensor]]  # The other tensors that it reads, with their paths.
    written_batch: dict[int, str]  # By position in the batch, a line that writes to the tensor.
    guard: Guard
    with_gradients: list[tuple[str, torch.Tensor]]  # Those of `outside` whose `grad` it fills.
    fills_cache: bool = False  # Whether a call leaves a value in Python that the next one reads.


def _split_result(result: Any) -> dict[str, Any]:
    """The step's result by name, with the loss first."""
    if isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping):
        result = {**result[1], "loss": result[0]}
    results = {"loss": None, **result} if isinstance(result, Mapping) else {"loss": result}
    loss = results["loss"]
    if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
        got = f"shape {list(loss.shape)}" if isinstance(loss, torch.Tensor) else type(loss).__name__
        raise UnsupportedError(
            "the step must return a scalar loss, (loss, metrics) or a mapping with a"
            f' "loss"; its loss is of {got}'
        )
    for name, value in results.items():
        if not isinstance(value, (torch.Tensor, int, float, *SYMBOLIC)):
            raise UnsupportedError(f'the metric "{name}" is a {type(value).__name__}, not a tensor')
    return {str(name): torch.as_tensor(value) for name, value in results.items()}


def _average_cumulatively(module: Any, hooks: contextlib.ExitStack) -> None:
    """Batch norm without a momentum turns its count into a Python number. This does not."""
    before: dict[str, torch.Tensor] = {}

    def start(*_: Any) -> None:
        module.momentum = 1.0
        for name in ("running_mean", "running_var"):
            before[name] = getattr(module, name)
            setattr(module, name, torch.zeros_like(before[name]))

    def blend(*_: Any) -> None:
        module.momentum = None
        for name, old in before.items():
            setattr(module, name, old + (getattr(module, name) - old) / module.num_batches_tracked)

    hooks.enter_context(module.register_forward_pre_hook(start))
    hooks.enter_context(module.register_forward_hook(blend))


def _assert_valid(valid: torch.Tensor) -> Any:
    """A distribution's check of its arguments, which would read values, becomes an assertion."""
    if get_proxy_mode() is None:  # Another thread's.
        return valid.all()
    torch._assert_async(valid.all(), "a distribution's parameter or value is out of its range")
    return True


def _is_simplex(_: Any, value: torch.Tensor) -> torch.Tensor:
    """PyTorch's limit of 1e-6 on the sum does not allow for another order of summation."""
    return (value >= 0).all(-1) & ((value.sum(-1) - 1).abs() < 1e-3)


@contextlib.contextmanager
def _traceable(state: ModelState) -> Iterator[None]:
    """Steers PyTorch's own modules off the paths that read values or call opaque kernels."""
    with contextlib.ExitStack() as stack:
        stack.callback(
            torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled()
        )
        torch.backends.mha.set_fastpath_enabled(False)
        stack.enter_context(torch.backends.mkldnn.flags(enabled=False, allow_tf32=None))
        stack.enter_context(
            mock.patch(
                "torch.nn.modules.transformer._detect_is_causal_mask",
                lambda mask, is_causal=None, size=None: is_causal is True,
            )
        )
        # In inference mode, composite ops reach the tracer whole, and lose their checks there.
        stack.enter_context(
            mock.patch.object(torch._C, "_InferenceMode", lambda on: torch.set_grad_enabled(not on))
        )
        stack.enter_context(mock.patch.object(torch, "_is_all_true", _assert_valid))
        stack.enter_context(mock.patch.object(type(constraints.simplex), "check", _is_simplex))
        for module in state.modules.values():
            is_norm = isinstance(module, nn.modules.batchnorm._BatchNorm)
            if (
                is_norm
                and module.momentum is None
                and module.training
                and module.track_running_stats
            ):
                _average_cumulatively(module, stack)
        yield


def _stand_in(entry: Entry, fake: torch.Tensor, training: bool) -> torch.Tensor:
    """What the model holds during a call.

    That is its own tensor, which the optimiser and the script's sets and dicts know by identity.
    The watcher gives each op the fake. Only a meta tensor is replaced, for its device's sake.
    """
    tensor = entry.tensor
    is_trained = tensor.requires_grad and tensor.is_leaf
    if training and is_trained and tensor._post_accumulate_grad_hooks:
        raise UnsupportedError(f"{entry.name} has a hook that runs after its gradient is summed")
    if not tensor.is_meta:
        return tensor
    vars(fake).update(vars(tensor), _is_param=isinstance(tensor, nn.Parameter))
    for hook in (tensor._backward_hooks or {}).values():
        fake.requires_grad_().register_hook(hook)  # type: ignore[no-untyped-call]
    return fake.requires_grad_(is_trained)


@contextlib.contextmanager
def _zeroed_gradients(tensors: Sequence[torch.Tensor]) -> Iterator[None]:
    """A step starts as after `zero_grad`. The script then gets its own gradients back."""
    saved = [(tensor, tensor.grad) for tensor in tensors if tensor.is_leaf]
    try:
        for tensor, _ in saved:
            tensor.grad = None
        yield
    finally:
        for tensor, gradient in saved:
            tensor.grad = gradient


def _is_fake(value: Any) -> bool:
    return isinstance(value, (FakeTensor, *SYMBOLIC))


def _fits(new: Any, old: torch.Tensor) -> bool:
    return isinstance(new, FakeTensor) and (new.shape, new.dtype) == (old.shape, old.dtype)


class _Call:
    """One call of the step, on fakes."""

    def __init__(self, step: "_Step", inputs: Sequence[torch.Tensor], snapshot: Snapshot) -> None:
        self._step, self._snapshot = step, snapshot
        entries = step.state.entries
        fakes, self._batch = inputs[: len(entries)], inputs[len(entries) :]
        scopes = {id(module): name for name, module in step.state.modules.items()}
        self.watcher = Watcher(scopes, [entry.tensor for entry in entries], fakes, self._batch)
        self.outputs: list[tuple[Output, torch.Tensor]] = []
        self._values: dict[int, torch.Tensor] = {}  # What takes each tensor's place, by position.
        step.watchers.append(self.watcher)
        self._held = [_stand_in(e, x, step.training) for e, x in zip(entries, fakes, strict=True)]
        hooks = [len(tensor._backward_hooks or ()) for tensor in self._held]
        # The backward pass is within the swap, since activation checkpoints run modules again.
        with step.state.swapped(self._held), _traceable(step.state), _zeroed_gradients(self._held):
            self._run()
            self._take_rebound_entries()
        outside = self.watcher.reals[len(entries) :]
        self.with_gradients = [x for x in outside if x.is_leaf and _is_fake(x.grad)]
        self._check_arrays()
        for entry, tensor, count in zip(entries, self._held, hooks, strict=True):
            if len(tensor._backward_hooks or ()) > count:
                raise step.refusal(
                    "register_hook",
                    f"adds a hook to {entry.name} in each call; register it once, outside the step",
                )
        self.changes = self._take_rebound_outside(snapshot.changes())
        self._check_values()
        reals = self.watcher.reals
        self.outputs += [(Output("value", id(reals[p])), x) for p, x in self._values.items()]
        self.outputs += [(Output("check", text), x) for x, text in self.watcher.checks]

    def inputs(self) -> list[Hashable]:
        """What its placeholders stand for, in their order."""
        ids, count = list(map(id, self.watcher.reals)), len(self._step.state.entries)
        return [*ids[:count], *(("batch", i) for i in range(len(self._batch))), *ids[count:]]

    def constants(self) -> set[Hashable]:
        """Those of `inputs` that no step changes."""
        changed = self.watcher.written.keys() | self._values.keys()
        reals = enumerate(self.watcher.reals)
        return {id(x) for position, x in reals if position not in changed and not x.requires_grad}

    def lasting_gradients(self) -> list[torch.Tensor]:
        """The tensors outside the model whose `grad` the call reads, and leaves for the next."""
        watcher = self.watcher
        outside = watcher.reals[len(self._held) :]
        read = (x for x in outside if id(x) in watcher.read_gradients and x.is_leaf)
        return [x for x in read if x.grad is not None]

    def _run(self) -> None:
        step, watcher = self._step, self.watcher
        batch, autocast = step.batch.tree(self._batch), step.autocast
        plain = as_plain_numbers(step.use) if step.symbols else contextlib.nullcontext()
        with plain, torch.set_grad_enabled(step.training), watcher.watching(), step.use.observing():
            with torch.autocast("cpu", autocast, enabled=autocast is not None):
                results = _split_result(step.function(step.state.model, batch))
            self.outputs += [(Output("result", name), x.detach()) for name, x in results.items()]
            if step.training:
                self._backward(results["loss"])

    def _backward(self, loss: torch.Tensor) -> None:
        if not loss.requires_grad:
            raise UnsupportedError("the loss depends on no parameter that requires a gradient")
        loss.backward()  # type: ignore[no-untyped-call]
        for entry, tensor in zip(self._step.state.entries, self._held, strict=True):
            if tensor.is_leaf and tensor.grad is not None:
                gradient = self.watcher.fake_of(tensor.grad)
                self.outputs.append((Output("gradient", id(entry.tensor)), gradient))

    def _take_rebound_entries(self) -> None:
        for position, entry in enumerate(self._step.state.entries):
            first, *others = (holder.get(key) for holder, key in entry.places)
            fits = isinstance(first, torch.Tensor) and first.shape == entry.tensor.shape
            if not fits or any(other is not first for other in others):
                raise self._step.refusal(
                    entry.name, f"changes the shape of {entry.name}, or unties it"
                )
            if first is not self._held[position]:
                self._values[position] = self.watcher.fake_of(first)  # type: ignore[arg-type]

    def _take_rebound_outside(self, changes: list[Change]) -> list[Change]:
        """A tensor that the step replaces is carried. Gives the other changes.

        One that it has not read is left out if it is part of a gradient's graph, as a hook's
        features and a pruned weight are: each forward pass makes those anew.
        """
        replaced: dict[int, list[Change]] = {}
        for change in changes:
            _, _, old, new = change
            if id(old) not in self._snapshot.paths or not _fits(new, old):
                continue
            if not (old.requires_grad or new.requires_grad or isinstance(old, FakeTensor)):
                self.watcher.fake_of(old)
            if (position := self.watcher.positions.get(id(old), -1)) >= len(self._held):
                replaced.setdefault(position, []).append(change)
        carried = set()
        for position, (first, *others) in replaced.items():
            is_whole = self._snapshot.references[id(first.old)] == 1 + len(others)
            if not is_whole or any(other.new is not first.new for other in others):
                continue
            self._values[position] = first.new
            for change in (first, *others):
                holder = change.holder
                holder.kind.write(
                    holder.owner, holder.kind.read(holder.owner) | {change.key: change.old}
                )
                carried.add(id(change))
        return [change for change in changes if id(change) not in carried]

    def _check_arrays(self) -> None:
        """A NumPy array's values are constants, so they would miss a write to its memory."""
        watcher = self.watcher
        written = [(watcher.reals[position], line) for position, line in watcher.written.items()]
        written += [(x, "") for x in self._held if x.requires_grad and self._step.training]
        for tensor, line in watcher.written_arrays + written:
            if tensor.untyped_storage().resizable():  # NumPy has never seen its memory.
                continue
            memory = np.frombuffer(memory_of(tensor), np.uint8)
            for holder in self._snapshot.holders:
                if holder.kind is holders.ARRAY and np.may_share_memory(memory, holder.owner):
                    what = f"writes to the NumPy array {holder.path}; make that a tensor"
                    raise self._step.refusal(holder.path, what, line)

    def _check_values(self) -> None:
        """A variable has memory of its own, so a tensor cannot start or cease to share."""
        watcher = self.watcher
        for position in watcher.reassigned:
            self._values.setdefault(position, watcher.fakes[position])
        for position, value in self._values.items():
            real = watcher.reals[position]
            path = self._snapshot.paths.get(id(real), "a tensor")
            line = watcher.reassigned.get(position)
            owner = watcher.owners.get(aliases.storage_key(value), position)
            if value.shape != real.shape or (line and value.dtype != real.dtype):
                raise self._step.refusal(path, f"changes the shape or the type of {path}", line)
            if owner == position and aliases.storage_key(value) in watcher.owners:
                continue
            moves = owner in watcher.written or watcher.reals[owner].requires_grad
            is_shared = owner != position and (moves or real.requires_grad)
            if is_shared or position in watcher.overlaps:
                raise self._step.refusal(
                    path, f"changes which memory {path} shares with another tensor; use copy_", line
                )


class _Step:
    """The step as a function of flat tensors."""

    def __init__(
        self,
        state: ModelState,
        function: StepFunction,
        batch: Batch,
        autocast: torch.dtype | None,
        training: bool,
        symbols: Symbols | None,
    ) -> None:
        self.symbols = symbols
        self.state, self.function, self.batch = state, function, batch
        self.autocast, self.training = autocast, training
        self.later_batch: Batch | None = None  # For a second call, if that is to have another.
        self.use = CodeUse()
        self.snapshot = Snapshot(state.model, function, self.use)
        self.calls: list[_Call] = []
        self.watchers: list[Watcher] = []  # Also of a call that has failed.
        self.lasting: list[str] = []  # The gradients and caches that the first call has filled.

    def refusal(self, path: str, what: str, line: str | None = None) -> UnsupportedError:
        """`line` defaults to one that names the object at `path`, or else to the step's first."""
        code = getattr(self.function, "__code__", None)
        start = f"{code.co_filename}:{code.co_firstlineno}" if code else repr(self.function)
        return UnsupportedError(f"{line or self.use.line_of(path) or start}: the step {what}")

    def run(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        first = self._call(inputs, self.snapshot)
        self.lasting = [
            *(
                f"{self.snapshot.paths.get(id(x), 'tensor')}.grad"
                for x in first.lasting_gradients()
            ),
            *(getattr(x, "__name__", "a cache") for x in self.snapshot.caches_with(_is_fake)),
        ]
        if not (first.changes or self.use.asks_system or self.lasting):
            return [tensor for _, tensor in first.outputs]
        outputs = [tensor.clone() for _, tensor in first.outputs]
        lengthen_logs(first.changes)
        self.batch = self.later_batch or self.batch
        with years_later() if self.use.asks_system else contextlib.nullcontext():
            later = Snapshot(self.state.model, self.function, self.use)
            try:
                second = self._call(list(map(new_input, self.examples())), later)
            finally:
                later.close()
        for change in () if self.later_batch else second.changes:
            if evolves(change, self.use, self.snapshot):
                raise self.refusal(
                    change.path,
                    f"carries {change.path} from step to step in Python; make it a tensor that"
                    " the step changes in place",
                )
        return outputs + [tensor for _, tensor in second.outputs]

    def examples(self) -> list[torch.Tensor]:
        with _disable_current_modes():
            held = [torch.empty_like(entry.tensor, device="meta") for entry in self.state.entries]
            return held + [torch.empty(s, dtype=t, device="meta") for t, s in self.batch.types()]

    def _call(self, inputs: Sequence[torch.Tensor], snapshot: Snapshot) -> _Call:
        before = _generator_state()
        self.calls.append(call := _Call(self, inputs, snapshot))
        if call.watcher.value_read:
            raise call.watcher.value_read
        for line, what in self.use.unrepeatable:
            raise self.refusal("", what, line)
        kept = nested_values(change.new for change in call.changes if self.symbols)
        if self.symbols and (self.use.tests_numbers or any(type(x) in SYMBOLIC for x in kept)):
            raise self.refusal("", "keeps a symbolic extent, or may tell it from an integer")
        for change in call.changes:
            if change.holder.kind is holders.RANDOM:
                raise self.refusal(
                    change.path,
                    f"draws Python's or NumPy's random numbers ({change.path}), which it would do"
                    " only once; use torch.rand, or draw them with the batch",
                )
            if change.holder.kind is holders.ITERATOR and not change.holder.is_private:
                raise self.refusal(
                    change.path,
                    f"advances the iterator {change.path}, which it would do only once; put its"
                    " values in the batch",
                )
        watcher, seeded = call.watcher, self.use.seeded
        given = watcher.generators.items()
        lines = [
            seeded.get(k, line) for k, line in given if k in seeded or k not in snapshot.generators
        ]
        is_rewound = torch.initial_seed() != _SEED or _generator_state() == before
        if watcher.draws and (is_rewound or torch.default_generator._cdata in seeded):  # type: ignore[attr-defined]
            lines += [*seeded.values(), *watcher.draws.values()]
        if lines:
            raise self.refusal(
                "",
                "makes, seeds or rewinds a generator, but the device's numbers differ in each"
                " step; draw fixed noise outside the step",
                lines[0],
            )
        return call

    def trace(self) -> Trace:
        """Leaves the script's objects and PyTorch's generator as they were."""
        try:
            with torch.random.fork_rng([]):
                torch.default_generator.manual_seed(_SEED)
                return trace(self.run, self.examples(), self.symbols)
        finally:
            for watcher in reversed(self.watchers):
                watcher.restore_gradients()
            self.snapshot.close()
            self.snapshot.restore(_is_fake)

    def outcomes(self, traced: Trace, numbering: Numbering, by_value: bool = False) -> list[Any]:
        """For each call, the numbers of what it gives and writes."""
        first, nodes = self.calls[0], traced.placeholders
        inputs = dict(zip(nodes, (x for call in self.calls for x in call.inputs()), strict=True))
        count, constants = len(first.inputs()), first.constants()
        lasting = {node: inputs[node] for node in nodes[:count] if inputs[node] in constants}
        small = {id(x): x for x in first.watcher.reals if x.numel() <= _TABLE and not x.is_meta}
        values = {n: small[x] for n, x in inputs.items() if x in constants and x in small}
        results, outputs = [], iter(traced.outputs)
        for call, own in zip(self.calls, (nodes[:count], nodes[count:]), strict=False):
            names = {node: inputs[node] for node in own}
            draws = call.watcher.draws
            numbers = numbering.of(traced, lasting | names, draws, values if by_value else None)
            updates = {nodes[i]: numbers[new] for i, new in traced.updates.items()}
            results.append(
                (
                    [(output, numbers[next(outputs)]) for output, _ in call.outputs],
                    {names[node]: number for node, number in updates.items() if node in names},
                )
            )
        return results

    def carrying(self, effect: str) -> UnsupportedError:
        """The refusal of a step whose first call has left something that has that effect."""
        changes = self.calls[0].changes
        changes = sorted(changes, key=lambda c: (c.holder.is_private, not c.may_be_read))
        paths = list(dict.fromkeys([*self.lasting, *(change.path for change in changes)]))
        cause = f"carries {', '.join(paths[:3])} in Python" if paths else "asks the system"
        return self.refusal(
            paths[0] if paths else "",
            f"{cause}, so {effect}; keep such state in a tensor, or run the step once in PyTorch"
            " beforehand",
        )


def _generator_state() -> list[int]:
    with _disable_current_modes():
        return torch.get_rng_state().tolist()


def capture(
    state: ModelState,
    function: StepFunction,
    batch: Batch,
    autocast: torch.dtype | None,
    training: bool,
    symbols: Symbols | None = None,
) -> Capture:
    """Leaves the script's objects and PyTorch's generator as they were.

    `symbols` has the batch's symbolic extents, if any. The capture then holds under their guards.
    """
    step = _Step(state, function, batch, autocast, training, symbols)
    snapshot, traced = step.snapshot, step.trace()
    first, *later = step.calls
    cached = []
    if later:
        one, other = step.outcomes(traced, Numbering())
        if one != other:
            raise step.carrying("its second call would differ from its first")
        cached = cached_nodes(traced, len(first.outputs))
        if any(map(has_symbols, cached)):
            raise step.refusal("", "keeps a tensor that depends on a symbolic extent")
    read = [x.new for x in first.changes if x.may_be_read and not x.holder.is_private]
    count = len(first.inputs())
    traced.outputs = traced.outputs[: len(first.outputs)]
    traced.updates = {index: node for index, node in traced.updates.items() if index < count}
    outside = first.watcher.reals[len(state.entries) :]
    return Capture(
        traced,
        [output for output, _ in first.outputs],
        [(snapshot.paths.get(id(x), "tensor"), x) for x in outside],
        first.watcher.written_batch,
        Guard(snapshot),
        [(snapshot.paths.get(id(x), "a tensor"), x) for x in first.with_gradients],
        bool(cached and first.changes) or any(type(x) in (int, float) for x in read),
    )


def check_order(
    state: ModelState,
    function: StepFunction,
    batches: Sequence[Batch],
    autocast: torch.dtype | None,
    training: bool,
) -> None:
    """For a step that fills a cache: raises unless the smaller of two batches gives the same after
    the larger as by itself. Each capture starts from an empty cache, so that has to hold."""
    small, large = sorted(batches, key=lambda batch: sum(array.size for array in batch.arrays))
    numbering, outcomes = Numbering(), []
    for earlier in (small, large):
        step = _Step(state, function, earlier, autocast, training, None)
        step.later_batch = small
        try:
            outcomes.append(step.outcomes(step.trace(), numbering, by_value=True)[-1])
        except RuntimeError:  # The cache does not fit the batch, so there is no other result.
            return
    if outcomes[0] != outcomes[1]:
        raise step.carrying("its result depends on the shapes of earlier batches")
