"""TERM and INT: what is finished, what is refused, and that linkd always ends."""

import os
import signal
import socket
import ssl
import time

import pytest

from harness import Http2Client, Wire, hold, wait_until

LONG = {"shutdown_timeout": "10m"}
ONE_SLOT = {"threads": 1, "requests_per_thread": 1}


def begin_drain(gw, number=signal.SIGTERM):
    gw.signal(number)
    gw.wait_for_notice("STATUS=Draining")


def test_accepted_work_is_finished(gateway, upstream, protocol):
    app = upstream(hold)
    gw = gateway(app, pool=ONE_SLOT, loops=2, **LONG)
    calls = [gw.start("GET", f"/{n}") for n in range(3)]
    gw.wait_for_stats(active=1, queue=2)

    begin_drain(gw)
    with pytest.raises(ConnectionRefusedError):
        gw.connect()
    for _ in calls:
        held = app.next_request()
        held.respond(200, held.path)
    assert [call.response().text for call in calls] == ["/0", "/1", "/2"]
    gw.wait_exit(0)
    assert [entry["status"] for entry in gw.access_log(3)] == [200] * 3


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_idle_connections_do_not_hold_up_the_exit(gateway, upstream, protocol, number):
    gw = gateway(upstream(), **LONG)
    idle, silent = gw.connect(), gw.raw()
    assert idle.get().status == 200
    gw.signal(number)
    idle.wire.read_to_end()
    silent.wait_closed()
    gw.wait_exit(0)


def test_a_download_and_an_upload_run_to_their_ends(gateway, upstream, protocol):
    app = upstream(hold, read_body=False)
    gw = gateway(app, route={"buffer_request": "64KiB"}, **LONG)
    download = gw.start("GET", "/down")
    source = app.next_request()
    source.start()
    source.write("first ")
    download.read_until("first ")
    upload = gw.start("PUT", "/up", body=b"u" * 100_000, stream=True)
    sink = app.next_request()

    begin_drain(gw)
    source.write("last")
    source.end()
    upload.send(b"end")
    upload.finish()
    sink.respond(200, str(len(sink.read_body())))
    assert (download.response().text, download.response().whole) == ("first last", True)
    assert upload.response().text == "100003"
    gw.wait_exit(0)


def test_the_timeout_answers_what_is_left(gateway, upstream, protocol):
    slow = upstream(hold)
    patient = gateway(slow, **LONG)
    kept = patient.start("GET", "/")
    patient.wait_for_stats(active=1)
    begin_drain(patient)

    app = upstream(hold)
    gw = gateway(app, pool={"max_in_flight": 2, "max_streams": 0}, shutdown_timeout="100ms")
    begun = gw.start("GET", "/begun")
    source = app.next_request()
    source.start()
    source.write("half")
    begun.read_until("half")
    waiting = [gw.start("GET", "/running"), gw.start("GET", "/queued")]
    gw.wait_for_stats(active=2, queue=1)

    gw.signal(signal.SIGTERM)
    for call in waiting:
        response = call.response()
        assert (response.status, response.reason) == (503, "draining")
        assert "Retry-After" in response.headers
    assert not begun.response().whole
    gw.wait_exit(0)

    slow.next_request().respond(200)
    assert kept.response().status == 200
    patient.wait_exit(0)


def test_a_request_that_is_on_its_way_is_served(gateway, upstream):
    app = upstream()
    gw = gateway(app, **LONG)
    wire = gw.raw(b"GET /early HTTP/1.1\r\nHost: a\r\n\r\nGET /late HTTP/1.1\r\n")
    assert wire.response().status == 200

    begin_drain(gw)
    wire.send(b"Host: a\r\n\r\n")
    response = wire.response()
    assert (response.status, response.headers["Connection"]) == (200, "close")
    assert [request.path for request in app.requests] == ["/early", "/late"]
    wire.close()
    gw.wait_exit(0)


@pytest.mark.parametrize("begins_in_drain", [False, True])
def test_a_tls_handshake_that_is_under_way_may_finish(gateway, upstream, certificates,
                                                      begins_in_drain):
    gw = gateway(upstream(), protocol="tls", loops=1, **LONG)
    wire, silent = gw.raw(address=gw.tls_address), gw.raw(address=gw.tls_address)
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    tls = certificates.client_context().wrap_bio(incoming, outgoing, server_hostname="localhost")

    def converse(step):
        while True:
            try:
                return step()
            except ssl.SSLWantReadError:
                wire.send(outgoing.read())
                assert (records := wire.read()), "linkd closed the connection"
                incoming.write(records)

    if begins_in_drain:
        begin_drain(gw)
    converse(tls.do_handshake)  # whose last message is still to be sent
    if not begins_in_drain:
        begin_drain(gw)
    silent.wait_closed()
    tls.write(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
    assert converse(tls.read).startswith(b"HTTP/1.1 200")
    wire.close()
    gw.wait_exit(0)


@pytest.mark.extended
def test_a_slow_http2_client_gets_the_end_that_the_kernel_still_holds(gateway, upstream, free_port):
    """It sends window updates as it reads, and a closed socket would answer those with a reset."""
    app = upstream(hold)
    gw = gateway(app, admin_listen=f"127.0.0.1:{free_port()}", loops=1, **LONG)
    with socket.socket() as sock:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
        sock.connect(("127.0.0.1", int(gw.address.rpartition(":")[2])))
        slow = Http2Client(Wire(sock), gw.address, "http").start("GET", "/")
        app.next_request().respond(200, bytes(20_000))
        gw.wait_for_stats(completed=1)

        gw.connect("h2c").start("GET", "/")  # it never closes, so linkd waits its longest for it
        last = app.next_request()
        open_before = gw.stats()["clients"]["open"]
        begin_drain(gw)
        last.respond(200)
        wait_until(lambda: gw.process.poll() is not None
                   or gw.stats()["clients"]["open"] < open_before)
        assert slow.response().body == bytes(20_000)
    gw.wait_exit(0)


@pytest.mark.parametrize("has_been_used", [False, True])
def test_an_idle_connection_may_send_one_more_request(gateway, upstream, has_been_used):
    gw = gateway(upstream(), **LONG)
    client = gw.connect()
    if has_been_used:
        client.get()
    begin_drain(gw)
    response = client.get()
    assert (response.status, response.headers["Connection"]) == (200, "close")
    gw.wait_exit(0)


@pytest.mark.parametrize("second", [signal.SIGTERM, signal.SIGINT])
def test_a_second_signal_exits_1(gateway, upstream, second):
    app = upstream(hold)
    gw = gateway(app, **LONG)
    gw.start("GET", "/")
    app.next_request()
    begin_drain(gw)
    gw.signal(second)
    gw.wait_exit(1)


def test_the_delay_serves_on_while_readiness_fails(gateway, upstream, protocol):
    gw = gateway(upstream(), shutdown_delay="10m")
    assert gw.get("/readyz").status == 200
    gw.signal(signal.SIGTERM)
    gw.wait_for_notice("STOPPING=1")
    assert [gw.get(path).status for path in ("/readyz", "/healthz", "/work")] == [503, 200, 200]

    gw.signal(signal.SIGHUP)
    gw.wait_for_stderr("not reloading")
    gw.signal(signal.SIGTERM)
    gw.wait_exit(1)


def test_the_drain_follows_the_delay(gateway, upstream):
    gw = gateway(upstream(), shutdown_delay="500ms", **LONG)
    began = time.monotonic()
    begin_drain(gw)
    assert time.monotonic() - began >= 0.5
    gw.wait_exit(0)


def test_the_admin_listener_answers_throughout(gateway, upstream, free_port):
    app = upstream(hold)
    gw = gateway(app, admin_listen=f"127.0.0.1:{free_port()}", loops=2, **LONG)
    call = gw.start("GET", "/")
    held = app.next_request()

    begin_drain(gw)
    assert (gw.admin("/readyz").status, gw.admin("/healthz").status) == (503, 200)
    assert gw.stats()["active"] == 1
    gw.raw(b"GET /stats HT", address=gw.admin_address).close()
    held.respond(200)
    assert call.response().status == 200
    call.abort()
    gw.wait_exit(0)


def test_a_successor_can_bind_while_it_drains(gateway, upstream, tmp_path):
    app, path = upstream(hold), tmp_path / "linkd.sock"
    old = gateway(app, listen=f"unix:{path}", **LONG)
    call = old.start("GET", "/")
    held = app.next_request()
    begin_drain(old)

    new = gateway(upstream(), listen=f"unix:{path}")
    held.respond(200, "old")
    assert call.response().text == "old"
    call.abort()
    old.wait_exit(0)
    assert new.get().text == "ok"
    new.stop()
    assert not path.exists()


def test_blocked_logs_cannot_keep_it_from_exiting(gateway, upstream):
    unread, pipe = os.pipe()
    os.set_blocking(pipe, False)
    os.write(pipe, bytes(1 << 20))
    os.set_blocking(pipe, True)
    gw = gateway(upstream(), stdout=pipe, preexec_fn=lambda: os.dup2(1, 2))
    os.close(pipe)
    assert gw.get().status == 200
    gw.stop()
    os.close(unread)


def test_usr1_reopens_the_log_even_in_a_drain(gateway, upstream):
    app = upstream(hold)
    gw = gateway(app, access_log="access.log", **LONG)
    call = gw.start("GET", "/last")
    held = app.next_request()
    begin_drain(gw)

    log = gw.folder / "access.log"
    log.rename(log.with_suffix(".1"))
    gw.signal(signal.SIGUSR1)
    wait_until(log.exists)
    held.respond(200)
    call.response()
    assert gw.access_log(1, "access.log")[0]["path"] == "/last"
    gw.wait_exit(0)
