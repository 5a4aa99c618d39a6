"""What the access log says, and that no state of its output holds up a request."""

import json
import os
import re
import resource
import signal

from harness import ROOT, echo, hold, one_route, wait_until

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


def paths(entries):
    return [entry["path"] for entry in entries]


def test_a_line_joins_the_client_and_the_upstream(gateway, upstream, protocol):
    app = upstream(hold)
    gw = gateway(app, route={"name": "shop"})
    call = gw.start("POST", "/cart?key=secret", {
        "traceparent": f"00-{TRACE}-00f067aa0ba902b7-01", "User-Agent": "test/1",
        "Host": "shop.test", "Cookie": "id=secret", "Authorization": "Bearer secret"}, "12345")
    seen = app.next_request()
    seen.respond(201, "created")
    request_id = call.response().headers["X-Request-Id"]

    [entry] = gw.access_log(1)
    assert seen.headers["X-Request-Id"] == request_id and TRACE in seen.headers["traceparent"]
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", entry.pop("time"))
    assert 0 < entry.pop("queue_ms") + entry.pop("upstream_ms") <= entry.pop("total_ms")
    assert entry == {
        "request_id": request_id, "client": "127.0.0.1", "method": "POST", "host": "shop.test",
        "protocol": "HTTP/2" if protocol == "http2" else "HTTP/1.1", "path": "/cart",
        "status": 201, "reason": None, "route": "shop", "pool": "app", "server": app.url,
        "retries": 0, "cache": None, "fallback": False, "auth_ms": None, "bytes_in": 5,
        "bytes_out": 7,
        "tenant": "127.0.0.1", "identity": None, "trace_id": TRACE, "user_agent": "test/1"}


def test_the_manual_lists_the_fields_in_order(gateway, upstream):
    gw = gateway(upstream())
    gw.get("/")
    manual = (ROOT / "docs/logs.md").read_text()
    example = json.loads(re.search(r"```json\n(.*)", manual)[1])
    first_column = " ".join(re.findall(r"^\| (`.*?) \|", manual, re.M))
    assert list(gw.access_log(1)[0]) == re.findall(r"\w+", first_column) == list(example)


def test_each_failure_shows_where_its_time_went(gateway, upstream):
    app = upstream(hold)
    gw = gateway(app, pool={"max_in_flight": 1, "queue": 1, "adaptive": False})
    running = gw.start("GET", "/running")
    app.next_request()
    gw.get("/late", {"X-Request-Timeout-Ms": "50"})
    gw.wait_for_stats(queue=0)
    queued = gw.start("GET", "/queued")
    gw.wait_for_stats(queue=1)
    gw.get("/refused")
    queued.abort()
    gw.wait_for_stats(queue=0)
    running.abort()

    entries = {entry["path"]: entry for entry in gw.access_log(4)}
    assert {path: (entry["status"], entry["reason"], entry["upstream_ms"] is not None)
            for path, entry in entries.items()} == {
        "/late": (504, "deadline_in_queue", False), "/refused": (503, "queue_full", False),
        "/queued": (499, "client_closed", False), "/running": (499, "client_closed", True)}
    assert entries["/late"]["total_ms"] >= 50 and entries["/running"]["upstream_ms"] >= 50
    assert entries["/refused"]["queue_ms"] == 0 < entries["/late"]["queue_ms"]


def test_a_fallback_keeps_its_reason(gateway, free_port):
    gw = gateway(f"http://127.0.0.1:{free_port()}", route={"fallback": {"status": 200}})
    gw.get("/")
    [entry] = gw.access_log(1)
    assert (entry["status"], entry["reason"], entry["fallback"]) == (200, "upstream_refused", True)
    assert gw.stats()["routes"]["/*"]["fallbacks"] == 1


def test_bad_requests_give_valid_lines_and_no_secret(gateway, upstream):
    gw = gateway(upstream(echo))
    requests = [
        b'GET /"\\\xff\xc3\xa9?secret HTTP/1.1\r\nHost: a\r\nUser-Agent: \xfe"\t.\r\n\r\n',
        b"GET http://user:secret@a/ HTTP/1.1\r\nHost: a\r\n\r\n",
        b"GET /#secret HTTP/1.1\r\nHost: a\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: user:secret@a\r\n\r\n",
        b"GET /?secret HTTP/1.1\r\nAuthorization: secret\r\nBroken\r\n\r\n",
        b"GET /" + b"\xff" * 7000 + b" HTTP/1.1\r\nHost: a\r\n\r\n",
        b"\x00\x01secret\r\n\r\n"]
    statuses = [gw.raw(request).response().status for request in requests]

    entries = gw.access_log(len(requests))
    assert sorted(entry["status"] for entry in entries) == sorted(statuses)
    assert "secret" not in json.dumps(entries)
    assert (entries[0]["path"], entries[0]["user_agent"]) == ('/"\\ÿé', 'þ"\t.')


def test_exit_writes_the_last_lines(gateway, upstream):
    gw = gateway(upstream())
    gw.get("/last")
    gw.stop()
    assert paths(gw.access_log()) == ["/last"]


def test_usr1_moves_to_a_new_file_and_loses_nothing(gateway, upstream):
    gw = gateway(upstream(), access_log="access.log")
    log = gw.folder / "access.log"
    gw.get("/before")
    gw.access_log(1, "access.log")
    log.rename(gw.folder / "old.log")

    log.mkdir()
    gw.signal(signal.SIGUSR1)
    gw.wait_for_stderr(r"error: access_log: cannot open .*access\.log.*still writing")
    gw.get("/meanwhile")
    gw.access_log(2, "old.log")

    log.rmdir()
    gw.signal(signal.SIGUSR1)
    wait_until(log.exists)
    gw.reload()  # which waits for the control thread
    gw.get("/after")
    assert paths(gw.access_log(1, "access.log")) == ["/after"]
    assert paths(gw.access_log(2, "old.log")) == ["/before", "/meanwhile"]


def test_a_reload_turns_the_log_on_moves_it_and_turns_it_off(gateway, upstream):
    app = upstream()
    gw = gateway(app, access_log="off")
    client = gw.connect()
    for step, target in enumerate(["off", "a.log", "missing/b.log", "stdout", "off"]):
        gw.reload(one_route(app, access_log=target))
        client.get(f"/{step}")
        wait_until(lambda: gw.stats()["routes"].get("/*", {}).get("requests") == step + 1)
    gw.stop()
    assert "missing/b.log" in gw.stderr()
    assert (paths(gw.access_log(path="a.log")), paths(gw.access_log())) == (["/1", "/2"], ["/3"])


def test_an_unread_pipe_costs_lines_and_nothing_else(gateway):
    reader, writer = os.pipe()
    gw = gateway(config={"upstreams": {"app": {"servers": ["http://127.0.0.1:1"]}},
                         "routes": [{"path": "/*", "respond": {"status": 200}}]}, stdout=writer)
    os.close(writer)
    client = gw.connect()
    assert {client.get("/" + "x" * 2000).status for _ in range(2000)} == {200}
    assert gw.metrics()["linkd_access_log_dropped_total"] > 0
    gw.wait_for_stderr(r"warning: access log: lost \d+ lines: its output is blocked")
    gw.stop()

    with open(reader) as pipe:
        assert {json.loads(line)["status"] for line in pipe} == {200}


def test_a_full_disk_loses_whole_lines_until_there_is_room(gateway, upstream):
    gw = gateway(upstream(), access_log="access.log")
    _, most = resource.prlimit(gw.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(gw.pid, resource.RLIMIT_FSIZE, (3000, most))
    assert {gw.get("/").status for _ in range(20)} == {200}
    gw.wait_for_stderr("access log: lost .* File too large")

    def counts():
        log = gw.stats()["log"]
        return log["access_written"] + log["access_dropped"] == 20 and log
    written = wait_until(counts)["access_written"]
    resource.prlimit(gw.pid, resource.RLIMIT_FSIZE, (most, most))
    gw.get("/again")
    assert paths(gw.access_log(written + 1, "access.log")) == ["/"] * written + ["/again"]
