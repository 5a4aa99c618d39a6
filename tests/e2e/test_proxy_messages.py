"""Methods, targets, headers, statuses and small bodies arrive as they were sent."""

import gzip

import pytest

from harness import echo, hold, ok, raw

pytestmark = pytest.mark.usefixtures("backend")

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
ADDED = {"x-forwarded-for", "x-forwarded-proto", "x-forwarded-host", "x-forwarded-port",
         "x-real-ip", "x-request-id", "traceparent", "x-request-timeout-ms"}


def own_headers(request):
    return [(name.lower(), value) for name, value in request.headers if name.lower() not in ADDED]


def test_targets_arrive_byte_for_byte(gateway, upstream, protocol):
    app = upstream()
    client = gateway(app).connect()
    targets = ["/a/%2F/b", "/go/http://x/y", "/?a=1;b=2", "/x?", "/?f[a]=%27", "/a/x..y", "//a//b",
               "/%e4%b9%A6", "/a|b{c}", "/?" + "q" * 30000]
    assert [client.get(target).status for target in targets] == [200] * len(targets)
    assert client.request("OPTIONS", "*").status == 200
    assert [request.target for request in app.requests] == targets + ["*"]


def test_headers_are_neither_invented_nor_lost(gateway, upstream, protocol):
    app = upstream()
    client = gateway(app).connect()
    sent = [("host", "library"), ("x-two", "1"), ("api_key", "a;"), ("x-empty", ""), ("x-two", "2"),
            ("x-text", "caf\xe9 %s\t%n"), ("cookie", "t" * 20000)]
    chosen = [("accept", ""), ("content-type", "a/b"), ("user-agent", "x"), ("range", "bytes=1-2"),
              ("accept-encoding", "br"), ("authorization", "Basic eDp5")]
    for headers in (sent, sent + chosen):
        for body in (None, b"", b"x" * 2000, b"x" * 60000, b"x" * 200000):
            assert client.request("POST", "/", headers, body).status == 200
            is_sized = body is not None or protocol == "http2"
            length = [("content-length", str(len(body or b"")))] if is_sized else []
            seen = own_headers(app.requests[-1])
            assert sorted(seen) == sorted(headers + length)
            assert [value for name, value in seen if name == "x-two"] == ["1", "2"]


def test_a_reused_connection_keeps_nothing_of_the_last_request(gateway, upstream, protocol):
    app = upstream(echo)
    client = gateway(app, pool={"threads": 1}).connect()
    kinds = [("GET", None), ("HEAD", None), ("DELETE", None), ("GET", b"a\0b"), ("PUT", b""),
             ("PROPFIND", b"<a/>" * 3000), ("POST", b"\xff" * 70000)]
    for first in kinds:
        for second in kinds:
            secret = {"Authorization": "Bearer s3cret", "Cookie": "id=s3cret", "Host": "s3cret"}
            client.request(first[0], "/s3cret", secret, first[1])
            response = client.request(second[0], "/plain", {"Host": "plain"}, second[1])

            seen, body = app.requests[-1], second[1] or b""
            length = [] if second[1] is None else [("content-length", str(len(body)))]
            assert (seen.method, seen.body, response.body) == (second[0], body, body)
            assert own_headers(seen) == [("host", "plain"), *length] and "s3cret" not in str(seen)
    assert app.connections < 10


def test_a_servers_cookie_is_not_sent_back(gateway, upstream):
    app = upstream(lambda request: request.respond(200, "", {"Set-Cookie": "id=s3cret"}))
    gw = gateway(app, pool={"threads": 1})
    assert gw.get().status == gw.get().status == 200
    assert "Cookie" not in app.requests[1].headers and app.connections == 1


def test_responses_pass_untouched(gateway, upstream, protocol):
    packed = gzip.compress(b"moved" * 100)
    cookies = ["a=1; Expires=Fri, 01 Jan 2038 00:00:00 GMT", "b=" + "t" * 20000]
    answers = [
        (404, b"a\0\xffb", [("ETag", '"a"'), ("X-Empty", "")]),
        (302, packed, [("Location", "/b"), ("Content-Encoding", "gzip")]),
        (200, b"", [("Set-Cookie", cookie) for cookie in cookies]),
        (206, b"bc", [("Content-Range", "bytes 1-2/9")]),
        (401, b"who?", [("WWW-Authenticate", 'Basic realm="x"')]),
        (417, b"no", []), (503, b"busy", [("Retry-After", "7")]), (599, b"odd", []),
    ]
    app = upstream(lambda request: request.respond(*answers[int(request.target[1:])]))
    client = gateway(app).connect()
    for number, (status, body, headers) in enumerate(answers):
        response = client.get(f"/{number}", {"Accept-Encoding": "gzip"})
        assert (response.status, response.body, response.whole) == (status, body, True)
        for name, _ in headers:
            assert response.headers.all(name) == [value for key, value in headers if key == name]
    assert len(app.requests) == len(answers)


def test_head_204_and_304_have_no_body(gateway, upstream, protocol):
    answers = {"/sized": (200, "", {"Content-Length": 5000000}), "/none": (204,),
               "/chunked": (200, "", {"Transfer-Encoding": "chunked"}),
               "/same": (304, "", {"Content-Length": 5}), "/ok": (200, "ok")}
    app = upstream(lambda request: request.respond(*answers[request.target]))
    client = gateway(app, pool={"threads": 1}).connect()
    assert client.request("HEAD", "/sized").headers["Content-Length"] == "5000000"
    assert "Content-Length" not in client.request("HEAD", "/chunked").headers
    assert not client.get("/none").headers.framed
    assert client.get("/same").status == 304
    assert client.get("/ok").body == b"ok"


@pytest.mark.http1_upstream
def test_every_framing_of_a_response_gives_its_body(gateway, upstream, protocol):
    app = upstream()
    client = gateway(app).connect()
    for answer in (
        b"HTTP/1.0 200 OK\r\n\r\nhello",
        b"HTTP/1.1 200\r\nConnection: close\r\n\r\nhello",
        b"HTTP/1.1 200 OK\nContent-Length: 5\n\nhello",
        b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello and more",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
        b"2;a=b\r\nhe\r\n3\r\nllo\r\n0\r\nX-Sum: 1\r\nX-More: 2\r\n\r\n",
    ):
        app.handler = raw(answer)
        response = client.get()
        assert (response.status, response.body, response.whole) == (200, b"hello", True), answer
        assert "X-Sum" not in response.headers


@pytest.mark.http1_upstream
def test_bytes_after_a_response_never_answer_the_next_request(gateway, upstream):
    forged = b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nforged"
    app = upstream()
    gw = gateway(app, pool={"threads": 1})
    for method, answer in (("GET", OK), ("HEAD", OK[:-2]), ("GET", b"HTTP/1.1 204 None\r\n\r\n")):
        app.handler = raw(answer + forged, close=False)
        assert gw.request(method, "/").status < 300
        app.handler = ok
        assert gw.get().body == b"ok"

    app.requests[-1].send(forged)
    app.requests[-1].wire.interrupt()
    gw.stats()
    assert gw.request("POST", "/", body="x").body == b"ok"


def test_interim_responses_come_before_the_answer(gateway, upstream, protocol):
    app = upstream(hold)
    call = gateway(app).start("GET", "/")
    request = app.next_request()
    request.start(100)
    request.start(103, {"Link": "</a.css>"})
    hint = call.next_interim()
    assert (hint.status, hint.headers["Link"]) == (103, "</a.css>")
    request.respond(200, "ok")
    response = call.response()
    assert response.body == b"ok" and "Link" not in response.headers


def test_expect_is_answered_here_and_the_upstream_sees_it_too(gateway, upstream, protocol):
    app = upstream(echo)
    client = gateway(app).connect()
    for body in (b"hi", b"x" * 2000000):
        headers = {"Expect": "100-continue", "Content-Length": len(body)}
        call = client.start("PUT", "/", headers, stream=True)
        assert call.next_interim().status == 100
        call.send(body)
        call.finish()
        assert call.response().body == body
        assert app.requests[-1].headers["Expect"] == "100-continue"


@pytest.mark.http1_upstream
def test_an_empty_upload_keeps_its_expect_and_is_told_to_continue(gateway, upstream, protocol):
    app = upstream()
    client = gateway(app).connect()
    for method in ("PUT", "POST"):
        headers = {"Expect": "100-continue", "Content-Length": 0}
        response = client.request(method, "/", headers)
        assert [each.status for each in (*response.interim, response)] == [100, 200]
        assert app.requests[-1].headers["Expect"] == "100-continue"


def test_hop_by_hop_headers_stop_in_both_directions(gateway, upstream):
    app = upstream(lambda request: request.respond(200, "ok", {
        "Connection": "X-Back", "X-Back": "1", "Keep-Alive": "timeout=5", "Upgrade": "h2"}))
    response = gateway(app).get("/", {
        "Host": "a", "Connection": "keep-alive, X-Hop, Upgrade, HTTP2-Settings", "X-Hop": "1",
        "Keep-Alive": "5", "Proxy-Connection": "close", "Upgrade": "h2c", "HTTP2-Settings": ""})
    assert own_headers(app.requests[0]) == [("host", "a")]
    assert not {"keep-alive", "upgrade"} & set(response.headers.names())
    # An HTTP/2 server has no Connection in which to name a field.
    assert ("X-Back" in response.headers) == (app.requests[0].version != "HTTP/1.1")


def test_an_old_client_needs_no_host_and_gets_no_chunks(gateway, upstream):
    app = upstream(lambda request: (request.start(), request.write("ok"), request.end()))
    response = gateway(app).raw(b"GET /old HTTP/1.0\r\n\r\n").response()
    assert (response.body, response.whole, response.headers.chunked) == (b"ok", True, False)
    assert app.requests[0].version != "HTTP/1.0" and app.requests[0].headers["Host"] == app.address


@pytest.mark.http1_upstream
def test_an_absolute_target_and_raw_bytes_in_one(gateway, upstream):
    app = upstream()
    wire = gateway(app).raw(b"GET http://library/caf\xc3\xa9?a HTTP/1.1\r\nHost: other\r\n\r\n")
    assert wire.response().status == 200
    assert app.requests[0].head.startswith(b"GET /caf\xc3\xa9?a HTTP/1.1\r\nHost: library\r\n")


def test_proxy_variables_are_ignored(gateway, upstream):
    app, proxy = upstream(), upstream()
    gw = gateway(app, env={"http_proxy": proxy.url, "ALL_PROXY": proxy.url, "no_proxy": "",
                           "NO_PROXY": ""})
    assert gw.get().status == 200 and (len(app.requests), proxy.connections) == (1, 0)
