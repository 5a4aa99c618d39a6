"""What is particular to HTTP/2. The `protocol` fixture runs the common cases over it elsewhere."""

import os
import signal
import socket
import time

import hpack
import pytest
from h2.errors import ErrorCodes
from h2.settings import SettingCodes
from hyperframe import frame as frames

from harness import PATIENCE, Gate, echo, hold, ok, wait_until
from harness.programs import run

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
MIB = 1 << 20


class Frames:
    """A client that sends whatever frames it is told to."""

    def __init__(self, gw, settings=None):
        self.wire = gw.raw(PREFACE)
        self.encoder, self.decoder = hpack.Encoder(), hpack.Decoder()
        self.send(frames.SettingsFrame(settings=settings))

    def send(self, *sent):
        return self.wire.send(b"".join(frame.serialize() for frame in sent))

    def head(self, stream, *fields, flags=("END_HEADERS", "END_STREAM"), **pseudo):
        pseudo = {"method": "GET", "scheme": "http", "authority": "h", "path": "/", **pseudo}
        block = [(f":{name}", value) for name, value in pseudo.items() if value is not None]
        return frames.HeadersFrame(stream, self.encoder.encode(block + list(fields)), flags=flags)

    def next(self, *kinds):
        """The next frame of one of these kinds. A HEADERS frame gains a `status`."""
        while True:
            frame, length = frames.Frame.parse_frame_header(memoryview(self.wire.read_exactly(9)))
            frame.parse_body(memoryview(self.wire.read_exactly(length)))
            if isinstance(frame, frames.HeadersFrame):
                frame.status = int(self.decoder.decode(frame.data)[0][1])
            if isinstance(frame, kinds):
                return frame

    def outcome(self):
        """The next status, or the code of a reset or a GOAWAY."""
        frame = self.next(frames.HeadersFrame, frames.RstStreamFrame, frames.GoAwayFrame)
        return getattr(frame, "status", None) or ErrorCodes(frame.error_code)

    def goaway(self):
        return self.next(frames.GoAwayFrame).error_code


def curl(gw, path, *options):
    return run("curl", "-sS", "--noproxy", "*", "--cacert", gw.certificates.ca, *options,
               f"https://{gw.tls_address}{path}", timeout=PATIENCE).stdout


def endless_download(request):
    if request.path != "/endless":
        return ok(request)
    request.start()
    request.sent = 0
    request.wire.sock.settimeout(None)
    while request.write(b"x" * 65536):
        request.sent += 65536
    request.close()


def test_h2load_and_nghttp_are_served_with_and_without_tls(gateway, upstream):
    gw = gateway(upstream(), protocol="http2")
    for url in (gw.url, f"https://{gw.tls_address}"):
        assert "300 2xx" in run("h2load", "-n300", "-c2", "-m20", url, timeout=PATIENCE).stdout
        assert run("nghttp", "--no-verify-peer", "--continuation", url,
                   timeout=PATIENCE).stdout == "ok"


def test_curl_sends_and_receives_more_than_any_window(gateway, upstream, tmp_path):
    sent, received = tmp_path / "sent", tmp_path / "received"
    sent.write_bytes(os.urandom(3 * MIB))
    gw = gateway(upstream(echo), protocol="http2")
    assert curl(gw, "/", "-T", sent, "-o", received, "-w", "%{http_version}") == "2"
    assert received.read_bytes() == sent.read_bytes()


def test_curl_hears_an_answer_that_comes_before_its_upload_is_done(gateway, upstream, tmp_path):
    (tmp_path / "sent").write_bytes(bytes(20 * MIB))
    gw = gateway(upstream(), protocol="http2", routes=[
        {"path": "/small", "upstream": "app", "max_body": "1MiB"},
        {"path": "/fixed", "respond": {"body": "thanks"}}])
    assert "body_too_large" in curl(gw, "/small", "-T", tmp_path / "sent")
    assert curl(gw, "/fixed", "-T", tmp_path / "sent") == "thanks"


def test_an_offer_to_upgrade_is_answered_in_http1(gateway, upstream):
    app = upstream()
    assert run("curl", "-sS", "--noproxy", "*", "--http2", "-w", " %{http_version}",
               gateway(app).url).stdout == "ok 1.1"
    assert not {"upgrade", "http2-settings"} & set(app.next_request().headers.names())


def test_a_hundred_streams_run_at_once_and_finish_in_any_order(gateway, upstream):
    app = upstream(hold)
    client = gateway(app).connect("h2c")
    calls = {f"/{number}": client.start("GET", f"/{number}") for number in range(100)}
    for request in reversed(app.wait_for(100)):
        request.respond(200, request.path)
        assert calls[request.path].response().text == request.path


def test_a_stream_beyond_the_limit_is_refused(gateway, upstream):
    client = Frames(gateway(upstream(hold), limits={"http2_streams": 2}))
    client.send(client.head(1), client.head(3), client.head(5))
    refusal = client.next(frames.RstStreamFrame)
    assert (refusal.stream_id, refusal.error_code) == (5, ErrorCodes.REFUSED_STREAM)


def test_cookies_are_joined_and_count_as_one_field(gateway, upstream):
    app = upstream()
    crumbs = [f"c{number}={number}" for number in range(150)]
    client = gateway(app).connect("h2c")
    assert client.get("/", [("Cookie", crumb) for crumb in crumbs]).status == 200
    assert app.next_request().headers["Cookie"] == "; ".join(crumbs)


def test_the_largest_heads_pass_both_ways(gateway, upstream):
    fields = [(f"x-{number}", "~" * 700) for number in range(90)]
    app = upstream(lambda request: request.respond(200, headers=fields))
    client = gateway(app).connect("h2c")
    client.h2.decoder.max_header_list_size = MIB
    assert set(fields) <= set(client.get("/", fields).headers)
    assert set(fields) <= set(app.next_request().headers)


def test_translation_cannot_smuggle_a_request(gateway, upstream):
    app = upstream()
    gw = gateway(app)
    for fields, pseudo in [
        ([("x", "a\r\nX-Smuggled: 1")], {}),
        ([("x: a\r\nx-smuggled", "1")], {}),
        ([("Upper", "1")], {}),
        ([("transfer-encoding", "chunked")], {}),
        ([("connection", "x")], {}),
        ([("content-length", "5")], {}),
        ([("host", "other")], {}),
        ([], {"path": "/ HTTP/1.1\r\nX: /"}),
        ([], {"path": "/a b"}),
        ([], {"path": "http://other/"}),
        ([], {"method": "GET /smuggled"}),
        ([], {"authority": "user@h"}),
        ([], {"authority": None}),
        ([], {"method": "CONNECT", "scheme": None, "path": None}),
    ]:
        client = Frames(gw)
        client.send(client.head(1, *fields, **pseudo))
        assert client.outcome() in (400, ErrorCodes.PROTOCOL_ERROR), (fields, pseudo)
    assert {entry["reason"] for entry in gw.access_log(14)} == {"bad_request"}
    assert app.requests == []


@pytest.mark.parametrize("declared", [0, 2, 4])
def test_a_body_must_have_its_declared_length(gateway, upstream, declared):
    app = upstream()
    client = Frames(gateway(app))
    client.send(client.head(1, ("content-length", str(declared)), flags=["END_HEADERS"]),
                frames.DataFrame(1, b"abc", flags=["END_STREAM"]))
    assert client.outcome() == ErrorCodes.PROTOCOL_ERROR
    assert all(request.body == b"" for request in app.requests)


def test_one_frame_may_fill_a_streams_first_window(gateway, upstream):
    app = upstream()
    client = Frames(gateway(app))
    assert client.next(frames.SettingsFrame).settings[frames.SettingsFrame.MAX_FRAME_SIZE] >= 65535
    client.send(frames.SettingsFrame(0, flags=["ACK"]),
                client.head(1, method="POST", flags=["END_HEADERS"]),
                frames.DataFrame(1, bytes(65535), flags=["END_STREAM"]))
    assert client.outcome() == 200 and app.next_request().body == bytes(65535)


def test_padding_is_dropped_and_trailers_stay_apart(gateway, upstream):
    app = upstream()
    client = Frames(gateway(app))
    client.send(client.head(1, method="POST", flags=["END_HEADERS"]),
                frames.DataFrame(1, b"abc", pad_length=9, flags=["PADDED"]),
                frames.HeadersFrame(1, client.encoder.encode([("x-late", "1")]),
                                    flags=["END_HEADERS", "END_STREAM"]))
    assert client.outcome() == 200
    request = app.next_request()
    assert request.body == b"abc" and "X-Late" not in request.headers


def test_a_reset_cancels_its_exchange_and_no_other(gateway, upstream):
    app = upstream(hold)
    gw = gateway(app)
    client = gw.connect("h2c")
    unwanted, dropped = client.start("GET", "/unwanted"), app.next_request()
    wanted, kept = client.start("GET", "/wanted"), app.next_request()
    unwanted.abort()
    dropped.wait_closed()
    kept.respond(200, "kept")
    assert wanted.response().body == b"kept"
    assert {entry["path"]: entry["reason"] for entry in gw.access_log(2)} == {
        "/unwanted": "client_closed", "/wanted": None}


def test_a_cut_answer_resets_only_its_stream(gateway, upstream):
    app = upstream(hold)
    client = gateway(app).connect("h2c")
    call, request = client.start("GET", "/"), app.next_request()
    request.start()
    request.write("part")
    call.read_until("part")
    app.handler = ok
    request.close()
    assert (call.response().whole, call.reset_code) == (False, ErrorCodes.INTERNAL_ERROR)
    assert client.get().body == b"ok"


def test_an_unread_download_holds_up_no_other_and_takes_little_memory(gateway, upstream):
    gw = gateway(upstream(endless_download))
    client = gw.connect("h2c")
    stalled = client.start("GET", "/endless")
    stalled.head()
    gw.wait_for_stats("app", streams=1)
    assert client.get().body == b"ok"
    assert gw.stats()["memory"]["used_bytes"] < 4 * MIB
    while len(stalled.received) < MIB:
        assert stalled.read()


def test_a_client_that_opens_every_window_and_never_reads_takes_little_memory(gateway, upstream):
    gw = gateway(upstream(endless_download))
    client = Frames(gw, {SettingCodes.INITIAL_WINDOW_SIZE: 1 << 30})
    client.send(frames.WindowUpdateFrame(0, 1 << 30),
                *(client.head(stream, path="/endless") for stream in (1, 3)))
    gw.wait_for_stats("app", streams=2)
    assert gw.stats()["memory"]["used_bytes"] < 4 * MIB


def test_downloads_take_turns(gateway, upstream):
    gw = gateway(upstream(endless_download))
    client = Frames(gw, {SettingCodes.INITIAL_WINDOW_SIZE: 1 << 30})
    client.send(client.head(1, path="/endless"), client.head(3, path="/endless"))
    assert [client.outcome(), client.outcome()] == [200, 200]
    streams = set()
    for _ in range(100):
        client.send(frames.WindowUpdateFrame(0, 16384))
        streams.add(client.next(frames.DataFrame).stream_id)
    assert streams == {1, 3}


def test_an_answer_does_not_wait_behind_megabytes_of_a_download(gateway, upstream):
    gw = gateway(upstream(endless_download))
    client = Frames(gw, {SettingCodes.INITIAL_WINDOW_SIZE: 1 << 30})
    client.wire.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
    client.send(frames.WindowUpdateFrame(0, 1 << 30), client.head(1, path="/endless"))
    assert client.outcome() == 200
    gw.wait_for_stats("app", streams=1)
    client.send(client.head(3))
    gw.wait_for_stats("app", completed=2)

    ahead = 0
    while (frame := client.next(frames.DataFrame)).stream_id == 1:
        ahead += len(frame.data)
    assert ahead < MIB


def test_a_held_upload_holds_up_no_other(gateway, upstream):
    gate = Gate(echo)
    app = upstream(gate, read_body=False)
    gw = gateway(app, route={"buffer_request": "1KiB"})
    client = gw.connect("h2c")
    sent = 2000
    held = client.start("PUT", "/held", body=bytes(sent), stream=True)
    app.next_request()
    app.handler = echo

    while sent < 64 * MIB and (window := client.h2.local_flow_control_window(held.stream_id)):
        held.send(bytes(window))
        sent += window
        assert client.request("PUT", "/", body="other").body == b"other"
    assert sent < 64 * MIB and gw.stats()["memory"]["used_bytes"] < 4 * MIB

    gate.open()
    held.send(b"end")
    held.finish()
    assert held.response().body == bytes(sent) + b"end"


def test_an_early_answer_stops_the_upload(gateway, upstream):
    client = Frames(gateway(upstream(), route={"max_body": "1KiB"}))
    client.send(client.head(1, ("content-length", "5000"), method="PUT", flags=["END_HEADERS"]))
    assert [client.outcome(), client.outcome()] == [413, ErrorCodes.NO_ERROR]


def test_a_client_that_sends_all_before_it_reads_may_finish_after_a_refusal(gateway, upstream):
    gw = gateway(upstream(), routes=[{"path": "/*", "respond": {"status": 401}}])
    client = Frames(gw)
    client.send(client.head(1, method="PUT", flags=["END_HEADERS"]))
    assert client.outcome() == 401
    while (window := client.next(frames.WindowUpdateFrame, frames.RstStreamFrame)).stream_id == 0:
        pass  # the connection's own may come first
    assert isinstance(window, frames.WindowUpdateFrame) and window.stream_id == 1

    # One that falls silent is reset, while the first keeps sending.
    client.send(client.head(3, method="PUT", flags=["END_HEADERS"]))
    frame = None
    while not isinstance(frame, frames.RstStreamFrame):
        client.send(frames.DataFrame(1, bytes(100)), frames.PingFrame(0))
        frame = client.next(frames.PingFrame, frames.RstStreamFrame)
    assert (frame.stream_id, frame.error_code) == (3, ErrorCodes.NO_ERROR)


def test_a_half_closed_client_is_answered(gateway, upstream):
    app = upstream(hold)
    client = Frames(gateway(app))
    client.send(client.head(1))
    request = app.next_request()
    client.wire.half_close()
    request.respond(200)
    assert (client.outcome(), client.goaway()) == (200, ErrorCodes.NO_ERROR)


def test_a_slow_head_or_body_is_a_408(gateway, upstream):
    patient = Frames(gateway(upstream(), limits={"head_timeout": "10m"}))
    patient.send(patient.head(1, flags=["END_STREAM"]))
    gw = gateway(upstream(), limits={"head_timeout": "300ms", "body_timeout": "300ms"})
    slow_head, slow_body = Frames(gw), Frames(gw)
    slow_head.send(slow_head.head(1, flags=[]))
    slow_body.send(slow_body.head(1, method="PUT", flags=["END_HEADERS"]))
    assert slow_head.next(frames.HeadersFrame).status == 408
    slow_head.wire.read_to_end()
    assert [slow_body.outcome(), slow_body.outcome()] == [408, ErrorCodes.NO_ERROR]
    slow_body.send(slow_body.head(3))
    assert slow_body.outcome() == 200
    patient.send(frames.ContinuationFrame(1, flags=["END_HEADERS"]))
    assert patient.outcome() == 200


def test_a_connection_with_only_half_a_head_makes_way_for_another(gateway, upstream):
    gw = gateway(upstream(), max_connections=1, limits={"head_timeout": "60s"})
    slow = Frames(gw)
    slow.send(slow.head(1, flags=[]))
    slow.next(frames.SettingsFrame)
    assert gw.get().status == 200
    assert [slow.outcome(), slow.goaway()] == [408, ErrorCodes.NO_ERROR]


def test_an_idle_connection_that_makes_way_for_another_is_told_so(gateway, upstream):
    gw = gateway(upstream(), max_connections=1)
    idle = Frames(gw)
    idle.send(idle.head(1))
    assert idle.outcome() == gw.get().status == 200
    farewell = idle.next(frames.GoAwayFrame)
    assert (farewell.error_code, farewell.last_stream_id) == (ErrorCodes.NO_ERROR, 1)
    idle.wire.wait_closed()


@pytest.mark.parametrize("stream_window", [0, 1 << 30])
def test_a_window_that_stays_shut_ends_the_stream(gateway, upstream, stream_window):
    gw = gateway(upstream(endless_download), limits={"body_timeout": "100ms"})
    client = Frames(gw, {SettingCodes.INITIAL_WINDOW_SIZE: stream_window})
    client.send(client.head(1, path="/endless"))
    assert [client.outcome(), client.outcome()] == [200, ErrorCodes.CANCEL]
    assert gw.access_log(1)[0]["reason"] == "client_timeout"


def test_an_idle_connection_is_told_to_go_away(gateway, upstream):
    client = Frames(gateway(upstream(), limits={"keepalive_timeout": "100ms"}))
    assert client.goaway() == ErrorCodes.NO_ERROR
    client.wire.wait_closed()


def test_a_drain_sends_goaway_in_two_steps_a_round_trip_apart(gateway, upstream):
    app = upstream(hold)
    gw = gateway(app, shutdown_timeout="60s")
    idle, busy = Frames(gw), Frames(gw)
    idle.next(frames.SettingsFrame)
    busy.send(busy.head(1))
    app.next_request()

    gw.signal(signal.SIGTERM)
    assert busy.next(frames.GoAwayFrame, frames.PingFrame).last_stream_id == (1 << 31) - 1
    ping = busy.next(frames.PingFrame)
    busy.send(busy.head(3), frames.PingFrame(0, ping.opaque_data, flags=["ACK"]))
    assert busy.next(frames.GoAwayFrame).last_stream_id == 3
    busy.send(busy.head(5, method="PUT", flags=["END_HEADERS"]), frames.DataFrame(5, b"late"))
    for request in app.wait_for(2):
        request.respond(200)
        assert busy.outcome() == 200
    assert idle.goaway() == ErrorCodes.NO_ERROR
    idle.wire.read_to_end()
    busy.wire.close()
    gw.wait_exit()
    assert len(app.requests) == 2


def test_a_drain_tells_an_idle_client_once_it_reads_or_has_its_answer(gateway, upstream, upgrade):
    """Clients that are built on Python's h2 fail on any frame but a GOAWAY after the first."""
    app = upstream(hold)
    gw = gateway(app)
    reading, asleep, parallel = clients = [Frames(gw) for _ in range(3)]
    for client in clients:
        client.next(frames.SettingsFrame)
    upgrade(gw)
    pongs = {client: frames.PingFrame(0, client.next(frames.PingFrame, frames.GoAwayFrame)
                                      .opaque_data, flags=["ACK"]) for client in clients}
    reading.send(pongs[reading])
    assert reading.next(frames.GoAwayFrame).last_stream_id == (1 << 31) - 1

    asleep.send(asleep.head(1), pongs[asleep])
    app.next_request().respond(200)
    assert asleep.outcome() == 200
    assert asleep.next(frames.GoAwayFrame).last_stream_id == (1 << 31) - 1
    asleep.wire.sock.shutdown(socket.SHUT_WR)
    assert asleep.next(frames.PingFrame, frames.GoAwayFrame).last_stream_id == 1

    # The answer to the first PING does not show that the GOAWAY has arrived.
    parallel.send(parallel.head(1), parallel.head(3))
    assert parallel.next(frames.GoAwayFrame).last_stream_id == (1 << 31) - 1
    second = parallel.next(frames.PingFrame)
    parallel.send(pongs[parallel], parallel.head(5),
                  frames.PingFrame(0, second.opaque_data, flags=["ACK"]))
    assert parallel.next(frames.GoAwayFrame).last_stream_id == 5


@pytest.mark.parametrize("breach, error", [
    (lambda client: client.head(3).serialize(), ErrorCodes.PROTOCOL_ERROR),
    (lambda client: b"\0\0\5\2\0" + bytes(7) + b"\1\1\1", ErrorCodes.PROTOCOL_ERROR),
    (lambda client: client.head(5).serialize(), ErrorCodes.STREAM_CLOSED),
    (lambda client: frames.DataFrame(5, b"x").serialize(), ErrorCodes.STREAM_CLOSED),
], ids=["lower id", "priority on stream 0", "headers when closed", "data when closed"])
def test_connection_errors_end_the_connection(gateway, upstream, breach, error):
    client = Frames(gateway(upstream()))
    client.send(client.head(5))
    assert client.outcome() == 200
    client.send(frames.WindowUpdateFrame(5, 1), frames.RstStreamFrame(5), frames.PingFrame())
    assert isinstance(client.next(frames.PingFrame, frames.GoAwayFrame), frames.PingFrame)
    client.wire.send(breach(client))
    assert client.goaway() == error


def test_frames_that_cross_a_reset_are_no_error(gateway, upstream):
    client = Frames(gateway(upstream(hold), limits={"http2_streams": 1}))
    client.send(client.head(1), client.head(3, method="PUT", flags=["END_HEADERS"]),
                frames.DataFrame(3, b"before"))
    assert client.outcome() == ErrorCodes.REFUSED_STREAM
    client.send(frames.DataFrame(3, b"after"), frames.PingFrame())
    assert isinstance(client.next(frames.PingFrame, frames.GoAwayFrame), frames.PingFrame)


def test_slow_readers_of_many_streams_wait_and_stay_within_the_buffers(gateway, upstream):
    app = upstream(lambda request: request.respond(200, bytes(60000)))
    gw = gateway(app, limits={"buffer_memory": "8MiB"})
    clients = [gw.connect("h2c") for _ in range(3)]
    for client in clients:
        client.h2.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: 0})
    calls = [client.start("GET", "/") for client in clients for _ in range(80)]
    app.wait_for(len(calls))

    assert gw.stats()["memory"]["used_bytes"] < 8 * MIB < len(calls) * 60000
    assert gw.request("POST", "/", body=bytes(10000)).status == 200
    for client in clients:
        client.h2.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: 65535})
        client.flush()
    assert {len(call.response().body) for call in calls} == {60000}


def test_an_empty_post_gets_a_length(gateway, upstream):
    app = upstream()
    client = Frames(gateway(app))
    client.send(client.head(1, method="POST"))
    assert app.next_request().headers["Content-Length"] == "0"


@pytest.mark.parametrize("ending", [
    lambda stream: frames.RstStreamFrame(stream, ErrorCodes.CANCEL),
    lambda stream: frames.WindowUpdateFrame(stream, (1 << 31) - 1),  # makes linkd do the resetting
], ids=["reset", "provoked"])
def test_a_flood_of_resets_ends_the_connection_after_its_real_work(gateway, upstream, ending):
    app = upstream(hold)
    gw = gateway(app)
    client = Frames(gw)
    client.send(client.head(1))
    request = app.next_request()
    for first in range(3, 4000, 100):
        client.send(*(frame for stream in range(first, first + 100, 2) for frame in (
            client.head(stream, method="PUT", flags=["END_HEADERS"]), ending(stream))),
            frames.PingFrame())
        farewell = client.next(frames.PingFrame, frames.GoAwayFrame)
        if isinstance(farewell, frames.GoAwayFrame):
            break
    if first == 3 and farewell.error_code == ErrorCodes.FLOW_CONTROL_ERROR:
        request.wait_closed()  # a newer libnghttp2 puts up with no provocation at all
        return
    assert farewell.error_code == ErrorCodes.ENHANCE_YOUR_CALM
    request.respond(200)
    assert client.next(frames.HeadersFrame).status == 200


@pytest.mark.parametrize("habit", ["tires of waiting", "stops reading", "hedges"])
def test_a_client_that_cancels_much_is_not_taken_for_a_flood(gateway, upstream, habit):
    gw = gateway(upstream(), limits={"http2_streams": 300}, access_log="off", routes=[
        {"path": "/", "upstream": "app"}, {"path": "/body", "respond": {"body": "unread"}},
        {"path": "/none", "respond": {"status": 204}}])
    client = Frames(gw, {SettingCodes.INITIAL_WINDOW_SIZE: 0})

    def start(streams, **request):
        client.send(*(client.head(stream, **request) for stream in streams))

    for first in range(1, 8000, 1200):
        doomed, others = range(first, first + 600, 2), range(first + 600, first + 1200, 2)
        if habit == "stops reading":
            start(doomed, path="/body")
            assert {client.outcome() for _ in doomed} == {200}
        else:
            start(doomed, method="PUT", flags=["END_HEADERS"])
        if habit == "tires of waiting":
            client.send(frames.PingFrame())
            client.next(frames.PingFrame)
            time.sleep(0.1)
        client.send(*(frames.RstStreamFrame(stream, ErrorCodes.CANCEL) for stream in doomed))

        others = others if habit == "hedges" else others[:1]
        start(others, path="/none")
        assert {client.outcome() for _ in others} == {204}


def test_a_header_block_without_end_or_measure_ends_the_connection(gateway, upstream):
    gw = gateway(upstream())
    endless, inflating = Frames(gw), Frames(gw)
    endless.send(endless.head(1, flags=[]), *[frames.ContinuationFrame(1)] * 100)
    inflating.send(inflating.head(1, *[("x", "a" * 3000)] * 1000))
    assert endless.goaway() == inflating.goaway() == ErrorCodes.ENHANCE_YOUR_CALM
    assert gw.get().status == 200


def test_a_flood_of_pings_ends_the_connection(gateway, upstream):
    gw = gateway(upstream())
    client = Frames(gw)
    client.wire.send(frames.PingFrame().serialize() * 20000)
    assert client.goaway() == ErrorCodes.ENHANCE_YOUR_CALM


def test_a_breach_of_the_protocol_releases_every_exchange(gateway, upstream):
    app = upstream(hold)
    gw = gateway(app)
    client = Frames(gw)
    client.send(client.head(1))
    request = app.next_request()
    client.send(frames.HeadersFrame(3, b"\xff" * 20, flags=["END_HEADERS"]))
    assert client.goaway() == ErrorCodes.COMPRESSION_ERROR
    request.wait_closed()
    wait_until(lambda: gw.stats()["active"] == 0)


PAGE = """<!doctype html><title>loading</title><script>
const parts = Array.from({length: 30}, (_, n) => fetch("/part/" + n).then(r => r.text()));
const echo = fetch("/echo", {method: "POST", body: "x".repeat(3e6)}).then(r => r.text());
Promise.all([echo, ...parts]).then(([echoed, ...texts]) => {
    document.title = echoed.length + " " + new Set(texts).size;
});
</script>"""


@pytest.mark.extended
def test_chromium_loads_a_page_over_one_connection(gateway, upstream, browser):
    def site(request):
        if request.path == "/":
            request.respond(200, PAGE, [("Content-Type", "text/html"), ("Set-Cookie", "a=1"),
                                        ("Set-Cookie", "b=2")])
        else:
            request.respond(200, request.body or request.path)

    app = upstream(site)
    browser.get(f"https://{gateway(app, protocol='http2').tls_address}/")
    wait_until(lambda: browser.title == "3000000 30", lambda: browser.title)
    assert set(browser.execute_script(
        "return performance.getEntries().flatMap(entry => entry.nextHopProtocol || [])")) == {"h2"}
    assert app.requests[-1].headers["Cookie"] == "a=1; b=2"
