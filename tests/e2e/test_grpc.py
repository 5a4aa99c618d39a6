"""gRPC between grpcio's client and server, and with scripted ones where frames matter."""

import contextlib
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc import StatusCode
from h2.errors import ErrorCodes

from harness import PATIENCE, hold, ok, wait_until
from harness.grpc_peer import GrpcClient, GrpcServer, Outbox

GRPC = {"Content-Type": "application/grpc", "TE": "trailers"}
EMPTY_MESSAGE = bytes(5)


@pytest.fixture
def grpc_server(free_port):
    with contextlib.ExitStack() as stack:
        def start(address=None, **options):
            server = GrpcServer(address or f"127.0.0.1:{free_port()}", **options)
            stack.callback(server.stop)
            return server
        yield start


@pytest.fixture
def through(gateway):
    """Gives linkd in front of `app`, and a client of it."""
    with contextlib.ExitStack() as stack:
        def start(app, **settings):
            gw = gateway(app, **settings)
            return gw, stack.enter_context(contextlib.closing(GrpcClient(gw.address)))
        yield start


def failure_of(call, *args, **options):
    with pytest.raises(grpc.RpcError) as caught:
        call(*args, **options)
    return caught.value


def echo(request, _):
    return request


def status(number):
    return lambda request: request.start(200, {**GRPC, "grpc-status": number}, last=True)


def test_all_four_kinds_of_call_need_no_setting(through, grpc_server):
    def converse(requests, _):
        yield b"the server speaks first"
        yield from (request.upper() for request in requests)

    _, client = through(grpc_server(
        unary_unary=echo, unary_stream=lambda request, _: iter(request.split()),
        stream_unary=lambda requests, _: b"+".join(requests), stream_stream=converse))
    assert client.unary_unary(b"a", PATIENCE) == b"a"
    assert list(client.unary_stream(b"a b c", PATIENCE)) == [b"a", b"b", b"c"]
    assert client.stream_unary(iter([b"a", b"b"]), PATIENCE) == b"a+b"

    outbox = Outbox()
    answers = client.stream_stream(iter(outbox), PATIENCE)
    assert next(answers) == b"the server speaks first"
    for word in (b"one", b"at a", b"time"):
        outbox.put(word)
        assert next(answers) == word.upper()
    outbox.put(None)
    assert list(answers) == [] and answers.code() == StatusCode.OK


def test_large_messages_and_binary_metadata_pass_over_tls(gateway, grpc_server, certificates):
    def mirror(request, context):
        metadata = [item for item in context.invocation_metadata() if item.key == "id-bin"]
        context.send_initial_metadata(metadata)
        context.set_trailing_metadata(metadata * 2)
        return request

    own = certificates.issue()
    server = grpc_server(unary_unary=mirror, credentials=grpc.ssl_server_credentials(
        [(own.key.read_bytes(), own.cert.read_bytes())]))
    gw = gateway(server, protocol="http2", upstream={"ca_file": certificates.ca})
    trust = grpc.ssl_channel_credentials(certificates.ca.read_bytes())
    message, item = os.urandom(20_000_000), ("id-bin", bytes(range(256)))
    with contextlib.closing(GrpcClient(gw.tls_address, trust)) as client:
        answer, call = client.unary_unary.with_call(message, 3 * PATIENCE, [item])
    assert answer == message
    assert item in call.initial_metadata() and list(call.trailing_metadata()) == [item, item]


def test_the_upstreams_status_reaches_the_client_the_log_and_the_metrics(through, grpc_server):
    def fail_late(_, context):
        yield b"one"
        context.abort(StatusCode.DATA_LOSS, "lost")

    gw, client = through(grpc_server(
        unary_unary=lambda _, context: context.abort(StatusCode.NOT_FOUND, "no café: 100%"),
        unary_stream=fail_late))
    error = failure_of(client.unary_unary, b"")
    assert (error.code(), error.details()) == (StatusCode.NOT_FOUND, "no café: 100%")
    answers = client.unary_stream(b"")
    assert next(answers) == b"one" and failure_of(next, answers).code() == StatusCode.DATA_LOSS

    assert sorted((line["status"], line["grpc_status"], line["reason"])
                  for line in gw.access_log(2)) == [(200, 5, None), (200, 15, None)]
    assert 'linkd_grpc_calls_total{route="/*",grpc_status="NOT_FOUND"} 1' in gw.get("/metrics").text
    gw.wait_for_stats("app", completed=2, failed=1)


def test_a_response_that_is_only_trailers_stays_one_frame(gateway, upstream):
    call = gateway(upstream(status(5))).connect("h2c").start("POST", "/", GRPC, EMPTY_MESSAGE)
    assert call.response().headers["grpc-status"] == "5" and call.head_was_all
    assert "Content-Length" not in call.response().headers


def test_a_client_that_cancels_or_leaves_cancels_the_servers_call(through, upstream):
    app = upstream(hold, read_body=False)
    gw, client = through(app)
    for leave in (lambda call: call.cancel(), lambda _: client.close()):
        call = client.unary_unary.future(b"")
        request = app.next_request()
        leave(call)
        request.wait_closed()
        assert request.reset_code == ErrorCodes.CANCEL

    with gw.connect("h2c") as scripted:
        scripted.start("POST", "/", GRPC, EMPTY_MESSAGE)
        request = app.next_request()
        scripted.wire.half_close()
        request.wait_closed()


def test_a_real_server_learns_of_a_cancelled_stream(through, grpc_server):
    ended = threading.Event()

    def watch(_, context):
        context.add_callback(ended.set)
        yield b"ready"
        ended.wait(2 * PATIENCE)

    gw, client = through(grpc_server(unary_stream=watch))
    answers = client.unary_stream(b"")
    next(answers)
    answers.cancel()
    assert ended.wait(PATIENCE)
    assert gw.access_log(1)[0]["grpc_status"] == 1


@pytest.mark.parametrize("has_begun", [False, True])
@pytest.mark.parametrize("end, code, reason", [
    (lambda request: request.reset(ErrorCodes.CANCEL), StatusCode.CANCELLED, "upstream_cancelled"),
    (lambda request: request.close(), StatusCode.UNAVAILABLE, "upstream_closed"),
])
def test_a_server_that_cancels_or_dies_ends_the_call(through, upstream, has_begun, end, code,
                                                     reason):
    app = upstream(hold)
    _, client = through(app)
    answers = client.unary_stream(b"")
    request = app.next_request()
    if has_begun:
        request.start(200, GRPC)
        request.write(EMPTY_MESSAGE)
        assert next(answers) == b""
    end(request)
    error = failure_of(next, answers)
    assert error.code() == code and error.details().startswith(f"{reason}: ")


def test_a_quiet_stream_outlives_the_deadline_and_the_limit_on_slow_uploads(through, upstream):
    app = upstream(hold, read_body=False)
    gw, client = through(app, route={"deadline": "500ms"}, limits={"body_timeout": "200ms"})
    outbox = Outbox()
    unanswered, silent = client.stream_stream(iter(outbox), 3600), app.next_request()
    answered, watch = client.unary_stream(b"", 3600), app.next_request()
    watch.start(200, GRPC)
    error = failure_of(client.unary_unary, b"")
    assert error.code() == StatusCode.DEADLINE_EXCEEDED and "deadline_upstream" in error.details()

    silent.start(200, GRPC)
    for request, answers in ((silent, unanswered), (watch, answered)):
        request.write(EMPTY_MESSAGE)
        request.end({"grpc-status": 0})
        assert list(answers) == [b""]
    outbox.put(None)


def test_a_stream_that_carries_nothing_meets_the_idle_timeout(through, upstream):
    _, client = through(upstream(hold, read_body=False), route={"idle_timeout": "100ms"})
    outbox = Outbox()
    assert "idle_timeout" in failure_of(client.stream_unary, iter(outbox)).details()
    outbox.put(None)


def seconds_in(request):
    text = request.headers["grpc-timeout"]
    assert len(text) <= 9
    return int(text[:-1]) * {"n": 1e-9, "u": 1e-6, "m": 1e-3, "S": 1, "M": 60, "H": 3600}[text[-1]]


def test_the_callers_timeout_shortens_the_deadline_and_goes_on_as_what_is_left(gateway, upstream):
    app = upstream(hold)
    gw = gateway(app, pool={"max_in_flight": 1, "adaptive": False}, route={"deadline": "30s"})
    client = gw.connect("h2c")
    first = client.start("POST", "/", {**GRPC, "grpc-timeout": "500m"}, EMPTY_MESSAGE)
    assert 0 < seconds_in(app.next_request()) < 0.5
    client.start("POST", "/", {**GRPC, "grpc-timeout": "1M"}, EMPTY_MESSAGE)
    assert first.response().headers["grpc-status"] == "4"
    second = app.next_request()
    assert 30 < seconds_in(second) < 60
    status(0)(second)
    client.start("POST", "/", GRPC, EMPTY_MESSAGE)
    assert "grpc-timeout" not in app.next_request().headers


def test_linkds_own_refusals_have_the_fitting_status_and_their_reason(gateway, upstream, free_port,
                                                                      tmp_path):
    (tmp_path / "keys").write_text(f"{'0' * 64} nobody\n")
    app = upstream(hold)
    gw = gateway(config={
        "upstreams": {"app": app.url, "dead": f"127.0.0.1:{free_port()}"},
        "pools": {"app": {"max_in_flight": 1, "queue": 0, "adaptive": False}},
        "routes": [{"path": "/dead/*", "upstream": "dead", "fallback": {"status": 200}},
                   {"path": "/small/*", "upstream": "app", "pool": "dead", "max_body": 10},
                   {"path": "/secret/*", "upstream": "app",
                    "auth": {"api_keys": tmp_path / "keys"}},
                   {"path": "/test/*", "upstream": "app"}]})
    with contextlib.closing(GrpcClient(gw.address)) as client:
        held = client.unary_unary.future(b"")
        app.next_request()
        cases = [("nowhere", StatusCode.UNIMPLEMENTED, 404, "no_route"),
                 ("secret", StatusCode.UNAUTHENTICATED, 401, "unauthorized"),
                 ("small", StatusCode.RESOURCE_EXHAUSTED, 413, "body_too_large"),
                 ("dead", StatusCode.UNAVAILABLE, 502, "upstream_refused"),
                 ("test", StatusCode.UNAVAILABLE, 503, "queue_full")]
        for service, code, _, reason in cases:
            error = failure_of(client.channel.unary_unary(f"/{service}/Method"), bytes(100))
            assert error.code() == code and error.details().startswith(f"{reason}: ")
        logged = {(line["grpc_status"], line["status"], line["reason"])
                  for line in gw.access_log(5)}
        assert logged == {(code.value[0], number, reason) for _, code, number, reason in cases}
        held.cancel()


@pytest.mark.parametrize("number, timeout, in_trailers, is_ejected", [
    (14, "1H", False, True), (13, "1H", True, True), (4, "1H", False, True),
    (5, "1H", False, False), (12, "1H", True, False), (4, "5S", False, False)])
def test_a_status_counts_for_health_as_its_http_equivalent(gateway, upstream, number, timeout,
                                                           in_trailers, is_ejected):
    late = lambda request: request.respond(200, b"", GRPC, {"grpc-status": number})  # noqa: E731
    gw = gateway([upstream(late if in_trailers else status(number)), upstream(status(0))],
                 route={"deadline": "30s"})
    client = gw.connect("h2c")
    for _ in range(30):
        client.request("POST", "/", {**GRPC, "grpc-timeout": timeout}, EMPTY_MESSAGE)
    assert bool(gw.stats()["upstreams"]["app"]["servers"][0]["ejections"]) == is_ejected


def test_calls_cannot_eject_a_server_that_has_only_http1(gateway, upstream):
    gw = gateway([upstream(ok, max_streams=None) for _ in range(2)])
    client = gw.connect("h2c")
    for _ in range(20):
        assert client.request("POST", "/", GRPC, EMPTY_MESSAGE).headers["grpc-status"] == "14"
    assert [server["failures"] for server in gw.stats()["upstreams"]["app"]["servers"]] == [0, 0]


def test_a_health_check_can_be_the_standard_call(gateway, grpc_server):
    path, service = "/grpc.health.v1.Health/Check", "shop." + "x" * 200
    serving, not_serving = b"\x08\x01", b"\x08\x02"
    answers, asked = [serving], set()

    def check(request, context):
        asked.add(request)
        return context.abort(StatusCode.NOT_FOUND, "") if answers[-1] is None else answers[-1]

    gw = gateway(grpc_server(**{path: check}), upstream={
        "health_check": {"path": path, "service": service, "interval": "10ms", "timeout": "5s"}})
    for answer in (not_serving, serving, None, serving, b""):
        answers.append(answer)
        wait_until(lambda: gw.stats()["upstreams"]["app"]["servers"][0]["healthy"]
                   == (answer == serving), f"the checks to follow {answer}")
    assert asked == {b"\x0a\xcd\x01" + service.encode()}
    assert "it is not serving" in gw.stderr() and "got NOT_FOUND" in gw.stderr()


def test_a_call_through_a_proxy_is_refused(through, upstream):
    _, client = through(upstream(), upstream={"client": "libcurl", "proxy": upstream().url})
    error = failure_of(client.unary_unary, b"")
    assert error.code() == StatusCode.UNIMPLEMENTED and "grpc_via_proxy" in error.details()


def test_grpc_web_is_plain_http(gateway, upstream):
    app = upstream()
    gateway(app).request("POST", "/", {"Content-Type": "application/grpc-web"}, EMPTY_MESSAGE)
    assert app.next_request().version == "HTTP/1.1"


def test_a_graceful_restart_under_load_fails_no_call(gateway, through, grpc_server, free_port):
    """The servers are linkds in front of one grpcio, whose own stop cancels calls that it has
    accepted but not yet begun."""
    served, done = [], threading.Event()

    def count(request, _):
        served.append(request)
        return request

    def call_on(name):
        sent = 0
        while not done.is_set():
            message = b"%d %d" % (name, sent := sent + 1)
            assert client.unary_unary(message, PATIENCE) == message
        return sent

    def await_calls():
        wanted = len(served) + 50
        wait_until(lambda: len(served) > wanted or any(call.done() for call in callers), "calls")

    app, addresses = grpc_server(unary_unary=count), [f"127.0.0.1:{free_port()}" for _ in range(2)]
    servers = [gateway(app, listen=[address]) for address in addresses]
    _, client = through(addresses)
    with ThreadPoolExecutor(8) as threads:
        callers = [threads.submit(call_on, name) for name in range(8)]
        try:
            for server, address in zip(servers, addresses):
                await_calls()
                server.stop()
                await_calls()
                gateway(app, listen=[address])
            await_calls()
        finally:
            done.set()
    assert sum(call.result() for call in callers) == len(served) == len(set(served))
