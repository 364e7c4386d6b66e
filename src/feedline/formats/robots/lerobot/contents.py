"""The files that a dataset has, and which of them a path's template means."""

import collections
import contextlib
import os
import re
from typing import NamedTuple

from feedline.core.files import has_video_extension
from feedline.formats import walking
from feedline.formats.robots.lerobot.info import Info

Numbers = tuple[int, ...]
"""Which file of its kind: an episode's number in v2, and the numbers of a chunk and of a file in v3."""
_DIGITS = re.compile("[0-9]{1,18}")
_LAST_NUMBER = re.compile(r"[0-9]+(?=[^0-9]*\.\w+$)")


class Contents(NamedTuple):
    """Paths that start in the dataset's folder, in natural order."""

    meta: list[str]
    tables: list[str]
    videos: list[str]


def of(info: Info) -> Contents:
    tables = [name for name in _below(info, "data", info.data_path) if name.endswith(".parquet")]
    return Contents(
        _below(info, "meta", ""),
        [name for name in tables if not name.startswith("meta/")],
        list(filter(has_video_extension, _below(info, "videos", info.video_path))),
    )


def _below(info: Info, usual: str, template: str) -> list[str]:
    """The files in the usual folder, and in the one where the template starts."""
    named = os.path.normpath(os.path.dirname(template.partition("{")[0])) if template else usual
    names = {
        prefix + name
        for folder in {usual, named}
        if os.path.isdir(info.path(folder))
        for below, found in walking.walk(info.path(folder))
        for prefix in [f"{folder}/{below}".removeprefix("./")]
        for name in found.others
    }
    return sorted(names, key=walking.in_natural_order)


def numbers_in(name: str, count: int) -> Numbers:
    """The last numbers in a path."""
    return tuple(map(int, _DIGITS.findall(name.rpartition(".")[0])[-count:]))


class Finder:
    """Finds the data files, or one camera's videos. If the template fails, it goes by the numbers in their paths."""

    def __init__(self, info: Info, names: list[str], is_v3: bool, camera: str = "") -> None:
        self._info, self._names, self._camera = info, set(names), camera
        self._template = info.video_path if camera else info.data_path
        self._numbered: dict[Numbers, list[str]] = collections.defaultdict(list)
        own = _of_camera(info, names, camera)
        # Only the usual form of path counts, or "episode_5 (2).mp4" could pass for the video of episode 2.
        forms = [_DIGITS.sub("#", rest) for _, rest in own]
        counts = collections.Counter(forms)
        usual = max(counts, key=lambda form: (counts[form], -len(form)), default="")
        for (name, rest), form in zip(own, forms, strict=True):
            if form == usual:
                self._numbered[numbers_in(rest, 2 if is_v3 else 1)].append(name)

    def find(self, numbers: Numbers) -> str | None:
        if (name := self._by_template(numbers)) in self._names:
            return name
        return found[0] if len(found := self._numbered.get(numbers, [])) == 1 else None

    def expected(self, numbers: Numbers) -> str:
        """The path for a message about a missing file. If the template is wrong, it is modelled on another file's."""
        other, [name, *_] = next(iter(self._numbered.items()), (numbers, [""]))
        if not name or self._by_template(other) == name or len(numbers) > 1:
            return self._by_template(numbers)
        return _LAST_NUMBER.sub(lambda found: str(numbers[0]).zfill(len(found[0])), name)

    def _by_template(self, numbers: Numbers) -> str:
        chunk, number = numbers if len(numbers) == 2 else (numbers[0] // self._info.chunks_size, numbers[0])
        values = {"chunk_index": chunk, "episode_chunk": chunk, "file_index": number, "episode_index": number}
        if self._template:
            with contextlib.suppress(LookupError, ValueError, TypeError, AttributeError):
                return os.path.normpath(self._template.format(video_key=self._camera, **values))
        return f"videos/{self._camera}/{'-'.join(map(str, numbers))}.mp4"


def _of_camera(info: Info, names: list[str], camera: str) -> list[tuple[str, str]]:
    """The files with a folder that is named after the camera, and their paths without that folder."""
    if not camera:
        return [(name, name) for name in names]
    short = camera.rpartition(".")[2]
    is_unique = sum(name.rpartition(".")[2] == short for name in info.features) == 1
    for folder in [f"/{camera}/"] + [f"/{short}/"] * is_unique:
        if found := [(name, f"/{name}".replace(folder, "/")) for name in names if folder in f"/{name}"]:
            return found
    return []
