"""The client in HTTP/2. A connection and its calls are for one thread at a time.

A stream's window reopens only as its Call is read, so an unread Call is a stalled reader."""

from collections import deque

import h2.config
import h2.connection
import h2.events

from .client import Call, Client
from .wire import Closed, Headers, Response, to_bytes

CANCEL = 8
CONNECTION_WINDOW = 1 << 30


def text_of(fields):
    return Headers((name.decode("latin-1"), value.decode("latin-1")) for name, value in fields)


def bytes_of(fields):
    return [(name.lower().encode(), value.encode("latin-1")) for name, value in Headers(fields)]


def response_from(fields):
    headers = text_of(fields)
    return Response(int(headers[":status"]), Headers(headers[1:]))


class Http2Call(Call):
    def __init__(self, client, stream_id):
        super().__init__()
        self.client = client
        self.stream_id = stream_id
        self.interim = deque()
        self.final = None
        self.data = deque()
        self.head_was_all = False
        self.ended = False  # END_STREAM has arrived
        self.reset_code = None

    @property
    def turned_away(self):
        """By a GOAWAY, after which nothing more need be said of it."""
        return bool(self.client.goaway) and self.stream_id > self.client.goaway.last_stream_id

    @property
    def gone(self):
        return self.reset_code is not None or self.client.closed or self.turned_away

    def send(self, data):
        h2_state, rest = self.client.h2, memoryview(to_bytes(data))
        while rest:
            self.client.pump(lambda: self.gone or self._window() > 0)
            if self.gone:
                return False
            size = min(self._window(), h2_state.max_outbound_frame_size)
            h2_state.send_data(self.stream_id, bytes(rest[:size]))
            self.client.flush()
            rest = rest[size:]
        return True

    def finish(self, trailers=()):
        if self.gone:
            return
        if trailers:
            self.client.h2.send_headers(self.stream_id, bytes_of(trailers), end_stream=True)
        else:
            self.client.h2.end_stream(self.stream_id)
        self.client.flush()

    def next_interim(self):
        self.client.pump(lambda: self.interim or self.final or self.gone)
        assert self.interim, f"expected a 1xx, and got {self.final}"
        return self.interim.popleft()

    def head(self):
        self.client.pump(lambda: self.final or self.gone)
        if not self.final:
            raise Closed(f"no response; the stream's error code is {self.reset_code!r}")
        return self.final

    def next_piece(self):
        self.head()
        self.client.pump(lambda: self.data or self.ended or self.gone)
        if not self.data:
            self.final.whole = self.ended
            return b""
        event = self.data.popleft()
        if not (self.ended or self.gone):
            self.client.h2.increment_flow_control_window(
                event.flow_controlled_length, self.stream_id)
            self.client.flush()
        return event.data

    def abort(self):
        self.reset_code = CANCEL
        self.client.h2.reset_stream(self.stream_id, CANCEL)
        self.client.flush()

    def take(self, event):
        if isinstance(event, h2.events.InformationalResponseReceived):
            self.interim.append(response_from(event.headers))
        elif isinstance(event, h2.events.ResponseReceived):
            self.final = response_from(event.headers)
            self.final.interim = list(self.interim)
            self.head_was_all = event.stream_ended is not None
        elif isinstance(event, h2.events.TrailersReceived):
            self.final.trailers = text_of(event.headers)
        elif isinstance(event, h2.events.DataReceived) and event.data:
            self.data.append(event)
        elif isinstance(event, h2.events.StreamEnded):
            self.ended = True
        elif isinstance(event, h2.events.StreamReset):
            self.reset_code = event.error_code

    def _window(self):
        return self.client.h2.local_flow_control_window(self.stream_id)


class Http2Client(Client):
    def __init__(self, wire, host, scheme):
        super().__init__(wire, host)
        self.scheme = scheme
        self.calls = {}
        self.goaway = None  # the last h2.events.ConnectionTerminated
        self.closed = False
        self.h2 = h2.connection.H2Connection(h2.config.H2Configuration(
            validate_outbound_headers=False, normalize_outbound_headers=False,
            normalize_inbound_headers=False))
        # h2 refuses every frame after a GOAWAY, though the streams under way may still finish.
        self.h2._frame_dispatch_table[h2.connection.GoAwayFrame] = self._note_goaway
        self.h2.initiate_connection()
        self.h2.increment_flow_control_window(CONNECTION_WINDOW)
        self.flush()

    def open_call(self, method, path, headers, has_body):
        fields = [(":method", method), (":scheme", self.scheme), (":authority", headers["Host"]),
                  (":path", path)]
        fields += [(name, value) for name, value in headers if name.lower() != "host"]
        call = Http2Call(self, self.h2.get_next_available_stream_id())
        self.calls[call.stream_id] = call
        self.h2.send_headers(call.stream_id, bytes_of(fields), end_stream=not has_body)
        self.flush()
        return call

    def flush(self):
        if data := self.h2.data_to_send():
            self.wire.send(data)

    def pump(self, done):
        """Takes in frames until done() holds or the connection ends."""
        while not done() and not self.closed:
            data = self.wire.read()
            self.closed = not data
            for event in self.h2.receive_data(data):
                if call := self.calls.get(getattr(event, "stream_id", None)):
                    call.take(event)
            self.flush()

    def _note_goaway(self, frame):
        self.goaway = h2.events.ConnectionTerminated()
        self.goaway.error_code = frame.error_code
        self.goaway.last_stream_id = frame.last_stream_id
        return [], []
