"""A recording of Udacity's driving simulator: driving_log.csv beside an IMG folder."""

import itertools
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core import account
from feedline.core.catalog import Catalog, Column
from feedline.core.errors import DataError, listed, quoted, shown
from feedline.core.files import has_image_extension
from feedline.formats import column_types, manifest, path_repair
from feedline.formats.manifests import csv, roots, typed_columns
from feedline.formats.manifests.lists import IMAGE_END
from feedline.formats.manifests.sheet import Sheet
from feedline.formats.options import SourceOptions
from feedline.storage import filesystem, text

OPTIONS = ("root",)
_LOG = "driving_log.csv"
_CAMERAS = ("center", "left", "right")
_RANGES = {"steering": (-1, 1), "throttle": (0, 1), "brake": (0, 1), "speed": (0, 1000)}
_NAMES = [*_CAMERAS, *_RANGES]
_NAME_PATTERNS = dict(
    zip(_NAMES, ["cent", "^left", "^right", "steer|angle", "throttle|gas", "brake|reverse", "speed|mph"], strict=True)
)
_PATH = rf'(.*?{IMAGE_END})"?\s*'
_THREE_PATHS = re.compile(rf"{_PATH},{_PATH},{_PATH},(.*)")
_FROM_THE_SIMULATOR = re.compile(r"center_\d{4}_\d\d_.*left_\d{4}_\d\d_.*right_\d{4}_\d\d_", re.IGNORECASE)
_TIME = "2020_01_02_10_00_00_100"
_GAP_MS = 1000
_ABSURD_FROM = 1000


def recognizes(path: str) -> bool:
    if filesystem.is_folder(path):
        return any(filesystem.is_file(os.path.join(path, name)) for name in (_LOG, _LOG.upper(), "Driving_Log.csv"))
    if not manifest.has_known_ending(path):
        return False
    start = text.read(path, 4096)
    is_like_one = _FROM_THE_SIMULATOR.search(start) and "{" not in start
    return os.path.basename(path).lower() == _LOG or bool(
        is_like_one and path_repair.find_ignoring_case(os.path.dirname(path), "IMG")
    )


def read(path: str, options: SourceOptions) -> Catalog:
    if os.path.isdir(path):
        path = path_repair.find_ignoring_case(path, _LOG) or os.path.join(path, _LOG)
    beside = os.path.realpath(os.path.dirname(path))
    root = roots.resolved(options.root, beside) if options.root else beside
    sheet = csv.read(path, text.read(path, encoding=options.encoding), root, width=len(_NAMES), resplit=_resplit)
    names = _standard_names(sheet)
    columns: dict[str, Column] = {}
    episodes = np.zeros(len(sheet.lines), np.int64)
    for at, name in sorted(enumerate(names), key=lambda pair: pair[1] != "center"):
        column, kind = sheet.columns[at], options.type_of(name)
        if name in _CAMERAS:
            if name == "center":
                if not all(named := list(map(has_image_extension, column))):
                    where = sheet.where(named.index(False))
                    raise DataError(f"{where} names no image. Fill it in, or remove the row.")
                episodes = _episodes(column)
            if any(column):
                columns[name] = path_repair.by_base_name(name, column, root, "IMG/", sheet.where)
        elif name in _RANGES and kind is None:
            columns[name] = _control(sheet, at, name)
        elif any(column):
            own = f"source_{name}" if name == "index" else name
            columns[own] = typed_columns.column(sheet, at, name, kind, own)
    return Catalog.of(columns | {"episode": columns.get("episode", episodes)})


def _control(sheet: Sheet, at: int, name: str) -> NDArray[Any]:
    """Parses a control or the speed. A spreadsheet in another locale takes their decimal points for thousands marks."""
    array = column_types.numbers(name, sheet.columns[at], sheet.where, sheet.commas, float)
    assert array is not None
    (low, high), size = _RANGES[name], np.abs(array)
    if size.max() > (1 if name == "steering" else _ABSURD_FROM):
        is_absurd = size.max() > _ABSURD_FROM
        row = int(np.argmax(size > (_ABSURD_FROM if is_absurd else 1)))
        problem = (
            f"{sheet.where(row)}: {name!r} is {quoted(sheet.columns[at][row])}, and in the simulator it lies within "
            f"{low}..{high}. If a spreadsheet has moved its decimal point, use the original log."
            + column_types.advice(name, "number")
        )
        if is_absurd:
            raise DataError(problem)
        account.doubt(problem)
    return column_types.narrowed(array)


def _standard_names(sheet: Sheet) -> list[str]:
    """Gives each column the standard name that its own resembles, or else the simulator's name for its position."""
    names = sheet.names()
    is_complete = {"center", "steering"} <= set(names)
    for standard, pattern in _NAME_PATTERNS.items():
        alike = [at for at, name in enumerate(names) if re.search(pattern, name) and name not in _NAMES]
        if standard not in names and len(alike) == 1:
            names[alike[0]] = standard
    for at, standard in enumerate(_NAMES if len(names) >= len(_NAMES) and not is_complete else ()):
        if standard not in names and names[at] not in _NAMES:
            names[at] = standard
    if not {"center", "steering"} <= set(names):
        raise DataError(
            f"{shown(sheet.path)} has the columns {listed(names)}, and a Udacity log has {', '.join(_NAMES)}. To read "
            'it as any other list of images, pass format="manifest".'
        )
    return names


def _resplit(line: str, width: int, where: str) -> list[str] | None:
    """Splits a line that has too many commas, which are then in its folders' names or are decimal marks."""
    if len(parts := line.split(", ")) == width and has_image_extension(parts[2]):
        return list(map(str.strip, parts))
    if not (found := _THREE_PATHS.match(line)):
        return None
    *paths, rest = found.groups()
    pieces = rest.rstrip(", \t\u00a0").split(",")
    count = width - len(_CAMERAS)
    if len(pieces) <= count:
        return [*paths, *(piece.strip(' "') for piece in pieces)]
    # A comma before a space is a separator. Any other could be either.
    doubtful = [
        at for at in range(1, len(pieces)) if pieces[at][:1].isdigit() and "." not in pieces[at] + pieces[at - 1]
    ]
    if len(pieces) > 2 * count or width != len(_NAMES):
        doubtful = doubtful if len(doubtful) == len(pieces) - count else []
    readings = [_with_decimal_points(pieces, marks) for marks in itertools.combinations(doubtful, len(pieces) - count)]
    if len(readings) > 1:
        readings = [numbers for numbers in readings if all(map(_is_within, numbers, _RANGES.values()))]
        if len(readings) != 1:
            raise DataError(
                f"{where}: in {rest.strip()[:80]!r} it is not clear which commas are decimal marks. Separate the "
                "cells with semicolons or with a comma and a space, or record with a decimal point."
            )
    return [*paths, *readings[0]] if readings else None


def _with_decimal_points(pieces: list[str], marks: tuple[int, ...]) -> list[str]:
    whole = "".join(("." if at in marks else ",") + piece for at, piece in enumerate(pieces))
    return [number.strip(' "') for number in whole[1:].split(",")]


def _is_within(number: str, limits: tuple[int, int]) -> bool:
    return bool(re.fullmatch(r"-?\d+(\.\d+)?([eE][-+]?\d+)?", number)) and limits[0] <= float(number) <= limits[1]


def _episodes(names: Sequence[str]) -> NDArray[np.int64]:
    """Numbers the episodes. A gap or a step back in the names' times starts one, and a name with no time never does."""
    stamps = "".join([name.rpartition(".")[0][-len(_TIME) :].rjust(len(_TIME)) for name in names])
    characters = np.frombuffer(stamps.encode("ascii", "replace"), np.uint8).reshape(-1, len(_TIME)) - ord("0")
    timed = np.flatnonzero(((characters < 10) == list(map(str.isdigit, _TIME))).all(1))
    digits = characters[timed]
    year, month, day, hour, minute, second, milli = (
        digits[:, start:end] @ 10 ** np.arange(end - start)[::-1]
        for start, end in ((0, 4), (5, 7), (8, 10), (11, 13), (14, 16), (17, 19), (20, 23))
    )
    days = (12 * (year - 1970) + month - 1).astype("datetime64[M]").astype("datetime64[D]").astype(np.int64) + day
    gaps = np.diff((((days * 24 + hour) * 60 + minute) * 60 + second) * 1000 + milli)
    starts = np.zeros(len(names), np.int64)
    starts[timed[1:]] = (gaps > _GAP_MS) | (gaps < 0)
    return np.cumsum(starts)
