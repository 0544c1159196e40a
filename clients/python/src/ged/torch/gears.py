"""Merges the graphs of a step for several batch shapes into one graph with gears.

A gear is GraphEngine's word for one of a fixed list of input shapes that a plan is compiled for,
elsewhere called a bucket. The step is traced once for each shape. The merged graph has one input
queue, and the daemon picks the gear for each batch, so batches of mixed shapes run in one loop on
the device.
"""

import itertools
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from ged.torch.batches import Batch
from ged.torch.errors import UnsupportedError
from ged.v1 import graph_pb2

Group = list[Batch]  # The batches of one step.


def _batch_sizes(listed: str | Iterable[int]) -> list[int]:
    items = listed.strip().removesuffix(",").split(",") if isinstance(listed, str) else listed
    texts = [str(item).strip() for item in items]
    for text in texts:
        if not text.isdecimal() or not int(text):
            raise ValueError(f'dynamic_batch_size: "{text}" is not a whole number of at least 1')
    return [int(text) for text in texts]


def _check_alike(example: Batch, others: Sequence[Batch]) -> None:
    def types(batch: Batch) -> list[str]:
        return [f"{array.dtype} of rank {array.ndim}" for array in batch.arrays]

    seen = [[array.shape for array in example.arrays]]
    for batch in others:
        shapes = [array.shape for array in batch.arrays]
        if types(batch) != types(example):
            raise ValueError(f"a gear has tensors {types(batch)}, and the example {types(example)}")
        if shapes in seen:
            raise ValueError(f"two gears have the shapes {shapes}, and differ in something else")
        seen.append(shapes)


def take_gears(example: Batch, trees: Iterable[Any], options: dict[str, Any]) -> list[Batch]:
    """The example and then each other kind of batch, once. Takes the gears out of `options`."""
    for name in ("dynamic_image_size", "dynamic_dims"):
        if options.pop(name, None) is not None:
            raise UnsupportedError(f"instead of {name}, give a trainer example batches as gears")
    listed = options.pop("dynamic_batch_size", None)
    batches = [example, *map(Batch.shaped_as, trees)]
    batches += [example.resized(size) for size in _batch_sizes(() if listed is None else listed)]
    kinds = list({batch.signature: batch for batch in batches}.values())
    _check_alike(example, kinds[1:])
    return kinds


def grouped(gears: Sequence[Batch], count: int) -> list[Group]:
    """Steps of `count` batches: all of one gear, or of the first but for the last batch."""
    mixed = [[*[gears[0]] * (count - 1), last] for last in gears[1:] if count > 1]
    return [*([gear] * count for gear in gears), *mixed]


def _get_next(graph: graph_pb2.Graph) -> graph_pb2.Node:
    return next(node for node in graph.nodes if node.op == "ged.GetNext")


def _ints(node: graph_pb2.Node, name: str) -> Any:
    return next(attribute.ints for attribute in node.attributes if attribute.name == name)


def _open_extents(get_next: graph_pb2.Node, extents: list[list[int]]) -> dict[str, Any]:
    """Leaves the extents that differ between gears open, and gives the options that fill them."""
    dims = _ints(get_next, "dims")
    dims[:] = [column[0] if len(set(column)) == 1 else -1 for column in zip(*extents, strict=True)]
    left = iter(dims)
    ranks = zip(get_next.outputs, _ints(get_next, "ranks"), strict=True)
    return {
        "input_shape": {name: [next(left) for _ in range(rank)] for name, rank in ranks},
        "dynamic_dims": [
            [extent for extent, dim in zip(row, dims, strict=True) if dim < 0] for row in extents
        ],
    }


def _share_tensors(
    graph: graph_pb2.Graph, merged: graph_pb2.Graph, constants: dict[Hashable, str]
) -> list[graph_pb2.Node]:
    """A gear's nodes, changed to read the merged graph's queue and constants."""
    names = dict(zip(_get_next(graph).outputs, _get_next(merged).outputs, strict=True))
    for constant in graph.constants:
        key = (constant.dtype, tuple(constant.dims), constant.data)
        if key not in constants:
            merged.constants.append(constant)
            constants[key] = merged.constants[-1].name = f"c{len(constants)}"
        names[constant.name] = constants[key]
    for node in graph.nodes:
        node.inputs[:] = [names.get(name, name) for name in node.inputs]
    return [node for node in graph.nodes if node.op != "ged.GetNext"]


def merge(graphs: Sequence[graph_pb2.Graph]) -> tuple[graph_pb2.Graph, dict[str, Any]]:
    """Takes steps that read the same queue, and gives one graph and its build options.

    A node gets its gear's label, unless every gear has the same in that place.
    """
    first = graphs[0]
    if len(graphs) == 1:
        return first, {}
    for graph in graphs:
        if set(graph.outputs) != set(first.outputs):
            raise UnsupportedError(
                f"the step gives {first.outputs} in one gear, and {graph.outputs} in another"
            )
    merged = graph_pb2.Graph(nodes=[_get_next(first)], outputs=first.outputs, opset=first.opset)
    constants: dict[Hashable, str] = {}
    for nodes in itertools.zip_longest(*[_share_tensors(g, merged, constants) for g in graphs]):
        if all(node == nodes[0] for node in nodes):
            merged.nodes.append(nodes[0])
            continue
        for gear, node in enumerate(nodes):
            if node is not None:
                node.attributes.add(name="_batch_label", s=f"Batch_{gear}")
                merged.nodes.append(node)
    extents = [list(_ints(_get_next(graph), "dims")) for graph in graphs]
    return merged, _open_extents(merged.nodes[0], extents)
