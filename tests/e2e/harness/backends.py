"""The ways in which linkd can reach an upstream, so that one set of cases runs over them all."""

import json
from dataclasses import dataclass

import pytest


@dataclass(frozen=True)
class Backend:
    """`keys` go into each upstream's settings."""

    keys: dict
    has_workers: bool

    @property
    def client(self):
        return self.keys["client"]

    def shape(self, config):
        """`config` as it is for this backend. A pool's `threads: 1` asks for one set of
        connections, which without workers takes one loop."""
        config = json.loads(json.dumps(config, default=str))
        upstreams, pools = config.get("upstreams", {}), config.setdefault("pools", {})
        for name, upstream in upstreams.items():
            upstreams[name] = self.keys | (upstream if isinstance(upstream, dict)
                                           else {"servers": upstream})
        for route in config["routes"]:
            if "upstream" in route:
                pools.setdefault(route.get("pool", route["upstream"]), {})
        for pool in pools.values():
            if self.has_workers or "requests_per_thread" in pool:
                pool.setdefault("threads", 2)
                continue
            if pool.get("threads") == 1:
                config["loops"] = 1
            pool["threads"] = 0
        return config


BACKENDS = {
    "native": Backend({"client": "native"}, has_workers=False),
    "native+workers": Backend({"client": "native"}, has_workers=True),
    "libcurl": Backend({"client": "libcurl"}, has_workers=False),
    "libcurl+workers": Backend({"client": "libcurl"}, has_workers=True),
    "http2": Backend({"client": "native", "protocol": "http2"}, has_workers=False),
    "http2+workers": Backend({"client": "native", "protocol": "http2"}, has_workers=True),
}


def only(*names):
    """Marks a test that takes `backend` as being for these alone."""
    return pytest.mark.parametrize("backend", names, indirect=True)


# A client's protocol and a backend meet only in the exchange's pipes, so each of the one need not
# meet each of the other.
PAIRS = [("http1", "native"), ("http2", "native"), ("tls", "native+workers"), ("http1", "libcurl"),
         ("http2", "libcurl+workers"), ("http2", "http2"), ("http1", "http2+workers")]
