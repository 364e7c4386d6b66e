"""Reading the members of shards that a task's fields name, such as captions, and collating their values."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline.core.errors import BadSample
from feedline.core.files import Locator, has_urls, located
from feedline.core.members import content_of, stacked
from feedline.protocol.messages import Assign, MemberList
from feedline.storage import members, reading

_LEAST_SPARE_BYTES = 1 << 20


class MemberValues:
    """A position is a sample's place in the batch. Threads may read different ones at once."""

    def __init__(self, assign: Assign, first_try: "MemberValues | None") -> None:
        """`first_try` is from the same task before its bad samples were removed."""
        rows, keys = (np.frombuffer(each, np.int64).tolist() for each in (assign.rows, assign.keys))
        self._lists, self._keys = assign.members, list(zip(rows, keys, strict=True))
        self._files = [located(each.files) for each in self._lists]
        self._contents = {key: content_of(each.suffix) for each in self._lists for key, _ in each.fields}
        self.given: dict[int, dict[str, Any]] = {}
        """The values that have been read, by position. A transform gets these."""
        self._final: dict[tuple[int, int], dict[str, Any]] = first_try._final if first_try else {}
        """The values for the batch, by the sample's row and key, which stay the same when a sample moves."""
        self.failed: dict[int, int] = {}
        """For each position with a bad member, that member's index in `Assign.members`."""
        self._lookahead = None
        if any(has_urls(each.files) for each in self._lists):
            from feedline.storage.lookahead import FileUse, Lookahead

            todo = (position for position, key in enumerate(self._keys) if key not in self._final)
            uses = (FileUse((at, row), files[row]) for row in todo for at, files in enumerate(self._files))
            self._lookahead = Lookahead(uses, {})

    @property
    def spare_bytes(self) -> int:
        """Room for the values in the batch's buffer. It is a power of two, so that batches can reuse slots."""
        needed = _LEAST_SPARE_BYTES // 2
        for each, files in zip(self._lists, self._files, strict=True):
            growth = 3 if content_of(each.suffix) == "json" else len(each.fields)
            needed += growth * sum(max(0, file.length) + 8 for file in files)
        return 1 << needed.bit_length()

    def read(self, position: int) -> None:
        """Raises `BadSample` if a member is missing or damaged."""
        values: dict[str, Any] = {}
        for at, each in enumerate(self._lists):
            try:
                values |= self._values_of(each, at, position)
            except BadSample:
                self.failed[position] = at
                raise
        self.given[position] = values
        self._final.setdefault(self._keys[position], values)

    def _values_of(self, listed: MemberList, at: int, position: int) -> dict[str, Any]:
        file, content = self._files[at][position], content_of(listed.suffix)
        data, _ = self._lookahead.read((at, position), file) if self._lookahead else reading.read(file)
        value = members.parsed(data, content, listed.encoding)
        return {key: members.extracted(value, content, extract) for key, extract in listed.fields}

    def bad_file(self, position: int) -> Locator:
        return self._files[self.failed[position]][position]

    def after_transform(self, position: int, result: object) -> object:
        """Keeps what a transform has returned under the members' keys, and returns the rest of its result."""
        if not isinstance(result, Mapping):
            return result
        own = {key: _as_array(result[key], content) for key, content in self._contents.items() if key in result}
        self._final[self._keys[position]] = self.given[position] | own
        return {key: value for key, value in result.items() if key not in own}

    def collated(self) -> dict[str, Any]:
        batch, samples = {}, [self._final[key] for key in self._keys]
        for each in self._lists:
            for key, extract in each.fields:
                values = [sample[key] for sample in samples]
                batch[key] = values if self._contents[key] == "json" and not extract.path else stacked(values)
        return batch


def _as_array(value: Any, content: str) -> Any:
    """Converts a tensor or a list of numbers, as for any other key of a transform's result. JSON keeps its lists."""
    if hasattr(value, "__array__") or (isinstance(value, list | tuple) and content != "json"):
        with contextlib.suppress(ValueError, TypeError, RuntimeError):
            if (array := np.asarray(value)).dtype.kind in "biufc":
                return array
    return value
