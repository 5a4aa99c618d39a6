"""Waiting for things to happen."""

import time

# Long enough for a sanitizer on a loaded machine: only a failing test waits this out.
PATIENCE = 20


def wait_until(condition, what="the condition", timeout=PATIENCE):
    """Returns condition()'s first true value. `what` is a text, or a function that gives one."""
    deadline = time.monotonic() + timeout
    pause = 0.001
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting for {what() if callable(what) else what}")
        time.sleep(pause)
        pause = min(pause * 2, 0.02)
    return value
