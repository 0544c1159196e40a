"""`Run`, the iterator over the steps of a loop that runs on the device.

The whole loop is one streaming call, with batches going out and each step's outputs coming back.
The device works ahead of the script, so it does not wait for a round trip between steps. Closing a
run stops it between two steps, and tells exactly which have finished.
"""

import itertools
import math
import os
import struct
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple, Self

import grpc
import numpy as np

from ged._arrays import CHUNK_BYTES, Array, Outgoing, dtype_of, pieces
from ged._channel import Channel
from ged._errors import FailedPreconditionError, UnavailableError, translate
from ged._feed import Batch, Feeder
from ged._files import refuse_overwrite, replacing
from ged._interrupts import HeldInterrupt
from ged.v1 import service_pb2

_Request = service_pb2.RunLoopRequest

_LINGER_SECONDS = 0.004
_CUT_OFF = ("UNAVAILABLE", "CANCELLED", "DEADLINE_EXCEEDED")


class Outputs(dict[str, Array]):
    """A step's outputs by name.

    Attributes:
        gear: The values of the gear that it ran in, or None if the plan has no gears.
        step_ms: From `Graph.run`, its execution time, without transfers, building or loading.
        device: From `Graph.run`, what ran it, such as "host: 2 threads, avx2".
    """

    gear: tuple[int, ...] | None = None
    step_ms: float = math.nan
    device: str = ""


class Step(NamedTuple):
    """A finished step: its outputs by name and, in a profiled run, where its time went."""

    outputs: Outputs
    profile: service_pb2.StepProfile | None = None


class _Results:
    """Cuts the stream of results into steps."""

    def __init__(self, plan: service_pb2.PlanSummary) -> None:
        self._types = [(each.name, dtype_of(each), tuple(each.dims)) for each in plan.outputs]
        self._open = sum(dims.count(-1) for _, _, dims in self._types)
        self._gears = [tuple(gear.values) for gear in plan.gears]
        self._pieces: list[bytes] = []

    def take(self, results: service_pb2.StepResults) -> list[Step]:
        self._pieces.append(results.data)
        count = results.steps
        if not count:
            return []
        data = b"".join(self._pieces)
        self._pieces.clear()
        outputs = list((self._cut_each if self._open else self._cut_rows)(data, count))
        for each, gear in zip(outputs, results.gears, strict=False):
            each.gear = self._gears[gear]
        profiles: Sequence[Any] = results.profiles or [None] * count
        return list(map(Step, outputs, profiles))

    def _cut_rows(self, data: bytes, count: int) -> Iterator[Outputs]:
        """Results of one size, with one copy for each output."""
        rows = np.frombuffer(data, np.uint8).reshape(count, len(data) // count)
        columns, end = [], 0
        for name, dtype, shape in self._types:
            start, end = end, end + math.prod(shape) * dtype.itemsize
            columns.append((name, rows[:, start:end].copy().view(dtype).reshape(count, *shape)))
        for index in range(count):
            yield Outputs({name: column[index, ...] for name, column in columns})

    def _cut_each(self, data: bytes, count: int) -> Iterator[Outputs]:
        """Results that start with their open extents."""
        header, offset = struct.Struct(f"<{self._open}q"), 0
        for _ in range(count):
            extents = iter(header.unpack_from(data, offset))
            offset += header.size
            outputs = Outputs()
            for name, dtype, dims in self._types:
                shape = [next(extents) if dim < 0 else dim for dim in dims]
                array = np.frombuffer(data, dtype, math.prod(shape), offset)
                outputs[name] = array.reshape(shape).copy()
                offset += array.nbytes
            yield outputs


def _hang_up(owner: int, call: Any, requests: SimpleQueue[_Request | None]) -> None:
    if os.getpid() == owner:
        call.cancel()
        requests.put(None)


class Run:
    """Made by Graph.loop, for one thread. Batches are drawn in that thread, as it iterates.

    Attributes:
        steps: How many steps are known to have finished; all of them, once the run has ended,
            unless it was cut off.
        was_cut_off: Whether it ended without the daemon's count of steps, as at a timeout or when
            the connection is lost.
        unused: Once it has ended, for each queue, the batches that were drawn and that no finished
            step used, in order.
    """

    def __init__(
        self,
        channel: Channel,
        start: service_pb2.LoopStart,
        inputs: Outgoing,
        feeder: Feeder,
        plan: service_pb2.PlanSummary,
        on_version: Callable[[int], None],
        sources: Sequence[Path],
        deadline: float | None,
    ) -> None:
        self.steps = 0
        self.was_cut_off = False
        self.unused: dict[str, list[Batch]] = {queue.name: [] for queue in start.queues}
        self._address = channel.address
        self._owner = os.getpid()
        self._sources = sources
        self._feeder = feeder
        self._on_version = on_version
        self._results = _Results(plan)
        self._ready: deque[Step] = deque()
        self._trace: list[bytes] = []
        self._last_exchange = (time.perf_counter(), 0)  # When, and after how many steps.
        self._ended = False
        self._failure: Exception | None = None
        self._requests: SimpleQueue[_Request | None] = SimpleQueue()
        first = [_Request(start=start), *(_Request(input=chunk) for chunk in inputs.chunks())]
        first[-1].stop = feeder.wants_no_step
        requests = itertools.chain(first, iter(self._requests.get, None))
        try:
            self._call = channel.converse("RunLoop", requests, deadline)
        except KeyboardInterrupt:  # The call may have begun, and nobody could cancel it.
            self._requests.put(_Request(stop=True))
            self._requests.put(None)
            raise
        self._hang_up = weakref.finalize(self, _hang_up, self._owner, self._call, self._requests)

    @property
    def remaining(self) -> list[Step]:
        """The steps that have finished, and that iteration has not yet given."""
        return list(self._ready)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Step:
        if not self._ready and not self._ended:
            self._advance()
        if self._ready:
            return self._ready.popleft()
        failure, self._failure = self._failure, None
        raise failure or StopIteration

    def _advance(self) -> None:
        """The device has its next batch, as well as this one, before this waits for a result."""
        feeder = self._feeder
        self._linger()
        self._send(more=self.steps > 0)
        while not feeder.exhausted and feeder.ahead < min(2, feeder.capacity):
            self._send(more=False)
        while not self._ready and not self._ended:
            self._receive()

    def _linger(self) -> None:
        """An exchange costs as much as several small steps, on the cores that they need. So while
        the device has work for much longer, exchanges are kept some milliseconds apart."""
        then, steps_then = self._last_exchange
        now, finished = time.perf_counter(), self.steps - steps_then
        self._last_exchange = (now, self.steps)
        if 0 < finished < self._feeder.ahead:
            seconds_in_hand = (now - then) / finished * (self._feeder.ahead - finished)
            if now - then < 2 * _LINGER_SECONDS:
                time.sleep(min(_LINGER_SECONDS, seconds_in_hand / 4))

    def _send(self, more: bool) -> None:
        was_exhausted = self._feeder.exhausted
        request = _Request(more=more)
        room = CHUNK_BYTES
        for queue, data in self._feeder.draw().items():
            for piece in pieces(data):
                if len(piece) > room:
                    self._requests.put(request)
                    request, room = _Request(), CHUNK_BYTES
                request.batches.add(queue=queue, data=piece)
                room -= len(piece)
        request.end_of_data = self._feeder.exhausted and not was_exhausted
        if request.more or request.batches or request.end_of_data:
            self._requests.put(request)

    def _receive(self) -> None:
        """Ctrl-C waits for the response, which could not be asked for again."""
        with HeldInterrupt():
            try:
                self._take_response()
            except KeyboardInterrupt:  # The second, which does not wait.
                self.cancel()
                raise

    def _take_response(self) -> None:
        try:
            response = next(self._call)
        except grpc.RpcError as failure:
            self.was_cut_off = failure.code().name in _CUT_OFF
            self._end(translate(failure, self._address))
            return
        event = response.WhichOneof("event")
        if event == "results":
            steps = self._results.take(response.results)
            self._ready += steps
            self.steps += len(steps)
            self._feeder.finish(len(steps))
        elif event == "trace":
            self._trace.append(response.trace)
        elif event == "end":
            self._on_version(response.end.variables_version)
            if response.end.reason == service_pb2.LOOP_END_REASON_SHUTDOWN:
                self._end(UnavailableError(f"the daemon shut down after {self.steps} steps"))
            else:
                self._end(self._feeder.failure)

    def _end(self, failure: Exception | None) -> None:
        self._ended = True
        self._failure = failure
        self._hang_up()
        self.unused = self._feeder.unused()

    def cancel(self) -> None:
        """Ends the run without waiting. More steps may have run than `steps` says."""
        if not self._ended:
            self.was_cut_off = True
            self._end(None)

    def close(self) -> None:
        """Stops at a step boundary, and waits to learn which steps have finished.

        It raises the failure of a step that iteration had not reached. A batch that could not be
        drawn was not needed, and is no failure.
        """
        if os.getpid() != self._owner:  # A forked child, which would wait for ever.
            self.cancel()
        if not self._ended:
            self._requests.put(_Request(stop=True))
        while not self._ended:
            self._receive()
        failure, self._failure = self._failure, None
        if failure and failure is not self._feeder.failure:
            raise failure

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """Closes a profiled run, and writes its first steps as a Chrome trace, for Perfetto."""
        refuse_overwrite(path, self._sources)
        self.close()
        if not self._trace:
            raise FailedPreconditionError(
                "there is no trace: the run failed, or had no profile=True"
            )
        with replacing(path) as file:
            file.writelines(self._trace)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
