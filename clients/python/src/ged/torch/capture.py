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
from ged.torch.repetition import Numbering, evolves, lengthen_logs
from ged.torch.snapshot import Change, Snapshot
from ged.torch.state import Entry, ModelState
from ged.torch.tensors import memory_of
from ged.torch.tracing import Trace, new_input, trace
from ged.torch.watcher import Watcher

StepFunction = Callable[[Any, Any], Any]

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
        if not isinstance(value, torch.Tensor | int | float):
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


def _prepare(entry: Entry, fake: torch.Tensor, training: bool) -> None:
    vars(fake).update(vars(entry.tensor))
    if not (entry.tensor.requires_grad and entry.tensor.is_leaf):
        return
    if training and entry.tensor._post_accumulate_grad_hooks:
        raise UnsupportedError(f"{entry.name} has a hook that runs after its gradient is summed")
    fake.requires_grad_()
    for hook in (entry.tensor._backward_hooks or {}).values():
        fake.register_hook(hook)  # type: ignore[no-untyped-call]


def _settings_of(fake: torch.Tensor) -> dict[str, Any]:
    return {"requires_grad": fake.requires_grad, **vars(fake)}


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
        for entry, fake in zip(entries, fakes, strict=True):
            _prepare(entry, fake, step.training)
        before = list(map(_settings_of, fakes))
        # The backward pass is within the swap, since activation checkpoints run modules again.
        with step.state.swapped(fakes), _traceable(step.state):
            self._run()
            self._take_rebound_entries()
        self._check_arrays()
        for entry, fake, old in zip(entries, fakes, before, strict=True):
            if len(fake._backward_hooks or ()) > len(entry.tensor._backward_hooks or ()):
                raise step.refusal(
                    "register_hook",
                    f"adds a hook to {entry.name} in each call; register it once, outside the step",
                )
            for key, value in _settings_of(fake).items():
                if old.get(key, holders.MISSING) is not value:
                    setattr(entry.tensor, key, value)  # For the snapshot to see, and to undo.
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

    def _run(self) -> None:
        step, watcher = self._step, self.watcher
        batch, autocast = step.batch.tree(self._batch), step.autocast
        with torch.set_grad_enabled(step.training), watcher.watching(), step.use.observing():
            with torch.autocast("cpu", autocast, enabled=autocast is not None):
                results = _split_result(step.function(step.state.model, batch))
            self.outputs += [(Output("result", name), x.detach()) for name, x in results.items()]
            if step.training:
                self._backward(results["loss"])

    def _backward(self, loss: torch.Tensor) -> None:
        if not loss.requires_grad:
            raise UnsupportedError("the loss depends on no parameter that requires a gradient")
        with contextlib.ExitStack() as stack:  # No fake gradient may stay on a real tensor.
            for tensor in self.watcher.reals:
                if tensor.requires_grad and tensor.is_leaf:
                    stack.callback(setattr, tensor, "grad", tensor.grad)
                    tensor.grad = None
            loss.backward()  # type: ignore[no-untyped-call]
            for entry, fake in zip(self._step.state.entries, self.watcher.fakes, strict=False):
                # The real one has a gradient if the step used a reference that was taken earlier.
                tensors = (fake, entry.tensor) if entry.tensor.is_leaf else ()
                parts = [x.grad for x in tensors if x.grad is not None]
                if len(parts) > 1 and entry.tensor._backward_hooks:
                    raise UnsupportedError(
                        f"{entry.name} has a hook, and the step also uses a reference to it that"
                        " was taken earlier; read it from the model within the step"
                    )
                if parts:
                    output = Output("gradient", id(entry.tensor))
                    self.outputs.append((output, sum(parts[1:], parts[0])))

    def _take_rebound_entries(self) -> None:
        for position, entry in enumerate(self._step.state.entries):
            first, *others = (holder.get(key) for holder, key in entry.places)
            fits = isinstance(first, torch.Tensor) and first.shape == entry.tensor.shape
            if not fits or any(other is not first for other in others):
                raise self._step.refusal(
                    entry.name, f"changes the shape of {entry.name}, or unties it"
                )
            if first is not self.watcher.fakes[position]:
                self._values[position] = self.watcher.fake_of(first)  # type: ignore[arg-type]

    def _take_rebound_outside(self, changes: list[Change]) -> list[Change]:
        """A tensor that the step reads and then replaces is carried. Gives the other changes."""
        replaced: dict[int, list[Change]] = {}
        for change in changes:
            position = self.watcher.positions.get(id(change.old), -1)
            if position >= len(self._step.state.entries) and _fits(change.new, change.old):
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
        """A tensor that the step makes of a NumPy array is a constant, so a write would be lost."""
        for tensor, line in self.watcher.written_arrays:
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
    ) -> None:
        self.state, self.function, self.batch = state, function, batch
        self.autocast, self.training = autocast, training
        self.use = CodeUse()
        self.snapshot = Snapshot(state.model, function, self.use)
        self.calls: list[_Call] = []

    def refusal(self, path: str, what: str, line: str | None = None) -> UnsupportedError:
        """`line` defaults to one that names the object at `path`, or else to the step's first."""
        code = getattr(self.function, "__code__", None)
        start = f"{code.co_filename}:{code.co_firstlineno}" if code else repr(self.function)
        return UnsupportedError(f"{line or self.use.line_of(path) or start}: the step {what}")

    def run(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        first = self._call(inputs, self.snapshot)
        if not first.changes and not self.use.asks_system:
            return [tensor for _, tensor in first.outputs]
        outputs = [tensor.clone() for _, tensor in first.outputs]
        lengthen_logs(first.changes)
        later = Snapshot(self.state.model, self.function, self.use)
        try:
            second = self._call(list(map(new_input, self.examples())), later)
        finally:
            later.close()
        for change in second.changes:
            if evolves(change, self.use):
                raise self.refusal(
                    change.path,
                    f"carries {change.path} from step to step in Python; make it a tensor that"
                    " the step changes in place",
                )
        return outputs + [tensor for _, tensor in second.outputs]

    def examples(self) -> list[torch.Tensor]:
        with _disable_current_modes():
            tensors = [*(entry.tensor for entry in self.state.entries), *self.batch.tensors()]
            return [torch.empty(x.shape, dtype=x.dtype, device="meta") for x in tensors]

    def _call(self, inputs: Sequence[torch.Tensor], snapshot: Snapshot) -> _Call:
        before = _generator_state()
        self.calls.append(call := _Call(self, inputs, snapshot))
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

    def check_repeats(self, traced: Trace) -> None:
        """Raises unless the trace's two calls give the same from the same."""
        first, second = self.calls
        nodes, count = traced.placeholders, len(first.inputs())
        inputs = dict(zip(nodes, first.inputs() + second.inputs(), strict=True))
        numbering, constants = Numbering(traced), first.constants()
        lasting = {node: inputs[node] for node in nodes[:count] if inputs[node] in constants}
        results, outputs = [], iter(traced.outputs)
        for call, own in ((first, nodes[:count]), (second, nodes[count:])):
            names = {node: inputs[node] for node in own}
            numbers = numbering.of(lasting | names, call.watcher.draws)
            updates = {nodes[i]: numbers[new] for i, new in traced.updates.items()}
            results.append(
                (
                    [(output, numbers[next(outputs)]) for output, _ in call.outputs],
                    {names[node]: number for node, number in updates.items() if node in names},
                )
            )
        if results[0] != results[1]:
            changes = sorted(first.changes, key=lambda c: (c.holder.is_private, not c.may_be_read))
            paths = list(dict.fromkeys(change.path for change in changes)) or [""]
            cause = f"carries {', '.join(paths[:3])} in Python" if changes else "asks the system"
            raise self.refusal(
                paths[0],
                f"{cause}, so its second call would differ from its first; keep such state in a"
                " tensor, or run the step once in PyTorch beforehand",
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
) -> Capture:
    """Leaves the script's objects and PyTorch's generator as they were."""
    step = _Step(state, function, batch, autocast, training)
    snapshot = step.snapshot
    try:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(_SEED)
            traced = trace(step.run, step.examples())
    finally:
        snapshot.close()
        snapshot.restore(lambda value: isinstance(value, FakeTensor))
    first, *later = step.calls
    if later:
        step.check_repeats(traced)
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
    )
