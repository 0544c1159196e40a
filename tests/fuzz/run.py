"""Runs the fuzz targets, one after another, and fails if any has a finding.

Each target's corpus, findings and log are kept under BUILD/fuzz.
"""

import argparse
import os
import re
import resource
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path[:0] = [str(HERE.parent / "support"), str(HERE.parent / "e2e")]

import checkout  # noqa: E402, F401
from seeds import LARGEST, SEEDS  # noqa: E402

SHORT_SEEDS = 120


def write_seeds(build, targets, short):
    """A short run takes an even sample."""
    folder = build / "fuzz/seeds"
    shutil.rmtree(folder, ignore_errors=True)
    for target, make in SEEDS.items():
        (folder / target).mkdir(parents=True)
        named = {data: name for name, data in make()} if target in targets else {}
        seeds = [(name, data) for data, name in named.items() if len(data) <= LARGEST]
        for name, data in seeds[:: 1 + short * len(seeds) // SHORT_SEEDS]:
            (folder / target / name).write_bytes(data)
    if {"ir_text", "plan"} & set(targets):
        subprocess.run([build / "bin/fuzz_ir_seeds", folder, "40" if short else "400"], check=True)


def fuzz(build, target, arguments):
    """Says whether the target came through, and prints its figures or its finding."""
    folder = build / "fuzz"
    corpus, findings = folder / "corpus" / target, folder / "findings" / target
    if arguments.runs:
        corpus = folder / "seeds" / target  # So that it starts from the same inputs each time.
    for each in (corpus, findings):
        each.mkdir(parents=True, exist_ok=True)
    command = [build / f"bin/fuzz_{target}", corpus, *{folder / "seeds" / target} - {corpus}]
    command += [f"-artifact_prefix={findings}/", f"-max_len={LARGEST}", "-len_control=0"]
    command += ["-malloc_limit_mb=256", "-rss_limit_mb=2048", "-report_slow_units=600"]
    command += ["-print_final_stats=1"]
    if arguments.runs:  # Reloading the corpus goes by the clock.
        command += [f"-runs={arguments.runs}", "-seed=1", "-reload=0"]
    else:
        command = ["prlimit", f"--cpu={arguments.seconds}:", *command]
    if (HERE / f"targets/{target}.dict").exists():
        command.append(f"-dict={HERE}/targets/{target}.dict")
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with (folder / f"{target}.log").open("w+", errors="replace") as log:
        code = subprocess.run(command, stderr=log).returncode
        log.seek(0)
        text = log.read()
    if code:
        print(f"{target}: a finding\n" + re.split(r"^#\d+\t.*\n", text, flags=re.MULTILINE)[-1])
        return False
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    runs = re.search(r"number_of_executed_units: (\d+)", text)[1]
    edges = re.findall(r" cov: (\d+)", text)[-1]
    print(f"{target}: {int(runs):,} inputs in {seconds:.0f} s of CPU, {int(edges):,} edges")
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build folder with GED_FUZZ")
    parser.add_argument("targets", nargs="*", help=f"of {', '.join(SEEDS)}; all by default")
    parser.add_argument("--seconds", type=int, default=600, help="of CPU time, for each target")
    parser.add_argument("--runs", type=int, help="a short, seeded run of so many inputs each")
    arguments = parser.parse_args()
    targets = arguments.targets or list(SEEDS)
    if unknown := set(targets) - set(SEEDS):
        parser.error(f"there is no target {unknown.pop()}")
    os.environ["ASAN_OPTIONS"] = "handle_abort=1:quarantine_size_mb=32:malloc_context_size=8"
    os.environ["UBSAN_OPTIONS"] = "print_stacktrace=1"
    write_seeds(arguments.build, targets, bool(arguments.runs))
    results = [fuzz(arguments.build, target, arguments) for target in targets]
    return not all(results)


if __name__ == "__main__":
    sys.exit(main())
