"""Getting a connection to a server that is full, stopping or slow to accept, and TLS with it."""

import resource
import socket

import pytest

from harness import Gate, Wire, hold, ok, wait_until
from harness.backends import only
from harness.programs import preload
from harness.upstream import Request

pytestmark = pytest.mark.usefixtures("backend")

ONE_THREAD = {"threads": 1}


def figures(gw):
    return gw.stats()["upstreams"]["app"]


def serve_in_turn(listener, count):
    for _ in range(count):
        with Wire(listener.accept()[0]) as wire:
            Request(wire, 0).respond(200, "ok", {"Connection": "close"})


@pytest.mark.parametrize("family", ["tcp", "unix"])
@pytest.mark.http1_upstream
def test_a_full_backlog_is_waited_out(gateway, tmp_path_factory, family):
    path = str(tmp_path_factory.mktemp("s") / "app")
    place = (path, socket.AF_UNIX) if family == "unix" else (("127.0.0.1", 0), socket.AF_INET)
    with socket.create_server(place[0], family=place[1], backlog=1) as listener:
        listener.settimeout(20)
        gw = gateway(f"unix:{path}" if family == "unix"
                     else f"http://127.0.0.1:{listener.getsockname()[1]}")
        calls = [gw.start("POST", "/", body="") for _ in range(4)]
        gw.wait_for_stats(active=4)
        wait_until(lambda: figures(gw)["connections_opened"] == 2)
        serve_in_turn(listener, 4)
        assert [call.response().status for call in calls] == [200] * 4
    assert figures(gw)["servers"][0]["ejections"] == 0


def test_a_slow_connect_goes_to_another_server_by_itself(gateway, upstream):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as full, \
            socket.create_connection(full.getsockname()):
        gw = gateway([f"http://127.0.0.1:{full.getsockname()[1]}", upstream()])
        assert gw.request("POST", "/", body="pay").status == 200
    assert figures(gw)["retries"] == figures(gw)["servers"][0]["ejections"] == 1


def test_a_request_waits_for_a_descriptor(gateway, upstream):
    gw = gateway(upstream(), loops=1)
    client = gw.connect()
    assert client.get("/healthz").status == 200
    limits = resource.prlimit(gw.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(gw.pid, resource.RLIMIT_NOFILE, (8, limits[1]))
    call = client.start("POST", "/", body="pay")
    gw.wait_for_stderr("requests wait for a connection: Too many open files")
    resource.prlimit(gw.pid, resource.RLIMIT_NOFILE, limits)
    assert call.response().status == 200 and figures(gw)["servers"][0]["failures"] == 0


def test_every_get_of_a_server_that_dies_goes_to_the_one_with_room(gateway, upstream):
    gate = Gate()
    doomed, other = upstream(hold), upstream(gate)
    gw = gateway([doomed, other])
    calls = [gw.start("GET", "/") for _ in range(160)]
    wait_until(lambda: len(doomed.requests) + len(other.requests) == 160)
    doomed.stop()
    gate.open()
    assert {call.response().status for call in calls} == {200}


@only("native", "native+workers")
@pytest.mark.parametrize("ending, status", [("close", 200), ("half_close", 502)])
def test_a_post_that_crosses_a_close_goes_again_only_if_unread(gateway, upstream, tmp_path, ending,
                                                               status):
    app = upstream(hold)
    gw = gateway(app, pool=ONE_THREAD | {"max_in_flight": 1}, env=preload("late_send", tmp_path))
    warming, first = gw.start("GET", "/"), app.next_request()
    call = gw.start("POST", "/late", body="pay")
    gw.wait_for_stats(queue=1)
    app.handler = ok
    first.send(b"HTTP/1.1 204 None\r\n\r\n")
    gw.wait_for_stderr("holding a request")
    getattr(first.wire, ending)()
    first.answered.set()
    assert (warming.response().status, call.response().status) == (204, status)
    wait_until(lambda: sum(each.method == "POST" for each in app.requests) == 1)


@pytest.mark.parametrize("sign", ["closes an idle one", "says close"])
@pytest.mark.http1_upstream
def test_once_a_server_begins_to_close_its_other_connections_get_no_post(gateway, upstream, sign):
    app = upstream(gate := Gate())
    gw = gateway(app, pool=ONE_THREAD)
    calls = [gw.start("GET", "/") for _ in range(3)]
    first = app.wait_for(3)[0]
    gate.open()
    assert [call.response().status for call in calls] == [200] * 3

    if sign == "says close":
        app.handler = lambda request: request.respond(200, "", {"Connection": "close"})
        gw.get()
    else:
        first.close()
    wait_until(lambda: figures(gw)["connections_open"] <= 2)
    assert gw.request("POST", "/", body="pay").status == 200
    assert app.requests[-1].connection > 3


@pytest.mark.parametrize("setting, sees_end, answered",
                         [("auto", True, True), (False, False, True), (True, True, False)])
@pytest.mark.http1_upstream
def test_a_clients_close_is_passed_on_as_the_route_says(gateway, upstream, setting, sees_end,
                                                        answered):
    app = upstream(hold)
    gw = gateway(app, route={"cancel_on_close": setting})
    wire = gw.raw(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
    request = app.next_request()
    wire.half_close()
    if sees_end:
        request.wait_closed()
    else:
        gw.stats()
    request.respond(200, "all the same")
    assert wire.read_to_end().endswith(b"all the same") == answered
    if not sees_end:
        assert figures(gw)["connections_open"] == 1


@pytest.mark.http1_upstream
def test_a_server_that_stops_at_a_half_close_is_not_blamed_or_asked_again(gateway, upstream):
    apps = [upstream(lambda request: (request.wait_closed(), request.close())) for _ in range(2)]
    gw = gateway(apps)
    wire = gw.raw(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
    apps[0].next_request()
    wire.close()
    assert gw.access_log(1)[0]["reason"] == "client_closed"
    assert not apps[1].requests and figures(gw)["servers"][0]["failures"] == 0


@only("native", "native+workers")
def test_tls_sessions_are_resumed(gateway, upstream, certificates):
    resumed = []

    def handler(request):
        resumed.append(request.wire.sock.session_reused)
        request.respond(200, "", {"Connection": "close"})

    app = upstream(handler, tls=certificates.issue())
    client = gateway(app, pool=ONE_THREAD, upstream={"ca_file": certificates.ca}).connect()
    assert [client.get().status for _ in range(3)] == [200] * 3
    assert resumed == [False, True, True]


def test_tls_name_is_asked_for_and_verified_even_after_a_reload(gateway, upstream, certificates):
    app = upstream(tls=certificates.issue("app.test"))
    asked = []
    app._tls.sni_callback = lambda _, name, __: asked.append(name)
    gw = gateway(app, upstream={"ca_file": certificates.ca, "tls_name": "App.test"})
    assert gw.get().status == 200 and asked == ["app.test"]
    gw.config["upstreams"]["app"]["tls_name"] = "other.test"
    gw.reload(gw.config)
    assert gw.get().reason == "upstream_tls"
    gw.wait_for_stderr("its certificate is not trusted: hostname mismatch|subject name")


def test_a_health_check_may_name_its_host(gateway, upstream):
    app = upstream()
    gateway(app, upstream={"health_check": {"path": "/up", "host": "shop.test:8443",
                                            "interval": "20ms"}})
    assert app.next_request().headers.all("Host") == ["shop.test:8443"]
