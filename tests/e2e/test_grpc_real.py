"""gRPC with etcd, and under a surge."""

import asyncio
import random
import subprocess
import time

import grpc
import pytest

from harness import PATIENCE, wait_until
from harness.grpc_peer import OPTIONS, GrpcServer
from harness.programs import run

pytestmark = pytest.mark.extended


@pytest.fixture
def etcd(tmp_path, free_port):
    url, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    command = ["etcd", "--data-dir", tmp_path / "etcd", "--listen-client-urls", url,
               "--advertise-client-urls", url, "--listen-peer-urls", peer,
               "--initial-advertise-peer-urls", peer, "--initial-cluster", f"default={peer}"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: run("etcdctl", "--endpoints", url, "put", "up", "1",
                                   check=False).returncode == 0, timeout=3 * PATIENCE)
            yield url
        finally:
            process.kill()


def test_etcdctl_puts_and_watches(gateway, etcd):
    gw = gateway(etcd, route={"deadline": "1s"})
    etcdctl = ["etcdctl", "--endpoints", gw.address]
    command = ["timeout", "60", *etcdctl, "watch", "--rev=1", "shelf"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch:
        try:
            for value in ("first", "after the deadline"):
                assert run(*etcdctl, "put", "shelf", value).stdout == "OK\n"
                assert [watch.stdout.readline() for _ in range(3)] == \
                    ["PUT\n", "shelf\n", f"{value}\n"]
                time.sleep(1.5)
        finally:
            watch.terminate()
    [watched] = [line for line in gw.access_log(3) if line["path"].endswith("/Watch")]
    assert (watched["reason"], watched["grpc_status"]) == ("client_closed", 1)


def test_a_threefold_surge_keeps_its_goodput_with_nothing_tuned(gateway, free_port):
    """The server's queue has no bound, and only its callers have a short deadline."""
    workers, work, calm, surge, patience = 8, 0.1, 5, 20, 1
    capacity = workers / work
    server = GrpcServer(f"127.0.0.1:{free_port()}", workers=workers,
                        unary_unary=lambda request, _: time.sleep(work) or request)
    gw = gateway(server)

    async def offer(call, rate, seconds):
        """Open loop. Gives how many calls succeeded."""
        arrivals, calls = random.Random(1), []
        due = began = time.monotonic()
        while (due := due + arrivals.expovariate(rate)) < began + seconds:
            await asyncio.sleep(due - time.monotonic())
            calls.append(call(b"", timeout=patience))
        return sum([await each.code() == grpc.StatusCode.OK for each in calls])

    async def day():
        async with grpc.aio.insecure_channel(gw.address, OPTIONS) as channel:
            call = channel.unary_unary("/test/unary_unary")
            await offer(call, capacity / 2, calm)
            return await offer(call, 3 * capacity, surge)

    try:
        goodput = asyncio.run(day()) / (capacity * (surge + patience))
    finally:
        server.stop()
    print(f"goodput {goodput:.1%}")
    assert goodput >= 0.85
