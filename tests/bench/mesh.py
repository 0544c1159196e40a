"""What tensor and context parallelism cost and save on Ascend, by the cost model.

    mesh.py [llama] [bert] [narrow] [long]

Each model lies on the meta device, so nothing runs. It is planned with AdamW and bfloat16 autocast.
Exits with 1 if a target is missed.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import transformers

from harness import Row, daemon, report

# isort: split
import ged
from ged.torch import Trainer

GIB, DEVICES, MEGATRON_COLLECTIVES = 2**30, 8, 8
COLLECTIVES = {"AllReduce", "AllGather", "ReduceScatter", "AllToAll"}
LLAMA = {"vocab_size": 128256, "intermediate_size": 14336, "num_key_value_heads": 8}
BERT = {"hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 16}


def llama() -> Any:
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**LLAMA, use_cache=False))


def bert() -> Any:
    config = transformers.BertConfig(**BERT, num_hidden_layers=24, vocab_size=30528)
    return transformers.BertForMaskedLM(config)


def step(model: torch.nn.Module, tokens: torch.Tensor) -> Any:
    return model(input_ids=tokens, labels=tokens).loss


@contextmanager
def plan(make: Any, shape: tuple[int, int], memory: str, **options: Any) -> Iterator[Trainer]:
    with torch.device("meta"):
        model, example = make().train(), torch.empty(shape, dtype=torch.int64)
    options |= {"target": {"base": "Ascend910B2", "memory": memory}, "autocast": torch.bfloat16}
    optimizer = torch.optim.AdamW(model.parameters())
    with (
        daemon() as (address, _),
        ged.connect(address) as client,
        client.session() as session,
        Trainer(session, model, step, optimizer, example, **options) as trainer,
    ):
        yield trainer


def split_layers(name: str, make: Any, shape: tuple[int, int], ranks: int) -> Iterator[Row]:
    with plan(make, shape, "1024GiB") as trainer:
        share = trainer.estimate.step_seconds / ranks
    with plan(make, shape, "64GiB", devices=ranks, tensor_parallel=ranks) as trainer:
        message = trainer.graph.plan()
    name += f", tensor_parallel={ranks}"
    compute = 1e-9 * message.deployment.classes[0].modelled_compute_ns
    yield f"{name}: a rank's compute over its even share", compute / share, 1.1
    tasks = [task for program in message.programs for task in program.tasks if task.steps]
    count = sum(task.steps[0].op in COLLECTIVES and ".7." in task.node for task in tasks)
    yield f"{name}: collectives in a layer", count, MEGATRON_COLLECTIVES


def long_sequence() -> Iterator[Row]:
    options = {"devices": DEVICES, "context_parallel": DEVICES, "shard": "weight"}
    with plan(llama, (1, 262144), "96GiB", recompute="full", **options) as trainer:
        gib = trainer.estimate.device_bytes / GIB
    yield "Llama-3-8B, 262,144 tokens, context_parallel=8, recompute=full: GiB", gib, 96


MEASURES = {
    "llama": partial(split_layers, "Llama-3-8B, 2 x 8,192 tokens", llama, (2, 8192), 8),
    "bert": partial(split_layers, "BERT-large, 64 x 512 tokens", bert, (64, 512), 2),
    "narrow": partial(split_layers, "BERT-large, 64 x 512 tokens", bert, (64, 512), 8),
    "long": long_sequence,
}

if __name__ == "__main__":
    sys.exit(report(MEASURES, sys.argv[1:]))
