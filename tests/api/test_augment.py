"""Augmentations in streams: erasing, mixing, what follows the pixels, and that every route gives the same batches."""

import json
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

import feedline
from feedline import (
    CutMix,
    GaussianBlur,
    MixUp,
    RandAugment,
    RandomAffine,
    RandomCrop,
    RandomErasing,
    RandomGrayscale,
    Spec,
    TrivialAugmentWide,
    VerticalFlip,
)
from feedline.imaging.decoding import Decoder
from feedline.transforms.draws import drawn
from tests import pictures
from tests.pictures import frozen

EVERYTHING = [
    RandomCrop(padding=3, padding_mode="reflect"),
    VerticalFlip(),
    RandAugment(interpolation="bicubic", fill=(1, 2, 3)),
    TrivialAugmentWide(),
    RandomAffine(shear=(0, 5, -5, 5), fill=(9, 8, 7)),
    RandomGrayscale(0.3),
    GaussianBlur(5),
    RandomErasing(value="random"),
    MixUp(0.8),
    CutMix(),
]


def batches(source, *augment, **options):
    with feedline.load(source, **{"batch_size": 8, "workers": 0} | options, augment=augment) as stream:
        return list(stream)


def joined(source, *augment, key="image", **options):
    return np.concatenate([batch[key] for batch in batches(source, *augment, **options)])


@pytest.mark.parametrize("augment", [EVERYTHING, EVERYTHING[-3:]])
def test_workers_the_cache_and_a_socket_give_the_same_batches(served, pets, augment):
    options = {"batch_size": 8, "size": 20, "normalize": "imagenet", "augment": augment, "pad_last": True}
    with feedline.load(pets.folder, workers=0, **options) as stream:
        expected = [frozen(stream), frozen(stream)]
    assert expected[0] != expected[1]
    for transport in ("auto", "frames"):
        with served.connect(transport=transport, **options) as stream:
            assert [frozen(stream), frozen(stream)] == expected


def test_only_the_new_ops_and_arguments_need_a_newer_format():
    for op in [*EVERYTHING, RandomAffine(fill=(1, 2, 3)), RandomAffine(shear=(1, 2, 3, 4))]:
        spec = Spec(batch_size=1, size=8, augment=[op])
        assert Spec.from_json(spec.to_json()) == spec and json.loads(spec.to_json())["version"] == 5
    old = Spec(batch_size=1, augment=[feedline.ColorJitter(0.1), RandomAffine(fill=7)]).to_json()
    assert (
        Spec(batch_size=1, augment=[feedline.ColorJitter(0.1, None, hue=None), RandomAffine(fill=[7] * 3)]).to_json()
        == old
    )
    assert json.loads(old)["version"] == 1


@pytest.mark.parametrize(
    ("value", "options", "expected"),
    [(0, {}, 0), ((1, -2, 3), {"dtype": "float16"}, (1, -2, 3)), (200, {"normalize": None}, 200)],
)
def test_erasing_sets_one_rectangle_of_the_normalized_output(pets, value, options, expected):
    options = {"normalize": "imagenet"} | options
    plain = joined(pets.folder, feedline.HorizontalFlip(), **options)
    erased = joined(pets.folder, RandomErasing(value=value), feedline.HorizontalFlip(), **options)
    changed = (plain != erased).any(3)
    assert 15 < changed.any((1, 2)).sum() < 35 and (erased[changed] == expected).all()
    assert np.array_equal(changed, changed.any(1, keepdims=True) & changed.any(2, keepdims=True))
    planar = joined(pets.folder, RandomErasing(value=value), feedline.HorizontalFlip(), layout="CHW", **options)
    assert np.array_equal(planar.transpose(0, 2, 3, 1), erased)


def test_colours_are_given_as_rgb_also_for_bgr_batches(pets):
    ops = RandomAffine(30, fill=(255, 9, 0)), RandomErasing(1, value=(1, 0, -1))
    assert np.array_equal(joined(pets.folder, *ops, color="bgr")[..., ::-1], joined(pets.folder, *ops))


def test_erasing_with_noise_is_the_samples_own_and_differs_between_views(pets):
    op, options = RandomErasing(1, value="random"), {"fields": {"image": "image", "b": "image"}, "shuffle": False}
    plain, erased = joined(pets.folder, **options), joined(pets.folder, op, **options)
    values = erased[plain != erased]
    assert abs(values.mean()) < 0.03 and abs(values.std() - 1) < 0.03
    assert np.array_equal(joined(pets.folder, op, batch_size=3, **options), erased)
    assert (joined(pets.folder, op, key="b", **options) != erased).any((1, 2, 3)).all()


@pytest.fixture(scope="module")
def flat():
    """Each image is of one level, which is ten times its label. So a mixed image's mean follows from its label."""
    return {
        "image": np.tile(np.arange(0, 210, 10, np.uint8)[:, None, None, None], (1, 12, 16, 3)),
        "label": np.arange(21),
    }


@pytest.mark.parametrize("options", [{}, {"layout": "CHW", "dtype": "float16"}, {"normalize": None}])
@pytest.mark.parametrize("op", [MixUp(), CutMix()])
def test_soft_labels_say_how_much_of_each_image_there_is(flat, op, options):
    made = batches(flat, op, batch_size=4, **options)
    for batch in made:
        labels, rows = batch["label"], batch["index"]
        levels = batch["image"].mean((1, 2, 3), np.float64) * (1 if "normalize" in options else 255)
        assert labels.dtype == np.float32 and labels.shape == (len(rows), 21)
        assert np.allclose(labels.sum(1), 1) and np.allclose(labels @ np.arange(0, 210, 10), levels, atol=0.501)
        assert all(set(each.nonzero()[0]) <= {rows[at], rows[at - 1]} for at, each in enumerate(labels))
    assert len({batch["label"].max() for batch in made}) > 3


@pytest.mark.filterwarnings("ignore:Mosaic joins four images")
def test_mixing_works_with_buckets_and_mosaics(pets):
    options = {"buckets": [(12, 16), (16, 12)]}
    assert frozen(batches(pets.folder, MixUp(), **options))[0]["image"][1] == (8, 12, 16, 3)
    plain, mixed = (batches(pets.folder, feedline.Mosaic(), *more, size=16)[0] for more in ([], [CutMix(9)]))
    assert np.allclose(mixed["image"].sum(0), plain["image"].sum(0)) and mixed["label"].shape == (8, 2)


def test_with_both_each_batch_gets_one_of_them(flat):
    made = batches(flat, MixUp(9), CutMix(9), batch_size=2, drop_last=True)
    assert {len(np.unique(batch["image"][0])) for batch in made} == {1, 2}
    assert all(np.count_nonzero(batch["label"]) == 4 for batch in made)


def test_padding_and_skipped_samples_are_not_mixed_in(pets, tmp_path):
    folder = shutil.copytree(pets.folder, tmp_path / "pets")
    (folder / "cat/0004.jpg").write_bytes(b"not an image")
    options = {"on_error": "skip", "shuffle": False}
    with pytest.warns(feedline.FeedlineWarning):
        plain = batches(folder, **options)
        short, padded = batches(folder, MixUp(), **options), batches(folder, MixUp(), pad_last=True, **options)
    assert [len(batch["index"]) for batch in short] == [7, 8, 8, 8, 8, 8, 2]
    for before, one, other in zip(plain, short, padded, strict=True):
        valid = other.pop("valid")
        assert frozen([{key: each[valid] for key, each in other.items()}]) == frozen([one])
        assert np.allclose(one["image"].sum(0), before["image"].sum(0), atol=1e-5)
        assert other["label"].shape == (8, 2) and np.allclose(other["label"].sum(1), 1)


def test_only_the_labels_in_the_subset_must_be_classes(flat):
    labels = joined(flat | {"label": np.arange(21) - 1}, MixUp(num_classes=5), subset=range(1, 6), key="label")
    assert labels.shape == (5, 5) and np.allclose(labels.sum(0), 1)


def test_mixing_takes_a_renamed_label_tags_and_a_batch_transform(flat):
    expected = batches(flat, MixUp())
    renamed = batches(
        flat, MixUp(), fields={"x": "image", "y": "label"}, batch_transform=lambda batch, _: {"y": batch["y"]}
    )
    assert frozen(renamed) == frozen([{"y": batch["label"]} for batch in expected])
    assert frozen(batches(flat | {"label": np.eye(21, dtype=np.uint8)}, MixUp())) == frozen(expected)
    with feedline.load(flat, batch_size=4, workers=0, augment=[MixUp(num_classes=30), CutMix()]) as stream:
        assert stream.sample(3)["label"].tolist() == np.eye(30)[3].tolist()
        assert "MixUp or CutMix, with labels of 30 classes" in stream.explain()


@pytest.mark.parametrize(
    ("op", "changes", "options", "words"),
    [
        (MixUp(), {}, {"fields": ["image"]}, 'no "label"'),
        (MixUp(), {}, {"fields": ["label"]}, "has none"),
        (CutMix(), {}, {"fields": {"image": "image", "label": "label", "m": feedline.Mask("image")}}, "'m' cannot"),
        (MixUp(), {"b": np.ones((21, 1, 4))}, {"fields": ["image", "label", feedline.Boxes("b")]}, "'b' cannot"),
        (CutMix(num_classes=20), {}, {}, "has the label 20"),
        (MixUp(), {"label": np.arange(21) - 1}, {}, "the label -1"),
        (MixUp(), {"label": np.arange(21) / 2}, {}, "the label is float"),
        (MixUp(), {}, {"stack": 2}, "the steps that stack adds"),
        (MixUp(), {}, {"transform": lambda sample, _: sample | {"label": 21}}, "has the label 21"),
        (RandomErasing(value=(1, 2, 3)), {}, {"color": "gray"}, "three values"),
        (RandomErasing(), {}, {"fields": [feedline.Image("image", full_range=True)]}, "without full_range"),
        (RandomCrop(), {}, {}, "needs size"),
        (RandomCrop(padding=1), {}, {"size": 16}, "only 14×18 with its padding.*pad_if_needed"),
    ],
)
def test_what_cannot_work_is_refused(flat, op, changes, options, words):
    with pytest.raises(feedline.OptionError, match=words):
        batches(flat | changes, op, **options)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: RandAugment(magnitude=31), "below num_magnitude_bins"),
        (lambda: RandAugment(interpolation="lanczos"), "interpolation must be"),
        (lambda: TrivialAugmentWide(fill=(1, 2)), "fill must be"),
        (lambda: RandomAffine(fill=0.5), "fill must be"),
        (lambda: RandomAffine(shear=(1, 2, 3)), "shear must be"),
        (lambda: GaussianBlur(4), "kernel_size must be an odd"),
        (lambda: GaussianBlur(3, 0), "sigma must be"),
        (lambda: RandomCrop(8, (1, 2, 3)), "padding must be"),
        (lambda: RandomErasing(value="noise"), "value must be"),
        (lambda: MixUp(0), "alpha must be"),
        (lambda: Spec(batch_size=1, augment=[feedline.CenterCrop(), RandomCrop(8, 1)]), "must be the first crop"),
    ],
)
def test_bad_settings(make, words):
    with pytest.raises(feedline.OptionError, match=words):
        make()


def test_a_padded_crop_of_a_jpeg_is_that_of_the_whole_image(tmp_path):
    paths = pictures.write_set(tmp_path, 20, height=96, width=128, draw=pictures.grainy)
    op = RandomCrop(padding=30, padding_mode="reflect")
    images = joined(tmp_path, op, size=40, normalize=None, shuffle=False)
    for path, image, draws in zip(paths, images, drawn([op], 0, 0, np.arange(20)), strict=True):
        top, left, _, _ = op.window(96, 128, (40, 40), draws)
        whole = np.pad(pictures.opencv_rgb(path), ((30, 30), (30, 30), (0, 0)), "reflect")
        assert np.array_equal(image, whole[30 + top :, 30 + left :][:40, :40])
    with pytest.raises(feedline.OptionError, match=r"0000\.jpg: RandomCrop cuts out 100×100"):
        batches(tmp_path, RandomCrop(), size=100, shuffle=False, on_error="skip")


@pytest.mark.parametrize("kind", [np.uint8, np.uint16])
def test_masks_and_full_range_images_follow_the_pixels(tmp_path, kind):
    pictures.write(tmp_path / "a.png", image := pictures.noise(0, 30, 40) // 2 + 1)
    cv2.imwrite(tmp_path / "m.png", image[:, :, 0].astype(kind))
    table = {"image": [str(tmp_path / "a.png")] * 60, "seg": [str(tmp_path / "m.png")] * 60}
    fields = {"image": "image", "mask": feedline.Mask("seg", fill=255), "depth": feedline.Image("seg", full_range=True)}
    options = {"fields": fields, "size": (32, 36), "normalize": None, "batch_size": 60}
    (batch,) = batches(table, RandomCrop(padding=4), VerticalFlip(), **options)
    red = batch["image"][..., 0]
    assert np.array_equal(batch["mask"], np.where(red, red, 255)) and np.array_equal(batch["depth"][..., 0], red)
    (batch,) = batches(table, RandomCrop(padding=4), RandAugment(), **options)
    depth = batch["depth"][..., 0]
    assert np.array_equal(batch["mask"], np.where(depth, depth, 255))
    assert 5 < (depth == batch["image"][..., 0]).all((1, 2)).sum() < 25  # Those whose colours have not changed.


@pytest.mark.parametrize(
    "op",
    [
        feedline.HorizontalFlip(),
        VerticalFlip(),
        RandomAffine(20, shear=(-9, 9, -9, 9)),
        RandAugment(3, 5, interpolation="bicubic"),
        TrivialAugmentWide(interpolation="bilinear"),
    ],
)
def test_an_ops_matrix_says_where_its_pixels_go(op):
    places, moved = np.dstack(np.meshgrid(np.arange(120), np.arange(100))).astype(np.float32), 0
    for draws in drawn([op], 0, 0, np.arange(60)).tolist():
        matrix = op.matrix(100, 120, draws)
        moved += matrix is not None
        x, y = np.array(matrix or np.eye(2, 3)) @ [52.0, 40, 1]
        if 1 < x < 118 and 1 < y < 98:
            shown = cv2.getRectSubPix(op.apply_to_values(places, draws)[:, :, [0, 1, 1]], (1, 1), (x, y))
            assert shown[0, 0, :2] == pytest.approx([52, 40], abs=0.3)
            assert op.apply_to_mask(places[:, :, 0].copy(), draws, 0)[round(y), round(x)] == pytest.approx(52, abs=2)
    assert moved > 10


@pytest.mark.parametrize("small", ["image", feedline.Image("image", size=8)])
@pytest.mark.parametrize("crop", [[feedline.RandomResizedCrop()], []])
def test_two_views_of_an_image_decode_it_once(pets, monkeypatch, small, crop):
    decode, calls = Decoder.decode, []
    monkeypatch.setattr(Decoder, "decode", lambda *given: calls.append(1) or decode(*given))
    augment = [*crop, feedline.ColorJitter(0.4, 0.4, 0.4), RandomGrayscale(), GaussianBlur(3)]
    (batch,) = batches(pets.folder, *augment, fields={"a": "image", "b": small}, size=16, batch_size=50)
    assert len(calls) == 50
    assert batch["b"].shape[1] == (16 if small == "image" else 8)
    assert not any(np.array_equal(a, b) for a, b in zip(batch["a"], batch["b"], strict=True))


def test_the_examples_of_the_manual_give_batches(pets, monkeypatch):
    page, names = (Path(__file__).parents[2] / "docs/augmentation.md").read_text(), {"feedline": feedline}
    monkeypatch.setattr(
        feedline, "load", lambda _, load=feedline.load, **options: load(pets.folder, workers=0, **options)
    )
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, names)
        assert all(len(each.peek()["index"]) == 50 for each in names.values() if isinstance(each, feedline.Stream))
    assert names["train"].peek()["label"].shape == (50, 2) and names["stream"].peek()["small"].shape == (50, 96, 96, 3)


@pytest.mark.parametrize("crop", [[feedline.RandomResizedCrop()], [feedline.CenterCrop()], []])
def test_views_of_two_sizes_are_the_same_from_the_cache(served, pets, crop):
    options = {"batch_size": 25, "size": 16, "fields": {"a": "image", "b": feedline.Image("image", size=(6, 9))}}
    options["augment"] = [*crop, RandAugment()]
    with feedline.load(pets.folder, workers=0, **options) as local, served.connect(**options) as stream:
        assert [frozen(stream) for _ in range(3)] == [frozen(local) for _ in range(3)]


@pytest.mark.parametrize("options", [{"stack": 3}, {"stack": 3, "layout": "CHW"}, {"windows": {"image": [-2, -1, 0]}}])
def test_all_frames_of_a_sample_lose_the_same_rectangle(flat, options):
    steps = flat | {"episode": np.arange(21) // 7}
    images = joined(steps, RandomErasing(1, value=(-1, -2, -3)), **options)
    frames = images if "windows" in options else np.moveaxis(images, 1, 3) if "layout" in options else images
    frames = frames if "windows" in options else np.stack(np.split(frames, 3, 3), 1)
    erased = (frames == (-1, -2, -3)).all(4)
    assert erased.any((2, 3)).all() and (erased == erased[:, :1]).all() and (frames[~erased] >= 0).all()
