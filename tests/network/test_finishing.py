"""Batches that travel as uint8 and are normalized by the client, against those that the workers' kernel finishes."""

import numpy as np
import pytest

import feedline
from tests import pictures
from tests.episodes import write_log
from tests.marks import slow
from tests.pictures import frozen
from tests.processes import Daemon

EDITS = """
import numpy as np

def grey(sample, rng):
    return {"image": sample["image"][:, :, :1], "noise": rng.random(20_000)}

def upside_down(sample, rng):
    return {"image": sample["image"][::-1], "levels": sample["image"][0]}
"""
SCALINGS = ["rl", "tf", "imagenet", "max", ((0.1, 0.5, 0.9), (1e-6, 0.3, 70))]


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    root = tmp_path_factory.mktemp("finishing")
    (root / "edits.py").write_text(EDITS)
    for number in range(6):
        # A batch is over one frame long, and the frame ends within a row.
        pictures.write(root / f"noise/{number}.bmp", pictures.noise(number, 300, 310))
    transforms = [f"--transform={name}=edits:{name}" for name in ("grey", "upside_down")]
    sources = root / "noise", write_log(root / "log", [4, 2])
    daemon = Daemon(*sources, "--bind", "tcp://127.0.0.1:0", "--workers", 1, *transforms, cwd=root)
    yield daemon
    daemon.stop()


def same(daemon, dataset, **options):
    results = []
    for transport, used in (("auto", "shared memory"), ("frames", "frames")):
        with daemon.connect(dataset, batch_size=4, transport=transport, **options) as stream:
            batches = [batch for _ in range(2) for batch in stream]  # All are held, and none may be written again.
            results.append([list(each.items()) for each in frozen(batches)])
            assert stream.stats()["transport"] == used
            assert all(array.flags.writeable and array.flags.aligned for array in batches[0].values())
    return results[0] == results[1]


@pytest.mark.parametrize("dtype", ["float32", slow("float16")])
@pytest.mark.parametrize("layout", ["HWC", "CHW"])
@pytest.mark.parametrize("normalize", SCALINGS, ids=str)
def test_every_normalization(daemon, normalize, layout, dtype):
    options = {"normalize": normalize, "layout": layout, "dtype": dtype}
    assert same(daemon, "noise", color="bgr", **options)
    for pad in ("first", "zeros"):
        assert same(daemon, "log", stack=3, transitions=True, pad=pad, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"color": "gray", "normalize": "tf"},
        {"transform": "grey", "normalize": "tf", "layout": "CHW"},
        {"transform": "upside_down", "normalize": "imagenet"},
        {"images": {"mask": feedline.Mask("image"), "a": "image", "b": "image"}, "augment": [feedline.RandomAffine(9)]},
    ],
    ids=range(4),
)
def test_only_pictures_are_normalized(daemon, options):
    assert same(daemon, "log" if "color" in options else "noise", **options)


@pytest.mark.parametrize("transport", ["auto", "frames"])
def test_a_normalization_that_does_not_fit_is_an_error_on_either_side(daemon, transport):
    with (
        daemon.connect("noise", batch_size=4, transform="grey", normalize="imagenet", transport=transport) as stream,
        pytest.raises(feedline.OptionError, match="three channels, and the transform returned 1"),
    ):
        stream.peek()


def test_a_slice_keeps_its_buffer_and_a_dropped_one_is_reused(daemon):
    with daemon.connect("noise", batch_size=2, transport="frames") as stream:
        kept = next(iter(stream))["image"][1, ::2]
        before = kept.copy()
        places = {batch["image"].ctypes.data for _ in range(10) for batch in stream}
    assert np.array_equal(kept, before) and len(places) <= 3
