"""What a worker keeps for a stream of a user's dataset object."""

from collections.abc import Iterable, Mapping

from feedline.core.errors import CannotUnpickle, DataError
from feedline.core.spec import Spec
from feedline.pipeline.interfaces import FrameCache, SegmentKey
from feedline.pipeline.objects.calls import BatchMaker
from feedline.pipeline.objects.job import ObjectJob, ObjectWork
from feedline.pipeline.objects.plain_batches import PlainBatches
from feedline.pipeline.seeding import Seeded
from feedline.protocol.messages import OWN_HOST, Assign
from feedline.transforms import handover
from feedline.transforms.handover import LoadedDataset
from feedline.worker.cache.caches import Caches
from feedline.worker.settings import WorkerSettings
from feedline.worker.stream_state import AnyJob, StreamState


class ObjectStream(StreamState):
    def __init__(
        self,
        assign: Assign,
        spec: Spec,
        loaded: LoadedDataset,
        functions: Mapping[str, Seeded],
        segments: Caches | None,
        settings: WorkerSettings,
    ) -> None:
        super().__init__(assign.over_socket, segments)
        self._settings, self._first = settings, assign
        self._encoding = "pickle" if assign.is_private and settings.host == OWN_HOST else "plain"
        self._replaced: object = None
        self._caches: dict[SegmentKey, FrameCache] = {}
        dataset = loaded.dataset
        maker = dataset if isinstance(dataset, BatchMaker) else PlainBatches(dataset, spec, functions)
        self._work = ObjectWork(spec, loaded, maker, self.slots, self._encoding)

    def job_for(self, assign: Assign, threads: int, first_try: AnyJob | None) -> AnyJob:
        if first_try and first_try.collator.buffer:
            self.slots.give_back(first_try.collator.buffer)
        self._start_batch()
        return self._measuring(ObjectJob(assign, self._work, self._start_worker, self._cache))

    def _caches_in_use(self) -> Iterable[FrameCache]:
        return list(self._caches.values())  # Another thread may be adding one.

    def _start_worker(self) -> bool:
        work, first, fd = self._work, self._first, self._settings.fds.transforms
        if (loaded := work.loaded).is_started:
            return False
        if first.revision.size and fd is not None:
            revised = handover.revised(fd, first.objects, first.revision.offset, first.revision.size)
            self._replaced = loaded.dataset  # Freeing it would copy the pages that it shares with the template.
            loaded.dataset, loaded.classes, loaded.error = revised.dataset, revised.classes, revised.error
            work.maker = loaded.dataset or work.maker
        if loaded.error:
            raise CannotUnpickle(f"The workers cannot unpickle the dataset:\n{loaded.error}")
        if work.maker is not loaded.dataset and len(loaded.dataset) != first.frame_count:
            raise DataError(
                f"The dataset has {len(loaded.dataset):,} samples in a worker, and {first.frame_count:,} in the "
                "daemon. Give every host the same data, and restart the daemon if the data has changed."
            )
        work.maker.start_worker(self._settings.number, self._settings.workers, first.epoch)
        loaded.is_started = True
        return True

    def _cache(self, key: SegmentKey) -> FrameCache | None:
        if self._segments and key not in self._caches:
            segment, self._cache_obstacle = self._segments.open(key, None)
            if segment:
                self._caches[key] = segment
        return self._caches.get(key)
