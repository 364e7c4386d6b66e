"""`buckets`: which batch a sample comes in, and that its pixels are those of `size`."""

import collections
import itertools
import json
import math
import types

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline
from feedline.cli import flags
from feedline.client.bucket_plan import BucketPlan
from feedline.core.buckets import nearest
from tests import pictures
from tests.pictures import frozen, rows
from tests.processes import cli

pytestmark = pytest.mark.filterwarnings("error::feedline.FeedlineWarning")
BUCKETS = [(16, 16), (8, 24), (24, 12)]
SHAPES = [(30, 32)] * 17 + [(20, 50)] * 10 + [(44, 24)] * 7


def nearest_by_definition(buckets, height, width):
    def distance(bucket):
        by_ratio = round(abs(math.log(bucket[0] / bucket[1] * width / height)), 9)
        return by_ratio, bucket[0] / bucket[1], round(abs(math.log(math.prod(bucket) / height / width)), 9), bucket

    return min(buckets, key=distance)


def write(folder, shapes):
    return [pictures.write(folder / f"{row:03}.jpg", pictures.picture(row, *shape)) for row, shape in enumerate(shapes)]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    folder, shapes = tmp_path_factory.mktemp("mixed"), np.random.default_rng(0).permutation(SHAPES).tolist()
    sizes = [nearest_by_definition(BUCKETS, *shape) for shape in shapes]
    return types.SimpleNamespace(folder=folder, paths=write(folder, shapes), sizes=sizes)


def load(source, **options):
    usual = {"batch_size": 4, "buckets": BUCKETS, "workers": 0, "normalize": None, "rank": 0}
    return feedline.load(source, **usual | options)


def size_of(batch):
    return batch["image"].shape[1:3]


def steps_of(source, world_size, state=None, **options):
    """Every rank's batch at each step of a pass."""
    ranks = []
    for rank in range(world_size):
        with load(source, rank=rank, world_size=world_size, **options) as stream:
            if state:
                stream.load_state_dict(state)
            ranks.append(list(stream))
            assert state or len(ranks[-1]) == len(stream)
    steps = list(zip(*ranks, strict=True))
    assert all(len(set(map(size_of, step))) == 1 for step in steps)
    return [batch for step in steps for batch in step]


def test_the_nearest_bucket_is_by_the_logarithm_of_the_ratio_and_then_of_the_area():
    buckets = [(64, 64), (16, 16), (16, 64), (30, 20), (90, 60), (70, 10), (31, 33)]
    sizes = [*np.random.default_rng(0).integers(1, 120, (2000, 2)).tolist(), [32, 32]]
    expected = [nearest_by_definition(buckets, *size) for size in sizes]
    assert [buckets[at] for at in nearest(buckets, np.array(sizes))] == expected
    assert set(expected) == set(buckets)


@settings(max_examples=60)
@given(st.lists(st.integers(0, 40), min_size=3, max_size=3), st.integers(2, 5), st.integers(1, 4), st.integers(0, 9))
def test_steps_tile_the_positions_and_stay_within_one_bucket(counts, batch_size, world_size, seed):
    counts = [count and max(count, world_size) for count in (counts[0] + 1, *counts[1:])]
    options = {"batch_size": batch_size, "world_size": world_size, "buckets": BUCKETS, "seed": seed}
    plans = [BucketPlan(counts, feedline.Spec(rank=rank, **options)) for rank in range(world_size)]
    plans[0].check()
    *steps, following = itertools.islice(zip(*(plan.ranges(0, 0) for plan in plans), strict=True), plans[0].steps() + 1)
    assert following[0].epoch == 1 and all(0 < part.stop - part.start <= batch_size for step in steps for part in step)
    taken = [[at for part in step for at in range(part.start, part.stop)] for step in steps]
    assert sorted(itertools.chain(*taken)) == list(range(sum(counts)))
    assert all(len(set(np.repeat(range(3), counts)[step])) == 1 for step in taken)


def test_each_sample_comes_once_in_its_bucket_with_the_pixels_of_that_size(mixed):
    with load(mixed.folder) as stream:
        epochs = [list(stream) for _ in range(3)]
        assert len(stream) == 5 + 3 + 2 and "16×16, 8×24 and 24×12" in stream.explain()
    for batches in epochs:
        assert sorted(rows(batches)) == list(range(34))
        for batch in batches:
            for row, image in zip(batch["index"], batch["image"], strict=True):
                expected = pictures.area(pictures.opencv_rgb(mixed.paths[row]), *mixed.sizes[row])
                assert pictures.distance(image, expected) <= 1
    assert len({tuple(map(size_of, batches)) for batches in epochs}) == 3
    assert len({frozenset(frozenset(rows([batch])) for batch in batches) for batches in epochs}) == 3


@pytest.mark.parametrize(
    "options",
    [
        {"fit": "crop", "interpolation": "bicubic"},
        {"augment": [feedline.RandomResizedCrop(), feedline.HorizontalFlip(), feedline.RandomAffine(10)]},
        {"fields": {"image": "image", "small": feedline.Image("image", size=5)}},
        {"transform": lambda sample, rng: {"image": sample["image"] // rng.integers(1, 5, dtype=np.uint8)}},
    ],
)
def test_other_options_act_as_with_that_size(mixed, options):
    with load(mixed.folder, **options) as stream:
        first = stream.peek()
        samples = [stream.sample(row) for row in range(34)]
        batches = list(stream)
    assert frozen([first]) == frozen(batches[:1])
    for size in BUCKETS:
        with load(mixed.folder, buckets=None, size=size, **options) as sized:
            for batch in (batch for batch in batches if size_of(batch) == size):
                for at, row in enumerate(rows([batch])):
                    own = {key: values[at] for key, values in batch.items()}
                    assert frozen([own]) == frozen([sized.sample(row)]) == frozen([samples[row]])


def test_masks_follow_their_images_bucket(mixed, tmp_path):
    masks = [tmp_path / f"{row}.png" for row in range(34)]
    for mask, path in zip(masks, mixed.paths, strict=True):
        cv2.imwrite(str(mask), pictures.opencv_rgb(path)[:, :, 0] // 64)
    source = {"image": list(map(str, mixed.paths)), "seg": list(map(str, masks))}
    options = {"types": {"seg": "mask"}, "fit": "crop", "augment": [feedline.HorizontalFlip()]}
    with load(source, **options) as stream:
        for batch in stream:
            with load(source, buckets=None, size=size_of(batch), **options) as sized:
                assert np.array_equal(batch["seg"], [sized.sample(row)["seg"] for row in rows([batch])])


@pytest.mark.parametrize("augment", [[], [feedline.Mosaic(0.7), feedline.HorizontalFlip()]])
def test_boxes_follow_a_letterbox_and_a_mosaic_also_from_the_cache(mixed, augment):
    table = feedline.index(mixed.folder)
    table["bbox"] = [np.array([[2, 2, 18, 10 + row % 9]]) for row in range(34)]
    options = {"fields": {"image": "image", "boxes": feedline.Boxes("bbox")}, "fit": "pad", "augment": augment}
    with load(table, workers=1, prefetch=1, **options) as stream, load(table, **options) as local:
        for _ in range(2):
            for batch, expected in zip(batches := list(stream), local, strict=True):
                assert np.array_equal(batch["image"], expected["image"])
                assert all(map(np.array_equal, batch["boxes"], expected["boxes"]))
        assert stream.stats()["cache_hits"] >= 34
    for batch in batches if not augment else ():
        for row, [box] in zip(batch["index"], batch["boxes"], strict=True):
            shape, size = np.array(pictures.opencv_rgb(mixed.paths[row]).shape[1::-1]), np.array(size_of(batch)[::-1])
            scale = (size / shape).min()
            corners = np.reshape([2, 2, 18, 10 + row % 9], (2, 2)) * scale + (size - shape * scale) / 2
            assert pictures.distance(box, corners.ravel()) <= 1


def test_preprocess_picks_the_frames_bucket(mixed):
    with load(mixed.folder, fit="crop") as stream:
        for row in map(mixed.sizes.index, BUCKETS):
            frame = pictures.opencv_rgb(mixed.paths[row])
            assert np.array_equal(feedline.preprocess(frame, stream.spec), stream.sample(row)["image"])
    assert feedline.preprocess(frame, buckets=BUCKETS, roi=(0, 0, 21, 7)).shape == (8, 24, 3)
    with load(mixed.folder, roi=(0, 0, 21, 7)) as stream:
        assert set(map(size_of, stream)) == {(8, 24)}


def test_without_shuffling_the_buckets_come_in_turn(mixed):
    subset = list(range(30, 0, -1))
    batches = steps_of(mixed.folder, 2, shuffle=False, subset=subset, batch_size=2)
    assert rows(batches) == sorted(subset, key=lambda row: BUCKETS.index(mixed.sizes[row]))


def test_remainders_on_three_ranks(mixed):
    assert sorted(rows(steps_of(mixed.folder, 3, batch_size=2))) == list(range(34))
    dropped = steps_of(mixed.folder, 3, batch_size=2, drop_last=True)
    assert collections.Counter(mixed.sizes[row] for row in set(rows(dropped))) == {
        (16, 16): 12,
        (8, 24): 6,
        (24, 12): 6,
    }
    padded = steps_of(mixed.folder, 3, batch_size=2, pad_last=True)
    assert sorted(row for batch in padded for row in batch["index"][batch["valid"]]) == list(range(34))
    assert all([mixed.sizes[row] for row in batch["index"]] == [size_of(batch)] * 2 for batch in padded)
    with pytest.raises(feedline.OptionError, match=r"In the bucket 16×16, 17 samples .* pad_last"):
        load(mixed.folder, batch_size=1, world_size=3)


def test_a_bucket_with_fewer_samples_than_ranks_is_never_dropped_silently(tmp_path):
    write(tmp_path, [(30, 30)] * 6 + [(10, 30)] * 7 + [(40, 20)] * 2)
    with pytest.warns(feedline.FeedlineWarning, match="fewer samples than the 3 ranks.*24×12"):
        batches = steps_of(tmp_path, 3)
    assert sorted(rows(batch for batch in batches if size_of(batch) == (16, 16))) == [*range(6), 13, 14]
    assert sorted(rows(batches)) == list(range(15))
    with pytest.warns(feedline.FeedlineWarning, match="2 samples never come.*24×12"):
        load(tmp_path, batch_size=2, world_size=3, drop_last=True).close()
    with load(tmp_path, world_size=3, pad_last=True) as stream:
        assert set(map(size_of, stream)) == set(BUCKETS) and stream.sample(14)["image"].shape == (24, 12, 3)


def test_weights_hold_across_buckets(mixed):
    table = feedline.index(mixed.folder)
    table["weight"] = weights = np.array([(row % 3) * (4 if mixed.sizes[row] == (8, 24) else 1) for row in range(34)])
    with load(table, weights="weight", batch_size=16, fields=["image"]) as stream:
        epochs = [list(stream) for _ in range(60)]
    assert {len(rows(batches)) for batches in epochs} == {34}
    assert all({mixed.sizes[row] for row in batch["index"]} == {size_of(batch)} for batch in epochs[0])
    counts, expected = np.bincount(rows(itertools.chain(*epochs)), minlength=34), weights * 34 * 60 / weights.sum()
    assert (np.abs(counts - expected) <= 4 * np.sqrt(expected)).all()


def test_resuming_is_exact_also_with_other_ranks_and_batch_sizes(mixed):
    with load(mixed.folder, batch_size=3) as stream:
        stream.set_epoch(2)
        batches, states = zip(*((batch, json.dumps(stream.state_dict())) for batch in stream), strict=True)
    for step, state in enumerate(map(json.loads, states), 1):
        assert frozen(steps_of(mixed.folder, 1, state, batch_size=3)) == frozen(batches[step:])
    state = json.loads(states[1])
    assert state["samples"] == 6
    assert sorted(rows(steps_of(mixed.folder, 2, state, batch_size=5, pad_last=False))) == sorted(rows(batches[2:]))
    for options, edit, words in (
        ({"buckets": BUCKETS[:2]}, {}, "other buckets"),
        ({"buckets": None, "size": 8}, {}, "other buckets"),
        ({}, {"samples": 7}, "do not add up"),
        ({"world_size": 2}, {"samples": 6, "buckets": [0, 0, 6]}, "In the bucket 24×12, 1 samples"),
    ):
        with load(mixed.folder, **options) as stream, pytest.raises(feedline.OptionError, match=words):
            stream.load_state_dict(state | edit)


def test_the_order_that_saved_states_rely_on_never_changes(mixed):
    with load(mixed.folder, seed=7) as stream:
        stream.load_state_dict(stream.state_dict() | {"epoch": 3, "samples": 8, "buckets": [4, 0, 4]})
        assert [batch["index"][0] for batch in stream] == [16, 30, 13, 2, 23, 14, 12, 9]


@pytest.mark.parametrize("on_error", ["skip", "replace"])
def test_bad_files_keep_their_batchs_size_and_do_not_spoil_the_cache(tmp_path, on_error):
    paths = write(tmp_path, [(30, 30)] * 6 + [(10, 30)] * 5 + [(40, 20)])
    table = feedline.index(tmp_path)
    paths[0].unlink()
    paths[1].write_bytes(b"no image")
    for path in paths[10:]:  # Their headers are whole, and the last is alone in its bucket.
        path.write_bytes(path.read_bytes()[:-30])
    epochs = {}
    for workers in (0, 1):
        with load(table, on_error=on_error, workers=workers) as stream, pytest.warns(feedline.FeedlineWarning):
            epochs[workers] = [batch for _ in range(3) for batch in stream]
            assert stream.stats()["bad_samples"] == 4
    assert frozen(epochs[0]) == frozen(epochs[1]) and set(rows(epochs[0])) == set(range(2, 10))
    for size, own in ((16, 16), range(2, 6)), ((8, 24), range(6, 10)):
        assert set(rows(batch for batch in epochs[0] if size_of(batch) == size)) == set(own)
    assert sum(size_of(batch) == (24, 12) for batch in epochs[0]) == 3
    with load(table) as stream, pytest.raises(feedline.DataError, match="on_error"):
        list(stream)


def test_a_daemon_gives_the_same_bytes_and_caches_each_image_once(mixed, serve):
    daemon, options = serve(mixed.folder, "--workers", 1), {"batch_size": 4, "fit": "crop", "normalize": "imagenet"}
    for buckets, transport in (BUCKETS, "auto"), (BUCKETS, "frames"), ([(16, 16), (8, 24)], "auto"):
        with load(mixed.folder, buckets=buckets, **options) as local:
            expected = frozen([*local, *local])
        with daemon.connect(buckets=buckets, transport=transport, prefetch=1, **options) as stream:
            assert frozen([*stream, *stream]) == expected
            assert stream.stats()["cache_hits"] == (68 if transport == "frames" else 34)


def test_the_commands_take_buckets_and_fill_the_cache_for_a_run(mixed, tmp_path):
    flag = "--buckets", "16x16,8x24,24x12"
    filled = cli("cache", "fill", mixed.folder, *flag, "--cache-dir", tmp_path / "cache", "--workers", 1)
    assert "Read 34 samples" in filled.stdout, filled.stderr
    with load(mixed.folder, workers=1, cache_dir=tmp_path / "cache") as stream, load(mixed.folder) as local:
        assert frozen(stream) == frozen(batches := list(local)) and stream.stats()["cache_hits"] == 34
    shown = cli("preview", mixed.folder, *flag, "--batch-size", 4, "-o", tmp_path / "preview.png")
    assert shown.stdout.splitlines()[:-1] == [f"{row:03}.jpg" for row in rows(batches[:1])], shown.stderr


@pytest.mark.parametrize("text", ["16x16, 8×24", "[(16, 16), (8, 24)]", "(16,16),(8,24)", "16 8x24 16x16"])
def test_the_flag_in_the_ways_that_people_write_it(text):
    spec = feedline.Spec(batch_size=1, **flags.given({"buckets": text}))
    assert feedline.Spec.from_json(spec.to_json()).buckets == ((16, 16), (8, 24))
    assert json.loads(spec.to_json())["version"] == 5


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"size": 8}, "only one of them"),
        ({"stack": 2}, "stack is for"),
        ({"fields": [feedline.Image("image", size=8)]}, "no image without a size"),
    ],
)
def test_what_does_not_apply_is_refused(mixed, options, words):
    with pytest.raises(feedline.OptionError, match=words):
        load(mixed.folder, **options)
