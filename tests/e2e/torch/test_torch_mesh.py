"""Training under tensor, context and expert parallelism follows training on one device."""

import collections
import functools
import warnings

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

import torch
import transformers
from torch import nn

import ged
from test_torch_devices import assert_follows, texts, train
from test_torch_models import SMALL, gpt2, own_loss
from torch_checks import (
    adam,
    assert_each_close,
    classify,
    first_step,
    labelled,
    step_as_ddp,
    torch_session,  # noqa: F401
)

pytestmark = [pytest.mark.unsanitized, pytest.mark.filterwarnings("error::ged.BuildWarning")]

SIZES = SMALL | {"vocab_size": 100, "intermediate_size": 48}
DECODER = SIZES | {"num_key_value_heads": 2, "attention_dropout": 0.1}
MODELS = {
    "llama": lambda: transformers.LlamaForCausalLM(transformers.LlamaConfig(**DECODER)),
    "bert": lambda: transformers.BertForMaskedLM(transformers.BertConfig(**SIZES)),
    "mixtral": lambda: transformers.MixtralForCausalLM(
        transformers.MixtralConfig(**DECODER, num_local_experts=4, router_jitter_noise=0.05)
    ),
    "gpt2": lambda: gpt2(dropout=0.1),  # It has one weight for q, k and v, and 97 words.
}
COLLECTIVES = {"AllReduce", "AllGather", "ReduceScatter", "AllToAll"}


@pytest.fixture(scope="module")
def courses(daemon):
    """Trains a model for four steps, with some options, and on one device."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    models, batches = {name: make() for name, make in MODELS.items()}, texts(4)
    with ged.connect(daemon.address) as client, client.session() as session:

        @functools.cache
        def course(name, **options):
            given = (session, models[name], own_loss, batches, adam)
            return train(*given, max_grad_norm=1.0, **options)

        def both(name, **options):
            alone = {key: options[key] for key in options.keys() & {"accumulate"}}
            return course(name, **options), course(name, **alone)

        yield both


def collectives(trainer, scope=""):
    """Counts them by op, among the nodes whose names have that text."""
    tasks = (task for program in trainer.graph.plan().programs for task in program.tasks)
    ops = (task.steps[0].op for task in tasks if task.steps and scope in task.node)
    return collections.Counter(op for op in ops if op in COLLECTIVES)


def options_of(text):
    """Reads "tensor_parallel=2 shard=state"."""
    pairs = (word.split("=") for word in text.split())
    return {key: int(value) if value.isdigit() else value for key, value in pairs}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("llama", "devices=4 tensor_parallel=4 recompute=full"),
        ("llama", "devices=4 context_parallel=4 shard=weight"),
        ("llama", "devices=12 tensor_parallel=2 context_parallel=2 shard=state"),
        ("llama", "devices=8 tensor_parallel=2 context_parallel=2 pipeline_stages=2"),
        ("llama", "devices=4 tensor_parallel=2 accumulate=2 micro_batches=2 shard=gradient"),
        ("bert", "devices=8 tensor_parallel=2 context_parallel=2 shard=weight"),
        ("bert", "devices=8 tensor_parallel=2 pipeline_stages=2 recompute=full"),
        ("gpt2", "devices=4 tensor_parallel=2 context_parallel=2"),
        ("mixtral", "devices=8 tensor_parallel=2 context_parallel=2 expert_parallel=2 shard=state"),
        ("mixtral", "devices=12 expert_parallel=2 pipeline_stages=2 shard=weight"),
        ("mixtral", "devices=4 expert_parallel=2 micro_batches=2 recompute=full shard=gradient"),
    ],
)
def test_a_mesh_follows_one_device(courses, name, options):
    assert_follows(*courses(name, **options_of(options)))


@pytest.mark.parametrize(("name", "layer"), [("llama", "layers.1."), ("bert", "layer.1.")])
def test_tensor_parallelism_has_megatrons_collectives_and_halves_the_weights(courses, name, layer):
    course, reference = courses(name, devices=2, tensor_parallel=2)
    assert_follows(course, reference)
    assert collectives(course.trainer, layer) == {"AllGather": 4, "ReduceScatter": 4}
    plan = course.trainer.graph.plan()
    split = {variable.name for variable in plan.deployment.split_variables}
    whole = [x.info for x in plan.variables if x.info.name not in split and len(x.info.dims) == 2]
    assert [x.name for x in whole if "embed_tokens" in x.name or layer in x.name] == []


def test_context_parallelism_only_trades_tokens_for_heads(courses):
    course, reference = courses("bert", devices=2, context_parallel=2)
    assert_follows(course, reference)
    found = collectives(course.trainer)
    assert (found["AllToAll"], found["AllGather"]) == (2 * 8, 0)


def test_expert_parallelism_keeps_rows_with_their_experts_between_products(courses):
    course, reference = courses("mixtral", devices=4, expert_parallel=4)
    assert_follows(course, reference)
    assert collectives(course.trainer)["AllToAll"] == 2 * 2
    assert course.trainer.memory.model < 0.6 * reference.trainer.memory.model


def test_a_refusal_names_the_heads_that_do_not_divide(courses):
    with pytest.raises(ged.InvalidArgumentError, match="has 2 heads of queries and 1 of keys on"):
        courses("llama", devices=8, tensor_parallel=2, context_parallel=4)


class NormedTokens(nn.Module):
    """The first norm's channels are a block's inner width, and the second's are the model's."""

    def __init__(self):
        super().__init__()
        self.products = nn.ModuleList([nn.Linear(8, 16), nn.Linear(16, 8)])
        self.norms = nn.ModuleList([nn.BatchNorm1d(16), nn.BatchNorm1d(8)])

    def forward(self, x):
        for product, norm in zip(self.products, self.norms, strict=True):
            x = norm(product(x).mT).mT.tanh()
        return x.mean(1)


@pytest.mark.parametrize(
    "options",
    [
        {"devices": 4, "tensor_parallel": 2, "local_batch_norm": True},
        {"devices": 4, "tensor_parallel": 2, "context_parallel": 2, "micro_batches": 2},
    ],
)
def test_local_statistics_are_of_a_share_of_the_batch_with_whole_sequences(session, options):
    model, (batch,) = NormedTokens(), labelled(1, (4, 4, 8))
    warnings.filterwarnings("ignore", ".*from each micro-batch alone")
    result, found, _ = first_step(session, model, classify, batch, **options)
    shares = list(zip(*(x.chunk(2) for x in batch), strict=True))
    losses, expected, _ = step_as_ddp(model, classify, shares)
    assert result.loss == pytest.approx(sum(losses) / 2, rel=1e-5)
    assert_each_close(found, expected, 1e-3)
