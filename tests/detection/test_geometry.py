"""Painted rectangles and points stay under their labels. The pixels are the reference."""

import cv2
import numpy as np
import pytest

import feedline
from feedline import Boxes, Keypoints, Placement
from tests import scenes
from tests.scenes import around, frozen, painted, samples

pytestmark = pytest.mark.filterwarnings("error::feedline.FeedlineWarning")


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return scenes.write(tmp_path_factory.mktemp("scenes"))


def random_options(seed):
    rng = np.random.default_rng(seed)

    def some(*choices):
        return [each for each in choices if rng.random() < 0.4]

    def one(*choices):
        return choices[rng.integers(len(choices))]

    crops = one(
        [],
        [],
        [feedline.CenterCrop(0.8)],
        [feedline.RandomResizedCrop((0.4, 1))],
        [feedline.RandomCrop((100, 90), padding=20, pad_if_needed=True)],
        [feedline.RandomResizedCrop((0.6, 1)), feedline.CenterCrop(0.9)],
    )
    others = some(
        feedline.HorizontalFlip(),
        feedline.VerticalFlip(),
        feedline.RandomAffine(0, (0.3, 0.3), (0.7, 1.3)),
        feedline.RandomAffine(40, (0.2, 0.2), (0.7, 1.2), 10),
        feedline.Mosaic(0.8, scale=(0.7, 1.2)),
    )
    return {
        "seed": seed,
        "exif": one(True, True, False),
        "roi": one(None, None, (10, 6, 100, 110)),
        "max_side": one(None, None, 96),
        "size": one((96, 96), (80, 128), (150, 110)),
        "fit": one("stretch", "crop", "pad", "pad"),
        "interpolation": one("area", "linear", "two-step", "bilinear", "bicubic"),
        "augment": crops + [others[at] for at in rng.permutation(len(others))],
    }


def eroded(region, pixels):
    return cv2.erode(region.astype(np.uint8), np.ones((2 * pixels + 1,) * 2), borderValue=0).astype(bool)


def check(sample, is_rotated):
    """Returns how many objects were large enough for all checks."""
    image, labels, checked = sample["image"], sample["labels"].tolist(), 0
    visible = {label for label in range(len(scenes.COLOURS)) if eroded(painted(image, label), 2).any()}
    assert visible <= set(labels)
    for label, box, points, mask in zip(labels, sample["boxes"], sample["points"], sample["masks"], strict=True):
        assert (box[:2] >= 0).all() and (box[:2] < box[2:]).all() and (box[2:] <= image.shape[1::-1]).all()
        region = painted(image, label)
        assert region[eroded(mask, 4)].all() and mask[eroded(region, 2)].all()
        assert not points[2].any() and not points[points[:, 2] == 0].any()
        for x, y, _ in points[points[:, 2] > 0]:  # At a cut, the pixel under a point may be a blend.
            assert (
                label not in visible or region[max(0, int(y) - 3) : int(y) + 4, max(0, int(x) - 3) : int(x) + 4].any()
            )
        if not is_rotated and (box[2:] - box[:2]).min() > 1:
            assert abs(around(mask) - box).max() <= 0.501
            assert label in visible or (box[2:] - box[:2]).min() < 12
        if label in visible:
            inside = around(eroded(region, 1)) + np.repeat([-1, 1], 2)
            assert ((inside - box) * (1, 1, -1, -1)).min() > -1
            assert is_rotated or abs(inside - box).max() < 3.5
            checked += 1
    return checked


@pytest.mark.parametrize("seed", range(40))
def test_objects_stay_under_their_labels_through_a_random_pipeline(table, seed):
    options = random_options(seed)
    is_rotated = any(getattr(op, "shear", None) for op in options["augment"])
    assert sum(check(sample, is_rotated) for sample in samples(table, **options)) > 2


def test_objects_follow_the_warps_that_randaugment_draws(table):
    """It changes the picture's colours too, so a mask of the same file shows where the rectangles are."""
    options = {"fields": scenes.fields(seen=feedline.Mask("image")), "size": 150, "fit": "pad"}
    made = samples(table, augment=[feedline.RandAugment(4, 15)], **options)
    assert sum(check(sample | {"image": sample["seen"]}, True) for sample in made) > 8
    plain = samples(table, **options)
    assert sum(not np.array_equal(a["boxes"], b["boxes"]) for a, b in zip(made, plain, strict=True)) > 4


@pytest.mark.parametrize("seed", range(3))
def test_what_one_of_randaugments_warps_cuts_off_does_not_come_back_with_the_next(table, seed):
    fields = scenes.fields(seen=feedline.Mask("image"))
    for sample in samples(table, fields=fields, size=150, augment=[feedline.RandAugment(8, 25)], seed=seed):
        for label, mask in zip(sample["labels"], sample["masks"], strict=True):
            assert painted(sample["seen"], label)[eroded(mask, 4)].all()


@pytest.mark.parametrize("is_on_disk", [False, True])
def test_random_pipelines_give_the_same_bytes_from_a_cache(table, tmp_path, is_on_disk):
    for seed in range(2 * is_on_disk, 2 * is_on_disk + 2):
        options = random_options(seed) | {"batch_size": 4, "normalize": None, "shuffle": False}
        more = {"cache_dir": tmp_path} if is_on_disk else {"transport": "frames"}
        options["fields"] = scenes.fields(placement=Placement("image"))
        expected = frozen(samples(table, **options))
        with feedline.load(table, workers=1, threads=2, cache="64MB", **options, **more) as stream:
            for _ in range(2):
                stream.set_epoch(0)
                assert frozen(scenes.samples_of(stream)) == expected
            assert stream.stats()["cache_hits"] >= len(table)


def test_mosaics_in_buckets_follow_their_batchs_size_and_are_the_same_from_the_cache(table):
    options = {"buckets": [(80, 112), (112, 80)], "fit": "pad", "augment": [feedline.Mosaic()], "shuffle": False}
    made = samples(table, **options)
    assert {each["image"].shape[:2] for each in made} == {*options["buckets"]}
    assert sum(check(sample, False) for sample in made) > 8
    assert frozen(samples(table, workers=1, cache="64MB", **options)) == frozen(made)


@pytest.mark.parametrize("interpolation", ["area", "linear", "bilinear", "bicubic"])
@pytest.mark.parametrize(
    "options",
    [
        {"fit": "pad"},
        {"fit": "crop"},
        {"augment": [feedline.CenterCrop(0.9), feedline.HorizontalFlip(1)]},
        {"augment": [feedline.RandomAffine(170, scale=(0.8, 0.9))]},
    ],
)
def test_a_point_is_at_its_blobs_centre_of_mass_to_a_tenth_of_a_pixel(tmp_path, interpolation, options):
    ys, xs = np.mgrid[:131, :203] + 0.5
    blob = 250 * np.exp(-((xs - 120.3) ** 2 + (ys - 50.8) ** 2) / 60)
    (tmp_path / "a.png").write_bytes(scenes.encoded(np.dstack([blob.round().astype(np.uint8)] * 3), 7))
    table = feedline.index(tmp_path)
    table["point"] = np.array([[[120.3, 50.8]]])
    fields = ["image", Keypoints("point", [0]), Placement("image")]
    (sample,) = samples(table, fields=fields, size=(64, 75), interpolation=interpolation, **options)
    weights, (ys, xs) = sample["image"][:, :, 0].astype(float), np.mgrid[:64, :75] + 0.5
    centre = np.average(xs, weights=weights), np.average(ys, weights=weights)
    assert sample["point"][0, 0] == pytest.approx([*centre, 1], abs=0.1)
    assert feedline.map_back(sample["point"], sample["placement"])[0, 0] == pytest.approx([120.3, 50.8, 1], abs=1e-3)


@pytest.mark.parametrize("exif", [True, False])
@pytest.mark.parametrize("space", ["upright", "fractions"])
def test_a_formats_boxes_may_count_the_upright_image(table, space, exif):
    upright = samples(table, batch_size=1)
    units = [each["image"].shape[1::-1] * 2 if space == "fractions" else 1 for each in upright]
    boxes = [each["boxes"] / np.float32(unit) for each, unit in zip(upright, units, strict=True)]
    table = scenes.with_column(table, "boxes", boxes, "boxes", space)
    fields = ["image", "boxes", "kind", Placement("boxes")]
    for sample, original in zip(samples(table, fields=fields, exif=exif, size=300, fit="pad"), upright, strict=True):
        assert len(sample["boxes"]) == len(original["boxes"])
        for box, label in zip(sample["boxes"], sample["kind"], strict=True):
            assert abs(around(eroded(painted(sample["image"], label), 1)) - box).max() < 4
        assert feedline.map_back(sample["boxes"], sample["placement"]) == pytest.approx(original["boxes"], abs=1e-3)


@pytest.mark.parametrize("flip", ["HorizontalFlip", "VerticalFlip"])
def test_a_flip_swaps_the_keypoints_sides_and_needs_a_map(table, flip):
    augment = [getattr(feedline, flip)(1)]
    plain, flipped, twice = (samples(table, augment=augment * count)[0]["points"] for count in range(3))
    assert plain[0, :, 2].tolist() == [2, 1, 0] and flipped[0, :, 2].tolist() == [1, 2, 0]
    assert twice == pytest.approx(plain)
    with pytest.raises(feedline.OptionError, match=f"{flip} mirrors.*flip_map"):
        samples(table, augment=augment, fields=["image", Keypoints("points")])


def test_a_rotated_box_that_has_left_the_image_is_dropped_though_the_box_around_it_has_not(tmp_path):
    (tmp_path / "a.png").write_bytes(scenes.encoded(np.zeros((100, 100, 3), np.uint8)))
    table = feedline.index(tmp_path)
    table["bbox"] = np.array([[[0, 0, 100, 5], [40, 40, 60, 60]]])
    augment = [feedline.RandomAffine((45, 45), scale=(2, 2))]
    (sample,) = samples(table, fields=["image", Boxes("bbox")], augment=augment)
    assert sample["bbox"] == pytest.approx(50 + 20 * 2**0.5 * np.array([[-1, -1, 1, 1]]))


def test_a_mosaic_draws_three_others_from_the_subset_anew_in_each_epoch(table):
    subset, options = np.array([0, 1, 3, 4, 5, 6]), {"size": 96, "fields": scenes.fields(), "normalize": None}
    augment = [feedline.Mosaic(center=(0.5, 0.5), scale=(0.5, 0.5))]
    with feedline.load(
        table, batch_size=4, workers=0, shuffle=False, subset=subset, augment=augment, **options
    ) as stream:
        epochs = [[set(each["labels"] // 3) for each in scenes.samples_of(stream)] for _ in range(2)]
    assert epochs[0] != epochs[1]
    for row, rows in zip(np.tile(subset, 2), epochs[0] + epochs[1], strict=True):
        assert len(rows) == 4 and row in rows and rows <= set(subset)
    assert frozen(samples(table, size=96, augment=[feedline.Mosaic(0)])) == frozen(samples(table, size=96))


def test_a_bad_partner_is_named_or_leaves_its_place_empty_with_any_workers(tmp_path):
    table = scenes.write(tmp_path)
    (tmp_path / "images/8.png").write_bytes(b"no image")
    options = {"size": 96, "augment": [feedline.Mosaic()], "batch_size": 9}
    with pytest.raises(feedline.DataError, match=r"8\.png"):
        samples(table, **options)
    with pytest.warns(feedline.FeedlineWarning) as warnings:
        here, there = (samples(table, on_error="skip", workers=workers, **options) for workers in (0, 1))
    assert any("8.png" in str(each.message) and "Mosaic" in str(each.message) for each in warnings)
    assert frozen(here) == frozen(there) and [each["index"] for each in here] == list(range(8))
    assert sum(check(sample, False) for sample in here) > 8


@pytest.mark.parametrize("color", ["rgb", "gray"])
def test_semantic_masks_and_full_range_images_follow_padding_and_mosaics(tmp_path, color):
    for row in range(4):
        mask = np.kron([[1, 2], [3, 4]], np.ones((20 + 7 * row, 30), int)) + 4 * row
        cv2.imwrite(str(tmp_path / f"{row}.png"), (mask * 15).astype(np.uint8))
        cv2.imwrite(str(tmp_path / f"m{row}.png"), mask.astype(np.uint16))
    (tmp_path / "a.csv").write_text("image,seg\n" + "".join(f"{row}.png,m{row}.png\n" for row in range(4)))
    fields = {"image": "image", "mask": feedline.Mask("seg", fill=17), "raw": feedline.Image("seg", full_range=True)}
    options = {"size": 100, "fit": "pad", "fill": 255, "color": color, "augment": [feedline.Mosaic(0.5)], "seed": 1}
    made = samples(tmp_path / "a.csv", fields=fields, **options)
    assert {len(np.unique(each["mask"])) > 5 for each in made} == {True, False}
    for each in made:
        assert (each["image"][:, :, 0] == each["mask"] * 15).mean() > 0.9
        assert np.array_equal(each["raw"][:, :, 0] == 0, each["mask"] == 17)
