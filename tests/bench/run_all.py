"""Runs every benchmark of this folder, or the named ones, and lists the misses at the end.

    run_all.py [NAME]...

A benchmark that fails does not stop the others. Exits with 1 if any has failed.
"""

import re
import subprocess
import sys
import time
from pathlib import Path

BENCHMARKS = {
    path.stem: path
    for path in sorted(Path(__file__).parent.glob("*.py"))
    if '__name__ == "__main__"' in path.read_text() and not path.samefile(__file__)
}


def run(name: str) -> tuple[int, list[str]]:
    """Returns the benchmark's exit status, and its rows that were missed or not measured."""
    print(f"\n## {name}\n", flush=True)
    command, rows = [sys.executable, "-u", str(BENCHMARKS[name])], []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout or ():
            print(line, end="", flush=True)
            if re.search(r"\| (missed|not measured) \|$", line):
                rows.append(line.rstrip())
    return process.returncode, rows


def main(names: list[str]) -> int:
    if not set(names) <= set(BENCHMARKS):
        sys.exit(f"the benchmarks are {', '.join(BENCHMARKS)}")
    summary, failed = [], False
    for name in names or BENCHMARKS:
        start = time.monotonic()
        status, rows = run(name)
        verdict = f"FAILED with status {status}" if status else "passed"
        summary.append(f"{name}: {verdict}, in {time.monotonic() - start:.0f} s")
        summary += [f"    {row}" for row in rows]
        failed |= status != 0
    print("\n## Summary\n", *summary, sep="\n")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
