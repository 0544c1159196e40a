"""Keeps the script's tensors consistent with their copies, which are variables in the daemon.

Training changes the variables, and the script may change its tensors between runs. Copying all of
them for each run would cost more than many steps do. So `Mirror` tracks which side of each pair is
newer, and copies only what has changed, when it is needed. `writes` tells it of the script's
changes.
"""

import contextlib
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

import torch

import ged
from ged.torch import aliases, writes
from ged.torch.errors import UnsupportedError
from ged.torch.variables import Variables
from ged.torch.writes import Mark

_mirrors: "weakref.WeakSet[Mirror]" = weakref.WeakSet()  # Trainers may share tensors.
_lock = threading.Lock()


@dataclass(slots=True)
class _Link:
    tensor: torch.Tensor
    mark: Mark | None = None  # As the two were last equal. None until the first upload.
    is_stepped: bool = False  # Whether steps write to the variable.
    is_stale: bool = False  # Whether the variable has newer values than the tensor.


@contextlib.contextmanager
def _untrapped() -> Iterator[None]:
    with torch._C.DisableTorchFunctionSubclass(), torch.no_grad():
        yield


def _conflict(name: str, deed: str = "changed") -> UnsupportedError:
    return UnsupportedError(
        f"the script has {deed} {name} while its tensors had older values than the trainer's;"
        " call trainer.sync(), and do so then"
    )


def _all_mirrors() -> list["Mirror"]:
    with _lock:
        return list(_mirrors)


class Mirror:
    """What the script changes is uploaded before the next run.

    What steps change is downloaded on demand, or just before the script writes to such a stale
    tensor, so that its write applies to the trained values. If it reads one first, it is working on
    the old values, and changes that may come from those are refused.
    """

    def __init__(self, variables: Variables, pause: Callable[[], None]) -> None:
        """`pause` stops any steps under way."""
        self._variables, self._pause = variables, pause
        self._links: dict[str, _Link] = {}
        self._trap = writes.Trap(self._on_use)
        self._trapped: Collection[str] = ()
        self._stale_storages: set[int] = set()
        self._arrays = writes.ArrayFinder()
        self.was_read_stale = False
        with _lock:
            _mirrors.add(self)

    def stepped_outside(self, names: Iterable[str]) -> list[str]:
        """Those that stand for tensors outside the model, unless they are known to be only read."""
        outside = (name for name in names if name.startswith("outside/"))
        return [name for name in outside if name not in self._links or self._links[name].is_stepped]

    def check_outside(self, saved: Collection[str]) -> None:
        """Raises if a checkpoint with these variables has a stepped tensor under another name."""
        missing = [name for name in self.stepped_outside(self._links) if name not in saved]
        unknown = [name for name in self.stepped_outside(saved) if name not in self._links]
        if missing and unknown:
            raise ValueError(
                f"the step changes {missing[0]}, but the checkpoint has {unknown[0]}; rename that"
                ' key of its "variables"'
            )

    def name_for(self, name: str, tensor: torch.Tensor, taken: Collection[str]) -> str:
        """A variable keeps its type, so a tensor of another gets `name` with a number."""
        names = (f"{name}#{n}" if n else name for n in range(len(self._links) + len(taken) + 1))
        links = {each: link.tensor for each, link in self._links.items()}
        if own := next((each for each, x in links.items() if x is tensor), None):
            return own
        kind = (tensor.dtype, tensor.shape)
        free = (each for each in names if each not in taken)
        return next(n for n in free if ((x := links.get(n, tensor)).dtype, x.shape) == kind)

    def link(self, tensors: Mapping[str, torch.Tensor], stepped: Collection[str] = ()) -> None:
        """A stepped variable that is already there, from a checkpoint or a script, is the newer."""
        for name, tensor in tensors.items():
            link = self._links.get(name)
            if link is None or link.tensor is not tensor:
                is_kept = link is None and name in stepped and name in self._variables.stored
                is_outside = name.startswith("outside/") and not is_kept
                if is_outside and tensor.shape in self._suspect_shapes() and self._is_new(tensor):
                    raise _conflict(name.partition("/")[2])
                if link and link.is_stale:
                    if self.was_read_stale:
                        raise _conflict(name.partition("/")[2])
                    self.download()  # The script may still hold the one that it has replaced.
                with _untrapped():
                    mark = Mark(tensor) if is_kept else None
                self._links[name] = _Link(tensor, mark, bool(link and link.is_stepped))
                self._trapped = ()
                if is_kept:
                    self._set_stale([name])
            if name in stepped:
                self._links[name].is_stepped = True

    def _is_new(self, tensor: torch.Tensor) -> bool:
        return all(link.tensor is not tensor for link in self._links.values())

    def unlink(self, names: Iterable[str]) -> None:
        for name in names:
            self._links.pop(name, None)
        self._trapped = ()

    def note_steps(self, names: Collection[str]) -> None:
        """Steps write to these variables."""
        if names is not self._trapped:
            self._set_stale(names)
            self._trapped = names

    def note_rollback(self) -> None:
        """Any variable may have older values now. Those that no step writes are sent again."""
        for link in self._links.values():
            if not link.is_stepped:
                link.mark = None
        self._set_stale([name for name, link in self._links.items() if link.is_stepped])

    def _set_stale(self, names: Iterable[str]) -> None:
        with _untrapped():
            for name in names:
                if link := self._links.get(name):
                    link.is_stale = True
                    if link.mark:
                        link.mark.watch()
                    self._stale_storages.add(aliases.storage_key(link.tensor))
                    if not self.was_read_stale:
                        self._trap.set(link.tensor)

    def fetch_shared(self, names: Iterable[str]) -> None:
        """For tensors that are only read: takes what steps have written to them by another name."""
        mirrors = _all_mirrors()
        with _untrapped():
            for link in map(self._links.__getitem__, names):
                key = None if link.is_stepped else aliases.storage_key(link.tensor)
                for mirror in mirrors:
                    if key in mirror._stale_storages and mirror._has_newer(link.tensor):
                        mirror._download_if_open()

    def fetch_for_arrays(self) -> None:
        """After steps: updates the tensors that NumPy arrays share, unless they were changed."""
        with _untrapped():
            stale = {name: link.tensor for name, link in self._links.items() if link.is_stale}
            names = [x for x in self._arrays.shared(stale) if not self._is_changed(self._links[x])]
        if names:
            self.fetch(names)

    def _has_newer(self, tensor: torch.Tensor) -> bool:
        return any(x.is_stale and aliases.overlap(x.tensor, tensor) for x in self._links.values())

    def changed(self) -> list[str]:
        """The names of the tensors that the script has written to."""
        with _untrapped():
            return [name for name, link in self._links.items() if self._is_changed(link)]

    def _is_changed(self, link: _Link) -> bool:
        """A write of the same values counts if trained ones were meant: it may be a stale copy."""
        if link.mark is None:
            return not link.tensor.is_meta
        if not link.mark.was_written():
            return False
        if link.is_stale or link.mark.differs() or link.tensor.shape in self._suspect_shapes():
            return True
        link.mark.forget_write()
        return False

    def upload(self, strict: bool = True) -> None:
        """Sends what the script has changed. Unless `strict`, it skips what it would refuse."""
        changed = self.changed()
        if strict:
            self._check_exposed(changed)
        if not changed:
            return
        with _untrapped():
            refused = self._conflicts(changed)
            if refused and strict:
                raise _conflict(refused[0].partition("/")[2])
            self._send([name for name in changed if name not in refused])

    def _check_exposed(self, changed: list[str]) -> None:
        """An alias from `data` or NumPy leaves the version alone, so a write through it that leaves
        a stale tensor's values as they were, such as a reset, shows only as a use of the memory."""
        for name, link in self._links.items():
            if link.is_stale and link.mark and link.mark.was_exposed():
                with _untrapped():
                    written = {aliases.storage_key(self._links[each].tensor) for each in changed}
                    if aliases.storage_key(link.tensor) not in written:
                        raise _conflict(name.partition("/")[2], "changed, saved or converted")

    def check_new(self, tensors: Mapping[str, torch.Tensor]) -> None:
        """Raises if these new tensors of the model, or changed ones, may come from stale values."""
        with _untrapped():
            refused = [name.partition("/")[2] for name in self._conflicts(self.changed())]
            suspect = self._suspect_shapes()
            refused += [name for name, tensor in tensors.items() if tensor.shape in suspect]
        if refused:
            raise _conflict(refused[0])

    def _suspect_shapes(self) -> set[torch.Size]:
        """Those of stale tensors, if the script has read one: it may have made a copy or a mask."""
        links = self._links.values() if self.was_read_stale else ()
        return {link.tensor.shape for link in links if link.is_stale and link.tensor.numel() > 1}

    def _conflicts(self, changed: list[str]) -> list[str]:
        suspect, stored = self._suspect_shapes(), self._variables.stored
        links = {name: self._links[name] for name in changed if name in stored}
        doubtful = [name for name, x in links.items() if x.is_stale or x.tensor.shape in suspect]
        return [name for name in doubtful if self._is_rewritten(name) or not self._is_stored(name)]

    def _is_rewritten(self, name: str) -> bool:
        link = self._links[name]
        return not link.is_stale and link.mark is not None and not link.mark.differs()

    def _is_stored(self, name: str) -> bool:
        stored, tensor = self._variables.read([name])[name], self._links[name].tensor
        return stored.dtype == tensor.dtype and stored.equal(tensor.cpu())

    def _send(self, names: list[str]) -> None:
        self._variables.write({name: self._links[name].tensor for name in names})
        self.note_equal(names)

    def download(self, keep_changed: bool = False) -> None:
        """Copies the newer values into the script's tensors."""
        self._pause()
        kept = set(self.changed()) if keep_changed else set()
        self.fetch([n for n, link in self._links.items() if link.is_stale and n not in kept])

    def fetch(self, names: Iterable[str]) -> None:
        """Copies these variables into the script's tensors, if they have any."""
        names = [name for name in names if name in self._links and name in self._variables.stored]
        with _untrapped():
            for name in names:
                tensor, values = self._links[name].tensor, self._variables.read([name])[name]
                if tensor.shape == values.shape and not tensor.equal(values.to(tensor)):
                    tensor.copy_(values)
            self.note_equal(names)
            # Another trainer of the same weights goes on from its own.
            copied = {id(self._links[name].tensor) for name in names}
            others = [each for each in _all_mirrors() if each is not self]
            for link in (link for other in others for link in list(other._links.values())):
                if link.is_stepped and link.mark and id(link.tensor) in copied:
                    link.mark, link.is_stale = Mark(link.tensor), True
                    link.mark.watch()

    def note_equal(self, names: Iterable[str]) -> None:
        """These tensors and their variables hold the same values."""
        with _untrapped():
            storages = set()
            for link in map(self._links.__getitem__, names):
                storages.add(aliases.storage_key(link.tensor))
                writes.release(link.tensor)
                link.mark, link.is_stale = None if link.tensor.is_meta else Mark(link.tensor), False
            for mirror in _all_mirrors():
                mirror._watch_anew(storages)
        self._trapped = ()
        if not any(link.is_stale for link in self._links.values()):
            self.was_read_stale = False
            self._stale_storages.clear()

    def _watch_anew(self, storages: set[int]) -> None:
        """A copy to or from these has used their memory, which stale tensors may share."""
        if not storages.isdisjoint(self._stale_storages):
            for link in list(self._links.values()):
                if link.is_stale and link.mark and aliases.storage_key(link.tensor) in storages:
                    link.mark.watch()

    def _on_use(self, is_write: bool) -> None:
        self._release()
        if is_write:
            self._download_if_open()
        else:
            self.was_read_stale = True

    def _download_if_open(self) -> None:
        """Without the daemon, the tensors stay stale, and a change to one is refused later."""
        if self._variables.is_open:
            with contextlib.suppress(ged.Error):
                self.download(keep_changed=True)

    def _release(self) -> None:
        self._trapped = ()
        for link in self._links.values():
            writes.release(link.tensor)

    def close(self) -> None:
        self._release()
        self._links.clear()
        self._stale_storages.clear()
