"""`cors`, on the wire and in a browser."""

import hashlib

import pytest
from harness import one_route

SHOP = "https://shop.example.com"


def preflight(gw, path="/", origin=SHOP, method="PUT", headers="x-api-key"):
    return gw.request("OPTIONS", path, {"Origin": origin, "Access-Control-Request-Method": method,
                                        "Access-Control-Request-Headers": headers})


def allowed(response):
    return response.headers.all("Access-Control-Allow-Origin")


@pytest.fixture
def auth(tmp_path):
    (tmp_path / "keys").write_text(f"alice {hashlib.sha256(b'key').hexdigest()}\n")
    return {"api_keys": tmp_path / "keys"}


def test_a_preflight_needs_no_credentials_and_no_budget(gateway, upstream, auth, protocol):
    app = upstream()
    gw = gateway(app, route={"methods": "PUT", "auth": auth, "rate_limit": "1/h",
                             "cors": {"origins": SHOP, "credentials": True}})
    for _ in range(2):
        granted = preflight(gw)
        assert (granted.status, allowed(granted)) == (204, [SHOP])
    assert [granted.headers[f"Access-Control-{name}"] for name in
            ("Allow-Methods", "Allow-Headers", "Allow-Credentials", "Max-Age")] == [
        "PUT", "x-api-key", "true", "600"]

    for status in 401, 429:
        refused = gw.request("PUT", "/", {"Origin": SHOP})
        assert (refused.status, allowed(refused)) == (status, [SHOP])
    assert gw.request("OPTIONS", "/", {"Origin": SHOP}).status == 405
    assert app.requests == []


def test_which_origins_match(gateway, upstream):
    gw = gateway(upstream(), route={"cors": ["https://*.Example.com:443/", "http://[::1]:3000"]})
    for origin in SHOP, "https://a.b.example.com", "http://[::1]:3000":
        assert allowed(gw.get("/", {"Origin": origin})) == [origin]
    for origin in ["https://example.com", "https://.example.com", "https://badexample.com", "null",
                   "http://a.example.com", SHOP + ":8443", SHOP + ".test", "http://[::1]",
                   "https://a.test/.example.com"]:
        response = gw.get("/", {"Origin": origin})
        assert (response.status, allowed(response)) == (200, []), origin
        assert preflight(gw, origin=origin).reason == "cors_denied"


def test_a_preflight_allows_only_what_its_own_route_does(gateway, upstream):
    config = one_route(upstream(), route={"cors": SHOP})
    config["routes"] += [
        {"path": "/*", "methods": "DELETE", "upstream": "app"},
        {"path": "/few", "upstream": "app",
         "cors": {"origins": SHOP, "methods": "PUT", "headers": ["X-A", "X-B"]}}]
    gw = gateway(config=config)
    assert preflight(gw, "/few", headers="x-a, x-b").status == 204
    for refused in [preflight(gw, method="DELETE"), preflight(gw, "/few", headers="x-a,x-c"),
                    preflight(gw, "/few", method="PATCH", headers="x-a")]:
        assert (refused.status, allowed(refused)) == (403, [])


@pytest.mark.parametrize("method, origin, status", [
    ("PUT", SHOP, 204), ("PUT", "https://other.test", 403), ("PATCH", SHOP, 403),
    ("DELETE", SHOP, 403)])
def test_route_says_what_a_preflight_gets(gateway, upstream, linkd, method, origin, status):
    config = one_route(upstream(), route={"cors": {"origins": SHOP, "methods": "PUT"}})
    config["routes"].append({"path": "/*", "methods": "DELETE", "upstream": "app"})
    assert preflight(gateway(config=config), origin=origin, method=method).status == status
    shown = linkd("route", "OPTIONS", "http://api.test/", "-H", f"Origin: {origin}",
                  "-H", f"Access-Control-Request-Method: {method}", config=config)
    assert f"linkd answers: {status}" in shown.stdout and shown.returncode == (status != 204)


def test_linkd_has_the_last_word_and_adds_to_vary(gateway, upstream):
    app = upstream(lambda request: request.respond(200, "", {
        "Vary": "Cookie", "Access-Control-Allow-Origin": "*"}))
    gw = gateway(app, route={"cors": SHOP})
    for headers, origins in ({"Origin": SHOP}, [SHOP]), ({}, []):
        response = gw.get("/", headers)
        assert (allowed(response), response.headers.all("Vary")) == (origins, ["Cookie", "Origin"])


def test_a_public_route_answers_everyone_alike(gateway, upstream):
    response = gateway(upstream(), route={"cors": "*"}).get("/")
    assert (allowed(response), response.headers.all("Vary")) == (["*"], [])


@pytest.mark.parametrize("cors, message", [
    ({"origins": "*", "credentials": True}, "name the origins"), ("example.com", "has no scheme"),
    (SHOP + "/app", "has a path"), ("https://a*.example.com", "has a *"), ("null", "any page"),
])
def test_a_bad_origin_is_named(linkd, cors, message):
    result = linkd("-t", config={"routes": [{"path": "/", "respond": {}, "cors": cors}]})
    assert result.returncode != 0 and message in result.stderr


FETCH = """
const [url, key, done] = arguments;
fetch(url, {method: "PUT", credentials: "include", headers: {"X-API-Key": key}}).then(
    response => done([response.status, ...["X-Total", "X-Private", "Retry-After"].filter(
        name => response.headers.has(name))]),
    () => done("blocked"));
"""


@pytest.mark.extended
def test_in_a_browser(gateway, upstream, auth, browser, free_port):
    pages = upstream(lambda request: request.respond(200, "<p>", {"Content-Type": "text/html"}))
    friend, stranger = pages.url, pages.url.replace("127.0.0.1", "localhost")
    app = upstream(lambda request: request.respond(200, "", {"X-Total": 1, "X-Private": 1}))
    cors = {"origins": friend, "credentials": True, "expose": "X-Total"}
    config = one_route(app, route={"methods": "PUT", "cors": cors, "auth": auth,
                                   "rate_limit": "2/h"})
    config["upstreams"]["dead"] = f"http://127.0.0.1:{free_port()}"
    config["routes"].append({"path": "/dead", "upstream": "dead", "cors": cors})
    gw = gateway(config=config)

    def fetch(path, key):
        return browser.execute_async_script(FETCH, gw.url + path, key)
    browser.get(stranger)
    assert (fetch("/", "key"), app.requests) == ("blocked", [])
    browser.get(friend)
    assert [fetch("/", key) for key in ("key", "wrong", "key")] == [
        [200, "X-Total"], [401], [429, "Retry-After"]]
    assert fetch("/dead", "key") == [502]
