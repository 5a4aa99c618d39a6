"""Behind a TCP load balancer, which names each client in a PROXY header."""

import contextlib
import ipaddress
import socket
import struct
import subprocess

import pytest

from harness import PATIENCE, one_route

GET = b"GET / HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: 10.9.9.9\r\n\r\n"


def binary(command, family, body):
    return b"\r\n\r\n\0\r\nQUIT\n" + struct.pack("!BBH", command, family, len(body)) + body


def addresses(text):
    return ipaddress.ip_address(text).packed * 2 + bytes(4)


@pytest.fixture
def behind(gateway, free_port):
    def start(app, listener=None, trusted="127.0.0.1", **settings):
        listener = {"address": f"127.0.0.1:{free_port()}", "proxy_protocol": True,
                    **(listener or {})}
        return gateway(app, listen=[listener], admin_listen=f"127.0.0.1:{free_port()}",
                       trusted_proxies=[trusted], **settings)
    return start


@contextlib.contextmanager
def haproxy(folder, server):
    """Gives its address."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (folder / "haproxy.cfg").write_text(
            "global\n maxconn 10\n nbthread 1\n"
            "defaults\n mode tcp\n timeout connect 9s\n timeout client 9s\n timeout server 9s\n"
            f"listen front\n bind fd@{listener.fileno()}\n server linkd {server}\n")
        with subprocess.Popen(["haproxy", "-db", "-f", folder / "haproxy.cfg"],
                              pass_fds=[listener.fileno()]) as process:
            try:
                yield "%s:%d" % listener.getsockname()
            finally:
                process.terminate()
                process.wait(PATIENCE)


@pytest.mark.parametrize("option", ["send-proxy", "send-proxy-v2 proxy-v2-options crc32c"])
def test_behind_haproxy(behind, upstream, certificates, tmp_path, protocol, option):
    app = upstream()
    gw = behind(app, {} if protocol == "http1" else {"tls": certificates.issue().config},
                route={"deny": ["127.0.0.8"]})
    with haproxy(tmp_path, f"{gw.address or gw.tls_address} {option} check") as address:
        def get_from(source):
            return gw.connect(protocol, address, source=source).get(
                "/", {"X-Forwarded-For": "10.9.9.9"})
        assert get_from("127.0.0.7").status == 200
        assert get_from("127.0.0.8").reason == "forbidden"
    assert app.next_request().headers["X-Forwarded-For"] == "127.0.0.7"
    assert {line["client"] for line in gw.access_log(2)} == {"127.0.0.7", "127.0.0.8"}
    assert gw.stats()["clients"]["proxy_protocol_failures"] == 0


def test_each_form_of_header_whole_or_in_pieces(behind, upstream):
    app = upstream()
    gw = behind(app)
    own = "10.9.9.9, 127.0.0.1"  # the balancer speaks for itself, and is trusted
    for header, hops in [
            (b"PROXY TCP4 192.0.2.1 192.0.2.2 65535 80\r\n", "192.0.2.1"),
            (b"PROXY TCP6 2001:db8::1 ::1 1 443\r\n", "2001:db8::1"),
            (b"PROXY UNKNOWN whatever\r\n", own),
            (binary(0x21, 0x11, addresses("192.0.2.1") + bytes(5000)), "192.0.2.1"),
            (binary(0x21, 0x21, addresses("2001:db8::1")), "2001:db8::1"),
            (binary(0x21, 0x31, bytes(216)), own),
            (binary(0x20, 0x11, addresses("192.0.2.1")), own)]:
        for cut in (0, 3, 14, len(header) - 1, len(header)):
            wire = gw.raw(header[:cut])
            gw.stats()
            wire.send(header[cut:] + GET)
            assert wire.response().status == 200
            assert app.next_request().headers["X-Forwarded-For"] == hops


def test_a_bad_header_or_an_untrusted_peer_is_closed_on(behind, upstream):
    app = upstream()
    gw = behind(app)
    bad = [b"", b"PROXY TCP4 192.0.2.1 192.0.2.2 1 65536\r\n",
           b"PROXY TCP4 192.0.2 192.0.2.2 1 2\r\n",
           b"PROXY TCP4 192.0.2.1 192.0.2.2 1 22\n", b"PROXY UNKNOWN " + b"x" * 100 + b"\r\n",
           b"PROXY \n", binary(0x11, 0x11, addresses("192.0.2.1")), binary(0x21, 0x11, bytes(11)),
           binary(0x21, 0x41, bytes(40))]
    for header in bad:
        gw.raw(header + GET).wait_closed()
    gw.raw(b"PROXY TCP4 192.0.2.1 192.0.2.2 1 2\r\n" + GET, source="127.0.0.7").wait_closed()
    assert gw.stats()["clients"]["proxy_protocol_failures"] == len(bad) + 1 and not app.requests
    gw.wait_for_stderr("closed a connection from 127.0.0.1, which sent no valid PROXY header")


def test_on_a_unix_socket(behind, upstream, tmp_path_factory):
    app = upstream()
    gw = behind(app, {"address": f"unix:{tmp_path_factory.mktemp('s')}/linkd"}, "unix")
    assert gw.raw(b"PROXY TCP4 192.0.2.1 192.0.2.2 1 2\r\n" + GET).response().status == 200
    assert app.next_request().headers["X-Forwarded-For"] == "192.0.2.1"


def test_it_needs_trusted_proxies(linkd):
    config = one_route("127.0.0.1:1", listen=[{"address": ":8001", "proxy_protocol": True}])
    assert "list the load balancer in `trusted_proxies`" in linkd("-t", config=config).stderr
