"""How long a store may fail before that is an error, and how a thread that waits for it shows that it is not stuck.

Local data passes through here too, so this imports nothing from `remote`.
"""

import concurrent.futures
import contextlib
import contextvars
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self, TypeVar

from feedline.core import time_limits
from feedline.core.errors import OptionError

T = TypeVar("T")
VARIABLE = "FEEDLINE_STORAGE_SECONDS"
_QUOTA_FACTOR = 6  # With the default timeout, this covers the five minutes of the Hugging Face Hub's quota.
_IDLE_SECONDS = 2.0


class Patience(NamedTuple):
    seconds: float
    """For how long a failing request is retried."""
    quota_seconds: float
    """For how long a request may wait if the server itself has said when to come back."""
    idle_seconds: float
    """How long a request's first try may be silent."""

    @classmethod
    def of(cls, timeout: float, is_strict: bool = False) -> Self:
        """The user's variable overrides `timeout`. With `is_strict`, a wait for a quota gets no extra time."""
        idle = min(_IDLE_SECONDS, timeout / 3)
        if text := os.environ.get(VARIABLE):
            if not text.replace(".", "", 1).isdecimal() or not 0 < float(text) <= 86_400:
                raise OptionError(f"{VARIABLE} must be a number of seconds above 0, and at most a day; got {text!r}.")
            timeout, idle = float(text), float(text) / 3
        return cls(timeout, timeout if is_strict else _QUOTA_FACTOR * timeout, idle)


_limit: contextvars.ContextVar[tuple[float, bool] | None] = contextvars.ContextVar("limit", default=None)
_thread = threading.local()
_retrying_until = 0.0


@contextlib.contextmanager
def limited_to(timeout: float, is_strict: bool = False) -> Iterator[None]:
    """Sets the patience of the requests that are started, or planned by a `Lookahead`, in this context."""
    token = _limit.set((timeout, is_strict))
    try:
        yield
    finally:
        _limit.reset(token)


def limit() -> tuple[float, bool]:
    """This context's arguments of `limited_to`."""
    return _limit.get() or (time_limits.STORAGE, False)


def is_limited() -> bool:
    """Whether this context has a limit of its own."""
    return _limit.get() is not None


def note_retry(seconds: float) -> None:
    """Records that a request will have been tried again within this time."""
    global _retrying_until
    _retrying_until = max(_retrying_until, time.monotonic() + seconds)


def report_to(sign_of_life: Callable[[], None]) -> None:
    """Has this thread call `sign_of_life` every few seconds while it waits for a store that is being retried."""
    _thread.sign_of_life = sign_of_life


def sign_of_life() -> None:
    """Shows that this thread's long step is making progress."""
    getattr(_thread, "sign_of_life", lambda: None)()


def result_of(future: concurrent.futures.Future[T], timeout: float, on_wait: Callable[[], None] = lambda: None) -> T:
    """Waits for a request. Retries end by themselves, so only they are excused, and not a download that trickles."""
    while True:
        try:
            return future.result(min(time_limits.SAMPLE / 2, timeout / 3))
        except TimeoutError:
            if future.done():
                return future.result()
        if time.monotonic() < _retrying_until:
            sign_of_life()
            on_wait()
