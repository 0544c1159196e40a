"""Training on several devices follows training on one."""

import copy
import functools
from typing import NamedTuple

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

import torch
import transformers
from torch import nn

import ged
from ged.torch import Trainer
from test_torch_models import SMALL, gpt2, own_loss
from torch_checks import (
    adam,
    assert_each_close,
    classify,
    first_step,
    labelled,
    mlp,
    sgd,
    smooth_cnn,
    step_as_ddp,
    torch_session,  # noqa: F401
)

pytestmark = [pytest.mark.unsanitized, pytest.mark.filterwarnings("error::ged.BuildWarning")]


def texts(count):
    """Padding makes the ranks' counts of labels very unequal."""
    mask = torch.arange(16) < torch.tensor([16, 16, 13, 16, 9, 2, 3, 2]).unsqueeze(1)
    return [
        {"input_ids": x, "attention_mask": mask.long(), "labels": x.where(mask, -100)}
        for x in torch.randint(97, (count, 8, 16))
    ]


def images(count):
    return labelled(count, (6, 3, 19, 12))


class Course(NamedTuple):
    gradients: dict
    losses: list
    updates: dict
    trainer: Trainer


def train(session, model, step, batches, make_optimizer=sgd, **options):
    start, model = model.state_dict(), copy.deepcopy(model)
    optimizer = make_optimizer(model)
    trainer = Trainer(session, model, step, optimizer, batches[0], seed=1, **options)
    losses = trainer.run(iter(batches[: options.get("accumulate", 1)]))
    trainer.sync()
    slot = "momentum_buffer" if make_optimizer is sgd else "exp_avg"
    gradients = {name: optimizer.state[p][slot] for name, p in model.named_parameters()}
    losses += trainer.run(batches[options.get("accumulate", 1) :])
    updates = {name: x - start[name] for name, x in trainer.state_dict().items()}
    return Course(gradients, losses, updates, trainer)


def assert_follows(course, reference):
    """The narrowest of the limits that training on one device keeps to."""
    assert_each_close(course.gradients, reference.gradients, 1e-4)
    assert course.losses == pytest.approx(reference.losses, rel=1e-5)
    assert_each_close(course.updates, reference.updates, 0.01)


def ops(trainer):
    programs = trainer.graph.plan().programs
    return {step.op for program in programs for task in program.tasks for step in task.steps}


@pytest.fixture(scope="module")
def courses(daemon):
    """Trains the CNN or the GPT for ten steps, with some options, and on one device."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    cases = {
        "cnn": (smooth_cnn(), classify, images(10), sgd),
        "gpt": (gpt2(dropout=0.1), own_loss, texts(10), adam),
    }
    with ged.connect(daemon.address) as client, client.session() as session:

        @functools.cache
        def course(name, **options):
            return train(session, *cases[name], max_grad_norm=1.0, **options)

        yield lambda name, **options: (course(name, **options), course(name))


@pytest.mark.parametrize("name", ["cnn", "gpt"])
def test_cut_n_follows_one_device_and_gathers_nothing(courses, name):
    course, reference = courses(name, devices=4, cut="n")
    assert_follows(course, reference)
    assert {"AllReduce", "AllGather"} & ops(course.trainer) == {"AllReduce"}
    assert course.trainer.memory.arena < 0.7 * reference.trainer.memory.arena


@pytest.mark.parametrize("name", ["cnn", "gpt"])
@pytest.mark.parametrize("level", ["state", "gradient", "weight"])
def test_shards_follow_one_device(courses, name, level):
    course, reference = courses(name, devices=4, cut="n", shard=level)
    assert_follows(course, reference)
    memory, whole = course.trainer.memory, reference.trainer.memory
    assert memory.optimizer < 0.5 * whole.optimizer
    assert (memory.model < 0.5 * whole.model) == (level == "weight")


def test_cut_h_follows_one_device(courses):
    course, reference = courses("cnn", devices=3, cut="h")
    assert_follows(course, reference)
    assert {"Halo", "AllGather"} & ops(course.trainer) == {"Halo"}


def test_swap_follows_one_device(courses):
    plain = courses("gpt")[0].trainer
    limit = plain.graph.summary.memory_bytes - plain.memory.arena // 2
    course, reference = courses("gpt", swap=True, memory_limit=limit, recompute="none")
    assert_follows(course, reference)
    assert sum(course.trainer.memory) <= sum(plain.memory) - plain.memory.arena // 2


def test_two_stages_on_four_devices_follow_one_device(courses):
    course, reference = courses("gpt", devices=4, pipeline_stages=2, micro_batches=2)
    assert_follows(course, reference)
    assert "SendReceive" in ops(course.trainer)
    batches = texts(1)
    losses = [each.trainer.evaluate(batches)[0].loss for each in (course, reference)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


def test_a_loss_that_weights_its_classes_stays_in_the_pipeline(session):
    """The build would warn if the backward pass had to wait for the loop's end."""
    model, batches = mlp(), labelled(2, (7, 12))
    weights = torch.rand(model(batches[0][0]).shape[1]) + 0.1

    def step(model, batch):
        return nn.functional.cross_entropy(model(batch[0]), batch[1], weights, ignore_index=1)

    given = (session, model, step, batches)
    assert_follows(train(*given, devices=4, pipeline_stages=2, micro_batches=2), train(*given))


def test_a_stage_whose_loop_only_sends_keeps_it_when_sharded(session):
    """The first stage looks up a vector, and the later ones sum its gradient."""

    class Lookups(nn.Module):
        def __init__(self):
            super().__init__()
            self.trained = nn.Parameter(torch.randn(11))
            self.register_buffer("fixed", torch.randn(11))
            self.layers = nn.Sequential(
                nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 3)
            )

        def forward(self, x):
            return self.layers(self.trained[x] + self.fixed[x]) * self.fixed[x] + self.trained[x]

    def step(model, batch):
        return (model(batch) - 0.3).square().mean()

    given = (session, Lookups(), step, list(torch.randint(11, (2, 7, 3))))
    course = train(*given, devices=6, pipeline_stages=3, micro_batches=3, shard="state")
    assert_follows(course, train(*given))


def test_llama_gathers_nothing(session):
    config = transformers.LlamaConfig(
        **SMALL | {"num_hidden_layers": 1},
        intermediate_size=48,
        num_key_value_heads=2,
        attention_dropout=0.1,
        tie_word_embeddings=True,
    )
    given = (session, transformers.LlamaForCausalLM(config), own_loss, texts(2))
    course = train(*given, devices=3)
    assert_follows(course, train(*given))
    assert "AllGather" not in ops(course.trainer)


def test_local_batch_norm_has_the_arithmetic_of_ddp(session):
    model, (batch,) = smooth_cnn(), images(1)
    result, found, state = first_step(
        session, model, classify, batch, devices=2, cut="n", local_batch_norm=True
    )
    shares = list(zip(*(x.chunk(2) for x in batch), strict=True))
    losses, expected, replicas = step_as_ddp(model, classify, shares)
    assert result.loss == pytest.approx(sum(losses) / 2, rel=1e-5)
    assert_each_close(found, expected, 1e-4)
    for name in (name for name in state if "running" in name):
        mean = sum(each.get_buffer(name) for each in replicas) / 2
        torch.testing.assert_close(state[name], mean, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("lengths", "options"),
    [
        ([7, 7, 3, 7], {"shard": "weight"}),
        ([7, 2, 7, 5], {"dynamic_batch_size": [5, 2]}),
        ([7, 7, 7, 5], {"accumulate": 2}),
        ([7, 7, 7, 5], {"accumulate": 2, "dynamic_batch_size": [5]}),
    ],
)
def test_batches_of_other_lengths(session, lengths, options):
    batches = [labelled(1, (length, 12))[0] for length in lengths]
    given = (session, mlp(nn.Dropout(0.2)), classify, batches)
    course = train(*given, devices=4, **options)
    reference = train(*given, accumulate=options.get("accumulate", 1))
    assert_follows(course, reference)
    losses = [[s.loss for s in each.trainer.evaluate(batches)] for each in (course, reference)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


def test_a_batch_of_one_runs_on_one_device_unless_it_is_the_example(session):
    model, batches = mlp(), [*labelled(1), *labelled(1, (1, 12)), *labelled(1)]
    with pytest.warns(ged.BuildWarning, match="runs on one device: .*nothing to cut"):
        course = train(session, model, classify, batches, devices=2, shard="weight")
    assert_follows(course, train(session, model, classify, batches))
    with pytest.raises(ged.InvalidArgumentError, match="nothing to cut"):
        Trainer(session, model, classify, sgd(model), batches[1], devices=2)


def test_a_batch_of_one_stays_on_the_devices_that_share_a_row(session):
    model, batches = mlp(), [*labelled(1, (4, 12)), *labelled(1, (1, 12))]
    with pytest.warns(ged.BuildWarning, match="runs on 2 devices: .*nothing to cut"):
        course = train(session, model, classify, batches, devices=4, tensor_parallel=2)
    assert_follows(course, train(session, model, classify, batches))


def test_batch_inputs_are_keys_of_the_batch_and_warnings_reach_python(session):
    def step(model, batch):
        return classify(model, (batch["pair"][0] * batch["scale"], batch["pair"][1]))

    model, batch = mlp(), {"scale": torch.rand(12), "pair": labelled(1)[0]}
    given = (session, model, step, sgd(model), batch)
    trainer = Trainer(*given, devices=2, batch_inputs="pair.0; pair.1")
    assert [shared.port for shared in trainer.graph.plan().deployment.shared] == [1, 2]
    with pytest.raises(ValueError, match='has no "x", but scale, pair.0, pair.1'):
        Trainer(*given, devices=2, batch_inputs=["x"])
    with pytest.warns(ged.BuildWarning, match="every rank repeats"):
        Trainer(
            session,
            model,
            lambda m, b: m(b[0].exp().softmax(0)).sum(),
            sgd(model),
            batch["pair"],
            devices=2,
        )
