"""A redis-server of a test's own, on a unix socket and perhaps on loopback."""

import socket
import subprocess

from programs import wait_until

SECRET = "a secret of thirty-two characters"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Redis:
    """Calling it sends a command as the default user, and gives the reply."""

    def __init__(self, folder, *flags, port=0):
        self.path = folder / "redis.sock"
        self.url = f"redis://127.0.0.1:{port}" if port else f"unix://{self.path}"
        self.secret_file = folder / "secret"
        self.secret_file.write_text(f"{SECRET}\n")
        self.flags = ("--redis", self.url, "--redis-secret-file", str(self.secret_file))
        self._command = [
            *("redis-server", "--bind", "127.0.0.1", "--port", port, "--unixsocket", self.path),
            *("--dir", folder, "--save", "", "--logfile", folder / "redis.log", *flags),
        ]
        self.start()

    def start(self):
        self.process = subprocess.Popen(map(str, self._command))
        wait_until(self._answers, "redis-server to start")

    def _answers(self):
        assert self.process.poll() is None, "redis-server has ended"
        try:
            return self("PING")
        except OSError:
            return False

    def stop(self):
        self.process.kill()
        self.process.wait()

    def __call__(self, *words):
        parts = [word if isinstance(word, bytes) else str(word).encode() for word in words]
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(self.path))
            connection.sendall(
                b"*%d\r\n" % len(parts) + b"".join(b"$%d\r\n%b\r\n" % (len(p), p) for p in parts)
            )
            with connection.makefile("rb") as replies:
                return _read(replies)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


def _read(replies):
    kind, rest = replies.read(1), replies.readline().rstrip()
    assert kind != b"-", rest
    if kind == b"$":
        return None if int(rest) < 0 else replies.read(int(rest) + 2)[:-2]
    if kind == b"*":
        return [_read(replies) for _ in range(int(rest))]
    return int(rest) if kind == b":" else rest
