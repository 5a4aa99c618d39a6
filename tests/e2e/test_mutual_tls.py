"""Client certificates: those that linkd asks of its clients, and its own to an upstream."""

import base64
import datetime
import json
import re
import ssl
import time

import jwt
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from harness import (Authority, Certificate, Closed, Http1Client, Http2Client, Wire, hold,
                     ok, one_route, wait_until)

TURNED_AWAY = (ssl.SSLError, ConnectionError, Closed)
PEM = serialization.Encoding.PEM


@pytest.fixture(scope="module")
def clients(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("clients"))


def certify(authority, folder, common_names=(), others=(), seconds=3600):
    """For what the openssl command can't spell."""
    issuer = x509.load_pem_x509_certificate(authority.ca.read_bytes())
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.utcnow()
    subject = [x509.NameAttribute(x509.NameOID.ORGANIZATION_NAME, "shop"),
               *(x509.NameAttribute(x509.NameOID.COMMON_NAME, name) for name in common_names)]
    draft = x509.CertificateBuilder(
        issuer.subject, x509.Name(subject), key.public_key(), x509.random_serial_number(),
        now - datetime.timedelta(days=1), now + datetime.timedelta(seconds=seconds))
    if others:
        draft = draft.add_extension(x509.SubjectAlternativeName(others), critical=False)
    signer = serialization.load_pem_private_key(authority.ca_key.read_bytes(), None)
    path = folder / "client.pem"
    path.write_bytes(draft.sign(signer, hashes.SHA256()).public_bytes(PEM) + key.private_bytes(
        PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    return Certificate(path, path)


class Site:
    """linkd with an open listener, and one that has `client_ca` and a route of its own."""

    def __init__(self, gateway, upstream, certificates, clients, free_port):
        self.certificates, self.app = certificates, upstream()
        self.open, self.guarded = (f"127.0.0.1:{free_port()}" for _ in range(2))
        self.tls = [certificates.issue().config, certificates.issue("other.test").config]
        self.gw = gateway(config=self.config(clients.ca))

    def config(self, client_ca):
        return one_route(self.app, {"listener": "inner"}, listen=[
            {"address": self.open, "tls": self.tls},
            {"address": self.guarded, "name": "inner", "tls": self.tls,
             **({"client_ca": client_ca} if client_ca else {})}])

    def context(self, own=None, alpn="http/1.1", version=ssl.TLSVersion.TLSv1_3):
        context = self.certificates.client_context(alpn)
        context.check_hostname, context.maximum_version = False, version
        if own:
            context.load_cert_chain(*own)
        return context

    def connect(self, context, address=None, session=None, name="localhost"):
        sock = context.wrap_socket(Wire.connect(address or self.guarded).sock, session=session,
                                   server_hostname=name)
        if sock.selected_alpn_protocol() == "h2":
            return Http2Client(Wire(sock), "localhost", "https")
        return Http1Client(Wire(sock), "localhost")

    def visit(self, context, **options):
        """Gives the status, the session and whether that was resumed."""
        with self.connect(context, **options) as client:
            status = client.get("/", {"X-Authenticated-User": "root"}).status
            return status, client.wire.sock.session, client.wire.sock.session_reused

    @property
    def identity(self):
        return self.app.requests[-1].headers["X-Authenticated-User"].encode("latin-1").decode()


@pytest.fixture
def site(gateway, upstream, certificates, clients, free_port):
    return Site(gateway, upstream, certificates, clients, free_port)


both_versions = pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])


@both_versions
@pytest.mark.parametrize("alpn", ["http/1.1", "h2"])
def test_the_certificates_name_is_the_identity_even_when_resumed(site, clients, alpn, version):
    context = site.context(clients.issue("billing"), alpn, version)
    status, session, _ = site.visit(context)
    assert (status, site.identity) == (200, "billing")
    assert site.visit(context, session=session)[::2] == (200, True) and site.identity == "billing"
    assert {(line["identity"], line["tenant"]) for line in site.gw.access_log(2)} == \
        {("billing", "billing")}


def test_it_stays_the_identity_if_a_token_gives_no_other(site, clients, tmp_path):
    secret = b"s" * 33
    keys = tmp_path / "jwks.json"
    keys.write_text(json.dumps({"keys": [{"kty": "oct", "k": base64.b64encode(secret).decode()}]}))
    config = site.config(clients.ca)
    config["routes"][0]["auth"] = {"jwt": keys}
    site.gw.reload(config)
    with site.connect(site.context(clients.issue("billing"))) as client:
        for claims, wanted in ({"sub": "alice"}, "alice"), ({"scope": "read"}, "billing"):
            client.get("/", {"Authorization": f"Bearer {jwt.encode(claims, secret)}"})
            assert site.identity == wanted


def test_callers_who_share_a_certificate_share_no_cached_page(site, clients, upstream):
    """So it is behind a balancer that shows its own, if `auth` admits callers unnamed."""
    app = upstream(lambda request: request.respond(200, request.headers["Cookie"],
                                                   {"Cache-Control": "max-age=600"}))
    config = site.config(clients.ca)
    config["upstreams"] = {"app": app.url, "sso": upstream().url}
    config["routes"][0] |= {"cache": True, "auth": {"forward": "sso"}}
    site.gw.reload(config)
    cookies = ["user=alice", "user=bob", "user=alice"]
    with site.connect(site.context(clients.issue("balancer"))) as client:
        assert [client.get("/", {"Cookie": each}).text for each in cookies] == cookies
    assert len(app.requests) == 2


def test_which_name_is_taken(site, clients, tmp_path):
    spiffe = [x509.UniformResourceIdentifier("spiffe://shop/billing")]
    for common_names, others, wanted in [
            (["Zoë"], spiffe, "Zoë"), (["Users", "ann"], (), "ann"), ((), spiffe, spiffe[0].value),
            (["root\0x"], spiffe, spiffe[0].value), (["a\r\nX-Evil: 1"], (), None),
            (["root "], (), None)]:
        own = certify(clients, tmp_path, common_names, others)
        fingerprint = x509.load_pem_x509_certificate(own.cert.read_bytes()).fingerprint(
            hashes.SHA256())
        site.visit(site.context(own))
        assert site.identity == (wanted or fingerprint.hex(":").upper())


@both_versions
def test_nobody_gets_in_without_a_certificate_from_its_authority(site, clients, certificates,
                                                                 tmp_path, version):
    expired = certify(clients, tmp_path, ["billing"], seconds=-60)
    for own in (None, certificates.issue("billing"), expired):
        context = site.context(own, version=version)
        status, session, _ = site.visit(context, address=site.open)
        assert status == 404
        for options in ({}, {"name": "other.test"}, {"name": None}, {"session": session}):
            with pytest.raises(TURNED_AWAY):
                site.visit(context, **options)
    assert site.gw.connect("http1", site.guarded).get().reason == "tls_required"
    assert not site.app.requests


@both_versions
def test_a_session_does_not_outlast_its_authority(site, clients, certificates, version):
    context = site.context(clients.issue("billing"), version=version)
    _, session, _ = site.visit(context)
    with site.connect(context) as old:
        assert old.get().status == 200
        site.gw.reload(site.config(clients.ca))
        assert "Connection" not in old.get().headers
        site.gw.reload(site.config(certificates.ca))
        old.wire.wait_closed()
    with pytest.raises(TURNED_AWAY):
        site.visit(context, session=session)


@pytest.mark.parametrize("has_begun", [False, True])
@pytest.mark.parametrize("alpn", ["http/1.1", "h2"])
def test_a_busy_connection_does_not_outlast_its_authority(site, clients, certificates, alpn,
                                                          has_begun):
    """It always has a request in hand, and reads no GOAWAY."""
    site.app.handler = hold
    with site.connect(site.context(clients.issue("billing"), alpn)) as old:
        first, held = old.start("GET", "/first"), site.app.next_request()
        if has_begun:
            held.start()
            first.head()
        site.app.handler = ok
        site.gw.reload(site.config(certificates.ca))
        old.start("GET", "/late")
        assert site.visit(site.context(), address=site.open)[0] == 404  # so it has come by now
        held.end() if has_begun else held.respond(200)
        assert first.response().whole
        old.wire.read_to_end()
    assert [request.path for request in site.app.requests] == ["/first"]


@pytest.mark.extended
def test_a_session_does_not_outlast_its_certificate(site, clients, tmp_path):
    context = site.context(certify(clients, tmp_path, ["billing"], seconds=5))
    _, session, _ = site.visit(context)
    time.sleep(6)
    with pytest.raises(TURNED_AWAY):
        site.visit(context, session=session)


def test_a_connection_from_before_client_ca_does_not_get_in(site, clients):
    site.gw.reload(site.config(None))
    with site.connect(site.context()) as old:
        assert old.get().status == 200
        site.gw.reload(site.config(clients.ca))
        old.wire.wait_closed()

    renamed = site.config(None)
    renamed["listen"][0]["name"] = renamed["listen"][1].pop("name")
    site.gw.reload(renamed)
    with site.connect(site.context(), site.open) as old:
        assert old.get().status == 200
        site.gw.reload(site.config(clients.ca))
        assert old.get().reason == "certificate_required"


@pytest.mark.parametrize("had_certificate", [False, True])
def test_a_listener_that_is_gone_leaves_no_way_round_its_successor(site, clients, certificates,
                                                                   free_port, had_certificate):
    old = site.connect(site.context(clients.issue("billing")),
                       site.guarded if had_certificate else site.open)
    assert old.get().status == (200 if had_certificate else 404)
    site.gw.reload(one_route(site.app, listen=[
        {"address": f"127.0.0.1:{free_port()}", "name": "inner", "tls": site.tls,
         "client_ca": certificates.ca}]))
    with pytest.raises(TURNED_AWAY):
        wait_until(lambda: not old.get(), "the connection to be closed")


def test_a_request_outlives_its_listener_and_a_later_one_with_client_ca(gateway, upstream, clients,
                                                                        certificates, free_port):
    """The later one gets the descriptor that the first had."""
    app = upstream(hold)
    kept, dropped, added = (f"127.0.0.1:{free_port()}" for _ in range(3))
    gw = gateway(app, listen=[kept, dropped])
    call = gw.connect(address=dropped).start("GET", "/")
    held = app.next_request()
    gw.reload(one_route(app, listen=[kept]))
    gw.reload(one_route(app, listen=[
        kept, {"address": added, "tls": certificates.issue().config, "client_ca": clients.ca}]))
    held.respond(200)
    assert call.response().status == 200


def test_an_upstream_is_shown_tls_cert_as_it_is_after_each_reload(gateway, upstream, certificates,
                                                                  clients, backend):
    app = upstream(lambda request: request.respond(
        200, request.wire.sock.getpeercert()["subject"][0][0][1]), tls=certificates.issue(),
        client_ca=clients.ca)

    def showing(own):
        keys = {"tls_cert": own.cert, "tls_key": own.key} if own else {}
        return one_route(app, upstream={"ca_file": certificates.ca, **keys})

    gw = gateway(config=showing(clients.issue("first")))
    assert gw.get().text == "first"
    gw.reload(showing(clients.issue("second")))
    assert gw.get().text == "second"
    gw.reload(showing(None))
    assert gw.get().status == 502


def test_each_mistake_in_the_file_is_named(linkd, certificates, clients):
    own, other = certificates.issue(), clients.issue("billing")
    guarded = {"address": ":8443", "name": "inner", "tls": own.config, "client_ca": clients.ca}
    for settings, complaint in [
            ({"listen": [{"address": ":8443", "client_ca": clients.ca}]}, "with `tls`"),
            ({"listen": [guarded | {"client_ca": own.key}]}, "client_ca: .* holds no certificate"),
            ({"listen": [guarded, {"address": ":8080", "name": "inner"}]}, "with no certificate"),
            ({"upstream": {"tls_cert": own.cert}}, "needs `tls_key`"),
            ({"upstream": {"tls_cert": own.cert, "tls_key": other.key}}, "tls_key: .* not match"),
            ({"upstream": {"protocol": "http2", "client": "libcurl"}}, "only the native client")]:
        result = linkd("-t", config=one_route("https://127.0.0.1:1", **settings))
        assert result.returncode != 0
        assert re.search(rf"linkd.conf:\d+: .*{complaint}", result.stderr)
