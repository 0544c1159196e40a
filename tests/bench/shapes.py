"""Gears and unknown shapes, each beside the same shape built alone.

    shapes.py [--threads N] [--pairs N] [gears] [unknown]

The models are those in examples/. Exits with 1 if an output is wrong or a target is missed.
"""

import argparse
import contextlib
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from harness import EXAMPLES, daemon

# isort: split
import ged
from reference import Reference

MAX_ARENA_RATIO = 1.02
MAX_GEAR_RATIO = 1.05
MAX_UNKNOWN_RATIO = 1.15
TOLERANCE = 1e-3  # Of an output's largest magnitude.
WARM_UP = 2  # Pairs that are not counted.

Dims = dict[str, int]


def images(*shapes: tuple[int, int, int]) -> list[Dims]:
    return [{"batch": batch, "height": height, "width": width} for batch, height, width in shapes]


def texts(*shapes: tuple[int, int]) -> list[Dims]:
    return [{"batch": batch, "seq": seq} for batch, seq in shapes]


GEARS = [
    ("resnet50", "dynamic_batch_size", images((1, 224, 224), (2, 224, 224))),
    ("resnet50", "dynamic_image_size", images((1, 128, 128), (1, 160, 192), (1, 224, 224))),
    ("bert_base", "dynamic_dims", texts((1, 32), (2, 48), (1, 128))),
    ("llama_8l", "dynamic_dims", texts((1, 32), (1, 128), (4, 64))),
]
UNKNOWN = [
    ("bert_base", texts((1, 16), (3, 21), (1, 128))),
    ("gpt2", texts((1, 16), (3, 11), (1, 128))),
    ("llama_8l", texts((1, 16), (3, 21), (1, 128))),
]


class Row(NamedTuple):
    first: float  # The shape's first step, in ms.
    ours: float
    alone: float
    ratio: float
    error: float
    arena: int  # Of the shape built alone.

    def __str__(self) -> str:
        times = f"{self.first:.1f} | {self.ours:.1f} | {self.alone:.1f}"
        return f"{times} | {self.ratio:.2f} | {self.error:.0e}"


@contextlib.contextmanager
def opened(client: ged.Client, name: str) -> Iterator[tuple[ged.Session, Reference]]:
    with tempfile.TemporaryDirectory() as folder, client.session() as session:
        yield session, Reference(EXAMPLES / f"{name}.onnx", Path(folder))


def measure(
    session: ged.Session, model: Reference, graph: ged.Graph, dims: Dims, pairs: int
) -> Row:
    """Medians over pairs of steps, in which the two graphs take turns to go first."""
    inputs = model.inputs(**dims)
    first = graph.run(inputs)
    with session.build(model.path, input_shape=model.input_shape(**dims)) as alone:
        times: dict[ged.Graph, list[float]] = {graph: [], alone: []}
        for pair in range(WARM_UP + pairs):
            for each in (graph, alone) if pair % 2 else (alone, graph):
                times[each].append(each.run(inputs).step_ms)
    ours, theirs = times[graph][WARM_UP:], times[alone][WARM_UP:]
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    medians = map(statistics.median, (ours, theirs, ratios))
    return Row(first.step_ms, *medians, model.error(inputs, first), alone.summary.arena_bytes)


def measure_all(
    session: ged.Session,
    model: Reference,
    graph: ged.Graph,
    label: str,
    shapes: list[Dims],
    pairs: int,
) -> list[Row]:
    rows = []
    for dims in shapes:
        rows.append(measure(session, model, graph, dims, pairs))
        print(f"| {label} | {' x '.join(map(str, dims.values()))} | {rows[-1]} |", flush=True)
    return rows


def print_head(kind: str) -> None:
    print(f"\n| Graph | Shape | First step, ms | {kind}, ms | Alone, ms | Ratio | Error |")
    print("|---" * 7 + "|")


def judge(rows: list[Row], target: float) -> bool:
    worst, right = max(row.ratio for row in rows), all(row.error <= TOLERANCE for row in rows)
    print(f"\nWorst step {worst:.2f} (target {target}), outputs {'right' if right else 'WRONG'}")
    return right and worst <= target


def gear_options(model: Reference, option: str, gears: list[Dims]) -> dict[str, Any]:
    varying = [name for name in gears[0] if any(gear[name] != gears[0][name] for gear in gears)]
    input_shape = model.input_shape(**{k: v for k, v in gears[0].items() if k not in varying})
    copies = len(input_shape) if option == "dynamic_dims" else 1
    values = [[gear[name] for name in varying] * copies for gear in gears]
    return {"input_shape": input_shape, option: sum(values, []) if "batch" in option else values}


def compare_gears(client: ged.Client, pairs: int) -> bool:
    print_head("Gear")
    rows, arenas = [], {}
    for name, option, gears in GEARS:
        with opened(client, name) as (session, model):
            graph = session.build(model.path, **gear_options(model, option, gears))
            found = measure_all(session, model, graph, f"{name}, {option}", gears, pairs)
        arenas[f"{name}, {option}"] = graph.summary.arena_bytes, max(row.arena for row in found)
        rows += found
    print("\n| Graph | Arena, bytes | Largest gear alone | Ratio |\n|---|---|---|---|")
    for label, (ours, alone) in arenas.items():
        print(f"| {label} | {ours} | {alone} | {ours / alone:.3f} |")
    worst = max(ours / alone for ours, alone in arenas.values())
    print(f"\nWorst arena {worst:.3f} (target {MAX_ARENA_RATIO})")
    return judge(rows, MAX_GEAR_RATIO) and worst <= MAX_ARENA_RATIO


def compare_unknown(client: ged.Client, pairs: int) -> bool:
    print_head("Unknown shapes")
    rows = []
    for name, shapes in UNKNOWN:
        with opened(client, name) as (session, model):
            graph = session.build(model.path, input_shape=model.input_shape())
            rows += measure_all(session, model, graph, name, shapes, pairs)
    return judge(rows, MAX_UNKNOWN_RATIO)


def main() -> int:
    parts = {"gears": compare_gears, "unknown": compare_unknown}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--pairs", type=int, default=30)
    parser.add_argument("parts", nargs="*")
    arguments = parser.parse_args()
    if set(arguments.parts) - set(parts):
        parser.error(f"the parts are {' and '.join(parts)}")
    print(f"{arguments.threads} threads, {arguments.pairs} pairs")
    with daemon("--threads", str(arguments.threads)) as (server, _), ged.connect(server) as client:
        met = [parts[name](client, arguments.pairs) for name in arguments.parts or parts]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
