"""A real application gives the same answers through linkd as it does directly."""

import gzip
import json
import zlib

import pytest

from harness import Http1Client, Wire
from harness.programs import gunicorn

pytestmark = [pytest.mark.usefixtures("backend"), pytest.mark.http1_upstream]

# What describes one connection, or one moment, and what linkd documents adding.
RESPONSE_NOISE = {"connection", "transfer-encoding", "date", "x-request-id"}
ADDED = {"x-forwarded-for", "x-forwarded-proto", "x-forwarded-host", "x-forwarded-port",
         "x-real-ip", "x-request-id", "traceparent", "x-request-timeout-ms"}

FORM = {"Content-Type": "application/x-www-form-urlencoded"}
PARTS = b'--b\r\nContent-Disposition: form-data; name="f"; filename="f"\r\n\r\n\0\xff\r\n--b--\r\n'
REQUESTS = [
    *(("GET", path, {}, None) for path in (
        "/get?a=1&a=2&b=%E4%B9%A6&c", "/anything/a%2Fb//c;d", "/html", "/encoding/utf8", "/xml",
        "/image/png", "/gzip", "/deflate", "/bytes/100000?seed=1", "/stream/3", "/no-such-page",
        "/stream-bytes/90000?seed=2&chunk_size=999", "/drip?numbytes=3&duration=0.01&delay=0",
        "/redirect/2", "/absolute-redirect/1", "/cookies/set?a=1&b=2", "/basic-auth/u/p",
        "/response-headers?X-Two=1&X-Two=2&X-Empty=", "/etag/a",
        *(f"/status/{status}" for status in (204, 304, 307, 402, 418, 500, 503)))),
    ("GET", "/headers", [("X-Two", "1"), ("X-Empty", ""), ("X-Two", "2"), ("Accept", "a/b")], None),
    ("GET", "/cookies", {"Cookie": "a=1; b=2"}, None),
    ("GET", "/basic-auth/u/p", {"Authorization": "Basic dTpw"}, None),
    ("GET", "/range/1000", {"Range": "bytes=10-19"}, None),
    ("GET", "/range/10", {"Range": "bytes=50-60"}, None),
    ("GET", "/etag/a", {"If-None-Match": '"a"'}, None),
    ("GET", "/anything", {}, "a body"),
    ("HEAD", "/html", {}, None),
    ("POST", "/get", {}, ""),
    ("POST", "/post", {}, ""),
    ("POST", "/post", FORM, "a=1&b=%20"),
    ("POST", "/post", {"Content-Type": "multipart/form-data; boundary=b"}, PARTS),
    ("PUT", "/put", {}, bytes(range(256)) * 1000),
    ("PATCH", "/patch", {"Content-Type": "application/json"}, '{"a": [1, null]}'),
    ("DELETE", "/delete", {}, None),
    ("OPTIONS", "/get", {"Origin": "http://library", "Access-Control-Request-Headers": "x"}, None),
    ("PROPFIND", "/anything", {"Depth": "1"}, None),
]


@pytest.fixture(scope="module")
def httpbin():
    with gunicorn("httpbin:app") as address:
        yield address


def without_added_headers(document):
    if "headers" in document:
        document["headers"] = {name: value for name, value in document["headers"].items()
                               if name.lower() not in ADDED}
    return document


def essence(response):
    """httpbin echoes request headers in its JSON, so there the added ones change the length."""
    noise, body = RESPONSE_NOISE, response.body
    if response.headers.all("Content-Type")[:1] == ["application/json"] and body:
        decode = {"gzip": gzip.decompress, "deflate": zlib.decompress, None: bytes}
        text = decode[response.headers.get("Content-Encoding")](body)
        documents = text.splitlines() if text.startswith(b'{"') else [text]
        body = [without_added_headers(json.loads(document)) for document in documents]
        noise = noise | {"content-length"}
    if response.status == 204:
        noise = noise | {"content-length"}  # which gunicorn sends, and RFC 9110 forbids
    headers = [(name.lower(), value) for name, value in response.headers]
    return response.status, sorted(each for each in headers if each[0] not in noise), body


def test_httpbin_answers_the_same_through_linkd(gateway, httpbin, protocol):
    client = gateway(f"http://{httpbin}").connect()
    for method, path, headers, body in REQUESTS:
        # Directly, it is told the scheme as a proxy would tell it, since it builds URLs from that.
        scheme = [("X-Forwarded-Proto", "http" if protocol == "http1" else "https")]
        pairs = list(headers.items() if isinstance(headers, dict) else headers)
        with Http1Client(Wire.connect(httpbin), client.host) as direct:
            expected = direct.request(method, path, pairs + scheme, body)
        response = client.request(method, path, headers, body)
        assert response.whole and essence(response) == essence(expected), (method, path)
