"""Videos are listed as images are. No file here is a real video, since indexing opens none."""

import json
import os
import pickle
import subprocess
import sys
import tarfile
import zipfile

import numpy as np
import pytest

import feedline
from feedline.core.table import catalog_of
from feedline.protocol import packing
from tests.sources.test_account import PETS, make, with_one_warning

pytestmark = pytest.mark.filterwarnings("error")
CLIPS = ["jump/a 1.mp4", "jump/b.AVI", "run/c.webm"]


def names(table, root, column="video"):
    """The column's paths below `root`, if it is a column of videos."""
    catalog = catalog_of(table)
    assert catalog.images[catalog.find(column)].is_of_videos
    return [os.path.relpath(path, root) for path in table[column]]


def test_class_folders(tmp_path):
    table = feedline.index(make(tmp_path, [*CLIPS, "README.md", "run/._c.webm"]))
    assert table.columns == ["video", "label"] and names(table, tmp_path) == CLIPS
    assert table.classes == ["jump", "run"] and table["label"].tolist() == [0, 0, 1]
    assert feedline.index(tmp_path, classes=["run", "sit", "jump"])["label"].tolist() == [2, 2, 0]


def test_a_split_numbers_its_classes_over_all_parts(tmp_path):
    make(tmp_path, [*(f"train/{name}" for name in CLIPS), "val/run/d.mp4"])
    table = feedline.index(tmp_path, split="val")
    assert names(table, tmp_path) == ["val/run/d.mp4"]
    assert table.classes == ["jump", "run"] and table["label"].tolist() == [1]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("jump", CLIPS[:2]),
        ("run/c.webm", CLIPS[2:]),
        ("**", CLIPS),
        ("*/*.{mp4,webm}", CLIPS[::2]),
        ("jump/{b.AVI,gone.mp4}", ["jump/b.AVI", "jump/gone.mp4"]),
        (CLIPS[::-1], CLIPS[::-1]),
        (["run", "jump"], [CLIPS[2], *CLIPS[:2]]),
        ({"video": CLIPS}, CLIPS),
    ],
)
def test_sources_without_labels(tmp_path, monkeypatch, source, expected):
    monkeypatch.chdir(make(tmp_path, CLIPS))
    table = feedline.index(source)
    assert table.columns == ["video"] and names(table, tmp_path) == expected


LABELLED = list(zip(CLIPS, [0, 0, 1], strict=True))


@pytest.mark.parametrize(
    ("name", "text", "column"),
    [
        ("train.txt", "".join(f"{path} {label}\n" for path, label in LABELLED), "video"),
        ("train.csv", "".join(f"{path} {label}\r\n\r\n" for path, label in LABELLED), "video"),
        ("train.csv", "".join(f"{path},{label}\n" for path, label in LABELLED), "video"),
        ("a.csv", "\ufeffLabel;Video\n" + "".join(f"{n};{path}\n".replace("/", "\\") for path, n in LABELLED), "video"),
        ("a.csv", "frame,video_path,label\n" + "".join(f"7,{path},{n}\n" for path, n in LABELLED), "video_path"),
        ("a.csv", "video,path,label\n" + "".join(f"x,{path},{n}\n" for path, n in LABELLED), "path"),
        ("metadata.csv", "file_name,label\n" + "".join(f"{path},{n}\n" for path, n in LABELLED), "file_name"),
        ("a.jsonl", "".join(json.dumps({"video": path, "label": n}) + "\n" for path, n in LABELLED), "video"),
    ],
)
@pytest.mark.parametrize("are_there", [True, False])
def test_manifests(tmp_path, name, text, column, are_there):
    table = feedline.index(make(tmp_path, [(name, text), *CLIPS * are_there]) / name)
    assert column in table.columns and table["label"].tolist() == [0, 0, 1]
    assert names(table, tmp_path) == names(table, tmp_path, column) == CLIPS


@pytest.mark.parametrize(
    "source",
    [
        "id.csv",
        "named.csv",
        "bare.txt",
        "list.json",
        {"id": [7, 8], "label": [1, 0]},
        {"video": [7, 8], "label": [1, 0]},
    ],
)
def test_bare_ids_under_a_root(tmp_path, monkeypatch, source):
    manifests = {"id.csv": "id,label\n7,1\n8,0", "named.csv": "video_id,label\n7,1\n8,0", "bare.txt": "7 1\n8 0"}
    manifests["list.json"] = '[{"id": "7", "label": 1}, {"id": "8", "label": 0}]'
    monkeypatch.chdir(make(tmp_path, ["all/7.webm", "all/8.mp4", *manifests.items()]))
    table = feedline.index(source, root="all")
    assert names(table, tmp_path) == ["all/7.webm", "all/8.mp4"] and table["label"].tolist() == [1, 0]


def test_a_fault_in_a_manifest_of_videos_names_its_line(tmp_path):
    make(tmp_path, [("a.csv", "clip,label\na.mp4,0\n,1\nb.mp4,1\n")])
    with pytest.raises(feedline.DataError, match="line 3 names no video in 'clip'"):
        feedline.index(tmp_path / "a.csv")


def test_types_makes_videos_of_any_names_and_they_stay_videos(tmp_path, monkeypatch):
    monkeypatch.chdir(make(tmp_path, [("a.csv", "still,raw\n1.jpg,1.h264\n2.jpg,2.h264\n")]))
    table = feedline.index("a.csv", types={"raw": "video", "still": "image"})
    assert not catalog_of(table).images["still"].is_of_videos
    for copy in (table, pickle.loads(pickle.dumps(table)), feedline.index([table[:1], table[1:]])):
        assert names(copy, tmp_path) == ["1.h264", "2.h264"]
    sent = packing.unpacked(np.concatenate(packing.packed(catalog_of(table))))
    assert sent.first.is_of_videos
    assert names(feedline.index(["1.h264"], format="videos"), tmp_path) == ["1.h264"]


def test_types_makes_videos_of_a_parquet_files_paths(tmp_path):
    pa, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    parquet.write_table(pa.table({"clip": CLIPS}), make(tmp_path, CLIPS) / "a.parquet")
    assert names(feedline.index(tmp_path / "a.parquet", types={"clip": "video"}), tmp_path) == CLIPS


def test_a_folder_with_images_is_still_of_images(tmp_path):
    table, warning = with_one_warning(make(tmp_path, [*PETS, "cat/purr.mov", "dog/walk.mp4"]))
    assert table.columns == ["image", "label"] and len(table) == 4
    assert "2 files such as" in warning and 'format="videos"' in warning
    assert names(feedline.index(tmp_path, format="videos"), tmp_path) == ["cat/purr.mov", "dog/walk.mp4"]
    assert len(feedline.index(tmp_path / "*/*")) == 4 and len(feedline.index(tmp_path / "*/*", format="videos")) == 2


@pytest.mark.parametrize(
    ("text", "options", "column"),
    [
        ("video,still\na.mp4,all/1.jpg\nb.mp4,all/2.jpg", {}, "still"),
        ("video,id\na.mp4,1\nb.mp4,2", {"root": "all"}, "id"),
        ("video,url\na.mp4,http://127.0.0.1:9/1\nb.mp4,http://127.0.0.1:9/2", {}, "url"),
    ],
)
def test_a_manifest_with_images_is_still_of_images(tmp_path, text, options, column):
    make(tmp_path, ["all/1.jpg", "all/2.jpg", ("a.csv", text)])
    catalog = catalog_of(feedline.index(tmp_path / "a.csv", **options))
    assert list(catalog.images) == [column] and not catalog.first.is_of_videos
    assert catalog.columns["video"].tolist() == ["a.mp4", "b.mp4"]


def test_folders_that_are_named_after_videos_hold_images(tmp_path):
    make(tmp_path, ["a.mp4/1.jpg", "b.mp4/1.jpg"])
    for source in (tmp_path, tmp_path / "{a,b}.mp4", [tmp_path / "a.mp4", tmp_path / "b.mp4"]):
        assert [os.path.basename(path) for path in feedline.index(source)["image"]] == ["1.jpg"] * 2


def test_images_and_videos_are_not_mixed(tmp_path):
    table, warning = with_one_warning(["a.jpg", "b.mp4"])
    assert table.columns == ["image"] and "b.mp4 are bad samples" in warning
    with pytest.raises(feedline.DataError, match=r"holds images in .* and videos in"):
        feedline.index([feedline.index(["a.jpg"]), feedline.index(["b.mp4"])])


def test_the_account_speaks_of_videos(tmp_path):
    make(tmp_path, ["a.mp4", "b.mp4", ("metadata.csv", "file_name,label\nb.mp4,run\na.mp4,jump")])
    _, warning = with_one_warning(tmp_path)
    assert "plain folder of videos, so metadata.csv is left out" in warning and 'format="videos"' in warning
    assert feedline.index(tmp_path, format="videos").columns == ["video"]
    assert feedline.index(tmp_path, format="manifest")["label"].tolist() == [1, 0]
    with pytest.raises(feedline.DataError, match="holds no videos"):
        feedline.index(make(tmp_path / "pets", PETS), format="videos")


def test_an_archive_reads_as_its_folder(tmp_path):
    folder = make(tmp_path / "clips", CLIPS)
    with tarfile.open(tmp_path / "a.tar", "w") as tar, zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        tar.add(folder, "clips")
        for name in CLIPS:
            archive.write(folder / name, name)
    for name in ("a.tar", "a.zip"):
        table = feedline.index(tmp_path / name)
        assert table.classes == ["jump", "run"] and len(names(table, "/")) == 3


def test_other_sources_go_before_the_videos_beside_them(tmp_path):
    make(tmp_path, [*CLIPS, ("notes.txt", "filmed in May"), "splits.zip"])
    for source in (tmp_path, tmp_path / "**"):
        with pytest.raises(feedline.DataError) as caught:
            feedline.index(source)
        assert 'pass format="videos"' in caught.value.__notes__[0]
        assert names(feedline.index(source, format="videos"), tmp_path) == CLIPS


def test_a_shard_of_videos_is_refused(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.add(make(tmp_path / "shard", ["1.cls", "1.mp4", "2.cls", "2.mp4"]), ".")
    with pytest.raises(feedline.DataError, match="videos cannot be read inside shards"):
        feedline.index(tmp_path / "a.tar")
    assert len(feedline.index(tmp_path / "a.tar", format="videos")) == 2


def test_videos_by_url_are_refused(tmp_path):
    url = "http://127.0.0.1:9/a.mp4"
    for source in ([url], {"video": [url]}, make(tmp_path, [("a.csv", f"url,label\n{url},0")]) / "a.csv"):
        with pytest.raises(feedline.DataError, match=r"a\.mp4 is a video, and videos cannot be read by URL"):
            feedline.index(source)


def test_indexing_opens_no_video(tmp_path):
    make(tmp_path, [*(f"train/{name}" for name in CLIPS), "train/run/notes.bin", ("a.txt", f"train/{CLIPS[2]} 0")])
    script = """
import sys, feedline
sys.addaudithook(lambda event, args: event == "open" and str(args[0]).endswith(("mp4", "AVI", "webm")) and print(args))
sources = "train", "train/jump", "train/run/c.webm", "train/*/*", ["train/run/c.webm"], "a.txt"
print(*(len(feedline.index(each)) for each in sources), len(feedline.index(".", split="train")), "av" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout == "3 2 1 3 1 1 3 False\n"
