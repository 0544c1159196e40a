"""TLS and mutual TLS, in the daemon and in each client."""

import hashlib
import json
import os
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import ged
from api import Client, Session, linear, random, refused
from certificates import Authority, Pair, openssl, tcp_address
from programs import BIN, ISOLATED, Daemon, Gectl, wait_until

ME = f"uid:{os.geteuid()}"


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def alice(authority):
    return authority.issue("alice")


@pytest.fixture(scope="module")
def mutual(authority, tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("mutual"), *authority.daemon_flags()) as daemon:
        yield daemon


def settings(authority, pair):
    return {"tls_ca": authority.cert, "tls_cert": pair.cert, "tls_key": pair.key}


def as_flags(keywords):
    return [f"--{name}={value}" for name, value in keywords.items()]


def as_variables(keywords):
    return {f"GED_{name.upper()}": str(value) for name, value in keywords.items()}


def identities(address, keywords):
    """Who each client is, given keywords and the same flags."""
    with ged.connect(address, **keywords) as client:
        python = client.stats().identity
    return {python, Gectl(address).json("stats", *as_flags(keywords))["identity"]}


def test_a_model_runs_from_both_clients_by_their_variables(
    mutual, authority, alice, monkeypatch, tmp_path
):
    variables = as_variables(settings(authority, alice)) | {"GED_SERVER": tcp_address(mutual)}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    weight, x = random(1024, 1024), random(2, 1024, seed=1)
    (tmp_path / "m.onnx").write_bytes(linear(weight).SerializeToString())
    with ged.connect() as client, client.session() as session:
        (y,) = session.build(tmp_path / "m.onnx").run({"x": x}).values()
        assert [each.owner for each in client.sessions()] == ["cert:alice"]
    np.testing.assert_allclose(y, x @ weight, atol=1e-3)
    np.save(tmp_path / "input_0.npy", x)
    Gectl(tcp_address(mutual))("run", tmp_path / "m.onnx", "--data", tmp_path, "--out", tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / "output_0.npy"), y)
    assert identities(mutual.address, {}) == {ME}, "a unix socket has no TLS"


def test_many_bytes_pass_both_ways_unchanged(mutual, authority, alice):
    values = random(6 << 20)
    with ged.connect(tcp_address(mutual), **settings(authority, alice)) as client:
        session = client.session()
        session.write_variables({"v": values})
        returned = session.read_variables(["v"])["v"]
    assert hashlib.sha256(returned).digest() == hashlib.sha256(values).digest()


def test_grpcurl(mutual, authority, alice):
    if not shutil.which("grpcurl"):
        pytest.skip("grpcurl is not installed")
    files = ["-cacert", authority.cert, "-cert", alice.cert, "-key", alice.key]
    command = ["grpcurl", *files, tcp_address(mutual), "ged.v1.GraphEngine/GetStats"]
    assert json.loads(subprocess.check_output(command, timeout=60))["identity"] == "cert:alice"


@pytest.mark.parametrize(
    ("subject", "alternatives", "identity"),
    [
        ("/O=lab/CN=Zoë Ng", "DNS:host.test", "cert:Zoë Ng"),
        ("/CN=job", "DNS:host.test,URI:spiffe://lab/job", "cert:spiffe://lab/job"),
        ("/O=lab", "email:a@lab.test,DNS:host.test", "cert:host.test"),
        ("/O=lab", "email:a@lab.test", "cert:a@lab.test"),
        ("/CN=uid:0", None, "cert:uid:0"),
    ],
)
def test_the_identity_is_the_certificates_name(mutual, authority, subject, alternatives, identity):
    stats = authority.connect(mutual, authority.issue("someone", alternatives, subject)).stats()
    assert (stats.identity, stats.is_operator) == (identity, False)


def test_tls_alone_knows_a_local_caller_by_its_user(start_daemon, tmp_path, monkeypatch):
    authority = Authority(tmp_path)
    address = tcp_address(start_daemon(*authority.daemon_flags(mutual=False)))
    keywords = {"tls_ca": authority.cert, "tls_server_name": "ged.test"}
    assert identities(address, keywords) == {ME}
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.cert))
    assert identities(address, {"tls": True}) == {ME}, "by the system's authorities"


def test_files_as_an_editor_saves_them(mutual, authority, alice, tmp_path):
    keywords = {}
    for name, path in settings(authority, alice).items():
        keywords[name] = tmp_path / f"my {name}"
        keywords[name].write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    assert identities(tcp_address(mutual), keywords) == {"cert:alice"}


def expect_failure(address, keywords, words):
    with pytest.raises(ged.HandshakeError, match=words), ged.connect(address, **keywords) as client:
        client.session()
    said = Gectl(address).refusal("stats", *as_flags(keywords))
    assert words in said
    assert said.count("\n") == 1


def test_a_failed_handshake_is_explained(mutual, authority, alice, tmp_path):
    stranger = Authority(tmp_path, "stranger")
    good, address = settings(authority, alice), tcp_address(mutual)
    for keywords, words, logged in [
        ({}, "it speaks TLS", "it does not speak TLS"),
        ({"tls_ca": authority.cert}, "needs a client certificate", "did not return a certificate"),
        (good | {"tls_ca": stranger.cert}, "is not trusted", "alert unknown ca"),
        (good | {"tls_server_name": "other.test"}, "is not for other.test", "alert"),
        (settings(authority, stranger.issue("alice")), "unknown ca", "local issuer"),
        (settings(authority, authority.issue("old", days=-1)), "expired", "has expired"),
        (settings(authority, authority.issue("x", None, "/O=lab")), "refuses", "no usable name"),
    ]:
        expect_failure(address, keywords, words)
        wait_until(lambda logged=logged: logged in mutual.log, logged)
    wait_until(lambda: authority.connect(mutual, alice).stats().handshakes_failed >= 7, "counting")


@pytest.mark.parametrize("holder", ["daemon", "client"])
def test_a_key_that_only_grpcio_cannot_use_is_explained(start_daemon, tmp_path, holder):
    authority = Authority(tmp_path)
    flags, own = authority.daemon_flags(), authority.issue("client")
    authority.issue(holder, "IP:127.0.0.1", key=("-newkey", "ed25519", "-nodes"))
    address = tcp_address(start_daemon(*flags))
    Gectl(address)(
        "stats", "--tls-ca", authority.cert, "--tls-cert", own.cert, "--tls-key", own.key
    )
    with (
        pytest.raises(ged.HandshakeError, match="only RSA, P-256 and P-384"),
        ged.connect(address, tls_ca=authority.cert, tls_cert=own.cert, tls_key=own.key) as client,
    ):
        client.stats()


def test_tls_to_a_plaintext_port_is_explained_and_can_be_set_aside(
    start_daemon, authority, monkeypatch
):
    address = tcp_address(start_daemon("--listen", "127.0.0.1:0"))
    monkeypatch.setenv("GED_TLS_CA", str(authority.cert))
    expect_failure(address, {}, "does not speak TLS")
    assert identities(address, {"tls": False}) == {ME}


def test_a_bad_file_is_named_by_the_daemon_and_by_the_clients(authority, alice, tmp_path):
    (tmp_path / "empty").touch()
    openssl("x509", "-in", alice.cert, "-outform", "DER", "-out", tmp_path / "der")
    openssl("pkey", "-in", alice.key, "-aes128", "-passout", "pass:word", "-out", tmp_path / "shut")
    for name, path, words in [
        ("tls_cert", tmp_path / "missing", "No such file"),
        ("tls_cert", tmp_path / "der", "PEM"),
        ("tls_key", tmp_path / "empty", "PEM"),
        ("tls_key", tmp_path / "shut", "encrypted"),
        ("tls_key", authority.key, "match"),
        ("tls_ca", alice.key, "PEM"),
    ]:
        keywords = settings(authority, alice) | {name: path}
        flags = [flag.replace("--tls_ca", "--tls_client_ca") for flag in as_flags(keywords)]
        command = [BIN / "ged", f"--listen=unix://{tmp_path}/s", "--quiet", *flags]
        said = []
        for more in ([], ["--check-config"]):
            done = subprocess.run([*command, *more], capture_output=True, text=True, timeout=60)
            assert done.returncode == 1
            said.append(done.stderr)
        with socket.socket() as unused:
            unused.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{unused.getsockname()[1]}"
            said.append(Gectl(address).refusal("stats", *as_flags(keywords)))
            with pytest.raises(ged.InvalidArgumentError) as caught:
                ged.connect(address, **keywords)
        for each in (*said, str(caught.value)):
            assert str(path) in each
            assert words in each


def reload(daemon, event):
    before = daemon.log.count(event)
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: daemon.log.count(event) > before, event)


def test_a_reload_takes_new_certificates_or_keeps_the_old(start_daemon, tmp_path):
    old, new = Authority(tmp_path, "old"), Authority(tmp_path, "new")
    served = Pair(tmp_path / "daemon.pem", tmp_path / "daemon.key")
    old.daemon_flags()
    config = {"tls_cert": str(served.cert), "tls_key": str(served.key)}
    daemon = start_daemon("--listen=127.0.0.1:0", config=config | {"tls_client_ca": str(old.cert)})
    path, before, after = daemon.log_path.with_name("ged.json"), old.issue("a"), new.issue("b")
    session = Session(old.connect(daemon, before))

    served.key.write_text("half a key")
    reload(daemon, f"the old settings stay: tls_key: {served.key}")
    path.write_text("{}")
    reload(daemon, "only a restart turns TLS off")
    path.write_text(json.dumps(config))
    reload(daemon, "only a restart turns mutual TLS off")
    assert old.connect(daemon, before).is_serving()

    new.daemon_flags()
    path.write_text(json.dumps(config | {"tls_client_ca": str(new.cert), "operators": "cert:b"}))
    reload(daemon, "reloaded")
    assert new.connect(daemon, after).stats().is_operator
    with refused("UNAVAILABLE"):
        new.connect(daemon, before).stats()
    with refused("UNAVAILABLE"):
        session.upload(b"the old authority's connection has ended")
    assert "no certificate from an authority in tls_client_ca" in daemon.log


def is_open(connection):
    """Reads what the daemon has sent, to see whether its end follows."""
    connection.settimeout(0.2)
    try:
        while connection.recv(4096):
            pass
    except TimeoutError:
        return True
    except OSError:
        pass
    return False


def open_connection(daemon, authority, pair=None, ciphers=None):
    context = ssl.create_default_context(cafile=authority.cert)
    if pair:
        context.load_cert_chain(*pair)
    if ciphers:
        context.maximum_version = ssl.TLSVersion.TLSv1_2
        context.set_ciphers(ciphers)
    host, port = tcp_address(daemon).split(":")
    connection = context.wrap_socket(socket.create_connection((host, port)), server_hostname=host)
    assert connection.recv(1), "the daemon's first frame"
    return connection


def test_a_reload_ends_only_the_connections_that_it_would_refuse(start_daemon, tmp_path):
    first, second = Authority(tmp_path, "first"), Authority(tmp_path, "second")
    daemon = start_daemon("--listen=127.0.0.1:0", config={})
    served, trusted = first.issue("daemon", "IP:127.0.0.1"), tmp_path / "trusted.pem"
    config = {"tls_cert": str(served.cert), "tls_key": str(served.key)}

    def configure(*authorities):
        trusted.write_text("".join(each.cert.read_text() for each in authorities))
        more = {"tls_client_ca": str(trusted)} if authorities else {}
        daemon.log_path.with_name("ged.json").write_text(json.dumps(config | more))
        reload(daemon, "reloaded")

    plain = Client(tcp_address(daemon))
    assert plain.is_serving()
    configure()
    with refused("UNAVAILABLE"):
        plain.stats()
    with open_connection(daemon, first) as nameless:
        configure()
        assert is_open(nameless)
        configure(first, second)
        wait_until(lambda: not is_open(nameless), "the end of a connection without a certificate")
    with (
        open_connection(daemon, first, first.issue("a")) as replaced,
        open_connection(daemon, first, second.issue("b")) as kept,
    ):
        renewal = ("-key", second.key, "-subj", "/CN=second", "-out", second.cert)
        openssl("req", "-x509", *renewal)
        configure(second)
        wait_until(lambda: not is_open(replaced), "the end of the replaced authority's connection")
        assert is_open(kept)


def test_a_connection_ends_with_its_certificate(mutual, authority, alice):
    end = time.time() + 5
    with (
        open_connection(mutual, authority, authority.issue_until("brief", end)) as brief,
        open_connection(mutual, authority, alice) as lasting,
    ):
        wait_until(lambda: not is_open(brief), "the certificate to expire")
        assert time.time() >= int(end)
        assert is_open(lasting)
    wait_until(lambda: "connection: its certificate has expired" in mutual.log, "a warning")


def test_every_cipher_has_forward_secrecy(start_daemon, tmp_path):
    authority = Authority(tmp_path)
    flags = authority.daemon_flags(mutual=False)
    authority.issue("daemon", "IP:127.0.0.1", key=("-newkey", "rsa:2048", "-nodes"))
    daemon = start_daemon(*flags)
    open_connection(daemon, authority, ciphers="ECDHE-RSA-AES128-GCM-SHA256").close()
    with pytest.raises(ssl.SSLError, match="HANDSHAKE_FAILURE"):
        open_connection(daemon, authority, ciphers="ALL:!ECDHE")


def test_a_silent_peer_holds_up_neither_callers_nor_the_stop(start_daemon, tmp_path):
    authority = Authority(tmp_path)
    daemon = start_daemon(*authority.daemon_flags(mutual=False))
    host, port = tcp_address(daemon).split(":")
    with socket.create_connection((host, port)), socket.create_connection((host, port)) as halting:
        halting.send(b"\x16\x03\x01")
        assert authority.connect(daemon).is_serving()
        daemon.stop()


RANK = """
import torch, ged, ged.torch
model, x = torch.nn.Linear(4, 1), torch.randn(3, 4)
torch.testing.assert_close(torch.compile(model, backend="ged")(x), model(x))
with ged.connect() as client, client.session() as session:
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    ged.torch.Trainer(session, model, lambda model, x: model(x).mean(), optimizer, x).run([x])
    print(session.group.size, *{each.owner for each in client.sessions()}, flush=True)
"""


@pytest.mark.unsanitized
@pytest.mark.usefixtures("namespaces")
def test_torchrun_and_torch_compile_take_the_variables(authority, alice, tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "rank.py").write_text(RANK)
    served = authority.issue("isolated", "IP:127.0.0.1")
    daemon = [BIN / "ged", "--listen=127.0.0.1:50051", "--tls-client-ca", authority.cert]
    daemon += ["--tls-cert", served.cert, "--tls-key", served.key]
    script = '"$@" --parent $$ & exec $0 -m torch.distributed.run --nproc-per-node 2 rank.py'
    env = os.environ | as_variables(settings(authority, alice)) | {"GED_SERVER": "127.0.0.1:50051"}
    env["PYTHONPATH"] = str(Path(ged.__file__).parents[1])
    command = [*ISOLATED, "sh", "-c", script, sys.executable, *daemon]
    said = subprocess.check_output(command, cwd=tmp_path, env=env, text=True, timeout=600)
    assert said.count("cert:alice") == 2
