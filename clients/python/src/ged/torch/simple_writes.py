"""Turns a trace's in-place ops into pure ones, where no other tensor can see the write.

PyTorch's functionalisation handles every write, but traces the whole graph a second time. Most
models only write to a result that they have just made, as in `weights /= weights.sum()`. Later ops
read the write's own node, so such a write only needs the name of its pure op.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from ged.torch.symbols import same

_IRREGULAR = (torch.Tag.inplace_view, torch.Tag.nondeterministic_seeded)


def writes(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def _storages(node: fx.Node) -> list[int]:
    tensors = (x for x in pytree.tree_leaves(node.meta.get("val")) if isinstance(x, torch.Tensor))
    return [x.untyped_storage()._cdata for x in tensors if x.layout is torch.strided]


def _allocates(node: fx.Node) -> bool:
    """Whether its result is new, and so no input of the graph or view of one."""
    return isinstance(node.target, torch._ops.OpOverload) and not node.target.is_view


def _pure_op(op: Any) -> Any:
    """The op that gives what `op` writes to its first argument, or None."""
    if op.namespace != "aten" or not op._opname.endswith("_") or set(op.tags) & set(_IRREGULAR):
        return None
    pure = getattr(getattr(torch.ops.aten, op._opname[:-1], None), op._overloadname, None)
    if pure is None or pure._schema.is_mutable or pure.is_view:
        return None
    own, other = ([(x.name, x.type) for x in each._schema.arguments] for each in (op, pure))
    return pure if own == other else None


def _gives_same_type(pure: Any, node: fx.Node) -> bool:
    """A write keeps its target's type and strides, while the pure op chooses its own."""
    old = node.meta["val"]
    args, kwargs = fx.map_arg((node.args, node.kwargs), lambda each: each.meta["val"])
    with old.fake_mode:
        new = pure(*args, **kwargs)
    layouts = (
        [*x.shape, *x.stride(), x.storage_offset(), x.untyped_storage().nbytes()]
        for x in (old, new)
    )
    return (new.dtype, new.dim()) == (old.dtype, old.dim()) and all(map(same, *layouts))


def remove_simple_writes(graph: fx.Graph) -> bool:
    """Removes all of a graph's writes, or none if any is not simple. Says whether none is left."""
    found = [node for node in graph.nodes if writes(node)]
    pure = [_pure_op(node.target) for node in found]
    if not found or None in pure:
        return not found
    places = {node: place for place, node in enumerate(graph.nodes)}
    sharers: dict[int, list[fx.Node]] = defaultdict(list)
    for node in graph.nodes:
        for storage in _storages(node):
            sharers[storage].append(node)
    for node in found:
        if len(storages := _storages(node)) != 1:
            return False
        earlier = [each for each in sharers[storages[0]] if places[each] < places[node]]
        if not earlier or not _allocates(earlier[0]):
            return False
        if any(places[user] > places[node] for each in earlier for user in each.users):
            return False
    if not all(map(_gives_same_type, pure, found)):
        return False
    for node, op in zip(found, pure, strict=True):
        node.target = op
    return True
