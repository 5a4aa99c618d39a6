"""What a client does in any protocol, and how it does so in HTTP/1.1."""

from abc import ABC, abstractmethod

from .wire import Closed, Headers, chunk, last_chunk, to_bytes


class Call(ABC):
    """One request, and its response as it arrives."""

    def __init__(self):
        self.received = bytearray()  # the response's body so far

    @abstractmethod
    def send(self, data):
        """Sends a piece of a streamed body, waiting for room. False if linkd takes no more."""

    @abstractmethod
    def finish(self, trailers=()):
        """Ends a streamed body."""

    @abstractmethod
    def next_interim(self):
        """Waits for a 1xx response."""

    @abstractmethod
    def head(self):
        """Waits for the final Response, without its body. Raises Closed if none comes."""

    @abstractmethod
    def next_piece(self):
        """As read(), but the piece isn't kept: for bodies too large to hold."""

    @abstractmethod
    def abort(self):
        """Walks away, with a TCP reset or RST_STREAM."""

    def read(self):
        """The next piece of the body, or b"" once it has ended, whole or cut."""
        piece = self.next_piece()
        self.received += piece
        return piece

    def read_until(self, marker):
        """Reads until the body so far holds the marker, and returns the body so far."""
        while to_bytes(marker) not in self.received:
            if not self.read():
                raise Closed(f"the body ended without {marker!r}: {bytes(self.received[-200:])}")
        return bytes(self.received)

    def response(self):
        """Reads to the end. The Response has all of the body, and says whether that is whole."""
        while self.read():
            pass
        response = self.head()
        response.body = bytes(self.received)
        return response


class Client(ABC):
    """One connection."""

    def __init__(self, wire, host):
        self.wire = wire
        self.host = host

    @abstractmethod
    def open_call(self, method, path, headers, has_body):
        """Sends a request's head."""

    def start(self, method, path, headers=(), body=None, stream=False):
        """Sends a request. With `stream`, its body follows through the Call's send and finish."""
        headers = Headers(headers)
        if "Host" not in headers:
            headers.insert(0, ("Host", self.host))
        if body is not None and not stream and not headers.framed:
            headers.append(("Content-Length", str(len(to_bytes(body)))))
        call = self.open_call(method, path, headers, stream or bool(body))
        if body and call.send(body) and not stream:
            call.finish()
        return call

    def request(self, method, path, headers=(), body=None):
        return self.start(method, path, headers, body).response()

    def get(self, path="/", headers=()):
        return self.request("GET", path, headers)

    def close(self):
        self.wire.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class Http1Call(Call):
    def __init__(self, wire, method, chunked):
        super().__init__()
        self.wire = wire
        self.method = method
        self.chunked = chunked
        self.final = None
        self.pieces = None

    def send(self, data):
        return self.wire.send(chunk(data) if self.chunked and data else data)

    def finish(self, trailers=()):
        if self.chunked:
            self.wire.send(last_chunk(trailers))

    def next_interim(self):
        response = self.wire.next_head()
        assert response.status < 200, f"expected a 1xx, and got {response}"
        return response

    def head(self):
        if not self.final:
            self.final = self.wire.final_head()
            self.pieces = self.wire.response_pieces(self.final, self.method)
        return self.final

    def next_piece(self):
        self.head()
        return next(self.pieces, b"")

    def abort(self):
        self.wire.reset()


class Http1Client(Client):
    def open_call(self, method, path, headers, has_body):
        if has_body and not headers.framed:
            headers.append(("Transfer-Encoding", "chunked"))
        self.wire.send(headers.encode(f"{method} {path} HTTP/1.1"))
        return Http1Call(self.wire, method, headers.chunked)
