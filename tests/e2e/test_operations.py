"""Who the operational endpoints answer, and what they count."""

import pytest

from harness import hold, ok, one_route, wait_until

PUBLIC = ["/healthz", "/readyz"]
PRIVATE = ["/stats", "/metrics", "/status"]


def proxied(request):
    request.respond(200, "from the upstream")


def answered_by_linkd(client, headers=()):
    responses = {path: client.get(path, headers) for path in PUBLIC + PRIVATE}
    assert all(each.status == 200 and "X-Request-Id" in each.headers for each in responses.values())
    return [path for path, response in responses.items() if response.text != "from the upstream"]


def test_figures_are_for_local_operators_only(gateway, upstream, protocol):
    client = gateway(upstream(proxied), trusted_proxies=["127.0.0.1"]).connect()
    for host in ["localhost", "LocalHost.:80", "127.0.0.1", "127.8.9.10:1", "[::1]", "[::1]:8000"]:
        assert answered_by_linkd(client, {"Host": host}) == PUBLIC + PRIVATE, host
    for host in ["shop.test", "localhost.shop.test", "127.0.0.1.shop.test", "0.0.0.0", "[::2]"]:
        assert answered_by_linkd(client, {"Host": host}) == PUBLIC, host
    for name in ["Forwarded", "X-Forwarded-For", "x-forwarded-anything", "X-Real-IP"]:
        assert answered_by_linkd(client, {name: "127.0.0.1"}) == PUBLIC, name


def test_a_unix_peer_is_no_operator(gateway, upstream, tmp_path):
    gw = gateway(upstream(proxied), listen=f"unix:{tmp_path}/s")
    assert answered_by_linkd(gw.connect()) == PUBLIC


def test_only_an_exact_route_takes_a_path_over(gateway, upstream):
    config = one_route(upstream(proxied))
    config["routes"] += [{"path": path, "upstream": "app"}
                         for path in ["/status", "/healthz", "/{any}", "/metrics/*"]]
    assert answered_by_linkd(gateway(config=config).connect()) == ["/readyz", "/stats", "/metrics"]


def test_admin_listen_moves_all_five(gateway, upstream, free_port):
    gw = gateway(upstream(proxied), admin_listen=f"127.0.0.1:{free_port()}")
    admin = gw.connect(address=gw.admin_address)
    stranger = {"Host": "linkd.test", "X-Forwarded-For": "192.0.2.1"}
    assert answered_by_linkd(gw.connect()) == []
    assert answered_by_linkd(admin, stranger) == PUBLIC + PRIVATE
    assert admin.get("/books/1").reason == "no_route"


@pytest.mark.parametrize("path, media_type", [
    ("/healthz", "text/plain"), ("/stats", "application/json"), ("/status", "text/html"),
    ("/stats?x=1&format=text", "text/plain"), ("/metrics", "text/plain; version=0.0.4")])
def test_endpoints_only_read(gateway, upstream, path, media_type):
    client = gateway(upstream()).connect()
    head = client.request("HEAD", path)
    assert head.headers["Content-Type"].startswith(media_type)
    assert head.headers["Cache-Control"] == "no-store" and int(head.headers["Content-Length"]) > 0
    refusal = client.request("POST", path, body="x")
    assert (refusal.reason, refusal.headers["Allow"]) == ("method_not_allowed", "GET, HEAD")


def test_endpoints_are_neither_counted_nor_logged(gateway, upstream):
    gw = gateway(upstream(proxied))
    answered_by_linkd(gw.connect())
    assert (gw.stats()["submitted"], gw.stats()["routes"]) == (0, {})
    gw.stop()
    assert gw.access_log() == []


def test_a_full_pool_is_shown_and_logged(gateway, upstream):
    app = upstream(hold)
    gw = gateway(app, pool={"threads": 1, "max_in_flight": 1, "queue": 2, "adaptive": False})
    calls = [gw.start("GET", "/") for _ in range(3)]
    gw.wait_for_stats(active=1, queue=2)
    assert gw.get("/").reason == "queue_full"

    assert gw.get("/stats?format=text").text == (
        "submitted=4 completed=0 rejected=1 queue=2 active=1 threads=1\n")
    metrics = gw.metrics()
    assert [metrics[f'linkd_pool_{name}{{pool="app"}}'] for name in (
        "submitted_total", "rejected_total", "queued", "active", "limit", "max_queue")
    ] == [4, 1, 2, 1, 1, 2]
    gw.wait_for_stderr(r"warning: pool app: queue over 90% full \(2 of 2")
    for call in calls:
        call.abort()
    wait_until(lambda: gw.stats("app")["abandoned"] == 3)


def test_requests_are_counted_by_route_class_and_reason(gateway, upstream):
    def by_path(request):
        if request.path == "/books/cut":
            request.close()
        else:
            request.respond(int(request.path[-3:]))
    gw = gateway(upstream(by_path), route={"path": "/books/{id}"}, upstream={"retries": 0})
    for path in ["/books/200", "/books/204", "/books/500", "/books/cut", "/elsewhere"]:
        gw.request("POST", path)
    gw.access_log(5)

    assert {name: value for name, value in gw.metrics().items() if "linkd_requests" in name} == {
        'linkd_requests_total{route="/books/{id}",class="2xx",reason=""}': 2,
        'linkd_requests_total{route="/books/{id}",class="5xx",reason=""}': 1,
        'linkd_requests_total{route="/books/{id}",class="5xx",reason="upstream_closed"}': 1,
        'linkd_requests_total{route="(none)",class="4xx",reason="no_route"}': 1}
    pool = gw.stats("app")
    assert (pool["failed"], pool["upstream_ms"]["count"], pool["total_ms"]["count"]) == (2, 4, 4)


def test_counters_follow_names_through_reloads(gateway, upstream):
    app = upstream(ok)

    def routes(**paths):
        return one_route(app) | {"routes": [{"name": name, "path": path, "upstream": "app"}
                                            for name, path in paths.items()]}

    def counts():
        return {name: route["requests"] for name, route in gw.stats()["routes"].items()}

    gw = gateway(config=routes(kept="/a", gone="/b", quiet="/c"))
    gw.get("/a")
    gw.get("/b")
    gw.reload(routes(kept="/moved", new="/b"))
    gw.get("/moved")
    gw.get("/b")
    wait_until(lambda: counts() == {"kept": 2, "new": 1}, counts)
    assert gw.stats("app")["total_ms"]["count"] == 4


def test_the_last_second_moves_on_and_a_stream_is_timed_to_its_head(gateway, upstream):
    app = upstream(lambda request: (hold if request.path == "/events" else ok)(request))
    gw = gateway(app)
    call = gw.start("GET", "/events")
    events = app.next_request()
    events.start(200, {"Content-Type": "text/event-stream"})
    call.head()

    def in_last_second():
        return gw.stats("app")["last_second"]["total_ms"]["count"]
    wait_until(lambda: gw.get("/") and in_last_second() > 0)
    wait_until(lambda: in_last_second() == 0)
    events.end()

    logged = sum(entry["upstream_ms"] for entry in gw.access_log(gw.stats()["submitted"])) / 1000
    assert gw.metrics()['linkd_pool_upstream_duration_seconds_sum{pool="app"}'] < logged - 0.5
