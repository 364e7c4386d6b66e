"""The options that say what a source is. They are keywords of `index` and `load`, and flags of the commands."""

import collections
import dataclasses
import io
import os
import unicodedata
from collections.abc import Iterable, Mapping, Set
from typing import Any

from feedline.core import checks, urls
from feedline.core.checks import Fixed, Invalid, optional
from feedline.formats.registry import FORMATS

FILE_TYPES = ("image", "mask", "video")
TYPES = ("text", "number", "tags", *FILE_TYPES)


def _split(value: Any) -> str:
    if not (isinstance(value, str) and value):
        raise Invalid('the name of a part of the source, such as "train"')
    return str(value)


def _root(value: Any) -> str:
    if not isinstance(value, str | bytes | os.PathLike) or "\0" in os.fsdecode(value):
        raise Invalid("the path or URL of a folder")
    return os.path.expanduser(urls.unwrapped(os.fsdecode(value))) or "."


def _classes(value: Any) -> tuple[str, ...]:
    is_ordered = isinstance(value, Iterable) and not isinstance(value, str | bytes | Set | Mapping)
    names = [unicodedata.normalize("NFC", str(name)) for name in value] if is_ordered else []
    if not names:
        raise Invalid('a list of class names in label order, such as ["cat", "dog"] or train.classes')
    [(name, count)] = collections.Counter(names).most_common(1)
    if count > 1:
        raise Invalid(f"a list of different names, and {name[:80]!r} is in it {count} times")
    return tuple(names)


def _types(value: Any) -> Mapping[str, str]:
    if isinstance(value, Mapping) and all(isinstance(name, str) and kind in TYPES for name, kind in value.items()):
        return Fixed(value)
    raise Invalid(
        'a dict from columns to "text", "number", "tags", "image", "mask" or "video", such as {"label": "text"}'
    )


def _encoding(value: Any) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(), value or "-").encoding
    except (LookupError, TypeError, ValueError):
        raise Invalid('a text encoding that Python knows, such as "shift_jis" or "cp1251"') from None


@dataclasses.dataclass(frozen=True)
class SourceOptions:
    format: str | None = checks.option(
        optional(checks.one_of(*FORMATS)), None, "The source's format. By default, it is detected."
    )
    split: str | None = checks.option(
        optional(_split), None, "One named part of a source that has several. Classes are numbered over all parts."
    )
    root: str | None = checks.option(optional(_root), None, "The folder in which a manifest's paths start.")
    label: str | None = checks.option(optional(checks.name), None, "The column that is the label.")
    classes: tuple[str, ...] | None = checks.option(optional(_classes), None, "The class names, in label order.")
    types: Mapping[str, str] | None = checks.option(
        optional(_types), None, "What some columns hold: text, number, tags, image, mask or video."
    )
    encoding: str | None = checks.option(optional(_encoding), None, "The encoding of the source's text files.")

    def __post_init__(self) -> None:
        checks.standardize(self)

    @property
    def given(self) -> list[str]:
        return [name for name, value in vars(self).items() if value is not None]

    def without(self, *names: str) -> "SourceOptions":
        return dataclasses.replace(self, **dict.fromkeys(names))

    def type_of(self, column: str) -> str | None:
        """What `types` says of a column. Letter case is ignored, as it is wherever users name columns."""
        folded = {name.casefold(): kind for name, kind in (self.types or {}).items()}
        return (self.types or {}).get(column) or folded.get(column.casefold())


NAMES = tuple(option.name for option in dataclasses.fields(SourceOptions))
DEFAULTS = SourceOptions()
