"""Mathematical functions that ged has no operator for, such as log1p, hypot and erfc.

Each takes and gives the builder's values, for use in lowerings. The textbook formulas overflow or
lose digits, so these are written to keep the range and the special values of C's library.
"""

import functools
import math
from typing import Any

import numpy as np
import torch

from ged.torch.builder import Value


def is_negative(x: Value) -> Value:
    """Whether the sign is minus, as that of -0 is."""
    return (x < 0).map("Or", 1 / x < 0) if x.dtype.is_floating_point else x < 0


def copysign(x: Value, sign: Value) -> Value:
    return (-x.map("Abs")).where(is_negative(sign), x.map("Abs"))


def extreme(op: str, x: Value, y: Value) -> Value:
    """Max or Min. Of two zeros it gives the first, as C++'s functions do."""
    return x.map(op, y).fill(x.equals(y), x) if x.dtype.is_floating_point else x.map(op, y)


def truncate(x: Value) -> Value:
    return x.map("Ceil").where(x < 0, x.map("Floor")) if x.dtype.is_floating_point else x


def log1p(x: Value) -> Value:
    """Kahan's correction for the rounding of 1 + x."""
    u = x + 1
    exact = u.map("Log") * (x / (u - 1))
    return x.where(u.equals(1).map("Or", x.equals(math.inf)), exact)


def expm1(x: Value) -> Value:
    t = (x * 0.5).map("Tanh")
    return (t * 2 / (1 - t)).where(x.map("Abs") < 1, x.map("Exp") - 1)


def logarithm(x: Value, base: int) -> Value:
    """Exact at the powers of the base, where a floor or a ceiling would magnify any error."""
    y = x.map("Log") / math.log(base)
    whole = y.map("Round")
    return whole.where(x.like(base).map("Pow", whole).equals(x), y)


def hypot(x: Value, y: Value) -> Value:
    """Squares only the ratio of the smaller to the larger, which cannot overflow."""
    x, y = x.map("Abs"), y.map("Abs")
    larger = x.map("Max", y)
    ratio = (x.map("Min", y) / larger).fill(larger.equals(0), 0)
    is_infinite = x.equals(math.inf).map("Or", y.equals(math.inf))
    return (larger * (ratio * ratio + 1).sqrt()).fill(is_infinite, math.inf)


def atan2(y: Value, x: Value) -> Value:
    ratio = (y / x).fill(y.equals(0).map("And", x.equals(0)), y)
    ratio = ratio.fill(y.test("IsInf").map("And", x.test("IsInf")), y.map("Sign") * x.map("Sign"))
    angle = ratio.map("Atan")
    return angle.fill(is_negative(x), angle + y.like(-math.pi).where(is_negative(y), math.pi))


def _has_other_sign(rest: Value, divisor: Value) -> Value:
    return rest.map("Sign") * divisor.map("Sign") < 0


def remainder(x: Value, y: Value) -> Value:
    """With the divisor's sign."""
    if not x.dtype.is_floating_point:
        return x.map("Mod", y)
    rest = x.map("Mod", y, fmod=1)
    return (rest + y).where(_has_other_sign(rest, y), rest)


def floor_divide(x: Value, y: Value) -> Value:
    """The truncated quotient, less 1 if that rounded up. No step leaves the type's range."""
    rest = x.map("Mod", y, fmod=1)
    rounded_up = _has_other_sign(rest, y).to(x.dtype)
    if not x.dtype.is_floating_point:
        return x / y - rounded_up
    quotient = ((x - rest) / y - rounded_up).map("Round")
    return quotient.fill(quotient.equals(0), x / y * 0).fill(y.equals(0), x / y)


@functools.cache
def _erfc_polynomial(dtype: torch.dtype) -> list[float]:
    """Coefficients of erfc(x) e^(x^2) / t in 2t - 1, where t = 2 / (2 + x), highest first."""

    def smooth(u: Any) -> Any:
        t = torch.from_numpy((u + 1) / 2)
        return (torch.special.erfcx(2 / t - 2) / t).numpy()

    fit = np.polynomial.chebyshev.chebinterpolate(smooth, 27 if dtype is torch.float64 else 12)
    return [float(each) for each in np.polynomial.chebyshev.cheb2poly(fit)[::-1]]


def erfc(x: Value) -> Value:
    """Keeps its digits in the tail, where 1 - erf(x) has none."""
    size = x.map("Abs").map("Min", 32)
    t = 2 / (size + 2)
    u = t * 2 - 1
    first, *others = _erfc_polynomial(x.dtype)
    scaled = functools.reduce(lambda total, each: total * u + each, others, x.like(first))
    coarse = (size * 64).map("Round") / 64  # Its square is exact.
    rest = ((coarse - size) * (coarse + size)).map("Exp")
    tail = scaled * t * rest * (-coarse * coarse).map("Exp")
    return (1 - x.map("Erf")).where(x < 0.5, tail)
