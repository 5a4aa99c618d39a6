"""The shared cache, one client at a time. tests/unit/test_cache_rules.c has RFC 9111's details."""

import base64
import gzip
import hashlib
import random
from urllib.parse import quote

import pytest
from harness import hold, one_route, wait_until

FRESH = {"Cache-Control": "max-age=600"}
STALE = {"Cache-Control": "max-age=600", "Age": "601"}
CACHE = {"cache": True}


class Site:
    """Answers with `status` and `headers`, and a body that counts its requests."""

    def __init__(self, headers=FRESH):
        self.status, self.headers, self.count = 200, headers, 0

    def __call__(self, request):
        self.count += 1
        request.respond(self.status, "" if self.status == 304 else f"v{self.count}", self.headers)


def test_a_hit_takes_no_permit_and_is_filtered_anew(gateway, upstream, protocol, backend):
    app = upstream(Site(FRESH | {"X-Own": "1"}))
    gw = gateway(app, route=CACHE | {"response_headers": {"remove": ["X-Own"]}})
    miss, hit, head = gw.get("/a"), gw.get("/a"), gw.request("HEAD", "/a")
    assert (miss.text, hit.text, gw.get("/a?b").text) == ("v1", "v1", "v2")
    assert miss.headers["Cache-Status"].startswith("linkd; fwd=uri-miss; stored")
    assert hit.headers["Cache-Status"].startswith("linkd; hit; ttl=5") and "Age" in hit.headers
    assert hit.headers["X-Request-Id"] != miss.headers["X-Request-Id"]
    assert "X-Own" not in hit.headers and head.headers["Content-Length"] == "2"
    assert sorted(entry["cache"] for entry in gw.access_log(4)) == ["hit", "hit", "miss", "miss"]
    gw.wait_for_stats(submitted=2, completed=2)
    assert {"hits": 2, "misses": 2, "responses": 2}.items() <= gw.stats()["cache"].items()


def test_it_survives_a_reload_and_exists_only_while_a_route_caches(gateway, upstream):
    app = upstream(Site())
    gw = gateway(app, route=CACHE)
    gw.get("/")
    gw.reload(one_route(app, route=CACHE | {"response_headers": {"set": {"X-New": "1"}}}))
    hit = gw.get("/")
    assert (hit.text, hit.headers["X-New"]) == ("v1", "1")
    gw.reload(one_route(app))
    assert gw.get("/").text == "v2" and not gw.stats().get("cache")


def test_routes_that_swap_names_in_a_reload_keep_their_own_responses(gateway, upstream):
    """Routes that differ only in a condition's value are numbered in the order of the file."""
    app = upstream(lambda request: request.respond(200, request.headers["X-Plan"], FRESH))

    def routes_for(*plans):
        return one_route(app) | {"routes": [
            {"path": "/*", "when": {"headers": {"X-Plan": plan}}, "upstream": "app", **CACHE}
            for plan in plans]}
    gw = gateway(config=routes_for("paid", "free"))
    assert gw.get("/", {"X-Plan": "paid"}).text == "paid"
    gw.reload(routes_for("free", "paid"))
    assert gw.get("/", {"X-Plan": "free"}).text == "free"


def test_a_route_takes_its_groups_cache_or_turns_it_off(gateway, upstream, linkd):
    config = one_route(upstream(Site()))
    config["routes"] = [{"upstream": "app", "cache": True,
                         "routes": [{"path": "/kept"}, {"path": "/live", "cache": False}]}]
    gw = gateway(config=config)
    assert [gw.get(path).text for path in ("/kept", "/live") * 2] == ["v1", "v2", "v1", "v3"]
    assert linkd("-t", config=linkd("-T", config=config).stdout).returncode == 0


def test_a_stale_response_is_validated_and_updated(gateway, upstream, protocol):
    site = Site(STALE | {"ETag": '"a"', "X-Version": "1"})
    app = upstream(site)
    gw = gateway(app, route=CACHE)
    gw.get("/")
    site.status, site.headers = 304, FRESH | {"X-Version": "2", "Set-Cookie": "mine=1"}
    validated, hit = gw.get("/", {"If-None-Match": '"other"'}), gw.get("/")
    assert app.requests[1].headers["If-None-Match"] == '"a"' and site.count == 2
    assert (validated.text, validated.headers["Set-Cookie"]) == ("v1", "mine=1")
    assert (hit.text, hit.headers["X-Version"]) == ("v1", "2") and "Set-Cookie" not in hit.headers
    assert gw.get("/", {"If-None-Match": '"x", W/"a"'}).status == 304


@pytest.mark.parametrize("size", [100, 700_000])
def test_ranges_come_from_a_stored_whole(gateway, upstream, protocol, size):
    body = random.Random(1).randbytes(size)
    app = upstream(lambda request: request.respond(200, body, FRESH | {"ETag": '"a"'}))
    gw = gateway(app, route=CACHE)
    assert gw.get("/").body == gw.get("/").body == body
    for asked, wanted in (("3-9", body[3:10]), ("40-", body[40:]), ("-7", body[-7:])):
        part = gw.get("/", {"Range": f"bytes={asked}", "If-Range": '"a"'})
        assert (part.status, part.body) == (206, wanted)
    assert gw.get("/", {"Range": f"bytes={size}-"}).status == 416
    assert gw.get("/", {"Range": "bytes=1-2", "If-Range": '"b"'}).body == body
    assert len(app.requests) == 1


def test_a_range_has_its_whole_fetched_if_that_can_be_stored(gateway, upstream):
    def ranged(request):
        headers = {"Cache-Control": "private"} if request.path == "/private" else FRESH
        length = 1 << 30 if request.path == "/huge" else 6
        if "Range" in request.headers:
            request.respond(206, "ab", headers | {"Content-Range": f"bytes 0-1/{length}"})
        else:
            request.respond(200, "abcdef", headers)
    app = upstream(ranged)
    gw = gateway(app, route=CACHE)
    for path in ("/private", "/huge", "/"):
        assert gw.get(path, {"Range": "bytes=0-1"}).text == "ab"
    wait_until(lambda: gw.stats()["cache"]["responses"] == 1)
    assert gw.get("/", {"Range": "bytes=2-3"}).text == "cd" and len(app.requests) == 4


def test_a_head_updates_or_ends_a_stale_response(gateway, upstream):
    site = Site(STALE | {"ETag": '"a"'})
    gw = gateway(upstream(site), route=CACHE)
    gw.get("/same"), gw.get("/changed")
    for path, tag in (("/same", '"a"'), ("/changed", '"b"')):
        site.headers = FRESH | {"ETag": tag}
        gw.request("HEAD", path)
    assert (gw.get("/same").text, gw.get("/changed").text) == ("v1", "v5")


def test_no_client_gets_anothers_cookie_or_page(gateway, upstream):
    site = Site(FRESH | {"Set-Cookie": "id=1"})
    gw = gateway(upstream(site), route=CACHE)
    assert (gw.get("/").text, gw.get("/").text) == ("v1", "v2")

    site.headers = {"Cache-Control": "public, max-age=600", "Set-Cookie": "id=3"}
    first, second = gw.get("/"), gw.get("/")
    assert (first.headers["Set-Cookie"], second.text) == ("id=3", "v3")
    assert "Set-Cookie" not in second.headers

    site.headers = FRESH
    assert gw.get("/me", {"Authorization": "Bearer a"}).text != gw.get("/me").text


def test_no_lifetime_is_guessed_for_a_request_with_a_cookie(gateway, upstream):
    gw = gateway(upstream(Site({})), route={"cache": {"default_ttl": "1h"}})
    alice = {"Cookie": "user=alice"}
    assert [gw.get("/", asked).text for asked in (alice, {}, alice, {})] == ["v1", "v2", "v3", "v2"]


def test_guards_run_first_and_an_identity_has_its_own_responses(gateway, upstream, tmp_path):
    keys = tmp_path / "keys"
    keys.write_text("".join(f"{name} {hashlib.sha256(name.encode()).hexdigest()}\n"
                            for name in ("alice", "bob")))
    site = Site()
    gw = gateway(upstream(site), route=CACHE | {"auth": {"api_keys": str(keys)}})

    def texts(path):
        return [gw.get(path, {"X-API-Key": name}).text
                for name in ("alice", "bob", "alice")]
    assert texts("/me") == ["v1", "v2", "v1"]
    site.headers = {"Cache-Control": "public, max-age=600"}
    assert texts("/logo") == ["v3"] * 3
    assert gw.get("/logo").status == 401
    site.headers |= {"Vary": "x-api-key"}
    assert texts("/plan") == ["v4", "v5", "v4"]


@pytest.mark.parametrize("name", ["Cookie", "Authorization", "X-Auth-Token"])
def test_callers_whom_auth_does_not_name_are_told_apart_by_credentials(gateway, upstream, name):
    site = Site({"Cache-Control": "max-age=600, must-revalidate"})
    config = one_route(upstream(site), route=CACHE | {"auth": {"forward": "sso"}})
    config["upstreams"]["sso"] = {"servers": upstream().url}
    gw = gateway(config=config)

    def texts(path):
        return [gw.get(path, {name: user}).text for user in ("alice", "bob", "alice")]
    assert texts("/me") == ["v1", "v2", "v1"]
    site.headers = {"Cache-Control": "public, max-age=600"}
    assert texts("/logo") == ["v3"] * 3


def test_vary_counts_a_password_that_the_upstream_never_sees(gateway, upstream, tmp_path):
    users = tmp_path / "users"
    users.write_text("alice:{PLAIN}pw\nbob:{PLAIN}pw\n")
    app = upstream(Site({"Cache-Control": "s-maxage=600", "Vary": "Authorization"}))
    gw = gateway(app, route=CACHE | {"auth": {"basic": {"file": str(users)}}})
    logins = [base64.b64encode(name + b":pw").decode() for name in (b"alice", b"bob", b"alice")]
    texts = [gw.get("/", {"Authorization": f"Basic {login}"}).text for login in logins]
    assert texts == ["v1", "v2", "v1"] and "Authorization" not in app.requests[0].headers


@pytest.mark.parametrize("name", ["X-Key", "apikey", "api_key", "PRIVATE-TOKEN", "X-Session-Id"])
def test_no_lifetime_is_guessed_for_an_apps_own_key(gateway, upstream, name):
    gw = gateway(upstream(Site({"Last-Modified": "Mon, 01 Jan 2001 00:00:00 GMT"})), route=CACHE)
    asked = [{name: "alice"}, {}, {"X-Keyboard": "de"}, {name: "bob"}]
    assert [gw.get("/", headers).text for headers in asked] == ["v1", "v2", "v2", "v3"]


def test_a_chosen_request_id_hides_no_identity_from_the_key(gateway, upstream):
    def vouch(request):
        user = request.headers.get("Cookie")
        request.respond(200, "", {"X-Groups": user} if user else {})
    forward = {"upstream": "sso", "copy_headers": ["X-Groups"]}
    config = one_route(upstream(Site()), route=CACHE | {"auth": {"forward": forward}},
                       trusted_proxies=["127.0.0.1"])
    config["upstreams"]["sso"] = {"servers": upstream(vouch).url}
    gw = gateway(config=config)
    assert gw.get("/", {"Cookie": "staff", "X-Request-Id": "staff"}).text == "v1"
    assert gw.get("/").text == "v2"


@pytest.mark.parametrize("poison", [
    {"X-Forwarded-Host": "other.test"}, {"X-Forwarded-Proto": "https"}, {"X-Forwarded-Port": "1"},
    {"X-Forwarded-Prefix": "/x"}, {"Forwarded": "for=192.0.2.1;host=other.test"},
    {"X-Original-URL": "/x"}, {"X_HTTP_Method_Override": "HEAD"}, {"Host": "shop.test:1"},
], ids=lambda poison: next(iter(poison)))
def test_what_can_change_a_response_is_in_the_key(gateway, upstream, poison):
    gw = gateway(upstream(Site()), route=CACHE, trusted_proxies=["127.0.0.1"])
    host = {"Host": "shop.test"}
    assert (gw.get("/", host | poison).text, gw.get("/", host).text) == ("v1", "v2")
    assert gw.get("/", host | {"X-Forwarded-For": "192.0.2.2"}).text == "v2"


def test_a_get_with_a_body_and_a_routes_own_fields_poison_nothing(gateway, upstream):
    app = upstream(Site())
    gw = gateway(app, route=CACHE)
    assert (gw.request("GET", "/", body="x").text, gw.get("/").text) == ("v1", "v2")
    gw.reload(one_route(app, route=CACHE | {"request_headers": {"set": {"X-Shop": "b"}}}))
    assert gw.get("/").text == "v3"


def test_vary_keeps_variants_apart(gateway, upstream):
    gw = gateway(upstream(Site(FRESH | {"Vary": "X-Size"})), route=CACHE)
    asked = [{"X-Size": "s"}, {"X-Size": ""}, {}] * 2
    assert [gw.get("/", each).text for each in asked] == ["v1", "v2", "v3"] * 2


def test_a_write_on_any_route_invalidates(gateway, upstream):
    site = Site(FRESH | {"Location": "b"})
    config = one_route(upstream(site), route=CACHE)
    config["routes"].append({"path": "/*", "methods": "POST", "upstream": "app"})
    gw = gateway(config=config)
    paths = ("/x/a", "/x/b", "/x/c")
    assert [gw.get(path).text for path in paths] == ["v1", "v2", "v3"]
    gw.request("POST", "/x/a", body="new")
    assert [gw.get(path).text for path in paths] == ["v5", "v6", "v3"]
    gw.request("MOVE", "/y/new", {"Destination": "http://other.test/x/c"})
    assert gw.get("/x/c").text == "v3"
    gw.request("MOVE", "/y/new", {"Destination": f"{gw.url}/x/c"})
    assert gw.get("/x/c").text == "v9"


@pytest.mark.parametrize("method, after", [("COPY", "v3"), ("POST", "v1"), ("PUT", "v1")])
def test_only_webdav_purges_by_destination(gateway, upstream, method, after):
    """Else whoever may post a comment could keep any page out of the cache."""
    gw = gateway(upstream(Site()), route=CACHE)
    assert gw.get("/home").text == "v1"
    gw.request(method, "/comments", {"Destination": "/home"})
    assert gw.get("/home").text == after


@pytest.mark.parametrize("named, after", [("public", "v3"), ("upstream", "v3"), ("other", "v1")])
def test_a_write_through_a_proxy_purges_its_location(gateway, upstream, named, after):
    app = upstream(site := Site())
    gw = gateway(app, route=CACHE, trusted_proxies=["127.0.0.1"])
    proxied = {"Host": "gateway.internal", "X-Forwarded-Host": "Shop.test:8443"}
    origins = {"public": "https://shop.test:8443", "upstream": app.url, "other": "http://b.test"}
    assert gw.get("/book", proxied).text == "v1"
    site.headers = FRESH | {"Location": f"{origins[named]}/book"}
    gw.request("POST", "/edit", proxied, "new")
    assert gw.get("/book", proxied).text == after


def test_what_was_fetched_before_a_write_is_not_stored_after_it(gateway, upstream):
    app = upstream(hold)
    gw = gateway(app, route=CACHE)
    reading, read = gw.start("GET", "/"), app.next_request()
    app.handler = Site()
    gw.request("PUT", "/", body="new")
    read.respond(200, "old", FRESH)
    assert (reading.response().text, gw.get("/").text) == ("old", "v2")


def test_purging_is_by_url_prefix_or_tag_and_only_on_admin_listen(gateway, upstream, free_port):
    def tagged(request):
        request.respond(200, "ok", FRESH | {"Cache-Tag": f"all, {request.path[1]}"})
    app, port = upstream(tagged), free_port()
    gw = gateway(app, route=CACHE, admin_listen=f"127.0.0.1:{port}")
    admin = gw.connect("http1", gw.admin_address).request
    for path in ("/a?x=1&y", "/b/1", "/b/2", "/c", "/d", "/e"):
        gw.get(path, {"Host": "Shop.test"})

    def purged(query):
        return admin("DELETE", f"/cache?{query}").json()["purged"]
    assert gw.request("DELETE", "/cache?tag=all").text == "ok"
    assert admin("GET", "/cache?tag=all").status == 405
    assert {admin("DELETE", f"/cache?{query}").reason
            for query in ("", "tag=", "url=shop.test/c", "tag=all&all")} == {"bad_purge"}
    assert purged("url=" + quote("https://shop.test/a?x=1&y")) == 1
    assert (purged("prefix=http://other.test/b/"), purged("prefix=/b/")) == (0, 2)
    assert (purged("tag=c&url=/d"), purged("tag=all")) == (2, 1)

    gw.get("/f"), gw.get("/g")
    long = "/cache?tag=f&" + "tag=x&" * 500 + "tag=g"
    hasty = gw.connect("http1", gw.admin_address).start("DELETE", long)
    wait_until(lambda: gw.stats()["cache"]["responses"] < 2)
    hasty.abort()
    wait_until(lambda: gw.stats()["cache"]["responses"] == 0)


@pytest.mark.parametrize("failure", [502, 503, 504, "close", "deadline"])
def test_a_stale_response_stands_in_unless_it_forbade_that(gateway, upstream, backend, failure):
    site = Site(STALE)
    app = upstream(site)
    gw = gateway(app, route=CACHE | {"deadline": "1s" if failure == "deadline" else "30s"})
    gw.get("/lenient")
    site.headers = STALE | {"Cache-Control": "max-age=600, must-revalidate"}
    gw.get("/strict")

    site.status, site.headers = failure, {}
    app.handler = {"close": lambda request: request.close(), "deadline": hold}.get(failure, site)
    lenient, strict = gw.start("GET", "/lenient"), gw.start("GET", "/strict")
    stale = lenient.response()
    assert (stale.status, stale.text) == (200, "v1") and "ttl=-" in stale.headers["Cache-Status"]
    assert strict.response().status >= 502


def test_only_if_cached_never_asks(gateway, upstream):
    gw = gateway(upstream(Site()), route=CACHE)
    asked = {"Cache-Control": "only-if-cached"}
    assert gw.get("/", asked).reason == "not_cached"
    assert gw.get("/").text == gw.get("/", asked).text == "v1"


def test_memory_is_bounded_and_what_is_too_large_passes(gateway, upstream):
    app = upstream(lambda request: request.respond(200, bytes(int(request.path[1:])), FRESH))
    gw = gateway(app, route=CACHE, cache={"memory": "1MiB", "max_object": "100KiB"})
    client = gw.connect()
    for size in (*range(50_000, 50_060), 200_000, 200_000):
        assert len(client.get(f"/{size}").body) == size
    figures = gw.stats()["cache"]
    assert figures["used_bytes"] <= 1 << 20 and figures["responses"] >= 15
    assert (figures["evictions"] + figures["responses"], len(app.requests)) == (60, 62)


@pytest.mark.parametrize("size", [5000, 500_000])
def test_a_response_is_compressed_once_for_each_coding(gateway, upstream, protocol, size):
    body = bytes(random.Random(1).choices(b"abc ", k=size))
    headers = FRESH | {"Content-Type": "text/plain", "ETag": '"a"'}
    app = upstream(lambda request: request.respond(200, body, headers))
    gw = gateway(app, route=CACHE | {"compress": True})
    for coding in ("gzip", "br", "zstd") * 2:
        packed = gw.get("/", {"Accept-Encoding": coding})
        assert packed.headers["ETag"] == f'"a-linkd-{coding}"' and len(packed.body) < size / 2
    assert gzip.decompress(gw.get("/", {"Accept-Encoding": "gzip"}).body) == body
    assert gw.get("/").body == body
    held = gw.get("/", {"Accept-Encoding": "br", "If-None-Match": '"a-linkd-br"'})
    assert (held.status, held.headers["ETag"], len(app.requests)) == (304, '"a-linkd-br"', 1)
    gw.wait_for_stats("compression", submitted=3, completed=3)
