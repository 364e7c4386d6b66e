"""Whole batches of `ImageFolder`s whose transforms are all native. Their workers never import torch."""

import copy
import operator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from feedline.core.diagnosis import RESIZE
from feedline.core.scaling import Scaling, scaling_of
from feedline.pipeline.objects.calls import BatchMaker, Calls
from feedline.torch._image_folder import NativeFolder, is_a, leaves


class FolderBatches(BatchMaker):
    """Gives what `default_collate` would, but as NumPy arrays. Each image is written straight into the batch."""

    reads_files = True

    def __init__(self, folders: list[NativeFolder], places: NDArray[np.int64] | None) -> None:
        """`places` has a folder's number and a row in it for each index. It is None for a single, bare folder."""
        super().__init__()
        self._folders, self._places = folders, places
        self._dtype = np.dtype(folders[0].recipe.dtype)

    @classmethod
    def of(cls, dataset: Any) -> Self | None:
        """`dataset` is from `with_native_folders`. Returns None if a sample needs torch or the user's code."""
        parts = list(leaves(dataset))
        if not all(isinstance(each, NativeFolder) and each.is_all_native() for each in parts):
            return None
        if len({each.recipe.dtype for each in parts}) > 1:
            return None
        try:
            return cls(parts, None if dataset is parts[0] else _places(dataset, parts))
        except (TypeError, IndexError, ValueError):  # A `Subset` has indices that only torch can refuse in its own way.
            return None

    def without_normalizing(self) -> tuple[Self, Scaling]:
        """Returns a maker of uint8 batches and the scaling that finishes them; or itself, if there is no such."""
        scalings, folders = {scaling_of(each.recipe.mean_and_std) for each in self._folders}, []
        for folder in map(copy.copy, self._folders):
            if len(scalings) > 1 or not (recipe := folder.recipe.without_normalizing()):
                return self, ()
            folder.recipe = recipe
            folders.append(folder)
        return type(self)(folders, self._places), scalings.pop()

    def make(self, indices: Any, calls: Calls) -> list[NDArray[Any]]:
        images, labels = None, np.empty(len(indices), np.int64)
        for position, index in enumerate(calls.each(indices, is_seeded=False)):
            number, row = (0, index) if self._places is None else self._places[operator.index(index)].tolist()
            found = self._folders[number][row]
            pixels = found.folder.pixels(found, calls)
            shape = [3, *pixels.shape[:2]]
            if images is None:
                images = calls.allocate(len(indices) * pixels.size * self._dtype.itemsize).view(self._dtype)
                images = images.reshape(len(indices), *shape)
            if shape != (first := list(images.shape[1:])):
                raise RuntimeError(
                    f"stack expects each tensor to be equal size, but got {first} at entry 0 and {shape} at entry "
                    f"{position}. Have the transform resize or crop the images to one size."
                )
            found.folder.recipe.write(pixels, images[position].reshape(-1).view(np.uint8))
            labels[position] = found.target
            calls.watch.lap(RESIZE)
        if images is None:
            raise IndexError("The batch sampler has given a batch with no indices.")
        return [images, labels]


def _places(dataset: Any, folders: list[NativeFolder]) -> NDArray[np.int64]:
    if is_a(dataset, "ConcatDataset"):
        return np.concatenate([_places(each, folders) for each in dataset.datasets])
    if is_a(dataset, "Subset"):
        return _places(dataset.dataset, folders)[np.fromiter(map(operator.index, dataset.indices), np.int64)]
    return np.stack([np.full(len(dataset), folders.index(dataset)), np.arange(len(dataset))], 1)
