"""What the loader remembers of a client and its requests. The client can rebuild all of it by asking again."""

import collections

import numpy as np

from feedline.core.diagnosis import Ledger
from feedline.core.errors import DataError, shown, too_many_errors
from feedline.core.spec import errors_allowed
from feedline.loader.budget import Budget
from feedline.loader.credit import Credit
from feedline.loader.links import Links
from feedline.loader.members import Host, WorkerOf
from feedline.pipeline.batch_plan import BatchPlanner, plan_batch
from feedline.pipeline.datasets import Dataset, Portion
from feedline.protocol.messages import Assign, Done, Open, Values

Worker = WorkerOf["Task"]
FIRST_PATIENCE = 8
_LIGHT_BYTES = 16 << 20
_NO_ROWS = np.empty(0, np.int64)


class Session:
    def __init__(
        self,
        number: int,
        peer: bytes,
        key: str,
        request: Open,
        dataset: Dataset,
        portion: Portion,
        budget: Budget,
        now: float,
    ) -> None:
        self.portion, spec = portion, portion.spec
        self.number, self.peer, self.token, self.dataset, self.spec = number, peer, request.session, dataset, spec
        self.client, self.place, self.pixel_key = key or request.process[:32], request.place[:32], request.key[:40]
        self.credit = Credit(peer, portion, budget)
        self.pace: dict[Host, float] = {}
        """The seconds that each has lately taken for a batch."""
        self.links: Links[Host] = Links()
        self.spec_json = spec.to_json()
        self.planner = BatchPlanner(portion)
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
        self.patience = FIRST_PATIENCE
        """Seconds that a step of one sample may take. It grows with the slowest that has ended well."""
        self.has_failed = self.has_ended = False
        self.history = collections.deque([(now, 0)], maxlen=6)
        self.ledger = Ledger()
        self.is_light = False
        """Whether its batches are small and come straight from the cache."""

    def note(self, done: Done, samples: int, now: float) -> None:
        self.batches += 1
        self.samples += samples
        self.hits += done.hits
        self.ledger.add(0, done.seconds, now)
        self.credit.measure(done.fields)
        self.is_light = done.hits == samples and self.credit.batch_bytes <= _LIGHT_BYTES and self.spec.transform is None


class Task:
    """One requested range, and the rows that fill it once bad samples are accounted for."""

    def __init__(self, number: int, session: Session, request: int, epoch: int, start: int, stop: int) -> None:
        self.number, self.session, self.request = number, session, request
        self._epoch, self.start, self._stop = epoch, start, stop
        self.rows = _NO_ROWS
        self.bad: dict[int, tuple[int, int, str]] = {}
        """By row: the column and the frame of its file that is bad, and how."""
        self.columns: list[Values] = []
        self.worker: Worker | None = None
        self.weight, self.since, self.was_moved = 0, 0.0, False
        """Its share of that worker's load, and when it was assigned."""
        self.settled = False
        """Whether the client has been told the result."""
        self.alone = False
        self.own_patience = 0
        """More than its session's, once it has been stuck."""
        self.longest_step = 0
        """The whole seconds that a pulse has shown for one of its steps on the present worker."""
        self.passed_over = 0
        self.seen: set[tuple[int, int]] = set()
        """The rows and steps that pulses have shown. Only a new one is progress, so retries cannot go on for ever."""
        self.holdup, self.held_up_for = "", 0
        """A sentence on the step that has taken longest since the task last advanced, and its seconds."""

    @property
    def patience(self) -> int:
        return max(self.own_patience, self.session.patience)

    def assignment(self, place: str) -> Assign:
        """For a worker in this place. Raises `DataError` if the bad samples known so far end the task."""
        session, epoch = self.session, self._epoch
        if self.bad or session.crashers:
            rows, keys = session.portion.selection.at(epoch, self.start, self._stop)
            kept = self._without_bad(list(zip(rows.tolist(), keys.tolist(), strict=True)))
            plan = plan_batch(session.portion, epoch, *np.array(kept, np.int64).T)
        else:
            plan = session.planner.take(epoch, self.start, self._stop)
        self.rows, self.columns = plan.rows, plan.columns
        return Assign(
            self.number,
            session.number,
            session.spec_json,
            place != session.place or session.spec.transport == "frames",
            session.pixel_key,
            session.dataset.identity,
            session.dataset.frame_count,
            epoch,
            self.rows.tobytes(),
            plan.keys.tobytes(),
            plan.frames,
            plan.stacks,
            plan.files,
            [] if session.spec.transform is None else self.columns,
            self.alone,
            self.patience,
            [],
        )

    def _without_bad(self, drawn: list[tuple[int, int]]) -> list[tuple[int, int]]:
        """Takes and gives pairs of a row and its key."""
        spec = self.session.spec
        bad = [row for row, _ in drawn if self._is_bad(row)]
        self.passed_over = len(bad)
        if bad and spec.on_error == "raise":
            raise DataError(
                f'{self.sentence(bad[0])} Pass on_error="skip", or run "feedline check" on the source to list '
                "every bad file."
            )
        if len(self.bad) > (allowed := errors_allowed(spec, self.session.portion.selection.samples)):
            raise too_many_errors(allowed, self.sentence(bad[0]))
        if spec.on_error == "replace":
            return [self._substitute(row) if row in self.bad else (row, key) for row, key in drawn]
        return [(row, key) for row, key in drawn if row not in self.bad] or [self._substitute(bad[0])]

    def _is_bad(self, row: int) -> bool:
        if row in self.session.crashers:
            self.bad[row] = 0, row, self.session.crashers[row]
        return row in self.bad

    def _substitute(self, row: int) -> tuple[int, int]:
        selection = self.session.portion.selection
        for attempt in range(selection.candidates):
            if not self._is_bad(candidate := selection.stand_in(row, attempt)):
                return candidate, candidate
        raise DataError(f'Every sample is bad. {self.sentence(row)} Run "feedline check" on the source.')

    def path(self, frame: int, source: int = 0) -> str:
        files = self.session.portion.files[source : source + 1]
        return (shown(files[0].path(frame)) if files and frame < len(files[0]) else "") or f"Row {frame}"

    def sentence(self, row: int) -> str:
        source, frame, why = self.bad[row]
        return f"{self.path(frame, source)} {why}."
