"""`Graph`, the handle on a model that a session has compiled.

It describes the plan, runs one step with `run`, and starts a loop on the device with `loop`. It
uploads the model's weights when a run first needs them, so a script that only compiles sends none.
"""

import functools
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy.typing as npt

from ged._arrays import CHUNK_BYTES, Outgoing, receive, size_of
from ged._blobs import Blobs
from ged._channel import Channel
from ged._errors import InvalidArgumentError
from ged._external import ExternalFiles
from ged._feed import Batch, Feeder
from ged._miss import enum_word, read_miss
from ged._model import Model
from ged._retry import deadline_after
from ged._run import Outputs, Run
from ged._version import Version
from ged.v1 import plan_pb2, service_pb2

_PLAN_HEADER_BYTES = 56
_BINDINGS_PER_CALL = 4096  # So that their names and digests fit in a message.


def _outputs(
    result: service_pb2.RunGraphResponse, chunks: Iterable[service_pb2.TensorChunk] = ()
) -> Outputs:
    outputs = Outputs(receive(result.outputs, chunks))
    outputs.step_ms = result.step_ms[-1]
    outputs.device = result.device
    if result.HasField("gear"):
        outputs.gear = tuple(result.gear.values)
    return outputs


class Graph:
    """Made by Session.build. Threads may share it.

    Attributes:
        summary: The plan's key, sizes, inputs, outputs, variables, queues and gears.
        cache: Whether the plan had to be compiled: "miss", "hit" or "joined".
        origin: Where it came from: "compile", "memory", "store" or "shared". None if the daemon
            does not say.
        miss: Why it had to be compiled, or None.
    """

    def __init__(
        self,
        channel: Channel,
        blobs: Blobs,
        session_id: str,
        graph_id: str,
        model: Model | None,
        version: Version,
        sources: Iterable[Path],
    ) -> None:
        self._sources = [*sources, *channel.files]
        self._channel = channel
        self._blobs = blobs
        self._ids: dict[str, Any] = {"session_id": session_id, "graph_id": graph_id}
        self._unsent = model
        self._sending = threading.Lock()
        try:
            built = channel.call("BuildGraph", service_pb2.BuildGraphRequest(**self._ids))
        except BaseException:
            self.close()
            raise
        self.summary: service_pb2.PlanSummary = built.plan
        self.cache: str = enum_word(built, "cache") or "miss"
        self.origin = enum_word(built, "origin")
        self.miss = read_miss(built.miss) if built.HasField("miss") else None
        # A graph without variables has nothing to lose in a roll-back, and no news of one.
        self._version = version if self.summary.variables else None

    @functools.cached_property
    def _outputs_are_small(self) -> bool:
        by_gear = (size_of(gear.outputs) for gear in self.summary.gears)
        return max(by_gear, default=size_of(self.summary.outputs)) <= CHUNK_BYTES

    def plan_file(self) -> bytes:
        """The plan as `gectl inspect` and `gectl run --plan` read it."""
        parts = self._channel.stream("FetchPlan", service_pb2.FetchPlanRequest(**self._ids))
        return b"".join(part.data for part in parts)

    def plan(self) -> plan_pb2.Plan:
        return plan_pb2.Plan.FromString(self.plan_file()[_PLAN_HEADER_BYTES:])

    def _carried_version(self) -> int:
        return self._version.seen if self._version else 0

    def _note_version(self, reported: int) -> None:
        if self._version:
            self._version.note(reported)

    def _send_weights(self) -> None:
        with self._sending:
            if not self._unsent:
                return
            weights = [*self._unsent.weights(each.name for each in self.summary.weights).items()]
            for first in range(0, len(weights), _BINDINGS_PER_CALL):
                self._bind(dict(weights[first : first + _BINDINGS_PER_CALL]), self._unsent.files)
            self._unsent = None

    def _bind(self, weights: dict[str, bytes | memoryview], files: ExternalFiles) -> None:
        request = service_pb2.BindWeightsRequest(**self._ids)
        with self._blobs.held(list(weights.values())) as digests:
            files.check_unchanged()
            for name, digest in zip(weights, digests, strict=True):
                request.weights.add(name=name, digest=digest)
            self._channel.call("BindWeights", request)

    def run(
        self, inputs: Mapping[str, npt.ArrayLike] | None = None, *, timeout: float | None = None
    ) -> Outputs:
        """Runs one step, and gives its outputs by name. A graph with queues needs `loop`.

        After `timeout` seconds the step is cancelled, with DeadlineExceededError.
        """
        deadline = deadline_after(timeout)
        if self.summary.queues:
            name = self.summary.queues[0].name
            raise InvalidArgumentError(f'the graph reads queue "{name}": feed it through loop()')
        outgoing = Outgoing((inputs or {}).items())
        self._send_weights()
        start = service_pb2.RunGraphRequest(
            **self._ids,
            inputs=outgoing.tensors,
            options=service_pb2.RunOptions(raw_outputs=True),
            variables_since=self._carried_version(),
        )
        how: dict[str, Any] = {
            "repeatable": not self.summary.variables,
            "change": start,
            "deadline": deadline,
        }
        if outgoing.whole and self._outputs_are_small:
            result = self._channel.call("RunGraph", start, **how)
            self._note_version(result.variables_version)
            return _outputs(result)
        part = service_pb2.StreamRunRequest
        parts = self._channel.stream("StreamRun", lambda: outgoing.stream(part, start), **how)
        result = next(part.result for part in parts if part.HasField("result"))
        self._note_version(result.variables_version)
        return _outputs(result, (part.chunk for part in parts if part.HasField("chunk")))

    def loop(
        self,
        iterations: int | None = None,
        feeds: Mapping[str, Iterable[Batch]] | None = None,
        inputs: Mapping[str, npt.ArrayLike] | None = None,
        profile: bool = False,
        *,
        timeout: float | None = None,
    ) -> Run:
        """Runs steps on the device, in one call, as the result is iterated over.

        Args:
            iterations: How many steps, at most. None runs until a feed ends or the run is closed.
            feeds: For each of the graph's queues, its batches, each a sequence of arrays. Their
                shapes may change from step to step where the plan leaves them open.
            inputs: The graph's inputs, which are the same for every step.
            profile: Gives each step its breakdown, and keeps a trace. The graph must have been
                built with profiling.
            timeout: Seconds after which the whole loop is cancelled, with DeadlineExceededError.
        """
        deadline = deadline_after(timeout)
        if iterations is not None and iterations < 0:
            raise InvalidArgumentError(f"iterations is {iterations}, and cannot be negative")
        feeder = Feeder(self.summary, feeds or {}, iterations)
        outgoing = Outgoing((inputs or {}).items())
        self._send_weights()
        start = service_pb2.LoopStart(
            **self._ids,
            inputs=outgoing.tensors,
            queues=self.summary.queues,
            iterations=iterations,
            queue_capacity=feeder.capacity,
            paced=True,
            profile=profile,
            trace=profile,
            variables_since=self._carried_version(),
        )
        return Run(
            self._channel,
            start,
            outgoing,
            feeder,
            self.summary,
            self._note_version,
            self._sources,
            deadline,
        )

    def close(self) -> None:
        """Frees the graph, and ends its runs. It raises nothing, even if the daemon has gone."""
        request = service_pb2.RemoveGraphRequest(**self._ids)
        self._channel.tidy("RemoveGraph", request)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
