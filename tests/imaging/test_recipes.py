"""Recognized torchvision transforms, against torchvision itself."""

import pickle

import numpy as np
import pytest
from PIL import Image

from feedline.core.errors import OptionError
from feedline.transforms import recipes
from tests.processes import output_of, python

pytestmark = [pytest.mark.extras, pytest.mark.filterwarnings("ignore::UserWarning")]
torch = pytest.importorskip("torch")
v1 = pytest.importorskip("torchvision.transforms")
v2 = pytest.importorskip("torchvision.transforms.v2")
from tests.imaging.recipe_checks import agree, changed, noise, ours

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BICUBIC = v1.InterpolationMode.BICUBIC
both_versions = pytest.mark.parametrize("T", [v1, v2], ids=["v1", "v2"])


@both_versions
@pytest.mark.parametrize(
    "stages",
    [
        lambda T: [T.Resize(37), T.CenterCrop(32)],
        lambda T: [T.Resize((21, 40), BICUBIC), T.CenterCrop((24, 35)), T.PILToTensor()],
        lambda T: [T.Resize([30], 3, max_size=110), T.RandomHorizontalFlip(1), T.ToTensor(), T.Normalize(MEAN, STD)],
        lambda T: [T.CenterCrop((40, 25)), T.CenterCrop((37, 22)), T.Resize(50), T.Resize(17, antialias=False)],
        lambda T: [T.RandomHorizontalFlip(1), T.CenterCrop(29), T.RandomHorizontalFlip(0), T.ToTensor()],
        lambda T: [T.RandomResizedCrop((20, 24), (1, 1), (1.1, 1.1), BICUBIC), T.CenterCrop(15)],
        lambda T: [T.PILToTensor(), T.CenterCrop(41), T.ConvertImageDtype(torch.float32), T.Normalize([0.5], [2])],
        lambda T: [T.ToTensor(), T.Normalize(torch.tensor(MEAN), np.array(STD), True), T.RandomHorizontalFlip(1)],
        lambda T: [T.Compose([T.Resize(20)]), v1.Compose([v2.Compose([T.ToTensor(), T.CenterCrop(23)])])],
    ],
)
def test_fixed_stages_give_torchvisions_values(T, stages):
    agree(T.Compose(stages(T)), 1e-5)


def test_v2_can_resize_the_longer_side():
    agree(v2.Resize(None, max_size=145), 0)


@pytest.mark.skipif("AVX" not in torch.backends.cpu.get_cpu_capability(), reason="torch then resizes as floats")
def test_the_order_that_v2_recommends_is_within_one_level():
    start = [v2.ToImage(), v2.ToDtype(torch.uint8, scale=True), v2.Resize(37, antialias=True), v2.CenterCrop(32)]
    end = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
    agree(v2.Compose(start), 1)
    agree(v2.Compose(start + end), 1.001 / 255 / min(STD))
    agree(v2.Compose([*start, *end, v2.ToPureTensor()]), 1.001 / 255 / min(STD))


def test_the_rest_gets_what_it_would_have_got():
    agree(v1.Compose([v1.Resize(20), v1.Grayscale(), v1.ToTensor()]), 0, rest=2)
    agree(v2.Compose([v2.ToImage(), v2.RandomInvert(1), v2.CenterCrop(4)]), 0, rest=2)
    agree(v1.Compose([v1.ToTensor(), v1.Resize(8)]), 0, rest=1)
    assert recipes.recognized(lambda image: image.info).finished(noise(2, 2), {"dpi": 72}) == {"dpi": 72}
    assert np.array_equal(ours(recipes.recognized(None), noise(3, 4)), noise(3, 4))


def test_with_an_older_pillow_the_width_is_resized_first(monkeypatch):
    monkeypatch.setattr("PIL.__version__", "11.3.0")
    recipe, image = recipes.recognized(v1.Compose([v1.Resize((20, 30), BICUBIC), v1.CenterCrop(18)])), noise(90, 41)
    expected = Image.fromarray(image).resize((30, 90), Image.BICUBIC).resize((30, 20), Image.BICUBIC)
    assert np.array_equal(ours(recipe, image), np.asarray(expected)[1:19, 6:24])


@both_versions
@pytest.mark.parametrize("shape", [(60, 80), (100, 12)])
def test_random_stages_have_torchvisions_distribution(T, shape):
    """Red and green hold each pixel's row and column, so the corners of a result show its window and its flip."""
    image = np.dstack([*np.indices(shape) * 2, np.zeros(shape)]).astype(np.uint8)
    transform = T.Compose([T.RandomResizedCrop(24, scale=(0.2, 0.9)), T.RandomHorizontalFlip(0.3)])
    recipe, count = recipes.recognized(transform), 1000
    assert not recipe.rest
    torch.manual_seed(0)
    theirs = np.array([transform(Image.fromarray(image)) for _ in range(count)], int)
    all_draws = np.random.default_rng(0).random((count, recipe.draws)).tolist()
    mine = np.array([ours(recipe, image, draws) for draws in all_draws], int)
    for measure in (lambda x: x[:, 0, 0], lambda x: x[:, -1, -1], lambda x: x[:, -1, -1] - x[:, 0, 0]):
        one, other = ((measure(each)[..., None] <= np.arange(-200, 200)).mean(0) for each in (mine, theirs))
        assert np.abs(one - other).max() < 0.09  # The Kolmogorov–Smirnov statistic, at a level of 0.001.


def hooked(stage):
    stage.register_forward_hook(lambda *_: None)
    return stage


@pytest.mark.parametrize(
    "stages",
    [
        lambda: [type("Resize", (v1.Resize,), {})(8)],
        lambda: [type("Compose", (v1.Compose,), {})([v1.Resize(8)])],
        lambda: [changed(v1.Resize(8), forward=lambda image: image)],
        lambda: [changed(v1.ToTensor(), extra=1)],
        lambda: [changed(v2.RandomResizedCrop(8), ratio=(1, 2))],
        lambda: [hooked(v2.CenterCrop(8))],
        lambda: [hooked(v2.Compose([v2.CenterCrop(8)]))],
        lambda: [v1.Resize(8, v1.InterpolationMode.NEAREST)],
        lambda: [v1.Resize(8, "bilinear")],
        lambda: [v1.Resize(8, max_size=8)],
        lambda: [v1.Resize((8, 8), max_size=20)],
        lambda: [v1.Resize(0)],
        lambda: [v1.CenterCrop((8.5, 8))],
        lambda: [v1.RandomResizedCrop(8, scale=(0.9, 0.1))],
        lambda: [v1.RandomResizedCrop(8, scale=(0.5, 2))],
        lambda: [v1.Normalize(MEAN, STD)],
        lambda: [v2.ToDtype(torch.float32, scale=True)],
        lambda: [v1.ToTensor(), v1.ToTensor()],
        lambda: [v1.ToTensor(), v1.Normalize(MEAN, (1, 0, 1))],
        lambda: [v1.ToTensor(), v1.Normalize((0, 0), (1, 1))],
        lambda: [v1.ToTensor(), v1.Normalize(torch.zeros(3, 1, 1), 1)],
        lambda: [v1.ToTensor(), v1.Normalize(MEAN, STD), v1.Normalize(MEAN, STD)],
        lambda: [v1.ToTensor(), v1.Normalize(MEAN, STD), v1.CenterCrop(8)],
        lambda: [v1.ToTensor(), v1.ConvertImageDtype(torch.uint8)],
        lambda: [v2.ToImage(), v2.Normalize(MEAN, STD)],
        lambda: [v2.ToImage(), v2.ToDtype(torch.float32)],
        lambda: [v2.ToImage(), v2.ToDtype(torch.float16, scale=True)],
        lambda: [v2.ToImage(), v2.Resize(8, BICUBIC)],
        lambda: [v2.ToImage(), v2.Resize(8, antialias=False)],
        lambda: [v2.ToImage(), v2.Resize(16), v2.Resize(8)],
        lambda: [v1.PILToTensor(), v1.Resize(8)],
        lambda: [v2.ToImage(), v1.CenterCrop(8)],
    ],
)
def test_a_stage_that_we_cannot_match_runs_as_written_with_all_that_follow(stages):
    stages = [*stages(), v1.RandomHorizontalFlip()]
    assert recipes.recognized(v1.Compose(stages)).rest == tuple(stages[-2:])


def test_global_settings_of_torch_stop_recognition(monkeypatch):
    with torch.nn.modules.module.register_module_forward_pre_hook(lambda *_: None):
        assert recipes.recognized(v1.Resize(8)).rest
    monkeypatch.setattr(torch, "get_default_dtype", lambda: torch.float64)
    assert recipes.recognized(v1.ToTensor()).rest


def test_a_resize_to_nothing_is_an_error_as_in_torchvision():
    transform = v1.Resize(4, max_size=8)
    with pytest.raises(ValueError):
        transform(Image.fromarray(noise(1, 50)))
    with pytest.raises(OptionError, match="leaves nothing"):
        ours(recipes.recognized(transform), noise(1, 50))


def test_names_and_cache_keys():
    stages = [v1.Resize(9), v1.RandomResizedCrop(8), v1.CenterCrop(4), v1.ToTensor(), v1.RandomInvert(), abs]
    recipe = recipes.recognized(v1.Compose(stages))
    names = ["Resize"], ["RandomResizedCrop", "CenterCrop", "ToTensor"], ["RandomInvert", "abs"]
    assert recipe.described() == names and recipes.recognized(recipe) is recipe
    assert recipes.recognized(v1.Compose(stages), native=False).rest == tuple(stages)
    keys = [recipes.recognized(each).cache_key for each in (v2.Resize(9), v1.Resize(9, BICUBIC), v1.Resize(10), None)]
    assert keys[0] == recipe.cache_key and len(set(keys)) == 4


def test_a_native_recipe_needs_no_torch():
    transform = v2.Compose([v2.RandomResizedCrop(4), v2.ToTensor(), v2.Normalize(torch.tensor(MEAN), STD)])
    code = f"""
        import json, pickle, sys, numpy as np
        loaded = lambda: sorted(sys.modules.keys() & {{"numba", "torch", "torchvision", "PIL"}})
        recipe = pickle.loads({pickle.dumps(recipes.recognized(transform))!r})
        before = loaded()
        recipe.write(recipe.augmented(np.zeros((9, 9, 3), np.uint8), False, [0.5] * 22), np.empty(192, np.uint8))
        print(json.dumps([before, loaded()]))
    """
    assert output_of(python(code)) == [[], []]
