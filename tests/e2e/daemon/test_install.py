"""`cmake --install`, and the Debian package on a throwaway machine under a real systemd."""

import json
import re
import shutil
import subprocess

import numpy as np
import onnxruntime
import pytest

import ged
from machine import boot, why_no_machine
from programs import BIN, ROOT, wait_until
from stateful import ONE, counting, full

pytestmark = pytest.mark.unsanitized
MODEL = ROOT / "tests/data/format_1.onnx"
CONFIG = "/etc/ged/ged.json"


def output(*command):
    return subprocess.check_output(command, text=True)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    output("cmake", "--install", BIN.parent, "--prefix", folder)
    return folder


def flags_of(program, *command):
    return set(re.findall(r"^  (?:-\w, )?(--\S+)", output(program, *command, "--help"), re.M))


def complete(prefix, line):
    words = line.split(" ")
    script = f'''source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
                 _$1 $1 "{words[-1]}" "{words[-2]}"; echo "${{COMPREPLY[@]}}"'''
    path = prefix / "share/bash-completion/completions" / words[0]
    return set(output("env", "-C", prefix, "bash", "-c", script, path, *words).split())


def test_the_installed_unit_is_valid_and_hardened(prefix):
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd-analyze is not installed")
    unit = prefix / "lib/systemd/system/ged.service"
    assert f"ExecStart={prefix}/bin/ged --config {prefix}/etc/ged/ged.json\n" in unit.read_text()
    for _ in ("alone", "with the drop-in"):
        output(
            "systemd-analyze", "verify", "--recursive-errors=no", unit, unit.with_suffix(".socket")
        )
        output("systemd-analyze", "security", "--offline=true", "--threshold=25", unit)
        unit.with_suffix(".service.d").mkdir(exist_ok=True)
        shutil.copy(prefix / "share/ged/ascend.conf", unit.with_suffix(".service.d"))


def test_installing_again_keeps_the_configuration(prefix):
    config = prefix / "etc/ged/ged.json"
    assert "valid" in output(prefix / "bin/ged", "--config", config, "--check-config")
    config.write_text("{}")
    output("cmake", "--install", BIN.parent, "--prefix", prefix)
    assert config.read_text() == "{}"


def test_the_installed_schemas_compile(prefix):
    assert subprocess.check_output(
        ["protoc", f"-I{prefix}/include", "-o/dev/stdout", "ged/v1/service.proto"]
    )


@pytest.mark.parametrize("page", ["man8/ged.8", "man1/gectl.1"])
def test_manual_pages_have_every_flag(prefix, page):
    path = prefix / "share/man" / page
    command = ["groff", "-man", "-ww", "-Tascii", "-P-cbou", path]
    shown = subprocess.run(command, capture_output=True, text=True, check=True)
    assert not shown.stderr
    flags = flags_of(prefix / "bin" / path.stem)
    assert len(flags) > 10
    assert set(re.findall(r"^ {7}(?:-\w, )?(--[\w-]+)", shown.stdout, re.M)) == flags


def test_completion(prefix):
    assert complete(prefix, "ged --") == flags_of(BIN / "ged")
    assert complete(prefix, "ged --log-level w") == {"warning"}
    assert complete(prefix, "ged --log-level = w") == {"warning"}
    assert complete(prefix, "ged --workers ") == set()
    assert complete(prefix, "gectl --json comp") == {"compile"}
    assert complete(prefix, "gectl verify etc/ged/") == {"etc/ged/ged.json"}
    assert complete(prefix, "gectl run m --data etc/") == {"etc/ged"}
    for command in complete(prefix, "gectl "):
        assert complete(prefix, f"gectl {command} -") == flags_of(BIN / "gectl", command)


def test_the_manual_has_every_setting():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    keys = output(BIN / "ged", "--help").split("\n  --config ")[0]
    keys = [flag.replace("-", "_") for flag in re.findall(r"^  --(\S+)", keys, re.M)]
    assert [key for key in keys if not re.search(rf"^\|.*`{key}`", manual, re.M)] == []


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    """With the package installed, the checkout gone, and a user in the daemon's group."""
    if reason := why_no_machine():
        pytest.skip(reason)
    package = output(ROOT / "deploy/package.sh", BIN.parent, tmp_path_factory.mktemp("deb"))
    with boot(tmp_path_factory.mktemp("machine")) as booted:
        booted.package = booted.put(package.strip())
        booted.put(MODEL)
        booted(
            "dpkg --purge ged; rm -rf /var/lib/ged /usr/local/bin/ge{d,ctl}"
        )  # The machine's own.
        booted(f"[ ! -d '{ROOT}' ] || mount -t tmpfs tmpfs '{ROOT}'; dpkg -i {booted.package}")
        booted("useradd --groups ged member; useradd outsider")
        yield booted


@pytest.fixture
def service(machine):
    """The same, with the daemon running as it was installed."""
    machine(f"cp {CONFIG} kept.json; systemctl is-active ged")
    yield machine
    machine(f"cp kept.json {CONFIG}; rm -rf /etc/systemd/system/ged.*; systemctl daemon-reload")
    machine("systemctl reset-failed; systemctl restart ged")


def as_user(user, command):
    return f"setpriv --reuid {user} --regid {user} --init-groups {command}"


GECTL = as_user("member", "gectl --server unix:///run/ged/ged.sock")


def show(machine, name):
    return machine(f"systemctl show --value -p {name} ged")


def stats(machine):
    return json.loads(machine(f"{GECTL} stats --json"))


def configure(machine, **settings):
    path = machine.path(CONFIG)
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def test_the_package_holds_what_it_should(machine):
    files = machine("dpkg -L ged").split()
    assert {"/usr/include/ged/v1/service.proto", "/usr/share/man/man8/ged.8.gz"} < set(files)
    programs = machine("dpkg -L ged | xargs -I{} find {} -maxdepth 0 -type f -executable")
    assert sorted(programs.split()) == ["/usr/bin/gectl", "/usr/bin/ged"]
    assert not [name for name in files if ".so" in name.removesuffix(".socket")]
    assert machine("dpkg --verify ged") == ""
    assert CONFIG in machine("dpkg-query -W -f '${Conffiles}' ged")
    assert "libdnnl" in machine("dpkg-query -W -f '${Depends}' ged")
    assert machine("systemctl is-enabled ged") == "enabled"


def test_a_member_of_the_group_runs_a_model_across_a_restart(service):
    peer = onnxruntime.InferenceSession(MODEL)
    inputs = {}
    for number, each in enumerate(peer.get_inputs()):
        inputs[each.name] = np.random.default_rng(number).random(each.shape, np.float32)
        np.save(service.path(f"/tmp/input_{number}.npy"), inputs[each.name])
    run = as_user("member", f"gectl run {MODEL.name} --data . --out out --json")
    assert json.loads(service(run))["cache"] == "miss"
    assert stats(service)["runs"] == 1, "gectl found the system socket"
    before = show(service, "MainPID")
    service("rm -r out; systemctl restart ged")
    assert show(service, "MainPID") != before
    assert json.loads(service(run))["cache"] == "hit"
    for number, expected in enumerate(peer.run(None, inputs)):
        found = np.load(service.path(f"/tmp/out/output_{number}.npy"))
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
    refusal = service.run(GECTL.replace("member", "outsider") + " stats").stderr
    assert "Permission denied" in refusal


def test_training_goes_on_across_a_restart_and_an_upgrade(service):
    address = f"unix://{service.path('/run/ged/ged.sock')}"
    with ged.connect(address) as client, client.session() as session:
        session.write_variables({"a": full(0, 1), "b": full(0, 1)})
        graph = session.build(counting())
        for count, event in enumerate(["systemctl restart ged", f"dpkg -i {service.package}"], 1):
            assert graph.run(ONE)["next_a"] == count
            before = show(service, "MainPID")
            service(event)
            assert show(service, "MainPID") != before
        assert graph.run(ONE)["next_a"] == 3


def test_the_sandbox_is_in_force(service):
    pid = show(service, "MainPID")
    status = dict(
        line.split(":\t")
        for line in service(f"cat /proc/{pid}/status").splitlines()
        if ":\t" in line
    )
    assert (status["Seccomp"], status["NoNewPrivs"], int(status["CapBnd"], 16)) == ("2", "1", 0)
    assert status["Uid"].split()[0] == service("id -u ged")
    assert "Read-only" in service.run(f"nsenter -m -t {pid} touch /etc/ged/x").stderr
    assert service("stat -c '%U %a' /var/lib/ged") == "ged 700"


def test_systemd_reloads_it(service):
    pid = show(service, "MainPID")
    configure(service, cache_bytes=12345)
    service("systemctl reload ged")
    wait_until(lambda: stats(service)["cache_limit_bytes"] == 12345, "the reload")
    configure(service, cache_bytes=1, wokers=2)
    assert service.run("systemctl reload ged").returncode
    assert (show(service, "MainPID"), stats(service)["cache_limit_bytes"]) == (pid, 12345)
    wait_until(lambda: "wokers" in service("journalctl -u ged -p err"), "the reason, as an error")


def test_the_journal_gets_priorities_and_fields(service):
    assert service.run(f"{GECTL} compile {MODEL.name} --session $'a\\nPRIORITY=0'").returncode == 1
    query = "journalctl -u ged -o json GED_EVENT=call_failed GED_CODE=NOT_FOUND"
    entry = json.loads(wait_until(lambda: service(query), "the entry").splitlines()[0])
    assert (entry["PRIORITY"], entry["GED_METHOD"]) == ("6", "AddGraph")
    assert r"a\nPRIORITY=0" in entry["GED_REASON"]


def test_the_watchdog_replaces_a_daemon_that_hangs(service):
    service(r"""mkdir /etc/systemd/system/ged.service.d; cd /etc/systemd/system/ged.service.d
        printf '[Service]\nWatchdogSec=2\nWatchdogSignal=KILL\nRestartSec=0\n' >short.conf
        systemctl daemon-reload; systemctl restart ged""")
    pid, fed = show(service, "MainPID"), show(service, "WatchdogTimestampMonotonic")
    wait_until(lambda: show(service, "WatchdogTimestampMonotonic") != fed, "a sign of life")
    service(f"kill -STOP {pid}")
    wait_until(lambda: show(service, "NRestarts") != "0", "the restart")
    wait_until(lambda: show(service, "SubState") == "running", "the new daemon")
    wait_until(lambda: "Watchdog timeout" in service("journalctl -u ged"), "the reason")
    assert stats(service)["workers"]


def test_the_socket_unit_starts_it_for_a_client(service):
    service("systemctl stop ged; systemctl enable --now ged.socket")
    assert stats(service)["workers"]
    inode = service("stat -c %i /run/ged/ged.sock")
    service("systemctl restart ged")
    assert service("stat -c '%i %G %a' /run/ged/ged.sock") == f"{inode} ged 660"
    assert stats(service)["workers"]
    service("systemctl disable --now ged.socket")


def test_upgrading_and_removing(service):
    configure(service, workers=3)
    service(f"dpkg -i {service.package}")
    assert stats(service)["workers"] == 3, "it was restarted, with the operator's file"
    service("dpkg --remove ged")
    assert service.run("pgrep -x ged").returncode == 1
    assert service.path(CONFIG).exists()
    service("dpkg --purge ged")
    assert service("find /etc -name 'ged*'") == ""
    assert service("ls /var/lib/ged")
    service(f"dpkg -i {service.package}")
