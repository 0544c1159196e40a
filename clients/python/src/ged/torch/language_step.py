"""Captures the training step of a transformers language model from its configuration, for ged-plan.

The model lies on the meta device, so it has no weights. The graph is the one that a `Trainer` would
send for the same step, but no daemon is needed to make it.
"""

import itertools
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from torch import nn

from ged.torch import deployment
from ged.torch.accumulation import find_runs
from ged.torch.assembly import Assembly, Recipe
from ged.torch.batches import Batch
from ged.torch.capture import capture as capture_step
from ged.torch.errors import UnsupportedError
from ged.torch.optimizers import Update
from ged.torch.schedule import Schedule
from ged.torch.state import ModelState
from ged.torch.variables import Variables
from ged.v1 import graph_pb2

__all__ = ["LanguageStep", "UnsupportedError", "capture"]

_USUAL_SEQUENCE = 4096


class LanguageStep(NamedTuple):
    graph: graph_pb2.Graph
    batch_inputs: str  # That build option.
    title: str  # The model and the job, for a person.


class _Declared(Variables):
    """Variables that a graph names, and that no session holds."""

    def __init__(self) -> None:
        self.prefix, self.stored = "trainer0", set()

    def on_use(self, _: bool) -> None:
        """No step runs, so the optimiser's state is never out of date."""


def _step(model: nn.Module, tokens: torch.Tensor) -> Any:
    return model(input_ids=tokens, labels=tokens).loss


def _read_config(source: str) -> Any:
    if not Path(source).exists() and (source.endswith(".json") or source.startswith(("/", "."))):
        raise FileNotFoundError(f"{source}: there is no such file or folder")
    config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
    config.use_cache = config.get_text_config().use_cache = False
    return config


def _model_class(config: Any) -> Any:
    """An encoder such as BERT has a causal head too, which only a decoder's configuration means."""
    kind, is_decoder = type(config), getattr(config, "is_decoder", False)
    if config.is_encoder_decoder and kind in transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING:
        return transformers.AutoModelForSeq2SeqLM
    if kind in transformers.MODEL_FOR_MASKED_LM_MAPPING and not is_decoder:
        return transformers.AutoModelForMaskedLM
    if kind in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not config.is_encoder_decoder:
        return transformers.AutoModelForCausalLM
    raise UnsupportedError(
        f'a model of type "{config.model_type}" is no language model; to plan it, give a Trainer'
        " the model on the meta device, and its step"
    )


def _has_table_of_positions(model: Any, longest: int) -> bool:
    """Unlike rotary positions, a table cannot go past its end. Some keep two rows for padding."""
    tables = (x for x in model.modules() if isinstance(x, nn.Embedding))
    words = model.get_input_embeddings().weight
    return any(x.weight is not words and 0 <= x.num_embeddings - longest <= 2 for x in tables)


def _name(source: str) -> str:
    """A config.json is called after its folder."""
    path = Path(source).absolute()
    if not path.exists():
        return source
    if path.is_dir():
        return path.resolve().name
    return path.parent.resolve().name if path.name == "config.json" else path.stem


def _title(source: str, model: nn.Module, rows: int, sequence: int, precision: str) -> str:
    count = sum(parameter.numel() for parameter in model.parameters())
    size = f"{count / 1e9:.1f}B" if count >= 1e9 else f"{count / 1e6:.1f}M"
    types = "mixed precision" if precision == "mixed" else precision
    return f"{_name(source)}, {size} parameters, {rows:,} x {sequence:,} tokens, {types}"


def capture(
    source: str, rows: int, sequence: int | None, precision: str, max_grad_norm: float | None
) -> LanguageStep:
    """`source` is a file, a folder or a name on the hub. `precision` is "mixed" or a dtype."""
    config = _read_config(source)
    longest = getattr(config.get_text_config(), "max_position_embeddings", None)
    sequence = sequence or min(_USUAL_SEQUENCE, longest or _USUAL_SEQUENCE)
    dtype = torch.float32 if precision == "mixed" else getattr(torch, precision)
    with torch.device("meta"):
        model = _model_class(config).from_config(config, dtype=dtype).train()
        batch = Batch.shaped_as(torch.empty(rows, sequence, dtype=torch.int64))
    if longest and sequence > longest and _has_table_of_positions(model, longest):
        raise ValueError(f"the sequence is {sequence}, and the model embeds {longest} positions")
    optimizer = torch.optim.AdamW(model.parameters())
    state, variables = ModelState(model), _Declared()
    update = Update(optimizer, state, variables, variables.on_use)
    autocast = torch.bfloat16 if precision == "mixed" else None
    recipe = Recipe(_step, autocast, update, max_grad_norm=max_grad_norm)
    captures = {batch.signature: capture_step(state, _step, batch, autocast, training=True)}
    numbers = itertools.count()
    assembly = Assembly(state, variables, recipe, lambda x, _: f"outside/{next(numbers)}/{x}", [])
    settings = Schedule(optimizer, None).now()
    graph = assembly.assemble([batch], find_runs([[batch]]), settings, captures)
    title = _title(source, model, rows, sequence, precision)
    return LanguageStep(graph, deployment.batch_inputs(graph, [[batch]], None), title)
