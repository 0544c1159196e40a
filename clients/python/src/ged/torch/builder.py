"""Builds a ged.v1.Graph, the service's own graph format, from Python expressions.

`Builder` collects nodes, and each result is a `Value` that knows its type and has operators and
methods like a tensor's. So the lowerings of PyTorch's ops and the optimisers' updates read as
formulas. Nodes that nothing needs are left out of the finished graph.

An extent may be symbolic (`symbols`), though it is typed as an `int`. A shape or a number that
holds one is then computed by the graph. An attribute cannot be, and so fixes the extent's value.
"""

from __future__ import annotations

import itertools
import math
import struct
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

from ged.torch.formulas import Formulas
from ged.torch.symbols import SYMBOLIC, Symbols, formula, is_known, same
from ged.torch.tensors import data_type, to_array
from ged.v1 import graph_pb2, tensor_pb2

Shape: TypeAlias = tuple[int, ...]
Type: TypeAlias = tuple[torch.dtype, Sequence[int]]
Operand: TypeAlias = "Value | float"

OPSET = 22  # The first whose pools round up as PyTorch's do.


def wide(dtype: torch.dtype) -> torch.dtype:
    """The type in which PyTorch's kernels compute a result of this type."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def broadcast(*shapes: Sequence[int]) -> Shape:
    """Of shapes that are known to broadcast."""
    axes = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(next((x for x in extents if x != 1), 1) for extents in axes)[::-1]


def places(extent: int, start: int | None, end: int | None, step: int = 1) -> tuple[int, int]:
    """The first index and the count of a Python slice. Unlike `range`, it takes symbols."""
    low, high = (0, extent) if step > 0 else (-1, extent - 1)

    def settle(index: int | None, default: int) -> int:
        if index is None:
            return default
        if index < 0:  # An index at an end counts as within, so that it needs no guard of its own.
            return index + extent if index + extent >= low else low
        return index if not same(index, sys.maxsize) and index <= high else high

    first, last = settle(start, low if step > 0 else high), settle(end, high if step > 0 else low)
    span, stride = (last - first, step) if step > 0 else (first - last, -step)
    return first, (span + stride - 1) // stride if span > 0 else 0


class Value:
    """A tensor of the graph. Operands must have one dtype, which Python numbers take on."""

    def __init__(self, graph: Builder, name: str, dtype: torch.dtype, shape: Sequence[int]) -> None:
        self.graph = graph
        self.name = name
        self.dtype = dtype
        self.shape: Shape = tuple(shape)
        self.counts = False  # Whether its elements are known to be 0, 1, 2 and so on.
        # What the lowering that made it tells those that read it, so that they can merge ops.
        self.hints: dict[str, Any] = {}

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def type(self) -> Type:
        return self.dtype, self.shape

    def axis(self, dim: int) -> int:
        return dim % max(self.rank, 1)

    def resized(self, axis: int, extent: int) -> Shape:
        return (*self.shape[:axis], extent, *self.shape[axis + 1 :])

    def like(self, other: Operand) -> Value:
        return other if isinstance(other, Value) else self.graph.scalar(other, self.dtype)

    def apply(self, op: str, *others: Value | None, **attributes: Any) -> Value:
        """An op whose result has this value's type."""
        return self.graph.emit(op, [self, *others], self.type, **attributes)

    def map(self, op: str, *others: Operand, **attributes: Any) -> Value:
        """An elementwise op, with broadcasting."""
        inputs = [self, *map(self.like, others)]
        shape = broadcast(*(value.shape for value in inputs))
        return self.graph.emit(op, inputs, (self.dtype, shape), **attributes)

    def test(self, op: str, *others: Operand) -> Value:
        """An elementwise op whose result is bool."""
        result = self.map(op, *others)
        result.dtype = torch.bool
        return result

    def where(self, condition: Value, other: Operand) -> Value:
        inputs = [condition, self, self.like(other)]
        shape = broadcast(*(value.shape for value in inputs))
        return self.graph.emit("Where", inputs, (self.dtype, shape))

    def fill(self, condition: Value, other: Operand) -> Value:
        return self.like(other).where(condition, self)

    def __add__(self, other: Operand) -> Value:
        return self.map("Add", other)

    def __sub__(self, other: Operand) -> Value:
        return self.map("Sub", other)

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Value:
        return self if same(other, 1) else self.map("Mul", other)

    def __truediv__(self, other: Operand) -> Value:
        return self if same(other, 1) else self.map("Div", other)

    def __rtruediv__(self, other: float) -> Value:
        return self.like(other) / self

    def __neg__(self) -> Value:
        return self.map("Neg")

    def __lt__(self, other: Operand) -> Value:
        return self.test("Less", other)

    def __gt__(self, other: Operand) -> Value:
        return self.test("Greater", other)

    def __matmul__(self, other: Value) -> Value:
        batch = broadcast(self.shape[:-2], other.shape[:-2])
        shape = (*batch, self.shape[-2], other.shape[-1])
        return self.graph.emit("MatMul", [self, other], (self.dtype, shape))

    def equals(self, other: Operand) -> Value:
        return self.test("Equal", other)

    def sqrt(self) -> Value:
        return self.map("Sqrt")

    def to(self, dtype: torch.dtype) -> Value:
        if dtype == self.dtype:
            return self
        return self.graph.emit("Cast", [self], (dtype, self.shape), to=data_type(dtype))

    def widen(self) -> Value:
        return self.to(wide(self.dtype))

    def reshape(self, shape: Sequence[int]) -> Value:
        if len(shape) == self.rank and all(map(same, shape, self.shape)):
            return self
        inputs = [self, self.graph.ints(shape)]
        result = self.graph.emit("Reshape", inputs, (self.dtype, shape), allowzero=1)
        result.counts = self.counts
        return result

    def flatten(self) -> Value:
        return self.reshape([self.size])

    def unsqueeze(self, axis: int) -> Value:
        return self.reshape((*self.shape[:axis], 1, *self.shape[axis:]))

    def along(self, axis: int, rank: int) -> Value:
        """A vector, shaped to broadcast along one axis of a tensor of this rank."""
        return self.reshape([self.size, *[1] * (rank - axis - 1)])

    def expand(self, shape: Sequence[int]) -> Value:
        if same(math.prod(shape), self.size):
            return self.reshape(shape)
        return self.graph.emit("Expand", [self, self.graph.ints(shape)], (self.dtype, shape))

    def permute(self, axes: Iterable[int]) -> Value:
        order = [self.axis(axis) for axis in axes]
        if order == sorted(order):
            return self
        shape = [self.shape[axis] for axis in order]
        return self.graph.emit("Transpose", [self], (self.dtype, shape), perm=order)

    def unpermute(self, axes: Sequence[int]) -> Value:
        return self.permute(sorted(range(self.rank), key=axes.__getitem__))

    def transpose(self, first: int = -2, second: int = -1) -> Value:
        if self.rank < 2:
            return self
        order = list(range(self.rank))
        order[first], order[second] = order[second], order[first]
        return self.permute(order)

    def slice(self, axis: int, start: int | None, end: int | None, step: int = 1) -> Value:
        """As a Python slice along one axis."""
        extent = self.shape[axis]
        first, count = places(extent, start, end, step)
        if same(count, extent) and (step > 0 or count <= 1):
            return self
        shape = self.resized(axis, count)
        if not count:
            return self.graph.full(shape, 0, self.dtype)
        stop = first + (count - 1) * step + (1 if step > 0 else -1)
        numbers = (first, stop if stop >= 0 else -extent - 1, axis, step)
        bounds = [self.graph.ints([each]) for each in numbers]
        return self.graph.emit("Slice", [self, *bounds], (self.dtype, shape))

    def select(self, axis: int, index: int) -> Value:
        index += self.shape[axis] if index < 0 else 0
        return self.slice(axis, index, index + 1).reshape(
            self.shape[:axis] + self.shape[axis + 1 :]
        )

    def pad(self, axis: int, before: int, after: int, value: float = 0) -> Value:
        if same(before, 0) and same(after, 0):
            return self
        shape = self.resized(axis, self.shape[axis] + before + after)
        inputs = [self, self.graph.ints([before, after]), self.like(value), self.graph.ints([axis])]
        return self.graph.emit("Pad", inputs, (self.dtype, shape))

    def take(self, axis: int, indices: Value) -> Value:
        shape = (*self.shape[:axis], *indices.shape, *self.shape[axis + 1 :])
        return self.graph.emit("Gather", [self, indices], (self.dtype, shape), axis=axis)

    def gather(self, axis: int, indices: Value) -> Value:
        result = (self.dtype, indices.shape)
        return self.graph.emit("GatherElements", [self, indices], result, axis=axis)

    def reduce(self, op: str, dims: Iterable[int] | None = None) -> Value:
        """Over the given axes or all of them. Each stays, with extent 1."""
        axes = sorted(map(self.axis, range(self.rank) if dims is None else dims))
        if not axes or not self.rank:
            return self
        shape = [1 if axis in axes else extent for axis, extent in enumerate(self.shape)]
        return self.graph.emit(f"Reduce{op}", [self, self.graph.ints(axes)], (self.dtype, shape))

    def total(self) -> Value:
        return self.reduce("Sum").reshape(())


@dataclass
class _Node:
    scope: str
    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: Mapping[str, Any]


class Builder:
    """Collects nodes. Those that no output or assignment needs are left out of the graph."""

    def __init__(self, symbols: Symbols | None = None) -> None:
        """`symbols` are those of the queue's shapes, if the graph is for unknown shapes."""
        self.symbols = symbols
        self._formulas = Formulas(self)
        self.scope = ""  # The start of the next nodes' names.
        self.recomputed = False  # Whether the next nodes repeat work so that less is kept.
        self.variables: dict[str, Value] = {}
        self._nodes: list[_Node] = []
        self._inputs: list[Value] = []
        self._constants: dict[tuple[torch.dtype, Shape, bytes], Value] = {}
        self._literals: dict[object, Value] = {}
        self._count = 0

    def _value(self, dtype: torch.dtype, shape: Sequence[int]) -> Value:
        self._count += 1
        return Value(self, f"t{self._count}", dtype, shape)

    def emit_many(
        self, op: str, inputs: Sequence[Value | None], results: Sequence[Type], /, **attributes: Any
    ) -> list[Value]:
        outputs = [self._value(*result) for result in results]
        names = [value.name if value else "" for value in inputs]
        if self.recomputed:
            attributes["_recomputed"] = 1
        if attributes and any(value.dtype is torch.float64 for value in outputs):
            attributes = {name: _in_float64(value) for name, value in attributes.items()}
        self._nodes.append(_Node(self.scope, op, names, [v.name for v in outputs], attributes))
        return outputs

    def emit(
        self, op: str, inputs: Sequence[Value | None], result: Type, /, **attributes: Any
    ) -> Value:
        return self.emit_many(op, inputs, [result], **attributes)[0]

    def input(self, name: str, dtype: torch.dtype, shape: Sequence[int]) -> Value:
        self._inputs.append(Value(self, name, dtype, shape))
        return self._inputs[-1]

    def variable(self, name: str, dtype: torch.dtype, shape: Sequence[int]) -> Value:
        if name not in self.variables:
            attributes = {"name": name, "dtype": data_type(dtype), "shape": list(shape)}
            self.variables[name] = self.emit("ged.Variable", [], (dtype, shape), **attributes)
        return self.variables[name]

    def assign(self, variable: Value, value: Value) -> None:
        if value is not variable:
            self.emit_many("ged.Assign", [variable, value.to(variable.dtype)], [])

    def get_next(self, queue: str, types: Sequence[Type]) -> list[Value]:
        """Symbolic extents are left open, and take their values from here."""
        fed = self.emit_many(
            "ged.GetNext",
            [],
            types,
            queue=queue,
            dtypes=[data_type(dtype) for dtype, _ in types],
            ranks=[len(shape) for _, shape in types],
            dims=[-1 if type(x) in SYMBOLIC else x for _, shape in types for x in shape],
        )
        return list(map(self.define_extents, fed))

    def define_extents(self, x: Value) -> Value:
        """Symbols of x's shape that have no value yet take it from there.

        The compiler has symbols of its own for x. The result has the graph's in their place, so the
        compiler knows which extents are equal.
        """
        axes = [axis for axis, extent in enumerate(x.shape) if type(extent) in SYMBOLIC]
        for axis in axes:
            read = self.emit("Shape", [x], (torch.int64, [1]), start=axis, end=axis + 1)
            self._formulas.define(x.shape[axis], read)
        return x.apply("Reshape", self.ints(x.shape), allowzero=1) if axes else x

    def constant(self, tensor: torch.Tensor) -> Value:
        key = (tensor.dtype, tuple(tensor.shape), to_array(tensor).tobytes())
        if key not in self._constants:
            name = f"c{len(self._constants)}"  # Apart, so that gears name other values alike.
            self._constants[key] = Value(self, name, tensor.dtype, tensor.shape)
        return self._constants[key]

    def scalar(self, number: float, dtype: torch.dtype) -> Value:
        if type(number) in SYMBOLIC:
            return self._formulas.value(number).reshape(()).to(dtype)
        key = (repr(number), dtype)
        if key not in self._literals:
            exact = torch.float64 if isinstance(number, float) else torch.int64
            self._literals[key] = self.constant(torch.tensor(number, dtype=exact).to(dtype))
        return self._literals[key]

    def ints(self, numbers: Iterable[int]) -> Value:
        numbers = tuple(numbers)
        key = tuple(map(formula, numbers))
        if key not in self._literals:
            self._literals[key] = (
                self.constant(torch.tensor(key, dtype=torch.int64))
                if all(map(is_known, numbers))
                else self.concat([self._formulas.value(x) for x in numbers], 0)
            )
        return self._literals[key]

    def full(self, shape: Sequence[int], number: float, dtype: torch.dtype) -> Value:
        return self.scalar(number, dtype).expand(shape)

    def arange(self, count: int) -> Value:
        bounds = [self.scalar(bound, torch.int64) for bound in (0, count, 1)]
        result = self.emit("Range", bounds, (torch.int64, [count]))
        result.counts = True
        return result

    def concat(self, values: Sequence[Value], axis: int) -> Value:
        if len(values) == 1:
            return values[0]
        shape = values[0].resized(axis, sum(value.shape[axis] for value in values))
        return self.emit("Concat", values, (values[0].dtype, shape), axis=axis)

    def finish(self, outputs: Mapping[str, Value]) -> graph_pb2.Graph:
        ends = [
            _Node("output", "Identity", [value.name], [name], {}) for name, value in outputs.items()
        ]
        needed = set(outputs)
        nodes = []
        for node in reversed(self._nodes + ends):
            if node.op in ("ged.Assign", "ged.GetNext") or not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                nodes.append(node)
        graph = graph_pb2.Graph(outputs=outputs, opset=OPSET)
        for value in self._inputs:
            if value.name in needed:
                graph.inputs.add(name=value.name, dtype=data_type(value.dtype), dims=value.shape)
        for (dtype, shape, data), value in self._constants.items():
            if value.name in needed:
                graph.constants.add(name=value.name, dtype=data_type(dtype), dims=shape, data=data)
        seen: Counter[str] = Counter()
        for node in reversed(nodes):
            name = f"{node.scope}/{node.op.removeprefix('ged.')}".lstrip("/")
            graph.nodes.add(
                name=f"{name}_{seen[name]}" if seen[name] else name,
                op=node.op,
                inputs=node.inputs,
                outputs=node.outputs,
                attributes=[_attribute(*item) for item in node.attributes.items()],
            )
            seen[name] += 1
        return graph


def _in_float64(attribute: Any) -> Any:
    """A real number becomes a scalar tensor, since a plain attribute has only 32 bits."""
    if not isinstance(attribute, float | torch.SymFloat):
        return attribute
    return graph_pb2.Tensor(dtype=tensor_pb2.FLOAT64, data=struct.pack("<d", float(attribute)))


def _attribute(name: str, value: Any) -> graph_pb2.Attribute:
    if isinstance(value, graph_pb2.Tensor):
        return graph_pb2.Attribute(name=name, t=value)
    if isinstance(value, int | torch.SymInt | torch.SymBool):
        return graph_pb2.Attribute(name=name, i=int(value))
    if isinstance(value, float | torch.SymFloat):
        return graph_pb2.Attribute(name=name, f=float(value))
    if isinstance(value, str):
        return graph_pb2.Attribute(name=name, s=value)
    return graph_pb2.Attribute(name=name, ints=map(int, value))
