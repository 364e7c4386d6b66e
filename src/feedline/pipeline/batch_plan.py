"""What a batch is made of: its rows, columns and files.

NumPy's overhead per call exceeds its work on one batch's rows, so batches that come in order are planned together.
"""

from typing import NamedTuple

import numpy as np

from feedline.core.files import FileList
from feedline.core.texts import Rows
from feedline.pipeline.datasets import StreamData
from feedline.protocol.batch_layout import ColumnValues
from feedline.sampling.episodes import BLANK
from feedline.transforms.draws import drawn

_MOST_BATCHES, _MOST_BYTES = 16, 1 << 17


class BatchPlan(NamedTuple):
    """The content of one batch. `Assign` documents the fields."""

    rows: Rows
    keys: Rows
    columns: list[ColumnValues]
    files: list[FileList]
    frames: bytes = b""
    places: bytes = b""


def plan_batch(stream_data: StreamData, epoch: int, rows: Rows, keys: Rows, valid: int | None = None) -> BatchPlan:
    """With `pad_last`, the rows are repeated to fill the batch, and `valid` of them are marked real; by default all."""
    if stream_data.spec.pad_last:
        is_valid = np.arange(stream_data.spec.batch_size) < (len(rows) if valid is None else valid)
        rows, keys = np.resize(rows, len(is_valid)), np.resize(keys, len(is_valid))
    neighbours = stream_data.episodes.around(rows, stream_data.spec) if stream_data.episodes else None
    columns = stream_data.columns.of(rows, keys, epoch, neighbours)
    if stream_data.spec.pad_last:
        columns.append(ColumnValues.of("valid", is_valid))
    if not ((neighbours or stream_data.mosaic) and stream_data.files):
        return BatchPlan(rows, keys, columns, [files.listed(rows) for files in stream_data.files])
    if neighbours and not stream_data.mosaic:
        frames = neighbours.window(stream_data.image_offsets).blanked(stream_data.spec)
    else:
        frames = _tiles(stream_data, epoch, rows, keys)
    needed, inverse = np.unique(frames, return_inverse=True)
    blanks = int(needed[0] == BLANK)
    listed = [files.listed(needed[blanks:], omit_member_names=True) for files in stream_data.files]
    return BatchPlan(
        rows, keys, columns, listed, needed[blanks:].tobytes(), (inverse - blanks).astype(np.int64).tobytes()
    )


def _tiles(stream_data: StreamData, epoch: int, rows: Rows, keys: Rows) -> Rows:
    """Returns each sample's row followed by those of its partners, which are blank if it is no mosaic."""
    assert stream_data.mosaic is not None
    (op, own), spec = stream_data.mosaic, stream_data.spec
    is_mosaic, choices = op.partners(drawn(spec.augment, spec.seed, epoch, keys)[:, own])
    tiles = stream_data.selection.with_others(rows, choices)
    tiles[~is_mosaic, 1:] = BLANK
    return tiles


class _Run:
    """The joint plan of batches of one size at these positions. Each is sliced out when due, to keep few objects."""

    def __init__(self, stream_data: StreamData, epoch: int, starts: range, size: int) -> None:
        self.epoch, self.starts, self.size, count = epoch, starts, size, len(starts)
        if starts.step == size:
            self._rows, self._keys = stream_data.selection.at(epoch, starts[0], starts[-1] + size)
        else:
            drawn = [stream_data.selection.at(epoch, start, start + size) for start in starts]
            self._rows, self._keys = map(np.concatenate, zip(*drawn, strict=True))
        self._columns = [
            (each, [size, *each.shape[1:]], len(each.data) // count)
            for each in stream_data.columns.of(self._rows, self._keys, epoch)
        ]
        self._files = [(files, files.names.joined_in_parts(self._rows, count)) for files in stream_data.files]

    def plan(self, start: int) -> BatchPlan:
        at = self.starts.index(start)
        part = slice(at * self.size, (at + 1) * self.size)
        rows = self._rows[part]
        return BatchPlan(
            rows,
            self._keys[part],
            [ColumnValues(c.key, c.dtype, shape, c.data[at * n : (at + 1) * n]) for c, shape, n in self._columns],
            [files.listed_with(rows, names[at]) for files, names in self._files],
        )


class BatchPlanner:
    """Plans one stream's batches on the assumption that no sample is bad.

    When they are asked for in order it plans several at once, which is faster and gives the same plans.
    """

    def __init__(self, stream_data: StreamData) -> None:
        self.stream_data, self._step = stream_data, stream_data.spec.batch_size * stream_data.spec.world_size
        self._run: _Run | None = None
        self._expected: tuple[int, int] | None = None
        self._in_order = self._most_samples = 0

    def take(self, epoch: int, start: int, stop: int) -> BatchPlan:
        stream_data, run, size = self.stream_data, self._run, stop - start
        # Plan no further ahead than the client has come in order, so that one that jumps about wastes little.
        self._in_order = self._in_order + 1 if (epoch, start) == self._expected else 0
        self._expected = epoch, start + self._step
        if run and run.epoch == epoch and run.size == size and start in run.starts:
            return run.plan(start)
        count = min(self._in_order, _MOST_BATCHES, self._most_samples // size)
        starts = range(start, stream_data.selection.samples - size + 1, self._step)[:count]
        has_other_frames = stream_data.episodes or stream_data.mosaic
        if len(starts) > 1 and not (has_other_frames or stream_data.columns.texts or stream_data.spec.pad_last):
            self._run = _Run(stream_data, epoch, starts, size)
            return self._run.plan(start)
        plan = plan_batch(stream_data, epoch, *stream_data.selection.at(epoch, start, stop))
        self._most_samples = _MOST_BYTES * size // _bytes_of(plan)
        return plan


def _bytes_of(plan: BatchPlan) -> int:
    listed = sum(len(files.names) + len(files.places) for files in plan.files)
    return 2 * plan.rows.nbytes + listed + sum(len(column.data) for column in plan.columns)
