"""Writes output files, such as checkpoints and traces, so that a failure destroys nothing.

A file is replaced only once its new content is complete, and an output that is also one of the
inputs is refused.
"""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from ged._errors import InvalidArgumentError


def refuse_overwrite(output: str | os.PathLike[str], inputs: Iterable[Path]) -> None:
    """Raises if `output` is one of the inputs, under any name or link."""
    for source in inputs:
        with contextlib.suppress(OSError):
            if source.samefile(output):
                raise InvalidArgumentError(f"writing {output} would overwrite the input {source}")


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A stream whose bytes replace the file once the block has ended well. Links are followed."""
    if Path(path).exists() and not Path(path).is_file():  # A pipe or a device.
        with open(path, "wb") as stream:
            yield stream
        return
    target = Path(path).resolve()
    if target.exists():
        target.open("ab").close()  # Renaming would pass over its write protection.
    temporary = target.with_name(f".ged-{secrets.token_hex(8)}")
    try:
        with temporary.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, temporary)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
