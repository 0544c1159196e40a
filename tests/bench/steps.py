"""Training steps as a Trainer writes them for one device, of models that have no weights."""

from collections.abc import Callable
from unittest import mock

import torch
import transformers
from torch import nn

from harness import daemon

# isort: split
import ged
from ged.torch import Trainer
from ged.v1 import graph_pb2


def _language_step(make_model: Callable[[], nn.Module], batch: int, tokens: int) -> graph_pb2.Graph:
    """With AdamW, clipped by norm."""
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    with torch.device("meta"):
        model = make_model()
    with (
        daemon() as (address, _),
        ged.connect(address) as client,
        client.session() as session,
        mock.patch.object(session, "build", wraps=session.build) as build,
    ):
        Trainer(
            session,
            model,
            lambda model, ids: model(input_ids=ids, labels=ids, use_cache=False).loss,
            torch.optim.AdamW(model.parameters()),
            example=torch.zeros(batch, tokens, dtype=torch.int64),
            max_grad_norm=1.0,
        ).close()
    graph: graph_pb2.Graph = build.call_args.args[0]
    return graph


def gpt2(batch: int) -> graph_pb2.Graph:
    """124M parameters, and 128 tokens."""
    config = transformers.GPT2Config()
    return _language_step(lambda: transformers.GPT2LMHeadModel(config), batch, 128)


def llama(batch: int) -> graph_pb2.Graph:
    """6.7B parameters, and 64 tokens."""
    config = transformers.LlamaConfig()
    return _language_step(lambda: transformers.LlamaForCausalLM(config), batch, 64)
