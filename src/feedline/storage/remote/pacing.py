"""How many requests are in flight, and when one that has failed is tried again."""

import asyncio
import itertools
import os
import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from feedline.core import urls
from feedline.core.errors import OptionError, Unavailable, shown
from feedline.storage.remote.replies import TransientError

T = TypeVar("T")
MOST_IN_FLIGHT = 96
_VARIABLE = "FEEDLINE_STORAGE_SECONDS"
_DEFAULT_SECONDS = "6"  # A read must fail with its own error before its worker counts as stuck.
_MIN_LIMIT, _FIRST_LIMIT, _DECREASE_ON_FAILURE = 8, 16, 4
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
_jitter = random.Random()  # The global generator belongs to the user's transform.


def retry_seconds() -> float:
    """The number of seconds for which a failing request is retried."""
    text = os.environ.get(_VARIABLE) or _DEFAULT_SECONDS
    if not text.replace(".", "", 1).isdecimal() or not 0 < float(text) <= 86_400:
        raise OptionError(f"{_VARIABLE} must be a number of seconds above 0, and at most a day; got {text!r}.")
    return float(text)


class Pacer:
    """An adaptive limit on concurrency. Successes raise it and failures lower it, so a small server is not overrun."""

    def __init__(self, most: int = MOST_IN_FLIGHT) -> None:
        self.seconds = retry_seconds()
        self._most, self._limit = most, min(most, _FIRST_LIMIT)
        self._permits = asyncio.Semaphore(self._limit)
        self._owed = 0
        """How many permits to withhold as their requests end, because the limit has been lowered."""

    async def run(self, url: str, attempt: Callable[[float], Awaitable[T]], slowness: float = 1) -> T:
        """Runs `attempt` with retries, passing it the idle timeout. `slowness` scales that, as for a listing."""
        await self._permits.acquire()
        try:
            result = await self._retry(url, attempt, slowness)
            if self._limit < self._most:
                self._limit += 1
                self._release()
            return result
        finally:
            self._release()

    def _release(self) -> None:
        if self._owed:
            self._owed -= 1
        else:
            self._permits.release()

    async def _retry(self, url: str, attempt: Callable[[float], Awaitable[T]], slowness: float) -> T:
        """Retries with backoff. Keeping the permit during a pause is what eases the load on a server that throttles."""
        started, pause = time.monotonic(), _FIRST_PAUSE
        stall = shortest = self.seconds * slowness / 3
        for tries in itertools.count(1):
            try:
                return await attempt(stall)
            except TimeoutError:
                why, allowed = f"no answer in {stall:.2g} s", self.seconds * slowness
                stall *= 2
            except TransientError as error:
                why, allowed = str(error), self.seconds
            fewer = max(0, min(_DECREASE_ON_FAILURE, self._limit - _MIN_LIMIT))
            self._limit, self._owed = self._limit - fewer, self._owed + fewer
            now = time.monotonic()
            if tries == 1:  # A long download that breaks near its end has not been failing all that time.
                started = max(started, now - self.seconds / 3)
            if (left := started + allowed - now - pause) <= 0 and tries > 1:
                break
            await asyncio.sleep(pause * _jitter.uniform(0.5, 1))
            pause, stall = min(2 * pause, _LONGEST_PAUSE), max(min(stall, left), shortest / 2)
        raise Unavailable(
            f"{shown(url)} could not be read in {tries} tries: {urls.scrubbed(why, url)}. Check the endpoint, the "
            f"network and the store's limits, or set {_VARIABLE} above {self.seconds:g} to try for longer, within the "
            "stream's timeout."
        )
