"""A worker's main loop: tasks from the loader, reports back, and pixels to clients that cannot map them."""

import contextlib
import os
import time
from collections.abc import Mapping
from typing import Any

import zmq

from feedline.core import addresses, fields, sockets, transforms, wire
from feedline.core.messages import FRAME_BYTES, Assign, Broke, Drop, Fetch, Forget, Hello, Pixels, Unknown
from feedline.core.spec import Spec
from feedline.worker.board import Board
from feedline.worker.cache.shelf import Shelves
from feedline.worker.job import Job
from feedline.worker.order import Order
from feedline.worker.pool import Pool
from feedline.worker.seeding import Seeded


def work(settings: Mapping[str, Any]) -> None:
    """Serves until the parent is gone or the loader has given this worker up."""
    address, name, threads = settings["address"], settings["name"], settings["threads"]
    board = Board(settings["board"], threads)
    shelves = None if settings["keeper"] is None else Shelves(settings["keeper"], settings["number"])
    functions = {} if settings["transforms"] is None else transforms.unpacked(settings["transforms"])
    with (
        sockets.Context() as context,
        sockets.listening(context, addresses.worker_address(address, name)) as (outlet, outlet_address),
        sockets.dial(context, addresses.reachable(address)) as loader,
    ):
        pool = Pool(threads, board)
        tasks = _Tasks(pool, loader, shelves, {key: Seeded(each) for key, each in functions.items()})
        poller = zmq.Poller()
        for source in (loader, outlet, pool.fd):
            poller.register(source, zmq.POLLIN)
        board.beat()
        sockets.send(loader, Hello(name, settings["seat"], os.getpid(), threads, outlet_address))
        next_tick = 0.0
        while os.getppid() == settings["parent"] and not tasks.dismissed:
            ready = dict(poller.poll(1000))
            board.beat()
            if loader in ready:
                for frames in sockets.arrivals(loader):
                    tasks.obey(wire.decode(frames[0]))
            tasks.report(pool.finished(is_woken=pool.fd in ready))
            if outlet in ready:
                for peer, request, *_ in sockets.arrivals(outlet):
                    tasks.hand_out(outlet, peer, request)
            if time.monotonic() > next_tick:
                tasks.close_unused()
                next_tick = time.monotonic() + 1


class _Tasks:
    """Each task from its assignment until the loader drops it, which is when its slot may be reused."""

    def __init__(
        self, pool: Pool, loader: sockets.Socket, shelves: Shelves | None, functions: Mapping[str, Seeded]
    ) -> None:
        self._pool, self._loader, self._shelves, self._functions = pool, loader, shelves, functions
        self._orders: dict[int, Order] = {}
        self._running: dict[int, Job] = {}
        self._reported: dict[int, Job] = {}
        self.dismissed = False

    def obey(self, message: object) -> None:
        match message:
            case Assign(task):
                self._drop(message.dropped)
                order = self._order_for(message)
                self._running[task] = job = Job(message, order, self._pool.threads, self._reported.pop(task, None))
                self._pool.submit(job)
            case Drop(tasks):
                self._drop(tasks)
            case Forget(session):
                # The trainer may still hold some of these slots. They are closed, so they are never written again.
                self._orders.pop(session, None)
                for jobs in (self._running, self._reported):
                    for task in [task for task, job in jobs.items() if job.assign.session == session]:
                        jobs.pop(task).cancelled = True
            case Unknown():
                self.dismissed = True

    def _order_for(self, assign: Assign) -> Order:
        if assign.session not in self._orders:
            spec = Spec.from_json(assign.spec)
            transform = None if spec.transform is None else self._functions[str(spec.transform)]
            self._orders[assign.session] = Order(spec, transform)
        order = self._orders[assign.session]
        if self._shelves:
            order.open_shelves(self._shelves, assign)
        return order

    def _drop(self, tasks: list[int]) -> None:
        for task in tasks:
            if running := self._running.pop(task, None):
                running.cancelled = True
            elif reported := self._reported.pop(task, None):
                _free(reported)

    def report(self, finished: list[Job]) -> None:
        for job in finished:
            if job.cancelled:
                _free(job)
            else:
                self._report(job)

    def _report(self, job: Job) -> None:
        del self._running[job.assign.task]
        outcome = job.outcome()
        if isinstance(outcome, Broke):
            _free(job)
        else:
            self._reported[job.assign.task] = job
        sockets.send(self._loader, outcome)

    def hand_out(self, outlet: sockets.Socket, peer: bytes, request: bytes) -> None:
        """A slot's name is a secret that only its own client is told."""
        with contextlib.suppress(wire.Malformed, zmq.ZMQError):
            if isinstance(fetch := wire.decode(request), Fetch):
                frames: list[bytes | memoryview] = [peer, wire.encode(Pixels(fetch.request))]
                for job in self._reported.values():
                    if (slot := job.assembly.slot) and slot.name == fetch.slot:
                        pixels = slot.bytes[: fields.extent(job.assembly.fields())].data
                        frames += [pixels[at : at + FRAME_BYTES] for at in range(0, len(pixels), FRAME_BYTES)]
                outlet.send_multipart(frames, zmq.DONTWAIT, copy=False)

    def close_unused(self) -> None:
        for order in self._orders.values():
            order.slots.close_unused()


def _free(job: Job) -> None:
    if job.assembly.slot is not None:
        job.assembly.slots.give_back(job.assembly.slot)
