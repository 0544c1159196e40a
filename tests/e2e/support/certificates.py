"""Authorities and certificates that the tests make for themselves, with the openssl program."""

import os
import re
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import grpc

from api import Client

# Gives the tests a second identity: over TCP, their user is then anonymous.
ANONYMOUS = f"--anonymous-users=uid:{os.geteuid()}"
_NEW_KEY = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes")


def openssl(*arguments, **options):
    command = ["openssl", *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, **options).stdout


def tcp_address(daemon):
    return re.search(r"listening on (127\.0\.0\.1:\d+)", daemon.log)[1]


class Pair(NamedTuple):
    cert: Path
    key: Path


class Authority:
    def __init__(self, folder, name="ca"):
        self.folder, self.cert, self.key = folder, folder / f"{name}.pem", folder / f"{name}.key"
        subject = ("-subj", f"/CN={name}")
        openssl("req", "-x509", *_NEW_KEY, *subject, "-keyout", self.key, "-out", self.cert)

    def issue(self, name, alternatives=None, subject=None, days=1, key=_NEW_KEY):
        pair = Pair(self.folder / f"{name}.pem", self.folder / f"{name}.key")
        extension = ("-addext", f"subjectAltName={alternatives}") if alternatives else ()
        subject = ("-utf8", "-subj", subject or f"/CN={name}")
        request = openssl("req", "-new", *key, *subject, *extension, "-keyout", pair.key)
        signer = ("-CA", self.cert, "-CAkey", self.key, "-copy_extensions", "copy")
        openssl("x509", "-req", *signer, "-days", days, "-out", pair.cert, input=request)
        return pair

    def issue_until(self, name, unix_seconds):
        """Only `openssl ca` takes a time that is finer than a day."""
        pair = Pair(self.folder / f"{name}.pem", self.folder / f"{name}.key")
        request, config = self.folder / f"{name}.csr", self.folder / "ca.cnf"
        openssl("req", "-new", *_NEW_KEY, f"-subj=/CN={name}", "-keyout", pair.key, "-out", request)
        (self.folder / "index").write_text("")
        config.write_text("[own]\ndatabase=index\nserial=serial\n[any]\nCN=supplied\n")
        end = time.strftime("%Y%m%d%H%M%SZ", time.gmtime(unix_seconds))
        options = ("-config", config, "-name=own", "-policy=any", "-md=sha256", "-rand_serial")
        files = ("-cert", self.cert, "-keyfile", self.key, "-in", request, "-out", pair.cert)
        openssl("ca", "-batch", *options, *files, "-outdir=.", "-enddate", end, cwd=self.folder)
        return pair

    def daemon_flags(self, mutual=True):
        cert, key = self.issue("daemon", "IP:127.0.0.1,DNS:ged.test")
        flags = ["--listen", "127.0.0.1:0", "--tls-cert", cert, "--tls-key", key]
        return [*flags, "--tls-client-ca", self.cert] if mutual else flags

    def connect(self, daemon, pair=None):
        own = (pair.key.read_bytes(), pair.cert.read_bytes()) if pair else ()
        credentials = grpc.ssl_channel_credentials(self.cert.read_bytes(), *own)
        return Client(tcp_address(daemon), credentials)
