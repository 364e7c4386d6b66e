"""A `DataLoader`'s work in words, for its `explain`."""

from typing import TYPE_CHECKING, Any

from feedline.core.errors import as_a_table
from feedline.core.ops import transform_name
from feedline.torch._image_folder import NativeFolder, leaves, with_native_folders
from feedline.worker.cache.budget import cache_folder, check_cache

if TYPE_CHECKING:
    from feedline.torch._loader import DataLoader

_HERE, _NATIVE = "this process", "native, on Feedline's kernels"


def explained(loader: "DataLoader[Any]") -> str:
    is_torchs = loader._is_iterable or loader._workers.cannot_pickle
    workers = _HERE if not loader.num_workers else "torch's workers" if is_torchs else "workers"
    has_cache = workers == "workers" and check_cache(loader._own.cache, cache_folder(loader._own.cache_dir))
    lines = [] if loader._is_iterable else [(_HERE, _sampling(loader))]
    for part in leaves(with_native_folders(loader.dataset) if loader._own.native else loader.dataset):
        stages = _of_a_folder(part, has_cache) if isinstance(part, NativeFolder) else [_as_written(part, loader)]
        lines += [(workers, stage) for stage in stages]
    lines.append((workers, f"collate with {transform_name(loader.collate_fn)}"))
    if device := loader._own.device:
        lines.append((_HERE, f"copy batches to {device}"))
        fused = loader._workers.maker_for(loader).fused if workers == "workers" else None
        if fused and fused.without_normalizing()[1]:
            lines.append((device, "convert the images from uint8 to float32, in place of the workers"))
    return as_a_table(dict.fromkeys(lines))


def _sampling(loader: "DataLoader[Any]") -> str:
    names = [type(each).__name__ for each in loader._progress.sampler.samplers()]
    spec = loader._ranks_spec()
    share = f", for rank {spec.rank} of {spec.world_size}" if spec else ""
    return f"draw indices from {' over '.join(names)}{share}"


def _as_written(dataset: Any, loader: "DataLoader[Any]") -> str:
    method = (
        "__iter__" if loader._is_iterable else "__getitems__" if hasattr(dataset, "__getitems__") else "__getitem__"
    )
    return f"{type(dataset).__name__}.{method}: as written"


def _of_a_folder(folder: NativeFolder, has_cache: bool) -> list[str]:
    cached, native, rest = folder.recipe.described()
    lines = [", ".join(["read and decode the ImageFolder's files", *cached]) + f": {_NATIVE}" + "; cached" * has_cache]
    return lines + [f"{', '.join(names)}: {how}" for names, how in ((native, _NATIVE), (rest, "as written")) if names]
