"""The linkd under test, with a route for each way upstream, behind each guard, with each filter."""

import itertools
from typing import NamedTuple

from harness.dns import SERVICE
from harness.gateway import config_text

from .services import Accounts, Servers
from .sources import Consul, Dns, Kubernetes

LOOPS = 3
WAYS = ["native", "workers", "libcurl", "libcurl-workers", "http2", "http2-workers", "tls",
        "socks", "consul", "kubernetes", "srv", "split"]
GUARDS = ["open", "listed", "limited", "api_keys", "basic", "jwt", "forward"]
FILTERS = {
    "plain": {},
    "streamed": {"buffer_request": 0, "cancel_on_close": True},
    "spooled": {"spool": True},
    "compressed": {"compress": True},
    "rewritten": {"replace_prefix": "/v2", "cors": "https://shop.test"},
    "cached": {"cache": True},
    "cached-compressed": {"cache": True, "compress": True},
}
DENIED = "192.0.2.9"  # only ever named in a PROXY header
QUOTA = 5


class Route(NamedTuple):
    way: str
    guard: str
    filter: str

    @property
    def prefix(self):
        return "/" + "/".join(self)

    @property
    def caches(self):
        return "cache" in FILTERS[self.filter]

    def upstream_target(self, target, variant):
        if self.filter != "rewritten":
            return target
        return ("/beta" if variant == "beta" else "/v2") + target.removeprefix(self.prefix)


ROUTES = [Route(*each) for each in itertools.product(WAYS, GUARDS, FILTERS)]


class Site:
    """`redis` and `pebble` are running, or None."""

    def __init__(self, gateway, upstream, certificates, free_port, folder, hosts, proxy, redis,
                 pebble):
        self.proxy, self.redis, self.pebble = proxy, redis, pebble
        self.certificates = certificates
        self.servers = Servers(upstream, certificates.issue())
        self.consul = Consul(upstream, self.servers.all[:3])
        self.kubernetes = Kubernetes(upstream, self.servers.all[:3])
        self.sources = [self.consul, self.kubernetes, Dns(hosts, self.servers.all[:3])]
        self.accounts = Accounts(upstream, folder)
        self.addresses = {name: f"127.0.0.1:{free_port()}"
                          for name in ("plain", "tls", "proxied", "mutual", "admin")}
        self.host = "shop-0.example.test"  # of the automatic certificate
        self.access_log = folder / "access.log"
        self.routes_file = folder / "routes.conf"
        self.routes_file.write_text(config_text({"routes": [*map(self.route, ROUTES)]}))
        self.gw = gateway(config=self.config())

    def route(self, route):
        settings = {"path": f"{route.prefix}/*", "deadline": "2s", **FILTERS[route.filter]}
        if route.way == "split":
            settings["split"] = {"native": 2, "libcurl": 1, "http2-workers": 1}
        else:
            settings["upstream"] = route.way
        if route.guard in self.accounts.auth:
            settings["auth"] = {route.guard: self.accounts.auth[route.guard]}
        settings |= {"listed": {"allow": ["127.0.0.0/8", "192.0.2.0/24"], "deny": DENIED},
                     "limited": {"rate_limit": {"rate": "20/s", "burst": 8}}}.get(route.guard, {})
        if route.filter == "rewritten":
            settings |= {"strip_prefix": route.prefix, "routes": [
                {"name": route.prefix},
                {"name": f"{route.prefix} beta", "when": {"headers": {"X-Variant": "beta"}},
                 "replace_prefix": "/beta"}]}
        return settings

    def upstreams(self, servers):
        plain = {"servers": servers or self.servers.urls[:3], "max_idle_time": "300ms"}
        return {
            "native": plain,
            "workers": plain | {"health_check": {"path": "/up", "interval": "500ms"}},
            "libcurl": plain | {"client": "libcurl"},
            "libcurl-workers": plain | {"client": "libcurl"},
            "http2": plain | {"protocol": "http2"},
            "http2-workers": plain | {"protocol": "http2", "sticky": {"header": "X-Variant"}},
            "tls": plain | {"servers": self.servers.urls[3], "ca_file": self.certificates.ca},
            "socks": plain | {"client": "libcurl", "proxy": self.proxy},
            "consul": plain | {"servers": "consul://app"},
            "kubernetes": plain | {"servers": "kubernetes://app.shop:http"},
            "srv": plain | {"servers": f"srv://{SERVICE}", "sticky": "cookie"},
            "accounts": plain | {"servers": self.accounts.server.url},
        }

    def config(self, pools=None, servers=None):
        at, tls = self.addresses, self.certificates.issue().config
        config = {
            "listen": [at["plain"], {"address": at["tls"], "tls": tls},
                       {"address": at["proxied"], "proxy_protocol": True},
                       {"address": at["mutual"], "tls": tls, "client_ca": self.certificates.ca}],
            "admin_listen": at["admin"],
            "trusted_proxies": "127.0.0.1",
            "loops": LOOPS,
            "access_log": self.access_log,
            "cache": {"memory": "8MiB", "max_object": "1MiB"},
            "compression": {"threads": 2},
            "consul": self.consul.server.url,
            "kubernetes": self.kubernetes.server.url,
            "upstreams": self.upstreams(servers),
            "pools": {"workers": {"threads": 2}, "libcurl": {"threads": 0},
                      "libcurl-workers": {"threads": 2, "max_in_flight": 16},
                      "http2-workers": {"threads": 2}, "socks": {"threads": 0}} | (pools or {}),
            "include": self.routes_file,
            "routes": [{"path": "/quota", "respond": {},
                        "rate_limit": {"rate": f"{QUOTA}/h", "by": {"header": "X-Ticket"}}}],
        }
        if self.redis:
            config["rate_limit_store"] = self.redis.url
        if self.pebble:
            config["acme"] = self.pebble.settings
            config["listen"] += [self.pebble.http, {"address": self.pebble.https, "tls": "auto"}]
            config["routes"] += [{"name": "hi", "path": "/hello", "host": self.host, "respond": {}}]
        return config

    def forget_requests(self):
        """Or a long run would keep every body."""
        for server in [*self.servers.all, self.consul.server, self.kubernetes.server,
                       self.accounts.server]:
            assert not server.errors, server.errors
            server.requests.clear()
