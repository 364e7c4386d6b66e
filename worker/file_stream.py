"""What a worker keeps for a stream of files and columns: its pipeline, its slots and its segments of the cache."""

from collections.abc import Iterable, Mapping

from feedline.core.spec import Spec
from feedline.pipeline.compiled import Source, compile_pipeline
from feedline.pipeline.explanation import cached_stages
from feedline.pipeline.interfaces import FrameCache, FrameRing, SegmentKey
from feedline.pipeline.job import Job
from feedline.pipeline.seeding import Seeded
from feedline.protocol.messages import Assign, Done
from feedline.worker import versions
from feedline.worker.cache.caches import Caches
from feedline.worker.stream_state import AnyJob, StreamState


class FileStream(StreamState):
    def __init__(self, spec: Spec, functions: Mapping[str, Seeded], over_socket: bool, segments: Caches) -> None:
        self._pipeline = compile_pipeline(spec, functions, over_socket=over_socket)
        super().__init__(over_socket, segments)
        self._deferred = self._pipeline.deferred
        self._caches: list[FrameCache | None] = [None] * len(self._pipeline.sources)
        self._rings: list[FrameRing] = []
        self._keys: list[SegmentKey] = []

    def job_for(self, assign: Assign, threads: int, first_try: AnyJob | None) -> AnyJob:
        assert first_try is None or isinstance(first_try, Job)
        self._start_batch()
        if self._segments:
            self._open_missing(self._segments, assign)
        return self._measuring(Job(assign, self._pipeline, self.slots, self._caches, threads, first_try, self._rings))

    def done(self, job: AnyJob) -> Done:
        assert isinstance(job, Job)
        done = super().done(job)
        done.doubt = job.doubt
        return done

    def _caches_in_use(self) -> Iterable[FrameCache]:
        return filter(None, self._caches)

    def _open_missing(self, segments: Caches, assign: Assign) -> None:
        """Opens the segments that are missing. It tries before each batch, since memory may have come free."""
        pipeline, keys = self._pipeline, self._keys
        if not keys:
            keys += [self._key_of(source, assign, at) for at, source in enumerate(pipeline.sources)]
            self._rings += [
                segments.ring(key, pipeline.spec, len(keys)) for key in keys if pipeline.spec.shuffle_window
            ]
        for at, key in enumerate(keys):
            if not self._caches[at]:
                self._caches[at], self._cache_obstacle = segments.open(key, assign.session)

    def _key_of(self, source: Source, assign: Assign, at: int) -> SegmentKey:
        has_videos = source.is_of_clips or source.column in assign.videos
        return SegmentKey(
            dataset=f"{assign.dataset} {source.column}",
            rows=assign.frame_count,
            root=assign.roots[at],
            stages=source.cached_stages + (f" by {versions.of_video()}" if has_videos else ""),
            description=cached_stages(self._pipeline, source),
        )
