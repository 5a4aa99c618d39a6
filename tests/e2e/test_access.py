"""`allow`, `deny` and `rate_limit`."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import one_route

OK = {"status": 200}


def site(*routes, **settings):
    """The tests pose as a trusted proxy, so that they can be any client."""
    return {"trusted_proxies": ["127.0.0.1"], **settings,
            "routes": [{"path": "/*", "respond": OK, **route} for route in routes]}


def status(gw, client, path="/", **headers):
    return gw.get(path, {"X-Forwarded-For": client, **headers}).status


def test_deny_wins_over_allow(gateway):
    gw = gateway(config=site({"allow": ["10.0.0.0/8", "2001:db8::/32"], "deny": "10.9.0.0/16"}))
    expected = {"10.0.0.1": 200, "::ffff:10.0.0.1": 200, "2001:db8::1": 200, "10.9.0.1": 403,
                "::ffff:10.9.0.1": 403, "11.0.0.0": 403, "2001:db9::": 403}
    assert {client: status(gw, client) for client in expected} == expected
    assert gw.get("/").reason == "forbidden"


def test_only_a_trusted_proxy_can_name_the_client(gateway, upstream):
    app = upstream()
    gw = gateway(app, route={"allow": "10.0.0.0/8"})
    assert status(gw, "10.0.0.1") == 403
    assert app.requests == []


def test_a_unix_peer_is_allowed_only_by_name(gateway, tmp_path):
    address = f"unix:{tmp_path}/s"
    gw = gateway(config=site({"allow": ["0.0.0.0/0", "::/0"]}, {"path": "/u", "allow": "unix"},
                             listen=[address]))
    assert [gw.get(path).status for path in ("/", "/u")] == [403, 200]


def test_a_file_of_networks_is_watched(gateway, tmp_path):
    networks = tmp_path / "blocked.txt"
    networks.write_bytes(b"\xef\xbb\xbf# top\r\n; more\r\n10.1.0.0/16 ; SBL1\r\n10.2.0.1, ::2 # b")
    gw = gateway(config=site({"deny": [networks, "10.3.0.1"]}, watch=True))
    assert [status(gw, client) for client in ("10.1.2.3", "::2", "10.3.0.1", "10.4.0.1")] == [
        403, 403, 403, 200]

    seen = len(gw.notices)
    networks.write_text("10.4.0.1\n")
    gw.wait_for_notice("READY=1", seen)
    assert [status(gw, client) for client in ("10.1.2.3", "10.4.0.1")] == [200, 403]


def test_an_empty_file_allows_nobody(gateway, tmp_path):
    (tmp_path / "staff").touch()
    gw = gateway(config=site({"allow": tmp_path / "staff"}))
    assert gw.get("/").status == 403
    gw.wait_for_stderr("staff lists no network")


@pytest.mark.parametrize("rule", [{"allow": "10.0.0.1"}, {"deny": "127.0.0.1"},
                                  {"rate_limit": "1/h"}], ids=lambda rule: [*rule][0])
def test_each_rule_makes_a_guard(gateway, upstream, rule):
    config = one_route(upstream(), route={"host": "shop.test"})
    config["routes"].append({"path": "/admin/*", "upstream": "app", **rule})
    gw = gateway(config=config)
    host = {"Host": "shop.test"}
    gw.get("/admin/x", host)
    assert gw.get("/admin/x", host).reason in ("forbidden", "rate_limited")
    assert [gw.get(path, host).status for path in ("/ADMIN/x", "/admin%2Fx", "/x")] == [
        400, 400, 200]


def test_a_final_slash_leads_only_to_the_same_rules(gateway, upstream):
    config = one_route(upstream(), route={"allow": "127.0.0.1"})
    config["routes"] += [{"path": "/same", "upstream": "app", "allow": "127.0.0.1"},
                         {"path": "/other", "upstream": "app", "allow": "10.0.0.1"}]
    gw = gateway(config=config)
    assert [gw.get(path).status for path in ("/same/", "/other/")] == [200, 400]


@pytest.mark.parametrize("route, message", [
    ({"allow": "10.0.0.300"}, "is not one network"),
    ({"allow": "10.0.0.0/33"}, "is not one network"),
    ({"allow": "10.0.0.1 10.0.0.2"}, "is not one network"),
    ({"allow": []}, "is empty"),
    ({"deny": "all"}, "is not needed"),
    ({"deny": "missing.txt"}, "missing.txt: can't be opened"),
    ({"rate_limit": "10"}, "has no unit"),
    ({"rate_limit": "10/d"}, "has an unknown unit"),
    ({"rate_limit": "0/s"}, "would admit nobody"),
    ({"rate_limit": {"rate": "1/h", "burst": 100000}}, "over a year"),
    ({"rate_limit": {"rate": "1/h", "by": "ip"}}, "client, tenant or route"),
])
def test_a_bad_rule_is_named(linkd, route, message):
    result = linkd("-t", config=site(route))
    assert result.returncode != 0 and message in result.stderr


@pytest.mark.parametrize("line, message", [("10.0.0.0/8 office", '"office" is not a network'),
                                           ("10.0.0.1; 10.0.0.2", "a semicolon starts")])
def test_a_bad_line_of_networks_is_named(linkd, tmp_path, line, message):
    (tmp_path / "nets").write_text(f"::1\n{line}\n")
    assert f"nets:2: {message}" in linkd("-t", config=site({"deny": tmp_path / "nets"})).stderr


def test_a_limit_is_exact_across_loops(gateway):
    gw = gateway(config=site({"rate_limit": {"rate": "1/h", "burst": 100}}, loops=4))

    def ask(_):
        with gw.connect() as client:
            return [client.get("/").status for _ in range(25)]
    with ThreadPoolExecutor(8) as threads:
        statuses = sum(threads.map(ask, range(8)), [])
    assert (statuses.count(200), statuses.count(429)) == (100, 100)


def test_a_429_says_when_to_come_back(gateway, upstream, protocol):
    app = upstream()
    gw = gateway(app, route={"rate_limit": "2r/h"})
    assert [gw.get("/").status for _ in range(2)] == [200, 200]
    refused = gw.get("/")
    assert (refused.status, refused.reason) == (429, "rate_limited")
    assert 1700 < int(refused.headers["Retry-After"]) <= 1800
    assert len(app.requests) == 2


def test_a_limit_survives_a_reload_unless_its_rate_changes(gateway):
    gw = gateway(config=site({"rate_limit": "1/h"}))
    assert gw.get("/").status == 200
    gw.reload(site({"path": "/new"}, {"rate_limit": "1/h"}))
    assert gw.get("/").status == 429
    gw.reload(site({"rate_limit": "100/s"}))
    assert gw.get("/").status == 200


def plan_route(plan):
    return {"when": {"headers": {"Plan": plan}}, "rate_limit": "1/h"}


def plan_group(plan):
    return {"rate_limit": "1/h", "routes": [{"when": {"headers": {"Plan": plan}}}]}


@pytest.mark.parametrize("entry", [plan_route, plan_group])
def test_a_budget_does_not_follow_the_number_in_a_name(gateway, entry):
    gw = gateway(config=site(*map(entry, "ab")))
    assert status(gw, "::1", Plan="a") == 200
    gw.reload(site(*map(entry, "ba")))
    assert [status(gw, "::1", Plan=plan) for plan in "ab"] == [429, 200]
    gw.reload(site(*map(entry, "cab")))
    assert [status(gw, "::1", Plan=plan) for plan in "abc"] == [429, 429, 200]
    gw.reload(site(entry("d")))
    assert status(gw, "::1", Plan="d") == 200


def test_nested_groups_without_names_have_a_budget_each(gateway):
    inner = {"rate_limit": "2/h", "routes": [{"path": "/a", "respond": OK}]}
    gw = gateway(config={"routes": [{"rate_limit": "2/h", "routes": [inner]}]})
    assert [gw.get("/a").status for _ in range(3)] == [200, 200, 429]


def test_whose_requests_count_together(gateway):
    gw = gateway(config=site(
        {"rate_limit": "1/h"},
        {"path": "/route", "rate_limit": {"rate": "1/h", "by": "route"}},
        {"path": "/header", "rate_limit": {"rate": "1/h", "by": {"header": "Key"}}},
        {"path": "/tenant", "rate_limit": {"rate": "1/h", "by": "tenant"}}, tenant_header="Org"))

    clients = ["10.0.0.1", "10.0.0.2", "10.0.0.1", "2001:db8::1", "2001:db8::2", "2001:db8:0:1::1"]
    assert [status(gw, client) for client in clients] == [200, 200, 429, 200, 429, 200]
    assert [status(gw, client, "/route") for client in clients[:2]] == [200, 429]
    assert [status(gw, "::1", "/tenant", Org=org) for org in "aba"] == [200, 200, 429]

    keys = ["a", "10.0.0.1", "a"]
    assert [status(gw, "::1", "/header", Key=key) for key in keys] == [200, 200, 429]
    assert [status(gw, client, "/header") for client in clients[:3]] == [200, 200, 429]


def test_a_request_that_one_limit_refuses_costs_the_others_nothing(gateway):
    routes = [{"path": "/a", "respond": OK, "rate_limit": "2/h"}, {"path": "/b", "respond": OK}]
    group = {"rate_limit": {"rate": "1/h", "by": {"header": "Key"}}, "routes": routes}
    gw = gateway(config={"routes": [group]})
    asked = [("/b", "x"), ("/a", "x"), ("/a", "y"), ("/a", "z"), ("/a", "w"), ("/b", "w")]
    assert [gw.get(path, {"Key": key}).status for path, key in asked] == [
        200, 429, 200, 200, 429, 200]
