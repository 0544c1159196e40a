"""ONNX's own test cases: those of Debian's libonnx-testdata, and those that pip's onnx makes."""

import functools
import re
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from programs import ROOT

DATA = Path("/usr/share/libonnx-testdata/data")
BFLOAT16 = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)
TYPES = {
    getattr(TensorProto, name)
    for name in ("FLOAT", "FLOAT16", "BFLOAT16", "DOUBLE", "BOOL")
    + tuple(f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64))
}
TABLE = (ROOT / "docs/operators.md").read_text()
OPSETS = {
    name: range(int(first), int(last) + 1)
    for name, first, last in re.findall(r"^\| (\w+) \| (\d+) to (\d+) \|", TABLE, re.MULTILINE)
}


@dataclass
class Case:
    """`inputs` and `outputs` are None if one of them is not a tensor of one of TYPES."""

    name: str
    model: onnx.ModelProto
    inputs: dict | None = None
    outputs: list | None = None
    rtol: float = 1e-3
    atol: float = 1e-7


def nodes_of(owner):
    for node in owner.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nodes_of(attribute.g)


def fed_inputs(model):
    constants = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in constants]


def to_array(data, value):
    """Before NumPy had a bfloat16, ONNX stored one as the uint16 of its bits."""
    array = numpy_helper.to_array(data) if isinstance(data, TensorProto) else np.asarray(data)
    return (
        array.view(BFLOAT16) if value.type.tensor_type.elem_type == TensorProto.BFLOAT16 else array
    )


def make_case(name, model, read, **tolerances):
    """`read` gives the data of the inputs and of the outputs."""
    given, wanted = fed_inputs(model), model.graph.output
    if any(value.type.tensor_type.elem_type not in TYPES for value in (*given, *wanted)):
        return Case(name, model)
    inputs, outputs = read()
    inputs = {value.name: to_array(data, value) for data, value in zip(inputs, given, strict=True)}
    outputs = [to_array(data, value) for data, value in zip(outputs, wanted, strict=True)]
    return Case(name, model, inputs, outputs, **tolerances)


def stored_case(folder):
    def tensors(prefix):
        data = folder / "test_data_set_0"
        count = len(list(data.glob(f"{prefix}_*.pb")))
        return [onnx.load_tensor(data / f"{prefix}_{index}.pb") for index in range(count)]

    model = onnx.load(folder / "model.onnx")
    return make_case(folder.name, model, lambda: (tensors("input"), tensors("output")))


@functools.cache
def generated_cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        made = collect_testcases()
    return [
        make_case(c.name, c.model, lambda c=c: c.data_sets[0], rtol=c.rtol, atol=c.atol)
        for c in made
    ]
