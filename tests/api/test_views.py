"""`images=` with masks, cameras and independent views, and flips that carry their labels."""

import json

import cv2
import numpy as np
import pytest
from PIL import Image

import feedline
from feedline import HorizontalFlip, Mask
from tests.marks import slow
from tests.pictures import encoded, frozen, opencv_rgb, write
from tests.processes import Daemon

ROWS = 12
CLASSES = np.array([0, 3, 7, 255], np.uint8)
GEOMETRY = [feedline.RandomResizedCrop((0.2, 1)), HorizontalFlip(negate=[]), feedline.RandomAffine(30, (0.1, 0.1))]


def classes_of(row):
    return CLASSES[np.random.default_rng(row).integers(0, 4, (4, 6))].repeat(16, 0).repeat(16, 1)


def scene(row):
    """Its red channel shows the classes."""
    return np.dstack(
        [classes_of(row), np.tile(np.arange(96, dtype=np.uint8), (64, 1)), np.full((64, 96), row, np.uint8)]
    )


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root, lines = tmp_path_factory.mktemp("views"), []
    for row in range(ROWS):
        classes, kinds = classes_of(row), ("main", "side", "seg", "half", "palette", "deep", "bits", "colour", "depth")
        names = {
            kind: f"{kind}{row}.{'jpg' if kind == 'side' else 'tiff' if kind == 'depth' else 'png'}" for kind in kinds
        }
        write(root / names["main"], scene(row)), write(root / names["colour"], scene(row))
        write(root / names["side"], np.random.default_rng(row).integers(0, 256, (64, 96, 3), np.uint8))
        for kind, stored in {"seg": classes, "half": classes[::2, ::2], "deep": classes * np.uint16(200)}.items():
            cv2.imwrite(str(root / names[kind]), stored)
        cv2.imwrite(str(root / names["depth"]), classes / np.float32(8))
        Image.fromarray(classes > 3).save(root / names["bits"])
        palette = Image.fromarray(classes)
        palette.putpalette(np.random.default_rng(0).bytes(768))
        palette.save(root / names["palette"], transparency=3)
        numbers = {"steering": row / 8 - 0.5, "action": row % 3, "action_values": [row, row + 0.25, row + 0.5]}
        lines.append(names | numbers | {"holes": [names["seg"], "gone.png", ""][max(0, row - 9)]})
    (root / "set.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return root


@pytest.fixture(scope="module")
def daemon(root):
    daemon = Daemon(root / "set.jsonl", "--bind", "tcp://127.0.0.1:0", "--threads", 2, "--workers", 1)
    yield daemon
    daemon.stop()


def whole(daemon, **options):
    with daemon.connect(**{"batch_size": ROWS, "shuffle": False, "normalize": None} | options) as stream:
        return stream.peek()


def test_masks_keep_their_stored_values_and_types(daemon):
    kinds = ("seg", "palette", "deep", "bits", "colour", "depth")
    images = {"image": "main"} | {kind: Mask(kind) for kind in kinds}
    batch = whole(
        daemon, images=images, normalize="imagenet", color="bgr", layout="CHW", augment=[feedline.ColorJitter(1)]
    )
    classes = np.array([classes_of(row) for row in range(ROWS)])
    expected = {
        "seg": classes,
        "palette": classes,
        "deep": classes.astype(np.int32) * 200,
        "depth": classes / np.float32(8),
    }
    expected |= {
        "bits": (classes > 3).astype(np.uint8),
        "colour": np.array([*map(scene, range(ROWS))]).transpose(0, 3, 1, 2),
    }
    assert frozen([{kind: batch[kind] for kind in kinds}]) == frozen([expected])
    assert (batch["image"].shape, batch["image"].dtype) == ((ROWS, 3, 64, 96), np.float32)


def test_a_mask_is_resized_as_pillow_does_by_nearest_neighbour(daemon):
    masks = whole(daemon, images={"mask": Mask("seg")}, roi=(3, 5, 70, 50), size=(23, 101))["mask"]
    crops = [Image.fromarray(classes_of(row)[5:55, 3:73]) for row in range(ROWS)]
    assert np.array_equal(masks, [np.asarray(crop.resize((101, 23), Image.NEAREST)) for crop in crops])


@pytest.mark.parametrize("more", [{}, {"max_side": 60}])
def test_masks_follow_the_geometry_of_their_view_even_at_another_size(daemon, more):
    images = {"a": "main", "b": "main", "mask_a": Mask("seg"), "mask_b": Mask("seg"), "small": Mask("half")}
    batch = whole(daemon, images=images, size=(48, 48), augment=GEOMETRY, **more)
    agreement = lambda image, mask: (batch[image][..., 0] == batch[mask]).mean()
    assert min(agreement("a", "mask_a"), agreement("b", "mask_b"), agreement("a", "small")) > 0.7
    assert agreement("a", "mask_b") < 0.45 and set(np.unique(batch["mask_a"])) == set(CLASSES)
    assert np.array_equal(batch["a"], whole(daemon, size=(48, 48), augment=GEOMETRY, **more)["image"])


def test_fill_is_what_a_turn_brings_into_view(daemon):
    turned = whole(daemon, images={"mask": Mask("seg", fill=99)}, augment=[feedline.RandomAffine((45, 45))])["mask"]
    assert (turned[:, 0, 0] == 99).all() and set(np.unique(turned)) == {99, *CLASSES}


@pytest.mark.parametrize(
    "augment", [[], slow([HorizontalFlip(negate=[])]), GEOMETRY[:2], slow([feedline.ColorJitter(0.5)])]
)
def test_each_camera_is_what_it_would_be_alone_with_or_without_the_cache(daemon, root, augment):
    options = {"batch_size": 5, "size": (20, 30), "augment": augment}
    with feedline.load(root / "set.jsonl", images=["side", "main"], cache=0, workers=0, **options) as stream:
        uncached = [list(stream) for _ in range(3)]
    with daemon.connect(images={"side": "side", "main": "MAIN"}, transport="frames", **options) as stream:
        assert [frozen(stream) for _ in range(3)] == list(map(frozen, uncached)) and stream.stats()["cache_hits"]
    with daemon.connect(images="side", **options) as stream:
        assert all(np.array_equal(a["image"], b["side"]) for a, b in zip(stream, uncached[0], strict=True))


@pytest.mark.filterwarnings("ignore::feedline.FeedlineWarning")
def test_a_bad_mask_is_named_and_takes_its_whole_sample_out(daemon):
    images = {"image": "main", "mask": Mask("holes")}
    pytest.raises(feedline.DataError, whole, daemon, images=images).match(r"gone\.png does not exist")
    pytest.raises(feedline.DataError, whole, daemon, images=images, subset=[11]).match("Row 11 has an empty cell")
    batch = whole(daemon, images=images, on_error="skip", shuffle=True)
    assert sorted(batch["index"]) == list(range(10)) and np.array_equal(batch["image"][..., 0], batch["mask"])


@pytest.mark.parametrize("flip_map", [[1, 2, 0], {0: 1, 1: 2, 2: 0}])
def test_a_flip_carries_its_labels(daemon, flip_map):
    flip = HorizontalFlip(0.5, negate=["steering"], remap={"action": flip_map}, permute={"action_values": flip_map})
    outcomes = []
    with daemon.connect(batch_size=5, normalize=None, augment=[flip], weights="action") as stream:
        assert feedline.Spec.from_json(stream.spec.to_json()) == stream.spec
        for batch in (batch for _ in range(4) for batch in stream):
            for at, row in enumerate(batch["index"]):
                outcomes.append(flipped := batch["image"][at, 0, 0, 1] > 0)
                assert np.array_equal(batch["image"][at], scene(row)[:, :: -1 if flipped else 1])
                assert batch["steering"][at] == (row / 8 - 0.5) * (-1 if flipped else 1)
                assert batch["action"][at] == (row + flipped) % 3
                assert batch["action_values"][at].tolist() == np.roll([row, row + 0.25, row + 0.5], flipped).tolist()
    assert 10 < sum(outcomes) < 38


def test_a_transform_sees_every_image_and_the_flipped_labels(root):
    def transform(sample, rng):
        return {"left": 255 - sample["left"], "area": sample["mask"].sum(), "seen": sample["steering"]}

    images, flip = {"left": "side", "mask": Mask("bits")}, HorizontalFlip(1, negate="steering")
    options = {"images": images, "augment": [flip], "transform": transform, "normalize": None, "shuffle": False}
    with pytest.warns(feedline.FeedlineWarning, match="leaves 'action(_values)?' as it is"):
        stream = feedline.load(root / "set.jsonl", batch_size=2, workers=0, **options)
    with stream:
        batch = stream.peek()
    assert np.array_equal(batch["left"][1], 255 - opencv_rgb(root / "side1.jpg")[:, ::-1])
    assert np.array_equal(batch["area"], batch["mask"].sum((1, 2))) and batch["area"].all()
    assert batch["seen"].tolist() == batch["steering"].tolist() == [0.5, 0.375]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (lambda: {"augment": [HorizontalFlip()]}, r"has 'steering'.*negate=\[\"steering\"\]"),
        (lambda: {"augment": [HorizontalFlip(negate=["steer"])]}, "names 'steer', and there is no such column"),
        (lambda: {"augment": [HorizontalFlip(negate=["main"])]}, "column of numbers"),
        (lambda: {"augment": [HorizontalFlip(negate=["steering"] * 1, remap={"steering": [0]})]}, "only once"),
        (lambda: {"augment": [HorizontalFlip(remap={"action": [1, 0]})]}, "has 2 entries, and the column holds 2"),
        (lambda: {"augment": [HorizontalFlip(remap={"steering": [0]})]}, "whole numbers"),
        (lambda: {"augment": [HorizontalFlip(remap=[0, 1])]}, "a dict from columns"),
        (lambda: {"augment": [HorizontalFlip(permute={"action_values": [0, 0, 1]})]}, "each place once"),
        (lambda: {"augment": [HorizontalFlip(permute={"action_values": [1, 0]})]}, r"shape \(3,\)"),
        (lambda: {"augment": [HorizontalFlip(negate="steering")], "images": {"a": "main", "b": "main"}}, "twice"),
        (lambda: {"images": {"image": "steering"}}, "no column of images. Those are main, side"),
        (lambda: {"images": {"action": "main"}}, "a column of numbers has too"),
        (lambda: {"images": {"index": "main"}}, "other than"),
        (lambda: {"images": {"mask": Mask(3)}}, "name of a column"),
    ],
)
def test_a_mistake_is_refused_at_the_call(daemon, options, words):
    with pytest.raises(feedline.OptionError, match=words):
        daemon.connect(batch_size=2, **options())


def test_a_truncated_mask_is_bad(tmp_path):
    (tmp_path / "a.png").write_bytes(encoded(scene(0), ".png")[:-40])
    with feedline.load([tmp_path / "a.png"], batch_size=1, images=[Mask("image")], workers=0) as stream:
        pytest.raises(feedline.DataError, stream.peek).match("cut short")
