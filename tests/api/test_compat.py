import cv2
import numpy as np
import pytest

import feedline
from feedline.compat import DataLoader, preprocess_image
from tests.pictures import area, distance
from tests.processes import running


def expected(pets, indexes):
    return np.stack([area(cv2.imread(str(pets.paths[i])), 80, 160) for i in indexes]) / 255


def names(pets):
    return np.array([str(path.relative_to(pets.folder)) for path in pets.paths])


def test_the_callers_batches_come_in_order_as_bgr_again_and_again(pets):
    batches = [np.array([7, 3, 3]), [49], np.array([0, -1])]
    loader = DataLoader(batches, names(pets), 2, f"{pets.folder}/")
    assert len(loader) == 3 and iter(loader) is loader
    for _ in range(3):
        for batch, indexes in zip(list(loader), batches, strict=True):
            assert batch.dtype == np.float32 and distance(batch, expected(pets, indexes)) < 1.001 / 255
    loader.close()


def test_training_reshuffles_the_batches_and_numbers_them(pets):
    batches = DataLoader.create_minibatch_list(50, 4)
    without_extension = [name.removesuffix(".jpg") for name in names(pets)]
    loader = DataLoader(batches, without_extension, folder=pets.folder, is_training=True)
    epochs = [list(loader) for _ in range(3)]
    loader.close()
    assert len({tuple(number for number, _ in epoch) for epoch in epochs}) > 1
    for epoch in epochs:
        assert sorted(number for number, _ in epoch) == list(range(13))
        assert all(distance(batch, expected(pets, batches[number])) < 1.001 / 255 for number, batch in epoch)


def test_a_finite_loader_ends_its_processes_after_one_epoch(pets):
    before = running("feedline._daemon")
    loader = DataLoader([[0], [1]], names(pets), folder=pets.folder, infinite_loop=False)
    assert (len(list(loader)), list(loader)) == (2, [])
    assert set(running("feedline._daemon")) <= set(before)


def test_a_missing_image_is_named(pets):
    with pytest.raises(feedline.DataError, match=r"nowhere\.jpg does not exist"):
        next(DataLoader([[0]], ["nowhere.jpg"], folder=pets.folder))


@pytest.mark.parametrize(("batches", "words"), [([], "empty"), ([[0], []], "Batch 1"), ([[50]], "beyond the 50")])
def test_bad_batches(pets, batches, words):
    with pytest.raises(feedline.OptionError, match=words):
        DataLoader(batches, names(pets), folder=pets.folder)


@pytest.mark.parametrize(("count", "sizes"), [(0, []), (8, [4, 4]), (9, [4, 4, 1])])
def test_minibatches_are_consecutive_and_never_empty(count, sizes):
    batches = DataLoader.create_minibatch_list(count, 4)
    assert list(map(len, batches)) == sizes
    assert [i for batch in batches for i in batch] == list(range(count))


def test_preprocess_image(pets):
    bgr, [wanted] = cv2.imread(str(pets.paths[0])), expected(pets, [0])
    assert distance(preprocess_image(bgr), wanted) < 1.001 / 255
    assert np.array_equal(preprocess_image(bgr, convert_to_rgb=True), preprocess_image(bgr)[..., ::-1])
