"""The cache under load: collapsing, slow readers, a limiting pool, and an upstream that dies."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import hold, wait_until

FRESH = {"Cache-Control": "max-age=600"}
STALE = {"Cache-Control": "max-age=600", "Age": "601"}
CACHE = {"cache": True}
MIB = 1 << 20


def collapse(gw, app, size=6, headers=lambda _: {}):
    """The calls, of which the first made the one request that the upstream has."""
    calls, request = [gw.start("GET", "/", headers(0))], app.next_request()
    clients = [gw.connect() for _ in range(1, size)]
    calls += [client.start("GET", "/", headers(n)) for n, client in enumerate(clients, 1)]
    wait_until(lambda: gw.stats()["cache"]["waiting"] == size - 1)
    return calls, request


@pytest.mark.parametrize("length", [{}, {"Content-Length": 200_005}], ids=["chunked", "sized"])
def test_waiters_share_one_fetch_that_outlives_its_client(gateway, upstream, protocol, backend,
                                                          length):
    app = upstream(hold)
    gw = gateway(app, route=CACHE, loops=3)
    (first, *others), request = collapse(gw, app)
    first.abort()
    request.start(200, FRESH | length)
    request.write(b"early")
    others.append(gw.start("GET", "/"))
    assert all(call.read_until(b"early") == b"early" for call in others)
    request.write(bytes(200_000))
    request.end()
    assert all(call.response().body == b"early" + bytes(200_000) for call in others)
    assert len(gw.get("/").body) == 200_005 and len(app.requests) == 1


def test_a_reader_that_has_stopped_holds_up_nobody(gateway, upstream):
    app = upstream(hold)
    gw = gateway(app, route=CACHE, loops=2)
    (stopped, quick), request = collapse(gw, app, 2)
    body = random.Random(1).randbytes(15 * MIB)
    request.respond(200, body, FRESH)
    assert quick.response().body == body and stopped.response().body == body


@pytest.mark.parametrize("disk", ["1GiB", "1MiB"])
def test_a_body_that_outgrows_the_cache_reaches_all_who_began_it(gateway, upstream, backend, disk):
    app = upstream(hold)
    gw = gateway(app, route=CACHE, loops=2, cache={"memory": "1MiB"}, spool={"max_size": disk})
    calls, request = collapse(gw, app, 3)
    body = random.Random(1).randbytes(12 * MIB)
    with ThreadPoolExecutor(len(calls)) as readers:
        bodies = readers.map(lambda call: call.response().body, calls)
        request.start(200, FRESH)
        request.write(body)
        request.end()
        assert all(each == body for each in bodies)
    wait_until(lambda: gw.stats()["cache"]["used_bytes"] < MIB / 8)


@pytest.mark.parametrize("leaves", [False, True])
def test_a_stopped_reader_of_a_body_that_outgrows_the_cache_holds_up_nobody(gateway, upstream,
                                                                            protocol, leaves):
    app = upstream(hold)
    gw = gateway(app, route=CACHE, loops=2, cache={"memory": "1MiB"})
    (stopped, quick), request = collapse(gw, app, 2)
    body = random.Random(1).randbytes(24 * MIB)
    with ThreadPoolExecutor(1) as reader:
        response = reader.submit(quick.response)
        request.start(200, FRESH)
        request.write(body)
        request.end()
        assert response.result().body == body
    if leaves:
        stopped.abort()
    else:
        assert stopped.response().body == body
    wait_until(lambda: gw.stats()["cache"]["used_bytes"] < MIB / 8)


@pytest.mark.parametrize("length", [{}, {"Content-Length": 200_000}], ids=["chunked", "sized"])
def test_a_cut_body_is_cut_for_all_and_not_stored(gateway, upstream, backend, length):
    app = upstream(hold)
    gw = gateway(app, route=CACHE)
    calls, request = collapse(gw, app, 2)
    request.start(200, FRESH | length)
    request.write(b"half")
    assert all(call.read_until(b"half") for call in calls)
    request.break_off()
    assert not any(call.response().whole for call in calls)
    assert {entry["reason"] for entry in gw.access_log(2)} == {"upstream_closed"}
    assert gw.stats()["cache"]["responses"] == 0


def test_requests_for_what_is_private_never_wait_in_line(gateway, upstream):
    app = upstream(hold)
    gw = gateway(app, route=CACHE, loops=2)
    calls, request = collapse(gw, app, headers=lambda n: {"X-Who": str(n)})
    request.start(200, {"Cache-Control": "private, max-age=600"})
    app.wait_for(6)
    calls += [gw.start("GET", "/", {"X-Who": str(n)}) for n in (6, 7)]
    for each in app.wait_for(8)[1:]:
        each.respond(200, each.headers["X-Who"], {"Cache-Control": "private"})
    request.write(b"0")
    request.end()
    assert [call.response().text for call in calls] == list("01234567")


@pytest.mark.parametrize("status", [429, 500, 503])
def test_requests_stop_waiting_for_a_url_that_keeps_failing(gateway, upstream, status):
    app = upstream(hold)
    gw = gateway(app, route=CACHE)
    (first, *others), request = collapse(gw, app, 3)
    request.respond(status)
    request = app.next_request()
    assert first.response().status == status
    wait_until(lambda: gw.stats()["cache"]["waiting"] == 1)  # one failure causes no stampede
    request.respond(status)
    app.next_request().respond(status)
    assert {call.response().status for call in others} == {status}

    calls = [gw.start("GET", "/") for _ in range(3)]
    for request in [app.next_request() for _ in calls]:
        request.respond(200, "well", STALE)
    assert {call.response().text for call in calls} == {"well"}
    collapse(gw, app)


def test_one_users_long_poll_does_not_keep_another_waiting(gateway, upstream):
    app = upstream(hold)
    gw = gateway(app, route=CACHE)
    alice, held = gw.start("GET", "/", {"Cookie": "user=alice"}), app.next_request()
    bob = gw.start("GET", "/", {"Cookie": "user=bob"})
    app.next_request().respond(200, "for bob")
    assert bob.response().text == "for bob"
    held.respond(200, "for alice")
    assert alice.response().text == "for alice"


def test_waiters_share_one_fetch_for_each_variant(gateway, upstream):
    def answer(request):
        request.respond(200, request.headers["X-Size"], FRESH | {"Vary": "X-Size"})
    app = upstream(hold)
    gw = gateway(app, route=CACHE, loops=2)
    calls, request = collapse(gw, app, 9, lambda n: {"X-Size": "sml"[n % 3]})
    answer(request)
    for each in app.wait_for(3)[1:]:
        answer(each)
    assert "".join(call.response().text for call in calls) == "sml" * 3 and len(app.requests) == 3


def test_one_clients_short_deadline_fails_no_other(gateway, upstream):
    app = upstream(hold)
    gw = gateway(app, route=CACHE)
    hasty = gw.start("GET", "/", {"X-Request-Timeout-Ms": "700"})
    app.next_request()
    patient = gw.start("GET", "/")
    assert hasty.response().status == 504
    app.next_request().respond(200, "late", FRESH)
    assert patient.response().text == "late"


def test_stale_while_revalidate_refreshes_once_and_holds_no_drain(gateway, upstream, backend):
    lenient = {"Cache-Control": "max-age=600, stale-while-revalidate=600", "Age": "601"}
    app = upstream(lambda request: request.respond(200, "old", lenient))
    gw = gateway(app, route=CACHE)
    gw.get("/a"), gw.get("/b")
    app.handler = hold
    assert [gw.get("/a").text for _ in range(3)] == ["old"] * 3
    app.wait_for(3)[-1].respond(200, "new", FRESH)
    wait_until(lambda: gw.get("/a").text == "new")
    assert gw.get("/b").text == "old" and len(app.wait_for(4)) == 4


def test_a_limiting_pool_gives_its_permits_to_those_with_no_stale_answer(gateway, upstream):
    app = upstream(lambda request: request.respond(200, "old", STALE))
    gw = gateway(app, route=CACHE, pool={"max_in_flight": 1, "adaptive": False})
    gw.get("/known")
    app.next_request()
    app.handler = hold
    calls, running = [gw.start("GET", "/1")], app.next_request()
    calls.append(gw.start("GET", "/2"))
    gw.wait_for_stats(queue=1)
    assert gw.get("/known").text == "old"
    calls.append(gw.start("GET", "/3"))
    gw.wait_for_stats(queue=3)
    for path in ("/2", "/3", "/known"):
        running.respond(200, "new", FRESH)
        running = app.next_request()
        assert running.path == path
    assert all(call.response().text == "new" for call in calls)


@pytest.mark.extended
def test_a_surge_and_then_an_outage_fail_nothing_that_was_ever_fetched(gateway, upstream):
    """The upstream answers 100 a second. Load goes from 80 to 800, and it then dies for 10 s."""
    workers, fetched, outcomes = threading.Semaphore(2), set(), []

    def shop(request):
        with workers:
            time.sleep(0.02)
        request.respond(200, request.path, {"Cache-Control": "max-age=1"})
    app = upstream(shop)
    gw = gateway(app, route=CACHE | {"deadline": "2s"})
    paths = [f"/{n}" for n in range(1, 2001)]
    draws = iter(random.Random(1).choices(paths, [1 / int(path[1:]) for path in paths], k=20_000))

    def ask(path):
        was_fetched, response = path in fetched, gw.get(path)
        is_right = (response.status, response.text) == (200, path)
        if is_right:
            fetched.add(path)
        outcomes.append((was_fetched, is_right))

    with ThreadPoolExecutor(400) as clients:
        def offer(rate, seconds):
            began, calls = time.monotonic(), []
            for n in range(rate * seconds):
                time.sleep(max(0, began + n / rate - time.monotonic()))
                calls.append(clients.submit(ask, next(draws)))
            return calls
        calls = offer(80, 3) + offer(800, 6)
        app.stop()
        for call in calls + offer(800, 10):
            call.result()
    known = [is_right for was_fetched, is_right in outcomes if was_fetched]
    print(f"{sum(known)} of {len(known)} known were answered, of {len(outcomes)} in all")
    assert all(known) and len(known) > len(outcomes) / 2
    assert gw.stats()["cache"]["stale"] > 0
