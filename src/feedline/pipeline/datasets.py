"""A served dataset, and what one stream takes from it."""

import functools
import hashlib
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.catalog import Catalog
from feedline.core.errors import shown
from feedline.core.files import VIDEO
from feedline.core.members import Extract, Members
from feedline.core.narrowing import needs_64_bits
from feedline.core.spec import Spec, image_offsets, known_sample_bytes, state_prefixes
from feedline.core.texts import Rows
from feedline.core.views import Kind, sources_of, views_of
from feedline.pipeline import batch_ops, image_sizes
from feedline.pipeline.annotations import doubts as annotation_doubts
from feedline.pipeline.annotations.columns import AnnotationColumns
from feedline.pipeline.columns import Columns
from feedline.pipeline.objects.plain_batches import checked_for_objects
from feedline.pipeline.resolving import members_of, resolved
from feedline.protocol import packing
from feedline.protocol.messages import UNNAMED_ROW, BadFile, CacheBytes, MemberList, Opened
from feedline.sampling import selection
from feedline.sampling.episodes import Episodes
from feedline.storage import waiting
from feedline.storage.fingerprint import Fingerprint
from feedline.transforms.mosaic import mosaic_in

_ROWS_INSPECTED = 10_000


class Dataset:
    def __init__(self, name: str, catalog: Catalog) -> None:
        fingerprint = Fingerprint.of(catalog)
        self.name, self.catalog, self.fingerprint, self.probes = name, catalog, str(fingerprint), fingerprint.probes
        homes = [[home.path for home in files.homes] for files in catalog.images.values()]
        self.identity = hashlib.sha256(ascii((name, self.fingerprint, homes)).encode()).hexdigest()[:24]
        """The dataset's key in the cache in memory. Other hosts' caches outlive a restart with other data, and ranks
        that share a cache may each have a copy of the files.
        """
        self.frame_count = len(catalog) + (len(catalog.finals.states) if catalog.finals else 0)
        self.frame_count += max((_sequence_count(catalog, name) for name in catalog.images), default=0)
        """The rows of a segment of the cache: one for each frame, and one for each sequence."""
        self.videos = [name for name, files in catalog.images.items() if VIDEO in files.kinds_of_sequences]
        """The columns that have frames of videos."""
        self.of_frames: Callable[[str], Any] = functools.cache(catalog.of_frames)
        self.sizes: dict[str, image_sizes.ImageSizes] = {}
        """The columns that have been measured. They are not measured again, so that all ranks get the same."""

    def measure(self, column: str, tick: Callable[[], None] = lambda: None) -> image_sizes.ImageSizes:
        if column not in self.sizes:
            self.sizes[column] = image_sizes.measured(self.catalog, column, tick)
        return self.sizes[column]

    @functools.cached_property
    def split_positions(self) -> NDArray[np.float64]:
        return selection.split_positions(self.catalog)

    @functools.cached_property
    def episodes(self) -> Episodes:
        return Episodes(self.catalog, None)

    @functools.cached_property
    def wide_columns(self) -> set[str]:
        return {name for name, column in self.catalog.numbers.items() if needs_64_bits(column)}

    @functools.cached_property
    def packed(self) -> list[packing.Bytes]:
        return packing.packed(self.catalog)


class StreamData:
    """A spec applied to a dataset: its subset, fields and episodes. Raises `OptionError` if the two do not fit."""

    def __init__(self, dataset: Dataset, spec: Spec, rows: Rows | None = None) -> None:
        self.dataset, catalog = dataset, dataset.catalog
        if isinstance(spec.subset, tuple):
            rows = selection.within(spec.subset, dataset.split_positions, catalog)
        self.spec = resolved(checked_for_objects(spec) if catalog.is_of_objects else spec, catalog)
        self.files = [dataset.of_frames(column) for column, _, _ in sources_of(views_of(self.spec))]
        self.roots = [files.root for files in self.files]
        self.members: list[Members] = []
        """The columns of members that the workers read. Each is read once, however many keys take from it."""
        self._extracts: dict[int, list[tuple[str, Extract]]] = {}
        for key, column in members_of(self.spec, catalog).items():
            if id(column.places) not in self._extracts:
                self.members.append(column)
            self._extracts.setdefault(id(column.places), []).append((key, column.extract))
        self.image_offsets = image_offsets(self.spec)
        self.episodes, drawn = None, rows
        if spec.stack > 1 or spec.transitions or spec.windows or spec.drop_last_steps:
            self.episodes = dataset.episodes if rows is None else Episodes(catalog, rows)
            drawn = self.episodes.without_last(spec.drop_last_steps, rows) if spec.drop_last_steps else rows
        sizes, doubts = self._sizes()
        self.selection = selection.Selection(catalog, spec, drawn, self.files, sizes)
        self.batch_size = spec.batch_size if spec.pad_last else min(spec.batch_size, self.selection.samples)
        self.columns = Columns(catalog, self.spec, {name: dataset.of_frames(name) for name in self.spec.follow})
        batch_ops.check_labels(self.spec, catalog, self.columns.numbers, drawn)
        self.annotations, self.mosaic = AnnotationColumns(catalog, self.spec), mosaic_in(spec.augment)
        self.warnings = self.selection.warnings + [
            f"{name!r} has been changed in the table, which has no rows for final states. So at each episode's end, "
            f"next_{name} repeats the last row's. To avoid that, change it in a transform or in the model."
            for name in self.spec.follow
            if spec.transitions and catalog.has_changed(name)
        ]
        self.wide_columns = _wide_keys(dataset, self.spec, self.columns.numbers) if spec.to == "jax" else []
        if self.episodes:
            is_size_unknown = bool(self.files) and not known_sample_bytes(self.spec)
            self.episodes.check_batch_size(self.spec, self.batch_size, is_size_unknown)
            self.warnings += self.episodes.doubts(self.spec)
        if spec.transitions and catalog.recording and "reward" not in catalog.numbers:
            self.warnings.append('The table has no column "reward", so every transition\'s reward is 0. Add one to it.')
        self.warnings += (
            _doubts_about_segments(self.spec, catalog) + doubts + annotation_doubts.about(self.spec, catalog)
        )
        own_episodes = None if rows is None else self.episodes
        parts = self.selection, self.selection.groups, self.selection.buckets, own_episodes
        self.bytes = sum(
            each.nbytes for part in filter(None, parts) for each in vars(part).values() if isinstance(each, np.ndarray)
        )
        """The memory of this stream's own arrays, which it does not share with the dataset."""

    def _sizes(self) -> tuple[NDArray[np.int32] | None, list[str]]:
        """Returns the height and width that choose each row's bucket, and any warnings about them."""
        spec, catalog = self.spec, self.dataset.catalog
        if (column := image_sizes.deciding_column(spec, catalog)) is not None:
            with waiting.limited_to(spec.timeout):
                measured = self.dataset.measure(column)
            return measured.as_decoded(spec.exif), measured.warnings
        return np.full((len(catalog), 2), spec.roi[:1:-1], np.int32) if spec.buckets and spec.roi else None, []

    def opened(self, session: int, credit: int, cache: CacheBytes) -> Opened:
        """Returns the reply to the stream's `Open`."""
        pictures = [view.key for view in views_of(self.spec) if view.kind is Kind.PICTURE and self.spec.device]
        return Opened(
            session=session,
            dataset=self.dataset.name,
            samples=self.selection.samples,
            classes=self.dataset.catalog.classes,
            fingerprint=self.dataset.fingerprint,
            selection=self.selection.digest,
            warnings=self.warnings,
            credit=credit,
            cache=cache,
            wide_columns=self.wide_columns,
            pictures=[prefix + key for prefix in state_prefixes(self.spec) for key in pictures],
            buckets=self.selection.buckets.counts if self.selection.buckets else [],
        )

    def listed_members(self, rows: Rows) -> list[MemberList]:
        return [
            MemberList(each.suffix, each.encoding, self._extracts[id(each.places)], each.listed(rows))
            for each in self.members
        ]

    def sentence(self, bad: BadFile) -> str:
        return f"{self.path(bad.frame, bad.source)} {bad.reason}."

    def sequence_of(self, bad: BadFile) -> str:
        """Returns the name of the video or array that the bad frame is in, or else an empty text."""
        is_a_frame = bad.source < len(self.files) and self.files[bad.source].has_sequences
        return self.path(bad.frame, bad.source) if is_a_frame else ""

    def path(self, frame: int, source: int = 0) -> str:
        """Returns the frame's path for use in a message, or its row if it has no file."""
        if self.dataset.catalog.is_of_objects:
            return "a sample" if frame >= UNNAMED_ROW else f"dataset[{frame}]"
        if 0 <= source - len(self.files) < len(self.members) and frame < len(self.dataset.catalog):
            return self.dataset.catalog.shown_member(self.members[source - len(self.files)], frame)
        files = self.files[source : source + 1]
        return (shown(files[0].path(frame)) if files and frame < len(files[0]) else "") or f"Row {frame}"


StreamCheck = Callable[[StreamData], list[str]]
"""A further check of a stream that is being opened. It raises `OptionError`, or returns warnings for the trainer."""


def _sequence_count(catalog: Catalog, name: str) -> int:
    """Returns how many homes a camera has in `Catalog.of_frames`, where the final states bring their own."""
    files = catalog.images[name]
    ends = catalog.finals.states.images.get(name, files).homes if catalog.finals else ()
    return len(files.homes) + len(ends) if files.has_sequences else 0


def _doubts_about_segments(spec: Spec, catalog: Catalog) -> list[str]:
    """Warns of rows that seem to be parts of one video. With one row for each, the videos are probably cut already."""
    starts = [name for name in catalog.columns if re.search("start|begin", name, re.IGNORECASE)]
    for view in (view for view in views_of(spec) if view.clip and starts):
        names = catalog.images[view.column].names.at(np.arange(min(len(catalog), _ROWS_INSPECTED)))
        if len(set(names)) < len(names):
            return [
                f"Several rows have the same video, and the column {starts[0]!r} suggests that they are segments of "
                "it. Clip ignores that, and draws from the whole video. Cut the segments into files of their own."
            ]
    return []


def _wide_keys(dataset: Dataset, spec: Spec, numbers: Mapping[str, str]) -> list[str]:
    """Returns the keys that need 64 bits. A followed column's final states count, and so does its `next_` key."""
    followed = {name for name in spec.follow if needs_64_bits(dataset.of_frames(name))}
    keys = [key for key, name in numbers.items() if name in dataset.wide_columns or name in followed]
    return keys + [f"next_{key}" for key in keys if numbers[key] in followed]
