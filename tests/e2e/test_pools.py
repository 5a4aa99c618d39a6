"""Slots, the queue and threads, as an operator sees them."""

import signal

import pytest
from harness import Gate, hold, one_route, wait_until

CLASSIC = {"threads": 1, "requests_per_thread": 1}


def start_in_turn(gw, count):
    """Starts /0, /1 and so on, each once the pool has counted the one before."""
    before = gw.stats()["submitted"]
    calls = []
    for number in range(count):
        calls.append(gw.start("GET", f"/{number}"))
        gw.wait_for_stats(submitted=before + number + 1)
    return calls


def statuses(calls):
    return [call.response().status for call in calls]


def workers(gw):
    return {name for name in gw.thread_names() if name.startswith("app-")}


@pytest.mark.parametrize("adaptive", [True, False])
def test_a_pool_accepts_its_slots_and_queue_and_no_more(gateway, upstream, adaptive):
    app = upstream(gate := Gate())
    gw = gateway(app, pool={**CLASSIC, "threads": 2, "queue": 4, "adaptive": adaptive})

    calls = start_in_turn(gw, 10)
    assert [call.response().reason for call in calls[6:]] == ["queue_full"] * 4
    gw.wait_for_stats(active=2, queue=4, rejected=4)

    gate.open()
    assert statuses(calls[:6]) == [200] * 6
    gw.wait_for_stats(completed=6, active=0)


def test_drop_oldest_gives_a_place_to_the_newcomer(gateway, upstream):
    app = upstream(gate := Gate())
    gw = gateway(app, pool={**CLASSIC, "queue": 2, "when_full": "drop_oldest"})

    calls = start_in_turn(gw, 4)
    gate.open()
    assert statuses(calls) == [200, 503, 200, 200]
    assert [request.path for request in app.requests] == ["/0", "/2", "/3"]


def test_eager_growth_adds_threads_that_leave_once_idle(gateway, upstream):
    app = upstream(gate := Gate())
    gw = gateway(app, pool={**CLASSIC, "max_threads": 3, "thread_idle": "50ms"})

    calls = start_in_turn(gw, 4)
    gw.wait_for_stats(threads=3, active=3, queue=1)
    wait_until(lambda: workers(gw) == {"app-1", "app-2", "app-3"}, "three named workers")

    gate.open()
    assert statuses(calls) == [200] * 4
    gw.wait_for_stats(threads=1)
    wait_until(lambda: len(workers(gw)) == 1, "two workers to end")


def test_threads_leave_their_requests_the_descriptors_to_connect(gateway, upstream):
    app = upstream(gate := Gate())
    gw = gateway(app, pool={**CLASSIC, "max_threads": 40}, wrapper=["prlimit", "--nofile=200"])

    calls = start_in_turn(gw, 40)
    gw.wait_for_stderr("out of descriptors")
    gate.open()
    assert statuses(calls) == [200] * 40


def test_a_reload_whose_threads_cannot_start_changes_nothing(gateway, upstream):
    app = upstream()
    gw = gateway(app, pool={"threads": 1}, wrapper=["prlimit", "--nofile=200"])

    gw.write_config(one_route(app, pool={"threads": 40, "queue": 7}))
    gw.signal(signal.SIGHUP)
    gw.wait_for_stderr(r"pool app: cannot start thread app-\d+: out of descriptors")
    wait_until(lambda: workers(gw) == {"app-1"}, "the spare threads to end")
    assert gw.wait_for_stats("app", threads=1)["max_queue"] != 7
    assert gw.get().status == 200


def test_a_stated_limit_is_exact_across_loops(gateway, upstream):
    app = upstream(gate := Gate())
    gw = gateway(app, loops=3)
    calls = start_in_turn(gw, 4)

    gw.reload(one_route(app, loops=3, pool={"max_in_flight": 5, "queue": 2}))
    calls += start_in_turn(gw, 4)
    gw.wait_for_stats("app", threads=0, active=5, queue=2, rejected=1)
    gw.wait_for_stderr("queue is reached, at 2")
    gate.open()
    assert statuses(calls) == [200] * 7 + [503]
    gw.wait_for_stats("app", completed=7, active=0)


def test_workers_come_and_go_under_running_requests(gateway, upstream):
    app = upstream(gate := Gate())
    gw = gateway(app)
    calls = start_in_turn(gw, 2)
    for pool in ({"threads": 2}, {}):
        gw.reload(one_route(app, pool=pool))
        calls += start_in_turn(gw, 2)
    gw.wait_for_stats("app", threads=0, active=6)
    gate.open()
    assert statuses(calls) == [200] * 6
    wait_until(lambda: not workers(gw), "the workers to end")


def test_a_reload_adds_every_thread_that_the_queue_needs(gateway, upstream):
    app = upstream(gate := Gate())
    gw = gateway(app, pool=CLASSIC)
    calls = start_in_turn(gw, 40)

    gw.reload(one_route(app, pool={**CLASSIC, "max_threads": 50}))
    gw.wait_for_stats(threads=40, active=40, queue=0)
    gate.open()
    assert statuses(calls) == [200] * 40


def test_queue_first_gives_a_new_thread_the_oldest_request(gateway, upstream):
    app = upstream(gate := Gate())
    gw = gateway(app, pool={**CLASSIC, "max_threads": 3, "queue": 2, "growth": "queue_first"})

    calls = start_in_turn(gw, 4)
    gw.wait_for_stats(threads=2, active=2, queue=2)
    assert {request.path for request in app.wait_for(2)} == {"/0", "/1"}
    gate.open()
    assert statuses(calls) == [200] * 4


def test_shrinking_drops_nothing_and_growing_starts_what_waits(gateway, upstream):
    app = upstream(gate := Gate())
    gw = gateway(app, pool={**CLASSIC, "threads": 3, "queue": 4})
    calls = start_in_turn(gw, 7)

    gw.reload(one_route(app, pool={**CLASSIC, "queue": 1}))
    gw.wait_for_stats("app", threads=1, limit=1, active=3, queue=4, rejected=0)
    assert gw.get("/more").reason == "queue_full"

    gw.reload(one_route(app, pool={**CLASSIC, "threads": 6}))
    gw.wait_for_stats("app", threads=6, active=6, queue=1)
    gate.open()
    assert statuses(calls) == [200] * 7


def test_raising_max_streams_frees_the_slots_of_streams(gateway, upstream):
    app = upstream(hold)
    gw = gateway(app, pool={**CLASSIC, "max_streams": 0})
    events, waiting = start_in_turn(gw, 2)
    source = app.next_request()
    source.start(200, {"Content-Type": "text/event-stream"})
    assert events.head().status == 200
    gw.wait_for_stats("app", active=1, queue=1, streams=0)

    gw.reload(one_route(app, pool={**CLASSIC, "max_streams": 1}))
    app.next_request().respond(200)
    assert waiting.response().status == 200
    gw.wait_for_stats("app", completed=2, streams=1)
    source.end()
    gw.wait_for_stats("app", completed=2, streams=0)


def test_a_full_pool_costs_its_neighbour_nothing(gateway, upstream):
    gate = Gate()
    app = upstream(lambda request: request.respond(200) if request.path == "/quick"
                   else gate(request))
    config = one_route(app, pool={**CLASSIC, "queue": 1})
    config["pools"]["quick"] = CLASSIC
    config["routes"].append({"path": "/quick", "upstream": "app", "pool": "quick"})
    gw = gateway(config=config)

    calls = start_in_turn(gw, 3)
    assert gw.get("/quick").status == 200
    gate.open()
    assert statuses(calls) == [200, 200, 503]
