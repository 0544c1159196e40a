"""Traces an op quickly if the same trace has met it before with the same types of arguments.

PyTorch's tracer and its fake tensors take about a millisecond for an op, and a model's layers
repeat the same few hundred. `OpCache` lets them trace the first of each kind, and notes the node
and the results' layouts that came of it. For a repeat it makes that node and such results itself,
so the trace is the same as without it. The user's code and autograd still run in full.

An op is left to PyTorch if it writes to an argument, reads a tensor whose value the tracer knows,
takes or gives anything unusual, or becomes other nodes than itself.
"""

import contextlib
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._dispatch.python import no_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental import proxy_tensor

from ged.torch.symbols import Symbols, example

MISS: Any = object()

_PLAIN = frozenset(
    {int, float, bool, str, type(None), torch.dtype, torch.device, torch.layout}
    | {torch.memory_format}
)
_META = torch.device("meta")
_make_subclass: Any = torch.Tensor._make_subclass
_Slot = proxy_tensor._ProxyTensor


class _UnusualError(Exception):
    """An op has an argument or a result that the cache does not describe."""


class _Result(NamedTuple):
    """How to make one of an op's results."""

    dtype: torch.dtype
    shape: torch.Size
    strides: tuple[int, ...]
    offset: Any  # Like the extents, it may be symbolic.
    viewed: int | None  # Of the op's tensors, the one whose storage it shares.
    attributes: dict[str, Any]  # Of its fake.


class _Entry(NamedTuple):
    name: str  # Of the node.
    container: type | None  # Of several results.
    results: list[_Result | None]


class _Call(NamedTuple):
    key: Hashable
    tensors: list[torch.Tensor]
    args: tuple[Any, ...]  # With nodes for tensors.
    kwargs: dict[str, Any]


def _storage(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage()._cdata  # type: ignore[no-any-return]


def _comparable(numbers: Sequence[Any]) -> tuple[Any, ...]:
    """Comparing symbolic numbers would add guards. Equal formulas have one node (`symbols`)."""
    return tuple([x if type(x) is int else x.node for x in numbers])


class OpCache:
    """Of one trace, whose tracer keeps it as `ged_cache`."""

    def __init__(self, tracer: Any, symbols: Symbols | None) -> None:
        self._tracer, self._symbols = tracer, symbols
        self._entries: dict[Hashable, _Entry | None] = {}  # None for one that cannot be repeated.

    def repeat(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Traces the op and gives its result, or else gives MISS."""
        call = self._describe(op, args, kwargs)
        entry = call and self._entries.get(call.key)
        return self._repeat(op, call, entry) if call and entry else MISS

    def trace(
        self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], slowly: Callable[[], Any]
    ) -> Any:
        """As `repeat`, but an op that is new is traced by `slowly`, and noted."""
        call = self._describe(op, args, kwargs)
        if call and (entry := self._entries.get(call.key)):
            return self._repeat(op, call, entry)
        last = next(reversed(self._tracer.graph.nodes), None)
        result = slowly()
        if call and last and call.key not in self._entries:
            self._entries[call.key] = None
            with contextlib.suppress(_UnusualError):
                self._entries[call.key] = self._note(op, call, last.next, result)
        return result

    def _describe(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> _Call | None:
        is_unguarded = self._symbols and self._symbols._suppress_guards_tls()
        key: list[Any] = [op, torch.get_default_dtype(), is_unguarded, *kwargs]
        tensors: list[torch.Tensor] = []
        try:
            positional = tuple([self._argument(x, key, tensors) for x in args])
            named = {name: self._argument(x, key, tensors) for name, x in kwargs.items()}
        except _UnusualError:
            return None
        return _Call(tuple(key), tensors, positional, named) if tensors else None

    def _argument(self, x: Any, key: list[Any], tensors: list[torch.Tensor]) -> Any:
        """What the node gets for x. Adds to `key` all of x that may matter."""
        kind = type(x)
        if kind is FakeTensor:
            slot = self._tracer.tensor_tracker.get(x)
            if slot is None or slot.constant is not None or x.constant is not None:
                raise _UnusualError
            key += (kind, x._fake_device, x.dtype, self._layout(x))
            tensors.append(x)
            return slot.proxy.node
        if kind in _PLAIN:
            key += (kind, x)
            return x
        if kind is torch.SymInt and not x.node.expr.is_number:
            key += (kind, x.node)
            return self._tracer.symnode_tracker.get(x).force().node
        if isinstance(x, list | tuple):
            key += (list, len(x))
            return [self._argument(each, key, tensors) for each in x]
        raise _UnusualError

    def _layout(self, x: torch.Tensor) -> Hashable:
        if x.layout is not torch.strided or x.is_conj() or x.is_neg() or x._is_zerotensor():
            raise _UnusualError
        numbers = (*x.shape, *x.stride(), x.storage_offset(), x.untyped_storage().nbytes())
        return _comparable(numbers) if self._symbols else numbers

    def _note(self, op: Any, call: _Call, node: fx.Node, result: Any) -> _Entry:
        """`node` is the first that the op has added to the graph."""
        container = type(result) if type(result) in (tuple, list) else None
        results = list(result) if container else [result]
        added = [node]
        while added[-1].next.op != "root":
            added.append(added[-1].next)
        targets = [op, *[operator.getitem] * (len(results) if container else 0)]
        if [each.target for each in added] != targets or op._schema.is_mutable:
            raise _UnusualError
        if (node.args, node.kwargs) != (call.args, call.kwargs):
            raise _UnusualError
        given = [_storage(x) for x in call.tensors]
        noted = [None if x is None else self._note_result(x, call, given) for x in results]
        made = [_storage(x) for x in results if x is not None and _storage(x) not in given]
        if len(set(made)) < len(made) or not any(noted):
            raise _UnusualError
        return _Entry(op.overloadpacket.__name__, container, noted)

    def _note_result(self, x: Any, call: _Call, given: list[int]) -> _Result:
        if type(x) is not FakeTensor or any(x is each for each in call.tensors):
            raise _UnusualError
        if x.constant is not None or x.requires_grad:
            raise _UnusualError
        self._layout(x)  # It refuses what is not plain.
        if given.count(_storage(x)) > 1:
            raise _UnusualError
        viewed = given.index(_storage(x)) if _storage(x) in given else None
        result = _Result(x.dtype, x.shape, x.stride(), x.storage_offset(), viewed, dict(vars(x)))
        # By value, since one size has many formulas.
        made = self._make([result], call.tensors)[0][0]
        if example(made.untyped_storage().nbytes()) != example(x.untyped_storage().nbytes()):
            raise _UnusualError
        return result

    def _make(self, results: Sequence[_Result | None], tensors: list[torch.Tensor]) -> list[Any]:
        """Two fakes of each result, on one storage. The node keeps the second as its example, since
        the step may change the first's shape in place, and autograd counts its references."""
        unguarded = self._symbols.suppress_guards() if self._symbols else contextlib.nullcontext()
        with torch._C._DisableTorchDispatch(), no_python_dispatcher(), unguarded:
            return [_twins(x, tensors) if x else (None, None) for x in results]

    def _repeat(self, op: Any, call: _Call, entry: _Entry) -> Any:
        tracer = self._tracer
        pairs = self._make(entry.results, call.tensors)
        nodes = [self._add_node(op, call.args, call.kwargs, entry.name)]
        if entry.container:
            nodes[0].meta["val"] = entry.container(twin for _, twin in pairs)
            places = range(len(pairs))
            nodes = [self._add_node(operator.getitem, (nodes[0], i), {}, "getitem") for i in places]
        for node, (fake, twin) in zip(nodes, pairs, strict=True):
            if fake is not None:
                node.meta["val"] = twin
                tracer.tensor_tracker[fake] = _Slot(fx.Proxy(node, tracer), None)
        return entry.container(fake for fake, _ in pairs) if entry.container else pairs[0][0]

    def _add_node(self, target: Any, args: Any, kwargs: Any, name: str) -> fx.Node:
        # Given with the node, the arguments would be searched at length for what they cannot hold.
        node: fx.Node = self._tracer.graph.create_node("call_function", target, name=name)
        node._update_args_kwargs(args, kwargs)
        return node


def _twins(result: _Result, tensors: list[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    if result.viewed is None:
        meta = torch.empty_strided(result.shape, result.strides, dtype=result.dtype, device=_META)
    else:
        storage: Any = tensors[result.viewed].untyped_storage()
        meta = torch.empty(0, dtype=result.dtype, device=_META)
        meta.set_(storage, result.offset, result.shape, result.strides)
    return _fake(meta, result.attributes), _fake(meta, result.attributes)


def _fake(meta: torch.Tensor, attributes: dict[str, Any]) -> torch.Tensor:
    device = attributes["_fake_device"]
    fake: torch.Tensor = _make_subclass(
        FakeTensor, meta, False, dispatch_device=True, device_for_backend_keys=device
    )
    torch._C._set_warn_deprecated_on_mutable_data_ptr(fake)
    vars(fake).update(attributes)
    return fake
