"""HTTP/1 on a bare socket, for either side. It sends exactly what it is given."""

import contextlib
import json
import select
import socket
import ssl
import struct
from dataclasses import dataclass, field

from .waiting import PATIENCE

PEER_GONE = (ConnectionError, ssl.SSLError)


class Closed(Exception):
    """The peer closed or reset before the awaited bytes came."""


def to_bytes(data):
    return data.encode() if isinstance(data, str) else data


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(to_bytes(data)), to_bytes(data))


def last_chunk(trailers=()):
    return Headers(trailers).encode("0")


class Headers(list):
    """(name, value) pairs of Latin-1 text in wire order, looked up in any case."""

    def __init__(self, fields=()):
        pairs = fields.items() if isinstance(fields, dict) else fields
        super().__init__((name, str(value)) for name, value in pairs)

    def all(self, name):
        return [value for key, value in self if key.lower() == name.lower()]

    def get(self, name, default=None):
        """The field's value; it is a mistake to ask this of a repeated field."""
        values = self.all(name)
        assert len(values) <= 1, f"{name} is repeated: {values}"
        return values[0] if values else default

    def names(self):
        return [name.lower() for name, _ in self]

    def __getitem__(self, name):
        if not isinstance(name, str):
            return super().__getitem__(name)
        assert name in self, f"no {name} in {self}"
        return self.get(name)

    def __contains__(self, name):
        return bool(self.all(name)) if isinstance(name, str) else super().__contains__(name)

    @property
    def chunked(self):
        return "chunked" in ",".join(self.all("Transfer-Encoding")).lower()

    @property
    def framed(self):
        return "Content-Length" in self or "Transfer-Encoding" in self

    def encode(self, start_line):
        lines = [start_line, *(f"{name}: {value}" for name, value in self), "", ""]
        return "\r\n".join(lines).encode("latin-1")


@dataclass
class Response:
    status: int
    headers: Headers
    status_line: str = ""
    interim: list = field(default_factory=list)  # the 1xx Responses before this one
    trailers: Headers = field(default_factory=Headers)
    body: bytes = field(default=b"", repr=False)
    whole: bool = None  # None until the body has ended; False if it was cut short

    @property
    def text(self):
        return self.body.decode()

    def json(self):
        return json.loads(self.body)

    @property
    def reason(self):
        """The reason of one of linkd's own errors, or None for any other response."""
        if self.headers.get("Content-Type", "").startswith("application/problem+json"):
            return self.json().get("reason")
        return None


class Wire:
    def __init__(self, sock):
        self.sock = sock
        self.buffer = bytearray()
        self.broken = False  # input ended with a reset, or without TLS's close_notify
        sock.settimeout(PATIENCE)
        if sock.family != socket.AF_UNIX:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    @classmethod
    def connect(cls, address, tls=None, server_name="localhost", source=None):
        """`address` is spelled as in `listen`, `tls` is an SSLContext and `source` a local IP."""
        if address.startswith("unix:"):
            sock = socket.socket(socket.AF_UNIX)
            sock.connect(address.removeprefix("unix:"))
        else:
            host, _, port = address.rpartition(":")
            sock = socket.create_connection(
                (host.strip("[]"), int(port)), PATIENCE, source and (source, 0))
        if tls:
            sock = tls.wrap_socket(sock, server_hostname=server_name, suppress_ragged_eofs=False)
        return cls(sock)

    def send(self, data):
        """Returns False if the peer has gone, whose answer may still be there to read."""
        try:
            self.sock.sendall(to_bytes(data))
        except PEER_GONE:
            return False
        return True

    def read(self, limit=1 << 16):
        """The next bytes to arrive, or b"" at the end of input."""
        if not self.buffer:
            self._fill()
        data = bytes(self.buffer[:limit])
        del self.buffer[:limit]
        return data

    def read_exactly(self, count):
        while len(self.buffer) < count:
            if not self._fill():
                raise Closed(f"got {len(self.buffer)} of {count} bytes")
        return self.read(count) if count else b""

    def read_until(self, marker):
        """Everything up to and including the marker."""
        while marker not in self.buffer:
            if not self._fill():
                raise Closed(f"no {marker} in {bytes(self.buffer[:200])}")
        return self.read(self.buffer.index(marker) + len(marker))

    def read_to_end(self):
        return b"".join(iter(self.read, b""))

    def wait_closed(self):
        """Waits for the peer to close, having sent nothing more."""
        data = self.read()
        assert not data, f"expected a close, and got {data[:200]}"

    def is_quiet(self):
        """Whether the peer has neither sent anything that is still unread nor closed."""
        return not self.buffer and not select.select([self.sock], [], [], 0)[0]

    def read_head(self):
        """Returns the start line, the Headers and the head's bytes."""
        head = self.read_until(b"\r\n\r\n")
        start_line, *lines = head.decode("latin-1").split("\r\n")[:-2]
        fields = (line.split(":", 1) for line in lines)
        return start_line, Headers((name, value.strip(" \t")) for name, value in fields), head

    def body_pieces(self, headers, trailers, until_close):
        """Yields a body as it arrives, and adds to `trailers`. Raises Closed if it is cut short."""
        if headers.chunked:
            while size := int(self.read_until(b"\r\n").split(b";")[0], 16):
                yield from self._sized_pieces(size)
                assert self.read_exactly(2) == b"\r\n"
            while line := self.read_until(b"\r\n").decode("latin-1").strip():
                trailers.append(tuple(line.split(": ", 1)))
        elif "Content-Length" in headers:
            yield from self._sized_pieces(int(headers["Content-Length"]))
        elif until_close:
            yield from iter(self.read, b"")
            if self.broken:
                raise Closed("the connection broke")

    def next_head(self):
        """The next response head, even a 1xx."""
        line, headers, _ = self.read_head()
        assert line.startswith("HTTP/1."), f"not a status line: {line!r}"
        return Response(int(line.split(" ")[1]), headers, line)

    def final_head(self):
        interim = []
        while (response := self.next_head()).status < 200 and response.status != 101:
            interim.append(response)
        response.interim = interim
        return response

    def response_pieces(self, response, method):
        """Yields the response's body, and then sets its `whole`."""
        try:
            if method != "HEAD" and response.status not in (101, 204, 304):
                yield from self.body_pieces(response.headers, response.trailers, until_close=True)
            response.whole = True
        except Closed:
            response.whole = False

    def response(self, method="GET"):
        response = self.final_head()
        response.body = b"".join(self.response_pieces(response, method))
        return response

    def half_close(self):
        socket.socket.shutdown(self.sock, socket.SHUT_WR)  # SSLSocket's would drop its session

    def reset(self):
        self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.sock.close()

    def close(self):
        self.sock.close()

    def interrupt(self):
        """Ends the connection and wakes any thread that is blocked on it."""
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self.sock, socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _fill(self):
        try:
            data = self.sock.recv(1 << 16)
        except PEER_GONE:
            self.broken = True
            return False
        self.buffer += data
        return bool(data)

    def _sized_pieces(self, left):
        while left:
            if not (piece := self.read(left)):
                raise Closed(f"{left} bytes short")
            left -= len(piece)
            yield piece
