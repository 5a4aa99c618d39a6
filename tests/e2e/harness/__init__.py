"""Runs the real linkd between scripted clients and upstreams, on loopback.

A test reads as a story: client, upstream, counters.

    def test_a_full_pool_refuses(gateway, upstream):
        app = upstream(hold)
        gw = gateway(app, pool={"max_in_flight": 1, "queue": 0})

        first = gw.start("GET", "/a")
        held = app.next_request()
        assert gw.get("/b").reason == "queue_full"

        held.respond(200, "at last")
        assert first.response().body == b"at last"
        gw.wait_for_stats(completed=1, rejected=1)

Fixtures (conftest.py), which clean up after themselves:

    gateway(app, route={}, pool={}, upstream={}, **top_level_keys)
                        linkd with one route, /*, to the upstream and pool named "app"
    gateway(config=dict_or_text)     any configuration; `listen` is added if it has none
    gateway(args=["--upstream", app.url, "--listen", address], address=address)      no file
                        Each also takes env={}, wrapper=[...], wait=False and Popen's `stdout`
                        and `preexec_fn`, and gives a Gateway (gateway.py). At the end it gets
                        TERM; an exit code other than 0, or a sanitizer's report, fails the test.
    upstream(handler)   an Upstream (upstream.py); also tls=certificate, host="::1", port=,
                        unix=path, read_body=False. A handler takes a Request. `ok` (the default),
                        `echo`, `hold`, `raw(bytes)` and `Gate()` are ready-made.
    protocol            runs the test over "http1", "tls" and "http2". The gateway gains a TLS
                        listener, and its get, request, start and connect speak that protocol.
    backend             runs it over every client, each with workers and without (backends.py), by
                        adding to every configuration that is a dict. With `protocol`, in pairs.
                        An Upstream speaks HTTP/2 when linkd does; a test that scripts the bytes
                        of HTTP/1 is marked `http1_upstream`.
    certificates        .ca, and .issue("name", ...) for a Certificate with .cert and .key
    free_port()         a port that nobody else will get; it refuses connections until listened on
    linkd("-t", config=dict_or_text)     runs to its end; gives a CompletedProcess of text
    upgrade(gw)         sends USR2, follows the new process, and gives the old one
    browser             headless Chromium, through Selenium (browser.py); mark the test `extended`

Clients (client.py, http2.py):

    gw.get(path, headers), gw.request(method, path, headers, body)     a Response, on a new
                        connection: .status .headers .body .text .json() .reason .whole .interim
    gw.start(method, path, headers, body, stream=True)     a Call: .send(piece) .finish()
                        .head() .read() .read_until(bytes) .response() .abort()
    gw.connect()        one connection, with the same get, request and start; "h2c" is a
                        protocol too
    gw.raw(bytes)       a Wire (wire.py): .send(bytes) .response() .read_to_end() .half_close()
                        .reset() .wait_closed() .is_quiet()

Nothing sleeps: use wait_until(condition), gw.wait_for_stats, gw.wait_for_stderr, gw.access_log(n),
app.next_request() and app.wait_for(n). Every wait fails after PATIENCE seconds.

programs.py runs other programs, libraryd among them, and grpc_peer.py has real gRPC peers.
dns.py and kubernetes.py script those sources of servers.

$LINKD names the binary (default build/linkd). It must be built with libsystemd, since the harness
learns from a notify socket that linkd has started or reloaded.
"""

from .certificates import Authority, Certificate
from .client import Call, Client, Http1Client
from .gateway import LIBRARYD, LINKD, ROOT, SANITIZED, Gateway, one_route, run_linkd
from .http2 import Http2Client
from .request import Request
from .upstream import Gate, Upstream, echo, hold, ok, raw
from .waiting import PATIENCE, wait_until
from .wire import Closed, Headers, Response, Wire

__all__ = [
    "Authority", "Call", "Certificate", "Client", "Closed", "Gate", "Gateway", "Headers",
    "Http1Client", "Http2Client", "LIBRARYD", "LINKD", "PATIENCE", "ROOT", "Request", "Response",
    "SANITIZED", "Upstream", "Wire", "echo", "hold", "ok", "one_route", "raw", "run_linkd",
    "wait_until",
]
