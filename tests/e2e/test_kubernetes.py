"""Servers from Kubernetes, against a scripted API server. test_fleet.py has the real one."""

import pytest

from harness import hold, one_route, wait_until
from harness.kubernetes import endpoint_slice, event, page, query

URL = "kubernetes://web.shop:http"
TERMINATING = {"ready": False, "serving": True, "terminating": True}


def figures(gw):
    return gw.stats()["upstreams"]["app"]


def wait_for_servers(gw, expected):
    def now():
        servers = figures(gw)["servers"]
        return {each["address"].rpartition(":")[0]: each["state"] for each in servers}
    wait_until(lambda: now() == expected, lambda: f"{expected} in {figures(gw)}")


def list_and_watch(api, *slices):
    """Answers a list, and gives the watch that follows."""
    listing = api.next_request()
    assert "watch" not in query(listing) and "continue" not in query(listing)
    listing.respond(200, page(*slices))
    watch = api.next_request()
    watch.start()
    return watch


@pytest.fixture
def api(upstream):
    return upstream(hold)


@pytest.fixture
def pods(upstream):
    """Two servers, at 127.0.0.2 and .3, and their port."""
    first = upstream(host="127.0.0.2")
    return first, upstream(host="127.0.0.3", port=first.port), first.port


def test_a_request_waits_for_every_page_of_the_first_list(gateway, api, pods):
    first, second, port = pods
    gw = gateway(URL, kubernetes=api.url + "/")
    call = gw.start("POST", "/", body="x")
    listing = api.next_request()
    assert listing.path == "/apis/discovery.k8s.io/v1/namespaces/shop/endpointslices"
    assert query(listing)["labelSelector"] == "kubernetes.io/service-name=web"
    listing.respond(200, page(endpoint_slice("a", port, "127.0.0.2"), more="a+b/c="))
    listing = api.next_request()
    assert query(listing)["continue"] == "a+b/c=" and not figures(gw)["servers"]
    listing.respond(200, page(
        endpoint_slice("b", port, "127.0.0.3", "127.0.0.2", ("127.0.0.4", {"ready": False})),
        endpoint_slice("empty", port), version="7"))

    assert call.response().status == 200
    wait_for_servers(gw, {"127.0.0.2": "healthy", "127.0.0.3": "healthy"})
    assert gw.access_log(1)[0]["server"] in (first.url, second.url)
    assert query(api.next_request())["resourceVersion"] == "7"


def test_events_move_requests_and_keep_the_connections_of_pods_that_stay(gateway, api, pods):
    first, second, port = pods
    gw = gateway(f"kubernetes://web.shop:{port}", kubernetes=api.url, pool={"threads": 1},
                 upstream={"max_idle_time": "1m"})
    watch = list_and_watch(api, endpoint_slice("a", port, "127.0.0.2"))
    assert gw.get().status == 200

    for byte in event("ADDED", endpoint_slice("b", port, "127.0.0.3")):
        watch.write(byte)
    wait_for_servers(gw, {"127.0.0.2": "healthy", "127.0.0.3": "healthy"})
    gw.reload()
    assert [gw.get().status for _ in range(4)] == [200] * 4
    assert (len(first.requests), first.connections, len(api.requests)) == (3, 1, 2)

    watch.write(event("MODIFIED", endpoint_slice("a", port, ("127.0.0.2", TERMINATING))))
    wait_for_servers(gw, {"127.0.0.2": "draining", "127.0.0.3": "healthy"})
    assert [gw.get().status for _ in range(4)] == [200] * 4 and len(first.requests) == 3

    watch.write(event("DELETED", endpoint_slice("b", port)))
    wait_for_servers(gw, {"127.0.0.2": "healthy"})  # as there is no other
    watch.write(event("DELETED", endpoint_slice("a", port)))
    wait_for_servers(gw, {})
    assert gw.get().reason == "upstream_unresolved" and not figures(gw)["discovery_failures"]


def test_a_watch_that_ends_goes_on_from_its_bookmark_with_the_new_token(gateway, api, tmp_path):
    token = tmp_path / "token"
    token.write_text("first\n")
    gateway(URL, kubernetes={"url": api.url, "token_file": token})
    watch = list_and_watch(api)
    assert watch.headers["Authorization"] == "Bearer first"
    assert query(watch)["allowWatchBookmarks"] == "true"

    token.write_text("\ufeffsecond \r\n")
    watch.write(event("BOOKMARK", {"metadata": {"resourceVersion": "42"}}) + '{"type": "ADD')
    watch.end()
    watch = api.next_request()
    assert query(watch)["resourceVersion"] == "42"
    assert watch.headers["Authorization"] == "Bearer second"


@pytest.mark.parametrize("where", ["event", "status", "page"])
def test_what_is_gone_is_listed_afresh_and_is_no_failure(gateway, api, where):
    gw = gateway(URL, kubernetes=api.url)
    api.next_request().respond(200, page(endpoint_slice("a", 1, "127.0.0.2"),
                                         more="x" if where == "page" else None))
    request = api.next_request()
    if where == "event":
        request.start()
        request.write(event("ERROR", {"kind": "Status", "code": 410}))
    else:
        request.respond(410)
    list_and_watch(api, endpoint_slice("b", 1, "127.0.0.3"))
    wait_for_servers(gw, {"127.0.0.3": "healthy"})
    assert figures(gw)["discovery_failures"] == 0


def test_a_watch_that_falls_silent_is_given_up(gateway, api):
    gw = gateway(URL, kubernetes=api.url, upstream={"resolve_interval": "1s"})
    watch = list_and_watch(api, endpoint_slice("a", 1, "127.0.0.2"))
    assert query(watch)["timeoutSeconds"] == "1"
    list_and_watch(api, endpoint_slice("a", 1, "127.0.0.3"))
    wait_for_servers(gw, {"127.0.0.3": "healthy"})


def test_nonsense_leaves_the_last_good_list_and_is_reported(gateway, api, pods):
    good = endpoint_slice("a", pods[2], "127.0.0.2")
    gw = gateway(URL, kubernetes=api.url, upstream={"resolve_interval": "10ms"})
    list_and_watch(api, good).close()
    answers = [(500, ""), (403, '{"message": "no\\nright"}'), (410, ""), (200, "<html>"),
               (200, "{}"), (200, page(good)[:-9]), (200, page(7)), (200, "[" * 5000),
               (200, page(endpoint_slice("a", 1, "not an address"))),
               (200, page(endpoint_slice("a", 1, "127.0.0.9\0.test"))),
               (200, page(good | {"endpoints": "some"}))]
    for status, body in answers:
        api.next_request().respond(status, body)
    wait_until(lambda: figures(gw)["discovery_failures"] == 1 + len(answers))
    assert gw.get().status == 200 and gw.stderr().count("keeping its last addresses") == 1
    assert gw.metrics()['linkd_upstream_discovery_failing{upstream="app"}'] == 1

    for line in ["nonsense\n", event("WHAT", good), event("DELETED", {})]:
        list_and_watch(api, good).write(line)
    watch = list_and_watch(api, good)
    assert gw.get().status == 200 and figures(gw)["discovery_failing"]
    watch.write(event("MODIFIED", good))
    gw.wait_for_stderr("kubernetes://web.shop:http resolves now")
    wait_until(lambda: not figures(gw)["discovery_failing"])


def test_an_annotation_may_hold_any_character(gateway, api):
    first, second = endpoint_slice("a", 9, "127.0.0.2"), endpoint_slice("a", 9, "127.0.0.3")
    first["metadata"]["annotations"] = second["metadata"]["annotations"] = {"note": "a\0b"}
    gw = gateway(URL, kubernetes=api.url)
    list_and_watch(api, first).write(event("MODIFIED", second))
    wait_for_servers(gw, {"127.0.0.3": "healthy"})


def test_a_right_to_list_but_not_to_watch_is_reported(gateway, api):
    gw = gateway(URL, kubernetes=api.url, upstream={"resolve_interval": "10ms"})
    api.next_request().respond(200, page())
    api.next_request().respond(403, '{"message": "cannot watch"}')
    api.next_request().respond(200, page(endpoint_slice("a", 1, "127.0.0.2")))
    wait_for_servers(gw, {"127.0.0.2": "healthy"})
    assert figures(gw)["discovery_error"] == "the API server answered 403: cannot watch"


def test_a_port_that_no_pod_has_is_named(gateway, api):
    gw = gateway("kubernetes://web.shop:80", kubernetes=api.url)
    list_and_watch(api, endpoint_slice("a", 8080, "127.0.0.2"))
    gw.wait_for_stderr("its pods have no such port.*targetPort")
    assert gw.get().reason == "upstream_unresolved"


def test_linkd_starts_outside_a_pod(gateway, upstream):
    gw = gateway([URL, upstream()], wrapper=["env", "-u", "KUBERNETES_SERVICE_HOST"])
    gw.wait_for_stderr("not in a pod, and kubernetes.url is not set")
    assert gw.get().status == 200


def test_a_pod_is_verified_by_its_services_name_and_hidden_from_redirects(
        gateway, api, upstream, certificates):
    app = upstream(lambda request: request.respond(302, "", {"Location": f"{app.url}/in"}),
                   tls=certificates.issue("web.shop.svc"))
    gw = gateway("kubernetes+https://web.shop:http", kubernetes=api.url,
                 upstream={"ca_file": certificates.ca})
    list_and_watch(api, endpoint_slice("a", app.port, "127.0.0.1"))
    assert gw.get("/", {"Host": "shop.test"}).headers["Location"] == "http://shop.test/in"


@pytest.mark.parametrize("url, complaint", [
    ("kubernetes://web:80", "is not kubernetes://SERVICE.NAMESPACE:PORT"),
    ("kubernetes://web.shop", "is not kubernetes://SERVICE.NAMESPACE:PORT"),
    ("kubernetes://web.shop.svc:80", "is not kubernetes://SERVICE.NAMESPACE:PORT"),
    ("kubernetes://web.shop:0", "from 1 to 65535"), ("kubernetes://web.shop:a&b", "neither"),
    ("kubernetes://web.shop:80/x", "has a path"), ("kubernetes+ftp://a.b:1", "unsupported scheme"),
    ("consul://web:80", "Consul gives the ports"), ("consul://", "is not consul://SERVICE"),
    ("consul://a&b", "is not consul://SERVICE"), ("srv://a.test:1", "records give the ports"),
    ("srv://", "has no host")])
def test_a_wrong_source_is_refused(linkd, url, complaint):
    done = linkd("-t", config=one_route(url))
    assert done.returncode != 0 and complaint in done.stderr
