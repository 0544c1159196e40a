"""Builds a trainer's graph for several devices, and says which of its inputs to partition.

The daemon does the partitioning. This module tells it which tensors of the input queue have the
batch's axis, since the queue also carries the optimiser's hyperparameters. A batch that cannot be
divided as asked, such as a short last one, is built with a simpler deployment.
"""

import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import ged
from ged.torch.accumulation import find_runs
from ged.torch.batches import Batch
from ged.torch.gears import Group
from ged.v1 import graph_pb2

_OF_LOOPS = ("micro_batches", "virtual_stages")
_OF_TRAINING = (*_OF_LOOPS, "shard", "pipeline_stages")
_DEGREES = ("tensor_parallel", "context_parallel", "expert_parallel")
_OF_DEVICES = ("devices", "cut", "batch_inputs", "local_batch_norm", "hcom_parallel", "parallel")


def is_searched(options: dict[str, Any]) -> bool:
    return str(options.get("parallel")).strip().lower() == "auto"


def _chosen(batch: Batch, listed: str | Iterable[object] | None) -> list[bool]:
    """Which tensors are cut: those listed, or those that are as long as the first."""
    if not listed:
        return [bool(x.ndim) and x.shape[:1] == batch.length for x in batch.arrays]
    items = listed.replace(",", ";").split(";") if isinstance(listed, str) else listed
    wanted, paths = {str(item).strip() for item in items} - {""}, batch.paths()
    if unknown := wanted.difference(paths):
        raise ValueError(f'batch_inputs: the batch has no "{min(unknown)}", but {", ".join(paths)}')
    return [path in wanted for path in paths]


def batch_inputs(graph: graph_pb2.Graph, groups: Sequence[Group], listed: Any) -> str:
    """The queue holds a batch for each run, which may differ in length, and then the settings."""
    queued = iter(next(node.outputs for node in graph.nodes if node.op == "ged.GetNext"))
    names: list[str] = []
    for run in find_runs(groups):
        chosen = map(
            all, zip(*(_chosen(group[run.start], listed) for group in groups), strict=True)
        )
        tensors = zip(groups[0][run.start].arrays, chosen, queued, strict=False)
        cut = [(name, x.shape[:1]) for x, is_cut, name in tensors if is_cut]
        if cut and not (names and cut[0][1] == (1,)):  # A later batch of 1 stays whole.
            names += [name for name, length in cut if length == cut[0][1]]
    return ";".join(names)


def _without(options: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in names}


def _simpler(options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Gives up one thing after another, and last what spreads the weights. Some may repeat."""
    yield _without(options, _OF_LOOPS)
    options = _without(options, _OF_TRAINING)
    for kept in reversed(range(len(_DEGREES) + 1)):
        yield (options := _without(options, _DEGREES[kept:]))
        # Without a data axis, one row is enough.
        if (devices := math.prod(options.get(name) or 1 for name in _DEGREES)) > 1:
            yield _without(options, ["cut"]) | {"devices": devices}
    yield _without(options, _OF_DEVICES)


def build(
    session: ged.Session,
    graph: graph_pb2.Graph,
    groups: Sequence[Group],
    options: dict[str, Any],
    strict: bool,
) -> ged.Graph:
    """Unless it is `strict`, a graph that cannot be deployed as asked is deployed more simply.

    A last batch of 1, say, has nothing to cut, and is no reason to stop training.
    """
    is_divided = options.get("devices", 1) > 1 or options.get("micro_batches")
    if not is_divided and not is_searched(options):
        return session.build(graph, **options)
    names = batch_inputs(graph, groups, options.get("batch_inputs"))
    if is_divided and not names:
        raise ValueError("there is nothing to cut: no tensor of the batch has an axis")
    options = {name: value for name, value in options.items() if value is not None}
    options["batch_inputs"] = names
    refused: list[tuple[dict[str, Any], ged.Error]] = []
    for attempt in (options, *(() if strict else _simpler(options))):
        if any(attempt == earlier for earlier, _ in refused):
            continue
        try:
            built = session.build(graph, **attempt)
        except (ged.InvalidArgumentError, ged.UnimplementedError) as refusal:
            refused.append((attempt, refusal))
            continue
        if (devices := attempt.get("devices", 1)) < options.get("devices", 1):
            where = f"{devices} devices" if devices > 1 else "one device"
            warnings.warn(f"a step runs on {where}: {refused[-1][1]}", ged.BuildWarning, 2)
        return built
    raise refused[-1][1]
