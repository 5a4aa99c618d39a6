"""Slow, stalled and numerous clients are bounded, and cost the others nothing."""

import resource
import select
import signal
import socket
import time
from pathlib import Path

import pytest

from harness import SANITIZED, echo, hold, wait_until

GET = b"GET / HTTP/1.1\r\nHost: app\r\n\r\n"
MIB = 1 << 20

measures_memory = pytest.mark.skipif(SANITIZED, reason="a sanitizer has its own use of memory")


def post(length):
    return b"POST / HTTP/1.1\r\nHost: app\r\nContent-Length: %d\r\n\r\n" % length


def trickle_until_answered(wire):
    for _ in range(1000):
        if select.select([wire.sock], [], [], 0.02)[0]:
            return wire.response()
        wire.send(b"x")
    pytest.fail("the trickle was never cut off")


def download(size):
    def handler(request):
        if request.path != "/download":
            return request.respond(200, "ok")
        request.wire.sock.settimeout(None)
        request.start(headers={"Content-Length": size})
        piece = bytes(MIB)
        for _ in range(size // MIB):
            if not request.write(piece):
                break
    return handler


@pytest.mark.parametrize("start", [b"GET / HTTP/1.1\r\nX: ", post(5000), post(MIB)],
                         ids=["head", "buffered body", "streamed body"])
def test_a_trickle_gets_408(gateway, upstream, start):
    kept = gateway(upstream(), limits={"head_timeout": "10m", "body_timeout": "10m"}).raw(start)
    app = upstream()
    gw = gateway(app, limits={"head_timeout": "200ms", "body_timeout": "200ms"})

    wire = gw.raw(start)

    assert trickle_until_answered(wire).reason == "client_timeout"
    wire.wait_closed()
    assert not any(request.whole for request in app.requests)
    assert kept.is_quiet()
    kept.close()


def test_time_that_linkd_keeps_a_client_waiting_is_not_held_against_it(gateway, upstream):
    app = upstream(hold, read_body=False)
    gw = gateway(app, pool={"max_in_flight": 1}, limits={"body_timeout": "100ms"})
    gw.raw(GET)
    first = app.next_request()
    waiting = gw.raw(post(400_000) + bytes(400_000))
    assert gw.get("/", {"X-Request-Timeout-Ms": 400}).reason == "deadline_in_queue"

    app.handler = echo
    first.respond()

    assert len(waiting.response().body) == 400_000


def test_silent_and_idle_connections_are_closed_without_a_word(gateway, upstream):
    kept = gateway(upstream(), limits={"head_timeout": "10m"}).raw()
    gw = gateway(upstream(), limits={"head_timeout": "500ms", "keepalive_timeout": "100ms"})
    silent, idle = gw.raw(), gw.raw(GET)
    assert idle.response().status == 200

    idle.wait_closed()
    silent.wait_closed()

    assert len(gw.access_log(1)) == 1
    assert kept.is_quiet()


def test_a_client_that_never_reads_is_cut_off(gateway, upstream, protocol):
    gw = gateway(upstream(download(1024 * MIB)), limits={"body_timeout": "200ms"})

    call = gw.start("GET", "/download")

    assert gw.access_log(1)[0]["reason"] == "client_timeout"
    assert not call.response().whole
    gw.wait_for_stats(active=0)


def test_a_steady_reader_is_not_taken_for_a_stalled_one(gateway, upstream):
    """It reads too little in each body_timeout for the kernel to report room."""
    gw = gateway(upstream(download(1024 * MIB)), limits={"body_timeout": "1s"})
    with socket.socket() as sock:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        sock.connect(("127.0.0.1", gw.port))
        sock.sendall(b"GET /download HTTP/1.1\r\nHost: app\r\n\r\n")
        for _ in range(50):
            assert sock.recv(1500)
            time.sleep(0.05)
        assert gw.stats()["clients"]["open"] == 2


@pytest.mark.parametrize("limits, head, reason", [
    ({"request_head": "2KiB"}, b"GET /%s HTTP/1.1\r\n" % (b"x" * 3000), "target_too_long"),
    ({"request_head": "2KiB"}, b"GET / HTTP/1.1\r\nX: %s\r\n" % (b"x" * 3000), "head_too_large"),
    ({"header_fields": 20}, b"GET / HTTP/1.1\r\n" + b"X: x\r\n" * 20, "head_too_large"),
], ids=["target", "bytes", "fields"])
def test_the_limits_on_a_head_can_be_set(gateway, upstream, limits, head, reason):
    app, whole = upstream(), head + b"Host: app\r\n\r\n"

    assert gateway(app).raw(whole).response().status == 200
    assert gateway(app, limits=limits).raw(whole).response().reason == reason


@pytest.mark.parametrize("loops", [1, 3])
def test_at_max_connections_the_longest_idle_makes_room(gateway, upstream, loops):
    app = upstream(hold)
    gw = gateway(app, max_connections=3, loops=loops)
    busy = gw.raw(GET)
    held = app.next_request()
    app.handler = echo
    older = gw.raw(GET)
    older.response()
    newer = gw.raw(GET)
    newer.response()

    assert gw.get("/").status == 200

    older.wait_closed()
    newer.send(GET)
    held.respond()
    assert (newer.response().status, busy.response().status) == (200, 200)


def test_a_connection_that_linkd_answered_by_itself_is_not_the_longest_idle(gateway, upstream):
    gw = gateway(upstream(), max_connections=2)
    active, idle = gw.connect(), gw.connect()
    for client in (active, idle, active):
        assert client.get("/healthz").status == 200

    assert gw.get("/").status == 200

    assert active.get("/").status == 200
    idle.wire.wait_closed()


def test_taking_the_last_connection_is_no_cause_for_a_warning(gateway, upstream):
    app = upstream(hold)
    gw = gateway(app, max_connections=1)
    call = gw.start("GET", "/")
    held = app.next_request()

    gw.signal(signal.SIGTERM)
    gw.wait_for_notice("STATUS=Draining")
    held.respond(200, "ok")

    assert call.response().status == 200
    gw.wait_exit()
    assert "in use" not in gw.stderr()


def test_stalled_uploads_cannot_keep_the_connections_from_others(gateway, upstream):
    gw = gateway(upstream(echo), loops=1, max_connections=4, limits={"body_timeout": "10s"})
    stalled = [gw.raw(post(2) + b"x") for _ in range(4)]

    assert gw.get("/").status == 200

    stalled[0].read_to_end()
    stalled[-1].send(b"y")
    assert stalled[-1].response().text == "xy"


def cpu_ticks(gw):
    fields = Path(f"/proc/{gw.pid}/stat").read_text().rpartition(")")[2].split()
    return int(fields[11]) + int(fields[12])


@pytest.mark.parametrize("max_connections", ["auto", 10000])
def test_linkd_serves_at_its_descriptor_limit(gateway, upstream, max_connections):
    gw = gateway(upstream(), max_connections=max_connections,
                 preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 128)))
    assert resource.prlimit(gw.pid, resource.RLIMIT_NOFILE) == (128, 128)
    crowd = [gw.raw(b"GET / HT" * (n % 2)) for n in range(200)]

    assert gw.get("/").text == "ok"

    crowd[0].wait_closed()
    crowd[-2].send(GET)
    assert crowd[-2].response().text == "ok"


def test_linkd_does_not_spin_while_it_cannot_accept(gateway, upstream):
    app = upstream(hold)
    gw = gateway(app, max_connections=1, route={"deadline": "1s"})
    busy = gw.raw(GET)
    app.next_request()
    app.handler = echo
    before = cpu_ticks(gw)

    waiting = gw.raw(GET)

    assert busy.response().status == 504
    assert cpu_ticks(gw) - before < 30  # of the 100 in that second
    assert waiting.response().status == 200


def test_stalled_uploads_cannot_keep_the_buffers_from_others(gateway, upstream):
    gw = gateway(upstream(echo), limits={"buffer_memory": "4MiB"})

    for _ in range(100):
        gw.raw(post(65000) + bytes(60000))

    assert gw.access_log(1)[0]["reason"] == "buffers_full"  # the loops read them in no set order
    assert gw.request("POST", "/", body="small").text == "small"
    wait_until(lambda: gw.request("POST", "/", body=bytes(60000)).status == 200, "room")


def test_one_client_may_use_the_buffers_of_all_loops(gateway, upstream):
    gw = gateway(upstream(echo), loops=8, route={"buffer_request": "2MiB"},
                 limits={"buffer_memory": "4MiB"})
    assert len(gw.request("POST", "/", body=bytes(2 * MIB)).body) == 2 * MIB


def test_queued_uploads_stay_near_the_budget(gateway, upstream):
    app = upstream(hold)
    gw = gateway(app, pool={"max_in_flight": 1}, limits={"buffer_memory": "1MiB"})
    gw.raw(GET)
    app.next_request()

    for _ in range(100):
        gw.raw(post(MIB) + bytes(65000))

    gw.wait_for_stats(queue=100)
    assert gw.stats()["memory"]["used_bytes"] < MIB + 100 * 16 * 1024


def test_slow_readers_take_little_each_once_buffers_are_short(gateway, upstream):
    gw = gateway(upstream(download(64 * MIB)), route={"buffer_request": "16MiB"},
                 limits={"buffer_memory": "16MiB"})
    gw.raw(post(16 * MIB) + bytes(8 * MIB))
    wait_until(lambda: gw.stats()["memory"]["used_bytes"] > 8 * MIB, "half the budget to be used")

    readers = [gw.start("GET", "/download") for _ in range(8)]

    seen = []

    def have_filled_their_sockets():
        seen.append(gw.stats()["memory"]["used_bytes"] - 8 * MIB)
        return gw.stats("app")["streams"] == len(readers) and seen[-10:] == seen[-1:] * 10
    wait_until(have_filled_their_sockets)
    assert seen[-1] < len(readers) * 48 * 1024


@measures_memory
@pytest.mark.parametrize("size", [256 * MIB, pytest.param(4096 * MIB, marks=pytest.mark.extended)])
def test_a_download_to_a_slow_reader_adds_under_2_mib(gateway, upstream, size):
    gw = gateway(upstream(download(size)))
    gw.get("/")
    gw.stats()
    before = gw.memory_mib("VmRSS")

    call = gw.start("GET", "/download")
    wait_until(lambda: gw.stats("app")["streams"] == 1, "linkd to be waiting on the reader")

    assert sum(map(len, iter(call.next_piece, b""))) == size
    assert gw.memory_mib("VmHWM") - before < 2


@measures_memory
def test_idle_connections_add_under_2_kib_each(gateway, upstream):
    count = min(10000, resource.getrlimit(resource.RLIMIT_NOFILE)[1] // 3)
    gw = gateway(upstream(), access_log="off")
    gw.get("/")
    before = gw.memory_mib("VmRSS")

    for _ in range(count):
        assert gw.raw(b"GET /healthz HTTP/1.1\r\nHost: app\r\n\r\n").response().status == 200

    assert gw.stats()["clients"]["open"] > count
    assert (gw.memory_mib("VmRSS") - before) * 1024 < 2 * count
