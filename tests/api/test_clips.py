"""`Clip`, against plain sequential decoding."""

import warnings

import numpy as np
import pytest

import feedline
from feedline import Clip
from tests import pictures, videos
from tests.pictures import frozen
from tests.robots.decoding_log import DecodingLog

pytest.importorskip("av")
pytestmark = pytest.mark.extras

LENGTHS = (31, 20, 12, 45)


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    return [
        str(videos.write(folder / f"class{at // 2}/{at}.mp4", videos.moving(length, seed=at), b_frames=2))
        for at, length in enumerate(LENGTHS)
    ]


@pytest.fixture(scope="module")
def numbers_of(paths):
    """Returns the numbers of the frames that a key of a batch shows."""
    known = [{frame.tobytes(): at for at, frame in enumerate(videos.decoded(path))} for path in paths]
    return lambda batch, key="video": [
        [known[row][frame.tobytes()] for frame in clip] for row, clip in zip(batch["index"], batch[key], strict=True)
    ]


def batches(source, epochs=1, **options):
    plain = {"batch_size": 4, "shuffle": False, "normalize": None, "workers": 0}
    with feedline.load(source, **plain | options) as stream:
        return [{key: np.array(values) for key, values in batch.items()} for _ in range(epochs) for batch in stream]


def test_center_and_spread(paths, numbers_of):
    fields = {"center": Clip("video", 3, 4, "center"), "spread": Clip("video", 4, start="spread")}
    [batch] = batches(paths, fields=fields)
    assert set(batch) == {"center", "spread", "index"}
    assert numbers_of(batch, "center") == [[11, 15, 19], [5, 9, 13], [1, 5, 9], [18, 22, 26]]
    assert numbers_of(batch, "spread") == [[0, 10, 20, 30], [0, 6, 12, 19], [0, 3, 7, 11], [0, 14, 29, 44]]


def test_a_random_start_takes_every_place_and_two_clips_of_a_video_are_independent(paths, numbers_of):
    drawn = batches(paths, 60, subset=[2], fields=dict.fromkeys("ab", Clip("video", 3, stride=4)))
    first, second = ([numbers_of(batch, key)[0] for batch in drawn] for key in "ab")
    assert set(map(tuple, first)) == {(start, start + 4, start + 8) for start in range(4)}
    assert first != second


def test_a_short_video_repeats_its_last_frame_with_a_warning(paths, numbers_of):
    with pytest.warns(feedline.FeedlineWarning, match=r"2\.mp4 has only 12 frames, and a clip spans 16"):
        [batch] = batches(paths)
    assert batch["video"].shape == (4, 16, 64, 96, 3)
    assert numbers_of(batch)[2] == [*range(12), 11, 11, 11, 11]


def test_one_crop_and_flip_serve_a_whole_clip_as_they_would_an_image(paths, tmp_path):
    options = {
        "size": 20,
        "layout": "CHW",
        "normalize": "imagenet",
        "augment": [feedline.RandomResizedCrop(), feedline.HorizontalFlip()],
    }
    [batch] = batches(paths, fields=[Clip("video", 2, start="spread")], **options)
    for step, frame in enumerate((0, -1)):
        [stills] = batches(np.stack([videos.decoded(path)[frame] for path in paths]), **options)
        assert np.array_equal(batch["video"][:, step], stills["image"])


def test_a_transform_gets_each_step_and_a_still_image_with_the_first(paths, tmp_path):
    def inverted(sample, rng):
        return sample | {"keys": len(sample)} | {key: 255 - sample[key] for key in ("fast", "slow") if key in sample}

    source = {"video": paths, "poster": list(map(str, pictures.write_set(tmp_path, 4)))}
    options = {"fields": {"fast": Clip("video", 4), "slow": Clip("video", 2, 8), "poster": "poster"}, "size": 16}
    options["types"] = {"video": "video", "poster": "image"}
    [plain], [changed] = (batches(source, transform=transform, **options) for transform in (None, inverted))
    assert plain["poster"].shape == (4, 16, 16, 3) and np.array_equal(changed["poster"], plain["poster"])
    assert all(np.array_equal(changed[key], 255 - plain[key]) for key in ("fast", "slow"))
    assert changed["keys"].tolist() == [4] * 4


@pytest.mark.parametrize("is_on_disk", [False, True])
def test_the_cache_changes_no_byte_and_each_group_is_decoded_once(paths, in_children, tmp_path, is_on_disk):
    log, options = DecodingLog(in_children, tmp_path), {"fields": [Clip("video", 4, 3)], "size": 24, "batch_size": 2}
    pool = {"workers": 2, "threads": 2, "cache_dir": is_on_disk and tmp_path / "kept"}
    assert frozen(batches(paths, 8, **options, **pool)) == frozen(batches(paths, 8, **options))
    assert set(log.take()[0].values()) == {1}


def test_a_fixed_clip_caches_only_its_own_frames(paths, in_children, tmp_path):
    log = DecodingLog(in_children, tmp_path)
    batches(paths, 3, fields=[Clip("video", 2, start="center")], workers=1)
    assert log.take()[1] == 2 * len(paths)


def test_preprocess_gives_a_live_frame_the_bytes_of_a_clips(paths):
    def darker(sample, rng):
        return {"pixels": sample["pixels"] // 2}

    options = {"fields": {"pixels": Clip("video", 2, start="spread")}, "size": 20, "transform": darker}
    [batch] = batches(paths, **options)
    live = feedline.preprocess(videos.decoded(paths[1])[-1], normalize=None, **options)
    assert np.array_equal(live, batch["pixels"][1, 1])


def test_rows_that_seem_to_be_segments_of_a_video_are_warned_of(paths):
    fields = [Clip("video", 2)]
    with pytest.warns(feedline.FeedlineWarning, match="'time_start' suggests that they are segments"):
        batches({"video": paths[:2] * 2, "time_start": [0, 0, 1, 1]}, fields=fields)
    with warnings.catch_warnings(action="error", category=feedline.FeedlineWarning):
        batches({"video": paths, "time_start": [0, 0, 1, 1]}, fields=fields)


def test_a_missing_video_is_a_bad_sample(paths, tmp_path):
    with pytest.raises(feedline.DataError, match=r"gone\.mp4 does not exist"):
        batches([*paths[:3], str(tmp_path / "gone.mp4")], fields=[Clip("video", 2)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fields": [feedline.Image("video")]}, r"as Clip\('video', 8\)"),
        ({"images": ["video"]}, r"as Clip\('video', 8\)"),
        ({"stack": 2}, "Leave stack out"),
        ({"windows": {"video": [0, 1]}}, "a Clip has its own frames"),
        ({"shuffle": True, "shuffle_window": 100}, "shuffle_window is for cameras"),
    ],
)
def test_refusals(paths, options, message):
    with pytest.raises(feedline.OptionError, match=message):
        batches(paths, **options)


@pytest.mark.parametrize("arguments", [(0,), (2.5,), (4, 0), (4, 1, "first"), (4, 2, "spread")])
def test_bad_arguments(arguments):
    with pytest.raises(feedline.OptionError, match="Clip's"):
        Clip("video", *arguments)


def test_cutmix_takes_one_rectangle_from_every_frame_of_the_clip_before(paths):
    options = {"fields": {"video": Clip("video", 3), "label": "label"}}
    source = {"video": paths, "label": np.arange(4)}
    (plain,), (mixed,) = batches(source, **options), batches(source, augment=[feedline.CutMix(9)], **options)
    inside = (plain["video"] != mixed["video"]).any((0, 1, 4))[:, :, None]
    assert np.array_equal(mixed["video"], np.where(inside, np.roll(plain["video"], 1, 0), plain["video"]))
    assert 0 < mixed["label"][1, 0] == pytest.approx(inside.mean())
