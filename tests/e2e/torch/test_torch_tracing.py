"""The tracer's shortcuts give the trace that PyTorch gives without them."""

import pytest

pytest.importorskip("torch")

import torch
import transformers
from torch.utils import _pytree as pytree

from ged.torch import op_cache, tracing
from ged.torch.batches import Batch
from ged.torch.capture import capture
from ged.torch.state import ModelState
from ged.torch.symbols import Symbols, formula

pytestmark = pytest.mark.unsanitized


def listing(traced):
    """Each node's op, arguments, origin and examples, with their storages numbered."""
    storages = {}

    def layout(x):
        numbers = [*x.shape, *x.stride(), x.storage_offset()]
        storage = storages.setdefault(x.untyped_storage()._cdata, len(storages))
        return x.dtype, x.device, [formula(n) for n in numbers], storage

    return [
        (x.format_node(), tracing.origin_of(x), pytree.tree_map_only(torch.Tensor, layout, val))
        for x in traced.module.graph.nodes
        for val in [x.meta.get("val")]
    ]


@pytest.mark.parametrize(("kind", "is_symbolic"), [("mixtral", False), ("llama", True)])
def test_repeated_ops_are_traced_as_pytorch_traces_them(monkeypatch, kind, is_symbolic):
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "vocab_size": 50}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "attention_dropout": 0.1}
    config = transformers.AutoConfig.for_model(kind, **sizes, **heads, use_cache=False)
    state = ModelState(transformers.AutoModelForCausalLM.from_config(config).train())

    def step(model, tokens):
        return model(input_ids=tokens, labels=tokens).loss

    def traced():
        batch = Batch(torch.zeros(3, 7, dtype=torch.int64))
        symbols = Symbols() if is_symbolic else None
        batch = batch.opened([(symbols.add(3), symbols.add(7))]) if symbols else batch
        nodes = listing(capture(state, step, batch, torch.bfloat16, True, symbols).trace)
        return nodes, symbols and set(symbols.conditions())

    repeats, repeat = [], op_cache.OpCache._repeat
    monkeypatch.setattr(op_cache.OpCache, "_repeat", lambda *x: repeats.append(1) or repeat(*x))
    quick = traced()
    assert len(repeats) > len(quick[0]) / 3
    monkeypatch.setattr(op_cache.OpCache, "_describe", lambda *_: None)
    assert quick == traced()


def test_ops_that_differ_in_a_number_s_type_or_in_strides_are_not_confused():
    def function(x):
        return [x * 1, x * 1.0, x * True, x.t() * 1, x[1:] * 1, x[:-1].view(-1), x[1:].view(-1)]

    x = torch.ones(3, 3, dtype=torch.bool)
    found = [node.meta["val"] for node in tracing.trace(function, [x]).outputs]
    for fake, real in zip(found, function(x), strict=True):
        assert (fake.dtype, fake.stride()) == (real.dtype, real.stride())
        assert fake.storage_offset() == real.storage_offset()


OUTSIDE = torch.arange(6.0).reshape(2, 3)


def own_result(x):
    y = x.exp()
    y /= y.sum(-1, keepdim=True)
    return [y.relu_(), y.t()]


def earlier_view(x):
    row = (y := x.exp())[0]
    y.mul_(2)
    return [row, y]


def through_view(x):
    (y := x.exp()).view(-1).add_(1)
    return [y]


def narrower_target(x):
    return [x.bfloat16().add_(x).float()]


def to_input(x):
    return [x.view(-1).mul_(2)]


def to_captured(x):
    return [OUTSIDE.view(2, 3).add_(x)]


@pytest.mark.parametrize(
    "function", [own_result, earlier_view, through_view, narrower_target, to_input, to_captured]
)
def test_only_a_write_that_another_tensor_may_see_is_traced_again(monkeypatch, function):
    records, record = [], tracing._record
    monkeypatch.setattr(tracing, "_record", lambda *x: records.append(1) or record(*x))
    x = torch.rand(2, 3)
    traced = tracing.trace(function, [x])
    assert len(records) == (1 if function is own_result else 2)
    assert bool(traced.updates) == (function in (to_input, to_captured))
    found = torch.fx.Interpreter(traced.module).run(
        x.clone(), *map(torch.clone, traced.captured), enable_io_processing=False
    )
    torch.testing.assert_close(list(found), function(x))
