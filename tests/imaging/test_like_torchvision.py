"""Each augmentation against torchvision's: the pixels for fixed parameters, and the parameters in distribution."""

import collections
import math

import numpy as np
import PIL.Image
import pytest

import feedline
from feedline.transforms import auto_augment, erasing
from feedline.transforms.draws import drawn, drawn_for_erasing
from tests import pictures
from tests.imaging.test_augmentations import augmented
from tests.pictures import distance

torch = pytest.importorskip("torch")
v2 = pytest.importorskip("torchvision.transforms.v2")
pytestmark = pytest.mark.extras
IMAGE, COUNT = pictures.grainy(0, 45, 62), 2000
AS_PIL = PIL.Image.fromarray(IMAGE)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def draws_of(op, count=COUNT):
    return drawn([op], 0, 0, np.arange(count)).tolist()


def assert_same_distribution(ours, theirs):
    """Kolmogorov and Smirnov's test of each column, at 0.1%."""
    limit = 1.95 * math.sqrt(1 / len(ours) + 1 / len(theirs))
    for a, b in zip(np.sort(ours, 0).T, np.sort(theirs, 0).T, strict=True):
        at = np.concatenate([a, b])
        assert np.abs(np.searchsorted(a, at, "right") / len(a) - np.searchsorted(b, at, "right") / len(b)).max() < limit


@pytest.mark.parametrize("mode", ["NEAREST", "BILINEAR", "BICUBIC"])
@pytest.mark.parametrize("name", ["RandAugment", "TrivialAugmentWide"])
def test_every_automatic_change_gives_torchvisions_pixels(name, mode):
    settings = {"interpolation": v2.InterpolationMode[mode], "fill": (10, 120, 250)}
    settings |= {"num_ops": 1} if name == "RandAugment" else {}
    ours, theirs, seen = getattr(feedline, name)(**settings), getattr(v2, name)(**settings), set()
    for draws in draws_of(ours, 150):
        ((change, amount),) = ours.changes(45, 62, draws)
        expected = theirs._apply_image_or_video_transform(AS_PIL, change, amount, theirs.interpolation, theirs._fill)
        is_interpolated = mode != "NEAREST" and change in ("Rotate", "ShearX", "ShearY")
        assert distance(ours.apply(IMAGE.copy(), draws), np.asarray(expected)) <= is_interpolated, (change, amount)
        seen.add(change)
    assert seen == set(theirs._AUGMENTATION_SPACE)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("RandAugment", {}),
        ("RandAugment", {"num_ops": 3, "magnitude": 8, "num_magnitude_bins": 11}),
        ("TrivialAugmentWide", {}),
    ],
)
def test_automatic_changes_and_their_amounts_are_distributed_as_torchvisions(name, settings):
    op, reference, theirs = getattr(feedline, name)(**settings), getattr(v2, name)(**settings), []
    reference._apply_image_or_video_transform = lambda image, *change, **_: theirs.append(change) or image
    for _ in range(COUNT):
        reference(AS_PIL)
    ours = [change for draws in draws_of(op) for change in op.changes(45, 62, draws)]
    assert len(ours) == len(theirs)
    assert_same_distribution(*([[auto_augment.CHANGES.index(kind)] for kind, _ in each] for each in (ours, theirs)))
    for kind in auto_augment.CHANGES:
        amounts = [[[round(amount, 4)] for own, amount in each if own == kind] for each in (ours, theirs)]
        assert_same_distribution(*amounts)
        assert np.abs(amounts[0]).max() == np.abs(amounts[1]).max()


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
@pytest.mark.parametrize(
    "settings", [{"size": (6, 7), "padding": (1, 2, 3, 0)}, {"size": (8, 5), "pad_if_needed": True}]
)
def test_random_crops_are_torchvisions_and_as_likely(mode, settings):
    image, settings = IMAGE[:6, :7], settings | {"padding_mode": mode, "fill": (1, 2, 3) if mode == "constant" else 0}
    reference, given = v2.RandomCrop(**settings), PIL.Image.fromarray(image)
    theirs = collections.Counter(reference(given).tobytes() for _ in range(600))
    ours = collections.Counter(each.tobytes() for each in augmented(image, feedline.RandomCrop(**settings), count=600))
    assert ours.keys() == theirs.keys() and len(ours) in (9, 15)
    assert list(ours.values()) == pytest.approx([600 / len(ours)] * len(ours), rel=0.5)


@pytest.mark.parametrize(("ours", "theirs"), [("VerticalFlip", "RandomVerticalFlip"), ("RandomGrayscale",) * 2])
def test_flips_and_greys_are_torchvisions_and_as_likely(ours, theirs):
    changed, results = (
        np.asarray(getattr(v2, theirs)(1)(AS_PIL)),
        augmented(IMAGE, getattr(feedline, ours)(), count=1000),
    )
    is_changed = np.array([np.array_equal(each, changed) for each in results])
    assert (np.array(results)[~is_changed] == IMAGE).all()
    assert is_changed.mean() == pytest.approx(getattr(v2, theirs)().p, abs=0.04)


@pytest.mark.parametrize("kernel_size", [1, 3, (5, 9), 23])
def test_blur_is_within_a_level_of_torchvisions(kernel_size):
    op = feedline.GaussianBlur(kernel_size)
    for draw in (0, 0.2, 0.5, 0.999):
        expected = v2.GaussianBlur(kernel_size, 0.1 + 1.9 * draw)(AS_PIL)
        assert distance(op.apply(IMAGE, [draw, 0.99]), np.asarray(expected)) <= 1
    assert np.array_equal(feedline.GaussianBlur(kernel_size, 2, p=0.5).apply(IMAGE, [0.5, 0.5]), IMAGE)


def test_four_shears_and_a_colour_as_fill():
    op = feedline.RandomAffine((20, 20), scale=(0.8, 0.8), shear=(-10, 10, 0, 20), fill=(250, 10, 90))
    smooth = pictures.picture(0, 45, 62)
    ours = op.apply(smooth, [0, 0, 0, 0, 0.25, 0.75])
    arguments = 20, [0, 0], 0.8, [-5, 15], v2.InterpolationMode.BILINEAR, [250, 10, 90]
    errors = np.abs(ours.astype(int) - v2.functional.affine(PIL.Image.fromarray(smooth), *arguments)).max(2)
    assert op.DRAWS == 6 and tuple(ours[0, -1]) == (250, 10, 90)
    assert (errors > 2).mean() < 0.08  # Only the edges, which Pillow does not blend with the fill.


@pytest.mark.parametrize("shape", [(45, 62), (4, 60)])
def test_erased_rectangles_are_distributed_as_torchvisions(shape):
    op, reference, given = feedline.RandomErasing(p=1), v2.RandomErasing(), [torch.zeros(3, *shape)]
    ours = [op.window(*shape, draws) for draws in drawn_for_erasing(erasing.NUMBERS, 0, 0, np.arange(COUNT)).tolist()]
    theirs = [reference.make_params(given) for _ in range(COUNT)]
    assert_same_distribution(
        [each or (0, 0, *shape) for each in ours], [[each[key] for key in "ijhw"] for each in theirs]
    )


@pytest.mark.parametrize("alpha", [0.2, 1.0])
@pytest.mark.parametrize("name", ["MixUp", "CutMix"])
def test_the_shares_of_mixing_are_distributed_as_torchvisions(name, alpha):
    op, reference = getattr(feedline, name)(alpha=alpha), getattr(v2, name)(alpha=alpha)
    images, rng = np.zeros((2, 1, 15, 20), np.float32), np.random.RandomState(0)
    theirs = [reference.make_params([torch.from_numpy(images)]) for _ in range(COUNT)]
    ours = [op.mix([images], rng) for _ in range(COUNT)]
    shares = [each.get("lam", each.get("lam_adjusted")) for each in theirs]
    assert_same_distribution(*(np.round(each, 4)[:, None] for each in (ours, shares)))


@pytest.mark.parametrize("name", ["MixUp", "CutMix"])
def test_a_mixed_batch_is_torchvisions(pets, name):
    options = {"batch_size": 6, "normalize": "imagenet", "layout": "CHW", "to": "torch", "workers": 0}
    options |= {"fields": {"image": "image", "label": "label"}}
    table = feedline.index(pets.folder)
    table["label"] = np.arange(50)
    op = getattr(feedline, name)(num_classes=50)
    with feedline.load(table, **options) as plain, feedline.load(table, augment=[op], **options) as stream:
        before, after = plain.peek(), stream.peek()
    share = after["label"][0, before["label"][0]].item()
    _, _, rows, columns = (after["image"] != before["image"]).nonzero().T
    box = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
    reference = getattr(v2, name)(num_classes=50)
    reference.make_params = lambda _: {
        "lam": share,
        "box": box,
        "lam_adjusted": 1 - (box[2] - box[0]) * (box[3] - box[1]) / 768,
    }
    images, labels = reference(before["image"], before["label"])
    assert 0 < share < 1 and after["label"].dtype == torch.float32
    assert torch.allclose(after["image"], images, atol=1e-6) and torch.allclose(after["label"], labels, atol=1e-6)


@pytest.mark.parametrize("op", [feedline.CutMix(), feedline.RandomErasing(1, value="random")])
def test_ops_on_the_batch_follow_an_image_transform_and_give_the_same_on_a_device(pets, op):
    def first(**options):
        with feedline.load(pets.folder, batch_size=6, augment=[op], workers=0, **options) as stream:
            return {key: np.asarray(each) for key, each in stream.peek().items()}

    expected = first(normalize="imagenet", layout="CHW")
    transform = v2.Compose(
        [v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Normalize(list(pictures.MEAN), list(pictures.STD))]
    )
    assert pictures.frozen([first(normalize="imagenet", layout="CHW", device="cpu")]) == pictures.frozen([expected])
    for options in ({}, {"native": False}, {"device": "cpu"}):
        batch = first(image_transform=transform, **options)
        assert distance(batch["image"], expected["image"]) < 1e-5 and np.array_equal(batch["label"], expected["label"])
