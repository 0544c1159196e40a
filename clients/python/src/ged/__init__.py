"""The Python client of ged, the graph compilation daemon.

`connect` gives a Client, which opens Sessions. A session holds variables, and builds a model into a
Graph, which runs one step (`run`) or many on the device (`loop`). Tensors are NumPy arrays, and
failures are subclasses of `Error`. The PyTorch frontend is `ged.torch`, which is imported
separately so that this package works without PyTorch.
"""

from ged._arrays import bfloat16
from ged._client import Client, connect
from ged._errors import (
    AbortedError,
    AlreadyExistsError,
    BuildWarning,
    CancelledError,
    DataLossError,
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    HandshakeError,
    InvalidArgumentError,
    NotFoundError,
    OutOfRangeError,
    PermissionDeniedError,
    ResourceExhaustedError,
    RolledBackError,
    UnavailableError,
    UnimplementedError,
)
from ged._graph import Graph
from ged._group import Group
from ged._miss import KeyChange, Miss
from ged._run import Outputs, Run, Step
from ged._session import Session

__all__ = [
    "AbortedError",
    "AlreadyExistsError",
    "BuildWarning",
    "CancelledError",
    "Client",
    "DataLossError",
    "DeadlineExceededError",
    "Error",
    "FailedPreconditionError",
    "Graph",
    "Group",
    "HandshakeError",
    "InvalidArgumentError",
    "KeyChange",
    "Miss",
    "NotFoundError",
    "OutOfRangeError",
    "Outputs",
    "PermissionDeniedError",
    "ResourceExhaustedError",
    "RolledBackError",
    "Run",
    "Session",
    "Step",
    "UnavailableError",
    "UnimplementedError",
    "bfloat16",
    "connect",
]
