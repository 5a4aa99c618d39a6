"""gzip, Brotli and zstd, on a pool of its own."""

import gzip
import random
import zlib
from concurrent.futures import ThreadPoolExecutor

import brotli
import pytest
import zstandard
from harness import hold, one_route

GZIP = {"Accept-Encoding": "gzip"}
TEXT = {"Content-Type": "text/plain; charset=utf-8"}
MIB = 1 << 20


def prose(size):
    return bytes(random.Random(size).choices(b"abc ", k=size))


PAGE = prose(4000)


def decoder(coding):
    """A function that takes a body's pieces, and gives what each adds."""
    return {"gzip": zlib.decompressobj(31).decompress, "br": brotli.Decompressor().process,
            "zstd": zstandard.ZstdDecompressor().decompressobj().decompress, None: bytes}[coding]


def decoded(response):
    assert response.whole
    coding = response.headers.get("Content-Encoding")
    return gzip.decompress(response.body) if coding == "gzip" else decoder(coding)(response.body)


@pytest.fixture
def exchange(gateway, upstream):
    """Sends a request through a route that compresses, has it answered, and gives the response."""
    app = upstream(hold)
    client = gateway(app, route={"compress": True}).connect()

    def run(asked=GZIP, status=200, body=PAGE, headers=TEXT, method="GET"):
        call = client.start(method, "/", asked)
        app.next_request().respond(status, body, headers)
        return call.response()
    return run


def test_a_response_is_compressed_and_its_headers_follow(protocol, exchange):
    headers = TEXT | {"ETag": '"v1"', "Accept-Ranges": "bytes", "Vary": "Origin"}
    packed = exchange(headers=headers)
    assert decoded(packed) == PAGE and len(packed.body) < len(PAGE) / 2
    assert packed.headers["ETag"] == '"v1-linkd-gzip"' and "Accept-Ranges" not in packed.headers

    for asked in ({}, {"Accept-Encoding": "gzip;q=0, deflate"}):
        plain = exchange(asked, headers=headers)
        assert (plain.body, plain.headers["ETag"]) == (PAGE, '"v1"')
        assert plain.headers["Accept-Ranges"] == "bytes"
        assert plain.headers.all("Vary") == packed.headers.all("Vary") == [
            "Origin", "Accept-Encoding"]


def test_any_length_from_1_kib_is_compressed(exchange):
    for size, fits in ((1023, False), (1024, True), (MIB, True), (MIB + 1, True)):
        body = b"a" * size
        response = exchange(body=body)
        assert decoded(response) == body
        assert ("Content-Encoding" in response.headers) == ("Vary" in response.headers) == fits


def test_the_client_ranks_the_codings_and_linkd_breaks_a_tie(exchange):
    for asked, coding in (("gzip, deflate, br, zstd", "zstd"), ("gzip, br", "br"), ("*", "gzip"),
                          ("zstd;q=0.5, gzip", "gzip"), ("br;q=0.5, identity", None)):
        response = exchange({"Accept-Encoding": asked})
        assert (response.headers.get("Content-Encoding"), decoded(response)) == (coding, PAGE)


def test_only_textual_types_are_compressed(exchange):
    types = {"application/json": True, "Application/Problem+JSON": True, "image/svg+xml": True,
             "text/html;charset=utf-8": True, "image/png": False, "text/event-stream": False,
             "application/octet-stream": False}
    assert types == {name: "Content-Encoding" in exchange(headers={"Content-Type": name}).headers
                     for name in types}


def test_what_must_not_change_is_left_alone(exchange):
    for status, headers in ((200, {"Content-Encoding": "br"}),
                            (200, {"Cache-Control": "public, No-Transform"}),
                            (200, {"Content-Digest": "sha-256=:AAAA:"}),
                            (206, {"Content-Range": "bytes 0-3999/9000"})):
        response = exchange(status=status, headers=TEXT | headers | {"ETag": '"v1"'})
        assert (response.body, response.headers["ETag"]) == (PAGE, '"v1"')
    assert exchange(GZIP | {"Cache-Control": "no-transform"}).body == PAGE
    for login, is_signed in {"AWS4-HMAC-SHA256 SignedHeaders=host": True, "AWS id:AA==": True,
                             "SharedKey me:AA==": True, 'Signature keyId="a"': True,
                             "Bearer a": False, "Token a": False}.items():
        assert (exchange(GZIP | {"Authorization": login}).body == PAGE) == is_signed, login

    noise = random.Random(1).randbytes(4000)
    assert exchange(body=noise).body == noise


def test_a_grpc_call_keeps_its_own_coding(protocol, exchange):
    kind = {"Content-Type": "application/grpc+json"}
    assert exchange(GZIP | kind, headers=kind, method="POST").body == PAGE


def test_head_and_304_keep_caches_right(exchange):
    head = exchange(method="HEAD")
    assert (head.headers["Content-Length"], head.headers["Vary"]) == ("4000", "Accept-Encoding")
    assert "Content-Encoding" not in head.headers

    for held in ('"v1-linkd-gzip"', '"v1"'):
        unchanged = exchange(GZIP | {"If-None-Match": held}, 304, b"", {"ETag": '"v1"'})
        assert (unchanged.headers["ETag"], unchanged.headers["Vary"]) == (held, "Accept-Encoding")
    assert exchange(headers=TEXT | {"ETag": 'W/"v2"'}).headers["ETag"] == 'W/"v2-linkd-gzip"'

    plain_client = exchange({"If-None-Match": '"v1-linkd-gzip"'}, 304, b"", {"ETag": '"v1"'})
    assert plain_client.headers["ETag"] == '"v1"'


def test_the_upstream_gets_its_own_tags_back_on_any_route(gateway, upstream):
    app = upstream()
    config = one_route(app, route={"compress": True})
    config["routes"].append({"path": "/*", "methods": "PUT", "upstream": "app"})
    gw = gateway(config=config)

    tags = '"a-linkd-gzip", W/"b-linkd-gzip","c-gzip", "d-linkd-gzip-2", e-linkd-gzip'
    for method, name in (("GET", "If-None-Match"), ("PUT", "If-Match")):
        gw.request(method, "/", {name: tags, "If-Range": '"a-linkd-gzip"'})
        received = app.next_request().headers
        assert received[name] == '"a", W/"b","c-gzip", "d-linkd-gzip-2", e'
        assert received["If-Range"] == '"a-linkd-gzip"'


@pytest.mark.parametrize("coding", ["gzip", "br", "zstd"])
def test_a_stream_is_flushed_whenever_it_pauses(gateway, upstream, protocol, backend, coding):
    app = upstream(hold)
    gw = gateway(app, route={"compress": True})
    call, request = gw.start("GET", "/", {"Accept-Encoding": coding}), app.next_request()
    request.start(200, {"Content-Type": "application/x-ndjson"})
    assert call.head().headers["Content-Encoding"] == coding

    decode = decoder(coding)
    for piece in (b"{}\n", b"1\n", PAGE * 50):
        request.write(piece)
        got = b""
        while len(got) < len(piece):
            got += decode(call.read())
        assert got == piece
    request.end()
    assert decoded(call.response()) == b"{}\n1\n" + PAGE * 50


def test_streams_that_have_begun_outlast_a_full_pool_and_a_reload(gateway, upstream):
    app = upstream(hold)
    gw = gateway(app, route={"compress": True}, compression={"threads": 1, "queue": 0})
    streams = []
    for done in range(1, 4):
        call, request = gw.start("GET", "/", GZIP), app.next_request()
        request.start(200, TEXT)
        assert call.head().headers["Content-Encoding"] == "gzip"
        gw.wait_for_stats("compression", completed=done)
        streams.append((call, request))
    gw.reload(one_route(app))
    for _, request in streams:
        request.write(PAGE * 100)
    (left, _), (cut, broken), (call, request) = streams
    left.abort()
    broken.close()
    request.end()
    assert decoded(call.response()) == PAGE * 100 and not cut.response().whole


def test_a_cut_response_is_not_packed(gateway, upstream):
    app = upstream(hold)
    gw = gateway(app, route={"compress": True})
    call, request = gw.start("GET", "/", GZIP), app.next_request()
    request.start(200, TEXT | {"Content-Length": 200_000})
    request.write(PAGE)
    request.close()
    assert call.response().reason == "upstream_closed"


def test_the_pool_exists_only_while_a_route_compresses(gateway, upstream):
    app = upstream(lambda request: request.respond(200, PAGE, TEXT))
    gw = gateway(app)
    assert gw.get("/", GZIP).body == PAGE
    assert "compression" not in gw.stats()["pools"]

    gw.reload(one_route(app, route={"compress": True}))
    assert gw.get("/", GZIP).body != PAGE
    gw.wait_for_stats("compression", submitted=1, completed=1)
    gw.wait_for_stats(submitted=2, completed=2)

    gw.reload(one_route(app))
    assert "compression" not in gw.stats()["pools"]


@pytest.mark.parametrize("queue", [0, 64])
def test_a_full_or_slow_pool_lets_responses_out_uncompressed(gateway, upstream, queue):
    body = prose(MIB // 2)  # of so few letters that the highest level takes long over it
    app = upstream(hold)
    gw = gateway(app, route={"compress": True},
                 compression={"threads": 1, "queue": queue, "level": 9})

    calls = [gw.start("GET", "/", GZIP) for _ in range(16)]
    requests = app.wait_for(len(calls))
    for request in requests:
        request.start(200, TEXT | {"Content-Length": len(body)})
        request.write(body[:-1])
    for request in requests:
        request.write(body[-1:])
    with ThreadPoolExecutor(len(calls)) as readers:
        responses = list(readers.map(lambda call: call.response(), calls))

    assert all(decoded(response) == body for response in responses)
    plain = sum(response.body == body for response in responses)
    assert 0 < plain < len(calls)
    refused = 0 if queue else plain
    gw.wait_for_stats("compression", rejected=refused, completed=len(calls) - refused)
    gw.wait_for_stats(rejected=0, completed=len(calls))
    assert not any(entry["reason"] for entry in gw.access_log(len(calls)))
