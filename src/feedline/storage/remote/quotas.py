"""What a server says about when it may be asked again: `Retry-After`, and the Hugging Face Hub's `RateLimit`."""

import datetime
import email.utils
import math
import re
import time
from collections.abc import Mapping

from feedline.storage.remote.replies import TransientError

_RATE_LIMIT = re.compile(r";\s*r\s*=\s*(\d{1,9})\s*;\s*t\s*=\s*(\d{1,9})")
_ROUNDING = 2


def wait_asked(status: int, headers: Mapping[str, str]) -> float | None:
    """The seconds that a failure's response says to wait. `headers` must be in lower case or case-insensitive."""
    if text := headers.get("retry-after", "").strip():
        if re.fullmatch(r"\d{1,9}(\.\d+)?", text):
            return float(text) or None
        if then := _time_of(text):  # The server's own clock may differ from ours.
            return max(0.0, then - (_time_of(headers.get("date", "")) or time.time())) or None
    found = _RATE_LIMIT.search(headers.get("ratelimit", ""))
    return _seconds_to_renewal(found) if found and status == 429 else None


def _seconds_to_renewal(found: re.Match[str]) -> float:
    return int(found[2]) + 1  # It may have been rounded down.


def _time_of(text: str) -> float | None:
    try:
        when = email.utils.parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return when.replace(tzinfo=when.tzinfo or datetime.UTC).timestamp()


class Quota:
    """The context of each request to one server. While that has asked for a pause, entering raises `TransientError`."""

    def __init__(self) -> None:
        self._left, self._renewal, self._running = math.inf, 0.0, 0
        """How many requests may still be sent before the time of the quota's renewal."""
        self._paused_until, self._why = 0.0, ""

    def __enter__(self) -> None:
        now = time.monotonic()
        if now < self._paused_until:
            raise TransientError(self._why, self._paused_until - now)
        if now >= self._renewal:
            self._left = math.inf
        elif self._left <= 0:
            raise TransientError("its quota of requests is used up", self._renewal - now)
        self._left, self._running = self._left - 1, self._running + 1

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._running -= 1
        if isinstance(error, TransientError) and error.wait:
            self._paused_until, self._why = max(self._paused_until, time.monotonic() + error.wait), str(error)

    def note(self, headers: Mapping[str, str]) -> None:
        """Call this inside the context. The server may not yet have counted the other requests in flight."""
        if found := _RATE_LIMIT.search(headers.get("ratelimit", "")):
            renewal = time.monotonic() + _seconds_to_renewal(found)
            if renewal > self._renewal + _ROUNDING:  # The server has renewed it already.
                self._left = math.inf
            self._left, self._renewal = min(self._left, int(found[1]) - (self._running - 1)), renewal
        else:
            self._left += 1  # The quota does not cover this request.
