"""A Trainer whose one graph serves several shapes."""

import copy

import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch.nn import functional as F

from ged.torch import Trainer, UnsupportedError
from torch_checks import (
    adam,
    classify,
    labelled,
    mlp,
    sgd,
    torch_session,  # noqa: F401
    train_eagerly,
)

pytestmark = pytest.mark.unsanitized


def test_a_short_last_batch_needs_no_other_graph(session, client):
    model = mlp(nn.BatchNorm1d(24))
    reference, batches = copy.deepcopy(model), [*labelled(3), *labelled(1, (5, 12))] * 2
    trainer = Trainer(session, model, classify, adam(model), batches[0], dynamic_batch_size="8, 5,")
    before = client.stats()
    losses = trainer.run(batches)
    after = client.stats()
    assert (after.graphs, after.runs) == (before.graphs, before.runs + 1)

    batches += labelled(1, (3, 12))  # It is no gear, and so gets a graph of its own.
    losses += trainer.run(batches[-1:])
    expected = train_eagerly(reference, classify, adam(reference), batches)
    assert losses == pytest.approx(expected, rel=1e-4)
    expected = [classify(reference.eval(), batch).item() for batch in batches[2:4]]
    assert [step.loss for step in trainer.evaluate(batches[2:4])] == pytest.approx(expected, 1e-2)


class Language(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.places = nn.Embedding(20, 16), nn.Embedding(12, 16)
        self.block = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)
        self.head = nn.Linear(16, 20)

    def forward(self, ids):
        mask = nn.Transformer.generate_square_subsequent_mask(ids.shape[1])
        x = self.tokens(ids) + self.places(torch.arange(ids.shape[1]))
        return self.head(self.block(x, mask))


def predict(model, batch):
    return F.cross_entropy(model(batch["ids"][:, :-1]).transpose(1, 2), batch["ids"][:, 1:])


def test_sequence_lengths_share_a_graph(session, client):
    model = Language()
    reference = copy.deepcopy(model)
    batches = [{"ids": torch.randint(20, shape)} for shape in [(4, 6), (2, 12), (4, 9)] * 2]
    trainer = Trainer(session, model, predict, sgd(model), batches[0], gears=batches)
    assert [list(gear.values) for gear in trainer.graph.summary.gears] == [[4, 6], [2, 12], [4, 9]]
    graphs = client.stats().graphs
    expected = train_eagerly(reference, predict, sgd(reference), batches)
    assert trainer.run(batches) == pytest.approx(expected, rel=1e-5)
    assert client.stats().graphs == graphs
    torch.testing.assert_close(trainer.state_dict(), reference.state_dict(), rtol=1e-4, atol=1e-5)


def test_an_accumulated_step_may_end_with_another_gear(session, client):
    model, batches = mlp(), [*labelled(3), *labelled(3, (5, 12))]
    twin = copy.deepcopy(model)
    expected = Trainer(session, twin, classify, sgd(twin), batches[0], accumulate=2).run(batches)
    trainer = Trainer(session, model, classify, sgd(model), batches[0], accumulate=2, gears=batches)
    graphs = client.stats().graphs
    assert trainer.run(batches) == expected
    assert client.stats().graphs == graphs


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"gears": labelled(1, (8, 2, 12))}, ValueError, "float32 of rank 3"),
        ({"gears": [(*labelled(1)[0], "tag")]}, ValueError, "two gears have the shapes"),
        ({"dynamic_batch_size": [8, 0]}, ValueError, '"0" is not a whole number'),
        ({"dynamic_dims": "1;2"}, UnsupportedError, "example batches as gears"),
    ],
)
def test_bad_gears_name_their_fault(session, options, error, words):
    model = mlp()
    with pytest.raises(error, match=words):
        Trainer(session, model, classify, sgd(model), labelled(1)[0], **options)
