"""Model files. An ONNX model's large tensors are held back until a run needs them."""

import contextlib
import copy
import functools
import math
import mmap
import os
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from ged._arrays import dtype_of
from ged._errors import InvalidArgumentError, NotFoundError
from ged.v1 import tensor_pb2

_EXTERNAL = 1
_FLOATS = {tensor_pb2.FLOAT16, tensor_pb2.BFLOAT16, tensor_pb2.FLOAT32, tensor_pb2.FLOAT64}
# A compile reads no tensor with more elements than the second, and only indices beyond the first.
_FLOAT_LIMIT, _LIMIT = 4096, 1 << 20


@functools.cache
def _message_class(name: str) -> Any:
    pool = descriptor_pool.DescriptorPool()
    schemas = resources.files("ged.v1").joinpath("models.desc").read_bytes()
    for file in descriptor_pb2.FileDescriptorSet.FromString(schemas).file:
        pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def _node_tensors(nodes: Any) -> Iterator[Any]:
    for node in nodes:
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield attribute.t
            if attribute.HasField("g"):
                yield from attribute.g.initializer
                yield from _node_tensors(attribute.g.node)


def _is_large(tensor: Any) -> bool:
    return bool(math.prod(tensor.dims) > (_FLOAT_LIMIT if tensor.data_type in _FLOATS else _LIMIT))


def _map_external(model: Path | None, location: str) -> memoryview:
    """A model must not make its client send just any file. Links are followed, and may lead to
    where the model's own link leads, as they do in download caches."""
    if not model:
        raise NotFoundError(f'the model needs its file "{location}": build it from its path')
    path = (model.parent / location).resolve()
    folders = (model.parent.resolve(), model.resolve().parent)
    if not any(path.is_relative_to(folder) for folder in folders):
        raise InvalidArgumentError(f'external file "{location}" is outside the model\'s folder')
    if not path.is_file():
        raise NotFoundError(f"the model's external file {path} is missing")
    if not path.stat().st_size:
        return memoryview(b"")
    with path.open("rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def air_files(data: bytes, path: Path) -> dict[str, memoryview]:
    """The files beside a GE IR model that hold its FileConstants. A build may do without them."""
    try:
        model = _message_class("ge.proto.ModelDef").FromString(data)
    except message.DecodeError:
        return {}  # The daemon says what is wrong with it.
    files = {}
    for op in (op for graph in model.graph for op in graph.op if op.type == "FileConstant"):
        texts = {entry.key: entry.value.s for entry in op.attr}
        written = os.fsdecode(texts.get("file_path") or texts.get("file_id", b""))
        location = written.rpartition("/")[2]
        with contextlib.suppress(NotFoundError):
            files[location] = _map_external(path, location)
    return files


class Model:
    """`path` is the file that the bytes came from, beside which its external data lies."""

    def __init__(self, data: bytes, path: Path | None = None) -> None:
        self._path = path
        self._files: dict[str, memoryview] = {}
        self._held: dict[str, bytes] = {}
        self._external: dict[str, Any] = {}
        try:
            model = _message_class("onnx.ModelProto").FromString(data)
        except message.DecodeError:
            raise InvalidArgumentError(f"{path or 'the data'} is not an ONNX model") from None
        for tensor in model.graph.initializer:
            self._separate(tensor, _is_large(tensor))
        for owner in (model.graph, *model.functions):
            for tensor in _node_tensors(owner.node):
                self._separate(tensor, False)
        self.skeleton: bytes = model.SerializeToString()

    @property
    def locations(self) -> set[str]:
        """Of its external files, as it spells them."""
        entries = (entry for tensor in self._external.values() for entry in tensor.external_data)
        return {*self._files, *(entry.value for entry in entries if entry.key == "location")}

    def _separate(self, tensor: Any, hold_back: bool) -> None:
        if tensor.data_location != _EXTERNAL:
            if hold_back and tensor.HasField("raw_data"):
                self._held[tensor.name] = tensor.raw_data
                tensor.ClearField("raw_data")
                tensor.data_location = _EXTERNAL
            return
        if not tensor.data_type or tensor.data_type not in tensor_pb2.DataType.values():
            return  # The daemon refuses it, if it is used.
        try:
            data = None if hold_back else self._read(tensor)
        except NotFoundError:
            data = None  # A build may do without it.
        if data is None:
            self._external[tensor.name] = copy.deepcopy(tensor)
            return
        tensor.raw_data = bytes(data)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")

    def values(self, name: str) -> bytes | memoryview | None:
        """A weight's bytes, or None if they went with the skeleton."""
        if name in self._held:
            return self._held[name]
        return self._read(self._external[name]) if name in self._external else None

    def _read(self, tensor: Any) -> memoryview:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, offset = entries.get("location"), entries.get("offset") or "0"
        if not location:
            raise NotFoundError(f'the model has no values for weight "{tensor.name}"')
        if not offset.isdecimal():
            raise InvalidArgumentError(f'tensor "{tensor.name}" has the offset "{offset}"')
        itemsize = dtype_of(tensor_pb2.TensorInfo(dtype=tensor.data_type)).itemsize
        size = math.prod(tensor.dims) * itemsize
        if location not in self._files:
            self._files[location] = _map_external(self._path, location)
        data = self._files[location][int(offset) : int(offset) + size]
        if len(data) < size:
            raise InvalidArgumentError(
                f'tensor "{tensor.name}" is shorter than declared: it needs {size} bytes from byte '
                f'{offset} of "{location}", which has {len(self._files[location])}'
            )
        return data
