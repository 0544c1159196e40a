"""Every operator in every element type that ONNX allows it and ged has. ONNX's own tests are
retyped, and onnx.reference gives the expected values."""

import copy
import re
import warnings
from collections import defaultdict

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

import ged
from node_cases import BFLOAT16, OPSETS, TYPES, generated_cases

CASES_PER_OPERATOR = 3
NAMES = {f"tensor({TensorProto.DataType.Name(number).lower()})": number for number in TYPES}
TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 1e-4, "float64": 1e-5}
UNFIT = "training_dropout|quantizelinear_u?int16"  # Random; the reference overflows in float16.
REFUSALS = 'only mode "nearest" is supported|fractional alpha or beta|"mean" does not take bool'


def formal(parameters, index):
    return parameters[min(index, len(parameters) - 1)].type_str


def retyped(array, dtype):
    """Integers are small and above 0, so that they neither overflow nor divide by 0."""
    if dtype.kind == "b":
        return np.asarray(array > np.median(array) if array.size else array, dtype)
    if dtype.kind in "iu":
        return np.asarray(np.nan_to_num(np.abs(array * 3.0), posinf=0) % 4 + 1).astype(dtype)
    return array.astype(dtype)


def with_inputs(model, inputs):
    model = copy.deepcopy(model)
    for value in model.graph.input:
        value.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(inputs[value.name].dtype)
    for value in model.graph.output:
        value.ClearField("type")
    return model


def expected_outputs(model, inputs):
    """16-bit floats are computed in float32. None where the reference has no answer."""
    halves = (np.float16, BFLOAT16)
    wide = {name: x.astype("f") if x.dtype in halves else x for name, x in inputs.items()}
    try:
        with warnings.catch_warnings(action="ignore"):
            return ReferenceEvaluator(with_inputs(model, wide)).run(None, wide)
    except Exception:
        return None


def variants(case):
    """The case's inputs, for each type that its first input may have."""
    (node,) = case.model.graph.node
    schema = onnx.defs.get_schema(node.op_type, case.model.opset_import[0].version)
    varied = formal(schema.inputs, 0)
    names = [name for i, name in enumerate(node.input) if formal(schema.inputs, i) == varied]
    allowed = [c.allowed_type_strs for c in schema.type_constraints if c.type_param_str == varied]
    for name in sorted(NAMES.keys() & (allowed[0] if allowed else ())):
        dtype = helper.tensor_dtype_to_np_dtype(NAMES[name])
        yield dtype, {k: retyped(x, dtype) if k in names else x for k, x in case.inputs.items()}


def chosen_cases():
    """A few for each operator, evenly spread over its tests of one node."""
    by_operator = defaultdict(list)
    for case in generated_cases():
        node, *others = case.model.graph.node
        plain = case.inputs and not others and not any(a.HasField("g") for a in node.attribute)
        if plain and node.op_type in OPSETS and not re.search(UNFIT, case.name):
            by_operator[node.op_type].append(case)
    for cases in by_operator.values():
        yield from cases[:: -(-len(cases) // CASES_PER_OPERATOR)]


def compare(dtype, model, actual, expected):
    declared = onnx.shape_inference.infer_shapes(model).graph.output
    for got, wanted, value in zip(actual, expected, declared, strict=True):
        got = got.view(BFLOAT16) if got.dtype == ged.bfloat16 else got
        if number := value.type.tensor_type.elem_type:
            assert got.dtype == helper.tensor_dtype_to_np_dtype(number)
        assert got.shape == np.shape(wanted)
        if got.dtype.name not in TOLERANCES:
            np.testing.assert_array_equal(got, np.asarray(wanted).astype(got.dtype))
            continue
        tolerance = max(TOLERANCES[got.dtype.name], TOLERANCES.get(dtype.name, 0))
        with np.errstate(over="ignore"):
            wanted = np.asarray(wanted).astype(got.dtype).astype("d")
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(got.astype("d"), wanted, tolerance, tolerance * min(scale, 1))


@pytest.mark.unsanitized
def test_every_allowed_type(package_session):
    failures, compared = [], 0
    for case in chosen_cases():
        for dtype, inputs in variants(case):
            model = with_inputs(case.model, inputs)
            try:
                with package_session.build(model.SerializeToString()) as graph:
                    actual = list(graph.run(inputs).values())
                if expected := expected_outputs(model, inputs):
                    compared += 1
                    compare(dtype, model, actual, expected)
            except (AssertionError, ged.Error) as failure:
                if not re.search(REFUSALS, str(failure)):
                    failures.append(f"{case.name} {dtype}: {' '.join(str(failure).split())[:200]}")
    assert not failures, "\n".join(failures)
    assert compared > 2000
