"""Small robomimic, ALOHA and zarr datasets in the layouts of those projects' own writers, and ways to read them."""

import json
import warnings

import cv2
import numpy as np
import pytest

import feedline


def frames(seed, count, height=24, width=32):
    """Smooth pictures that differ in each frame and channel, and are not symmetric."""
    y, x = np.mgrid[:height, :width]
    channels = [[3 * y + 2 * at + 5 * seed, 250 - 2 * x - at, x + y + 7 * at + seed] for at in range(count)]
    return np.moveaxis(np.array(channels).reshape(count, 3, height, width), 1, -1).astype(np.uint8, order="C")


def numbers(seed, *shape, dtype=np.float32):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def demo(seed, length):
    pictures, positions = frames(seed, length + 1), numbers(seed, length + 1, 3, dtype=np.float64)
    return {
        "actions": numbers(seed + 100, length, 7),
        "rewards": np.arange(length) / 4,
        "dones": (np.arange(length) >= length - 2).astype(np.int64),
        "states": numbers(seed, length, 20 + seed),
        "obs/agentview_image": pictures[:-1],
        "obs/eef_pos": positions[:-1],
        "next_obs/agentview_image": pictures[1:],
        "next_obs/eef_pos": positions[1:],
    }


def write_robomimic(path, demos, masks=None, instruction=None, **storage):
    h5py = pytest.importorskip("h5py")
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        data = file.create_group("data")
        data.attrs["env_args"] = json.dumps({"env_name": "Lift", "env_kwargs": {"control_freq": 20}})
        if instruction:
            data.attrs["problem_info"] = json.dumps({"language_instruction": instruction})
        for number, arrays in enumerate(demos):
            group = data.create_group(f"demo_{number}")
            for key, values in arrays.items():
                group.create_dataset(key, data=values, **(storage if values.ndim == 4 else {}))
        for name, members in (masks or {}).items():
            file[f"mask/{name}"] = np.array([f"demo_{number}" for number in members], "S")
    return path


def write_aloha(path, seed, length=4, is_compressed=False):
    h5py = pytest.importorskip("h5py")
    path.parent.mkdir(parents=True, exist_ok=True)
    cameras = {"cam_high": frames(seed, length), "cam_left_wrist": frames(seed + 9, length, 16, 24)}
    with h5py.File(path, "w") as file:
        file.attrs.update(sim=False, compress=is_compressed)
        if is_compressed:
            jpegs = {name: [cv2.imencode(".jpg", each)[1] for each in own] for name, own in cameras.items()}
            file["compress_len"] = lengths = np.array([list(map(len, own)) for own in jpegs.values()], np.float32)
            most = int(lengths.max()) + 40
            cameras = {name: np.array([np.pad(each, (0, most - len(each))) for each in jpegs[name]]) for name in jpegs}
        for name, values in cameras.items():
            file.create_dataset(f"observations/images/{name}", data=values, chunks=(1, *values.shape[1:]))
        for at, key in enumerate(("action", "observations/qpos", "observations/qvel")):
            file[key] = numbers(3 * seed + at, length, 14)
    return path


def write_buffer(path, arrays, ends, version=2, rows=4, **storage):
    """`storage` has zarr's settings for the arrays of frames. Returns the group."""
    zarr = pytest.importorskip("zarr")
    root = zarr.open_group(path, mode="w", zarr_format=version)
    root.create_array("meta/episode_ends", data=np.array(ends))
    for key, values in arrays.items():
        settings = {"chunks": (rows, *values.shape[1:])} | (storage if values.ndim == 4 else {})
        root.create_array(f"data/{key}", data=values, **settings)
    return root


def indexed(source, **options):
    """Returns the table and its only warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        table = feedline.index(source, **options)
    [warning] = [str(each.message) for each in caught if each.category is feedline.FeedlineWarning]
    return table, warning


def everything(source, **options):
    """Returns one epoch in order, as one batch."""
    options = {"batch_size": 64, "shuffle": False, "normalize": None, "workers": 0} | options
    with feedline.load(source, **options) as stream:
        batches = [{key: np.array(values) for key, values in batch.items()} for batch in stream]
    return {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}


def joined(episodes, key):
    return np.concatenate([each[key] for each in episodes])


def assert_same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)
