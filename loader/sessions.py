"""What the loader remembers of a client and its requests. The client can rebuild all of it by asking again."""

import collections

from feedline.core import time_limits
from feedline.core.diagnosis import StageTimes
from feedline.core.spec import functions_of
from feedline.loader.budget import Budget
from feedline.loader.cache_use import CacheUse
from feedline.loader.credit import Credit
from feedline.loader.links import Links
from feedline.loader.members import Host, WorkerOf
from feedline.pipeline.batch_plan import BatchPlanner
from feedline.pipeline.datasets import Dataset, StreamData
from feedline.pipeline.request import BatchRequest
from feedline.protocol.messages import WHOLE_BATCH, Assign, Done, Open, WantedRange

Worker = WorkerOf["Task"]
_LIGHT_BYTES, _LIGHT_SECONDS = 16 << 20, 0.003


class Session:
    def __init__(
        self,
        number: int,
        peer: bytes,
        key: str,
        request: Open,
        dataset: Dataset,
        stream_data: StreamData,
        budget: Budget,
        now: float,
    ) -> None:
        self.stream_data, spec = stream_data, stream_data.spec
        self.number, self.peer, self.token, self.dataset, self.spec = number, peer, request.session, dataset, spec
        self.client, self.place, self.pixel_key = key or request.process[:32], request.place[:32], request.key[:40]
        self.credit = Credit(peer, stream_data, budget)
        self.pace: dict[Host, float] = {}
        """A moving average of the seconds that each host takes for a batch."""
        self.links: Links[Host] = Links()
        self.objects, self.is_private = dataset.name * dataset.catalog.is_of_objects, not budget.is_shared
        self.transform = f"dataset {dataset.name}" if self.objects else next(iter(functions_of(spec).values()), None)
        """The name of the user's code that the stream runs, if it has any."""
        self.spec_json = spec.to_json()
        self.planner = BatchPlanner(stream_data)
        self.tasks: dict[int, Task] = {}
        """The tasks by request number. Each stays until the client has finished with it."""
        self.queue: collections.deque[Task] = collections.deque()
        self.crashers: dict[int, str] = {}
        """Rows that crash workers, with the reason. They are never retried, unlike bad files, which may be repaired."""
        self.crashes: collections.Counter[int] = collections.Counter()
        self.suspects: dict[int, Task] = {}
        """Rows that were in progress when a worker crashed or hung, each with the one task that may try it again."""
        self.deferred: list[Task] = []
        """Tasks that wait for a verdict on a suspect, or for the client to show that it still wants them."""
        self.heard = now
        self.progress = self.batches = self.samples = self.hits = 0
        self.cache_use = CacheUse()
        self.time_limit = time_limits.SAMPLE
        """Seconds that one step of a sample may take. It grows with the slowest step that has succeeded."""
        self.has_failed = self.has_ended = False
        self.history = collections.deque([(now, 0)], maxlen=6)
        self.stage_times = StageTimes()
        self.is_light = False
        """Whether the session's batches are small, and come straight from the cache or a quick dataset object."""

    def note(self, done: Done, samples: int, now: float) -> None:
        self.batches += 1
        self.samples += samples
        self.hits += done.hits
        self.cache_use.note(done)
        self.stage_times.add(0, done.seconds, now)
        self.credit.measure(done.arrays)
        is_quick = sum(done.seconds) < _LIGHT_SECONDS if self.objects else done.hits == samples and not self.transform
        self.is_light = is_quick and self.credit.batch_bytes <= _LIGHT_BYTES


class Task(BatchRequest):
    """A client's request for one batch, and the state of the work on it."""

    def __init__(self, number: int, session: Session, wanted: WantedRange) -> None:
        super().__init__(session.planner, session.crashers, wanted.epoch, wanted.start, wanted.stop, wanted.chosen)
        self.number, self.session, self.request = number, session, wanted.request
        self.worker: Worker | None = None
        self.weight, self.since, self.was_moved = 0, 0.0, False
        """`weight` is the task's share of its worker's load, and `since` is when it was assigned."""
        self.is_finished = False
        """Whether the client has been told the result, or has withdrawn the request."""
        self.alone = False
        self.crashes = 0
        """How often the work on the whole batch has crashed a worker that was running nothing else."""
        self.own_time_limit = 0
        """A longer limit than the session's, which is set once the task has been stuck."""
        self.longest_step = 0
        """The longest step, in whole seconds, that a pulse has shown for this task on its present worker."""
        self.seen: set[tuple[int, int]] = set()
        """The rows and steps that pulses have shown. Only a new one is progress, so retries cannot go on for ever."""
        self.stall_reason, self.stall_seconds = "", 0
        """A sentence about the slowest step since the task last advanced, and that step's seconds."""

    @property
    def time_limit(self) -> int:
        return max(self.own_time_limit, self.session.time_limit)

    def has(self, row: int) -> bool:
        """Whether `row`, as a worker reports it, can belong to this task."""
        return row == WHOLE_BATCH or row in self.rows

    def path(self, frame: int) -> str:
        if frame == WHOLE_BATCH:
            return f"the batch that starts with the rows {self.rows[:8].tolist()}"
        return super().path(frame)

    def assignment_in(self, place: str) -> Assign:
        """Returns the `Assign` for a worker whose `machine.place` is `place`."""
        session, assign = self.session, self.assignment()
        assign.task, assign.session = self.number, session.number
        assign.spec, assign.key = session.spec_json, session.pixel_key
        assign.over_socket = place != session.place or session.spec.transport == "frames"
        assign.dataset = session.dataset.identity + session.stream_data.selection.buckets_digest
        assign.frame_count = session.dataset.frame_count
        assign.roots, assign.videos = session.stream_data.roots, session.dataset.videos
        assign.objects, assign.is_private = session.objects, session.is_private
        assign.alone, assign.time_limit = self.alone, self.time_limit
        return assign
