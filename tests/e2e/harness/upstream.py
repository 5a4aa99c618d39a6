"""A scripted upstream: a thread for each connection calls a handler for each request."""

import contextlib
import http.client
import socket
import threading

from .waiting import PATIENCE, wait_until
from .wire import Closed, Headers, Wire, chunk, to_bytes


class Request:
    """A request as it arrived, and the means to answer it, from any thread."""

    def __init__(self, wire, connection):
        line, self.headers, self.head = wire.read_head()
        self.method, self.target, self.version = line.split(" ")
        self.path = self.target.partition("?")[0]
        self.wire = wire
        self.connection = connection  # which of the upstream's connections, from 1
        self.body = b""
        self.whole = None  # None until the body has been read; False if it was cut short
        self.answered = threading.Event()
        self._pieces = wire.body_pieces(self.headers, until_close=False)
        self._chunked = False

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

    def end(self):
        if self._chunked:
            self.send(chunk(b""))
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

    @staticmethod
    def _head(status, headers):
        return headers.encode(f"HTTP/1.1 {status} {http.client.responses.get(status, 'Unknown')}")


def ok(request):
    request.respond(200, "ok")


def echo(request):
    request.respond(200, request.read_body())


def hold(request):
    """Leaves the request for the test to answer, with respond, end, close or reset."""
    request.answered.wait()


def raw(data, close=True):
    """A handler that sends these bytes."""
    def handler(request):
        request.send(data)
        if close:
            request.close()
    return handler


class Gate:
    """A handler that holds every request until the gate is opened, and then passes it on."""

    def __init__(self, handler=ok):
        self.handler = handler
        self.opened = threading.Event()

    def open(self):
        self.opened.set()

    def shut(self):
        self.opened.clear()

    def __call__(self, request):
        if self.opened.wait(3 * PATIENCE):
            self.handler(request)


class Upstream:
    """`handler` may be replaced at any time. An exception in it fails the test."""

    def __init__(self, handler=ok, *, host="127.0.0.1", port=0, unix=None, tls=None,
                 read_body=True):
        self.handler = handler
        self.read_body = read_body
        self.requests = []
        self.connections = 0
        self.errors = []
        self._tls = tls and tls.server_context()
        self._wires = set()
        self._taken = 0
        self._stopped = False

        if unix:
            self._listener = socket.create_server(str(unix), family=socket.AF_UNIX, backlog=4096)
            self.address = self.url = f"unix:{unix}"
        else:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self._listener = socket.create_server((host, port), family=family, backlog=4096)
            self.port = self._listener.getsockname()[1]
            self.address = f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"
            self.url = f"{'https' if tls else 'http'}://{self.address}"
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def wait_for(self, count):
        """Waits until `count` requests have arrived in all, and returns them."""
        wait_until(lambda: len(self.requests) >= count,
                   lambda: f"{count} requests; the upstream has {len(self.requests)}")
        return self.requests[:count]

    def next_request(self):
        """Waits for the first request that this method hasn't yet returned."""
        self._taken += 1
        return self.wait_for(self._taken)[-1]

    @property
    def open_connections(self):
        return len(self._wires)

    def close_connections(self):
        for wire in self._wires.copy():
            wire.interrupt()

    def stop(self):
        """Dies: closes every connection, and refuses new ones."""
        if self._stopped:
            return
        self._stopped = True
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
        self.close_connections()
        for request in self.requests:
            request.answered.set()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                sock, _ = self._listener.accept()
                if self._tls:
                    sock = self._tls.wrap_socket(
                        sock, server_side=True, do_handshake_on_connect=False)
                wire = Wire(sock)
                self._wires.add(wire)
                self.connections += 1
                threading.Thread(
                    target=self._serve, args=(wire, self.connections), daemon=True).start()

    def _serve(self, wire, connection):
        try:
            while True:
                request = self._receive(wire, connection)
                if request.whole is False:
                    break
                self.handler(request)
                while request.read():
                    pass
        except (Closed, OSError):
            pass
        except Exception as error:
            self.errors.append(error)
        finally:
            self._wires.discard(wire)
            wire.close()

    def _receive(self, wire, connection):
        wire.sock.settimeout(None)  # an idle connection is no failure
        request = Request(wire, connection)
        wire.sock.settimeout(PATIENCE)
        if self.read_body:
            request.read_body()
        self.requests.append(request)
        return request
