"""Waits on conditions, with the timeout that emulated machines need."""

import time
from collections.abc import Callable
from typing import TypeVar

TIMEOUT = 600
T = TypeVar("T")


class Failure(Exception):
    """A command, a request or a check did not end as it should."""


def expect(found: object, wanted: object, what: str) -> None:
    if found != wanted:
        raise Failure(f"{what}: found {found!r}, wanted {wanted!r}")


def eventually(attempt: Callable[[], T]) -> T:
    """Repeats the attempt until it raises nothing."""
    deadline = time.monotonic() + TIMEOUT
    while True:
        try:
            return attempt()
        except (Failure, OSError):
            if time.monotonic() > deadline:
                raise
        time.sleep(2)
