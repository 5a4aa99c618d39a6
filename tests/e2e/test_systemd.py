"""What systemd and container runtimes expect: notices, inherited sockets, and being PID 1."""

import contextlib
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from harness import Wire, hold, one_route, wait_until
from harness.programs import inheriting

REQUEST = b"GET / HTTP/1.1\r\nHost: a\r\n\r\n"


def status(gw):
    return [notice for notice in gw.notices if notice.startswith("STATUS=")][-1]


def test_notices_follow_its_life(gateway, upstream):
    app = upstream()
    gw = gateway(app)
    gw.wait_for_notice("STATUS=Serving generation 1")
    gw.reload()
    gw.wait_for_notice("STATUS=Serving generation 2")
    gw.reload(one_route(app, **{"wacth\nREADY=1": True}))
    wait_until(lambda: "generation 2; the last reload failed" in status(gw))
    gw.stop()

    gw.wait_for_notice("STOPPING=1")
    assert [notice for notice in gw.notices if notice.endswith("=1")] == [
        "READY=1", "RELOADING=1", "READY=1", "RELOADING=1", "READY=1", "STOPPING=1"]


def test_a_failed_start_is_never_ready(gateway, upstream):
    taken = upstream().address
    gw = gateway(upstream(), listen=taken, wait=False)
    gw.wait_exit(1)
    wait_until(lambda: gw.notices)
    assert taken in status(gw) and "READY=1" not in gw.notices


def test_systemd_socket_activate_starts_it_on_demand(gateway, upstream, free_port, tmp_path):
    tcp, path, own = f"127.0.0.1:{free_port()}", tmp_path / "s.sock", f"127.0.0.1:{free_port()}"
    gw = gateway(upstream(), listen=[own, f"unix:{path}", tcp], wait=False, wrapper=[
        "systemd-socket-activate", "-l", tcp, "-l", path, "-E", "NOTIFY_SOCKET"])
    gw.wait_for_stderr(r"Listening on \S+ as 4")
    assert gw.connect(address=tcp).get().text == "ok"
    assert [gw.connect(address=each).get().status for each in (f"unix:{path}", own)] == [200, 200]
    gw.stop()
    assert path.is_socket()


@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX])
def test_a_restart_refuses_no_connection(gateway, upstream, tmp_path, family):
    is_unix = family == socket.AF_UNIX
    with socket.create_server(f"{tmp_path}/s" if is_unix else ("127.0.0.1", 0),
                              family=family) as sock:
        address = f"unix:{tmp_path}/s" if is_unix else f"127.0.0.1:{sock.getsockname()[1]}"
        app = upstream(hold)
        old = gateway(app, listen=address, shutdown_timeout="10m", **inheriting(sock))
        call = old.start("GET", "/")
        held = app.next_request()

        old.signal(signal.SIGTERM)
        old.wait_for_notice("STATUS=Draining")
        during = old.raw(REQUEST)
        held.respond(200, "old")
        assert call.response().text == "old"
        call.abort()
        old.wait_exit(0)
        between = old.raw(REQUEST)

        gateway(upstream(), listen=address, **inheriting(sock))
        assert (during.response().text, between.response().text) == ("ok", "ok")


def test_an_inherited_socket_outlasts_reloads(gateway, upstream, free_port):
    app = upstream()
    with socket.create_server(("127.0.0.1", 0)) as sock:
        address = f"127.0.0.1:{sock.getsockname()[1]}"
        gw = gateway(app, listen=address, **inheriting(sock))
    gw.reload()
    assert gw.get().status == 200

    gw.reload(one_route(app, listen=f"127.0.0.1:{free_port()}"))
    gw.wait_for_stderr(f"inherited socket {address} is not in `listen`")
    waiting = gw.raw(REQUEST)
    gw.reload(one_route(app, listen=address))
    assert waiting.response().status == 200


@pytest.mark.parametrize("hosts", [[""], ["[::]"], ["0.0.0.0", "[::]"]])
def test_a_socket_for_every_address_matches_either_spelling(gateway, upstream, hosts):
    app = upstream()
    with socket.create_server(("::", 0), family=socket.AF_INET6, dualstack_ipv6=True) as sock:
        port = sock.getsockname()[1]
        gateway(app, listen=[f"{host}:{port}" for host in hosts], **inheriting(sock))
        with Wire.connect(f"127.0.0.1:{port}") as wire:
            wire.send(REQUEST)
            assert wire.response().status == 200
    assert app.requests[0].headers["X-Forwarded-For"] == "127.0.0.1"


def test_a_socket_of_the_wrong_kind_is_explained(gateway, upstream):
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        gw = gateway(upstream(), wait=False, **inheriting(sock))
    gw.wait_exit(1)
    assert "ListenStream=" in gw.stderr()


def children(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def test_as_pid_1_it_reaps_orphans_and_obeys_signals(gateway, upstream):
    unshare = ["unshare", "--map-root-user", "--pid", "--mount-proc", "--kill-child"]
    if subprocess.run([*unshare, "true"]).returncode != 0:
        pytest.skip("this system gives no PID namespace")
    entrypoint = ["sh", "-c", 'true & (sleep 600 &); exec "$@"', "sh"]
    gw = gateway(upstream(), wrapper=unshare + entrypoint)
    [pid] = children(gw.pid)
    try:
        assert f"NSpid:\t{pid}\t1\n" in Path(f"/proc/{pid}/status").read_text()
        wait_until(lambda: len(children(pid)) == 1, "the early zombie to be reaped")
        os.kill(children(pid)[0], signal.SIGKILL)
        wait_until(lambda: not children(pid), "the orphan to be reaped")

        os.kill(pid, signal.SIGHUP)
        gw.wait_for_notice("STATUS=Serving generation 2")
        assert gw.get().status == 200
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
    gw.wait_exit(0)
