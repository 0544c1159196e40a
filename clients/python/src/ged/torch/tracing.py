"""Traces a function into a graph of ATen ops that has no in-place writes.

The function runs on fake tensors, which have types and strides but no values, so nothing is
computed. Real tensors that it reads become inputs of the graph. Each node records the line of the
script that it came from, so that an error in the lowering or in the daemon can name it.

A trace may have symbolic extents (`symbols`). They stand in its nodes' arguments and examples as
integers would, and `substituted` gives the trace for other extents without running anything.
"""

import contextlib
import dataclasses
import functools
import gc
import os
import sysconfig
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any
from unittest import mock

import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import fake_tensor
from torch.fx._lazy_graph_module import _LazyGraphModule, _use_lazy_graph_module
from torch.fx.experimental import proxy_tensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot, make_fx
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._thunk import Thunk

from ged.torch.attention import whole_attention
from ged.torch.errors import UnsupportedError
from ged.torch.op_cache import OpCache
from ged.torch.resizes import WholeResizes
from ged.torch.routing import remove_sorts
from ged.torch.simple_writes import remove_simple_writes, writes
from ged.torch.symbols import SYMBOLIC, Substitution, Symbols, formula

_FRAMEWORK = (
    *(os.path.dirname(path) + os.sep for path in (torch.__file__, __file__)),
    os.path.join(sysconfig.get_path("stdlib"), "contextlib.py"),
    "<",
)
ASSERTIONS = (torch.ops.aten._assert_async.default, torch.ops.aten._assert_async.msg)
DATA_DEPENDENT = (
    fake_tensor.DataDependentOutputException,
    fake_tensor.DynamicOutputShapeException,
)


@dataclass(frozen=True)
class Origin:
    """Where an op was called."""

    scope: str = ""  # The module's name, with "/grad" in the backward pass.
    source: str = ""  # The user's line.
    draw: int | None = None  # Random ops with the same draw give the same numbers.
    key: int | None = None  # The input that holds a random op's own key, if it has one.
    recomputed: bool = False  # It is part of an activation checkpoint's second forward pass.


@dataclass
class Trace:
    """A pure graph. Its placeholders are the inputs, each `new_input`, `captured`."""

    module: fx.GraphModule
    outputs: list[Any]  # Nodes, and whatever is not a tensor.
    captured: list[torch.Tensor] = field(default_factory=list)  # Real tensors that it reads.
    updates: dict[int, fx.Node] = field(default_factory=dict)  # Of placeholders written in place.

    @property
    def placeholders(self) -> list[fx.Node]:
        return list(self.module.graph.find_nodes(op="placeholder", sort=True))

    def keep_assertions(self) -> list[fx.Node]:
        """Makes each assertion's condition a further output, and gives the assertions."""
        assertions = [node for node in self.module.graph.nodes if node.target in ASSERTIONS]
        self.outputs += [node.args[0] for node in assertions]
        return assertions

    def live_nodes(self) -> list[fx.Node]:
        """In order, the nodes that an output or an update needs."""
        live = {node for node in self.outputs if isinstance(node, fx.Node)}
        live.update(self.updates.values())
        for node in reversed(self.module.graph.nodes):
            if node in live:
                live.update(node.all_input_nodes)
        return [node for node in self.module.graph.nodes if node in live]

    def substituted(self, numbers: Substitution) -> "Trace":
        """A copy with other numbers for its symbols. They must meet the guards."""
        examples: dict[Any, torch.Tensor] = {}

        def example(x: torch.Tensor) -> torch.Tensor:
            sizes = [*x.shape, *x.stride(), x.storage_offset(), x.untyped_storage().nbytes()]
            if not any(isinstance(size, SYMBOLIC) for size in sizes):
                return x
            if (key := (x.dtype, *map(formula, sizes))) not in examples:
                *layout, offset, span = map(numbers, sizes)
                storage = torch.empty(span // x.element_size(), dtype=x.dtype, device="meta")
                examples[key] = storage.as_strided(layout[: x.dim()], layout[x.dim() :], offset)
            return examples[key]

        def argument(value: Any) -> Any:
            return copies[value] if isinstance(value, fx.Node) else numbers(value)

        graph, copies = fx.Graph(), dict[fx.Node, fx.Node]()
        for node in self.module.graph.nodes:
            copy = copies[node] = graph.create_node(node.op, node.target, name=node.name)
            copy.args, copy.kwargs = fx.node.map_aggregate((node.args, node.kwargs), argument)
            copy.meta.update(node.meta)
            if "val" in node.meta:
                copy.meta["val"] = pytree.tree_map_only(torch.Tensor, example, node.meta["val"])
        return dataclasses.replace(
            self,
            module=_LazyGraphModule(self.module, graph),
            outputs=list(fx.map_arg(self.outputs, copies.__getitem__)),
            updates={index: copies[node] for index, node in self.updates.items()},
        )


def origin_of(node: fx.Node) -> Origin:
    origin: Origin = node.meta.get("ged_origin", Origin())
    return origin


def mark_new_nodes(origin: Origin) -> None:
    mode: Any = get_proxy_mode()
    for node in reversed(mode.tracer.graph.nodes if mode else ()):
        if "ged_origin" in node.meta:
            break
        node.meta["ged_origin"] = origin


def user_line(frames: Iterable[tuple[FrameType, int]]) -> str:
    """The innermost of the frames that is neither PyTorch's nor ours."""
    for frame, line in frames:
        if not frame.f_code.co_filename.startswith(_FRAMEWORK):
            return f"{frame.f_code.co_filename}:{line}"
    return ""


def assertion_text(args: Sequence[Any], origin: Origin) -> str:
    """For the arguments of one of ASSERTIONS."""
    return f"{origin.source}: {args[1] if len(args) > 1 else 'torch._assert_async has failed'}"


def new_input(like: torch.Tensor) -> torch.Tensor:
    """Within a trace, the fake of one more placeholder."""
    with _disable_current_modes():  # Strides decide whether `reshape` and `contiguous` copy.
        strides = torch.empty_like(like, device="meta").stride()
    fake = torch.empty_strided(like.shape, strides, dtype=like.dtype, device="cpu")
    tracer = get_proxy_mode().tracer  # type: ignore[union-attr]
    get_proxy_slot(fake, tracer).proxy.node.meta["ged_input"] = True
    return fake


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
        mark_new_nodes(self._origin(n))
        return result


@contextlib.contextmanager
def _refusing_data_dependence() -> Iterator[None]:
    try:
        yield
    except DATA_DEPENDENT as error:
        line = user_line(list(traceback.walk_tb(error.__traceback__))[::-1])
        raise UnsupportedError(
            f"{line}: a shape, a branch or a Python number depends on a tensor's values"
            f" ({error.func}); use torch.where or a mask, and return metrics as tensors"
        ) from error


@contextlib.contextmanager
def _collecting_later() -> Iterator[None]:
    """A trace makes many objects that all stay alive, so looking for garbage only takes time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _with_stack_room(function: Callable[..., Any], *args: Any) -> Any:
    """CPython keeps frames in blocks of 16 KiB, and maps and unmaps a block for every call that
    crosses the end of one. A trace makes millions of calls at the same few depths, and may spend
    half its time on that. This function's frame is so large that it gets a block of 512 KiB, whose
    other half then holds all frames below it."""
    return function(*args)


_with_stack_room.__code__ = _with_stack_room.__code__.replace(co_stacksize=1 << 15)


def _fake(example: torch.Tensor) -> torch.Tensor:
    span = example.untyped_storage().nbytes() // example.element_size()
    storage = torch.empty(span, dtype=example.dtype, device="cpu")
    return storage.as_strided(example.shape, example.stride(), example.storage_offset()).detach()


class _Numbers:
    """Replaces the tracer's record of how each symbolic number was computed, which is slow to keep.

    A number's formula says as much. So one that an op reads gets a node without inputs.
    """

    def __init__(self, tracer: Any) -> None:
        self._tracer = tracer
        self._proxies: dict[Any, fx.Proxy] = {}

    def __contains__(self, number: Any) -> bool:
        return True

    def get(self, number: Any) -> Any:
        if number.node not in self._proxies:
            self._proxies[number.node] = self._tracer.create_proxy("call_function", int, (), {})
            self._proxies[number.node].node.meta["val"] = number
        return Thunk(lambda: self._proxies[number.node])


@contextlib.contextmanager
def _recording_less(symbols: Symbols | None) -> Iterator[None]:
    """Within a trace: leaves out the tracer's notes that nothing here reads, and caches ops."""
    tracer: Any = get_proxy_mode().tracer  # type: ignore[union-attr]
    track = proxy_tensor.track_tensor
    describe, call = proxy_tensor.set_meta, proxy_tensor.proxy_call

    def track_tensor(tensor: torch.Tensor, proxy: Any, **options: Any) -> None:
        if proxy.tracer is not tracer:  # Another thread's.
            return track(tensor, proxy, **options)
        slot = proxy_tensor._ProxyTensor(proxy, options["constant"])
        return proxy_tensor.set_proxy_slot(tensor, tracer, slot)

    def set_meta(proxy: Any, value: Any) -> Any:
        if proxy.tracer is not tracer:
            return describe(proxy, value)
        proxy.node.meta["val"] = proxy_tensor.extract_val(value)
        return proxy

    def proxy_call(mode: Any, op: Any, pre_dispatch: bool, args: Any, kwargs: Any) -> Any:
        slowly = functools.partial(call, mode, op, pre_dispatch, args, kwargs)
        return cache.trace(op, args, kwargs, slowly) if mode.tracer is tracer else slowly()

    tracer.symnode_tracker = _Numbers(tracer)
    tracer.ged_cache = cache = OpCache(tracer, symbols)
    with (
        mock.patch.multiple(
            proxy_tensor, track_tensor=track_tensor, set_meta=set_meta, proxy_call=proxy_call
        ),
        symbols.interning() if symbols else contextlib.nullcontext(),
    ):
        yield


def _inline_numbers(graph: fx.Graph) -> None:
    """Puts each symbolic number into the arguments that name its node."""
    numbers = {x: x.meta["val"] for x in graph.nodes if isinstance(x.meta.get("val"), SYMBOLIC)}
    for user in {user for node in numbers for user in node.users}:
        user.args, user.kwargs = fx.map_arg((user.args, user.kwargs), lambda x: numbers.get(x, x))
    for node in numbers:
        graph.erase_node(node)


def _record(
    function: Callable[..., Any], examples: Sequence[torch.Tensor], symbols: Symbols | None
) -> fx.GraphModule:
    """Each example gets a fake of its own, so that one tensor given twice stays two inputs."""

    def run(*inputs: torch.Tensor) -> Any:
        with _recording_less(symbols):
            return function(*inputs)

    # Without the Python dispatcher, batch norm writes its statistics without declaring it.
    with (
        _collecting_later(),
        torch.inference_mode(False),
        torch.no_grad(),
        fake_tensor.FakeTensorMode(
            allow_non_fake_inputs=True, shape_env=symbols, static_shapes=True
        ),
        enable_python_dispatcher(),
        WholeResizes(),
        whole_attention(),
        _refusing_data_dependence(),
        _use_lazy_graph_module(True),  # No Python code is made for it.
    ):
        tracer = make_fx(
            run,
            tracing_mode="fake",
            _allow_non_fake_inputs=True,
            _disable_torch_fn_metadata_mode=True,
        )
        module: fx.GraphModule = _with_stack_room(tracer, *map(_fake, examples))
    _inline_numbers(module.graph)
    return module


def _lift_new_inputs(graph: fx.Graph) -> list[torch.Tensor]:
    examples: list[torch.Tensor] = []
    start = graph.create_node("call_function", id)  # A fixed point to insert before.
    next(node for node in graph.nodes if node.op != "placeholder").prepend(start)
    for node in [node for node in graph.nodes if node.meta.get("ged_input")]:
        with graph.inserting_before(start):
            placeholder = graph.placeholder(f"input_{len(examples)}")
        placeholder.meta["val"] = node.meta["val"]
        examples.append(node.meta["val"])
        node.replace_all_uses_with(placeholder)
        graph.erase_node(node)
    graph.erase_node(start)
    return examples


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


def trace(
    function: Callable[..., Sequence[Any]],
    examples: Sequence[torch.Tensor],
    symbols: Symbols | None = None,
) -> Trace:
    """`function` returns a flat list. Only the examples' types and strides matter.

    `symbols` has the symbolic numbers that the examples or the function hold, and gets the guards.
    """
    module = _record(lambda *inputs: list(function(*inputs)), examples, symbols)
    examples = [*examples, *_lift_new_inputs(module.graph)]
    captured = _lift_captured(module)
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.prims.copy_to.default):
        node.target = torch.ops.aten.copy_.default  # The same, but it can be functionalised.
    if not remove_simple_writes(module.graph):
        pure = torch.func.functionalize(Replay(module).run)
        module = _record(pure, [*examples, *captured], symbols)
    remove_sorts(module.graph)
    result = Trace(module, list(module.graph.output_node().args[0]), captured)  # type: ignore[arg-type]
    positions = {node: index for index, node in enumerate(result.placeholders)}
    for node in filter(writes, module.graph.nodes):
        if node.target is not torch.ops.aten.copy_.default or node.args[0] not in positions:
            raise UnsupportedError(f"{origin_of(node).source}: {node.target} writes in place")
        result.updates[positions[node.args[0]]] = node.args[1]
    return result
