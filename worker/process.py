"""A worker's main loop: it takes tasks from the loader, reports on them, and serves pixels to clients."""

import json
import os
import time
from collections.abc import Callable

import zmq

from feedline.core.errors import ServiceError
from feedline.core.spec import Spec
from feedline.pipeline.user_functions import UserFunctions
from feedline.protocol import sockets, wire
from feedline.protocol.keys import Key
from feedline.protocol.messages import OWN_HOST, Assign, Drop, Forget, Hello, Ping, Refused, TaskError, Unknown
from feedline.storage import reading
from feedline.system import children, fork_safety, shm
from feedline.transforms import handover
from feedline.worker import versions
from feedline.worker.batch_server import BatchServer, serving
from feedline.worker.cache.caches import Caches
from feedline.worker.heartbeat import Heartbeat
from feedline.worker.object_stream import ObjectStream
from feedline.worker.pool import Pool
from feedline.worker.settings import RENEW, WorkerSettings
from feedline.worker.stream_state import AnyJob, StreamState

_SESSIONS_PER_GENERATION = 1 << 44


def preload(transforms_fd: int | None) -> None:
    """Loads the user's code, so that workers that are forked from this process find it loaded."""
    handover.loaded(transforms_fd)


def work(settings: WorkerSettings, heartbeat: Heartbeat) -> None:
    """Serves until the parent is gone or the loader has given this worker up."""
    threads, is_remote = settings.threads, settings.host != OWN_HOST
    segments = Caches(settings.fds.allocator, settings)
    handover.loaded(settings.fds.transforms)
    key = None if settings.fds.key is None else Key.from_list(json.loads(shm.content(settings.fds.key)))
    reading.accept_copies(settings.checked_at)
    if changed := sorted(settings.sources.items() - versions.of_sources(settings.fds.transforms).items()):
        raise ServiceError(
            f"It would make other batches: {changed[0][0]} has changed since its service was started. "
            "Undo that, or restart the daemon and all worker hosts."
        )
    with (
        sockets.Context() as context,
        serving(context, settings.batch_server, settings.advertised, settings.encrypts) as batch_server,
        sockets.dial(context, settings.loader, key) as loader,
    ):
        pool = Pool(threads, heartbeat, settings.fds.transforms is not None, _decoder_class(settings.has_images))
        tasks = _Tasks(pool, loader, batch_server, segments, settings)
        poller = zmq.Poller()
        for source in (loader, batch_server.socket, pool.fd):
            poller.register(source, zmq.POLLIN)
        heartbeat.beat()
        hello = Hello(
            worker=settings.name,
            replica=settings.replica,
            pid=os.getpid(),
            threads=threads,
            address=batch_server.address,
            key=batch_server.key,
            host=settings.host,
        )
        sockets.send(loader, hello)
        next_tick = time.monotonic() + 1
        while not children.is_orphaned() and not tasks.dismissed:
            ready = dict(poller.poll(0 if pool.main_threads_jobs else 1000))
            heartbeat.beat()
            if loader in ready:
                for data in sockets.arrivals(loader):
                    tasks.handle(wire.decode(data))
            tasks.report(pool.finished(is_woken=pool.fd in ready))
            if batch_server.socket in ready:
                batch_server.answer_fetches(tasks.reported.values())
            if time.monotonic() > next_tick:
                tasks.close_unused()
                if is_remote:  # The loader does not recognize a connection that broke and was made again.
                    sockets.send(loader, Ping())
                next_tick = time.monotonic() + 1


def _decoder_class(has_images: bool) -> Callable[[], object]:
    if not has_images:
        return object
    from feedline.imaging.decoding import Decoder

    return Decoder


class _Tasks:
    """Tracks each task from its assignment until the loader drops it, which is when its slot may be reused."""

    def __init__(
        self,
        pool: Pool,
        loader: sockets.Socket,
        batch_server: BatchServer,
        segments: Caches,
        settings: WorkerSettings,
    ) -> None:
        self._pool, self._loader, self._batch_server, self._segments = pool, loader, batch_server, segments
        functions, self._datasets = handover.loaded(settings.fds.transforms)
        self._functions, self._settings, self._is_remote = UserFunctions(functions), settings, settings.host != OWN_HOST
        self._first_session = settings.generation * _SESSIONS_PER_GENERATION
        """Added to session numbers. The cache needs them to increase, and a restarted daemon counts from 1 again."""
        self._streams: dict[int, StreamState] = {}
        self._running: dict[int, AnyJob] = {}
        self.reported: dict[int, AnyJob] = {}
        self.dismissed = False
        self._revision: int | None = None

    def handle(self, message: object) -> None:
        match message:
            case Assign(task=task):
                self._renew_unless_current(message.revision.number)
                self._drop(message.dropped)
                message.session += self._first_session
                stream, first_try = self._stream_of(message), self.reported.pop(task, None)
                self._running[task] = job = stream.job_for(message, self._pool.threads, first_try)
                self._pool.submit(job)
            case Drop(tasks):
                self._drop(tasks)
            case Forget(session):
                # The trainer may still hold some of these slots. They are closed, so they are never written again.
                session += self._first_session
                self._streams.pop(session, None)
                self._batch_server.clients.pop(session, None)
                for jobs in (self._running, self.reported):
                    for task in [task for task, job in jobs.items() if job.assign.session == session]:
                        jobs.pop(task).cancel()
            case Unknown() | Refused():
                self.dismissed = True

    def _renew_unless_current(self, revision: int) -> None:
        """As with torch, each epoch gets workers that have kept nothing from the last one, unless they persist."""
        self._revision = revision if self._revision is None else self._revision
        if revision > self._revision:
            fork_safety.flush_output()
            os.write(self._settings.fds.error_pipe, RENEW.encode())
            os._exit(0)

    def _stream_of(self, assign: Assign) -> StreamState:
        if assign.session not in self._streams:
            self._streams[assign.session] = self._new_stream(assign)
            self._batch_server.clients[assign.session] = assign.key
        return self._streams[assign.session]

    def _new_stream(self, assign: Assign) -> StreamState:
        spec = Spec.from_json(assign.spec)
        functions = self._functions.of(spec)
        if assign.objects:
            segments = self._segments if self._settings.cache else None
            return ObjectStream(assign, spec, self._datasets[assign.objects], functions, segments, self._settings)
        from feedline.worker.file_stream import FileStream

        return FileStream(spec, functions, assign.over_socket, self._segments)

    def _drop(self, tasks: list[int]) -> None:
        for task in tasks:
            if running := self._running.pop(task, None):
                running.cancel()
            elif reported := self.reported.pop(task, None):
                self._free(reported)

    def report(self, finished: list[AnyJob]) -> None:
        for job in finished:
            if job.cancelled:
                self._free(job)
            else:
                self._report(job)

    def _report(self, job: AnyJob) -> None:
        del self._running[job.assign.task]
        outcome = job.failure(with_probes=self._is_remote) or self._streams[job.assign.session].done(job)
        if isinstance(outcome, TaskError):
            self._free(job)
        else:
            self.reported[job.assign.task] = job
        sockets.send(self._loader, outcome)

    def close_unused(self) -> None:
        for stream in self._streams.values():
            stream.close_unused()

    def _free(self, job: AnyJob) -> None:
        """Returns the job's slot for reuse. If its stream has ended, the slot is closed instead."""
        if job.collator.buffer is not None and (stream := self._streams.get(job.assign.session)):
            stream.slots.give_back(job.collator.buffer)
