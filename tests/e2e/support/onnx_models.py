"""Writing small ONNX models, and running them through gectl and through ONNX Runtime."""

import itertools

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

IR_VERSION = 10


def floats(*shape, dtype=np.float32):
    """Seeded by the shape, so that a case does not depend on those before it."""
    return np.asarray(np.random.default_rng([7, *shape]).standard_normal(shape), dtype)


def ints(*values):
    return np.array(values, np.int64)


def parse(text, opset=18):
    """A model from ONNX's text syntax, without its header. Functions are in domain "local"."""
    imports = f'["" : {opset}, "local" : 1]'
    return onnx.parser.parse_model(f"<ir_version: {IR_VERSION}, opset_import: {imports}>\n{text}")


def make_model(nodes, inputs, outputs, initializers=None, opset=18):
    """`inputs` and `initializers` are arrays by name, and `outputs` are names."""
    graph = helper.make_graph(
        nodes,
        "test",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in inputs.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(a, name) for name, a in (initializers or {}).items()],
    )
    imports = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=imports, ir_version=IR_VERSION)


def reference(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def assert_same(actual, expected):
    """Types and shapes agree exactly, and so do values but for floats' rounding."""
    assert [(a.dtype, a.shape) for a in actual] == [(e.dtype, e.shape) for e in expected]
    for got, wanted in zip(actual, expected, strict=True):
        if wanted.dtype.kind != "f":
            np.testing.assert_array_equal(got, wanted)
            continue
        tolerance = 4e-3 if wanted.dtype == np.float16 else 1e-4
        scale = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance * min(scale, 1))


class Runner:
    """Gives models, as messages or as bytes, to gectl. Each gets a folder of its own."""

    def __init__(self, gectl, root):
        self.gectl = gectl
        self.folders = (root / str(number) for number in itertools.count())

    def save(self, model, inputs=None):
        folder = next(self.folders)
        folder.mkdir()
        data = model if isinstance(model, bytes) else model.SerializeToString()
        (folder / "model.onnx").write_bytes(data)
        for index, array in enumerate((inputs or {}).values()):
            onnx.save_tensor(numpy_helper.from_array(array), folder / f"input_{index}.pb")
        return folder / "model.onnx"

    def run_file(self, path, *flags):
        folder = path.parent
        data = ["--data", folder] if (folder / "input_0.pb").exists() else []
        self.gectl("run", path, *data, "--out", folder, *flags)
        count = len(list(folder.glob("output_*.npy")))
        return [np.load(folder / f"output_{index}.npy") for index in range(count)]

    def run(self, model, inputs=None, *flags):
        return self.run_file(self.save(model, inputs), *flags)

    def check(self, model, inputs=None):
        """Asserts that ged gives ONNX Runtime's outputs."""
        assert_same(self.run(model, inputs), reference(model, inputs or {}))

    def compile(self, model, *flags):
        return self.gectl.json("compile", self.save(model), *flags)

    def refusal(self, model, *flags):
        return self.gectl.refusal("compile", self.save(model), *flags)
