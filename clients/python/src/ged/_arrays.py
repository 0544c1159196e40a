"""Converts between NumPy arrays and the tensor messages of the gRPC service.

A gRPC message has a limited size and is held whole in memory. So `Outgoing` sends only small data
with the tensors' descriptions, and the rest as a stream of chunks. `receive` joins such chunks into
arrays again.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
from google.protobuf.message import Message

from ged._errors import InvalidArgumentError
from ged.v1 import graph_pb2, service_pb2, tensor_pb2

Array = npt.NDArray[Any]
Described = tensor_pb2.TensorInfo | graph_pb2.Tensor

CHUNK_BYTES = 1 << 20

bfloat16: np.dtype[Any] = np.dtype([("bfloat16", "<u2")])
"""NumPy has no bfloat16, so its bits travel in this dtype. Convert with `view`."""

_DTYPES: dict[int, np.dtype[Any]] = {
    number: bfloat16 if name == "BFLOAT16" else np.dtype(name.lower())
    for name, number in tensor_pb2.DataType.items()
    if number
}
_NUMBERS = {dtype: number for number, dtype in _DTYPES.items()}


def dtype_of(tensor: Described) -> np.dtype[Any]:
    return _DTYPES[tensor.dtype]


def size_of(tensors: Iterable[Described]) -> float:
    """Their bytes, which an open extent makes infinite."""
    return sum(
        math.inf if -1 in each.dims else math.prod(each.dims) * dtype_of(each).itemsize
        for each in tensors
    )


def type_text(dtype: np.dtype[Any], shape: Iterable[int]) -> str:
    return f"{'bfloat16' if dtype == bfloat16 else dtype.name}{list(shape)}"


def to_array(value: npt.ArrayLike) -> Array:
    """The same values, in the machine's byte order. An array's type is never changed."""
    array = np.asarray(value)
    if array.dtype.name == "bfloat16":  # That of ml_dtypes, which onnx gives.
        return array.view(bfloat16)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def describe(name: str, array: Array) -> graph_pb2.Tensor:
    """A tensor without values."""
    if array.dtype not in _NUMBERS:
        raise InvalidArgumentError(f'"{name}" has the dtype {array.dtype}, which ged does not have')
    tensor = graph_pb2.Tensor(name=name, dims=array.shape)
    tensor.dtype = _NUMBERS[array.dtype]  # type: ignore[assignment]
    return tensor


def pieces(data: bytes | memoryview) -> Iterator[bytes]:
    for start in range(0, len(data), CHUNK_BYTES):
        yield bytes(data[start : start + CHUNK_BYTES])


def _bytes_of(array: Array) -> memoryview:
    return array.ravel().view(np.uint8).data


class Outgoing:
    """Arrays to send. The first MiB goes with their descriptions, and the rest in chunks."""

    def __init__(self, values: Iterable[tuple[str, npt.ArrayLike]]) -> None:
        self.tensors: list[graph_pb2.Tensor] = []
        self._later: dict[int, Array] = {}
        room = CHUNK_BYTES
        for index, (name, value) in enumerate(values):
            array = to_array(value)
            self.tensors.append(describe(name, array))
            if array.nbytes <= room:
                self.tensors[index].data = array.tobytes()
                room -= array.nbytes
            else:
                self._later[index] = array

    @property
    def whole(self) -> bool:
        return not self._later

    def chunks(self) -> Iterator[service_pb2.TensorChunk]:
        for index, array in self._later.items():
            for piece in pieces(_bytes_of(array)):
                yield service_pb2.TensorChunk(index=index, data=piece)

    def stream(self, part: Callable[..., Message], start: Message) -> Iterator[Message]:
        """The requests of a call that begins with `start`, and goes on with the chunks."""
        yield part(start=start)
        for chunk in self.chunks():
            yield part(chunk=chunk)


def receive(
    tensors: Sequence[graph_pb2.Tensor], chunks: Iterable[service_pb2.TensorChunk] = ()
) -> dict[str, Array]:
    """Writable arrays by name, from the tensors' own bytes or from chunks."""
    arrays = [np.empty(tuple(tensor.dims), dtype_of(tensor)) for tensor in tensors]
    unfilled = [_bytes_of(array) for array in arrays]

    def append(index: int, data: bytes) -> None:
        unfilled[index][: len(data)] = data
        unfilled[index] = unfilled[index][len(data) :]

    for index, tensor in enumerate(tensors):
        append(index, tensor.data)
    for chunk in chunks:
        append(chunk.index, chunk.data)
    return {tensor.name: array for tensor, array in zip(tensors, arrays, strict=True)}
