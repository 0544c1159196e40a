"""`Trainer`, which trains a PyTorch model with the whole loop inside the daemon.

It takes a model, a step function and an optimiser, and compiles the forward pass, the loss, the
backward pass and the update as one graph. Weights stay in the daemon, so only batches and results
travel. This module is the public interface: `programs` finds the graph, `loop` runs it, and
`mirror` keeps the script's tensors consistent with the daemon's.
"""

import contextlib
import copy
import itertools
import math
import os
from collections import deque
from collections.abc import Generator, Iterable, Mapping
from typing import Any, NamedTuple, Self

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

import ged
from ged._files import replacing
from ged._interrupts import HeldInterrupt
from ged.torch import ranks
from ged.torch.assembly import Recipe
from ged.torch.batches import Batch, BatchQueue
from ged.torch.capture import StepFunction
from ged.torch.errors import UnsupportedError
from ged.torch.estimate import Candidate, Estimate, read_candidate, read_estimate
from ged.torch.gears import take_gears
from ged.torch.loop import Loop, Step
from ged.torch.mirror import Mirror
from ged.torch.optimizers import Update
from ged.torch.programs import Programs
from ged.torch.resume import find_variables
from ged.torch.schedule import Schedule
from ged.torch.state import ModelState
from ged.torch.tensors import element_bytes
from ged.torch.variables import RANDOM, SCHEDULE, Variables, random_keys
from ged.torch.writes import own_access

_CHECKPOINT_FORMAT = 1


class Memory(NamedTuple):
    """The bytes that a step needs on its device."""

    model: int  # Weights and buffers.
    optimizer: int
    arena: int  # All else: activations, gradients, workspaces, constants, what stages pass on.


class Trainer:
    """Trains a model whose weights stay in the session. It serves one thread at a time.

    The model and the optimiser are copied to the daemon here. They get the trained values by
    `sync`, before the script writes to a trained tensor, and when an exception ends the trainer's,
    the session's or the client's `with` block. What the script changes, the next run sees.
    Under torchrun, or in a session that has joined a group, the ranks' trainers train one model.

    Attributes:
        name: What its variables' names start with, such as "trainer0".
        group: The group of which it is one rank, or None.
        global_step: The optimiser steps that have run.
        unseen: The steps that had run ahead when the script last left `iterate` early.
    """

    def __init__(
        self,
        session: ged.Session,
        model: nn.Module,
        step: StepFunction,
        optimizer: Optimizer,
        example: Any,
        *,
        gears: Iterable[Any] = (),
        devices: int = 1,
        scheduler: LRScheduler | None = None,
        accumulate: int = 1,
        max_grad_norm: float | None = None,
        max_grad_value: float | None = None,
        autocast: torch.dtype | None = None,
        seed: int | None = None,
        alone: bool = False,
        resume: bool | str = False,
        **options: Any,
    ) -> None:
        """Captures and builds the step. A model on the meta device is only planned.

        Args:
            step: `step(model, batch)` gives the loss, or the loss and a dict of metrics.
            example: A batch, of which only the shapes and types matter.
            gears: More such batches, of other shapes, which the same graph is to serve.
            devices: How many share each step. The result is that of one.
            scheduler: Stepped after each optimiser step.
            accumulate: The batches whose gradients are averaged for each step.
            max_grad_norm: Clips as `clip_grad_norm_` does, and adds the metric "grad_norm".
            max_grad_value: Clips as `clip_grad_value_` does, before any clipping of the norm.
            autocast: Runs `step` under `torch.autocast` with this type.
            seed: Of dropout and other random ops. By default, `torch.initial_seed()`.
            alone: Trains a model of this process's own, even under torchrun or in a group.
            resume: Goes on from the weights, optimiser state, step and seed that an earlier trainer
                left in the session, and steps the scheduler that far. If several had such a model,
                give the `name` of one.
            options: Build options, such as `shard` or `profiling`. `dynamic_batch_size` adds
                gears that differ from `example` in their length. `batch_inputs` lists keys or
                positions in a batch. `name` is as in `Session.build`, and by default the model's
                class.
        """
        if devices < 1:
            raise ValueError(f"devices is {devices}; it must be at least 1")
        if isinstance(model, nn.parallel.DistributedDataParallel):
            raise UnsupportedError("a trainer averages gradients itself: give it model.module")
        if accumulate < 1:
            raise ValueError(f"accumulate is {accumulate}; it must be at least 1")
        if any(limit is not None and not limit > 0 for limit in (max_grad_norm, max_grad_value)):
            raise ValueError("a limit on gradients must be positive; None turns clipping off")
        if autocast is None and torch.is_autocast_enabled("cpu"):
            autocast = torch.get_autocast_dtype("cpu")
        kinds = take_gears(Batch.shaped_as(example), gears, options)
        options.setdefault("name", f"{type(model).__module__}.{type(model).__qualname__}")
        self.global_step = 0
        self.unseen: list[Step] = []
        self._optimizer = optimizer
        self._state = ModelState(model)
        self._schedule = Schedule(optimizer, scheduler)
        has_values = not any(entry.tensor.is_meta for entry in self._state.entries)
        self.group = ranks.find_group(session) if has_values and not alone else None
        if self.group and devices > 1:
            raise UnsupportedError(
                f"devices is {devices}, but each of a group's {self.group.size} ranks has one"
            )
        self._session, self._devices = session, devices
        self._agreed = False  # Whether all ranks are known to have the same weights.
        self._waiting: deque[Batch] = deque()
        self._restored = 0  # The digest of a checkpoint's pending batches, until ranks compare it.
        self._active: Loop | None = None
        self._step_at_start = 0  # When that loop became the active one.
        self._closed = False
        self._steps_may_differ = bool(resume)  # Between ranks, each of which was stored by itself.
        # After a run was cut off, the batches whose steps may have run unreported.
        self._in_doubt: list[Batch] | None = None
        self._has_trained = False  # Whether the daemon has newer values than the script.
        if resume:
            name = resume if isinstance(resume, str) else None
            self._variables = find_variables(session, self._state, name)
        else:
            seed = torch.initial_seed() if seed is None else seed
            self._variables = Variables.create(session, seed % 2**63)
        self.name = self._variables.prefix
        self._mirror = Mirror(self._variables, self._catch_up)
        self._examples = kinds[:1] * accumulate
        try:
            self._update = Update(optimizer, self._state, self._variables, self._on_optimizer_use)
        except BaseException:
            if not resume:
                self._variables.remove()
            raise
        self._programs = Programs(
            session,
            self._state,
            self._variables,
            self._mirror,
            self._update,
            kinds,
            options | {"devices": devices} if devices > 1 else options,
        )
        try:
            self._recipe = Recipe(
                step,
                autocast,
                self._update,
                accumulate,
                max_grad_norm,
                max_grad_value,
                self.group.size if self.group else 1,
            )
            tensors = self._script_weights()
            self._mirror.link(tensors, stepped=tensors if resume else ())
            with own_access():
                if resume:
                    self._resume()
                else:
                    self._variables.write(self._script_state(0))
                    self._mirror.note_equal(tensors)
            self._example = self._programs.find(self._recipe, self._examples, self._schedule.now())
            self._programs.prepare_lengths(self._example[0], self._examples, self._schedule.now())
            self._agree()
        except BaseException:
            self._release(keep_variables=bool(resume))
            raise
        if resume:
            self._note_training()

    def run(
        self, batches: Iterable[Any], steps: int | None = None, *, timeout: float | None = None
    ) -> list[float]:
        """Trains until the batches end or `steps` have run, and returns each step's loss.

        After `timeout` seconds it raises DeadlineExceededError. The steps until then count.
        """
        loop = self._training(batches, steps=steps, timeout=timeout)
        return [step.loss for step in self._drive(loop)]

    def iterate(
        self,
        batches: Iterable[Any],
        steps: int | None = None,
        *,
        lockstep: bool = False,
        timeout: float | None = None,
    ) -> Generator[Step, None, None]:
        """Trains as `run` does, and yields each step as it ends.

        The device runs ahead of the script, unless `lockstep` makes each step a call of its own.
        """
        loop = self._training(
            batches, steps=steps, lockstep=lockstep, has_body=True, timeout=timeout
        )
        return self._drive(loop)

    def profile(
        self,
        batches: Iterable[Any],
        steps: int | None = None,
        trace: str | os.PathLike[str] | None = None,
    ) -> list[Step]:
        """Trains as `run` does, with a profile in each step. Needs `profiling=True`.

        `trace` receives the Chrome trace of the longest stretch of batches that share a graph.
        """
        loop = self._training(batches, steps=steps, profile=True)
        results = list(self._drive(loop))
        if trace is not None and loop.profiled:
            max(loop.profiled, key=lambda run: run.steps).write_trace(trace)
        return results

    def evaluate(
        self,
        batches: Iterable[Any],
        steps: int | None = None,
        step: StepFunction | None = None,
        *,
        timeout: float | None = None,
    ) -> list[Step]:
        """Runs `step`, by default the trainer's, in eval mode on the weights as they are."""
        recipe = Recipe(step or self._recipe.step, self._recipe.autocast)
        batch_queue, count = BatchQueue(deque(), batches), itertools.count().__next__
        loop = Loop(self._programs, recipe, None, batch_queue, count, steps=steps, timeout=timeout)
        return list(self._drive(loop))

    @property
    def graph(self) -> ged.Graph:
        """The step's graph for `example` and the gears, with its `summary` and `plan()`."""
        if not self._closed and not self._programs.has(self._example[0]):
            self._catch_up()
            self._example = self._programs.find(self._recipe, self._examples, self._schedule.now())
        return self._example[1]

    @property
    def memory(self) -> Memory:
        """Of the step for `example`, or for the gear that needs most; on the fullest device."""
        variables, total = self.graph.summary.variables, self.graph.summary.memory_bytes
        if self._devices > 1:
            fullest = max(self.graph.plan().deployment.classes, key=lambda x: x.memory_bytes)
            variables, total = fullest.plan.variables, fullest.memory_bytes
        sizes = {
            each.info.name: math.prod(each.info.dims) * element_bytes(each.info.dtype)
            for each in variables
            if not each.swapped
        }
        prefix = f"{self._variables.prefix}/optimizer/"
        state = sum(size for name, size in sizes.items() if name.startswith(prefix))
        return Memory(sum(sizes.values()) - state, state, total - sum(sizes.values()))

    @property
    def estimate(self) -> Estimate:
        """Of the step for `example`, or for the gears that need most."""
        return read_estimate(self.graph.summary.estimate)

    @property
    def candidates(self) -> list[Candidate]:
        """Under `parallel="auto"`: the strategy that was chosen, and then the runners-up."""
        return list(map(read_candidate, self.graph.summary.search.candidates))

    @property
    def pending(self) -> list[Any]:
        """The batches that were drawn and that no step has used. The next run starts with them."""
        self._stop()
        return [batch.tree() for batch in self._waiting]

    def drop_pending(self) -> None:
        self._stop()
        self._waiting.clear()
        self._restored = 0

    def state_dict(self) -> dict[str, Any]:
        """The model's state as the daemon has it, under the model's own keys."""
        self._follow_script()
        entries = self._state.entries
        stored = self._variables.read(self._variables.stored & {e.variable for e in entries})
        with self._state.swapped([stored.get(e.variable, e.tensor) for e in entries]):
            return self._state.model.state_dict()

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        """Loads weights into the model and the daemon. The optimiser's state is kept."""
        self._follow_script()
        self._mirror.download()
        with own_access():
            self._state.model.load_state_dict(state, strict)
        if self._session.stored:  # Or a crash would pair these weights with an older optimiser.
            self._session.checkpoint()
        self._agreed = False
        with own_access():
            self._variables.write(weights := self._script_weights())
        self._mirror.note_equal(weights)

    def sync(self) -> None:
        """Copies what steps have changed into the script's model, optimiser and other tensors."""
        self._catch_up()
        with HeldInterrupt():
            self._mirror.download()
            self._follow_script()
            self._mirror.fetch(entry.variable for entry in self._state.entries)
            self._update.copy_back()
        self._has_trained = False

    def checkpoint(self) -> dict[str, Any]:
        """All that `restore` needs to continue to the same bits, for `torch.save`."""
        model = self.state_dict()
        with own_access():
            optimizer = self._optimizer.state_dict()
        parameters = [p for group in self._optimizer.param_groups for p in group["params"]]
        states = self._update.download()
        scheduler = self._schedule.scheduler
        stored = self._variables.stored
        others = {name for name in stored if name.startswith("model/")}
        others -= {f"model/{name}" for name in model}
        others |= stored & {RANDOM, *self._mirror.stepped_outside(stored)}
        return {
            "format": _CHECKPOINT_FORMAT,
            "model": model,
            "optimizer": {
                "state": {i: states[p] for i, p in enumerate(parameters) if p in states},
                "param_groups": copy.deepcopy(optimizer["param_groups"]),
            },
            "scheduler": copy.deepcopy(scheduler.state_dict()) if scheduler else None,
            "step": self.global_step,
            "variables": self._variables.read(sorted(others)),
            "pending": self.pending,
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes `checkpoint()` for `torch.load`. An older file stays until this is whole."""
        checkpoint = self.checkpoint()
        with replacing(path) as file:
            torch.save(checkpoint, file)

    def restore(self, checkpoint: Mapping[str, Any]) -> None:
        """Loads a checkpoint into the daemon, the model, the optimiser and the scheduler."""
        if checkpoint.get("format") != _CHECKPOINT_FORMAT:
            raise ValueError(
                f"the checkpoint's format is {checkpoint.get('format')}, not {_CHECKPOINT_FORMAT};"
                " a model's state goes to load_state_dict"
            )
        scheduler = self._schedule.scheduler
        if (scheduler is None) != (checkpoint["scheduler"] is None):
            raise ValueError("of the checkpoint and the trainer, only one has a scheduler")
        self._mirror.check_outside(checkpoint["variables"])
        with HeldInterrupt(), own_access():
            self._load(checkpoint)

    def _load(self, checkpoint: Mapping[str, Any]) -> None:
        scheduler = self._schedule.scheduler
        step, others = checkpoint["step"], checkpoint["variables"]
        pending = list(map(Batch, checkpoint["pending"]))
        self._follow_script()
        self._mirror.download()
        keys = random_keys(*others[RANDOM].tolist())
        with contextlib.ExitStack() as undo:  # Or the next run would upload a part of it.
            undo.callback(self._mirror.fetch, self._script_weights())
            self._state.model.load_state_dict(checkpoint["model"])
            undo.callback(self._update.copy_back)
            undo.callback(self._optimizer.load_state_dict, self._optimizer.state_dict())
            self._optimizer.load_state_dict(copy.deepcopy(checkpoint["optimizer"]))
            if scheduler:
                undo.callback(scheduler.load_state_dict, scheduler.state_dict())
                scheduler.load_state_dict(copy.deepcopy(checkpoint["scheduler"]))
            self._variables.replace(self._script_state(step) | keys | others)
            undo.pop_all()
        self._mirror.note_equal(self._script_weights())
        self._mirror.fetch(others)
        self._update.note_equal()
        self.global_step, self._agreed = step, False
        self._schedule.forget()
        self._waiting.clear()
        self._waiting.extend(pending)
        self._restored = ranks.digest(pending) if self.group else 0
        if self._session.stored:  # Or a crash would count as a roll-back, with no step lost.
            self._session.checkpoint()

    def accept_rollback(self) -> int:
        """After a RolledBackError, goes on from the daemon's last checkpoint of the session.

        Sets `global_step` and the scheduler to that step, and gives the number of steps that are
        lost. The script's iterator stays where it is.
        """
        self._stop()
        self._session.accept_rollback()
        known = self.global_step
        self._move_to(self._variables.step())
        self._agreed, self._steps_may_differ = False, True
        self._mirror.note_rollback()
        if self.global_step < known:
            self._note_training()
        return max(known - self.global_step, 0)

    def close(self) -> None:
        """Frees the trainer's graphs and variables. Closing the session does so too."""
        if not self._closed:
            self._stop()
            self._closed = True
            self._session.remove_sync(self._sync_unchanged)
            self._programs.close()
            self._mirror.close()
            self._variables.remove()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception: object, *_: object) -> None:
        if not exception and not self._session.is_abandoned:
            self.close()
        elif not self._closed and self._session.answers():
            # If the copy fails, the variables stay, and the session tries again and reports it.
            with contextlib.suppress(Exception):
                self._sync_unchanged()
                self._release(keep_variables=self._session.stored or self._session.attached)

    def _release(self, keep_variables: bool) -> None:
        """Closes the trainer on the way out of an exception."""
        self._closed = True
        self._programs.close()
        self._mirror.close()
        if not keep_variables and self._session.answers():
            with contextlib.suppress(ged.Error):
                self._variables.remove()

    def _resume(self) -> None:
        self._update.check_stored()
        self._update.note_steps()
        self.global_step = self._variables.step()
        has_schedule = SCHEDULE in self._variables.stored
        if self._schedule.scheduler is None:
            if has_schedule:
                raise ValueError(f"{self.name} had a scheduler, and this trainer has none")
            return
        offset = int(self._variables.read([SCHEDULE])[SCHEDULE]) if has_schedule else 0
        start = self._schedule.position - offset
        if start > self.global_step:
            raise ValueError(
                f"the scheduler is at step {start}, past {self.name}'s step {self.global_step}:"
                " make the optimiser and the scheduler anew"
            )
        self._schedule.move(start, self.global_step)

    def _script_weights(self) -> dict[str, torch.Tensor]:
        return {entry.variable: entry.tensor for entry in self._state.entries}

    def _script_state(self, step: int) -> dict[str, torch.Tensor]:
        """The script's model, optimiser and scheduler by variable, as of that step."""
        values = self._script_weights() | self._update.script_state()
        if self._schedule.scheduler:
            values[SCHEDULE] = torch.tensor(self._schedule.position - step)
        return values

    def _training(self, batches: Iterable[Any], **how: Any) -> Loop:
        def count() -> int:
            self.global_step += 1
            return self.global_step - 1

        batch_queue = BatchQueue(self._waiting, batches)
        return Loop(self._programs, self._recipe, self._schedule, batch_queue, count, **how)

    def _drive(self, loop: Loop) -> Generator[Step, None, None]:
        with torch._C.DisableTorchFunctionSubclass():
            empty = [entry.name for entry in self._state.entries if entry.tensor.is_meta]
        if empty:
            raise UnsupportedError(f"{empty[0]} is on the meta device, so it has no values")
        try:
            yield from self._steps(loop)
        except ged.DeadlineExceededError:
            if self._session.answers():
                with contextlib.suppress(ged.Error):
                    self._catch_up()
            raise

    def _steps(self, loop: Loop) -> Generator[Step, None, None]:
        complete = False
        try:
            while not complete:
                if self._active is not loop:
                    self._catch_up()
                    if loop.trains:
                        self._agree()
                        self._session.add_sync(self._sync_unchanged)
                    self._active, self._step_at_start = loop, self.global_step
                if loop.trains and not loop.is_running:
                    self._schedule.note_step(self.global_step)
                step = loop.next()
                complete = step is None
                if step:
                    yield step
        finally:
            try:
                if self._active is loop:
                    self._stop()
            finally:
                loop.close(complete)
                if not complete:
                    self.unseen = list(loop.finished)

    def _stop(self) -> None:
        """Pauses any steps under way. They go on when the script asks for the next."""
        if self._closed:
            raise ValueError("the trainer is closed")
        active, self._active = self._active, None
        if not active:
            return
        try:
            active.pause()
        finally:
            if active.trains and active.take_cut_off():
                self._in_doubt = list(self._waiting)
                self._note_training()
            elif self.global_step != self._step_at_start:
                self._has_trained = True
                self._session.add_sync(self._sync_unchanged)

    def _catch_up(self) -> None:
        """Pauses, and counts the steps that a run which was cut off did not report."""
        self._stop()
        if self._in_doubt is not None:
            self._move_to(self._variables.step())

    def _move_to(self, step: int) -> None:
        """Takes the daemon's word for the number of steps."""
        unreported = max(step - self.global_step, 0) * self._recipe.accumulate
        for batch in (self._in_doubt or [])[:unreported]:
            if self._waiting and self._waiting[0] is batch:
                self._waiting.popleft()
        self._schedule.move(self.global_step, step)
        self.global_step, self._in_doubt = step, None

    def _note_training(self) -> None:
        self._has_trained = True
        self._update.note_steps()
        self._session.add_sync(self._sync_unchanged)

    def _follow_script(self) -> None:
        """Pauses, and sends what the script has changed, but for what a run would refuse."""
        self._catch_up()
        with own_access():
            self._programs.follow_model()
            self._mirror.upload(strict=False)
            with contextlib.suppress(UnsupportedError):
                self._update.follow_script()

    def _on_optimizer_use(self, is_removal: bool) -> None:
        """A script that has read the old weights goes on with the old state, which fits them."""
        if self._closed or not self._variables.is_open:
            return
        if is_removal or not self._mirror.was_read_stale:
            with contextlib.suppress(ged.Error):
                self._catch_up()
                if not self._update.is_changed():
                    self._update.copy_back()

    def _sync_unchanged(self) -> None:
        """As `sync`, but leaves what the script itself has changed since the last step."""
        if self._closed:
            return
        with contextlib.suppress(ged.Error):  # The failure of a step that ran ahead.
            self._stop()
        if self._has_trained:
            try:
                self._copy_unchanged()
            except ged.ResourceExhaustedError:
                self._programs.close()  # A read needs room, which the graphs may have taken.
                self._copy_unchanged()

    def _copy_unchanged(self) -> None:
        with HeldInterrupt():
            self._mirror.download(keep_changed=True)
            if not self._update.is_changed():
                self._update.copy_back()
        self._has_trained = False

    def _agree(self) -> None:
        """After weights were loaded, every rank takes rank 0's, and its optimiser's state."""
        if self.group and not self._agreed:
            self._variables.write({ranks.RANK: torch.tensor(self.group.rank)})
            if self._steps_may_differ:
                self._take_first_step(self.group)
            shared = self._script_weights() | self._update.stored()
            digests = ranks.exchange(
                self._session, self._variables, self.group, self._restored, shared
            )
            self._mirror.note_steps(list(self._script_weights()) if self.group.rank else ())
            ranks.check_restored(digests)
        self._agreed, self._steps_may_differ, self._restored = True, False, 0

    def _take_first_step(self, group: ged.Group) -> None:
        step = ranks.exchange(self._session, self._variables, group, self.global_step, {})[0]
        if step != self.global_step:
            key = self._variables.read([RANDOM])[RANDOM]
            key[1] = step
            self._variables.write({RANDOM: key})
            self._move_to(step)
