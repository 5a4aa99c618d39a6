"""Adaptive admission in the real daemon. How well it does is for the simulation to judge."""

import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from harness import Gate, hold, ok, one_route, wait_until

TENANTS = {"trusted_proxies": ["127.0.0.0/8"], "tenant_header": "X-Tenant"}


def queue_up(gw, *asks):
    """Each ask is a path, whose first letter names its tenant."""
    calls = []
    for path in asks:
        calls.append(gw.start("GET", f"/{path}", {"X-Tenant": path[0]}))
        gw.wait_for_stats(submitted=len(calls))
    return calls


def paths(app):
    return [request.path[1:] for request in app.requests]


def with_priorities(app, **pool):
    config = one_route(app, pool={"max_in_flight": 1, **pool}, **TENANTS)
    config["routes"] += [{"path": f"/{priority}", "upstream": "app", "priority": priority}
                         for priority in ("critical", "low")]
    return config


def test_priority_goes_first_and_then_tenants_take_turns(gateway, upstream):
    app = upstream(gate := Gate())
    gw = gateway(config=with_priorities(app))

    calls = queue_up(gw, "first", "low", "a1", "a2", "a3", "b1", "critical")
    gate.open()
    assert {call.response().status for call in calls} == {200}
    assert paths(app) == ["first", "critical", "a1", "b1", "a2", "a3", "low"]


def test_without_adaptive_the_queue_is_first_in_first_out(gateway, upstream):
    app = upstream(gate := Gate())
    gw = gateway(config=with_priorities(app, adaptive=False))

    asks = ["first", "low", "a1", "a2", "b1", "critical"]
    calls = queue_up(gw, *asks)
    gate.open()
    assert {call.response().status for call in calls} == {200}
    assert paths(app) == asks


def test_a_full_queue_drops_low_priority_and_then_the_greediest_tenant(gateway, upstream):
    app = upstream(gate := Gate())
    gw = gateway(config=with_priorities(app, queue=4))

    calls = queue_up(gw, "first", "low", "a1", "a2", "a3", "b1", "d1", "a4")
    gate.open()
    assert [call.response().status for call in calls] == [200, 503, 200, 200, 503, 200, 200, 503]


def test_doomed_work_is_refused_until_a_probe_gets_through(gateway, upstream):
    app = upstream(hold)
    gw = gateway(app, route={"deadline": "200ms"})

    def some_are_refused():
        calls = [gw.start("GET", "/report") for _ in range(20)]
        return "overloaded" in [call.response().reason for call in calls]
    wait_until(some_are_refused, "a refusal")
    assert len(app.requests) < gw.stats()["submitted"]

    app.handler = ok
    wait_until(lambda: gw.get("/report").status == 200, "a probe to succeed")
    assert gw.get("/report").status != 503


def test_a_client_with_tiny_timeouts_harms_only_itself(gateway, upstream):
    app = upstream(lambda request: hold(request) if request.path == "/hasty" else ok(request))
    gw = gateway(app)

    for _ in range(5):
        calls = [gw.start("GET", "/hasty", {"X-Request-Timeout-Ms": "5"}) for _ in range(20)]
        assert {call.response().status for call in calls} <= {503, 504}
        assert gw.get("/patient").status == 200
    gw.wait_for_stats("app", limit=256, shedding=0)


def test_an_upstream_that_answers_503_lowers_the_limit(gateway, upstream):
    app = upstream(lambda request: request.respond(503))
    gw = gateway(app)

    def limit_is_lowered():
        assert gw.get().status == 503
        stats = gw.stats("app")
        return stats["limit"] < 256 and stats
    assert "503" in wait_until(limit_is_lowered, "a lower limit")["limit_reason"]

    app.handler = ok
    assert "passed" in gw.wait_for_stats("app", limit=256)["limit_reason"]


def test_shedding_is_logged_as_it_starts_and_ends(gateway, upstream):
    one_worker = threading.Lock()

    def work(request):
        with one_worker:
            time.sleep(0.02)  # this is the upstream's service time
        request.respond(200)
    gw = gateway(upstream(work), route={"deadline": "500ms"}, pool={"max_in_flight": 4})
    reasons, is_over = set(), threading.Event()

    def keep_asking():
        with gw.connect() as client:
            while not is_over.is_set():
                response = client.get()
                if response.status != 200:
                    reasons.add(response.reason)
    with ThreadPoolExecutor(60) as crowd:
        askers = [crowd.submit(keep_asking) for _ in range(60)]
        try:
            gw.wait_for_stderr("pool app: shedding started")
            wait_until(lambda: "overloaded" in reasons, "a request to be shed")
        finally:
            is_over.set()
    for asker in askers:
        asker.result()

    gw.wait_for_stderr(r"pool app: shedding ended after [\d.]+ s, in which [1-9]")
    assert gw.wait_for_stats("app", shedding=0, limit=4)["shed"] > 0
    lines = re.findall(r"shedding (started|ended)", gw.stderr())
    assert lines == ["started", "ended"] * (len(lines) // 2)
