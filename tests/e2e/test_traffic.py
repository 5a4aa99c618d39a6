"""Conditions, rewriting, placeholders, splits, groups, and `linkd route`."""

import collections
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import hold, one_route, wait_until


def says(text):
    return lambda request: request.respond(200, text)


def two_arms(stable, canary, weights=(95, 5), sticky="off", **settings):
    return {"upstreams": {"stable": {"servers": stable.url, "sticky": sticky},
                          "canary": canary.url},
            "routes": [{"path": "/*", "split": dict(zip(("stable", "canary"), weights))}],
            **settings}


def test_conditions_choose_a_route(gateway, upstream, protocol):
    gw = gateway(config=one_route(upstream()) | {"routes": [
        {"path": "/*", "upstream": "app"},
        {"path": "/a", "when": {"headers": {"X-Beta": "1"}, "cookies": {"c": "2"}},
         "respond": {"body": "beta"}}]})

    assert gw.get("/a", [("x-beta", "1"), ("Cookie", "b=1"), ("Cookie", "c=2")]).text == "beta"
    assert gw.get("/a", {"X-Beta": "1"}).text == "ok"


def test_a_rewrite_reaches_the_upstream_and_its_location_comes_back(gateway, upstream):
    app = upstream(lambda request: request.respond(302, "", {"Location": "/v2/8.json?y#z"}))
    gw = gateway(app, route={"path": "/books/{id}", "rewrite": "/v2/{id}.json"})

    assert gw.get("/books/a%2Fb?x=1").headers["Location"] == "/books/8?y#z"
    assert app.next_request().target == "/v2/a%2Fb.json?x=1"


def test_header_values_expand_and_stay_text(gateway, upstream):
    app = upstream(lambda request: request.respond(200, "", {"Vary": "Accept"}))
    gw = gateway(app, route={
        "path": "/{id}",
        "request_headers": {"set": {"X-All": '{scheme} {host} {client} {"id": "{id}"} {other}'},
                            "add": {"Via": "linkd"}},
        "response_headers": {"add": {"Vary": "Origin", "X-Id": "{request_id}"}}})

    response = gw.get('/a%0D%0A";b,c', {"Host": "shop.test:81", "Via": "cdn"})
    seen = app.next_request().headers
    assert seen["X-All"] == 'http shop.test 127.0.0.1 {"id": "a%0D%0A%22%3Bb%2Cc"} {other}'
    assert seen.all("Via") == ["cdn", "linkd"]
    assert response.headers.all("Vary") == ["Accept", "Origin"]
    assert response.headers["X-Id"] == response.headers["X-Request-Id"]


def test_a_name_in_the_host_is_one_label(gateway, upstream):
    app = upstream()
    gw = gateway(config=one_route(app) | {"routes": [{
        "request_headers": {"set": {"Host": "{shop}.internal"}},
        "routes": [{"path": "/{shop}", "upstream": "app"}]}]})

    assert gw.get("/books").status == 200
    assert gw.get("/a.b").reason == "bad_request"
    assert [request.headers.all("Host") for request in app.requests] == [["books.internal"]]


def test_a_response_from_a_file_follows_the_file(gateway, free_port, tmp_path):
    page, icon = tmp_path / "down.html", tmp_path / "icon.png"
    page.write_text("<p>soon</p>")
    icon.write_bytes(bytes(range(256)) * 4096)
    gw = gateway(config=one_route(f"127.0.0.1:{free_port()}", watch=True) | {"routes": [
        {"path": "/*", "upstream": "app", "fallback": {"file": page}},
        {"path": "/icon", "respond": {"file": icon}}]})

    down, image = gw.get("/"), gw.get("/icon")
    assert (down.status, down.text) == (503, "<p>soon</p>")
    assert down.headers["Content-Type"] == "text/html; charset=utf-8"
    assert (image.body, image.headers["Content-Type"]) == (icon.read_bytes(), "image/png")
    page.write_text("<p>later</p>")
    wait_until(lambda: gw.get("/").text == "<p>later</p>")


@pytest.mark.parametrize("size, words", [(None, "can't be opened"), (2**20 + 1, "at most 1MiB")])
def test_a_file_that_will_not_do_is_named(linkd, tmp_path, size, words):
    if size:
        (tmp_path / "page").write_bytes(b"x" * size)
    result = linkd("-t", config=f"routes:\n- path: /\n  respond:\n    file: {tmp_path}/page\n")
    assert ":4: routes[0].respond.file: " in result.stderr and words in result.stderr


def test_a_split_is_exact_across_loops(gateway, upstream):
    gw = gateway(config=two_arms(upstream(says("stable")), upstream(says("canary")), loops=4))

    def ask(count):
        with gw.connect() as client:
            return [client.get("/").text for _ in range(count)]

    with ThreadPoolExecutor(8) as threads:
        answers = sum(threads.map(ask, [25] * 8), [])
    assert collections.Counter(answers) == {"stable": 190, "canary": 10}
    assert collections.Counter(entry["pool"] for entry in gw.access_log(200)) == {
        "stable": 190, "canary": 10}


def test_a_full_arm_neither_spills_over_nor_holds_up_the_other(gateway, upstream):
    stable, canary = upstream(), upstream(hold)
    gw = gateway(config=two_arms(stable, canary, (1, 1),
                                 pools={"canary": {"max_in_flight": 1, "queue": 0}}))
    calls = [gw.start("GET", "/"), gw.start("GET", "/")]
    held = canary.next_request()
    stable.wait_for(1)

    assert sorted(gw.get("/").status for _ in range(6)) == [200] * 3 + [503] * 3
    held.respond(200)
    assert [call.response().status for call in calls] == [200, 200]


def test_a_cookie_keeps_a_client_on_its_arm_while_the_canary_grows(gateway, upstream):
    arms = upstream(says("stable")), upstream(says("canary"))
    gw = gateway(config=two_arms(*arms, (90, 10), sticky="cookie"))
    client = gw.connect()
    first = [client.get("/") for _ in range(100)]
    homes = {response.headers["Set-Cookie"].partition(";")[0]: response.text for response in first}

    def ask_again():
        return {cookie: client.get("/", {"Cookie": cookie}).text for cookie in homes}

    assert collections.Counter(homes.values()) == {"stable": 90, "canary": 10}
    assert ask_again() == homes
    gw.reload(two_arms(*arms, (50, 50), sticky="cookie"))
    assert {(homes[cookie], arm) for cookie, arm in ask_again().items()} == {
        ("stable", "stable"), ("stable", "canary"), ("canary", "canary")}


GROUPS = """
routes:
  - upstream: app
    allow: 127.0.0.0/24
    request_headers: {set: {X-Site: shop, X-Role: guest}}
    response_headers: {set: {X-Frame-Options: DENY}}
    routes:
      - {path: /wide, allow: 127.0.0.0/8, response_headers: {set: {X-Own: "1"}}}
      - rate_limit: 2/h
        request_headers: {set: {X-Role: staff}}
        routes: [{path: /a}, {path: /b, rate_limit: 100/s}]
"""


@pytest.mark.parametrize("is_reprinted", [False, True])
def test_a_groups_rules_add_up(gateway, upstream, linkd, free_port, is_reprinted):
    app = upstream()
    config = f"listen: {free_port()}\nupstreams: {{app: '{app.url}'}}{GROUPS}"
    gw = gateway(config=linkd("-T", config=config).stdout if is_reprinted
                 else config.partition("\n")[2])

    refused, served = gw.connect(source="127.0.1.1").get("/wide"), gw.get("/wide")
    assert (refused.status, served.status) == (403, 200)
    for response in refused, served:
        assert (response.headers["X-Frame-Options"], response.headers["X-Own"]) == ("DENY", "1")
    assert [gw.get(path).status for path in ("/a", "/b", "/b", "/wide")] == [200, 200, 429, 200]
    assert [(each.headers["X-Site"], each.headers["X-Role"]) for each in app.requests[:2]] == [
        ("shop", "guest"), ("shop", "staff")]


def test_the_log_has_the_chosen_fields_however_long(gateway, upstream, protocol):
    fields = ["query", "scheme", "http_x_tag", "sent_http_x_request_id", "cookie_lang", "arg_page",
              "http_referer"]
    gw = gateway(upstream(), access_log_fields=fields)

    response = gw.get("/?a=1&page=2", {"X-Tag": 'a"b', "Cookie": "x=1; lang=fr"})
    assert [gw.access_log(1)[0][name] for name in fields] == [
        "a=1&page=2", "http" if protocol == "http1" else "https", 'a"b',
        response.headers["X-Request-Id"], "fr", "2", None]
    long = '"' * 5000
    gw.get(f"/{long}?page={long}", {name: long for name in ("X-Tag", "Referer", "User-Agent")})
    assert gw.access_log(2)[1]["http_referer"].endswith('"...')


def test_a_stream_that_outlasts_its_settings_is_logged_with_the_new_fields(gateway, upstream):
    app = upstream(hold)
    gw = gateway(app, access_log_fields="query")
    call = gw.start("GET", "/")
    held = app.next_request()
    held.send(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: 1\n\n")
    call.read_until(b"data: 1")

    gw.reload(one_route(app, access_log_fields="sent_http_content_type"))
    held.close()
    assert gw.access_log(1)[0]["sent_http_content_type"] == "text/event-stream"


SITE = """\
listen: [{address: ":80", name: plain}, ":8080"]
upstreams: {app: 127.0.0.1:1}
routes:
  - {path: /*, listener: plain, redirect: "https://{host}"}
  - host: shop.test
    allow: 10.0.0.0/8
    upstream: app
    request_headers: {set: {X-Token: hunter2, X-For: "{client}"}}
    routes:
      - path: /books/{id}
      - {path: "/books/{id}", when: {headers: {X-Beta: "1"}}, rewrite: "/v2/{id}"}
      - {path: /*, methods: POST}
"""


def test_route_explains_a_request(linkd):
    result = linkd("route", "GET", "http://shop.test:8080/books/7?x=1", "-H", "X-Beta: 1",
                   "-H", "X-Real-IP: 192.0.2.1", "--client", "10.0.0.7", config=SITE)

    assert result.returncode == 0, result.stderr
    for words in ("route: shop.test/books/{id} when X-Beta (", ":11)", ":10): it is less specific",
                  ":12): it does not take the method", "allow: [10.0.0.0/8]", "upstream: app",
                  "GET /v2/7?x=1", "Host: shop.test:8080", "X-For: 10.0.0.7", "X-Token: (a secret"):
        assert words in result.stdout
    assert "hunter2" not in result.stdout and "192.0.2.1" not in result.stdout


@pytest.mark.parametrize("arguments, code, words", [
    (["GET", "http://shop.test/a?b"], 0, "Location: https://shop.test/a?b"),
    (["GET", "http://shop.test:8080/books/7"], 0, "its `when` is not met"),
    (["GET", "http://shop.test:8080/", "--listener", "plain"], 0, "linkd answers: 308"),
    (["GET", "http://shop.test:8080"], 1, "405 method_not_allowed"),
    (["GET", "http://other.test:8080/"], 1, "404 no_route"),
    (["GET", "http://other.test:8080/healthz"], 0, "operational"),
    (["GET", "shop.test/"], 64, "is not a URL"),
    (["get", "http://shop.test/"], 64, "capitals"),
    (["GET"], 64, "needs a METHOD and a URL"),
    (["GET", "http://shop.test/", "-H", "X-Beta"], 64, "'Name: value'"),
    (["GET", "http://shop.test/", "--listener", "x"], 64, "no listener is named"),
])
def test_route_says_what_else_may_come_of_one(linkd, arguments, code, words):
    result = linkd("route", *arguments, config=SITE)
    assert result.returncode == code and words in result.stdout + result.stderr


def test_route_names_the_guard_that_a_spelling_would_get_round(linkd):
    config = one_route("127.0.0.1:1")
    config["routes"].append({"path": "/admin/*", "upstream": "app", "allow": "10.0.0.0/8"})
    result = linkd("route", "GET", "http://shop.test/Admin/users", config=config)
    assert "a request for the guard /admin/* (" in result.stdout and "400" in result.stdout


def test_a_check_warns_of_a_guard_whose_conditions_cannot_be_failed(linkd):
    config = one_route("127.0.0.1:1")
    config["routes"].append({"path": "/a", "upstream": "app", "when": {"query": {"debug": "1"}},
                             "allow": "10.0.0.0/8"})
    assert "fails the `when` of the guard /a when debug" in linkd("-t", config=config).stderr
    config["routes"].append({"path": "/a", "upstream": "app"})
    assert linkd("-t", config=config).stderr == ""


SHOP = {"Host": "shop.test"}


def taken_over(app, site, guard, **group):
    """The guard of every host takes `/admin/*` from the route of shop.test."""
    return one_route(app) | {"routes": [{"upstream": "app", **group, "routes": [
        {"path": "/{first}/*", "host": "shop.test", **site},
        {"path": "/admin/*", "allow": "127.0.0.1", **guard}]}]}


def test_a_route_that_gives_way_to_a_guard_still_edits_headers(gateway, upstream):
    def edits(**changes):
        return {"request_headers": changes, "response_headers": changes}
    app = upstream(lambda request: request.respond(200, "", {"X-Internal": "1"}))
    gw = gateway(config=taken_over(
        app, edits(set={"X-Site": "shop {first}", "X-Role": "guest"}, remove="X-Internal"),
        edits(set={"X-Role": "staff"}), **edits(add={"X-Group": "1"}, set={"X-Site": "none"})))
    response = gw.get("/admin/x", SHOP | {"X-Internal": "1"})
    for headers in (app.next_request().headers, response.headers):
        assert "X-Internal" not in headers
        assert sorted(field for field in headers if field[0] in ("X-Site", "X-Role", "X-Group")) \
            == [("X-Group", "1"), ("X-Role", "staff"), ("X-Site", "shop admin")]
    assert gw.get("/admin/x").headers["X-Site"] == "none"


def test_a_route_that_gives_way_to_a_guard_still_sets_the_host(gateway, upstream):
    site = {"request_headers": {"set": {"Host": "shop.internal"}}}
    gw = gateway(config=taken_over(app := upstream(), site, {}))
    assert gw.get("/admin/x", SHOP).status == 200
    assert app.next_request().headers.all("Host") == ["shop.internal"]


def test_a_route_that_gives_way_to_a_guard_still_screens_trailers(gateway, upstream):
    site = {"request_headers": {"set": {"X-Role": "guest"}, "remove": "X-Debug"}}
    gw = gateway(config=taken_over(app := upstream(), site, {}, buffer_request=0))
    call = gw.start("POST", "/admin/x", SHOP, "body", stream=True)
    call.finish([("x-role", "staff"), ("x-debug", "1"), ("x-sum", "abc")])
    assert call.response().status == 200 and app.next_request().trailers == [("x-sum", "abc")]


@pytest.mark.parametrize("guard", [{}, {"rate_limit": "9/h"}, {"respond": {"status": 403}}],
                         ids=["allow", "limit", "refusal"])
def test_a_route_that_gives_way_to_a_guard_still_limits_the_rate(gateway, upstream, guard):
    gw = gateway(config=taken_over(upstream(), {"rate_limit": "2/h"}, guard))
    served = 403 if "respond" in guard else 200
    assert [gw.get(path, SHOP).status for path in ("/a/x", "/admin/x")] == [200, served]
    refusal = gw.get("/admin/x", SHOP)
    assert refusal.status == 429 and "Retry-After" in refusal.headers
    assert gw.get("/admin/x").status == served


def test_a_limit_that_both_routes_have_is_charged_once(gateway, upstream):
    gw = gateway(config=taken_over(upstream(), {}, {}, rate_limit="2/h"))
    assert [gw.get("/admin/x", SHOP).status for _ in range(3)] == [200, 200, 429]


def test_a_guards_refusal_refunds_the_route_that_gave_way(gateway, upstream):
    app = upstream()
    guard = {"auth": {"forward": "app"}, "rate_limit": {"rate": "1/h", "by": "tenant"}}
    gw = gateway(config=taken_over(app, {"rate_limit": "2/h"}, guard))
    paths = ("/admin/x", "/admin/x", "/a/x", "/a/x")
    assert [gw.get(path, SHOP).status for path in paths] == [200, 429, 200, 429]


def test_a_refund_goes_to_the_tenant_that_was_charged(gateway, upstream):
    """The site's limit knows the client by its address, and the guard's by its identity."""
    app = upstream(lambda request: request.respond(200, "", {"X-User": "ann"}))
    guard = {"auth": {"forward": {"upstream": "app", "identity_from": "X-User"}},
             "rate_limit": {"rate": "1/h", "by": "tenant"}}
    gw = gateway(config=taken_over(app, {"rate_limit": {"rate": "2/h", "by": "tenant"}}, guard))
    paths = ("/admin/x", "/admin/x", "/a/x", "/a/x")
    assert [gw.get(path, SHOP).status for path in paths] == [200, 429, 200, 429]


def test_a_guard_that_gives_way_to_another_keeps_its_rules(gateway, upstream):
    config = taken_over(app := upstream(), {"request_headers": {"set": {"X-Site": "shop"}}},
                        {"rate_limit": "1/h", "host": "*.test",
                         "request_headers": {"remove": "X-Debug"}})
    config["routes"].append({"path": "/admin/x/*", "upstream": "app", "allow": "127.0.0.1"})
    gw = gateway(config=config)
    statuses = [gw.get("/admin/x/1", SHOP | {"X-Debug": "1"}).status for _ in range(2)]
    headers = app.next_request().headers
    assert (statuses, headers["X-Site"], headers.all("X-Debug")) == ([200, 429], "shop", [])


def test_no_number_of_guards_hides_a_conflict(gateway, upstream):
    config = one_route(upstream()) | {"routes": [{"upstream": "app", "routes": [
        {"path": "/*", "host": "a.eu.shop.test"},
        {"path": "/a/*", "host": "*.eu.shop.test", "allow": "10.0.0.0/8"},
        {"path": "/a/b/*", "host": "*.shop.test", "allow": "127.0.0.1"},
        {"path": "/a/b/c/*", "allow": "127.0.0.1"}]}]}
    gw = gateway(config=config)
    for path in ("/a/b/1", "/a/b/c/1"):
        assert gw.get(path, {"Host": "a.eu.shop.test"}).reason == "guards_conflict"


def test_route_shows_what_holds_of_a_route_that_gave_way(linkd):
    site = {"rate_limit": "2/h", "request_headers": {"set": {"X-Site": "a", "X-Token": "hunter2"}}}
    config = taken_over("127.0.0.1:1", site, {})
    shown = linkd("route", "GET", "http://shop.test/admin/x", config=config).stdout
    assert "2/h" in shown and "X-Site: a" in shown and "hunter2" not in shown
    assert linkd("-t", config=config).stderr == ""


def test_a_check_warns_of_a_guard_that_lacks_the_checks_of_a_host(linkd):
    config = one_route("127.0.0.1:1")
    site = {"host": "shop.test", "upstream": "app", "allow": "10.0.0.0/8"}
    config["routes"] += [{"path": "/a/*", "upstream": "app", "deny": "192.0.2.0/24"},
                         {"path": "/b/*", **site}]
    assert linkd("-t", config=config).stderr == ""
    config["routes"].append({"path": "/*", "name": "shop", **site})
    assert "the guard /a/* comes before the route shop" in linkd("-t", config=config).stderr
    config["routes"].append({"path": "/a/*", **site})
    assert linkd("-t", config=config).stderr == ""
