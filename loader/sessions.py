"""What the loader remembers of a client and its requests. The client can rebuild all of it by asking again."""

import collections
import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from feedline.core import fields
from feedline.core.diagnosis import Ledger
from feedline.core.errors import DataError, shown, too_many_errors
from feedline.core.messages import Assign, Done
from feedline.core.spec import MAX_PREFETCH, Spec, errors_allowed, known_sample_bytes
from feedline.core.table import Table
from feedline.loader import order

if TYPE_CHECKING:
    from feedline.loader.roster import Worker

FIRST_PATIENCE = 8
LIGHT_TASKS_PER_WORKER = 6
_LIGHT_BYTES = 16 << 20


@dataclasses.dataclass(frozen=True)
class Dataset:
    name: str
    table: Table
    fingerprint: str


class Session:
    def __init__(self, number: int, peer: bytes, token: int, dataset: Dataset, spec: Spec, now: float) -> None:
        self.number, self.peer, self.token, self.dataset, self.spec = number, peer, token, dataset, spec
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
        self.history = collections.deque([(now, 0)], maxlen=6)
        self.ledger = Ledger()
        self.is_light = False
        """Whether its batches are small and come straight from the cache."""
        self.batch_bytes = min(spec.batch_size, len(dataset.table)) * known_sample_bytes(spec)

    def note(self, done: Done, samples: int, now: float) -> None:
        self.batches += 1
        self.samples += samples
        self.hits += done.hits
        self.ledger.add(0, done.seconds, now)
        self.batch_bytes = max(self.batch_bytes, fields.extent(done.fields))
        self.is_light = done.hits == samples and self.batch_bytes <= _LIGHT_BYTES and self.spec.transform is None

    def credit(self, workers: int, memory: int) -> int:
        """As many batches as the workers take at once, and some for those that finish early."""
        fitting = memory // 8 // max(1, self.batch_bytes)
        wanted = LIGHT_TASKS_PER_WORKER * workers + 4 if self.is_light else 2 * workers + 2
        return self.spec.prefetch or max(4, min(wanted, fitting, MAX_PREFETCH))


class Task:
    """One requested range, and the rows that fill it once bad samples are accounted for."""

    def __init__(self, number: int, session: Session, request: int, epoch: int, start: int, stop: int) -> None:
        self.number, self.session, self.request = number, session, request
        self._range = epoch, start, stop
        self.rows = np.empty(0, np.int64)
        self.bad: dict[int, str] = {}
        self.worker: Worker | None = None
        self.settled = False
        """Whether the client has been told the result."""
        self.alone = False
        self.patience = FIRST_PATIENCE
        self.passed_over = 0
        self.seen: set[int] = set()
        self.holdup = ""

    def assignment(self) -> Assign:
        """Chooses the rows. Raises `DataError` if the bad samples known so far end the task."""
        session, table = self.session, self.session.dataset.table
        epoch, start, stop = self._range
        if session.spec.shuffle:
            self.rows = order.shuffled_rows(len(table), session.spec.seed, epoch, start, stop)
        else:
            self.rows = np.arange(start, stop, dtype=np.int64)
        if self.bad or session.crashers:
            self.rows = np.array(self._without_bad(self.rows.tolist()), np.int64)
        return Assign(
            self.number,
            session.number,
            session.spec_json,
            session.dataset.name,
            len(table),
            epoch,
            table.root,
            self.rows.tobytes(),
            b"\0".join(table.names_at(self.rows)),
            [] if session.spec.transform is None else self.columns(),
            self.alone,
            self.patience,
        )

    def _without_bad(self, drawn: list[int]) -> list[int]:
        spec, table = self.session.spec, self.session.dataset.table
        bad = [row for row in drawn if self._is_bad(row)]
        self.passed_over = len(bad)
        if bad and spec.on_error == "raise":
            raise DataError(
                f'{self.sentence(bad[0])} Pass on_error="skip", or run "feedline check" on the source to list '
                "every bad file."
            )
        if len(self.bad) > (allowed := errors_allowed(spec, len(table))):
            raise too_many_errors(allowed, self.sentence(bad[0]))
        if spec.on_error == "replace":
            return [self._substitute(row) if row in self.bad else row for row in drawn]
        return [row for row in drawn if row not in self.bad] or [self._substitute(drawn[0])]

    def _is_bad(self, row: int) -> bool:
        if row in self.session.crashers:
            self.bad[row] = self.session.crashers[row]
        return row in self.bad

    def _substitute(self, row: int) -> int:
        samples = len(self.session.dataset.table)
        first = order.first_substitute(samples, row)
        for step in range(samples):
            if not self._is_bad(candidate := (first + step) % samples):
                return candidate
        raise DataError(f'Every sample is bad. {self.sentence(row)} Run "feedline check" on the source.')

    def path(self, row: int) -> str:
        return shown(self.session.dataset.table.path(row))

    def sentence(self, row: int) -> str:
        return f"{self.path(row)} {self.bad[row]}."

    def columns(self) -> list[tuple[str, str, bytes]]:
        values = {name: column[self.rows] for name, column in self.session.dataset.table.columns.items()}
        return [(name, array.dtype.str, array.tobytes()) for name, array in {"index": self.rows, **values}.items()]
