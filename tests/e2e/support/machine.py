"""A throwaway copy of this machine under a real systemd, which support/machine.sh boots."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

from programs import ROOT, wait_until


def why_no_machine():
    """What this machine lacks for it, or None."""
    if not Path("/usr/lib/systemd/systemd").exists():
        return "systemd is not installed"
    if os.geteuid() or subprocess.run(["unshare", "--mount", "--cgroup", "true"]).returncode:
        return "namespaces for systemd need root"
    cgroups = subprocess.run(["findmnt", "-t", "cgroup2", "-O", "rw"], stdout=subprocess.DEVNULL)
    if cgroups.returncode:
        return "systemd needs a writable cgroup2"
    return None


class Machine:
    def __init__(self, init):
        self.init = init

    def path(self, path):
        """One of its files, from outside."""
        return Path(f"/proc/{self.init}/root{path}")

    def put(self, source):
        """Copies a file into its /tmp, and gives the path there."""
        shutil.copy(source, self.path("/tmp"))
        return f"/tmp/{Path(source).name}"

    def run(self, script):
        """As root, in /tmp, with nothing of this environment."""
        environment = ["env", "-i", "-C", "/tmp", "PATH=/usr/local/bin:/usr/sbin:/usr/bin"]
        return subprocess.run(
            ["nsenter", "--all", "--target", self.init, *environment, "bash", "-ec", script],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )

    def __call__(self, script):
        """The output of a script that must succeed."""
        done = self.run(script)
        assert not done.returncode, done.stdout + done.stderr + self.run("journalctl -n15").stdout
        return done.stdout.strip()


@contextlib.contextmanager
def boot(folder):
    command = [ROOT / "tests/support/machine.sh", folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as keeper:
        # Until it is systemd, the process may still have the real machine's root.
        find = ["pgrep", "--exact", "--parent", keeper.stdout.readline().strip(), "systemd"]
        init = wait_until(lambda: subprocess.run(find, capture_output=True).stdout, "systemd")
        machine = Machine(init.decode().strip())
        wait_until(lambda: not machine.run("systemctl is-system-running").returncode, "the boot")
        yield machine
    assert keeper.returncode == 0, "its cgroup is removed"
