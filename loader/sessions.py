"""What the loader remembers of a client and its requests. The client can rebuild all of it by asking again."""

import collections

from feedline.core import time_limits
from feedline.core.diagnosis import StageTimes
from feedline.loader.budget import Budget
from feedline.loader.credit import Credit
from feedline.loader.links import Links
from feedline.loader.members import Host, WorkerOf
from feedline.pipeline.batch_plan import BatchPlanner
from feedline.pipeline.datasets import Dataset, StreamData
from feedline.pipeline.request import BatchRequest
from feedline.protocol.messages import WHOLE_BATCH, Assign, Done, Open

Worker = WorkerOf["Task"]
_LIGHT_BYTES = 16 << 20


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
        """The seconds that each has lately taken for a batch."""
        self.links: Links[Host] = Links()
        self.transform = spec.transform or spec.batch_transform
        """The name of the user's code that it runs, if any."""
        self.spec_json = spec.to_json()
        self.planner = BatchPlanner(stream_data)
        self.tasks: dict[int, Task] = {}
        """By request, until the client has finished with it."""
        self.queue: collections.deque[Task] = collections.deque()
        self.crashers: dict[int, str] = {}
        """Rows that are never tried again. Other bad files are, since they may have been mended."""
        self.crashes: collections.Counter[int] = collections.Counter()
        self.suspects: dict[int, Task] = {}
        """Rows that were in hand when a worker crashed or stuck, each with the one task that may try it again."""
        self.deferred: list[Task] = []
        """Tasks that wait for a verdict on a suspect, or for the client to show that it still wants them."""
        self.heard = now
        self.progress = self.batches = self.samples = self.hits = 0
        self.time_limit = time_limits.SAMPLE
        """Seconds that a step of one sample may take. It grows with the slowest that has ended well."""
        self.has_failed = self.has_ended = False
        self.history = collections.deque([(now, 0)], maxlen=6)
        self.stage_times = StageTimes()
        self.is_light = False
        """Whether its batches are small and come straight from the cache."""

    def note(self, done: Done, samples: int, now: float) -> None:
        self.batches += 1
        self.samples += samples
        self.hits += done.hits
        self.stage_times.add(0, done.seconds, now)
        self.credit.measure(done.arrays)
        self.is_light = done.hits == samples and self.credit.batch_bytes <= _LIGHT_BYTES and self.transform is None


class Task(BatchRequest):
    """A request of a client, and how far the workers have come with it."""

    def __init__(self, number: int, session: Session, request: int, epoch: int, start: int, stop: int) -> None:
        super().__init__(session.planner, session.crashers, epoch, start, stop)
        self.number, self.session, self.request = number, session, request
        self.worker: Worker | None = None
        self.weight, self.since, self.was_moved = 0, 0.0, False
        """Its share of that worker's load, and when it was assigned."""
        self.settled = False
        """Whether the client has been told the result."""
        self.alone = False
        self.crashes = 0
        """How often the work on the whole batch has ended a worker that had nothing else to do."""
        self.own_time_limit = 0
        """More than its session's, once it has been stuck."""
        self.longest_step = 0
        """The whole seconds that a pulse has shown for one of its steps on the present worker."""
        self.seen: set[tuple[int, int]] = set()
        """The rows and steps that pulses have shown. Only a new one is progress, so retries cannot go on for ever."""
        self.holdup, self.held_up_for = "", 0
        """A sentence on the step that has taken longest since the task last advanced, and its seconds."""

    @property
    def time_limit(self) -> int:
        return max(self.own_time_limit, self.session.time_limit)

    def has(self, row: int) -> bool:
        """Whether a worker that names this row can be at work on this task."""
        return row == WHOLE_BATCH or row in self.rows

    def path(self, frame: int) -> str:
        if frame == WHOLE_BATCH:
            return f"the batch that starts with the rows {self.rows[:8].tolist()}"
        return super().path(frame)

    def assignment_in(self, place: str) -> Assign:
        """For a worker in this place."""
        session, assign = self.session, self.assignment()
        assign.task, assign.session = self.number, session.number
        assign.spec, assign.key = session.spec_json, session.pixel_key
        assign.over_socket = place != session.place or session.spec.transport == "frames"
        assign.dataset, assign.frame_count = session.dataset.identity, session.dataset.frame_count
        assign.alone, assign.time_limit = self.alone, self.time_limit
        return assign
