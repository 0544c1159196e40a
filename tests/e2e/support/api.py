"""A gRPC client for tests, made from the .proto files when they run, and the graphs they send."""

import contextlib
import functools
import hashlib
import tempfile
from pathlib import Path

import grpc
import numpy as np
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from grpc_tools import protoc
from onnx import TensorProto, helper, numpy_helper

from ged.v1 import graph_pb2
from programs import ROOT

CHUNK = 1 << 20
SERVICES = ("ged.v1.GraphEngine", "grpc.health.v1.Health", "grpc.reflection.v1.ServerReflection")


@functools.cache
def schema_files():
    with tempfile.NamedTemporaryFile() as out:
        command = [
            *("protoc", f"-I{ROOT}/proto", f"-o{out.name}"),
            *("--include_imports", "--include_source_info"),
            "ged/v1/service.proto",
            "ged/v1/plan.proto",
            "grpc/health/v1/health.proto",
            "grpc/reflection/v1/reflection.proto",
        ]
        assert protoc.main(command) == 0
        return descriptor_pb2.FileDescriptorSet.FromString(Path(out.name).read_bytes()).file


@functools.cache
def schemas():
    pool = descriptor_pool.DescriptorPool()
    for file in schema_files():
        pool.Add(file)
    return pool


def message(name):
    return message_factory.GetMessageClass(schemas().FindMessageTypeByName(f"ged.v1.{name}"))


def enum_name(response, field):
    """The last word of an enum's value, in lower case."""
    values = response.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number
    return values[getattr(response, field)].name.rsplit("_")[-1].lower()


class Client:
    """A connection with gRPC's default limits. Each method is an attribute that takes dicts."""

    def __init__(self, address, credentials=None):
        options = {"use_local_subchannel_pool": 1, "enable_http_proxy": 0, "enable_retries": 0}
        options = [(f"grpc.{k}", v) for k, v in options.items()]
        if credentials:
            self.channel = grpc.secure_channel(address, credentials, options)
        else:
            self.channel = grpc.insecure_channel(address, options)
        for service in SERVICES:
            for method in schemas().FindServiceByName(service).methods:
                setattr(self, method.name, self._stub(service, method))

    def _stub(self, service, method):
        request = message_factory.GetMessageClass(method.input_type)
        kinds = (method.client_streaming, method.server_streaming)
        return getattr(self.channel, "_".join("stream" if kind else "unary" for kind in kinds))(
            f"/{service}/{method.name}",
            lambda fields: request(**fields).SerializeToString(),
            message_factory.GetMessageClass(method.output_type).FromString,
        )

    def stats(self):
        return self.GetStats({})

    def is_serving(self):
        return enum_name(self.Check({}, timeout=60), "status") == "serving"


class Session:
    def __init__(self, client, name=""):
        self.client = client
        self.id = client.CreateSession({"name": name}).session_id

    def ids(self, graph="g", **fields):
        return {"session_id": self.id, "graph_id": graph, **fields}

    def close(self):
        self.client.CloseSession({"session_id": self.id})

    def upload(self, data):
        header = {"session_id": self.id, "size": len(data), "digest": digest(data)}
        pieces = [{"header": header}, *({"data": piece} for piece in chunks(data))]
        (stored,) = self.client.UploadBlobs(iter(pieces)).digests
        return stored

    def add(self, source, graph="g", **fields):
        """`source` is a native graph or a dict of its fields, or an ONNX model or its bytes."""
        if isinstance(source, graph_pb2.Graph):
            source = message("Graph").FromString(source.SerializeToString())
        if isinstance(source, dict | message("Graph")):
            return self.client.AddGraph(self.ids(graph, **fields) | {"graph": source})
        data = source if isinstance(source, bytes) else source.SerializeToString()
        fields |= {"onnx_digest": self.upload(data)} if len(data) > CHUNK else {"onnx": data}
        return self.client.AddGraph(self.ids(graph, **fields))

    def build(self, graph="g"):
        return self.client.BuildGraph(self.ids(graph))

    def states(self):
        graphs = self.client.ListGraphs({"session_id": self.id}).graphs
        return {graph.graph_id: enum_name(graph, "state") for graph in graphs}

    def run_request(self, inputs, graph="g", **options):
        tensors = [
            describe(name, array) | {"data": array.tobytes()} for name, array in inputs.items()
        ]
        return self.ids(graph, inputs=tensors, options={"raw_outputs": True, **options})

    def run(self, inputs, graph="g"):
        response = self.client.RunGraph(self.run_request(inputs, graph))
        return [to_array(tensor, tensor.data) for tensor in response.outputs]

    def stream_run(self, inputs, graph="g"):
        parts = [{"start": self.ids(graph, inputs=[describe(*item) for item in inputs.items()])}]
        for index, array in enumerate(inputs.values()):
            parts += [
                {"chunk": {"index": index, "data": piece}} for piece in chunks(array.tobytes())
            ]
        first, *rest = self.client.StreamRun(iter(parts))
        return [
            to_array(
                tensor, b"".join(part.chunk.data for part in rest if part.chunk.index == index)
            )
            for index, tensor in enumerate(first.result.outputs)
        ]


@contextlib.contextmanager
def refused(code, *words):
    """Expects a gRPC error with a code, and with each of the words in its message."""
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert caught.value.code().name == code, caught.value.details()
    for word in words:
        assert word in caught.value.details()


def digest(data):
    return hashlib.sha256(data).hexdigest()


def chunks(data):
    return [data[start : start + CHUNK] for start in range(0, len(data), CHUNK)]


def describe(name, array):
    return {
        "name": name,
        "dtype": helper.np_dtype_to_tensor_dtype(array.dtype),
        "dims": array.shape,
    }


def to_array(tensor, data):
    return np.frombuffer(data, helper.tensor_dtype_to_np_dtype(tensor.dtype)).reshape(tensor.dims)


def random(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def node(op, inputs, outputs, **fields):
    return {"op": op, "inputs": inputs.split(), "outputs": outputs.split(), **fields}


def one_op(op="Relu", dims=(2,), dtype="FLOAT32"):
    """A native graph: y = op(x)."""
    inputs = [{"name": "x", "dtype": dtype, "dims": dims}]
    return {"inputs": inputs, "nodes": [node(op, "x", "y")], "outputs": ["y"]}


def model(nodes, inputs, outputs, weights=None):
    """An ONNX model. `inputs` maps names to float32 shapes, and `weights` maps names to arrays."""
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, shape) for n, shape in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in (weights or {}).items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])


def linear(weight, rows=2):
    """y = x @ w."""
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"], "fc")]
    return model(nodes, {"x": [rows, len(weight)]}, ["y"], {"w": weight})


def make_external(onnx_model, location="weights.bin", gap=0):
    """Moves the initializers' values out of a model, and returns the file that holds them."""
    file = b""
    for tensor in onnx_model.graph.initializer:
        file += bytes(gap)
        for key, value in (("location", location), ("offset", len(file))):
            tensor.external_data.add(key=key, value=str(value))
        file += tensor.raw_data
        tensor.ClearField("raw_data")
        tensor.data_location = TensorProto.EXTERNAL
    return file


@functools.cache
def long_chain(length, shape=(4, 4)):
    """The bytes of a model with a task for each of its nodes, whose compile takes a while."""
    result = model([], {"t0": shape}, [f"t{length}"])
    for index in range(length):
        result.graph.node.add(op_type="MatMul", input=[f"t{index}", "t0"], output=[f"t{index + 1}"])
    return result.SerializeToString()
