"""The loop behind `Trainer.run` and `Trainer.iterate`, which feeds batches and gives results.

Consecutive batches that use the same graph are one loop on the device, which works ahead of the
script. When the batches need another graph, or the script stops, this module ends that loop between
two steps, and counts exactly which steps ran and which batches are still unused.
"""

import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

import ged
from ged._errors import TIMED_OUT
from ged._interrupts import HeldInterrupt
from ged._retry import deadline_after, seconds_until
from ged.torch.accumulation import queued_arrays
from ged.torch.assembly import Recipe
from ged.torch.batches import Batch, BatchQueue
from ged.torch.errors import UnsupportedError
from ged.torch.programs import Program, Programs
from ged.torch.schedule import Schedule, Settings
from ged.torch.tensors import Array, to_tensor
from ged.v1 import service_pb2

_NO_SETTINGS: Settings = ((0.0,),)
_UNEVEN = (
    "Every rank needs the same model and as many batches, as DistributedSampler gives them. A"
    " step's batches must have the same shapes on all ranks, or be among the trainer's gears."
)


@dataclass(slots=True)
class Step:
    """What one step gave."""

    index: int  # The trainer's steps before it, or in an evaluation the batches before it.
    loss: float
    metrics: dict[str, Any]  # Scalars as Python numbers, and the others as tensors.
    profile: service_pb2.StepProfile | None = None  # Where its time went, in a profiled run.


def _plain(array: Array) -> Any:
    if array.ndim:
        return to_tensor(array)
    return to_tensor(array).item() if array.dtype == ged.bfloat16 else array.item()


class Loop:
    """One call's steps. A stretch of batches that share a graph is one run on the device."""

    def __init__(
        self,
        programs: Programs,
        recipe: Recipe,
        schedule: Schedule | None,
        batch_queue: BatchQueue,
        count: Callable[[], int],
        *,
        steps: int | None,
        lockstep: bool = False,
        has_body: bool = False,
        profile: bool = False,
        timeout: float | None = None,
    ) -> None:
        """`count` is called once for each step that ran, and gives its index.

        `has_body` says that the script's code runs between one step's results and the next.
        """
        if steps is not None and steps < 0:
            raise ValueError(f"steps is {steps}; it cannot be negative")
        self._programs, self._recipe, self._schedule = programs, recipe, schedule
        self._batch_queue, self._count = batch_queue, count
        self._left, self._lockstep, self._profile = steps, lockstep, profile
        self._deadline = deadline_after(timeout)
        self._has_body = has_body
        self.trains = recipe.update is not None
        self._run: ged.Run | None = None
        self.program: Program | None = None  # Of the latest stretch.
        self._first: list[Batch] = []  # Its first step's batches.
        self._first_settings = _NO_SETTINGS
        self._stretch = 0  # Its steps so far.
        self._was_cut_off = False
        self._sent: deque[tuple[list[Batch], Settings]] = deque()
        self._had_other_settings = False  # Whether a step ran with others than the script's.
        self._settings = _NO_SETTINGS  # The optimiser's, after the last step that was counted.
        self.finished: deque[Step] = deque()  # Steps that ran, and that the script has not seen.
        self.profiled: list[ged.Run] = []

    @property
    def is_running(self) -> bool:
        return self._run is not None

    def take_cut_off(self) -> bool:
        """Whether more steps may have run than were counted, since this was last asked."""
        was_cut_off, self._was_cut_off = self._was_cut_off, False
        return was_cut_off

    def next(self) -> Step | None:
        """The next step's results, or None at the end."""
        if self._run or self.finished:
            self._check_settings()
            self._check_body()
        while not self.finished:
            self._run = self._run or self._start()
            if not self._run:
                return None
            if not self._receive(self._run) or self._lockstep:
                self.pause()
            if self._had_other_settings:
                self._check_settings()
        return self.finished.popleft()

    def pause(self) -> None:
        """Stops the device at a step boundary, and accounts for every step and batch."""
        if self._run is None:
            return
        with HeldInterrupt():
            run, self._run = self._run, None
            try:
                run.close()
            finally:
                self._was_cut_off |= run.was_cut_off
                for result in run.remaining:
                    self._finish(result)
                self._batch_queue.put_back(
                    [batch for batches, _ in self._sent for batch in batches]
                )
                self._sent.clear()
            if not run.was_cut_off:
                with contextlib.suppress(ged.Error):  # The next call reports it.
                    self._programs.receive_changes()

    def close(self, complete: bool) -> None:
        self.pause()
        self._left = 0
        if not complete:
            self._batch_queue.abandon()

    def _check_settings(self) -> None:
        if self._had_other_settings or (self._schedule and self._schedule.now() != self._settings):
            raise UnsupportedError(
                "the optimiser's settings were changed while later steps were under way; give the"
                " Trainer a scheduler, change them between runs, or iterate with lockstep=True"
            )

    def _check_body(self) -> None:
        """After every step, since the body may undo its change after the next one."""
        if self._has_body and self.program and self._differs(self.program):
            self.pause()
            self._check_script()

    def _check_script(self) -> None:
        """After a stretch: a loop's body, an iterator or a scheduler may have changed the step."""
        if self._stretch < 2 or self.program is None:
            return
        program, _ = self._programs.find(self._recipe, self._first, self._first_settings)
        if program.digest != self.program.digest or self._programs.has_changes(program):
            raise UnsupportedError(
                "something that the step reads was changed while later steps were under way, and"
                " they did not see it; change it between runs, put it in the batch, or iterate"
                " with lockstep=True"
            )
        self.program = program

    def _start(self) -> ged.Run | None:
        self._check_script()
        self._stretch = 0
        batches = None if self._left == 0 else self._batch_queue.peek(self._recipe.accumulate)
        if batches is None:
            return None
        self._settings = self._schedule.now() if self._schedule else _NO_SETTINGS
        program, graph = self._programs.find(self._recipe, batches, self._settings)
        self._programs.send_changes(program)
        self.program, self._first, self._first_settings = program, batches, self._settings
        ahead = self._schedule.ahead() if self._schedule else itertools.repeat(_NO_SETTINGS)
        feed = self._feed(program, batches, ahead)
        iterations = 1 if self._lockstep else self._left
        if (timeout := seconds_until(self._deadline)) == 0:
            raise ged.DeadlineExceededError(TIMED_OUT)
        feeds = {self._programs.queue: feed}
        run = graph.loop(iterations, feeds, profile=self._profile, timeout=timeout)
        if self._profile:
            self.profiled.append(run)
        return run

    def _feed(
        self, program: Program, first: list[Batch], ahead: Iterator[Settings]
    ) -> Iterator[list[Array]]:
        """Ends with the data, or before a step that needs another graph than `first` does."""
        update, count = self._recipe.update, len(first)
        current, fed = self._settings, np.array(self._settings)
        for settings in ahead:
            if update and settings != current:
                if update.momenta(settings) != update.momenta(current):
                    return
                current, fed = settings, np.array(settings)
            batches = self._batch_queue.peek(count)
            if batches is None or not self._programs.serves(program, batches):
                return
            may_differ = self._batch_queue.may_change_step and batches[0] is not first[0]
            if may_differ and self._differs(program):
                return
            program.check_batches(batches)
            self._batch_queue.take(count)
            self._sent.append((batches, settings))
            yield [*queued_arrays(batches, program.runs, bool(program.open_shapes)), fed]

    def _differs(self, program: Program) -> bool:
        """Whether the script may have changed the step, or the optimiser's settings."""
        if self._schedule and self._schedule.now() != self._settings:
            return True
        programs = self._programs
        return not programs.holds(program, self._recipe) or programs.has_changes(program)

    def _receive(self, run: ged.Run) -> bool:
        """Waits for a step. False if the run has ended."""
        with HeldInterrupt():
            try:
                result = next(run, None)
            except KeyboardInterrupt:  # The second, which does not wait.
                run.cancel()
                raise
            except ged.OutOfRangeError as error:
                self._sent.popleft()  # These batches would fail the next run too.
                if text := self.program and self.program.failed_assertion(error):
                    raise ged.OutOfRangeError(text) from None
                raise
            except ged.ResourceExhaustedError:
                failed = self._sent[0][0] if self._sent else self._first
                if not (self.program and self._programs.make_room(self.program, failed)):
                    raise
                result = None  # The step has changed nothing, and the next run starts with it.
            except ged.FailedPreconditionError as error:
                if self._recipe.ranks > 1 and not isinstance(error, ged.RolledBackError):
                    error.add_note(_UNEVEN)
                raise
            if result is not None:
                self._finish(result)
        return result is not None

    def _finish(self, result: ged.Step) -> None:
        _, settings = self._sent.popleft()
        if self._schedule and self._schedule.scheduler and self._stretch:
            # A scheduler would take up a change by the script, which then would go unnoticed.
            self._had_other_settings |= settings != self._schedule.now()
        self._stretch += 1
        if self._left is not None:
            self._left -= 1
        metrics = {name: _plain(array) for name, array in result.outputs.items()}
        self.finished.append(Step(self._count(), metrics.pop("loss"), metrics, result.profile))
        if self._schedule and self._schedule.scheduler:
            self._settings = self._schedule.advance()
