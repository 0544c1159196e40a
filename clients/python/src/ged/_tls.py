"""TLS settings for connections over TCP, and explanations of failed handshakes.

`Tls` takes its files from the keywords of `connect` or from the GED_TLS variables, and gives gRPC's
credentials. gRPC does not say why a handshake failed, so `diagnose` repeats it with Python's `ssl`
module, to name the certificate or the setting at fault.
"""

import os
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import grpc

from ged._errors import HandshakeError, InvalidArgumentError

PathName = str | os.PathLike[str]

_PROBE_SECONDS = 5
_BOOLEANS = {"": False, "0": False, "false": False, "1": True, "true": True}
# OpenSSL's verdicts on a certificate.
_OUT_OF_DATE = (9, 10)
_FOR_ANOTHER_HOST = (62, 64)
# What grpcio's own TLS library says of a key that OpenSSL takes, such as one of Ed25519.
_NO_COMMON_KIND_OF_KEY = ("NO_COMMON_SIGNATURE_ALGORITHMS", "ALERT_HANDSHAKE_FAILURE")


def _wanted_by_environment() -> bool:
    text = os.environ.get("GED_TLS", "")
    if text.lower() not in _BOOLEANS:
        raise InvalidArgumentError(f'GED_TLS: "{text}" is neither true nor false')
    return _BOOLEANS[text.lower()]


def _read(setting: str, path: str | None) -> bytes | None:
    try:
        return Path(path).read_bytes().removeprefix(b"\xef\xbb\xbf") if path else None
    except OSError as failure:
        raise InvalidArgumentError(f"{setting}: {path}: {failure.strerror}") from None


@dataclass(frozen=True)
class Tls:
    """The paths of PEM files, and the name that the daemon's certificate must have."""

    ca: str | None = None
    cert: str | None = None
    key: str | None = None
    server_name: str | None = None

    @classmethod
    def choose(cls, wanted: bool | None, **given: PathName | None) -> Self | None:
        """The environment fills in what was not given, unless `wanted` is False. None is no TLS."""
        environment = {} if wanted is False else os.environ
        settings = {
            name: os.fspath(value) if value else environment.get(f"GED_TLS_{name.upper()}") or None
            for name, value in given.items()
        }
        if wanted is None:
            wanted = _wanted_by_environment()
        return cls(**settings) if wanted or any(settings.values()) else None

    def credentials(self) -> grpc.ChannelCredentials:
        texts = _read("tls_ca", self.ca), _read("tls_key", self.key), _read("tls_cert", self.cert)
        context = self.context()
        if not self.ca:  # grpcio would trust a list of its own.
            system = map(ssl.DER_cert_to_PEM_cert, context.get_ca_certs(binary_form=True))
            texts = "".join(system).encode() or None, *texts[1:]
        return grpc.ssl_channel_credentials(*texts)

    def context(self) -> ssl.SSLContext:
        """Also names the file that is at fault, as gRPC would not."""
        if bool(self.cert) != bool(self.key):
            raise InvalidArgumentError("tls_cert and tls_key need each other")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.set_alpn_protocols(["h2"])
        try:
            context.load_verify_locations(self.ca) if self.ca else context.load_default_certs()
        except OSError:
            raise InvalidArgumentError(
                f"tls_ca: {self.ca} holds no usable certificate in PEM form"
            ) from None
        if self.cert:
            self._load_own(context, self.cert)
        return context

    def _load_own(self, context: ssl.SSLContext, cert: str) -> None:
        def refuse_passphrase() -> str:
            raise InvalidArgumentError(
                f"tls_key: {self.key} is encrypted, and ged takes no passphrase"
            )

        try:
            context.load_cert_chain(cert, self.key, refuse_passphrase)
        except OSError:
            raise InvalidArgumentError(
                f"tls_cert and tls_key: {cert} and {self.key} are not a certificate and its "
                "matching key in PEM form"
            ) from None


def _explain(failure: ssl.SSLError, tls: Tls, name: str) -> str | None:
    if isinstance(failure, ssl.SSLCertVerificationError):
        if failure.verify_code in _FOR_ANOTHER_HOST:
            return f"its certificate is not for {name}: use a name that it has, or tls_server_name"
        if failure.verify_code in _OUT_OF_DATE:
            return f"its {failure.verify_message}"
        return (
            f"its certificate is not trusted ({failure.verify_message}): "
            "give its authority as tls_ca or GED_TLS_CA"
        )
    if failure.reason == "WRONG_VERSION_NUMBER":
        return "it does not speak TLS: drop the tls keywords and the GED_TLS variables"
    if "ALERT" not in (failure.reason or ""):
        return None
    if not tls.cert:
        return (
            "it needs a client certificate: give tls_cert and tls_key, "
            "or GED_TLS_CERT and GED_TLS_KEY"
        )
    reason = failure.reason.lower().replace("_", " ")
    return f"it refuses the certificate in {tls.cert} ({reason}); its log says more"


def _probe(address: str, tls: Tls | None) -> str | None:
    speaks_tls = (
        "it speaks TLS: give its certificate's authority as tls_ca or GED_TLS_CA, "
        "or tls=True for the system's authorities"
    )
    host, _, port = address.rpartition(":")
    host = host.strip("[]")
    name = tls and tls.server_name or host
    try:
        with (
            socket.create_connection((host, int(port)), _PROBE_SECONDS) as plain,
            (tls or Tls()).context().wrap_socket(plain, server_hostname=name) as secured,
        ):
            # With TLS 1.3, a client's certificate is refused only after its handshake.
            if tls:
                secured.recv(1)
    except ssl.SSLError as failure:
        if tls:
            return _explain(failure, tls, name)
        return speaks_tls if isinstance(failure, ssl.SSLCertVerificationError) else None
    except (OSError, UnicodeError):
        return None
    return None if tls else speaks_tls


def diagnose(failure: grpc.RpcError, address: str, tls: Tls | None) -> HandshakeError | None:
    """gRPC does not say why a handshake has failed, so this tries one itself."""
    details = failure.details() or ""
    if address.startswith("unix:") or not details.startswith("failed to connect"):
        return None
    reason = _probe(address, tls)
    if not reason and any(word in details for word in _NO_COMMON_KIND_OF_KEY):
        reason = "grpcio takes only RSA, P-256 and P-384 keys, the daemon's and the client's"
    message = f"the TLS handshake with the daemon at {address} failed: {reason}"
    return HandshakeError(message) if reason else None
