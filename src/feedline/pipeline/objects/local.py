"""The batches of `load(dataset)`, made in the caller's own process and thread."""

import traceback
from typing import Any

import numpy as np

from feedline.core import checks
from feedline.core.catalog import Catalog
from feedline.core.diagnosis import TRANSFORM
from feedline.core.errors import DataError, FeedlineError
from feedline.core.spec import Spec
from feedline.pipeline.batch_plan import plan_batch
from feedline.pipeline.interfaces import Unwatched
from feedline.pipeline.local import LocalPipeline, Made
from feedline.pipeline.objects.calls import Calls
from feedline.pipeline.objects.plain_batches import BadSamplesFound, PlainBatches
from feedline.pipeline.request import BatchRequest, assignment_of
from feedline.pipeline.stopwatch import Stopwatch
from feedline.protocol import batch_layout
from feedline.protocol.messages import Assign


class LocalObjects(LocalPipeline):
    def __init__(self, name: str, catalog: Catalog, spec: Spec, dataset: object) -> None:
        super().__init__(name, catalog, spec)
        self._maker = PlainBatches(dataset, spec, self._functions)

    def batch(self, epoch: int, start: int, stop: int) -> Made:
        request, watch = BatchRequest(self._planner, {}, epoch, start, stop), Stopwatch(Unwatched(), may_read=False)
        while True:
            try:
                batch = self._made(request.assignment(), watch)
            except BadSamplesFound as found:
                request.note_bad(found.report(0, request.rows.tolist()))
            else:
                watch.lap(TRANSFORM)
                return Made(batch, request, watch.seconds)

    def sample(self, row: int, epoch: int) -> Any:
        rows = np.array([checks.checked("row", row, checks.whole(0, len(self.dataset.catalog) - 1))], np.int64)
        assign = assignment_of(plan_batch(self.stream_data, epoch, rows, rows), epoch, self.stream_data)
        try:
            return _first(self._made(assign, Stopwatch(Unwatched(), may_read=False)))
        except BadSamplesFound as found:
            raise DataError(self.stream_data.sentence(found.report(0, [row]).bad[0])) from None

    def _made(self, assign: Assign, watch: Stopwatch) -> Any:
        calls = Calls(np.frombuffer(assign.keys, np.int64), self.stream_data.spec.seed, assign.epoch, watch)
        calls.columns, rows = batch_layout.values_of(assign.columns), np.frombuffer(assign.rows, np.int64).tolist()
        try:
            return calls.run(self._maker, rows)
        except (BadSamplesFound, FeedlineError):
            raise
        except Exception as error:
            text = f"{type(error).__name__} on {calls.blame(rows)}:\n{traceback.format_exc(-20)}"
            raise DataError(text).with_traceback(error.__traceback__) from None


def _first(batch: Any) -> Any:
    if isinstance(batch, dict):
        return {key: _first(each) for key, each in batch.items()}
    if isinstance(batch, tuple):
        return batch_layout.like(batch, list(map(_first, batch)))
    return batch[0] if isinstance(batch, list) else batch[0, ...]
