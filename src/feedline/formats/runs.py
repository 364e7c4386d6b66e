"""Recorded runs: one pickled dict for each run or chunk of a run. Frames are read in place from the pickle."""

import hashlib
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.core import account, hashing
from feedline.core.catalog import Catalog, Column
from feedline.core.errors import DataError, shown
from feedline.core.files import UNCHECKED, Files, Home, edition
from feedline.core.texts import Texts
from feedline.formats import column_types, joining, unpickling, walking
from feedline.formats.options import SourceOptions
from feedline.formats.paths import is_hidden
from feedline.storage import filesystem, unpacking

if TYPE_CHECKING:
    from feedline.formats.tar_index import TarIndex

ENDINGS = (".pkl", ".pickle")
_CHUNK = re.compile(r"(.*run_process_\d+_run_\d+)_steps_(\d+)\.\w+", re.DOTALL)
_COLUMN_OF_KEY = {"actions": "action", "rewards": "reward", "action_values": "action_values"}
_RESERVED_KEYS = (
    "frames",
    "reward",
    "action_meanings",
    "image",
    "index",
    "episode",
    "step",
    "score",
    "terminated",
    "truncated",
)


class Stored(NamedTuple):
    """A pickle: a file of its own, or a member of a tar."""

    name: str
    archive: str
    """The user's own file, of which `plain` may be a decompressed copy."""
    plain: str
    offset: int = 0
    length: int = -1


def has_known_ending(name: str) -> bool:
    return name.lower().endswith(ENDINGS)


def recognizes(path: str) -> bool:
    if filesystem.is_folder(path):
        return any(name.startswith("run_process_") and has_known_ending(name) for name in walking.entries(path, 256))
    return has_known_ending(path)


def read(path: str, options: SourceOptions) -> Catalog:
    if unpacking.is_tar(path):
        from feedline.formats.tar_index import TarIndex

        return of_tar(TarIndex(path))
    return of_files(list(filter(has_known_ending, walking.all_files(path))) if os.path.isdir(path) else [path], path)


def of_files(paths: Sequence[str], source: str = "The list") -> Catalog:
    return _joined([Stored(path, path, path) for path in paths], source)


def of_tar(index: "TarIndex") -> Catalog:
    path, members = (
        index.path,
        (each for each in index.listing().members if not any(map(is_hidden, each[0].split("/")))),
    )
    found = [Stored(f"{path}/{name}", path, index.plain, at, length) for name, at, length in members if length >= 0]
    found.sort(key=lambda each: walking.in_natural_order(each.name))
    return _joined([each for each in found if has_known_ending(each.name)], path)


def _joined(pickles: list[Stored], source: str) -> Catalog:
    if not pickles:
        raise DataError(f"{shown(source)} holds no .pkl file. Give a folder or a tar of recorded runs.")
    runs: dict[str, list[tuple[int, Stored]]] = {}
    for each in pickles:
        found = _CHUNK.fullmatch(each.name)
        runs.setdefault(found[1] if found else each.name, []).append((int(found[2]) if found else 0, each))
    parts = []
    for name, chunks in runs.items():
        parts.append(_run(name, *zip(*sorted(set(chunks)), strict=True)))
        account.found(len(parts[-1]))
    return joining.joined(parts, list(runs))


def _run(name: str, numbers: Sequence[int], chunks: Sequence[Stored]) -> Catalog:
    contents = list(map(_chunk, chunks))
    filled = [(catalog, chunk.name) for (catalog, _), chunk in zip(contents, chunks, strict=True) if catalog]
    if not filled:
        raise DataError(f"{shown(chunks[0].name)} has no frames. Remove it.")
    catalog = joining.joined(*zip(*filled, strict=True))
    counts = np.cumsum([len(each or ()) for each, _ in contents])
    if numbers[0] == counts[0] and len(late := np.flatnonzero(np.array(numbers, float) > counts)):
        account.doubt(
            f"By its name, a chunk is missing before {shown(chunks[late[0]].name)}. The others are joined as they are."
        )
    steps, closing = len(catalog), contents[-1][1]
    total = unpickling.numbers(closing.get("reward"))
    # A run that has no total reward was cut off before its last chunk.
    has_ended = total is not None and total.size == 1
    score = total.item() if total is not None and has_ended else catalog.numbers.get("reward", np.array(np.nan)).sum()
    is_last = np.arange(steps) == steps - 1
    columns = catalog.columns | {"terminated": is_last & has_ended, "truncated": is_last & (not has_ended)}
    columns |= {
        "episode": np.zeros(steps, np.int64),
        "step": np.arange(steps),
        "score": np.full(steps, score, np.float32),
    }
    meanings = next((each["action_meanings"] for _, each in contents if "action_meanings" in each), None)
    names = (
        [each.decode("latin-1") if isinstance(each, bytes) else str(each) for each in meanings]
        if isinstance(meanings, list | tuple)
        else []
    )
    columns["action_meanings"] = column_types.texts("action_meanings", [" ".join(names)] * steps, lambda _: shown(name))
    return Catalog(columns, [], hashing.of_names([[os.fsencode(os.path.basename(name))]]).repeat(steps))


def _chunk(stored: Stored) -> tuple[Catalog | None, dict[str, Any]]:
    """Returns a chunk's steps, or None if it has no frames, and its keys that describe the whole run."""
    data, home = _content(stored)
    try:
        loaded = unpickling.loads(data)
        run = {key.decode("latin-1") if isinstance(key, bytes) else key: value for key, value in loaded.items()}
        frames = run["frames"]
        frames = list(frames.values) if isinstance(frames, unpickling.Array) else [each.values for each in frames]  # type: ignore[arg-type]
    except unpickling.Forbidden as error:
        raise DataError(
            f"{shown(stored.name)} is refused, since loading it would call {shown(str(error))}. A run may hold only "
            "plain values and NumPy's arrays and scalars."
        ) from None
    except Exception as error:
        raise DataError(
            f'{shown(stored.name)} is damaged, or is no dict with "frames" and "actions" ({error!r:.100}). Remove it.'
        ) from None
    about = {key: run[key] for key in ("reward", "action_meanings") if key in run}
    if not frames:
        return None, about
    columns: dict[str, Column] = {"image": _frames(stored, home, data, frames)}
    for key in dict.fromkeys(["actions", *run]):
        if isinstance(key, str) and key not in _RESERVED_KEYS and (key == "actions" or run[key] is not None):
            values = unpickling.numbers(run.get(key))
            if values is not None and values.shape[:1] == (len(frames),):
                kind = (
                    np.int64
                    if key == "actions" and values.dtype.kind != "f"
                    else np.float32
                    if key in _COLUMN_OF_KEY
                    else None
                )
                columns[_COLUMN_OF_KEY.get(key, key)] = column_types.narrowed(
                    values.astype(kind or values.dtype.newbyteorder("="))
                )
            elif key == "actions" or (key in _COLUMN_OF_KEY and (values is None or values.size)):
                raise DataError(
                    f"{shown(stored.name)} has {len(frames):,} frames, and its {key!r} does not have numbers of one "
                    "shape for each. Remove it."
                )
    return Catalog(columns), about


def _content(stored: Stored) -> tuple[bytes, Home]:
    try:
        if not os.path.isfile(stored.plain):
            raise OSError(0, "there is no such file")
        with open(stored.plain, "rb") as file:
            file.seek(stored.offset)
            paths = (os.fsencode(os.path.abspath(each)) for each in (stored.plain, stored.name))
            return file.read(stored.length), Home(next(paths), next(paths), edition(os.fstat(file.fileno())))
    except OSError as error:
        raise DataError(f"Cannot read {shown(stored.name)}: {error.strerror}. Check the path.") from None


def _frames(stored: Stored, home: Home, data: bytes, frames: list[NDArray[Any] | None]) -> Files:
    shape = () if frames[0] is None else frames[0].shape
    screens = [each for each in frames if each is not None and each.dtype == np.uint8 and each.shape == shape]
    if len(screens) < len(frames) or len(shape) < 2 or shape[2:] not in ((), (1,), (3,)) or 0 in shape:
        raise DataError(f"The frames of {shown(stored.name)} must be uint8 RGB or grey screens of one size. Remove it.")
    length, offsets = screens[0].size, [0]
    for screen in screens:
        # Python 2 pickled each array's bytes verbatim. Any offset that has the same bytes will do.
        if (at := data.find(pixels := screen.tobytes(), offsets[-1])) < 0 and (at := data.find(pixels)) < 0:
            home, offsets = _extract_frames(stored, home, screens), list(range(-length, len(screens) * length, length))
            break
        offsets.append(at)
    else:
        offsets = [at + stored.offset for at in offsets]
    header = b"P%d %d %d 255\n" % (6 if shape[2:] == (3,) else 5, shape[1], shape[0])
    places = np.array([(0, at, length, UNCHECKED) for at in offsets[1:]], np.int64)
    return Files((home._replace(header=header),), Texts.of([[f"frame {i}" for i in range(len(screens))]]), places)


def _extract_frames(stored: Stored, home: Home, screens: list[NDArray[Any]]) -> Home:
    def fill(target: Path, tick: Callable[[], None]) -> None:
        with open(target, "wb") as file:
            file.writelines(screen.tobytes() for screen in screens)

    path = unpacking.once(stored.archive, "frames-" + hashlib.sha256(b"%d" % stored.offset).hexdigest()[:16], fill)
    return home._replace(path=os.fsencode(path), edition=edition(os.stat(path)))
