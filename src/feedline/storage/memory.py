"""Giving bytes that are in this process's memory a file, from which the workers can read them by offset."""

import bisect
import functools
import os
import weakref
from typing import NamedTuple, NoReturn, Self

from feedline.core.errors import DataError, OptionError
from feedline.core.files import HELD, IN_MEMORY, Home, edition
from feedline.storage import homes
from feedline.system import shm


class _Mapped(NamedTuple):
    start: int
    end: int
    offset: int
    path: str


def _mapped_files() -> list[_Mapped]:
    """The mappings that show what is in their file. A private, writable one may have been changed."""
    found = []
    with open("/proc/self/maps", "rb") as file:
        for span, access, offset, _, _, *path in (line.rstrip(b"\n").split(None, 5) for line in file):
            if path and path[0].startswith(b"/") and (b"w" not in access or b"s" in access):
                start, end = (int(each, 16) for each in span.split(b"-"))
                found.append(_Mapped(start, end, int(offset, 16), os.fsdecode(path[0])))
    return found


class _Memfd:
    """It is closed with its last reference, and the kernel frees it however the process ends."""

    def __init__(self) -> None:
        self.fd = shm.nameless_file("images")
        weakref.finalize(self, os.close, self.fd).atexit = False

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise OptionError(
            "This table's images are in this process's memory, so it cannot be pickled. Make the table in each "
            "process, or save the images with numpy.save or save_to_disk and load that."
        )


class Holder:
    """Finds bytes in a file that is mapped, and copies any others into a memfd.

    `homes` is complete when the `with` block ends. Make the `Files` before dropping this object: they keep the memfd.
    """

    def __init__(self, name: str) -> None:
        self.homes = [Home(b"", IN_MEMORY % name.encode())]
        """The first is the memfd's."""
        self._numbers: dict[str, int | None] = {}
        self._size = 0

    @functools.cached_property
    def _mapped(self) -> list[_Mapped]:
        return _mapped_files()

    def __enter__(self) -> Self:
        self._memfd = _Memfd()
        return self

    def __exit__(self, *error: object) -> None:
        path, status = b"/proc/%d/fd/%d" % (os.getpid(), self._memfd.fd), os.fstat(self._memfd.fd)
        self.homes[0] = self.homes[0]._replace(path=path, edition=edition(status))
        HELD[path, edition(status)] = self._memfd

    def locate(self, data: memoryview, address: int) -> tuple[int, int]:
        """Returns the number of the home that has these bytes, which lie at `address`, and their offset in it."""
        at = bisect.bisect(self._mapped, address, key=lambda each: each.start) - 1
        if at >= 0 and address + data.nbytes <= (mapped := self._mapped[at]).end:
            if mapped.path not in self._numbers:
                # A file that has been removed or replaced is listed with " (deleted)" after its path.
                is_there = os.path.isfile(mapped.path)
                self._numbers[mapped.path] = len(self.homes) if is_there else None
                self.homes += [homes.of_file(mapped.path)] if is_there else []
            if number := self._numbers[mapped.path]:
                return number, mapped.offset + address - mapped.start
        return 0, self.append(data)

    def append(self, data: bytes | memoryview) -> int:
        """Copies bytes into the memfd, and returns their offset."""
        offset, left = self._size, memoryview(data).cast("B")
        try:
            while left:
                written = os.write(self._memfd.fd, left)
                left, self._size = left[written:], self._size + written
        except OSError as error:
            raise DataError(
                f"The images cannot be shared with the workers: {shm.explained(error)}. Or load them from a file."
            ) from None
        return offset
