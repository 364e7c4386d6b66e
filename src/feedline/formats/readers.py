"""Calling a format's reader, with the options that it does not apply itself applied to its result."""

from collections.abc import Collection
from typing import Any, NamedTuple

from feedline.core import account, urls
from feedline.core.catalog import Catalog
from feedline.core.errors import DataError, OptionError, shown
from feedline.formats import labelling, registry
from feedline.formats.options import SourceOptions

NOT_BY_URL = (
    "By URL, Feedline reads folders of images, manifests, annotations, shards, Parquet and Arrow. Copy a tub, a "
    "Udacity log, an event log, recorded runs or robot data to a disk and load them from there, or store them as a zip."
)
_ONLY_FOR = {
    "split": "has no parts to choose from. Leave split out, or divide its rows with subset=",
    "root": "lists no paths that could start elsewhere. Leave root out: it is for manifests and tables",
}


class Part(NamedTuple):
    kind: str
    """The source's format. It is empty for a source that can be loaded together with any other."""
    name: str
    catalog: Catalog


def read(format: str, source: Any, options: SourceOptions) -> Part:
    module, is_a_path = registry.module(format), format in registry.FORMATS
    if is_a_path:
        check_url(source, format)
    name, applied = source if is_a_path else format, getattr(module, "OPTIONS", ())
    return finished(Part(format if is_a_path else "", name, module.read(source, options)), options, applied)


def finished(part: Part, options: SourceOptions, applied: Collection[str] = ()) -> Part:
    """`applied` has the options that the reader has taken care of."""
    for option, remedy in _ONLY_FOR.items():
        if option in options.given and option not in applied:
            raise OptionError(f"{option} is given, and {shown(part.name)} {remedy}.")
    count = len(part.catalog)
    how = f" in the format {part.kind!r}" if part.kind in registry.FORMATS else ""
    account.note(f"Read {count:,} sample{'s' * (count != 1)} from {shown(part.name)}{how}.")
    rest = options.without(*{"label", "types"}.intersection(applied))
    return part._replace(catalog=labelling.labelled(part.catalog, rest))


def check_url(path: str, format: str | None) -> None:
    if urls.is_url(path) and not (format and getattr(registry.module(format), "READS_URLS", False)):
        kind = f"has the format {format!r}" if format else "is in no format that can be read there"
        raise DataError(f"{shown(path)} {kind}. {NOT_BY_URL}")
