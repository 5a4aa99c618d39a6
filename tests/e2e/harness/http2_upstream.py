"""The upstream's side of HTTP/2. A thread reads the connection, and each request gets another.

A stream's window reopens only as its request is read."""

import select
import threading
from collections import deque

import h2.config
import h2.connection
import h2.events
import h2.settings
import hyperframe.frame

from .http2 import bytes_of, text_of
from .request import Request
from .waiting import PATIENCE
from .wire import Headers, to_bytes

INTERNAL_ERROR = 2
HTTP1_ONLY = ("connection", "keep-alive", "transfer-encoding", "upgrade")


class Http2Request(Request):
    """Its `:authority` is among its headers, as Host."""

    def __init__(self, session, stream_id, fields):
        self.session, self.stream_id = session, stream_id
        self.method, self.target, self.version = fields[":method"], fields[":path"], "HTTP/2"
        self.scheme = fields[":scheme"]
        self.headers = Headers([("host", fields[":authority"]),
                                *(field for field in fields if not field[0].startswith(":"))])
        self.begin(session.wire, session.number)
        self.data = deque()
        self.ended = False
        self.reset_code = None

    @property
    def gone(self):
        return self.reset_code is not None or self.session.closed

    def read(self):
        self.session.wait(lambda: self.data or self.ended or self.gone)
        if not self.data:
            self.whole = self.ended
            return b""
        piece = self.data.popleft()
        self._act(lambda h2: self.ended or h2.increment_flow_control_window(
            len(piece), self.stream_id))
        return piece

    def respond(self, status=200, body=b"", headers=(), trailers=()):
        headers, body = Headers(headers), to_bytes(body)
        if status not in (204, 304) and not headers.framed:
            headers.append(("Content-Length", str(len(body))))
        if self.method == "HEAD" or not (body or trailers):
            self.start(status, headers, last=True)
        elif self.start(status, headers) and self.write(body):
            self.end(trailers)
        self.answered.set()

    def start(self, status=200, headers=(), last=False):
        fields = bytes_of([(":status", status), *(field for field in Headers(headers)
                                                  if field[0].lower() not in HTTP1_ONLY)])
        return self._act(lambda h2: h2.send_headers(self.stream_id, fields, end_stream=last))

    def write(self, data):
        h2, rest = self.session.h2, memoryview(to_bytes(data))
        while rest:
            with self.session.changed:
                self.session.wait(lambda: self.gone or h2.local_flow_control_window(self.stream_id))
                if self.gone:
                    return False
                size = min(h2.local_flow_control_window(self.stream_id), h2.max_outbound_frame_size)
                self._act(lambda _: h2.send_data(self.stream_id, bytes(rest[:size])))
            rest = rest[size:]
        return not self.gone

    def end(self, trailers=()):
        self._act(lambda h2: h2.send_headers(self.stream_id, bytes_of(trailers), end_stream=True)
                  if trailers else h2.end_stream(self.stream_id))
        self.answered.set()

    def widen_window(self, size):
        self._act(lambda h2: h2.increment_flow_control_window(size, self.stream_id))

    def wait_closed(self):
        self.session.wait(lambda: self.gone)

    def reset(self, code=INTERNAL_ERROR):
        """Resets the stream alone."""
        self._act(lambda h2: h2.reset_stream(self.stream_id, code))
        self.reset_code = code
        self.answered.set()

    def go_away(self, last_stream_id):
        """Past h2, which would then refuse to finish the streams under way."""
        with self.session.changed:
            self.wire.send(hyperframe.frame.GoAwayFrame(last_stream_id=last_stream_id).serialize())

    def take(self, event):
        if isinstance(event, h2.events.DataReceived) and event.data:
            self.data.append(event.data)
        elif isinstance(event, h2.events.TrailersReceived):
            self.trailers = text_of(event.headers)
        elif isinstance(event, h2.events.StreamEnded):
            self.ended = True
        elif isinstance(event, h2.events.StreamReset):
            self.reset_code = event.error_code

    def _act(self, action):
        with self.session.changed:
            if self.gone:
                return False
            action(self.session.h2)
            return self.wire.send(self.session.h2.data_to_send())


class Http2Session:
    def __init__(self, wire, number, max_streams, extra_window):
        self.wire, self.number = wire, number
        self.changed = threading.Condition()  # its lock guards the wire and `h2`
        self.closed = False
        self.requests = {}
        self.h2 = h2.connection.H2Connection(h2.config.H2Configuration(
            client_side=False, validate_outbound_headers=False, normalize_outbound_headers=False,
            normalize_inbound_headers=False))
        self.h2.local_settings = h2.settings.Settings(
            client=False, initial_values={h2.settings.SettingCodes.MAX_CONCURRENT_STREAMS:
                                          max_streams})
        self.h2.initiate_connection()
        if extra_window:
            self.h2.increment_flow_control_window(extra_window)

    def wait(self, condition):
        with self.changed:
            if not self.changed.wait_for(condition, PATIENCE):
                raise TimeoutError("linkd neither moved nor closed the stream")

    def serve(self, preface, handle):
        """Calls handle(request) on a new thread for each request, until the connection ends."""
        try:
            self._take(preface, handle)
            while self._await_input():
                with self.changed:
                    if not (data := self.wire.read()):
                        break
                    self._take(data, handle)
        finally:
            with self.changed:
                self.closed = True
                self.changed.notify_all()

    def _await_input(self):
        waiting = select.poll()
        waiting.register(self.wire.sock, select.POLLIN)
        return self.wire.buffer or waiting.poll()

    def _take(self, data, handle):
        with self.changed:
            for event in self.h2.receive_data(data):
                if isinstance(event, h2.events.RequestReceived):
                    request = Http2Request(self, event.stream_id, text_of(event.headers))
                    self.requests[event.stream_id] = request
                    threading.Thread(target=handle, args=(request,), daemon=True).start()
                elif request := self.requests.get(getattr(event, "stream_id", None)):
                    request.take(event)
            self.wire.send(self.h2.data_to_send())
            self.changed.notify_all()
