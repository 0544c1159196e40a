"""Lowers ATen's matrix products, and scaled dot-product attention with its gradient.

Products become ged's MatMul. Attention is written out as products and a softmax, with its masks and
its grouped heads.
"""

import math
from typing import Any

import torch

from ged.torch.builder import Value
from ged.torch.errors import UnsupportedError
from ged.torch.lowering.reductions import safe_softmax
from ged.torch.lowering.table import Call, lowers


@lowers("mm.default bmm.default")
def _product(c: Call, a: Value, b: Value) -> Value:
    return a @ b


@lowers("addmm.default baddbmm.default")
def _add_product(c: Call, bias: Value, a: Value, b: Value, beta: float, alpha: float) -> Value:
    if not alpha:  # As in BLAS, a term whose factor is 0 is not read.
        return (bias.widen() * beta if beta else bias.like(0)).expand(c.shape)
    product = (a.widen() @ b.widen()) * alpha
    return product + bias.widen() * beta if beta else product


def _share_heads(x: Value, heads: int) -> Value:
    """Repeats each head of the keys or values for its group of query heads."""
    batch, groups, *rest = x.shape
    if groups == heads:
        return x
    repeated = x.unsqueeze(2).expand([batch, groups, heads // groups, *rest])
    return repeated.reshape([batch, heads, *rest])


def _sum_heads(dx: Value, groups: int) -> Value:
    batch, heads, *rest = dx.shape
    if groups == heads:
        return dx
    return dx.reshape([batch, groups, heads // groups, *rest]).reduce("Sum", [2])


def _attention_weights(
    q: Value, k: Value, dropout: float, causal: bool, mask: Value | None, scale: float
) -> tuple[Value, Value]:
    """The scores and their softmax. The gradient asks again, and ged merges the two."""
    if dropout:
        raise UnsupportedError("dropout within the fused kernel")
    scores = (q.widen() @ _share_heads(k.widen(), q.shape[1]).transpose()) * scale
    if causal:
        rows, columns = (q.graph.arange(extent) for extent in scores.shape[2:])
        scores = scores.fill(rows.unsqueeze(1) < columns, -math.inf)
    if mask is None:
        return scores, scores.apply("Softmax", axis=3)
    if mask.dtype is torch.bool:
        scores = scores.where(mask, -math.inf)
    else:
        scores += mask.to(scores.dtype)
    return scores, safe_softmax(scores, 3)


def _scale(q: Value, given: float | None) -> float:
    return 1 / math.sqrt(q.shape[-1]) if given is None else given


@lowers("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    c: Call, q: Value, k: Value, v: Value, dropout: float, causal: bool, **options: Any
) -> list[Value]:
    scale = _scale(q, options["scale"])
    scores, weights = _attention_weights(q, k, dropout, causal, options["attn_mask"], scale)
    return [weights @ _share_heads(v.widen(), q.shape[1]), scores.reduce("LogSumExp", [3])]


@lowers("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention_backward(
    c: Call,
    dy: Value,
    q: Value,
    k: Value,
    v: Value,
    _y: Value,
    _log_sums: Value,
    dropout: float,
    causal: bool,
    **options: Any,
) -> list[Value]:
    dy, heads, scale = dy.widen(), q.shape[1], _scale(q, options["scale"])
    _, weights = _attention_weights(q, k, dropout, causal, options["attn_mask"], scale)
    dweights = dy @ _share_heads(v.widen(), heads).transpose()
    dscores = dweights.apply("ged.SoftmaxBackward", weights, axis=3)
    return [
        (dscores @ _share_heads(k.widen(), heads)) * scale,
        _sum_heads((dscores.transpose() @ q.widen()) * scale, k.shape[1]),
        _sum_heads(weights.transpose() @ dy, v.shape[1]),
    ]
