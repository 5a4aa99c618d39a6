"""Cut messages, stale connections, and linkd's own 502, 503 and 504."""

import threading
import time

import pytest

from harness import Gate, echo, hold, ok, raw, wait_until

pytestmark = pytest.mark.usefixtures("backend")

HEAD = b"HTTP/1.1 200 OK\r\n"
CHUNKED = HEAD + b"Transfer-Encoding: chunked\r\n\r\n"

INVALID = [
    b"hello\r\n\r\n",
    b"HTTP/1.1 2000 OK\r\n\r\n",
    b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n",
    HEAD + b"Content-Length: 2\r\nContent-Length: 3\r\n\r\nok!",
    HEAD + b"Content-Length: 2x\r\n\r\nok",
    HEAD + b"Content-Length: -2\r\n\r\nok",
    HEAD + b"Content-Length: 99999999999999999999999\r\n\r\nok",
    HEAD + b"Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
    HEAD + b"X Y: a\r\nContent-Length: 0\r\n\r\n",
    HEAD + b"no colon\r\nContent-Length: 0\r\n\r\n",
    HEAD + b"X: " + b"x" * 70000 + b"\r\n\r\n",
    HEAD + b"X: " + b"x" * 200000 + b"\r\n\r\n",
    HEAD + b"X: y\r\n" * 2000 + b"\r\n",
    b"HTTP/1.1 100 Continue\r\n\r\n" * 5000,
    b"HTTP/1.1 103 Early Hints\r\nLink: <a>\r\n\r\n" * 257 + HEAD + b"\r\n",
]
CUT_BEFORE_IT_IS_PASSED_ON = [
    b"", b"HTTP/1.1 2", HEAD, HEAD + b"X: y\r\n", HEAD + b"Content-Length: 0\r\n",
    HEAD + b"Content-Length: 9\r\n\r\nok", b"HTTP/1.1 100 Continue\r\n\r\n",
]


@pytest.mark.http1_upstream
def test_a_garbled_or_cut_answer_is_502(gateway, upstream, protocol):
    app = upstream()
    client = gateway(app).connect()
    for answers, reason in ((INVALID, "upstream_invalid"),
                            (CUT_BEFORE_IT_IS_PASSED_ON, "upstream_closed")):
        for answer in answers:
            app.handler = raw(answer)
            response = client.get()
            assert (response.status, response.reason) == (502, reason), answer[:80]
            assert str(app.port) not in response.text.replace(response.json()["request_id"], "")
    app.handler = ok
    assert client.get().status == 200
    app.stop()
    assert client.get().reason == "upstream_refused"


@pytest.mark.http1_upstream
def test_a_cut_download_never_looks_whole(gateway, upstream, protocol):
    app = upstream(hold)
    gw = gateway(app)
    for beginning, ending, how in (
        (CHUNKED + b"2\r\nok\r\n", b"", "close"),
        (CHUNKED + b"2\r\nok\r\n", b"0\r\n", "close"),
        (CHUNKED + b"2\r\nok\r\n", b"zz\r\n\r\n", "close"),
        (HEAD + b"Content-Length: 100000\r\n\r\nok", b"", "close"),
        (HEAD + b"\r\nok", b"", "reset"),
    ):
        call = gw.start("GET", "/")
        request = app.next_request()
        request.send(beginning)
        call.read_until("ok")
        request.send(ending)
        getattr(request, how)()
        assert call.response().whole is False, (beginning, ending)


def test_a_cut_download_is_no_better_for_an_upload_under_way(gateway, upstream):
    app = upstream(hold, read_body=False)
    gw = gateway(app, route={"buffer_request": 0})
    for status in (200, 413):
        call = gw.start("POST", "/", body="part", stream=True)
        request = app.next_request()
        assert request.read() == b"part"
        request.start(status)
        request.write("ok")
        call.read_until("ok")
        request.wire.half_close()
        assert call.response().whole is False
        assert request.read() == b"" and request.whole is False


def test_a_cut_upload_never_looks_whole(gateway, upstream, protocol):
    app = upstream(hold, read_body=False)
    gw = gateway(app, route={"buffer_request": "64KiB"})
    for headers in ({}, {"Content-Length": 200000}):
        for leave in ("abort", "close"):
            client = gw.connect()
            call = client.start("POST", "/", headers, b"x" * 100000, stream=True)
            request = app.next_request()
            call.abort() if leave == "abort" else client.close()
            assert len(request.read_body()) <= 100000 and request.whole is False
    gw.wait_for_stats("app", active=0, streams=0)


def drop_reused_connections(seen):
    def handler(request):
        if request.connection in seen:
            request.close()
        else:
            seen.add(request.connection)
            echo(request)
    return handler


def test_what_is_not_idempotent_is_never_sent_twice(gateway, upstream, protocol):
    def handler(request):
        ok(request) if request.method == "GET" else request.close()

    apps = [upstream(handler), upstream(handler)]
    client = gateway(apps, pool={"threads": 1}).connect()
    for number, (method, body) in enumerate(
            [("POST", None), ("POST", b""), ("PATCH", b"pay"), ("LOCK", b"x" * 200000)], 1):
        for _ in range(4):
            assert client.get().status == 200
        assert client.request(method, "/", body=body).reason == "upstream_closed"
        assert sum(request.method != "GET" for app in apps for request in app.requests) == number


def test_what_is_idempotent_survives_a_stale_connection(gateway, upstream, protocol):
    app = upstream(drop_reused_connections(set()))
    gw = gateway(app, pool={"threads": 1}, upstream={"retries": 0})
    client = gw.connect()
    assert client.get().status == 200
    for method, body in (("GET", None), ("DELETE", None), ("PUT", b"a"), ("PUT", b"b" * 60000),
                         ("PUT", bytes(range(256)) * 2000), ("PUT", b"d" * 1500000)):
        response = client.request(method, "/", body=body)
        assert (response.status, response.body) == (200, body or b"")
    call = client.start("PUT", "/", body=b"e" * 300000, stream=True)
    call.finish()
    assert call.response().body == b"e" * 300000

    figures = gw.stats()["upstreams"]["app"]
    assert figures["retries"] == figures["servers"][0]["failures"] == 0


def test_an_upload_starts_again_while_the_client_is_still_sending(gateway, upstream):
    app = upstream(hold, read_body=False)
    gw = gateway(app, pool={"threads": 1}, route={"buffer_request": 0})
    warming = gw.start("PUT", "/", body="warm")
    echo(app.next_request())
    assert warming.response().status == 200

    call = gw.start("PUT", "/", {"Content-Length": 8}, "half", stream=True)
    stale = app.next_request()
    assert stale.read() == b"half"
    stale.close()
    again = app.next_request()
    assert int(again.headers["X-Request-Timeout-Ms"]) <= 60000
    call.send("more")
    echo(again)
    assert call.response().body == b"halfmore"


def test_a_post_is_not_lost_to_a_connection_that_the_server_has_closed(gateway, upstream):
    app = upstream()
    client = gateway(app, pool={"threads": 1}).connect()
    for _ in range(50):
        assert client.request("POST", "/", body="pay").status == 200
        app.close_connections()
    assert len(app.requests) == 50


def test_a_full_pool_is_503_at_once(gateway, upstream, protocol):
    app = upstream(gate := Gate())
    gw = gateway(app, pool={"max_in_flight": 1, "queue": 1})
    calls = [gw.start("GET", "/"), gw.start("GET", "/")]
    gw.wait_for_stats(active=1, queue=1)
    response = gw.request("POST", "/", body="x")
    assert (response.status, response.reason) == (503, "queue_full")
    assert int(response.headers["Retry-After"]) >= 1
    gate.open()
    assert [call.response().status for call in calls] == [200, 200] and len(app.requests) == 2


def drip(beginning, piece):
    def handler(request):
        request.send(beginning)
        while request.send(piece):
            time.sleep(0.01)
    return handler


@pytest.mark.http1_upstream
def test_a_late_response_is_504_and_its_fetch_is_cancelled(gateway, upstream, protocol):
    app = upstream()
    gw = gateway(app, route={"deadline": "100ms"})
    for app.handler in (lambda request: request.wait_closed(), drip(HEAD + b"X: ", b"y"),
                        drip(HEAD + b"Content-Length: 60000\r\n\r\n", b"y")):
        assert gw.get().status == 504
        wait_until(lambda: app.open_connections == 0)
    gw.wait_for_stats(expired=3, active=0)
    assert len(app.requests) <= 3


def test_a_request_that_expires_in_the_queue_never_reaches_the_upstream(gateway, upstream):
    app = upstream(gate := Gate())
    gw = gateway(app, pool={"max_in_flight": 1})
    first = gw.start("GET", "/first", {"X-Request-Timeout-Ms": 30000})
    assert 10000 < int(app.next_request().headers["X-Request-Timeout-Ms"]) <= 30000
    assert gw.get("/late", {"X-Request-Timeout-Ms": 20}).reason == "deadline_in_queue"
    gate.open()
    assert first.response().status == gw.get("/last").status == 200
    assert [request.target for request in app.requests] == ["/first", "/last"]


def test_an_upstream_that_stops_reading_an_upload_is_504(gateway, upstream):
    app = upstream(hold, read_body=False)
    gw = gateway(app, route={"deadline": "200ms", "buffer_request": "64KiB"})
    call = gw.start("PUT", "/", stream=True)
    sender = threading.Thread(target=call.send, args=(bytes(64 << 20),))
    sender.start()
    assert call.response().reason == "deadline_upstream"
    call.wire.interrupt()
    sender.join()


def test_a_client_that_walks_away_cancels_the_fetch(gateway, upstream, protocol):
    app = upstream(hold)
    gw = gateway(app)
    call = gw.start("GET", "/")
    request = app.next_request()
    call.abort()
    request.wait_closed()
    gw.wait_for_stats(active=0, completed=1)
    server = gw.stats()["upstreams"]["app"]["servers"][0]
    assert server["in_flight"] == server["failures"] == 0
