"""What happens around the clients, one thing at a time."""

import signal
import time
import uuid

from harness import PATIENCE, Http1Client, Wire, wait_until

from .question import Question
from .site import QUOTA, ROUTES, Route
from .visitor import Visitor

OPEN_ROUTES = [route for route in ROUTES if route.guard == "open"]


class Weather(Visitor):
    def __init__(self, site, seed, upgrade):
        super().__init__(site, seed)
        self.gw, self.follow_upgrade = site.gw, upgrade
        self.protocol = "http1"
        self.deck, self.retired = [], []
        self.upgrades = 0

    def change(self):
        """The changes come as from a shuffled deck, so that none is long in coming."""
        if not self.deck:
            self.deck = [self.resize, self.resize, self.restart_a_server, self.hang_a_server,
                         self.move_servers, self.overload, self.crowd, self.purge, self.spend_quota,
                         self.show_certificate, self.rotate_the_log, self.fail_an_upgrade]
            self.deck += [self.restart_redis] * bool(self.site.redis)
            self.deck += [self.rename_the_site] * bool(self.site.pebble)
            self.random.shuffle(self.deck)
        self.deck.pop()()
        self.revisit()
        self.gw.stats()  # which checks that the pools' counters add up
        self.site.forget_requests()

    # The operator

    def resize(self):
        choose, threads = self.random.choice, self.random.randrange(5)
        pool = {"threads": threads, "queue": choose([2, 64, "auto"]),
                "max_streams": choose([0, 4, "auto"]),
                "when_full": choose(["reject", "drop_oldest"]), "adaptive": choose([True, False])}
        if threads:
            pool |= {"max_threads": threads + self.random.randrange(4), "thread_idle": "100ms",
                     "requests_per_thread": choose([1, 4, 64]),
                     "growth": choose(["eager", "queue_first"])}
        first, second, third = self.site.servers.urls[:3]
        servers = [first, {"url": second, "weight": choose([1, 3])}, *choose([
            [], [third], [{"url": third, "backup": True}], [{"url": third, "state": "draining"}]])]
        name = choose(["workers", "libcurl-workers", "http2-workers"])
        self.gw.reload(self.site.config({name: pool}, servers))

    def rename_the_site(self):
        self.site.host = f"shop-{uuid.uuid4().hex[:8]}.example.test"
        self.gw.reload(self.site.config())

    def rotate_the_log(self):
        self.site.access_log.unlink(missing_ok=True)
        self.gw.signal(signal.SIGUSR1)

    def upgrade(self):
        assert self.gw.stats()["reload"]["failed"] == 0
        self.retired.append(self.follow_upgrade(self.gw))
        self.upgrades += 1

    def fail_an_upgrade(self):
        failed, config = self.gw.stats()["upgrade"]["failed"], self.gw.config
        self.gw.write_config("routes: nonsense")
        self.gw.signal(signal.SIGUSR2)
        wait_until(lambda: self.gw.stats()["upgrade"]["failed"] > failed, "the upgrade to fail")
        self.gw.write_config(config)

    # The services

    def restart_a_server(self):
        self.site.servers.restart(self.random.randrange(4), self.random.uniform(0, 0.3))

    def hang_a_server(self):
        self.site.servers.hang(self.random.randrange(4), self.random.uniform(0, 0.5))

    def move_servers(self):
        for source in self.site.sources:
            source.announce(
                self.random.sample(self.site.servers.all[:3], self.random.randrange(1, 4)))

    def restart_redis(self):
        self.site.redis.stop()
        time.sleep(self.random.uniform(0, 0.3))
        self.site.redis.start()

    # Clients whose answers depend on each other's, so that no upgrade may come between them

    def at_once(self, questions, leavers=0):
        clients = [self.gw.connect("http1") for _ in questions]
        for client, question in zip(clients, questions):
            self.ask(client, question)
        for client in clients[:leavers]:
            client.wire.reset()
        for client, question in zip(clients[leavers:], questions[leavers:]):
            with client:
                self.hear(client, question)

    def overload(self):
        route = self.random.choice(OPEN_ROUTES)
        self.at_once([Question(route, 200, "slow") for _ in range(100)])

    def cached_route(self):
        return self.random.choice([route for route in OPEN_ROUTES if route.caches])

    def crowd(self):
        choose, route = self.random.choice, self.cached_route()
        size, name = choose([4000, 300_000, 1_500_000]), choose(["public", "stale", "private"])
        self.at_once([Question(route, size, choose(["slow", "slow", "chunked", "cut", "die"]), name,
                               variant=choose(["stable", "beta"])) for _ in range(12)],
                     leavers=choose([0, 1, 4]))

    def revisit(self):
        """Visitors seldom come back to a page once it is stale."""
        self.at_once([Question(Route("native", "open", "cached"), 6000, name="public")])

    def purge(self):
        """No visitor asks for a page of this size."""
        route = self.cached_route()
        before, write, after = (Question(route, 5000, name="lasting", method=method)
                                for method in ("GET", "PUT", "GET"))
        self.at_once([before])
        if self.random.random() < 0.5:
            self.empty_the_cache(f"prefix={route.prefix}/")
        else:
            self.at_once([write])
            if write.response.status != 200:
                return
        self.at_once([after])
        assert after.response.headers.get("X-Made-For", after.ticket) == after.ticket, \
            f"{after} got a purged answer"

    def empty_the_cache(self, query="prefix=/"):
        with self.gw.connect("http1", self.gw.admin_address) as client:
            assert client.request("DELETE", f"/cache?{query}").status == 200

    def spend_quota(self):
        headers = {"X-Ticket": uuid.uuid4().hex}
        statuses = [self.gw.get("/quota", headers).status for _ in range(QUOTA + 2)]
        self.asked += len(statuses)
        self.answered += len(statuses)
        assert statuses == [200] * QUOTA + [429] * 2

    def show_certificate(self):
        context = self.site.certificates.client_context()
        context.load_cert_chain(*self.site.certificates.issue("carol"))
        question = Question(self.random.choice(OPEN_ROUTES), 200, name="personal", identity="carol")
        with Http1Client(Wire.connect(self.site.addresses["mutual"], context), "") as client:
            self.hear(client, self.ask(client, question))

    def await_certificate(self):
        def figures():
            return self.gw.stats()["acme"][0]
        wait_until(lambda: figures()["expires_at"], figures, 3 * PATIENCE)
        pebble, host = self.site.pebble, self.site.host
        with Http1Client(Wire.connect(pebble.https, pebble.trust, host), host) as client:
            assert client.get("/hello").status == 200
