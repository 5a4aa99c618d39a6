"""Days in front of gunicorn or Node, through a gateway that is told nothing about them.

After six calm seconds, each crowd asks at its second rate for twenty. A visit counts as served if
all of its requests get a 200 within its patience. Every gateway meets the same arrivals and work.
"""

import asyncio
import contextlib
import random
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from . import gateways
from .caller import Caller

APPS = Path(__file__).parent / "apps"
CALM, BUSY = 6, 20


@dataclass(frozen=True)
class Crowd:
    path: str
    rates: tuple[float, float]  # visits a second
    work: tuple[float, float]  # mean seconds for a request
    patience: float = 2
    possible: float = float("inf")  # visits a second that the server could do
    requests: int = 1  # in a visit
    at_once: int = 1


@dataclass(frozen=True)
class Day:
    server: str
    crowds: tuple[Crowd, ...]


QUICK = (0.04, 0.04)  # gunicorn's six workers can do 150 of these a second
DAYS = {
    "steady": Day("gunicorn", (Crowd("/items", (60, 115), QUICK),)),
    "batch": Day("gunicorn", (Crowd("/items", (0, 0.2), QUICK, 60, requests=500, at_once=250),)),
    "slowdown": Day("node", (Crowd("/items", (100, 300), (0.04, 0.8), 4),)),
    "polls": Day("node", (Crowd("/items", (60, 60), QUICK), Crowd("/poll", (0, 30), (8, 8), 40))),
    "outlasted": Day("node", (Crowd("/items", (10, 10), (0.03, 1.6), 60),
                              Crowd("/items", (30, 30), (0.03, 1.6), 1))),
    "surge": Day("gunicorn", (Crowd("/items", (80, 450), QUICK, possible=150),)),
    "pages": Day("gunicorn", (Crowd("/parts", (3, 15), QUICK, 3, 7.5, requests=20, at_once=6),)),
    "database": Day("node", (Crowd("/orders", (30, 150), (0.1, 0.1), possible=50),
                             Crowd("/items", (80, 80), (0.01, 0.01)))),
    "slow-path": Day("gunicorn", (Crowd("/items", (50, 50), QUICK),
                                  Crowd("/report", (8, 8), (0.04, 2), 10, possible=2))),
}


@contextlib.contextmanager
def serving(server: str) -> Iterator[int]:
    port = gateways.free_port()
    command = {"gunicorn": ["gunicorn", "--workers=6", f"--bind=127.0.0.1:{port}", "--preload",
                            "--graceful-timeout=0", f"--pythonpath={APPS}", "sleeper"],
               "node": ["node", str(APPS / "sleeper.js"), str(port)]}[server]
    with (tempfile.TemporaryDirectory() as folder,
          gateways.spawn(command, port, Path(folder)) as running):
        time.sleep(2)  # gunicorn listens before it has workers
        yield port
        running.process.terminate()  # so that it takes its workers with it
        running.process.wait()


async def visit(crowd: Crowd, mean: float, port: int, chance: random.Random) -> str:
    """Each visit comes from an address of its own."""
    caller = Caller(f"127.2.{chance.randrange(200)}.{chance.randrange(1, 250)}", port)
    works = iter([mean * chance.lognormvariate(-0.045, 0.3) for _ in range(crowd.requests)])
    statuses: set[int] = set()

    async def fetch() -> None:
        for work in works:
            statuses.add(await caller.get(f"{crowd.path}/7?{1000 * work:.1f}"))

    try:
        await asyncio.wait_for(asyncio.gather(*(fetch() for _ in range(crowd.at_once))),
                               crowd.patience)
    except (OSError, asyncio.IncompleteReadError):
        statuses.add(0)
    caller.close()
    return "refused" if 503 in statuses else "served" if statuses == {200} else "lost"


async def send(crowd: Crowd, port: int) -> Counter[str]:
    """What became of the visits that began in the busy time."""
    clock, chance = asyncio.get_running_loop().time, random.Random(crowd.path)
    began = clock()
    async with asyncio.TaskGroup() as visiting:
        for seconds, rate, mean in zip((CALM, BUSY), crowd.rates, crowd.work):
            visits: list[asyncio.Task[str]] = []
            for at in sorted(chance.uniform(0, seconds) for _ in range(round(rate * seconds))):
                if (wait := began + at - clock()) > 0:
                    await asyncio.sleep(wait)
                own_chance = random.Random(chance.random())
                visits.append(visiting.create_task(visit(crowd, mean, port, own_chance)))
            began += seconds
    return Counter(each.result() for each in visits)


async def send_all(day: Day, port: int) -> list[Counter[str]]:
    return await asyncio.gather(*(send(crowd, port) for crowd in day.crowds))


def play(name: str, gateway: str) -> None:
    day = DAYS[name]
    with serving(day.server) as upstream_port:
        with gateways.start(gateways.SETUPS[gateway], gateways.Job(upstream_port)) as running:
            outcomes = asyncio.run(send_all(day, running.port))
    for crowd, count in zip(day.crowds, outcomes):
        goodput = count["served"] / min(count.total(), crowd.possible * BUSY)
        print(f"{name:<10}{gateway:<8}{crowd.path:<9}goodput {goodput:<6.0%}"
              f"refused {count['refused']:<6}lost {count['lost']}", flush=True)
