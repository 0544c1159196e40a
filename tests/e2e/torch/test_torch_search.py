"""parallel=auto finds about the fastest plan that fits, and changes no result."""

import itertools
import math
import re

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

import torch
import transformers
from torch import nn

import ged
from ged.torch import Trainer
from test_torch_devices import assert_follows, images, texts, train
from test_torch_models import gpt2, own_loss
from torch_checks import adam, classify, smooth_cnn, torch_session  # noqa: F401

pytestmark = [pytest.mark.unsanitized, pytest.mark.filterwarnings("error::ged.BuildWarning")]

DEGREES = ("tensor_parallel", "context_parallel", "pipeline_stages")
ROWS, MIB = 4, 2**20


@pytest.fixture(scope="module")
def build(daemon):
    """Builds the training step of a small Llama for Ascend, which is captured once."""
    sizes = {"hidden_size": 512, "intermediate_size": 1536, "num_attention_heads": 4}
    config = transformers.LlamaConfig(num_hidden_layers=2, vocab_size=2048, **sizes)
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(config)
        example = torch.empty(ROWS, 2048, dtype=torch.int64)
    with ged.connect(daemon.address) as client, client.session() as session:
        real, calls = session.build, []
        session.build = lambda graph, **given: calls.append((graph, given)) or real(graph, **given)

        def step(model, tokens):
            return model(input_ids=tokens, labels=tokens, use_cache=False).loss

        given = {"soc_version": "Ascend910B2", "devices": 4, "autocast": torch.bfloat16}
        with Trainer(session, model, step, adam(model), example, **given):
            graph, base = calls[0]

            def built(**options):
                with real(graph, **base | options) as each:
                    return each.summary.estimate, each.plan()

            yield built


def as_keywords(options):
    return {field.name: value for field, value in options.ListFields()}


def seconds(build, **options):
    try:
        return build(**options)[0].step_seconds
    except (ged.InvalidArgumentError, ged.ResourceExhaustedError):
        return math.inf


def all_strategies():
    for degrees in itertools.product((1, 2, 4), repeat=3):
        replicas = 4 // math.prod(degrees)
        for count, shard in itertools.product((1, 2), ("none", "gradient", "weight")):
            if replicas and count * replicas <= ROWS:
                yield dict(zip(DEGREES, degrees, strict=True), micro_batches=count, shard=shard)


def test_it_is_as_fast_as_any_strategy_with_room_and_without(build):
    free = [(seconds(build, **each), each) for each in all_strategies()]
    estimate, _ = build(parallel="auto")
    assert estimate.step_seconds <= 1.03 * min(time for time, _ in free)
    limit = estimate.device_bytes // 2
    tight, _ = build(parallel="auto", memory_limit=limit)
    assert tight.device_bytes <= limit
    rivals = [each for time, each in free if 1.03 * time < tight.step_seconds]
    assert rivals
    for each in rivals:
        assert tight.step_seconds <= 1.03 * seconds(build, memory_limit=limit, **each), each


@pytest.mark.parametrize("given", [{}, {"memory_limit": 130 * MIB}])
def test_the_choice_passed_back_gives_the_same_plan(build, given):
    estimate, plan = build(parallel="auto", **given)
    again, manual = build(**as_keywords(estimate.options), **given)
    assert again == estimate
    assert manual.programs == plan.programs
    assert not manual.HasField("search")


@pytest.mark.parametrize(
    "given",
    [
        {"tensor_parallel": 2},
        {"pipeline_stages": 2, "shard": "none"},
        {"context_parallel": 1, "micro_batches": 2},
        {"virtual_stages": 2},
        {"shard": "state", "recompute": "full"},
    ],
    ids=str,
)
def test_what_is_given_stays(build, given):
    estimate, plan = build(parallel="auto", **given)
    for options in [estimate.options, *(each.options for each in plan.search.candidates)]:
        assert as_keywords(options).items() >= given.items()


def test_the_runners_up_differ_and_say_why_they_lost(build):
    estimate, plan = build(parallel="auto", memory_limit=200 * MIB)
    winner, *others = plan.search.candidates
    assert (winner.step_seconds, winner.device_bytes, winner.compiled, winner.verdict) == (
        pytest.approx(estimate.step_seconds),
        estimate.device_bytes,
        True,
        "",
    )
    layouts = {tuple(getattr(each.options, name) for name in DEGREES) for each in others}
    assert len(layouts) >= 4
    assert plan.search.considered > 50
    for each in others:
        fits = each.device_bytes <= 200 * MIB
        assert re.match(r"is ([\d.]+% slower|no faster)" if fits else "needs .* more", each.verdict)
        assert not fits or each.step_seconds >= winner.step_seconds


def test_a_refusal_names_devices_and_options_that_fit(build):
    with pytest.raises(ged.ResourceExhaustedError, match="no strategy fits 1 device") as caught:
        build(parallel="auto", devices=1, memory_limit=100 * MIB)
    devices, words = re.search(r"(\d+) would, with (.*?)\. ", str(caught.value)).groups()
    pairs = (word.split("=") for word in words.split(", "))
    options = {name: int(value) if value.isdigit() else value for name, value in pairs}
    estimate, _ = build(devices=int(devices), memory_limit=100 * MIB, **options)
    assert estimate.device_bytes <= 100 * MIB
    with pytest.raises(ged.ResourceExhaustedError, match="tensor_parallel.*parallel=auto"):
        build(memory_limit=100 * MIB)


def test_tensor_parallelism_gathers_again_before_it_recomputes(build):
    def repeated(plan):
        tasks = (task for program in plan.programs for task in program.tasks)
        return {task.steps[0].op for task in tasks if task.recomputed}

    roomy, plan = build(tensor_parallel=4)
    assert not repeated(plan)
    for word in ("auto", "none"):
        _, plan = build(
            tensor_parallel=4, recompute=word, memory_limit=roomy.device_bytes - MIB * 9
        )
        assert "AllGather" in repeated(plan)
        assert not repeated(plan) & {"MatMul", "Attention"}


def test_training_under_the_choice_follows_one_device(session):
    torch.manual_seed(0)
    given = (session, gpt2(dropout=0.1), own_loss, texts(2), adam)
    reference = train(*given)
    limit = reference.trainer.estimate.device_bytes // 4  # Too little to only share the batch.
    course = train(*given, devices=4, parallel="auto", memory_limit=limit)
    assert_follows(course, reference)


def test_batch_statistics_get_no_micro_batches(session):
    def plan(model, **options):
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        with Trainer(session, model, classify, optimizer, images(1)[0], **options) as trainer:
            return trainer.estimate, trainer.graph.plan().search.candidates

    model = smooth_cnn()
    assert any(isinstance(each, nn.BatchNorm2d) for each in model.modules())
    _, candidates = plan(model, parallel="auto", devices=2)
    assert {each.options.micro_batches for each in candidates} == {1}
    least, _ = plan(model, recompute="full")
    with pytest.raises(ged.ResourceExhaustedError, match="no strategy fits"):
        plan(model, parallel="auto", memory_limit=least.device_bytes * 2 // 3)
    _, candidates = plan(model, parallel="auto", devices=2, local_batch_norm=True)
    assert {getattr(each.options, name) for each in candidates for name in DEGREES} == {1}
