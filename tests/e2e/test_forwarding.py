"""What an upstream is told about a request, and which of a client's claims are believed."""

import re

import pytest
from harness import hold

CLAIMS = [
    ("X-Forwarded-For", "192.0.2.1"), ("X-Forwarded-Proto", "gopher"), ("X-Real-IP", "192.0.2.2"),
    ("X-Forwarded-Host", "claimed.example"), ("X-Forwarded-Port", "1"), ("X-Request-Id", "claimed"),
    ("X-Forwarded-Prefix", "/claimed"), ("Forwarded", "for=192.0.2.3"),
]
MISSPELLED = [(name.replace("-", mark), value)
              for name, value in CLAIMS if "-" in name for mark in "_."]
TRACEPARENT = "00-1234567890abcdef1234567890abcdef-fedcba0987654321-00"


def seen(app, *ignored):
    return {name.lower(): value for name, value in app.next_request().headers
            if name.lower() not in ignored}


def test_an_untrusted_clients_claims_are_replaced(gateway, upstream, protocol):
    app = upstream()
    gw = gateway(app)

    response = gw.get("/", [("Host", "shop.example:81"), *CLAIMS, *MISSPELLED, ("X_Mine", "1")])
    assert re.fullmatch("[0-9a-f]{32}", response.headers["X-Request-Id"])
    assert len(set(app.requests[0].headers.names())) == len(app.requests[0].headers)
    assert seen(app, "x-request-timeout-ms") == {
        "host": "shop.example:81", "x_mine": "1",
        "x-forwarded-for": "127.0.0.1", "x-real-ip": "127.0.0.1",
        "x-forwarded-proto": "http" if protocol == "http1" else "https",
        "x-forwarded-host": "shop.example:81",
        "x-forwarded-port": "81",
        "x-request-id": response.headers["X-Request-Id"],
    }


def test_a_trusted_proxys_are_kept(gateway, upstream):
    app = upstream()
    gw = gateway(app, trusted_proxies=["127.0.0.1"])

    assert gw.get("/", CLAIMS + MISSPELLED).headers["X-Request-Id"] == "claimed"
    assert seen(app, "host", "x-request-timeout-ms") == {
        **{name.lower(): value for name, value in CLAIMS},
        "x-forwarded-for": "192.0.2.1, 127.0.0.1", "x-real-ip": "192.0.2.1"}

    assert len(gw.get("/", {"X-Request-Id": 'a"b'}).headers["X-Request-Id"]) == 32
    stranger = gw.connect(source="127.0.0.2").get("/", CLAIMS)
    assert stranger.headers["X-Request-Id"] != "claimed"
    assert app.requests[-1].headers["X-Forwarded-For"] == "127.0.0.2"


def test_the_client_is_the_last_hop_that_is_not_trusted(gateway, upstream):
    app = upstream()
    gw = gateway(app, trusted_proxies=["127.0.0.1", "10.0.0.0/8"])
    cases = [
        (["192.0.2.9, 192.0.2.1, 10.0.0.1"], "192.0.2.1"),
        (["192.0.2.9", "192.0.2.1:5000,", "10.0.0.1"], "192.0.2.1"),
        (["[2001:DB8::1]:443"], "2001:db8::1"),
        (["10.0.0.2, 10.0.0.1"], "10.0.0.2"),
        (["192.0.2.9, unknown, 10.0.0.1"], "10.0.0.1"),
        (["<script>"], "127.0.0.1"),
        ([], "127.0.0.1"),
    ]
    for count, (values, client) in enumerate(cases, 1):
        gw.get("/", [("X-Forwarded-For", value) for value in values])
        received = app.next_request().headers
        assert received["X-Real-IP"] == client
        assert received["X-Forwarded-For"] == ", ".join([*values, "127.0.0.1"])
        assert gw.access_log(count)[-1]["client"] == client


def test_a_client_on_a_unix_socket_has_no_address(gateway, upstream, tmp_path):
    app = upstream()
    gw = gateway(app, listen=f"unix:{tmp_path}/s")
    gw.get("/", CLAIMS)
    assert not {"x-forwarded-for", "x-real-ip"} & seen(app).keys()

    gw.reload(gw.config | {"trusted_proxies": "unix"})
    gw.get("/", CLAIMS)
    received = app.next_request().headers
    assert received["X-Forwarded-For"] == received["X-Real-IP"] == "192.0.2.1"


def test_a_tenant_is_believed_only_from_a_trusted_proxy(gateway, upstream):
    gw = gateway(upstream(), trusted_proxies=["127.0.0.2"], tenant_header="X-Tenant")
    for count, (source, tenant) in enumerate([("127.0.0.2", "acme"), ("127.0.0.1", "127.0.0.1")]):
        gw.connect(source=source).get("/", {"X-Tenant": "acme"})
        assert gw.access_log(count + 1)[-1]["tenant"] == tenant


def test_a_valid_trace_is_continued_and_none_is_invented(gateway, upstream):
    app = upstream()
    gw = gateway(app)
    gw.get("/", {"traceparent": TRACEPARENT, "tracestate": "a=1"})
    received = app.next_request().headers
    assert (received["traceparent"], received["tracestate"]) == (TRACEPARENT, "a=1")

    for parents in ([], [TRACEPARENT.upper()], [TRACEPARENT] * 2):
        gw.get("/", [*(("traceparent", parent) for parent in parents), ("tracestate", "a=1")])
        received = app.next_request().headers
        assert "traceparent" not in received and "tracestate" not in received


def test_a_client_may_shorten_the_deadline_and_nothing_else(gateway, upstream):
    app = upstream()
    gw = gateway(app, route={"deadline": "100s"})

    def told(*values):
        gw.get("/", [("X-Request-Timeout-Ms", value) for value in values])
        return int(app.next_request().headers["X-Request-Timeout-Ms"])

    assert 10_000 < told("30000") <= 30_000
    assert 10_000 < told("30000", "90000") <= 30_000
    for ignored in ("200000", "9" * 19, "9" * 30, "-5", "1.5", "5ms", ""):
        assert 80_000 < told(ignored) <= 100_000

    asked = len(app.requests)
    assert gw.get("/", {"X-Request-Timeout-Ms": 0}).reason == "deadline_in_queue"
    assert len(app.requests) == asked


def test_a_response_has_one_id_and_one_date(gateway, upstream):
    app = upstream(hold)
    gw = gateway(app)
    date = "Mon, 01 Jan 2001 00:00:00 GMT"

    call, request = gw.start("GET", "/"), app.next_request()
    request.respond(200, "", {"X-Request-Id": "its own", "Date": date})
    headers = call.response().headers
    assert (headers["X-Request-Id"], headers["Date"]) == (request.headers["X-Request-Id"], date)

    call = gw.start("GET", "/")
    app.next_request().respond()
    assert re.fullmatch(r"\w{3}, \d\d \w{3} \d{4} [\d:]{8} GMT", call.response().headers["Date"])


def test_a_route_edits_headers_both_ways(gateway, upstream):
    app = upstream(lambda request: request.respond(200, "", [
        ("Server", "secret"), ("X-Frame-Options", "a"), ("x-frame-options", "b"), ("X-Kept", "1")]))
    gw = gateway(app, route={
        "request_headers": {"set": {"X-Role": "guest", "X-Forwarded-Proto": "https"},
                            "remove": ["Cookie", "Expect"]},
        "response_headers": {"set": {"X-Frame-Options": "DENY", "Cache-Control": "max-age=600"},
                             "remove": ["server"]}})

    headers = gw.request("PUT", "/", [("x-role", "root"), ("X_Role", "root"), ("Cookie", "a=1"),
                                      ("Expect", "100-continue")], "body").headers
    received = app.next_request().headers
    assert (received["X-Role"], received["X-Forwarded-Proto"]) == ("guest", "https")
    assert not {"x_role", "cookie", "expect"} & set(received.names())
    assert (headers["X-Frame-Options"], headers["X-Kept"]) == ("DENY", "1")
    assert "Server" not in headers and headers["Cache-Control"] == "max-age=600"

    app.stop()
    failure = gw.get()
    assert (failure.status, failure.headers["X-Frame-Options"]) == (502, "DENY")
    assert "Cache-Control" not in failure.headers


@pytest.mark.parametrize("name", ["CDN-Cache-Control", "Example-CDN-Cache-Control",
                                  "Surrogate-Control", "X-Accel-Expires", "Expires"])
def test_no_edit_lets_a_cache_in_front_keep_a_fallback(gateway, upstream, name):
    app = upstream()
    gw = gateway(app, route={"response_headers": {"set": {name: "max-age=600"}},
                             "fallback": {"status": 200}})
    assert name in gw.get().headers
    app.stop()
    fallback = gw.get()
    assert "X-Fallback" in fallback.headers and name not in fallback.headers


@pytest.mark.parametrize("settings, host", [
    ({}, "shop.example"),
    ({"upstream": {"host_header": "upstream"}}, None),
    ({"route": {"request_headers": {"set": {"Host": "set.example"}}}}, "set.example"),
])
def test_the_host_that_the_upstream_sees(gateway, upstream, settings, host):
    app = upstream()
    gateway(app, **settings).get("/", {"Host": "shop.example"})
    received = app.next_request().headers
    assert (received["Host"], received["X-Forwarded-Host"]) == (host or app.address, "shop.example")


def test_the_forwarded_port_is_the_one_that_the_client_used(gateway, upstream):
    app = upstream()
    gw = gateway(app, trusted_proxies=["127.0.0.1"], protocol="tls")
    for protocol, headers, port in (
            ("http1", {"Host": "shop.example"}, "80"),
            ("tls", {"Host": "shop.example"}, "443"),
            ("tls", {"Host": "[::1]:8443"}, "8443"),
            ("http1", {"Host": "linkd:8000", "X-Forwarded-Proto": "https"}, "443"),
            ("http1", {"X-Forwarded-Proto": "https", "X-Forwarded-Host": "a.example:444"}, "444"),
            ("http1", {"X-Forwarded-Proto": "https", "X-Forwarded-Port": "445"}, "445")):
        gw.connect(protocol).get("/", headers)
        assert app.next_request().headers["X-Forwarded-Port"] == port, headers


def test_an_ipv6_client_is_its_network_as_a_tenant(gateway, upstream):
    gw = gateway(upstream(), trusted_proxies=["127.0.0.1"])
    cases = [("2001:db8:0:1::1", "2001:db8:0:1::/64"), ("2001:db8:0:1:ff::2", "2001:db8:0:1::/64"),
             ("2001:db8:0:2::1", "2001:db8:0:2::/64"), ("::ffff:192.0.2.1", "192.0.2.1")]
    for count, (client, tenant) in enumerate(cases, 1):
        gw.get("/", {"X-Forwarded-For": client})
        assert gw.access_log(count)[-1]["tenant"] == tenant


STRIP = {"path": "/app/*", "strip_prefix": "/app"}


@pytest.mark.parametrize("route, cases", [
    ({}, {"{own}/a?b#c": "http://shop.example/a?b#c", "{own}": "http://shop.example",
          "/a": None, "https://shop.example/a": None, "http://127.0.0.1:1/a": None,
          "{own}.example/a": None, "{own}@other.example/": None}),
    (STRIP, {"/login#top": "/app/login#top", "/": "/app/", "{own}/a": "http://shop.example/app/a",
             "{own}/app/a": "http://shop.example/app/app/a", "/app/a": None, "login": None,
             "https://SHOP.example/a": "https://SHOP.example/app/a", "//other.example/a": None,
             "https://other.example/a?next=/a": None, "mailto:a@shop.example": None}),
    (STRIP | {"replace_prefix": "/app/v2"}, {"/app/v2/a": "/app/a", "/app/v20": None}),
    ({"strip_prefix": "/", "replace_prefix": "/v2"},
     {"/v2": "/", "/v2//other.example": "/other.example", "/v2/\\other.example": "/other.example"}),
    (STRIP | {"rewrite_location": False}, {"/login": None, "{own}/a": None}),
])
def test_a_location_is_mapped_back_to_what_the_client_sees(gateway, upstream, route, cases):
    app = upstream(hold)
    gw = gateway(app, route=route)
    for given, expected in cases.items():
        given = given.format(own=app.url)
        call = gw.start("GET", "/app/x", {"Host": "shop.example"})
        app.next_request().respond(302, "", {"Location": given, "Content-Location": given})
        headers = call.response().headers
        assert headers["Location"] == headers["Content-Location"] == (expected or given)


def test_the_url_of_a_refresh_is_mapped_like_a_location(gateway, upstream):
    app = upstream(hold)
    gw = gateway(app, route={"path": "/app/*", "strip_prefix": "/app"})
    cases = {f"0;url={app.url}/a?b=c;d": "0;url=http://shop.example/app/a?b=c;d",
             "5; URL = '/next'": "5; URL = '/app/next'", '1; url="/a': '1; url="/app/a',
             "0,url=/a": "0,url=/app/a", "0 url=/a": "0 url=/app/a", "0; /a": "0; /app/a",
             "0.5; /a?url=/b": "0.5; /app/a?url=/b", "0; urls": None, "/a": None,
             "30": None, "1; url=": None, "1; url='": None, "1; url=https://other.example/": None}
    for given, expected in cases.items():
        call = gw.start("GET", "/app/x", {"Host": "shop.example"})
        app.next_request().respond(200, "", {"Refresh": given})
        assert call.response().headers["Refresh"] == (expected or given)
