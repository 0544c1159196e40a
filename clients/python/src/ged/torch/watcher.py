"""Intercepts each op that the user's step calls while it is traced, before the tracer sees it.

A step may use real tensors of the script, such as a global. `Watcher` gives the tracer a fake in
the place of each, so tracing never changes them. It also records in-place writes, assertions and
random draws, each with its line, for `capture` to reproduce or refuse.
"""

import contextlib
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from types import FrameType
from typing import Any
from unittest import mock

import torch
from torch._compile import _disable_dynamo
from torch._subclasses.fake_tensor import DataDependentOutputException, FakeTensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot, set_proxy_slot
from torch.utils import _pytree as pytree
from torch.utils import checkpoint
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from ged.torch import aliases
from ged.torch.code_use import unobserved
from ged.torch.errors import UnsupportedError
from ged.torch.op_cache import MISS
from ged.torch.tracing import (
    ASSERTIONS,
    DATA_DEPENDENT,
    Origin,
    assertion_text,
    mark_new_nodes,
    new_input,
    user_line,
)

_LITERALS = (torch.ops.aten.lift_fresh.default, torch.ops.aten.lift_fresh_copy.default)
_LISTS = (list, tuple)
_DEVICE = torch.ops.prim.device.default
_UNROLLED = frozenset(
    {"add", "sub", "mul", "div", "lerp", "copy", "zero", "neg", "abs", "sqrt", "sign"}
    | {"clamp_min", "clamp_max", "exp", "log", "reciprocal"}
)
_RECOMPUTERS = ("backward", "recompute_fn")  # Of a reentrant checkpoint, and of the other kind.
_DATA: Any = vars(torch._C.TensorBase)["data"]
_GRAD: Any = vars(torch._C.TensorBase)["grad"]
# These methods read a tensor's memory without an op. `torch.tensor([x])` calls the second kind.
_EXPORTS = ("tolist", "numpy", "__dlpack__")
_CONVERSIONS = ("__float__", "__int__", "__index__", "__bool__")


def _written(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Iterator[torch.Tensor]:
    for index, parameter in enumerate(func._schema.arguments):
        if parameter.alias_info and parameter.alias_info.is_write:
            value = args[index] if index < len(args) else kwargs.get(parameter.name)
            yield from (x for x in pytree.tree_leaves(value) if isinstance(x, torch.Tensor))


def _call(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """An op on lists of tensors, such as `_foreach_lerp_`, becomes one op for each."""
    name = func._opname.removeprefix("_foreach_")
    if name == func._opname or name.rstrip("_") not in _UNROLLED:
        # The tracer would ask its cache too, after another pass through the dispatcher.
        cache = getattr(getattr(get_proxy_mode(), "tracer", None), "ged_cache", None)
        result = cache.repeat(func, args, kwargs) if cache else MISS
        return func(*args, **kwargs) if result is MISS else result
    results = [
        getattr(torch.ops.aten, name)(*(x[i] if isinstance(x, list) else x for x in args), **kwargs)
        for i in range(len(args[0]))
    ]
    return None if name.endswith("_") else results


def _frames() -> Iterator[tuple[FrameType, int]]:
    """From the innermost outwards. Finding a line is slow, so callers stop when they can."""
    return traceback.walk_stack(sys._getframe(1))


def _is_recomputing(frames: Iterable[tuple[FrameType, int]]) -> bool:
    """Whether an op within the backward pass is one that an activation checkpoint runs again.

    A reentrant checkpoint goes on to start a backward pass of its own, so the innermost decides.
    """
    for frame, _ in frames:
        if frame.f_code is torch.autograd.graph._engine_run_backward.__code__:
            return False
        if frame.f_globals is vars(checkpoint) and frame.f_code.co_name in _RECOMPUTERS:
            return True
    return False


class Watcher(TorchDispatchMode):
    """Gives each op its origin, and a fake in the place of each of the script's own tensors.

    Attributes:
        reals: The script's tensors: those given, and then the others as ops first read them.
        fakes: The input that stands for each.
        written: By position, the line that first wrote in place to each that was written.
        written_batch: The same for the batch's tensors.
        written_arrays: Each tensor over a NumPy array's memory that was written, with the line.
        reassigned: By position, the line that assigned to `data`.
        checks: Each assertion's condition and text.
        draws: By its draw, the line of each random op.
        generators: By its `_cdata`, the line of an op that was given each torch.Generator.
        value_read: The first refusal to give a tensor's values, which the step may have caught.
        read_gradients: The ids of the tensors whose `grad` was read.
    """

    def __init__(
        self,
        scopes: Mapping[int, str],
        reals: Sequence[torch.Tensor],
        fakes: Sequence[torch.Tensor],
        batch: Sequence[torch.Tensor],
    ) -> None:
        """`scopes` names modules by their ids."""
        super().__init__()  # type: ignore[no-untyped-call]
        self.reals, self.fakes = list(reals), list(fakes)
        self.written: dict[int, str] = {}
        self.written_batch: dict[int, str] = {}
        self.written_arrays: list[tuple[torch.Tensor, str]] = []
        self.reassigned: dict[int, str] = {}
        self.checks: list[tuple[torch.Tensor, str]] = []
        self.draws: dict[int, str] = {}
        self.generators: dict[int, str] = {}
        self.value_read: Exception | None = None
        self.read_gradients: set[int] = set()
        self._gradients: list[tuple[torch.Tensor, torch.Tensor | None]] = []  # As they were.
        self.positions = {id(real): position for position, real in enumerate(reals)}
        self.owners = {aliases.storage_key(fake): position for position, fake in enumerate(fakes)}
        self.overlaps = aliases.overlapping(reals)
        self._batch = {aliases.storage_key(fake): position for position, fake in enumerate(batch)}
        self._arrays: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}  # The real, and its fake.
        self._scopes = scopes
        self._forward: dict[int, Origin] = {}

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Also takes over the methods of a tensor that no op stands for."""
        mode = get_proxy_mode()

        def set_data(tensor: torch.Tensor, value: torch.Tensor) -> None:
            if get_proxy_mode() is mode:  # Not in other threads.
                self._set_data(tensor, value)
            else:
                _DATA.__set__(tensor, value)

        def get_grad(tensor: torch.Tensor) -> Any:
            self.read_gradients.add(id(tensor))
            return _GRAD.__get__(tensor)

        def refusing(name: str) -> Any:
            original = getattr(torch.Tensor, name)

            def method(tensor: torch.Tensor, **options: Any) -> Any:
                is_op = name in _CONVERSIONS and isinstance(tensor, FakeTensor)
                if not is_op and get_proxy_mode() is mode:
                    error = DataDependentOutputException(name)  # type: ignore[arg-type]
                    if name != "__index__":  # PyTorch tries that to choose an overload.
                        self.value_read = self.value_read or error
                    raise error
                return original(tensor, **options)

            return method

        def deep_copy(tensor: torch.Tensor, memo: dict[int, Any]) -> Any:
            if get_proxy_mode() is not mode or isinstance(tensor, FakeTensor):
                return copy_memory(tensor, memo)
            return tensor.detach().clone().requires_grad_(tensor.requires_grad)

        copy_memory: Any = torch.Tensor.__deepcopy__
        patches: dict[str, Any] = {name: refusing(name) for name in _EXPORTS + _CONVERSIONS}
        patches["data"] = property(_DATA.__get__, set_data)
        patches["grad"] = property(get_grad, _GRAD.__set__, _GRAD.__delete__)
        patches["__deepcopy__"] = deep_copy
        with mock.patch.multiple(torch.Tensor, **patches), self:
            yield

    def restore_gradients(self) -> None:
        """No fake gradient may stay on a tensor outside the model."""
        for tensor, gradient in self._gradients:
            tensor.grad = gradient

    def fake_of(self, tensor: torch.Tensor) -> torch.Tensor:
        if isinstance(tensor, FakeTensor):
            return tensor
        if id(tensor) not in self.positions:
            self._add(tensor)
        return self.fakes[self.positions[id(tensor)]]

    def _add(self, real: torch.Tensor) -> None:
        if real.layout is not torch.strided:
            raise UnsupportedError(f"{user_line(_frames())}: sparse tensors are not supported")
        position, fake = len(self.reals), new_input(real)
        others = [i for i, other in enumerate(self.reals) if aliases.overlap(real, other)]
        self.positions[id(real)] = self.owners[aliases.storage_key(fake)] = position
        if real.is_leaf:
            self._gradients.append((real, _GRAD.__get__(real)))
        self.reals.append(real)
        self.fakes.append(fake)
        for other in others:
            self.overlaps.setdefault(other, []).append(position)
            self.overlaps.setdefault(position, []).append(other)
            if other in self.written:
                self._repeat_write(other, position)

    def _repeat_write(self, source: int, target: int) -> None:
        written, old = self.fakes[source].detach(), self.fakes[target].detach()
        old.copy_(aliases.repeat_write(self.reals[source], self.reals[target], written, old))
        self.written.setdefault(target, self.written[source])

    def _set_data(self, tensor: torch.Tensor, value: torch.Tensor) -> None:
        """The tensor keeps its place in autograd, and older views keep its old values."""
        new, tracer = value.detach(), get_proxy_mode().tracer  # type: ignore[union-attr]
        if not isinstance(tensor, FakeTensor):
            tensor.detach()  # As any op does, this gives it a fake.
            tensor = self.fake_of(tensor)
        for position, fake in enumerate(self.fakes):
            if fake is tensor:
                self.reassigned[position] = user_line(_frames())
        _DATA.__set__(tensor, new)
        set_proxy_slot(tensor, tracer, get_proxy_slot(new, tracer))

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """The wrapper that hides a mode from Dynamo goes on `_dispatch`, where it costs less."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is _DEVICE and type(args[0]) is FakeTensor:  # Autograd asks it for every op.
            return args[0].device
        try:
            return unobserved(self._dispatch, func, args, kwargs or {})
        except DATA_DEPENDENT as error:
            self.value_read = self.value_read or error
            raise

    @_disable_dynamo
    def _dispatch(self, func: Any, args: Any, kwargs: Any) -> Any:
        if func.namespace == "prim":
            return func(*args, **kwargs)
        given = (*args, *kwargs.values())  # An op's arguments nest no deeper than one list.
        leaves = [x for each in given for x in (each if isinstance(each, _LISTS) else (each,))]
        has_real = any(
            isinstance(x, torch.Tensor) and not isinstance(x, FakeTensor) for x in leaves
        )
        if has_real and func not in _LITERALS:
            args, kwargs = pytree.tree_map_only(torch.Tensor, self.fake_of, (args, kwargs))
        origin = self._origin()
        if func in ASSERTIONS:
            self.checks.append((args[0].bool().clone(), assertion_text(args, origin)))
            mark_new_nodes(origin)
            return None
        if torch.Tag.nondeterministic_seeded in func.tags:
            origin = replace(origin, draw=self._draw(leaves, origin))
        result = _call(func, args, kwargs)
        if has_real and func in _LITERALS and not args[0].untyped_storage().resizable():
            self._arrays[aliases.storage_key(result)] = args[0], result
        for target in _written(func, args, kwargs) if func._schema.is_mutable else ():
            self._note_write(aliases.storage_key(target), origin.source)
        mark_new_nodes(origin)
        return result

    def _note_write(self, storage: int, line: str) -> None:
        if storage in self._batch:
            self.written_batch.setdefault(self._batch[storage], line)
        elif storage in self._arrays:
            self.written_arrays.append((self._arrays[storage][0], line))
        elif (position := self.owners.get(storage)) is not None:
            self.written.setdefault(position, line)
            for other in self.overlaps.get(position, ()):
                self._repeat_write(position, other)

    def _draw(self, leaves: Sequence[Any], origin: Origin) -> int:
        """An activation checkpoint rewinds the generator, so its second run draws the same."""
        for leaf in leaves:
            if isinstance(leaf, torch.Generator):
                self.generators[leaf._cdata] = origin.source  # type: ignore[attr-defined]
        with _disable_current_modes():
            draw = int(torch.randint(2**62, ()))
        self.draws.setdefault(draw, origin.source)
        return draw

    def _origin(self) -> Origin:
        """A gradient's is that of its forward op."""
        gradient = torch._C._current_autograd_node()
        if gradient is not None and not _is_recomputing(_frames()):
            origin = self._forward.get(gradient._sequence_nr(), Origin())
            return Origin(f"{origin.scope}/grad", origin.source)
        forwards = (frame for frame, _ in _frames() if frame.f_code.co_name == "forward")
        owners = (id(frame.f_locals.get("self")) for frame in forwards)
        scope = next((self._scopes[owner] for owner in owners if owner in self._scopes), "")
        origin = Origin(scope, user_line(_frames()), recomputed=gradient is not None)
        self._forward.setdefault(torch._C._autograd._get_sequence_nr() - 1, origin)
        return origin
