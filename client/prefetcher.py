"""Requests batches ahead, within the stream's credit, and delivers them in order.

Every fault is handled in the same way: the range is requested again.
"""

import collections
import contextlib
import copy
import dataclasses
import itertools
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, TypeVar

from feedline.client.batch_source import Batch, Summary, closed
from feedline.client.finishing import Finisher
from feedline.client.leases import Leases
from feedline.client.pieces import Pieces
from feedline.client.plan import ChosenRange, Range
from feedline.client.resources import Resources
from feedline.client.session import POLL_SECONDS, Daemon, as_sent
from feedline.client.slowdowns import Slowdowns
from feedline.client.table import fetch_catalog
from feedline.client.timer import TRAINER, TRANSPORT, WAIT, Timer
from feedline.core.catalog import Catalog
from feedline.core.errors import ServiceError, error_named
from feedline.core.scaling import Deferred
from feedline.core.spec import MAX_PREFETCH, Spec
from feedline.protocol import addresses, batch_layout, plain_data
from feedline.protocol.keys import Key
from feedline.protocol.messages import Failed, Gone, Opened, Ready, Want, WantedRange
from feedline.system import shm

if TYPE_CHECKING:
    from feedline.client.device.pinning import Pins
    from feedline.client.device.sink import Sink, Transfer

_Result = TypeVar("_Result")
_REMAKES = 3
_MOST_COALESCED, _COALESCE_SECONDS = 8, 0.01


@dataclasses.dataclass(eq=False)
class _Request:
    range: Range | ChosenRange
    number: int = 0
    """The request's number on the wire; 0 until the loader has been asked."""
    ready: Ready | None = None
    result: shm.Mapping | Pieces | Failed | None = None
    is_pinned: bool = False
    """Whether the batch lies in a pinned slot, on which it has a lease."""
    transfer: "Transfer | None" = None
    """Set once the batch has been sent to the device. Its slot may then hold another batch."""


class Prefetcher:
    """A `BatchSource`. It works only while the trainer waits in `head`: it has no thread, and sends no heartbeat."""

    def __init__(
        self,
        address: str,
        dataset: str | None,
        spec: Spec,
        seconds_to_appear: float,
        daemon: Daemon | None = None,
        key: Key | None = None,
    ) -> None:
        self.address, self.spec = address, spec
        self.last_transport: str | None = None
        self.unpickle: Callable[[batch_layout.Parts], Batch] | None = None
        """Set only if all the workers are this process's own descendants. Otherwise no pickle is accepted."""
        self.on_timeout: Callable[[ServiceError], None] | None = None
        """If set, it gets the error for each timeout, and the wait goes on."""
        self.sink: Sink | None = None
        self.pins: Pins | None = None
        """If it is set, slots are pinned. A sink has its own."""
        self._resources = resources = Resources(address, key, dataset, spec, daemon)
        self._session, self._poller, self._transport = resources.session, resources.poller, resources.transport
        weakref.finalize(self, resources.close)
        self._ranges: Iterator[Range | ChosenRange] = iter(())
        self._window: collections.deque[_Request] = collections.deque()
        self._asked: dict[int, _Request] = {}
        self._numbers = itertools.count(1)
        self._leases = Leases()
        self._slowdowns = Slowdowns()
        self._finisher = Finisher(spec)
        self.timer = Timer()
        try:
            self.about = self._session.open(seconds_to_appear, max(seconds_to_appear, spec.timeout))
        except BaseException:
            self.close()
            raise
        self._credit, self.cache = self.about.credit, self.about.cache

    @property
    def is_usable(self) -> bool:
        return os.getpid() == self._resources.pid and not self._resources.closing

    def locked(self) -> contextlib.AbstractContextManager[bool]:
        if os.getpid() != self._resources.pid:
            raise ServiceError("This stream was opened before the process forked. Open one in each process.")
        return self._resources.lock

    def follow(self, ranges: Iterator[Range | ChosenRange]) -> None:
        """Sets the sequence of ranges to come, and keeps the requests that are already under way for them."""
        under_way = {request.range: request for request in reversed(self._window)}
        coming = list(itertools.islice(ranges, len(self._window)))
        window = collections.deque(under_way.pop(part, _Request(part)) for part in coming)
        for request in set(self._window) - set(window):
            self._withdraw(request)
        self._ranges, self._window = ranges, window

    def change_rank(self, spec: Spec) -> None:
        self.spec, self._session.spec_json = spec, as_sent(spec)
        self._session.start_over()
        self._forget_session()

    def head(self) -> Summary:
        self.timer.lap(TRAINER)
        request = self._guarded(self._wait)
        if isinstance(failure := request.result, Failed):
            self._withdraw(request)  # If the caller continues, the batch is tried again.
            raise error_named(failure.kind, failure.text)
        ready = request.ready
        assert ready is not None
        return Summary(ready.hits, ready.bad, ready.bad_drawn, ready.samples, ready.doubt)

    def take(self, peek: bool = False) -> Batch:
        return self._guarded(lambda: self._deliver(peek))

    def catalog(self) -> Catalog:
        with self.locked():
            self._check_open()
            return fetch_catalog(self.address, self._session.key, self.about, self.spec.timeout, self._session.revive)

    def _guarded(self, action: Callable[[], _Result]) -> _Result:
        resources = self._resources
        self._check_open()
        try:
            resources.in_use = True
            return action()
        except BaseException:
            # An interrupt can come between any two lines, so nothing in flight is trusted after one. Ending the
            # session also keeps a stuck sample from costing more workers.
            self._session.start_over()
            self._forget_session()
            raise
        finally:
            resources.in_use = False
            if resources.closing:
                self.close()

    def _check_open(self) -> None:
        if self._resources.closing:
            if not threading.main_thread().is_alive() and threading.current_thread().daemon:
                raise SystemExit  # The process is ending, and so does a prefetching thread, without a traceback.
            raise closed()

    def _deliver(self, peek: bool) -> Batch:
        request = self._window[0]
        assert request.ready is not None
        self._warn_if_slower(request.ready, is_frames=isinstance(request.result, Pieces))
        if self.sink:
            batch = self.sink.receive(self._sent(request, self.sink))
            batch = copy.deepcopy(batch) if peek else batch
        else:
            batch = self._unpack(request, peek)
        if request.is_pinned and (request.transfer is None or request.transfer.stays_in_part):
            self._leases.fence(request.number)
        self.timer.lap(TRANSPORT)
        must_release = self._release_fenced(request.ready.holdable)
        if not peek:
            self.timer.delivered(request.ready.seconds)
            self._withdraw(self._window.popleft())
            # Credit returns on delivery, so the next batch is made while this one is used. If the trainer takes batches
            # in quick succession, the requests are coalesced, so that each process wakes once for several.
            coalesced = 0 if self.spec.prefetch or must_release else min(self._credit // 4, _MOST_COALESCED)
            if self._credit - len(self._window) >= coalesced or self.timer.seconds_unreported > _COALESCE_SECONDS:
                self._ask()
            if self.sink:
                self._look_ahead(self.sink)
                self.timer.lap(TRANSPORT)
        return batch

    def _release_fenced(self, holdable: int) -> bool:
        """The trainer's own copies from a pinned slot can be on any stream, so only a wait for the whole GPU shows that
        they have finished. That is put off for as long as there are leases to grant. Returns whether there are none.
        """
        if not (pins := self._pins) or len(self._leases) < holdable:
            return False
        self._leases.release_dropped(pins.wait_for_all_copies)
        self.timer.lap(TRAINER)
        return True

    @property
    def _pins(self) -> "Pins | None":
        return self.sink.pins if self.sink else self.pins

    def _sent(self, request: _Request, sink: "Sink") -> "Transfer":
        assert request.ready is not None
        if request.transfer is None:
            deferred = Deferred(request.ready.unscaled, tuple(request.ready.scaling))
            request.transfer = sink.send(self._unpack(request, peek=False), deferred)
        return request.transfer

    def _look_ahead(self, sink: "Sink") -> None:
        """Starts copying the next batch to the device, if it has arrived. An error belongs to that batch and not to
        the one that is being delivered, so the batch is asked for again, and fails when it is due.
        """
        try:
            self._receive()
        except Exception:
            self._session.start_over()
            self._forget_session()
        if self._window and isinstance((request := self._window[0]).result, shm.Mapping | Pieces):
            try:
                self._sent(request, sink)
            except Exception:
                self._withdraw(request)

    def _unpack(self, request: _Request, peek: bool) -> Batch:
        ready, result = request.ready, request.result
        assert ready is not None and isinstance(result, shm.Mapping | Pieces)
        self.last_transport = "shared memory" if isinstance(result, shm.Mapping) else "frames"
        if isinstance(result, Pieces):
            copied, normalized = self._finisher.copied, self._finisher.normalized
            unscaled = () if self.sink else ready.unscaled
            made = {each.key: (normalized if each.key in unscaled else copied)(result, each) for each in ready.arrays}
        else:
            root, copying, made = result.array(), peek or len(self._leases) >= ready.holdable, {}
            if not copying:
                request.is_pinned = self._pins is not None and self._pins.pin(result)
                # Every view of the batch keeps `root` alive, and the sink keeps those that it is copying.
                self._leases.grant(request.number).release_with(root)
                self._asked.pop(request.number, None)  # Now the lease frees the slot, and `_withdraw` does not.
            for each in ready.arrays:
                # Trainers collect labels and the like, which must not keep the images alive.
                is_small = each is not ready.arrays[0] and each.nbytes < batch_layout.SMALL_BYTES
                made[each.key] = each.view(root).copy() if copying or is_small else each.view(root)
        if ready.encoding == "arrays":
            return batch_layout.batch_of(made, ready.columns)
        if ready.encoding == "plain":
            return plain_data.decoded(list(made.values()))
        if self.unpickle is None:
            raise ServiceError(f"What answers at {self.address} has sent a pickle, which no Feedline daemon does.")
        return self.unpickle(list(made.values()))

    def close(self) -> None:
        self._resources.close()
        if self._session.socket.closed:
            self._window.clear()
            self._asked.clear()
            self._finisher.buffers.clear()
            if self.sink:
                self.sink.release_all()

    def _wait(self) -> _Request:
        started = now = time.monotonic()
        waited, made = 0.0, list[Ready]()
        while True:
            self._check_open()
            if self._transport.is_fetching or not (self._window and isinstance(self._window[0].result, shm.Mapping)):
                self._receive()
            if self._window and self._window[0].result is not None:
                return self._window[0]
            before, now = now, time.monotonic()
            # A long gap means that this process was suspended, which is not the daemon's fault.
            waited += min(now - before, 4 * POLL_SECONDS)
            # Once the batch is made, only its own pixels count as progress. Remaking it again and again is no progress.
            ready = self._window[0].ready if self._window else None
            if ready and ready not in made:
                made.append(ready)
            blamed = ready or (made[-1] if len(made) > _REMAKES else None)
            if (self._transport.heard_from(blamed) if blamed else self._session.progress) >= before:
                waited = 0.0
            if waited > self.spec.timeout + POLL_SECONDS:
                if self.on_timeout is None:
                    raise self._timed_out(blamed)
                self.on_timeout(self._timed_out(blamed))
                waited = 0.0
            self._ask()
            if not self._session.is_open or now - started >= POLL_SECONDS:
                self._session.poll(late=self._transport.late())
                self._transport.retry_silent_workers()
            if not self._session.is_open:
                self._forget_session()  # A dead daemon's memory must not wait for its restart.
            self.timer.lap(TRANSPORT)
            self._poller.poll(int(POLL_SECONDS * 1000))
            self.timer.lap(TRANSPORT if self._window and self._window[0].ready else WAIT)

    def _timed_out(self, made: Ready | None) -> ServiceError:
        reason = self._session.wait_reason()
        if made and self._session.is_answering:
            address = self._transport.address_of(made)
            remedy = f"Check that {address} can be reached, or give it another with --advertise."
            if self._transport.is_local(made) and not addresses.is_local(self._session.address):
                remedy = f"Only its own host can reach {address}. Start it with --bind 0.0.0.0."
            reason = f"Worker {made.pid} does not hand over its pixels. {remedy}"
        return ServiceError(
            f"No progress for {self.spec.timeout:g} s from the daemon at {self._session.address}. {reason}"
        )

    def _ask(self) -> None:
        """Refills the window, and tells the loader which ranges are wanted and which requests are finished."""
        missing = max(0, min(self._credit, MAX_PREFETCH) - len(self._window))
        self._window.extend(_Request(part) for part in itertools.islice(self._ranges, missing))
        finished = self._leases.take_released()
        if not self._session.is_open:
            return
        ranges = []
        for request in self._window:
            if not request.number:
                request.number = next(self._numbers)
                self._asked[request.number] = request
                ranges.append(WantedRange(request.number, *request.range))
        if ranges or finished:
            self._session.send(
                Want(self._session.token, ranges, finished, self.timer.unreported(), self._transport.late())
            )

    def _withdraw(self, request: _Request) -> None:
        """Frees whatever the request holds. If it is still in the window, it is asked for again."""
        if request.ready and request.result is None:
            self._transport.cancel(request.ready)
        if self._asked.pop(request.number, None):
            self._leases.decline(request.number)
        request.number, request.ready, request.result = 0, None, None
        request.is_pinned, request.transfer = False, None

    def _receive(self) -> None:
        for message in self._session.messages():
            if isinstance(message, Ready | Failed):
                if (request := self._asked.get(message.request)) and request.ready is None:
                    self._note(request, message)
            elif isinstance(message, Gone):
                self._transport.forget(message.worker)
                for request in self._window:
                    if request.result is None and request.ready and request.ready.worker == message.worker:
                        self._withdraw(request)
            elif isinstance(message, Opened):
                self._forget_session()
                self._credit, window = message.credit, list(self._window)  # The credit may have shrunk.
                if surplus := [request.range for request in window[self._credit :]]:
                    self._window = collections.deque(window[: self._credit])
                    self._ranges = itertools.chain(surplus, self._ranges)
        for number, pixels in self._transport.arrivals():
            if number in self._asked:
                if pixels is None:
                    self._withdraw(self._asked[number])
                else:
                    self._asked[number].result = pixels

    def _note(self, request: _Request, message: Ready | Failed) -> None:
        if isinstance(message, Failed):
            request.result = message
            return
        request.ready, self._credit, self.cache = message, max(1, message.credit), message.cache
        if not batch_layout.extent(message.arrays):  # With no images, the whole batch is in the message.
            request.result = Pieces()
            return
        mapping = self._transport.mapping(message) if self.spec.transport == "auto" else None
        if mapping is not None and mapping.size >= batch_layout.extent(message.arrays):
            request.result = mapping
        else:
            self._transport.fetch(message)

    def _forget_session(self) -> None:
        """Drops the session's mappings, leases and requests. Held batches stay valid: they are never rewritten."""
        self._transport.forget()
        self._leases.forget()
        for request in self._window:
            self._withdraw(request)

    def _warn_if_slower(self, ready: Ready, is_frames: bool) -> None:
        no_shared_memory, no_cache = ready.obstacles.shared_memory, ready.obstacles.cache
        if is_frames and self.spec.transport == "auto" and self._transport.obstacle and self._transport.is_local(ready):
            no_shared_memory = no_shared_memory or self._transport.obstacle
        else:
            no_shared_memory = ""
        self._slowdowns.warn(no_shared_memory, no_cache, ready.cache.is_on_disk)
