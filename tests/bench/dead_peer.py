"""How soon the daemon drops a peer that has vanished, and that it keeps one that is only stopped.

It makes two network namespaces with two links between them, cuts one, and watches for five minutes.
"""

import contextlib
import ctypes
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator

from harness import ROOT, Row, daemon, report

sys.path.append(str(ROOT / "tests" / "e2e" / "support"))
import ged
from api import Client, message, random
from http2 import PING, PREFACE, frame, one_call
from programs import ISOLATED

CLONE_NEWNET, WATCH_SECONDS, FIRST_PORT = 0x40000000, 300, 50051
CUT, WHOLE = "192.0.2", "198.51.100"
CASES = [
    *((CUT, state) for state in ("idle", "with unacknowledged bytes", "with a full window")),
    *((WHOLE, state) for state in ("idle", "with a full window")),
]


def ip(commands: str, pid: int) -> None:
    command = ["nsenter", "-n", f"-t{pid}", "ip", "-batch", "-"]
    subprocess.run(command, input=commands, text=True, check=True)


def move_to_second_network(daemon_pid: int) -> None:
    assert ctypes.CDLL(None).unshare(CLONE_NEWNET) == 0
    for name, net in (("cut", CUT), ("whole", WHOLE)):
        ip(f"link add {name} type veth peer name {name} netns {daemon_pid}\n", os.getpid())
        for pid, host in ((daemon_pid, 1), (os.getpid(), 2)):
            ip(f"addr add {net}.{host}/24 dev {name}\nlink set {name} up\n", pid)


def large_read(address: str) -> bytes:
    with ged.connect(address) as client:
        session_id = Client(address).CreateSession({}).session_id
        client.attach(session_id).write_variables({"v": random(8 << 20)})
    request = message("ReadVariablesRequest")(session_id=session_id, names=["v"])
    return one_call("StreamReadVariables", request.SerializeToString())


def peers() -> Iterator[Row]:
    with contextlib.ExitStack() as stack:
        daemons = [
            stack.enter_context(daemon(f"--listen=0.0.0.0:{FIRST_PORT + i}", "--allow-plaintext"))
            for i in range(len(CASES))
        ]
        near = daemons[0][1]
        move_to_second_network(near)
        connections = []
        for port, (net, state) in enumerate(CASES, FIRST_PORT):
            start = large_read(f"{net}.1:{port}") if "window" in state else PREFACE
            connections.append(stack.enter_context(socket.create_connection((f"{net}.1", port))))
            connections[-1].sendall(start)
        time.sleep(30)
        monitors = [Client(address) for address, _ in daemons]
        before = [each.stats().connections for each in monitors]
        ip(f"neigh replace {CUT}.2 lladdr 02:00:00:00:00:01 dev cut\n", near)
        connections[1].sendall(frame(PING, body=bytes(8)))  # It arrives, and its answer is lost.
        ip(f"neigh replace {CUT}.1 lladdr 02:00:00:00:00:02 dev cut\n", os.getpid())
        cut_at = time.monotonic()
        dropped: dict[int, float] = {}
        while (seconds := time.monotonic() - cut_at) < WATCH_SECONDS:
            for i, each in enumerate(monitors):
                if each.stats().connections < before[i]:
                    dropped.setdefault(i, seconds)
            time.sleep(1)
    for i, (net, state) in enumerate(CASES):
        if net == CUT:
            yield f"Seconds to drop a vanished peer, {state}", dropped.get(i, seconds), 120
        else:
            yield f"Stopped peers that were dropped, {state}", int(i in dropped), 0


if __name__ == "__main__":
    if sys.argv[1:] != ["--isolated"]:
        os.execvp(ISOLATED[0], [*ISOLATED, sys.executable, __file__, "--isolated"])
    sys.exit(report({"peers": peers}, []))
