"""Servers that are given by name. fake_dns.c answers the lookups."""

import pytest

from harness import one_route, wait_until
from harness.dns import SERVICE, Hosts, dns_message, record, srv
from harness.programs import preload


@pytest.fixture(scope="module")
def fake_dns(tmp_path_factory):
    return preload("fake_dns", tmp_path_factory.mktemp("fake_dns"))


@pytest.fixture
def hosts(tmp_path, fake_dns):
    return Hosts(tmp_path, fake_dns)


def addresses(gw):
    return sorted(server["address"] for server in gw.stats()["upstreams"]["app"]["servers"])


def test_localhost_serves_the_very_first_request(gateway, upstream):
    app = upstream()
    gw = gateway(f"http://localhost:{app.port}", upstream={"host_header": "upstream"})
    assert gw.request("POST", "/", body="x").status == 200
    assert app.requests[0].headers["Host"] == f"localhost:{app.port}"


def test_every_address_is_used_and_changes_are_followed(gateway, upstream, hosts):
    first = upstream(host="127.0.0.2")
    second = upstream(host="127.0.0.3", port=first.port)
    hosts.set("app.test", "127.0.0.2", "127.0.0.3", "127.0.0.2")
    gw = gateway(f"http://app.test:{first.port}", upstream={"resolve_interval": "10ms"},
                 pool={"threads": 1}, **hosts.launch)
    assert [gw.get().status for _ in range(6)] == [200] * 6
    assert len(first.requests) == len(second.requests) == 3

    hosts.set("app.test", "127.0.0.3")
    wait_until(lambda: addresses(gw) == [second.address])
    assert [gw.get().status for _ in range(4)] == [200] * 4
    assert (len(second.requests), second.connections) == (7, 1)

    (hosts.folder / "app.test").unlink()
    before = hosts.lookups("app.test")
    wait_until(lambda: hosts.lookups("app.test") > before + 3)
    assert gw.get().status == 200
    gw.wait_for_stderr("cannot resolve app.test: .*keeping its last addresses")
    assert gw.stderr().count("cannot resolve") == 1


def test_a_name_that_does_not_resolve_at_start_is_used_once_it_does(gateway, upstream, hosts):
    app = upstream()
    gw = gateway(f"http://app.test:{app.port}", upstream={"resolve_interval": "10ms"},
                 **hosts.launch)
    assert gw.get().reason == "upstream_unresolved"
    hosts.set("app.test", "127.0.0.1")
    gw.wait_for_stderr("app.test resolves now")
    wait_until(lambda: addresses(gw))
    assert gw.get().status == 200


def test_requests_wait_for_the_first_lookup(gateway, upstream, hosts):
    app = upstream()
    hosts.set("app.test", "127.0.0.1")
    hosts.set("app.test.slow")
    gw = gateway(f"http://app.test:{app.port}", **hosts.launch)
    call = gw.start("POST", "/", body="x")
    assert gw.get("/", {"X-Request-Timeout-Ms": 30}).status == 504
    (hosts.folder / "app.test.slow").unlink()
    assert call.response().status == 200 and len(app.requests) == 1


def test_a_lookup_that_hangs_holds_up_nothing(gateway, upstream, hosts):
    app = upstream()
    hosts.set("stuck.test.slow")
    hosts.set("app.test", "127.0.0.1")
    servers = ["http://stuck.test", f"http://app.test:{app.port}"]
    gw = gateway(servers, pools_from={"url": "http://stuck.test/"}, **hosts.launch)
    assert gw.get().status == 200
    gw.reload(one_route(app))
    gw.reload(one_route(servers))
    assert gw.get().status == 200
    wait_until(lambda: hosts.lookups("stuck.test") >= 2)
    gw.stop()


def test_a_server_on_one_of_its_names_two_families_loses_no_request(gateway, upstream, hosts):
    app = upstream()
    hosts.set("app.test", "127.0.0.1", "::1")
    gw = gateway(f"http://app.test:{app.port}", upstream={"retries": 0}, **hosts.launch)
    calls = [gw.start("POST", "/", body="x") for _ in range(20)]
    assert [call.response().status for call in calls] == [200] * 20 and len(app.requests) == 20
    assert gw.stats()["upstreams"]["app"]["retries"] == 0


def test_a_certificate_is_checked_against_the_name(gateway, upstream, hosts, certificates):
    app = upstream(tls=certificates.issue("app.test"))
    hosts.set("app.test", "127.0.0.1")
    hosts.set("other.test", "127.0.0.1")
    trusting = {"ca_file": certificates.ca}
    gw = gateway(f"https://app.test:{app.port}", upstream=trusting, **hosts.launch)
    assert gw.get("/", {"Host": "library"}).status == 200
    gw.reload(one_route(f"https://other.test:{app.port}", upstream=trusting))
    assert gw.get("/", {"Host": "app.test"}).reason == "upstream_tls"
    assert hosts.lookups("app.test") == hosts.lookups("other.test") == 1


def test_srv_records_give_priorities_and_weights(gateway, upstream, hosts):
    heavy, light, spare = upstream(), upstream(), upstream()
    hosts.set("node.test", "127.0.0.1")
    hosts.answer(SERVICE, dns_message(
        srv(spare.port, priority=20), srv(heavy.port, priority=10, weight=30),
        srv(light.port, "Glued.test", priority=10, weight=10), glue={"gluED.test": "127.0.0.1"}))
    gw = gateway(f"srv://{SERVICE}", **hosts.launch)
    client = gw.connect()
    assert {client.get().status for _ in range(20)} == {200}
    assert [len(app.requests) for app in (heavy, light, spare)] == [15, 5, 0]
    heavy.stop()
    light.stop()
    assert client.get().status == 200 and len(spare.requests) == 1


@pytest.mark.parametrize("weight", [0, 60000])
def test_an_srv_targets_addresses_share_its_weight(gateway, upstream, hosts, weight):
    single, first = upstream(), upstream(host="127.0.0.2")
    second = upstream(host="127.0.0.3", port=first.port)
    hosts.set("node.test", "127.0.0.1")
    hosts.set("double.test", "127.0.0.2", "127.0.0.3")
    hosts.answer(SERVICE, dns_message(srv(single.port, weight=weight),
                                      srv(first.port, "double.test", weight=weight)))
    client = gateway(f"srv://{SERVICE}", **hosts.launch).connect()
    assert {client.get().status for _ in range(24)} == {200}
    assert [len(app.requests) for app in (single, first, second)] == [12, 6, 6]


def test_an_srv_target_that_keeps_its_address_gets_its_new_name(gateway, upstream, hosts):
    app = upstream()

    def publish(*targets, more=()):
        hosts.answer(SERVICE, dns_message(*[srv(app.port, target) for target in targets], *more,
                                          glue=dict.fromkeys(targets, "127.0.0.1")))

    def host_sent():
        assert gw.get().status == 200
        return app.requests[-1].headers["Host"]

    publish("old.test")
    gw = gateway(f"srv://{SERVICE}", **hosts.launch,
                 upstream={"host_header": "upstream", "resolve_interval": "10ms"})
    assert host_sent() == f"old.test:{app.port}"
    publish("b.test", "a.test")
    wait_until(lambda: host_sent() == f"a.test:{app.port}")

    # Resolvers vary the order of records, and the case of names.
    publish("A.test", "B.test", more=[srv(upstream().port, "A.test", priority=1)])
    wait_until(lambda: len(addresses(gw)) == 2)
    assert host_sent() == f"a.test:{app.port}"


def test_srv_records_are_followed_as_they_expire_and_outlast_nonsense(gateway, upstream, hosts):
    old, new = upstream(), upstream()
    hosts.set("node.test", "127.0.0.1")
    hosts.answer(SERVICE, dns_message(srv(old.port, ttl=1)))
    gw = gateway(f"srv://{SERVICE}", upstream={"resolve_interval": "1h"}, **hosts.launch)
    wait_until(lambda: addresses(gw) == [old.address])
    hosts.answer(SERVICE, dns_message(srv(new.port), srv(1, "missing.test")))
    wait_until(lambda: addresses(gw) == [new.address])

    def failures():
        return gw.stats()["upstreams"]["app"]["discovery_failures"]

    gw.reload(one_route(f"srv://{SERVICE}", upstream={"resolve_interval": "10ms"}))
    for nonsense in [b"", dns_message(), dns_message(srv(old.port))[:-3],
                     dns_message(record(SERVICE, 33, b"short", 0)),
                     dns_message(record(SERVICE, 33, bytes(6) + b"\xc0\xff", 0)),
                     dns_message(srv(old.port, "a/b.test"), glue={"a/b.test": "127.0.0.1"})]:
        hosts.answer(SERVICE, nonsense)
        before = failures()
        wait_until(lambda: failures() > before + 1)
        assert addresses(gw) == [new.address]

    hosts.answer(SERVICE, dns_message(srv(0, ".")))
    wait_until(lambda: addresses(gw) == [])
