"""How good a plan parallel=auto finds, and how soon.

    search.py [7b] [70b] [8b] [405b] [mixtral] [small]

The first five plan a large job for Ascend910B2, with the model on the meta device, AdamW and
bfloat16 autocast. They compare the step with that of an expert's degrees. `small` compares it with
the best of all strategies, each compiled in full, with all of a device's memory and with less.
Nothing runs. Exits with 1 if a target is missed.
"""

import itertools
import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import torch
import transformers

from harness import Row, daemon, report
from published_runs import GROUPS, Run, step

# isort: split
import ged
from ged.torch import Trainer

DAEMON_SECONDS, SCRIPT_SECONDS, SLACK = 10, 30, 1.03
REFERENCE = GROUPS["reference"]
# These two have no run on Ascend. Their degrees are usual ones for Megatron.
LLAMA_SIZES, MIXTRAL_SIZES = (126, 16384, 53248, 128, 8, 128256), (32, 4096, 14336, 32, 8, 32000)
LLAMA = Run("Llama-3.1-405B", "llama", LLAMA_SIZES, (8192, 2048, 1), (512, 8, 16, 1), 0)
MIXTRAL = Run("Mixtral-8x7B", "mixtral", MIXTRAL_SIZES, (4096, 256, 1), (64, 8, 4, 1), 0)
JOBS = dict(zip(("7b", "70b", "8b", "405b", "mixtral"), (*REFERENCE, LLAMA, MIXTRAL), strict=True))
SMALL = {"num_hidden_layers": 3, "num_attention_heads": 8, "vocab_size": 16384}
WIDTHS = {"hidden_size": 1024, "intermediate_size": 2816}
# By model type: its sizes, the rows and tokens of a batch, and the devices.
SMALL_CASES = {
    "qwen2": (SMALL | WIDTHS | {"num_key_value_heads": 2}, (4, 4096), 8),
    "gpt2": (SMALL | {"hidden_size": 512}, (12, 256), 6),
    "gpt_neox": (SMALL | {"hidden_size": 4096, "intermediate_size": 16384}, (16, 512), 16),
    "mixtral": (SMALL | WIDTHS | {"num_key_value_heads": 4, "num_local_experts": 4}, (8, 1024), 4),
}


class Capture(NamedTuple):
    """A trainer's graph, to be built again under other options."""

    build: Callable[..., ged.Graph]
    step_seconds: float
    daemon_seconds: float
    script_seconds: float

    def estimate(self, **options: Any) -> tuple[float, float]:
        """The step and the fullest device's bytes, both infinite if the options are refused."""
        try:
            with self.build(**options) as graph:
                return graph.summary.estimate.step_seconds, graph.summary.estimate.device_bytes
        except (ged.InvalidArgumentError, ged.UnimplementedError, ged.ResourceExhaustedError):
            return math.inf, math.inf


def capture(session: ged.Session, config: Any, shape: tuple[int, int], devices: int) -> Capture:
    """Plans the model under parallel=auto."""
    build, builds = session.build, []

    def timed_build(graph: Any, **options: Any) -> ged.Graph:
        began = time.perf_counter()
        built = build(graph, **options)
        options.pop("parallel")
        builds.append((partial(build, graph, **options), time.perf_counter() - began))
        return built

    start = time.perf_counter()
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config).train()
        example = torch.empty(shape, dtype=torch.int64)
    optimizer = torch.optim.AdamW(model.parameters())
    options: dict[str, Any] = {"soc_version": "Ascend910B2", "devices": devices, "parallel": "auto"}
    with (
        mock.patch.object(session, "build", timed_build),
        Trainer(
            session, model, step, optimizer, example, autocast=torch.bfloat16, **options
        ) as trainer,
    ):
        again, seconds = builds[0]
        return Capture(again, trainer.estimate.step_seconds, seconds, time.perf_counter() - start)


def cpu_seconds(process: int) -> float:
    user, system = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def measure_job(run: Run) -> Iterator[Row]:
    with daemon() as (address, pid), ged.connect(address) as client, client.session() as session:
        start = time.process_time()
        auto = capture(session, run.config(), (run.batch[1], run.batch[0]), run.degrees[0])
        used, own = cpu_seconds(pid), time.process_time() - start
        expert, _ = auto.estimate(**run.options() | {"recompute": "auto"})
    steps = f"{auto.step_seconds:.2f} s over the expert's {expert:.2f} s"
    yield f"{run.name}: a modelled step of {steps}", auto.step_seconds / expert, 1
    yield f"{run.name}: in the daemon, s", auto.daemon_seconds, DAEMON_SECONDS
    yield f"{run.name}: the daemon's CPU time, s", used, 2 * DAEMON_SECONDS
    yield f"{run.name}: from the script, s", auto.script_seconds, SCRIPT_SECONDS
    yield f"{run.name}: the CPU time of both, s", used + own, SCRIPT_SECONDS


def all_strategies(devices: int, rows: int, has_experts: bool) -> Iterator[dict[str, Any]]:
    names = ("tensor_parallel", "context_parallel", "expert_parallel", "pipeline_stages")
    for degrees in itertools.product(range(1, devices + 1), repeat=len(names)):
        if devices % math.prod(degrees) or (degrees[2] > 1 and not has_experts):
            continue
        own_rows = rows * degrees[0] * degrees[1] * degrees[3] // devices
        for virtual, count, shard in itertools.product(
            (1, 2, 3) if degrees[3] > 1 else (1,),
            range(1, max(own_rows, 1) + 1),
            ("none", "state", "gradient", "weight"),
        ):
            rest = {"virtual_stages": virtual, "micro_batches": count, "shard": shard}
            yield dict(zip(names, degrees, strict=True)) | rest


def measure_small() -> Iterator[Row]:
    """A strategy that is slower than auto's without a limit cannot be faster within one."""
    for kind, (sizes, shape, devices) in SMALL_CASES.items():
        config = transformers.AutoConfig.for_model(kind, max_position_embeddings=shape[1], **sizes)
        with daemon() as (address, _), ged.connect(address) as client, client.session() as session:
            auto = capture(session, config, shape, devices)
            strategies = all_strategies(devices, shape[0], kind == "mixtral")
            free = [(*auto.estimate(**each), each) for each in strategies]
            fastest, its_bytes, _ = min(free, key=lambda row: row[0])
            count = sum(seconds < math.inf for seconds, _, _ in free)
            yield f"{kind}: over the best of {count}", auto.step_seconds / fastest, SLACK
            for part in (0.8, 0.6):
                limit = int(part * its_bytes)
                found, _ = auto.estimate(parallel="auto", memory_limit=limit)
                rivals = [each for seconds, _, each in free if seconds < found]
                best = min([found] + [auto.estimate(**x, memory_limit=limit)[0] for x in rivals])
                ratio = 1 if found == best else found / best
                yield f"{kind}: the same, in {part:.0%} of that one's memory", ratio, SLACK


if __name__ == "__main__":
    measures = {name: partial(measure_job, job) for name, job in JOBS.items()}
    sys.exit(report({**measures, "small": measure_small}, sys.argv[1:]))
