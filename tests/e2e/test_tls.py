"""TLS towards clients."""

import contextlib
import os
import shutil
import signal
import socket
import ssl
import subprocess
import textwrap
import time

import pytest

from harness import (PATIENCE, SANITIZED, Certificate, Http1Client, echo, hold, one_route,
                     wait_until)
from harness.programs import run

REQUEST = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"
FORGED_RECORD = b"\x17\x03\x03\x00\x20" + b"x" * 32
VERSIONS = [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3]


@pytest.fixture
def listening(free_port):
    """The `listen` of a plain listener and one with these certificates."""
    plain, secure = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    return lambda *served: [plain, {"address": secure, "tls": [each.config for each in served]}]


def self_signed(folder, stem, key_type, name="localhost"):
    made = Certificate(folder / f"{stem}.pem", folder / f"{stem}.key")
    run("openssl", "req", "-x509", "-nodes", "-newkey", key_type, "-subj", f"/CN={name}",
        "-out", made.cert, "-keyout", made.key)
    return made


def der(certificate):
    return ssl.PEM_cert_to_DER_cert(certificate.cert.read_text())


def trusting_anyone():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def shown(gw, name="localhost", context=None):
    with gw.raw(address=gw.tls_address, tls=context or trusting_anyone(), server_name=name) as wire:
        return wire.sock.getpeercert(binary_form=True)


def s_client(gw, *options, typed=""):
    return run("openssl", "s_client", "-connect", gw.tls_address, "-CAfile", gw.certificates.ca,
               *options, input=typed, check=False, timeout=PATIENCE).stdout


def client_hello():
    outgoing = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        trusting_anyone().wrap_bio(ssl.MemoryBIO(), outgoing).do_handshake()
    return outgoing.read()


def test_curl_is_served_in_each_version_of_tls_and_http(gateway, upstream, certificates):
    app = upstream()
    gw = gateway(app, protocol="tls")
    for tls in (["--tls-max", "1.2"], ["--tlsv1.3"]):
        for http, spoken in (("1.0", "1.1"), ("1.1", "1.1"), ("2", "2")):
            assert run("curl", "-sS", "--noproxy", "*", "--cacert", certificates.ca, *tls,
                       f"--http{http}", "-w", " %{http_version}",
                       f"https://{gw.tls_address}/").stdout == f"ok {spoken}"
    assert {request.headers["X-Forwarded-Proto"] for request in app.requests} == {"https"}


def test_what_is_old_weak_or_not_http_is_refused(gateway, upstream):
    gw = gateway(upstream(), protocol="tls")
    assert "alert protocol version" in s_client(gw, "-tls1_1", "-cipher", "ALL:@SECLEVEL=0")
    assert "alert handshake failure" in s_client(gw, "-tls1_2", "-cipher", "ECDHE+SHA1")
    assert "no application protocol" in s_client(gw, "-alpn", "imap")
    assert "no renegotiation" in s_client(gw, "-tls1_2", typed="R\n")
    assert gw.stats()["clients"]["tls_failures"] >= 3
    assert "ALPN protocol: h2" in s_client(gw, "-alpn", "http/1.1,h2")


def test_the_name_chooses_the_certificate(gateway, upstream, certificates, listening):
    first = certificates.issue("first.test")
    wildcard = certificates.issue("*.example.test")
    exact = certificates.issue("other.test", "WWW.example.test")
    gw = gateway(upstream(), listen=listening(first, wildcard, exact))
    for name, expected in {"www.example.test": exact, "Other.Test.": exact,
                           "a.example.test": wildcard, "a.b.example.test": first,
                           "example.test": first, "unknown": first, None: first}.items():
        assert shown(gw, name) == der(expected), name


def test_rsa_and_ecdsa_serve_one_name(gateway, upstream, certificates, listening, tmp_path):
    ecdsa, rsa = certificates.issue(), self_signed(tmp_path, "rsa", "rsa:2048")
    gw = gateway(upstream(), listen=listening(ecdsa, rsa))
    for ciphers, expected in (("aECDSA", ecdsa), ("aRSA", rsa)):
        context = trusting_anyone()
        context.maximum_version = ssl.TLSVersion.TLSv1_2
        context.set_ciphers(ciphers)
        assert shown(gw, "localhost", context) == shown(gw, None, context) == der(expected)


def test_one_file_may_hold_the_key_and_the_chain(gateway, upstream, certificates, listening,
                                                 tmp_path):
    leaf, both = certificates.issue(), tmp_path / "both.pem"
    both.write_text(leaf.key.read_text() + leaf.cert.read_text() + certificates.ca.read_text())
    gw = gateway(upstream(), listen=listening(Certificate(both, both)))
    assert s_client(gw, "-showcerts").count("BEGIN CERTIFICATE") == 2


def test_every_form_of_pem_is_served_leaf_first(gateway, upstream, certificates, listening,
                                                tmp_path):
    def openssl(*options, text=None):
        return run("openssl", *options, input=text).stdout
    leaf, ca = certificates.issue(), certificates.ca
    cert, root, key = leaf.cert.read_text(), ca.read_text(), leaf.key.read_text()
    with_parameters = openssl("ecparam", "-name", "prime256v1") + openssl("ec", text=key)
    forms = [
        (root + cert, key),
        ("".join(openssl("x509", "-trustout", "-addtrust", "serverAuth", text=each)
                 for each in (cert, root)), with_parameters),
        (openssl("crl2pkcs7", "-nocrl", "-certfile", ca, "-certfile", leaf.cert), key),
        (openssl("x509", "-text", "-pubkey", text=cert) + root, openssl("pkey", "-text", text=key)),
        (root + with_parameters + cert,) * 2,
        ["\ufeff" + each.replace("\n", "\r\n").rstrip() for each in (cert + root, key)],
        [each.replace("\n", "\r") for each in (cert + root, key)],
        (cert + textwrap.indent(root, "    "), textwrap.indent(key, "\t")),
    ]
    for number, texts in enumerate(forms):
        files = Certificate(tmp_path / f"{number}.pem", tmp_path / f"{number}.key")
        for file, text in zip(files, texts):
            file.write_bytes(text.encode())
        gw = gateway(upstream(), listen=listening(files))
        sent = s_client(gw, "-showcerts")
        gw.stop()
        assert 0 < sent.find(cert) < sent.find(root), number


def test_a_stricter_minimum_version_of_the_system_stands(gateway, upstream, tmp_path):
    policy = tmp_path / "openssl.cnf"
    policy.write_text("openssl_conf = init\n[init]\nssl_conf = ssl\n"
                      "[ssl]\nsystem_default = strict\n[strict]\nMinProtocol = TLSv1.3\n")
    gw = gateway(upstream(), protocol="tls", env={"OPENSSL_CONF": str(policy)})
    assert "alert protocol version" in s_client(gw, "-tls1_2")
    assert gw.get().status == 200


def test_only_the_protocol_that_alpn_chose_is_spoken(gateway, upstream, certificates):
    app = upstream()
    gw = gateway(app, protocol="tls")

    def answer(alpn, sent):
        return gw.raw(sent, gw.tls_address, tls=certificates.client_context(alpn)).read_to_end()
    assert b"HTTP/1.1" not in answer("h2", REQUEST)
    assert answer("http/1.1", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").startswith(b"HTTP/1.1 400")
    assert app.requests == []


@pytest.mark.parametrize("version", VERSIONS)
def test_a_session_resumes_on_any_loop_and_after_a_reload(gateway, upstream, certificates, version):
    gw = gateway(upstream(), protocol="tls", loops=2)
    context = certificates.client_context()
    context.maximum_version = version
    session, reused = None, []
    with contextlib.ExitStack() as still_open:  # so that the loops must share them
        for number in range(8):
            if number == 4:
                gw.reload()
            host, port = gw.tls_address.split(":")
            sock = still_open.enter_context(context.wrap_socket(
                socket.create_connection((host, port), PATIENCE), server_hostname="localhost",
                session=session))
            sock.sendall(REQUEST)
            assert sock.recv(4096).startswith(b"HTTP/1.1 200")
            session = sock.session
            reused.append(sock.session_reused)
    assert reused == [False] + [True] * 7


def test_a_reload_replaces_certificates_and_drops_nobody(gateway, upstream, certificates, listening,
                                                         tmp_path):
    def expiry_in_days():
        [seconds] = [value for name, value in gw.metrics().items() if "certificate_expiry" in name]
        return round((seconds - time.time()) / 86400)

    old, new = certificates.issue(), certificates.issue(days=60)
    live = Certificate(shutil.copy(old.cert, tmp_path), shutil.copy(old.key, tmp_path))
    app = upstream(hold)
    gw = gateway(app, listen=listening(live))
    calls = [gw.connect(protocol).start("GET", "/") for protocol in ("tls", "http2")]
    held = app.wait_for(2)

    shutil.copy(new.cert, live.cert)
    gw.reload()
    gw.wait_for_stderr("does not match")
    assert (shown(gw), expiry_in_days()) == (der(old), 30)

    shutil.copy(new.key, live.key)
    gw.reload()
    assert (shown(gw), expiry_in_days()) == (der(new), 60)
    for request in held:
        request.respond(200, "kept")
    assert [call.response().body for call in calls] == [b"kept"] * 2


def test_a_check_names_the_file_at_fault(linkd, certificates, listening, tmp_path):
    good, other = certificates.issue(), certificates.issue("other.test")
    missing, locked, cut = tmp_path / "missing", tmp_path / "locked.key", tmp_path / "cut.pem"
    run("openssl", "pkey", "-in", good.key, "-aes128", "-passout", "pass:secret", "-out", locked)
    cut.write_text(good.cert.read_text() + certificates.ca.read_text()[:200])
    joined, flat, der = tmp_path / "joined.pem", tmp_path / "flat.key", tmp_path / "site.der"
    joined.write_text(good.cert.read_text().rstrip() + certificates.ca.read_text())
    flat.write_text(good.key.read_text().replace("\n", "\\n"))
    run("openssl", "x509", "-in", good.cert, "-outform", "der", "-out", der)
    weak = self_signed(tmp_path, "weak", "rsa:1024")

    for cert, key, message in [
        (missing, good.key, f"cannot read {missing}: No such file"),
        (good.cert, missing, f"cannot read {missing}: No such file"),
        (good.cert, other.key, f"{other.key} does not match"),
        (good.cert, locked, f"{locked} needs a passphrase"),
        (good.key, good.key, f"{good.key} holds no certificate"),
        (good.cert, good.cert, f"{good.cert} holds no private key"),
        (cut, good.key, f"{cut} is damaged"),
        (joined, good.key, "a line break is missing"),
        (good.cert, flat, "a line break is missing"),
        (der, good.key, "it is binary or UTF-16"),
        (tmp_path, good.key, f"cannot read {tmp_path}: Is a directory"),
        (weak.cert, weak.key, f"{weak.cert} cannot be used: ee key too small"),
    ]:
        config = one_route("http://127.0.0.1:1", listen=listening(good, Certificate(cert, key)))
        result = linkd("-t", config=config, stdin=subprocess.DEVNULL)
        assert result.returncode == 78
        assert result.stderr.startswith(f"{tmp_path}/linkd.conf:") and message in result.stderr


def test_plain_http_gets_a_clear_400(gateway, upstream):
    app = upstream()
    gw = gateway(app, protocol="tls")
    response = gw.raw(REQUEST, gw.tls_address).response()
    assert (response.status, response.reason, app.requests) == (400, "tls_required", [])


def test_a_handshake_has_a_timeout(gateway, upstream):
    patient = gateway(upstream(), protocol="tls", limits={"handshake_timeout": "10m"})
    kept = patient.raw(address=patient.tls_address)
    gw = gateway(upstream(), protocol="tls", limits={"handshake_timeout": "100ms"})
    silent, halfway = gw.raw(address=gw.tls_address), gw.raw(client_hello()[:50], gw.tls_address)
    silent.wait_closed()
    halfway.wait_closed()
    assert kept.is_quiet()


def test_records_may_arrive_a_byte_at_a_time(gateway, upstream):
    gw = gateway(upstream(), protocol="tls")
    wire = gw.raw(address=gw.tls_address)
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    tls = trusting_anyone().wrap_bio(incoming, outgoing)

    def complete(step):
        while True:
            try:
                return step()
            except ssl.SSLWantReadError:
                for byte in outgoing.read():
                    wire.send(bytes([byte]))
                incoming.write(wire.read() or pytest.fail("linkd closed the connection"))

    complete(tls.do_handshake)
    tls.write(REQUEST)
    assert complete(tls.read).startswith(b"HTTP/1.1 200")


def test_a_forged_record_ends_only_its_own_connection(gateway, upstream):
    gw = gateway(upstream(), protocol="tls")
    bystander, client = gw.connect(), gw.connect()
    assert client.get().status == 200
    socket.socket.sendall(client.wire.sock, FORGED_RECORD)
    client.wire.wait_closed()
    assert bystander.get().status == 200


def test_established_connections_go_before_a_flood_of_handshakes(gateway, listening, tmp_path):
    slow_key = self_signed(tmp_path, "rsa", "rsa:2048")
    gw = gateway(config={"listen": listening(slow_key), "upstreams": {"app": {
        "servers": "http://127.0.0.1:1"}}, "routes": [{"path": "/", "respond": {"body": "ok"}}]},
        limits={"handshake_timeout": "5m"})  # on a busy machine, some would run out of time first
    established = gw.raw(REQUEST, gw.tls_address, tls=trusting_anyone())
    established.response()
    flood = [gw.raw(address=gw.tls_address) for _ in range(300)]
    wait_until(lambda: gw.stats()["clients"]["open"] > len(flood))

    # Each costs a signature and then counts as a failure. The request is last in line.
    hello = client_hello() + FORGED_RECORD
    gw.signal(signal.SIGSTOP)
    os.waitpid(gw.pid, os.WUNTRACED)
    for wire in flood:
        wire.send(hello)
    established.send(REQUEST.replace(b"GET /", b"GET /stats"))
    gw.signal(signal.SIGCONT)

    assert established.response().json()["clients"]["tls_failures"] < len(flood) - 50
    wait_until(lambda: gw.stats()["clients"]["tls_failures"] == len(flood))


def test_idle_connections_hold_no_buffers(gateway, upstream):
    whole_record = "x" * 16384
    gw = gateway(upstream(echo), protocol="tls")
    context = trusting_anyone()

    def connect_and_idle(count):
        for _ in range(count):
            client = Http1Client(gw.raw(address=gw.tls_address, tls=context), "localhost")
            assert client.request("PUT", "/", body=whole_record).text == whole_record
        return gw.memory_mib("VmRSS")

    before = connect_and_idle(20)
    kib_each = (connect_and_idle(100) - before) * 1024 / 100
    assert SANITIZED or kib_each < 35
