"""Pipelines follow one device when combined with the other options, which keep their savings."""

import functools
import math

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

import torch
import transformers
from torch import nn

import ged
from ged.torch import Trainer
from test_torch_devices import assert_follows, ops, texts, train
from test_torch_models import SMALL, own_loss
from torch_checks import adam, classify, labelled, mlp, torch_session  # noqa: F401

pytestmark = [pytest.mark.unsanitized, pytest.mark.filterwarnings("error::ged.BuildWarning")]

INTERLEAVED = {"devices": 4, "pipeline_stages": 2, "virtual_stages": 2, "micro_batches": 4}


@pytest.fixture(scope="module")
def llama(daemon):
    """Trains a Llama with dropout for three steps, with some options."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    config = transformers.LlamaConfig(
        **SMALL, intermediate_size=64, num_key_value_heads=2, attention_dropout=0.1
    )
    given = (transformers.LlamaForCausalLM(config), own_loss, texts(3), adam)
    with ged.connect(daemon.address) as client, client.session() as session:
        yield functools.cache(
            lambda **options: train(session, *given, max_grad_norm=1.0, **options)
        )


def fullest(course):
    return course.trainer.graph.summary.memory_bytes


@pytest.mark.parametrize("level", ["gradient", "weight"])
def test_passes_that_gather_and_scatter_follow_one_device(llama, level):
    assert_follows(llama(**INTERLEAVED, shard=level), llama())


@pytest.mark.parametrize(
    "options",
    [
        {"pipeline_stages": 2, "micro_batches": 4},
        {"pipeline_stages": 2, "virtual_stages": 2, "micro_batches": 3, "accumulate": 2},
        {"micro_batches": 4},
        {"accumulate": 2},
        {},
    ],
)
def test_each_shard_level_saves_its_share_of_memory(session, options):
    with torch.device("meta"):
        model = nn.Sequential(*(nn.Linear(2048, 2048, bias=False) for _ in range(48)))
        example = (torch.empty(32, 2048), torch.empty(32, dtype=torch.int64))
    options |= {"devices": 8, "max_grad_norm": 1.0, "soc_version": "Ascend910B2"}
    state, gradient, weight = (
        Trainer(session, model, classify, adam(model), example, shard=level, **options).estimate
        for level in ("state", "gradient", "weight")
    )
    stages = options.get("pipeline_stages", 1)
    others = 48 * 2048 * 2048 * 4 / stages * (1 - stages / 8)  # A stage's weights, less a shard.
    sums = others if options.keys() & {"micro_batches", "accumulate"} else 0
    assert state.device_bytes - gradient.device_bytes > 0.4 * sums
    assert gradient.device_bytes - weight.device_bytes > 0.3 * others


def test_accumulation_adds_to_the_pipelines_own_sums(session):
    with torch.device("meta"):
        model = nn.Sequential(*(nn.Linear(2048, 2048) for _ in range(8)))
        example = (torch.empty(8, 2048), torch.empty(8, dtype=torch.int64))
    options = {"devices": 2, "pipeline_stages": 2, "autocast": torch.bfloat16}
    once, twice = (
        Trainer(session, model, classify, adam(model), example, accumulate=n, **options).estimate
        for n in (1, 2)
    )
    assert twice.device_bytes < 1.03 * once.device_bytes


def test_swap_moves_the_activations_that_wait(llama):
    plain = llama(**INTERLEAVED, shard="state")
    first = plain.trainer.graph.plan().deployment.classes[0]
    limit = int(0.7 * (fullest(plain) - first.variable_bytes))
    course = llama(**INTERLEAVED, shard="state", swap=True, memory_limit=limit, recompute="none")
    assert_follows(course, llama())
    assert fullest(course) <= limit
    plan = course.trainer.graph.plan()
    first = plan.deployment.classes[0]
    stashes = {stash.slot for stash in first.plan.stashes if stash.depth > 1}
    buffers = [x for program in plan.programs[: first.program_count] for x in program.buffers]
    slots = [x for x in buffers if x.space == ged.v1.plan_pb2.SPACE_SLOT and x.index in stashes]
    assert any(x.memory_type == ged.v1.plan_pb2.MEMORY_TYPE_SWAP for x in slots)


def test_a_stage_sends_the_norms_of_all_its_gradients_at_once(llama):
    plan = llama(**INTERLEAVED, shard="state").trainer.graph.plan()
    tasks = [task for program in plan.programs for task in program.tasks]
    sent = [x.inputs[0].dims for x in tasks if x.steps and x.steps[0].op == "SendReceive"]
    assert sum(math.prod(dims) == 1 for dims in sent) <= 4  # Of 21 parameters.


def test_tensor_parallelism_and_recomputation_follow_one_device(llama):
    assert_follows(llama(**INTERLEAVED, tensor_parallel=2, recompute="full"), llama())


@pytest.mark.parametrize("axis", ["tensor_parallel", "context_parallel"])
def test_stages_send_only_a_ranks_share_of_what_passes_between_layers(session, axis):
    tokens, width = 1024, 1024
    sizes = {"hidden_size": width, "intermediate_size": 4 * width, "num_hidden_layers": 4}
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SMALL | sizes))
        batch = torch.empty(4, tokens, dtype=torch.int64)
    options = INTERLEAVED | {axis: 2, "soc_version": "Ascend910B2"}
    example = {"input_ids": batch, "labels": batch}
    plan = Trainer(session, model, own_loss, adam(model), example, **options).graph.plan()
    tasks = [task for program in plan.programs for task in program.tasks]
    sent = [x.inputs[0].dims for x in tasks if x.steps and x.steps[0].op == "SendReceive"]
    assert max(map(math.prod, sent)) == tokens * width // 2


@pytest.mark.parametrize(
    "options",
    [
        {"micro_batches": 3},
        {"devices": 2, "pipeline_stages": 2, "virtual_stages": 2},
        {"devices": 4, "pipeline_stages": 2, "micro_batches": 3, "shard": "weight"},
        {"devices": 4, "pipeline_stages": 2, "micro_batches": 2, "accumulate": 2},
    ],
)
def test_batches_of_other_lengths_are_gears_of_one_pipeline(session, options):
    batches = [labelled(1, (length, 12))[0] for length in (13, 13, 4, 4, 13, 1)]
    model = mlp(nn.Dropout(0.2), nn.Linear(24, 24), nn.Tanh(), nn.Linear(24, 24))
    given = (session, model, classify, batches)
    course = train(*given, dynamic_batch_size=[4, 1], **options)
    assert_follows(course, train(*given, accumulate=options.get("accumulate", 1)))
    assert len(course.trainer.graph.summary.gears) >= 3
    assert ("SendReceive" in ops(course.trainer)) == ("devices" in options)
    assert course.trainer.estimate.step_seconds > 0
