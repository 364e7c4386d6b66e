"""The named parts of a source, such as train/ beside val/, or train.csv beside val.csv."""

import contextlib
import contextvars
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from feedline.core import urls

SPLIT_NAMES = (
    "train",
    "training",
    "trainval",
    "val",
    "valid",
    "validation",
    "dev",
    "eval",
    "evaluation",
    "test",
    "testing",
)
_SYNONYMS = {"training": "train", "valid": "val", "validation": "val", "validate": "val", "testing": "test"}
_is_among_others = contextvars.ContextVar("is_among_others", default=False)


def words_of(name: str) -> list[str]:
    """Splits a name at punctuation, digits and capitals, so that "train2017" and "TrainSet" both have "train"."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def named_in(path: str) -> str | None:
    """The part that a file's or folder's own name mentions, if any."""
    return next((word for word in words_of(_name_of(path)) if word in SPLIT_NAMES), None)


def usual_name(split: str) -> str:
    """One spelling for each part, such as "val" for "Validation"."""
    return _SYNONYMS.get(split.lower(), split.lower())


def named_in_each(paths: Sequence[str]) -> list[str | None]:
    """The part that each path mentions in its own name, or else in a folder that the paths do not all share."""
    shared = len(os.path.commonprefix(paths).rpartition("/")[0])  # noqa: RUF071 (it is cut back to a slash)
    return [next(filter(None, map(named_in, reversed(path[shared:].split("/")))), None) for path in paths]


def example(names: Iterable[str]) -> str:
    """The part to suggest in a message, which is the one for training if there is one."""
    return min(filter(is_named_as_a_part, names), key=lambda name: usual_name(named_in(name) or "") != "train")


def is_named_as_a_part(name: str) -> bool:
    return named_in(name) is not None


def are_parts(names: Sequence[str]) -> bool:
    """Whether these folders are the parts of a dataset. A train can be one class among many, and so can a test tube."""
    parts = set(filter(None, map(named_in, names)))
    return (len(parts) > 1 and len(names) <= 3 * len(parts)) or all(name.lower() in SPLIT_NAMES for name in names)


def chosen(paths: Sequence[str], split: str) -> list[str]:
    """The paths that are named exactly `split`, or else have it as a word of their name, or else mention that part."""
    exact = [path for path in paths if _name_of(path).partition(".")[0].casefold() == split.casefold()]
    word = re.compile(rf"(?<![a-z]){re.escape(split)}(?![a-z])", re.IGNORECASE)
    named = zip(paths, named_in_each(paths), strict=True)
    return (
        exact
        or [path for path in paths if word.search(_name_of(path))]
        or [path for path, part in named if part and usual_name(part) == usual_name(split)]
    )


def _name_of(path: str) -> str:
    return os.path.basename(urls.without_query(path).rstrip("/"))


def shared_classes(own: Sequence[str], others: Iterable[Sequence[str]]) -> list[str]:
    """The sorted classes of all parts. A part that shares none with the rest, like test/unknown/, is unlabelled."""
    classes, rest = _composed(own), list(map(_composed, others))
    while related := [each for each in rest if each & classes]:
        classes, rest = classes.union(*related), [each for each in rest if not each & classes]
    return sorted(classes)


def _composed(names: Sequence[str]) -> set[str]:
    return {unicodedata.normalize("NFC", name) for name in names}


@contextlib.contextmanager
def among_others() -> Iterator[None]:
    """Marks the reading of sources whose classes will be numbered together with those of others afterwards."""
    token = _is_among_others.set(True)
    try:
        yield
    finally:
        _is_among_others.reset(token)


def is_among_others() -> bool:
    return _is_among_others.get()
