"""`tls: auto` against a real authority."""

import base64
import contextlib
import itertools
import signal
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import PATIENCE, Closed, Http1Client, Wire, one_route, wait_until
from harness.pebble import Pebble

pytestmark = pytest.mark.extended

HOST = "shop.example.test"


@pytest.fixture
def pebble(tmp_path, certificates, free_port):
    authority = Pebble(tmp_path, certificates, free_port)
    yield authority
    authority.stop()


@pytest.fixture
def site(gateway, upstream, pebble, free_port):
    """Starts linkd where Pebble looks for it, but for any listener that is given."""
    app = upstream()

    def start(hosts=HOST, http=pebble.http, https=pebble.https, tls=None, acme=None, route=None,
              **options):
        listen = [http] * bool(http) + [{"address": https, "tls": "auto", **(tls or {})}]
        return gateway(config=one_route(app, route={"host": hosts, **(route or {})}, listen=listen,
                                        admin_listen=f"127.0.0.1:{free_port()}",
                                        acme=pebble.settings | (acme or {})), **options)
    return start


def figures(gw, host=HOST):
    return next(each for each in gw.stats()["acme"] if each["host"] == host)


def await_certificate(gw, host=HOST):
    wait_until(lambda: figures(gw, host)["expires_at"], gw.stderr, 2 * PATIENCE)


def serial_served(pebble, address=None, host=HOST):
    """Of the certificate behind an answer that Pebble's root vouches for."""
    with Http1Client(Wire.connect(address or pebble.https, pebble.trust, host), host) as client:
        serial = client.wire.sock.getpeercert()["serialNumber"]
        assert client.get().text == "ok"
    return serial


def test_one_command_makes_a_public_site(gateway, upstream, pebble, tmp_path):
    pebble.start()
    args = ["--upstream", upstream().url, "--domain", HOST, "--domain", "www." + HOST,
            "--listen", pebble.https, "--listen-http", pebble.http, "--acme-email", "a@" + HOST,
            "--acme-directory", pebble.settings["directory"],
            "--acme-ca-file", pebble.settings["ca_file"]]
    options = {"args": args, "address": pebble.http, "env": {"STATE_DIRECTORY": f"{tmp_path}/unit"}}
    gw = gateway(**options)
    for host in (HOST, "www." + HOST):
        await_certificate(gw, host)
    first = serial_served(pebble)
    assert first != serial_served(pebble, host="www." + HOST)
    assert gw.get("/a?b", {"Host": HOST}).headers["Location"] == \
        f"https://{HOST}:{pebble.https.split(':')[1]}/a?b"
    assert all(path.stat().st_mode & 0o077 == 0 for path in (tmp_path / "unit").rglob("*"))

    gw.stop()
    gateway(**options)
    assert (serial_served(pebble), pebble.orders()) == (first, 2)


def test_http_01_comes_before_a_guard(site, pebble, free_port):
    pebble.start(bad_nonces=50)
    gw = site(https=f"127.0.0.1:{free_port()}", route={"deny": "0.0.0.0/0"})
    await_certificate(gw)
    assert figures(gw)["failures"] == 0
    token = next(entry["path"] for entry in gw.access_log(1) if entry["status"] == 200)
    assert gw.get(token, {"Host": HOST}).status == 403


def test_tls_alpn_01_comes_before_client_ca(site, pebble, certificates):
    pebble.start()
    gw = site(http=None, tls={"client_ca": certificates.ca})
    await_certificate(gw)
    assert figures(gw)["failures"] == 0
    with pytest.raises((ssl.SSLError, Closed)):
        serial_served(pebble)


def test_the_other_challenge_follows_a_failure(site, pebble, free_port):
    pebble.start()
    gw = site(http=f"127.0.0.1:{free_port()}")
    assert "http-01 challenge failed" in wait_until(lambda: figures(gw)["last_error"])
    await_certificate(gw)
    assert serial_served(pebble) and not figures(gw)["failing"]


def test_a_bad_name_holds_up_no_other(site, pebble):
    pebble.start(domainBlocklist=["bad.example.test"])
    gw = site(hosts=["bad.example.test", HOST])
    await_certificate(gw)
    assert serial_served(pebble)
    assert "rejectedIdentifier" in wait_until(lambda: figures(gw, "bad.example.test")["last_error"])


def test_external_account_binding(site, pebble):
    key = base64.urlsafe_b64encode(bytes(range(224, 256))).decode()
    pebble.start(externalAccountBindingRequired=True,
                 externalAccountMACKeys={"mine": key.rstrip("=")})
    gw = site()
    assert "acme.external_account" in wait_until(lambda: figures(gw)["last_error"])
    gw.config["acme"]["external_account"] = {"key_id": "mine", "hmac_key": key}
    gw.reload(gw.config)
    await_certificate(gw)
    assert serial_served(pebble) and key[:20] not in gw.stderr()


def test_renewals_under_load_fail_no_request(site, pebble):
    pebble.start(certificateValidityPeriod=24)
    gw = site(acme={"email": "a@" + HOST})
    await_certificate(gw)
    gw.config["acme"]["email"] = "b@" + HOST
    gw.reload(gw.config)
    now = figures(gw)
    assert 7 <= now["expires_at"] - now["next_order_at"] <= 10
    serials, done = [], threading.Event()

    def ask():
        while not done.wait(0.02):
            serials.append(serial_served(pebble))

    with ThreadPoolExecutor() as pool:
        askers = [pool.submit(ask) for _ in range(3)]
        try:
            wait_until(lambda: len(set(serials)) == 3 or any(each.done() for each in askers),
                       gw.stderr, 4 * PATIENCE)
        finally:
            done.set()
    for each in askers:
        each.result()
    assert (pebble.orders(), figures(gw)["failures"]) == (3, 0)
    print(len(serials), "requests")


def test_an_authority_that_is_down(site, pebble):
    gw = site()
    assert "no answer" in wait_until(lambda: figures(gw)["last_error"])
    pebble.start(certificateValidityPeriod=20)
    await_certificate(gw)
    first = serial_served(pebble)

    pebble.stop()
    gw.wait_for_stderr("keeping the old certificate")
    assert serial_served(pebble) == first
    wait_until(lambda: gw.metrics()[f'linkd_acme_failing{{host="{HOST}"}}'])

    pebble.start()  # with a new root, and no memory of the account
    wait_until(lambda: figures(gw)["issued"] == 2, gw.stderr, 3 * PATIENCE)
    assert serial_served(pebble) != first


@pytest.mark.parametrize("challenge", ["http", "https"])
def test_replicas_order_once_and_answer_for_each_other(site, pebble, free_port, challenge):
    """Only the second can be reached, and it is kept from ordering by the first's lock."""
    def elsewhere():
        return f"127.0.0.1:{free_port()}"

    pebble.start()
    pebble.processes[-1].send_signal(signal.SIGSTOP)
    first = site(http=elsewhere() if challenge == "http" else None, https=elsewhere())
    first.wait_for_stderr("ordering a certificate")
    second = site(**{"https" if challenge == "http" else "http": elsewhere()})
    pebble.processes[-1].send_signal(signal.SIGCONT)
    for gw in (first, second):
        await_certificate(gw)
    assert serial_served(pebble, first.tls_address) == serial_served(pebble, second.tls_address)
    assert (pebble.orders(), figures(second)["issued"]) == (1, 0)


def test_an_upgrade_keeps_an_order_and_a_certificate(site, pebble, upgrade):
    pebble.start()
    gw = site()
    wait_until(lambda: list(pebble.storage.glob(f"*/challenges/{HOST}")))
    upgrade(gw)
    await_certificate(gw)
    first = serial_served(pebble)
    upgrade(gw)
    assert (serial_served(pebble), pebble.orders()) == (first, 1)


def test_a_kill_between_any_two_writes(site, pebble):
    """strace kills linkd as it is about to rename its Nth draft."""
    pebble.start()
    calls = "/^rename"
    for number in itertools.count(1):
        storage = pebble.folder / f"state-{number}"
        before = pebble.issued(), pebble.orders()
        gw = site(acme={"storage": storage}, wait=False, wrapper=[
            "strace", "--daemonize", "--output=/dev/null", f"--trace={calls}",
            f"--inject={calls}:signal=KILL:when={number}"], env={"ASAN_OPTIONS": "detect_leaks=0"})

        def has_finished():
            with contextlib.suppress(OSError, Closed, StopIteration):
                return figures(gw)["issued"]
        wait_until(lambda: gw.process.poll() is not None or has_finished(), gw.stderr)
        if gw.process.poll() is None:
            break
        gw.wait_exit(-signal.SIGKILL)

        gw = site(acme={"storage": storage})
        await_certificate(gw)
        assert serial_served(pebble) and figures(gw)["failures"] == 0
        assert pebble.issued() == before[0] + 1 and pebble.orders() <= before[1] + 2
        gw.stop()
    assert number > 8
