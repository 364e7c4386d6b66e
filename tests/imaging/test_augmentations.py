"""Augmentations and `max_side`, against OpenCV, the standard library and models of torchvision's documented rules."""

import colorsys
import math
import random

import cv2
import numpy as np
import pytest

import feedline
from feedline import CenterCrop, ColorJitter, HorizontalFlip, RandomAffine, RandomResizedCrop, Spec
from feedline.pipeline.rendering import Renderer
from feedline.transforms.draws import drawn
from tests import pictures
from tests.pictures import area, distance, frozen, noise, opencv_rgb, picture

EVERYTHING = [RandomResizedCrop(), HorizontalFlip(), ColorJitter(0.4, 0.4, 0.4, 0.1), RandomAffine(10, (0.1, 0.1))]


def draws_of(spec, count):
    return drawn(spec.augment, spec.seed, 0, np.arange(count)).tolist()


def augmented(image, *augment, count=1, **options):
    renderer = Renderer(Spec(batch_size=1, augment=augment, **options))
    results = [
        renderer.augmented(renderer.crop(image, False, draws), draws) for draws in draws_of(renderer.spec, count)
    ]
    return results if count > 1 else results[0]


def by_row(batches):
    return {row: image for batch in batches for row, image in zip(batch["index"].tolist(), batch["image"], strict=True)}


def model_crop(rng, rows, columns):
    for _ in range(10):
        target, ratio = rows * columns * rng.uniform(0.08, 1), math.exp(rng.uniform(math.log(3 / 4), math.log(4 / 3)))
        width, height = round(math.sqrt(target * ratio)), round(math.sqrt(target / ratio))
        if 0 < width <= columns and 0 < height <= rows:
            return rng.randint(0, rows - height), rng.randint(0, columns - width), height, width
    height, width = min(rows, round(columns / (3 / 4))), min(columns, round(rows * 4 / 3))
    return (rows - height) // 2, (columns - width) // 2, height, width


@pytest.mark.parametrize("shape", [(375, 500), (500, 120), (10, 400), (1, 1)])
def test_random_crops_are_distributed_as_torchvisions(shape):
    crop, rng, count = RandomResizedCrop(), random.Random(0), 8000
    draws = draws_of(Spec(batch_size=1, size=(8, 8), augment=[crop]), count)
    ours = np.array([crop.window(*shape, (8, 8), each) for each in draws])
    theirs = np.array([model_crop(rng, *shape) for _ in range(count)])
    assert (ours[:, :2] >= 0).all() and (ours[:, 2:] >= 1).all() and (ours[:, :2] + ours[:, 2:] <= shape).all()
    measures = [lambda w, k=k: w[:, k] for k in range(4)] + [lambda w: w[:, 2] * w[:, 3], lambda w: w[:, 2] / w[:, 3]]
    for measure in measures:
        a, b = np.sort(measure(ours)), np.sort(measure(theirs))
        gap = np.abs(np.searchsorted(a, a, "right") - np.searchsorted(b, a, "right")).max() / count
        assert gap < 1.95 * math.sqrt(2 / count)  # Kolmogorov and Smirnov's test, at 0.1%


def test_a_streamed_crop_is_its_window_resized_and_then_mirrored(served, pets):
    crop = RandomResizedCrop()
    with served.connect(batch_size=50, size=(15, 17), augment=[HorizontalFlip(), crop], normalize=None) as stream:
        images, draws = by_row(stream), draws_of(stream.spec, 50)
    for row, (flip, *rest) in enumerate(draws):
        top, left, height, width = crop.window(24, 32, None, rest)
        expected = area(opencv_rgb(pets.paths[row])[top : top + height, left : left + width], 15, 17)
        assert distance(images[row], expected[:, ::-1] if flip < 0.5 else expected) <= 1


def test_each_draw_is_a_function_of_the_seed_the_epoch_and_the_sample(served):
    def epochs(**options):
        with served.connect(size=(16, 16), augment=EVERYTHING, **options) as stream:
            return [{row: image.tobytes() for row, image in by_row(stream).items()} for _ in range(2)]

    first, second = epochs(batch_size=8)
    assert epochs(batch_size=3, shuffle=False, transport="frames") == [first, second]
    assert epochs(batch_size=4, rank=1, world_size=2)[1].items() <= second.items()
    other_seed = epochs(batch_size=8, seed=1)
    assert len({image for epoch in (first, second, *other_seed) for image in epoch.values()}) == 200


@pytest.mark.parametrize("layout", ["HWC", "CHW"])
@pytest.mark.parametrize("color", ["rgb", "bgr", "gray"])
def test_a_flip_mirrors_with_its_probability_fused_or_not(served, layout, color):
    def images(*augment):
        with served.connect(batch_size=50, shuffle=False, layout=layout, color=color, augment=augment) as stream:
            return np.concatenate([batch["image"] for _ in range(8) for batch in stream])

    plain, flipped = images(), images(HorizontalFlip(0.25))
    mirrored = np.flip(plain, 2 if layout == "HWC" else 3)
    is_mirrored = (flipped == mirrored).all((1, 2, 3))
    assert np.array_equal(flipped, np.where(is_mirrored[:, None, None, None], mirrored, plain))
    assert 70 < is_mirrored.sum() < 130
    assert np.array_equal(images(HorizontalFlip(0.25), ColorJitter()), flipped)
    assert np.array_equal(images(HorizontalFlip(1)), mirrored) and np.array_equal(images(HorizontalFlip(0)), plain)


@pytest.mark.parametrize(
    ("size", "window"), [((28, 28), np.s_[5:75, 25:95]), ((10, 30), np.s_[22:57, 7:112]), (None, np.s_[5:75, 7:112])]
)
def test_center_crop_keeps_the_outputs_shape_and_is_the_one_augmentation_that_preprocess_applies(size, window):
    image = noise(0, 80, 120)
    random_ones = EVERYTHING if size else EVERYTHING[1:]
    ours = feedline.preprocess(image, size=size, augment=[CenterCrop(), *random_ones])
    assert np.array_equal(ours, feedline.preprocess(image[window], size=size))


def luma(image):
    return image @ np.array([0.299, 0.587, 0.114])


def turned(image, turn):
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in image.reshape(-1, 3) / 255]
    return 255 * np.array([colorsys.hsv_to_rgb((h + turn) % 1, s, v) for h, s, v in hsv]).reshape(image.shape)


@pytest.mark.parametrize(
    ("name", "amounts", "formula"),
    [
        ("brightness", [0, 0.6, 1.7], lambda x, f: f * x),
        ("contrast", [0, 0.6, 1.7], lambda x, f: f * x + (1 - f) * luma(x).mean()),
        ("saturation", [0, 0.6, 1.7], lambda x, f: f * x + (1 - f) * luma(x)[..., None]),
        ("hue", [-0.5, -0.1, 0.02, 0.3, 0.5], turned),
    ],
)
def test_each_colour_change_follows_its_formula(name, amounts, formula):
    image = np.concatenate([noise(0, 20, 37), noise(1, 5, 37) // 128 * 255])
    for amount in amounts:
        ours = augmented(image, ColorJitter(**{name: (amount, amount)}))
        assert distance(ours, formula(image.astype(float), amount).clip(0, 255)) < 0.501


def test_jitter_draws_its_factors_uniformly_and_its_order_at_random():
    factors = np.array(augmented(np.full((1, 1, 3), 100, np.uint8), ColorJitter(0.5), count=3000))[:, 0, 0, 0] / 100
    assert (factors.min(), factors.max()) == (0.5, 1.5) and factors.std() == pytest.approx(12**-0.5, rel=0.05)
    results = augmented(noise(0, 8, 8), ColorJitter((2, 2), (0.5, 0.5)), count=400)
    assert sorted(np.unique(results, axis=0, return_counts=True)[1]) == pytest.approx([200, 200], abs=35)


def test_jitter_in_grey_and_in_bgr():
    image, jitter = noise(0, 9, 9), ColorJitter(0.4, 0.4, 0.4, 0.2)
    assert np.array_equal(augmented(image, jitter, color="bgr"), augmented(image, jitter)[..., ::-1])
    grey = augmented(image, color="gray")
    ours = augmented(image, ColorJitter(contrast=(0.5, 0.5), saturation=1, hue=0.5), color="gray")
    assert distance(ours, 0.5 * grey + 0.5 * grey.mean()) < 0.501


def test_affine_turns_clockwise_scales_and_shears_about_the_centre():
    image = noise(0, 21, 21)
    assert np.array_equal(augmented(image, RandomAffine()), image)
    assert distance(augmented(image, RandomAffine((90, 90))), np.rot90(image, -1)) <= 1
    halved = augmented(image, RandomAffine(scale=(0.5, 0.5), fill=7))
    assert np.array_equal(halved[5:16, 5:16], image[::2, ::2]) and (halved[:4] == 7).all()
    sheared = augmented(image, RandomAffine(shear=(45, 45)))
    assert distance(sheared[10], image[10]) <= 1 and distance(sheared[13, :-3], image[13, 3:]) <= 1


def test_affine_shifts_by_whole_pixels_within_its_reach():
    dot = np.zeros((21, 41, 3), np.uint8)
    dot[10, 20] = 255
    results = augmented(dot, RandomAffine(translate=(0.1, 0.1)), count=1500, color="mean")
    places = {tuple(np.argwhere(result == 255)[0, :2]) for result in results}
    assert places == {(y, x) for y in range(8, 13) for x in range(16, 25)}


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: RandomResizedCrop(224), "RandomResizedCrop's scale must be .*size="),
        (lambda: RandomResizedCrop(ratio=(2, 1)), "ratio must be"),
        (lambda: CenterCrop(224), "CenterCrop's fraction must be .*size="),
        (lambda: HorizontalFlip(2), "p must be"),
        (lambda: ColorJitter(-0.1), "brightness must be"),
        (lambda: ColorJitter(hue=0.6), "hue must be"),
        (lambda: RandomAffine(translate=0.1), "translate must be"),
        (lambda: RandomAffine(scale=(0, 1)), "scale must be"),
        (lambda: Spec(batch_size=1, augment=[RandomResizedCrop()]), "needs size"),
    ],
)
def test_bad_settings(make, words):
    with pytest.raises(feedline.OptionError, match=words):
        make()


def test_augmentations_survive_json():
    spec = Spec(batch_size=1, size=(8, 8), augment=[*EVERYTHING, CenterCrop(0.5), RandomAffine(shear=3, fill=9)])
    assert Spec.from_json(spec.to_json()) == spec


@pytest.mark.parametrize(("shape", "expected"), [((90, 300), (30, 100)), ((301, 200), (100, 66)), ((1, 999), (1, 100))])
def test_max_side_shrinks_larger_images_and_keeps_their_shape(shape, expected):
    image = noise(0, *shape)
    assert distance(feedline.preprocess(image, max_side=100, normalize=None), area(image, *expected)) <= 1
    assert np.array_equal(feedline.preprocess(image, max_side=999, normalize=None), image)


def test_only_max_side_permits_reduced_decoding_and_never_below_it(serve, tmp_path):
    scene = picture(0, 803, 1205) // 2 + noise(0, 803, 1205) // 2
    kinds = [pictures.encoded(scene), pictures.encoded(scene, ".jpg", cv2.IMWRITE_JPEG_PROGRESSIVE, 1)]
    for number, data in enumerate(kinds):
        (tmp_path / f"{number}.jpg").write_bytes(data)
    (tmp_path / "2.jpg").write_bytes(kinds[0][:-9000])
    daemon = serve(tmp_path, "--workers", 1)

    def check(options, flag, size, window=np.s_[:]):
        with daemon.connect(batch_size=1, shuffle=False, normalize=None, **options) as stream:
            batches = iter(stream)
            for data in kinds:
                decoded = cv2.imdecode(np.frombuffer(data, np.uint8), flag)[:, :, ::-1]
                assert distance(next(batches)["image"][0], area(decoded[window], *size)) <= 1
            with pytest.raises(feedline.DataError, match="cut short"):
                next(batches)

    check({"size": (100, 150)}, cv2.IMREAD_COLOR, (100, 150))
    check({"max_side": 150}, cv2.IMREAD_REDUCED_COLOR_8, (100, 150))
    check({"max_side": 152}, cv2.IMREAD_REDUCED_COLOR_4, (101, 152))
    check({"max_side": 600}, cv2.IMREAD_REDUCED_COLOR_2, (400, 600))
    check({"max_side": 50, "roi": (5, 3, 400, 200)}, cv2.IMREAD_COLOR, (25, 50), np.s_[3:203, 5:405])


def test_max_side_follows_exif_orientation(real_data):
    with feedline.load(real_data / "exif", batch_size=8, max_side=200, normalize=None, workers=0) as stream:
        batch = stream.peek()
        assert frozen(stream) == frozen([batch])
    assert batch["image"].shape == (8, 133, 200, 3)
    assert np.abs(batch["image"] - batch["image"].mean(0)).mean() < 3


def test_colour_changes_give_runs_of_one_colour_the_values_of_the_same_pixels_shuffled():
    rng, jitter = np.random.default_rng(0), feedline.ColorJitter(0.5, 0.5, 0.5, 0.3)
    for _ in range(20):
        pixels = rng.integers(0, 256, (30, 3), np.uint8).repeat(rng.choice([1, 31, 32, 33, 64, 65, 200], 30), 0)
        order, draws = rng.permutation(len(pixels)), rng.random(8).tolist()
        assert np.array_equal(jitter.apply(pixels[None, order], draws), jitter.apply(pixels[None], draws)[:, order])
