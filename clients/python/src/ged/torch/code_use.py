"""Records which Python functions a step runs, and which attributes and globals they name.

A captured graph is valid while the Python objects that the step reads stay the same. Watching every
object that it can reach would be slow, and would capture again after unrelated changes. `snapshot`
and `guard` use these names to watch only what the step may read. The record also says whether the
step read a clock or a file, and gives lines for error messages.
"""

import contextlib
import cProfile
import dis
import enum
import functools
import gc
import io
import itertools
import operator
import os
import sys
import sysconfig
import tokenize
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FrameType
from typing import Any

import numpy as np
import sympy
import torch

from ged.torch.symbols import SYMBOLIC
from ged.torch.tracing import user_line


class Author(enum.Enum):
    """Whose code a file holds."""

    SCRIPT = enum.auto()
    LIBRARY = enum.auto()  # An installed package, such as transformers.
    FRAMEWORK = enum.auto()  # PyTorch, with SymPy for its symbolic extents, NumPy and ged.
    PYTHON = enum.auto()


_FRAMEWORK = tuple(
    os.path.dirname(path) + os.sep
    for path in (torch.__file__, np.__file__, sympy.__file__, os.path.dirname(__file__))
)
# PyTorch's packages whose objects a model holds.
_MODULES = tuple(os.path.join(torch.__path__[0], x, "") for x in ("nn", "distributions", "ao"))
_PYTHON = (os.path.join(sysconfig.get_path("stdlib"), ""), "<frozen")
# With these, code reaches attributes and globals that it does not name.
_REFLECTION = frozenset(
    {"getattr", "hasattr", "vars", "globals", "eval", "exec", "__dict__", "attrgetter", "format"}
    | {"asdict", "astuple", "replace", "copy", "deepcopy"}
)
_NUMPY = os.path.join(np.__path__[0], "")
_TYPE_TESTS = frozenset({"type", "isinstance", "__class__"})
_NUMBER_TYPES = frozenset({"int", "float", "bool", "Number", "Real", "Integral"})
_EXTENTS = frozenset({"shape", "size", "numel", "nelement", "stride", "sym_size"})
_IDENTITY_TESTS = (operator.is_, operator.is_not)
_GLOBAL_OPS = ("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME")
_SHARED_STORES = ("STORE_ATTR", "STORE_SUBSCR", "STORE_GLOBAL", "STORE_DEREF")
_SETTERS = frozenset({"setattr", "update", "train", "eval", "requires_grad_", "fill_", "copy_"})
_APPENDS = ("append", "appendleft", "extend", "add")
# Their C functions give values that no object of the script holds: clocks, files and entropy.
_SYSTEM_MODULES = ("time", "posix", "io", "_io", "datetime", "_random")
_FILE_QUERIES = (os.stat, os.lstat, os.access, os.listdir, os.scandir)
_WAITS = ("Future.result", "Thread.join", "ApplyResult.get")
_PATH_MODULES = ("genericpath", "posixpath", "pathlib", "glob")  # They query files for a caller.


@functools.cache
def author_of_file(path: str) -> Author:
    if path.startswith(_FRAMEWORK):
        return Author.FRAMEWORK
    if "site-packages" in path or "dist-packages" in path:
        return Author.LIBRARY
    return Author.PYTHON if path.startswith(_PYTHON) else Author.SCRIPT


def author_of_module(name: str | None) -> Author:
    if str(name).partition(".")[0] in sys.builtin_module_names:
        return Author.PYTHON
    path = getattr(sys.modules.get(str(name)), "__dict__", {}).get("__file__")
    return author_of_file(path) if isinstance(path, str) else Author.SCRIPT


def _is_pythons(frame: FrameType) -> bool:
    return author_of_file(frame.f_code.co_filename) is Author.PYTHON


def _is_handed_a_symbol(frame: FrameType) -> bool:
    """Whether the script or a library has just called a function with a symbolic number."""
    caller = frame.f_back and author_of_file(frame.f_back.f_code.co_filename)
    return caller in (Author.SCRIPT, Author.LIBRARY) and any(
        type(each) in SYMBOLIC
        for argument in frame.f_locals.values()
        for each in (argument if type(argument) is tuple else (argument,))
    )


def _matches_numbers(code: CodeType) -> bool:
    """Whether it may have a pattern such as `case int()`, or ask if `x.__class__ is int`."""
    if _NUMBER_TYPES.isdisjoint(code.co_names):
        return False
    return any(
        each.opname == "MATCH_CLASS" or (each.argval == "__class__" and then.argval != "__name__")
        for each, then in itertools.pairwise(dis.get_instructions(code))
        if each.opname in ("MATCH_CLASS", "LOAD_ATTR")
    )


def _names_beside_is(code: CodeType, module: dict[str, Any]) -> set[str]:
    """Those on the lines of each `is` that may compare numbers."""
    if dis.opmap["IS_OP"] not in code.co_code[::2]:
        return set()
    instructions, lines = list(dis.get_instructions(code)), set[int | None]()
    for right, each in itertools.pairwise(instructions):
        if each.opname != "IS_OP" or not each.positions:
            continue
        value = module.get(right.argval) if right.opname == "LOAD_GLOBAL" else right.argval
        if right.opname not in ("LOAD_CONST", "LOAD_GLOBAL") or type(value) in (int, float):
            lines.update(range(each.positions.lineno or 0, (each.positions.end_lineno or 0) + 1))
    on_lines = (x.argval for x in instructions if x.positions and x.positions.lineno in lines)
    return set(_strings(on_lines))


def _holds_symbol(values: Iterable[Any], depth: int = 2) -> bool:
    """Whether one is a symbolic number, or a container or an object with one."""
    values = [x for x in values if not callable(x)]
    if any(type(x) in SYMBOLIC for x in values):
        return True
    return depth > 0 and _holds_symbol(gc.get_referents(*values), depth - 1)


def _strings(constants: Iterable[Any]) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, tuple | frozenset):
            yield from _strings(constant)


def may_change_state(iterator: Iterator[Any]) -> bool:
    """Whether it is the script's own, and its code assigns to an object or sets a model's mode."""
    code = getattr(iterator, "gi_code", None) or getattr(type(iterator).__next__, "__code__", None)
    return code is not None and _assigns(code)


@functools.lru_cache
def _assigns(code: CodeType) -> bool:
    if author_of_file(code.co_filename) is not Author.SCRIPT:
        return False
    stores = (each.opname in _SHARED_STORES for each in dis.get_instructions(code))
    return not _SETTERS.isdisjoint(code.co_names) or any(stores)


class CodeUse:
    """What the code that has run so far may read or write. Each function is noted before it runs.

    Attributes:
        names: The attributes that it names, in code or in strings.
        method_names: By a class's name, the attributes that the methods of Python's and the
            framework's classes name. They count only for those classes' instances.
        globals: By the id of a module's dict, that dict and the globals that its code uses.
        reflects: Whether the script's code may reach attributes that it does not name.
        tests_numbers: Whether it may have told a symbolic number from a plain one: by a hash, `is`,
            a `match`, or a function of Python's or NumPy's such as `singledispatch` or `isscalar`.
        asks_system: Whether the script's code has read a clock, a file or the like.
        opens_files: Whether any code has opened a file, but for a traceback's source lines, or
            has asked which files there are.
        unrepeatable: The line and the description of each deed that no graph can repeat.
        seeded: The line that has seeded each torch.Generator, by its `_cdata`.
        listeners: Called with the new names, and the module's dict, whenever there are any.
    """

    def __init__(self) -> None:
        self.names: set[str] = set()
        self.method_names: dict[str, set[str]] = defaultdict(set)
        self.globals: dict[int, tuple[dict[str, Any], set[str]]] = {}
        self.reflects = False
        self.tests_numbers = False
        self.asks_system = False
        self.opens_files = False
        self.unrepeatable: list[tuple[str, str]] = []
        self.seeded: dict[int, str] = {}
        self.listeners: list[Callable[[set[str], dict[str, Any] | None], None]] = []
        self._seen: dict[int, CodeType] = {}
        self._type_testers: set[int] = set()  # Python's and NumPy's code that tests types, by id.
        self._compared: dict[int, set[str]] = {}  # By the code's id, its `_names_beside_is`.
        self._lines: dict[str, list[tuple[bool, str]]] = defaultdict(list)  # True for a store.
        self._measured: set[str] = set()

    @contextlib.contextmanager
    def observing(self) -> Iterator[None]:
        previous: Any = sys.getprofile()
        sys.setprofile(self._on_event)
        try:
            yield
        finally:
            if isinstance(previous, cProfile.Profile):
                previous.enable()
            else:
                sys.setprofile(previous)

    def line_of(self, path: str) -> str:
        """The line that most likely writes to the object at this dotted path, or ""."""
        for name in reversed(path.split(".")):
            if lines := self._lines.get(name):
                return max(lines, key=lambda line: line[0])[1]
        return ""

    def takes_length(self, path: str) -> bool:
        """Whether a function that calls `len` also reads the container at this dotted path."""
        return path.rpartition(".")[2] in self._measured

    def _on_event(self, frame: FrameType, event: str, function: Any) -> None:
        if event == "call":
            if id(frame.f_code) not in self._seen:
                self._note(frame.f_code, frame.f_globals)
                if frame.f_code.co_qualname in _WAITS and _is_pythons(frame):
                    self._refuse(frame, "waits for another thread, whose ops are not captured")
            if id(frame.f_code) in self._type_testers:
                self.tests_numbers |= _is_handed_a_symbol(frame)
        elif event == "return":
            if names := self._compared.get(id(frame.f_code)):
                self.tests_numbers |= _holds_symbol(map(frame.f_locals.get, names))
        elif event == "c_call":
            owner = function.__self__
            if function in _IDENTITY_TESTS:
                self.tests_numbers |= author_of_file(frame.f_code.co_filename) is Author.SCRIPT
            elif type(owner) is torch.Generator:
                is_default = owner is torch.default_generator  # Checkpoints set its state back.
                if function.__name__ in ("manual_seed", None if is_default else "set_state"):
                    self.seeded[owner._cdata] = user_line(list(traceback.walk_stack(frame)))  # type: ignore[attr-defined]
            elif function.__name__.startswith("read") and isinstance(owner, io.IOBase):
                is_script = author_of_file(frame.f_code.co_filename) is Author.SCRIPT
                if is_script and not self.opens_files:
                    self._refuse(frame, "reads on in an open file; put its values in the batch")
            elif function.__module__ in _SYSTEM_MODULES or function.__name__ == "now":
                is_script = author_of_file(frame.f_code.co_filename) is Author.SCRIPT
                self.asks_system |= is_script or function.__name__ == "urandom"
                self.opens_files |= function is open and frame.f_globals is not vars(tokenize)
                if function in _FILE_QUERIES:
                    module = frame.f_globals.get("__name__", "").partition(".")[0]
                    self.opens_files |= is_script or module in _PATH_MODULES

    def _refuse(self, frame: FrameType, what: str) -> None:
        frames = [each for each in traceback.walk_stack(frame) if not _is_pythons(each[0])]
        self.unrepeatable.append((user_line(frames), what))

    def _note(self, code: CodeType, module: dict[str, Any]) -> None:
        self._seen[id(code)] = code
        author = author_of_file(code.co_filename)
        is_own = author in (Author.SCRIPT, Author.LIBRARY)
        if is_own:
            compared = self._compared[id(code)] = _names_beside_is(code, module)
            self.tests_numbers |= _matches_numbers(code) or not _EXTENTS.isdisjoint(compared)
        elif not _TYPE_TESTS.isdisjoint(code.co_names) and (
            author is Author.PYTHON or code.co_filename.startswith(_NUMPY)
        ):
            self._type_testers.add(id(code))
        if not is_own and not code.co_filename.startswith(_MODULES):
            owner, is_method, _ = code.co_qualname.partition(".")
            named = {*code.co_names, *_strings(code.co_consts)}
            if is_method and (new := named - self.method_names[owner]):
                self.method_names[owner] |= new
                for listener in self.listeners:
                    listener(new, None)
            return
        new = {*code.co_names, *_strings(code.co_consts)} - self.names
        self.names |= new
        if is_own:
            used = self.globals.setdefault(id(module), (module, set()))[1]
            used.update(self._read_instructions(code))
            if author is Author.SCRIPT and not code.co_filename.startswith("<string>"):
                self.reflects |= not _REFLECTION.isdisjoint(code.co_names)
            if not {"globals", "eval"}.isdisjoint(code.co_names):
                used.update(module)
        for listener in self.listeners:
            listener(new, module if is_own else None)

    def _read_instructions(self, code: CodeType) -> Iterator[str]:
        """Notes the lines of names, and gives those of globals."""
        for each, following in itertools.pairwise(dis.get_instructions(code)):
            name = each.argval
            if not isinstance(name, str) or each.opname.endswith("_FAST"):
                continue
            line = f"{code.co_filename}:{each.positions and each.positions.lineno}"
            self._lines[name].append((each.opname.startswith("STORE"), line))
            if "len" in code.co_names and following.argval not in _APPENDS:
                self._measured.add(name)
            if each.opname in _GLOBAL_OPS:
                yield name


def unobserved(function: Callable[..., Any], *args: Any) -> Any:
    """Calls into PyTorch's tracer, whose many calls `CodeUse` would only slow down."""
    observer = sys.getprofile()
    if not isinstance(getattr(observer, "__self__", None), CodeUse):
        return function(*args)
    sys.setprofile(None)
    try:
        return function(*args)
    finally:
        sys.setprofile(observer)
