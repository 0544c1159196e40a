"""The cost model against training runs that others measured on Ascend.

    published_runs.py [reference] [calibration] [held-out]

Each model is transformers', on the meta device, with AdamW and bfloat16 autocast. It is planned for
Ascend910B2 with the run's own degrees and no recomputation, so a plan that does not fit is an
error. Nothing runs. Exits with 1 if a target is missed.

The figures are Huawei's, for Atlas 900 A2 PODc, from the README and the scripts under examples/ of
Ascend/MindSpeed-LLM (then ModelLink) in 2024. docs/cost-model.md has the results.
"""

import statistics
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
import transformers

from harness import Row, daemon, report

# isort: split
import ged
from ged.torch import Estimate, Trainer

SIZES = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads")
SIZES += ("num_key_value_heads", "vocab_size")


class Run(NamedTuple):
    name: str
    kind: str  # The model type in transformers.
    sizes: tuple[int, ...]  # As SIZES names them.
    batch: tuple[int, ...]  # Tokens in a row, and rows in a step and in a micro-batch.
    degrees: tuple[int, ...]  # Devices, tensor parallelism, stages and virtual stages.
    measured: int  # Tokens a second on each device.

    def config(self) -> Any:
        sizes = dict(zip(SIZES, self.sizes, strict=True))
        return transformers.AutoConfig.for_model(
            self.kind, max_position_embeddings=self.batch[0], **sizes
        )

    def options(self) -> dict[str, Any]:
        """The runs that have replicas shard the optimiser's state."""
        devices, tensor, stages, virtual = self.degrees
        replicas = devices // (tensor * stages)
        return {
            "soc_version": "Ascend910B2",
            "devices": devices,
            "tensor_parallel": tensor,
            "pipeline_stages": stages,
            "virtual_stages": virtual,
            "micro_batches": self.batch[1] // (replicas * self.batch[2]),
            "shard": "state" if replicas > 1 else "none",
            "recompute": "none",
        }

    def tokens_per_second(self, step_seconds: float) -> float:
        return self.batch[0] * self.batch[1] / self.degrees[0] / step_seconds


def parse(table: str) -> list[Run]:
    runs = []
    for line in table.strip().splitlines():
        names, *cells = (cell.split() for cell in line.split("|"))
        sizes, batch, degrees, (measured,) = (tuple(map(int, cell)) for cell in cells)
        runs.append(Run(names[0], names[1], sizes, batch, degrees, measured))
    return runs


# The columns are Run's. No constant of the target is chosen by the last group.
GROUPS = {
    "reference": parse("""
        Llama-2-7B   llama   | 32 4096 11008 32 32  32000 |  4096  256 1 |  8 1 2 1 |  4241
        Llama-2-70B  llama   | 80 8192 28672 64  8  32000 |  4096 1024 1 | 32 8 4 4 |   420
        Llama-3-8B   llama   | 32 4096 14336 32  8 128256 |  8192   64 2 |  8 8 1 1 |  2483
    """),
    "calibration": parse("""
        Llama-2-13B  llama   | 40 5120 13824 40 40  32000 |  4096  512 4 |  8 8 1 1 |  1990
        Qwen1.5-1.8B qwen2   | 24 2048  5504 16 16 151936 |  8192   64 1 |  8 1 1 1 | 13029
        Qwen1.5-14B  qwen2   | 40 5120 13696 40 40 152064 |  8192  256 1 |  8 4 2 1 |  1717
    """),
    "held-out": parse("""
        LLaMA-7B     llama   | 32 4096 11008 32 32  32000 |  2048  256 4 |  8 1 8 1 |  3600
        LLaMA-13B    llama   | 40 5120 13824 40 40  32000 |  2048  128 1 |  8 1 8 1 |  1895
        Llama-2-34B  llama   | 48 8192 22016 64  8  32000 |  4096 1024 2 | 16 8 2 1 |   749
        Llama-3-70B  llama   | 80 8192 28672 64  8 128256 |  8192  512 1 | 64 8 8 1 |   283
        Yi-34B       llama   | 60 7168 20480 56  8  64000 |  4096 1024 2 | 16 8 2 1 |   809
        Qwen-14B     qwen2   | 40 5120 13696 40 40 152064 |  2048   64 4 |  8 8 1 1 |  1560
        Qwen1.5-4B   qwen2   | 40 2560  6912 20 20 151936 |  8192   64 1 |  8 1 2 1 |  5033
        Qwen1.5-7B   qwen2   | 32 4096 11008 32 32 151936 |  8192   64 2 |  8 8 1 1 |  2862
        Qwen1.5-32B  qwen2   | 64 5120 27392 40  8 152064 |  8192   64 1 | 32 8 4 8 |   751
        Qwen1.5-72B  qwen2   | 80 8192 24576 64 64 152064 |  8192   64 1 | 64 8 8 5 |   301
        Mistral-7B   mistral | 32 4096 14336 32  8  32000 | 32768   32 1 |  8 8 1 1 |  2806
        Gemma-7B     gemma   | 28 3072 24576 16 16 256000 |  8192   64 2 |  8 8 1 1 |  2938
    """),
}


def step(model: torch.nn.Module, tokens: torch.Tensor) -> Any:
    return model(input_ids=tokens, labels=tokens, use_cache=False).loss


def plan(session: ged.Session, run: Run) -> Estimate:
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(run.config()).train()
        example = torch.empty(run.batch[1], run.batch[0], dtype=torch.int64)
    optimizer = torch.optim.AdamW(model.parameters())
    with Trainer(
        session, model, step, optimizer, example, autocast=torch.bfloat16, **run.options()
    ) as trainer:
        return trainer.estimate


def measure(group: str) -> Iterator[Row]:
    errors = []
    for run in GROUPS[group]:
        with daemon() as (address, _), ged.connect(address) as client, client.session() as session:
            estimate = plan(session, run)
        modelled = run.tokens_per_second(estimate.step_seconds)
        errors.append(100 * abs(modelled / run.measured - 1))
        figures = (
            f"{modelled:,.0f} for {run.measured:,}, in {estimate.device_bytes / 2**30:.1f} GiB"
        )
        yield f"{run.name}: {figures}, % off", errors[-1], 10 if group == "reference" else 100
    yield f"{group}: mean % off", statistics.mean(errors), 15


if __name__ == "__main__":
    sys.exit(report({group: partial(measure, group) for group in GROUPS}, sys.argv[1:]))
