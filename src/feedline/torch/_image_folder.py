"""torchvision's `ImageFolder` on Feedline's decoder, kernels and cache."""

import copy
import functools
import hashlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from feedline.core.diagnosis import AUGMENT, CACHE, DECODE, READ, RESIZE, TRANSFORM
from feedline.core.errors import BadSample, DataError, full_name
from feedline.core.files import Locator
from feedline.core.ops import Draws, Image
from feedline.imaging import headers
from feedline.pipeline.interfaces import SegmentKey
from feedline.pipeline.objects.calls import Calls
from feedline.storage import reading
from feedline.transforms import recipes

if TYPE_CHECKING:
    from feedline.imaging.decoding import Decoder

_MODULE = "torchvision.datasets.folder"
_threads = threading.local()


class FolderRow(NamedTuple):
    """What a `NativeFolder` gives for an index. The sample is made once torch's wrappers have passed this up."""

    folder: "NativeFolder"
    row: int
    path: Any
    target: Any


class NativeFolder:
    """Stands in for one `ImageFolder`. It refers to torchvision only through the stages that run as written."""

    def __init__(self, original: Any, number: int) -> None:
        self.recipe = recipes.recognized(original.transform)
        self._samples, self._target_transform = original.samples, original.target_transform
        # torchvision's own stages ignore a PIL image's `info`, but the user's may look for its EXIF or ICC profile.
        self._keeps_info = self.recipe.dtype is None and not (
            self.recipe.rest and all(map(_ignores_info, self.recipe.rest))
        )
        self.root, rows = original.root, len(self._samples)
        some_paths = [os.fspath(self._samples[row][0]) for row in range(0, rows, 1 + rows // 64)]
        self._cache_key = SegmentKey(
            dataset=hashlib.sha256(ascii((number, some_paths)).encode()).hexdigest(),
            rows=rows,
            root=os.path.join(os.path.abspath(os.fsencode(self.root)), b""),
            stages=f"ImageFolder {self.recipe.cache_key}",
            description=", ".join(["decode for a DataLoader", *self.recipe.cached_steps]),
        )
        self._lenient_cache_key = self._cache_key._replace(stages=f"{self._cache_key.stages}, even if truncated")

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: Any) -> FolderRow:
        path, target = self._samples[index]
        return FolderRow(self, int(index) % len(self._samples), path, target)

    def is_all_native(self) -> bool:
        is_native = self.recipe.dtype is not None and not self.recipe.rest and self._target_transform is None
        return is_native and all(type(target) is int for _, target in self._samples)

    def sample(self, found: FolderRow, calls: Calls) -> tuple[Any, Any]:
        pixels, info = self.pixels(found, calls), None
        if self._keeps_info:
            with _pillow().open(found.path) as image:
                info = image.info
        sample = self.recipe.finished(pixels, info)
        return sample, found.target if self._target_transform is None else self._target_transform(found.target)

    def pixels(self, found: FolderRow, calls: Calls) -> Image:
        """Returns the image after the native steps, as `Recipe.augmented` gives it."""
        recipe, watch, row = self.recipe, calls.watch, found.row
        draws, cache = (
            calls.draws(recipe.draws),
            calls.cache(self._lenient_cache_key if _is_lenient() else self._cache_key),
        )
        path = os.fsencode(found.path)
        file = Locator(os.path.abspath(path) if cache and cache.is_on_disk else path)
        watch.lap(TRANSFORM)
        # A stream's number says when a file was last checked. torch sees a rewritten file at once, so we always check.
        image = cache.get(row, time.monotonic_ns(), file) if cache else None
        if image is None:
            data, stamp = _read(path)
            watch.lap(READ)
            image = cache.get_by_content(row, file, data, stamp) if cache and stamp is not None else None
        is_cached_form = image is not None
        if image is not None:
            calls.cache_hits += 1
            watch.lap(CACHE)
        else:
            stamp = stamp if cache and not cache.is_full else None
            image = self._decoded(data, found.path, draws if stamp is None else None)
            watch.lap(DECODE)
            if cache and stamp is not None:
                image, is_cached_form = recipe.cached_form(image), True
                watch.lap(RESIZE)
                cache.put(row, 0, file, data, stamp, image)
                watch.lap(CACHE)
        if is_cached_form:
            calls.cached_sizes.seen.append(image.size)
        elif calls.cached_sizes.measures:
            calls.cached_sizes.measure(image, recipe.cached_form)
        pixels = recipe.augmented(image, is_cached_form, draws)
        watch.lap(AUGMENT if is_cached_form else RESIZE)
        return pixels

    def _decoded(self, data: bytes, path: Any, draws: Draws | None) -> Image:
        """Our decoder gives Pillow's pixels for a sound JPEG in grey or RGB. Pillow decodes, or refuses, all else."""
        if data.startswith(headers.JPEG_START) and data.endswith(b"\xff\xd9"):
            decoder = _decoder()
            try:
                image = decoder.decode(data, None, functools.partial(self.recipe.needed, draws))
            except BadSample:
                pass
            else:
                if decoder.warning is None and decoder.components < 4:
                    return image
        with open(path, "rb") as file:  # So that Pillow's errors name the file.
            return np.array(_pillow().open(file).convert("RGB"))


def with_native_folders(dataset: Any, found: dict[int, NativeFolder] | None = None) -> Any:
    """Returns the dataset with a stand-in for each `ImageFolder`, also within `Subset` and `ConcatDataset`."""
    found = {} if found is None else found
    if is_a(dataset, "Subset"):
        dataset = copy.copy(dataset)
        dataset.dataset = with_native_folders(dataset.dataset, found)
    elif is_a(dataset, "ConcatDataset"):
        dataset = copy.copy(dataset)
        dataset.datasets = [with_native_folders(each, found) for each in dataset.datasets]
    elif _is_a_plain_folder(dataset):
        if id(dataset) not in found:
            found[id(dataset)] = NativeFolder(dataset, len(found))
        return found[id(dataset)]
    return dataset


def is_a(dataset: object, name: str) -> bool:
    """Whether this is exactly torch's class of that name."""
    return full_name(type(dataset)) == f"torch.utils.data.dataset.{name}"


def leaves(dataset: Any) -> Iterator[Any]:
    """Yields the datasets within torch's own wrappers."""
    if is_a(dataset, "Subset"):
        yield from leaves(dataset.dataset)
    elif is_a(dataset, "ConcatDataset"):
        for each in dataset.datasets:
            yield from leaves(each)
    else:
        yield dataset


def _is_a_plain_folder(dataset: Any) -> bool:
    if full_name(type(dataset)) not in (f"{_MODULE}.ImageFolder", f"{_MODULE}.DatasetFolder"):
        return False
    module = sys.modules[_MODULE]
    is_default = dataset.loader is module.default_loader and sys.modules["torchvision"].get_image_backend() == "PIL"
    is_patched = type(dataset).__getitem__.__module__ != _MODULE or hasattr(dataset, "__getitems__")
    return (is_default or dataset.loader is module.pil_loader) and not is_patched


def _ignores_info(stage: Any) -> bool:
    name = full_name(type(stage))
    return name.startswith("torchvision.") and not (hasattr(stage, "transforms") or name.endswith("Lambda"))


def _read(path: bytes) -> tuple[bytes, int | None]:
    try:
        return reading.read(Locator(path))
    except DataError:  # Opening the file again raises what the `ImageFolder` would.
        return b"", None


def _is_lenient() -> bool:
    """Whether Pillow has been told to decode what it otherwise refuses, which a later run must not find cached."""
    return bool(getattr(sys.modules.get("PIL.ImageFile"), "LOAD_TRUNCATED_IMAGES", False))


def _pillow() -> Any:
    import PIL.Image

    return PIL.Image


def _decoder() -> "Decoder":
    if not hasattr(_threads, "decoder"):
        from feedline.imaging.decoding import Decoder

        _threads.decoder = Decoder()
        _threads.decoder.applies_exif = False
    return _threads.decoder  # type: ignore[no-any-return]
