"""Threads that get stuck: the warning, the lag, the watchdog, and getting out."""

import contextlib
import errno
import select
import signal
import socket

import pytest

from harness import one_route, wait_until
from harness.programs import preload
from harness.wire import PATIENCE, Wire


@pytest.fixture(scope="session")
def snaggable(tmp_path_factory):
    """The environment in which `snagged` works."""
    return preload("snag", tmp_path_factory.mktemp("snag"))


@contextlib.contextmanager
def snagged(gw, function):
    """Whichever thread calls the function stops there. Gives a way to wait until one has."""
    (gw.folder / function).touch()
    try:
        yield lambda: wait_until((gw.folder / "snagged").exists, f"a call of {function}")
    finally:
        (gw.folder / function).unlink()


def figures(gw, kind, name):
    [found] = [each for each in gw.stats()["loops"] if (each["kind"], each["name"]) == (kind, name)]
    return found


def pings(gw):
    return gw.notices.count("WATCHDOG=1")


@pytest.mark.parametrize("function, thread, activity, group", [
    ("accept4", "loop-1", "accepting", ("client", "loop-1")),
    ("connect", "app-1", r"\w", ("pool", "app")),
])
def test_a_stuck_thread_is_named_and_stops_the_watchdog(gateway, upstream, snaggable, function,
                                                        thread, activity, group):
    gw = gateway(upstream(), pool={"threads": 1}, upstream={"connect_timeout": "1m"},
                 env=snaggable | {"WATCHDOG_USEC": "40000"})
    wait_until(lambda: pings(gw) >= 2)

    with snagged(gw, function):
        call = gw.start("GET", "/")
        seen = []

        def watchdog_has_stopped():
            seen.append(pings(gw))
            return len(seen) > 25 and seen[-25] == seen[-1]
        wait_until(watchdog_has_stopped)
        gw.wait_for_stderr(rf"warning: {thread} has been stuck for \d+ ms, in: {activity}")
    assert call.response().status == 200
    wait_until(lambda: pings(gw) > seen[-1], "the watchdog to resume")

    assert figures(gw, *group)["lag_ms"] > 1000 and figures(gw, *group)["stalls"] >= 1
    assert gw.stderr().count(f"warning: {thread} ") <= 2  # a busy machine may cause another


def test_a_compressing_worker_is_allowed_its_time(gateway, upstream, snaggable):
    app = upstream(lambda request: request.respond(200, "text " * 2000,
                                                   {"Content-Type": "text/plain"}))
    gw = gateway(app, route={"compress": True}, env=snaggable)
    with snagged(gw, "deflate") as caught:
        call = gw.start("GET", "/", {"Accept-Encoding": "gzip"})
        caught()
        wait_until(lambda: figures(gw, "pool", "compression")["lag_ms"] > 300)
    assert call.response().headers["Content-Encoding"] == "gzip"
    assert figures(gw, "pool", "compression")["stalls"] == 0
    assert "warning: compression" not in gw.stderr()


def test_a_pool_is_not_mistaken_for_a_client_loop(gateway, upstream):
    app = upstream()
    gw = gateway(app, loops=1, route={"pool": "loop"}, pools={"loop": {"threads": 2}})

    def groups():
        return {(each["kind"], each["name"]) for each in gw.stats()["loops"]}
    always = {("control", "control"), ("client", "loop-1")}
    wait_until(lambda: groups() == always | {("pool", "loop")})
    gw.reload(one_route(app, pool={"threads": 1}))
    wait_until(lambda: groups() == always | {("pool", "app")})


def test_a_client_that_comes_as_the_listener_closes_is_served_or_refused_never_reset(
        gateway, upstream, snaggable):
    gw = gateway(upstream(), loops=1, shutdown_timeout="10m", env=snaggable)
    host, _, port = gw.address.rpartition(":")
    with contextlib.ExitStack() as stack:
        admitted, unanswered = [], []

        def is_shut_out():
            sock = stack.enter_context(socket.socket())
            sock.setblocking(False)
            sock.connect_ex((host, int(port)))
            if select.select([], [sock], [], 0.5)[1]:
                admitted.append(Wire(sock))
                admitted[-1].send(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
            else:
                unanswered.append(sock)
            return unanswered

        with snagged(gw, "accept4") as caught:  # which keeps the listener open
            assert not is_shut_out()
            caught()
            gw.signal(signal.SIGTERM)
            wait_until(is_shut_out, "a SYN to be dropped")
        assert [wire.response().status for wire in admitted] == [200] * len(admitted)
        select.select([], unanswered, [], PATIENCE)
        assert unanswered[0].getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) == errno.ECONNREFUSED
    gw.wait_exit(0)


def test_a_second_signal_ends_a_drain_that_a_loop_holds_up(gateway, upstream, snaggable):
    gw = gateway(upstream(), shutdown_timeout="10m", env=snaggable)
    with snagged(gw, "accept4") as caught:
        gw.raw()
        caught()
        gw.signal(signal.SIGTERM)
        gw.wait_for_notice("STOPPING=1")
        gw.signal(signal.SIGTERM)
        gw.wait_exit(1)


@pytest.mark.extended
def test_a_thread_that_is_stuck_for_good_cannot_keep_it_running(gateway, upstream, snaggable):
    gw = gateway(upstream(), pool={"threads": 1}, shutdown_timeout="100ms", env=snaggable)
    with snagged(gw, "connect") as caught:
        call = gw.start("GET", "/")
        caught()
        gw.signal(signal.SIGTERM)
        assert call.response().reason == "draining"
        gw.wait_exit(1)


@pytest.mark.parametrize("user", ["upstream", "pools_from"])
def test_a_stuck_lookup_does_not_hold_up_the_exit(gateway, upstream, snaggable, user):
    app = upstream()
    gw = gateway(app, env=snaggable)
    by_name = f"http://localhost:{app.port}"
    with snagged(gw, "getaddrinfo") as caught:
        gw.reload(one_route(by_name) if user == "upstream"
                  else one_route(app, pools_from={"url": by_name}))
        caught()
        gw.stop()
