"""How annotations are named, linked, refused and passed to transforms, and letterboxing on its own."""

import re
from pathlib import Path

import numpy as np
import pytest

import feedline
from feedline import Boxes, Keypoints, OptionError, Placement
from tests import pictures, scenes
from tests.scenes import frozen, samples

pytestmark = pytest.mark.filterwarnings("error::feedline.FeedlineWarning")
DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return scenes.write(tmp_path_factory.mktemp("scenes"))


@pytest.fixture
def table(tmp_path):
    """Two images that are 32 wide and 24 high."""
    pictures.write_set(tmp_path, 2)
    return feedline.index(tmp_path)


@pytest.mark.parametrize(
    ("format", "box"),
    [
        ("xyxy", [8, 6, 24, 12]),
        ("xywh", [8, 6, 16, 6]),
        ("cxcywh", [16, 9, 16, 6]),
        ("xyxyn", [0.25, 0.25, 0.75, 0.5]),
        ("xywhn", [0.25, 0.25, 0.5, 0.25]),
        ("cxcywhn", [0.5, 0.375, 0.5, 0.25]),
    ],
)
def test_every_format_of_a_column_with_one_box_in_each_row_gives_a_list_of_xyxy(table, format, box):
    table["bbox"] = np.array([box, box])
    fields = ["image", Boxes("bbox", format, labels="label"), "label"]
    with feedline.load(table, batch_size=2, size=(48, 16), fields=fields, shuffle=False, workers=0) as stream:
        batch = stream.peek()
    assert [(each.dtype, each.tolist()) for each in batch["bbox"]] == [(np.float32, [[4, 12, 12, 24]])] * 2
    assert [each.tolist() for each in batch["label"]] == [[0], [1]]


def test_boxes_are_clipped_and_those_that_vanish_take_their_entries(table):
    table["bbox"] = np.array(
        [[[0, 0, 8, 8], [4, 4, 20, 30], [np.nan] * 4], [[0, 0, 0, 0], [1, 1, 2, 2], [9, 9, 9, 12]]]
    )
    table["kind"], table["other"] = np.arange(6).reshape(2, 3), np.arange(6).reshape(2, 3)
    table["points"] = np.tile([[5.0, 5], [10, 10]], (2, 3, 1, 1))
    fields = ["image", Boxes("bbox", labels=["kind"]), "kind", "other", Keypoints("points")]
    first, second = samples(table, fields=fields, roi=(8, 0, 24, 24))
    assert [first[key].tolist() for key in ("bbox", "kind", "other")] == [[[0, 4, 12, 24]], [1], [0, 1, 2]]
    assert first["points"].tolist() == [[[0, 0, 0], [2, 10, 1]]]
    assert [second[key].shape for key in ("bbox", "kind", "points")] == [(0, 4), (0,), (0, 2, 3)]


def test_a_column_that_looks_like_boxes_gets_one_warning_and_keeps_its_values(table):
    table["bbox"] = table["box_2"] = np.array([[1, 2, 3, 4]] * 2)
    with pytest.warns(feedline.FeedlineWarning, match=r"feedline\.Boxes\('bbox'\)") as warnings:
        assert samples(table, fields=None, size=8)[0]["bbox"].tolist() == [1, 2, 3, 4]
    assert len(warnings) == 1
    samples(table, fields=None, augment=[feedline.ColorJitter(0.1)])


def test_annotations_describe_a_windows_own_row_and_the_frames_of_arrays():
    table = feedline.index({"image": np.zeros((3, 40, 80, 3), np.uint8), "episode": np.zeros(3, int)})
    table["bbox"] = np.array([[0, 0, 8 * row + 8, 8] for row in range(3)])
    made = samples(table, fields=["image", Boxes("bbox")], windows={"image": [-2, -1]}, size=20, fit="pad")
    assert [each["bbox"].tolist() for each in made] == [[[0, 5, 2 * row + 2, 7]] for row in range(3)]


def test_skipping_and_padding_keep_each_sample_with_its_objects(tmp_path):
    table = scenes.write(tmp_path)
    whole = frozen(samples(table, size=32))
    (tmp_path / "images/1.jpeg").write_bytes(b"no image")
    with pytest.warns(feedline.FeedlineWarning, match=r"1\.jpeg"):
        made = samples(table, size=32, on_error="skip", pad_last=True)
    assert [each["index"] for each in made if each.pop("valid")] == [0, *range(2, 9)]
    assert frozen(made) == [whole[each["index"]] for each in made]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fields": [Boxes("bbox")]}, "follows the first image"),
        ({"fields": ["image", Boxes("kind")]}, "4 numbers for each box"),
        ({"fields": ["image", Boxes("outlines")]}, "holds something else"),
        ({"fields": ["image", Keypoints("bbox")]}, r"\(k, 2\)"),
        ({"fields": ["image", Keypoints("points", [1, 0])]}, "2 entries.*3 points"),
        ({"fields": ["image", Boxes("bbox", labels="kind")]}, "not in fields"),
        ({"fields": ["image", Boxes("bbox", labels="one"), "one"]}, "has 2 boxes in 'bbox', and 1 entries"),
        ({"fields": ["image", Boxes("bbox")], "image_transform": abs, "normalize": "rl"}, "would not follow"),
        ({"windows": {"boxes": [0, 1]}}, "own row"),
        ({"augment": [feedline.Mosaic()]}, "needs size"),
        ({"augment": [feedline.Mosaic()], "size": 8, "stack": 2}, "single images"),
        ({"transform": lambda sample, _: {"boxes": []}}, "0 entries in 'boxes', and 2 in 'labels'"),
        ({"transform": lambda sample, _: {"boxes": [[1, 2, 3]]}}, "must return 'boxes'"),
        ({"transform": lambda sample, _: {"image": sample["image"][9:]}}, "did not return 'boxes'"),
    ],
)
def test_what_cannot_work_is_refused(scene, options, message):
    table = scene[:]
    table["one"] = np.arange(len(table))
    with pytest.raises(OptionError, match=message):
        samples(table, **options)


def test_bad_arguments_are_refused():
    for call in (
        lambda: Boxes("a", "yxyx"),
        lambda: Keypoints("a", [0, 0]),
        lambda: feedline.map_back(np.zeros((2, 4)), np.ones((2, 8))),
        lambda: feedline.map_back(np.zeros((2, 5)), np.ones(8)),
    ):
        with pytest.raises(OptionError, match="must"):
            call()


def test_a_transform_may_return_any_number_of_objects(scene):
    def repeat(sample, rng):
        return {key: [*sample[key]] * int(sample["index"]) for key in ("boxes", "labels", "points", "masks")}

    for made, plain in zip(samples(scene, size=32, transform=repeat), samples(scene, size=32), strict=True):
        for key in ("boxes", "labels", "points", "masks"):
            expected = plain[key][np.tile(np.arange(len(plain[key])), plain["index"])]
            assert made[key].dtype == expected.dtype and np.array_equal(made[key], expected)


@pytest.mark.extras
def test_the_manuals_albumentations_transforms_move_boxes_and_masks_with_the_picture(scene, monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    albumentations, names = pytest.importorskip("albumentations"), {}
    example = re.search(r"```python\n(import albumentations.*?)\nfields =", (DOCS / "detection.md").read_text(), re.S)
    exec(example[1], names)
    fields = {key: each for key, each in scenes.fields().items() if key != "points"}
    made = samples(scene, fields=fields, size=(520, 1000), transform=names["augment"])
    assert sum(len(each["boxes"]) for each in made) > 9 and made[2]["masks"].shape == (0, 512, 512)
    for each in made:
        for box, label, mask in zip(each["boxes"], each["labels"], each["masks"], strict=True):
            assert abs(scenes.around(mask) - box).max() < 0.6
            assert mask.sum() < 4000 or scenes.painted(each["image"], label)[mask > 0].mean() > 0.7
    line = re.search(r"`transform=(lambda sample, rng: pipeline\(.*?)`", (DOCS / "guide.md").read_text())[1]
    transform = eval(line, {"pipeline": albumentations.Compose([albumentations.HorizontalFlip(p=1)])})
    fields = {"image": "image", "mask": feedline.Mask("image")}
    flipped, plain = (samples(scene, fields=fields, batch_size=1, transform=each)[0] for each in (transform, None))
    assert all(np.array_equal(flipped[key], plain[key][:, ::-1]) for key in fields)


@pytest.mark.extras
def test_lists_arrive_on_a_device_and_tensors_map_back(scene):
    torch = pytest.importorskip("torch")
    made = samples(scene, fields=scenes.fields(placement=Placement("bbox")), size=64, fit="pad", device="cpu")
    assert all(isinstance(value, torch.Tensor) for value in made[1].values())
    assert feedline.map_back(made[1]["boxes"], made[1]["placement"]) == pytest.approx(scene["bbox"][1], abs=1e-3)


@pytest.mark.parametrize(("size", "inner", "top", "left"), [((21, 16), (12, 16), 4, 0), ((12, 30), (12, 16), 0, 7)])
@pytest.mark.parametrize("options", [{}, {"color": "gray"}, {"color": "bgr", "interpolation": "bicubic"}])
def test_padding_centres_the_resized_image_on_every_route(table, size, inner, top, left, options):
    expected = samples(table, fields=None, size=inner, **options)[0]["image"]
    margins = (top, size[0] - inner[0] - top), (left, size[1] - inner[1] - left), (0, 0)
    expected = np.pad(expected, margins, constant_values=114)
    options = options | {"size": size, "fit": "pad", "fill": 114}
    for transform in (None, lambda sample, _: sample):
        assert np.array_equal(samples(table, fields=None, transform=transform, **options)[0]["image"], expected)
    frame = samples(table, fields=None)[0]["image"]
    assert np.array_equal(feedline.preprocess(frame, normalize=None, **options), expected)


def test_a_spec_with_annotations_is_stored_as_version_5():
    spec = feedline.Spec(
        batch_size=8,
        size=64,
        fit="pad",
        fill=114,
        augment=[feedline.Mosaic(0.5, center=(0.3, 0.6))],
        fields=["image", Boxes("bbox", "xywh", "kind"), "kind", Keypoints("points", [1, 0]), Placement("bbox")],
    )
    assert feedline.Spec.from_json((DOCS.parent / "tests/stored/spec-5-annotations.json").read_text()) == spec
    for options in ({"fit": "pad"}, {"fill": 1}, {"fields": [Boxes("a")]}, {"augment": spec.augment}):
        assert '"version": 5' in feedline.Spec(batch_size=8, size=8, **options).to_json()


@pytest.mark.parametrize(
    ("box", "format", "message"),
    [
        ([20.0, 14, 10, 4], "xyxy", '100% of the boxes in .* pass format="xywh"'),
        ([20.0, 14, 10, 4], "xywhn", "read as fractions of the image, and look like pixels"),
        ([0.1, 0.2, 0.5, 0.6], "xyxy", "read as pixels, and look like fractions"),
    ],
)
def test_boxes_in_other_units_than_their_format_says_are_warned_of(table, box, format, message):
    table["bbox"] = [[box], [box, box]]
    with pytest.warns(feedline.FeedlineWarning, match=message):
        samples(table, fields=["image", Boxes("bbox", format)])


def test_labels_that_follow_no_boxes_are_warned_of(table):
    table["bbox"], table["kind"], table["text"] = [[[1, 1, 9, 9]] * 2] * 2, [[7, 1]] * 2, ["[7, 1]"] * 2
    for column, remedy in (("kind", "pass labels='labels' to Boxes"), ("text", "types=.'text': .number")):
        with pytest.warns(feedline.FeedlineWarning, match=remedy):
            samples(table, fields={"image": "image", "boxes": Boxes("bbox"), "labels": column})
    linked = samples(table, fields={"image": "image", "boxes": Boxes("bbox", labels="labels"), "labels": "kind"})
    assert linked[0]["labels"].tolist() == [7, 1]
    with pytest.raises(OptionError, match=r"holds text\. Pass types="):
        samples(table, fields=["image", Boxes("text")])


def test_a_mosaic_with_nothing_but_a_label_is_warned_of(table):
    with pytest.warns(feedline.FeedlineWarning, match="no boxes or masks"):
        samples(table, fields=["image", "label"], size=16, augment=[feedline.Mosaic()])
