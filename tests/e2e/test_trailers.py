"""Trailers, in each direction and between any two protocols."""

import hashlib

import pytest

from harness import Gate, raw

SUM = [("x-sum", "abc"), ("x-sum", "def")]
STREAMS = {"buffer_request": 0}
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n"


def upload(gw, body, trailers, headers=()):
    call = gw.start("POST", "/", headers, body, stream=True)
    call.finish(trailers)
    return call.response()


@pytest.mark.parametrize("size", [0, 5, 200_000])
def test_they_pass_both_ways(gateway, upstream, protocol, backend, size):
    def mirror(request):
        request.start(200, {"Trailer": request.headers["Trailer"]})
        if request.body:
            request.write(request.body)
        request.end(request.trailers)

    app = upstream(mirror)
    gw = gateway(app, route=STREAMS)
    response = upload(gw, bytes(size), SUM, {"Trailer": "x-sum", "TE": "trailers"})
    assert (response.body, response.trailers) == (bytes(size), SUM)
    assert response.headers["Trailer"] == "x-sum"
    assert app.next_request().headers["TE"] == "trailers"


def test_te_goes_on_only_if_the_client_sent_it(gateway, upstream, backend):
    app = upstream(lambda request: (request.start(), request.write("a"), request.end(SUM)))
    gw = gateway(app)
    for offer, passed in [("gzip", []), ("gzip, trailers", ["trailers"])]:
        assert gw.get("/", {"TE": offer}).trailers == SUM
        assert app.next_request().headers.all("TE") == passed


@pytest.mark.parametrize("size, announced", [(5, {}), (200_000, {"Trailer": "x-sum"})])
def test_a_length_gives_way_to_them(gateway, upstream, protocol, size, announced):
    app = upstream(lambda request: request.respond(200, bytes(size), announced, SUM))
    response = gateway(app, upstream={"protocol": "http2"}).get()
    assert (response.body, response.trailers) == (bytes(size), SUM)

    app = upstream()
    gw = gateway(app, protocol="http2", route=STREAMS)
    upload(gw, bytes(size), SUM, {"Content-Length": size, "Trailer": "x-sum"})
    request = app.next_request()
    assert (request.body, request.trailers) == (bytes(size), SUM)


@pytest.mark.parametrize("buffer, size", [("auto", 0), ("auto", 5), ("auto", 200_000), ("1KiB", 5)])
def test_they_cost_no_upload_the_length_that_its_route_gives_it(gateway, upstream, protocol, buffer,
                                                                size):
    app = upstream()
    gw = gateway(app, route={"buffer_request": buffer})
    for length in [{}, {"Content-Length": size}] if protocol == "http2" and size else [{}]:
        assert upload(gw, bytes(size), SUM, {"Trailer": "x-sum", **length}).status == 200
        request = app.next_request()
        assert (request.body, request.headers["Content-Length"]) == (bytes(size), str(size))
        assert not request.headers.all("Trailer")


def test_an_http2_upstream_gets_them_by_default(gateway, upstream, protocol):
    app = upstream()
    assert upload(gateway(app, upstream={"protocol": "http2"}), "body", SUM).status == 200
    assert app.next_request().trailers == SUM


def test_an_http_1_0_client_gets_the_body_alone(gateway, upstream):
    gw = gateway(upstream(raw(CHUNKED + b"X-Sum: 1\r\n\r\n")))
    assert gw.raw(b"GET / HTTP/1.0\r\n\r\n").response().body == b"a"


def test_those_that_are_invalid_or_could_frame_a_response_are_left_out(gateway, upstream, protocol):
    lines = b"Content-Length: 9\r\nno field\r\nBad Name: 1\r\nx-bad: a\0b\r\nx-good:  1 \r\n\r\n"
    response = gateway(upstream(raw(CHUNKED + lines))).get()
    assert (response.body, response.whole, response.trailers) == (b"a", True, [("x-good", "1")])


@pytest.mark.parametrize("buffer", ["auto", 0])
def test_a_client_cannot_say_in_one_what_it_may_not_in_a_header(gateway, upstream, protocol,
                                                                tmp_path, buffer):
    keys = tmp_path / "keys"
    keys.write_text(f"{hashlib.sha256(b'secret').hexdigest()} ann\n")
    app = upstream()
    gw = gateway(app, identity_header="X-User", upstream={"protocol": "http2"}, route={
        "auth": {"api_keys": keys}, "buffer_request": buffer,
        "request_headers": {"set": {"X-Role": "guest"}, "remove": ["X-Debug"]}})
    forged = ["x-user", "x_user", "x-forwarded-for", "x_real_ip", "authorization", "cookie",
              "x-role", "x-debug", "x-request-id", "x-api-key", "x-original-url",
              "x_rewrite_url", "x-http-method-override"]
    trailers = [(name, "1") for name in forged] + SUM
    assert upload(gw, "body", trailers, {"X-API-Key": "secret"}).status == 200
    assert app.next_request().trailers == SUM


def test_they_are_held_to_the_limit_on_a_head(gateway, upstream, protocol):
    gw = gateway(upstream(Gate()), limits={"request_head": "1KiB"})
    assert upload(gw, "body", [("x-long", "x" * 2000)]).reason == "head_too_large"
