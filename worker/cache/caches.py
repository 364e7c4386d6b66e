"""Opening a segment in a worker, in whichever cache its host has."""

import functools
import weakref
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import NoRoom
from feedline.core.spec import Spec
from feedline.pipeline.interfaces import FrameCache, FrameRing, SegmentKey
from feedline.system import machine, shm
from feedline.worker import versions
from feedline.worker.cache import ring_keeper
from feedline.worker.cache.connection import Connection
from feedline.worker.cache.segment import Segment
from feedline.worker.settings import WorkerSettings

_Mapped = TypeVar("_Mapped")


class Caches:
    """A segment counts as in use for as long as anything refers to it."""

    def __init__(self, fd: int, settings: WorkerSettings) -> None:
        self._supervisor, self._settings = Connection(fd, settings.number), settings
        self._in_memory: weakref.WeakValueDictionary[str, Segment] = weakref.WeakValueDictionary()

    @property
    def is_on_disk(self) -> bool:
        return bool(self._settings.cache_dir)

    def open(self, key: SegmentKey, stream: int | None) -> tuple[FrameCache | None, str]:
        """Returns the segment, or None if there is no room, shared memory or supervisor, with any cause to warn of.

        `stream` is None if files are to be checked at every use.
        """
        if not self._settings.cache:
            return None, ""
        if self._settings.cache_dir:
            return self._on_disk(self._settings.cache_dir, key, stream), ""
        if segment := self._in_memory.get(name := key.digest(self._settings.sources[versions.OWN_CODE])):
            return segment, ""
        segment, obstacle = self._mapped(name, [key.rows], functools.partial(Segment, self._supervisor, name))
        if segment:
            self._in_memory[name] = segment
        return segment, obstacle

    def ring(self, key: SegmentKey, spec: Spec, sharers: int) -> FrameRing:
        """Returns the ring for one column of a stream with `shuffle_window`. The stream has `sharers` of them."""
        from feedline.worker.cache.ring import Ring

        assert spec.shuffle_window is not None
        name = ring_keeper.PREFIX + key.digest(
            self._settings.sources[versions.OWN_CODE], spec.shuffle_window, spec.seed
        )
        return Ring(spec.shuffle_window, key.rows, sharers, functools.partial(self._ring, name))

    def _ring(
        self, name: str, data_bytes: int, words: int, map_files: Callable[[list[int], int], _Mapped]
    ) -> _Mapped | None:
        mapped, obstacle = self._mapped(name, [words, data_bytes], map_files)
        if mapped is None and obstacle:
            raise NoRoom(f"shuffle_window needs shared memory, and none could be had: {obstacle}.")
        return mapped

    def _mapped(
        self, name: str, sizes: list[int], map_files: Callable[[list[int], int], _Mapped]
    ) -> tuple[_Mapped | None, str]:
        """Maps the supervisor's memfds. They are closed when the result is freed, or at once if mapping fails."""
        fds: list[int] = []
        try:
            fds, obstacle, joined = self._supervisor.open(name, *sizes)
            if not fds:
                return None, obstacle
            mapped = map_files(fds, joined)
        except OSError as error:
            if fds:
                self._supervisor.close(name, fds)
            return None, shm.explained(error)
        weakref.finalize(mapped, self._supervisor.close, name, fds)
        return mapped, ""

    def _on_disk(self, cache_dir: str, key: SegmentKey, stream: int | None) -> FrameCache:
        from feedline.worker.cache.disk.segment import DiskSegment

        machine.keep_freed_memory()  # Each record is read into a new array.
        stamps = None if stream is None else self._stamps(key._replace(stages="").digest(stream), key.rows)
        code = versions.of_decoding(self._settings.sources[versions.OWN_CODE])
        report_usage = functools.partial(self._supervisor.tell, "used", "")
        return DiskSegment(cache_dir, self._settings.cache, key, code, stamps, report_usage)

    def _stamps(self, name: str, rows: int) -> NDArray[np.int64] | None:
        mapping, _ = self._mapped(name, [rows], lambda fds, _: shm.Mapping(fds, populate=False))
        return mapping.array().view(np.int64) if mapping else None
