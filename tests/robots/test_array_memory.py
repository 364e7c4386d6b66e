"""Arrays of frames are never loaded whole."""

import numpy as np
import pytest

from tests.processes import output_of, python
from tests.robots.array_sets import numbers, write_buffer, write_robomimic

h5py = pytest.importorskip("h5py")
pytestmark = pytest.mark.extras
SHAPE = (256, 256, 3)


def write_both(folder, count):
    """Both hold the same chunk of 4 frames again and again, which takes little time and room."""
    actions, chunk = numbers(0, count, 2), np.ones((4, *SHAPE), np.uint8)
    with h5py.File(write_robomimic(folder / "a.hdf5", [{"actions": actions}]), "a") as file:
        dataset = file.create_dataset("data/demo_0/obs/img", (count, *SHAPE), "u1", chunks=chunk.shape, compression=1)
        dataset[:4] = chunk
        for start in range(4, count, 4):
            dataset.id.write_direct_chunk((start, 0, 0, 0), dataset.id.read_direct_chunk((0, 0, 0, 0))[1])
    root = write_buffer(folder / "a.zarr", {"action": actions}, [count], rows=count)
    root.create_array("data/img", shape=(count, *SHAPE), chunks=chunk.shape, dtype="u1")[:4] = chunk
    for at in range(1, count // 4):
        (folder / f"a.zarr/data/img/{at}.0.0.0").hardlink_to(folder / "a.zarr/data/img/0.0.0.0")
    return [str(folder / "a.hdf5"), str(folder / "a.zarr")]


def test_memory_does_not_grow_with_the_arrays(tmp_path):
    sources = [write_both(tmp_path / "small", 32), write_both(tmp_path / "large", 1024)]
    code = f"""
        import json, pathlib, feedline
        results = []
        for pair in {sources}:
            frames = 0
            for source in pair:
                with feedline.load(source, batch_size=16, shuffle=False, normalize=None, workers=0) as stream:
                    frames += sum(len(batch["index"]) for batch in stream)
            peak = pathlib.Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
            results.append([frames, int(peak) << 10])
        print(json.dumps(results))
    """
    (_, before), (frames, after) = output_of(python(code))
    assert frames == 2048 and after - before < 1024 * np.prod(SHAPE) / 10
