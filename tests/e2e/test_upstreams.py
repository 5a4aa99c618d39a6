"""Several servers: balancing, ejection, health checks and retries."""

import socket
import subprocess
from functools import partial

import pytest

from harness import LIBRARYD, echo, hold, ok, one_route, raw, wait_until
from harness.load import load


def figures(gw):
    return gw.stats()["upstreams"]["app"]


def states(gw):
    return [server["state"] for server in figures(gw)["servers"]]


def hang_up(request):
    request.close()


@pytest.fixture
def unanswering():
    """The URL of a listener whose backlog is full, so that connecting to it hangs."""
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener:
        fillers = [socket.socket() for _ in range(3)]
        for filler in fillers:
            filler.setblocking(False)
            filler.connect_ex(listener.getsockname())
        yield "http://%s:%d" % listener.getsockname()
        for filler in fillers:
            filler.close()


def test_idle_servers_share_by_weight_which_a_reload_can_change(gateway, upstream):
    a, b = upstream(), upstream()
    gw = gateway([{"url": a.url, "weight": 3}, b])
    client = gw.connect()
    assert {client.get().status for _ in range(20)} == {200}
    assert (len(a.requests), len(b.requests)) == (15, 5)
    gw.reload(one_route([b, a]))
    assert {client.get().status for _ in range(10)} == {200}
    assert (len(a.requests), len(b.requests)) == (20, 10)


def test_a_busy_server_is_passed_over(gateway, upstream):
    busy, free = upstream(hold), upstream()
    gw = gateway([busy, free])
    gw.start("GET", "/")
    busy.next_request()
    assert {gw.get().status for _ in range(10)} == {200} and len(busy.requests) == 1
    assert [server["in_flight"] for server in figures(gw)["servers"]] == [1, 0]


def test_a_server_that_fails_fast_is_ejected_and_its_errors_are_not_retried(gateway, upstream):
    bad, good = upstream(lambda request: request.respond(500, "oops")), upstream()
    gw = gateway([bad, good])
    client = gw.connect()
    statuses = [client.get().status for _ in range(60)]
    assert statuses.count(500) == len(bad.requests) < 15
    assert states(gw) == ["ejected", "healthy"] and figures(gw)["retries"] == 0


def test_a_dead_server_costs_no_request_and_comes_back(gateway, upstream, free_port):
    port, live = free_port(), upstream(echo)
    gw = gateway([f"http://127.0.0.1:{port}", live])
    client = gw.connect()
    for body in (b"x" * 200000, b"pay", b""):
        assert client.request("POST", "/", body=body).body == body
    assert states(gw) == ["ejected", "healthy"]
    assert gw.access_log(1)[0]["retries"] == 1
    gw.reload()
    assert states(gw) == ["ejected", "healthy"]

    revived = upstream(port=port)
    wait_until(lambda: client.get().status == 200 and revived.requests)
    assert states(gw) == ["returning", "healthy"]
    gw.wait_for_stderr(" is back")
    assert gw.stderr().count(" is down: Connection refused") == gw.stderr().count(" is back") == 1


def test_when_all_are_ejected_they_are_tried_anyway(gateway, upstream, free_port):
    ports = [free_port(), free_port()]
    gw = gateway([f"http://127.0.0.1:{port}" for port in ports])
    assert gw.get().reason == "upstream_refused" and states(gw) == ["ejected"] * 2
    upstream(port=ports[1])
    assert {gw.get().status for _ in range(5)} == {200}


def test_a_connect_timeout_is_retried_even_for_a_post(gateway, upstream, unanswering):
    app = upstream()
    patient = gateway(unanswering, upstream={"connect_timeout": "10m"})
    kept = patient.start("GET", "/")
    gw = gateway(unanswering, upstream={"connect_timeout": "30ms"})
    response = gw.get()
    assert (response.status, response.reason) == (504, "connect_timeout")
    patient.wait_for_stats(active=1)
    kept.abort()
    assert "[warn]" not in gw.stderr()  # libevent's, of a descriptor that is no longer ours
    gw = gateway([unanswering, app], upstream={"connect_timeout": "300ms"})
    assert gw.request("POST", "/", body="pay").status == 200
    assert figures(gw)["retries"] == figures(gw)["connections_failed"] == len(app.requests) == 1


@pytest.mark.parametrize("method, size, status", [
    ("GET", 0, 200), ("PUT", 500000, 200), ("PUT", 1500000, 502), ("POST", 1, 502)])
def test_a_broken_connection_is_retried_where_that_is_safe(gateway, upstream, method, size, status):
    bad, good = upstream(hang_up), upstream(echo)
    body = bytes(range(250)) * (size // 250) + b"x" * (size % 250)
    response = gateway([bad, good]).request(method, "/", body=body or None)
    assert (response.status, len(bad.requests), len(good.requests)) == (status, 1, status == 200)
    assert status != 200 or response.body == body


def test_an_answer_that_is_cut_before_the_client_has_any_is_retried(gateway, upstream):
    bad = upstream(raw(b"HTTP/1.1 200 OK\r\nX-From: bad\r\nContent-Length: 9\r\n\r\npart"))
    response = gateway([bad, upstream()]).get()
    assert response.body == b"ok" and "X-From" not in response.headers and bad.requests


def test_a_server_that_cuts_every_answer_is_ejected(gateway, upstream):
    bad = upstream(raw(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\npart"))
    gw = gateway([bad, upstream()])
    client = gw.connect()
    assert {client.get().body for _ in range(60)} == {b"ok"}
    assert states(gw) == ["ejected", "healthy"]


def test_a_response_timeout_is_never_retried(gateway, upstream):
    slow, other = upstream(hold), upstream()
    gw = gateway([slow, other], route={"deadline": "100ms"})
    assert gw.get().status == 504 and not other.requests
    wait_until(lambda: figures(gw)["servers"][0]["failures"] == 1)


def test_retries_stay_within_their_count_and_their_budget(gateway, upstream):
    apps = [upstream(hang_up) for _ in range(4)]
    gw = gateway(apps, pool={"adaptive": False})
    client = gw.connect()
    assert client.get().status == 502
    assert sorted(len(app.requests) for app in apps) == [0, 1, 1, 1]

    assert {client.get().status for _ in range(99)} == {502}
    retries = sum(len(app.requests) for app in apps) - 100
    assert retries == figures(gw)["retries"] < 60 and figures(gw)["retries_denied"] > 0


def test_health_checks_take_a_server_out_and_put_it_back(gateway, upstream, certificates):
    health = {"status": 503}

    def ailing(request):
        request.respond(health["status"] if request.target == "/up?deep" else 200, "x" * 100000)

    def served(app):
        return sum(request.target == "/" for request in app.requests)

    ill, well = upstream(ailing, tls=certificates.issue()), upstream()
    settings = {"ca_file": certificates.ca}
    checked = settings | {"health_check": {"path": "/up?deep", "interval": "10ms", "timeout": "9s"}}
    gw = gateway([ill, well], upstream=checked)
    wait_until(lambda: states(gw) == ["unhealthy", "healthy"])
    assert {gw.get().status for _ in range(4)} == {200} and served(ill) == 0
    assert ill.requests[0].headers["Host"] == ill.address
    gw.wait_for_stderr("is down: its health check got status 503")

    health["status"] = 204
    wait_until(lambda: gw.get().status == 200 and served(ill))
    health["status"] = 503
    wait_until(lambda: states(gw)[0] == "unhealthy")
    gw.reload(one_route([ill, well], upstream=settings))
    assert states(gw)[0] == "returning"


def test_a_server_that_fails_its_checks_stays_out_when_tls_cert_is_renewed(gateway, upstream,
                                                                           certificates):
    sick = upstream(lambda request: request.respond(503), tls=certificates.issue())
    well = upstream(tls=certificates.issue())

    def showing(name):
        own = certificates.issue(name)
        return one_route([sick, well], upstream={
            "ca_file": certificates.ca, "tls_cert": own.cert, "tls_key": own.key,
            "health_check": {"path": "/healthz", "interval": "200ms"}})

    gw = gateway(config=showing("first"))
    wait_until(lambda: states(gw) == ["unhealthy", "healthy"])
    gw.reload(showing("second"))
    assert [gw.get().status for _ in range(4)] == [200] * 4
    sick.handler = ok
    wait_until(lambda: states(gw)[0] == "returning")


@pytest.mark.parametrize("handler", [hold, hang_up, lambda request: (
    request.send(b"HTTP/1.1 200 OK\r\n"), request.close())], ids=["silent", "closed", "cut"])
def test_a_check_needs_a_whole_answer_in_time(gateway, upstream, handler):
    check = {"path": "/up", "interval": "10ms", "timeout": "30ms" if handler is hold else "9s"}
    app = upstream(handler)
    gw = gateway(app, upstream={"health_check": check})
    wait_until(lambda: states(gw) == ["unhealthy"])
    app.handler = ok
    assert gw.get().status == 200


def test_killing_one_of_three_servers_under_load_fails_no_get(gateway, free_port):
    addresses = [f"127.0.0.1:{free_port()}" for _ in range(3)]
    servers = [subprocess.Popen([LIBRARYD, "--listen", address, "--delay", "5ms"],
                                stderr=subprocess.PIPE) for address in addresses]
    try:
        for server in servers:
            assert b"listening" in server.stderr.readline()
        gw = gateway([f"http://{address}" for address in addresses], access_log="off")
        with load(*[partial(gw.connect().get, "/books/1") for _ in range(24)]):
            wait_until(lambda: figures(gw)["servers"][0]["requests"] > 50)
            servers[0].kill()
            wait_until(lambda: states(gw)[0] == "ejected")
            before = gw.stats()["completed"]
            wait_until(lambda: gw.stats()["completed"] > before + 200)
    finally:
        for server in servers:
            server.kill()
            server.communicate()
