"""A seeded mix of everything at once: all protocols, clients that vanish or stall, servers that
die, hang and return, reloads, resizes and overload.

The upstream derives each response from a checksum of its request, so a crossed or corrupt answer
shows. $SOAK_SECONDS and $SOAK_SEED set the run, and `make soak` makes it a long one."""

import collections
import gzip
import hashlib
import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from harness import SANITIZED, Closed, wait_until

SECONDS = float(os.environ.get("SOAK_SECONDS", 4))
SEED = int(os.environ.get("SOAK_SEED", 1))
ROUNDS = max(2, int(SECONDS // 60))
CLIENTS = 12

SIZES = [0, 1, 200, 200, 200, 4000, 65536, 65537, 300_000, 1_500_000]
ANSWERS = ["sized"] * 12 + ["chunked"] * 4 + ["events", "text", "slow", "hang", "die", "cut"]
REFUSALS = {"upstream_refused", "upstream_closed", "queue_full", "overloaded", "connect_timeout",
            "deadline_in_queue", "deadline_upstream"}
TYPES = {"events": "text/event-stream", "text": "text/plain"}


def checksum(method, target, body):
    return hashlib.sha256(f"{method} {target} ".encode() + body).hexdigest()


def body_for(digest, size):
    return hashlib.shake_128(digest.encode()).hexdigest(size // 2 + 1)[:size].encode()


def serve(request):
    """Answers /ROUTE/KIND/SIZE/NONCE as its kind says."""
    _, _, kind, size, _ = request.path.split("/")
    if kind == "tunnel":
        request.start(101, {"Upgrade": "websocket", "Connection": "Upgrade"})
        while (data := request.wire.read()) and request.send(data):
            pass
        return request.close()
    if kind == "hang":
        request.wait_closed()
    if kind in ("hang", "die"):
        return request.close()
    if kind == "slow":
        time.sleep(0.05)

    digest = checksum(request.method, request.target, request.body)
    body = body_for(digest, int(size))
    headers = {"X-Sum": digest, "Content-Type": TYPES.get(kind, "application/octet-stream")}
    if kind in ("sized", "text", "slow"):
        return request.respond(200, body, headers)
    request.start(200, headers)
    for start in range(0, len(body), 50_000):
        request.write(body[start:start + 50_000])
    return request.close() if kind == "cut" else request.end()


class Visitor:
    """One client after another, each on a connection of its own."""

    def __init__(self, gw, seed):
        self.gw = gw
        self.random = random.Random(seed)
        self.outcomes = collections.Counter()

    def visit(self):
        protocol = self.random.choice(["http1", "http1", "tls", "http2", "h2c"])
        with self.gw.connect(protocol) as client:
            at_once = 4 if protocol in ("http2", "h2c") else 1
            for _ in range(self.random.randrange(1, 20)):
                asked = [self.ask(client) for _ in range(at_once)]
                if not all([self.check(*each) for each in asked]):
                    return
            last = [self.vanish, self.stall, self.cut_upload] + [self.tunnel] * (at_once == 1)
            self.random.choice(last)(client)

    def target(self, kind, size):
        return f"/{self.random.choice('ab')}/{kind}/{size}/{self.random.getrandbits(64):x}"

    def ask(self, client):
        kind, size = self.random.choice(ANSWERS), self.random.choice(SIZES)
        method, target = self.random.choice(["GET", "GET", "POST", "PUT"]), self.target(kind, size)
        body = b"" if method == "GET" else self.random.randbytes(self.random.choice(SIZES))
        headers = {"Accept-Encoding": "gzip"}
        if kind == "hang":
            headers["X-Request-Timeout-Ms"] = self.random.randrange(1, 60)
        unsized = bool(body) and self.random.random() < 0.3
        call = client.start(method, target, headers, body or None, stream=unsized)
        if unsized:
            call.finish()
        return call, kind, size, checksum(method, target, body)

    def check(self, call, kind, size, digest):
        """Returns whether the connection can go on."""
        response = call.response()
        if response.status != 200:
            assert response.reason in REFUSALS, response.body
            assert response.json()["request_id"] == response.headers["X-Request-Id"]
        else:
            assert response.headers["X-Sum"] == digest, "the answer is another request's"
            assert not (kind == "cut" and response.whole), "a cut answer looks whole"
            packed = "Content-Encoding" in response.headers
            body = gzip.decompress(response.body) if packed and response.whole else response.body
            expected = body_for(digest, size)
            assert body == expected if response.whole else packed or expected.startswith(body)
        self.outcomes[response.reason or ("whole" if response.whole else "cut")] += 1
        return response.whole and response.headers.get("Connection") != "close"

    def vanish(self, client):
        call = client.start("GET", self.target(self.random.choice(ANSWERS), 300_000))
        self.random.choice([call.abort, client.wire.reset, client.close])()
        self.outcomes["vanished"] += 1

    def stall(self, client):
        client.start("GET", self.target("chunked", 6_000_000)).head()
        time.sleep(self.random.uniform(0, 0.2))
        self.outcomes["stalled"] += 1

    def cut_upload(self, client):
        size = self.random.choice(SIZES[1:])
        client.start("POST", self.target("sized", 1), body=bytes(size), stream=True)
        self.outcomes["cut upload"] += 1

    def tunnel(self, client):
        offer = {"Upgrade": "websocket", "Connection": "Upgrade"}
        if client.start("GET", self.target("tunnel", 0), offer).head().status != 101:
            return
        for _ in range(5):
            data = self.random.randbytes(self.random.randrange(1, 50_000))
            client.wire.send(data)
            try:
                assert client.wire.read_exactly(len(data)) == data
            except Closed:
                return  # its server died
        self.outcomes["tunnel"] += 1

    def run(self, stop):
        try:
            while not stop.is_set():
                self.visit()
        finally:
            stop.set()


class Weather:
    """What goes wrong around the clients."""

    def __init__(self, gateway, upstream):
        self.random = random.Random(SEED)
        self.upstream = upstream
        self.servers = [upstream(serve) for _ in range(3)]
        self.gw = gateway(config=self.config(), protocol="tls")

    def config(self, pool=None, servers=3):
        urls = [server.url for server in self.servers[:servers]]
        return {
            "loops": 2,
            "access_log": "access.log",
            "upstreams": {"app": {"servers": urls, "max_idle_time": "1s"}},
            "pools": {"a": pool or {"threads": 2}, "b": {"threads": 2, "max_in_flight": 16}},
            "routes": [{"path": "/a/*", "upstream": "app", "pool": "a", "deadline": "2s"},
                       {"path": "/b/*", "upstream": "app", "pool": "b", "deadline": "2s",
                        "compress": True, "cancel_on_close": True}],
        }

    def resize(self):
        threads = self.random.randrange(1, 5)
        self.gw.reload(self.config(servers=self.random.choice([2, 3, 3]), pool={
            "threads": threads,
            "max_threads": threads + self.random.randrange(4),
            "requests_per_thread": self.random.choice([1, 4, 64]),
            "queue": self.random.choice([2, 64, 1024]),
            "max_streams": self.random.choice([0, 4, 4096]),
            "thread_idle": "100ms",
            "growth": self.random.choice(["eager", "queue_first"]),
            "when_full": self.random.choice(["reject", "drop_oldest"]),
            "adaptive": self.random.random() < 0.7,
        }))

    def restart_a_server(self):
        index = self.random.randrange(len(self.servers))
        self.servers[index].stop()
        time.sleep(self.random.uniform(0, 0.3))
        self.servers[index] = self.upstream(serve, port=self.servers[index].port)

    def hang_a_server(self):
        server, recovered = self.random.choice(self.servers), threading.Event()
        server.handler = lambda request: recovered.wait() and serve(request)
        time.sleep(self.random.uniform(0, 0.5))
        server.handler = serve
        recovered.set()

    def overload(self):
        visitor = Visitor(self.gw, self.random.random())
        clients = [self.gw.connect("http1") for _ in range(150)]
        targets = [visitor.target("slow", 200) for _ in clients]
        calls = [client.start("GET", target) for client, target in zip(clients, targets)]
        for client, call, target in zip(clients, calls, targets):
            with client:
                visitor.check(call, "slow", 200, checksum("GET", target, b""))

    def rotate_the_log(self):
        (self.gw.folder / "access.log").unlink(missing_ok=True)
        self.gw.signal(signal.SIGUSR1)

    def change(self):
        self.random.choice([self.resize] * 3 + [
            self.restart_a_server, self.hang_a_server, self.overload, self.rotate_the_log])()
        self.gw.stats()  # which checks that the counters add up
        for server in self.servers:
            server.requests.clear()  # or a long run would keep every body

    def calm(self):
        """Waits for linkd to be idle under its first configuration."""
        def is_idle():
            stats = self.gw.stats()
            busy = [pool[key] for pool in stats["pools"].values()
                    for key in ("queue", "active", "streams", "leaked")]
            return (not any(busy) and stats["clients"]["open"] == 1 and stats["threads"] == 4
                    and stats["upstreams"]["app"]["connections_open"] == 0)
        self.gw.reload(self.config())
        wait_until(is_idle, self.gw.stats)


def storm(weather, visitors, seconds):
    stop, end = threading.Event(), time.monotonic() + seconds
    with ThreadPoolExecutor(len(visitors)) as threads:
        visits = [threads.submit(visitor.run, stop) for visitor in visitors]
        try:
            while time.monotonic() < end and not stop.wait(0.1):
                weather.change()
        finally:
            stop.set()
    for visit in visits:
        visit.result()


def test_soak(gateway, upstream):
    weather = Weather(gateway, upstream)
    gw = weather.gw
    visitors = [Visitor(gw, SEED * 1000 + number) for number in range(CLIENTS)]
    weather.calm()
    descriptors = gw.descriptors() + 2 * 4  # libcurl takes two more in each worker that is used
    resident = []

    for number in range(ROUNDS):
        storm(weather, visitors, SECONDS / ROUNDS)
        weather.calm()
        wait_until(lambda: gw.descriptors() <= descriptors, "descriptors to be closed")
        resident.append(gw.memory_mib("VmRSS"))
        print(f"round {number + 1}: {gw.stats()['submitted']} requests so far,"
              f" {resident[-1]:.1f} MiB, {gw.descriptors()} descriptors", flush=True)

    outcomes = sum((visitor.outcomes for visitor in visitors), collections.Counter())
    print(dict(outcomes.most_common()), gw.stats()["reload"])
    assert outcomes["whole"] > outcomes.total() / 4
    assert gw.stats()["reload"]["failed"] == 0
    assert "leaked" not in gw.stderr()
    if not SANITIZED:
        assert resident[-1] < max(resident[:ROUNDS // 2]) + 16
