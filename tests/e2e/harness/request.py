"""A request at a scripted upstream, in HTTP/1.1."""

import http.client
import threading

from .wire import Closed, Headers, chunk, last_chunk, to_bytes


class Request:
    """A request as it arrived, and the means to answer it, from any thread."""

    def __init__(self, wire, connection):
        line, self.headers, self.head = wire.read_head()
        self.method, self.target, self.version = line.split(" ")
        self.begin(wire, connection)
        self._pieces = wire.body_pieces(self.headers, self.trailers, until_close=False)
        self._chunked = False

    def begin(self, wire, connection):
        self.path = self.target.partition("?")[0]
        self.wire = wire
        self.connection = connection  # which of the upstream's connections, from 1
        self.body = b""
        self.trailers = Headers()
        self.whole = None  # None until the body has been read; False if it was cut short
        self.answered = threading.Event()

    def __repr__(self):
        return f"<{self.method} {self.target} {self.headers}>"

    def read(self):
        """With read_body=False: the next piece of the body, or b"" once it has ended."""
        if self.whole is None:
            try:
                return next(self._pieces)
            except StopIteration:
                self.whole = True
            except Closed:
                self.whole = False
        return b""

    def read_body(self):
        """Reads what is left of the body into `body`."""
        self.body += b"".join(iter(self.read, b""))
        return self.body

    def respond(self, status=200, body=b"", headers=()):
        """Sends a whole response in one write."""
        headers, body = Headers(headers), to_bytes(body)
        if status not in (204, 304) and not headers.framed:
            headers.append(("Content-Length", str(len(body))))
        self.send(self._head(status, headers) + (b"" if self.method == "HEAD" else body))
        self.answered.set()

    def start(self, status=200, headers=()):
        """Sends a head, for write() and end() to follow: chunked, unless it has a length."""
        headers = Headers(headers)
        if status >= 200 and not headers.framed:
            headers.append(("Transfer-Encoding", "chunked"))
        self._chunked = headers.chunked
        return self.send(self._head(status, headers))

    def write(self, data):
        return self.send(chunk(data) if self._chunked else data)

    def end(self, trailers=()):
        if self._chunked:
            self.send(last_chunk(trailers))
        self.answered.set()

    def send(self, data):
        """Sends bytes as they are. Returns False if linkd has gone."""
        return self.wire.send(data)

    def wait_closed(self):
        """Waits for linkd to give up on this request."""
        self.wire.read_to_end()

    def close(self):
        self.wire.interrupt()
        self.answered.set()

    def reset(self):
        self.wire.reset()
        self.answered.set()

    def break_off(self):
        """In HTTP/2, the connection's other streams go on."""
        return self.reset() if self.version == "HTTP/2" else self.close()

    @staticmethod
    def _head(status, headers):
        return headers.encode(f"HTTP/1.1 {status} {http.client.responses.get(status, 'Unknown')}")
