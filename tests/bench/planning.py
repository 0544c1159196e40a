"""How fast ged compiles and how tight its plans are, against the targets in docs/performance.md.

    planning.py [compile | hit | arenas | packing | streams | scaling]...

Exits with 1 if a target is missed. `packing` needs $GED_SHARED/graphs/buffers, and says so without.
"""

import csv
import io
import itertools
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from harness import BIN, EXAMPLES, MODELS, SHARED, Row, daemon, report

# isort: split
import grpc
import onnx
import onnxruntime

import ged
import graphs
from ged.v1 import plan_pb2, service_pb2
from materialize import DEFAULT_DIMS

TRAINING_STEP = EXAMPLES / "gpt_train_step_12l.onnx"


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def paired(pairs: int, ours: Callable[[], object], theirs: Callable[[], object]) -> list[float]:
    """The medians over interleaved pairs of our time, theirs, and the ratio."""
    times = [(seconds(ours), seconds(theirs)) for _ in range(pairs)]
    return [statistics.median(c) for c in (*zip(*times, strict=True), [a / b for a, b in times])]


def measure_compile() -> Iterator[Row]:
    """Times what a caller waits for, from gectl's start to its exit and around Session.build."""
    limits = itertools.count(1 << 40)  # Each gives another key, so that no cache has the plan.
    with daemon() as (address, _), ged.connect(address) as client, client.session() as session:

        def with_gectl() -> None:
            command = [BIN / "gectl", "--server", address, "compile", TRAINING_STEP]
            report = subprocess.check_output([*command, f"--memory_limit={next(limits)}"])
            assert b"miss" in report

        def with_python() -> None:
            assert session.build(TRAINING_STEP, memory_limit=next(limits)).cache == "miss"

        for caller, build in (("gectl", with_gectl), ("Python", with_python)):
            ours, theirs, ratio = paired(
                15, build, lambda: onnxruntime.InferenceSession(TRAINING_STEP)
            )
            what = f"Cold compile with {caller}, {1e3 * ours:.1f} ms"
            yield f"{what}, over ONNX Runtime's {1e3 * theirs:.0f}", ratio, 0.05


def measure_hit() -> Iterator[Row]:
    with daemon() as (address, _), ged.connect(address) as client, client.session() as session:
        session.build(TRAINING_STEP)
        with grpc.insecure_channel(address) as channel:
            health = channel.unary_unary("/grpc.health.v1.Health/Check")
            build = channel.unary_unary("/ged.v1.GraphEngine/BuildGraph")
            ids = {"session_id": session.id, "graph_id": "g0"}
            request = service_pb2.BuildGraphRequest(**ids).SerializeToString()
            hit, check, ratio = paired(1000, lambda: build(request), lambda: health(b""))
    yield f"Cache hit, {1e6 * hit:.0f} us, over a health check's {1e6 * check:.0f}", ratio, 3


def step_of(session: ged.Session, model: Path, **options: Any) -> plan_pb2.Program:
    shapes = [
        f"{each.name}:"
        + ",".join(
            str(DEFAULT_DIMS.get(dim.dim_param, dim.dim_value))
            for dim in each.type.tensor_type.shape.dim
        )
        for each in onnx.load(model, load_external_data=False).graph.input
    ]
    return session.build(model, input_shape=";".join(shapes), **options).plan().programs[0]


def live_at_peak(program: plan_pb2.Program) -> int:
    spans: dict[int, tuple[int, int]] = {}
    for position, task in enumerate(program.tasks):
        for index in (*task.reads, *task.writes):
            spans[index] = (spans.get(index, (position,))[0], position + 1)
    changes = [0] * (len(program.tasks) + 1)
    for index, (first, end) in spans.items():
        if program.buffers[index].space == plan_pb2.SPACE_ARENA:
            changes[first] += program.buffers[index].bytes
            changes[end] -= program.buffers[index].bytes
    return max(itertools.accumulate(changes))


def measure_arenas() -> Iterator[Row]:
    with daemon() as (address, _), ged.connect(address) as client, client.session() as session:
        steps = [step_of(session, model) for model in MODELS]
        worst = max(step.arena_bytes / live_at_peak(step) for step in steps)
        yield f"Arena over live bytes at the peak, worst of {len(steps)} graphs", worst, 1.01
        yield (
            "Arena of the training step, MiB",
            step_of(session, TRAINING_STEP).arena_bytes / 2**20,
            101,
        )


def overlaps(table: str, capacity: int) -> bool:
    boxes = [
        (int(row["lower"]), int(row["upper"]), int(row["offset"]), int(row["size"]))
        for row in csv.DictReader(io.StringIO(table))
    ]
    return any(offset + size > capacity for _, _, offset, size in boxes) or any(
        a[0] < b[1] and b[0] < a[1] and a[2] < b[2] + b[3] and b[2] < a[2] + a[3]
        for a, b in itertools.combinations(boxes, 2)
    )


def measure_packing() -> Iterator[Row]:
    folder, capacity = SHARED / "graphs" / "buffers", 1 << 20
    if not folder.is_dir():
        print(f"| MiniMalloc's instances, which are not in {folder} | | | not measured |")
        return
    tables = sorted(folder.glob("*.csv"))
    assert len(tables) == 11, f"{folder} must hold all of MiniMalloc's challenging instances"
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    runs = [
        subprocess.run([BIN / "bench_pack", table, str(capacity)], capture_output=True, text=True)
        for table in tables
    ]
    spent = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    failures = sum(bool(run.returncode) or overlaps(run.stdout, capacity) for run in runs)
    yield f"MiniMalloc's instances that do not fit, of {len(tables)}", failures, 0
    yield "CPU seconds to place them", spent, 48


def modelled_times(program: plan_pb2.Program) -> tuple[int, int, int]:
    """The step's time on its streams, its critical path, and all of its work."""
    clocks, events = [0] * program.stream_count, [0] * program.event_count
    ready, work = [0] * len(program.buffers), 0
    for task in program.tasks:
        if task.kind == plan_pb2.TASK_KIND_EVENT_RECORD:
            events[task.event] = clocks[task.stream]
        elif task.kind == plan_pb2.TASK_KIND_EVENT_WAIT:
            clocks[task.stream] = max(clocks[task.stream], events[task.event] + task.modelled_ns)
        else:
            clocks[task.stream] += task.modelled_ns
            work += task.modelled_ns
            end = max((ready[index] for index in task.reads), default=0) + task.modelled_ns
            for index in task.writes:
                ready[index] = max(ready[index], end)
    return max(clocks), max(ready), work


def measure_streams() -> Iterator[Row]:
    model = EXAMPLES / "googlenet.onnx"
    with daemon() as (address, _), ged.connect(address) as client, client.session() as session:
        one, four = (
            step_of(session, model, soc_version="Ascend910B3", max_streams=n) for n in (1, 4)
        )
    step, path, work = modelled_times(four)
    what = f"googlenet on {four.stream_count} Ascend streams"
    yield f"{what}: modelled step over its bound", step / max(path, work / 4), 1.1
    yield f"{what}: arena over one stream's", four.arena_bytes / one.arena_bytes, 1.5


def peak_bytes(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def compile_cost(model: Path) -> tuple[float, int]:
    """The seconds of all passes, and the growth of a new daemon's peak resident memory."""
    with daemon() as (address, pid):
        gectl = [str(BIN / "gectl"), "--server", address]
        subprocess.check_output([*gectl, "stats"])
        idle = peak_bytes(pid)
        report = json.loads(subprocess.check_output([*gectl, "compile", str(model), "--json"]))
        return sum(each.get("ms", 0) for each in report["passes"]) / 1e3, peak_bytes(pid) - idle


def measure_scaling() -> Iterator[Row]:
    for make in (graphs.deep, graphs.wide, graphs.training):
        with tempfile.TemporaryDirectory() as folder:
            models = [Path(folder) / f"{nodes}" for nodes in (10**4, 10**5, 10**6)]
            for model in models:
                model.write_bytes(make(int(model.name)))
            rounds = [[compile_cost(model) for model in models] for _ in range(3)]
        for large, (kind, unit, scale, most) in itertools.product(
            (1, 2), (("time", "s", 1, 13), ("memory", "GiB", 2**30, 11))
        ):
            costs = [[cost[kind == "memory"] for cost in each] for each in rounds]
            value = statistics.median(each[large] for each in costs) / scale
            growth = statistics.median(each[large] / each[large - 1] for each in costs)
            what = f"{make.__name__}, {int(models[large].name):,} nodes"
            yield f"{what}: {kind}, {value:.2f} {unit}, over a tenth as many", growth, most


MEASURES = {
    "compile": measure_compile,
    "hit": measure_hit,
    "arenas": measure_arenas,
    "packing": measure_packing,
    "streams": measure_streams,
    "scaling": measure_scaling,
}


if __name__ == "__main__":
    sys.exit(report(MEASURES, sys.argv[1:]))
