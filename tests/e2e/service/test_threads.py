"""Long kernels stop nobody, and the threads follow the machine's limits and nothing else."""

import contextlib
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import ged
from onnx_models import floats, parse
from programs import BIN, wait_until

CPUS = len(os.sched_getaffinity(0))
PATIENCE = 30  # Seconds. Each endless graph takes minutes at least.


def endless(dtype, shape, body):
    """A model whose `body` makes y from e, a tensor of that shape that x fills."""
    dims = ", ".join(map(str, shape))
    text = f"""g ({dtype}[1] x) => (y) <int64[{len(shape)}] s = {{{dims}}}>
        {{ e = Expand(x, s) {body} }}"""
    x = np.ones(1, {"float": np.float32, "double": np.float64, "int32": np.int32}[dtype])
    return parse(text).SerializeToString(), {"x": x}


ENDLESS = {
    "sum": endless("float", [1 << 21, 1 << 21], "y = ReduceSum(e)"),
    "maxima": endless("double", [1 << 38, 4], "y = ReduceMax(e)"),
    "product": endless("int32", [4096, 4096], "y = MatMul(e, e)"),
    "convolution": endless(
        "double", [1, 1, 1024, 1024], "y = Conv<pads = [500,500,500,500]>(e, e)"
    ),
    "pool": endless("double", [1, 1, 2000, 2000], "y = AveragePool<kernel_shape = [999,999]>(e)"),
    "max pool": endless("float", [1, 1, 3000, 3000], "y = MaxPool<kernel_shape = [999,999]>(e)"),
}

PRODUCTS = parse("""g (float[300, 300] a, float[1, 16, 40, 40] x, float[16, 16, 5, 5] w) => (p, c)
    { m = MatMul(a, a) p = Softmax(m) c = Conv(x, w) }""").SerializeToString()
FACTORS = {"a": floats(300, 300), "x": floats(1, 16, 40, 40), "w": floats(16, 16, 5, 5)}


def thread_names(daemon):
    names = []
    for task in Path(f"/proc/{daemon.process.pid}/task").iterdir():
        with contextlib.suppress(OSError):  # It has ended.
            names.append((task / "comm").read_bytes().strip())
    return sorted(name for name in names if name in (b"ged-kernels", b"ged-helper", b"ged-worker"))


def assert_same_bits(actual, expected):
    assert {k: v.tobytes() for k, v in actual.items()} == {
        k: v.tobytes() for k, v in expected.items()
    }


@pytest.mark.parametrize("threads", [1, 3])
def test_long_kernels_take_turns_with_other_steps_and_can_be_cancelled(start_daemon, threads):
    daemon = start_daemon("--threads", threads, "--workers", 2)
    with ged.connect(daemon.address, retry_seconds=0) as client, ThreadPoolExecutor(8) as pool:
        brief = client.session().build(PRODUCTS)
        expected = brief.run(FACTORS)
        at_rest = thread_names(daemon)
        sessions = [client.session() for _ in ENDLESS]
        runs = [
            pool.submit(session.build(model).run, inputs)
            for session, (model, inputs) in zip(sessions, ENDLESS.values(), strict=True)
        ]
        try:
            wanted = threads + len(runs)
            wait_until(lambda: thread_names(daemon).count(b"ged-kernels") >= wanted, "their turns")
            for _ in range(5):
                assert_same_bits(brief.run(FACTORS, timeout=PATIENCE), expected)
            assert not any(run.done() for run in runs)
        finally:
            for session in sessions:
                session.close()
        assert all(isinstance(run.exception(PATIENCE), ged.Error) for run in runs)
        wait_until(lambda: not client.stats().runs_active, "the kernels to end", PATIENCE)
        wait_until(lambda: thread_names(daemon) == at_rest, "the spare threads to end")


def test_a_product_of_subnormals_stalls_nobody_and_is_not_flushed(start_daemon):
    """On Intel's processors one tile of the large product takes half a minute."""
    large, _ = endless("float", [4096, 4096], "a = Abs(e) b = Cos(a) y = MatMul(a, b)")
    small = parse("g (float[64, 64] a, float[64, 64] b) => (y) { y = MatMul(a, b) }")
    tiny = np.float32(2.0**-140)
    factors = {"a": np.full((64, 64), tiny), "b": np.ones((64, 64), np.float32)}
    daemon = start_daemon("--threads", 2)
    with ged.connect(daemon.address, retry_seconds=0) as client, ThreadPoolExecutor() as pool:
        brief, session = client.session().build(small.SerializeToString()), client.session()
        run = pool.submit(session.build(large).run, {"x": np.array([tiny])})
        try:
            wait_until(lambda: client.stats().memory_bytes > 1 << 27, "the model")
            end = time.monotonic() + 1
            while time.monotonic() < end:
                assert (brief.run(factors, timeout=10)["y"] == 64 * tiny).all()
        finally:
            session.close()
        run.exception(10)
        wait_until(lambda: not client.stats().runs_active, "the kernel to end", 10)
        for _ in range(8):
            assert (brief.run(factors)["y"] == 64 * tiny).all()


def test_a_kernel_that_gives_way_comes_to_the_same_result(start_daemon):
    model = parse("g (double[400, 400] a) => (y) { y = MatMul(a, a) }").SerializeToString()
    inputs = {"a": floats(400, 400, dtype=np.float64)}
    daemon = start_daemon("--threads", 2)
    with ged.connect(daemon.address) as client, ThreadPoolExecutor() as pool:
        graphs = [client.session().build(model) for _ in range(3)]
        alone = graphs[0].run(inputs)
        np.testing.assert_allclose(alone["y"], inputs["a"] @ inputs["a"], atol=1e-10)
        for outputs in pool.map(lambda graph: graph.run(inputs), graphs):
            assert_same_bits(outputs, alone)


def test_sigterm_ends_a_long_kernel(start_daemon):
    daemon = start_daemon("--drain-seconds", 0, "--threads", 1)
    model, inputs = ENDLESS["sum"]
    with ged.connect(daemon.address, retry_seconds=0) as client, ThreadPoolExecutor() as pool:
        run = pool.submit(client.session().build(model).run, inputs)
        client.session().build(PRODUCTS).run(FACTORS)
        wait_until(lambda: client.stats().runs_active, "the run")
        daemon.stop()
        assert isinstance(run.exception(), ged.Error)


def test_no_variable_of_openmp_or_of_precision_has_an_effect(start_daemon):
    hostile = {"OMP_THREAD_LIMIT": "1", "OMP_DYNAMIC": "true", "OMP_NUM_THREADS": "7"}
    hostile |= {"OMP_MAX_ACTIVE_LEVELS": "0", "OMP_PROC_BIND": "true", "OMP_STACKSIZE": "99999G"}
    hostile |= {"ONEDNN_DEFAULT_FPMATH_MODE": "ANY"}
    results = []
    for env in {}, hostile:
        daemon = start_daemon("--threads", 3, env=env)
        assert os.sched_getaffinity(daemon.process.pid) == os.sched_getaffinity(0)
        with ged.connect(daemon.address) as client:
            results.append(client.session().build(PRODUCTS).run(FACTORS))
    assert_same_bits(*results)


def test_a_limit_on_threads_is_a_refusal_at_the_start(tmp_path):
    """The limit counts all threads of the real user, and does not bind root."""
    user = os.getuid() or 65534
    limit = 500
    for status in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError):
            fields = dict(line.split(":", 1) for line in status.read_text().splitlines())
            limit += int(fields["Threads"]) * (int(fields["Uid"].split()[0]) == user)
    command = ["prlimit", f"--nproc={limit}"]
    if os.getuid() == 0:
        command += ["setpriv", f"--ruid={user}", "--bounding-set=-sys_resource,-sys_admin"]
    command += [BIN / "ged", "--listen", f"unix://{tmp_path}/s", "--threads", "1024"]
    env = os.environ | {"ASAN_OPTIONS": "detect_leaks=0"}  # That check cannot attach to it.
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, env=env)
    assert done.returncode == 1
    assert "threads is 1024" in done.stderr
    assert "cannot start a thread" in done.stderr


V1 = "4:cpuset:/\\n3:cpu,cpuacct:/a/b\\n0::/"


@pytest.mark.parametrize(
    ("groups", "files", "quota"),
    [
        ("0::/a/b", {"a/b/cpu.max": "50000 100000"}, 1),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "20000 20000"}, 1),
        ("0::/a/b", {"a/b/cpu.max": "150000 100000", "other/cpu.max": "1000 100000"}, 2),
        ("0::/", {"cpu.max": "100000 100000"}, 1),
        ("0::/a", {"a/cpu.max": "max 100000"}, CPUS),
        (V1, {"cpu/a/b/cpu.cfs_quota_us": "-1", "cpu/a/b/cpu.cfs_period_us": "100000"}, CPUS),
        (V1, {"cpu/cpu.cfs_quota_us": "90000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        (V1, {"cpu/b/cpu.cfs_quota_us": "5000", "cpu/b/cpu.cfs_period_us": "5000"}, 1),
    ],
)
@pytest.mark.usefixtures("namespaces")
def test_the_default_threads_are_within_the_cgroups_quota(start_daemon, groups, files, quota):
    """On made-up files. The last two are a container's, which sees only the end of its path."""
    script = "mount -t tmpfs tmpfs /sys/fs/cgroup; cd /sys/fs/cgroup\n"
    for path, text in files.items():
        script += f"mkdir -p {Path(path).parent}; echo {text} >{path}\n"
    script += f"printf '{groups}\\n' >own; mount --bind own /proc/$$/cgroup; exec \"$@\""
    daemon = start_daemon(within=["unshare", "-rm", "sh", "-ec", script, "-"])
    assert f"host: {min(quota, CPUS)} thread" in daemon.log


def test_the_default_threads_are_within_the_affinity(start_daemon):
    daemon = start_daemon(within=["taskset", "-c", str(min(os.sched_getaffinity(0)))])
    assert "host: 1 thread," in daemon.log
