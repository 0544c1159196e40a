"""How long a trainer takes to capture a large model on the meta device, and to lower it.

    capture.py [llama] [mixtral]

The time is the script's own processor time, from the trainer's start until it has its graph. The
daemon's is left out, as is the import of PyTorch. Exits with 1 if a target is missed.
"""

import sys
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
import transformers

from harness import Row, daemon, report

# isort: split
import ged
from ged.torch import Trainer

MOST_SECONDS = 20
SIZES = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers")
HEADS = ("num_attention_heads", "num_key_value_heads")
# By model type: its name, those sizes, the devices, which take a row each, and a row's tokens.
MODELS = {
    "llama": ("Llama-3.1-405B", (128256, 16384, 53248, 126, 128, 8), 512, 8192),
    "mixtral": ("Mixtral-8x7B", (32000, 4096, 14336, 32, 32, 8), 64, 4096),
}


def step(model: torch.nn.Module, tokens: torch.Tensor) -> Any:
    return model(input_ids=tokens, labels=tokens, use_cache=False).loss


def measure(kind: str) -> Iterator[Row]:
    name, numbers, devices, tokens = MODELS[kind]
    sizes = dict(zip(SIZES + HEADS, numbers, strict=True))
    config = transformers.AutoConfig.for_model(kind, max_position_embeddings=tokens, **sizes)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config).train()
        example = torch.empty(devices, tokens, dtype=torch.int64)
    optimizer = torch.optim.AdamW(model.parameters())
    options: dict[str, Any] = {"soc_version": "Ascend910B2", "shard": "weight", "recompute": "full"}
    options |= {"devices": devices, "tensor_parallel": 8, "micro_batches": 8}
    with daemon() as (address, _), ged.connect(address) as client, client.session() as session:
        start = time.process_time()
        Trainer(session, model, step, optimizer, example, autocast=torch.bfloat16, **options)
        seconds = time.process_time() - start
    yield f"{name}, {config.num_hidden_layers} layers: seconds", seconds, MOST_SECONDS


if __name__ == "__main__":
    sys.exit(report({kind: partial(measure, kind) for kind in MODELS}, sys.argv[1:]))
