"""Where ged may differ from eager PyTorch on the operator database, and why."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

UNJUDGED = {
    "Its values are undefined": "empty empty_like new_empty new_empty_strided empty_strided"
    " empty_permuted resize_ resize_as_",
    "It needs a GPU": "jiterator_unary jiterator_binary jiterator_4inputs_with_extra_args"
    " jiterator_binary_return_by_ref jiterator_2inputs_2outputs",
}

# Eager PyTorch corrupts its memory in their 16-bit gradients, and on a grid that holds NaN.
GRID_SAMPLERS = {"nn.functional.grid_sample", "grid_sampler_2d", "grid_sampler_3d"}

# A difference of terms that cancel is held to the rounding of those terms, not of itself.
CANCELLING = {"nn.functional.tanhshrink", "nn.functional.gelu", "special.ndtr", "logaddexp"}


@dataclass
class Fault:
    """The elements of one output that differ."""

    variant: str  # Empty for the sample's own values.
    output: int
    is_gradient: bool
    found: torch.Tensor
    wanted: torch.Tensor
    operands: list  # The same elements of those arguments that broadcast to the output.
    arguments: list  # The sample's tensors, whole.

    @property
    def has_nan(self):
        return any(x.isnan().any() for x in self.arguments)

    @property
    def has_special(self):
        return not all(x.isfinite().all() for x in self.arguments)


@dataclass
class Exemption:
    reason: str
    operators: str  # Without "nn.functional.".
    applies: Callable[[Fault], bool]


def _is_out_of_range(fault):
    return not (fault.operands[0].double().abs() <= torch.iinfo(fault.found.dtype).max).any()


def _has_ties(fault):
    x = fault.arguments[0]
    return x.unique().numel() < x.numel()


def _is_nan_or_0(x):
    return not x.nan_to_num(0).any()


EXEMPTIONS = [
    Exemption(
        "C leaves the cast of a float that the integer type cannot hold undefined",
        "byte char short int long",
        _is_out_of_range,
    ),
    Exemption(
        "PyTorch does not say which of equal elements comes first",
        "topk sort argsort msort",
        lambda f: (f.is_gradient or f.found.dtype is torch.int64) and _has_ties(f),
    ),
    Exemption(
        "Where an element times the number of bins overflows float16, PyTorch counts it in bin 0",
        "histc",
        lambda f: f.found.dtype is torch.float16 and (f.arguments[0].abs() > 7.99).any(),
    ),
    Exemption(
        "PyTorch resizes bytes in fixed point, and rounds after each axis",
        "interpolate.bilinear interpolate.bicubic upsample_bilinear",
        lambda f: f.found.dtype is torch.uint8 and (f.found.int() - f.wanted).abs().max() <= 1,
    ),
    Exemption(
        "The sign of a NaN means nothing, and ged does not read it",
        "signbit copysign",
        lambda f: f.operands[-1].isnan().all(),
    ),
    Exemption(
        "At NaN, PyTorch's vector loop, scalar loop and traced formula give different gradients",
        "hardshrink softshrink hardtanh relu6 hardswish logit elu celu selu",
        lambda f: f.is_gradient and f.operands[0].isnan().all(),
    ),
    Exemption(
        "Eager multiplies a NaN by the zero weight of a hidden key, which ged skips",
        "scaled_dot_product_attention multi_head_attention_forward"
        " torch.ops.aten._scaled_dot_product_flash_attention_for_cpu",
        lambda f: f.is_gradient and f.has_nan and f.wanted.isnan().all(),
    ),
    Exemption(
        "PyTorch's kernel drops a NaN of its input, which ged passes on",
        "multi_margin_loss multilabel_margin_loss scaled_dot_product_attention"
        " torch.ops.aten._scaled_dot_product_flash_attention_for_cpu",
        lambda f: f.variant == "nan" and f.found.isnan().all(),
    ),
    Exemption(
        "A traced product's gradient is the product of the others. Eager divides, or counts zeros",
        "prod masked.prod",
        lambda f: f.variant == "nan" and f.is_gradient and _is_nan_or_0(f.wanted),
    ),
    Exemption(
        "Where the grid is clipped its gradient is 0, which PyTorch multiplies by a NaN",
        "grid_sample grid_sampler_2d",
        lambda f: f.is_gradient and f.wanted.isnan().all() and not f.found.any(),
    ),
    Exemption(
        "PyTorch's own loops multiply padding by a filter's NaN or infinity. Its oneDNN kernels"
        " skip padding, as ged does",
        "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d",
        lambda f: not f.arguments[1].isfinite().all() and f.wanted.isnan().all(),
    ),
    Exemption(
        "The same for the input, in the gradient of a transposed convolution's filter",
        "conv_transpose1d conv_transpose2d conv_transpose3d",
        lambda f: f.output == 2 and f.has_special and f.wanted.isnan().all(),
    ),
    Exemption(
        "Without a batch axis, PyTorch's own tracing gives the same number in shape [1]",
        "multilabel_margin_loss",
        lambda f: f.arguments[0].dim() < 2 and torch.allclose(f.found, f.wanted),
    ),
]


def exemption_for(operator, fault):
    name = operator.removeprefix("nn.functional.")
    return next((e for e in EXEMPTIONS if name in e.operators.split() and e.applies(fault)), None)
