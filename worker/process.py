"""A worker's main loop: tasks from the loader, reports back, and pixels to clients that cannot map them."""

import contextlib
import os
import time

import zmq

from feedline.core import addresses, sockets, wire
from feedline.core.messages import FRAME_BYTES, Assign, Broke, Drop, Fetch, Forget, Hello, Pixels, Unknown
from feedline.worker.board import Board
from feedline.worker.job import Job, renderer_for
from feedline.worker.pool import Pool
from feedline.worker.slots import Slots


def work(address: str, name: str, seat: str, threads: int, board: Board, parent: int) -> None:
    """Serves until the parent is gone or the loader has given this worker up."""
    with (
        sockets.Context() as context,
        sockets.listening(context, addresses.worker_address(address, name)) as (outlet, outlet_address),
        sockets.dial(context, addresses.reachable(address)) as loader,
    ):
        pool = Pool(threads, board)
        tasks = _Tasks(pool, loader)
        poller = zmq.Poller()
        for source in (loader, outlet, pool.fd):
            poller.register(source, zmq.POLLIN)
        board.beat()
        sockets.send(loader, Hello(name, seat, os.getpid(), threads, outlet_address))
        next_tick = 0.0
        while os.getppid() == parent and not tasks.dismissed:
            ready = dict(poller.poll(1000))
            board.beat()
            if pool.fd in ready:
                tasks.report()
            if loader in ready:
                for frames in sockets.arrivals(loader):
                    tasks.obey(wire.decode(frames[0]))
            if outlet in ready:
                for peer, request, *_ in sockets.arrivals(outlet):
                    tasks.hand_out(outlet, peer, request)
            if time.monotonic() > next_tick:
                tasks.close_unused()
                next_tick = time.monotonic() + 1


class _Tasks:
    """Each task from its assignment until the loader drops it, which is when its slot may be reused."""

    def __init__(self, pool: Pool, loader: sockets.Socket) -> None:
        self._pool, self._loader = pool, loader
        self._slots: dict[int, Slots] = {}
        self._running: dict[int, Job] = {}
        self._reported: dict[int, Job] = {}
        self.dismissed = False

    def obey(self, message: object) -> None:
        match message:
            case Assign(task, session):
                if session not in self._slots:
                    self._slots[session] = Slots(renderer_for(message.spec).spec.transport == "auto")
                self._running[task] = Job(message, self._slots[session], self._reported.pop(task, None))
                self._pool.submit(self._running[task])
            case Drop(task):
                if running := self._running.pop(task, None):
                    running.cancelled = True
                elif reported := self._reported.pop(task, None):
                    _free(reported)
            case Forget(session):
                # The trainer may still hold some of these slots. They are closed, so they are never written again.
                self._slots.pop(session, None)
                for jobs in (self._running, self._reported):
                    for task in [task for task, job in jobs.items() if job.assign.session == session]:
                        jobs.pop(task).cancelled = True
            case Unknown():
                self.dismissed = True

    def report(self) -> None:
        for job in self._pool.finished():
            if job.cancelled:
                _free(job)
                continue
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
                    if job.slot is not None and job.slot.name == fetch.slot:
                        pixels = job.pixels().data
                        frames += [pixels[at : at + FRAME_BYTES] for at in range(0, len(pixels), FRAME_BYTES)]
                outlet.send_multipart(frames, zmq.DONTWAIT, copy=False)

    def close_unused(self) -> None:
        for slots in self._slots.values():
            slots.close_unused()


def _free(job: Job) -> None:
    if job.slot is not None:
        job.slots.give_back(job.slot)
