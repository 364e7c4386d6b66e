"""A served dataset, and what one stream takes from it."""

import dataclasses
import functools

import numpy as np
from numpy.typing import NDArray

from feedline.core import packing
from feedline.core.catalog import Catalog
from feedline.core.errors import OptionError, listed
from feedline.core.fingerprint import Fingerprint
from feedline.core.spec import Spec
from feedline.core.texts import Rows
from feedline.core.views import Images, sources_of, views_of
from feedline.loader import selection
from feedline.loader.labels import Labels


class Dataset:
    def __init__(self, name: str, catalog: Catalog) -> None:
        self.name, self.catalog, self.fingerprint = name, catalog, str(Fingerprint.of(catalog))

    @functools.cached_property
    def split_positions(self) -> NDArray[np.float64]:
        return selection.split_positions(self.catalog)

    @functools.cached_property
    def packed(self) -> list[packing.Bytes]:
        return packing.packed(self.catalog)


class Portion:
    """Raises `OptionError` if the spec does not fit the dataset."""

    def __init__(self, dataset: Dataset, spec: Spec, rows: Rows | None = None) -> None:
        catalog = dataset.catalog
        if isinstance(spec.subset, tuple):
            rows = selection.within(spec.subset, dataset.split_positions, catalog.episode_keys is not None)
        self.spec = dataclasses.replace(spec, images=_resolved(spec.images, catalog))
        """With each column under its own name."""
        self.files = [catalog.images[column] for column, _ in sources_of(views_of(self.spec.images))]
        self.selection = selection.Selection(catalog, spec, rows)
        self.labels = Labels(catalog, self.spec)


def _resolved(images: Images | None, catalog: Catalog) -> Images:
    resolved = {}
    for view in views_of(images or {"image": next(iter(catalog.images))}):
        column = catalog.spelling(view.column)
        if column is None or column not in catalog.images:
            raise OptionError(
                f"images names {view.column[:80]!r}, which is no column of images. Those are {listed(catalog.images)}."
            )
        if view.key in catalog.numbers:
            raise OptionError(f"images has the key {view.key!r}, which a column of numbers has too. Choose another.")
        resolved[view.key] = dataclasses.replace(view.mask, column=column) if view.mask else column
    return resolved
