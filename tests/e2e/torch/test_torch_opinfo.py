"""A seeded slice of PyTorch's operator database. `make opinfo` runs all of it."""

import random
from collections import Counter

import pytest

pytest.importorskip("torch")

import torch

from ged.torch.lowering import table
from opinfo_judge import DTYPES, OPERATORS, Judge, samples_of
from torch_checks import torch_session  # noqa: F401

pytestmark = pytest.mark.unsanitized

SEED = 0
OPERATORS_PER_TYPE = {"float32": 120, "bfloat16": 50, "int64": 30, "int8": 30, "uint8": 30}


def verdicts(session, name, dtype, count):
    op = OPERATORS[name]
    return list(Judge(session, op, dtype).verdicts(samples_of(op, dtype, SEED)[:count]))


@pytest.mark.parametrize("dtype", OPERATORS_PER_TYPE)
def test_no_sample_gives_a_wrong_result(session, dtype):
    names = [name for name, op in OPERATORS.items() if op.supports_dtype(DTYPES[dtype], "cpu")]
    chosen = random.Random(f"{SEED} {dtype}").sample(names, OPERATORS_PER_TYPE[dtype])
    found = [(name, each) for name in chosen for each in verdicts(session, name, DTYPES[dtype], 4)]
    assert [(name, each.detail) for name, each in found if each.kind == "wrong"] == []
    kinds = Counter(each.kind for _, each in found)
    assert kinds["right"] > 0.6 * len(found), kinds  # Refusing everything must not pass.


@pytest.mark.parametrize(
    ("operator", "aten", "lowering"),
    [
        ("erfc", "erfc", lambda c, x: 1 - x.map("Erf")),
        ("tanh", "tanh_backward", lambda c, dy, y: dy * (1 - y)),
        ("flip", "flip", lambda c, x, dims: x),
    ],
)
def test_a_wrong_lowering_is_found(session, monkeypatch, operator, aten, lowering):
    monkeypatch.setitem(table._LOWERINGS, aten, lowering)
    assert "wrong" in {each.kind for each in verdicts(session, operator, torch.float32, 8)}


def test_a_refusal_is_counted_apart(session):
    assert {each.kind for each in verdicts(session, "linalg.inv", torch.float32, 2)} == {"refused"}
