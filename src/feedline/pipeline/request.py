"""One requested range of an epoch, and the rows that fill it once its bad samples are accounted for."""

from collections.abc import Mapping

import numpy as np

from feedline.core.errors import DataError, too_many_errors
from feedline.core.spec import errors_allowed
from feedline.pipeline.batch_ops import has_mixing
from feedline.pipeline.batch_plan import BatchPlan, BatchPlanner, plan_batch
from feedline.pipeline.datasets import StreamData
from feedline.protocol.batch_layout import ColumnValues
from feedline.protocol.messages import Assign, BadFile, BadRow, BadSamples, Chosen

_NO_ROWS = np.empty(0, np.int64)


class BatchRequest:
    def __init__(
        self,
        planner: BatchPlanner,
        crashers: Mapping[int, str],
        epoch: int,
        start: int,
        stop: int,
        chosen: Chosen | None = None,
    ) -> None:
        """`crashers` has the rows that must not be tried at all, each with the reason."""
        self._planner, self._stream_data, self._crashers = planner, planner.stream_data, crashers
        self._epoch, self.start, self._stop = epoch, start, stop
        self.rows, self.chosen = _NO_ROWS, chosen
        self.columns: list[ColumnValues] = []
        """The columns that go straight to the client. Empty if the user's code makes the whole batch."""
        self.bad: dict[int, BadFile] = {}
        self.bad_drawn = 0
        """How many of the rows that the sampler drew were bad. `bad` also has bad substitutes."""

    def assignment(self) -> Assign:
        """Returns the work to do next. Raises `DataError` if the bad samples known so far end the request."""
        stream_data, epoch, buckets = self._stream_data, self._epoch, self._stream_data.selection.buckets
        if self.chosen:
            return self._as_chosen(self.chosen)
        if self.bad or self._crashers or self.start == self._stop:
            # With pad_last, a rank's last range can be empty. Its batch then only repeats the epoch's first sample,
            # or with buckets, one of the same step.
            is_empty, first = self.start == self._stop, self.start if buckets else 0
            rows, keys = stream_data.selection.at(
                epoch, *((first, first + 1) if is_empty else (self.start, self._stop))
            )
            kept = self._without_bad(list(zip(rows.tolist(), keys.tolist(), strict=True)))
            is_all_padding = is_empty or (stream_data.spec.on_error == "skip" and self.bad_drawn == len(rows))
            self.bad_drawn *= not is_empty
            rows, keys = np.array(kept, np.int64).T
            plan = plan_batch(stream_data, epoch, rows, keys, 0 if is_all_padding else None)
        else:
            plan = self._planner.take(epoch, self.start, self._stop)
        assign = assignment_of(plan, epoch, stream_data)
        if buckets:
            assign.bucket = buckets.bucket_at(self.start)
            read = np.frombuffer(plan.frames, np.int64) if plan.frames else plan.rows
            assign.has_strays = bool((buckets.of_row[read] != assign.bucket).any())
        is_replaced = stream_data.spec.batch_transform is not None or stream_data.dataset.catalog.is_of_objects
        self.rows, self.columns = plan.rows, [] if is_replaced else plan.columns
        return assign

    def _as_chosen(self, chosen: Chosen) -> Assign:
        self.rows = np.frombuffer(chosen.rows, np.int64)
        if self._crashers and (bad := [row for row in self.rows.tolist() if self._is_bad(row)]):
            raise DataError(f"{self.sentence(bad[0])} Pass num_workers=0 to debug it in your own process.")
        return Assign(epoch=self._epoch, frames=b"", places=b"", files=[], columns=[], **chosen._asdict())

    def note_bad(self, report: BadSamples) -> None:
        rows = set(self.rows.tolist())
        self.bad.update((each.row, each) for each in report.bad if each.row in rows)

    def bad_rows(self) -> list[BadRow]:
        return [BadRow(row, self.sentence(row), self._stream_data.sequence_of(bad)) for row, bad in self.bad.items()]

    def _without_bad(self, drawn: list[tuple[int, int]]) -> list[tuple[int, int]]:
        """Skips or replaces the bad rows, as `on_error` says. Both lists hold pairs of a row and its key."""
        spec = self._stream_data.spec
        bad = [row for row, _ in drawn if self._is_bad(row)]
        self.bad_drawn = len(bad)
        if bad and spec.on_error == "raise":
            if misplaced := self._misplaced(bad[0]):
                raise DataError(misplaced)
            if "full_range=True" in (sentence := self.sentence(bad[0])):
                raise DataError(sentence)  # The file is valid, so skipping it is no remedy.
            remedy = 'run "feedline check" on the source to list every bad file'
            if self._stream_data.dataset.catalog.is_of_objects:
                remedy = "workers=0 to debug it in your own process"
            raise DataError(f'{sentence} Pass on_error="skip", or {remedy}.')
        if len(self.bad) > (allowed := errors_allowed(spec, self._stream_data.selection.samples)):
            raise too_many_errors(allowed, self._misplaced(bad[0]) or self.sentence(bad[0]))
        if spec.on_error == "replace":
            return [self._substitute(row) if row in self.bad else (row, key) for row, key in drawn]
        return [(row, key) for row, key in drawn if row not in self.bad] or [self._substitute(bad[0])]

    def _misplaced(self, row: int) -> str:
        """The message for a missing file if the others are missing too, which skipping would not help. Else empty."""
        from feedline.formats.manifests import roots

        bad, columns = self.bad[row], self._stream_data.files
        if bad.reason != "does not exist" or bad.source >= len(columns) or bad.frame >= len(columns[bad.source]):
            return ""
        # Asking a remote store would block the loader, so there a whole batch of missing files stands for the rest.
        column, missing = columns[bad.source], sum(each.reason == bad.reason for each in self.bad.values())
        is_remote = column.locators(np.array([bad.frame]))[0].is_remote
        if not (missing >= max(2, self._stop - self.start) if is_remote else roots.is_missing(column)):
            return ""
        remedy = "If a manifest or a table lists them, pass root= the folder in which its paths start."
        return f"{self.sentence(row)} Nor does any other file that was tried. {roots.where_else(column) or remedy}"

    def _is_bad(self, row: int) -> bool:
        if row in self._crashers:
            self.bad[row] = BadFile(row, 0, row, self._crashers[row])
        return row in self.bad

    def _substitute(self, row: int) -> tuple[int, int]:
        for candidate in self._stream_data.selection.substitutes(row):
            if not self._is_bad(candidate):
                return candidate, candidate
        example = self._misplaced(row) or self.sentence(row)
        raise DataError(f'Every sample is bad. {example} Run "feedline check" on the source.')

    def path(self, frame: int) -> str:
        return self._stream_data.path(frame)

    def sentence(self, row: int) -> str:
        return self._stream_data.sentence(self.bad[row])


def assignment_of(plan: BatchPlan, epoch: int, stream_data: StreamData) -> Assign:
    spec = stream_data.spec
    has_code = (spec.transform, spec.batch_transform) != (None, None) or stream_data.dataset.catalog.is_of_objects
    return Assign(
        epoch=epoch,
        rows=plan.rows.tobytes(),
        keys=plan.keys.tobytes(),
        frames=plan.frames,
        places=plan.places,
        files=plan.files,
        members=stream_data.listed_members(plan.rows),
        columns=plan.columns if has_code or has_mixing(spec) else [],
        annotations=stream_data.annotations.listed(
            np.frombuffer(plan.frames, np.int64) if stream_data.mosaic and plan.frames else plan.rows
        ),
    )
