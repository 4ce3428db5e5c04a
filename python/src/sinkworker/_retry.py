"""Deadlines, and the one way to try a call again."""

import asyncio
import logging
import math
import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from ._errors import UnavailableError

log = logging.getLogger("sinkworker")

T = TypeVar("T")

DEFAULT_TIMEOUT = 300.0

chance = random.SystemRandom()
"""A program may have seeded `random`, and rely on what that gives next."""


class Deadline:
    """The moment at which a call gives up. A timeout of None never comes."""

    def __init__(self, timeout: float | None) -> None:
        self._at = math.inf if timeout is None else time.monotonic() + timeout

    @property
    def passed(self) -> bool:
        return time.monotonic() >= self._at

    def cap(self, seconds: float) -> float:
        """Return `seconds`, or what is left if that is less."""
        return max(0.0, min(seconds, self._at - time.monotonic()))


async def retry(activity: str, deadline: Deadline, call: Callable[[], Awaitable[T]]) -> T:
    """Repeat a call for as long as it raises UnavailableError and the deadline allows."""
    pause = 0.02
    next_warning = Deadline(2)
    while True:
        try:
            return await call()
        except UnavailableError as error:
            if deadline.passed:
                raise UnavailableError(f"{activity} timed out: {error}") from None
            if next_warning.passed:
                log.warning("%s is held up; retrying: %s", activity, error)
                next_warning = Deadline(10)
        await asyncio.sleep(deadline.cap(pause * chance.uniform(0.67, 1)))
        pause = min(2 * pause, 1)
