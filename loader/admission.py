"""The steps before a session opens: finding its dataset, receiving its subset, and checking its spec."""

import dataclasses
import secrets
from collections.abc import Collection, Mapping

import numpy as np

from feedline.core.catalog import Catalog
from feedline.core.errors import DataError, OptionError, shown
from feedline.core.spec import MAX_BATCH_SIZE, Spec, functions_of
from feedline.loader.budget import Budget
from feedline.loader.measuring import Measuring
from feedline.pipeline.datasets import Dataset, StreamCheck, StreamData
from feedline.pipeline.image_sizes import deciding_column
from feedline.pipeline.resolving import resolved
from feedline.protocol import packing
from feedline.protocol.messages import PART_BYTES, AskTable, Open, SomeRows, TablePart, Waiting
from feedline.sampling.selection import checked_rows

_MEMORY_PER_ROW = 128  # Keeps the rows, and the arrays derived from them, under a quarter of the memory.


@dataclasses.dataclass
class _Upload:
    request: Open
    heard: float
    data: bytearray = dataclasses.field(default_factory=bytearray)


class Admission:
    def __init__(
        self,
        catalogs: Mapping[str, Catalog],
        address: str,
        budget: Budget,
        transforms: Collection[str],
        check_stream: StreamCheck,
    ) -> None:
        self.datasets = {name: Dataset(name, catalog) for name, catalog in catalogs.items()}
        self._address, self._budget, self._transforms = address, budget, transforms
        self._check_stream = check_stream
        self._uploads: dict[bytes, _Upload] = {}
        self._measuring: dict[tuple[str, str], Measuring] = {}
        self._instance_id = secrets.randbits(63)

    def waiting_for_sizes(self, request: Open) -> Waiting | None:
        """Has the image sizes read that the stream's buckets need. Returns the reply to give until they are known."""
        dataset, spec = self._dataset(request.dataset), Spec.from_json(request.spec)
        if not spec.buckets or dataset.catalog.is_of_objects:
            return None
        column = deciding_column(resolved(spec, dataset.catalog), dataset.catalog)
        if column is None or column in dataset.sizes:
            return None
        if (key := (dataset.name, column)) not in self._measuring:
            self._measuring[key] = Measuring(dataset, column, spec.timeout)
        if error := self._measuring[key].error:
            del self._measuring[key]  # The next stream tries again.
            raise error
        reason = "It is reading the images' sizes, for buckets. Check the storage that they are on, or raise timeout."
        return Waiting(request.session, self._measuring[key].progress, reason)

    def upload_offset(self, peer: bytes, request: Open, now: float) -> int | None:
        """Returns how many bytes of the subset have arrived, or None if there is nothing left to upload."""
        if not request.rows:
            return None
        if request.rows > self._budget.own_memory // _MEMORY_PER_ROW:
            raise OptionError(f"subset has {request.rows:,} rows, too many for this host's memory. Use weights.")
        if peer not in self._uploads or self._uploads[peer].request != request:
            self._budget.reserve(peer, 8 * request.rows)
            self._uploads[peer] = _Upload(request, now)
        received = len(self._uploads[peer].data)
        return received if received < 8 * request.rows else None

    def take_rows(self, peer: bytes, rows: SomeRows, now: float) -> Open | None:
        """Appends part of a subset. Returns the `Open` to continue with, or None if the part is stale or repeated."""
        upload = self._uploads.get(peer)
        if upload is None or (rows.session, rows.start) != (upload.request.session, len(upload.data)):
            return None
        upload.data += rows.data
        upload.heard = now
        return upload.request

    def expire(self, before: float) -> None:
        for peer in [peer for peer, upload in self._uploads.items() if upload.heard < before]:
            del self._uploads[peer]
            self._budget.release(peer)

    def admit(self, peer: bytes, request: Open) -> tuple[Dataset, StreamData]:
        upload = self._uploads.pop(peer, None)
        dataset, spec, rows = self._dataset(request.dataset), Spec.from_json(request.spec), None
        if upload and request.rows:
            sent = np.frombuffer(upload.data, "<i8", request.rows)
            rows = checked_rows(sent, request.mask_length, len(dataset.catalog))
        if unknown := [name for name in functions_of(spec).values() if name not in self._transforms]:
            raise OptionError(
                f"The daemon has no transform {unknown[0]!r}; it has {', '.join(self._transforms) or 'none'}. "
                'Register one with "feedline serve --transform NAME=module:function".'
            )
        stream_data = StreamData(dataset, spec, rows)
        stream_data.warnings += self._check_stream(stream_data)
        if stream_data.batch_size > MAX_BATCH_SIZE:
            raise OptionError(f"A batch holds at most {MAX_BATCH_SIZE:,} samples. Lower batch_size.")
        return dataset, stream_data

    def table_part(self, ask: AskTable) -> TablePart:
        dataset = self._dataset(ask.dataset)
        data = packing.part(dataset.packed, ask.start, PART_BYTES)
        return TablePart(dataset.fingerprint, self._instance_id, sum(map(len, dataset.packed)), ask.start, data)

    def _dataset(self, name: str | None) -> Dataset:
        if name is None and len(self.datasets) == 1:
            name = next(iter(self.datasets))
        if name in self.datasets:
            return self.datasets[name]
        served = ", ".join(f'"{shown(name)}"' for name in self.datasets)
        if name is None:
            raise OptionError(f"The daemon at {self._address} serves {served}. Name one as dataset.")
        raise DataError(f"The daemon at {self._address} has no dataset {name[:200]!r}. It serves {served}.")
