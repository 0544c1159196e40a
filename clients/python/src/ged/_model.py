"""Reads a model file, and separates its graph from its weights.

A compile needs only the skeleton, which is the ONNX graph without its large tensors. So `Model`
gives that to send with a build, and the weights by name for when a run needs them. For a GE IR
model, `air_files` finds the files that hold its constants.
"""

import contextlib
import functools
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from ged._arrays import dtype_of
from ged._errors import InvalidArgumentError, NotFoundError
from ged._external import ExternalFiles
from ged.v1 import tensor_pb2

_EXTERNAL = 1
_EXTERNAL_MARK = b"\x70\x01"  # How a tensor's data_location = EXTERNAL is encoded.
_NUMBER = re.compile(r"\s*\+?\d{1,19}", re.ASCII)
_DATA_TYPES = frozenset(tensor_pb2.DataType.values()) - {0}
_FLOATS = {tensor_pb2.FLOAT16, tensor_pb2.BFLOAT16, tensor_pb2.FLOAT32, tensor_pb2.FLOAT64}
# A compile reads no tensor with more elements than the second, and only indices beyond the first.
_FLOAT_LIMIT, _LIMIT = 4096, 1 << 20


@functools.cache
def _message_class(name: str, opaque_nodes: bool = False) -> Any:
    """With `opaque_nodes`, an ONNX graph's nodes stay bytes, which is much quicker to parse."""
    pool = descriptor_pool.DescriptorPool()
    schemas = resources.files("ged.v1").joinpath("models.desc").read_bytes()
    for file in descriptor_pb2.FileDescriptorSet.FromString(schemas).file:
        for each in file.message_type if opaque_nodes else ():
            for field in each.field:
                if field.type_name == ".onnx.NodeProto":
                    field.type = field.TYPE_BYTES
                    field.ClearField("type_name")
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


def _count_external_marks(data: bytes) -> int:
    """At least the number of a model's external tensors. bytes.count takes ten times as long."""
    values = np.frombuffer(data, np.uint8)
    first, second = _EXTERNAL_MARK
    return int(np.count_nonzero((values[:-1] == first) & (values[1:] == second)))


def _is_large(tensor: Any) -> bool:
    return bool(math.prod(tensor.dims) > (_FLOAT_LIMIT if tensor.data_type in _FLOATS else _LIMIT))


class _Extent(NamedTuple):
    """Where an external tensor's bytes are. The location is empty if the model names none."""

    location: str
    offset: int
    size: int


def _extent(tensor: Any) -> _Extent:
    size = math.prod(tensor.dims) * dtype_of(tensor_pb2.TensorInfo(dtype=tensor.data_type)).itemsize
    entries = {entry.key: entry.value for entry in tensor.external_data}

    def number(key: str, default: int) -> int:
        text = entries.get(key, str(default))
        if not _NUMBER.fullmatch(text):
            raise InvalidArgumentError(
                f'tensor "{tensor.name}": its external {key} "{text}" is not a number of bytes'
            )
        return int(text)

    if (length := number("length", size)) != size:
        raise InvalidArgumentError(
            f'tensor "{tensor.name}": its data is {"shorter" if length < size else "longer"} than '
            f"declared: {length} bytes, where it needs {size}"
        )
    return _Extent(entries.get("location", ""), number("offset", 0), size)


def _read(name: str, extent: _Extent, map_file: Callable[[str], memoryview]) -> memoryview:
    location, offset, size = extent
    if not size:
        return memoryview(b"")
    if not location:
        raise NotFoundError(f'the model has no values for weight "{name}"')
    file = map_file(location)
    if offset + size > len(file):
        raise InvalidArgumentError(
            f'tensor "{name}" is shorter than declared: it needs {size} bytes from byte {offset} '
            f'of "{location}", which has {len(file)}'
        )
    return file[offset : offset + size]


def air_files(data: bytes, beside: ExternalFiles) -> dict[str, memoryview]:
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
            files[location] = beside.map(location)
    return files


class Model:
    """An ONNX model, from its file or its bytes, split into a skeleton and weights.

    Attributes:
        locations: Of its external files, as it spells them.
    """

    def __init__(self, source: bytes | Path) -> None:
        path = None if isinstance(source, bytes) else source
        self.files = ExternalFiles(path)
        self.locations: set[str] = set()
        self._held: dict[str, bytes] = {}
        self._external: dict[str, _Extent] = {}
        self._absent: set[str] = set()  # Locations that need not be looked for again.
        map_file = functools.cache(self.files.map)
        try:
            data = source if isinstance(source, bytes) else source.read_bytes()
            self.skeleton = self._split(data, map_file)
        except message.DecodeError:
            raise InvalidArgumentError(f"{path or 'the data'} is not an ONNX model") from None
        for location in self.locations:
            # A build may do without the file. The run that needs it says what is wrong.
            with contextlib.suppress(NotFoundError, InvalidArgumentError):
                self.files.find(location)

    def _split(self, data: bytes, map_file: Callable[[str], memoryview]) -> bytes:
        """Gives the skeleton. The nodes are parsed only if one may hold an external tensor."""
        model = _message_class("onnx.ModelProto", opaque_nodes=True).FromString(data)
        initializers = model.graph.initializer
        for tensor in initializers:
            self._separate(tensor, _is_large(tensor), map_file)
        skeleton: bytes = model.SerializeToString() if initializers else data
        external = sum(tensor.data_location == _EXTERNAL for tensor in initializers)
        if _count_external_marks(skeleton) == external:
            return skeleton
        model = _message_class("onnx.ModelProto").FromString(skeleton)
        for owner in (model.graph, *model.functions):
            for tensor in _node_tensors(owner.node):
                self._separate(tensor, False, map_file)
        return bytes(model.SerializeToString())

    def _separate(
        self, tensor: Any, hold_back: bool, map_file: Callable[[str], memoryview]
    ) -> None:
        if tensor.data_location != _EXTERNAL:
            if hold_back and tensor.HasField("raw_data"):
                self._held[tensor.name] = tensor.raw_data
                tensor.ClearField("raw_data")
                tensor.data_location = _EXTERNAL
            return
        if tensor.data_type not in _DATA_TYPES:
            return  # The daemon refuses it, if it is used.
        extent = _extent(tensor)
        if extent.location:
            self.locations.add(extent.location)
        is_absent = extent.size and extent.location in self._absent
        try:
            data = None if hold_back or is_absent else _read(tensor.name, extent, map_file)
        except NotFoundError:
            self._absent.add(extent.location)
            data = None  # A build may do without it.
        if data is None:
            self._external[tensor.name] = extent
            return
        tensor.raw_data = bytes(data)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")

    def weights(self, names: Iterable[str]) -> dict[str, bytes | memoryview]:
        """The bytes of those that did not go with the skeleton."""
        map_file = functools.cache(self.files.map)
        found: dict[str, bytes | memoryview] = {}
        for name in names:
            if name in self._held:
                found[name] = self._held[name]
            elif name in self._external:
                found[name] = _read(name, self._external[name], map_file)
        return found
