"""What a YOLO dataset says about itself, in data.yaml or in a list of class names."""

import os
import re
from typing import Any, NamedTuple

from feedline.core import account
from feedline.core.errors import DataError, listed, shown
from feedline.formats import splits, walking
from feedline.formats.annotations import assembly
from feedline.storage import filesystem, text

ENDINGS = (".yaml", ".yml")
NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_A_KEY = re.compile(r"""(^|[{,])\s*["']?(names|nc|train|val)["']?\s*:""", re.MULTILINE)
_NULLS = ("", "null", "Null", "NULL", "~", "None")
_MAX_CLASSES = 1 << 20


class Description(NamedTuple):
    classes: list[str] | None = None
    keypoints: tuple[int, int] | None = None
    root: str = ""
    splits: dict[str, list[str]] | None = None
    """Each split's folders and lists of images, as they are written."""


def describes_a_dataset(path: str) -> bool:
    if not (path.lower().endswith(ENDINGS) and filesystem.is_file(path)):
        return False
    start = text.read(path, 1 << 16)
    return bool(_A_KEY.search(start)) or start.startswith("version https://git-lfs")


def beside(folder: str) -> str | None:
    """The folder's data.yaml, or else its only YAML file that describes a dataset."""
    found = walking.listing(folder)
    names = sorted(name for name in found.others + found.broken_links if name.lower().endswith(ENDINGS))
    if usual := [name for name in names if name.lower().rpartition(".")[0] in ("data", "dataset")]:
        return os.path.join(folder, usual[0])
    if len(own := [name for name in names if describes_a_dataset(os.path.join(folder, name))]) > 1:
        raise DataError(f"{shown(folder)} has several descriptions of a dataset: {listed(own, 5)}. Load one of them.")
    return os.path.join(folder, own[0]) if own else None


def read(path: str, encoding: str | None) -> Description:
    import yaml

    try:  # Every value stays a string, or else the classes "no" and "007" would become False and 7.
        whole = yaml.load(text.read(path, encoding=encoding), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark, cause = getattr(error, "problem_mark", None), getattr(error, "problem", None) or error
        where = f", line {mark.line + 1}" if mark else ""
        raise DataError(f"{shown(path)}{where} is not valid YAML ({shown(str(cause))}). Correct it.") from None
    given = {key: value for key, value in whole.items() if value not in _NULLS} if isinstance(whole, dict) else {}
    parts = {key: _paths(path, key, value) for key, value in given.items() if key in (*splits.SPLIT_NAMES, "minival")}
    if not (parts or "names" in given or "nc" in given):
        raise DataError(f"{shown(path)} has no names, train or val, which describe a YOLO dataset. Add them.")
    [root] = _paths(path, "path", [given.get("path", "")])
    return Description(_classes(path, given), _keypoints(path, given.get("kpt_shape")), root, parts)


def _wrong(path: str, key: str, rule: str) -> DataError:
    return DataError(f"In {shown(path)}, {key} must be {rule}. Correct it.")


def _paths(path: str, key: str, value: Any) -> list[str]:
    entries = value if isinstance(value, list) else [value]
    if not all(isinstance(each, str) and "\0" not in each for each in entries):
        raise _wrong(
            path,
            key,
            "a path" if key == "path" else "a folder of images, a text file that lists them, or a list of those",
        )
    return [each.replace("\\", "/") for each in entries]


def _is_a_count(value: Any) -> bool:
    return isinstance(value, str) and value.isdecimal() and len(value) < 10 and int(value) < _MAX_CLASSES


def _classes(path: str, given: dict[str, Any]) -> list[str] | None:
    names, count = given.get("names"), given.get("nc")
    if count is not None and not _is_a_count(count):
        raise _wrong(path, "nc", "the number of classes")
    if names is None:
        return None if count is None else list(map(str, range(int(count))))
    if isinstance(names, dict) and all(map(_is_a_count, names)):
        by_number = {int(key): name for key, name in names.items()}
        names = [by_number.get(label, str(label)) for label in range(max(by_number, default=-1) + 1)]
    if not (isinstance(names, list) and all(isinstance(name, str) and name for name in names)):
        raise _wrong(path, "names", "a list such as [cat, dog], or have a line such as 0: cat for each class")
    if count is not None and int(count) != len(names):
        raise _wrong(path, "nc", f"the number of names, which is {len(names)}")
    return list(assembly.distinct(dict(enumerate(names))).values())


def _keypoints(path: str, shape: Any) -> tuple[int, int] | None:
    if shape is None:
        return None
    if not (isinstance(shape, list) and len(shape) == 2 and _is_a_count(shape[0]) and shape[1] in ("2", "3")):
        raise _wrong(path, "kpt_shape", "the number of keypoints and 2 or 3, such as [17, 3]")
    return (int(shape[0]), int(shape[1])) if int(shape[0]) else None


def listed_classes(folders: list[str], encoding: str | None) -> list[str] | None:
    """The names in the first file such as classes.txt, which has one on each line."""
    paths = (os.path.join(folder, name) for folder in dict.fromkeys(folders) for name in NAME_FILES)
    if (path := next(filter(filesystem.is_file, paths), None)) is None:
        return None
    lines = [line.strip() for line in text.read(path, encoding=encoding).rstrip().split("\n")]
    if (names := list(filter(None, lines))) and "" in lines:
        account.doubt(
            f"Line {lines.index('') + 1} of {shown(path)} is blank, and is not counted as a class. If the labelling "
            "tool counted it, the later classes have wrong names. Delete the line, or write a name in it."
        )
    return list(assembly.distinct(dict(enumerate(names))).values()) or None
