"""A scripted upstream: a thread for each connection calls a handler for each request."""

import contextlib
import socket
import ssl
import threading

from .http2 import CONNECTION_WINDOW
from .http2_upstream import Http2Session
from .request import Request
from .waiting import PATIENCE, wait_until
from .wire import Closed, Wire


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

    def __call__(self, request):
        if self.opened.wait(3 * PATIENCE):
            self.handler(request)


class Upstream:
    """`handler` may be replaced at any time. An exception in it fails the test. It speaks HTTP/2
    to a client that does, with `max_streams` on a connection; with None, it answers 400. That
    connection's window is opened once, by `extra_window`."""

    def __init__(self, handler=ok, *, host="127.0.0.1", port=0, unix=None, tls=None,
                 read_body=True, max_streams=100, extra_window=CONNECTION_WINDOW, client_ca=None):
        self.max_streams, self.extra_window = max_streams, extra_window
        self.handler = handler
        self.read_body = read_body
        self.requests = []
        self.connections = 0
        self.errors = []
        self._tls = tls and tls.server_context()
        if client_ca:
            self._tls.verify_mode = ssl.CERT_REQUIRED
            self._tls.load_verify_locations(client_ca)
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

    @contextlib.contextmanager
    def _noting_errors(self):
        try:
            yield
        except (Closed, OSError):
            pass
        except Exception as error:
            self.errors.append(error)

    def _serve(self, wire, connection):
        with self._noting_errors():
            while (request := self._receive(wire, connection)).method != "PRI":
                if not self._handle(request):
                    break
                while request.read():
                    pass
            else:
                self._serve_http2(request)
        self._wires.discard(wire)
        wire.close()

    def _serve_http2(self, preface):
        def handle(request):
            with self._noting_errors():
                self._handle(request)

        if self.max_streams is None:
            preface.respond(400)
        else:
            Http2Session(preface.wire, preface.connection, self.max_streams,
                         self.extra_window).serve(preface.head, handle)

    @staticmethod
    def _receive(wire, connection):
        wire.sock.settimeout(None)  # an idle connection is no failure
        request = Request(wire, connection)
        wire.sock.settimeout(PATIENCE)
        return request

    def _handle(self, request):
        """Returns False if its body was cut short, which no handler sees."""
        if self.read_body:
            request.read_body()
        self.requests.append(request)
        if request.whole is False:
            return False
        self.handler(request)
        return True
