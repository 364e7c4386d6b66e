"""Deciding what each of a manifest's columns is for, from the options, the header and the cells."""

import dataclasses
from collections.abc import Sequence

from feedline.core import account
from feedline.core.errors import NoSuchColumn, listed, quoted, shown
from feedline.formats import cells, column_types, media
from feedline.formats.manifests import headers, image_columns, labels, lists
from feedline.formats.manifests.sheet import Sheet, tidy
from feedline.formats.manifests.tokens import SPACE
from feedline.formats.manifests.videos import NoPaths
from feedline.formats.options import FILE_TYPES, SourceOptions


@dataclasses.dataclass
class Roles:
    """Columns are known by their positions."""

    names: list[str]
    images: list[int]
    label: int | None
    kinds: dict[int, str]
    """What the option `types` says."""


def position(name: str, names: Sequence[str]) -> int | None:
    """The column that a user means by this name. Letter case counts only among columns that differ in nothing else."""
    if name in names:
        return names.index(name)
    wanted = "index" if name == "source_index" else tidy(name)
    return next((at for at, own in enumerate(names) if tidy(own) == wanted), None)


def no_such_column(option: str, name: str, source: str, names: Sequence[str]) -> NoSuchColumn:
    return NoSuchColumn(
        f"{option} names {name[:80]!r}, and {shown(source)} has no such column. The columns are {listed(names)}."
    )


def declared(names: Sequence[str], options: SourceOptions) -> tuple[dict[int, str], dict[str, str]]:
    """Splits `types` into those of columns by their own names, and the rest, such as those of "image" and "label"."""
    kinds, rest = {}, {}
    for name, kind in (options.types or {}).items():
        if (at := position(name, names)) is None or (name.lower() == "label" and kind not in FILE_TYPES):
            rest[name] = kind
        else:
            kinds[at] = kind
    return kinds, rest


def settle(own: Roles, rest: dict[str, str], source: str) -> Roles:
    """Applies the types that `declared` has left, now that the images and the label are known."""
    for name, kind in rest.items():
        by_role = {"label": own.label, "image": own.images[0], media.noun(): own.images[0]}.get(name.lower())
        if (at := position(name, own.names) if by_role is None else by_role) is None:
            raise no_such_column("types", name, source, own.names)
        own.kinds[at] = kind
    return own


def of_sheet(sheet: Sheet, root: str, options: SourceOptions) -> Roles:
    names = sheet.names()
    kinds, rest = declared(names, options)
    asked = position(options.label, names) if options.label else None
    probes = {at: some for at in range(len(names)) if (some := _possible_paths(sheet, at, names[at], options))}
    if asked is not None and not any(map(media.has_extension, probes.get(asked, ()))):
        probes.pop(asked, None)
    if not (images := image_columns.find(sheet.path, names, probes, kinds, root)):
        is_nested = len(sheet.lines) == 1 and any(type(column[0]) in (list, dict) for column in sheet.columns)
        remedy = "Give one JSON object for each sample." if is_nested else image_columns.remedy(probes, root)
        raise NoPaths(f"{shown(sheet.path)} has no column of {media.noun()}s among {listed(names)}. {remedy}")
    label = labels.named_by_options(names, kinds, asked, images)
    others = [
        at for at in range(len(names)) if at not in images and (names[at] != f"column{at + 1}" or _is_used(sheet, at))
    ]
    if sheet.header is None:
        names[images[0]] = media.noun()
        if label is None:
            label = _by_position(sheet, names, images[0], others, is_confirmed=bool(options.label))
    elif label is None:
        by_name = {names[at]: at for at in others}
        label = next((by_name[name] for name in headers.LABEL_NAMES if name in by_name), None)
        if label is None and (options.root or "label" in rest):
            label = labels.the_only_candidate(sheet.path, names, others, sheet.texts)
    if options.label and asked is None and (options.label.lower() != "label" or label is None):
        raise no_such_column("label", options.label, sheet.path, names)
    return settle(Roles(names, images, label, kinds), rest, sheet.path)


def _is_used(sheet: Sheet, at: int) -> bool:
    return any(sheet.columns[at])


def _possible_paths(sheet: Sheet, at: int, name: str, options: SourceOptions) -> list[str]:
    if not sheet.is_json:
        return cells.probes(sheet.columns[at])
    some = cells.probes(sheet.columns[at]) or list(sheet.columns[at][:1])
    is_named = media.current().column_names.fullmatch(name)
    may_be_ids = is_named or (options.root and headers.ID_NAMES.fullmatch(name))
    is_possible = set(map(type, some)) <= ({str, int} if may_be_ids else {str})
    return column_types.as_text(some) if is_possible else []


def _by_position(sheet: Sheet, names: list[str], image: int, others: list[int], is_confirmed: bool) -> int | None:
    """Names the label in a file without a header. It is the column after the path, or else the one before."""
    if sheet.separator == SPACE and others[:1] == [0] and lists.are_row_numbers(cells.first(sheet.columns[0], 100)):
        names[others.pop(0)] = "id"
    if not others:
        return None
    at = next((at for at in others if at > image), others[-1])
    some = cells.probes(sheet.columns[at])
    if sheet.separator == SPACE and all(map(lists.BOXES.fullmatch, some)):
        names[at] = "boxes"
        if not is_confirmed:
            account.doubt(
                f"{shown(sheet.path)} lists boxes, such as {quoted(some[0])}, and those are not supported yet. They "
                'are kept as the text column "boxes", and the samples have no label.'
            )
        return None
    if len(others) > 1 and not is_confirmed:
        examples = [f"{names[own]} ({quoted(cells.probes(sheet.columns[own], 1)[0])})" for own in others[:8]]
        account.doubt(
            f"{shown(sheet.path)} has no header, so {names[at]} is taken as the label, among {listed(examples)}. Pass "
            f'label="{names[at]}" if that is right, or else label= another column.'
        )
    names[at] = "label"
    return at
