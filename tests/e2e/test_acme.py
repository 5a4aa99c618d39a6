"""`tls: auto` against a scripted authority. test_acme_pebble.py has a real one."""

import base64
import email.utils
import hashlib
import json
import signal
import ssl
import time

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec

from harness import ROOT, Closed, Http1Client, Wire, one_route, wait_until

HOST = "shop.example.test"
CHALLENGES = "/.well-known/acme-challenge/"


def base64url(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class Authority:
    """It knows every account, and answers each order with `refusal`, or never if that is None."""

    def __init__(self, upstream, certificates, storage):
        self.orders, self.advice = [], {}
        self.pages = {}  # the status and body of other paths
        self.refusal = (403, {"type": "urn:ietf:params:acme:error:rateLimited"}, {})
        self.server = upstream(self.serve, tls=certificates.issue())
        self.url = f"https://127.0.0.1:{self.server.port}"
        self.settings = {"directory": self.url + "/dir", "ca_file": certificates.ca,
                         "storage": storage}
        digest = base64url(hashlib.sha256(self.settings["directory"].encode()).digest()[:6])
        self.folder = storage / f"127.0.0.1-{digest}"

    def serve(self, request):
        status, body, headers = 200, {}, {"Location": self.url + "/account"}
        if request.path == "/dir":
            body = {name: f"{self.url}/{name}"
                    for name in ("newNonce", "newAccount", "newOrder", "renewalInfo")}
        elif request.path.startswith("/renewalInfo/"):
            body = self.advice.get(request.path.rpartition("/")[2], {})
        elif request.path == "/newOrder":
            payload = json.loads(request.body)["payload"]
            self.orders.append(json.loads(base64.urlsafe_b64decode(payload + "==")))
            if not self.refusal:
                request.wait_closed()
                return
            status, body, headers = self.refusal
        elif request.path in self.pages:
            status, body = self.pages[request.path]
        request.respond(status, json.dumps(body), {"Replay-Nonce": "nonce", **headers})

    def store(self, certificate, host=HOST):
        """As if linkd had got it earlier. Returns its name under RFC 9773."""
        folder = self.folder / "hosts" / host
        folder.mkdir(parents=True)
        (folder / "certificate.pem").write_text(
            certificate.key.read_text() + certificate.cert.read_text())
        leaf = x509.load_pem_x509_certificate(certificate.cert.read_bytes())
        issuer = leaf.extensions.get_extension_for_class(x509.AuthorityKeyIdentifier).value
        serial = leaf.serial_number.to_bytes(leaf.serial_number.bit_length() // 8 + 1, "big")
        return f"{base64url(issuer.key_identifier)}.{base64url(serial)}"


@pytest.fixture
def authority(upstream, certificates, tmp_path):
    return Authority(upstream, certificates, tmp_path / "state")


@pytest.fixture
def config(upstream, authority, free_port):
    listen = [f"127.0.0.1:{free_port()}", {"address": f"127.0.0.1:{free_port()}", "tls": "auto"}]
    return one_route(upstream(), route={"host": HOST}, listen=listen, acme=authority.settings)


def figures(gw):
    return gw.stats()["acme"][0]


def name_served(gw, asked):
    context = gw.certificates.client_context()
    context.check_hostname = False
    with Wire.connect(gw.tls_address, context, asked) as wire:
        return wire.sock.getpeercert()["subjectAltName"][0][1]


def test_stored_certificates_and_files_share_a_listener(gateway, config, authority, certificates):
    authority.store(certificates.issue(HOST))
    config["listen"][1]["tls"] = ["auto", certificates.issue("*.files.test").config]
    config["routes"][0]["host"] = [HOST, "a.files.test", "*.files.test", "localhost", "127.0.0.1"]
    gw = gateway(config=config)
    assert [name_served(gw, name) for name in (HOST.upper(), "a.files.test", "other.test", None)] \
        == [HOST] + ["*.files.test"] * 3
    [only] = gw.stats()["acme"]
    assert 10 <= (only["expires_at"] - only["next_order_at"]) / 86400 <= 11
    assert "localhost gets no certificate" in gw.stderr() and not authority.orders


def test_the_documented_public_site_works(gateway, config, authority, certificates):
    site = yaml.safe_load((ROOT / "docs/tls.md").read_text().split("```yaml")[1].split("```")[0])
    site["listen"][0]["address"] = config["listen"][0]
    site["listen"][1] |= config["listen"][1]
    site["acme"] |= authority.settings
    authority.store(certificates.issue("example.com"), "example.com")
    gw = gateway(config=site | {"upstreams": config["upstreams"]})
    host = {"Host": "example.com"}
    assert gw.get("/a?b", host).headers["Location"] == "https://example.com/a?b"
    response = gw.connect("http2", server_name="example.com").get("/a", host)
    assert response.text == "ok" and "Strict-Transport-Security" in response.headers


def test_only_the_routes_hosts_are_ordered(gateway, config, authority):
    config["listen"][0] = {"address": config["listen"][0], "name": "plain"}
    config["routes"].append({"path": "/*", "host": "*.plain.test", "listener": "plain",
                             "upstream": "app"})
    gw = gateway(config=config)
    with pytest.raises(ssl.SSLError):
        name_served(gw, "stranger.test")
    config["routes"][0]["host"] = "new.example.test"
    wait_until(lambda: authority.orders)
    gw.reload(config)
    wait_until(lambda: figures(gw)["failing"] and figures(gw)["host"] == "new.example.test")
    assert {each["identifiers"][0]["value"] for each in authority.orders} == \
        {HOST, "new.example.test"}


@pytest.mark.parametrize("as_date", [False, True])
def test_a_rate_limit_outlasts_a_restart(gateway, config, authority, as_date):
    until = time.time() + 7200
    authority.refusal = (429, {"type": "urn:ietf:params:acme:error:rateLimited", "detail": "a\né"},
                         {"Retry-After": email.utils.formatdate(until, usegmt=True) if as_date
                          else "7200"})
    for _ in range(2):
        gw = gateway(config=config)
        assert "rateLimited" in wait_until(lambda: figures(gw)["last_error"])
        assert figures(gw)["next_order_at"] >= until - 2
        gw.stop()
    assert len(authority.orders) == 1 and "ordering" not in gw.stderr()

    gw = gateway(config=config)
    (authority.folder / "hosts" / HOST / "state.json").unlink()
    wait_until(lambda: len(authority.orders) == 2)


def test_a_crash_backs_off_as_a_failure_does(gateway, config, authority, upstream, certificates):
    silent = upstream(lambda request: request.wait_closed(), tls=certificates.issue())
    config["acme"]["directory"] = f"https://127.0.0.1:{silent.port}/dir"
    waits = []
    for _ in range(5):
        gw = gateway(config=config)
        gw.wait_for_stderr("ordering a certificate")
        gw.signal(signal.SIGKILL)
        gw.wait_exit(-signal.SIGKILL)
        [path] = config["acme"]["storage"].rglob("state.json")
        record = json.loads(path.read_text())
        waits.append(record["retry_at"] - path.stat().st_mtime)
        path.write_text(json.dumps(record | {"retry_at": 0}))
    assert waits == sorted(waits) and sum(waits) > 3600  # so at most five in an hour


def test_an_interrupted_order_goes_on_at_once_but_not_for_ever(gateway, config, authority, upgrade):
    authority.refusal = None
    gw = gateway(config=config)
    wait_until(lambda: len(authority.orders) == 1)
    upgrade(gw)
    wait_until(lambda: len(authority.orders) == 2)
    config["acme"]["email"] = "a@" + HOST
    gw.reload(config)
    wait_until(lambda: len(authority.orders) == 3)
    gw.stop()
    gw = gateway(config=config)
    wait_until(lambda: len(authority.orders) == 4)
    gw.stop()
    assert figures(gateway(config=config))["next_order_at"] > time.time() + 600


@pytest.mark.parametrize("refusal", [400, 409])
def test_a_resumed_order_awaits_a_validation_that_was_under_way(gateway, config, authority, upgrade,
                                                                refusal):
    def asked(path):
        return sum(request.path == path for request in authority.server.requests)

    order = {"status": "pending", "authorizations": [authority.url + "/authorization"],
             "finalize": authority.url + "/finalize"}
    challenge = {"type": "tls-alpn-01", "status": "pending", "token": "abc",
                 "url": authority.url + "/challenge"}
    authority.refusal = (201, order, {"Location": authority.url + "/order"})
    authority.pages = {"/order": (200, order), "/challenge": (200, challenge),
                       "/authorization": (200, {"status": "pending", "challenges": [challenge]})}
    gw = gateway(config=config)
    wait_until(lambda: asked("/challenge") == 1)
    authority.pages["/challenge"] = (refusal, {"type": "urn:ietf:params:acme:error:malformed"})
    upgrade(gw)
    wait_until(lambda: asked("/challenge") == 2)
    order["status"] = "ready"
    authority.pages["/authorization"] = (200, {"status": "valid"})
    wait_until(lambda: asked("/finalize"))
    assert len(authority.orders) == 1


def test_the_authority_can_ask_for_an_early_renewal(gateway, config, authority, certificates):
    name = authority.store(certificates.issue(HOST))
    authority.advice[name] = {"suggestedWindow": {"start": "2020-01-01T00:00:00Z",
                                                  "end": "2020-01-02T01:00:00.5+01:00"}}
    gw = gateway(config=config)
    gw.wait_for_stderr("keeping the old certificate")
    assert authority.orders[0]["replaces"] == name and name_served(gw, HOST) == HOST


def test_a_damaged_certificate_is_ordered_again(gateway, config, authority, certificates):
    authority.store(certificates.issue("other.example.test"))
    gw = gateway(config=config)
    wait_until(lambda: authority.orders)
    assert f"is not for {HOST}" in gw.stderr()


@pytest.mark.parametrize("record", [
    '{"retry_at": 1e300}', '{"retry_at": 4102444800, "attempts": 1}', '{"attempts": -1}', "[", ""])
def test_a_damaged_record_holds_up_no_order(gateway, config, authority, record):
    folder = authority.folder / "hosts" / HOST
    folder.mkdir(parents=True)
    (folder / "state.json").write_text(record)
    gw = gateway(config=config)
    assert "rateLimited" in wait_until(lambda: figures(gw)["last_error"])


@pytest.mark.parametrize("outages, kept", [(0, "no URL"), (20, None)])
def test_an_order_that_never_answers_is_given_up(gateway, config, authority, outages, kept):
    path = authority.folder / "hosts" / HOST / "state.json"
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps({"order": "no URL", "outages": outages}))
    gw = gateway(config=config)
    wait_until(lambda: figures(gw)["failing"])
    assert json.loads(path.read_text())["order"] == kept


@pytest.mark.parametrize("member, value", [
    ("d", ""), ("d", "A" * 43), ("d", "Q" * 43), ("d", "A" * 41 + "==="),
    ("x", ""), ("y", "A" * 43)])
def test_a_damaged_account_key_is_named(gateway, config, authority, member, value):
    numbers = ec.generate_private_key(ec.SECP256R1()).private_numbers()
    parts = {"d": numbers.private_value, "x": numbers.public_numbers.x,
             "y": numbers.public_numbers.y}
    key = {name: base64url(number.to_bytes(32, "big")) for name, number in parts.items()}
    authority.folder.mkdir(parents=True)
    (authority.folder / "account.jwk").write_text(
        json.dumps(key | {"kty": "EC", "crv": "P-256", member: value}))
    gw = gateway(config=config, wait=False)
    gw.wait_exit(1)
    assert "account.jwk holds no private P-256 key" in gw.stderr()


def test_only_a_problem_and_its_first_part_are_told(gateway, config, authority):
    problem = {"detail": "inner", "subproblems": [{"detail": "innermost"}]}
    authority.refusal = (400, {"detail": "outer", "subproblems": [problem]}, {})
    gw = gateway(config=config)
    assert wait_until(lambda: figures(gw)["last_error"]).endswith("outer; inner")


def test_a_replicas_challenge_is_answered_and_opens_nothing_else(gateway, config, authority,
                                                                 certificates):
    config["listen"][1]["client_ca"] = certificates.ca
    config["routes"][0]["deny"] = "0.0.0.0/0"
    authority.store(certificates.issue(HOST))
    gw = gateway(config=config)
    (authority.folder / "challenges" / HOST).write_text("token.print")
    wait_until(lambda: gw.get(CHALLENGES + "token", {"Host": HOST}).text == "token.print")
    assert gw.get(CHALLENGES + "other", {"Host": HOST}).status == 403

    for version in (ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3):
        context = certificates.client_context("acme-tls/1")
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.maximum_version = version
        with Http1Client(Wire.connect(gw.tls_address, context, HOST), HOST) as client:
            proof = client.wire.sock.getpeercert(binary_form=True)
            assert hashlib.sha256(b"token.print").digest() in proof
            with pytest.raises(Closed):
                client.get("/healthz")

    (authority.folder / "challenges" / HOST).unlink()
    wait_until(lambda: gw.get(CHALLENGES + "token", {"Host": HOST}).status == 403)


def test_a_folder_that_cannot_be_written_fails_the_start(gateway, config, authority, tmp_path):
    (tmp_path / "file").touch()
    config["acme"]["storage"] = tmp_path / "file/state"
    gw = gateway(config=config, wait=False)
    gw.wait_exit(1)
    assert "acme.storage: cannot write" in gw.stderr() and not authority.server.requests


def test_an_order_makes_an_emptied_folder_whole_again(gateway, config, authority):
    authority.refusal[2]["Retry-After"] = "7200"
    gw = gateway(config=config)
    wait_until(lambda: figures(gw)["last_error"])
    storage, key = config["acme"]["storage"], authority.folder / "account.jwk"
    before = json.loads(key.read_text())
    storage.rename(storage.with_name("gone"))
    wait_until(lambda: len(authority.orders) == 2)
    assert f"are kept in {storage}\n" in gw.stderr()
    assert json.loads(key.read_text()) == before and (storage / "version").read_text() == "1\n"


def test_nothing_is_ordered_once_a_newer_replica_has_the_folder(gateway, config, authority):
    authority.refusal[2]["Retry-After"] = "7200"
    gw = gateway(config=config)
    wait_until(lambda: figures(gw)["last_error"])
    (config["acme"]["storage"] / "version").write_text("2\n")
    (authority.folder / "hosts" / HOST / "state.json").unlink()
    gw.wait_for_stderr("a newer linkd")
    assert len(authority.orders) == 1


def test_a_newer_folder_is_refused_and_left_alone(linkd, config):
    storage = config["acme"]["storage"]
    assert linkd("-t", config=config).returncode == 0 and not storage.exists()
    storage.mkdir()
    (storage / "version").write_text("2\n")
    result = linkd(config=config)
    assert result.returncode == 78 and "a newer linkd" in result.stderr
    assert [path.name for path in storage.iterdir()] == ["version"]


@pytest.mark.parametrize("host, acme, message", [
    ("*.example.test", {}, "cannot get a certificate for the wildcard *.example.test"),
    ("localhost", {}, "no route on this listener has a domain name"),
    (HOST, {"directory": "http://127.0.0.1:1/dir"}, "does not start with https://"),
    (HOST, {"ca_file": "/dev/null"}, "acme.ca_file"),
    (HOST, {"email": "a@b.test, c@d.test"}, "is not one address"),
    (HOST, {"external_account": {"key_id": "a", "hmac_key": "not a key"}}, "is not base64url")])
def test_a_mistake_is_named(linkd, config, host, acme, message):
    config["routes"][0]["host"] = host
    config["acme"] |= acme
    result = linkd("-t", config=config)
    assert result.returncode == 78 and message in result.stderr


def test_the_flags_print_as_a_file_that_reads_back(linkd, authority):
    flags = ["-T", "--upstream", "127.0.0.1:8080", "--acme-directory", authority.url]
    printed = linkd(*flags, "--domain", HOST).stdout
    assert linkd("-T", config=printed).stdout == printed
    listen = {each["address"]: "tls" in each for each in yaml.safe_load(printed)["listen"]}
    assert (listen["0.0.0.0:80"], listen["0.0.0.0:443"]) == (False, True)
    assert "only with --domain" in linkd(*flags).stderr
    assert "--domain: host: localhost gets no" in linkd(*flags, "--domain", "localhost").stderr
