"""A seeded mix of every feature at once, amid clients that vanish or stall, servers that die, hang
and return, reloads, upgrades and overload. soak/ has the parts.

A run is storms, each followed by a calm in which linkd must have let go of everything. Only the
first third has upgrades: one process then lasts through the rest, so that a leak has time to show.
$SOAK_SECONDS and $SOAK_SEED set the run, and `make soak` makes it a long one."""

import collections
import functools
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import SANITIZED, wait_until
from harness.dns import Hosts
from harness.pebble import Pebble
from harness.programs import forward_proxy, preload
from harness.redis import Redis
from soak.site import FILTERS, GUARDS, LOOPS, WAYS, Site
from soak.visitor import Visitor
from soak.weather import Weather

SECONDS = float(os.environ.get("SOAK_SECONDS", 3))
SEED = int(os.environ.get("SOAK_SEED", 1))
ROUNDS = max(3, min(int(SECONDS // 10), 9), int(SECONDS // 60))
IS_LONG = SECONDS >= 60
CLIENTS = 12
CHANGES_PER_UPGRADE = 8
WORKERS = 6
OWN_BLOCK = 4096  # of the request for /stats
LIBCURL_DESCRIPTORS = 2 * (LOOPS + 2)  # it takes two in each thread, when first used there

# What the second half of a run may add. A sanitizer has its own heap, and looks for leaks itself.
MEASURES_MEMORY = IS_LONG and not SANITIZED
HEAP_GROWTH_MIB = 1
RESIDENT_GROWTH_MIB = 4 * (LOOPS + WORKERS)  # the free memory that each thread's arena may keep


@pytest.fixture(params=["alone", pytest.param("with_redis_and_acme", marks=pytest.mark.extended)])
def site(request, gateway, upstream, certificates, free_port, tmp_path):
    redis = pebble = None
    if request.param != "alone":
        redis, pebble = Redis(free_port(), tmp_path), Pebble(tmp_path, certificates, free_port)
        redis.start()
        request.addfinalizer(redis.stop)
        request.addfinalizer(pebble.stop)
        pebble.start(bad_nonces=5)
    env = preload("fake_dns", tmp_path)
    if MEASURES_MEMORY:  # what is free in a thread's cache would count as in use
        env["LD_PRELOAD"] += " " + preload("heap_meter", tmp_path)["LD_PRELOAD"]
        env["GLIBC_TUNABLES"] = "glibc.malloc.tcache_count=0"
    hosts = Hosts(tmp_path, env)
    for name in ("localhost", "127.0.0.1"):
        hosts.set(name, "127.0.0.1")
    with forward_proxy("socks5", free_port(), tmp_path) as proxy:
        yield Site(functools.partial(gateway, **hosts.launch), upstream, certificates, free_port,
                   tmp_path, hosts, proxy, redis, pebble)


def storm(weather, visitors, seconds, with_upgrades):
    stop, end = threading.Event(), time.monotonic() + seconds
    with ThreadPoolExecutor(len(visitors)) as threads:
        visits = [threads.submit(visitor.run, stop) for visitor in visitors]
        try:
            changes = 0
            while time.monotonic() < end and not stop.wait(0.1):
                if with_upgrades and changes % CHANGES_PER_UPGRADE == 0:
                    weather.upgrade()
                weather.change()
                changes += 1
        finally:
            stop.set()
    for visit in visits:
        visit.result()


def still_held(stats):
    """Whatever an idle linkd should not have."""
    held = {f"{name}.{key}": pool[key] for name, pool in stats["pools"].items()
            for key in ("queue", "active", "streams", "leaked")}
    for name, upstream in stats["upstreams"].items():
        held[f"{name}.connections_open"] = upstream["connections_open"]
        held[f"{name}.in_flight"] = sum(server["in_flight"] for server in upstream["servers"])
    held |= {f"{name}.failing": each["failing"] for name, each in stats["dependencies"].items()}
    held |= {"clients": stats["clients"]["open"] - 1, "threads": stats["threads"] - WORKERS,
             "spool": stats["memory"]["spool_bytes"], "waiting": stats["cache"]["waiting"],
             "blocks": stats["memory"]["used_bytes"] - OWN_BLOCK}
    return {name: value for name, value in held.items() if value}


def calm(site, weather):
    """Waits for linkd to be idle under its first configuration, and gives its figures."""
    gw = site.gw
    gw.reload(site.config())
    while weather.retired:
        old = weather.retired.pop()
        wait_until(lambda: old.poll() is not None, "an old process to exit")
        assert old.returncode == 0
    if site.pebble:
        weather.await_certificate()
    wait_until(lambda: not still_held(gw.stats()), lambda: f"the end of {still_held(gw.stats())}")
    weather.empty_the_cache()
    site.servers.posts.clear()
    return gw.stats()


def finished(gw):
    """The requests that linkd has counted for the visitors' routes. It must have logged all."""
    def counted(labels=""):
        return sum(value for name, value in gw.metrics().items()
                   if name.startswith(f"linkd_requests_total{labels}"))

    def unlogged():
        return counted() - gw.stats()["log"]["access_written"]
    wait_until(lambda: unlogged() == 0, lambda: f"{unlogged()} requests to be logged")
    return int(counted('{route="/'))


def heap_mib(gw):
    """Apart from spare blocks and the cache's notes of what it can't store, which both expire."""
    def expiring():
        stats = gw.stats()
        return stats["memory"]["cached_bytes"] + stats["cache"]["used_bytes"]

    def steady_reading():
        before, reading = expiring(), gw.folder.parent / f"heap.{gw.pid}"
        reading.unlink()
        wait_until(reading.exists)
        heap = int(reading.read_text())
        return abs(expiring() - before) < 2**17 and (heap - before) / 2**20
    return wait_until(steady_reading)


def tally(gw, clients):
    return collections.Counter(finished=finished(gw), asked=sum(each.asked for each in clients),
                               answered=sum(each.answered for each in clients))


def test_soak(site, upgrade):
    gw = site.gw
    weather = Weather(site, SEED, upgrade)
    visitors = [Visitor(site, SEED * 1000 + number) for number in range(CLIENTS)]
    everyone = [weather, *visitors]
    calm(site, weather)
    descriptors = gw.descriptors() + LIBCURL_DESCRIPTORS
    resident, heap = [], []

    for number in range(ROUNDS):
        with_upgrades = number < ROUNDS // 3
        before = tally(gw, everyone)
        storm(weather, visitors, SECONDS / ROUNDS, with_upgrades)
        stats = calm(site, weather)
        wait_until(lambda: gw.descriptors() <= descriptors,
                   lambda: f"{gw.descriptors()} descriptors to fall to {descriptors}")
        assert stats["reload"]["failed"] == 0 and stats["cache"]["responses"] == 0
        after = tally(gw, everyone)
        if not with_upgrades:
            gained = after - before
            assert gained["answered"] <= gained["finished"] <= gained["asked"], gained
        resident.append(gw.memory_mib("VmRSS"))
        if MEASURES_MEMORY:
            heap.append(heap_mib(gw))
        print(f"round {number + 1}: {after['asked']} requests and {weather.upgrades} upgrades so"
              f" far, {gw.descriptors()} descriptors, {resident[-1]:.1f} MiB resident",
              *(f"{each:.2f} MiB of heap" for each in heap[-1:]), sep=", ", flush=True)

    outcomes = sum((each.outcomes for each in everyone), collections.Counter())
    served = sum((each.served for each in everyone), collections.Counter())
    print(dict(outcomes.most_common()), dict(served), stats["cache"], sep="\n")
    assert outcomes["whole"] > outcomes.total() / 4
    assert "leaked" not in gw.stderr()
    if IS_LONG:
        assert served.keys() >= {*WAYS, *GUARDS, *FILTERS, "gzip", "br", "zstd", "tunnel",
                                 "application/grpc"}
        assert all(stats["cache"][key] for key in ("hits", "collapsed", "purged"))
        assert any(upstream["retries"] for upstream in stats["upstreams"].values())
    if MEASURES_MEMORY:
        assert heap[-1] < heap[ROUNDS // 2] + HEAP_GROWTH_MIB, heap
        most = max(resident[:ROUNDS // 2 + 1]) + RESIDENT_GROWTH_MIB
        wait_until(lambda: gw.memory_mib("VmRSS") < most, f"free pages to go back: {resident}")
