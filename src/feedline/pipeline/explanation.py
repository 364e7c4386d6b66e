"""A pipeline in words, for `Stream.explain`."""

import dataclasses

from feedline.core import buckets, ops
from feedline.core.catalog import Catalog
from feedline.core.errors import as_a_table, listed
from feedline.core.spec import ANTIALIASED, Spec, functions_of, of_bucket, pixel_type
from feedline.core.views import Kind
from feedline.pipeline.compiled import Pipeline, Route, Source, compile_pipeline
from feedline.pipeline.image_transform import SeededRecipe
from feedline.pipeline.recipe_rendering import RecipeRenderer
from feedline.pipeline.resolving import members_of, resolved
from feedline.pipeline.seeding import Seeded
from feedline.transforms import recipes


def explained(spec: Spec, catalog: Catalog, is_local: bool, has_cache: bool) -> str:
    """Returns a line for each stage: where it runs, and what it does."""
    if catalog.is_of_objects:
        return _of_objects(spec, is_local)
    never_called = {option: Seeded(lambda sample, _: sample) for option in functions_of(spec)}
    if spec.image_transform is not None:
        never_called["image_transform"] = SeededRecipe(recipes.recognized(spec.image_transform, spec.native))
    pipeline = compile_pipeline(of_bucket(resolved(spec, catalog), 0), never_called)
    loader, workers = ("this process",) * 2 if is_local else ("loader", "workers")
    cached, later = _image_stages(pipeline) if pipeline.sources else ([], [])
    lines = [(loader, _sampling(spec))]
    if spec.buckets:
        sizes = listed(list(map(buckets.named, spec.buckets)))
        lines.append((loader, f"group the images by shape into the buckets {sizes}; the stages below show the first"))
    if members := dict.fromkeys(f".{column.suffix}" for column in members_of(pipeline.spec, catalog).values()):
        lines.append((workers, f"read and parse each sample's {listed(members)}"))
    lines += [(workers, stage + ("; cached" if has_cache else "")) for stage in cached]
    lines += [(workers, stage) for stage in later]
    if pipeline.sources and pipeline.sources[0].keeps_shapes:
        lines.append((workers, f"have {listed(pipeline.annotations)} follow the image's geometry"))
    if spec.transform is not None and not pipeline.sources:
        lines.append((workers, _transform(spec)))
    if spec.windows:
        lines.append((workers, f"gather windows of {listed(spec.windows)}"))
    lines += [(workers, f"gather {view.clip} as {view.key!r}") for view, _ in pipeline.views if view.clip]
    lines += [(workers, stage) for stage in (pipeline.batch_ops.described() if pipeline.batch_ops else ())]
    if spec.batch_transform is not None:
        lines.append((workers, f"batch transform {ops.transform_name(spec.batch_transform)}"))
    return as_a_table(lines + _delivery(spec, normalizes=bool(pipeline.deferred.keys)))


def _delivery(spec: Spec, normalizes: bool = False) -> list[tuple[str, str]]:
    if spec.device is None:
        return [("this process", f"deliver batches of {spec.batch_size:,} as {spec.to}")]
    stages = ["normalize" + f" ({spec.normalize})" * (spec.image_transform is None)] * normalizes
    stages += [f"write as {spec.dtype}"] * (normalizes or spec.dtype == "bfloat16")
    stages += ["lay out as channels_last"] * spec.channels_last
    copying = "this process", f"copy batches of {spec.batch_size:,} to {spec.device}"
    return [copying, *[(spec.device, ", ".join(stages))] * bool(stages)]


def _of_objects(spec: Spec, is_local: bool) -> str:
    loader, workers = ("this process",) * 2 if is_local else ("loader", "workers")
    stages = ["the dataset's __getitem__, as written", *[_transform(spec)] * (spec.transform is not None)]
    stages += ["image transform"] * (spec.image_transform is not None) + ["collate"]
    if spec.batch_transform is not None:
        stages.append(f"batch transform {ops.transform_name(spec.batch_transform)}")
    return as_a_table([(loader, _sampling(spec)), *((workers, stage) for stage in stages), *_delivery(spec)])


def _sampling(spec: Spec) -> str:
    order = "shuffle the rows" if spec.shuffle else "take the rows in order"
    order = f"draw rows, weighted by {spec.weights}" if spec.weights else order
    order += (
        f", by groups of frames that are mixed within {spec.shuffle_window:,} samples" if spec.shuffle_window else ""
    )
    order += f", without each episode's last {spec.drop_last_steps:,} steps" if spec.drop_last_steps else ""
    subset = "" if spec.subset is None else f", from the subset {spec.subset}"
    return order + subset + (f", for rank {spec.rank} of {spec.world_size}" if spec.world_size > 1 else "")


def _transform(spec: Spec) -> str:
    return f"transform {ops.transform_name(spec.transform or '')}, one call at a time"


def cached_stages(pipeline: Pipeline, source: Source) -> str:
    """Says what the cache holds of one column."""
    views = [(view, at) for view, at in pipeline.views if pipeline.sources[at] is source]
    stages = _image_stages(dataclasses.replace(pipeline, views=views, recipe=None))[0][1:]
    if isinstance(source.renderer, RecipeRenderer) and source.renderer.recipe_is_first:
        stages += source.renderer.recipe.cached_steps or ["for an image_transform"]
    elif any(op.DRAWS for op in pipeline.spec.augment if isinstance(op, ops.Crop)):
        stages.append("for random crops")
    start = "decode" + {Kind.MASK: " as masks", Kind.FULL_RANGE: " at full range"}.get(source.kind, "")
    stages += ["for annotations"] * source.keeps_shapes
    return ", ".join([start + " without EXIF" * (not pipeline.spec.exif), *stages])


def _image_stages(pipeline: Pipeline) -> tuple[list[str], list[str]]:
    """Returns the stages whose result the cache holds, and the remaining stages."""
    spec = pipeline.spec
    cached = [f"read and decode {listed([source.column for source in pipeline.sources])}"]
    cached += [f"{name}={value}" for name, value in (("roi", spec.roi), ("max_side", spec.max_side)) if value]
    crops = [op for op in spec.augment if isinstance(op, ops.Crop)]
    sizing = [type(op).__name__ for op in crops]
    if sizes := dict.fromkeys("{}×{}".format(*view.size) for view, _ in pipeline.views if view.size):
        sizing.append(
            f"resize to {listed(sizes)} ({spec.interpolation}{f', fit={spec.fit}' * (spec.fit != 'stretch')})"
        )
    color = [f"convert to {spec.color}"] * (spec.color in ("gray", "mean"))
    later = [type(op).__name__ for op in spec.augment if not isinstance(op, ops.Crop | ops.BatchOp)]
    later += ["convert to bgr"] * (spec.color == "bgr") + [_transform(spec)] * (spec.transform is not None)
    if pipeline.recipe:
        fixed, others = _image_transform_stages(pipeline, pipeline.recipe)
        cached, later = cached + fixed, later + others
    else:
        wide = [view.key for view, _ in pipeline.views if view.kind is Kind.FULL_RANGE]
        if pipeline.pictures or not wide:
            later += [f"normalize ({spec.normalize})"] * (spec.normalize is not None)
            later += [f"write as {pixel_type(spec)} {spec.layout}"]
        later += [f"write {listed(wide)} at full range, as float32 {spec.layout}"] * bool(wide)
    apart = []
    if not any(op.DRAWS for op in crops):
        cached += sizing + color
    elif spec.interpolation in (*ANTIALIASED, "two-step"):  # The fused kernel lacks these.
        apart, later = [", ".join(sizing)], color + later
    else:
        later = sizing + color + later
    if pipeline.route in (Route.FUSED, Route.FUSED_FRAMES):
        later = [", ".join(later) + "; in one kernel" * (len(later) > 1)]
    if spec.stack > 1 or spec.transitions:
        later.append(f"join stacks of {spec.stack}" + " for each state and its next one" * spec.transitions)
    return cached, apart + later


def _image_transform_stages(pipeline: Pipeline, recipe: recipes.Recipe) -> tuple[list[str], list[str]]:
    """Returns at most one line for the stages whose result the cache holds, and the lines for the others."""
    spec = pipeline.spec
    if isinstance(spec.image_transform, str):  # Only the workers have its code.
        how = "known leading stages on Feedline's kernels, and the rest as written" if spec.native else "as written"
        return [], [f"image transform {spec.image_transform}: {how}"]
    fixed, native, rest = recipe.described()
    if not all(isinstance(each, RecipeRenderer) and each.recipe_is_first for each in pipeline.pictures.values()):
        fixed, native = [], fixed + native
    cached, later = ([f"{', '.join(names)}: on Feedline's kernels"] * bool(names) for names in (fixed, native))
    return cached, later + [f"{', '.join(rest)}: as written, one call at a time"] * bool(rest)
