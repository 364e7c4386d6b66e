"""How many requests are in flight, and when one that has failed is tried again."""

import asyncio
import functools
import itertools
import logging
import math
import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from feedline.core import time_limits, urls
from feedline.core.errors import Unavailable, shown
from feedline.storage import waiting
from feedline.storage.remote.replies import TransientError
from feedline.storage.waiting import VARIABLE, Patience

T = TypeVar("T")
MOST_IN_FLIGHT = 96
_MIN_LIMIT, _FIRST_LIMIT, _DECREASE_ON_FAILURE = 8, 16, 4
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
_TRIES_FOR_A_QUOTA = 4  # Other processes may use up a renewed quota before this request has its turn.
_SECONDS_UNREPORTED, _SECONDS_BETWEEN_REPORTS = 5, 60
_jitter = random.Random()  # The global generator belongs to the user's transform.
_log = logging.getLogger("feedline")


class Pacer:
    """An adaptive limit on concurrency. Successes raise it and failures lower it, so a small server is not overrun."""

    def __init__(self, most: int = MOST_IN_FLIGHT) -> None:
        self._patience = functools.lru_cache(8)(lambda limit: Patience.of(*limit))
        self._failing_since, self._next_report = math.inf, 0.0
        self._has_answered = False
        self._most, self._limit = most, min(most, _FIRST_LIMIT)
        self._permits = asyncio.Semaphore(self._limit)
        self._owed = 0
        """How many permits to withhold as their requests end, because the limit has been lowered."""

    async def run(self, url: str, attempt: Callable[[float], Awaitable[T]], slowness: float = 1) -> T:
        """Runs `attempt` with retries, passing it the idle timeout. `slowness` scales that, as for a listing."""
        queued = time.monotonic()
        await self._permits.acquire()
        try:
            result = await self._retry(url, attempt, slowness, queued)
            self._failing_since, self._has_answered = math.inf, True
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

    async def _retry(self, url: str, attempt: Callable[[float], Awaitable[T]], slowness: float, queued: float) -> T:
        """Retries with backoff. Keeping the permit during a pause is what eases the load on a server that throttles."""
        patience, began, backoff = self._patience(waiting.limit()), time.monotonic(), _FIRST_PAUSE
        if not (self._has_answered or waiting.is_limited()):
            patience = patience._replace(seconds=self._patience((time_limits.UNSEEN_STORAGE, False)).seconds)
        stall = shortest = patience.idle_seconds * slowness
        granted = 0.0  # The waits that the server has asked for are no part of an outage.
        for tries in itertools.count(1):
            try:
                return await attempt(stall)
            except TimeoutError:
                why, wait, allowed = f"no answer in {stall:.2g} s", None, max(patience.seconds, 3 * shortest)
                stall *= 2
            except TransientError as error:
                why, wait, allowed = urls.scrubbed(str(error), url), error.wait, patience.seconds
            now = self._note_failure()
            if tries == 1:
                # A long download that breaks has not been failing all that time, but a queued request has.
                began = min(max(began, now - patience.idle_seconds), max(queued, self._failing_since))
            left = began + allowed - now
            if wait is None:
                left += granted
                pause, goes_on = max(0, min(left, backoff * _jitter.uniform(0.5, 1))), left > 0 or tries == 1
            else:
                why, pause = f"{why}, with a wait of {math.ceil(wait)} s", wait + _jitter.uniform(0, backoff)
                goes_on = now + wait <= began + patience.quota_seconds and (left > 0 or tries < _TRIES_FOR_A_QUOTA)
                granted += pause
            if not goes_on:
                break
            if now + pause - began > _SECONDS_UNREPORTED and now >= self._next_report:
                self._next_report = now + _SECONDS_BETWEEN_REPORTS
                _log.warning("Feedline is waiting for the server of %s (%s).", shown(url), why)
            backoff, stall = min(2 * backoff, _LONGEST_PAUSE), max(min(stall, left), shortest / 2)
            waiting.note_retry(pause + stall + 1)
            await asyncio.sleep(pause)
        raise Unavailable(
            f"{shown(url)} could not be read in {tries} tries: {why}. Check the endpoint, the network and the store's "
            f"limits. To try for over {patience.seconds:g} s, raise timeout, or set {VARIABLE}, which overrides it."
        )

    def _note_failure(self) -> float:
        """Lowers the limit, and returns the time."""
        fewer, now = max(0, min(_DECREASE_ON_FAILURE, self._limit - _MIN_LIMIT)), time.monotonic()
        self._limit, self._owed = self._limit - fewer, self._owed + fewer
        self._failing_since = min(self._failing_since, now)
        return now
