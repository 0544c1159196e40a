"""Detects the script's writes to its tensors, so that `mirror` knows what to copy and when.

A `Mark` tells afterwards whether a tensor has changed, without keeping a copy of it. A `Trap` calls
back just before the script first uses a tensor, which is the last chance to fetch the trained
values that a write must apply to. Neither sees a NumPy array write the values that were there, so
an `ArrayFinder` tells which tensors have one, and those are kept up to date.
"""

import contextlib
import gc
import os
import sys
import threading
import weakref
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, TypeVar

import torch
from torch import nn
from torch.utils import _pytree as pytree

from ged.torch.aliases import storage_key
from ged.torch.tensors import memory_of, version_of

_SMALL_BYTES = 1 << 14  # Up to here, a checksum costs no more than a few calls into PyTorch.
_TORCH = os.path.dirname(torch.__file__)
_EDITORS = (os.path.join(_TORCH, "nn", "utils", ""), os.path.join(_TORCH, "nn", "init.py"))
_VIEWS = ("data", "T", "mT", "H", "mH", "real")  # The properties that give its values.
_METADATA = frozenset(
    {"size", "dim", "ndimension", "numel", "nelement", "element_size", "stride", "storage_offset"}
    | {"is_floating_point", "is_complex", "is_contiguous", "is_inference", "__len__", "__hash__"}
    | {"requires_grad_", "register_hook", "register_post_accumulate_grad_hook", "retain_grad"}
    | {"empty_like", "zeros_like", "ones_like", "full_like", "rand_like", "randn_like"}
    | {"new_empty", "new_zeros", "new_ones", "new_full", "new_tensor", "const_data_ptr"}
)
_local = threading.local()
Key = TypeVar("Key")


class _Turn:
    """One unbroken time for which a storage is copy-on-write. Several marks may share it."""


_protectors: weakref.WeakValueDictionary[int, _Turn] = weakref.WeakValueDictionary()


def _checksum(tensor: torch.Tensor) -> int:
    dense = tensor if tensor.is_cpu else tensor.detach().cpu()
    return zlib.crc32(memory_of(dense))


def _users(tensor: torch.Tensor) -> int:
    """How many tensors have its storage. The storage's Python object counts as one too."""
    return int(torch._C._storage_Use_Count(storage_key(tensor))) - 1


def _may_have_array(tensor: torch.Tensor) -> bool:
    """A NumPy array holds a tensor of its own, and leaves the storage not resizable."""
    return not tensor.untyped_storage().resizable() and _users(tensor) > 1


class ArrayFinder:
    """Finds the tensors whose memory a NumPy array shares, which may write to it at any time."""

    def __init__(self) -> None:
        self._suspects: dict[int, int] = {}  # The `_users` by storage, as of the last search.
        self._found: set[int] = set()

    def shared(self, tensors: Mapping[Key, torch.Tensor]) -> list[Key]:
        keys = {name: storage_key(x) for name, x in tensors.items() if _may_have_array(x)}
        suspects = {key: _users(tensors[name]) for name, key in keys.items()}
        if not suspects.items() <= self._suspects.items():
            self._suspects, self._found = suspects, self._search(suspects)
        return [name for name, key in keys.items() if key in self._found]

    @staticmethod
    def _search(keys: Collection[int]) -> set[int]:
        """Loaded storages are not resizable either. But the garbage collector does not look into
        arrays, so an array's tensor is one to which nothing seems to refer."""
        plain = (x for x in gc.get_objects() if type(x) is torch.Tensor)
        aliases = [x for x in plain if torch._C._has_storage(x) and storage_key(x) in keys]
        holders = [each for each in gc.get_referrers(*aliases) if each is not aliases]
        held = set(map(id, gc.get_referents(*holders)))
        return {storage_key(x) for x in aliases if id(x) not in held}


class Mark:
    """A tensor's values at one moment, without a copy of them.

    Its version counter misses writes through `data` and NumPy, so there is a checksum too. A large
    tensor is made copy-on-write, with no other owner: PyTorch ends that state, for free, whenever
    it gives out a pointer to write through, and only then is the checksum taken again. After
    `watch`, that also reveals a write of the values that the tensor had.
    """

    __slots__ = (
        *("_checksum", "_is_private", "_is_protected", "_lapsed"),
        *("_layout", "_tensor", "_turn", "_version"),
    )

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor, self._version = tensor, version_of(tensor)
        self._checksum = _checksum(tensor)
        self._is_private = self._is_protected = self._lapsed = False
        self._layout = self._read_layout()
        if tensor.nbytes > _SMALL_BYTES:
            self._protect()

    def _read_layout(self) -> tuple[Any, ...]:
        tensor = self._tensor
        return tensor.const_data_ptr(), tensor.dtype, tensor.shape, tensor.stride()

    def _protect(self) -> None:
        tensor, self._is_protected = self._tensor, False
        if tensor.nbytes:
            with contextlib.suppress(RuntimeError):  # Memory that PyTorch did not allocate.
                key = storage_key(tensor)
                turn = _protectors.get(key) if torch._C._is_cow_tensor(tensor) else None
                tensor.detach()._lazy_clone()
                self._turn = _protectors[key] = turn or _Turn()
                self._is_protected, self._is_private = True, not _may_have_array(tensor)

    def _is_untouched(self) -> bool:
        tensor = self._tensor
        return (
            torch._C._is_cow_tensor(tensor) and _protectors.get(storage_key(tensor)) is self._turn
        )

    def watch(self) -> None:
        """Starts the time that `was_exposed` is about."""
        if self._is_protected:
            self.differs()  # This protects it again, if need be.
        else:
            self._protect()
        self._lapsed = False

    def was_exposed(self) -> bool:
        """Whether `differs` has found that PyTorch gave out a pointer to write through.

        It does so for any write through any alias, and for `torch.save`, `numpy` and `data_ptr`,
        but not for an op's input.
        """
        return self._lapsed and self._is_protected

    def was_written(self) -> bool:
        """Even with the values that it had."""
        return version_of(self._tensor) != self._version or self.differs()

    def forget_write(self) -> None:
        """After a write that has left the values as they were."""
        self._version = version_of(self._tensor)

    def differs(self) -> bool:
        tensor, layout = self._tensor, self._read_layout()
        if layout[1:] != self._layout[1:]:
            return True
        is_same = layout == self._layout and version_of(tensor) == self._version
        is_untouched = is_same and self._is_protected and self._is_untouched()
        if is_untouched and self._is_private and tensor.nbytes > _SMALL_BYTES:
            return False
        if _checksum(tensor) != self._checksum:
            return True
        if self._is_protected and not is_untouched:
            self._protect()
            self._layout, self._lapsed = self._read_layout(), True
        return False


@contextlib.contextmanager
def own_access() -> Iterator[None]:
    """No trap springs in this thread meanwhile."""
    before, _local.is_own = getattr(_local, "is_own", False), True
    try:
        yield
    finally:
        _local.is_own = before


def _is_editing(is_indexing: bool) -> bool:
    """Whether a tensor is likely read in order to be changed, unlike in a forward pass.

    PyTorch does so to prune, parametrise or convert it, and a script by index or under `no_grad`.
    """
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_name not in ("forward", "_call_impl"):
        path, name = frame.f_code.co_filename, frame.f_code.co_name
        if path.startswith(_EDITORS) or (name == "_apply" and path.startswith(_TORCH)):
            return True
        frame = frame.f_back
    return frame is None and (is_indexing or not torch.is_grad_enabled())


class _Trapped:
    """The class of a tensor until its values are first used. It then gets its own back."""

    plain: type
    spring: Callable[[], Callable[[bool], None] | None]

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if name in ("__get__", "__set__", "__delete__"):
            name = getattr(func.__self__, "__name__", "")
            is_use, is_write = name in _VIEWS, name == "data"
        else:
            is_use = name not in _METADATA
            is_operator = name.startswith("__i") and name not in (
                "__int__",
                "__index__",
                "__iter__",
            )
            is_in_place = name.endswith("_") and not name.endswith("__")
            is_write = is_operator or is_in_place or name == "__setitem__" or "out" in kwargs
        if is_use and not getattr(_local, "is_own", False):
            for leaf in pytree.arg_tree_leaves(*args, **kwargs):
                _spring(leaf, is_write, is_indexing=name == "__getitem__")
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs)

    def __deepcopy__(self, memo: Any) -> Any:
        _spring(self, False)
        return self.__deepcopy__(memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        _spring(self, False)
        return self.__reduce_ex__(protocol)

    def __repr__(self) -> str:
        _spring(self, False)
        return repr(self)


def _spring(tensor: Any, is_write: bool, is_indexing: bool = False) -> None:
    if isinstance(tensor, _Trapped):
        callback = type(tensor).spring()
        release(tensor)
        if callback:
            callback(is_write or _is_editing(is_indexing))


def release(tensor: Any) -> None:
    if isinstance(tensor, _Trapped):
        tensor.__class__ = tensor.plain


class TrappedState(defaultdict[Any, Any]):
    """An optimiser's `state`. It calls `spring` before each use, with whether that is a removal."""

    spring: Callable[[], Callable[[bool], None] | None] | None = None

    def __reduce__(self) -> Any:
        return defaultdict, (dict,), None, None, iter(self.items())


def _springing(name: str) -> Callable[..., Any]:
    def method(state: TrappedState, *args: Any) -> Any:
        if state.spring and not getattr(_local, "is_own", False) and (callback := state.spring()):
            with own_access():
                callback(name in ("clear", "pop", "popitem", "__delitem__"))
        return getattr(defaultdict, name)(state, *args)

    return method


for _name in (
    *("__contains__", "__delitem__", "__getitem__", "__iter__", "__setitem__"),
    *("clear", "copy", "get", "items", "keys", "pop", "popitem", "setdefault", "update", "values"),
):
    setattr(TrappedState, _name, _springing(_name))


class Trap:
    """Calls a method before the script first uses a tensor's values, with whether that is a write.

    Tensors of the script's own subclasses are not trapped.
    """

    def __init__(self, method: Callable[[bool], None]) -> None:
        spring = weakref.WeakMethod(method)
        self._classes: dict[type, type] = {
            plain: type(plain.__name__, (_Trapped, plain), {"plain": plain, "spring": spring})
            for plain in (torch.Tensor, nn.Parameter)
        }

    def set(self, tensor: torch.Tensor) -> None:
        plain = tensor.plain if isinstance(tensor, _Trapped) else type(tensor)
        tensor.__class__ = self._classes.get(plain, plain)
