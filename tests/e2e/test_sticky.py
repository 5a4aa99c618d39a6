"""Sticky sessions, and servers that are draining, removed or a backup."""

import re
from collections import Counter

import pytest

from harness import hold, one_route, wait_until


@pytest.fixture
def apps(upstream):
    """Three servers, each of which answers with its number."""
    return [upstream(lambda request, n=n: request.respond(200, str(n))) for n in range(3)]


def servers(gw):
    listed = gw.stats()["upstreams"]["app"]["servers"]
    return [(each["state"], each["in_flight"]) for each in listed]


def begin_sessions(client, count):
    """From each new session's cookie to the server that it began on."""
    responses = [client.get() for _ in range(count)]
    return {each.headers["Set-Cookie"].split(";")[0]: each.text for each in responses}


def revisit(client, sessions):
    return {cookie: client.get("/", {"Cookie": f"a=b; {cookie}"}).text for cookie in sessions}


def test_a_cookie_finds_its_server_on_any_replica(gateway, apps, protocol):
    sticky = {"sticky": "cookie"}
    first, second = gateway(apps, upstream=sticky), gateway(apps[::-1], upstream=sticky)
    given = first.get().headers["Set-Cookie"]
    secure = "" if protocol == "http1" else "; Secure; SameSite=None"
    assert re.fullmatch("linkd_app=[0-9a-f]{20}; Path=/; HttpOnly" + secure, given)
    assert "Set-Cookie" not in second.get("/", {"Cookie": given.split(";")[0]}).headers

    sessions = begin_sessions(first.connect(), 60)
    assert len(sessions) == 60 and len(set(sessions.values())) == 3
    assert revisit(second.connect(), sessions) == sessions


@pytest.mark.parametrize("value", ["", "1", "127.0.0.1:80", "g" * 20, "0" * 4000, '"é"'])
def test_a_cookie_that_is_not_linkds_begins_a_new_session(gateway, apps, value):
    gw = gateway(apps, upstream={"sticky": "cookie"})
    response = gw.get("/", {"Cookie": f"linkd_app={value}"})
    assert response.status == 200 and response.headers["Set-Cookie"].startswith("linkd_app=")


def test_a_draining_server_keeps_its_sessions_and_begins_none(gateway, apps):
    gw = gateway(apps, upstream={"sticky": "cookie"})
    client = gw.connect()
    old = begin_sessions(client, 60)
    gw.reload(one_route([{"url": apps[0].url, "state": "draining"}, *apps[1:]],
                        upstream={"sticky": "cookie"}))
    new = begin_sessions(client, 60)
    assert "0" in old.values() and "0" not in new.values()
    assert revisit(client, old | new) == old | new


def cached_route(listed, **route):
    config = one_route(listed, route={"cache": True, **route}, upstream={"sticky": "cookie"})
    if "split" in route:
        del config["routes"][0]["upstream"]
    return config


@pytest.fixture
def sites(upstream):
    """Like `apps`, but what is under /kept may be stored."""
    def start(n):
        return upstream(lambda request: request.respond(200, str(n), {
            "Cache-Control": "public, max-age=600" if "/kept" in request.target else "no-store"}))
    return [start(n) for n in range(3)]


def cookie_of(response):
    return response.headers["Set-Cookie"].split(";")[0]


def test_a_response_that_is_stored_begins_a_session_on_its_own_server(gateway, sites):
    listed = [{"url": sites[0].url, "state": "draining"}, *sites[1:]]
    client = gateway(config=cached_route(listed)).connect()
    misses = [client.get(f"/kept/{n}") for n in range(60)]
    sessions = {cookie_of(each): each.text for each in misses}
    assert "0" not in sessions.values() and revisit(client, sessions) == sessions


def test_a_hit_keeps_a_client_on_its_side_of_a_split_and_begins_no_session(gateway, sites):
    config = cached_route([{"url": sites[0].url, "state": "draining"}, sites[1]],
                          split={"app": 1, "canary": 1})
    config["upstreams"]["canary"] = {"servers": sites[2].url}
    client = gateway(config=config).connect()
    sides = {cookie_of(each): each.text for each in (client.get("/kept") for _ in range(60))}
    assert set(sides.values()) == {"1", "2"} and revisit(client, sides) == sides


def test_a_session_whose_server_is_down_moves_for_good(gateway, upstream, free_port):
    port, live = free_port(), upstream(lambda request: request.respond(200, "live"))
    urls, sticky = [f"http://127.0.0.1:{port}", live], {"sticky": "cookie"}
    client = gateway(urls, upstream=sticky).connect()
    cookies = [f"linkd_app={n:016x}0000" for n in range(40)]
    responses = [client.request("POST", "/", {"Cookie": each}, "x") for each in cookies]
    assert {each.text for each in responses} == {"live"}
    moved = [each.headers["Set-Cookie"].split(";")[0] for each in responses
             if "Set-Cookie" in each.headers]
    assert 0 < len(moved) < 40

    upstream(port=port)
    assert set(revisit(gateway(urls, upstream=sticky).connect(), moved).values()) == {"live"}


@pytest.mark.parametrize("sticky, header", [("client", "X-Forwarded-For"),
                                            ({"header": "X-Session"}, "x-session")])
def test_a_hashed_session_stays_when_another_server_goes(gateway, apps, sticky, header):
    def homes(listed):
        gw = gateway(listed, upstream={"sticky": sticky}, trusted_proxies=["127.0.0.1"])
        client = gw.connect()
        return [client.get("/", {header: f"10.0.0.{n}"}).text for n in range(60)]

    before, after = homes(apps), homes(apps[:2])
    assert set(before) == {"0", "1", "2"}
    assert all(was in (now, "2") for was, now in zip(before, after))


def test_requests_without_the_header_take_turns(gateway, apps):
    client = gateway(apps, upstream={"sticky": {"header": "X-Session"}}).connect()
    assert Counter(client.get().text for _ in range(9)) == {"0": 3, "1": 3, "2": 3}


@pytest.mark.parametrize("sticky, complaint", [
    ("header", "names no header"), ("ip_hash", "expected cookie, client or header"),
    ({"by": "cookie", "header": "X-A"}, "would do nothing")])
def test_a_wrong_sticky_is_refused(linkd, sticky, complaint):
    done = linkd("-t", config=one_route("http://127.0.0.1:1", upstream={"sticky": sticky}))
    assert done.returncode != 0 and complaint in done.stderr


def test_a_server_is_shown_until_its_last_request_ends(gateway, upstream):
    old, new = upstream(hold), upstream()
    gw = gateway(old)
    call = gw.start("GET", "/")
    held = old.next_request()
    gw.reload(one_route([{"url": old.url, "state": "draining"}]))
    assert gw.get().reason == "upstream_draining" and servers(gw) == [("draining", 1)]
    gw.reload(one_route(new))
    assert gw.get().status == 200 and servers(gw) == [("healthy", 0), ("removed", 1)]
    gw.reload(one_route([new, old]))
    assert servers(gw) == [("healthy", 0), ("healthy", 1)]
    gw.reload(one_route(new))
    held.respond(200, "done")
    assert call.response().text == "done"
    wait_until(lambda: servers(gw) == [("healthy", 0)])


@pytest.mark.parametrize("has_begun", [False, True])
def test_so_is_one_whose_whole_upstream_is_removed(gateway, upstream, has_begun):
    old = upstream(hold)
    gw = gateway(old)
    call = gw.start("GET", "/")
    held = old.next_request()
    if has_begun:
        held.start(200, {"Content-Type": "text/event-stream"})
        call.head()
    gw.reload({"routes": [{"path": "/*", "respond": {"status": 204}}]})
    assert servers(gw) == [("removed", 1)] and gw.stats()["upstreams"]["app"]["removed"]
    held.close()
    wait_until(lambda: not gw.stats()["upstreams"])


def test_a_backup_stands_in_until_the_server_is_back(gateway, upstream, free_port):
    port, backup = free_port(), upstream(lambda request: request.respond(200, "backup"))
    gw = gateway([{"url": backup.url, "backup": True}, f"http://127.0.0.1:{port}"])
    client = gw.connect()
    assert {client.request("POST", "/", body="x").text for _ in range(5)} == {"backup"}
    revived = upstream(port=port)
    wait_until(lambda: client.get().status == 200 and revived.requests)
    assert "backup" not in {client.get().text for _ in range(10)}
