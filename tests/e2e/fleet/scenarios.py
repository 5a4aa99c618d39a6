"""What test_fleet.py runs, each in a network namespace that has only its loopback interface."""

import contextlib
import socket
import time
from collections import Counter
from functools import partial
from pathlib import Path

import pytest
from sources import Consul, Dnsmasq, Kubernetes

from harness import wait_until
from harness.load import load
from harness.programs import libraryd, run


@pytest.fixture
def start_source(tmp_path, certificates):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this through test_fleet.py"
    run("ip", "link", "set", "lo", "up")
    run("ip", "route", "add", "local", "198.18.0.0/15", "dev", "lo")  # Kubernetes refuses 127/8
    with contextlib.ExitStack() as started:
        def start(kind):
            source = started.enter_context(contextlib.closing(kind(tmp_path, certificates)))
            source.start()
            return source
        yield start


def start_linkd(gateway, source):
    gw = gateway(config=source.config, **source.launch)
    gw.address = f"127.0.0.1:{gw.port}"
    gw.admin_address = gw.admin_address and f"127.0.0.1:{gw.admin_address.rpartition(':')[2]}"
    return gw


def clients(gw, methods, path):
    """Each keeps one connection, and sends up to 100 requests a second."""
    return load(*(partial(gw.connect().request, method, path, body={"POST": "x"}.get(method))
                  for method in methods), pause=0.01)


def figures(gw):
    return gw.stats()["upstreams"]["app"]


def in_use(gw):
    return {each["address"].partition(":")[0] for each in figures(gw)["servers"]
            if each["healthy"] or each["in_flight"]}


def unhurried(request):
    time.sleep(0.01)
    request.respond(200, "ok")


@pytest.mark.parametrize("kind", [Kubernetes, Consul, Dnsmasq])
def test_no_request_fails(kind, start_source, gateway, upstream):
    """Every server is replaced, the source stops and starts, and every server is replaced again."""
    source = start_source(kind)
    addresses = (f"198.18.0.{n}" for n in range(1, 10))
    apps, delays = {}, []

    def add_app():
        ip = next(addresses)
        apps[ip] = upstream(unhurried, host=ip, port=8080)

    def announce(leaving=()):
        source.announce(list(apps), list(leaving))
        began = time.monotonic()
        wait_until(lambda: in_use(gw) == set(apps), lambda: f"{list(apps)} in {figures(gw)}")
        delays.append(time.monotonic() - began)

    def replace_all():
        for ip in list(apps):
            old = apps.pop(ip)
            add_app()
            announce(leaving=[ip])
            old.stop()
            for app in apps.values():
                app.wait_for(len(app.requests) + 5)

    for _ in range(3):
        add_app()
    source.announce(list(apps), [])
    gw = start_linkd(gateway, source)
    announce()
    with clients(gw, ["GET", "POST"] * 2, "/") as statuses:
        replace_all()

        source.stop()
        wait_until(lambda: figures(gw)["discovery_failing"])
        so_far = len(statuses)
        wait_until(lambda: len(statuses) > so_far + 300)
        source.start()
        source.announce(list(apps), [])
        wait_until(lambda: not figures(gw)["discovery_failing"])

        replace_all()
    print(f"{Counter(statuses)}; the slowest change took {max(delays):.2f} s")
    assert figures(gw)["connections_failed"] == 0


def cpu_seconds(gw):
    """Of each thread."""
    return Counter({task.name: int((task / "schedstat").read_text().split()[0]) / 1e9
                    for task in Path(f"/proc/{gw.pid}/task").iterdir()})


def test_thousands_of_pods_that_keep_changing_stall_no_loop(start_source, gateway):
    """A stall is 100 ms by the clock, which a busy machine can cause by itself. So this allows each
    thread a fifth of that in CPU time for a change, with the requests and scrapes of that time."""
    source = start_source(Kubernetes)

    def put_slice(number, first):
        source.put_slice(f"web-{number}", [{"addresses": [f"198.19.{number}.{n}"]}
                                           for n in range(first, first + 100)])

    for number in range(50):
        put_slice(number, 1)
    with libraryd("0.0.0.0:8080"):
        gw = start_linkd(gateway, source)
        wait_until(lambda: figures(gw)["healthy_servers"] == 5000)
        with clients(gw, ["GET"] * 4, "/books/1") as statuses:
            began, cpu_before = time.monotonic(), cpu_seconds(gw)
            for change in range(100):
                time.sleep(max(began + change / 10 - time.monotonic(), 0))
                put_slice(change % 50, 2 + change // 50)
                if change % 20 == 0:
                    gw.admin("/metrics")
            took, cpu = time.monotonic() - began, cpu_seconds(gw) - cpu_before
        wanted = {f"198.19.{number}.{n}" for number in range(50) for n in range(3, 103)}
        wait_until(lambda: in_use(gw) == wanted)
        stalls = sum(loop["stalls"] for loop in gw.stats()["loops"])
    print(f"{Counter(statuses)}; 100 changes in {took:.1f} s; {stalls} stalls; CPU: {cpu}")
    assert max(cpu.values()) / 100 < 0.02
