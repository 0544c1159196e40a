"""HTTP/2 by hand, for a client that must do what no gRPC library would."""

import struct

DATA, HEADERS, SETTINGS, PING, GOAWAY, WINDOW_UPDATE = 0, 1, 4, 6, 7, 8
END_STREAM = ACK = 1
END_HEADERS = INITIAL_WINDOW_SIZE = 4


def frame(kind, flags=0, stream=0, body=b""):
    return len(body).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + body


# It opens HTTP/2's windows wide, so that only TCP holds the daemon back.
PREFACE = (
    b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
    + frame(SETTINGS, body=struct.pack(">HI", INITIAL_WINDOW_SIZE, 1 << 30))
    + frame(WINDOW_UPDATE, body=struct.pack(">I", 1 << 30))
)


def one_call(method, request=b""):
    """The bytes of a connection that makes one call."""
    fields = {":method": "POST", ":scheme": "http", ":path": f"/ged.v1.GraphEngine/{method}"}
    fields |= {":authority": "ged", "te": "trailers", "content-type": "application/grpc"}
    block = "".join(f"\0{len(k):c}{k}{len(v):c}{v}" for k, v in fields.items()).encode()
    message = len(request).to_bytes(5) + request
    return PREFACE + frame(HEADERS, END_HEADERS, 1, block) + frame(DATA, END_STREAM, 1, message)


def frames(connection):
    """Yields the type, flags and body of each frame, until the connection ends."""
    with connection.makefile("rb") as stream:
        while header := stream.read(9):
            yield header[3], header[4], stream.read(int.from_bytes(header[:3]))
