"""`subset`, `weights` and `stream.table`."""

import json
import shutil

import numpy as np
import pytest

import feedline
from feedline.core.table import catalog_of
from feedline.sampling.selection import split_positions
from tests import pictures
from tests.pictures import frozen, rows
from tests.processes import Daemon
from tests.recordings import write_tub

LABELS = [0] * 32 + [1] * 6 + [2] * 2
WEIGHTS = [0] * 20 + [1] * 19 + [19]
MANY = 150_000
PINNED = 0.008769954, 0.63700018  # Users' splits rely on these.


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    root = tmp_path_factory.mktemp("selection")
    paths = pictures.write_set(root, 40, classes=(), height=8, width=8)
    lines = [f"{path.name},{LABELS[i]},{WEIGHTS[i]},{i - 1},note {i}" for i, path in enumerate(paths)]
    (root / "small.csv").write_text("\n".join(["path,label,weight,signed,note", *lines]))
    (root / "many.txt").write_text("".join(f"{i % 40:04}.jpg {i}\n" for i in range(MANY)))
    (root / "holes.txt").write_text("".join(f"{i:04}.{'jpg' if i % 4 else 'gone.jpg'}\n" for i in range(40)))
    write_tub(root / "tub", [*range(250), *range(300, 420)])
    names = ("small.csv", "many.txt", "holes.txt", "tub")
    daemon = Daemon(*(f"{name.split('.')[0]}={root / name}" for name in names), "--bind", "tcp://127.0.0.1:0")
    yield daemon
    daemon.stop()


def epoch(daemon, name, **options):
    with daemon.connect(name, **{"batch_size": 16} | options) as stream:
        return rows(stream)


def test_complementary_fractions_cover_every_row_whatever_the_seed(daemon):
    low, high = epoch(daemon, "small", subset=(0, 0.7)), epoch(daemon, "small", subset=(0.7, 1.0), seed=5)
    assert sorted(low + high) == list(range(40)) and 20 < len(low) < 36
    assert sorted(epoch(daemon, "small", subset=[0.0, 0.7], seed=9)) == sorted(low) != low


def test_frames_meet_across_a_split_only_at_the_edges_of_blocks(daemon):
    low, high = (set(epoch(daemon, "tub", subset=part)) for part in ((0, 0.5), (0.5, 1)))
    blocks = [set(range(a, b)) for a, b in ((0, 100), (100, 200), (200, 250), (250, 350), (350, 370))]
    assert low and high and all((block <= low) != (block <= high) for block in blocks)


def test_splits_keep_their_members_when_data_is_added_moved_or_filtered(tmp_path):
    def positions(source):
        table = feedline.index(source)
        names = [path.split("/set")[1].partition("/")[2] for path in table["image"]]
        return dict(zip(names, split_positions(catalog_of(table)), strict=True))

    sources = lambda root: [root, f"{root}/**/*.jpg", sorted(root.rglob("*.jpg"))]
    pictures.write_set(tmp_path / "set", 6, classes=["dog"])
    before = list(map(positions, sources(tmp_path / "set")))
    pictures.write_set(shutil.move(tmp_path / "set", tmp_path / "set2"), 6, classes=["cat"])
    for old, new in zip(before, map(positions, sources(tmp_path / "set2")), strict=True):
        assert old.items() < new.items() and old == before[0]
    assert before[0]["dog/0000.jpg"] == pytest.approx(PINNED[0])

    old = positions(write_tub(tmp_path / "set3", range(200, 350)))
    assert old.items() < positions(write_tub(tmp_path / "set3", [3, 4, *range(200, 420)])).items()
    assert positions(feedline.index(tmp_path / "set3")[30:140]).items() < old.items()
    assert old["images/349_cam_image_array_.jpg"] == pytest.approx(PINNED[1])


def test_rows_and_masks(daemon):
    assert epoch(daemon, "small", subset=[7, 3, 3], shuffle=False) == [7, 3, 3]
    assert sorted(epoch(daemon, "small", subset=np.arange(40) % 2 == 1)) == list(range(1, 40, 2))
    ranks = [epoch(daemon, "small", subset=range(5, 30), rank=rank, world_size=2, batch_size=4) for rank in (0, 1)]
    assert sorted(ranks[0] + ranks[1]) == list(range(5, 30))


def test_rows_and_a_table_that_outgrow_a_message(daemon):
    with daemon.connect("many", batch_size=5, subset=np.arange(MANY)[::-1], shuffle=False) as stream:
        stream.load_state_dict(stream.state_dict() | {"samples": MANY - 5})
        assert [batch["label"].tolist() for batch in stream] == [[4, 3, 2, 1, 0]]
        assert np.array_equal(stream.table["label"], np.arange(MANY))
        assert stream.table["image"][-1].endswith("/0039.jpg")
        assert feedline.Spec.from_json(stream.spec.to_json()) == stream.spec


def test_the_table_over_connect_is_the_whole_sources(daemon):
    with daemon.connect("small", batch_size=8, subset=[4, 9]) as stream:
        table, [batch] = stream.table, stream
    assert table["note"][batch["index"]].tolist() == [f"note {row}" for row in batch["index"]]
    assert sorted(batch) == ["image", "index", "label", "signed", "weight"] and table["weight"].tolist() == WEIGHTS


@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({"weights": "weight"}, WEIGHTS),
        ({"weights": "balanced"}, [1 / LABELS.count(label) for label in LABELS]),
        ({"weights": "balanced", "subset": np.arange(30, 38)}, [0] * 30 + [3] * 2 + [1] * 6 + [0] * 2),
    ],
)
def test_weights_draw_in_proportion_and_afresh_each_epoch(daemon, options, shares):
    with daemon.connect("small", batch_size=40, **options) as stream:
        epochs = [rows(stream) for _ in range(200)]
    assert len(epochs[0]) == len(options.get("subset", LABELS)) and epochs[0] != epochs[1]
    counts = np.bincount(np.ravel(epochs), minlength=40)
    expected = counts.sum() * np.array(shares) / sum(shares)
    assert (np.abs(counts - expected) <= 4.5 * np.sqrt(expected)).all()


@pytest.mark.parametrize("options", [{"weights": "weight"}, {"subset": [39] * 40}])
def test_a_row_that_comes_twice_is_augmented_twice_and_resumes_exactly(daemon, options):
    options = {"batch_size": 10, "augment": [feedline.ColorJitter(0.5, 0.5)]} | options
    with daemon.connect("small", **options) as stream, daemon.connect("small", **options) as resumed:
        batches = iter(stream)
        next(batches)
        resumed.load_state_dict(state := json.loads(json.dumps(stream.state_dict())))
        assert frozen(rest := list(batches)) == frozen(resumed)
    copies = [image.tobytes() for batch in rest for image in batch["image"][batch["index"] == 39]]
    assert len(set(copies)) == len(copies) > 5
    with daemon.connect("small", batch_size=10) as plain:
        pytest.raises(feedline.OptionError, plain.load_state_dict, state).match("another subset or other weights")


@pytest.mark.filterwarnings("ignore::feedline.FeedlineWarning")
def test_a_stand_in_never_comes_from_outside_the_subset(daemon):
    seen = epoch(daemon, "holes", subset=np.arange(10), on_error="replace")
    assert len(seen) == 10 and set(seen) == {1, 2, 3, 5, 6, 7, 9}


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("tub", {"subset": (0, 1e-9)}, "empty: none of the source's 5 blocks"),
        ("small", {"subset": (0, 100)}, "rising fractions"),
        ("small", {"subset": (0.5, 0.5)}, "rising fractions"),
        ("small", {"subset": []}, "empty"),
        ("small", {"subset": [-1]}, "counted from 0"),
        ("small", {"subset": 0.9}, r"such as \(0.0, 0.9\)"),
        ("small", {"subset": [40]}, "row 40, and the source's rows are 0 to 39"),
        ("small", {"subset": [True, False]}, "mask of 2 rows"),
        ("small", {"weights": "nope"}, "no such column. The columns are path, label"),
        ("small", {"weights": "note"}, "one number in each row"),
        ("small", {"weights": "signed"}, r"-1 in row 0 \(.*0000.jpg"),
        ("small", {"weights": "weight", "subset": [0, 1]}, "0 in every row"),
        ("small", {"weights": np.ones(40)}, r'table\["weight"\] = values'),
        ("tub", {"weights": "balanced"}, 'needs a "label"'),
    ],
)
def test_a_mistake_is_refused_at_the_call(daemon, name, options, words):
    pytest.raises(feedline.OptionError, daemon.connect, name, batch_size=2, **options).match(words)


def test_a_changed_table_streams_as_it_was_when_loaded(pets):
    table = feedline.index(pets.folder)
    table = table[table["label"] == 1][::5]
    table["box"] = np.arange(10.0).reshape(5, 2)
    with feedline.load(table, batch_size=5, normalize=None, workers=0) as stream:
        table["box"][:] = 0
        [batch] = stream
        assert np.array_equal(batch["box"], stream.table["box"][batch["index"]]) and batch["box"].sum() == 45
    assert np.array_equal(batch["image"], [pictures.opencv_rgb(pets.paths[25 + 5 * row]) for row in batch["index"]])
