"""A Trainer on batches whose sizes and lengths vary."""

import copy
import functools
import math
import operator
from unittest import mock

import pytest

pytest.importorskip("torch")

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

import ged
from ged.torch import Trainer, UnsupportedError, lengths
from ged.torch.builder import places
from torch_checks import adam, classify, labelled, sgd, torch_session, train_eagerly  # noqa: F401

pytestmark = pytest.mark.unsanitized


def train(session, client, model, step, batches, optimizer=sgd, **options):
    """Checks the losses and the weights against eager's. Gives the captures and graphs made."""
    reference, graphs = copy.deepcopy(model), client.stats().graphs
    with (
        mock.patch.object(lengths, "capture", wraps=lengths.capture) as capture,
        Trainer(session, model, step, optimizer(model), batches[0], **options) as trainer,
    ):
        losses, count = trainer.run(batches), options.get("accumulate", 1)
        groups = [batches[i : i + count] for i in range(0, len(batches), count)]

        def mean(model, group):
            return sum(step(model, batch) for batch in group) / count

        expected = train_eagerly(reference, mean, optimizer(reference), groups)
        assert losses == pytest.approx(expected, rel=1e-4, abs=1e-6)
        weights = trainer.state_dict()
        torch.testing.assert_close(weights, reference.state_dict(), rtol=1e-3, atol=1e-4)
        return capture.call_count, client.stats().graphs - graphs


def tokens(*shapes):
    return [torch.randint(20, shape) for shape in shapes]


def test_a_llama_on_padded_batches_is_captured_once(session, client):
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 20, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=2, num_key_value_heads=1)
    batches = []
    # The first has as many rows as tokens, and others are as long as a head or the model is wide.
    for ids in tokens((4, 4), (3, 9), (2, 16), (4, 4), (8, 2), (3, 8)):
        mask = torch.arange(ids.shape[1]) < torch.randint(2, ids.shape[1] + 1, (len(ids), 1))
        labels = ids.masked_fill(~mask, -100)
        batches.append({"input_ids": ids, "attention_mask": mask.long(), "labels": labels})
    model = transformers.LlamaForCausalLM(config)
    assert train(session, client, model, lambda m, x: m(**x).loss, batches) == (1, 2)


def arithmetic(y, rows, length):
    y = y[:, 1::2].flip(1) * length**-0.5 + y[:, length // 2, None] / (rows * length)
    return y * torch.full((rows, 1, 1), length % 3) + torch.arange(length)[-1]


def random(y, rows, length):
    return F.dropout(y, 1e-9) * (torch.rand(rows, length, 1) < 2) + 0 * torch.randn_like(y)


SCALES = {5: 1.0, 6: 2.0, 7: 3.0, 9: 4.0}
# What a step does with its activations and extents; the captures and the graphs that it needs.
USES = {
    "arithmetic": (arithmetic, 1, 2),
    "random": (random, 1, 2),
    "isinstance": (lambda y, _, n: y * 2 if isinstance(n, int) else y, 1, 2),
    "type": (lambda y, _, n: y * 2 if type(n) is int and isinstance(int, type) else y, 1, 2),
    "branch": (lambda y, _, n: y * 2 if n > 6 else y, 2, 3),
    "equal extents": (lambda y, rows, n: y * 2 if rows == n else y, 2, 3),
    "python number": (lambda y, _, n: y * math.log(n), 4, 5),
    "text": (lambda y, _, n: y * float(f"0.{n}"), 4, 5),
    "dict key": (lambda y, _, n: y * SCALES[n], 5, 4),
    "lowering that counts": (lambda y, _, n: y.var(1), 1, 5),
}


@pytest.mark.parametrize("name", USES)
def test_what_a_step_makes_of_a_length_is_right_for_every_length(session, client, name):
    use, *counts = USES[name]
    batches = tokens((3, 5), (3, 7), (6, 6), (3, 9), (3, 5))

    def step(model, ids):
        return use(model(ids), *ids.shape).square().mean()

    assert train(session, client, nn.Embedding(20, 4), step, batches, adam) == tuple(counts)


def matched(n):
    match n:
        case int():
            return True
    return False


def looked_up(n):
    try:
        return n in SCALES
    except TypeError:
        return False


dispatched = functools.singledispatch(lambda _: False)
dispatched.register(int, lambda _: True)


TYPE_TESTS = [
    *(matched, looked_up, dispatched, np.isscalar),
    lambda n: n.__class__ is int,
    lambda n: (n > 2) is True,
    lambda n: hasattr(n, "real"),
]


@pytest.mark.parametrize("is_number", TYPE_TESTS)
def test_a_length_passes_any_test_of_its_type(session, client, is_number):
    def step(model, ids):
        return model(ids).square().mean() * (2 if is_number(ids.shape[1]) else 1)

    train(session, client, nn.Embedding(20, 4), step, tokens((3, 5), (3, 7)))


def by_names(ids):
    rows, length = ids.shape
    return rows is length


def by_entries(ids):
    extents = dict(enumerate(ids.shape))
    return extents[0] is extents[1]


@pytest.mark.parametrize(
    "is_square",
    [by_names, by_entries, lambda x: x.size(0) is x.size(1), lambda x: operator.is_(*x.shape)],
)
def test_equal_extents_are_one_object_as_small_integers_are(session, client, is_square):
    def step(model, ids):
        return model(ids).square().mean() * (2 if is_square(ids) else 1)

    train(session, client, nn.Embedding(20, 4), step, tokens((3, 5), (4, 4), (3, 7)))


def mean_square(model, ids):
    return model(ids).square().mean()


def test_an_extent_of_1_is_captured_apart(session, client):
    def step(model, ids):
        return model(ids).squeeze().sum(0).square().mean()

    batches = tokens((3, 5), (1, 5), (4, 1), (1, 7), (2, 2))
    assert train(session, client, nn.Embedding(20, 4), step, batches) == (3, 4)


def test_lengths_that_were_equal_by_chance_may_part(session, client):
    def step(model, pair):
        return (model(pair[0]) @ model(pair[1]).mT).square().mean()

    pairs = [tokens((2, first), (2, second)) for first, second in [(4, 4), (4, 6), (7, 3), (5, 5)]]
    assert train(session, client, nn.Embedding(20, 4), step, pairs) == (2, 3)


def test_other_batches_are_captured_with_symbols_once_they_vary(session, client):
    batches = [labelled(1, (rows, 2, 6, 6))[0] for rows in (8, 5, 8, 12, 3)]
    model = nn.Sequential(
        *(nn.Conv2d(2, 3, 1), nn.BatchNorm2d(3), nn.Conv2d(3, 5, 3), nn.AvgPool2d(4), nn.Flatten())
    )
    assert train(session, client, model, classify, batches) == (2, 2)


def test_accumulated_batches_may_differ_in_length(session, client):
    batches = tokens((2, 5), (3, 7), (2, 4), (2, 9), (4, 3), (2, 5), (2, 5), (2, 5), (2, 5))
    counts = train(session, client, nn.Embedding(20, 4), mean_square, batches, accumulate=3)
    assert counts == (1, 2)


def test_an_accumulated_steps_graph_does_not_grow_with_its_batches(session):
    def nodes(count):
        model = nn.Embedding(20, 4)
        with mock.patch.object(session, "build", wraps=session.build) as build:
            Trainer(session, model, mean_square, sgd(model), *tokens((2, 5)), accumulate=count)
        return [len(call.args[0].nodes) for call in build.call_args_list]

    known, unknown = nodes(2)
    assert nodes(9) == [known, unknown]


def test_a_metric_may_have_a_row_for_each_token(session):
    def step(model, ids):
        return mean_square(model, ids), {"ids": ids.flatten(), "count": ids.numel()}

    model, batches = nn.Embedding(20, 4), tokens((2, 5), (3, 7))
    (result,) = Trainer(session, model, step, sgd(model), batches[0], accumulate=2).iterate(batches)
    assert result.metrics["ids"].tolist() == [x for ids in batches for x in ids.flatten().tolist()]
    assert result.metrics["count"] == (10 + 21) / 2


def test_shards_get_a_plan_for_each_shape_from_one_capture(session, client):
    batches, options = tokens((4, 5), (4, 7), (6, 3)), {"devices": 2, "shard": "state"}
    assert train(session, client, nn.Embedding(20, 4), mean_square, batches, **options) == (1, 3)


def test_the_examples_plan_makes_room_for_another_length(session, start_daemon):
    model, batches = nn.Embedding(20, 2048), tokens((2, 1000), (2, 999), (2, 1000))
    with Trainer(session, model, mean_square, sgd(model), batches[0]) as roomy:
        expected, limit = roomy.run(batches), roomy.memory.arena * 3 // 2
    with ged.connect(start_daemon(f"--max-session-bytes={limit}").address) as tight:
        trainer = Trainer(tight.session(), model, mean_square, sgd(model), batches[0])
        assert trainer.run(batches) == expected
        assert tight.stats().graphs == 1


def test_another_length_holds_only_a_few_gradients_at_once(session, client):
    def used():
        listed = client.ListSessions({}).sessions
        return next(x.memory_bytes for x in listed if x.session_id == session.id)

    model = nn.Sequential(nn.Embedding(20, 256), *(nn.Linear(256, 256) for _ in range(16)))
    batches = tokens((2, 5), (2, 6))
    trainer = Trainer(session, model, mean_square, sgd(model), batches[0])
    trainer.run(batches[:1])
    before = used()
    trainer.run(batches[1:])
    assert 0 < used() - before < sum(x.nbytes for x in model.parameters()) / 2


def test_the_example_keeps_its_plan_for_known_shapes(session):
    model, (ids,) = nn.Embedding(20, 4), tokens((3, 5))
    symbolic = Trainer(session, model, mean_square, sgd(model), ids)
    with mock.patch.object(lengths, "_token_axes", return_value=set()):
        plain = Trainer(session, model, mean_square, sgd(model), ids)
    assert list(symbolic.graph.summary.queues[0].tensors[0].dims) == [3, 5]
    assert symbolic.memory == plain.memory


def test_a_change_to_the_script_reaches_every_length(session):
    model, batches = nn.Embedding(20, 4), tokens((3, 5), (3, 7))
    model.scale = 1.0
    trainer = Trainer(
        session, model, lambda m, x: mean_square(m, x) * m.scale, sgd(model, lr=0), batches[0]
    )
    before = trainer.run(batches)
    model.scale = 3.0
    assert trainer.run(batches[::-1])[::-1] == pytest.approx([3 * loss for loss in before])


def test_a_count_of_tokens_in_python_is_refused(session):
    def step(model, ids):
        model.seen += ids.numel()
        return mean_square(model, ids) / model.seen

    model = nn.Embedding(20, 4)
    model.seen = 0
    with pytest.raises(UnsupportedError, match=r"carries model\.seen"):
        Trainer(session, model, step, sgd(model), *tokens((3, 5)))
    assert type(model.seen) is int


CACHES = {  # What fills it, whether one of that length serves n tokens, and whether order matters.
    "growing": (lambda n: (torch.arange(n) / 7).cos(), lambda have, n: have >= n, False),
    "exact": (lambda n: torch.arange(n) / n, lambda have, n: have == n, False),
    "by a number": (lambda n: torch.arange(9) * math.log(n), lambda have, n: True, True),
    "scaled": (lambda n: torch.arange(n) / n, lambda have, n: have >= n, True),
}


@pytest.mark.parametrize("name", CACHES)
def test_a_cache_whose_values_depend_on_earlier_lengths_is_refused(session, client, name):
    fill, serves, is_refused = CACHES[name]

    def step(model, x):
        if model.table is None or not serves(model.table.shape[0], x.shape[1]):
            model.table = fill(x.shape[1])
        return (model(x) + model.table[: x.shape[1], None]).sin().mean()

    model, batches = nn.Embedding(20, 3), tokens((2, 5), (2, 9), (2, 4))
    model.table = None
    if is_refused:
        with pytest.raises(UnsupportedError, match=r"model\.table.*shapes of earlier batches"):
            train(session, client, model, step, batches)
    else:
        train(session, client, model, step, batches)


def test_places_are_those_of_a_python_slice():
    bounds = [None, *range(-6, 7)]
    for extent in range(5):
        for cut in (slice(a, b, step) for a in bounds for b in bounds for step in (-2, -1, 1, 3)):
            kept = range(extent)[cut]
            assert places(extent, cut.start, cut.stop, cut.step) == (kept.start, len(kept))
