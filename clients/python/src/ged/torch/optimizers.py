"""Rewrites the step of a torch.optim optimiser as nodes of the training graph.

`Update` takes the script's optimiser, and emits the assignments that give each weight its new
value. The optimiser's state, such as Adam's moments, becomes variables in the daemon, and can be
copied to and from the script's object. Hyperparameters are inputs of each step (`schedule`), so a
new learning rate needs no compile.
"""

import weakref
from collections.abc import Callable, Hashable, Mapping
from typing import Any, cast

import torch
from torch.optim import SGD, Adam, AdamW, Optimizer
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from ged.torch.builder import Builder, Value, wide
from ged.torch.errors import UnsupportedError
from ged.torch.schedule import Group, Settings
from ged.torch.state import ModelState
from ged.torch.tensors import version_of
from ged.torch.unapplied import UnappliedGradients, is_own_hook
from ged.torch.variables import Variables
from ged.torch.writes import ArrayFinder, Mark, TrappedState, own_access

_STEPS = "optimizer/steps"  # For each of the model's entries, the updates that it has had.
_FLAGS = ("nesterov", "maximize", "amsgrad", "decoupled_weight_decay")
_SLOTS = ("momentum_buffer", "exp_avg", "exp_avg_sq", "max_exp_avg_sq")


class Update:
    """An optimiser's step. Its state is variables named after PyTorch's own keys."""

    def __init__(
        self,
        optimizer: Optimizer,
        state: ModelState,
        variables: Variables,
        on_use: Callable[[bool], None],
    ) -> None:
        """The method `on_use` is called before the script uses a state that steps have outdated."""
        kind = type(optimizer)
        if kind not in (SGD, Adam, AdamW):
            raise UnsupportedError(
                f"the optimiser is {kind.__module__}.{kind.__name__}; ged has torch.optim's SGD,"
                " Adam and AdamW"
            )
        self._optimizer = optimizer
        self._is_sgd = kind is SGD
        self._state = state
        self._variables = variables
        self._former: dict[int, torch.Tensor] = {}  # Parameters that the model no longer has.
        self._is_stale = False  # Whether the variables are newer than the optimiser's state.
        self._arrays = ArrayFinder()
        self.unapplied = UnappliedGradients()
        self._on_use = weakref.WeakMethod(on_use)
        self.structure()
        self.note_equal()

    def _check_hooks(self) -> None:
        optimizer = self._optimizer
        hooks: list[Any] = [
            *optimizer._optimizer_step_pre_hooks.values(),
            *optimizer._optimizer_step_post_hooks.values(),
            *(hook for hook in _global_optimizer_pre_hooks.values() if not is_own_hook(hook)),
            *_global_optimizer_post_hooks.values(),
        ]
        if (step := vars(optimizer).get("step")) and not hasattr(step, "_wrapped_by_lr_sched"):
            hooks.append(step)
        if hooks:
            code = getattr(hooks[0], "__code__", None)
            place = f"{code.co_filename}:{code.co_firstlineno}" if code else repr(hooks[0])
            raise UnsupportedError(
                f"{place}: the optimiser has step hooks, which cannot run on the device"
            )

    def _state_tensors(self) -> list[torch.Tensor]:
        values = (value for each in dict.values(self._optimizer.state) for value in each.values())
        return [x for x in values if isinstance(x, torch.Tensor)]

    def _read_mark(self) -> tuple[Any, list[tuple[int, int]]]:
        return self._optimizer.state, [(id(x), version_of(x)) for x in self._state_tensors()]

    def is_changed(self) -> bool:
        """Whether the script has changed the optimiser's state since the last copy."""
        state, tensors = self._read_mark()
        if state is not self._mark[0] or tensors != self._mark[1]:
            return True
        return any(mark.differs() for mark in self._values)  # Through `data` or NumPy.

    def note_steps(self) -> None:
        if not self._is_stale:
            for mark in self._values:
                mark.watch()
        self._is_stale = True
        self._mark[0].spring = self._on_use
        self.unapplied.note_steps()

    def follow_script(self) -> None:
        """Takes over a state that the script has loaded, cleared, or changed after a `sync`."""
        is_changed = self.is_changed()
        if not is_changed and not (self._is_stale and any(x.was_exposed() for x in self._values)):
            return
        if self._is_stale and self._optimizer.state and self._optimizer.state is self._mark[0]:
            raise UnsupportedError(
                "the script has changed the optimiser's state while that was older than the"
                " trainer's; call trainer.sync(), and change it then"
            )
        self.upload()

    def copy_back(self) -> None:
        """Into the tensors and dicts that the optimiser has, since the script may hold them."""
        states = self.download()
        with torch.inference_mode(False), torch.no_grad():
            while states:
                parameter = next(iter(states))
                own = dict.setdefault(self._optimizer.state, parameter, {})
                for key, values in states.pop(parameter).items():
                    own[key] = _home(own.get(key), values).copy_(values)
        self.note_equal()

    def fetch_for_arrays(self) -> None:
        """After steps: updates the state if a NumPy array shares some, unless it was changed."""
        tensors = dict(enumerate(self._state_tensors() if self._is_stale else ()))
        if self._arrays.shared(tensors) and not self.is_changed():
            self.copy_back()

    def note_former(self, tensors: list[torch.Tensor]) -> None:
        """These may leave the model. The optimiser then skips them, as it has no gradients."""
        held = {id(p) for group in self._optimizer.param_groups for p in group["params"]}
        former = self._former | {id(tensor): tensor for tensor in tensors}
        self._former = {key: tensor for key, tensor in former.items() if key in held}

    def members(self) -> dict[int, int]:
        """The group of each entry that the optimiser holds."""
        members: dict[int, int] = {}
        for index, group in enumerate(self._optimizer.param_groups):
            for parameter in group["params"]:
                position = self._state.positions.get(id(parameter))
                if position is None and id(parameter) in self._former:
                    continue
                if position is None or position in members:
                    raise UnsupportedError(
                        f"a parameter of shape {list(parameter.shape)} in the optimiser's group"
                        f" {index} is not the model's, or is listed twice"
                    )
                members[position] = index
        return members

    def structure(self) -> Hashable:
        """What the graph depends on, besides `momenta`."""
        self._check_hooks()
        groups = self._optimizer.param_groups
        return *self.members().items(), *(bool(g.get(flag)) for g in groups for flag in _FLAGS)

    def momenta(self, settings: Settings) -> tuple[bool, ...]:
        """Which groups keep state. SGD without momentum has none."""
        return tuple([not self._is_sgd or row[1] != 0 for row in settings])

    def _slot_name(self, position: int, slot: str) -> str:
        return f"optimizer/{self._state.entries[position].name}/{slot}"

    @own_access()
    def script_state(self) -> dict[str, torch.Tensor]:
        """The state that the script's optimiser has, by variable. What it lacks is zero."""
        steps = torch.zeros(len(self._state.entries), dtype=torch.float64)
        values = {_STEPS: steps}
        for position in self.members():
            parameter = self._state.entries[position].tensor
            state = self._optimizer.state.get(parameter, {})
            steps[position] = float(state.get("step", state.get("momentum_buffer") is not None))
            for slot in _SLOTS:
                name = self._slot_name(position, slot)
                if state.get(slot) is not None:
                    values[name] = state[slot].to(parameter.dtype)
                elif name in self._variables.stored:
                    values[name] = torch.zeros_like(parameter)
        return values

    def upload(self) -> None:
        self._variables.write(self.script_state())
        self.note_equal()

    def note_equal(self) -> None:
        """The variables and the optimiser hold the same state."""
        state = self._optimizer.state
        if not isinstance(state, TrappedState):
            self._optimizer.state = state = TrappedState(dict, state)
        state.spring = None
        self._values = [Mark(x) for x in self._state_tensors() if not x.is_meta]
        self._mark: tuple[Any, list[tuple[int, int]]] = self._read_mark()
        self._is_stale = False

    def check_stored(self) -> None:
        """Raises unless the state that an earlier trainer left is of this kind of optimiser."""
        steps = self._variables.read([_STEPS])[_STEPS]
        if len(steps) != len(self._state.entries):
            raise ValueError(
                f"{self._variables.prefix}'s model had {len(steps)} tensors, and this one has"
                f" {len(self._state.entries)}"
            )
        for position, index in self.members().items():
            for slot in self._slots(self._optimizer.param_groups[index], True):
                name = self._slot_name(position, slot)
                if steps[position] and name not in self._variables.stored:
                    raise ValueError(
                        f"{self._variables.prefix} had another kind of optimiser: it has no {name}"
                    )

    def stored(self) -> dict[str, torch.Tensor]:
        """The names of its variables, each with a tensor of its type."""
        entries = self._state.entries
        slots = {self._slot_name(p, s): entries[p].tensor for p in self.members() for s in _SLOTS}
        steps = {_STEPS: torch.zeros(len(entries), dtype=torch.float64)}
        return steps | {name: x for name, x in slots.items() if name in self._variables.stored}

    def variable_names(self) -> set[str]:
        return {name for name in self._variables.stored if name.startswith("optimizer/")}

    def download(self) -> dict[torch.Tensor, dict[str, torch.Tensor]]:
        """The state by parameter, as PyTorch's optimiser would hold it."""
        steps = self._variables.read([_STEPS])[_STEPS]
        states = {}
        held = {id(p) for group in self._optimizer.param_groups for p in group["params"]}
        for position, entry in enumerate(self._state.entries):
            if not steps[position] or id(entry.tensor) not in held:
                continue
            names = {slot: self._slot_name(position, slot) for slot in _SLOTS}
            state = {} if self._is_sgd else {"step": steps[position].float()}
            for slot, name in names.items():  # One by one, since the daemon copies what it sends.
                if name in self._variables.stored:
                    state[slot] = self._variables.read([name])[name]
            states[entry.tensor] = state
        return states

    def emit(
        self,
        settings: Value,
        momenta: tuple[bool, ...],
        weights: Mapping[int, Value],
        gradients: Mapping[int, Value],
        assign: Callable[[int, Value], None],
    ) -> dict[str, torch.Tensor]:
        """Assigns each new weight in turn. Gives each variable of state, with its type."""
        graph, members = settings.graph, self.members()
        counted = [p in gradients and momenta[members[p]] for p in range(len(self._state.entries))]
        increments = torch.tensor(counted, dtype=torch.float64)
        done = self._variables.declare(graph, _STEPS, increments)
        steps = done + graph.constant(increments)
        if any(counted):
            graph.assign(done, steps)
        rows = [
            [settings.select(0, row).select(0, column) for column in range(settings.shape[1])]
            for row in range(settings.shape[0])
        ]
        # SGD's first update copies the gradient: an empty buffer, with no dampening.
        undamped = [row[2].fill(done.equals(0), 0) for row in rows]
        slots: dict[str, torch.Tensor] = {}
        for position, gradient in gradients.items():
            entry, index = self._state.entries[position], members[position]
            group, row = self._optimizer.param_groups[index], rows[index]
            graph.scope = f"optimizer/{entry.name}"
            names = [self._slot_name(position, slot) for slot in self._slots(group, momenta[index])]
            slots |= dict.fromkeys(names, entry.tensor)
            state = [self._variables.declare(graph, name, entry.tensor) for name in names]
            inputs = [weights[position], -gradient if group["maximize"] else gradient, *state]
            if self._is_sgd:
                row = [*row[:2], undamped[index].select(0, position), row[3]]
                weight, *new = _sgd(graph, group, inputs, row)
            else:
                decoupled = bool(
                    group.get("decoupled_weight_decay", type(self._optimizer) is AdamW)
                )
                row = [*row, steps.select(0, position)]
                weight, *new = _adam(graph, decoupled, inputs, row)
            assign(position, weight)
            for variable, value in zip(state, new, strict=True):
                graph.assign(variable, value)
        return slots

    def _slots(self, group: Group, has_momentum: bool) -> tuple[str, ...]:
        if self._is_sgd:
            return _SLOTS[:has_momentum]
        return _SLOTS[1 : 4 if group["amsgrad"] else 3]


def _home(old: Any, values: torch.Tensor) -> torch.Tensor:
    """`old` if it can take the values, or else new memory, in which a `Mark` is cheap."""
    is_alike = isinstance(old, torch.Tensor) and old.shape == values.shape
    if is_alike and old.dtype == values.dtype and not old.is_inference():
        return cast(torch.Tensor, old)
    return torch.empty_like(values)


def _sgd(graph: Builder, group: Group, tensors: list[Value], scalars: list[Value]) -> list[Value]:
    p, g, *buffer = tensors
    if buffer:
        return graph.emit_many(
            "ged.ApplyMomentum", tensors + scalars, [p.type] * 2, nesterov=bool(group["nesterov"])
        )
    rate, _, _, decay = scalars
    return [p.apply("ged.ApplyGradientDescent", g, rate, decay)]


def _adam(
    graph: Builder, decoupled: bool, tensors: list[Value], scalars: list[Value]
) -> list[Value]:
    p, g, m, v, *greatest = tensors  # AMSGrad also keeps the greatest v.
    results = [p.type] * (3 + len(greatest))
    inputs = [p, g, m, v, *scalars, *greatest]
    return graph.emit_many("ged.ApplyAdam", inputs, results, decoupled=decoupled)


def clip_norm(gradients: dict[int, Value], limit: float) -> Value:
    """As torch.nn.utils.clip_grad_norm_: scales the gradients, and returns their norm before."""
    graph = next(iter(gradients.values())).graph
    dtype = max((wide(g.dtype) for g in gradients.values()), key=lambda each: each.itemsize)
    squares = [(g.to(dtype) * g.to(dtype)).total().flatten() for g in gradients.values()]
    norm = graph.concat(squares, 0).total().sqrt()
    factor = (limit / (norm + 1e-6)).map("Min", 1)
    for position, gradient in gradients.items():
        gradients[position] = gradient * factor.to(gradient.dtype)
    return norm
