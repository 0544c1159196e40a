"""Feeds the input queues of a loop that runs on the device (`Graph.loop`).

`Feeder` draws batches from the caller's iterables, checks them against the plan's types, and
encodes them for sending. It works ahead of the device, and keeps each batch until its step has
finished, so that a loop which stops early can give back those that no step used.
"""

import math
import struct
import time
from collections import deque
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import numpy.typing as npt

from ged._arrays import CHUNK_BYTES, dtype_of, size_of, to_array, type_text
from ged._errors import InvalidArgumentError
from ged.v1 import plan_pb2, service_pb2

Batch = Sequence[npt.ArrayLike]

# A queue holds this much: enough small batches to ride out a pause, or a large one in reserve.
_QUEUE_BYTES, _MIN_CAPACITY, _MAX_CAPACITY = 4 << 20, 2, 256
# It holds this many batches whose size has no bound.
_UNBOUNDED_CAPACITY = 8
# Drawing yields to sending, and to the caller, after this long.
_DRAW_SECONDS = 0.002


_Drawn = list[tuple[tuple[int, ...], bytes]]


def _fits(shape: tuple[int, ...], dims: tuple[int, ...]) -> bool:
    return len(shape) == len(dims) and all(
        dim in (-1, extent) for extent, dim in zip(shape, dims, strict=True)
    )


class _Feed:
    def __init__(self, queue: plan_pb2.PlanQueue, batches: Iterable[Batch]) -> None:
        self.name = queue.name
        self.types = [(dtype_of(tensor), tuple(tensor.dims)) for tensor in queue.tensors]
        self.open = [
            (index, axis)
            for index, (_, dims) in enumerate(self.types)
            for axis, dim in enumerate(dims)
            if dim < 0
        ]
        self.batches = iter(batches)
        self.drawn: deque[tuple[Batch, _Drawn]] = deque()
        self.unsent: list[bytes] = []

    def draw(self) -> list[bytes]:
        """The next batch as it travels: its open extents, and its tensors' bytes."""
        batch = next(self.batches)
        parts: _Drawn = []
        self.drawn.append((batch, parts))
        if isinstance(batch, np.ndarray | Mapping) or len(batch) != len(self.types):
            raise InvalidArgumentError(
                f'queue "{self.name}": a batch must be a sequence of {len(self.types)} arrays'
            )
        for value, (dtype, dims) in zip(batch, self.types, strict=True):
            array = value if type(value) is np.ndarray and value.dtype == dtype else to_array(value)
            if array.dtype != dtype or not (array.shape == dims or _fits(array.shape, dims)):
                raise InvalidArgumentError(
                    f'queue "{self.name}", tensor {len(parts)}: '
                    f"{type_text(array.dtype, array.shape)} is given, "
                    f"and the plan takes {type_text(dtype, dims)}"
                )
            parts.append((array.shape, array.tobytes()))
        values = [data for _, data in parts]
        if not self.open:
            return values if any(values) else [b"\0"]
        extents = [parts[index][0][axis] for index, axis in self.open]
        return [struct.pack(f"<{len(extents)}q", *extents), *values]

    def as_drawn(self, batch: Batch, parts: _Drawn) -> Batch:
        """The batch itself or, if its iterable has since reused the arrays, what they held."""
        if len(parts) < len(self.types):
            return batch
        if [(array.shape, array.tobytes()) for array in map(to_array, batch)] == parts:
            return batch
        return [
            np.frombuffer(data, dtype).reshape(shape).copy()
            for (shape, data), (dtype, _) in zip(parts, self.types, strict=True)
        ]


def _capacity(plan: service_pb2.PlanSummary) -> int:
    step_bytes = max(
        (size_of(gear.inputs[len(plan.inputs) :]) for gear in plan.gears),
        default=sum(size_of(queue.tensors) for queue in plan.queues),
    )
    if step_bytes == math.inf:
        return _UNBOUNDED_CAPACITY
    return min(max(_QUEUE_BYTES // max(1, int(step_bytes)), _MIN_CAPACITY), _MAX_CAPACITY)


class Feeder:
    """Keeps no more batches in flight than the queues hold, so the daemon never stops reading.

    Attributes:
        ahead: How many steps have their batches, and are not known to have finished.
        exhausted: Whether no more batches will be drawn.
        failure: What an iterable raised, or what was wrong with a batch.
    """

    def __init__(
        self,
        plan: service_pb2.PlanSummary,
        feeds: Mapping[str, Iterable[Batch]],
        iterations: int | None,
    ) -> None:
        names = [queue.name for queue in plan.queues]
        if set(feeds) != set(names):
            raise InvalidArgumentError(f"the feeds are {list(feeds)}, and the queues are {names}")
        self._feeds = [_Feed(queue, feeds[queue.name]) for queue in plan.queues]
        self._left = math.inf if iterations is None else iterations
        capacity = _capacity(plan)
        self.capacity = min(capacity, iterations or capacity)
        self.wants_no_step = iterations == 0
        self.ahead = 0
        self.exhausted = not self._feeds or self.wants_no_step
        self.failure: Exception | None = None

    def draw(self) -> dict[str, bytes]:
        """For each queue, the bytes of as many batches as are wanted and come quickly."""
        if self.exhausted:
            return {}
        deadline = time.perf_counter() + _DRAW_SECONDS
        feeds = self._feeds
        room = CHUNK_BYTES
        try:
            for _ in range(self.capacity - self.ahead):
                step_bytes = 0
                for feed, parts in [(feed, feed.draw()) for feed in feeds]:
                    feed.unsent += parts
                    step_bytes += sum(map(len, parts))
                room -= step_bytes
                self.ahead += 1
                self._left -= 1
                self.exhausted = not self._left
                if self.exhausted or room < step_bytes or time.perf_counter() > deadline:
                    break
        except StopIteration:
            self.exhausted = True
        except Exception as failure:
            self.exhausted, self.failure = True, failure
        data = {feed.name: b"".join(feed.unsent) for feed in feeds if feed.unsent}
        for feed in feeds:
            feed.unsent.clear()
        return data

    def finish(self, steps: int) -> None:
        """Forgets the batches of steps that have finished."""
        self.ahead -= steps
        for feed in self._feeds:
            for _ in range(steps):
                feed.drawn.popleft()

    def unused(self) -> dict[str, list[Batch]]:
        return {feed.name: [feed.as_drawn(*each) for each in feed.drawn] for feed in self._feeds}
