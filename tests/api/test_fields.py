"""`fields`, `windows`, `batch_transform`, `pad_last` and `exif`, against plain Python and OpenCV."""

import io
import json
import os
import textwrap
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image

import feedline
import feedline.rl
from feedline.worker.slots import Slots
from tests import pictures
from tests.marks import slow
from tests.pictures import area, distance, opencv_rgb
from tests.processes import cli

CAPTIONS = ["", "a cat", "猫 🐈\nsur le café", "x" * 2_000_000, "tab\t and \0", "last"]
EPISODES = [0, 0, 0, 0, 1, 1]
# The caller's own process, shared memory with the cache, and frames.
FRAMES = {"workers": 1, "transport": "frames"}
WAYS = [{"workers": 0}, {"workers": 1, "threads": 2}, slow(FRAMES)]
every_way = pytest.mark.parametrize("way", WAYS, ids=["in process", "shared memory", "frames"])


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fields")
    columns = {
        "image": [str(pictures.write(folder / f"é{i}.png", pictures.picture(i))) for i in range(6)],
        "side": [str(pictures.write(folder / f"side{i}.png", pictures.picture(-i % 99, 10 + i, 20))) for i in range(6)],
        "unread": [str(folder / "missing.png")] * 6,
    }
    numbers = {"steering": np.arange(1.0, 7), "action": np.arange(12).reshape(6, 2), "episode": EPISODES}
    return columns | numbers | {"caption": CAPTIONS}


def epochs(table, count=3, **options):
    """With workers, the last comes from the cache."""
    with feedline.load(table, **{"batch_size": 6, "normalize": None, "prefetch": 1} | options) as stream:
        return [batch for _ in range(count) for batch in stream]


def batch_of(table, **options):
    return epochs(table, 1, workers=0, shuffle=False, **options)[0]


@every_way
def test_a_batch_holds_just_its_fields_under_their_keys(table, way):
    fields = {"pixels": "image", "small": feedline.Image("side", 4), "path": feedline.Text("image")}
    for batch in epochs(table, fields=fields | {"text": "CAPTION", "angle": "steering"}, size=(12, 16), **way):
        assert set(batch) == {"index", "pixels", "small", "path", "text", "angle"}
        for at, row in enumerate(batch["index"]):
            assert (batch["path"][at], batch["text"][at], batch["angle"][at]) == (
                table["image"][row],
                CAPTIONS[row],
                row + 1,
            )
            assert distance(batch["pixels"][at], area(pictures.picture(row), 12, 16)) <= 1
            assert distance(batch["small"][at], area(pictures.picture(-row % 99, 10 + row, 20), 4, 4)) <= 1
        assert type(batch["text"]) is list and type(batch["path"][0]) is str


@every_way
def test_images_and_a_transforms_values_come_as_lists_where_their_shapes_differ(table, way):
    def transform(sample, rng):
        row = int(sample["index"])
        added = {
            "boxes": np.full((row, 4), row),
            "even": np.full(3, row),
            "words": ["<", *sample["caption"][:9].split()],
        }
        return {**sample, **added, "caption": sample["caption"].upper()}

    for batch in epochs(table, fields=["side", "caption"], transform=transform, normalize="rl", **way):
        assert batch["even"].shape == (6, 3)
        for at, row in enumerate(batch["index"]):
            assert np.array_equal(batch["side"][at], pictures.picture(-row % 99, 10 + row, 20) / np.float32(255))
            assert np.array_equal(batch["boxes"][at], np.full((row, 4), row)) and batch["even"][at, 0] == row
            assert (batch["caption"][at], batch["words"][at]) == (
                CAPTIONS[row].upper(),
                ["<", *CAPTIONS[row][:9].split()],
            )


@pytest.mark.filterwarnings("ignore::feedline.FeedlineWarning")
@pytest.mark.parametrize("on_error", ["skip", "replace"])
def test_texts_and_lists_stay_with_their_samples_when_others_are_bad(table, on_error):
    damaged = table | {"side": [table["unread"][0], *table["side"][1:3], table["unread"][0], *table["side"][4:]]}
    batch = batch_of(damaged, fields=["side", "caption"], on_error=on_error)
    assert set(batch["index"]) == {1, 2, 4, 5} and batch["caption"] == [CAPTIONS[row] for row in batch["index"]]
    for image, row in zip(batch["side"], batch["index"], strict=True):
        assert np.array_equal(image, pictures.picture(-row % 99, 10 + row, 20))


def test_a_flip_changes_a_renamed_column_and_does_not_ask_about_one_that_is_left_out(table):
    flip = feedline.HorizontalFlip(1, negate=["steering"])
    batch = batch_of(table, fields={"x": "image", "y": "steering"}, windows={"y": [0, 1]}, augment=[flip])
    assert batch["y"][0].tolist() == [-1, -2] and np.array_equal(batch["x"][0], pictures.picture(0)[:, ::-1])
    assert set(batch_of(table, fields=["image"], augment=[feedline.HorizontalFlip()])) == {"image", "index"}


def window(row, offsets):
    """The rows at these offsets, held within the episode, and which lay beyond it."""
    own = [each for each in range(6) if EPISODES[each] == EPISODES[row]]
    return [min(max(row + offset, own[0]), own[-1]) for offset in offsets], [
        row + offset not in own for offset in offsets
    ]


@pytest.mark.parametrize(
    ("way", "pad"), [(WAYS[0], "first"), (WAYS[0], "zeros"), (WAYS[1], "zeros"), slow(FRAMES, "first")]
)
def test_windows_of_every_kind_of_field(table, way, pad):
    windows = {"image": [-2, 0, 1], "later": [3], "action": range(3), "name": [-1, 0], "mask": [0, -1]}
    fields = {"image": "image", "action": "action", "name": feedline.Text("image"), "steering": "steering"}
    fields["later"] = feedline.Image("side", (10, 20))
    side = lambda row: feedline.preprocess(pictures.picture(-row % 99, 10 + row, 20), size=(10, 20), layout="CHW")
    values = {
        "image": lambda row: pictures.picture(row).transpose(2, 0, 1) / np.float32(255),
        "later": side,
        "action": lambda row: table["action"][row],
        "mask": lambda row: pictures.picture(row).transpose(2, 0, 1),
    }
    for mask in ({}, {"mask": feedline.Mask("image")}):  # Only a stream without masks is copied from the cache in bulk.
        chosen = {key: offsets for key, offsets in windows.items() if key in fields | mask}
        for batch in epochs(table, fields=fields | mask, windows=chosen, pad=pad, layout="CHW", normalize="rl", **way):
            assert batch["steering"].shape == (6,) and "steering_is_pad" not in batch
            for at, row in enumerate(batch["index"]):
                for key, offsets in chosen.items():
                    rows, beyond = window(row, offsets)
                    assert batch[f"{key}_is_pad"][at].tolist() == beyond
                    for step, (each, is_beyond) in enumerate(zip(rows, beyond, strict=True)):
                        kept = not (is_beyond and pad == "zeros")
                        expected = table["image"][each] * kept if key == "name" else values[key](each) * kept
                        assert np.array_equal(batch[key][at][step], expected), (key, row, step)


@pytest.mark.parametrize(
    "options",
    [
        {"workers": 0},
        {"workers": 0, "transform": lambda sample, rng: sample},
        {"workers": 0, "batch_size": 8, "pad_last": True},
        {"workers": 1},
    ],
)
def test_images_stay_with_their_rows_when_only_numbers_have_a_window(table, options):
    for batch in epochs(table, windows={"action": range(3)}, **options):
        assert batch["index"].tolist() != sorted(batch["index"])
        assert np.array_equal(batch["image"], [pictures.picture(row) for row in batch["index"]])
        assert np.array_equal(batch["action"], [table["action"][window(row, range(3))[0]] for row in batch["index"]])


def test_a_mask_takes_the_size_of_the_first_image(table):
    own = batch_of(table, size=16, fields={"mask": feedline.Mask("image"), "image": feedline.Image("image", 8)})
    usual = batch_of(table, size=8, fields={"mask": feedline.Mask("image"), "image": "image"})
    assert own["mask"].shape == (6, 8, 8, 3) and np.array_equal(own["mask"], usual["mask"])


@every_way
def test_empty_lists_and_images_of_any_height_can_come_from_a_transform(table, way):
    def transform(sample, rng):
        count = int(sample["index"]) % 3
        lists = {"boxes": [[1, 2, 3, 4]] * count, "tags": ["a"] * count}
        return {"image": sample["image"][: 5 + count], **lists}

    for batch in epochs(table, fields=["image"], size=16, normalize="rl", transform=transform, **way):
        for at, count in enumerate(batch["index"] % 3):
            assert batch["image"][at].shape == (5 + count, 16, 3) and batch["tags"][at] == ["a"] * count
            assert batch["boxes"][at].shape == (count, 4) and batch["boxes"][at].dtype == np.int64


def test_preprocess_finds_the_first_image_among_fields_or_asks_for_it(table):
    def darker(sample, rng):
        return {"pixels": sample["pixels"] // 2}

    options = {"fields": {"pixels": "image", "small": feedline.Image("side", 4)}, "size": 16, "transform": darker}
    live = feedline.preprocess(pictures.picture(0), normalize=None, **options)
    assert live.shape == (16, 16, 3) and np.array_equal(live, batch_of(table, **options)["pixels"][0])
    for unclear in ({"fields": ["side", feedline.Image("x", 4)]}, {"fields": ["side", "x"], "transform": darker}):
        pytest.raises(feedline.OptionError, feedline.preprocess, live, **unclear).match("Put it first in fields")


@pytest.mark.parametrize("pad", ["first", "zeros"])
def test_an_environment_gives_the_windows_that_a_stream_does(table, pad):
    class Replay(gym.Env):
        observation_space = gym.spaces.Box(0, 255, pictures.picture(0).shape, np.uint8)
        action_space = gym.spaces.Discrete(1)

        def reset(self, *, seed=None, options=None):
            return pictures.picture(0), {}

        def step(self, row):
            return pictures.picture(row), 0.0, False, False, {}

    options = {"windows": {"image": [-2, 0], "action": range(3)}, "pad": pad, "size": 16, "normalize": "tf"}
    env, expected = feedline.rl.Preprocess(Replay(), **options), batch_of(table, **options)["image"]
    for _ in range(2):
        assert np.array_equal([env.reset()[0], *(env.step(row)[0] for row in (1, 2, 3))], expected[:4])
    pytest.raises(feedline.OptionError, feedline.rl.Preprocess, Replay(), windows={"image": [1]}).match("steps to come")


def test_one_draw_serves_a_whole_window_and_a_window_stays_within_the_subset(table):
    same = table | {"image": table["image"][:1] * 6}
    augment = [feedline.RandomResizedCrop(), feedline.ColorJitter(0.5)]
    batch = batch_of(same, windows={"image": [-1, 0, 1], "steering": [-1, 1]}, size=8, augment=augment, subset=[1, 2])
    assert (batch["image"] == batch["image"][:, :1]).all() and (batch["image"][0] != batch["image"][1]).any()
    assert batch["steering"].tolist() == [[2, 3], [2, 3]] and batch["steering_is_pad"].tolist() == [
        [True, False],
        [False, True],
    ]


@every_way
def test_a_batch_transform_has_the_last_word_and_is_seeded_for_its_batch(table, way):
    def tokenized(batch, rng):
        batch["image"] += 1
        lengths = [min(len(text), 7) for text in batch["caption"]]
        ids = np.arange(max(lengths)) < np.array(lengths)[:, None]
        noise = np.array([rng.random(), np.random.rand()])
        return {"ids": ids, "image": batch["image"], "rows": batch["index"].tolist(), "noise": noise, "note": "é"}

    options = {"fields": ["image", "caption"], "batch_size": 2, "normalize": "rl", "batch_transform": tokenized}
    batches, again = (
        epochs(table, transform=lambda sample, rng: sample, **options, **way),
        epochs(table, workers=0, **options),
    )
    assert len({tuple(batch["noise"]) for batch in batches}) == 9
    for batch, same in zip(batches, again, strict=True):
        assert list(batch) == ["ids", "image", "rows", "noise", "note"] and batch["note"] == "é"
        assert batch["ids"].sum(1).tolist() == [min(len(CAPTIONS[row]), 7) for row in batch["rows"]]
        assert np.array_equal(batch["image"], [pictures.picture(row) / np.float32(255) + 1 for row in batch["rows"]])
        assert np.array_equal(batch["noise"], same["noise"])


def test_a_daemon_runs_a_named_batch_transform_also_on_cached_batches(serve, pets, tmp_path):
    (tmp_path / "edits.py").write_text(
        textwrap.dedent("""
            mean = lambda batch, rng: {"mean": batch["image"].mean((1, 2, 3)), "index": batch["index"]}
            broken = lambda batch, rng: batch["nope"]
            nothing = lambda batch, rng: None
        """)
    )
    flags = [word for name in ("mean", "broken", "nothing") for word in ("--transform", f"{name}=edits:{name}")]
    daemon = serve(pets.folder, "--workers", 1, *flags, cwd=tmp_path)
    with daemon.connect(batch_size=25, normalize=None, batch_transform="mean", prefetch=1) as stream:
        for batch in (*stream, *stream):
            assert np.allclose(batch["mean"], [opencv_rgb(pets.paths[row]).mean() for row in batch["index"]])
        assert stream.stats().items() >= {"samples": 100, "cache_hits": 50}.items()
    for name, words in (
        ("broken", r"(?s)batch_transform raised.*\[0, 1\].*KeyError"),
        ("nothing", "must return a dict"),
    ):
        with daemon.connect(batch_size=2, shuffle=False, batch_transform=name) as stream:
            pytest.raises(feedline.FeedlineError, stream.peek).match(words)
    pytest.raises(feedline.OptionError, daemon.connect, batch_size=2, batch_transform="other").match("has no transform")


def test_batches_of_varying_size_share_a_few_slots():
    slots, seen = Slots(shared=True), set()
    for size in np.random.default_rng(0).integers(500_000, 2_000_000, 300).tolist():
        slot = slots.take(size)
        assert size <= len(slot.bytes) and (slot.name in seen or len(slot.bytes) < 1.26 * size)
        seen.add(slot.name)
        slots.give_back(slot)
    assert len(seen) <= 10


@pytest.mark.parametrize(("batch_size", "world_size"), [(8, 1), (8, 3), (7, 7), (1, 4), (64, 2), (25, 2)])
def test_pad_last_gives_every_rank_full_batches_whose_valid_samples_are_the_epoch(served, pets, batch_size, world_size):
    valid = []
    for rank in range(world_size):
        options = {"batch_size": batch_size, "rank": rank, "world_size": world_size, "normalize": None}
        with served.connect(pad_last=True, **options) as stream:
            batches = list(stream)
        assert len(batches) == len(stream) == -(-50 // (batch_size * world_size))
        assert all(batch["valid"].all() for batch in batches[:-1]) and batches[-1]["valid"].shape == (batch_size,)
        assert np.array_equal(batches[-1]["image"], [opencv_rgb(pets.paths[row]) for row in batches[-1]["index"]])
        valid += [row for batch in batches for row in batch["index"][batch["valid"]].tolist()]
    assert sorted(valid) == list(range(50))


@pytest.mark.filterwarnings("ignore::feedline.FeedlineWarning")
@pytest.mark.parametrize("transform", [None, lambda sample, rng: sample])
def test_pad_last_also_fills_the_places_of_skipped_samples(table, transform):
    damaged = table | {"image": [table["unread"][0], *table["image"][1:]]}
    batch = batch_of(damaged, batch_size=8, pad_last=True, on_error="skip", transform=transform)
    assert batch["index"].tolist() == [1, 2, 3, 4, 5, 1, 2, 3] and batch["valid"].tolist() == [True] * 5 + [False] * 3
    assert np.array_equal(batch["image"], [pictures.picture(row) for row in batch["index"]])


@pytest.mark.filterwarnings("ignore::feedline.FeedlineWarning")
def test_a_batch_with_no_good_sample_is_all_padding(table):
    damaged = table | {"image": [table["unread"][0], *table["image"][1:]]}
    batches = epochs(damaged, 1, workers=0, shuffle=False, batch_size=1, pad_last=True, on_error="skip")
    assert [batch["valid"].item() for batch in batches] == [False] + [True] * 5


@pytest.mark.slow
def test_no_file_is_blamed_for_a_batch_transform_that_crashes(table):
    def crashing(batch, rng):
        return os._exit(3) if 3 in batch["index"] else batch

    with feedline.load(
        table, batch_size=2, shuffle=False, workers=1, on_error="skip", batch_transform=crashing, prefetch=1
    ) as stream:
        pytest.raises(feedline.DataError, list, stream).match(r"batch_transform crashed .* the rows \[2, 3\]")
        assert stream.stats()["bad_samples"] == 0


@pytest.mark.slow
def test_a_batch_transform_that_hangs_is_named_by_its_batch(table):
    def hanging(batch, rng):
        return time.sleep(600) if 3 in batch["index"] else batch

    with feedline.load(
        table, batch_size=2, shuffle=False, workers=1, timeout=8, batch_transform=hanging, prefetch=1
    ) as stream:
        pytest.raises(feedline.ServiceError, list, stream).match(r"stuck .* the rows \[2, 3\]")


def test_exif_false_leaves_pixels_as_stored_and_has_its_own_cache(serve, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    for name, mode in (("a.jpg", "RGB"), ("b.png", "RGB"), ("c.jpg", "CMYK")):
        Image.fromarray(pictures.grainy(0)).convert(mode).save(tmp_path / name, exif=exif, quality=95)
    (tmp_path / "d.jpg").write_bytes((tmp_path / "a.jpg").read_bytes().replace(b"\xff\xdb", b"junk\xff\xdb", 1))
    stored = [
        np.asarray(Image.open(io.BytesIO(path.read_bytes())).convert("RGB")) for path in sorted(tmp_path.iterdir())
    ]
    daemon = serve(tmp_path, "--workers", 1)
    for applied in (True, False, True, False):
        with daemon.connect(batch_size=4, shuffle=False, normalize=None, exif=applied) as stream:
            assert distance(stream.peek()["image"], np.rot90(stored, -applied, (1, 2))) <= 2


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"fields": ["nope"]}, "fields names 'nope', and there is no such column"),
        ({"fields": ["image", "image"]}, "fields must be a list of different columns"),
        ({"fields": {"index": "steering"}}, 'keys other than "index"'),
        ({"fields": [feedline.Text("steering")]}, "that column holds numbers"),
        ({"fields": [feedline.Mask("caption")]}, "that column holds text"),
        ({"fields": ["image"], "images": ["side"]}, "leave images= out"),
        ({"fields": ["image"], "follow": ["action"], "stack": 2}, "fields leaves it out"),
        ({"fields": {"reward": "steering"}, "transitions": True}, "transitions adds the key 'reward'"),
        ({"fields": {"valid": "steering"}, "pad_last": True}, "pad_last adds the key 'valid'"),
        ({"windows": {"caption": [0]}}, "windows names 'caption', which is no key of the batch"),
        ({"windows": {"image": []}}, "windows must be a dict"),
        ({"windows": {"image": [-0.1]}}, "offsets in whole steps"),
        ({"fields": {"reward": "steering"}, "windows": {"reward": [0]}, "transitions": True}, "transitions=True sets"),
        ({"pad_last": True, "drop_last": True}, "only one of them"),
        ({"batch_transform": "name"}, "takes the batch_transform itself"),
    ],
)
def test_what_does_not_fit_is_refused_at_the_call(table, options, words):
    pytest.raises(feedline.OptionError, feedline.load, table, batch_size=2, workers=0, **options).match(words)


def test_a_spec_is_stored_as_version_2_only_if_it_needs_to_be():
    fields = {"a": feedline.Image("x", 4), "b": feedline.Mask("y", fill=3), "c": feedline.Text("x"), "d": "z"}
    spec = feedline.Spec(
        batch_size=1, fields=fields, windows={"a": range(-1, 1)}, exif=False, pad_last=True, batch_transform="f"
    )
    stored = (Path(__file__).parents[1] / "stored/spec-2.json").read_text()
    assert feedline.Spec.from_json(stored) == feedline.Spec.from_json(spec.to_json()) == spec
    assert [json.loads(each.to_json())["version"] for each in (spec, feedline.Spec(batch_size=1))] == [2, 1]


def test_preview_takes_fields_and_windows_as_flags(table, tmp_path):
    lines = [
        f"{path},{episode},row {row}" for row, (path, episode) in enumerate(zip(table["image"], EPISODES, strict=True))
    ]
    (tmp_path / "list.csv").write_text("\n".join(["path,episode,note", *lines]))
    flags = "--fields", "pixels=Image(path, size=8x12), note", "--windows", "{'pixels': [-1, 0]}", "--no-shuffle"
    done = cli("preview", tmp_path / "list.csv", "-o", tmp_path / "sheet.png", *flags)
    assert done.returncode == 0 and "é3.png, pixels_is_pad 0 0, note row 3" in done.stdout, done.stdout + done.stderr


@pytest.mark.extras
def test_with_torch_texts_stay_texts_and_a_list_holds_tensors(table):
    torch = pytest.importorskip("torch")
    fields = {"side": "side", "path": feedline.Text("side")}
    assert batch_of(table, fields=fields, batch_size=1, to="torch")["path"] == table["side"][:1]
    assert [type(each) for each in batch_of(table, fields=fields, to="torch")["side"]] == [torch.Tensor] * 6
    split = batch_of(table, batch_transform=lambda batch, rng: {"parts": list(torch.arange(3).split([1, 2]))})
    assert [each.tolist() for each in split["parts"]] == [[0], [1, 2]]


def test_nul_survives_json_and_the_table(table, tmp_path):
    captions = ["ends in \0", "a\0b", "plain"]
    records = [{"image": path, "caption": text} for path, text in zip(table["image"], captions, strict=False)]
    (tmp_path / "captions.jsonl").write_text("\n".join(map(json.dumps, records)))
    indexed = feedline.index(tmp_path / "captions.jsonl")
    assert indexed["caption"].tolist() == captions == batch_of(indexed, fields=["caption"])["caption"]
    pytest.raises(feedline.OptionError, indexed.__setitem__, "note", ["a\0", "\ud83d", ""]).match("row 1 has")
