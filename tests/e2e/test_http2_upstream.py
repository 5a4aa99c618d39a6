"""What is particular to HTTP/2 upstreams. The proxy tests run over them too, as a backend."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from h2.errors import ErrorCodes

from harness import echo, hold, ok, wait_until

MIB = 1 << 20


@pytest.fixture
def http2_gateway(gateway):
    """With one loop and one worker, there is one set of connections."""
    def start(app, upstream=None, **settings):
        return gateway(app, upstream={"protocol": "http2", **(upstream or {})},
                       pool={"threads": 1}, loops=1, **settings)
    return start


@pytest.mark.parametrize("secure", [False, True])
def test_everything_goes_by_http2(http2_gateway, upstream, certificates, secure):
    app = upstream(echo, tls=certificates.issue() if secure else None)
    gw = http2_gateway(app, {"ca_file": certificates.ca} if secure else {})
    assert gw.request("POST", "/a?b", {"Host": "shop.test"}, "hello").body == b"hello"
    request = app.next_request()
    assert (request.version, request.target) == ("HTTP/2", "/a?b")
    assert request.scheme == ("https" if secure else "http")
    assert (request.headers["Host"], request.headers["Content-Length"]) == ("shop.test", "5")
    assert 0 < int(request.headers["X-Request-Timeout-Ms"])


def test_an_empty_placeholder_leaves_no_space_around_a_value(http2_gateway, upstream):
    edits = {"request_headers": {"set": {"X-Site": "at {host}"}}}
    gw = http2_gateway(app := upstream(), route=edits)
    assert gw.raw(b"GET / HTTP/1.0\r\n\r\n").response().status == 200
    assert app.next_request().headers["X-Site"] == "at"


@pytest.mark.parametrize("limit", [1, 5, 100])
def test_streams_share_connections_up_to_the_servers_limit(http2_gateway, upstream, limit):
    app = upstream(hold, max_streams=limit)
    gw = http2_gateway(app)
    client = gw.connect("h2c")
    calls = [client.start("POST", f"/{number}", body="x") for number in range(20)]
    for request in app.wait_for(20):
        request.respond(200, request.path)
    assert [call.response().text for call in calls] == [f"/{number}" for number in range(20)]
    assert len({request.connection for request in app.requests}) == max(20 // limit, 1)


def test_balancing_is_by_stream(http2_gateway, upstream):
    apps = [upstream(), upstream()]
    client = http2_gateway(apps).connect("h2c")
    assert all(client.get().status == 200 for _ in range(20))
    assert [(len(app.requests), app.connections) for app in apps] == [(10, 1), (10, 1)]


def test_a_stalled_download_holds_up_no_other_and_takes_little_memory(http2_gateway, upstream):
    written = []

    def answer(request):
        if request.path != "/endless":
            return ok(request)
        request.start()
        while request.write(bytes(1 << 16)):
            written.append(1 << 16)

    app = upstream(answer)
    gw = http2_gateway(app)
    stalled = gw.connect("h2c").start("GET", "/endless")
    stalled.head()
    endless = app.next_request()

    def is_held_back():
        before = sum(written)
        assert all(gw.get("/other").status == 200 for _ in range(10))
        return sum(written) == before
    wait_until(is_held_back, "the download to be held back")
    assert sum(written) < 4 * MIB and app.connections == 1
    while len(stalled.received) < 5 * MIB:
        stalled.read()
    stalled.abort()
    endless.wait_closed()
    assert endless.reset_code == ErrorCodes.CANCEL
    assert gw.get("/other").status == 200 and app.connections == 1


def test_a_stalled_upload_holds_up_no_other(http2_gateway, upstream):
    app = upstream(lambda request: (hold if request.method == "PUT" else ok)(request),
                   read_body=False)
    gw = http2_gateway(app)
    body = os.urandom(200_000)
    call = gw.start("PUT", "/", body=body)
    stalled = app.next_request()
    assert gw.get("/").status == 200 and app.connections == 1
    stalled.respond(200, hashlib.sha256(stalled.read_body()).digest())
    assert call.response().body == hashlib.sha256(body).digest()


@pytest.mark.parametrize("extra_window", [0, 100])
def test_a_stalled_upload_that_has_used_the_connections_window_holds_up_no_other(
        http2_gateway, upstream, extra_window):
    """Some servers reopen that window only as their handlers read."""
    app = upstream(lambda request: (hold if request.method == "PUT" else echo)(request),
                   read_body=False, extra_window=extra_window)
    gw = http2_gateway(app, route={"deadline": "5s"})
    gw.start("PUT", "/", body=bytes(100_000))
    stalled = app.next_request()
    stalled.session.wait(lambda: sum(map(len, stalled.data)) == 65_535)
    assert gw.get("/").status == 200 and app.connections == 1
    assert gw.request("POST", "/", body=bytes(1000)).body == bytes(1000)
    stalled.respond(403)


@pytest.mark.parametrize("how", ["refusal", "goaway"])
@pytest.mark.parametrize("size", [5, 300_000])
def test_a_post_that_the_server_declined_is_sent_again(http2_gateway, upstream, how, size):
    def decline_the_first(request):
        if len(app.requests) > 1:
            echo(request)
        elif request.read() and how == "refusal":
            request.reset(ErrorCodes.REFUSED_STREAM)
        else:
            request.go_away(0)

    app = upstream(decline_the_first, read_body=False)
    gw = http2_gateway(app)
    body = os.urandom(size)
    call = gw.start("POST", "/", body=body, stream=True)
    call.finish()
    assert call.response().body == body
    assert len(app.requests) == 2
    assert gw.stats()["upstreams"]["app"]["servers"][0]["failures"] == 0


def test_streams_below_a_goaway_finish_where_they_are(http2_gateway, upstream):
    app = upstream(hold)
    gw = http2_gateway(app)
    first, below = gw.start("POST", "/first", body="1"), app.next_request()
    second, above = gw.start("POST", "/second", body="2"), app.next_request()
    above.go_away(below.stream_id)
    again = app.next_request()
    assert (again.path, again.body, again.connection) == ("/second", b"2", 2)
    again.respond(200, "again")
    below.respond(200, "once")
    assert (first.response().text, second.response().text) == ("once", "again")
    wait_until(lambda: app.open_connections == 1, "the old connection to be closed")


@pytest.mark.parametrize("end, reason", [
    (lambda request: request.reset(ErrorCodes.INTERNAL_ERROR), "upstream_closed"),
    (lambda request: request.reset(ErrorCodes.NO_ERROR), "upstream_closed"),
    (lambda request: request.reset(ErrorCodes.CANCEL), "upstream_cancelled"),
    (lambda request: request.close(), "upstream_closed"),
    (lambda request: (request.go_away(request.stream_id), request.close()), "upstream_closed"),
])
def test_no_other_post_is_sent_again(http2_gateway, upstream, end, reason):
    apps = [upstream(lambda request: (end if request.body else ok)(request)) for _ in range(2)]
    gw = http2_gateway(apps)
    assert gw.get().status == gw.get().status == 200
    assert gw.request("POST", "/", body="once").reason == reason
    assert sum(request.body == b"once" for app in apps for request in app.requests) == 1


def test_a_server_that_refuses_everything_is_given_up_on(http2_gateway, upstream):
    refuser = upstream(lambda request: request.reset(ErrorCodes.REFUSED_STREAM))
    assert http2_gateway(refuser).request("POST", "/", body="x").reason == "upstream_closed"
    assert len(refuser.requests) < 10
    gw = http2_gateway([refuser, upstream()])
    assert all(gw.request("POST", "/", body="x").status == 200 for _ in range(6))


def test_a_server_that_allows_no_stream_fails_its_requests(http2_gateway, upstream):
    assert http2_gateway(upstream(max_streams=0)).get().reason == "upstream_closed"


def test_a_server_without_http2_is_named_as_such(http2_gateway, upstream):
    gw = http2_gateway(upstream(max_streams=None))
    assert gw.get().reason == "upstream_invalid"
    gw.wait_for_stderr("it does not speak HTTP/2")


def test_a_bad_response_costs_only_its_own_stream(http2_gateway, upstream):
    app = upstream(hold)
    gw = http2_gateway(app, limits={"response_head": "1KiB"})
    good, kept = gw.start("GET", "/"), app.next_request()
    for headers in [{"X-Long": "x" * 2000}, {"Content-Length": "9"}, {"Content-Length": "x"}]:
        bad = gw.start("POST", "/")
        app.next_request().respond(200, "short", headers)
        assert bad.response().status == 502
    kept.respond(200, "fine", {"X-Padded": " a "})
    assert (good.response().text, good.response().headers["X-Padded"]) == ("fine", "a")
    assert app.connections == 1


@pytest.mark.parametrize("cut", [lambda request: request.reset(ErrorCodes.NO_ERROR),
                                 lambda request: request.close(), lambda request: request.end()])
def test_a_cut_download_never_looks_whole(http2_gateway, upstream, protocol, cut):
    app = upstream(hold)
    call = http2_gateway(app).start("GET", "/")
    request = app.next_request()
    request.start(200, {"Content-Length": 100_000})
    request.write("ok")
    call.read_until("ok")
    cut(request)
    assert call.response().whole is False


@pytest.mark.parametrize("status", [200, 413])
def test_an_early_answer_reaches_a_client_that_is_still_uploading(http2_gateway, upstream, status):
    app = upstream(hold, read_body=False)
    call = http2_gateway(app, route={"buffer_request": 0}).start("POST", "/", (), "a", stream=True)
    request = app.next_request()
    request.respond(status, "no")
    assert (call.response().status, call.response().body) == (status, b"no")
    assert request.read_body() == b"a" and request.whole is False


def test_a_connection_whose_window_a_refused_upload_kept_is_not_reused(http2_gateway, upstream):
    app = upstream(hold, read_body=False, extra_window=0)
    gw = http2_gateway(app, {"max_idle_time": "10m"})
    call, refused = gw.start("POST", "/", body=bytes(65535)), app.next_request()
    refused.session.wait(lambda: sum(map(len, refused.data)) == 65535)
    refused.respond(404)
    assert call.response().status == 404

    app.handler = lambda request: request.respond(200, request.read_body())
    assert gw.request("POST", "/", body="next").text == "next"


def test_an_idle_connection_is_closed_in_time(http2_gateway, upstream):
    app, kept = upstream(), upstream()
    assert http2_gateway(kept, {"max_idle_time": "10m"}).get().status == 200
    gw = http2_gateway(app, {"max_idle_time": "50ms"})
    assert gw.get().status == 200
    wait_until(lambda: app.open_connections == 0, "the connection to be closed")
    assert kept.open_connections == 1
    assert gw.get().status == 200


def test_a_connection_that_has_gone_silent_gets_no_more_streams(http2_gateway, upstream):
    app = upstream(hold)
    gw = http2_gateway(app, route={"deadline": "1100ms"})
    stream = gw.start("GET", "/stream")
    app.next_request().start()
    stream.head()
    assert gw.get("/lost").reason == "deadline_upstream"
    app.next_request().wait_closed()
    gw.start("GET", "/next")
    assert app.next_request().connection == 2


def test_short_deadlines_do_not_hide_that_a_connection_has_gone_silent(http2_gateway, upstream):
    app = upstream(lambda request: (hold if request.connection == 1 else ok)(request))
    gw = http2_gateway(app, route={"deadline": "300ms"})
    wait_until(lambda: gw.get().status == 200, "another connection to be tried")


def test_an_upgrade_goes_by_http1(http2_gateway, upstream):
    app = upstream()
    http2_gateway(app).get("/", {"Connection": "Upgrade", "Upgrade": "websocket"})
    assert app.next_request().version == "HTTP/1.1"


def test_a_request_dropped_before_it_went_out_garbles_no_later_one(http2_gateway, upstream):
    """A head that was compressed and never sent would leave the two HPACK tables out of step."""
    app = upstream(lambda request: (hold if request.method == "PUT" else ok)(request),
                   read_body=False)
    gw = http2_gateway(app, route={"buffer_request": 0})
    upload, sent = gw.start("PUT", "/", (), "a", stream=True), []
    stalled = app.next_request()
    stalled.widen_window(16 * MIB)

    def fill_the_connection():
        for _ in range(16 * 16):
            sent.append(upload.send(bytes(MIB // 16)))

    def is_dropped_behind_the_upload():
        before = len(sent)
        assert gw.get("/dropped", {"X-User": "ann", "X-Request-Timeout-Ms": 100}).status == 504
        return 0 < before == len(sent)

    with ThreadPoolExecutor() as threads:
        with stalled.session.changed:  # the server reads nothing meanwhile
            threads.submit(fill_the_connection)
            wait_until(is_dropped_behind_the_upload, "the connection to be full")
            assert gw.get("/dropped", {"X-User": "bob", "X-Request-Timeout-Ms": 100}).status == 504
        threads.submit(stalled.read_body)
        assert gw.get("/later", {"X-User": "bob"}).status == 200
        wait_until(lambda: len(sent) == 16 * 16, "the upload to go on")
        upload.finish()
    later = app.requests[-1]
    assert (later.path, later.headers["X-User"], later.connection) == ("/later", "bob", 1)


@pytest.mark.parametrize("last", [False, True])
def test_a_status_below_100_is_no_response(http2_gateway, upstream, last):
    app = upstream(lambda request: request.start("099", last=last))
    assert http2_gateway(app).get().reason == "upstream_invalid"


@pytest.mark.parametrize("cut", ["close", "reset"])
def test_a_break_after_the_whole_length_costs_no_later_request(http2_gateway, upstream, cut):
    app = upstream(hold)
    client = http2_gateway(app).connect()
    call, request = client.start("GET", "/"), app.next_request()
    request.start(200, {"Content-Length": 100_000})
    request.write(bytes(100_000))
    assert call.response().whole
    app.handler = ok
    later = client.start("POST", "/", body="x")
    getattr(request, cut)()
    assert later.response().status == 200


def test_requests_that_break_their_connection_are_not_sent_over_and_over(http2_gateway, upstream):
    app = upstream(hold)
    gw = http2_gateway(app)
    client = gw.connect("h2c")
    calls = [client.start("GET", "/") for _ in range(20)]
    first = app.wait_for(20)[0]
    app.handler = lambda request: request.close()
    first.close()
    assert {call.response().reason for call in calls} == {"upstream_closed"}
    assert app.connections <= 3
