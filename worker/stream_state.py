"""What a worker keeps for any stream."""

import abc
from collections.abc import Iterable
from typing import TYPE_CHECKING, Union

from feedline.core.scaling import NOTHING_DEFERRED
from feedline.pipeline.interfaces import FrameCache
from feedline.protocol.messages import Assign, Done, Encoding, Obstacles
from feedline.worker.cache.caches import Caches
from feedline.worker.slots import Slot, Slots

if TYPE_CHECKING:  # `Job` imports Numba, which a worker for dataset objects does not need.
    from feedline.pipeline.job import Job
    from feedline.pipeline.objects.job import ObjectJob

AnyJob = Union["Job[Slot]", "ObjectJob[Slot]"]
_JOBS_THAT_MEASURE = 32


class StreamState(abc.ABC):
    def __init__(self, over_socket: bool, segments: Caches | None) -> None:
        self.slots, self._segments = Slots(shared=not over_socket), segments
        self._cache_obstacle, self._cache_was_full, self._jobs = "", False, 0
        self._deferred = NOTHING_DEFERRED
        self._encoding: Encoding = "arrays"

    @abc.abstractmethod
    def job_for(self, assign: Assign, threads: int, first_try: AnyJob | None) -> AnyJob:
        """`first_try` is the job for the same task before its bad samples were removed."""

    @abc.abstractmethod
    def _caches_in_use(self) -> Iterable[FrameCache]:
        """Returns the segments that the stream has opened."""

    def _start_batch(self) -> None:
        for cache in self._caches_in_use():
            self._cache_was_full |= cache.is_full
            self._cache_obstacle = cache.obstacle or self._cache_obstacle
            cache.start_batch()

    def close_unused(self) -> None:
        self.slots.close_unused()
        for cache in self._caches_in_use():
            cache.close_files_if_idle()

    def _measuring(self, job: AnyJob) -> AnyJob:
        """Has a stream's first jobs find out what their frames would take in a cache, even if there is none."""
        self._jobs += 1
        for sizes in job.cached_sizes if self._jobs <= _JOBS_THAT_MEASURE else ():
            sizes.measures = True
        return job

    def done(self, job: AnyJob) -> Done:
        """Returns the report on a job that has succeeded."""
        slot = job.collator.buffer
        assert slot is not None
        sizes = [each.mean for each in job.cached_sizes]
        cache_was_full, self._cache_was_full = self._cache_was_full, False
        return Done(
            task=job.assign.task,
            slot=slot.name,
            fd=slot.fd,
            slots=self.slots.names(),
            arrays=job.collator.layout(),
            unscaled=list(self._deferred.keys),
            seconds=job.seconds(),
            hits=job.hits,
            frame_bytes=sum(sizes) if all(sizes) else 0,
            cache_was_full=cache_was_full,
            obstacles=Obstacles(slot.obstacle, self._cache_obstacle),
            encoding=self._encoding,
            scaling=list(self._deferred.scaling),
        )
