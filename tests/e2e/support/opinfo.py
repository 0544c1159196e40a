"""Judges ged by PyTorch's operator database. Exits with 1 if a sample gives a wrong result."""

import argparse
import fnmatch
import gc
import json
import os
import pathlib
import sys
import tempfile
import time
from collections import Counter

sys.path.insert(0, str(pathlib.Path(__file__).parents[2] / "support"))
import torch

import checkout  # noqa: E402, F401
import ged
from opinfo_judge import DEFAULT_VARIANTS, DTYPES, OPERATORS, VARIANTS, Judge, samples_of
from programs import Daemon


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", default=["*"], help="names, or patterns with *")
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=list(DTYPES))
    parser.add_argument("--variants", nargs="*", choices=VARIANTS, default=DEFAULT_VARIANTS)
    parser.add_argument("--samples", type=int, help="at most so many of each operator and type")
    parser.add_argument("--seed", type=int, default=0, help="of the samples' order and values")
    parser.add_argument(
        "--log", type=pathlib.Path, help="keeps the verdicts; samples that it has are not run again"
    )
    return parser.parse_args()


def judge_operator(session, name, dtype_name, done, arguments):
    """A record of the verdicts on those samples that are not `done`."""
    op, dtype, started = OPERATORS[name], DTYPES[dtype_name], time.process_time()
    samples = samples_of(op, dtype, arguments.seed)
    chosen = [each for each in samples[: arguments.samples] if each.index not in done]
    verdicts = Judge(session, op, dtype, arguments.variants).verdicts(chosen)
    return {
        "operator": name,
        "dtype": dtype_name,
        "total": len(samples),
        "verdicts": [vars(verdict) for verdict in verdicts],
        "cpu_seconds": time.process_time() - started,
    }


def report(records):
    """Prints the wrong results and a table. Returns the number of wrong results."""
    counts = {record["dtype"]: Counter() for record in records}
    totals = {(record["operator"], record["dtype"]): record["total"] for record in records}
    for record in records:
        for verdict in record["verdicts"]:
            counts[record["dtype"]][verdict["kind"]] += 1
            if verdict["kind"] == "wrong":
                print(record["operator"], record["dtype"], verdict["sample"], verdict["detail"])
    for name, kinds in counts.items():
        total = sum(count for (_, dtype), count in totals.items() if dtype == name)
        figures = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())
        print(f"{name}: {kinds.total()} of {total} samples: {figures}")
    return sum(kinds["wrong"] for kinds in counts.values())


def main():
    arguments = parse_arguments()
    torch.set_num_threads(1)
    gc.freeze()  # Or each full collection would walk the whole database.
    log = arguments.log or pathlib.Path(os.devnull)
    records = list(map(json.loads, log.read_text().splitlines())) if log.exists() else []
    names = [n for n in OPERATORS if any(fnmatch.fnmatch(n, p) for p in arguments.operators)]
    with (
        tempfile.TemporaryDirectory() as folder,
        Daemon(pathlib.Path(folder), "--threads", "1") as daemon,
        ged.connect(daemon.address) as client,
        client.session() as session,
        log.open("a") as file,
    ):
        for dtype in arguments.dtypes:
            for name in (n for n in names if OPERATORS[n].supports_dtype(DTYPES[dtype], "cpu")):
                earlier = [r for r in records if (r["operator"], r["dtype"]) == (name, dtype)]
                done = {verdict["sample"] for r in earlier for verdict in r["verdicts"]}
                if earlier and len(done) >= min(earlier[0]["total"], arguments.samples or 2**31):
                    continue
                records.append(judge_operator(session, name, dtype, done, arguments))
                print(json.dumps(records[-1]), file=file, flush=True)
    gc.unfreeze()
    return bool(report(records))


if __name__ == "__main__":
    sys.exit(main())
