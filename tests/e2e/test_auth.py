"""API keys, forward authentication, and the spellings that must not get around them."""

import hashlib

import pytest
from harness import echo, hold, one_route

FORGERIES = [("X-User", "root"), ("x_user", "root"), ("X.USER", "root")]


def digest(key):
    return hashlib.sha256(key.encode()).hexdigest()


def users(request):
    return [value for name, value in request.headers if name.lower().endswith("user")]


@pytest.fixture
def keys(tmp_path):
    path = tmp_path / "keys"
    path.write_text(f"alice {digest('alice-secret')}\n")
    return path


def keyed(app, keys, **api_keys):
    config = one_route(app, identity_header="X-User")
    config["routes"].append({"path": "/admin/*", "upstream": "app",
                             "auth": {"api_keys": {"file": keys, **api_keys}}})
    return config


def test_a_key_becomes_an_identity_and_goes_no_further(gateway, upstream, keys, protocol):
    app = upstream()
    gw = gateway(config=keyed(app, keys))

    assert gw.get("/admin", [("X-API-Key", "alice-secret"), *FORGERIES]).text == "ok"
    request = app.next_request()
    assert users(request) == ["alice"]
    entry, = gw.access_log(1)
    assert (entry["identity"], entry["tenant"]) == ("alice", "alice")
    assert "secret" not in f"{request.headers}{entry}{gw.stderr()}"


def test_an_identity_cannot_be_claimed_on_an_open_route(gateway, upstream, keys):
    app = upstream()
    gateway(config=keyed(app, keys)).get("/", FORGERIES)
    assert users(app.next_request()) == []


def test_anything_but_one_good_key_is_refused(gateway, upstream, keys):
    app = upstream()
    gw = gateway(config=keyed(app, keys))
    for offered in ([], [""], ["wrong"], [digest("alice-secret")], ["alice-secret", "wrong"]):
        refused = gw.get("/admin/x", [("X-API-Key", key) for key in offered])
        assert (refused.status, refused.reason) == (401, "unauthorized")
        assert "X-API-Key" in refused.headers["WWW-Authenticate"]

    upload = gw.start("PUT", "/admin/x", {"Expect": "100-continue", "Content-Length": 9},
                      stream=True).head()
    assert (upload.status, upload.interim) == (401, [])
    handshake = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": 13}
    assert gw.get("/admin/ws", handshake).status == 401
    assert app.requests == []


def test_a_key_may_be_a_bearer_token(gateway, upstream, keys):
    app = upstream()
    gw = gateway(config=keyed(app, keys, header="Authorization"))
    assert gw.get("/admin").headers["WWW-Authenticate"] == "Bearer"
    assert gw.get("/admin", {"Authorization": "bearer alice-secret"}).text == "ok"
    assert "Authorization" not in app.next_request().headers


def test_keys_are_reloaded_and_a_bad_file_changes_nothing(gateway, upstream, keys):
    gw = gateway(config=keyed(upstream(), keys))

    def statuses():
        return [gw.get("/admin", {"X-API-Key": key}).status for key in ("alice-secret", "b", "c")]

    keys.write_bytes(f"\ufeff# staff\r\n\r\n {digest('b').upper()}\tbob\r\n"
                     f"\ufeff# from another file\r\ncarol: {digest('c')}  # until May".encode())
    gw.reload()
    assert statuses() == [401, 200, 200]

    keys.write_text(f"alice {digest('alice-secret')}\ndave pasted-secret\n")
    gw.reload()
    gw.wait_for_stderr(r"linkd\.conf:\d+: .*keys:2: .*SHA-256")
    assert statuses() == [401, 200, 200]
    assert "pasted-secret" not in gw.stderr()


@pytest.mark.parametrize("text, words", [
    (None, "No such file"),
    (f"{digest('a')}\n", "keys:1: expected a name"),
    (f"a {digest('a')}\nb {digest('a')}\n", "keys:2: line 1 has the same digest"),
])
def test_a_bad_key_file_is_a_configuration_error(linkd, tmp_path, text, words):
    if text:
        (tmp_path / "keys").write_text(text)
    result = linkd("-t", config=keyed("http://127.0.0.1:1", "keys"))
    assert result.returncode == 78 and words in result.stderr


def test_no_other_spelling_reaches_a_guarded_path(gateway, upstream, keys, protocol):
    app = upstream()
    config = keyed(app, keys)
    config["routes"].append({"path": "/public/*", "strip_prefix": "/public", "upstream": "app"})
    gw = gateway(config=config)

    for target in ("//admin/x", "/%61dmin/x", "/admin"):
        assert gw.get(target).status == 401, target
    for target in ("/ADMIN/x", "/admin%2fx", "/admin\\x", "/admin;a/x", "/;/admin", "/x/..;/admin",
                   "/public/admin/x", "/public//Admin%5Cx"):
        assert gw.get(target).status == 400, target
    assert app.requests == []
    assert gw.get("/public/Admins%2Fx;v=1").text == "ok"


def test_the_log_names_the_guard_that_a_spelling_was_refused_for(gateway, upstream, keys):
    gw = gateway(config=keyed(upstream(), keys))
    assert "admin" not in gw.get("/ADMIN/x?secret").text
    gw.wait_for_stderr(r"read as one for the guard /admin/\*: /ADMIN/x\n")


def asking(app, service, route=None, **settings):
    forward = {"upstream": "service", "path": "/check", "identity_from": "Remote-Name",
               "copy_headers": ["X-Groups", "X-Email", "Authorization"]}
    config = one_route(app, route={"auth": {"forward": forward}, **(route or {})},
                       identity_header="X-User", **settings)
    config["upstreams"]["service"] = {"servers": service.url}
    return config


def test_the_service_is_asked_first_and_its_headers_go_on(gateway, upstream, protocol):
    app, service = upstream(echo), upstream(hold)
    gw = gateway(config=asking(app, service))

    call = gw.start("POST", "/a%20b?c", [
        ("Host", "shop.example"), ("Cookie", "s=1"), ("Authorization", "Basic YTpi"), *FORGERIES,
        ("X_Groups", "root"), ("X-Email", "root@example.com"), ("Remote-Name", "root"),
        ("X-Original-URL", "/root"), ("X-Forwarded-Uri", "/root"), ("If-Match", "*")], "payload")
    question = service.next_request()
    asked = question.headers
    assert (question.method, question.target, question.body) == ("GET", "/check", b"")
    assert (asked["Cookie"], asked["Authorization"]) == ("s=1", "Basic YTpi")
    assert asked["X-Forwarded-Method"] == asked["X-Original-Method"] == "POST"
    assert asked["X-Forwarded-Uri"] == asked["X-Original-URI"] == "/a%20b?c"
    assert asked["X-Original-URL"] == f"{asked['X-Forwarded-Proto']}://shop.example/a%20b?c"
    assert "root" not in str(asked) and "If-Match" not in asked
    assert app.requests == []

    question.respond(200, "fine", [("Remote-Name", "alice"), ("X-Groups", "a"), ("X-Groups", "b"),
                                   ("Authorization", "Bearer inner"), ("X-Private", "1")])
    assert call.response().text == "payload"
    request = app.next_request()
    assert (users(request), request.headers.all("X-Groups")) == (["alice"], ["a", "b"])
    assert request.headers["Authorization"] == "Bearer inner"
    assert not {"x_groups", "x-email", "remote-name", "x-private"} & set(request.headers.names())
    assert request.headers["X-Request-Id"] == asked["X-Request-Id"]
    assert gw.access_log(1)[0]["identity"] == "alice"
    gw.wait_for_stats("service", completed=1)
    gw.wait_for_stats(submitted=1, completed=1)


def test_a_refusal_or_a_redirect_is_relayed(gateway, upstream):
    app, service = upstream(), upstream(hold)
    gw = gateway(config=asking(app, service, {"fallback": {"status": 200, "body": "fallback"}}))
    client = gw.connect()

    for method, status in (("GET", 302), ("HEAD", 401), ("POST", 403), ("GET", 503)):
        call = client.start(method, "/")
        service.next_request().respond(status, "no", [
            ("Location", "/login"), ("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")])
        response = call.response()
        assert (response.status, response.text) == (status, "" if method == "HEAD" else "no")
        assert response.headers["Location"] == "/login" and "X-Request-Id" in response.headers
        assert response.headers.all("Set-Cookie") == ["a=1", "b=2"]
    assert app.requests == []


def test_it_fails_closed_and_only_the_admitted_get_the_fallback(gateway, upstream):
    app, service = upstream(), upstream(hold)
    gw = gateway(config=asking(app, service, {"fallback": {"status": 200, "body": "fallback"}},
                               pools={"service": {"max_in_flight": 1, "queue": 0}}))

    call, question = gw.start("GET", "/"), service.next_request()
    assert gw.get().reason == "queue_full"
    question.send(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\ncut")
    question.close()
    assert call.response().reason == "upstream_closed"
    gw.wait_for_stats("service", active=0)
    assert gw.get("/", {"X-Request-Timeout-Ms": 200}).status == 504
    assert app.requests == []

    app.stop()
    service.handler = lambda request: request.respond(204)
    gw.wait_for_stats("service", active=0)
    assert gw.get().text == "fallback"
    service.stop()
    assert gw.get().status == 502


@pytest.mark.parametrize("status, outcome", [(200, 200), (403, 502)])
def test_only_a_refusal_has_a_limit_on_its_body(gateway, upstream, backend, status, outcome):
    service = upstream(lambda request: request.respond(status, "x" * (256 * 1024 + 1)))
    assert gateway(config=asking(upstream(), service)).get().status == outcome


def test_both_calls_share_one_deadline(gateway, upstream):
    app, service = upstream(), upstream(hold)
    gw = gateway(config=asking(app, service))
    call, question = gw.start("GET", "/"), service.next_request()
    assert gw.get("/", {"X-Request-Timeout-Ms": 200}).status == 504  # so that much has passed

    question.respond()
    assert call.response().text == "ok"
    first, second = (int(request.headers["X-Request-Timeout-Ms"])
                     for request in (question, app.next_request()))
    assert second <= first - 199


def test_a_large_upload_and_a_half_close_wait_for_the_verdict(gateway, upstream):
    app, service = upstream(echo), upstream()
    gw = gateway(config=asking(app, service))
    body = bytes(range(256)) * 4096
    assert gw.request("PUT", "/", body=body).body == body
    assert service.next_request().body == b""

    service.handler = hold
    wire = gw.raw(b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nhi")
    question = service.next_request()
    wire.half_close()
    question.respond()
    assert wire.response().text == "hi"


def test_only_the_upstream_is_asked_for_a_websocket(gateway, upstream):
    app, service = upstream(hold), upstream()
    gw = gateway(config=asking(app, service))
    wire = gw.raw(b"GET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
    handshake = app.next_request()
    assert "Upgrade" in handshake.headers and "Upgrade" not in service.next_request().headers

    handshake.start(101, {"Connection": "Upgrade", "Upgrade": "websocket"})
    assert wire.next_head().status == 101
    handshake.send(b"frame")
    handshake.close()
    assert wire.read_to_end() == b"frame"


def test_a_route_that_answers_by_itself_can_be_guarded(gateway, upstream):
    service = upstream(lambda request: request.respond(204 if "Cookie" in request.headers else 403))
    config = asking(upstream(), service, {"respond": {"status": 200, "body": "members only"}})
    del config["routes"][0]["upstream"]
    gw = gateway(config=config)
    assert gw.get().status == 403
    assert gw.get("/", {"Cookie": "s=1"}).text == "members only"


def test_what_a_service_vouches_for_cannot_be_claimed_on_another_route(gateway, upstream):
    app, other, sso = upstream(), upstream(), upstream()
    forward = {"upstream": "sso", "identity_from": "X-User",
               "copy_headers": ["Remote-User", "Authorization"]}
    gw = gateway(config={
        "upstreams": {"app": app.url, "other": other.url, "sso": sso.url},
        "routes": [{"path": "/admin/*", "upstream": "app", "auth": {"forward": forward}},
                   {"path": "/login/*", "upstream": "app", "auth": {"forward": "sso"}},
                   {"path": "/other/*", "upstream": "other"},
                   {"path": "/*", "upstream": "app"}]})
    claims = [*FORGERIES, ("remote_user", "root"), ("Authorization", "Bearer mine")]

    for path in ("/", "/login"):
        gw.get(path, claims)
        request = app.next_request()
        assert (users(request), request.headers["Authorization"]) == ([], "Bearer mine")
    gw.get("/other", claims)
    assert users(other.next_request()) == ["root"] * 4


def test_no_header_overrides_its_way_past_a_guard(gateway, upstream):
    app = upstream()
    config = one_route(app)
    config["routes"] += [{"path": "/admin/*", "respond": {"status": 403}},
                         {"path": "/books/*", "upstream": "app"},
                         {"path": "/books/*", "methods": "DELETE", "respond": {"status": 403}}]
    gw = gateway(config=config)

    for headers in ({"X-HTTP-Method-Override": "delete"}, {"X_Method_Override": "DELETE"},
                    {"X-Original-URL": "/Admin/x?a"}, {"X-Rewrite-URL": "/x/../admin"}):
        assert gw.request("POST", "/books/1", headers).status == 400, headers
    assert gw.request("POST", "/", {"X-HTTP-Method": "DELETE",
                                    "X-Original-URL": "/books/1"}).status == 400
    assert app.requests == []
    assert gw.request("POST", "/books/1", {"X-HTTP-Method-Override": "PUT",
                                           "X-Original-URL": "/shop/books/1"}).text == "ok"


@pytest.mark.parametrize("own", [{}, {"rate_limit": "100/s"}], ids=["open", "limited"])
def test_an_override_opens_no_method_that_an_exemption_left_out(gateway, upstream, keys, own):
    config = one_route(upstream())
    config["upstreams"]["other"] = {"servers": upstream().url}
    config["routes"] = [{"upstream": "app", "auth": {"api_keys": keys}, "routes": [
        {"path": "/*"},
        {"path": "/hooks/*", "methods": ["POST", "PUT"], "auth": "off", **own},
        {"path": "/open/*", "auth": "off", **own},
        {"path": "/other/*", "methods": "POST", "auth": "off", "upstream": "other", **own}]}]
    gw = gateway(config=config)
    expected = {("/hooks/1", "DELETE"): 400, ("/hooks/1", "GET"): 400, ("/hooks/1", "PUT"): 200,
                ("/open/1", "DELETE"): 200, ("/other/1", "DELETE"): 200}
    assert {(path, method): gw.request("POST", path, {"X-HTTP-Method-Override": method}).status
            for path, method in expected} == expected


def test_the_service_hears_only_what_linkd_believes(gateway, upstream):
    app, service = upstream(), upstream()
    gw = gateway(config=asking(app, service, trusted_proxies=["127.0.0.1"]))

    gw.request("PUT", "/x", {
        "Host": "Shop.Example.:8443", "X-Forwarded-Host": "open.example", "Expect": "100-continue",
        "X-Forwarded-For": "10.0.0.1, 192.0.2.9", "Forwarded": "host=open.example",
        "X-Forwarded-Proto": "https://open.example/?"}, "body")
    asked = service.next_request().headers
    assert asked["Host"] == asked["X-Forwarded-Host"] == "shop.example:8443"
    assert asked["X-Original-URL"] == "http://shop.example:8443/x"
    assert asked["X-Forwarded-For"] == asked["X-Real-IP"] == "192.0.2.9"
    assert "open.example" not in str(asked) and "Expect" not in asked
    assert app.next_request().headers["X-Forwarded-Host"] == "open.example"


def test_vouched_headers_are_dropped_under_a_servers_other_name(gateway, upstream):
    app, other = upstream(), upstream()
    config = asking(app, upstream())
    config["upstreams"] |= {"alias": {"servers": app.url}, "other": {"servers": other.url}}
    config["routes"] += [{"path": f"/{name}", "upstream": name} for name in ("alias", "other")]
    gw = gateway(config=config)

    for name in ("alias", "other"):
        gw.get(f"/{name}", {"X-Groups": "root"})
    assert "X-Groups" not in app.next_request().headers
    assert other.next_request().headers["X-Groups"] == "root"


def test_the_services_cookies_reach_the_client_with_any_response(gateway, upstream, protocol):
    app = upstream(lambda request: request.respond(200, "ok", {"Set-Cookie": "app=1"}))
    renewed = [("Set-Cookie", "sso_0=a"), ("Set-Cookie", "sso_1=b")]
    gw = gateway(config=asking(app, upstream(lambda request: request.respond(202, "", renewed))))

    assert gw.get().headers.all("Set-Cookie") == ["sso_0=a", "sso_1=b", "app=1"]
    app.stop()
    failure = gw.get()
    assert (failure.status, failure.headers.all("Set-Cookie")) == (502, ["sso_0=a", "sso_1=b"])


def test_a_browser_is_sent_to_log_in_and_nobody_else_is(gateway, upstream):
    service = upstream(lambda request: request.respond(401, "no", {"Set-Cookie": "sso="}))
    config = asking(upstream(), service)
    config["routes"][0]["auth"]["forward"]["login_url"] = "https://sso.example/?rd={url}&p={path}"
    gw = gateway(config=config)
    browser = {"Host": "shop.example", "Accept": "text/html,*/*;q=0.8"}

    response = gw.get("/a%20b?c=1&d", browser)
    path = "%2Fa%2520b%3Fc%3D1%26d"
    assert (response.status, response.headers["Set-Cookie"]) == (302, "sso=")
    assert response.headers["Location"] == \
        f"https://sso.example/?rd=http%3A%2F%2Fshop.example{path}&p={path}"
    for target in "//other.example/", "/\\other.example/":
        assert gw.get(target, browser).headers["Location"].endswith("&p=%2Fother.example%2F")
    assert gw.get("/", {"Accept": "*/*"}).status == 401
    service.handler = lambda request: request.respond(403)
    assert gw.get("/", browser).status == 403


@pytest.mark.parametrize("url", ["login", "//sso.example", "/login?rd=$request_uri", "/{path}",
                                 "/login?rd={target}"])
def test_a_bad_login_url_is_a_configuration_error(linkd, url):
    auth = {"forward": {"upstream": "app", "login_url": url}}
    result = linkd("-t", config=one_route("http://127.0.0.1:1", route={"auth": auth}))
    assert result.returncode == 78 and "login_url" in result.stderr
