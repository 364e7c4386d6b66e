"""What a worker keeps for one stream: its pipeline, its slots and its segments of the cache."""

import hashlib
from collections.abc import Mapping

from feedline.core.spec import Spec
from feedline.pipeline.compiled import compile_pipeline
from feedline.pipeline.job import Job
from feedline.pipeline.seeding import Seeded
from feedline.protocol.messages import Assign, Done, Obstacles
from feedline.worker.cache.segment import Segment, Segments
from feedline.worker.slots import Slot, Slots


class StreamState:
    def __init__(
        self, spec: Spec, functions: Mapping[str, Seeded], over_socket: bool, segments: Segments | None
    ) -> None:
        self._pipeline = compile_pipeline(spec, functions, over_socket=over_socket)
        self.slots, self._segments = Slots(shared=not over_socket), segments
        self._caches: list[Segment | None] = [None] * len(self._pipeline.sources)
        self._cache_obstacle = ""

    def job_for(self, assign: Assign, threads: int, first_try: Job[Slot] | None) -> Job[Slot]:
        if self._segments:
            self._open_caches(self._segments, assign)
        return Job(assign, self._pipeline, self.slots, self._caches, threads, first_try)

    def _open_caches(self, segments: Segments, assign: Assign) -> None:
        """Opens the segments that are missing. It tries before each batch, since memory may have come free."""
        for at, cache in enumerate(self._caches):
            if cache:
                cache.is_full = False
            else:
                key = hashlib.sha256(ascii((assign.dataset, self._pipeline.sources[at].cache_key)).encode()).hexdigest()
                self._caches[at], self._cache_obstacle = segments.open(key, assign.frame_count)

    def done(self, job: Job[Slot]) -> Done:
        """Returns the report on a job that has succeeded."""
        slot = job.collator.buffer
        assert slot is not None
        return Done(
            task=job.assign.task,
            slot=slot.name,
            fd=slot.fd,
            slots=self.slots.names(),
            arrays=job.collator.layout(),
            unscaled=self._pipeline.unscaled,
            seconds=job.seconds(),
            hits=job.hits,
            obstacles=Obstacles(slot.obstacle, self._cache_obstacle),
        )
