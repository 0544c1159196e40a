"""One rank in each process. mpirun listens on every interface, so it gets a network of its own."""

import contextlib
import functools
import os
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from deployed import attention, classifier, outputs, training
from onnx_models import ints, parse
from programs import BIN, ISOLATED, wait_until

pytestmark = pytest.mark.unsanitized  # Open MPI does not free all that it takes.

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "pml", "ob1"]
MPIRUN += ["--mca", "btl", "self,vader", "--mca", "odls_base_sigkill_timeout", "0"]


@pytest.fixture
def mpirun():
    """Starts gectl run in groups of processes, each given as a count and then its arguments."""
    if not shutil.which("mpirun") or subprocess.run([*ISOLATED, "true"], check=False).returncode:
        pytest.skip("this needs mpirun and a network namespace")
    jobs = []

    def start(*groups):
        words = [w for n, *rest in groups for w in (":", "-n", n, BIN / "gectl", "run", *rest)]
        command = [*ISOLATED, *MPIRUN, *map(str, words[1:])]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        jobs.append(subprocess.Popen(command, stdin=subprocess.DEVNULL, text=True, **pipes))
        return jobs[-1]

    yield start
    for job in jobs:
        job.terminate()
        job.wait()


def failure_of(job):
    _, errors = job.communicate(timeout=120)
    assert job.returncode
    return errors


@pytest.mark.parametrize(
    ("make", "devices", "flags"),
    [
        (classifier, 3, ["--cut", "h"]),
        (training, 3, ["--shard", "weight"]),
        (training, 4, ["--pipeline_stages", 2, "--micro_batches", 4]),
        (functools.partial(training, width=66), 4, ["--tensor_parallel", 2, "--shard", "state"]),
        (attention, 4, ["--tensor_parallel", 2, "--context_parallel", 2]),
        (classifier, 3, ["--pipeline_stages", 3, "--virtual_stages", 2]),
    ],
)
def test_processes_give_the_bits_that_one_process_gives(
    gectl, mpirun, tmp_path, make, devices, flags
):
    path, plan = make(tmp_path), tmp_path / "plan"
    gectl("compile", path, "--devices", devices, *flags, "-o", plan)
    command = [path, "--plan", plan, "--threads", 1, "--iterations_per_loop", 3, "--out"]
    gectl("run", *command, tmp_path / "one")
    job = mpirun([devices, *command, tmp_path / "many"])
    printed, errors = job.communicate(timeout=120)
    assert job.returncode == 0, errors
    assert printed.count("\nstep ") == 1
    for got, wanted in zip(outputs(tmp_path / "many"), outputs(tmp_path / "one"), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def test_processes_that_do_not_fit_the_plan_are_refused(gectl, mpirun, tmp_path):
    path = classifier(tmp_path)
    for cut in "nh":
        gectl("compile", path, "--devices", 2, "--cut", cut, "-o", tmp_path / cut)
    by_n, by_h = ([path, "--plan", tmp_path / cut] for cut in "nh")
    assert "needs mpirun -n 2, not -n 3" in failure_of(mpirun([3, *by_n]))
    assert "needs --plan" in failure_of(mpirun([2, path]))
    assert "different plans" in failure_of(mpirun([1, *by_n], [1, *by_h]))
    assert "different inputs or flags" in failure_of(mpirun([1, *by_n], [1, *by_n, "--repeat", 2]))


def has_opened_its_device(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # A thread has just ended.
        return any(
            "kernels" in name.read_text() for name in Path(f"/proc/{pid}").glob("task/*/comm")
        )
    return False


def test_a_rank_that_fails_or_is_killed_ends_the_run(gectl, mpirun, tmp_path):
    path, plan = tmp_path / "model.onnx", tmp_path / "plan"
    onnx.save(parse("g (int64[2] x) => (y) { q = Div(x, x)\n y = ReduceSum(q) }"), path)
    gectl("compile", path, "--devices", 2, "-o", plan)
    command = [2, path, "--plan", plan, "--data", tmp_path, "--iterations_per_loop", 10**9]
    np.save(tmp_path / "input_0.npy", ints(1, 0))
    assert "gectl: rank 1: node" in failure_of(mpirun(command))

    np.save(tmp_path / "input_0.npy", ints(1, 2))
    job = mpirun(command)
    children = Path(f"/proc/{job.pid}/task/{job.pid}/children")
    wait_until(lambda: "mpirun" in Path(f"/proc/{job.pid}/comm").read_text(), "mpirun")
    wait_until(lambda: len(children.read_text().split()) == 2, "the ranks")
    victim = int(children.read_text().split()[1])
    wait_until(lambda: has_opened_its_device(victim), "the run")
    os.kill(victim, signal.SIGKILL)
    assert "signal 9" in failure_of(job)
