"""Which route takes a request, and what a route can do besides passing it on."""

import re

import pytest
from harness import hold, one_route, wait_until


def routed(app, *routes, **settings):
    """Routes go to `app` unless they answer by themselves."""
    return one_route(app, **settings) | {"routes": [
        route if {"respond", "redirect"} & route.keys() else {"upstream": "app", **route}
        for route in routes]}


def says(text, **route):
    return {"respond": {"status": 200, "body": text}, **route}


def test_the_host_decides_before_the_path(gateway, upstream, protocol):
    gw = gateway(config=routed(
        upstream(), says("any", path="/a/b"), says("wildcard", path="/*", host="*.example.com"),
        says("exact", path="/a/*", host="api.example.com")))

    assert gw.get("/a/b", {"Host": "API.example.com.:80"}).text == "exact"
    assert gw.get("/a/b", {"Host": "www.example.com"}).text == "wildcard"
    assert gw.get("/a/b", {"Host": "example.com"}).text == "any"
    assert gw.get("/b", {"Host": "example.com"}).reason == "no_route"


def test_a_refusal_is_a_problem_document_and_reaches_no_upstream(gateway, upstream):
    app = upstream()
    gw = gateway(config=routed(app, {"path": "/books/{id}", "methods": ["GET"]},
                               {"path": "/books/{id}", "methods": ["PUT"]}))

    refused = gw.request("DELETE", "/books/1")
    assert (refused.status, refused.reason) == (405, "method_not_allowed")
    assert set(refused.headers["Allow"].split(", ")) == {"GET", "HEAD", "PUT"}
    assert refused.json()["request_id"] == refused.headers["X-Request-Id"]
    assert "Date" in refused.headers and "Proxy-Status" in refused.headers

    assert gw.get("/books/").reason == "no_route"
    assert gw.get("/books/%2e%2E").reason == "bad_request"
    assert gw.request("HEAD", "/books/").status == 404
    assert app.requests == []


def test_a_listener_can_redirect_all_that_comes_to_it(gateway, upstream, free_port):
    main, plain = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    gw = gateway(config=routed(
        upstream(), {"path": "/books/*"},
        {"path": "/*", "listener": "plain", "redirect": {"to": "https://{host}", "status": 308}},
        listen=[main, {"address": plain, "name": "plain"}]))

    moved = gw.connect(address=plain).get("/books/a%20b?x=1", {"Host": "shop.example:80"})
    assert (moved.status, moved.headers["Location"]) == (
        308, "https://shop.example/books/a%20b?x=1")
    assert gw.raw(b"GET / HTTP/1.0\r\n\r\n", plain).response().reason == "bad_request"
    assert gw.get("/books/1").text == "ok"


def test_a_relative_redirect_never_leaves_the_site(gateway, upstream):
    gw = gateway(config=routed(
        upstream(), {"path": "/old/*", "strip_prefix": "/old", "redirect": {"to": "/"}},
        {"path": "/v1/*", "strip_prefix": "/v1", "redirect": {"to": "/v2/"}}))

    assert gw.get("/v1/a?b").headers["Location"] == "/v2/a?b"
    for target in ("/old/site.example", "/old//site.example", "/old/\\site.example"):
        assert gw.get(target).headers["Location"] == "/site.example"


def test_a_route_can_answer_by_itself(gateway, upstream, protocol):
    gw = gateway(config=routed(
        upstream(), {"path": "/empty", "respond": {"status": 204}},
        {"path": "/gone", "respond": {"status": 410, "type": "text/html", "body": "<p>gone"},
         "response_headers": {"set": {"Cache-Control": "max-age=60"}}}))
    client = gw.connect()

    gone = client.request("POST", "/gone", body="unread")
    assert (gone.status, gone.text, gone.headers["Content-Type"]) == (410, "<p>gone", "text/html")
    assert gone.headers["Cache-Control"] == "max-age=60"
    assert gw.request("HEAD", "/gone").headers["Content-Length"] == "7"
    assert "Content-Length" not in gw.get("/empty").headers


def test_rewriting_keeps_the_other_bytes(gateway, upstream):
    app = upstream()
    gw = gateway(config=routed(
        app, {"path": "/api/*", "strip_prefix": "/api"},
        {"path": "/old/*", "strip_prefix": "/old", "replace_prefix": "/new/v2"}))

    for sent, received in (("/api/a%2fb//c?x=/api", "/a%2fb//c?x=/api"), ("/api", "/"),
                           ("//%61pi/x?", "/x?"), ("/old/x", "/new/v2/x"), ("/old?q", "/new/v2?q")):
        assert gw.get(sent).status == 200
        assert app.next_request().target == received


def test_options_star_goes_only_to_a_catch_all(gateway, upstream):
    app = upstream()
    gw = gateway(config=routed(app, {"path": "/{page}"}))
    assert gw.request("OPTIONS", "*").status == 204
    assert app.requests == []

    gw.reload(routed(app, {"path": "/{page}"}, {"path": "/*"}))
    assert gw.request("OPTIONS", "*").text == "ok"
    assert app.next_request().target == "*"


def test_only_a_route_with_an_endpoints_exact_path_wins_over_it(gateway, upstream):
    gw = gateway(config=routed(upstream(), says("named", path="/{page}"),
                               says("mine", path="/readyz")))
    assert gw.get("/readyz").text == "mine"
    assert gw.get("/healthz").text != "named"


def test_a_tie_is_a_configuration_error(linkd):
    result = linkd("-t", config="upstreams: {app: {servers: 'http://127.0.0.1:1'}}\nroutes:\n"
                                "- {path: '/a/{x}', upstream: app}\n"
                                "- {path: '/a/{y}', upstream: app}\n")
    assert result.returncode == 78
    assert "linkd.conf:4:" in result.stderr and "line 3" in result.stderr


FALLBACK = {"status": 200, "type": "application/json", "body": "[]"}


@pytest.mark.parametrize("reason", ["upstream_refused", "deadline_upstream", "queue_full"])
def test_a_fallback_is_marked_and_still_counted(gateway, upstream, reason):
    app = upstream(hold)
    gw = gateway(app, route={"fallback": FALLBACK}, pool={"max_in_flight": 1, "queue": 0})
    if reason == "upstream_refused":
        app.stop()
    elif reason == "queue_full":
        gw.start("GET", "/")
        app.next_request()

    hurry = {"X-Request-Timeout-Ms": 300} if reason == "deadline_upstream" else {}
    response = gw.get("/", hurry)
    assert (response.status, response.json()) == (200, [])
    assert response.headers["X-Fallback"] == reason
    assert response.headers["Cache-Control"] == "no-store"
    assert "Proxy-Status" in response.headers and "Retry-After" not in response.headers
    assert [(entry["status"], entry["reason"]) for entry in gw.access_log(1)] == [(200, reason)]
    gw.wait_for_stats(rejected=int(reason == "queue_full"), expired=len(hurry))


def test_a_fallback_replaces_neither_an_upstreams_error_nor_a_clients(gateway, upstream):
    gw = gateway(upstream(lambda request: request.respond(503, "mine")),
                 route={"fallback": FALLBACK, "max_body": "1KiB"})
    assert gw.get().text == "mine"
    assert gw.request("POST", "/", body=b"x" * 2000).reason == "body_too_large"


def test_a_pool_that_leaves_and_returns_is_the_same_while_a_request_holds_it(gateway, upstream):
    app, other = upstream(hold), upstream()
    with_app = one_route(app, pool={"max_in_flight": 1, "queue": 0})
    without = {"upstreams": {"other": {"servers": other.url}},
               "routes": [{"path": "/*", "upstream": "other"}]}
    gw = gateway(config=with_app)
    call, held = gw.start("GET", "/"), app.next_request()

    gw.reload(without)
    assert gw.get().text == "ok"
    gw.reload(with_app)
    assert gw.get().reason == "queue_full"
    gw.reload(without)

    held.respond(200, "at last")
    assert call.response().text == "at last"
    wait_until(lambda: app.open_connections == 0, "the pool's connections to go with it")


def test_a_dot_segment_is_matched_as_absent_and_passed_on(gateway, upstream):
    app = upstream()
    gw = gateway(config=routed(app, {"path": "/debs/{name}"},
                               {"path": "/api/*", "strip_prefix": "/api"}))
    for sent, received in (("/debs/./a.deb", "/debs/./a.deb"), ("/./api/./x", "/./x")):
        assert gw.get(sent).status == 200
        assert app.next_request().target == received


def test_a_sites_health_is_its_own_to_tell(gateway, upstream):
    app = upstream(lambda request: request.respond(503, "database down"))
    gw = gateway(config=routed(app, {"path": "/*"}, {"path": "/*", "host": "*.example.com"}))
    for path in ("/healthz", "/readyz"):
        assert gw.get(path, {"Host": "shop.example.com"}).text == "database down"
        assert gw.get(path, {"Host": "other.test"}).text == "ok\n"


def test_a_test_names_each_route_that_no_request_can_reach(linkd):
    unreachable = [
        {"name": "misread", "path": "/Vault/*"},
        {"name": "behind-the-listener", "path": "/a", "host": "a.example", "listener": None},
        {"name": "covered", "path": "/b/*"},
    ]
    reachable = [
        {"path": "/*"}, {"path": "/b"}, {"path": "/b/"}, {"path": "/b/{id}/*"},
        {"path": "/c/*"}, {"path": "/c"}, {"path": "/c/"}, {"path": "/c/{id}"},
        {"path": "/d", "methods": "PUT", "host": "*.example"},
        {"path": "/admin/*", "respond": {"status": 403}, "listener": None},
        {"path": "/vault/*", "auth": {"forward": "app"}},
    ]
    routes = [{key: value for key, value in {"listener": "only", **route}.items() if value}
              for route in unreachable + reachable]
    result = linkd("-t", config=routed("http://127.0.0.1:1", *routes,
                                       listen=[{"address": "127.0.0.1:2", "name": "only"}]))
    named = re.findall(r"linkd.conf:\d+: warning: no request can reach the route (\S+):",
                       result.stderr)
    assert (result.returncode, named) == (0, [route["name"] for route in unreachable])
