"""Kills or stops a daemon at random moments, while its clients train, fail steps, raise exceptions
and are interrupted. It fails on any loss or wrong answer.

crash.py [ROUNDS [SEED]]
"""

import random
import sys
import tempfile
from pathlib import Path

from harness import ROOT

sys.path.append(str(ROOT / "tests" / "e2e" / "support"))
from crashes import survive  # noqa: E402

CLIENTS = 6


def main(rounds: int = 100, seed: int | None = None) -> None:
    seed = random.randrange(1 << 32) if seed is None else seed
    print(f"{rounds} rounds, {CLIENTS} clients, seed {seed}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        counts = survive(Path(folder), rounds, CLIENTS, seed, longest=0.4)
    print("nothing lost, and nothing wrong served")
    for what, count in sorted(counts.items()):
        print(f"{what}: {count}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
