"""Replicas that know nothing of each other, in front of one real server."""

import asyncio
import random
import time

import pytest

from harness import wait_until
from harness.programs import gunicorn

WORKERS, SERVICE_TIME, CLIENT_PATIENCE = 4, 0.05, 2
CAPACITY = WORKERS / SERVICE_TIME
APP = f"""
import time

def app(environ, start_response):
    time.sleep({SERVICE_TIME})
    start_response("200 OK", [("Content-Length", "2")])
    return [b"ok"]
"""


async def served_at(port):
    """When a client had its 200, or None."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        writer.write(b"GET / HTTP/1.1\r\nHost: app\r\n\r\n")
        head = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), CLIENT_PATIENCE)
        return time.monotonic() if head.startswith(b"HTTP/1.1 200") else None
    except asyncio.TimeoutError:
        return None
    finally:
        writer.close()


async def day(ports, phases):
    """Clients arrive at random. Gives each phase's start, and what became of its clients."""
    chance, due, begun = random.Random(1), time.monotonic(), []
    for load, seconds in phases:
        start, clients = due, []
        while due < start + seconds:
            await asyncio.sleep(due - time.monotonic())
            clients.append(asyncio.create_task(served_at(chance.choice(ports))))
            due += chance.expovariate(load * CAPACITY)
        begun.append((start, clients))
    return [(start, await asyncio.gather(*clients)) for start, clients in begun]


@pytest.mark.extended
def test_four_replicas_keep_85_percent_goodput_in_a_threefold_surge(gateway, tmp_path):
    (tmp_path / "slow.py").write_text(APP)
    with gunicorn("slow:app", tmp_path, ("--workers", str(WORKERS))) as address:
        fleet = [gateway(f"http://{address}", access_log="off") for _ in range(4)]
        wait_until(lambda: fleet[0].get().status == 200)
        _, (start, surge), (_, after) = asyncio.run(
            day([gw.port for gw in fleet], [(0.6, 6), (3, 14), (0.6, 8)]))
    goodput = sum(1 for at in surge if at and at < start + 14) / (14 * CAPACITY)
    recovered = sum(map(bool, after)) / len(after)
    print(f"goodput was {goodput:.0%} of capacity, and then {recovered:.0%} were served")
    assert goodput >= 0.85
