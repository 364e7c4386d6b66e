"""The threads of one worker. They share a batch sample by sample, and continue with the next without a gap."""

import collections
import os
import queue
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from feedline.worker.heartbeat import Heartbeat, ThreadStatus
from feedline.worker.stream_state import AnyJob

_FIRST_TURN, _LATER_TURNS = 0.25, 0.01
# A thread releases the GIL several times for each sample, and beside a transform in pure Python it waits this long to
# get it back. Python's default is 5 ms.
_SHARED_GIL_SECONDS = 0.0001


class Pool:
    """Only the worker's main thread may call these methods. A share is one thread's part in a job.

    Jobs with a transform have a queue and threads of their own, so that the others never wait for a user's code.
    """

    def __init__(
        self, threads: int, heartbeat: Heartbeat, runs_transforms: bool, new_decoder: Callable[[], Any]
    ) -> None:
        self.threads, self._heartbeat, self._new_decoder = threads, heartbeat, new_decoder
        self._waiting: collections.deque[AnyJob] = collections.deque()
        self._shares_out: dict[AnyJob, int] = {}
        self._shares = [queue.SimpleQueue[AnyJob]() for _ in range(1 + runs_transforms)]
        """The queue for jobs without a transform, and the queue for jobs with one."""
        self._shares_back: collections.deque[AnyJob] = collections.deque()
        self._cached_jobs: list[AnyJob] = []
        self.main_threads_jobs: collections.deque[AnyJob] = collections.deque()
        """The jobs of a worker's only dataset object. In the main thread, its code can use signals as it can in
        torch's workers, and no report waits for the GIL.
        """
        self._decoder, self._status = new_decoder(), heartbeat.main_thread_status()
        self._usual_gil_seconds = sys.getswitchinterval()
        self._is_contested = False
        self._long: set[AnyJob] = set()
        self.fd, self._wake = os.pipe()
        """Becomes readable when `finished` may have a job to return."""
        for thread in range(threads * len(self._shares)):
            threading.Thread(target=self._work, args=(thread,), name=f"decode-{thread}", daemon=True).start()

    def submit(self, job: AnyJob) -> None:
        """Queues a job. Call `finished` soon afterwards, which starts it."""
        if job.assign.objects and job.assign.is_private and not job.assign.over_socket:
            self.main_threads_jobs.append(job)
        elif self.threads == 1 and job.is_fully_cached and not self._shares_out:
            self._cached_jobs.append(job)
        else:
            self._waiting.append(job)

    def finished(self, is_woken: bool) -> list[AnyJob]:
        """Starts waiting jobs, and returns the jobs that no thread will touch again.

        This thread makes fully cached batches itself, since handing one to another thread would take longer.
        """
        if is_woken:
            os.read(self.fd, 4096)
        jobs, self._cached_jobs = self._cached_jobs, []
        if self.main_threads_jobs:  # One at a time, so that each is reported at once.
            jobs.append(self.main_threads_jobs.popleft())
        for job in jobs:
            self._do_share(job, self._status, self._decoder)
        while self._shares_back:
            job = self._shares_back.popleft()
            self._shares_out[job] -= 1
            if not self._shares_out[job] and job.start_finishing():
                self._shares_out[job] = 1
                self._shares[job.has_transform].put(job)
            elif not self._shares_out[job]:
                del self._shares_out[job]
                self._long.discard(job)
                jobs.append(job)
        self._start_waiting()
        self._is_contested = len({job.assign.session for job in self._shares_out}) > 1
        if len(self._shares) > 1:
            is_mixed = len({job.has_transform for job in self._shares_out}) > 1
            sys.setswitchinterval(_SHARED_GIL_SECONDS if is_mixed else self._usual_gil_seconds)
        return jobs

    def _start_waiting(self) -> None:
        while self._waiting:
            job = self._waiting[0]
            if self._shares_out and any(other.assign.alone for other in (job, *self._shares_out)):
                return
            self._shares_out[self._waiting.popleft()] = shares = 1 if job.assign.alone else self.threads
            for _ in range(shares):
                self._shares[job.has_transform].put(job)

    def _work(self, thread: int) -> None:
        shares, status = self._shares[thread // self.threads], self._heartbeat.status_of(thread)
        decoder = self._new_decoder()
        while True:
            # No variable refers to the job between turns, so an idle thread keeps no slot alive.
            self._take_a_turn(shares, status, decoder)

    def _take_a_turn(self, shares: queue.SimpleQueue[AnyJob], status: ThreadStatus, decoder: Any) -> None:
        job = shares.get()
        if self._do_share(job, status, decoder, may_yield=True):
            self._shares_back.append(job)
            os.write(self._wake, b"!")
        else:
            shares.put(job)

    def _do_share(self, job: AnyJob, status: ThreadStatus, decoder: Any, may_yield: bool = False) -> bool:
        """Makes the job's samples. Returns False if it yields to another stream, so that a huge batch blocks nobody."""
        assign, watch, is_done = job.assign, job.start_watch(status), True
        turn_ends = time.perf_counter() + (_LATER_TURNS if job in self._long else _FIRST_TURN)
        while not job.abandoned and (position := next(job.positions, None)) is not None:
            status.begin(assign.task, job.row_at(position), assign.time_limit)
            job.make(position, decoder, watch)
            if self._is_contested and may_yield and time.perf_counter() > turn_ends:
                self._long.add(job)
                is_done = False
                break
        status.set_idle()
        watch.stop()
        return is_done
