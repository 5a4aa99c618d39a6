"""HTTP/1 connections: keep-alive, pipelining, and how they end."""

import contextlib
import os
import re
import signal
import socket
from pathlib import Path

import pytest

from harness import Gate, echo, hold, one_route
from harness.programs import inheriting


def request(path="/", method="GET", fields=""):
    return f"{method} {path} HTTP/1.1\r\nHost: app\r\n{fields}\r\n".encode()


def echo_path(request):
    request.respond(200, request.path)


def test_pipelined_answers_keep_their_order_whoever_makes_them(gateway, upstream):
    gw = gateway(upstream(echo_path), route={"path": "/a/*"})
    paths = [f"/{'ab'[n % 3 == 0]}/{n}" for n in range(3000)]

    wire = gw.raw(b"".join(map(request, paths)))

    for path in paths:
        response = wire.response()
        assert response.text == path if path.startswith("/a") else response.reason == "no_route"


def test_a_line_break_after_a_body_starts_no_request(gateway, upstream):
    gw = gateway(upstream(echo))
    wire = gw.raw(request("/", "POST", "Content-Length: 2\r\n") + b"hi\r\n")
    assert wire.response().text == "hi"

    gw.stop()

    wire.wait_closed()
    assert [entry["status"] for entry in gw.access_log(1)] == [200]


@pytest.mark.parametrize("first", [b"P", b"PR"])
def test_a_method_that_starts_like_http2_is_not_taken_for_it(gateway, upstream, first):
    app = upstream()
    gw = gateway(app)
    wire = gw.raw(first)
    gw.stats()  # by now linkd has read the first bytes by themselves

    wire.send(request("/", "PROPFIND").removeprefix(first))

    assert wire.response().status == 200
    assert app.next_request().method == "PROPFIND"


def test_a_small_unwanted_body_is_dropped_and_the_connection_kept(gateway, upstream):
    app = upstream()
    gw = gateway(app, route={"path": "/a"})
    hidden = request("/a", "DELETE")
    wire = gw.raw(request("/b", "POST", f"Content-Length: {len(hidden)}\r\n"))
    assert wire.response().status == 404

    wire.send(hidden + request("/a"))

    assert wire.response().status == 200
    assert [seen.method for seen in app.requests] == ["GET"]


def test_a_refusal_is_not_lost_to_the_upload_that_follows_it(gateway, upstream):
    gw = gateway(upstream(), route={"max_body": "1KiB"})
    size = 16 << 20

    wire = gw.raw()
    assert wire.send(request("/", "POST", f"Content-Length: {size}\r\n") + bytes(size))

    response = wire.response()
    assert (response.reason, response.headers["Connection"]) == ("body_too_large", "close")
    wire.wait_closed()


def test_a_refused_request_is_not_asked_for_its_body(gateway, upstream):
    gw = gateway(upstream(), route={"path": "/a"})

    wire = gw.raw(request("/b", "PUT", "Expect: 100-continue\r\nContent-Length: 5\r\n"))

    response = wire.response()
    assert (response.status, response.interim) == (404, [])
    wire.wait_closed()


@pytest.mark.parametrize("head, stays_open", [
    (b"GET / HTTP/1.0\r\n\r\n", False),
    (b"GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n", True),
    (request(fields="Connection: close\r\n"), False),
    (request(), True),
])
def test_the_client_chooses_whether_to_stay(gateway, upstream, head, stays_open):
    wire = gateway(upstream()).raw(head)
    assert wire.response().text == "ok"

    if stays_open:
        wire.send(head)
        assert wire.response().text == "ok"
    else:
        wire.wait_closed()


def test_a_half_closed_client_gets_all_its_answers(gateway, upstream):
    gate = Gate(echo_path)
    app = upstream(gate)
    gw = gateway(app)
    wire = gw.raw(request("/1") + request("/2"))
    app.next_request()
    wire.half_close()
    gw.stats()

    gate.open()

    assert [wire.response().text for _ in range(2)] == ["/1", "/2"]
    wire.wait_closed()


@pytest.mark.parametrize("waiting", [b"", request("/next")], ids=["alone", "with more unread"])
def test_a_reset_cancels_even_after_a_half_close(gateway, upstream, waiting):
    app = upstream(hold)
    gw = gateway(app)
    wire = gw.raw(request() + waiting)
    held = app.next_request()
    wire.half_close()
    gw.stats()

    wire.reset()

    held.wait_closed()
    assert gw.access_log(1)[0]["reason"] == "client_closed"


def test_a_client_that_leaves_the_queue_is_dropped_even_with_more_unread(gateway, upstream):
    app = upstream(hold)
    gw = gateway(app, pool={"max_in_flight": 1})
    gw.raw(request("/first"))
    app.next_request()
    wire = gw.raw(request("/second") + request("/third"))
    gw.wait_for_stats(queue=1)

    wire.half_close()

    wire.wait_closed()
    gw.wait_for_stats(submitted=2, queue=0)
    assert len(app.requests) == 1


def test_a_client_that_left_while_it_was_authenticated_joins_no_queue(gateway, upstream):
    app, service = upstream(hold), upstream()
    config = one_route(app, pool={"max_in_flight": 1},
                       route={"auth": {"forward": {"upstream": "service", "path": "/check"}}})
    config["upstreams"]["service"] = {"servers": service.url}
    gw = gateway(config=config)
    gw.raw(request("/first"))
    app.next_request()
    service.handler = hold
    wire = gw.raw(request("/second"))
    check = service.wait_for(2)[-1]
    wire.half_close()
    gw.stats()

    check.respond()

    wire.wait_closed()
    gw.wait_for_stats("app", submitted=2, queue=0)


def test_an_upload_that_breaks_off_ends_an_answer_that_depends_on_it(gateway, upstream, protocol):
    app = upstream(hold, read_body=False)
    gw = gateway(app, route={"buffer_request": "1KiB"})
    client = gw.connect()
    call = client.start("POST", "/", body=bytes(2000), stream=True)
    held = app.next_request()
    held.start()
    held.write("so far")
    call.read_until("so far")

    client.wire.half_close()

    assert gw.access_log(1)[0]["reason"] == "client_closed"
    held.read_body()
    assert held.whole is False


def test_a_refusal_reaches_a_client_that_then_breaks_off_its_upload(gateway, upstream):
    app = upstream(hold, read_body=False)
    gw = gateway(app)
    call = gw.start("POST", "/", {"Content-Length": 1 << 20}, stream=True)
    held = app.next_request()
    held.start(413)
    held.write("too ")
    call.read_until("too ")
    call.wire.half_close()
    gw.stats()

    held.write("large")
    held.end()

    response = call.response()
    assert (response.text, response.whole) == ("too large", True)


@pytest.mark.parametrize("cause", ["upstream", "shutdown_timeout", "second signal", "kill"])
def test_a_cut_download_resets_a_client_that_has_no_other_way_to_tell(gateway, upstream, cause):
    app = upstream(hold)
    gw = gateway(app, shutdown_timeout="10ms" if cause == "shutdown_timeout" else "1m")
    wire = gw.raw(b"GET / HTTP/1.0\r\n\r\n")
    held = app.next_request()
    held.start()
    held.write("part")
    wire.read_until(b"part")

    if cause == "upstream":
        held.close()
    elif cause == "shutdown_timeout":
        gw.stop()
    elif cause == "second signal":
        gw.signal(signal.SIGINT)
        gw.signal(signal.SIGTERM)
        gw.wait_exit(1)
    else:
        gw.process.kill()
        gw.wait_exit(-9)

    wire.read_to_end()
    assert wire.broken


def test_a_whole_download_that_only_a_close_can_end_is_not_reset(gateway, upstream):
    app = upstream(hold)
    gw = gateway(app)
    wire = gw.raw(b"GET / HTTP/1.0\r\n\r\n")
    held = app.next_request()
    held.start()
    held.write(bytes(200_000))
    held.end()

    gw.stop()

    assert len(wire.response().body) == 200_000
    assert not wire.broken


@pytest.mark.parametrize("kind", ["ipv6", "unix"])
def test_listeners_of_each_family(gateway, upstream, free_port, tmp_path, kind):
    address = f"[::1]:{free_port('::1')}" if kind == "ipv6" else f"unix:{tmp_path}/s"

    gw = gateway(upstream(), listen=address)

    assert gw.get("/").text == "ok"


def test_a_socket_file_is_taken_over_only_from_the_dead(gateway, upstream, linkd, tmp_path):
    address = f"unix:{tmp_path}/s"
    first = gateway(upstream(), listen=address)
    second = linkd("-c", first.config_path)
    assert second.returncode == 1 and address in second.stderr
    assert first.get("/").text == "ok"

    first.process.kill()
    first.wait_exit(-9)

    assert gateway(upstream(), listen=address).get("/").text == "ok"


@pytest.mark.parametrize("is_whole", [True, False])
def test_http_1_0_on_a_unix_socket_can_tell_a_cut_response(gateway, upstream, tmp_path, is_whole):
    app = upstream(hold)
    wire = gateway(app, listen=f"unix:{tmp_path}/linkd.sock").raw(
        b"GET /healthz HTTP/1.0\r\nConnection: keep-alive\r\n\r\n")
    assert wire.response().status == 200
    wire.send(b"PUT / HTTP/1.0\r\nContent-Length: 2\r\n\r\nab")
    source = app.next_request()
    source.start()
    source.write("some")
    wire.read_until(b"some")
    if is_whole:
        source.end()
        assert wire.sock.recv(1) == b""
    else:
        source.close()
        with pytest.raises(ConnectionResetError):
            wire.sock.recv(1)


def connections_by_loop(gw, count):
    """How many of the clients' sockets each epoll instance watches, leaving out those with none."""
    def watched():
        """By inode, since a descriptor's number may be used again."""
        for info in Path(f"/proc/{gw.pid}/fdinfo").iterdir():
            with contextlib.suppress(FileNotFoundError):  # it has just been closed
                yield set(re.findall(r"tfd:.* ino:(\w+)", info.read_text()))
    before = set().union(*watched())
    clients = [gw.connect() for _ in range(count)]
    assert {client.get("/healthz").status for client in clients} == {200}
    return [len(each - before) for each in watched() if each - before]


@pytest.mark.parametrize("kind", ["tcp", "unix", "inherited"])
def test_connections_are_spread_evenly_over_the_loops(gateway, upstream, tmp_path, kind):
    with socket.create_server(("127.0.0.1", 0)) as sock:
        options = {
            "tcp": {},
            "unix": {"listen": f"unix:{tmp_path}/linkd.sock"},
            "inherited": {"listen": f"127.0.0.1:{sock.getsockname()[1]}", **inheriting(sock)},
        }
        gw = gateway(upstream(), loops=3, **options[kind])
        assert connections_by_loop(gw, 60) == [20, 20, 20]


def test_a_sloppy_request_goes_upstream_clean(gateway, upstream):
    app = upstream()
    wire = gateway(app).raw(b"PUT / HTTP/1.1\nHost: a\n" + b"X: y\n" * 900 +
                            b"Transfer-Encoding: chunked\n\n2;a=b;c\r\nok\r\n0\r\n\r\n")
    assert wire.response().status == 200
    seen = app.next_request()
    assert (seen.headers.names().count("x"), seen.body) == (900, b"ok")


def test_there_is_a_loop_for_each_usable_cpu_and_a_reload_keeps_them(gateway, upstream):
    def loops(gw):
        return sum(each["kind"] == "client" for each in gw.stats()["loops"])
    app, cpu = upstream(), min(os.sched_getaffinity(0))
    assert loops(gateway(app, preexec_fn=lambda: os.sched_setaffinity(0, [cpu]))) == 1

    gw = gateway(app)
    before = loops(gw)
    os.sched_setaffinity(gw.pid, [cpu])
    gw.reload(one_route(app, route={"response_headers": {"set": {"X-Reloaded": "yes"}}}))
    assert (gw.get().headers["X-Reloaded"], loops(gw)) == ("yes", before)
