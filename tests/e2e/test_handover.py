"""USR2: a new process takes over the sockets, and the old one finishes its work."""

import ctypes
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from harness import LINKD, ROOT, echo, hold, one_route, wait_until
from harness.programs import inheriting, preload, run
from harness.upgrades import Orphan

OFFER = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13",
         "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA=="}
SWITCH = b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n"


class Binary:
    """A path to start linkd from, at which a test can then put something else."""

    def __init__(self, folder):
        self.path, self.gate = folder / "linkd", folder / "gate"
        self.path.symlink_to(LINKD)

    def replace(self, script):
        self.path.unlink()
        self.path.write_text(f"#!/bin/bash\n{script}\n")
        self.path.chmod(0o755)

    def hold(self):
        """The next one starts only at release()."""
        os.mkfifo(self.gate)
        self.replace(f'read < {self.gate}; exec {LINKD} "$@"')

    def release(self):
        self.gate.write_text("\n")


@pytest.fixture
def binary(tmp_path):
    return Binary(tmp_path)


def exit_code(process):
    wait_until(lambda: process.poll() is not None, "the old process to exit")
    return process.returncode


def failure(gw):
    gw.signal(signal.SIGUSR2)
    wait_until(lambda: any("the last upgrade failed" in notice for notice in gw.notices))
    assert gw.metrics()["linkd_upgrades_failed_total"] == 1
    assert not any("MAINPID" in notice for notice in gw.notices)
    return gw.stats()["upgrade"]["last_error"]


def test_the_new_serves_while_the_old_finishes(gateway, upstream, upgrade, protocol):
    before = upstream(hold)
    gw = gateway(before, shutdown_timeout="0s", pid_file="linkd.pid", access_log="log", loops=1)
    client = gw.connect()
    call = client.start("POST", "/old", body="x")
    held = before.next_request()

    gw.write_config(one_route(upstream(), pid_file="linkd.pid", access_log="log", loops=2))
    old = upgrade(gw)
    assert gw.get("/new").text == "ok" and "loop-2" in gw.thread_names()
    held.respond(200, "late")
    assert call.response().text == "late"
    client.close()

    assert exit_code(old) == 0 and "STOPPING=1" not in gw.notices
    assert {entry["path"] for entry in gw.access_log(2, "log")} == {"/old", "/new"}
    assert (gw.folder / "linkd.pid").read_text() == f"{gw.pid}\n"
    gw.stop()
    assert not (gw.folder / "linkd.pid").exists()


def test_an_idle_connection_is_served_and_still_ready(gateway, upstream, upgrade):
    gw = gateway(upstream())
    client = gw.connect()
    assert client.get().status == 200
    upgrade(gw)
    response = client.get("/readyz")
    assert (response.status, response.headers["Connection"]) == (200, "close")


def test_an_upload_in_the_spool_survives(gateway, upstream, upgrade):
    gw = gateway(app := upstream())
    call = gw.start("PUT", "/", stream=True)
    call.send(bytes(300_000))
    wait_until(lambda: gw.stats()["memory"]["spool_bytes"])
    upgrade(gw)
    call.send(b"end")
    call.finish()
    assert call.response().status == 200 and app.requests[0].body == bytes(300_000) + b"end"


def test_every_kind_of_socket_is_handed_on(gateway, upstream, upgrade, tmp_path, free_port):
    app, kept, dropped = upstream(), f"unix:{tmp_path}/kept", f"unix:{tmp_path}/dropped"
    admin, added = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    with socket.create_server(("127.0.0.1", 0)) as sock:
        managed = f"127.0.0.1:{sock.getsockname()[1]}"
        gw = gateway(app, listen=[managed, kept, dropped], admin_listen=admin, **inheriting(sock))
        gw.write_config(one_route(app, listen=[managed, kept, added], admin_listen=admin))
        for _ in range(2):
            assert exit_code(upgrade(gw)) == 0
        for address in (managed, kept, added):
            with gw.connect(address=address) as client:
                assert client.get().text == "ok"
        assert gw.stats()["completed"] == 3 and not (tmp_path / "dropped").exists()

        gw.stop()
        assert not (tmp_path / "kept").exists()
        socket.create_connection(sock.getsockname(), 5).close()


def test_the_watchdog_is_kept(gateway, upstream, upgrade):
    gw = gateway(upstream(), env={"WATCHDOG_USEC": "100000"},
                 wrapper=["sh", "-c", 'WATCHDOG_PID=$$ exec "$@"', "sh"])
    assert exit_code(upgrade(gw)) == 0
    gw.reload()  # so that all that the old one said has been read
    gw.wait_for_notice("WATCHDOG=1", len(gw.notices))


@pytest.mark.parametrize("by_term", [False, True])
def test_the_old_one_gives_up_in_time(gateway, upstream, upgrade, by_term):
    app = upstream(hold)
    gw = gateway(app, **{"shutdown_timeout" if by_term else "upgrade_timeout": "50ms"})
    call = gw.start("GET", "/")
    app.next_request()
    old = upgrade(gw)
    if by_term:
        old.send_signal(signal.SIGTERM)
    assert call.response().reason == "draining" and exit_code(old) == 0
    assert gw.get("/readyz").status == 200


@pytest.mark.parametrize("settings, cause", [
    ({"wacth": True}, 'unknown key "wacth"'), ({"access_log": "/none/log"}, "/none/log"),
    ({"pid_file": "/dev/null"}, "not a regular file")])
def test_a_refused_file_changes_nothing(gateway, upstream, tmp_path, settings, cause):
    config = one_route(upstream(), pid_file="linkd.pid")
    gw = gateway(config=config)
    gw.listen.append(f"unix:{tmp_path}/s")
    gw.reload(config)
    gw.write_config(config | settings)
    assert cause in failure(gw)
    assert gw.get().text == gw.connect(address=f"unix:{tmp_path}/s").get().text == "ok"
    assert (gw.folder / "linkd.pid").read_text() == f"{gw.pid}\n"


@pytest.mark.parametrize("script, cause", [("kill -KILL $$", "ended before it was ready"),
                                           (None, "No such file")])
def test_a_broken_binary_changes_nothing(gateway, upstream, upgrade, binary, script, cause):
    gw = gateway(upstream(), program=binary.path)
    binary.replace(script) if script else binary.path.unlink()
    assert cause in failure(gw) and gw.get().text == "ok"

    binary.path.unlink(missing_ok=True)
    binary.path.symlink_to(LINKD)
    assert exit_code(upgrade(gw)) == 0


def with_source(kind, source, app):
    """A configuration, what its source answers when it is well, and a request's headers."""
    if kind == "consul":
        instance = {"Service": {"Address": "127.0.0.1", "Port": app.port}}
        return one_route("consul://app", consul=source.url), json.dumps([instance]), {}
    key = rsa.generate_private_key(65537, 2048)
    token = jwt.encode({"sub": "alice", "exp": 2**32}, key, "RS256")
    return (one_route(app, {"auth": {"jwt": {"jwks": source.url}}}),
            f'{{"keys": [{jwt.algorithms.RSAAlgorithm.to_jwk(key.public_key())}]}}',
            {"Authorization": f"Bearer {token}"})


@pytest.mark.parametrize("kind", ["consul", "jwks"])
def test_the_old_one_serves_until_the_new_has_its_servers_and_keys(gateway, upstream, upgrade,
                                                                   kind):
    def answer(request):
        request.respond(200, listing, {"X-Consul-Index": 1})

    def first_queries_only(handler):
        return lambda request: (hold if "index=1" in request.target else handler)(request)

    def is_served():
        return gw.get("/", headers).status == 200

    source = upstream(first_queries_only(answer))
    config, listing, headers = with_source(kind, source, upstream())
    gw = gateway(config=config)
    assert is_served()

    source.handler = first_queries_only(lambda request: request.respond(500))
    assert "no servers or no keys" in failure(gw) and is_served()

    def meanwhile():
        wait_until(lambda: held)
        assert is_served() and not any("MAINPID" in notice for notice in gw.notices)
        answer(held[0])

    held = []
    source.handler = first_queries_only(lambda request: (held.append(request), hold(request)))
    upgrade(gw, meanwhile)
    assert is_served()


@pytest.mark.parametrize("kind", ["consul", "jwks"])
@pytest.mark.parametrize("handler", [hold, lambda request: request.respond(500)],
                         ids=["silent", "failing"])
def test_a_source_that_gave_the_old_one_nothing_bars_no_upgrade(gateway, upstream, upgrade, kind,
                                                                handler):
    gw = gateway(config=with_source(kind, upstream(handler), upstream())[0])
    assert exit_code(upgrade(gw)) == 0


@pytest.mark.parametrize("kind", ["consul", "jwks"])
def test_a_source_that_only_the_new_file_names_bars_no_upgrade(gateway, upstream, upgrade, kind):
    gw = gateway(app := upstream())
    gw.write_config(with_source(kind, upstream(lambda request: request.respond(500)), app)[0])
    assert exit_code(upgrade(gw)) == 0


@pytest.mark.parametrize("kind", ["consul", "jwks"])
def test_one_source_that_gave_nothing_excuses_no_other(gateway, upstream, upgrade, kind):
    def fail(request):
        request.respond(500)

    source = upstream(lambda request: hold(request) if "index=1" in request.target
                      else request.respond(200, listing, {"X-Consul-Index": 1}))
    config, listing, headers = with_source(kind, source, upstream())
    keyless = {"path": "/old", "upstream": "app", "auth": {"jwt": {"jwks": upstream(fail).url}}}
    gw = gateway(config=config | {"routes": [*config["routes"], keyless]})
    assert gw.get("/", headers).status == 200

    source.handler = fail
    gw.write_config(config)
    assert "no servers or no keys" in failure(gw) and gw.get("/", headers).status == 200


def test_signals_meanwhile_are_passed_on(gateway, upstream, upgrade, binary):
    gw = gateway(upstream(), program=binary.path)
    binary.hold()

    def meanwhile():
        gw.wait_for_notice("STATUS=Upgrading")
        gw.signal(signal.SIGHUP)
        gw.signal(signal.SIGUSR2)
        gw.wait_for_stderr("already doing so")
        assert gw.get().text == "ok"
        binary.release()

    upgrade(gw, meanwhile)
    wait_until(lambda: gw.stats()["reload"]["succeeded"] == 1)


def test_a_stop_meanwhile_leaves_no_process(gateway, upstream, upgrade, binary):
    gw = gateway(upstream(), program=binary.path)
    binary.hold()
    gw.signal(signal.SIGUSR2)
    successor = Orphan(int(gw.wait_for_stderr(r"as process (\d+)")[1]))
    gw.stop()
    assert exit_code(successor) == -signal.SIGKILL


def test_a_stop_just_before_the_new_one_is_ready_loses_no_request(gateway, upstream, upgrade,
                                                                  binary, tmp_path):
    gw = gateway(upstream(), program=binary.path, pid_file="linkd.pid")
    variables = " ".join(f"{name}={value}" for name, value in preload("snag", tmp_path).items())
    binary.replace(f'touch send; {variables} exec {LINKD} "$@"')
    gw.signal(signal.SIGUSR2)
    successor = Orphan(int(gw.wait_for_stderr(r"as process (\d+)")[1]))
    wait_until((gw.folder / "snagged").exists, "the new process to be about to say ready")
    gw.signal(signal.SIGSTOP)
    os.waitid(os.P_PID, gw.pid, os.WSTOPPED)
    calls = [gw.start("GET", "/", {"Connection": "close"}) for _ in range(20)]

    gw.signal(signal.SIGTERM)
    gw.signal(signal.SIGCONT)
    assert exit_code(successor) == -signal.SIGKILL
    assert [call.response().text for call in calls] == ["ok"] * len(calls)
    gw.wait_exit()
    assert not (gw.folder / "linkd.pid").exists()


def ready_while_the_old_is_paused(gw, binary, script):
    """Gives a successor that says that it is ready, and then runs `script`."""
    os.mkfifo(binary.gate)
    binary.replace(f"read < {binary.gate}; printf ready >&${{LINKD_UPGRADE%%,*}}\n{script}")
    gw.signal(signal.SIGUSR2)
    successor = Orphan(int(gw.wait_for_stderr(r"as process (\d+)")[1]))
    gw.signal(signal.SIGSTOP)
    os.waitid(os.P_PID, gw.pid, os.WSTOPPED)
    binary.release()
    return successor


@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1])
def test_a_signal_as_the_new_one_is_ready_is_passed_on(gateway, upstream, upgrade, binary, sent):
    gw = gateway(upstream(), program=binary.path)
    successor = ready_while_the_old_is_paused(
        gw, binary,
        f"touch ready; exec {sys.executable} -c 'import signal as s; exit(s.sigwait([{sent:d}]))'")
    wait_until((gw.folder / "ready").exists)
    # To the control thread, which then wakes to both the message and the signal.
    ctypes.CDLL(None).tgkill(gw.pid, gw.pid, sent)
    gw.signal(signal.SIGCONT)
    gw.wait_exit()
    assert exit_code(successor) == sent


@pytest.mark.parametrize("new_is_first", [True, False])
def test_a_stop_sent_to_both_lets_the_new_one_drain(gateway, upstream, upgrade, binary,
                                                    new_is_first):
    """As from systemd or a terminal, which signal every process of the service."""
    gw = gateway(app := upstream(hold), program=binary.path)
    successor = ready_while_the_old_is_paused(gw, binary, f'exec {LINKD} "$@"')
    call, held = gw.start("GET", "/", {"Connection": "close"}), app.next_request()

    if new_is_first:
        successor.send_signal(signal.SIGTERM)
    ctypes.CDLL(None).tgkill(gw.pid, gw.pid, signal.SIGTERM)
    gw.signal(signal.SIGCONT)
    gw.wait_exit()
    wait_until(lambda: "STATUS=Draining" in gw.notices or successor.poll() is not None)
    if not new_is_first:
        successor.send_signal(signal.SIGTERM)
    held.respond(200, "late")
    assert exit_code(successor) == 0 and call.response().text == "late"
    assert gw.notices.count("STOPPING=1") == 1


def test_as_pid_1_it_says_so_and_carries_on(gateway, upstream):
    unshare = ["unshare", "--map-root-user", "--pid", "--mount-proc", "--kill-child"]
    if subprocess.run([*unshare, "true"]).returncode != 0:
        pytest.skip("this system gives no PID namespace")
    gw = gateway(upstream(), wrapper=unshare)
    pid = int(Path(f"/proc/{gw.pid}/task/{gw.pid}/children").read_text())
    try:
        os.kill(pid, signal.SIGUSR2)
        gw.wait_for_stderr("carries on: linkd is PID 1")
        assert gw.get().text == "ok"
    finally:
        os.kill(pid, signal.SIGTERM)
    gw.wait_exit(0)


def test_a_unit_that_cannot_be_notified_is_not_left(gateway, upstream):
    gw = gateway(upstream(), wait=False, wrapper=[
        "sh", "-c", 'unset NOTIFY_SOCKET; SYSTEMD_EXEC_PID=$$ exec "$@"', "sh"])
    gw.wait_for_stderr("is ready")
    gw.signal(signal.SIGUSR2)
    gw.wait_for_stderr("carries on: .*Type=notify")


def test_a_reload_moves_the_pid_file_or_changes_nothing(gateway, upstream):
    gw = gateway(app := upstream(), pid_file="a.pid")
    gw.reload(one_route(app, pid_file="none/b.pid"))
    assert "pid_file: cannot write" in gw.stats()["reload"]["last_error"]
    assert [path.name for path in gw.folder.glob("*.pid*")] == ["a.pid"]
    gw.reload(one_route(app, pid_file="b.pid"))
    assert [path.name for path in gw.folder.glob("*.pid*")] == ["b.pid"]


@pytest.mark.parametrize("knows_usr2", [True, False])
def test_the_package_upgrades_or_else_restarts(gateway, upstream, tmp_path, knows_usr2):
    asked = tmp_path / "asked"
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as too_old:
        pid = gateway(upstream()).pid if knows_usr2 else too_old.pid
        for name in ("systemctl", "deb-systemd-invoke"):
            (tmp_path / name).write_text(
                f'#!/bin/sh\nif [ "$1" != show ]; then echo "$@" >> {asked};'
                f" elif [ -e {asked} ]; then echo 1; else echo {pid}; fi\n")
            (tmp_path / name).chmod(0o755)
        script = (ROOT / "debian/linkd.postinst").read_text().replace("/run/systemd/system", "/")
        run("sh", "-c", script, "postinst", "configure", "0.1.0",
            env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert asked.read_text() == ("kill --kill-who=main --signal=USR2 linkd.service\n" if knows_usr2
                                 else "restart linkd.service\n")


def keep_posting(gw, protocol, done, counts):
    """Like any client, it connects again only when it is told to."""
    while not done.is_set():
        with gw.connect(protocol) as client:
            is_open = True
            while is_open and not done.is_set():
                response = client.request("POST", "/", body="a body")
                assert response.status == 200 and response.whole
                counts[protocol] += 1
                is_open = not (response.headers.all("Connection") == ["close"]
                               or getattr(client, "goaway", None))


@pytest.mark.parametrize("rounds", [3, pytest.param(20, marks=pytest.mark.extended)])
def test_upgrades_in_a_row_under_load(gateway, upstream, upgrade, rounds):
    chat, counts = upstream(hold), dict.fromkeys(["http1", "tls", "http2"], 0)
    gw = gateway(protocol="http2", config={
        "upstreams": {"app": {"servers": upstream(echo).url}, "chat": {"servers": chat.url},
                      "curl": {"servers": upstream().url, "client": "libcurl"}},
        "routes": [{"path": "/*", "upstream": "app"}, {"path": "/chat", "upstream": "chat"},
                   {"path": "/curl", "upstream": "curl"}], "access_log": "off"})
    gw.reload()
    at_first, done, tunnels, retired = gw.descriptors(), threading.Event(), [], []
    with ThreadPoolExecutor() as pool:
        posters = [pool.submit(keep_posting, gw, protocol, done, counts) for protocol in counts]
        try:
            for _ in range(rounds):
                call = gw.connect("http1").start("GET", "/chat", OFFER)
                request = chat.next_request()
                request.send(SWITCH)
                assert call.head().status == 101 and gw.get("/curl").status == 200
                tunnels.append((call.wire, request.wire))
                retired.append(upgrade(gw))
                marks = dict(counts)
                wait_until(lambda: all(counts[each] > marks[each] + 2 for each in counts)
                           or any(poster.done() for poster in posters))
        finally:
            done.set()
    for poster in posters:
        poster.result()

    for (client, server), process in zip(tunnels, retired):
        assert process.poll() is None
        server.send(b"\x81\x02hi")
        server.close()
        assert client.read_to_end() == b"\x81\x02hi"
        client.close()
    assert [exit_code(process) for process in retired] == [0] * rounds
    assert exit_code(upgrade(gw)) == 0
    wait_until(lambda: gw.descriptors() <= at_first, lambda: f"{at_first}, not {gw.descriptors()}")
    print(counts)
