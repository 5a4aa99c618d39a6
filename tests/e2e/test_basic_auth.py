"""Basic authentication, against files that the real htpasswd writes."""

import base64
import hashlib
import re
import subprocess

import pytest
from harness import echo, one_route, wait_until


def entry(name, password, *flags):
    return subprocess.run(["htpasswd", "-nb", *flags, name, password], check=True,
                          capture_output=True, text=True).stdout.strip()


def login(name, password):
    return {"Authorization": "Basic " + base64.b64encode(f"{name}:{password}".encode()).decode()}


@pytest.fixture
def users(tmp_path):
    path = tmp_path / "htpasswd"
    path.write_text(f"{entry('alice', 'secret')}\n{entry('bob', 'other')}\n")
    return path


def test_every_format_works(gateway, upstream, users):
    formats = [[], ["-B"], ["-2"], ["-5", "-r", "1000"], ["-s"], ["-d"]]
    passwords = ["p", "sixteen letters!", "é:x " + "long" * 40]
    accounts = {f"zoë{i}{j}": (password, flags)
                for i, flags in enumerate(formats) for j, password in enumerate(passwords)}
    lines = [entry(name, password, *flags) for name, (password, flags) in accounts.items()]
    salted = base64.b64encode(hashlib.sha1(b"pwsalt").digest() + b"salt").decode()
    users.write_text("\r\n".join([*lines, "# nginx's", f"ssha:{{SSHA}}{salted}:a comment",
                                  "plain:{PLAIN}pw", "locked:!" + entry("x", "pw")[2:]]))
    gw = gateway(upstream(), route={"auth": {"basic": users}})

    for name, (password, _) in {**accounts, "ssha": ("pw", 0), "plain": ("pw", 0)}.items():
        assert gw.get("/", login(name, password)).status == 200, name
        assert gw.get("/", login(name, "x" + password)).status == 401, name
    assert gw.get("/", login("locked", "pw")).status == 401


@pytest.mark.parametrize("hashes", [("!", "{PLAIN}pw"), ("{PLAIN}pw", "*")])
def test_a_user_cannot_be_both_locked_out_and_let_in(linkd, users, hashes):
    users.write_text("".join(f"alice:{each}\n" for each in hashes))
    result = linkd("-t", config=one_route("http://127.0.0.1:1", route={"auth": {"basic": users}}))
    assert result.returncode != 0 and "alice is on line 1 too" in result.stderr


def test_a_login_becomes_an_identity_and_its_body_follows(gateway, upstream, users, protocol):
    app = upstream(echo)
    gw = gateway(app, route={"auth": {"basic": users}})
    body = bytes(300_000)
    for _ in "hashed", "remembered":
        assert gw.request("PUT", "/", login("alice", "secret"), body).body == body
        request = app.next_request()
        assert request.headers["X-Authenticated-User"] == "alice"
        assert request.headers.all("Authorization") == []
    assert gw.stats("(passwords)")["submitted"] == 1


def test_a_body_waits_for_its_login(gateway, upstream, users, protocol):
    users.write_text("".join(f"user{n}:{{PLAIN}}pw\n" for n in range(4)))
    gw = gateway(upstream(echo), route={"auth": {"basic": users}, "max_body": "100KiB"})
    for name, size, status in ("user0", 5, 200), ("user1", 90_000, 200), ("user2", 110_000, 413):
        call = gw.start("PUT", "/", login(name, "pw"), stream=True)
        call.send(b"x" * size)
        call.finish()
        response = call.response()
        assert response.status == status and (status == 413 or response.body == b"x" * size)

    expecting = {"Expect": "100-continue", "Content-Length": 2}
    refused = gw.start("PUT", "/", {**login("user3", "no"), **expecting}, stream=True).head()
    assert (refused.status, refused.interim) == (401, [])


def test_the_upstream_may_see_the_password(gateway, upstream, users):
    app = upstream()
    gw = gateway(app, route={"auth": {"basic": {"file": users, "pass_credentials": True}}})
    gw.get("/", login("bob", "other"))
    assert app.next_request().headers["Authorization"] == login("bob", "other")["Authorization"]


def test_anything_but_one_good_login_is_refused(gateway, upstream, users):
    app = upstream()
    gw = gateway(app, route={"auth": {"basic": {"file": users, "realm": "Staff"}}})
    good = login("alice", "secret")
    assert gw.get("/", good).status == 200
    malformed = ["Basic", "Basic !!!!", "Basic YWxpY2U=", "Basic =", "Bearer x",
                 "Basic " + "A" * 2000, "Basic A===", "Basic AAAAA=AA"]
    for headers in [{}, login("alice", ""), login("alice", "secret\0x"), login("bob", "secret"),
                    login("Alice", "secret"), login("carol", "secret"), login("carol", "other"),
                    [*good.items()] * 2, *({"Authorization": text} for text in malformed)]:
        refused = gw.get("/", headers)
        assert (refused.status, refused.reason) == (401, "unauthorized")
        assert refused.headers["WWW-Authenticate"] == 'Basic realm="Staff", charset="UTF-8"'
    assert len(app.requests) == 1


def test_an_unknown_user_is_hashed_like_any_other(gateway, upstream, users):
    gw = gateway(upstream(), route={"auth": {"basic": users}})
    assert gw.get("/", login("nobody", "secret")).status == 401
    gw.wait_for_stats("(passwords)", completed=1)


def test_a_reload_forgets_only_the_passwords_that_changed(gateway, upstream, users):
    gw = gateway(upstream(), route={"auth": {"basic": users}})
    logins = [login("alice", "secret"), login("bob", "other")]
    assert [gw.get("/", each).status for each in logins] == [200, 200]
    users.write_text(users.read_text().splitlines()[0] + "\n" + entry("bob", "new"))
    gw.reload()
    assert [gw.get("/", each).status for each in logins] == [200, 401]
    assert gw.stats("(passwords)")["submitted"] == 3


def test_wrong_passwords_hold_up_nobody_who_is_logged_in(gateway, upstream, users):
    users.write_text(f"{entry('alice', 'secret')}\nslow:$2y$12${'.' * 53}\n")
    gw = gateway(upstream(), route={"auth": {"basic": users}}, loops=1, shutdown_timeout="0s")
    assert gw.get("/", login("alice", "secret")).status == 200
    guesses = [gw.start("GET", "/", login("slow", guess)) for guess in range(100)]
    wait_until(lambda: gw.stats("(passwords)")["submitted"] == 101)

    assert gw.get("/", login("alice", "secret")).status == 200
    assert gw.stats("(passwords)")["completed"] < 101
    for guess in guesses:
        guess.abort()


def test_a_limit_counts_guesses_by_client_and_users_by_name(gateway, users):
    def route(path, by):
        return {"path": path, "respond": {}, "auth": {"basic": users},
                "rate_limit": {"rate": "2/h", "by": by}}
    gw = gateway(config={"routes": [route("/client", "client"), route("/tenant", "tenant")]})
    assert [gw.get("/client", login("bob", n)).status for n in range(3)] == [401, 401, 429]
    logins = [login("bob", "wrong"), *[login("bob", "other")] * 3, login("alice", "secret")]
    assert [gw.get("/tenant", each).status for each in logins] == [401, 200, 200, 429, 200]


@pytest.mark.parametrize("line, message", [
    ("carol:hunter2", "carol has a hash of an unknown kind, or a plain password"),
    ("carol:$argon2id$v=19$hunter2", "carol has a hash of an unknown kind"),
    ("carol:$2y$05$hunter2", "carol has a bcrypt hash that is damaged"),
    ("carol:{SSHA}" + "A" * 29 + "===", "carol has a salted SHA-1 hash that is damaged"),
    ("bob:{PLAIN}hunter2", "bob is on line 2 too"),
    ("hunter2", "expected NAME:HASH"),
])
def test_a_hash_that_cannot_be_checked_is_named(linkd, users, line, message):
    users.write_text(users.read_text() + line)
    route = {"path": "/", "respond": {}, "auth": {"basic": users}}
    result = linkd("-t", config={"routes": [route]})
    assert f"htpasswd:3: {message}" in result.stderr and "hunter2" not in result.stderr


def test_a_check_counts_the_threads_that_a_route_brings(linkd, users):
    def threads(**route):
        config = one_route("127.0.0.1:1", route={"buffer_request": "64KiB", **route}, loops=6)
        result = linkd("-t", config=config)
        return int(re.search(r"threads +(\d+) =", result.stdout + result.stderr)[1])
    plain = threads()
    assert threads(auth={"basic": users}) == plain + 3
    assert threads(auth={"jwt": "http://127.0.0.1:1/keys"}) == plain
    assert threads(buffer_request="auto") == plain + 4
