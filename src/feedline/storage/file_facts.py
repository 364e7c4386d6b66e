"""Keeps three numbers about each file of a folder or an archive, such as its image's size, beside the other indexes.

An entry is found by the file's name or offset, so a filtered or extended dataset reads only its new files. It counts
only while the file's stamp is the same.
"""

import contextlib
import os
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest as hashed

from feedline.core import hashing, urls
from feedline.core.files import WHOLE_FILE, Files, Home, Locator
from feedline.core.members import Members
from feedline.core.texts import Rows
from feedline.storage import indexes
from feedline.storage.file_starts import NO_STAMP, Parse, Reader, Tick

Entries = NDArray[np.int64]
"""A row for each file: its key, its stamp and its three facts."""
_KEY, _STAMP, _FACTS = 0, 1, slice(2, None)
_AT_ONCE = 4096


def facts_of(column: Files | Members, rows: Rows, kind: str, parse: Parse, tick: Tick) -> NDArray[np.int32]:
    """Returns the facts of these rows' files, or zeros for a bad one. `kind` must change with their meaning."""
    facts, homes = np.zeros((len(rows), 3), np.int32), np.zeros(len(rows), np.int64)
    if column.places is not None:
        homes = column.places[rows, 0]
    order, ticks = np.argsort(homes, kind="stable"), [tick]

    def tick_all() -> None:
        for each in ticks.copy():
            each()

    with contextlib.closing(Reader(tick_all)) as reader:
        for own in np.split(order, np.flatnonzero(np.diff(homes[order])) + 1) if len(rows) else ():
            part = _Part(column, rows[own], column.homes[homes[own[0]]], reader)
            stored = indexes.Growing(os.fsdecode(part.home.path), kind, is_kept=not part.home.is_in_memory)
            if not part.take_from(stored.read(), tick):
                with stored.locked() as heartbeat:  # Another rank may be reading the same files, so look again.
                    ticks.append(heartbeat)
                    if (
                        not part.take_from(known := stored.read(), tick)
                        and (new := part.read(parse, known)) is not None
                    ):
                        stored.write(new)
                    ticks.pop()
            facts[own] = part.entries[:, _FACTS]
    return facts


class _Part:
    """The wanted files of one home."""

    def __init__(self, column: Files | Members, rows: Rows, home: Home, reader: Reader) -> None:
        self._column, self._rows, self.home, self._reader = column, rows, home, reader
        self.entries = np.zeros((len(rows), 5), np.int64)
        self._todo = np.arange(len(rows))
        self._has_keys = False
        self._archive_stamp: int | None = None
        """The stamp of all the files, if they are members of an archive."""
        if column.places is not None and (column.places[rows, 2] != WHOLE_FILE).all():
            path = os.fsdecode(home.path)
            # An archive that may grow has no edition. Its members' checksums are part of their keys.
            is_fixed = urls.is_url(path) or not home.edition or home.is_in_memory
            self._archive_stamp = home.edition or 1 if is_fixed else indexes.stamp_of(path) or NO_STAMP

    def _in_groups(self, places: Rows) -> Iterator[tuple[Rows, list[Locator]]]:
        for start in range(0, len(places), _AT_ONCE):
            yield (group := places[start : start + _AT_ONCE]), self._column.locators(self._rows[group])

    def _find_keys(self, tick: Callable[[], None]) -> None:
        self._has_keys = True
        if self._archive_stamp is not None and self._column.places is not None:
            keys = np.full(len(self._rows), hashed(self.home.header), np.uint64)
            for numbers in self._column.places[self._rows, 1:].T:
                keys = hashing.mix(keys ^ numbers.astype(np.uint64))
            self.entries[:, _KEY] = keys.view(np.int64)
            return
        for group, files in self._in_groups(self._todo):
            self.entries[group, _KEY] = np.array([hashed(file.name) for file in files], np.uint64).view(np.int64)
            tick()

    def take_from(self, known: Entries | None, tick: Callable[[], None]) -> bool:
        """Copies the entries of unchanged files from those that are stored, and returns whether none is left to do."""
        if not self._has_keys:
            self._find_keys(tick)
        if known is not None and len(known):
            keys = self.entries[self._todo, _KEY]
            found = known[np.searchsorted(known[:-1, _KEY], keys)]
            is_same = found[:, _KEY] == keys
            is_same[is_same] = found[is_same, _STAMP] == self._stamps(self._todo[is_same])
            self.entries[self._todo[is_same]], self._todo = found[is_same], self._todo[~is_same]
        return not len(self._todo)

    def _stamps(self, places: Rows) -> int | list[int]:
        if self._archive_stamp is not None:
            return self._archive_stamp
        return [stamp for _, files in self._in_groups(places) for stamp in self._reader.stamps(files)]

    def read(self, parse: Parse, known: Entries | None) -> Entries | None:
        """Reads the files that are left. Returns all the entries to store, sorted by key, or None if none is new."""
        for group, files in self._in_groups(self._todo):
            self.entries[group, _STAMP:] = self._reader.facts(files, parse)
        if self._archive_stamp is not None:
            self.entries[self._todo, _STAMP] = self._archive_stamp
        new = self.entries[self._todo[self.entries[self._todo, _STAMP] != NO_STAMP]]
        merged = new if known is None else np.concatenate([new, known])
        return merged[np.unique(merged[:, _KEY], return_index=True)[1]] if len(new) else None
