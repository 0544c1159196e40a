"""The first inputs of each fuzz target, by name."""

import contextlib
import functools
import io
import random
from collections import defaultdict

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, compose, helper, numpy_helper

from ge_models import Graph, after, port
from ged.v1 import graph_pb2
from node_cases import DATA, fed_inputs, generated_cases
from programs import ROOT, SHARED
from test_ge_gears import FORMS
from test_ge_language_models import OPS

LARGEST = 32 << 10

OPTIONS = [
    "--input_shape=x:2,2,5,5;b:2,2 --out_nodes=conv:0;y",
    "--input_shape=x:-1,2,-1,8;b:-1,2 --placement=host",
    "--input_shape=x:-1,2,8,8;b:-1,2 --dynamic_batch_size=1,2,4",
    "--input_shape=x:4,2,-1,-1 --dynamic_image_size=8,8;6,12",
    "--input_shape=x:-1,2,-1,8;b:-1,2 --dynamic_dims=1,8,1;2,4,2",
    "--soc_version=Ascend910B2 --stream_max_parallel_num=AIcoreEngine:2,DNN_VM_AICPU:1",
    "--max_streams 3 --disable_reuse_memory --enable_single_stream=false",
    "--profiling --fp_point=conv --bp_point=add",
    "--memory_limit=2KiB --swap",
    "--devices=2 --cut=all --batch_inputs=x;b --local_batch_norm",
    "--devices=4 --shard=weight --hcom_parallel",
    "--devices=4 --pipeline_stages=2 --micro_batches=2",
]


def with_constants(model, folder, chosen):
    """A case's model with the chosen inputs as initializers, which the importer can read."""
    result = onnx.ModelProto.FromString(model.SerializeToString())
    for index, value in enumerate(fed_inputs(model)):
        if value.type.HasField("tensor_type"):
            tensor = onnx.load_tensor(folder / f"test_data_set_0/input_{index}.pb")
            tensor.name = value.name
            if chosen(index, tensor):
                result.graph.input.remove(value)
                result.graph.initializer.append(tensor)
    return result


def is_parameter(index, tensor):
    return index and (tensor.data_type == TensorProto.INT64 or np.prod(tensor.dims) < 9)


def with_open_batch(model):
    """Gears and devices need an extent that the model does not fix."""
    result = onnx.ModelProto.FromString(model.SerializeToString())
    firsts = [dim for value in fed_inputs(result) for dim in value.type.tensor_type.shape.dim[:1]]
    for dim in [dim for dim in firsts if dim == firsts[0]]:
        dim.ClearField("dim_value")
        dim.dim_param = "batch"
    return result


def port_type(value):
    tensor = value.type.tensor_type
    return tensor.elem_type, len(tensor.shape.dim)


def chains(models, count):
    """Models of which each reads the one before, so that passes meet ops side by side."""
    readers = defaultdict(list)
    for model in models:
        if fed_inputs(model) and model.opset_import[0].version >= 13:
            readers[port_type(fed_inputs(model)[0])].append(model)
    starts, chosen = sum(readers.values(), []), random.Random(0)
    for number in range(count):
        whole = compose.add_prefix(chosen.choice(starts), "0")
        for link in "123":
            last = whole.graph.output[0]
            others = readers.get(port_type(last), [whole])
            alike = [model for model in others if fed_inputs(model)[0].type == last.type]
            added = compose.add_prefix(chosen.choice(alike or others), link)
            joint = fed_inputs(added)[0]
            added.graph.input.remove(joint)
            whole.graph.node.add(op_type="Identity", input=[last.name], output=[joint.name])
            whole.graph.ClearField("output")
            whole.graph.MergeFrom(added.graph)
        yield f"chain_{number}", whole


@functools.cache
def onnx_models():
    models, fixed = {}, []
    for path in sorted(DATA.glob("*/*/model.onnx")):
        if path.stat().st_size < LARGEST:
            name, model = path.parent.name, onnx.load(path)
            fixed.append(with_constants(model, path.parent, is_parameter))
            folded = with_constants(model, path.parent, lambda *_: True)
            models |= {name: model, f"{name}_fixed": fixed[-1], f"{name}_folded": folded}
            models[f"{name}_open"] = with_open_batch(fixed[-1])
    return [*models.items(), *chains(fixed, 500)]


def harvested(folder, suffix):
    return [(name, data) for name, data in files(folder, f"*.{suffix}") if len(data) < LARGEST]


@functools.cache
def further_models(harvest):
    """Operators that Debian's test cases are too old for, and ged's own."""
    models = [(f"new_{case.name}", case.model) for case in generated_cases()]
    for name, data in harvested(harvest, "onnx"):
        with contextlib.suppress(DecodeError):  # Some tests send what is no model.
            models.append((name, onnx.ModelProto.FromString(data)))
    return [*models, *((f"{name}_open", with_open_batch(model)) for name, model in models)]


def native_tensor(tensor):
    array = numpy_helper.to_array(tensor)
    field = {"f": "floats", "i": "ints"}.get(array.dtype.kind) if array.size < 9 else None
    values = {field: array.ravel().tolist()} if field else {"data": array.tobytes()}
    return {"name": tensor.name, "dtype": tensor.data_type, "dims": tensor.dims, **values}


def native_attribute(attribute):
    value = helper.get_attribute_value(attribute)
    field = {1: "f", 2: "i", 3: "s", 4: "t", 6: "floats", 7: "ints"}.get(attribute.type)
    value = native_tensor(value) if field == "t" else value
    return {"name": attribute.name} | ({field: value} if field else {})


def native_graph(model):
    graph = graph_pb2.Graph(
        constants=map(native_tensor, model.graph.initializer),
        outputs=[value.name for value in model.graph.output],
        opset=model.opset_import[0].version,
    )
    for value in fed_inputs(model):
        tensor = value.type.tensor_type
        dims = [-1 if dim.dim_param else dim.dim_value for dim in tensor.shape.dim]
        graph.inputs.add(name=value.name, dtype=tensor.elem_type, dims=dims)
    for node in model.graph.node:
        attributes = map(native_attribute, node.attribute)
        op = f"ged.{node.op_type}" if node.domain == "ged" else node.op_type
        graph.nodes.add(op=op, inputs=node.input, outputs=node.output, attributes=attributes)
    return graph


def ge_branches():
    g = Graph()
    x, i = g.data("x", [-1, 4]), g.data("i", [], "int32")
    branches = [g.subgraph(), g.subgraph()]
    for branch, op in zip(branches, ("Relu", "Neg"), strict=True):
        branch.returns(branch.op(op, branch.argument(1)))
    return g.returns(g.op("Case", i, x, subgraphs=branches), g.op("Mul", x, 2.0, after(i)))


def ge_loop():
    g = Graph()
    cond, body = g.subgraph(), g.subgraph()
    cond.returns(cond.op("GreaterEqual", cond.argument(0), 1))
    body.returns(body.op("Sub", body.argument(0), 1), body.op("Neg", body.argument(1)))
    inputs = g.data("n", [], "int64"), g.data("x", [4])
    return g.returns(port(g.op("While", *inputs, outputs=2, subgraphs=[cond, body]), 1))


def ge_image():
    g = Graph()
    window = {"strides": [1, 1, 2, 2], "pads": [1] * 4, "dilations": [1] * 4, "data_format": "NCHW"}
    x, weight = g.data("x", [4, 2, 8, 8]), np.ones((3, 2, 3, 3))
    y = g.op("Relu", g.op("Conv2D", x, weight, layouts=["NCHW"] * 2, **window))
    rows = g.op("Reshape", y, np.array([4, -1]))
    return g.returns(g.op("SoftmaxV2", g.op("MatMul", rows, np.ones((48, 5))), axes=[1]))


def ge_operator(case):
    (first, *others), attributes, *results = OPS[case]
    g = Graph()
    x = g.data("x", first.shape, first.dtype)
    y = g.op(case.split()[0], x, *others, outputs=len(results), **attributes)
    return g.returns(*(port(y, i) for i in range(len(results))))


def npy_files():
    for index, dtype in enumerate(("<f4", ">i8", "|b1", "<f2", ">u2", "<c8")):
        array = np.ones([(), (3,), (2, 3, 2)][index % 3], dtype, "CF"[index // 3])
        file = io.BytesIO()
        np.lib.format.write_array(file, array, (1 + index % 3, 0))
        yield str(index), file.getvalue()


def files(folder, pattern):
    return [("_".join(path.parts[-2:]), path.read_bytes()) for path in sorted(folder.glob(pattern))]


def ge_files():
    makers = [ge_branches, ge_loop, ge_image, *FORMS.values()]
    makers += [functools.partial(ge_operator, case) for case in OPS]
    made = [(f"made_{i}", make().model.SerializeToString()) for i, make in enumerate(makers)]
    return made + files(SHARED, "graphs/ge-ir/**/*.air")


def as_onnx(models):
    return [(name, model.SerializeToString()) for name, model in models]


def as_native(models):
    for name, model in models:
        with contextlib.suppress(ValueError, TypeError, IndexError):  # It has no such form.
            yield name, native_graph(model).SerializeToString()


# What a long run adds, given the folder that harvest.py has filled.
FURTHER_SEEDS = {
    "onnx": lambda harvest: as_onnx(further_models(harvest)),
    "native": lambda harvest: [*as_native(further_models(harvest)), *harvested(harvest, "graph")],
    "ge_ir": lambda harvest: harvested(harvest, "air"),
}

# fuzz_ir_seeds writes those of ir_text, and most plans.
SEEDS = {
    "onnx": lambda: as_onnx(onnx_models()),
    "ge_ir": ge_files,
    "native": lambda: as_native(onnx_models()),
    "plan": lambda: files(ROOT, "tests/data/*.plan"),
    "ir_text": list,
    "options": lambda: [
        (str(i), f"{o}\n".replace(" ", "\n").encode()) for i, o in enumerate(OPTIONS)
    ],
    "npy": npy_files,
}
