"""The socket loop around the scheduler."""

import collections
import logging
import time
from collections.abc import Callable

import zmq

from feedline.core.errors import ServiceError
from feedline.loader.access import Access
from feedline.loader.dispatch import Outbox
from feedline.loader.scheduler import Scheduler
from feedline.protocol import sockets, wire
from feedline.protocol.messages import Done, Opened, Status, TablePart, Want

_log = logging.getLogger("feedline")
_TICK_SECONDS, _REBALANCE_SECONDS = 1.0, 0.02
_SECONDS_AT_ONCE = 0.002
_FREQUENT = (Want, Done)
_MAY_BE_LARGE = (Opened, Status, TablePart)
_LARGE_BYTES, _MOST_UNREAD = 4096, 4


class Server:
    def __init__(self, router: sockets.Socket, scheduler: Scheduler, access: Access | None = None) -> None:
        self._router, self._scheduler, self._access = router, scheduler, access
        self._unread: dict[bytes, list[zmq.MessageTracker]] = {}
        """Large replies that are still in each peer's queue. ZeroMQ limits that queue by messages, not by bytes."""

    def run(self, until: Callable[[], bool]) -> None:
        """Serves until `until()` is true, and calls it at least once a second."""
        scheduler, poller = self._scheduler, zmq.Poller()
        poller.register(self._router, zmq.POLLIN)
        now = next_rebalance = time.monotonic()
        next_tick = now + _TICK_SECONDS
        while not until():
            due = min(next_tick, next_rebalance) if scheduler.may_have_stragglers else next_tick
            if poller.poll(max(0, int((due - now) * 1000)) + 1):
                self._serve()
            now = time.monotonic()
            if now >= next_rebalance and scheduler.may_have_stragglers:
                self._send(scheduler.rebalance(now))
                next_rebalance = now + _REBALANCE_SECONDS
            if now >= next_tick:
                self._tick(now)
                next_tick = now + _TICK_SECONDS

    def _serve(self) -> None:
        """Receives several messages before it assigns and sends, so that each step's code stays in the CPU's cache."""
        end = time.monotonic() + _SECONDS_AT_ONCE
        for peer, key, data in sockets.requests(self._router, self._access is not None):
            if not self._take(peer, key, data) or time.monotonic() > end:
                break
        try:
            outbox = self._scheduler.flush(time.monotonic())
        except Exception:
            _log.exception("Tasks could not be dealt out.")
        else:
            self._send(outbox)

    def _tick(self, now: float) -> None:
        self._send(self._scheduler.tick(now))
        self._unread = {peer: sent for peer, sent in self._unread.items() if not all(each.done for each in sent)}
        if self._access:
            self._access.refresh()

    def _take(self, peer: bytes, key: str, data: bytes) -> bool:
        """Handles one message, and returns whether its reply may wait until more messages have been handled."""
        try:
            message = wire.decode(data)
            if key and self._access:
                self._access.check(key, message)
            self._scheduler.take(peer, message, time.monotonic(), key)
            return isinstance(message, _FREQUENT)
        except wire.Malformed as error:
            text = f"The daemon refused a message: {error}."
        except ServiceError as error:
            text = str(error)
        except Exception as error:
            # Other trainers depend on this process, so not even a bug of ours may end it.
            _log.exception("A message could not be handled.")
            text = f"The daemon failed on a message with {error!r}. Its log has the details."
        self._scheduler.refuse(peer, ServiceError(text))
        return False

    def _send(self, outbox: Outbox) -> None:
        pending = collections.deque(outbox)
        while pending:
            peer, message = pending.popleft()
            data: bytes | zmq.Frame = wire.encode(message)
            if isinstance(message, _MAY_BE_LARGE) and len(data) > _LARGE_BYTES:
                unread = self._unread[peer] = [each for each in self._unread.get(peer, ()) if not each.done]
                if len(unread) >= _MOST_UNREAD:
                    continue  # A peer that still wants the reply will ask again.
                data = zmq.Frame(data, track=True, copy=False)
                unread.append(zmq.MessageTracker(data))
            if not sockets.send_to(self._router, peer, data):
                pending += self._scheduler.unreachable(peer, time.monotonic())
