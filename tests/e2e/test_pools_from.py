"""Pools that are sized from a configuration centre."""

import contextlib
import http.client
import json
import shutil
import subprocess

import pytest

from harness import hold, one_route, raw, wait_until


def serving(document, status=200):
    return lambda request: request.respond(status, document)


def threads(count):
    return f"pools:\n  app: {{threads: {count}}}\n"


def polling(app, url, pool=None, **settings):
    return one_route(app, pool={"threads": 1, **(pool or {})},
                     pools_from={"url": url, "interval": "100ms", **settings})


def two_more_polls(centre):
    centre.wait_for(len(centre.requests) + 2)


def test_the_document_overrides_the_file_key_by_key(gateway, upstream):
    centre = upstream(serving(threads(3)))
    path = "/nacos/v1/cs/configs?dataId=linkd&group=DEFAULT_GROUP"
    gw = gateway(config=polling(upstream(), centre.url + path, {"queue": 9},
                                headers={"X-Token": "secret"}))
    gw.wait_for_stats("app", threads=3, max_queue=9)
    assert (centre.requests[0].target, centre.requests[0].headers["X-Token"]) == (path, "secret")
    gw.wait_for_stderr(r"pools\.app\.threads: 1 -> 3")

    centre.handler = serving("pools:\n  app: {queue: 5}\n")
    gw.wait_for_stats("app", threads=1, max_queue=5)
    assert gw.get().status == 200


@pytest.mark.parametrize("answer", [
    {"code": 0, "message": "success", "data": {"content": "pools:\n  app: {queue: 7}", "md5": ""}},
    {"code": 0, "message": "success", "data": "pools:\n  app: {queue: 7}"},
    {"pools": {"app": {"queue": 7}}},
], ids=["Nacos v3", "Nacos v2", "the document as JSON"])
def test_an_answer_in_json(gateway, upstream, answer):
    gw = gateway(config=polling(upstream(), upstream(serving(json.dumps(answer))).url))
    gw.wait_for_stats("app", max_queue=7)


def test_a_document_that_changes_nothing_causes_no_reload(gateway, upstream):
    centre = upstream(serving(threads(2)))
    gw = gateway(config=polling(upstream(), centre.url))
    gw.wait_for_stats(threads=2)
    two_more_polls(centre)
    centre.handler = serving("# the same, in other words\n" + threads(2))
    two_more_polls(centre)
    assert gw.stats()["reload"]["generation"] == 2


FAULTS = {
    "missing": (serving(threads(4), 404), "404"),
    "empty": (serving(""), "empty"),
    "an error in JSON": (serving('{"code": 20004, "data": "config data not exist"}'), "20004"),
    "blank": (serving("\n# nothing\n"), "."),
    "oversized": (serving(threads(4) + "#" * (2 << 20)), "large|over|exceed|more than"),
    "cut short": (raw(b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n" + threads(4).encode()), "."),
    "a web page": (serving("<html>Please sign in</html>"), "."),
    "out of range": (serving("pools:\n  app: {threads: 4, queue: 999999}\n"), "queue"),
    "not only pools": (serving(threads(4) + "access_log: off\n"), "access_log"),
    "an unknown pool": (serving("pools:\n  ap: {threads: 4}\n"), r"\bap\b"),
}


@pytest.mark.parametrize("fault", [*FAULTS, "down"])
def test_the_last_good_values_stay(gateway, upstream, fault):
    centre = upstream(serving(threads(2)))
    gw = gateway(config=polling(upstream(), f"{centre.url}/?token=secret"))
    gw.wait_for_stats(threads=2)

    centre.handler, cause = FAULTS.get(fault, (centre.handler, "."))
    if fault == "down":
        centre.stop()
    gw.wait_for_stderr(f"pools_from failed.*: .*({cause})")
    wait_until(lambda: gw.stats()["pools_from"]["last_error"])
    assert (gw.stats()["threads"], gw.get().status) == (2, 200)
    assert "secret" not in gw.stderr() + gw.admin("/stats").text


def test_trouble_is_logged_once_and_so_is_its_end(gateway, upstream):
    centre = upstream(serving("", 500))
    gw = gateway(config=polling(upstream(), centre.url))
    centre.wait_for(3)
    centre.handler = serving(threads(2))
    gw.wait_for_stderr("pools_from works again")
    assert gw.stderr().count("pools_from failed") == 1
    wait_until(lambda: gw.stats()["pools_from"]["last_error"] is None)


def test_a_slow_source_holds_up_no_start_reload_or_stop(gateway, upstream):
    centre = upstream(hold)
    gw = gateway(config=polling(upstream(), centre.url))
    centre.next_request()
    assert gw.get().status == 200
    gw.reload()
    centre.next_request()
    gw.stop()


def test_the_document_survives_a_reload_of_the_file(gateway, upstream):
    app, centre = upstream(), upstream(serving(threads(3)))
    gw = gateway(config=polling(app, centre.url))
    gw.wait_for_stats(threads=3)
    centre.stop()

    gw.reload(polling(app, centre.url, {"queue": 9}))
    gw.wait_for_stats("app", threads=3, max_queue=9)

    gw.reload(polling(app, centre.url, {"max_threads": 2}))
    assert "pools_from" in gw.stats()["reload"]["last_error"]

    gw.reload(one_route(app, pool={"threads": 1}))
    gw.wait_for_stats(threads=1)
    assert not gw.stats().get("pools_from")


def test_a_watched_file_that_clashes_waits_for_the_document(gateway, upstream):
    app, centre = upstream(), upstream(serving(threads(3)))
    gw = gateway(config=polling(app, centre.url), watch=True)
    gw.wait_for_stats(threads=3)
    gw.write_config(polling(app, centre.url, {"max_threads": 2, "queue": 9}) | {"watch": True})
    gw.wait_for_stderr("does not fit the document")

    centre.handler = serving(threads(2))
    gw.wait_for_stats("app", threads=2, max_queue=9)


def test_a_document_does_not_bring_in_edits_to_the_file(gateway, upstream):
    centre = upstream(serving(threads(2)))
    gw = gateway(config=polling(upstream(), centre.url))
    gw.write_config("half an edit: [")
    centre.handler = serving(threads(3))
    gw.wait_for_stats(threads=3)


@pytest.fixture
def consul(free_port, tmp_path):
    """Gives an agent's URL, a function that stores a value, and its process."""
    if not shutil.which("consul"):
        pytest.skip("consul is not on PATH")
    port = free_port()

    def put(key, value):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection, \
                contextlib.suppress(ConnectionError):
            connection.request("PUT", f"/v1/kv/{key}", value)
            return connection.getresponse().status == 200

    ports = (f"ports {{ http = {port}, server = {free_port()}, serf_lan = {free_port()}, "
             "serf_wan = -1, dns = -1, grpc = -1 }")
    with open(tmp_path / "consul.log", "w") as log, subprocess.Popen(
            ["consul", "agent", "-dev", "-bind=127.0.0.1", "-client=127.0.0.1", "-hcl", ports,
             "-hcl", "disable_update_check = true"], stdout=log, stderr=log) as agent:
        try:
            wait_until(lambda: put("ready", "yes"), "Consul")
            yield f"http://127.0.0.1:{port}", put, agent
        finally:
            agent.kill()


@pytest.mark.extended
def test_consul_resizes_a_fleet(gateway, upstream, consul):
    url, put, agent = consul
    fleet = [gateway(config=polling(upstream(), f"{url}/v1/kv/linkd/pools?raw")) for _ in range(2)]
    for gw in fleet:
        gw.wait_for_stderr("answered 404")

    for count in (4, 2):
        assert put("linkd/pools", threads(count))
        for gw in fleet:
            gw.wait_for_stats(threads=count)

    assert put("linkd/pools", threads("plenty"))
    for gw in fleet:
        gw.wait_for_stderr("plenty")
    agent.kill()
    for gw in fleet:
        gw.wait_for_stderr("(?s)plenty.*\n.*pools_from failed")
        assert (gw.stats()["threads"], gw.get().status) == (2, 200)
