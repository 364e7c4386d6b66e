"""What users stored with each format version opens in this release. Never rewrite the files in stored/."""

import json
from pathlib import Path

import pytest

import feedline
from tests.pictures import rows

STORED = Path(__file__).with_name("stored")


def test_a_spec_of_version_1():
    assert feedline.Spec.from_json((STORED / "spec-1.json").read_text()) == feedline.Spec(
        batch_size=8,
        seed=7,
        roi=(1, 2, 20, 10),
        size=(5, 6),
        color="bgr",
        normalize=((0.1, 0.2, 0.3), 0.5),
        layout="CHW",
        dtype="float16",
        max_errors=0.05,
        max_side=99,
        transform="blur",
        augment=[
            feedline.RandomResizedCrop((0.5, 1)),
            feedline.CenterCrop(0.9),
            feedline.HorizontalFlip(0.3),
            feedline.ColorJitter(0.1, 0.2, 0.3, 0.4),
            feedline.RandomAffine(5, (0.1, 0.2), (0.9, 1.1), 3, fill=9),
        ],
    )


def test_a_spec_of_version_5_with_buckets():
    spec = feedline.Spec(batch_size=8, buckets=[(512, 512), (384, 640)], fit="crop")
    assert feedline.Spec.from_json((STORED / "spec-5-buckets.json").read_text()) == spec


def test_a_spec_of_version_4():
    spec = feedline.Spec(
        batch_size=8,
        shuffle_window=4096,
        drop_last_steps=7,
        weights=[0.7, 0.3],
        fields=[feedline.Clip("video", 8, 2, "center")],
    )
    assert feedline.Spec.from_json((STORED / "spec-4.json").read_text()) == spec
    assert json.loads(spec.to_json())["version"] == 4


def test_a_spec_of_version_5_with_augmentations():
    assert feedline.Spec.from_json((STORED / "spec-5-augment.json").read_text()).augment == (
        feedline.RandomCrop(32, (1, 2), True, (1, 2, 3), "edge"),
        feedline.VerticalFlip(0.3),
        feedline.RandomAffine(shear=(1, 2, 3, 4), fill=(4, 5, 6)),
        feedline.RandomGrayscale(0.2),
        feedline.GaussianBlur((3, 5), 1.5, p=0.5),
        feedline.RandAugment(3, 7, 11, "bicubic", 128),
        feedline.TrivialAugmentWide(21, "bilinear"),
        feedline.RandomErasing(0.25, (0.1, 0.2), (0.5, 2), "random"),
        feedline.MixUp(0.8, 10),
        feedline.CutMix(),
    )


def test_a_spec_of_version_3():
    assert feedline.Spec.from_json((STORED / "spec-3.json").read_text()) == feedline.Spec(
        batch_size=8, size=16, layout="CHW", dtype="bfloat16", channels_last=True, device="cuda:1"
    )


# One dataset for each of the two ways of shuffling.
@pytest.mark.parametrize(
    ("samples", "next_rows"),
    [(30, [23, 8, 19, 25, 2, 12, 5, 24, 4, 14]), (5000, [3955, 2824, 3628, 3856, 4675, 3611, 405, 4347, 693, 3871])],
)
def test_a_state_of_version_1_goes_on_with_the_samples_that_were_next(tmp_path, samples, next_rows):
    for i in range(samples):
        (tmp_path / "ab"[i % 2]).mkdir(exist_ok=True)
        (tmp_path / "ab"[i % 2] / f"{i}.pgm").write_bytes(b"P5 1 1 255\n" + bytes([i % 256]))
    with feedline.load(tmp_path, batch_size=10, seed=7, workers=0) as stream:
        stream.load_state_dict(json.loads((STORED / f"state-1-of-{samples}.json").read_text()))
        assert (stream.epoch, rows([next(iter(stream))])) == (3, next_rows)


def test_keys_of_version_1(serve, pets, tmp_path):
    """They were made for this test, and guard nothing."""
    for file in (STORED / "keys-1").iterdir():
        (tmp_path / file.name).touch(0o600)
        (tmp_path / file.name).write_bytes(file.read_bytes())
    with serve(pets.folder, "--workers", 0, keys=tmp_path).connect(batch_size=8) as stream:
        assert stream.classes == ["cat", "dog"]
