"""Converts between PyTorch's tensors and the NumPy arrays that the client sends and receives.

Conversions share memory where they can, since weights are large. The module also maps element
types, and gives a tensor's version and its range of memory, by which other modules notice writes
and aliases.
"""

import ctypes
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import ged
from ged.torch.errors import UnsupportedError
from ged.v1 import tensor_pb2

Array = NDArray[Any]

_DATA_TYPES = {
    torch.bool: tensor_pb2.BOOL,
    torch.uint8: tensor_pb2.UINT8,
    torch.uint16: tensor_pb2.UINT16,
    torch.uint32: tensor_pb2.UINT32,
    torch.uint64: tensor_pb2.UINT64,
    torch.int8: tensor_pb2.INT8,
    torch.int16: tensor_pb2.INT16,
    torch.int32: tensor_pb2.INT32,
    torch.int64: tensor_pb2.INT64,
    torch.float16: tensor_pb2.FLOAT16,
    torch.bfloat16: tensor_pb2.BFLOAT16,
    torch.float32: tensor_pb2.FLOAT32,
    torch.float64: tensor_pb2.FLOAT64,
}


def data_type(dtype: torch.dtype) -> tensor_pb2.DataType:
    if dtype not in _DATA_TYPES:
        raise UnsupportedError(f"ged has no element type {dtype}")
    return _DATA_TYPES[dtype]


def element_bytes(number: tensor_pb2.DataType) -> int:
    return next(dtype.itemsize for dtype, each in _DATA_TYPES.items() if each == number)


def to_array(tensor: torch.Tensor) -> Array:
    """The tensor's values, in its own memory where that is possible."""
    if tensor.dtype is torch.bfloat16:
        return tensor.detach().view(torch.uint16).numpy(force=True).view(ged.bfloat16)
    return tensor.numpy(force=tensor.requires_grad or not tensor.is_cpu)


def to_tensor(array: Array) -> torch.Tensor:
    """The array's values, in its own memory unless that is read-only."""
    if not array.flags.writeable:
        array = array.copy()
    if array.dtype == ged.bfloat16:
        return torch.from_numpy(array.view(np.uint16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def version_of(tensor: torch.Tensor) -> int:
    """A number that grows whenever the tensor is changed in place."""
    return 0 if tensor.is_inference() else tensor._version


def byte_range(tensor: torch.Tensor) -> range:
    """The addresses from its first element to the end of its last."""
    start: int = tensor.const_data_ptr()
    if tensor.is_contiguous():
        return range(start, start + tensor.nbytes)
    last = sum((n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return range(start, start + (last + 1) * tensor.element_size())


def memory_of(tensor: torch.Tensor) -> Any:
    """Its `byte_range` as a buffer to read, of which PyTorch knows nothing."""
    span = byte_range(tensor)
    return (ctypes.c_char * len(span)).from_address(span.start) if span else b""
