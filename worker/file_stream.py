"""What a worker keeps for a stream of files and columns: its pipeline, its slots and its segments of the cache."""

from collections.abc import Iterable, Mapping

from feedline.core.spec import Spec
from feedline.pipeline.compiled import Pipeline, by_bucket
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
        self._pipelines = by_bucket(spec, functions, over_socket=over_socket)
        super().__init__(over_socket, segments)
        self._deferred, self._buckets = self._pipelines(0).deferred, len(spec.buckets or ()) or 1
        self._caches: dict[SegmentKey, FrameCache | None] = {}
        self._rings: list[FrameRing] = []
        self._keys: dict[int, list[SegmentKey]] = {}
        """For each bucket, the key of each source."""

    def job_for(self, assign: Assign, threads: int, first_try: AnyJob | None) -> AnyJob:
        assert first_try is None or isinstance(first_try, Job)
        self._start_batch()
        pipeline = self._pipelines(assign.bucket)
        caches: list[FrameCache | None] = [None] * len(pipeline.sources)
        if self._segments and not assign.has_strays:
            caches = self._opened(self._segments, assign)
        return self._measuring(Job(assign, pipeline, self.slots, caches, threads, first_try, self._rings))

    def done(self, job: AnyJob) -> Done:
        assert isinstance(job, Job)
        done = super().done(job)
        done.doubt = job.doubt
        return done

    def _caches_in_use(self) -> Iterable[FrameCache]:
        return filter(None, self._caches.values())

    def _opened(self, segments: Caches, assign: Assign) -> list[FrameCache | None]:
        """Returns each source's segment. It tries to open a missing one each time, since memory may have come free.

        In memory, all buckets share a segment, since `assign.dataset` also stands for each row's size. On disk, records
        are shared with other datasets, so each bucket has the segment that a stream of its size would have.
        """
        if (bucket := assign.bucket if segments.is_on_disk else 0) not in self._keys:
            pipeline = self._pipelines(bucket)
            keys = self._keys[bucket] = [self._key_of(pipeline, assign, at) for at in range(len(pipeline.sources))]
            self._rings += [
                segments.ring(key, pipeline.spec, len(keys)) for key in keys if pipeline.spec.shuffle_window
            ]
        for key in self._keys[bucket]:
            if not self._caches.get(key):
                self._caches[key], self._cache_obstacle = segments.open(key, assign.session)
        return [self._caches[key] for key in self._keys[bucket]]

    def _key_of(self, pipeline: Pipeline, assign: Assign, at: int) -> SegmentKey:
        source = pipeline.sources[at]
        has_videos = source.is_of_clips or source.column in assign.videos
        return SegmentKey(
            dataset=f"{assign.dataset} {source.column}",
            rows=assign.frame_count,
            root=assign.roots[at],
            stages=source.cached_stages + (f" by {versions.of_video()}" if has_videos else ""),
            description=cached_stages(pipeline, source),
            buckets=self._buckets,
        )
