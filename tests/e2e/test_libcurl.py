"""What is particular to `client: libcurl`: its pool of workers, and proxies. The cases that it
shares with the native client are those that take the `backend` fixture."""

import contextlib
import re

import pytest

from harness import ROOT, echo, hold, one_route, raw
from harness.programs import forward_proxy

LIBCURL = {"client": "libcurl"}
UPGRADE = {"Connection": "Upgrade", "Upgrade": "websocket"}
LARGE = bytes(range(256)) * 4000


def test_the_shipped_file_proxies_with_libcurl_on_a_pool_of_workers(gateway, upstream):
    app = upstream(lambda request: request.respond(200, "a book"))
    text = (ROOT / "conf/linkd.conf").read_text().replace("http://127.0.0.1:8080", app.url)
    gw = gateway(config=re.sub(r"(?m)^listen:.*", "", text))
    workers = int(re.search(r"threads: (\d+)", text)[1])
    assert len({name for name in gw.thread_names() if name.startswith("business-")}) == workers

    calls = gw.traced("connect,sendto,sendmsg,write,writev,recvfrom,read,readv",
                      lambda: gw.get("/books/1").text == "a book", options=["--decode-fds=socket"])
    with_upstream = {thread for thread, call in calls if f":{app.port}]" in call}
    with_client = {thread for thread, call in calls if f"[{gw.address}->" in call}
    assert len(with_upstream) == 1 and with_upstream.pop().startswith("business-")
    assert with_client and not any(thread.startswith("business-") for thread in with_client)


def test_libcurl_implies_workers_unless_threads_are_stated(gateway, upstream):
    app = upstream()
    gw = gateway(config={
        "upstreams": {"implied": {"servers": app.url, **LIBCURL}, "native": app.url,
                      "stated": {"servers": app.url, **LIBCURL}},
        "pools": {"named": {}, "stated": {"threads": 0}},
        "routes": [{"path": "/named", "upstream": "implied", "pool": "named"},
                   *({"path": f"/{name}", "upstream": name}
                     for name in ("implied", "native", "stated"))]})
    pools = {name.rpartition("-")[0] for name in gw.thread_names()}
    assert pools & {"implied", "named", "native", "stated"} == {"implied", "named"}
    assert gw.get("/implied").status == gw.get("/stated").status == 200


def test_a_reload_changes_the_client(gateway, upstream):
    app = upstream()
    gw = gateway(app, pool={"threads": 1})
    for client, connection in (("native", 1), ("libcurl", 2), ("libcurl", 2), ("native", 1)):
        gw.reload(one_route(app, pool={"threads": 1},
                            upstream={"client": client, "max_idle_time": "1h"}))
        assert gw.get().status == 200 and app.requests[-1].connection == connection


# Proxies


@pytest.fixture
def start_proxy(free_port, tmp_path):
    with contextlib.ExitStack() as running:
        yield lambda scheme: running.enter_context(forward_proxy(scheme, free_port(), tmp_path))


@pytest.fixture(params=["http", "socks5"])
def proxy(request, start_proxy):
    return start_proxy(request.param)


@pytest.fixture(params=["tcp", "https"])
def app(request, upstream, certificates, proxy):
    """An upstream, whose `keys` lead to it through the proxy."""
    is_tls = request.param == "https"
    started = upstream(echo, tls=certificates.issue("app.test") if is_tls else None)
    started.keys = LIBCURL | {"proxy": proxy}
    if is_tls:
        started.keys |= {"ca_file": certificates.ca, "tls_name": "app.test"}
    return started


def test_requests_go_through_a_real_proxy(gateway, app):
    gw = gateway(app, upstream=app.keys)
    calls = gw.traced("connect", lambda: gw.request("POST", "/a%2Fb?c", body="hi").text == "hi")
    assert calls and not any(f"htons({app.port})" in call for _, call in calls)
    assert app.requests[0].target == "/a%2Fb?c"
    assert "Proxy-Authorization" not in app.requests[0].headers
    assert gw.request("PUT", "/", body=LARGE).body == LARGE

    call = gw.start("POST", "/", body=LARGE, stream=True)
    call.finish()
    assert call.response().body == LARGE

    refused = gw.get("/", UPGRADE)
    assert (refused.status, refused.reason) == (501, "upgrade_via_proxy")
    assert len(app.requests) == 3


def test_a_client_cannot_choose_where_a_proxy_goes(gateway, app, upstream):
    other = upstream()
    gw = gateway(app, upstream=app.keys)
    for target in ("/", f"http://{other.address}/", f"//{other.address}/", f"/@{other.address}/",
                   f"/?@{other.address}"):
        request = f"GET {target} HTTP/1.1\r\nHost: {other.address}\r\n\r\n"
        assert gw.raw(request.encode()).response().status == 200
    assert (len(app.requests), other.connections) == (5, 0)


def test_a_proxys_credentials_are_never_shown(gateway, linkd, app):
    keys = app.keys | {"proxy": app.keys["proxy"].replace("s3%2Dcret", "wr0ng")}
    gw = gateway(app, upstream=keys, log_level="debug")
    response = gw.get()
    assert (response.status, response.reason, app.connections) == (502, "upstream_refused", 0)

    gw.reload(one_route(app, upstream=app.keys))
    assert gw.get().status == 200
    shown = [gw.stderr(), gw.admin("/stats").text, gw.admin("/metrics").text, response.text,
             str(gw.access_log(2)), linkd("-T", config=one_route(app, upstream=keys)).stdout]
    assert "@localhost" in shown[-1] and not re.search("wr0ng|s3(-|%2D)cret", "".join(shown))


def test_a_servers_own_challenge_comes_through_a_proxy(gateway, upstream, proxy):
    app = upstream(lambda request: request.respond(401, "who", {"WWW-Authenticate": "Basic"}))
    response = gateway(app, upstream=LIBCURL | {"proxy": proxy}).get()
    assert (response.status, response.headers["WWW-Authenticate"]) == (401, "Basic")


def test_the_proxy_is_given_the_servers_name_for_requests_and_checks(gateway, upstream):
    proxy = upstream()
    gw = gateway("http://app.invalid:81",
                 upstream=LIBCURL | {"proxy": proxy.url, "health_check": "/up"})
    assert proxy.next_request().target == "http://app.invalid:81/up"
    assert gw.get("/a", {"Host": "shop"}).status == gw.request("OPTIONS", "*").status == 200
    seen = {request.target: request.headers for request in proxy.requests}
    assert "http://app.invalid:81" in seen
    headers = seen["http://app.invalid:81/a"]
    assert (headers["Host"], headers["X-Forwarded-Host"]) == ("app.invalid:81", "shop")

    proxy.handler = raw(b"HTTP/1.1 407 Who\r\nContent-Length: 0\r\n\r\n")
    assert gw.get().reason == "upstream_refused"
    gw.wait_for_stderr("its proxy wants other credentials")
    assert "resolve" not in gw.stderr()


def test_a_tunnel_that_the_proxy_refuses_is_502(gateway, upstream):
    proxy = upstream(raw(b"HTTP/1.1 403 No\r\nContent-Length: 0\r\n\r\n"))
    gw = gateway("https://app.invalid", upstream=LIBCURL | {"proxy": proxy.url})
    assert gw.get("/", {"Cookie": "a=b"}).reason == "upstream_refused"
    request = proxy.requests[0]
    assert (request.method, request.target) == ("CONNECT", "app.invalid:443")
    assert "Cookie" not in request.headers
    gw.wait_for_stderr("is down: .*403")


def test_a_login_through_a_proxy_shares_no_connection(gateway, upstream, start_proxy):
    app = upstream()
    gw = gateway(app, upstream=LIBCURL | {"proxy": start_proxy("socks5")}, pool={"threads": 1})
    for headers in ({}, {"Authorization": "Negotiate YQ=="}, {}):
        assert gw.get("/", headers).status == 200
    assert [request.connection for request in app.requests] == [1, 2, 1]


def test_an_upload_streams_through_a_proxy_and_may_end_early(gateway, upstream, start_proxy):
    app = upstream(hold, read_body=False)
    gw = gateway(app, upstream=LIBCURL | {"proxy": start_proxy("socks5")},
                 route={"buffer_request": 0})

    def begin(length):
        call = gw.start("POST", "/", length, "part", stream=True)
        request = app.next_request()
        assert request.read() == b"part"
        return call, request

    for length in ({}, {"Content-Length": 8}):
        call, request = begin(length)
        call.send("rest")
        call.finish()
        request.respond(200, request.read_body())
        assert call.response().body == b"rest" and request.whole

        call, request = begin(length)
        call.abort()
        assert request.read() == b"" and request.whole is False

        for ending in (b"Content-Length: 2\r\n\r\nno", b"\r\nno"):
            call, request = begin(length)
            request.send(b"HTTP/1.1 413 Large\r\n" + ending)
            request.wire.half_close()
            response = call.response()
            assert (response.status, response.body, response.whole) == (413, b"no", True)
            assert request.read() == b"" and request.whole is False


@pytest.mark.parametrize("keys, message", [
    ({"proxy": "http://p:3128"}, "add `client: libcurl`"),
    (LIBCURL | {"proxy": "p:3128"}, "does not start with http://"),
    (LIBCURL | {"proxy": "https://ann:s3cret@p"}, "does not start with http://"),
    (LIBCURL | {"proxy": "http://ann:s3cret@p:0"}, "port"),
    (LIBCURL | {"proxy": "http://ann:s3cret/@p"}, "%-encoded"),
    (LIBCURL | {"proxy": "ann:s3cret@p:3128"}, "does not start with http://"),
    (LIBCURL | {"proxy": "socks5://p", "servers": "unix:/run/app"}, "no proxy leads to unix:"),
])
def test_a_proxy_that_cannot_work_is_refused(linkd, keys, message):
    result = linkd("-t", config=one_route("http://127.0.0.1:1", upstream=keys))
    assert result.returncode == 78 and message in result.stderr and "s3cret" not in result.stderr
