"""The socket loop around the scheduler."""

import collections
import logging
import time
from collections.abc import Callable

import zmq

from feedline.core import sockets, wire
from feedline.core.errors import ServiceError
from feedline.core.messages import Refused
from feedline.loader.dispatch import Outbox
from feedline.loader.scheduler import Scheduler

_log = logging.getLogger("feedline")
_TICK_SECONDS = 1.0


def serve(router: sockets.Socket, scheduler: Scheduler, until: Callable[[], bool]) -> None:
    """Runs until `until()` is true, which is asked at least once a second."""
    next_tick = time.monotonic() + _TICK_SECONDS
    poller = zmq.Poller()
    poller.register(router, zmq.POLLIN)
    while not until():
        if poller.poll(max(0, int((next_tick - time.monotonic()) * 1000)) + 1):
            for peer, *frames in sockets.arrivals(router):
                _send(router, scheduler, _answer(scheduler, peer, frames))
        if (now := time.monotonic()) >= next_tick:
            _send(router, scheduler, scheduler.tick(now))
            next_tick = now + _TICK_SECONDS


def _answer(scheduler: Scheduler, peer: bytes, frames: list[bytes]) -> Outbox:
    try:
        if len(frames) != 1:
            raise wire.Malformed("it is not one frame")
        return scheduler.handle(peer, wire.decode(frames[0]), time.monotonic())
    except wire.Malformed as error:
        text = f"The daemon refused a message: {error}."
    except Exception as error:
        # Other trainers depend on this process, so not even a fault of ours may end it.
        _log.exception("A message could not be handled.")
        text = f"The daemon failed on a message with {error!r}. Its log has the details."
    return [(peer, Refused(ServiceError.__name__, text))]


def _send(router: sockets.Socket, scheduler: Scheduler, outbox: Outbox) -> None:
    pending = collections.deque(outbox)
    while pending:
        peer, message = pending.popleft()
        if not sockets.send_to(router, peer, message):
            pending += scheduler.unreachable(peer, time.monotonic())
