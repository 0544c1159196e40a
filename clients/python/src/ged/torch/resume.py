"""Finds the variables that an earlier trainer left in a session, to go on training from them.

A session can outlive the script that made it. A new trainer is matched to the old variables by the
trainer's name or else by the model's tensors. If they do not fit, the error says how the models
differ.
"""

from collections import defaultdict

import ged
from ged.torch.state import ModelState
from ged.torch.tensors import data_type
from ged.torch.variables import RANDOM, Variables
from ged.v1 import tensor_pb2

_Held = dict[str, tensor_pb2.TensorInfo]


def _difference(held: _Held, state: ModelState) -> str | None:
    """How the model differs from the one that the variables are of."""
    for entry in state.entries:
        info = held.get(entry.variable)
        if info is None:
            return f"has no {entry.name}"
        if (info.dtype, tuple(info.dims)) != (data_type(entry.tensor.dtype), entry.tensor.shape):
            dtype = tensor_pb2.DataType.Name(info.dtype).lower()
            return f"has {entry.name} as {dtype} {list(info.dims)}"
    extra = {name.partition("#")[0] for name in held if name.startswith("model/")}
    extra -= {entry.variable for entry in state.entries}
    extra -= {f"model/{name}" for name in state.attributes.values()}
    return f"also has {min(extra).removeprefix('model/')}" if extra else None


def find_variables(session: ged.Session, state: ModelState, name: str | None) -> Variables:
    """Those of the trainer with this name, or else of the only one that had such a model."""
    groups: dict[str, _Held] = defaultdict(dict)
    for info in session.variables():
        prefix, _, rest = info.name.partition("/")
        groups[prefix][rest] = info
    trainers = {p: held for p, held in groups.items() if RANDOM in held and name in (None, p)}
    if not trainers:
        raise ged.NotFoundError(f"session {session.id} has no {name or 'trainer'} to resume")
    differences = {prefix: _difference(held, state) for prefix, held in trainers.items()}
    found = [Variables(session, p, trainers[p]) for p, text in differences.items() if not text]
    if not found:
        reasons = "; ".join(f"{prefix} {text}" for prefix, text in differences.items())
        raise ValueError(f"no trainer in the session had this model: {reasons}")
    if len(found) > 1:
        names = ", ".join(f'"{each.prefix}" at step {each.step()}' for each in found)
        raise ValueError(f"several trainers had this model, so resume must name one: {names}")
    return found[0]
