"""The clients, of which some vanish or stall."""

import collections
import random
import time

from harness import Closed, Http2Client

from .origin import CACHE_CONTROL, GRPC
from .question import Question
from .services import STRANGER, USERS
from .site import DENIED, ROUTES

SIZES = [0, 1, 200, 200, 200, 4000, 4000, 65536, 65537, 300_000, 1_500_000]
KINDS = ["sized"] * 10 + ["chunked"] * 5 + ["binary", "events", "slow", "hang", "die", "cut"]


class Visitor:
    """One client after another, each on a connection of its own and to one route."""

    def __init__(self, site, seed):
        self.site = site
        self.random = random.Random(seed)
        self.outcomes = collections.Counter()
        self.served = collections.Counter()  # whole answers, by each feature that they used
        self.asked = self.answered = 0

    def run(self, stop):
        try:
            while not stop.is_set():
                self.visit(stop)
        finally:
            stop.set()

    def visit(self, stop):
        self.route = self.random.choice(ROUTES)
        self.page = {"name": self.random.choice([*CACHE_CONTROL]),
                     "size": self.random.choice([4000, 4000, 300_000, 1_500_000])}
        with self.connect() as client:
            at_once = 4 if isinstance(client, Http2Client) else 1
            for _ in range(self.random.randrange(1, 20 // at_once + 1)):
                questions = [self.ask(client, self.question(client)) for _ in range(at_once)]
                if not all([self.hear(client, each) for each in questions]) or stop.is_set():
                    return
            last = [self.vanish, self.stall, self.cut_upload] + [self.tunnel] * (at_once == 1)
            self.random.choice(last)(client)

    def connect(self):
        self.protocol = self.random.choice(["http1", "proxied", "tls", "http2", "h2c"])
        self.address = self.random.choice([DENIED, "192.0.2.1"]) * (self.protocol == "proxied")
        if not self.address:
            return self.site.gw.connect(self.protocol)
        client = self.site.gw.connect("http1", self.site.addresses["proxied"])
        client.wire.send(f"PROXY TCP4 {self.address} 192.0.2.2 1024 80\r\n")
        return client

    def as_someone(self, **details):
        question = Question(self.route, variant=self.random.choice(["stable"] * 3 + ["beta"]),
                            **details)
        if credentials := self.site.accounts.credentials.get(self.route.guard):
            question.identity = self.random.choice(USERS * 5 + [STRANGER])
            question.headers |= credentials[question.identity]
            question.refusal = "unauthorized" if question.identity == STRANGER else None
        if self.route.guard == "listed" and self.address == DENIED:
            question.refusal = "forbidden"
        return question

    def question(self, client):
        choose = self.random.choice
        headers = {"Accept-Encoding": choose(["identity", "gzip", "br", "zstd"]), "TE": "trailers"}
        details = {"kind": choose(KINDS), "size": choose(SIZES), "headers": headers,
                   "method": choose(["GET"] * 4 + ["HEAD", "POST", "POST", "PUT"])}
        if details["kind"] == "hang":
            headers["X-Request-Timeout-Ms"] = self.random.randrange(1, 60)
        if self.route.caches and self.random.random() < 0.8:
            details |= self.page | {"method": choose(["GET"] * 9 + ["HEAD"])}
            headers |= choose([{}] * 7 + [{"Range": "bytes=10-99"}])
        if details["method"] in ("POST", "PUT"):
            details["body"] = self.random.randbytes(choose(SIZES))
        if details["method"] == "POST" and isinstance(client, Http2Client) and choose([0, 1]):
            headers["Content-Type"] = GRPC
        return self.as_someone(**details)

    def ask(self, client, question):
        unsized = bool(question.body) and self.random.random() < 0.4
        self.asked += 1
        question.ask(client, stream=unsized)
        if unsized:
            question.call.finish()
        return question

    def hear(self, client, question):
        """Returns whether the connection can go on."""
        try:
            outcome = question.judge(self.site.servers.dead)
        except Closed:
            assert getattr(question.call, "turned_away", False), f"{question} got no answer"
            self.outcomes["told to go away"] += 1
            return False

        response = question.response
        self.answered += 1
        self.outcomes[outcome] += 1
        if outcome == "whole":
            self.served.update([*question.route, f"{self.protocol} client",
                                response.headers.get("Content-Encoding", "identity"),
                                response.headers["Content-Type"]])
        return (response.whole and response.headers.get("Connection") != "close"
                and not getattr(client, "goaway", None))

    def begin(self, client, outcome, stream=False, **details):
        self.asked += 1
        self.outcomes[outcome] += 1
        return self.as_someone(**details).ask(client, stream)

    def vanish(self, client):
        page = self.page if self.route.caches else {"size": 300_000}
        call = self.begin(client, "vanished", kind=self.random.choice(KINDS), **page)
        time.sleep(self.random.choice([0, 0.002, 0.02]))
        self.random.choice([call.abort, client.wire.reset, client.close])()

    def stall(self, client):
        self.begin(client, "stalled", kind="chunked", size=6_000_000, name="lasting")
        time.sleep(self.random.uniform(0, 0.3))

    def cut_upload(self, client):
        self.begin(client, "cut upload", stream=True, kind="unfinished", size=1, method="POST",
                   body=bytes(self.random.choice(SIZES[1:])))

    def tunnel(self, client):
        offer = {"Upgrade": "websocket", "Connection": "Upgrade"}
        head = self.begin(client, "tunnel", kind="tunnel", size=0, headers=offer).head()
        if head.status != 101:
            return
        for _ in range(5):
            data = self.random.randbytes(self.random.randrange(1, 50_000))
            client.wire.send(data)
            try:
                assert client.wire.read_exactly(len(data)) == data
            except Closed:
                assert head.headers["X-Origin"] in self.site.servers.dead, "a tunnel was cut"
                return
        self.served["tunnel"] += 1
