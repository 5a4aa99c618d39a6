"""HUP and `watch`: what changes, what survives, and that a failure changes nothing."""

import re
import socket
import ssl
from pathlib import Path

import pytest

from harness import SANITIZED, hold, one_route, wait_until
from harness.gateway import config_text
from harness.load import load


def says(text):
    return lambda request: request.respond(200, text)


def generation(gw):
    return gw.stats()["reload"]["generation"]


def is_refused(gw, address):
    try:
        gw.raw(address=address).close()
    except (ConnectionRefusedError, FileNotFoundError):
        return True
    return False


def test_connections_and_counters_survive(gateway, upstream, protocol):
    app = upstream()
    gw = gateway(app, pool={"threads": 1}, upstream={"max_idle_time": "1m"})
    client = gw.connect()
    assert client.get().status == 200

    gw.reload(one_route(app, pool={"threads": 1, "queue": 7}, upstream={"max_idle_time": "1m"},
                        route={"response_headers": {"set": {"X-New": "yes"}}}))
    assert client.get().headers["X-New"] == "yes"
    assert app.connections == 1
    gw.wait_for_stats(completed=2)
    gw.wait_for_stderr(r"pools\.app\.queue: auto -> 7")
    assert generation(gw) == 2


def test_a_request_keeps_the_settings_that_it_began_with(gateway, upstream):
    old, new = upstream(hold), upstream(says("new"))
    gw = gateway(old)
    call = gw.start("GET", "/")
    held = old.next_request()

    gw.reload({"upstreams": {"other": {"servers": new.url}},
               "routes": [{"path": "/*", "upstream": "other"}]})
    assert gw.get().text == "new"
    held.respond(200, "old")
    assert call.response().text == "old"


def test_a_stream_outlives_all_that_was_configured_for_it(gateway, upstream, protocol):
    app = upstream(hold)
    gw = gateway(app, route={"name": "events", "response_headers": {"set": {"X-Old": "1"}}})
    call, request = gw.start("GET", "/"), app.next_request()

    gw.reload({"routes": [{"path": "/*", "respond": {"body": "new"}}]})
    request.start(200, {"Content-Type": "text/event-stream"})
    assert call.head().headers["X-Old"] == "1"
    gw.reload()
    request.write(b"still here")
    request.end()
    assert call.response().body == b"still here"
    entry, = gw.access_log(1)
    assert (entry["route"], entry["pool"], entry["server"]) == ("events", "app", app.url)


@pytest.mark.skipif(SANITIZED, reason="a sanitizer holds on to freed memory")
def test_streams_do_not_keep_their_configurations(gateway, upstream):
    app = upstream(hold)
    config = one_route(app)
    config["routes"] += [{"path": f"/{number}", "respond": {"body": f"{number}" + "x" * 900_000}}
                         for number in range(4)]
    gw = gateway(config=config)
    before, streams = gw.memory_mib("VmRSS"), []
    for _ in range(16):
        streams.append(gw.start("GET", "/"))
        app.next_request().start(200, {"Content-Type": "text/event-stream"})
        streams[-1].head()
        gw.reload()
    wait_until(lambda: gw.memory_mib("VmRSS") < before + 16 * 3.6 / 2, "the memory to return")


def test_a_failure_changes_nothing(gateway, upstream, free_port, certificates):
    app, other = upstream(), upstream(says("other"))
    gw = gateway(app, pool={"threads": 2})
    spare = f"127.0.0.1:{free_port()}"
    bad_tls = {"cert": certificates.issue().cert, "key": "absent.key"}
    faults = [
        ({"routes": [{"path": "/*", "upstraem": "app"}]}, r"linkd\.conf:\d+:.*upstraem"),
        ({"loops": 255}, "loops.*needs an upgrade or a restart"),
        ({"listen": [spare, {"address": gw.address, "tls": bad_tls}]}, "absent.key"),
        ({"listen": [spare, upstream().address]}, "cannot listen on 127.0.0.1"),
        ({"listen": [spare, gw.address], "access_log": "no/log"}, "no/log"),
    ]
    for count, (fault, cause) in enumerate(faults, 1):
        gw.reload(one_route(other, pool={"threads": 3}, log_level="error") | fault)
        gw.wait_for_stderr(f"nothing has changed: .*{cause}")
        stats = gw.stats()
        assert (stats["reload"]["generation"], stats["reload"]["failed"]) == (1, count)
        assert re.search(cause, stats["reload"]["last_error"])
        assert (gw.get().text, stats["threads"], is_refused(gw, spare)) == ("ok", 2, True)

    gw.config_path.unlink()
    gw.reload()
    assert "linkd.conf" in gw.stats()["reload"]["last_error"]
    gw.reload(one_route(other))
    assert (gw.get().text, gw.stats()["reload"]["last_error"]) == ("other", None)


def test_listeners_come_and_go(gateway, upstream, free_port, tmp_path):
    app = upstream()
    gw = gateway(app, loops=2)
    first, added = gw.address, [f"127.0.0.1:{free_port()}", f"unix:{tmp_path}/new.sock"]
    client = gw.connect()
    assert client.get().status == 200

    gw.reload(one_route(app, listen=added, loops=2))
    assert [gw.connect(address=address).get().status for address in added] == [200, 200]
    assert is_refused(gw, first)
    assert client.get().status == 200

    gw.reload(one_route(app, listen=first, loops=2))
    assert [is_refused(gw, address) for address in (first, *added)] == [False, True, True]
    assert not (tmp_path / "new.sock").exists()


def test_a_listener_moves_between_overlapping_addresses(gateway, upstream, linkd):
    app = upstream()
    gw = gateway(app)
    narrow, wide, beside = gw.address, f"0.0.0.0:{gw.port}", f"127.0.0.2:{gw.port}"
    with load(gw.get):
        for address in (wide, narrow) * 2:
            gw.reload(one_route(app, listen=address))
            assert (gw.get().status, is_refused(gw, beside)) == (200, address == narrow)
            assert linkd(config=one_route(app, listen=narrow)).returncode == 1

    gw.reload(one_route(app, listen=wide, access_log="no/log"))
    assert (gw.get().status, is_refused(gw, beside), generation(gw)) == (200, True, 5)


def test_certificates_are_replaced(gateway, upstream, certificates, free_port, tmp_path):
    cert, key, address = tmp_path / "cert.pem", tmp_path / "key.pem", f"127.0.0.1:{free_port()}"

    def install(name):
        issued = certificates.issue("localhost", name)
        cert.write_bytes(Path(issued.cert).read_bytes())
        key.write_bytes(Path(issued.key).read_bytes())
        return ssl.PEM_cert_to_DER_cert(cert.read_text())

    first = install("first.test")
    gw = gateway(upstream(), protocol="tls",
                 listen={"address": address, "tls": {"cert": cert, "key": key}})
    client = gw.connect()
    assert client.wire.sock.getpeercert(True) == first

    second = install("second.test")
    gw.reload()
    assert gw.connect().wire.sock.getpeercert(True) == second
    assert client.get().status == 200
    assert [each["file"] for each in client.get("/stats").json()["certificates"]] == [str(cert)]


def test_the_admin_listener_comes_and_goes(gateway, upstream, free_port):
    app, admin = upstream(), f"127.0.0.1:{free_port()}"
    gw = gateway(app)
    gw.reload(one_route(app, admin_listen=admin))
    assert gw.get("/stats").text == "ok"
    assert gw.connect(address=admin).get("/stats").json()["submitted"] == 1

    gw.reload(one_route(app))
    assert is_refused(gw, admin) and generation(gw) == 3


def test_logs_and_limits_follow(gateway, upstream):
    app = upstream()
    gw = gateway(app, access_log="off")
    gw.get("/unlogged")
    gw.reload(one_route(app, access_log="access.log", log_level="error",
                        limits={"header_fields": 20}))
    assert gw.get("/crowded", {f"X-{n}": "1" for n in range(30)}).status == 431
    assert [entry["status"] for entry in gw.access_log(1, "access.log")] == [431]

    gw.reload()
    gw.reload(one_route(app))
    gw.wait_for_stderr("generation 4")
    assert "log_level: info -> error" in gw.stderr() and "generation 3" not in gw.stderr()


def reload_under_load(gateway, upstream, free_port, times):
    """Returns by how many MiB the resident memory grew after the first fifth."""
    apps, extra = [upstream(), upstream()], f"127.0.0.1:{free_port()}"
    gw = gateway(apps[0], protocol="http2", loops=2, access_log="off")

    def config(n):
        name = f"app{n % 3}"
        return {"listen": gw.listen + [extra] * (n % 2), "loops": 2,
                "access_log": ["off", "/dev/null"][n % 2], "watch": n % 4 == 1,
                "upstreams": {name: {"servers": apps[n % 2].url, "max_idle_time": "1s"}},
                "pools": {f"pool{n % 7 // 3}": {"threads": 1 + n % 4, "queue": 100 + n}},
                "routes": [{"path": "/*", "upstream": name, "pool": f"pool{n % 7 // 3}"}]}

    gw.reload(config(0))
    quiet = gw.descriptors()
    clients = [gw.connect(protocol) for protocol in ("http1", "tls", "http2")]
    with load(*(client.get for client in clients), lambda: gw.admin("/stats")) as statuses:
        for n in range(1, times + 1):
            answered = len(statuses)
            gw.reload(config(n))
            wait_until(lambda: len(statuses) > answered, "an answer")
            if n == times // 5:
                early = gw.memory_mib("VmRSS")
    grown = gw.memory_mib("VmRSS") - early

    for client in clients:
        client.close()
    gw.reload(config(0))
    assert gw.stats()["reload"]["failed"] == 0 and generation(gw) >= times + 3
    wait_until(lambda: gw.descriptors() <= quiet, lambda: f"{gw.descriptors()} to fall to {quiet}")
    return grown


def test_reloads_under_load_lose_nothing(gateway, upstream, free_port):
    reload_under_load(gateway, upstream, free_port, 40)


@pytest.mark.extended
def test_a_thousand_reloads_under_load_leak_nothing(gateway, upstream, free_port):
    grown = reload_under_load(gateway, upstream, free_port, 1000)
    assert SANITIZED or grown < 16  # a sanitizer finds leaks itself, and hoards memory


@pytest.mark.extended
def test_memory_returns_after_a_burst(gateway, upstream):
    if SANITIZED:
        pytest.skip("a sanitizer has its own allocator")
    gw = gateway(upstream(), limits={"head_timeout": "1m", "body_timeout": "1m"})
    before = gw.memory_mib("VmRSS")
    crowd, survivors = [], []
    for n in range(1000):
        crowd.append(gw.raw(b"PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 60001\r\n\r\n"
                            + bytes(60000)))
        if n % 50 == 49:  # these pin the top of the heap, so that free() alone returns nothing
            survivors.append(socket.create_connection(("127.0.0.1", gw.port)))
    wait_until(lambda: gw.memory_mib("VmRSS") > before + 50)

    for wire in crowd:
        wire.reset()
    wait_until(lambda: gw.memory_mib("VmRSS") < before + 5,
               lambda: f"{gw.memory_mib('VmRSS')} MiB to fall towards {before}")
    for sock in survivors:
        sock.close()


def watched(app, gw, queue):
    return config_text(one_route(app, listen=gw.address, watch=True, pool={"queue": queue}))


def test_watch_follows_a_rename_and_a_configmap(gateway, upstream):
    app = upstream()
    gw = gateway(app, watch=True)
    gw.write_config(watched(app, gw, 1))
    gw.wait_for_stats("app", max_queue=1)

    for queue in (2, 3):
        version = gw.folder / f"..version-{queue}"
        version.mkdir()
        (version / "linkd.conf").write_text(watched(app, gw, queue))
        (gw.folder / "..data_tmp").symlink_to(version.name)
        (gw.folder / "..data_tmp").replace(gw.folder / "..data")
        if not gw.config_path.is_symlink():
            (gw.folder / "link").symlink_to("..data/linkd.conf")
            (gw.folder / "link").replace(gw.config_path)
        gw.wait_for_stats("app", max_queue=queue)
    wait_until(lambda: generation(gw) == 4)


@pytest.mark.parametrize("anew", [False, True], ids=["truncated", "deleted first"])
def test_watch_waits_for_the_writer_to_finish(gateway, upstream, anew):
    app = upstream()
    gw = gateway(app, watch=True)
    if anew:
        gw.config_path.unlink()
    with open(gw.config_path, "w") as file:
        print(watched(app, gw, 1), file=file, flush=True)  # valid as it stands
        gw.wait_for_stderr("once its writer closes it")
        assert generation(gw) == 1
        print("shutdown_timeout: 7s", file=file)
    gw.wait_for_stderr("shutdown_timeout: 5s -> 7s")
    wait_until(lambda: generation(gw) == 2)


def test_watch_outlives_a_bad_file_and_can_turn_itself_off(gateway, upstream):
    app = upstream()
    gw = gateway(app)
    gw.reload(watched(app, gw, 1))
    gw.write_config("routes: [")
    gw.wait_for_stderr("nothing has changed")

    gw.write_config(one_route(app))
    gw.wait_for_stderr("watch: true -> false")
    wait_until(lambda: generation(gw) == 3)
    assert gw.stats()["reload"]["failed"] == 1
    assert not any("inotify" in str(fd.resolve()) for fd in Path(f"/proc/{gw.pid}/fd").iterdir())
