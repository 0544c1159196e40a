"""Traces a function on fake tensors into a pure ATen graph whose nodes know their origins."""

import contextlib
import inspect
import os
import sysconfig
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Any

import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import fake_tensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode, make_fx
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from ged.torch.errors import UnsupportedError
from ged.torch.resizes import WholeResizes

_FRAMEWORK = (
    *(os.path.dirname(path) + os.sep for path in (torch.__file__, __file__)),
    os.path.join(sysconfig.get_path("stdlib"), "contextlib.py"),
    "<",
)
_DATA_DEPENDENT = (
    fake_tensor.DataDependentOutputException,
    fake_tensor.DynamicOutputShapeException,
)


@dataclass(frozen=True)
class Origin:
    """Where an op was called."""

    scope: str = ""  # The module's name, with "/grad" in the backward pass.
    source: str = ""  # The user's line.
    draw: int | None = None  # Random ops with the same draw give the same numbers.


@dataclass
class Trace:
    """A graph without side effects. Its placeholders are the inputs and then `captured`."""

    module: fx.GraphModule
    outputs: list[Any]  # Nodes, and whatever is not a tensor.
    captured: list[torch.Tensor] = field(default_factory=list)  # Real tensors that it reads.
    updates: dict[int, fx.Node] = field(default_factory=dict)  # Of placeholders written in place.

    @property
    def placeholders(self) -> list[fx.Node]:
        return list(self.module.graph.find_nodes(op="placeholder", sort=True))

    def live_nodes(self) -> list[fx.Node]:
        """In order, the nodes that an output or an update needs."""
        live = {node for node in self.outputs if isinstance(node, fx.Node)}
        live.update(self.updates.values())
        for node in reversed(self.module.graph.nodes):
            if node in live:
                live.update(node.all_input_nodes)
        return [node for node in self.module.graph.nodes if node in live]


def origin_of(node: fx.Node) -> Origin:
    origin: Origin = node.meta.get("ged_origin", Origin())
    return origin


def _mark_new_nodes(origin: Origin) -> None:
    mode: Any = get_proxy_mode()
    for node in reversed(mode.tracer.graph.nodes if mode else ()):
        if "ged_origin" in node.meta:
            break
        node.meta["ged_origin"] = origin


def _user_line(frames: Sequence[tuple[FrameType, int]]) -> str:
    """The innermost of the frames that is neither PyTorch's nor ours."""
    for frame, line in frames:
        if not frame.f_code.co_filename.startswith(_FRAMEWORK):
            return f"{frame.f_code.co_filename}:{line}"
    return ""


@contextlib.contextmanager
def _values_kept(target: object) -> Iterator[None]:
    """Fake mode really carries out `x.add_(1)` on a real tensor, which a trace must undo."""
    if not isinstance(target, torch.Tensor) or fake_tensor.is_fake(target):
        yield
        return
    with _disable_current_modes():
        saved = target.detach().clone()
    try:
        yield
    finally:
        with _disable_current_modes():
            target.detach().copy_(saved)


class Watcher(TorchDispatchMode):
    """Gives each op of eager code its origin. A gradient's is that of its forward op."""

    def __init__(self, scopes: Mapping[int, str]) -> None:
        """`scopes` names modules by their ids."""
        super().__init__()  # type: ignore[no-untyped-call]
        self.read: dict[int, torch.Tensor] = {}  # What ops were given, by id.
        self._scopes = scopes
        self._forward: dict[int, Origin] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.namespace == "prim":
            return func(*args, **kwargs or {})
        if torch.Tag.data_dependent_output in func.tags and not fake_tensor.is_fake(args[0]):
            raise fake_tensor.DataDependentOutputException(func)  # It may change after the trace.
        origin = self._origin()
        if torch.Tag.nondeterministic_seeded in func.tags:
            # An activation checkpoint rewinds the generator, so its second run draws the same.
            with _disable_current_modes():
                origin = replace(origin, draw=int(torch.randint(2**62, ())))
        for leaf in pytree.arg_tree_leaves(*args, **kwargs or {}):
            if isinstance(leaf, torch.Tensor):
                self.read[id(leaf)] = leaf
        with _values_kept(args[0]) if func._schema.is_mutable else contextlib.nullcontext():
            result = func(*args, **kwargs or {})
        _mark_new_nodes(origin)
        return result

    def _origin(self) -> Origin:
        gradient = torch._C._current_autograd_node()
        if gradient is not None:
            origin = self._forward.get(gradient._sequence_nr(), Origin())
            return replace(origin, scope=f"{origin.scope}/grad")
        frames = list(traceback.walk_stack(inspect.currentframe()))
        owners = (id(f.f_locals.get("self")) for f, _ in frames if f.f_code.co_name == "forward")
        scope = next((self._scopes[owner] for owner in owners if owner in self._scopes), "")
        origin = Origin(scope, _user_line(frames))
        self._forward.setdefault(torch._C._autograd._get_sequence_nr() - 1, origin)
        return origin


class Replay(fx.Interpreter):
    """Runs a graph within a trace, and hands each node's origin on to the nodes that it becomes."""

    def __init__(
        self, module: fx.GraphModule, origin: Callable[[fx.Node], Origin] = origin_of
    ) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._origin = origin

    def run_node(self, n: fx.Node) -> Any:
        result = super().run_node(n)
        _mark_new_nodes(self._origin(n))
        return result


@contextlib.contextmanager
def _refusing_data_dependence() -> Iterator[None]:
    try:
        yield
    except _DATA_DEPENDENT as error:
        line = _user_line(list(traceback.walk_tb(error.__traceback__))[::-1])
        raise UnsupportedError(
            f"{line}: a shape, a branch or a Python number depends on a tensor's values"
            f" ({error.func}); use torch.where or a mask, and return metrics as tensors"
        ) from error


def _fake(example: torch.Tensor) -> torch.Tensor:
    span = example.untyped_storage().nbytes() // example.element_size()
    storage = torch.empty(span, dtype=example.dtype, device="cpu")
    return storage.as_strided(example.shape, example.stride(), example.storage_offset()).detach()


def _record(function: Callable[..., Any], examples: Sequence[torch.Tensor]) -> fx.GraphModule:
    """Each example gets a fake of its own, so that one tensor given twice stays two inputs."""
    # Without the Python dispatcher, batch norm writes its statistics without declaring it.
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        fake_tensor.FakeTensorMode(allow_non_fake_inputs=True),
        enable_python_dispatcher(),
        WholeResizes(),
        _refusing_data_dependence(),
    ):
        tracer = make_fx(function, tracing_mode="fake", _allow_non_fake_inputs=True)
        module: fx.GraphModule = tracer(*map(_fake, examples))
    return module


def _lift_captured(module: fx.GraphModule) -> list[torch.Tensor]:
    """Turns the real tensors that a graph reads into inputs. Literals stay."""
    graph = module.graph
    lifted: dict[int, tuple[torch.Tensor, fx.Node]] = {}
    for node in graph.find_nodes(op="get_attr"):
        tensor = getattr(module, node.target)
        literal = all(user.target is torch.ops.aten.lift_fresh_copy.default for user in node.users)
        if literal or not isinstance(tensor, torch.Tensor):
            continue
        if id(tensor) not in lifted:
            with graph.inserting_before(next(n for n in graph.nodes if n.op != "placeholder")):
                lifted[id(tensor)] = tensor, graph.placeholder(f"captured_{len(lifted)}")
            lifted[id(tensor)][1].meta["val"] = tensor
        node.replace_all_uses_with(lifted[id(tensor)][1])
        graph.erase_node(node)
    return [tensor for tensor, _ in lifted.values()]


def _writes(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def trace(function: Callable[..., Sequence[Any]], examples: Sequence[torch.Tensor]) -> Trace:
    """`function` returns a flat list. Only the examples' types and strides matter."""
    module = _record(lambda *inputs: list(function(*inputs)), examples)
    captured = _lift_captured(module)
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.prims.copy_to.default):
        node.target = torch.ops.aten.copy_.default  # The same, but it can be functionalised.
    if any(map(_writes, module.graph.nodes)):
        pure = torch.func.functionalize(Replay(module).run)
        module = _record(lambda *inputs: pure(*inputs), [*examples, *captured])
    result = Trace(module, list(module.graph.output_node().args[0]), captured)  # type: ignore[arg-type]
    positions = {node: index for index, node in enumerate(result.placeholders)}
    for node in filter(_writes, module.graph.nodes):
        if node.target is not torch.ops.aten.copy_.default or node.args[0] not in positions:
            raise UnsupportedError(f"{origin_of(node).source}: {node.target} writes in place")
        result.updates[positions[node.args[0]]] = node.args[1]
    return result
