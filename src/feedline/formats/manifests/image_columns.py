"""Telling which of a table's columns hold the paths of images."""

from collections.abc import Mapping, Sequence

from feedline.core.errors import listed, shown
from feedline.formats import media
from feedline.formats.manifests import headers, roots
from feedline.formats.manifests.videos import NoPaths


def declared(kinds: Mapping[int, str]) -> list[int]:
    """The columns of files that the option `types` names, the likeliest default first."""
    return [at for kind in ("video", "image", "mask") for at in kinds if kinds[at] == kind]


def find(
    source: str, names: list[str], probes: Mapping[int, Sequence[str]], kinds: Mapping[int, str], folder: str
) -> list[int]:
    """The positions of the columns of images, the default first.

    `probes` has some cells of each column that could be one, and `kinds` has what the option `types` says.
    """
    stated = declared(dict(sorted(kinds.items())))
    ranked = []
    for at, cells in probes.items():
        if at in kinds or not cells:
            continue
        name = names[at].lower()
        is_named = bool(media.current().column_names.fullmatch(name))
        has_extensions = 2 * sum(media.has_extension(cell) and "\n" not in cell for cell in cells) > len(cells)
        exists = any(roots.names_an_image(cell, folder) and "://" not in cell and "\n" not in cell for cell in cells)
        if has_extensions:
            ranked.append((not exists, False, not is_named, at))
        elif is_named or (exists and name not in headers.LABEL_NAMES):
            ranked.append((not (exists and is_named), True, not is_named and not headers.ID_NAMES.fullmatch(name), at))
    # A caption can end in a file's name.
    prose = [at for *_, at in ranked if headers.CAPTION_NAMES.fullmatch(names[at].lower())]
    prose = [at for at in prose if not any(roots.exists(cell, folder) for cell in probes[at])]
    ranked = sorted([each for each in ranked if each[-1] not in prose] or ranked)
    if media.noun() in kinds.values():  # A column of files that comes before the declared one is still the default.
        found = [at for _, is_bare, _, at in ranked if not is_bare]
        before = [at for at in found[:1] if at < stated[0] and roots.exists(probes[at][0], folder)]
        return list(dict.fromkeys(before + stated + found))
    if len(ranked) > 1 and ranked[0][1] and ranked[0][:3] == ranked[1][:3]:
        rivals = [at for *rank, at in ranked if rank == list(ranked[0][:3])]
        if len(plain := [at for at in rivals if names[at].lower() in ("id", "column1")]) != 1:
            raise NoPaths(
                f"In {shown(source)}, both {listed([repr(names[at]) for at in rivals[:2]])} could name the "
                f'{media.noun()}s. Say which does, as in types={{"{shown(names[rivals[0]])}": "{media.noun()}"}}.'
            )
        return plain + stated
    # Beside a column of paths, one of bare numbers is an id, even if files happen to have those names.
    return [at for place, (_, is_bare, _, at) in enumerate(ranked) if not (place and is_bare)] + stated


def remedy(probes: Mapping[int, Sequence[str]], folder: str) -> str:
    """What to do about a table in which no column of images was found."""
    found = (roots.elsewhere(cells, folder) for cells in list(probes.values())[:8] if len(set(cells)) == len(cells))
    return next(filter(None, found), "") or (
        'Name the column of paths, as in types={"id": "image"}. For bare ids, pass root= the folder of the images.'
    )
