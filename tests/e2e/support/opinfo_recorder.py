"""Records the ATen calls of an eager run as a trace, several times faster than fake tensors do."""

import operator
import types

import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch.utils._python_dispatch import TorchDispatchMode

from ged.torch.resizes import WholeResizes
from ged.torch.tracing import Trace, trace

_NEED_FAKES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class _Recorder(TorchDispatchMode):
    def __init__(self, inputs):
        super().__init__()
        self.graph = fx.Graph()
        self.nodes = {}  # By their tensors' ids. Each node keeps its tensor alive.
        for index, x in enumerate(inputs):
            self._note(self.graph.placeholder(f"x{index}"), x)

    def _note(self, node, value):
        node.meta["val"] = value
        if isinstance(value, torch.Tensor):
            self.nodes[id(value)] = node
        elif value is not None:
            for index, part in enumerate(value):
                self._note(self.graph.call_function(operator.getitem, (node, index)), part)

    def _node(self, x):
        return self.nodes[id(x)] if isinstance(x, torch.Tensor) else x

    def __torch_dispatch__(self, func, _types, args=(), kwargs=None):
        if func._schema.is_mutable or _NEED_FAKES.intersection(func.tags) or func._can_decompose():
            raise NotImplementedError(func)
        arguments = fx.node.map_aggregate((args, kwargs or {}), self._node)
        result = func(*args, **kwargs or {})
        self._note(self.graph.call_function(func, *arguments), result)
        return result


def record(function, tensors):
    """As `trace`, which takes over where the function writes in place or reads values."""
    inputs = [x.clone() for x in tensors]
    try:
        with (
            torch.no_grad(),
            enable_python_dispatcher(),
            WholeResizes(),
            _Recorder(inputs) as recorder,
        ):
            results = function(*inputs)
        outputs = [recorder.nodes[id(y)] for y in results]
    except Exception:
        return trace(function, tensors)
    return Trace(types.SimpleNamespace(graph=recorder.graph), outputs)
