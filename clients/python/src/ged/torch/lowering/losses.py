"""Lowers log-softmax, the negative log likelihood and their gradients to ged's cross-entropy.

PyTorch traces a cross-entropy as those two ops, and ged has one operator that needs no tensor of
log-probabilities. Each op is lowered by itself, and also leaves a hint on its result that names its
inputs. Where the next op finds the hint it uses those inputs directly, and the first lowering
becomes dead code.
"""

from typing import Any

import torch

from ged.torch.builder import Value
from ged.torch.lowering.indexing import from_start
from ged.torch.lowering.table import Call, lowers

_NONE, _MEAN, _SUM = range(3)


def _class_axis(x: Value) -> int:
    return min(x.rank - 1, 1)


def _classes_last(x: Value) -> list[int]:
    return sorted(range(x.rank), key=lambda axis: axis == _class_axis(x))


def _rows(x: Value) -> Value:
    """[N, C, ...] as a row of classes for each label."""
    classes = x.shape[_class_axis(x)]
    return x.widen().permute(_classes_last(x)).reshape([x.size // classes, classes])


def _unrows(rows: Value, x: Value) -> Value:
    order = _classes_last(x)
    return rows.reshape([x.shape[axis] for axis in order]).unpermute(order)


def _cross_entropy(logits: Value, labels: Value, ignored: int) -> list[Value]:
    """The losses and the log-sum-exps, once for the forward and the backward pass."""
    key = f"cross entropy {labels.name} {ignored}"
    if key not in logits.hints:
        rows = _rows(logits)
        inputs = [rows, labels.flatten().to(torch.int64)]
        results = [(rows.dtype, [labels.size])] * 2
        logits.hints[key] = logits.graph.emit_many(
            "ged.CrossEntropy", inputs, results, ignore_index=ignored
        )
    values: list[Value] = logits.hints[key]
    return values


def _shifted_logits(logits: Value, labels: Value, ignored: int) -> tuple[Value, Value]:
    """The rows and their log-sum-exps, whose difference is the log of the probabilities.

    A log-sum-exp far from 0 has lost the digits of that difference. Less its label's logit, a row
    has the loss for its log-sum-exp, so that shift is made wherever the loss is nearer to 0.
    """
    rows, (losses, sums) = _rows(logits), _cross_entropy(logits, labels, ignored)
    labels = labels.flatten().to(torch.int64)
    places = labels.map("Max", 0).map("Min", rows.shape[1] - 1).unsqueeze(1)
    is_nearer = (losses < sums.map("Abs")).fill(labels.equals(ignored), False)
    shifts = rows.gather(1, places).where(is_nearer.unsqueeze(1), 0)
    return rows - shifts, losses.where(is_nearer, sums)


def _labels(
    rows: Value, labels: Value, weight: Value | None, ignored: int
) -> tuple[Value, Value, Value]:
    """For each label: whether it is ignored, its class or else 0, and its weight or else 0."""
    labels = labels.flatten().to(torch.int64)
    skipped = labels.equals(ignored)
    classes = from_start(labels.fill(skipped, 0), rows.shape[1])
    weights = weight.to(rows.dtype).take(0, classes) if weight else rows.like(1)
    return skipped, classes, weights.fill(skipped, 0)


@lowers("_log_softmax")
def _log_softmax(c: Call, x: Value, dim: int, *_: Any) -> Value:
    lines = x.widen().reshape(x.shape or [1])
    result = lines.apply("LogSoftmax", axis=x.axis(dim)).to(c.dtype)
    if x.axis(dim) == _class_axis(x):
        result.hints["logits"] = x
    return result


@lowers("nll_loss_forward nll_loss2d_forward")
def _nll_loss(
    c: Call, x: Value, labels: Value, weight: Value | None, reduction: int, ignored: int
) -> list[Value]:
    rows = _rows(x)
    skipped, classes, weights = _labels(rows, labels, weight, ignored)
    if logits := x.hints.get("logits"):
        losses = _cross_entropy(logits, labels, ignored)[0]
    else:
        losses = (-rows.gather(1, classes.unsqueeze(1)).flatten()).fill(skipped, 0)
    losses = losses * weights if weight else losses
    if reduction == _NONE:
        return [losses, weights.total()]
    return [losses.total() / (weights.total() if reduction == _MEAN else 1), weights.total()]


@lowers("nll_loss_backward nll_loss2d_backward")
def _nll_loss_backward(
    c: Call,
    dy: Value,
    x: Value,
    labels: Value,
    weight: Value | None,
    reduction: int,
    ignored: int,
    total_weight: Value,
) -> Value:
    rows = _rows(x)
    skipped, classes, weights = _labels(rows, labels, weight, ignored)
    dy = dy.widen().flatten() / (total_weight.widen() if reduction == _MEAN else 1)
    dlosses = (dy * weights).fill(skipped, 0)
    chosen = c.graph.arange(rows.shape[1]).equals(classes.unsqueeze(1))
    result = _unrows((-dlosses).unsqueeze(1).where(chosen, 0), x).to(c.dtype)
    result.hints["nll"] = (x, dlosses, labels, ignored)
    return result


@lowers("_log_softmax_backward_data")
def _log_softmax_backward(c: Call, dy: Value, y: Value, dim: int, *_: Any) -> Value:
    x, dlosses, labels, ignored = dy.hints.get("nll", [None] * 4)
    if x is y and (logits := y.hints.get("logits")):
        rows, sums = _shifted_logits(logits, labels, ignored)
        inputs = [dlosses, rows, labels.flatten().to(torch.int64), sums]
        drows = c.graph.emit("ged.CrossEntropyBackward", inputs, rows.type, ignore_index=ignored)
        return _unrows(drows, logits)
    dy, y = (each.widen().reshape(each.shape or [1]) for each in (dy, y))
    return dy.apply("ged.LogSoftmaxBackward", y, axis=y.axis(dim))
