"""A pytest plugin that keeps every graph that the tests build, in the folder GED_HARVEST."""

import os
from pathlib import Path

import onnx

import api
import ge_models
import ged
import onnx_models
from ged.v1 import graph_pb2


def keep(source):
    if isinstance(source, dict):
        source = graph_pb2.Graph(**source)
    suffix = {graph_pb2.Graph: "graph", onnx.ModelProto: "onnx", bytes: "onnx"}.get(type(source))
    if isinstance(source, ge_models.Graph):
        source, suffix = source.model, "air"
    if suffix:
        data = source if isinstance(source, bytes) else source.SerializeToString()
        (Path(os.environ["GED_HARVEST"]) / f"{api.digest(data)[:16]}.{suffix}").write_bytes(data)


def watch(owner, name, place):
    """Keeps the argument at that place of each call of a method."""
    method = getattr(owner, name)

    def watched(*arguments, **options):
        keep(arguments[place])
        return method(*arguments, **options)

    setattr(owner, name, watched)


def pytest_configure():
    watch(api.Session, "add", 1)
    watch(ged.Session, "build", 1)
    watch(onnx_models.Runner, "save", 1)
    watch(ge_models.Graph, "save", 0)
