"""The members of a shard besides its images, as columns."""

import io
import json
import pickle

import numpy as np
import pytest

import feedline
from feedline import Text
from tests.pictures import encoded, picture
from tests.processes import cli
from tests.recordings import write_tar

pytestmark = pytest.mark.filterwarnings("error::feedline.FeedlineWarning")
FIELDS = {"pixels": "image", "caption": "txt", "about": "json", "width": "json.width", "vector": "emb.npy"}
PLAIN = {"batch_size": 5, "normalize": None}


def npy(array, **keywords):
    np.save(file := io.BytesIO(), array, **keywords)
    return file.getvalue()


def caption(i):
    return f"n° {i}, 猫\n" * (i % 3)


def about(i):
    return {"width": 100 + i, "score": None if i == 2 else i / 3, "kind": ["07", "7"][i % 2], "a": {"b": [i, "x"]}}


def sample(i):
    return {
        "png": encoded(picture(i), ".png"),
        "txt": caption(i).encode(),
        "json": json.dumps(about(i)).encode(),
        "emb.npy": npy(np.arange(3, dtype=">f4") + i),
        "boxes.npy": npy(np.full((i % 3, 4), i)),
        "pyd": b"cos\nabort\n(tR.",
    }


def shards(folder, changes=None, count=12):
    """`changes` maps a member's name to other content, or to None to leave it out."""
    for shard in range(2):
        numbers = range(shard * count // 2, (shard + 1) * count // 2)
        members = {f"{i:03}.{suffix}": data for i in numbers for suffix, data in sample(i).items()}
        members = [(name, (changes or {}).get(name, data)) for name, data in members.items()]
        write_tar(folder / f"{shard:03}.tar", [member for member in members if member[1] is not None])
    return folder / "{000..001}.tar"


def rows_of(stream):
    """Checks each batch of `FIELDS` against what was written, and returns the rows."""
    rows = []
    for batch in stream:
        own = batch["index"].tolist()
        assert set(batch) == {*FIELDS, "index"}
        assert np.array_equal(batch["pixels"], [picture(i) for i in own])
        assert (batch["caption"], batch["about"]) == (list(map(caption, own)), list(map(about, own)))
        assert batch["width"].dtype == np.int64 and batch["width"].tolist() == [100 + i for i in own]
        assert batch["vector"].dtype == np.float32 and batch["vector"].tolist() == [[i, i + 1, i + 2] for i in own]
        rows += own
    return rows


def first_batch(source, fields, **options):
    with feedline.load(source, **PLAIN, shuffle=False, workers=0, fields=fields, **options) as stream:
        return stream.peek()


@pytest.mark.parametrize("options", [{"workers": 0}, {"workers": 1, "threads": 2}, {"workers": 1, "threads": 1}])
def test_members_come_with_their_images_also_from_the_cache(tmp_path, options):
    with feedline.load(shards(tmp_path), **PLAIN, fields=FIELDS, **options) as stream:
        for _ in range(3):
            assert sorted(rows_of(stream)) == list(range(12))
        assert stream.sample(4)["caption"] == caption(4) and "parse each sample's .txt, .json" in stream.explain()


def test_through_a_daemon(tmp_path, serve):
    daemon = serve(shards(tmp_path), "--workers", 1)
    for transport in ("auto", "frames"):
        with daemon.connect(**PLAIN, fields=FIELDS, transport=transport, pad_last=False) as stream:
            assert sorted(rows_of(stream)) == list(range(12))
            assert stream.table["txt"].tolist() == list(map(caption, range(12)))
    options = {"batch_size": 5, "size": 8, "fields": ["txt", "image"]}  # The client normalizes these.
    with daemon.connect(**options, transport="frames") as far, daemon.connect(**options) as near:
        assert np.array_equal(far.peek()["image"], near.peek()["image"]) and far.peek()["txt"] == near.peek()["txt"]


def test_each_kind_of_value(tmp_path):
    fields = ["boxes.npy", "json.score", "json.kind", "json.a.b", "json.a.b.0", Text("json"), Text("json.width")]
    batch = first_batch(shards(tmp_path), fields)
    assert [each.tolist() for each in batch["boxes.npy"]] == [[[i] * 4] * (i % 3) for i in range(5)]
    assert np.array_equal(batch["json.score"], [0, 1 / 3, np.nan, 1, 4 / 3], equal_nan=True)
    assert (batch["json.kind"][:2], batch["json.a.b"][1]) == (["07", "7"], [1, "x"])
    assert batch["json.a.b.0"].tolist() == list(range(5)) and batch["json.width"][0] == "100"
    assert json.loads(batch["json"][3]) == about(3)
    np.savez(arrays := io.BytesIO(), x=[1, 2])
    members = {"jpg": b"", "npz": arrays.getvalue(), "wav": b"\0\xff", "cls": b"3\n", "id": b"12", "index": b"9"}
    members |= {"json": b'{"hash": 1180591620717411303424, "x.y": NaN}', "txt": "кот".encode("cp1251")}
    shard = write_tar(tmp_path / "b.tar", [(f"0.{suffix}", data) for suffix, data in members.items()])
    batch = first_batch(
        shard, ["npz.x", "wav", "cls", "id", ".index", "json.hash", "json.x.y", "txt"], encoding="cp1251"
    )
    assert [batch[key].tolist() for key in ("npz.x", "cls", "id", ".index")] == [[[1, 2]], [3], [12], [9]]
    assert (batch["wav"], batch["json.hash"], batch["txt"]) == ([b"\0\xff"], [str(2**70)], ["кот"])
    assert np.isnan(batch["json.x.y"]).all()


def test_members_change_neither_the_default_batch_nor_the_fingerprint(tmp_path):
    source = shards(tmp_path / "a", {"001.json": b"{", "002.txt": None})
    bare = write_tar(tmp_path / "b.tar", [(f"{i:03}.png", sample(i)["png"]) for i in range(12)])
    with feedline.load(source, **PLAIN, workers=0) as one, feedline.load(bare, **PLAIN, workers=0) as other:
        assert one.state_dict() == other.state_dict() and [list(batch) for batch in one] == [["image", "index"]] * 3


def test_a_table_reads_them_on_demand(tmp_path):
    lacking = {f"{i:03}.txt": None for i in range(6)}  # That is all of the first shard.
    table = feedline.index(shards(tmp_path, lacking | {"007.json": None}))
    assert table.columns == ["image", "json", "emb.npy", "boxes.npy", "txt"]
    assert table["TXT"].tolist() == [""] * 6 + list(map(caption, range(6, 12)))
    assert table["json"].tolist() == [None if i == 7 else about(i) for i in range(12)]
    assert table["emb.npy"].shape == (12, 3) and np.isnan(table["json.width"][7])
    kept = pickle.loads(pickle.dumps(table[(table["txt"] != "") & (table["json.width"] > 0)][::-1]))
    assert first_batch(kept, ["txt"])["txt"] == [caption(11), caption(10), caption(8)]
    assert feedline.index(kept, label="json.width")["label"].tolist() == [111, 110, 108]
    kept["txt"] = ["a", "b", "c"]
    assert first_batch(kept, ["txt"])["txt"] == ["a", "b", "c"]
    pytest.raises(KeyError, table.__getitem__, "json.widht").match("No .json member has a value for the key 'widht'")
    shards(tmp_path, {"008.json": b"{"})
    pytest.raises(feedline.DataError, table.__getitem__, "json").match("000.tar has changed since it was indexed")
    damaged = feedline.index(tmp_path)
    pytest.raises(feedline.DataError, damaged.__getitem__, "json").match(r"001\.tar/008\.json is not valid JSON")


BAD = {
    "001.txt": (None, "does not exist"),
    "003.txt": (b"\xff", "is not text in utf-8"),
    "004.json": (b"[" * 600 + b"]" * 600, "nests over 100 levels deep"),
    "006.json": (b"{}", "has no key 'width'"),
    "007.emb.npy": (npy(np.array([{}]), allow_pickle=True), "is damaged, or is no .npy file"),
    "008.emb.npy": (npy(np.zeros(3))[:-1], "is damaged"),
    "010.png": (b"no picture", "is not an image"),
}


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("on_error", ["skip", "replace"])
def test_a_missing_or_damaged_member_is_a_bad_sample(tmp_path, workers, on_error):
    source = shards(tmp_path, {name: data for name, (data, _) in BAD.items()})
    options = {"fields": FIELDS, "workers": workers, "on_error": on_error, "shuffle": False}
    with pytest.warns(feedline.FeedlineWarning) as caught, feedline.load(source, **PLAIN, **options) as stream:
        rows, again = rows_of(stream), rows_of(stream)
    assert rows == again and set(rows) == {0, 2, 5, 9, 11} and len(rows) == (5 if on_error == "skip" else 12)
    text = " ".join(str(each.message) for each in caught)
    assert [name for name, (_, words) in BAD.items() if f".tar/{name} {words}" not in text] == []
    pytest.raises(feedline.DataError, first_batch, source, ["txt"]).match(r"000\.tar/001\.txt does not exist\. Pass")


def test_a_bad_member_beside_cached_images(tmp_path, serve):
    daemon = serve(shards(tmp_path, {"003.txt": None}), "--workers", 1)
    with daemon.connect(**PLAIN) as stream:
        assert len(list(stream)) == 3
    with pytest.warns(feedline.FeedlineWarning), daemon.connect(**PLAIN, fields=FIELDS, on_error="skip") as stream:
        assert sorted(rows_of(stream)) == [0, 1, 2, *range(4, 12)]


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("tokens", [3, 200_000])
def test_transforms_get_them(tmp_path, workers, tokens):
    def transform(sample, rng):
        return {**sample, "txt": sample["txt"].upper(), "json": sample["json"]["a"], "emb.npy": [len(sample["txt"])]}

    def tokenize(batch, rng):
        return {**batch, "ids": np.array([len(text) for text in batch["txt"]]).repeat(tokens).reshape(-1, tokens)}

    options = {"transform": transform, "batch_transform": tokenize, "pad_last": True, "workers": workers}
    with feedline.load(shards(tmp_path), **PLAIN, fields=["image", "txt", "json", "emb.npy"], **options) as stream:
        for batch in stream:
            rows = batch["index"].tolist()
            assert batch["txt"] == [caption(i).upper() for i in rows] and batch["json"] == [about(i)["a"] for i in rows]
            assert batch["ids"][:, -1:].tolist() == batch["emb.npy"].tolist() == [[len(caption(i))] for i in rows]
            assert len(rows) == 5 and np.array_equal(batch["image"], [picture(i) for i in rows])


def test_labels_from_members(tmp_path):
    def shard(*suffixes):
        values = {"json": b'{"label": %d, "tags": ["a", "%d"]}', "jpg": b"%d%d"}
        members = [(f"{i}.{each}", values.get(each, b"0%d%d") % (i, i)) for i in (3, 5) for each in ("jpg", *suffixes)]
        return write_tar(tmp_path / f"{'-'.join(suffixes)}.tar", members)

    assert feedline.index(shard("label.cls"))["label"].tolist() == [33, 55]
    assert feedline.index(shard("cls"), types={"label": "text"}).classes == ["033", "055"]
    assert feedline.index(shard("a.cls", "b.cls"), label="b.cls")["label"].tolist() == [33, 55]
    assert feedline.index(shard("cls"), label="cls").columns == ["image", "label"]
    table = feedline.index(shard("cls", "json"), label="json.label")
    assert (table.columns, table["label"].tolist()) == (["image", "cls", "json", "label"], [3, 5])
    tagged = feedline.index(shard("json"), types={"json.tags": "tags"})
    assert (tagged.classes, tagged["label"].tolist()) == (["3", "5", "a"], [[1, 0, 1], [0, 1, 1]])
    assert feedline.index(shards(tmp_path / "s"), label="json.kind").classes == ["07", "7"]
    for suffixes, option in [(["json"], "json.label"), (["a.cls", "b.cls"], "a.cls")]:
        with pytest.warns(feedline.FeedlineWarning, match=f'pass label="{option}"'):
            assert "label" not in feedline.index(shard(*suffixes))
    pytest.raises(feedline.DataError, feedline.index, shard("json"), label="json.y").match(
        "3.json has no value for 'y'"
    )
    for label, words in [("json", "A whole .json member"), ("image", "holds images"), ("y", "no such column")]:
        pytest.raises(feedline.OptionError, feedline.index, shard("json"), label=label).match(words)


def test_what_cannot_be_asked_for(tmp_path):
    table = feedline.index(shards(tmp_path))
    table["episode"] = 0
    for fields, options, words in [
        (["pyd"], {}, "pickles are never loaded"),
        ([feedline.Image("txt")], {}, r"holds \.txt members"),
        ([Text("emb.npy")], {}, r"holds \.emb\.npy members"),
        (["txt"], {"windows": {"txt": [0, 1]}}, "Store it in the table first"),
    ]:
        pytest.raises(feedline.OptionError, first_batch, table, fields, **options).match(words)


@pytest.mark.slow
def test_check_and_preview(tmp_path):
    source = shards(tmp_path, {"011.txt": None})
    assert "txt: text, missing in 1 samples" in cli("check", source, "--workers", 1).stdout
    flags = "--fields", "image, txt, json, json.a.b", "--batch-size", 2, "--no-shuffle", "-o", tmp_path / "a.png"
    assert "001.png, txt n° 1, 猫\\n, json {'width': 101" in cli("preview", source, *flags).stdout


@pytest.mark.extras
def test_the_values_are_those_of_webdataset(tmp_path):
    webdataset = pytest.importorskip("webdataset")
    suffixes = "0.png", "1.png", "TXT", "json", "emb.npy"
    content = lambda i, suffix: sample(i)["png" if "png" in suffix else suffix.lower()]
    shard = write_tar(
        tmp_path / "a.tar", [(f"v1.0/s{i}.{each}", content(i, each)) for i in range(5) for each in suffixes]
    )
    theirs = list(webdataset.WebDataset(str(shard), shardshuffle=False).decode("rgb8"))
    ours = first_batch(shard, keys := [each.lower() for each in suffixes])
    for key in keys:
        assert all(np.array_equal(one, other[key]) for one, other in zip(ours[key], theirs, strict=True))
