"""The package's exceptions, and the translation of a failed gRPC call into one.

There is a subclass of `Error` for each status code that the daemon gives, with the daemon's own
message. So callers catch failures by kind, and never see grpcio's types.
"""

import grpc


class Error(Exception):
    """The base of this package's exceptions. `code` is the name of the gRPC status."""

    code = "UNKNOWN"


class AbortedError(Error):
    """The graph was removed, or its session closed, during the call."""

    code = "ABORTED"


class AlreadyExistsError(Error):
    """A name or a weight already has other content."""

    code = "ALREADY_EXISTS"


class CancelledError(Error):
    """The call was cancelled."""

    code = "CANCELLED"


class DataLossError(Error):
    """Something that the daemon had stored is damaged, and must be sent again."""

    code = "DATA_LOSS"


class DeadlineExceededError(Error):
    """A run has reached its timeout, and was cancelled."""

    code = "DEADLINE_EXCEEDED"


class FailedPreconditionError(Error):
    """Something must be done first, such as writing a variable."""

    code = "FAILED_PRECONDITION"


class InvalidArgumentError(Error, ValueError):
    """A graph, an option or a tensor is wrong."""

    code = "INVALID_ARGUMENT"


class NotFoundError(Error, LookupError):
    """There is no such session, graph, variable or file."""

    code = "NOT_FOUND"


class OutOfRangeError(Error):
    """A step met an index or a label outside its range."""

    code = "OUT_OF_RANGE"


class PermissionDeniedError(Error):
    """The caller is not the session's owner."""

    code = "PERMISSION_DENIED"


class ResourceExhaustedError(Error):
    """Memory or another limit does not suffice."""

    code = "RESOURCE_EXHAUSTED"


class RolledBackError(FailedPreconditionError):
    """The daemon has lost steps in a crash. `accept_rollback` goes on from what it has."""


class UnavailableError(Error):
    """The daemon cannot be reached, or is shutting down."""

    code = "UNAVAILABLE"


class HandshakeError(UnavailableError):
    """TLS has failed, for a reason that trying again will not mend."""


class UnimplementedError(Error):
    """The daemon does not have an operator, a type or an option."""

    code = "UNIMPLEMENTED"


class BuildWarning(UserWarning):
    """A plan does something that its user may not expect."""


TIMED_OUT = "the run did not end within its timeout, and was cancelled"

_BY_CODE = {kind.code: kind for kind in Error.__subclasses__()}
# gRPC's own words when it cancels a call, or closes a connection, for want of buffers.
_BUFFERS_FULL = {ResourceExhaustedError.code: "RST_STREAM", UnavailableError.code: "Buffers full"}


def translate(failure: grpc.RpcError, address: str) -> Error:
    code, message = failure.code().name, failure.details() or "the call failed"
    if code == UnavailableError.code:
        message = f"the daemon at {address} is unavailable: {message}"
    if code == DeadlineExceededError.code:
        message = TIMED_OUT
    if code in _BUFFERS_FULL and _BUFFERS_FULL[code] in message:
        message = f"requests have filled the daemon's max_buffer_bytes: {message}"
    if code == RolledBackError.code and message.startswith("the variables were rolled back"):
        return RolledBackError(message)
    error = _BY_CODE.get(code, Error)(message)
    error.code = code
    return error
