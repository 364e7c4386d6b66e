"""Splitting the lines of a `path label` list, where spaces both separate cells and occur in them."""

import dataclasses
import re
from collections.abc import Callable
from typing import Self

from feedline.core import account
from feedline.core.errors import shown
from feedline.formats import media
from feedline.formats.column_types import NUMBER

_ENDS = {each.noun: f"(?i:{'|'.join(map(re.escape, each.extensions))})" for each in (media.IMAGES, media.VIDEOS)}
IMAGE_END = _ENDS["image"]
_PATH_AND_REST = {noun: re.compile(rf'"?(.+?{end})"?\s+(.+)') for noun, end in _ENDS.items()}
_WORD_AND_PATH = {noun: re.compile(rf'([^\s,;|"]+) +([^,;|\t]+?{end})(?: .*)?') for noun, end in _ENDS.items()}
_NUMBER_AND_REST = re.compile(r"(-?\d+\.\d+(?=,)|-?\d+(?:\.\d+)?(?=[, ]+\d{4}-\d\d-\d\d))[, ]+(.+)")
_BOX = r"-?\d+(?:\.\d+)?(?:,-?\d+(?:\.\d+)?){4}"
BOXES = re.compile(rf"{_BOX}(?: {_BOX})*")
"""Corners and a class for each object, as Keras's YOLO takes them."""


@dataclasses.dataclass(frozen=True)
class Layout:
    exists: Callable[[str], bool] = lambda path: False
    leading: bool = False
    """Whether each line has a cell before its path."""
    packed: bool = False
    """Whether the number after each path is followed by a comma and more, or by a date."""
    tagged: bool = False
    """Whether all that follows the path is one cell of tags."""

    @classmethod
    def of(cls, lines: list[str], exists: Callable[[str], bool], tagged: bool) -> Self:
        """Tells the layout from the first lines. A path may start with a word and a space, so the files decide."""
        matches = map(_WORD_AND_PATH[media.noun()].fullmatch, map(str.strip, lines))
        pairs = [(found[1], found[2]) for found in matches if found]
        pairs = [(word, path) for word, path in pairs if not media.has_extension(word)]
        leading = 2 * len(pairs) > len(lines) and not any(exists(f"{word} {path}") for word, path in pairs)
        leading = leading and (any(exists(path) for _, path in pairs) or are_row_numbers([word for word, _ in pairs]))
        rests = [found[2] for line in lines if (found := _PATH_AND_REST[media.noun()].fullmatch(line.strip()))]
        is_packed = (_NUMBER_AND_REST.fullmatch(rest) and not _is_numeric(rest) for rest in rests)
        return cls(exists, leading, 2 * sum(map(bool, is_packed)) > len(rests), tagged)

    def split(self, line: str) -> list[str]:
        if self.leading and len(parts := line.split(None, 1)) == 2:
            return [parts[0], *self._from_the_path(parts[1])]
        if (self.packed or self.tagged) and (row := _PATH_AND_REST[media.noun()].fullmatch(line.strip())):
            found = None if self.tagged else _NUMBER_AND_REST.fullmatch(row[2])
            return [row[1], *([found[1], *map(str.strip, found[2].split(","))] if found else [row[2]])]
        return self._from_the_path(line)

    def _from_the_path(self, line: str) -> list[str]:
        """The path may hold spaces, and so may a label that follows an extension."""
        line = line.strip()
        parts = line.rsplit(None, 1)
        if len(parts) < 2 or (media.has_extension(parts[0]) and parts[0].count(".") == 1):
            return parts
        found = _PATH_AND_REST[media.noun()].fullmatch(line)
        words = [] if found else line.split()
        has_numbers = len(words) > 2 and all(map(NUMBER.fullmatch, words[1:]))
        if has_numbers and self.exists(words[0]) and not self.exists(parts[0]):  # The line starts with a bare id.
            return words
        if not found or (media.has_extension(parts[0]) and not self.exists(found[1])):
            return [line] if not found and (media.has_extension(line) or self.exists(line)) else parts
        words = found[2].split()
        end = len(words)
        while end and NUMBER.fullmatch(words[end - 1]):
            end -= 1
        return [found[1], *[" ".join(words[:end])] * bool(end), *words[end:]]


def _is_numeric(rest: str) -> bool:
    return bool(BOXES.fullmatch(rest)) or all(map(NUMBER.fullmatch, rest.split()))


def are_row_numbers(words: list[str]) -> bool:
    """Whether they count up. A few from 0 are more likely the labels of a small list."""
    starts = (1, 0) if len(words) > 4 else (1,)
    return len(words) > 1 and any(words == list(map(str, range(start, start + len(words)))) for start in starts)


def header(path: str, titles: list[list[str]], width: int) -> list[str] | None:
    """The header, if the last of the lines above the data has a word for each column, or for each but the paths."""
    words = " ".join(titles[-1]).split() if titles and width > 2 else []
    if not words or words[0] == "#" or any(map(NUMBER.fullmatch, words)):
        return None
    if len(words) == width and any(media.current().column_names.fullmatch(word.lower()) for word in words):
        return words
    if len(words) != width - 1 or any(media.current().column_names.fullmatch(word.lower()) for word in words):
        return None
    if not (len(titles) > 1 and "".join(titles[-2]).isdecimal()):  # CelebA has the number of rows above its header.
        if words[0].istitle() and " ".join(words[1:]).islower():  # It is written like a sentence.
            return None
        account.doubt(
            f"The line above the first image in {shown(path)} is taken as the names of the columns after the path. "
            'If it is a title, start it with "# ". Pass label= to make one of them the label.'
        )
    return [media.noun(), *words]
