"""Steady traffic, while a test does something else."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor


@contextlib.contextmanager
def load(*askers, pause=0, expected=(200,)):
    """Calls each function over and over on a thread of its own, and yields the list of statuses.
    In the end they must be exactly those that are `expected`."""
    stop, statuses = threading.Event(), []

    def keep_asking(ask):
        while not stop.wait(pause):
            statuses.append(ask().status)

    with ThreadPoolExecutor(len(askers)) as pool:
        runs = [pool.submit(keep_asking, ask) for ask in askers]
        try:
            yield statuses
        finally:
            stop.set()
        for run in runs:
            run.result()
    assert set(statuses) == set(expected)
