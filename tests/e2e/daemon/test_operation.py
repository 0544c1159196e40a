"""Running a daemon: checking and reloading its configuration, its log, and its metrics."""

import json
import os
import re
import signal
import socket
import subprocess
import urllib.error
import urllib.request

import grpc
import pytest
from prometheus_client.parser import text_string_to_metric_families

from api import Client, Session, one_op, refused
from programs import BIN, wait_until
from test_daemon import refusal, start_upload

METRICS = ("--metrics-listen", "127.0.0.1:0")


def build(session):
    ids = {"session_id": session.id, "graph_id": "g"}
    session.client.AddGraph(ids | {"graph": one_op()})
    return session.client.BuildGraph(ids)


def reload(daemon, text):
    """What the daemon logs on SIGHUP once its file holds the text."""
    (daemon.log_path.parent / "ged.json").write_text(text)
    before = len(daemon.log)
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: re.search("reloaded|old settings stay", daemon.log[before:]), "the reload")
    return daemon.log[before:]


def metrics_port(daemon):
    return int(re.search(r"metrics at http://127\.0\.0\.1:(\d+)", daemon.log)[1])


def get(daemon, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{metrics_port(daemon)}{path}", timeout=60) as page:
        return page.read().decode()


def scrape(daemon):
    """Each sample's value by its name and its labels' values."""
    families = list(text_string_to_metric_families(get(daemon, "/metrics")))
    assert all(each.documentation and each.type != "unknown" for each in families)
    samples = [((s.name, *s.labels.values()), s.value) for each in families for s in each.samples]
    assert len(dict(samples)) == len(samples)
    return {key if key[1:] else key[0]: value for key, value in samples}


def test_check_config_starts_nothing(tmp_path):
    path = tmp_path / "ged.json"
    path.write_text(json.dumps({"listen": f"unix://{tmp_path}/s", "state_dir": f"{tmp_path}/d"}))
    assert refusal("--config", path, "--check-config", status=0) == ""
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"cache_byts": 1}, '"cache_byts": there is no such key'),
        ({"check_config": True}, "there is no such key"),
        ({"cache_bytes": 1, "cache-bytes": 2}, "twice"),
        ({"log_level": "loud"}, "error|warning|info|debug"),
        ({"workers": 1.5}, '"workers": "1.5" is not a whole number'),
        ({"workers": -1.0}, '"workers": "-1" is not a whole number'),
        ({"memory_bytes": 1e30}, "is above"),
        ({"a\x1b[2J\n": 1}, r'"a\u001b[2J\n": there is no such key'),
        ({"listen": "50051"}, 'listen: "50051" is neither'),
        ({"listen": ["unix:/s", "unix:///s"]}, "/s is there twice"),
        ({"device_ids": "0"}, "device_ids is for"),
        ({"backend": "gpu"}, "host|ascend"),
        ({"state_dir": ""}, "state_dir is empty"),
        ({"metrics_listen": "9464"}, "metrics_listen"),
        ({"metrics_listen": "unix:///m"}, "not an IP address"),
        ({"metrics_listen": "0.0.0.0:9464"}, "metrics_public"),
        ({"metrics_listen": "[::]:9464"}, "metrics_public"),
    ],
)
def test_check_config_names_the_fault(tmp_path, config, words):
    (tmp_path / "ged.json").write_text(json.dumps(config))
    assert words in refusal("--config", tmp_path / "ged.json", "--check-config")


def test_numbers_and_names_as_programs_write_them(start_daemon):
    config = {"workers": 3.0, "memory_bytes": 16e9, "cache_bytes": 7, "cache-bytes": 7}
    stats = Client(start_daemon(config=config).address).stats()
    assert (stats.workers, stats.memory_limit_bytes, stats.cache_limit_bytes) == (3, 16e9, 7)


@pytest.mark.parametrize(("own", "top"), [(5 << 28, "max"), ("max", 5 << 28)])
@pytest.mark.usefixtures("namespaces")
def test_the_default_memory_is_within_the_cgroups_limit(start_daemon, own, top):
    """On made-up files, since a machine need not have a memory controller to give away."""
    script = f"""mount -t tmpfs tmpfs /sys/fs/cgroup; cd /sys/fs/cgroup; mkdir -p a/b
        echo {own} >a/b/memory.max; echo {top} >memory.max; printf '1:cpu:/\\n0::/a/b\\n' >own
        mount --bind own /proc/$$/cgroup; exec "$@" """
    daemon = start_daemon(within=["unshare", "-rm", "sh", "-ec", script, "-"])
    assert Client(daemon.address).stats().memory_limit_bytes == 1 << 30


def test_the_line_that_gives_a_port_ends_with_it(start_daemon):
    log = start_daemon("--listen", "127.0.0.1:0").log
    assert re.search(r"^ged: listening on 127\.0\.0\.1:\d+$", log, re.M)


def test_a_reload_changes_what_it_can_and_names_the_rest(start_daemon):
    daemon = start_daemon("--max-sessions=9", config={"workers": 2, "memory_bytes": "1GiB"})
    session = Session(Client(daemon.address))
    build(session)
    assert session.client.stats().cache_plans == 1
    changed = {"workers": 3, "memory_bytes": "1GiB", "cache_bytes": 1, "max_sessions": 1}
    log = reload(daemon, json.dumps(changed))
    assert re.findall(r"(\w+) keeps its old value until a restart", log) == ["workers"]
    stats = session.client.stats()
    assert (stats.workers, stats.cache_limit_bytes, stats.cache_plans) == (2, 1, 0)
    assert build(session).plan.key, "the session lives on"
    Session(session.client)  # The flag still wins over the file.

    reload(daemon, '{"workers": 2, "memory_bytes": "64GiB"}')
    assert session.client.stats().cache_limit_bytes == 1 << 27, "an eighth of what is in effect"


def test_a_reload_shrinks_the_store(start_daemon, tmp_path):
    daemon = start_daemon("--state-dir", tmp_path, config={})
    session = Session(Client(daemon.address))
    build(session)
    session.close()
    assert session.client.stats().store_evictions == 0
    assert "restart" not in reload(daemon, '{"store_bytes": 1}')
    wait_until(lambda: session.client.stats().store_evictions == 1, "the eviction")


def test_a_bad_reload_changes_nothing(start_daemon):
    daemon = start_daemon(*METRICS, config={"cache_bytes": 1000, "memory_bytes": "1GiB"})
    for text, words in [
        ('{"cache_bytes": 5, "wokers": 1}', "wokers"),
        ('{"cache_bytes": 5', "ged.json:1:"),
        ('{"cache_bytes": "2GiB", "memory_bytes": "4GiB"}', "above memory_bytes"),
    ]:
        assert words in reload(daemon, text)
        assert Client(daemon.address).stats().cache_limit_bytes == 1000
    assert scrape(daemon)["ged_last_reload_successful"] == 0
    reload(daemon, "{}")
    assert scrape(daemon)["ged_last_reload_successful"] == 1


def test_sighup_without_a_file_is_harmless(start_daemon):
    daemon = start_daemon()
    assert "reloaded" in reload(daemon, "")
    assert Client(daemon.address).is_serving()


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_the_log_keeps_text_as_text_and_ids_to_itself(start_daemon, log_format):
    daemon = start_daemon("--log-format", log_format)
    client, name = Client(daemon.address), 'é" x=1\\\nged: error: forged\x1b[2J\u2028\x85'
    session_id = client.CreateSession({"name": name}).session_id
    for wrong in (session_id + "0", session_id[:-1], session_id.upper() + " "):
        with refused("NOT_FOUND"):
            client.ListGraphs({"session_id": wrong})
    ids = {"session_id": session_id, "graph_id": "g"}
    client.AddGraph(ids | {"graph": one_op()})
    key = client.BuildGraph(ids).plan.key
    client.CloseSession({"session_id": session_id})
    assert session_id[:9] not in daemon.log.lower()
    assert "\x1b" not in daemon.log
    lines = daemon.log.splitlines()
    assert not any(line.startswith("ged: error") for line in lines)
    if log_format == "text":
        quoted = re.search(r'opened a session session=\w{8} name=(".*") identity=', daemon.log)[1]
        assert json.loads(quoted) == name
        return
    events = {each["event"]: each for each in map(json.loads, lines)}
    assert events["session_opened"]["name"] == name
    assert events["compiled"]["key"] == key
    assert events["session_closed"]["session"] == session_id[:8]
    assert (events["call_failed"]["method"], events["call_failed"]["code"]) == (
        "ListGraphs",
        "NOT_FOUND",
    )


def test_the_messages_of_grpc_are_events_too(start_daemon):
    daemon = start_daemon("--log-format=json")
    with pytest.raises(grpc.RpcError):
        Client(daemon.address).CreateSession({"name": "n" * 999}, compression=grpc.Compression.Gzip)
    daemon.stop()
    events = {each["event"]: each for each in map(json.loads, daemon.log.splitlines())}
    assert "gzip" in events["grpc"]["message"]


def test_a_reload_sets_the_log_level(start_daemon):
    daemon = start_daemon(config={})
    Client(daemon.address).stats()
    assert "GetStats" not in daemon.log
    reload(daemon, '{"log_level": "debug"}')
    Client(daemon.address).stats()
    assert "ged: debug: a call ended method=GetStats code=OK" in daemon.log


@pytest.mark.parametrize("reads_again", [True, False])
def test_a_log_that_nobody_reads_stalls_nothing(tmp_path_factory, reads_again):
    address = f"unix://{tmp_path_factory.mktemp('pipe')}/s"
    command = [BIN / "ged", "--listen", address, "--log-level=debug"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as daemon:
        try:
            assert any("ready" in line for line in daemon.stderr)
            client = Client(address)
            for _ in range(300):  # Each makes a line of over 5 kB.
                with refused("NOT_FOUND"):
                    client.ListGraphs({"session_id": "\1" * 1000}, timeout=60)
            if reads_again:
                assert any(re.search(r"dropped events=[1-9]", line) for line in daemon.stderr)
            daemon.terminate()
            assert daemon.wait(60) == 0
        finally:
            daemon.kill()


def test_the_loop_feeds_the_watchdog(start_daemon, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("systemd") / "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(path)
        manager.settimeout(60)
        start_daemon(env={"NOTIFY_SOCKET": path, "WATCHDOG_USEC": "100000"})
        assert [manager.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]


def test_metrics_give_stats_calls_and_the_process(start_daemon):
    daemon = start_daemon(*METRICS)
    client = Client(daemon.address)
    for _ in range(3):
        build(Session(client))
    with refused("NOT_FOUND"):
        client.BuildGraph({"session_id": "none", "graph_id": "g"})
    watch = client.Watch({})
    next(watch)
    found, stats = scrape(daemon), client.stats()
    assert (found["ged_compiles_total"], found["ged_cache_hits_total"]) == (1, 2)
    assert (found["ged_sessions"], found["ged_cache_bytes"]) == (3, stats.cache_bytes)
    for field in stats.DESCRIPTOR.fields:
        is_no_number = field.type in (field.TYPE_STRING, field.TYPE_BOOL)
        assert is_no_number or {f"ged_{field.name}", f"ged_{field.name}_total"} & found.keys()
    assert found["ged_build_info", stats.compiler, stats.device] == 1
    assert found["ged_calls_total", "BuildGraph", "OK"] == 3
    assert found["ged_calls_total", "BuildGraph", "NOT_FOUND"] == 1
    latency = "ged_call_duration_seconds"
    buckets = [n for key, n in found.items() if key[:2] == (f"{latency}_bucket", "BuildGraph")]
    assert buckets == sorted(buckets)
    assert buckets[-2:] == [4, 4]
    assert found[f"{latency}_count", "BuildGraph"] == 4
    assert found[f"{latency}_sum", "BuildGraph"] > 0
    assert abs(found["process_open_fds"] - len(os.listdir(f"/proc/{daemon.process.pid}/fd"))) < 4
    assert found["process_resident_memory_bytes"] > 1 << 20

    assert found["ged_calls_active", "Watch"] == 1
    watch.cancel()
    wait_until(lambda: scrape(daemon).get(("ged_calls_total", "Watch", "CANCELLED")), "the end")
    assert scrape(daemon)["ged_calls_active", "Watch"] == 0


def test_metrics_go_on_while_draining(start_daemon):
    daemon = start_daemon(*METRICS)
    assert get(daemon, "/health") == "SERVING\n"
    upload, pieces = start_upload(daemon)
    daemon.process.terminate()
    wait_until(lambda: scrape(daemon)["ged_serving"] == 0, "the drain")
    with pytest.raises(urllib.error.HTTPError, match="503"):
        get(daemon, "/health")
    upload.cancel()
    pieces.put(None)
    assert daemon.process.wait(60) == 0


def test_the_metrics_server_outlasts_bad_clients(start_daemon):
    daemon = start_daemon(*METRICS)
    address = ("127.0.0.1", metrics_port(daemon))
    idle = [socket.create_connection(address, 60) for _ in range(50)]
    for request, status in [
        (b"GET /metrics?a=b HTTP/1.0\n\n", 200),
        (b"HEAD /metrics HTTP/1.1\r\nHost: h\r\n\r\n", 200),
        (b"GET /other HTTP/1.1\r\n\r\n", 404),
        (b"POST /metrics HTTP/1.1\r\nContent-Length: 99999\r\n\r\n" + b"x" * 99999, 405),
        (b"GET /metrics HTTP/1.1\r\nCookie: " + b"x" * 99999, 431),
        (b"GET\r\n\r\n", 400),
        (b"\xff\xfe \x01\n\n", 400),
    ]:
        with socket.create_connection(address, 60) as connection:
            connection.sendall(request)
            connection.shutdown(socket.SHUT_WR)
            head, _, body = connection.makefile("rb").read().partition(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 %d " % status)
        assert (b"ged_sessions" in body) == request.startswith(b"GET /metrics?")
    assert idle[0].recv(1) == b"", "the oldest made room"
    assert "in use" in refusal(
        "--listen", daemon.address + "2", "--metrics-listen", f"127.0.0.1:{address[1]}"
    )
    daemon.stop()
    for connection in idle:
        connection.close()
