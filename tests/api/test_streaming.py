"""The main job, against OpenCV and NumPy."""

import os
import pickle
import threading

import numpy as np
import pytest

import feedline
from tests import pictures
from tests.pictures import MEAN, STD, area, distance, frozen, opencv_rgb, rows


def test_a_folder_streams_as_opencv_and_numpy_say_it_should(pets):
    with feedline.load(
        pets.folder, batch_size=16, size=(10, 15), normalize="imagenet", layout="CHW", cache=0
    ) as stream:
        assert (len(stream), stream.classes, stream.spec.size) == (4, ["cat", "dog"], (10, 15))
        epochs = [list(stream) for _ in range(2)]
        assert stream.stats()["samples"] == 100
    assert rows(epochs[0]) != rows(epochs[1])
    for batches in epochs:
        assert sorted(rows(batches)) == list(range(50))
        assert [len(batch["image"]) for batch in batches] == [16, 16, 16, 2]
        for batch in batches:
            assert {key: value.dtype for key, value in batch.items()} == {"image": "f4", "index": "i8", "label": "i8"}
            for image, row, label in zip(batch["image"], batch["index"], batch["label"], strict=True):
                assert pets.paths[row].parent.name == ["cat", "dog"][label]
                levels = (image.transpose(1, 2, 0) * STD + MEAN) * 255
                assert distance(levels, area(opencv_rgb(pets.paths[row]), 10, 15)) < 1.001


def test_the_defaults_keep_the_stored_size_and_divide_by_255(served, pets):
    with served.connect(batch_size=1000, shuffle=False) as stream:
        [batch] = stream
    assert np.array_equal(batch["image"], np.stack([opencv_rgb(path) for path in pets.paths]) / np.float32(255))


def test_no_worker_count_thread_count_or_transport_changes_a_byte(served, pets):
    options = {"batch_size": 7, "size": (200, 300), "seed": 3}  # Large enough to take several frames.
    with served.connect(**options) as stream:
        expected = frozen(stream)
    for pool in ({"workers": 0}, {"workers": 3, "threads": 4, "transport": "frames", "prefetch": 1}):
        with feedline.load(pets.folder, **options, **pool) as stream:
            assert frozen(stream) == expected
    with served.connect(**options, transport="frames") as stream:
        assert frozen(stream) == expected
        assert stream.stats()["transport"] == "frames"


def test_seed_and_drop_last(served):
    with served.connect(batch_size=8, seed=1, drop_last=True) as one, served.connect(batch_size=8) as zero:
        dropped = rows(one)
        assert len(one) == 6 and len(set(dropped)) == 48
        assert dropped != rows(zero)[:48]


@pytest.mark.parametrize(
    "options",
    [
        {"roi": (3, 2, 20, 11)},
        {"roi": (3, 2, 20, 11), "size": (30, 9), "interpolation": "linear", "color": "bgr", "normalize": "tf"},
        {"size": (1, 1), "color": "gray", "normalize": None},
        {"color": "mean", "normalize": "max", "dtype": "float16", "layout": "CHW"},
    ],
)
def test_preprocess_gives_the_bytes_that_the_stream_does(served, pets, options):
    with served.connect(batch_size=50, shuffle=False, **options) as stream:
        [batch] = stream
    spec = feedline.Spec.from_json(stream.spec.to_json())
    for path, image in zip(pets.paths, batch["image"], strict=True):
        frame = opencv_rgb(path)
        results = [
            {"image": each} for each in (feedline.preprocess(frame, spec), feedline.preprocess(frame, **options))
        ]
        assert frozen(results) == frozen([{"image": image}]) * 2


def test_a_glob_and_a_relative_list_survive_a_change_of_folder(pets, monkeypatch, tmp_path):
    monkeypatch.chdir(pets.folder)
    for source in ("dog/*.jpg", [f"dog/{path.name}" for path in pets.paths[25:]]):
        with feedline.load(source, batch_size=25, shuffle=False, normalize=None, workers=0) as stream:
            os.chdir(tmp_path)
            [batch] = stream
        os.chdir(pets.folder)
        assert set(batch) == {"image", "index"}
        assert np.array_equal(batch["image"], [opencv_rgb(path) for path in pets.paths[25:]])


def test_mixed_sizes_need_a_size_or_batches_of_one(serve, tmp_path):
    shapes = [(8, 8), (30, 20), (9, 12), (50, 60)]
    paths = [pictures.write(tmp_path / f"{i}.png", pictures.picture(i, *shape)) for i, shape in enumerate(shapes)]
    daemon = serve(tmp_path, "--workers", 1, "--threads", 3)
    words = r"0\.png is 8×8 and .*1\.png is 30×20.*size=\(height, width\)"
    with daemon.connect(batch_size=4, shuffle=False) as stream, pytest.raises(feedline.OptionError, match=words):
        list(stream)
    with daemon.connect(batch_size=1, normalize=None) as stream:
        for _ in range(3):
            assert all(np.array_equal(batch["image"][0], opencv_rgb(paths[batch["index"][0]])) for batch in stream)
    words = r"0\.png: roi=.* outside an image 8 wide and 8 high"
    with (
        daemon.connect(batch_size=4, shuffle=False, roi=(0, 0, 9, 9), on_error="skip") as stream,
        pytest.raises(feedline.OptionError, match=words),
    ):
        list(stream)


@pytest.mark.slow
def test_real_photos_stream_within_one_level_of_opencv(real_data):
    paths = sorted((real_data / "photos").iterdir())
    with feedline.load(real_data / "photos", batch_size=64, size=(224, 224), normalize=None) as stream:
        distances = [
            distance(image, area(opencv_rgb(paths[row]), 224, 224))
            for batch in stream
            for row, image in zip(batch["index"], batch["image"], strict=True)
        ]
    assert len(distances) == 250 and max(distances) <= 1


def test_a_closed_stream_says_so_and_closing_twice_is_fine(served):
    stream = served.connect(batch_size=8)
    batches = iter(stream)
    next(batches)
    stream.close()
    stream.close()
    for use in (lambda: next(batches), stream.peek, lambda: list(stream)):
        with pytest.raises(feedline.FeedlineError, match="closed"):
            use()
    assert stream.state_dict()["epoch"] == 1


def test_a_stream_cannot_be_pickled(served):
    with served.connect(batch_size=8) as stream, pytest.raises(feedline.FeedlineError, match="state_dict"):
        pickle.dumps(stream)


def test_a_stream_outlives_the_thread_that_opened_it(pets):
    opened = []
    thread = threading.Thread(target=lambda: opened.append(feedline.load(pets.folder, batch_size=8, workers=1)))
    thread.start()
    thread.join()
    with opened[0] as stream:
        assert len(rows(stream)) == 50


def test_threads_can_share_one_pass(served):
    with served.connect(batch_size=1) as stream:
        for _ in range(5):
            batches, seen = iter(stream), []
            threads = [threading.Thread(target=lambda b=batches, s=seen: s.extend(rows(b))) for _ in range(4)]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
            assert sorted(seen) == list(range(50))
