"""What the loader remembers of a client and its requests. The client can rebuild all of it by asking again."""

import collections
from typing import TYPE_CHECKING

import numpy as np

from feedline.core import fields
from feedline.core.diagnosis import Ledger
from feedline.core.errors import DataError, shown, too_many_errors
from feedline.core.messages import HELD_BATCHES, Assign, Done, Open, Values
from feedline.core.spec import MAX_PREFETCH, errors_allowed, known_sample_bytes
from feedline.loader.budget import Budget
from feedline.loader.datasets import Dataset, Portion
from feedline.loader.links import Links
from feedline.loader.timeline import BLANK

if TYPE_CHECKING:
    from feedline.loader.roster import Host, Worker

FIRST_PATIENCE = 8
LIGHT_TASKS_PER_WORKER = 8
_LIGHT_BYTES = 16 << 20
_CREDIT_FOR_AN_UNKNOWN_SIZE = 6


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
        self._budget = budget
        self.credit = self.holdable = self._most_credit = self._most_holdable = 0
        self._granted_for: tuple[int, int] | None = None
        self.pace: dict[Host, float] = {}
        """The seconds that each has lately taken for a batch."""
        self.links: Links[Host] = Links()
        self.spec_json = spec.to_json()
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
        self.has_failed = False
        self.history = collections.deque([(now, 0)], maxlen=6)
        self.ledger = Ledger()
        self.is_light = False
        """Whether its batches are small and come straight from the cache."""
        self.batch_bytes = min(spec.batch_size, portion.selection.samples) * known_sample_bytes(spec)

    def note(self, done: Done, samples: int, now: float) -> None:
        self.batches += 1
        self.samples += samples
        self.hits += done.hits
        self.ledger.add(0, done.seconds, now)
        self.batch_bytes = max(self.batch_bytes, fields.extent(done.fields))
        self.is_light = done.hits == samples and self.batch_bytes <= _LIGHT_BYTES and self.spec.transform is None

    def grant(self, workers: int) -> None:
        """Sets the credit: as many batches as the workers take at once, and some for those that finish early.

        Raises `OptionError` if there is no memory for the least that would do.
        """
        wanted = LIGHT_TASKS_PER_WORKER * workers + 4 if self.is_light else 2 * workers + 2
        if not (self.batches or self.batch_bytes):
            wanted = min(wanted, _CREDIT_FOR_AN_UNKNOWN_SIZE)
        if self._granted_for == (wanted, self.batch_bytes):
            return
        budget, size, own = self._budget, max(1, self.batch_bytes), self.portion.bytes
        least = self.spec.prefetch or 4
        budget.need(self.peer, own + size * (least + 1))
        most = self.spec.prefetch or max(least, min(wanted, budget.memory // 8 // size, MAX_PREFETCH))
        fitting = (budget.wish(self.peer, own + size * (most + HELD_BATCHES)) - own) // size
        self.credit = max(least, min(most, fitting - 2))  # A plain loop holds two at a time.
        self.holdable = min(HELD_BATCHES, fitting - self.credit)
        self._most_credit, self._most_holdable = (
            max(self._most_credit, self.credit),
            max(self._most_holdable, self.holdable),
        )
        self._granted_for = wanted, self.batch_bytes

    @property
    def most_tasks(self) -> int:
        return self._most_credit + self._most_holdable + 2


class Task:
    """One requested range, and the rows that fill it once bad samples are accounted for."""

    def __init__(self, number: int, session: Session, request: int, epoch: int, start: int, stop: int) -> None:
        self.number, self.session, self.request = number, session, request
        self._epoch, self.start, self._stop = epoch, start, stop
        self.rows = self._keys = np.empty(0, np.int64)
        self.bad: dict[int, tuple[int, int, str]] = {}
        """By row: the column and the frame of its file that is bad, and how."""
        self.columns: list[Values] = []
        self.worker: Worker | None = None
        self.weight, self.since, self.was_moved = 0, 0.0, False
        """Its share of that worker's load, and when it was assigned."""
        self.settled = False
        """Whether the client has been told the result."""
        self.alone = False
        self.patience = FIRST_PATIENCE
        self.passed_over = 0
        self.seen: set[int] = set()
        self.holdup = ""

    def assignment(self, place: str) -> Assign:
        """For a worker in this place. Raises `DataError` if the bad samples known so far end the task."""
        session, epoch = self.session, self._epoch
        self.rows, self._keys = session.portion.selection.at(epoch, self.start, self._stop)
        if self.bad or session.crashers:
            kept = self._without_bad(list(zip(self.rows.tolist(), self._keys.tolist(), strict=True)))
            self.rows, self._keys = np.array(kept, np.int64).T
        portion, needed, places = session.portion, self.rows, b""
        frames, more = portion.timeline.around(self.rows, session.spec) if portion.timeline else (None, {})
        self.columns = portion.labels.of(self.rows, self._keys, epoch, frames, more)
        if frames is not None and portion.files:
            needed, inverse = np.unique(frames, return_inverse=True)
            blanks = int(needed[0] == BLANK)
            needed, places = needed[blanks:], (inverse - blanks).astype(np.int64).tobytes()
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
            self._keys.tobytes(),
            needed.tobytes() if places else b"",
            places,
            [files.listed(needed, in_brief=bool(places)) for files in portion.files],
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
