"""Which rows a stream draws from and how often: `subset` and `weights`, on top of the shuffle."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core import hashing
from feedline.core.catalog import Catalog, occurrences
from feedline.core.errors import OptionError, listed
from feedline.core.files import Files
from feedline.core.spec import Spec
from feedline.core.texts import Rows
from feedline.sampling import shuffle
from feedline.sampling.bucket_order import BucketOrder
from feedline.sampling.group_shuffle import GroupShuffle, group_numbers

BLOCK_STEPS = 100
_WEIGHTED_KEY = 5
_FEWEST_MIXED_GROUPS = 4


def split_positions(catalog: Catalog) -> NDArray[np.float64]:
    """Returns a number in [0, 1) for each row, which decides its split. Users' splits rely on these never changing."""
    if catalog.episode_keys is None:
        if not catalog.images:
            return hashing.fractions(hashing.mix(np.arange(len(catalog), dtype=np.uint64)))
        return hashing.fractions(hashing.of_names(catalog.first.stable_names()))
    if catalog.recording:  # A cut within an episode would cut its action chunks short.
        return hashing.fractions(catalog.episode_keys)
    steps = catalog.numbers.get("step")
    if steps is None or steps.ndim > 1:
        steps = occurrences(catalog.episode_keys)
    blocks = (np.nan_to_num(steps).astype(np.int64) // BLOCK_STEPS).astype(np.uint64)
    # Steps of the golden ratio spread even a few blocks evenly, where independent draws would leave splits empty.
    return hashing.fractions(catalog.episode_keys + blocks * hashing.GOLDEN)


def within(fractions: tuple[float, float], positions: NDArray[np.float64], catalog: Catalog) -> Rows:
    rows = np.flatnonzero((fractions[0] <= positions) & (positions < fractions[1]))
    if not len(rows):
        blocks = "episodes" if catalog.recording else f"blocks of up to {BLOCK_STEPS} steps"
        unit = "names" if catalog.episode_keys is None else blocks
        raise OptionError(
            f"subset={fractions} is empty: none of the source's {len(np.unique(positions)):,} {unit} falls in it. "
            "Widen it, or pass an array of rows."
        )
    return rows


def checked_rows(rows: Rows, mask_length: int, samples: int) -> Rows:
    if mask_length not in (0, samples):
        raise OptionError(f"subset is a mask of {mask_length:,} rows, and the source has {samples:,}. Match them.")
    if rows.min() < 0 or rows.max() >= samples:
        raise OptionError(f"subset has row {rows.max():,}, and the source's rows are 0 to {samples - 1:,}.")
    return rows


class Selection:
    """Maps an epoch's positions to rows."""

    def __init__(
        self,
        catalog: Catalog,
        spec: Spec,
        members: Rows | None,
        columns: Sequence[Files] = (),
        sizes: NDArray[np.int32] | None = None,
    ) -> None:
        """`columns` has the files that the stream reads, whose groups of frames `shuffle_window` keeps together.
        `sizes` has each row's height and width, for `buckets`.
        """
        self._spec, self._total, self._members = spec, len(catalog), members
        self.samples = self._total if members is None else len(members)
        """The number of samples in an epoch."""
        self._repeats = self._ends = weights = None
        if spec.weights is not None:
            rows = np.arange(self._total) if members is None else members
            weights = _weights(catalog, spec.weights, rows)
            self._members, weights = rows[weights > 0], weights[weights > 0] / weights.max()
            self._ends = np.cumsum(weights)
        elif members is not None and np.bincount(members).max() > 1:
            self._repeats = occurrences(members)
        parts = [each.data for each in (self._members, self._ends) if each is not None]
        self.warnings: list[str] = []
        self.groups = self._by_groups(spec.shuffle_window, columns, weights) if spec.shuffle_window else None
        if self.groups:
            parts += [self.groups.places.data, self.groups.edges.data, np.array([spec.shuffle_window]).data]
        self.buckets, self.buckets_digest = None, ""
        """The digest is equal for two streams of a dataset if they give each row the same size."""
        if sizes is not None:
            rows = np.arange(self._total) if self._members is None else self._members
            self.buckets = BucketOrder(spec, sizes, rows, weights, self.samples)
            self.warnings += self.buckets.warnings
            listing = np.array(spec.buckets, "<i8").data
            self.buckets_digest = hashlib.sha256(b"".join([listing, self.buckets.of_row.data])).hexdigest()[:16]
            parts += [listing, self.buckets.of_row[rows].data]
        self.digest = hashlib.sha256(b"".join(parts)).hexdigest()[:16] if parts else ""
        """Identifies the subset, the weights, the shuffle of groups and the buckets in saved states."""

    def _by_groups(self, window: int, columns: Sequence[Files], weights: NDArray[np.float64] | None) -> GroupShuffle:
        rows = np.arange(self._total) if self._members is None else self._members
        cameras = [group_numbers(column, rows) for column in columns if column.has_sequences]
        if not cameras:
            raise OptionError(
                "shuffle_window is for cameras that are stored as videos or arrays, and this stream has none. Leave it "
                "out: a full shuffle is just as fast here."
            )
        groups = GroupShuffle(min(cameras, key=np.max), weights, self.samples, window, self._spec.seed)
        if window < min(self.samples, least := _FEWEST_MIXED_GROUPS * groups.mean_length):
            self.warnings.append(
                f"With shuffle_window={window}, a batch comes from very few stretches of video, since a group has "
                f"about {groups.mean_length:,} frames. Raise it to at least {least:,}."
            )
        return groups

    def at(self, epoch: int, start: int, stop: int) -> tuple[Rows, Rows]:
        """Returns the rows, and a key for each one's draws, so that a row that comes twice is augmented in two ways."""
        spec, places = self._spec, np.arange(start, stop, dtype=np.int64)
        repeats = None
        if order := self.groups or self.buckets:
            repeats, places = None if self._ends is None else places + 1, order.at(epoch, start, stop)
        elif self._ends is not None:
            targets = hashing.fractions(hashing.of_rows(places, _WEIGHTED_KEY, spec.seed, epoch)) * self._ends[-1]
            repeats, places = places + 1, np.searchsorted(self._ends[:-1], targets, "right")
        elif spec.shuffle:
            places = shuffle.shuffled_rows(self.samples, spec.seed, epoch, start, stop)
        if self._repeats is not None:
            repeats = self._repeats[places]
        rows = places if self._members is None else self._members[places]
        return rows, rows if repeats is None else rows + repeats * self._total

    @property
    def candidates(self) -> int:
        return self._total if self._members is None else len(self._members)

    def substitutes(self, row: int) -> Iterator[int]:
        """Yields substitutes for a bad row, from its own bucket first. They could have been drawn, so no other split
        leaks in.
        """
        pools: list[Rows | range] = [self.buckets.places_of(self.buckets.of_row.item(row))] if self.buckets else []
        pools.append(range(self.candidates))
        for places in pools:
            for attempt in range(count := len(places)):
                place = int(places[(shuffle.first_substitute(count, row) + attempt) % count])
                yield place if self._members is None else int(self._members[place])

    def with_others(self, rows: Rows, choices: NDArray[np.float64]) -> Rows:
        """Returns each row followed by others that could have been drawn, one for each of its `choices` in [0, 1).

        They are from the row's own bucket, and all differ unless there are too few.
        """
        chosen = [[row] for row in rows.tolist()]
        for own, numbers in zip(chosen, choices.tolist(), strict=True):
            nearby = self.buckets.places_of(self.buckets.of_row.item(own[0])) if self.buckets else ()
            places = nearby if len(nearby) else range(self.candidates)
            for number in numbers:
                for attempt in range(len(own) + 1):
                    place = int(places[(int(number * len(places)) + attempt) % len(places)])
                    if (other := place if self._members is None else self._members.item(place)) not in own:
                        break
                own.append(other)
        return np.array(chosen, np.int64)


def _by_dataset(catalog: Catalog, shares: tuple[float, ...], rows: Rows) -> NDArray[np.float64]:
    datasets = catalog.numbers.get("dataset_index")
    if datasets is None or datasets.ndim > 1 or datasets.dtype.kind not in "iu" or datasets.min() < 0:
        raise OptionError(
            'weights is a list, which gives a share to each of several robot datasets by "dataset_index", and this '
            'source has no such column. To weight single rows, add a column (table["weight"] = values) and name that.'
        )
    if len(shares) < (count := int(datasets.max()) + 1) or any(shares[count:]):  # A filter may leave the last out.
        raise OptionError(f"weights has {len(shares)} shares, and there are {count} datasets. Give one for each.")
    counts = np.bincount(datasets[rows], minlength=len(shares))
    if empty := [at for at, share in enumerate(shares) if share and not counts[at]]:
        raise OptionError(f"weights gives dataset {empty[0]} a share, and it has no row in the subset. Widen that.")
    return np.asarray((shares / np.maximum(counts, 1))[datasets[rows]])


def _weights(catalog: Catalog, option: str | tuple[float, ...], rows: Rows) -> NDArray[np.float64]:
    if isinstance(option, tuple):
        return _by_dataset(catalog, option, rows)
    if option == "balanced":
        labels = catalog.numbers.get("label")
        if labels is None or labels.ndim > 1 or (labels[rows] % 1 != 0).any():
            raise OptionError(
                f'weights="balanced" needs a "label" column of classes, and the columns are {listed(catalog.columns)}. '
                "Add one to feedline.index(source), or add a column of weights and name that."
            )
        _, classes, counts = np.unique(labels[rows], return_inverse=True, return_counts=True)
        return np.asarray(1 / counts[classes])
    column: Any = catalog.columns[catalog.find(option, "weights")]
    if not isinstance(column, np.ndarray) or column.ndim > 1:
        raise OptionError(f"weights must name a column with one number in each row, and {option!r} is none.")
    weights = column[rows].astype(np.float64)
    if len(wrong := rows[~(np.isfinite(weights) & (weights >= 0))]):
        raise OptionError(
            f"weights must be finite and 0 or more, and {option!r} has {column[wrong[0]]} in row {wrong[0]:,} "
            f"({catalog.shown(wrong[0])}). Correct that column."
        )
    if not weights.any():
        raise OptionError(f"weights names {option!r}, which is 0 in every row. Give some row a weight above 0.")
    return weights
