"""Replicas that share their rate limits through the real Redis."""

import functools
import itertools
import signal
import socket
import subprocess
import time

import pytest
from harness import PATIENCE, wait_until
from harness.load import load
from harness.redis import Redis

SHARED, ALONE = "limits are shared", "limits by itself"
PASSWORD = "s3cret/@:%"


@pytest.fixture
def redis(free_port, tmp_path):
    server = Redis(free_port(), tmp_path)
    yield server
    if server.process:
        server.stop()


def site(store, **limit):
    return {"rate_limit_store": store, "loops": 1, "access_log": "off", "routes": [
        {"path": "/*", "respond": {}, "rate_limit": {"by": {"header": "Key"}, **limit}}]}


def fleet(gateway, count, config):
    replicas = [gateway(config=config) for _ in range(count)]
    for replica in replicas:
        replica.wait_for_stderr(SHARED)
    return replicas


def status(replica, key):
    return replica.get("/", {"Key": key}).status


def assert_shared(first, second):
    """With a burst of 20: what one replica admits, the other soon counts too."""
    keys = (f"{time.monotonic()}-{n}" for n in itertools.count())

    def counts_both():
        key = next(keys)
        assert [status(first, key) for _ in range(20)] == [200] * 20
        return 429 in [status(second, key) for _ in range(20)]
    wait_until(counts_both, "the second replica to refuse what the first has used up")


def askers(replicas, key):
    return [functools.partial(replica.connect().get, "/", {"Key": key}) for replica in replicas]


@pytest.mark.extended
def test_replicas_share_a_limit_and_the_store_learns_no_key(gateway, redis):
    redis.start()
    first, second = fleet(gateway, 2, site(redis.url, rate="20/h"))
    assert status(first, "api-secret") == 200
    assert_shared(first, second)
    assert "linkd:/*:20/h:Key:" in redis.keys() and "api-secret" not in redis.keys()

    first.reload()
    assert_shared(first, second)
    first.reload(site("off", rate="20/h"))
    assert status(first, "api-secret") == 200 and first.stats()["dependencies"] == {}


@pytest.mark.extended
def test_with_a_password_and_tls(gateway, redis, certificates, free_port):
    own, port = certificates.issue("localhost"), free_port()
    redis.start("--tls-port", port, "--tls-cert-file", own.cert, "--tls-key-file", own.key,
                "--tls-auth-clients", "no", "--requirepass", PASSWORD, "--user", "edge", "on",
                f">{PASSWORD}", "~linkd:*", "+eval", "+time", "+get", "+set", "+select")
    store = {"url": f"rediss://localhost:{port}/3", "ca_file": certificates.ca,
             "password": PASSWORD}
    first, = fleet(gateway, 1, site(store, rate="20/h"))
    second, = fleet(gateway, 1, site(f"redis://edge:s3cret%2F%40:%25@127.0.0.1:{redis.port}/3",
                                     rate="20/h"))
    assert_shared(first, second)

    for wrong, cause in [({**store, "password": "s3cret"}, "WRONGPASS"),
                         ({**store, "url": f"rediss://127.0.0.1:{port}"}, "certificate"),
                         ({"url": store["url"], "password": PASSWORD}, "certificate")]:
        replica = gateway(config=site(wrong, rate="1/h"))
        replica.wait_for_stderr(ALONE)
        assert cause in replica.stderr() and "s3cret" not in replica.stderr()
        assert [status(replica, "a") for _ in range(2)] == [200, 429]


@pytest.mark.extended
def test_a_store_that_stalls_or_dies_fails_no_request(gateway, redis):
    redis.start()
    busy = site(redis.url, rate="100000/s", burst=2000)
    replicas, witnesses = fleet(gateway, 2, busy), fleet(gateway, 2, site(redis.url, rate="20/h"))

    def wait_for_all(failing):
        served = len(statuses)
        for replica in replicas + witnesses:
            wait_until(lambda: status(replica, str(time.monotonic())) == 200 and replica.stats()[
                "dependencies"]["rate_limit_store"]["failing"] == failing)
        wait_until(lambda: len(statuses) > served + 100)

    with load(*askers(replicas, "steady")) as statuses:
        for harm, mend in [(lambda: redis.process.send_signal(signal.SIGSTOP),
                            lambda: redis.process.send_signal(signal.SIGCONT)),
                           (redis.stop, redis.start)]:
            harm()
            wait_for_all(failing=1)
            mend()
            wait_for_all(failing=0)
            assert_shared(*witnesses)
    assert set(statuses) == {200}
    assert replicas[0].stderr().count(ALONE) >= 2


@pytest.mark.extended
def test_four_replicas_keep_to_the_stated_bound(gateway, redis):
    rate, burst, count = 100, 50, 4
    redis.start()
    replicas = fleet(gateway, count, site(redis.url, rate=f"{rate}/s", burst=burst))
    began = time.monotonic()
    with load(*askers(replicas, "greedy"), expected=(200, 429)) as statuses:
        wait_until(lambda: time.monotonic() > began + 5)
    earned = rate * (time.monotonic() - began)
    print(f"admitted {statuses.count(200)} of {len(statuses)}; one admits {earned + burst:.0f}")
    lag = 0.25  # a report's interval and two round trips, on a loaded machine
    assert 429 in statuses and statuses.count(200) <= earned + count * (burst + rate * lag)


@pytest.mark.parametrize("reply", [b"HTTP/1.1 400 No\r\n\r\n", b"+OK\r\n", b"*1\r\n:1\r\n",
                                   b"*2\r\n:1\r\n$1\r\nx\r\n", b""])
def test_a_store_that_answers_nonsense_is_left_out(gateway, reply):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE)
        gw = gateway(config=site("redis://%s:%d" % listener.getsockname(), rate="1/h"))
        with listener.accept()[0] as connection:
            connection.sendall(reply)
            assert [status(gw, "a") for _ in range(2)] == [200, 429]
            gw.wait_for_stderr(ALONE)


@pytest.mark.parametrize("reply", [b"*200000000\r\n", b"*1\r\n*200000\r\n"])
def test_a_list_that_no_reply_could_hold_is_refused_at_once(gateway, reply):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE)
        gw = gateway(config=site("redis://%s:%d" % listener.getsockname(), rate="1/h"))
        with listener.accept()[0] as connection:
            connection.sendall(reply)
            gw.wait_for_stderr("does not speak Redis's protocol")


@pytest.mark.extended
def test_a_store_cannot_quote_the_password_into_the_log(gateway, redis):
    redis.start("--rename-command", "AUTH", "")
    ping = ["redis-cli", "-h", "127.0.0.1", "-p", str(redis.port), "ping"]
    wait_until(lambda: subprocess.run(ping, capture_output=True).returncode == 0)
    gw = gateway(config=site({"url": redis.url, "password": PASSWORD}, rate="1/s"))
    gw.wait_for_stderr("unknown command")
    assert PASSWORD not in gw.stderr()


def test_no_password_is_shown(linkd):
    for store in "redis://:s3cret@localhost", {"url": "redis://localhost", "password": "s3cret"}:
        result = linkd("-T", config=site(store, rate="1/s"))
        assert result.returncode == 0 and "s3cret" not in result.stdout
    for store in "redis://s3cret@localhost", "redis://:s3cret/x@localhost", "localhost:6379":
        result = linkd("-t", config=site(store, rate="1/s"))
        assert result.returncode != 0 and "s3cret" not in result.stderr
