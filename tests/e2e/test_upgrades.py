"""Upgrades other than WebSocket, and a server that asks for one."""

import pytest

from harness import hold


@pytest.mark.parametrize("framing", [b"Content-Length: 2\r\n\r\n{}",
                                     b"Transfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n\r\n"])
def test_a_post_with_a_body_becomes_a_tunnel(gateway, upstream, framing):
    app = upstream(hold)
    wire = gateway(app).raw(b"POST /exec HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\n"
                            b"Upgrade: h2c, tcp\r\n" + framing + b"early")
    request = app.next_request()
    assert (request.headers["Upgrade"], request.body) == ("tcp", b"{}")

    request.start(101, {"Connection": "Upgrade", "Upgrade": "tcp"})
    assert wire.final_head().headers["Upgrade"] == "tcp"
    assert request.wire.read_exactly(5) == b"early"
    wire.half_close()
    assert request.wire.read_to_end() == b""
    request.wire.send(b"output")
    assert wire.read_exactly(6) == b"output"


def test_a_426_keeps_its_upgrade_where_the_protocol_has_one(gateway, upstream, protocol):
    app = upstream(lambda request: request.respond(
        426, headers={"Connection": "Upgrade", "Upgrade": "websocket"}))
    response = gateway(app).get()
    assert response.status == 426
    if protocol == "http2":
        assert "Upgrade" not in response.headers
    else:
        assert response.headers["Upgrade"] == "websocket"
        assert response.headers["Connection"] == "Upgrade"
