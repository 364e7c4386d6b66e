import numpy as np
import pytest

import feedline
from tests.pictures import MEAN, STD, distance, noise

LEVELS = np.arange(256, dtype=np.uint8).reshape(2, 8, 16, 1).repeat(3, -1)


@pytest.mark.parametrize(
    ("mode", "formula"),
    [
        ("rl", lambda x: x / 255),
        ("tf", lambda x: (x / 255 - 0.5) * 2),
        ("imagenet", lambda x: (x / 255 - MEAN) / STD),
        ("image_net", lambda x: (x / 255 - MEAN) / STD),
        ((0.25, 0.5), lambda x: (x / 255 - 0.25) / 0.5),
    ],
)
def test_normalizing_follows_the_formula_and_all_256_levels_come_back(mode, formula):
    levels = LEVELS.astype(np.float32)
    normalized = feedline.preprocess_input(levels, mode)
    kept = normalized.copy()
    assert normalized.dtype == np.float32 and distance(normalized, formula(LEVELS.astype(float))) < 1e-6
    assert np.array_equal(normalized[0], feedline.preprocess(LEVELS[0], normalize=mode))
    for values in (normalized, normalized.astype(np.float16)):
        assert np.array_equal(feedline.denormalize(values, mode), LEVELS)
    planar = feedline.preprocess_input(LEVELS.transpose(0, 3, 1, 2), mode, layout="CHW")
    assert np.array_equal(planar, normalized.transpose(0, 3, 1, 2))
    assert np.array_equal(feedline.denormalize(planar, mode, layout="CHW"), LEVELS.transpose(0, 3, 1, 2))
    assert np.array_equal(levels, LEVELS) and np.array_equal(normalized, kept)


def test_max_is_taken_frame_by_frame():
    frames = np.stack([LEVELS[0], LEVELS[1], 0 * LEVELS[0]])
    expected = np.stack([LEVELS[0] / 127, LEVELS[1] / 255, 0.0 * LEVELS[0]])
    assert distance(feedline.preprocess_input(frames, "max"), expected) < 1e-7


def test_denormalize_clips():
    result = feedline.denormalize([-3.0, 0.5, 9.0, np.nan], "rl")
    assert (result.dtype, result.tolist()) == (np.uint8, [0, 128, 255, 0])


def test_preprocess_takes_any_view_grey_and_alpha_and_keywords_over_a_spec():
    frame = noise(0, 20, 30)
    frame.flags.writeable = False
    spec = feedline.Spec(batch_size=9, size=(5, 6), normalize="tf")
    mirrored = feedline.preprocess(frame[::-1, :, ::-1], spec, size=None)
    assert np.array_equal(mirrored, feedline.preprocess_input(frame, "tf")[::-1, :, ::-1])
    assert np.array_equal(feedline.preprocess(frame[..., 0], spec), feedline.preprocess(frame[..., [0, 0, 0]], spec))
    assert np.array_equal(feedline.preprocess(frame[..., [0, 1, 2, 0]], spec), feedline.preprocess(frame, spec))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: feedline.preprocess(LEVELS[0] / 255), "uint8 array"),
        (lambda: feedline.preprocess(LEVELS), "one frame at a time"),
        (lambda: feedline.preprocess(LEVELS[0, :0]), "uint8 array"),
        (lambda: feedline.preprocess(LEVELS[0], "spec.json"), "from_json"),
        (lambda: feedline.preprocess(LEVELS[0], sise=(2, 2)), "Did you mean size"),
        (lambda: feedline.preprocess(LEVELS[0], roi=(10, 0, 7, 1)), "reaches outside"),
        (lambda: feedline.preprocess_input(LEVELS, "caffe"), '"rl", "tf"'),
        (lambda: feedline.preprocess_input(LEVELS, None), '"rl", "tf"'),
        (lambda: feedline.preprocess_input(["a"], "rl"), "numbers"),
        (lambda: feedline.preprocess_input(np.zeros((3, 8, 8)), "imagenet"), 'layout="CHW"'),
        (lambda: feedline.denormalize(LEVELS, "max"), "cannot be undone"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises(feedline.OptionError, match=words):
        call()
