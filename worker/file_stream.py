"""What a worker keeps for a stream of files and columns: its pipeline, its slots and its segments of the cache."""

import hashlib
from collections.abc import Mapping

from feedline.core.spec import Spec
from feedline.pipeline.compiled import compile_pipeline
from feedline.pipeline.job import Job
from feedline.pipeline.seeding import Seeded
from feedline.protocol.messages import Assign, Done
from feedline.worker.cache.segment import Segment, Segments
from feedline.worker.stream_state import AnyJob, StreamState


class FileStream(StreamState):
    def __init__(
        self, spec: Spec, functions: Mapping[str, Seeded], over_socket: bool, segments: Segments | None
    ) -> None:
        self._pipeline = compile_pipeline(spec, functions, over_socket=over_socket)
        super().__init__(over_socket, segments)
        self._unscaled = self._pipeline.unscaled
        self._caches: list[Segment | None] = [None] * len(self._pipeline.sources)

    def job_for(self, assign: Assign, threads: int, first_try: AnyJob | None) -> AnyJob:
        assert first_try is None or isinstance(first_try, Job)
        if self._segments:
            self._open_caches(self._segments, assign)
        return Job(assign, self._pipeline, self.slots, self._caches, threads, first_try)

    def done(self, job: AnyJob) -> Done:
        assert isinstance(job, Job)
        done = super().done(job)
        done.doubt = job.doubt
        return done

    def _open_caches(self, segments: Segments, assign: Assign) -> None:
        """Opens the segments that are missing. It tries before each batch, since memory may have come free."""
        for at, cache in enumerate(self._caches):
            if cache:
                cache.is_full = False
            else:
                key = hashlib.sha256(ascii((assign.dataset, self._pipeline.sources[at].cache_key)).encode()).hexdigest()
                self._caches[at], self._cache_obstacle = segments.open(key, assign.frame_count)
