"""Keeps `interpolate` whole in a trace, so that ged lowers it as PyTorch's kernels compute it.

The Python dispatcher would replace it with a formula that differs from them. That formula resamples
an axis whose size stays, and turns an infinity into NaN.
"""

from collections.abc import Callable
from typing import Any

from torch._dispatch.python import no_python_dispatcher
from torch.overrides import TorchFunctionMode


class WholeResizes(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name != "interpolate" and "upsample_" not in name:
            return func(*args, **kwargs or {})
        with no_python_dispatcher():
            return func(*args, **kwargs or {})
