"""Lowers ATen to ged's operators. Importing a family's module enters it in the table."""

from ged.torch.lowering import (  # noqa: F401
    composites,
    elementwise,
    indexing,
    losses,
    norms,
    products,
    random,
    reductions,
    resampling,
    shapes,
    windows,
)
from ged.torch.lowering.walk import Lowerer

__all__ = ["Lowerer"]
