"""One module for each data format, each giving a `Catalog`."""

import dataclasses
import itertools
import os
import reprlib
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np

from feedline.core import account, urls
from feedline.core.account import Account
from feedline.core.catalog import Catalog
from feedline.core.errors import DataError, FeedlineError, listed, warn
from feedline.core.files import has_image_extension, has_video_extension
from feedline.core.table import Table, catalog_of
from feedline.formats import detection, joining, labelling, objects, paths, pattern, readers, registry, videos
from feedline.formats.arrow.in_memory import recognizes as _is_arrow
from feedline.formats.options import DEFAULTS, SourceOptions
from feedline.formats.readers import Part
from feedline.storage import filesystem
from feedline.system import machine

Source = str | bytes | os.PathLike[str] | Iterable[Any] | Mapping[str, Any] | Table
_A_TABLE = "a table"
_PATHS = (str, bytes, os.PathLike)
_REMEDY_FOR_KINDS = "Load them separately. If their columns agree, pass a list of tables from feedline.index()."
_ITEMS_INSPECTED, _URLS_INSPECTED = 64, 2


def index(source: Source | Catalog, options: SourceOptions = DEFAULTS, kept: Account | None = None) -> Catalog:
    """Detects the source's format and lists its samples. It opens no image or video.

    The doubts about the result make one warning, unless the caller passes an account to keep them in.
    """
    if isinstance(source, Catalog):
        return source
    # Readers make millions of objects and no cycles, and garbage collection would double their time.
    with account.kept_in(kept or Account()) as own, machine.gc_paused(), filesystem.caching_listings():
        try:
            catalog = _joined(_parts(source, options))
            videos.check_places(catalog)
            catalog = labelling.with_classes(catalog, options.classes) if options.classes else catalog
        except FeedlineError as error:
            if own.doubts:  # They often hold the cause.
                error.add_note(own.warning())
            raise
    if own.doubts and not kept:
        warn(own.warning())
    return catalog


def _joined(parts: list[Part]) -> Catalog:
    kinds = {part.kind: part.name for part in reversed(parts) if part.kind}
    if len(kinds) > 1:
        found = listed([f"{name} ({kind})" for kind, name in reversed(kinds.items())])
        raise DataError(f"Sources that are loaded together must be of one kind; got {found}. {_REMEDY_FOR_KINDS}")
    names = [f"the table at position {at}" if part.name == _A_TABLE else part.name for at, part in enumerate(parts)]
    return joining.joined([part.catalog for part in parts], names)


def _parts(source: Any, options: SourceOptions) -> list[Part]:
    if isinstance(source, _PATHS):
        return detection.parts_at(_text(source), options)
    if isinstance(source, Table):
        whole = catalog_of(source)  # A table's numbers can be changed in place, so they are copied.
        numbers = {name: np.array(column) for name, column in whole.numbers.items()}
        copy = dataclasses.replace(whole, columns=whole.columns | numbers)
        return [readers.finished(Part("", _A_TABLE, copy), options)]
    if format := format_in_memory(source):
        return [readers.read(format, source, options)]
    if objects.has_the_methods(source) and not isinstance(source, Iterable):
        raise DataError(f"A {type(source).__name__} has no columns to index. Pass it to load() on its own.")
    # A set has another order in every process, and so would the samples.
    if isinstance(source, Iterable) and not isinstance(source, Set):
        items = source if isinstance(source, list) else _items_of(source)
        if _are_sources(items[:_ITEMS_INSPECTED]):
            if all(isinstance(item, _PATHS) for item in items):
                return detection.parts_of(list(map(_text, items)), options)
            return [part for item in items for part in _parts(item, options)]
        return [readers.finished(Part("", "a list of paths", paths.read(items, options.format)), options)]
    raise DataError(
        "A source is a folder, a manifest, a recording, a glob, a list of paths, a Table, a dict of columns, an Arrow "
        f"table, an array of images or a dataset; got {reprlib.repr(source)}."
    )


def format_in_memory(source: object) -> str | None:
    return next((format for format in registry.IN_MEMORY if registry.module(format).recognizes(source)), None)


def _items_of(source: Iterable[Any]) -> list[Any]:
    """Stops after the first item if that is neither a path nor a source, since a dataset may be slow or endless."""
    rest = iter(source)
    items = list(itertools.islice(rest, 1))
    return [*items, *rest] if items and (isinstance(items[0], _PATHS) or _are_sources(items)) else items


def _text(path: str | bytes | os.PathLike[Any]) -> str:
    return os.path.expanduser(urls.unwrapped(os.fsdecode(path)))


def _are_sources(items: list[Any]) -> bool:
    """Whether a list's items are whole sources rather than paths of images, which need not have an extension."""
    texts = [_text(item) for item in items if isinstance(item, _PATHS)]
    if not texts:
        return any((isinstance(item, Table | Mapping) and not _is_record(item)) or _is_arrow(item) for item in items)
    patterns = [text for text in texts if pattern.is_pattern(text) and not os.path.exists(text)]
    files = [text for text in texts if has_image_extension(text) or has_video_extension(text)]
    # Frames are often kept in a folder that is named after their video.
    files = [text for text in files if has_image_extension(text) or not os.path.isdir(text)]
    if any(not ("*" in text and text in patterns) for text in files):
        return False
    # Asking whether a URL is a folder takes a request.
    asked = texts[:_URLS_INSPECTED] if urls.is_url(texts[0]) else texts
    if texts[0].lower().endswith((".yaml", ".yml")):  # In a glob or a folder, such a file is more often a config.
        return True
    return bool(patterns) or len(texts) < len(items) or any(map(detection.is_a_source, asked))


def _is_record(item: object) -> bool:
    return isinstance(item, Mapping) and isinstance(item.get("image"), _PATHS)


def name_of(source: Source | Catalog) -> str:
    """A dataset's default name: the last part of its path that has no wildcard."""
    if not isinstance(source, _PATHS):
        return "images"
    path = _text(source)
    if urls.is_url(path):  # The bucket or host, without any login, is treated as the first folder.
        root, rest = urls.split(urls.without_query(path))
        path = f"/{root.partition('://')[2].rpartition('@')[2]}{rest}"
    path = os.path.abspath(path)
    while pattern.is_pattern(os.path.basename(path)) and not os.path.exists(path):
        path = os.path.dirname(path)
    return os.path.basename(path) or "images"
