"""A pipeline in words, for `Stream.explain`."""

from feedline.core import ops
from feedline.core.catalog import Catalog
from feedline.core.errors import listed
from feedline.core.spec import Spec, functions_of, pixel_type
from feedline.pipeline.compiled import Pipeline, Route, compile_pipeline
from feedline.pipeline.resolving import resolved
from feedline.pipeline.seeding import Seeded


def explained(spec: Spec, catalog: Catalog, is_local: bool, has_cache: bool) -> str:
    """Returns a line for each stage: where it runs, and what it does."""
    never_called = {option: Seeded(lambda sample, _: sample) for option in functions_of(spec)}
    pipeline = compile_pipeline(resolved(spec, catalog), never_called)
    loader, workers = ("this process",) * 2 if is_local else ("loader", "workers")
    cached, later = _image_stages(pipeline) if pipeline.sources else ([], [])
    lines = [(loader, _sampling(spec))]
    lines += [(workers, stage + ("; cached" if has_cache else "")) for stage in cached]
    lines += [(workers, stage) for stage in later]
    if spec.transform is not None and not pipeline.sources:
        lines.append((workers, _transform(spec)))
    if spec.windows:
        lines.append((workers, f"gather windows of {listed(spec.windows)}"))
    if spec.batch_transform is not None:
        lines.append((workers, f"batch transform {ops.transform_name(spec.batch_transform)}"))
    lines.append(("this process", f"deliver batches of {spec.batch_size:,} as {spec.to}"))
    width = max(len(place) for place, _ in lines)
    return "\n".join(f"{place:{width}}  {stage}" for place, stage in lines)


def _sampling(spec: Spec) -> str:
    order = "shuffle the rows" if spec.shuffle else "take the rows in order"
    order = f"draw rows, weighted by {spec.weights}" if spec.weights else order
    subset = "" if spec.subset is None else f", from the subset {spec.subset}"
    return order + subset + (f", for rank {spec.rank} of {spec.world_size}" if spec.world_size > 1 else "")


def _transform(spec: Spec) -> str:
    return f"transform {ops.transform_name(spec.transform or '')}, one call at a time"


def _image_stages(pipeline: Pipeline) -> tuple[list[str], list[str]]:
    """Returns the stages whose result the cache holds, and the remaining stages."""
    spec = pipeline.spec
    cached = [f"read and decode {listed([source.column for source in pipeline.sources])}"]
    cached += [f"{name}={value}" for name, value in (("roi", spec.roi), ("max_side", spec.max_side)) if value]
    crops = [op for op in spec.augment if isinstance(op, ops.Crop)]
    sizing = [type(op).__name__ for op in crops]
    if sizes := dict.fromkeys("{}×{}".format(*view.size) for view, _ in pipeline.views if view.size):
        sizing.append(f"resize to {listed(sizes)} ({spec.interpolation}{', fit=crop' * (spec.fit == 'crop')})")
    sizing += [f"convert to {spec.color}"] * (spec.color in ("gray", "mean"))
    later = [type(op).__name__ for op in spec.augment if not isinstance(op, ops.Crop)]
    later += ["convert to bgr"] * (spec.color == "bgr") + [_transform(spec)] * (spec.transform is not None)
    later += [f"normalize ({spec.normalize})"] * (spec.normalize is not None)
    later += [f"write as {pixel_type(spec)} {spec.layout}"]
    if any(op.DRAWS for op in crops):
        later = sizing + later
    else:
        cached += sizing
    if pipeline.route is Route.FUSED:
        later = [", ".join(later) + "; in one kernel" * (len(later) > 1)]
    if spec.stack > 1 or spec.transitions:
        later.append(f"join stacks of {spec.stack}" + " for each state and its next one" * spec.transitions)
    return cached, later
