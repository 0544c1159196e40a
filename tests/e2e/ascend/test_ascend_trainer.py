"""PyTorch training through the double of CANN follows training on the host back end."""

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

import torch
import transformers
from torch import nn

from ascend import Ascend, host_ops
from ged.torch import Trainer
from test_torch_devices import assert_follows, images, texts, train
from test_torch_models import SMALL, gpt2, own_loss
from torch_checks import (
    adam,
    classify,
    labelled,
    mlp,
    sgd,
    smooth_cnn,
    torch_session,  # noqa: F401
)

pytestmark = pytest.mark.unsanitized


@pytest.fixture(scope="module")
def ascend(tmp_path_factory):
    with Ascend(tmp_path_factory.mktemp("ascend")) as running:
        yield running


def pooled_cnn():
    return nn.Sequential(nn.Conv2d(3, 3, 3, padding=1, groups=3), nn.MaxPool2d(2), smooth_cnn())


def llama(layers=1, dropout=0.0):
    sizes = SMALL | {"num_hidden_layers": layers, "num_key_value_heads": 2, "intermediate_size": 48}
    config = transformers.LlamaConfig(**sizes, attention_dropout=dropout, use_cache=False)
    return transformers.LlamaForCausalLM(config)


JOBS = {
    "cnn": (pooled_cnn, classify, images, sgd, "aclnnConvolutionBackward"),
    "gpt2": (gpt2, own_loss, texts, adam, "aclnnLayerNorm"),
}


@pytest.mark.parametrize("devices", [1, 2])
@pytest.mark.parametrize("name", JOBS)
def test_a_trainer_follows_the_host(ascend, session, name, devices):
    make_model, step, make_batches, optimizer, call = JOBS[name]
    model, batches, before = make_model(), make_batches(4), ascend.calls()
    with ascend.client.session() as device:
        course = train(device, model, step, batches, optimizer, devices=devices)
        assert_follows(course, train(session, model, step, batches, optimizer))
        assert host_ops(course.trainer.graph) == set()
    assert (ascend.calls() - before)[call]
    assert ascend.ask()["broken"] == []


@pytest.mark.parametrize(
    "options", [{"devices": 2, "shard": "weight"}, {"swap": True, "memory_limit": 30_000}], ids=str
)
def test_accumulation_stays_on_the_device(ascend, session, options):
    def step(model, batch):
        return classify(model, batch), {"rows": batch[0].sum(1)}

    model = mlp(*[nn.Linear(24, 24) for _ in range(12)])
    given = (model, step, labelled(6))
    with ascend.client.session() as device:
        course = train(device, *given, accumulate=3, **options)
        assert_follows(course, train(session, *given, accumulate=3))
        assert host_ops(course.trainer.graph) == set()
    assert ascend.ask()["broken"] == []


def test_a_llama_follows_the_host(ascend, session):
    given = (llama(), own_loss, texts(2), adam)
    with ascend.client.session() as device:
        assert_follows(train(device, *given), train(session, *given))


def mixtral():
    sizes = SMALL | {"num_hidden_layers": 1, "num_key_value_heads": 2, "intermediate_size": 48}
    config = transformers.MixtralConfig(**sizes, num_local_experts=4, use_cache=False)
    return transformers.MixtralForCausalLM(config)


@pytest.mark.parametrize(
    ("make_model", "options"),
    [
        (llama, {"devices": 4, "tensor_parallel": 2, "context_parallel": 2, "shard": "state"}),
        (mixtral, {"devices": 4, "tensor_parallel": 2, "expert_parallel": 2}),
    ],
    ids=["llama", "mixtral"],
)
def test_a_mesh_of_devices_follows_the_host(ascend, session, make_model, options):
    given, before = (make_model(), own_loss, texts(3), adam), ascend.calls()
    with ascend.client.session() as device:
        course = train(device, *given, **options)
        assert_follows(course, train(session, *given))
        assert host_ops(course.trainer.graph) == set()
    made = ascend.calls() - before
    assert made["HcclAlltoAll"]
    assert bool(made["aclnnGroupedMatmulV4"]) == (make_model is mixtral)
    assert ascend.ask()["broken"] == []


def test_a_llama_with_dropout_takes_at_most_100_calls_a_layer(ascend):
    def step(model, batch):
        with torch.autocast("cpu", torch.bfloat16):
            return own_loss(model, batch)

    def calls(layers):
        model, batches, before = llama(layers, dropout=0.1), texts(1), ascend.calls()
        with ascend.client.session() as device:
            optimizer = torch.optim.AdamW(model.parameters(), 0.0)
            trainer = Trainer(device, model, step, optimizer, batches[0], seed=1)
            assert len(set(trainer.run(batches * 3))) == 3  # Only the dropout changes.
            assert host_ops(trainer.graph) == set()
        made = ascend.calls() - before
        assert made["aclnnFlashAttentionScoreGrad"] == layers  # Called once, to be captured.
        return sum(made[x] for x in made if x.startswith("aclnn") and not x.endswith("Size"))

    assert calls(2) - calls(1) <= 100
    assert ascend.ask()["broken"] == []
