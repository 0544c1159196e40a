"""Three daemons with one Redis, and 48 clients that send one graph."""

import contextlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import BIN, ROOT, Row, daemon, report

sys.path.append(str(ROOT / "tests" / "e2e" / "support"))
from api import long_chain
from redis_server import Redis

DAEMONS, CLIENTS, NODES, GRAPHS = 3, 48, 100_000, 3


def ask(addresses: list[str], *words: str) -> list[dict]:
    """Runs gectl against each address, all at once."""
    clients = [
        subprocess.Popen(
            [BIN / "gectl", "--server", each, *words, "--json"], stdout=subprocess.PIPE
        )
        for each in addresses
    ]
    return [json.loads(client.communicate()[0]) for client in clients]


def cluster() -> Iterator[Row]:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        flags = stack.enter_context(Redis(folder)).flags
        addresses = [
            stack.enter_context(daemon(*flags, "--state-dir", f"{folder}/{number}"))[0]
            for number in range(DAEMONS)
        ]
        model, before = folder / "chain.onnx", 0
        for number in range(GRAPHS):
            model.write_bytes(long_chain(NODES + number))
            builds = ask(addresses * (CLIENTS // DAEMONS), "compile", str(model))
            compiles = sum(stats["compiles"] for stats in ask(addresses, "stats"))
            yield f"Graph {number}: compiles for {CLIENTS} clients", compiles - before, 1
            yield f"Graph {number}: misses", sum(each["cache"] == "miss" for each in builds), 1
            before = compiles


if __name__ == "__main__":
    sys.exit(report({"cluster": cluster}, sys.argv[1:]))
