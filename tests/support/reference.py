"""A skeleton with seeded weights, which ONNX Runtime runs at any shape."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from materialize import make_inputs, write_weights


class Reference:
    def __init__(self, skeleton: Path, folder: Path) -> None:
        self.path = folder / "model.onnx"
        shutil.copyfile(skeleton, self.path)
        self._model = onnx.load(skeleton, load_external_data=False)
        write_weights(self._model, folder)
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(self.path, options)

    def input_shape(self, **dims: int) -> dict[str, list[int]]:
        """With -1 for each named dimension that is not given."""
        return {
            value.name: [
                dims.get(dim.dim_param, -1) if dim.dim_param else dim.dim_value
                for dim in value.type.tensor_type.shape.dim
            ]
            for value in self._model.graph.input
        }

    def inputs(self, **dims: int) -> dict[str, np.ndarray]:
        return make_inputs(self._model, dims)

    def error(self, inputs: dict[str, np.ndarray], outputs: dict[str, np.ndarray]) -> float:
        """The worst, relative to an output's largest magnitude. A wrong shape's is infinite."""
        names = [value.name for value in self._model.graph.output]
        errors = [
            np.abs(outputs[name] - expected).max() / np.abs(expected).max()
            if outputs[name].shape == expected.shape
            else np.inf
            for name, expected in zip(names, self._session.run(names, inputs), strict=True)
        ]
        return float(np.max(errors))
