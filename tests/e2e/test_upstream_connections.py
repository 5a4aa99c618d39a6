"""How connections to upstreams are made, verified, kept and closed."""

import re
import resource
import shutil
import socket

import pytest

from harness import Authority, Gate, echo, hold, ok, one_route, raw, wait_until

pytestmark = [pytest.mark.usefixtures("backend"), pytest.mark.http1_upstream]

ONE_THREAD = {"threads": 1}


def connections(gw):
    figures = gw.stats()["upstreams"]["app"]
    return {name: figures[f"connections_{name}"] for name in ("opened", "reused", "open", "failed")}


@pytest.fixture(params=["tcp", "https"])
def app(request, upstream, certificates):
    """An upstream, whose `trust` has the settings that linkd needs for it."""
    started = upstream(tls=certificates.issue() if request.param == "https" else None)
    started.trust = {"ca_file": certificates.ca} if request.param == "https" else {}
    return started


@pytest.mark.parametrize("kind", ["ipv6", "unix"])
def test_other_kinds_of_address(gateway, upstream, tmp_path_factory, kind):
    place = {"host": "::1"} if kind == "ipv6" else {"unix": tmp_path_factory.mktemp("s") / "app"}
    app = upstream(echo, **place)
    gw = gateway(app, pool=ONE_THREAD, upstream={"host_header": "upstream"})
    assert [gw.request("PUT", "/", body=body).text for body in "ab"] == ["a", "b"]
    assert app.requests[0].headers["Host"] == (app.address if kind == "ipv6" else "localhost")
    assert app.connections == 1
    app.stop()
    assert gw.get().reason == "upstream_refused"


def test_connections_are_reused_counted_and_kept_through_a_reload(gateway, app):
    gw = gateway(app, pool=ONE_THREAD, upstream=app.trust | {"max_idle_time": "1m"})
    assert [gw.get().status for _ in range(5)] == [200] * 5
    gw.reload(one_route(app, pool=ONE_THREAD, upstream=app.trust | {"retries": 1}))
    assert gw.get().status == 200 and app.connections == 1
    assert connections(gw) == {"opened": 1, "reused": 5, "open": 1, "failed": 0}

    app.stop()
    wait_until(lambda: connections(gw)["open"] == 0)
    assert gw.get().status == 502 and connections(gw)["failed"] == 1


def test_a_connection_that_either_side_ends_is_closed_at_once(gateway, app):
    gw = gateway(app, pool=ONE_THREAD, upstream=app.trust | {"max_idle_time": "1h"})
    client = gw.connect()
    assert client.get().status == 200
    with_one = gw.descriptors()
    app.close_connections()
    wait_until(lambda: gw.descriptors() == with_one - 1)

    app.handler = hold
    assert client.get("/", {"X-Request-Timeout-Ms": 100}).status == 504
    wait_until(lambda: gw.descriptors() == with_one - 1)


def sized(status, length):
    return b"HTTP/1.1 %d Fine\r\nContent-Length: %d\r\n\r\n" % (status, length)


FORGED = sized(200, 6) + b"forged"


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_bytes_beyond_a_response_never_answer_a_request_that_waits(gateway, app, method):
    gw = gateway(app, pool={"max_in_flight": 1}, upstream=app.trust)
    chunked = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
    for answer in (sized(200, 20000) + bytes(20000) + FORGED,
                   chunked + b"0\r\n\r\n" + FORGED * 500,
                   b"HTTP/1.1 204 None\r\n\r\n" + FORGED * 500):
        app.handler = hold
        first, request = gw.start("GET", "/"), app.next_request()
        app.handler = ok
        second = gw.start(method, "/")
        gw.wait_for_stats(queue=1)
        request.wire.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)  # all comes at once
        request.send(answer)
        request.wire.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 0)
        request.answered.set()
        assert first.response().whole and second.response().body == b"ok", answer[:50]
        app.next_request()


@pytest.mark.parametrize("method, status", [("HEAD", 200), ("GET", 204), ("GET", 304)])
def test_a_body_that_must_not_follow_its_head_answers_nobody(gateway, upstream, method, status):
    app = upstream(hold)
    gw = gateway(app, pool={"max_in_flight": 1})
    first, request = gw.start(method, "/"), app.next_request()
    app.handler = ok
    second = gw.start("GET", "/")
    gw.wait_for_stats(queue=1)
    request.send(sized(status, len(FORGED)))
    assert first.response().status == status
    request.send(FORGED)
    request.answered.set()
    assert second.response().body == b"ok"


@pytest.mark.parametrize("method, status, sent", [("GET", 200, 2), ("POST", 502, 1)])
def test_stray_bytes_that_come_late_make_a_connection_stale(gateway, upstream, method, status,
                                                            sent):
    def tardy(request):
        if request.connection == 1 and request.path == "/second":
            request.send(b"<p>more of the first</p>\n")
        ok(request)

    app = upstream(tardy)
    client = gateway(app, pool=ONE_THREAD).connect()
    assert client.get("/first").status == 200
    assert client.request(method, "/second").status == status
    assert len(app.requests) == 1 + sent


def test_a_connection_is_reused_after_head_once_no_body_has_come(gateway, upstream):
    app = upstream()
    client = gateway(app, pool=ONE_THREAD, upstream={"max_idle_connections": 2}).connect()
    wait_until(lambda: client.request("HEAD", "/").whole and app.connections < len(app.requests))


def test_an_answer_in_http_1_0_does_not_change_the_next_request(gateway, upstream):
    app = upstream(raw(b"HTTP/1.0 204 None\r\nConnection: keep-alive\r\n\r\n", close=False))
    gw = gateway(app, pool=ONE_THREAD)
    assert gw.get().status == gw.get().status == 204
    assert [request.version for request in app.requests] == ["HTTP/1.1"] * 2


@pytest.mark.parametrize("most", [0, 2])
def test_only_so_many_stay_idle(gateway, upstream, most):
    app = upstream(gate := Gate())
    gw = gateway(app, pool=ONE_THREAD,
                 upstream={"max_idle_connections": most, "max_idle_time": "1h"})
    calls = [gw.start("GET", "/") for _ in range(5)]
    app.wait_for(5)
    gate.open()
    assert [call.response().status for call in calls] == [200] * 5
    wait_until(lambda: app.open_connections == most)
    assert connections(gw)["open"] == most


def test_an_idle_connection_is_closed_in_time(gateway, app):
    patient = gateway(app, upstream=app.trust | {"max_idle_time": "10m"})
    assert patient.get().status == 200
    gw = gateway(app, upstream=app.trust | {"max_idle_time": "20ms"})
    assert gw.get().status == 200
    wait_until(lambda: connections(gw)["open"] == 0)
    wait_until(lambda: app.open_connections == connections(patient)["open"] == 1)


def test_a_busy_connection_is_replaced_at_its_lifetime(gateway, upstream):
    app = upstream()
    client = gateway(app, pool=ONE_THREAD, upstream={"max_lifetime": "50ms"}).connect()

    def replaced():
        assert client.request("POST", "/", body="x").status == 200
        return app.connections >= 3
    wait_until(replaced)


@pytest.mark.parametrize("setting, expected", [("7s", ["7"]), ("off", [])])
def test_tcp_keepalive_is_set(gateway, upstream, setting, expected):
    gw = gateway(upstream(), upstream={"tcp_keepalive": setting})
    calls = str(gw.traced("setsockopt", lambda: gw.get().status == 200))
    assert re.findall(r"TCP_KEEPINTVL, \[(7|60)\]", calls) == expected


def test_https_is_verified_unless_that_is_turned_off(gateway, upstream, certificates, tmp_path):
    app = upstream(tls=certificates.issue())
    misnamed = upstream(tls=certificates.issue("other.test"))
    plain = upstream(lambda request: None)
    stranger = Authority(tmp_path)
    upstreams = {
        "trusted": {"servers": app.url, "ca_file": certificates.ca},
        "unverified": {"servers": misnamed.url, "tls_verify": False},
        "system": {"servers": app.url},
        "stranger": {"servers": app.url, "ca_file": stranger.ca},
        "misnamed": {"servers": misnamed.url, "ca_file": certificates.ca},
        "silent": {"servers": f"https://{plain.address}", "ca_file": certificates.ca,
                   "connect_timeout": "50ms"},
    }
    gw = gateway(config={
        "upstreams": upstreams, "pools": {"one": ONE_THREAD},
        "routes": [{"path": f"/{name}", "upstream": name, "pool": "one"} for name in upstreams]})
    assert [gw.get(f"/{name}").reason for name in upstreams] == [
        None, None, "upstream_tls", "upstream_tls", "upstream_tls", "connect_timeout"]
    assert len(app.requests) == len(misnamed.requests) == 1
    gw.wait_for_stderr(r"upstream stranger: .* is down: .*certificate")


def test_the_systems_authorities_are_the_default(gateway, upstream, certificates):
    app = upstream(tls=certificates.issue())
    gw = gateway(app, env={"SSL_CERT_FILE": str(certificates.ca)})
    calls = str(gw.traced("%file", lambda: gw.get().status == 200))
    assert not re.search(r"\.(pem|crt)|/ssl/", calls)


def test_a_ca_file_is_read_again_at_a_reload(gateway, upstream, certificates, tmp_path):
    app = upstream(tls=certificates.issue())
    ca_file = shutil.copy(certificates.ca, tmp_path / "trusted.pem")
    gw = gateway(app, pool=ONE_THREAD, upstream={"ca_file": ca_file})
    ca_file.unlink()
    assert gw.get().status == 200
    gw.reload()
    assert "trusted.pem" in gw.stats()["reload"]["last_error"] and gw.get().status == 200

    shutil.copy(Authority(tmp_path).ca, ca_file)
    gw.reload()
    assert gw.get().reason == "upstream_tls"


def test_a_ca_file_without_a_certificate_is_refused(linkd, certificates):
    config = one_route("https://127.0.0.1:1", upstream={"ca_file": certificates.ca_key})
    result = linkd("-t", config=config)
    assert result.returncode == 78
    assert re.search(r"linkd.conf:\d+: .*ca_file.* no valid PEM certificate", result.stderr)


def test_running_out_of_descriptors_is_not_held_against_a_server(gateway, upstream):
    gw = gateway(upstream(), pool=ONE_THREAD, upstream={"connect_timeout": "50ms"})
    client = gw.connect()
    assert client.get("/healthz").status == 200
    limits = resource.prlimit(gw.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(gw.pid, resource.RLIMIT_NOFILE, (8, limits[1]))
    assert client.get().reason == "upstream_refused"
    resource.prlimit(gw.pid, resource.RLIMIT_NOFILE, limits)
    assert client.get().status == 200
    assert gw.stats()["upstreams"]["app"]["servers"][0]["failures"] == 0
    gw.wait_for_stderr("Too many open files")


def test_a_unix_socket_with_a_full_backlog_is_passed_over(gateway, upstream, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("s") / "full")
    with socket.create_server(path, family=socket.AF_UNIX, backlog=0), \
            socket.socket(socket.AF_UNIX) as filler:
        filler.connect(path)
        gw = gateway([f"unix:{path}", upstream()])
        assert gw.request("POST", "/", body="pay").status == 200


def test_a_request_outlives_the_server_that_a_reload_removes(gateway, upstream):
    old, new = upstream(hold), upstream(ok)
    gw = gateway(old)
    call = gw.start("GET", "/")
    request = old.next_request()
    gw.reload({"upstreams": {"other": new.url}, "routes": [{"path": "/*", "upstream": "other"}]})
    assert gw.get().body == b"ok"
    request.respond(200, "late")
    assert call.response().body == b"late"
