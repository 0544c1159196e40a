"""Trains a small character-level GPT on the project's manual, and lets it write.

    train_gpt.py [--steps N] [--checkpoint FILE] [TEXT_FILE]...

With a checkpoint, a later run continues to the same bits as one that was never interrupted.
"""

import argparse
import itertools
import math
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

import ged
from ged.torch import Trainer

MANUAL = Path(__file__).resolve().parents[3] / "docs"
CONTEXT, WIDTH, HEADS, LAYERS, BATCH = 64, 128, 4, 3, 16
WARM_UP_STEPS, DECAY_STEPS = 20, 1000


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.mix = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH),
            nn.Linear(WIDTH, 4 * WIDTH),
            nn.GELU(),
            nn.Linear(4 * WIDTH, WIDTH),
            nn.Dropout(0.1),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        heads = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.mix(heads.transpose(1, 2).flatten(2))
        return torch.add(x, self.mlp(x))


class GPT(nn.Module):
    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, WIDTH)
        self.positions = nn.Parameter(torch.randn(CONTEXT, WIDTH) * 0.02)
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)), nn.LayerNorm(WIDTH))
        self.head = nn.Linear(WIDTH, vocabulary, bias=False)
        self.tokens.weight = self.head.weight

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.head(
            self.blocks(self.tokens(ids) + self.positions[: ids.shape[1]])
        )
        return logits


def step(model: GPT, text: torch.Tensor) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
    logits, following = model(text[:, :-1]).flatten(0, 1), text[:, 1:].flatten()
    accuracy = (logits.argmax(1) == following).float().mean()
    return functional.cross_entropy(logits, following), {"accuracy": accuracy}


def batches(ids: torch.Tensor, first: int = 0) -> Iterator[torch.Tensor]:
    """Each depends only on its number, so a resumed run sees the same ones."""
    for number in itertools.count(first):
        generator = torch.Generator().manual_seed(number)
        starts = torch.randint(len(ids) - CONTEXT, (BATCH, 1), generator=generator)
        yield ids[starts + torch.arange(CONTEXT + 1)]


def rate(number: int) -> float:
    cosine = math.cos(math.pi * min(number / DECAY_STEPS, 1))
    return min((number + 1) / WARM_UP_STEPS, 0.55 + 0.45 * cosine)


def train(trainer: Trainer, ids: torch.Tensor, steps: int) -> None:
    start = time.perf_counter()
    for done, result in enumerate(trainer.iterate(batches(ids, trainer.global_step), steps), 1):
        if sys.stdout.isatty() or done == 1 or done % max(steps // 10, 1) == 0:
            print(
                f"[{'#' * (30 * done // steps):30}] step {result.index + 1:4}"
                f"  loss {result.loss:.3f}  accuracy {result.metrics['accuracy']:4.0%}"
                f"  {done / (time.perf_counter() - start):3.0f} steps/s",
                end="\r" if sys.stdout.isatty() else "\n",
                flush=True,
            )
    print()


@torch.no_grad()
def write(model: GPT, ids: list[int], count: int) -> list[int]:
    for _ in range(count):
        logits = model(torch.tensor([ids[-CONTEXT:]]))[0, -1]
        ids = [*ids, int((logits / 0.6).softmax(0).multinomial(1))]
    return ids


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--steps", type=int, default=DECAY_STEPS)
    parser.add_argument("--checkpoint", type=Path)
    parser.add_argument("files", type=Path, nargs="*", default=sorted(MANUAL.glob("*.md")))
    arguments = parser.parse_args()
    text = "\n".join(file.read_text(encoding="utf-8-sig") for file in arguments.files)
    if len(text) < 20 * CONTEXT:
        parser.error(f"the text has {len(text)} characters, and needs {20 * CONTEXT}")
    alphabet = sorted(set(text))
    numbers = {letter: number for number, letter in enumerate(alphabet)}
    ids = torch.tensor([numbers[letter] for letter in text])
    training, held_out = ids.tensor_split([len(ids) * 9 // 10])

    torch.manual_seed(0)
    torch.set_num_threads(1)  # The daemon does the work.
    model = GPT(len(alphabet))
    groups = [
        {"params": [p for p in model.parameters() if p.dim() > 1], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.dim() < 2], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=3e-3)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, rate)

    with ged.connect() as client, client.session() as session:
        example = next(batches(training))
        trainer = Trainer(
            session, model, step, optimizer, example, scheduler=scheduler, max_grad_norm=1.0
        )
        if arguments.checkpoint and arguments.checkpoint.exists():
            trainer.restore(torch.load(arguments.checkpoint))
        train(trainer, training, arguments.steps)
        losses = [result.loss for result in trainer.evaluate(batches(held_out), steps=10)]
        print(f"Loss on held-out text: {sum(losses) / len(losses):.3f}\n")
        if arguments.checkpoint:
            trainer.save(arguments.checkpoint)
        model.load_state_dict(trainer.state_dict())
    print("".join(alphabet[number] for number in write(model.eval(), ids[:8].tolist(), 300)))


if __name__ == "__main__":
    main()
