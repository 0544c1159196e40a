"""ONNX's own tests, through the daemon, as they are. One of listed operators on ged's types passes,
and any other is refused by name. The tables below hold every exception."""

import re
import subprocess

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

import ged
import onnx_models
from node_cases import BFLOAT16, DATA, OPSETS, TABLE, generated_cases, nodes_of, stored_case
from programs import BIN

SUITES = ["node", "pytorch-converted", "pytorch-operator", "simple"]
FOLDERS = [path.parent for suite in SUITES for path in sorted(DATA.glob(f"{suite}/*/model.onnx"))]

OTHER_TYPES = r"element type \w+ is not supported|only tensors are supported as (in|out)puts"
REFUSED = {
    # These expect NumPy's own random numbers.
    r"training_dropout(_default)?(_mask)?": r"Dropout.*training",
    # The branches of an If, which only the run can choose between, give different ranks.
    r"affine_grid_3d_align_corners_expanded": r"\(If\): result 0 is both",
    # Their results are sequences, and the run would also choose their lengths.
    r"split_to_sequence_\w+": r"\(SplitToSequence\)",
}


def onnx_runtime(case):
    return onnx_models.reference(case.model, case.inputs)


def onnx_reference(case):
    return ReferenceEvaluator(case.model).run(None, case.inputs)


def inverse_dft_in_double(case):
    signal = case.inputs["x"].astype(np.float64) @ [1, 1j]
    exact = np.fft.ifft(signal, axis=1)
    return [np.stack([exact.real, exact.imag], -1).astype(np.float32)]


class Softmax(OpRun):
    """Rounds once, where onnx.reference rounds after each step."""

    def _run(self, x, axis):
        terms = np.exp(x.astype(np.float64) - x.max(axis, keepdims=True))
        return ((terms / terms.sum(axis, keepdims=True)).astype(x.dtype),)


def with_exact_softmax(case):
    return ReferenceEvaluator(case.model, new_ops=[Softmax]).run(None, case.inputs)


# Cases whose expected values are at fault, each with a judge that they fail and that ged matches.
STORED_FAULTS = {
    # Later ONNX releases correct these three.
    r"resize_downsample_scales_\w+_align_corners": onnx_reference,
    r"maxunpool_export_with_output_shape": onnx_reference,
}
GENERATED_FAULTS = {
    # It counts the overhang of ceil_mode as padding, which ONNX's other pool tests do not.
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": onnx_runtime,
    # They expect a float FFT's rounding errors where the result is 0.
    r"dft_inverse(_opset19)?": inverse_dft_in_double,
    # It expects the rounding errors of a Softmax that works in float16.
    r"attention_4d_causal_fp16_expanded": with_exact_softmax,
}


def look_up(table, case):
    return next((v for name, v in table.items() if re.fullmatch(f"test_({name})", case.name)), None)


def unlisted_operators(model):
    opset = next((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), 0)
    local = {(function.domain, function.name) for function in model.functions}
    return {
        node.op_type
        for owner in (model.graph, *model.functions)
        for node in nodes_of(owner)
        if (node.domain, node.op_type) not in local
        and (node.domain or opset not in OPSETS.get(node.op_type, ()))
    }


def compare(case, actual, expected):
    """With the tolerances of ONNX's own runner."""
    actual = [a.view(BFLOAT16) if a.dtype == ged.bfloat16 else a for a in actual]
    assert [(a.dtype, a.shape) for a in actual] == [(e.dtype, e.shape) for e in expected]
    for got, wanted in zip(actual, expected, strict=True):
        if wanted.dtype == BFLOAT16:
            np.testing.assert_allclose(got.astype("f"), wanted.astype("f"), 2**-6, case.atol)
        elif wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, case.rtol, case.atol)
        else:
            np.testing.assert_array_equal(got, wanted)


def run(session, case):
    with session.build(case.model.SerializeToString()) as graph:
        return list(graph.run(case.inputs).values())


def check(session, case, faults):
    reasons = [rf"unsupported operators: .*\b{name}\b" for name in unlisted_operators(case.model)]
    reasons += [OTHER_TYPES] if case.inputs is None else []
    reasons += filter(None, [look_up(REFUSED, case)])
    if reasons:
        with pytest.raises(ged.Error, match="|".join(reasons)):
            run(session, case)
    elif judge := look_up(faults, case):
        compare(case, run(session, case), judge(case))
        with pytest.raises(AssertionError):
            compare(case, case.outputs, judge(case))
    else:
        compare(case, run(session, case), case.outputs)


@pytest.fixture(scope="module")
def one_session(daemon):
    with ged.connect(daemon.address) as connection, connection.session() as opened:
        yield opened


def test_the_table_of_operators_is_current():
    written = subprocess.run([BIN / "op_table"], capture_output=True, text=True, check=True).stdout
    assert written == TABLE, "run `make docs`"


def test_the_cases_are_installed():
    assert sum(folder.parent.name == "node" for folder in FOLDERS) >= 932


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_stored_case(one_session, folder):
    case = stored_case(folder)
    if re.match("test_castlike.*BFLOAT16", case.name):
        # Their second input, which gives only a type, lacks the shape that the model declares.
        with pytest.raises(ged.InvalidArgumentError, match='input "like"'):
            run(one_session, case)
        case.inputs["like"] = np.resize(case.inputs["like"], case.inputs["input"].shape)
    check(one_session, case, STORED_FAULTS)


@pytest.mark.unsanitized
def test_generated_cases(one_session):
    cases, failures = generated_cases(), {}
    for case in cases:
        try:
            check(one_session, case, GENERATED_FAULTS)
        except (AssertionError, ged.Error, pytest.fail.Exception) as failure:
            failures[case.name] = " ".join(str(failure).split())[:300]
    assert len(cases) > 2000
    assert not failures, "\n".join(f"{name}: {why}" for name, why in failures.items())


@pytest.mark.parametrize(
    "name", ["cast_BFLOAT16_to_FLOAT", "resize_upsample_sizes_cubic", "unique_sorted_with_axis"]
)
def test_gectl_runs_a_stored_case(gectl, tmp_path, name):
    folder = DATA / f"node/test_{name}"
    gectl("run", folder / "model.onnx", "--data", folder / "test_data_set_0", "--out", tmp_path)
    case = stored_case(folder)
    compare(case, [np.load(path) for path in sorted(tmp_path.glob("*.npy"))], case.outputs)
