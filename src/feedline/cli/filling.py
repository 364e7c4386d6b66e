"""The stream by which `feedline cache fill` decodes all that a run would, with as few samples as possible."""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from feedline.core.catalog import Catalog
from feedline.core.clips import Clip, WholeVideo
from feedline.core.files import FRAME, Files
from feedline.core.spec import Spec, overridden
from feedline.core.texts import Rows
from feedline.core.views import views_of
from feedline.pipeline.datasets import Dataset, StreamData

_FRAMES_IN_A_BATCH, _FEWEST_IN_A_BATCH = 1024, 2


def planned(catalog: Catalog, spec: Spec) -> tuple[Spec, int]:
    """Returns the spec to read, and the number of samples that it stands for, which is 0 if it is the run's own."""
    if not any(files.has_sequences or files.is_of_videos for files in catalog.images.values()):
        return spec, 0
    data = StreamData(Dataset("", catalog), spec)
    rows, spec = data.selection.at(0, 0, data.selection.samples)[0], data.spec
    views = views_of(spec)
    if any(view.clip for view in views):
        # Other clips have the same frames in every epoch.
        fields = {
            key: WholeVideo(each.column, 1) if isinstance(each, Clip) and each.start == "random" else each
            for key, each in (spec.fields or {}).items()
        }
        return dataclasses.replace(spec, fields=fields, batch_size=_FEWEST_IN_A_BATCH), len(rows)
    # A worker keeps the whole group of any frame that it decodes, so one row of each group is enough.
    is_needed = np.zeros(len(rows), bool)
    for view in views:
        is_needed |= _starts_a_group(catalog.images[view.column], rows)
    if spec.transitions and catalog.finals:
        is_needed |= catalog.finals.of_row[rows] >= 0
    if not (count := int(is_needed.sum())):
        return spec, len(rows)
    batch_size = min(spec.batch_size, max(_FEWEST_IN_A_BATCH, _FRAMES_IN_A_BATCH * count // len(rows)))
    return overridden(spec, {"subset": rows[is_needed], "windows": None, "batch_size": batch_size}), len(rows)


def _starts_a_group(files: Files, rows: Rows) -> NDArray[np.bool_]:
    if files.places is None:
        return np.ones(len(rows), bool)
    homes, _, lengths, groups = files.places[rows].T
    return np.asarray((lengths != FRAME) | (np.diff(homes, prepend=-1) != 0) | (np.diff(groups, prepend=-1) != 0))
