"""Adaptive admission in the real daemon. How well it does is for the simulation to judge."""

import contextlib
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


def test_without_adaptive_each_priority_is_first_in_first_out(gateway, upstream):
    app = upstream(gate := Gate())
    gw = gateway(config=with_priorities(app, adaptive=False))

    asks = ["first", "low", "a1", "a2", "b1", "critical"]
    calls = queue_up(gw, *asks)
    gate.open()
    assert {call.response().status for call in calls} == {200}
    assert paths(app) == ["first", "critical", "a1", "a2", "b1", "low"]


def test_a_full_queue_drops_low_priority_and_then_the_greediest_tenant(gateway, upstream):
    app = upstream(gate := Gate())
    gw = gateway(config=with_priorities(app, queue=4))

    calls = queue_up(gw, "first", "low", "a1", "a2", "a3", "b1", "d1", "a4")
    gate.open()
    assert [call.response().status for call in calls] == [200, 503, 200, 200, 503, 200, 200, 503]


@contextlib.contextmanager
def crowd(gw, size, path="/", headers=(), apart=0.0):
    """Clients that keep asking, and that begin `apart`. It yields the reasons that they meet."""
    reasons, is_over = set(), threading.Event()

    def keep_asking(number):
        is_over.wait(number * apart)
        with gw.connect() as client:
            while not is_over.is_set():
                response = client.get(path, headers)
                if response.status != 200:
                    reasons.add(response.reason)
                    is_over.wait(0.01)
    with ThreadPoolExecutor(size) as threads:
        askers = [threads.submit(keep_asking, number) for number in range(size)]
        try:
            yield reasons
        finally:
            is_over.set()
    for asker in askers:
        asker.result()


def test_a_silent_upstream_is_spared_until_it_answers_again(gateway, upstream):
    app = upstream(hold)
    gw = gateway(app, route={"deadline": "400ms"}, **TENANTS)

    with crowd(gw, 30, "/reports/7", {"X-Tenant": "<b>acme"}, apart=0.03) as reasons:
        gw.wait_for_stderr("pool app: holding requests back")
        # It may be back at any moment, so the others wait for it as long as they can.
        wait_until(lambda: gw.stats("app")["submitted"] > 2 * len(app.requests), "most to be held")
        explanation = gw.wait_for_stats("app", limit_reason="most requests time out")["explanation"]
        assert "GET /reports/{id} (100%)" in explanation and "<b>acme (100%)" in explanation
        assert "overloaded" not in reasons and "refused" not in explanation

        app.handler = ok
        wait_until(lambda: gw.get("/reports/7").status == 200, "an answer")
    gw.wait_for_stats("app", limit_reason="configured", shedding=0)
    assert gw.get("/reports/7").status == 200
    assert "shedding started. Nothing" not in gw.stderr()


def test_requests_that_hang_hold_back_no_others(gateway, upstream):
    app = upstream(lambda request: hold(request) if request.path == "/poll" else ok(request))
    gw = gateway(app)

    polls = [gw.start("GET", "/poll") for _ in range(300)]
    app.wait_for(len(polls))
    assert {gw.get("/page").status for _ in range(20)} == {200}
    gw.wait_for_stats("app", active=300, completed=20, rejected=0, threads=0,
                      explanation="Nothing is held back.")
    assert "pool app" not in gw.stderr()
    for poll in polls:
        poll.abort()


def test_a_client_with_tiny_timeouts_harms_only_itself(gateway, upstream):
    app = upstream(lambda request: hold(request) if request.path == "/hasty" else ok(request))
    gw = gateway(app)

    for _ in range(5):
        calls = [gw.start("GET", "/hasty", {"X-Request-Timeout-Ms": "5"}) for _ in range(20)]
        assert {call.response().status for call in calls} <= {503, 504}
        assert gw.get("/patient").status == 200
    gw.wait_for_stats("app", limit_reason="configured", shedding=0)


def test_an_upstream_that_answers_503_when_full_is_sent_what_it_can_take(gateway, upstream):
    app = upstream(hold)
    gw = gateway(app)

    def is_limited():
        return gw.stats("app")["limit_reason"] == "the upstream answers 503"

    def fill_and_overfill():
        """It takes four, and refuses a fifth many times in the time that they take."""
        gate, seen = Gate(), len(app.requests)
        app.handler = gate
        calls = [gw.start("GET", "/") for _ in range(4)]
        app.wait_for(seen + len(calls))
        app.handler = lambda request: request.respond(503)
        for _ in range(8):
            if not is_limited():
                assert gw.get().status == 503
        was_limited = is_limited()
        if was_limited:
            calls.append(gw.start("GET", "/"))
            gw.wait_for_stats("app", limit=4, queue=1)
            app.handler = ok
        gate.open()
        assert {call.response().status for call in calls} == {200}
        return was_limited
    wait_until(fill_and_overfill, "a limit")
    gw.wait_for_stats("app", limit_reason="configured", rejected=0)


def test_an_outage_sets_no_limit(gateway, upstream):
    gw = gateway(upstream(lambda request: request.respond(503)))
    assert {gw.get().status for _ in range(50)} == {503}
    gw.wait_for_stats("app", limit_reason="configured", completed=50)


def test_shedding_is_logged_as_it_starts_and_ends(gateway, upstream):
    one_worker = threading.Lock()

    def work(request):
        with one_worker:
            time.sleep(0.02)  # this is the upstream's service time
        request.respond(200)
    gw = gateway(upstream(work), route={"deadline": "500ms"}, pool={"max_in_flight": 4})

    with crowd(gw, 60, apart=0.005) as reasons:
        gw.wait_for_stderr("pool app: requests wait for a slot. max_in_flight is reached, at 4")
        gw.wait_for_stderr("pool app: shedding started")
        wait_until(lambda: "overloaded" in reasons, "a request to be shed")

    gw.wait_for_stderr(r"pool app: shedding ended after [\d.]+ s, in which [1-9]")
    assert gw.wait_for_stats("app", shedding=0, limit=4)["shed"] > 0
    lines = re.findall(r"shedding (started|ended)", gw.stderr())
    assert lines == ["started", "ended"] * (len(lines) // 2)
