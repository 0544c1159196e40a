"""Reads this process's rank and its job from the environment variables that torchrun sets.

Any launcher that sets the same variables works. The job's name lets ranks that were started
separately find the same private daemon and join the same group.
"""

import os
from typing import NamedTuple

from ged._errors import InvalidArgumentError

_JOB_VARIABLES = ("TORCHELASTIC_RUN_ID", "MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RESTART_COUNT")


class Launch(NamedTuple):
    """This process is one of several ranks."""

    job: str  # The same for all of them, and another after a restart.
    rank: int
    size: int


def number_in(variable: str, default: int | None = None) -> int:
    text = os.environ.get(variable, "").strip()
    if text.isdecimal():
        return int(text)
    if not text and default is not None:
        return default
    raise InvalidArgumentError(f'{variable} is "{text}", and must be a whole number')


def job_name() -> str | None:
    """None unless a launcher has started several ranks, and named their job."""
    parts = [os.environ.get(variable, "").strip() for variable in _JOB_VARIABLES]
    several = os.environ.get("WORLD_SIZE", "").strip() not in ("", "1")
    return ":".join(parts) if several and any(parts) else None


def find_launch() -> Launch | None:
    if (size := number_in("WORLD_SIZE", 1)) < 2:
        return None
    rank, job = number_in("RANK"), job_name()
    if job is None:
        raise InvalidArgumentError(
            f"WORLD_SIZE is {size}, and neither MASTER_PORT nor TORCHELASTIC_RUN_ID names the job"
        )
    return Launch(job, rank, size)
