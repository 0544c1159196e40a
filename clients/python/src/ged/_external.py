"""Reads the files in which a model keeps its weights, and notices if they change.

Weights are uploaded only when a run first needs them, which may be long after the build. A file
that was rewritten meanwhile would silently give the graph other weights, so each file is remembered
as it was first seen, and a change is an error.
"""

import functools
import mmap
import os
import time
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ged._errors import FailedPreconditionError, InvalidArgumentError, NotFoundError

_TICK_SECONDS = 0.011  # The coarsest step of the clock by which Linux dates files.


class _Seen(NamedTuple):
    path: Path
    stamp: tuple[int, ...]


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class ExternalFiles:
    """Finds files by their locations in a model, and remembers each as it first saw it.

    A model must not make its client send just any file. Links are followed, and may lead to where
    the model's own link leads, as they do in download caches.
    """

    def __init__(self, model: Path | None) -> None:
        """`model` is None for one that came as bytes."""
        self._model = model
        self._seen: dict[str, _Seen] = {}

    @functools.cached_property
    def _folders(self) -> tuple[Path, Path] | None:
        return (self._model.parent.resolve(), self._model.resolve().parent) if self._model else None

    def find(self, location: str) -> Path:
        """The file's path without links, which stays the same if a link is moved later."""
        if location in self._seen:
            return self._seen[location].path
        if not self._folders:
            raise NotFoundError(f'the model needs its file "{location}": build it from its path')
        written = PurePosixPath(location)
        is_plain = not (written.is_absolute() or ".." in written.parts or "\0" in location)
        path = Path(os.path.realpath(self._folders[0] / location)) if is_plain else None
        if not path or not any(path.is_relative_to(folder) for folder in self._folders):
            raise InvalidArgumentError(f'external file "{location}" is outside the model\'s folder')
        if not path.is_file():
            raise NotFoundError(f"the model's external file {path} is missing")
        status = path.stat()
        # A write within the same tick as the last would leave the stamp as it is.
        time.sleep(min(max(status.st_ctime + _TICK_SECONDS - time.time(), 0), _TICK_SECONDS))
        self._seen[location] = _Seen(path, _stamp(status))
        return path

    def map(self, location: str) -> memoryview:
        """The file's bytes. Call `check_unchanged` after reading them."""
        path = self.find(location)
        try:
            with path.open("rb") as file:
                if not os.fstat(file.fileno()).st_size:
                    return memoryview(b"")
                return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        except FileNotFoundError:
            raise NotFoundError(f"the model's external file {path} is missing") from None

    def check_unchanged(self) -> None:
        for path, stamp in self._seen.values():
            if not path.exists() or _stamp(path.stat()) != stamp:
                raise FailedPreconditionError(
                    f"the model's external file {path} has changed since the build: build it again"
                )
