"""Servers from Consul, against a scripted agent. test_fleet.py has the real one."""

import json
from urllib.parse import parse_qsl

import pytest

from harness import hold, one_route, wait_until


def instance(app, weight=1, address="127.0.0.1"):
    return {"Node": {"Address": "127.0.0.1"},
            "Service": {"Address": address, "Port": app.port, "Weights": {"Passing": weight}}}


def answer(agent, index, *instances):
    """Returns the index that was asked for."""
    request = agent.next_request()
    request.respond(200, json.dumps(instances, indent=1), {"X-Consul-Index": index})
    return int(dict(parse_qsl(request.target))["index"])


def figures(gw):
    return gw.stats()["upstreams"]["app"]


def wait_for_servers(gw, *apps):
    wait_until(lambda: [each["address"] for each in figures(gw)["servers"]]
               == [app.address for app in apps], lambda: str(figures(gw)))


@pytest.fixture
def agent(upstream):
    return upstream(hold)


def test_passing_instances_share_by_their_weights(gateway, agent, upstream):
    a, b = upstream(), upstream()
    gw = gateway("consul://Web", consul={"url": agent.url, "token": "s3cret"})
    assert answer(agent, 5, instance(a, 3), instance(b, address="")) == 0
    asked = agent.requests[0]
    assert asked.target.startswith("/v1/health/service/Web?passing=true")
    assert asked.headers["X-Consul-Token"] == "s3cret"
    client = gw.connect()
    assert {client.get().status for _ in range(20)} == {200}
    assert (len(a.requests), len(b.requests)) == (15, 5)

    assert answer(agent, 6, instance(a), instance(b)) == 5
    wait_until(lambda: figures(gw)["discovery_changes"] == 2)
    assert {client.get().status for _ in range(10)} == {200}
    assert (len(a.requests), len(b.requests)) == (20, 10)

    assert answer(agent, 7) == 6
    wait_for_servers(gw)


def test_a_service_with_no_instance_is_logged_once_each_time(gateway, agent, upstream):
    warning = "warning: upstream app: consul://web has no server that is ready"
    gw = gateway("consul://web", consul=agent.url)
    answer(agent, 1)
    assert gw.get().status == 502
    gw.wait_for_stderr(warning)

    answer(agent, 2)
    answer(agent, 3, instance(upstream()))
    gw.wait_for_stderr("has gained 1 server and lost 0")
    assert gw.stderr().count(warning) == 1

    answer(agent, 4)
    wait_until(lambda: gw.stderr().count(warning) == 2)


def test_an_instance_may_have_a_name_and_one_without_a_port_is_left_out(gateway, agent, upstream):
    app = upstream()
    gw = gateway("consul://web", consul=agent.url, upstream={"host_header": "upstream"})
    answer(agent, 1, instance(app, address="localhost"),
           {"Service": {"Address": "127.0.0.1", "Port": 0}}, {"Service": {"Address": "::1"}})
    assert gw.get().status == 200 and app.requests[0].headers["Host"] == f"localhost:{app.port}"
    gw.wait_for_stderr("a server has no port")


def test_an_instance_that_keeps_its_address_gets_its_new_name(gateway, agent, upstream):
    app = upstream(lambda request: request.respond(200, request.headers["Host"]))
    gw = gateway("consul://web", consul=agent.url, upstream={"host_header": "upstream"})
    for index, name in enumerate(["127.0.0.1", "localhost", "127.0.0.1"], 1):
        answer(agent, index, instance(app, address=name))
        wait_until(lambda name=name: gw.get().text == f"{name}:{app.port}")


@pytest.mark.parametrize("odd", [
    {"Service": {"Address": "127.0.0.1", "Port": 70000}},
    {"Service": {"Address": "127.0.0.1", "Port": -1}},
    {"Service": {"Address": "127.0.0.1\0.test", "Port": 9}},
    {"Service": {"Address": "", "Port": 9}},
])
def test_one_odd_registration_does_not_hide_the_others(gateway, agent, upstream, odd):
    app = upstream()
    gw = gateway("consul://web", consul=agent.url)
    answer(agent, 1, odd, instance(app))
    wait_for_servers(gw, app)
    assert figures(gw)["discovery_failing"]


def test_a_checks_output_may_be_binary(gateway, agent, upstream):
    app = upstream()
    gw = gateway("consul://web", consul=agent.url)
    answer(agent, 1, instance(app) | {"Checks": [{"Output": "200 OK Output: GIF89a\1\0"}]})
    wait_for_servers(gw, app)


def test_an_index_that_goes_backwards_starts_over_and_zero_still_blocks(gateway, agent, upstream):
    a, b = upstream(), upstream()
    gw = gateway("consul://web", consul=agent.url)
    asked = [answer(agent, 90, instance(a)), answer(agent, 3, instance(b)),
             answer(agent, 0, instance(b)), answer(agent, 4, instance(b))]
    assert asked == [0, 90, 0, 1]
    wait_for_servers(gw, b)


def test_a_consul_that_comes_back_empty_is_believed_only_in_time(gateway, agent, upstream):
    app = upstream()
    gw = gateway("consul://web", consul=agent.url)
    answer(agent, 90, instance(app))
    answer(agent, 3)
    gw.wait_for_stderr("come back with no instance; keeping its last addresses")
    assert gw.get().status == 200

    agent.handler = lambda request: request.respond(200, "[]", {"X-Consul-Index": 3})
    gw.reload(one_route("consul://web", consul=agent.url, upstream={"resolve_interval": "10ms"}))
    wait_for_servers(gw)


def test_nonsense_leaves_the_last_good_list_and_is_reported(gateway, agent, upstream):
    app = upstream()
    gw = gateway("consul://web", consul=agent.url, upstream={"resolve_interval": "10ms"})
    answer(agent, 5, instance(app))
    one, index = json.dumps(instance(app)), {"X-Consul-Index": 6}
    answers = [(403, "[]", index), (200, "[]", {}), (200, "[]", {"X-Consul-Index": "-1"})]
    answers += [(200, body, index) for body in [
        "", "<html>", "{}", "null", "[", "[7]", "[{}]", f"[{one}", f"[{one},]", f"[{one} {one}]",
        "[] []", "[\0]", '[{"Service": {"Address": "::1", "Port": 70000}}]']]
    for each in answers:
        agent.next_request().respond(*each)
    wait_until(lambda: figures(gw)["discovery_failures"] == len(answers))
    assert gw.get().status == 200 and figures(gw)["discovery_failing"]
    assert answer(agent, 6, instance(app)) == 0
    gw.wait_for_stderr("consul://web resolves now")


def test_the_token_is_never_shown(linkd):
    done = linkd("-T", config=one_route("consul://web", consul={"token": "s3cret"}))
    assert "a secret is hidden" in done.stdout and "s3cret" not in done.stdout + done.stderr
