"""Servers that bend HTTP: what is unambiguous is served, and always written out clean."""

import re
import socket

import pytest

from harness import ok, raw
from harness.backends import only

pytestmark = [pytest.mark.usefixtures("backend"), pytest.mark.http1_upstream]

OK = b"HTTP/1.1 200 OK\r\n"
SIZED = b"Content-Length: 2\r\n\r\nok"
CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n"

# A NUL, a bare CR or a long trailer, which some versions of it refuse.
BEYOND_LIBCURL = rb"\0|\r[^\n]|t{4096}"


@pytest.mark.parametrize("response, value", [
    (OK + b"X: a;\r\n \tb\n c\r\n" + SIZED, "a; b c"),
    (OK + b"X: a\nY: b\r\n" + SIZED, "a"),
    (b"HTTP/1.0 200 OK\r\nX: a\n\nok", "a"),
    (OK + b"X \t: a\r\n" + SIZED, "a"),
    (OK + b"X: a\rSet-Cookie: b\r\n" + SIZED, "a Set-Cookie: b"),
    (OK + b"X: a\0b\x01c\x7f\r\n" + SIZED, "a b c"),
    (b"HTTP/1.1 200 OK\rSet-Cookie: b\r\nX: a\r\n" + SIZED, "a"),
    (OK + b": b\r\nX: a\r\n" + SIZED, "a"),
    (OK + b"Id[0]: b\r\nX: a\r\n" + SIZED, "a"),
    (OK + b"X: a\r\nContent-Length: 2\r\n" + SIZED, "a"),
    (OK + b"X: a\r\nContent-Length: 7\r\n" + CHUNKED + b"2\r\nok\r\n0\r\n\r\n", "a"),
    (OK + b"X: a\r\n" + CHUNKED + b"1 \no\n1;a=b;c\r\nk\r\n0\n\n", "a"),
    (OK + b"X: a\r\n" + CHUNKED + b"2\r\nok\r\n0\r\nT: " + b"t" * 200000 + b"\r\n\r\n", "a"),
], ids=lambda value: repr(value)[:60])
@only("native", "libcurl")
def test_a_sloppy_response_is_served_clean(gateway, upstream, backend, response, value):
    gw = gateway(upstream(raw(response)), protocol="http2")
    for protocol in ("http1", "http2"):
        got = gw.connect(protocol).get()
        if backend.client == "libcurl" and re.search(BEYOND_LIBCURL, response) and \
                (got.reason == "upstream_invalid" or not got.whole):
            continue
        assert (got.status, got.headers["X"], got.body, got.whole) == (200, value, b"ok", True)
        assert "Set-Cookie" not in got.headers


@pytest.mark.parametrize("framing, connections", [
    (b"Content-Length: 2\r\n" + SIZED, 1),
    (b"Content-Length: 2\r\n" + CHUNKED + b"2\r\nok\r\n0\r\n\r\n", 2),
    (b"Content-Length : 2\r\n\r\nok", 2),
])
def test_doubtful_framing_ends_the_connection(gateway, upstream, framing, connections):
    app = upstream(raw(OK + framing, close=False))
    client = gateway(app, pool={"threads": 1}).connect()
    assert client.get().body == client.get().body == b"ok"
    assert app.connections == connections


@only("native")
@pytest.mark.parametrize("response, quoted", [
    (b"SSH-2.0-OpenSSH\r\n", '"SSH-2.0-OpenSSH"'),
    (OK + b"Warning in line\x1b 7\r\n" + SIZED, '"Warning in line  7"'),
    (OK + b"Content-Length: 3\r\n" + SIZED, '"Content-Length: 2"'),
    (OK + CHUNKED + b"<html>\r\n", '"<html>"'),
])
def test_the_log_quotes_the_line_at_fault(gateway, upstream, response, quoted):
    gw = gateway(upstream(raw(response)))
    got = gw.get()
    assert got.reason == "upstream_invalid" or not got.whole
    gw.wait_for_stderr(f"upstream app: a request to .* failed: .*{quoted}")


@only("native")
@pytest.mark.parametrize("tail, is_whole", [(b"", True), (b"\x17\x03\x03\x00\x40half", False)])
def test_tls_may_end_without_its_notice_but_not_within_a_record(gateway, upstream, certificates,
                                                                tail, is_whole):
    def abrupt(request):
        request.send(OK + b"\r\nok")
        socket.socket.send(request.wire.sock, tail)
        request.wire.half_close()
        request.wait_closed()

    app = upstream(abrupt, tls=certificates.issue())
    got = gateway(app, upstream={"ca_file": certificates.ca}).get()
    assert (got.body, got.whole) == (b"ok", is_whole)


def test_a_server_that_cuts_its_streams_is_ejected(gateway, upstream):
    for kind in (b"text/html", b"text/event-stream"):
        cutter = upstream(raw(OK + b"Content-Type: %s\r\n" % kind + CHUNKED + b"2\r\nok\r\n"))
        gw = gateway([cutter, upstream(ok)])
        for _ in range(60):
            gw.get()
        assert [server["ejections"] > 0 for server in gw.stats()["upstreams"]["app"]["servers"]] \
            == [True, False]
