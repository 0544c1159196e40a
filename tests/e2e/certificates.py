"""Authorities and certificates that the tests make for themselves, with the openssl program."""

import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import grpc

from api import Client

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

    def daemon_flags(self, mutual=True):
        cert, key = self.issue("daemon", "IP:127.0.0.1,DNS:ged.test")
        flags = ["--listen", "127.0.0.1:0", "--tls-cert", cert, "--tls-key", key]
        return [*flags, "--tls-client-ca", self.cert] if mutual else flags

    def connect(self, daemon, pair=None):
        own = (pair.key.read_bytes(), pair.cert.read_bytes()) if pair else ()
        credentials = grpc.ssl_channel_credentials(self.cert.read_bytes(), *own)
        return Client(tcp_address(daemon), credentials)
