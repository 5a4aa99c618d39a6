"""WebSocket tunnels: with real peers, and on the bare wire."""

import asyncio
import os
import random
import signal
import threading
import time

import pytest
import websockets

from harness import PATIENCE, hold, ok, one_route, raw, wait_until
from harness.backends import only

# An upgrade goes by the native client whatever the upstream's is.
pytestmark = [pytest.mark.usefixtures("backend"), only("native", "libcurl+workers")]

DATA = random.Random(2).randbytes(2 << 20)
OFFER = {"Connection": "keep-alive, Upgrade", "Upgrade": "websocket",
         "Sec-WebSocket-Version": "13", "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA=="}
SWITCH = b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
PEER = {"max_size": None, "ping_interval": None, "close_timeout": PATIENCE}


@pytest.fixture
def echo_server(certificates):
    """Starts a WebSocket server that returns each message, and gives its URL."""
    async def serve_one(peer):
        async for message in peer:
            await peer.send(message)

    async def page(path, headers):
        return None if "Upgrade" in headers else (200, {"Content-Type": "text/html"}, b"<p>hi")

    async def serve(tls):
        return await websockets.serve(
            serve_one, "127.0.0.1", 0, subprotocols=["chat"], process_request=page,
            ssl=certificates.issue().server_context() if tls else None, **PEER)

    async def close(server):
        server.close()
        await server.wait_closed()

    def start(tls=False):
        servers.append(asyncio.run_coroutine_threadsafe(serve(tls), loop).result())
        return "%s://%s:%d" % ("https" if tls else "http", *servers[-1].sockets[0].getsockname())

    loop, servers = asyncio.new_event_loop(), []
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    yield start
    for server in servers:
        asyncio.run_coroutine_threadsafe(close(server), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.fixture(params=["tcp", "https"])
def app(request, upstream, certificates):
    """An upstream that holds each request, and whose `trust` has the settings for it."""
    started = upstream(hold, tls=certificates.issue() if request.param == "https" else None)
    started.trust = {"ca_file": certificates.ca} if request.param == "https" else {}
    return started


def open_tunnel(gw, app, greeting=b"", fields=b""):
    """Gives the client's Wire and the upstream's."""
    call = gw.start("GET", "/chat", OFFER)
    request = app.next_request()
    request.send(SWITCH + fields + b"\r\n" + greeting)
    assert call.head().status == 101
    return call.wire, request.wire


@pytest.mark.parametrize("front, back", [("ws", "http"), ("wss", "http"), ("ws", "https")])
def test_messages_of_any_size_and_shape(gateway, echo_server, certificates, front, back):
    gw = gateway(echo_server(tls=back == "https"), protocol="tls",
                 upstream={"ca_file": certificates.ca} if back == "https" else {})

    async def talk():
        url = f"{front}://{gw.tls_address if front == 'wss' else gw.address}/chat"
        tls = certificates.client_context() if front == "wss" else None
        async with websockets.connect(url, ssl=tls, subprotocols=["chat"], compression=None,
                                      **PEER) as peer:
            assert peer.subprotocol == "chat"
            for message in ("h\xe9llo", b"", DATA):
                await peer.send(message)
                assert await peer.recv() == message
            await peer.send(DATA[at:at + 70001] for at in range(0, len(DATA), 70001))
            assert await peer.recv() == DATA
            await (await peer.ping())
        assert peer.close_code == 1000

    asyncio.run(asyncio.wait_for(talk(), PATIENCE))
    [entry] = gw.access_log(1)
    assert (entry["status"], entry["reason"]) == (101, None)


def test_the_handshake_and_the_bytes_around_it_are_passed_on(gateway, app):
    gw = gateway(app, upstream=app.trust, pool={"max_in_flight": 1, "queue": 0})
    for fields in (b"", b"Content-Length: 0\r\n"):
        client, server = open_tunnel(gw, app, b"greeting", fields)
        assert client.read_exactly(8) == b"greeting"
        client.send(b"reply")
        assert server.read_exactly(5) == b"reply"
        server.send(b"more")
        assert client.read_exactly(4) == b"more"

    seen = app.requests[0].headers
    assert (seen["Connection"], seen["Upgrade"], seen.framed) == ("Upgrade", "websocket", False)
    assert seen["Sec-WebSocket-Key"] == OFFER["Sec-WebSocket-Key"] and "Expect" not in seen
    gw.wait_for_stats("app", active=0, streams=2)


def test_either_side_can_end_it(gateway, app):
    gw = gateway(app, upstream=app.trust)
    client, server = open_tunnel(gw, app)
    client.send(b"bye")
    client.half_close()
    assert server.read_to_end() == b"bye"
    server.interrupt()
    client.read_to_end()

    client, server = open_tunnel(gw, app)
    server.send(DATA[:100000])
    server.interrupt()
    assert client.read_to_end() == DATA[:100000]

    client, server = open_tunnel(gw, app)
    client.reset()
    server.wait_closed()
    gw.wait_for_stats("app", streams=0)


def test_a_half_closed_client_still_hears_the_server(gateway, upstream):
    app = upstream(hold)
    client, server = open_tunnel(gateway(app), app)
    client.half_close()
    server.wait_closed()
    server.send(b"last words")
    server.interrupt()
    assert client.read_to_end() == b"last words"


def test_a_stalled_direction_is_bounded_and_leaves_the_other_free(gateway, upstream):
    app = upstream(hold)
    client, server = open_tunnel(gateway(app), app)
    for sender, receiver in ((client, server), (server, client)):
        sent = 0
        sender.sock.settimeout(0.1)
        with pytest.raises(TimeoutError):
            while sent < 64 << 20:
                sent += sender.sock.send(DATA[sent % len(DATA):][:65536])
        sender.sock.settimeout(PATIENCE)

        for word in (b"one", b"two"):
            receiver.send(word)
            assert sender.read_exactly(3) == word
        assert receiver.read_exactly(sent) == (DATA * (sent // len(DATA) + 1))[:sent]


def test_a_refusal_is_an_ordinary_response(gateway, app):
    gw = gateway(app, upstream=app.trust)
    for status in (200, 403):
        for rest in (b"Content-Length: 2\r\n\r\nno", b"Connection: close\r\n\r\nno",
                     b"Transfer-Encoding: chunked\r\n\r\n2\r\nno\r\n0\r\n\r\n"):
            call = gw.start("GET", "/", OFFER)
            request = app.next_request()
            request.send(b"HTTP/1.1 %d X\r\n%s" % (status, rest))
            if b"close" in rest:
                end_cleanly(request.wire.sock)
            response = call.response()
            assert (response.status, response.body, response.whole) == (status, b"no", True)


def end_cleanly(sock):
    if hasattr(sock, "unwrap"):
        try:
            sock.unwrap()
        except OSError:
            pass  # linkd may close without a close_notify of its own
    sock.close()


def test_bytes_after_a_refused_offer_never_reach_the_upstream_unchecked(gateway, upstream):
    app = upstream()
    gw = gateway(app, route={"path": "/chat"})
    call = gw.start("GET", "/chat", OFFER)
    call.wire.send(b"GET /private HTTP/1.1\r\nHost: a\r\n\r\n")
    assert call.response().body == b"ok"
    wait_until(lambda: app.open_connections == 0)
    assert [request.target for request in app.requests] == ["/chat"]


def test_a_slow_handshake_leaves_the_tunnel_working(gateway, upstream):
    """libcurl has a timer 200 ms after connecting, and may read the 101 when that fires."""
    app = upstream(hold)
    gw = gateway(app, pool={"threads": 1})
    calls = [gw.start("GET", f"/{number}", OFFER) for number in range(5)]
    requests = sorted(app.wait_for(5), key=lambda request: request.target)
    gw.signal(signal.SIGSTOP)
    os.waitpid(gw.pid, os.WUNTRACED)
    for request in requests:
        request.send(SWITCH + b"\r\n")
    time.sleep(0.25)
    gw.signal(signal.SIGCONT)
    for call, request in zip(calls, requests):
        assert call.head().status == 101
        call.wire.send(b"hello")
        assert request.wire.read_exactly(5) == b"hello"


def test_a_switch_to_another_protocol_is_502(gateway, upstream):
    app = upstream(raw(SWITCH.replace(b"websocket", b"h2c") + b"\r\n", close=False))
    assert gateway(app).get("/", OFFER).reason == "upstream_invalid"


def test_the_handshake_survives_a_stale_connection_and_has_a_deadline(gateway, upstream):
    app = upstream()
    gw = gateway(app, pool={"threads": 1})
    for _ in range(20):  # the close may come before or after linkd first waits for the socket
        app.handler = ok
        assert gw.get().status == 200
        warm = app.requests[-1].connection
        app.handler = lambda request: (
            request.close() if request.connection == warm else request.send(SWITCH + b"\r\n"))
        assert gw.start("GET", "/", OFFER).head().status == 101
    app.handler = hold
    assert gw.get("/", OFFER | {"X-Request-Timeout-Ms": 50}).status == 504


def test_an_idle_tunnel_is_closed(gateway, upstream):
    app = upstream(hold)
    gw = gateway(app, route={"idle_timeout": "50ms"})
    client, server = open_tunnel(gw, app)
    client.wait_closed()
    server.wait_closed()
    assert gw.access_log(1)[0]["reason"] == "idle_timeout"


def test_a_tunnel_survives_a_reload_and_ends_with_the_drain(gateway, upstream):
    app = upstream(hold)
    gw = gateway(app)
    client, server = open_tunnel(gw, app)
    gw.reload({"upstreams": {"other": upstream().url}, "shutdown_timeout": "100ms",
               "routes": [{"path": "/*", "upstream": "other"}]})
    client.send(b"ping")
    assert server.read_exactly(4) == b"ping"
    server.send(b"pong")
    assert client.read_exactly(4) == b"pong"

    gw.signal(signal.SIGTERM)
    client.wait_closed()
    server.wait_closed()
    gw.wait_exit()


@pytest.mark.parametrize("count", [300, pytest.param(2000, marks=pytest.mark.extended)])
def test_many_tunnels_leave_ordinary_requests_unharmed(gateway, upstream, count):
    def handler(request):
        if "Upgrade" not in request.headers:
            return ok(request)
        request.wire.sock.settimeout(None)
        request.send(SWITCH + b"\r\n")
        for piece in iter(request.wire.read, b""):
            request.send(piece)

    gw = gateway(config=one_route(upstream(handler), upstream={"connect_timeout": "20s"}))
    tunnels = []
    for _ in range(count // 100):
        calls = [gw.start("GET", "/", OFFER) for _ in range(100)]
        assert {call.head().status for call in calls} == {101}
        tunnels += [call.wire for call in calls]
    gw.wait_for_stats("app", active=0, streams=count)

    client = gw.connect()
    for number, tunnel in enumerate(tunnels):
        tunnel.send(b"%05d" % number)
        assert number % 10 or client.get().body == b"ok"
    assert [int(tunnel.read_exactly(5)) for tunnel in tunnels] == list(range(count))


@pytest.mark.extended
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_chromium_exchanges_messages(gateway, echo_server, browser, scheme):
    gw = gateway(echo_server(), protocol="tls")
    browser.get(f"{scheme}://{gw.tls_address if scheme == 'https' else gw.address}/")
    assert browser.execute_async_script("""
        const finish = arguments[0], large = "0123456789".repeat(500000), seen = [];
        const socket = new WebSocket(location.href.replace("http", "ws"), "chat");
        socket.onopen = () => ["h\\u00e9llo", large].forEach(message => socket.send(message));
        socket.onmessage = event => seen.push(event.data) === 2 && socket.close(1000);
        socket.onclose = event => finish([seen[0], seen[1] === large, event.code, event.wasClean]);
    """) == ["h\xe9llo", True, 1000, True]
