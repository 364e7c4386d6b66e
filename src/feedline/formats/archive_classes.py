"""Datasets that come as one archive for each class, as ImageNet's training set does."""

import dataclasses
import os
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from feedline.core import account
from feedline.core.catalog import Catalog
from feedline.core.errors import listed
from feedline.core.members import Members
from feedline.formats.options import SourceOptions
from feedline.storage import extraction, unpacking

_WORDNET_ID = re.compile(r"n\d\d+")
_NAMED_AS_A_PART = re.compile(r"shard|part|chunk|batch|train|^val|valid|test|^data|images|[0-9a-f]{8}", re.IGNORECASE)


def is_among(name: str, classes: Sequence[str]) -> bool:
    return unicodedata.normalize("NFC", name) in classes


def with_named_class(catalog: Catalog, path: str, options: SourceOptions) -> Catalog:
    """Gives a tar without labels its own name as its class, if `classes` has that name."""
    stem = extraction.stem_of(path)
    is_named = options.classes and is_among(stem, options.classes)
    return _of_class(catalog, stem) if is_named and not options.label and "label" not in catalog.columns else catalog


def _of_class(catalog: Catalog, name: str) -> Catalog:
    columns = catalog.columns | {"label": np.zeros(len(catalog), np.int64)}
    return dataclasses.replace(catalog, columns=columns, classes=[name])


def labelled(parts: Sequence[Catalog], names: Sequence[str]) -> Sequence[Catalog]:
    """Takes archives that are named after WordNet ids as classes. Other names that could be classes get a doubt."""
    if not all(part.images and "label" not in part.columns for part in parts):
        return parts
    if not all(unpacking.is_named_as_tar(name) or extraction.nesting_of(name) for name in names):
        return parts
    stems = list(map(extraction.stem_of, names))
    if len(distinct := set(stems)) < 2:
        return parts
    are_ids = all(map(_WORDNET_ID.fullmatch, distinct))
    firsts = (os.path.basename(part.shown(0)) for part in parts)
    if are_ids and all(
        len(stem) == 9 or first.startswith(stem + "_") for stem, first in zip(stems, firsts, strict=True)
    ):
        account.note("Each archive is a class, since they are named after WordNet ids.")
        return list(map(_of_class, parts, stems))
    words = {re.sub(r"[\d_. -]+", " ", stem).strip() for stem in distinct}
    are_words = len(words) == len(distinct) and all(len(word.encode(errors="replace")) > 2 for word in words)
    has_members = all(any(isinstance(each, Members) for each in part.columns.values()) for part in parts)
    if (are_ids or are_words) and not has_members and not any(map(_NAMED_AS_A_PART.search, distinct)):
        account.doubt(
            f"The archives {listed(sorted(distinct), 4)} are read without labels. If each is a class, pass "
            "classes= with all those names."
        )
    return parts
