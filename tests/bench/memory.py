"""Resident memory under ever new shapes of convolutions and products, beside the budget.

    memory.py [open] [static]

`open` gives new shapes to graphs of unknown shapes, and `static` builds a graph for each. Sessions
pile up until the budget refuses. Exits with 1 if an output is wrong or a target is missed.
"""

import sys
from collections.abc import Iterator
from functools import partial

from harness import ROOT, Row, daemon, report

sys.path.append(str(ROOT / "tests" / "e2e" / "support"))
from new_shapes import MIB, SLACK, soak  # noqa: E402

# The budget in MiB, and sessions enough to fill it several times.
LOADS = ((96, 60), (256, 100), (1024, 160))


def measure(open_shapes: bool) -> Iterator[Row]:
    for budget, sessions in LOADS:
        with daemon(f"--memory-bytes={budget}MiB") as (address, pid):
            outcome = soak(address, pid, sessions, open_shapes, seed=budget)
        assert outcome.refusals, "the load never filled the budget"
        name = f"{'Open shapes' if open_shapes else 'Static graphs'}, {budget} MiB"
        yield f"{name}: peak, MiB", outcome.peak_bytes / MIB, round(1.1 * budget + SLACK / MIB)
        left = outcome.end_bytes - outcome.start_bytes
        yield f"{name}: left after closing, MiB", left / MIB, SLACK // MIB


if __name__ == "__main__":
    measures = {"open": partial(measure, True), "static": partial(measure, False)}
    sys.exit(report(measures, sys.argv[1:]))
