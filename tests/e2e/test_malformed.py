"""Ambiguous requests get a 400 and go no further, and invalid answers become a 502."""

from harness import echo, raw

GET = b"GET / HTTP/1.1\r\nHost: h\r\n"
POST = b"POST / HTTP/1.1\r\nHost: h\r\n"
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n"
SMUGGLED = b"GET /smuggled HTTP/1.1\r\nHost: h\r\n\r\n"
OK = b"HTTP/1.1 200 OK\r\n"

AMBIGUOUS_REQUESTS = [
    POST + b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    POST + b"Content-Length: 0\r\nContent-Length: 35\r\n\r\n",
    POST + b"Content-Length: -1\r\n\r\n",
    POST + b"Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
    POST + b"Transfer-Encoding : chunked\r\n\r\n0\r\n\r\n",
    POST + b"Transfer-Encoding:\r\n chunked\r\n\r\n0\r\n\r\n",
    b"POST / HTTP/1.0\r\nConnection: keep-alive\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    CHUNKED + b"1\r\naXX0\r\n\r\n",
    CHUNKED + b"1;\nx\r\na\r\n0\r\n\r\n",
    GET + b"X: a\rY: b\r\n\r\n",
    GET + b"X: a\nY: b\r\n\r\n",
    GET + b"X: a\0\r\n\r\n",
    GET + b": a\r\n\r\n",
    GET + b"Host: other\r\n\r\n",
    b"GET / HTTP/1.1\r\n\r\n",
    b"GET / HTTP/1.1\r\nHost: a/b\r\n\r\n",
    POST + b"Content-Length: 35\x01\r\n\r\n",
    POST + b"Content-Length\x01: 35\r\n\r\n",
    b"DELETE /notes/#1 HTTP/1.1\r\nHost: h\r\n\r\n",
    b"POST /delete?tag=#old HTTP/1.1\r\nHost: h\r\n\r\n",
    b"GET / HTTP/2.0\r\nHost: h\r\n\r\n",
    b"GET /\r\n",
    b"CONNECT localhost:1 HTTP/1.1\r\nHost: localhost:1\r\n\r\n",
    b"\x16\x03\x01",
]


def test_a_sloppy_request_goes_on_clean(gateway, upstream):
    app = upstream()
    wire = gateway(app).raw(b"GET  /a?b#c  HTTP/1.1 \r\nHost: h\r\nId[0]: 1\r\n"
                            b"Cookie: a=1\x012\r\nX: \x7fy\r\n\r\n")
    assert wire.response().status == 200
    seen = app.next_request()
    assert (seen.target, seen.headers["Cookie"], seen.headers["X"]) == ("/a?b", "a=1 2", "y")
    assert "Id[0]" not in seen.headers


def test_an_ambiguous_request_ends_the_connection_and_reaches_nobody(gateway, upstream):
    app = upstream()
    gw = gateway(app)
    for request in AMBIGUOUS_REQUESTS:
        with gw.raw(request + SMUGGLED) as wire:
            response = wire.response()
            assert (response.status, response.reason) == (400, "bad_request"), request
            wire.wait_closed()
    assert gw.stats()["submitted"] == 0
    assert app.requests == []


def test_a_request_before_a_bad_one_is_answered_first(gateway, upstream):
    wire = gateway(upstream()).raw(GET + b"\r\n" + GET + b"X : a\r\n\r\n")
    assert [wire.response().status, wire.response().status] == [200, 400]


def test_a_streamed_upload_that_turns_malformed_never_looks_whole(gateway, upstream):
    app = upstream(lambda request: request.answered.wait(), read_body=False)
    wire = gateway(app, route={"buffer_request": "1KiB"}).raw(
        CHUNKED + b"1000\r\n" + b"a" * 0x1000 + b"\r\n")
    request = app.next_request()
    wire.send(b"zz\r\n0\r\n\r\n")
    assert wire.response().reason == "bad_request"
    request.read_body()
    assert request.whole is False


def test_connection_cannot_strip_the_host_or_the_framing(gateway, upstream):
    app = upstream(echo)
    wire = gateway(app).raw(POST + b"Connection: Host, Content-Length\r\n"
                            + b"Content-Length: %d\r\n\r\n" % len(SMUGGLED) + SMUGGLED)
    assert wire.response().body == SMUGGLED
    assert [request.headers["Host"] for request in app.requests] == ["h"]


def test_trailers_never_become_headers(gateway, upstream):
    app = upstream(raw(OK + b"Transfer-Encoding: chunked\r\n\r\n1\r\nb\r\n0\r\nX-Late: 1\r\n\r\n"))
    response = gateway(app).raw(CHUNKED + b"1\r\na\r\n0\r\nX-Late: 1\r\n\r\n").response()
    assert (response.body, response.whole) == (b"b", True)
    assert "X-Late" not in response.headers
    assert "X-Late" not in app.next_request().headers


def test_each_limit_on_a_head_has_its_own_reason(gateway, upstream, protocol):
    gw = gateway(upstream(), limits={"request_head": "2KiB", "header_fields": 10})
    assert gw.get("/" + "a" * 3000).reason == "target_too_long"
    assert gw.get("/", {"X": "a" * 3000}).reason == "head_too_large"
    assert gw.get("/", [("X", "a")] * 11).reason == "head_too_large"
    assert gw.get("/", {"Expect": "more"}).reason == "expectation_failed"
    assert gw.get("/", [("X", "a" * 200)] * 8).status == 200


def test_an_answer_with_only_bare_line_feeds_is_rewritten(gateway, upstream):
    response = gateway(upstream(raw(b"HTTP/1.0 200 OK\nX: a\n\nbody"))).get()
    assert (response.headers["X"], response.body, response.whole) == ("a", b"body", True)
