"""The batches of `load(workers=0)`, each made in the caller's thread when it is asked for."""

import contextlib
import copy
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from feedline.client.batch_source import IN_PROCESS, Batch, Summary, closed
from feedline.client.plan import Range
from feedline.client.timer import TRAINER, WAIT, Timer
from feedline.core.catalog import Catalog
from feedline.core.spec import Spec
from feedline.pipeline.datasets import StreamCheck
from feedline.pipeline.local import LocalPipeline, Made
from feedline.protocol import packing
from feedline.protocol.messages import CacheBytes

if TYPE_CHECKING:
    from feedline.client.device.sink import Sink


class InProcess:
    """A `BatchSource` that runs the pipeline in the caller's thread."""

    def __init__(self, pipeline: LocalPipeline, spec: Spec, check_stream: StreamCheck) -> None:
        self._pipeline, self._lock = pipeline, threading.RLock()
        self.spec, self.timer, self.is_usable = spec, Timer(), True
        self.cache = CacheBytes()
        self._pipeline.stream_data.warnings += check_stream(self._pipeline.stream_data)
        self.about = self._pipeline.stream_data.opened(session=0, credit=1, cache=self.cache)
        self.last_transport: str | None = IN_PROCESS
        self.sink: Sink | None = None
        self._ranges: Iterator[Range] = iter(())
        self._next: Made | None = None

    def locked(self) -> contextlib.AbstractContextManager[bool]:
        return self._lock

    def follow(self, ranges: Iterator[Range]) -> None:
        self._ranges, self._next = ranges, None

    def change_rank(self, spec: Spec) -> None:
        self.spec = spec

    def head(self) -> Summary:
        if not self.is_usable:
            raise closed()
        self.timer.lap(TRAINER)
        self._next = self._next or self._pipeline.batch(*next(self._ranges))
        self.timer.lap(WAIT)
        request = self._next.request
        return Summary(0, request.bad_rows(), request.bad_drawn, len(request.rows), self._next.doubt)

    def take(self, peek: bool = False) -> Batch:
        assert self._next is not None
        batch = copy.deepcopy(self._next.batch) if peek else self._next.batch
        batch = self.sink.moved(batch, self._pipeline.deferred) if self.sink else batch
        if peek:
            return batch
        made, self._next = self._next, None
        self.timer.delivered(made.seconds)
        self.timer.unreported()
        return batch

    def catalog(self) -> Catalog:
        return packing.unpacked(np.concatenate(self._pipeline.dataset.packed))

    def close(self) -> None:
        self.is_usable = False
        if self.sink:
            self.sink.release_all()
