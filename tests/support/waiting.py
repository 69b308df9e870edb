"""Waiting for what another thread or process does."""

import time


def eventually(condition, seconds=120):
    """The condition's first true value. The limit is only there to end a hang."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.1)
    return value
