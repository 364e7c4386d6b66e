"""torchvision's augmentations within a recognized transform, against torchvision itself."""

import numpy as np
import pytest
from PIL import Image

from feedline.core.errors import OptionError
from feedline.transforms import recipes
from feedline.transforms.auto_augment import CHANGES
from tests.pictures import distance

pytestmark = [pytest.mark.extras, pytest.mark.filterwarnings("ignore::UserWarning")]
torch = pytest.importorskip("torch")
v1 = pytest.importorskip("torchvision.transforms")
v2 = pytest.importorskip("torchvision.transforms.v2")
from tests.imaging.recipe_checks import (
    agree,
    assert_same_distribution,
    assert_same_outcomes,
    changed,
    noise,
    ours,
    sampled,
)

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BILINEAR, BICUBIC = v1.InterpolationMode.BILINEAR, v1.InterpolationMode.BICUBIC
SHAPES = [(37, 50), (41, 26)]
both_versions = pytest.mark.parametrize("T", [v1, v2], ids=["v1", "v2"])


@both_versions
@pytest.mark.parametrize(
    ("stages", "tolerance"),
    [
        (lambda T: [T.RandomVerticalFlip(1), T.RandomGrayscale(1), T.RandomSolarize(100, 1)], 0),
        (lambda T: [T.RandomVerticalFlip(0), T.RandomGrayscale(0), T.RandomSolarize(100, 0)], 0),
        (lambda T: [T.ToTensor(), T.Normalize(MEAN, STD), T.RandomVerticalFlip(1)], 1e-5),
        (lambda T: [T.PILToTensor(), T.RandomSolarize(100, 1), T.RandomGrayscale(1)], 1),
        (lambda T: [T.GaussianBlur((3, 9), 1.7)], 1),
        (lambda T: [T.PILToTensor(), T.GaussianBlur(23, (0.6, 0.6))], 1),
        (lambda T: [T.ColorJitter(brightness=(1.3, 1.3))], 0),
        (lambda T: [T.ColorJitter(contrast=(0.7, 0.7))], 0),
        (lambda T: [T.ColorJitter(saturation=(1.4, 1.4))], 0),
        (lambda T: [T.ColorJitter(hue=(-0.07, -0.07))], 1),
        (lambda T: [T.ColorJitter(hue=(0.5, 0.5))], 1),
        (lambda T: [T.PILToTensor(), T.ColorJitter(hue=(0.1, 0.1))], 1),
        (lambda T: [T.RandomAffine((21, 21), scale=(0.8, 0.8), shear=(7, 7), fill=(9, 99, 199))], 0),
        (lambda T: [T.RandomAffine((-33, -33), shear=(7, 7, -12, -12), interpolation=BILINEAR, fill=50)], 1),
        (lambda T: [T.RandomAffine((5, 5), interpolation=BICUBIC)], 1),
        (lambda T: [T.PILToTensor(), T.RandomAffine((21, 21), fill=7)], 0),
        (lambda T: [T.RandomApply([T.Resize(20), T.Compose([T.RandomGrayscale(1)])], 1), T.CenterCrop(9)], 0),
        (lambda T: [T.RandomApply(torch.nn.ModuleList([T.Resize(20)]), 0), T.ToTensor()], 1e-6),
    ],
)
def test_fixed_parameters_give_torchvisions_pixels(T, stages, tolerance):
    agree(T.Compose(stages(T)), tolerance, shapes=SHAPES)


@both_versions
@pytest.mark.parametrize(
    "stages",
    [
        lambda T: [T.RandomCrop((9, 13))],
        lambda T: [T.RandomCrop((12, 15), (1, 0, 2, 3), fill=(1, 2, 3))],
        lambda T: [T.RandomCrop((11, 14), (1, 2), padding_mode="reflect"), T.CenterCrop((11, 13))],
        lambda T: [T.RandomCrop((13, 13), None, True, padding_mode="symmetric")],
        lambda T: [T.ToTensor(), T.RandomCrop((15, 16), 1, True, padding_mode="edge")],
        lambda T: [T.RandomVerticalFlip(0.3), T.RandomGrayscale(0.6), T.RandomSolarize(128, 0.4)],
        lambda T: [
            T.RandomApply([T.RandomApply([T.Resize(5)], 0.7), T.RandomVerticalFlip()], 0.6),
            T.RandomGrayscale(),
        ],
        lambda T: [T.RandAugment(1, 13, 21, fill=(9, 99, 199))],
        lambda T: [T.ColorJitter((2, 2), (0.5, 0.5), (1.5, 1.5))],
    ],
)
def test_stages_with_few_outcomes_give_torchvisions_as_often(T, stages):
    transform, image = T.Compose(stages(T)), noise(11, 14)
    ours(recipes.recognized(transform), image)
    assert_same_outcomes(*([each.tobytes() for each in side] for side in sampled(transform, image, 400)))


@both_versions
@pytest.mark.parametrize(
    "stages",
    [
        lambda T: [T.TrivialAugmentWide(11, BILINEAR, 255)],
        lambda T: [T.PILToTensor(), T.RandAugment(3, 20)],
        lambda T: [T.RandomAffine(20, (0.3, 0.1), (0.7, 1.2), (-5, 15, -20, 0), BILINEAR)],
        lambda T: [T.RandomApply([T.ColorJitter(0.4, 0.3, 0.2, 0.1)], 0.8), T.GaussianBlur(5, (0.1, 1))],
    ],
)
def test_other_stages_have_torchvisions_distribution(T, stages):
    image = np.asarray(Image.fromarray(noise(4, 4)).resize((40, 36), Image.BILINEAR))
    mine, theirs = (
        np.array([each if each.shape[2] == 3 else each.transpose(1, 2, 0) for each in side])[:, 3::14, 3::16]
        for side in sampled(T.Compose(stages(T)), image, 400)
    )
    assert_same_distribution(mine // 8, theirs // 8)  # Pixels that differ by a level would look like other draws.


@both_versions
def test_solarizing_starts_at_the_level_of_that_version(T, monkeypatch):
    """v1 and v2 round their thresholds differently, and one level less turns 238 into 17."""
    ramp, solarize = np.arange(256, dtype=np.uint8).repeat(3).reshape(16, 16, 3), CHANGES.index("Solarize")
    choice = (solarize + 0.5) / len(CHANGES)
    for magnitude in range(31):
        chosen = {len(CHANGES): torch.tensor(solarize), 31: torch.tensor(magnitude)}
        monkeypatch.setattr(torch, "randint", lambda count, *_, chosen=chosen, **__: chosen[count])
        for stage in (T.RandAugment(1, magnitude), T.TrivialAugmentWide()):
            got = ours(recipes.recognized(stage), ramp, [choice, (magnitude + 0.5) / 31, 0])
            assert np.array_equal(got, stage(Image.fromarray(ramp)))


@both_versions
@pytest.mark.parametrize("value", [0, (3, 0.5, 200), "random"])
@pytest.mark.parametrize("place", ["uint8", "before Normalize", "after Normalize"])
def test_erasing_has_torchvisions_rectangles_and_values(T, place, value):
    erasing, normalize = T.RandomErasing(0.7, (0.1, 0.5), (0.5, 4), value), T.Normalize(MEAN, STD)
    stages = {
        "uint8": [T.PILToTensor(), erasing],
        "before Normalize": [T.ToTensor(), erasing, normalize],
        "after Normalize": [T.ToTensor(), normalize, erasing],
    }[place]
    image = noise(12, 20) // 2 + 60
    plain = T.Compose([each for each in stages if each is not erasing])(Image.fromarray(image)).numpy()
    found = []
    for side in map(np.array, sampled(T.Compose(stages), image, 300)):
        is_erased = np.abs(side.astype(float) - plain).max(1) > 1e-4
        rows, columns = is_erased.any(2), is_erased.any(1)
        assert np.array_equal(is_erased, rows[:, :, None] & columns[:, None, :])
        windows = np.stack([rows.argmax(1), columns.argmax(1), rows.sum(1), columns.sum(1)], 1)
        found.append((windows, side.transpose(0, 2, 3, 1)[is_erased]))
    (my_windows, my_values), (their_windows, their_values) = found
    assert_same_distribution(my_windows, their_windows)
    if value == "random":
        assert_same_distribution(my_values, their_values)
    else:
        assert distance(my_values, np.broadcast_to(their_values[0], my_values.shape)) < 1e-3


def test_the_rest_gets_the_erased_tensor_and_a_device_does_not_normalize_it_again():
    stages = [v1.ToTensor(), v1.Normalize(MEAN, STD), v1.RandomErasing(1, value=9)]
    result = ours(recipes.recognized(v1.Compose([*stages, torch.neg])), noise(20, 30))
    assert result.shape == (3, 20, 30) and result.is_contiguous() and result.min() == -9
    assert recipes.recognized(v1.Compose(stages)).without_normalizing() is None


@both_versions
def test_a_crop_that_is_larger_than_the_image_is_an_error_as_in_torchvision(T):
    pytest.raises(ValueError, T.RandomCrop(9, 1), Image.fromarray(noise(6, 20)))
    pytest.raises(OptionError, ours, recipes.recognized(T.RandomCrop(9, 1)), noise(6, 20)).match("pad_if_needed")


@pytest.mark.parametrize(
    "stages",
    [
        lambda: [v1.RandomErasing()],
        lambda: [v1.PILToTensor(), v1.RandomErasing(value=-1)],
        lambda: [v1.ToTensor(), v1.RandomErasing(value=(1, 2))],
        lambda: [v1.ToTensor(), changed(v2.RandomErasing(), ratio=(1, 2))],
        lambda: [v1.ToTensor(), v1.RandomErasing(), v1.RandomVerticalFlip()],
        lambda: [v1.ToTensor(), v1.ColorJitter(0.1)],
        lambda: [v1.ToTensor(), v1.RandomCrop(8, 2, fill=1)],
        lambda: [v1.ToTensor(), v1.Normalize(MEAN, STD), v1.RandomCrop(8, 2)],
        lambda: [v1.RandomCrop(8, -2)],
        lambda: [v1.RandomCrop(8, 2, True, padding_mode="reflect")],
        lambda: [v2.RandomCrop(8, 2, fill={Image.Image: 9, "others": 0})],
        lambda: [v1.RandAugment(magnitude=31)],
        lambda: [v1.RandAugment(fill=0.5)],
        lambda: [changed(v2.RandAugment(), _AUGMENTATION_SPACE={})],
        lambda: [v2.ToImage(), v2.TrivialAugmentWide(interpolation=BILINEAR)],
        lambda: [v1.RandomAffine(5, center=(0, 0))],
        lambda: [v1.RandomApply([v1.RandomGrayscale(), abs])],
        lambda: [v1.RandomApply([v1.ToTensor()])],
        lambda: [v1.ToTensor(), v1.RandomApply([v1.RandomErasing()])],
    ],
)
def test_a_stage_that_we_cannot_match_runs_as_written(stages):
    stages = stages()
    assert recipes.recognized(v1.Compose(stages)).rest == (stages[-1],)
