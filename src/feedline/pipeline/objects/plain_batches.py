"""The batches of `load(dataset)`: the dataset's own samples, with their numbers and arrays stacked."""

import dataclasses
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from feedline.core.errors import DataError, OptionError
from feedline.core.spec import FUNCTION_OPTIONS, Spec
from feedline.pipeline import image_transform
from feedline.pipeline.objects.calls import BatchMaker, Calls
from feedline.pipeline.seeding import Seeded
from feedline.protocol.batch_layout import like
from feedline.protocol.messages import BadFile, BadSamples
from feedline.transforms.recipes import Recipe

_BAD_PER_MESSAGE = 1024
_OPTIONS = (
    *("batch_size", "shuffle", "seed", "drop_last", "pad_last", "rank", "world_size", "subset"),
    *FUNCTION_OPTIONS,
    *("native", "on_error", "max_errors", "transport", "to", "device", "prefetch", "timeout"),
)
"""The options that apply to a dataset object. The others need images or columns that Feedline reads itself."""


class BadSamplesFound(Exception):
    def __init__(self, reasons: dict[int, str]) -> None:
        """`reasons` has what `__getitem__` raised, by the sample's place in the batch."""
        self._reasons = list(reasons.items())[:_BAD_PER_MESSAGE]

    def report(self, task: int, rows: list[int]) -> BadSamples:
        return BadSamples(task, [BadFile(rows[at], 0, rows[at], why) for at, why in self._reasons], [])


def checked_for_objects(spec: Spec) -> Spec:
    """Returns the spec as one that asks for no columns."""
    for option in dataclasses.fields(Spec):
        if option.name not in _OPTIONS and getattr(spec, option.name) != option.default:
            way = (
                "Give a sampler to feedline.torch.DataLoader" if option.name == "weights" else "Do that in __getitem__"
            )
            raise OptionError(
                f"{option.name} does not apply to a dataset object, whose samples come as __getitem__ returns them. "
                f'{way}, or load the files themselves. Pass an array of images as {{"image": array}}.'
            )
    return dataclasses.replace(spec, fields={})


class PlainBatches(BatchMaker):
    def __init__(self, dataset: Any, spec: Spec, functions: Mapping[str, Seeded]) -> None:
        super().__init__(dataset)
        self._dataset, self._spec, self._functions = dataset, spec, functions

    def make(self, indices: Sequence[int], calls: Calls) -> Any:
        samples, bad = [], {}
        for position, index in enumerate(calls.each(indices)):
            try:
                sample = self._dataset[index]
            except Exception as error:
                if self._spec.on_error == "raise":
                    raise
                bad[position] = f"raised {traceback.format_exception_only(error)[0].strip():.500}"
                continue
            if transform := self._functions.get("transform"):
                sample = {"index": np.int64(index), **_as_dict(sample, "transform")}
                sample |= _as_dict(transform(sample, calls.seed)[0], "transform's result")
            if isinstance(seeded := self._functions.get("image_transform"), image_transform.SeededRecipe):
                sample = _with_image_transformed(sample, seeded.recipe, calls)
            samples.append(_detached(sample))
        if bad:
            raise BadSamplesFound(bad)
        calls.begin_whole_batch()
        # A batch transform could keep its argument, which must then not be in a slot that is used again.
        allocate = _on_the_heap if "batch_transform" in self._functions else calls.allocate
        batch = _collated(samples, indices, "", allocate)
        if isinstance(batch, dict) or self._spec.pad_last:
            batch = _as_dict(batch, "pad_last")
            if "valid" in batch and self._spec.pad_last:
                raise OptionError("pad_last adds the key 'valid', which the samples have already. Rename theirs.")
            batch |= {key: values for key, values in calls.columns.items() if key not in batch}
        if batch_transform := self._functions.get("batch_transform"):
            batch = _as_dict(
                batch_transform(_as_dict(batch, "batch_transform"), calls.seed)[0], "batch_transform's result"
            )
        return batch


def _with_image_transformed(sample: Any, recipe: Recipe, calls: Calls) -> Any:
    if isinstance(sample, Mapping) and "image" in sample:
        return {**sample, "image": _with_image_transformed(sample["image"], recipe, calls)}
    if isinstance(sample, tuple) and sample:
        return like(sample, [_with_image_transformed(sample[0], recipe, calls), *sample[1:]])
    image = np.array(sample.convert("RGB")) if _is_a(sample, "PIL.Image", "Image") else sample
    if not (isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,) and image.size):
        raise OptionError(
            "image_transform needs a PIL image or a uint8 array of height × width × 3, as the sample, as its first "
            f'entry or under the key "image"; got {sample!r:.60}.'
        )
    pixels = recipe.augmented(np.ascontiguousarray(image), False, calls.draws(recipe.draws))
    return image_transform.checked(image_transform.result_of(recipe, pixels))


def _on_the_heap(size: int) -> Any:
    return np.empty(size, np.uint8)


def _as_dict(value: object, asker: str) -> dict[str, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    if asker.endswith("result"):
        raise OptionError(f"{asker} must be a dict; got {value!r:.60}.")
    raise OptionError(f"{asker} needs samples that are dicts. Have __getitem__ return one, and not {value!r:.60}.")


def _detached(value: Any) -> Any:
    """Returns a sample with copies of its containers, and with tensors and Pillow's images as arrays."""
    if isinstance(value, str | bytes | int | float | np.ndarray | np.generic):
        return value
    if isinstance(value, Mapping):
        return {key: _detached(each) for key, each in value.items()}
    if isinstance(value, tuple | list):
        return like(value, list(map(_detached, value)))
    if _is_a(value, "torch", "Tensor") and value.dtype is not sys.modules["torch"].bfloat16:
        return value.numpy(force=True)
    return np.array(value) if _is_a(value, "PIL.Image", "Image") else value


def _is_a(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _collated(values: list[Any], indices: Sequence[int], where: str, allocate: Callable[[int], Any]) -> Any:
    """Collates dicts and tuples entry by entry, stacks numbers and arrays of one shape, and lists the rest."""
    first = values[0]
    if isinstance(first, dict | tuple):
        keys = _keys(first)
        for index, value in zip(indices, values, strict=True):
            if not isinstance(value, dict if isinstance(first, dict) else tuple) or _keys(value) != keys:
                raise DataError(
                    f"The samples of a batch must have the same entries, but dataset[{indices[0]}]{where} is "
                    f"{first!r:.100} and dataset[{index}]{where} is {value!r:.100}. Return the same for every index."
                )
        parts = {key: _collated([each[key] for each in values], indices, f"{where}[{key!r}]", allocate) for key in keys}
        return parts if isinstance(first, dict) else like(first, list(parts.values()))
    if all(isinstance(each, int | float | complex | np.number | np.bool_) for each in values):
        numbers = np.array(values)
        is_exact = numbers.dtype.kind != "O" and (numbers.dtype.kind != "f" or any(map(_is_inexact, values)))
        return numbers if is_exact else values  # NumPy has no integer type for all of them.
    if all(
        isinstance(each, np.ndarray) and each.dtype.kind in "biufc" and each.shape == first.shape for each in values
    ):
        dtype = np.result_type(*{each.dtype for each in values})
        out = allocate(len(values) * first.size * dtype.itemsize).view(dtype)
        return np.stack(values, out=out.reshape(len(values), *first.shape))
    if all(_is_a(each, "torch", "Tensor") and each.shape == first.shape for each in values):
        return sys.modules["torch"].stack(values)
    return values


def _is_inexact(number: object) -> bool:
    return isinstance(number, float | np.floating)


def _keys(value: dict[Any, Any] | tuple[Any, ...]) -> Any:
    return value.keys() if isinstance(value, dict) else range(len(value))
