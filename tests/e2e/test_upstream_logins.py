"""Logins that belong to a connection, as NTLM's and Negotiate's do."""

import pytest

from harness import wait_until

pytestmark = [pytest.mark.usefixtures("backend"), pytest.mark.http1_upstream]


class Windows:
    """Challenges on a connection, and then takes that connection to be the user's."""

    def __init__(self):
        self.challenged, self.users = set(), {}

    def __call__(self, request):
        token = request.headers.get("Authorization", "").partition(" ")[2]
        if token == "hello":
            self.challenged.add(request.connection)
        elif token and request.connection in self.challenged:
            self.users[request.connection] = token
        user = self.users.get(request.connection)
        request.respond(200 if user else 401, user or "")


def log_in(gw, user, scheme="NTLM"):
    client = gw.connect()
    assert client.get("/", {"Authorization": f"{scheme} hello"}).status == 401
    assert client.get("/", {"Authorization": f"{scheme} {user}"}).text == user
    return client


@pytest.mark.parametrize("scheme", ["NTLM", "negotiate"])
@pytest.mark.parametrize("pool", [None, {"threads": 3, "requests_per_thread": 1}])
def test_a_login_serves_its_own_client_and_ends_with_it(gateway, upstream, protocol, scheme, pool):
    apps = [upstream(Windows()), upstream(Windows())]
    gw = gateway(apps, pool=pool, upstream={"max_idle_connections": 0 if pool else 8})
    alice, bob = log_in(gw, "alice", scheme), log_in(gw, "bob", scheme)
    for _ in range(3):
        assert gw.get().status == 401
        assert (alice.get().text, bob.request("POST", "/", body="x").text) == ("alice", "bob")

    logins = [request.wire for app in apps for request in app.requests
              if request.headers.get("Authorization", "").endswith("hello")]
    alice.close()
    bob.close()
    wait_until(lambda: all(wire.sock.fileno() < 0 for wire in logins))


def test_a_login_over_tls_survives_a_reload(gateway, upstream, certificates):
    app = upstream(Windows(), tls=certificates.issue())
    gw = gateway(app, upstream={"ca_file": certificates.ca})
    alice = log_in(gw, "alice")
    gw.reload()
    assert alice.get().text == "alice" and gw.get().status == 401


def test_a_client_logs_in_again_once_the_server_has_closed(gateway, upstream):
    app = upstream(Windows())
    alice = log_in(gateway(app), "alice")
    app.close_connections()
    wait_until(lambda: app.open_connections == 0)
    assert alice.request("POST", "/", body="x").status == 401
