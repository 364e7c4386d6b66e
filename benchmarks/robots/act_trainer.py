"""The trainer of `benchmarks.robots.act`, in LeRobot's environment. It prints each figure as JSON, and then null."""

import itertools
import json
import math
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from lerobot.configs import FeatureType
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.policies.act.configuration_act import ACTConfig
from lerobot.policies.act.modeling_act import ACTPolicy
from lerobot.policies.act.processor_act import make_act_pre_post_processors
from lerobot.utils.feature_utils import dataset_to_policy_features
from torch.utils.data import default_collate

import feedline
from benchmarks.harness import Figure, endless
from benchmarks.robots.peer import dataset
from benchmarks.robots.timing import Batch

OPTIONS = {"batch_size": 2, "layout": "CHW", "to": "torch"}
LOSS_TOLERANCE = 1e-3


def compared(address: str, root: str, rows: int) -> Figure:
    """Raises unless each of LeRobot's keys has the same type, shape and values, with frames within one level."""
    meta, levels, count = dataset(root, {}).meta, 0.0, 0
    past = {key: [-1, 0] for key in meta.features if key.startswith("observation.")}
    windows = past | {"action": list(range(50))}
    theirs = dataset(root, windows, uint8=False)
    with feedline.connect(address, windows=windows, **OPTIONS) as stream:
        _check_metadata(stream.table, meta)
        for ours in itertools.islice(stream, math.ceil(rows / stream.batch_size)):
            for key, expected in _same_rows(theirs, ours).items():
                own = _under_its_name(ours, key)
                if key == "task":
                    _require(own == expected, key)
                elif key in meta.camera_keys:
                    torch.testing.assert_close(own, expected, rtol=0, atol=1.01 / 255, msg=f"{key}: {{}}".format)
                    levels = max(levels, 255 * (own - expected).abs().max().item())
                else:
                    torch.testing.assert_close(own, expected, rtol=0, atol=0, msg=f"{key}: {{}}".format)
            count += len(ours["index"])
    return Figure("distance from LeRobot's frames", levels, "levels", f"the most in {count:,} rows; the rest is equal")


def trained(address: str, root: str, steps: int) -> Iterator[Figure]:
    """Trains the same policy twice: on Feedline's batches and statistics, and on LeRobot's for the same rows."""
    config = ACTConfig(device="cpu", pretrained_backbone_weights=None)
    windows = {"action": config.action_delta_indices}
    theirs = dataset(root, windows, uint8=False)
    for key, feature in dataset_to_policy_features(theirs.meta.features).items():
        (config.output_features if feature.type is FeatureType.ACTION else config.input_features)[key] = feature
    with feedline.connect(address, windows=windows, **OPTIONS) as stream:
        batches = list(itertools.islice(endless(stream), steps))
        losses = _losses(config, stream.table.stats, batches)
    expected = _losses(config, theirs.meta.stats, (_same_rows(theirs, batch) for batch in batches))
    for step, (own, other) in enumerate(zip(losses, expected, strict=True), 1):
        _require(math.isclose(own, other, rel_tol=LOSS_TOLERANCE), f"The loss at step {step}, {own} against {other},")
        yield Figure(f"ACT's loss at step {step}", own, "on Feedline's batch", f"{own:.6f}; {other:.6f} on LeRobot's")


def _losses(config: ACTConfig, stats: Any, batches: Iterable[Batch]) -> Iterator[float]:
    torch.manual_seed(0)
    policy, (preprocess, _) = ACTPolicy(config), make_act_pre_post_processors(config, stats)
    optimizer = config.get_optimizer_preset().build(policy.get_optim_params())
    for step, batch in enumerate(batches):
        torch.manual_seed(step)  # Both policies get the same dropout and latent samples.
        loss, _ = policy(preprocess(batch))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


def _same_rows(theirs: LeRobotDataset, batch: Batch) -> Batch:
    return default_collate(theirs.__getitems__(batch["index"].tolist()))


def _check_metadata(table: feedline.Table, meta: Any) -> None:
    _require((len(table), table.fps) == (meta.total_frames, meta.fps), "The number of rows or the frame rate")
    for column, theirs in (meta.stats or {}).items():
        ours = _under_its_name(table.stats, column)
        for name, expected in theirs.items():
            _require(np.array_equal(np.float32(ours[name]), np.float32(expected)), f"The {name} of {column}")


def _under_its_name(ours: Batch, key: str) -> Any:
    """Feedline renames a column whose name it needs itself, such as `index`."""
    return ours[f"source_{key}"] if f"source_{key}" in ours else ours[key]


def _require(is_equal: bool, what: str) -> None:
    if not is_equal:
        raise RuntimeError(f"{what} differs from LeRobot's.")


def main(address: str, root: str, rows: str, steps: str) -> None:
    print(json.dumps(compared(address, root, int(rows))), flush=True)
    for figure in trained(address, root, int(steps)) if int(steps) else ():
        print(json.dumps(figure), flush=True)
    print(json.dumps(None), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
