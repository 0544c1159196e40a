"""Whole models follow eager PyTorch, through Trainer and through torch.compile."""

import copy

import pytest

pytest.importorskip("torch")
pytest.importorskip("torchvision")
pytest.importorskip("transformers")

import torch
import torchvision
import transformers
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import ged
from ged.torch import Trainer
from torch_checks import (
    adam,
    assert_each_close,
    assert_first_step,
    assert_same_bits,
    classify,
    distance,
    first_step,
    gradients,
    labelled,
    mlp,
    sgd,
    torch_session,  # noqa: F401
    train_eagerly,
)

pytestmark = pytest.mark.unsanitized

SMALL = {"vocab_size": 97, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}


def resnet():
    return torchvision.models.resnet18(num_classes=10)


def smooth_resnet():
    """Without the kinks of ReLU and max pooling, rounding cannot hide a wrong gradient."""
    model = resnet()
    model.maxpool = nn.AvgPool2d(3, 2, 1)
    for module in list(model.modules()):
        if hasattr(module, "relu"):
            module.relu = nn.SiLU()
    return model


def gpt2(dropout=0.0):
    rates = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], dropout)
    config = transformers.GPT2Config(
        **SMALL, **rates, n_positions=16, bos_token_id=0, eos_token_id=0
    )
    return transformers.GPT2LMHeadModel(config)


def images(count):
    return labelled(count, (8, 3, 64, 64), 10)


def texts(count):
    mask = (torch.arange(16) < torch.tensor([[16], [11], [16], [5]])).long()
    ids = torch.randint(97, (count, 4, 16))
    return [{"input_ids": x, "attention_mask": mask, "labels": x} for x in ids]


def own_loss(model, batch):
    return model(**batch).loss


# Rates, and the limits on the first gradient, the losses and the update. Eager float32 stays
# within these of itself in another layout or precision; a wrong gradient does not.
CASES = {
    "mlp": (mlp, labelled, classify, {sgd: 1e-2, adam: 1e-3}, (1e-4, 1e-5, 0.02)),
    "gpt2": (gpt2, texts, own_loss, {sgd: 1e-2, adam: 1e-3}, (1e-4, 1e-5, 0.02)),
    "resnet": (resnet, images, classify, {sgd: 1e-4, adam: 1e-5}, (0.05, 1e-3, 0.3)),
    "smooth_resnet": (smooth_resnet, images, classify, {sgd: 1e-3}, (1e-3, 1e-5, 0.01)),
}


@pytest.mark.parametrize(
    ("name", "make_optimizer"), [(name, make) for name, case in CASES.items() for make in case[3]]
)
def test_ten_steps_follow_eager(session, name, make_optimizer):
    make_model, make_batches, step, rates, (gradient_limit, loss_limit, update_limit) = CASES[name]
    model, batches = make_model(), make_batches(10)
    reference, start = copy.deepcopy(model), copy.deepcopy(model.state_dict())
    optimizer, eager = (make_optimizer(each, rates[make_optimizer]) for each in (model, reference))
    trainer = Trainer(session, model, step, optimizer, example=batches[0])

    losses = trainer.run(batches[:1])
    expected = train_eagerly(reference, step, eager, batches[:1])
    trainer.sync()
    slot, factor = ("momentum_buffer", 1) if make_optimizer is sgd else ("exp_avg", 10)
    for key, p in model.named_parameters():
        first = optimizer.state[p][slot] * factor
        assert distance(first, reference.get_parameter(key).grad) <= gradient_limit, key

    losses += trainer.run(batches[1:])
    expected += train_eagerly(reference, step, eager, batches[1:])
    assert losses == pytest.approx(expected, rel=loss_limit)
    state = trainer.state_dict()
    assert list(state) == list(start)
    for key, end in reference.state_dict().items():
        assert distance(state[key] - start[key], end - start[key]) <= update_limit, key


@pytest.mark.parametrize("name", CASES)
def test_torch_compile_gives_eagers_gradients(session, name):
    make_model, make_batches, step, _, (limit, _, _) = CASES[name]
    model, (batch,) = make_model(), make_batches(1)
    reference = copy.deepcopy(model)
    torch.compiler.reset()
    loss = step(torch.compile(model, backend="ged", options={"session": session}), batch)
    loss.backward()
    expected = step(reference, batch)
    expected.backward()
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    assert_each_close(gradients(model), gradients(reference), limit)
    torch.testing.assert_close(model.state_dict(), reference.state_dict(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("make_model", "make_batches", "step"),
    [
        (lambda: mlp(nn.BatchNorm1d(24), nn.Dropout(0.3)), labelled, classify),
        (lambda: gpt2(dropout=0.1), texts, own_loss),
    ],
)
def test_steps_in_one_call_have_the_bits_of_single_steps(session, make_model, make_batches, step):
    model, batches = make_model(), make_batches(12)
    whole, single = (Trainer(session, model, step, adam(model), batches[0]) for _ in range(2))
    fetched = []
    source = (fetched.append(index) or batches[index % 12] for index in range(40))
    losses = whole.run(source, steps=12)
    assert fetched == list(range(12))
    assert [loss for _ in range(12) for loss in single.run(source, steps=1)] == losses
    assert fetched == list(range(24))
    assert_same_bits(whole.state_dict(), single.state_dict())


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(6, 4, num_layers=2, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(8, 5, batch_first=True)

    def forward(self, x):
        return self.gru(self.lstm(x)[0])[1][0]


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Transformer(8, 2, 1, 1, 16, dropout=0.0, batch_first=True)
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
        self.mask = nn.Transformer.generate_square_subsequent_mask(5)

    def forward(self, x):
        padding = torch.arange(5) >= torch.tensor([[5], [3], [4]])
        y = self.body(x, x.flip(1), tgt_mask=self.mask, src_key_padding_mask=padding)
        return self.attention(y, x, x, key_padding_mask=padding)[0].mean(1)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect", bias=False),
            nn.InstanceNorm2d(8, affine=True, track_running_stats=True),
            nn.LeakyReLU(inplace=True),
        )
        self.middle = nn.Sequential(
            nn.MaxPool2d(2),
            nn.utils.parametrizations.weight_norm(nn.Conv2d(8, 8, 3, padding=1)),
            nn.GroupNorm(2, 8),
            nn.utils.parametrizations.spectral_norm(nn.Conv2d(8, 8, 1, bias=False)),
            nn.BatchNorm2d(8, momentum=None),
            nn.ConvTranspose2d(8, 8, 2, 2),
            nn.BatchNorm2d(8).eval(),
        )
        self.head = nn.Conv2d(16, 5, 1)

    def forward(self, x):
        x = self.down(x)
        return self.head(torch.cat([x, self.middle(x)], 1)).mean((2, 3))


def mobile_block():
    config = torchvision.models.mobilenetv3.InvertedResidualConfig(8, 3, 16, 8, True, "HS", 1, 1, 1)
    block = torchvision.models.mobilenetv3.InvertedResidual(config, nn.BatchNorm2d)
    return nn.Sequential(block, nn.AdaptiveAvgPool2d(2), nn.Flatten())


def vision_transformer():
    model = torchvision.models.VisionTransformer(8, 4, 1, 2, 16, 32, num_classes=5)
    nn.init.normal_(model.heads.head.weight)
    return model


@pytest.mark.parametrize(
    ("make_model", "shape"),
    [
        (Recurrent, (3, 4, 6)),
        (Translator, (3, 5, 8)),
        (UNet, (3, 3, 8, 8)),
        (mobile_block, (3, 8, 6, 6)),
        (vision_transformer, (3, 3, 8, 8)),
    ],
)
def test_other_modules_have_eagers_gradients(session, make_model, shape):
    assert_first_step(session, make_model(), classify, labelled(1, shape)[0], limit=1e-3)


def test_llama_and_bert_have_eagers_gradients(session):
    llama = transformers.LlamaConfig(**SMALL, intermediate_size=48, num_key_value_heads=2)
    bert = transformers.BertConfig(**SMALL, **NO_DROPOUT, intermediate_size=48)
    for model in (transformers.LlamaForCausalLM(llama), transformers.BertForMaskedLM(bert)):
        assert_first_step(session, model, own_loss, transformers.BatchEncoding(texts(1)[0]))


@pytest.mark.parametrize("reentrant", [False, True])
def test_an_activation_checkpoint_repeats_its_dropout(session, reentrant):
    def step(model, batch, wrap=lambda f, x, **_: f(x)):
        hidden = wrap(model[1:], model[0](batch[0]), use_reentrant=reentrant)
        return F.cross_entropy(hidden, batch[1])

    model, (batch,) = mlp(nn.Dropout(0.5)), labelled(1)
    _, plain, _ = first_step(session, model, step, batch)
    _, recomputed, _ = first_step(session, model, lambda m, b: step(m, b, checkpoint), batch)
    assert_each_close(recomputed, plain, 1e-6)


@pytest.mark.parametrize("name", ["mlp", "gpt2"])
def test_autocast_computes_in_bfloat16_over_float32_weights(session, name):
    make_model, make_batches, step, _, _ = CASES[name]
    model, (batch,) = make_model(), make_batches(1)
    result, found, state = first_step(session, model, step, batch, autocast=torch.bfloat16)
    _, exact, _ = first_step(session, model, step, batch)
    with torch.autocast("cpu", torch.bfloat16):
        loss = step(model, batch)
    loss.backward()
    assert result.loss == pytest.approx(loss.item(), rel=5e-3)
    assert_each_close(found, gradients(model), 0.03)
    assert max(distance(found[key], exact[key]) for key in exact) > 1e-3
    assert {x.dtype for x in state.values()} == {torch.float32}


def test_a_model_on_the_meta_device_is_planned_but_not_run(session):
    config = transformers.LlamaConfig(num_hidden_layers=2)
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(config)
        ids = torch.zeros(1, 512, dtype=torch.long)
    batch = {"input_ids": ids, "labels": ids}
    trainer = Trainer(session, model, own_loss, adam(model), batch, soc_version="Ascend910B1")
    weights = sum(p.nbytes for p in model.parameters())
    assert trainer.memory[:2] == pytest.approx((weights, 2 * weights), rel=1e-3)
    assert trainer.memory.arena > 512 * config.vocab_size * 4
    assert trainer.graph.plan().ByteSize() < 2**22
    with pytest.raises(ged.Error, match="meta device"):
        trainer.run([batch])
