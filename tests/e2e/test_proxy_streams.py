"""Bodies of any size move as they arrive, with backpressure, and stop when they should."""

import random
import threading
import time

import pytest

from harness import Gate, echo, hold, wait_until

pytestmark = pytest.mark.usefixtures("backend")

DATA = random.Random(1).randbytes(3 << 20)
EVENTS = {"Content-Type": "text/event-stream"}


def echo_chunked(request):
    request.start()
    request.write(request.body)
    request.end()


def test_large_bodies_survive_in_every_framing(gateway, upstream, protocol, certificates):
    app = upstream(echo, tls=certificates.issue() if protocol == "tls" else None)
    client = gateway(app, upstream={"ca_file": certificates.ca} if protocol == "tls" else {},
                     pool={"threads": 1}).connect()
    for size in (65536, 65537, len(DATA)):
        for app.handler in (echo, echo_chunked):
            assert client.request("POST", "/", body=DATA[:size]).body == DATA[:size]
            call = client.start("POST", "/", body=DATA[:size], stream=True)
            call.finish()
            assert call.response().body == DATA[:size]
    assert app.connections < 6


def test_a_body_within_buffer_request_is_sent_with_a_length(gateway, upstream, protocol):
    app = upstream(hold, read_body=False)
    client = gateway(app, route={"buffer_request": "100KiB", "max_body": "200KiB"}).connect()
    call = client.start("POST", "/", body=DATA[:102400], stream=True)
    call.finish()
    request = app.next_request()
    assert request.headers["Content-Length"] == "102400" and request.read_body() == DATA[:102400]
    request.respond()
    assert call.response().status == 200

    call = client.start("POST", "/", body=DATA[:102401], stream=True)
    request = app.next_request()
    assert "Content-Length" not in request.headers
    call.send(DATA[:102400])
    assert call.response().reason == "body_too_large"
    assert len(request.read_body()) <= 204800 and request.whole is False


def test_both_directions_flow_at_once(gateway, upstream, protocol):
    def mirror(request):
        request.start()
        for piece in iter(request.read, b""):
            request.write(piece.upper())
        request.end()

    app = upstream(mirror, read_body=False)
    call = gateway(app, route={"buffer_request": 0}).start("POST", "/", stream=True)
    for word in ("one", "two", "three"):
        call.send(word)
        call.read_until(word.upper())
    call.finish()
    assert (call.response().body, call.response().whole) == (b"ONETWOTHREE", True)


def test_events_arrive_as_they_are_sent_and_take_no_slot(gateway, upstream, protocol):
    app = upstream(hold)
    gw = gateway(app, pool={"max_in_flight": 1, "queue": 0})
    call = gw.start("GET", "/")
    request = app.next_request()
    request.start(200, EVENTS)
    assert call.head().status == 200
    gw.wait_for_stats("app", active=0, streams=1)
    for number in range(3):
        request.write(f"data: {number}\n\n")
        call.read_until(f"data: {number}\n\n")

    call.abort()
    request.wait_closed()
    gw.wait_for_stats("app", streams=0)


def test_a_silent_stream_is_cut_at_its_idle_timeout(gateway, upstream, protocol):
    app = upstream(hold)
    gw = gateway(app, route={"idle_timeout": "50ms"})
    call = gw.start("GET", "/")
    app.next_request().start(200, EVENTS)
    assert call.response().whole is False
    app.requests[0].wait_closed()
    assert gw.access_log(1)[0]["reason"] == "idle_timeout"


def test_moving_bodies_outlive_the_deadline(gateway, upstream, protocol):
    app = upstream(hold, read_body=False)
    gw = gateway(app, route={"deadline": "400ms", "buffer_request": 0})
    download = gw.start("GET", "/")
    source = app.next_request()
    source.start()
    upload = gw.start("PUT", "/", body="first", stream=True)
    sink = app.next_request()
    assert sink.read() == b"first"

    assert gw.get("/later").reason == "deadline_upstream"
    source.write("still here")
    source.end()
    upload.send("second")
    upload.finish()
    sink.respond(200, sink.read_body())
    assert (download.response().body, upload.response().body) == (b"still here", b"second")


def test_an_upstream_that_takes_an_upload_slowly_does_not_miss_the_deadline(gateway, upstream):
    def sip(request):
        while piece := request.read():
            time.sleep(len(piece) / (2 << 20))
        request.respond()

    gw = gateway(upstream(sip, read_body=False), route={"deadline": "750ms"})
    assert gw.request("POST", "/", body=DATA).status == 200


def fill(send):
    """Sends on a thread until told to stop. Gives the bytes that went before it stalled."""
    sent, stop = [0], threading.Event()

    def run():
        while not stop.is_set() and sent[0] < 1 << 30 and send(DATA[:65536]):
            sent[0] += 65536

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    seen = []
    wait_until(lambda: seen.append(sent[0]) or len(seen) > 10 and 0 < seen[-10] == seen[-1])
    stop.set()
    return sent, thread


def test_a_client_that_does_not_read_holds_the_upstream_back(gateway, upstream, protocol):
    app = upstream(hold)
    gw = gateway(app)
    call = gw.start("GET", "/")
    request = app.next_request()
    request.start()
    sent, sender = fill(request.write)
    assert sent[0] < 32 << 20
    gw.wait_for_stats("app", active=0, streams=1)
    before = gw.cpu_seconds()
    time.sleep(0.3)
    assert gw.cpu_seconds() - before < 0.05, "it spins while it waits"

    threading.Thread(target=lambda: (sender.join(), request.end()), daemon=True).start()
    response = call.response()
    assert response.whole and response.body == DATA[:65536] * (sent[0] // 65536)


def test_an_upstream_that_does_not_read_holds_the_client_back(gateway, upstream, protocol):
    app = upstream(hold, read_body=False)
    call = gateway(app, route={"buffer_request": "64KiB"}).start("PUT", "/", stream=True)
    sent, sender = fill(call.send)
    assert sent[0] < 32 << 20

    request = app.next_request()
    threading.Thread(target=echo_length, args=(request,), daemon=True).start()
    sender.join()
    call.finish()
    assert call.response().text == str(sent[0])


def echo_length(request):
    request.respond(200, str(len(request.read_body())))


@pytest.mark.http1_upstream
def test_an_early_answer_reaches_a_client_that_is_still_uploading(gateway, upstream, protocol):
    app = upstream(hold, read_body=False)
    gw = gateway(app, route={"buffer_request": 0})
    bodies = {"Content-Length: 2": b"no", "Transfer-Encoding: chunked": b"2\r\nno\r\n0\r\n\r\n",
              "Connection: close": b"no"}
    for status in (200, 413):
        for framing, body in bodies.items():
            for length in ({}, {"Content-Length": 1000}):
                call = gw.start("POST", "/", length, "part", stream=True)
                request = app.next_request()
                assert request.read() == b"part"
                request.send(f"HTTP/1.1 {status} X\r\n{framing}\r\n\r\n".encode() + body)
                if framing == "Connection: close":
                    request.wire.half_close()

                response = call.response()
                assert (response.status, response.body, response.whole) == (status, b"no", True)
                assert request.read() == b"" and request.whole is False


def test_a_refusal_ends_an_upload_that_the_upstream_is_not_reading(gateway, upstream):
    app = upstream(Gate(), read_body=False)
    gw = gateway(app, route={"buffer_request": "64KiB"})
    for status in (202, 413):
        for answer in (lambda: request.respond(status, "no"),
                       lambda: (request.start(status), request.write("no"), request.end())):
            call = gw.start("POST", "/", stream=True)
            _, sender = fill(call.send)
            request = app.next_request()
            answer()
            response = call.response()
            assert (response.status, response.body, response.whole) == (status, b"no", True)
            call.wire.interrupt()
            sender.join()


def test_an_early_answer_that_stalls_still_meets_the_deadline(gateway, upstream):
    app = upstream(hold, read_body=False)
    gw = gateway(app, route={"buffer_request": 0, "deadline": "300ms"})
    call = gw.start("POST", "/", body="part", stream=True)
    request = app.next_request()
    assert request.read() == b"part"
    request.start(413, {"Content-Length": 10})
    assert call.response().reason == "deadline_upstream"


def test_a_long_poll_takes_no_slot_and_keeps_its_deadline(gateway, upstream, protocol):
    app = upstream(hold)
    gw = gateway(app, route={"long_poll": True}, pool={"max_in_flight": 1, "queue": 0})
    call, held = gw.start("GET", "/"), app.next_request()
    gw.wait_for_stats("app", active=0, streams=1)
    assert gw.get("/", {"X-Request-Timeout-Ms": 50}).status == 504
    held.respond(200, "news")
    assert call.response().body == b"news"


def test_cancel_on_close_decides_what_a_half_close_means(gateway, upstream):
    app = upstream(hold)
    gw = gateway(config={"upstreams": {"app": app.url}, "routes": [
        {"path": "/cancel", "upstream": "app", "cancel_on_close": True},
        {"path": "/keep", "upstream": "app"}]})
    keep, kept = gw.start("GET", "/keep"), app.next_request()
    cancel, cancelled = gw.start("GET", "/cancel"), app.next_request()
    keep.wire.half_close()
    cancel.wire.half_close()
    cancelled.wait_closed()
    kept.respond(200, "ok")
    assert keep.response().body == b"ok"
