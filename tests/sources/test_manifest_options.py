"""A doubtful manifest gets one warning that names an option, and that option settles it."""

import csv
import functools
import http.server
import json
import os
import re
import threading

import numpy as np
import pytest
from PIL import Image

import feedline

pytestmark = pytest.mark.filterwarnings("error")
warns = functools.partial(pytest.warns, feedline.FeedlineWarning)


@pytest.fixture
def written(tmp_path):
    def write(content, *images, name="train.csv"):
        for at, image in enumerate(images):
            (tmp_path / image).parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", (4, 4), at).save(tmp_path / image)
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


def labelled(labels, header="path,label"):
    return header + "\n" + "".join(f'{row}.jpg,"{label}"\n' for row, label in enumerate(labels))


def json_lines(**columns):
    rows = zip(*columns.values(), strict=True)
    return "".join(
        json.dumps({"path": f"{i}.jpg", **dict(zip(columns, row, strict=True))}) + "\n" for i, row in enumerate(rows)
    )


def names_of(table):
    return [table.classes[label] for label in table["label"]]


def first_batch(source, **options):
    with feedline.load(source, batch_size=4, shuffle=False, normalize=None, workers=0, **options) as stream:
        return stream.peek()


@pytest.mark.parametrize(
    "content",
    [
        labelled(["cat", "dog"]),
        labelled(["cat", "cat"]),
        labelled(["golden retriever", "labrador retriever", "pug", "hot dog", "dog"]),
        labelled(["tench, Tinca tinca", "goldfish, Carassius auratus", "ostrich"]),
        labelled([f"{color} {thing}" for color in ("red", "blue", "black") for thing in ("shirt", "hat", "dress")] * 2),
        labelled(range(10)),
        labelled(["0.5", "0.50", "1", "1.0"]),
        labelled([f"a photo of {row} cats on a mat" for row in range(20)], "file_name,text"),
        "path,caption\n" + "a.jpg,a cat\na.jpg,a kitten\nb.jpg,a dog\n",
        "path,label,split\na.jpg,cat,train\nb.jpg,dog,train\n",
        "path,label,set\na.jpg,cat,indoor\nb.jpg,dog,outdoor\n",
    ],
)
def test_an_ordinary_manifest_gives_no_warning(written, content):
    assert len(feedline.index(written(content))) == content.count("\n") - 1


@pytest.mark.parametrize(
    ("content", "words", "options"),
    [
        (labelled(["cat"] * 6), "one class", {"label": "label"}),
        (labelled([0] * 6), "one class", {"classes": ["cat", "dog"]}),
        (labelled([f"id{row}" for row in range(9)]), "a class of its own", {"label": "label"}),
        (labelled(["scab", "rust", "scab rust", "rust scab"]), '"label": "tags"', {"types": {"label": "tags"}}),
        (labelled(["0 1", "2 3"]), '"label": "tags"', {"types": {"label": "tags"}}),
        (labelled(["a|b", "c"]), '"label": "tags"', {"types": {"label": "text"}}),
        (labelled(["['a', 'b']", "['c']"], "path,labels"), '"labels": "tags"', {"types": {"labels": "tags"}}),
        (json_lines(label=[["a", "b"], ["c"]]), '"label": "tags"', {"types": {"label": "tags"}}),
        (labelled("079A"), '"label": "text"', {"types": {"label": "text"}}),
        (labelled(["1.1", "1.10", "2"]), "both '1.1' and '1.10'", {"types": {"label": "text"}}),
        (labelled(["007", "7"]), "both '007' and '7'", {"classes": ["7", "007"]}),
        (json_lines(label=["3", "10"]), "strings such as '3'", {"types": {"label": "number"}}),
        (labelled([86399.001, 86399.002], "path,time"), "float32", {"types": {"time": "number"}}),
        (labelled(["pug", "collie"], "path,breed"), 'label="breed"', {"label": "breed"}),
        ("1.jpg,3,2,9,6,cat\n2.jpg,5,1,8,7,dog\n", r"column6 \('cat'\)", {"label": "column6"}),
        ("path,xmin,class\na.jpg,1,cat\nb.jpg,2,dog\na.jpg,3,cat\n", "list of boxes", {"label": "class"}),
        ("a.jpg,cat\na.jpg,pet\nb.jpg,dog\n", "list of labels", {"label": "label"}),
        ("path,label,Set\na.jpg,cat,train\nb.jpg,dog,test\n", "splits test and train.*split=", {"split": "test"}),
        (labelled(["кошка", "пёс"]).encode("cp1251"), "Windows-1252.*encoding=", {"encoding": "cp1251"}),
    ],
)
def test_a_doubt_names_the_option_that_ends_it(written, content, words, options):
    with warns(match=words) as caught:
        assumed = feedline.index(written(content))
    assert len(caught) == 1 and "train.csv" in str(caught[0].message)
    assert len(feedline.index(written(content), **options)) == (1 if "split" in options else len(assumed))


@pytest.mark.parametrize("labels", [["1.1", "1.10", "2"], ["007", "7", "07"], list("079A")])
def test_class_names_that_look_like_numbers_stay_apart(written, labels):
    assert names_of(feedline.index(written(json_lines(label=labels)))) == labels
    with warns(match="read as text"):
        assert names_of(feedline.index(written(labelled(labels)))) == labels


def test_classes_match_cells_as_text_or_else_as_numbers(written):
    assert feedline.index(written(labelled(["007", "12"])), classes=["12", "7", "007"])["label"].tolist() == [2, 0]
    assert feedline.index(written(labelled(["1.0", "3"])), classes=[3, 1])["label"].tolist() == [1, 0]
    assert feedline.index(written(labelled(["10", "2", "K"])), classes=["K", "2", "10"])["label"].tolist() == [2, 1, 0]
    pytest.raises(feedline.DataError, feedline.index, written(labelled("ab")), classes=["a"]).match("'b'.*not in")


def test_json_keeps_its_strings_and_its_keys(written):
    columns = {"zip": ["01234", "99501"], "id": ["1", "2"], "v": ["1.1", "1.10"], "size": ["7", "XL"]}
    table = feedline.index(written(json_lines(**columns, x=[1, 2], X=[3, 4])))
    assert {name: table[name].tolist() for name in table.columns[1:]} == columns | {"x": [1, 2], "X": [3, 4]}


def test_types(written):
    content = "path,t,n,code,pose,labels\na.jpg,86399.001,5,007,[1 2.5],16 0\nb.jpg,86399.002,6,8,[3 4],\n"
    types = {"T": "number", "n": "number", "code": "text", "pose": "number", "label": "tags"}
    table = feedline.index(written(content), types=types)
    assert (table["t"].tolist(), table["n"].dtype) == ([86399.001, 86399.002], np.int64)
    assert (table["code"].tolist(), table["pose"].tolist()) == (["007", "8"], [[1, 2.5], [3, 4]])
    assert (table.classes, table["label"].tolist()) == (["0", "16"], [[1, 1], [0, 0]])


def test_types_names_columns_of_images_and_masks_that_have_no_extensions(written):
    path = written("n,seg,key\n1,m/a,a\n2,m/b,b\n", "a.png", "b.png", "m/a.png", "m/b.png", "1.png", "2.png")
    batch = first_batch(path, types={"key": "image", "seg": "mask"})
    assert (batch["image"][:, 0, 0, 0].tolist(), batch["seg"][:, 0, 0].tolist()) == ([0, 1], [2, 3])
    assert batch["n"].tolist() == [1, 2]


def test_label_sets_the_sources_own_aside(written):
    table = feedline.index(written("path,label,Kind\na.jpg,cat,y\nb.jpg,dog,x\n"), label="kind")
    assert (names_of(table), table["source_label"].tolist()) == (["y", "x"], ["cat", "dog"])


def test_lists_of_numbers_in_cells_are_arrays(written):
    assert feedline.index(written(labelled([[0, 1, 1], [1, 0, 0]])))["label"].tolist() == [[0, 1, 1], [1, 0, 0]]


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        (labelled(["16 0", 5, 1], "path,target"), {}, 'line 2.*types={"target": "tags"}'),
        ("a.jpg 1\nb.jpg 3 4\n", {}, 'line 2 has 3 cells.*types={"label": "tags"}'),
        (labelled(["10", "2", "K"]), {}, 'line 4.*types={"label": "text"}'),
        (labelled("ab"), {"types": {"label": "number"}}, "line 2.*it must be one"),
        (labelled("ab"), {"types": {"nope": "text"}}, "types names 'nope'.*path and label"),
        (labelled("ab"), {"label": "nope"}, "label names 'nope'.*path and label"),
        (labelled("ab"), {"label": "path"}, "holds images"),
        (labelled("ab"), {"root": "nowhere"}, "root is nowhere, and there is no such folder"),
        (labelled("ab"), {"split": "train"}, "has no column such as"),
        (labelled(["train", "val"], "path,split"), {"split": "test"}, "has only train and val"),
        (labelled("猫犬").encode("shift_jis"), {"encoding": "utf-8"}, "is not utf-8.*encoding="),
        (labelled("ab").encode("utf-16")[:-1], {}, "damaged at byte"),
        ("id,breed\n0a1b,pug\n", {}, 'root=.*types={"id": "image"}'),
        ('{"image": ["1.jpg", "2.jpg"], "label": [0, 1]}', {}, "one JSON object for each sample"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12\n", {}, "git lfs pull"),
    ],
)
def test_a_refusal_names_what_helps(written, content, options, words):
    pytest.raises(feedline.FeedlineError, feedline.index, written(content), **options).match(words)


@pytest.mark.parametrize(("encoding", "names"), [("shift_jis", ["犬", "猫"]), ("cp1251", ["кошка", "пёс"])])
def test_encoding(written, encoding, names):
    assert feedline.index(written(labelled(names).encode(encoding)), encoding=encoding).classes == names


def test_windows_lines_among_utf_8_are_read_with_a_warning(written):
    with warns(match="Windows-1252, which gives 'b.jpg,crème €'"):
        table = feedline.index(written("a.jpg,café\n".encode() + "b.jpg,crème €\n".encode("cp1252")))
    assert table.classes == ["café", "crème €"]


def test_a_split_has_the_classes_of_all_rows(written):
    path = written("path,label,Split\na.jpg,ant,train\nb.jpg,bee,train\nc.jpg,bee cat,validation\nd.jpg,,test\n")
    val = feedline.index(path, split="val")
    assert (os.path.basename(*val["image"]), val["label"].tolist(), len(val.classes)) == ("c.jpg", [2], 3)
    train = feedline.index(path, split="train", types={"label": "tags"})
    assert (train.classes, train["label"].tolist()) == (["ant", "bee", "cat"], [[1, 0, 0], [0, 1, 0]])
    assert feedline.index(path, split="test").columns == ["path", "split"]


@pytest.mark.parametrize(
    ("content", "labels", "classes"),
    [
        ("id,breed\n0a1b,pug\n12,collie\n", [1, 0], ["collie", "pug"]),
        ("id_code,diagnosis\n0a1b,4\n12,0\n", [4, 0], []),
        ("image_id,label\n0a1b.png,0\n12.tif,3\n", [0, 3], []),
        ("/kaggle/input/0a1b.png,0\n/kaggle/input/12.tif,3\n", [0, 3], []),
        ('{"id": "0a1b", "breed": "pug"}\n{"id": 12, "breed": "collie"}\n', [1, 0], ["collie", "pug"]),
    ],
)
def test_the_kaggle_layout_takes_root_alone(written, tmp_path, monkeypatch, content, labels, classes):
    path = written(content, "train_images/0a1b.png", "train_images/12.tif")
    assert feedline.index(path, root="train_images").classes == classes
    monkeypatch.chdir(tmp_path.parent)
    batch = first_batch(path, root=f"{tmp_path.name}/train_images")
    assert (batch["image"][:, 0, 0, 0].tolist(), batch["label"].tolist()) == ([0, 1], labels)


def test_a_label_among_several_columns_is_left_to_the_user(written):
    with warns(match='label="dx"'):
        table = feedline.index(written("image_id,dx,age\na,nv,30\n", "train/a.png"), root="train")
    assert table.columns == ["image_id", "dx", "age"]


def test_a_missing_first_file_loses_no_row(written):
    table = feedline.index(written("id,breed\nx,pug\ny,pug\nz,collie\n", "train/z.png"), root="train")
    assert names_of(table) == ["pug", "pug", "collie"]


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_files_that_are_all_elsewhere_are_pointed_to(written, tmp_path, on_error):
    remedy = re.escape(f'root="{tmp_path}/train/images"')
    pytest.raises(feedline.DataError, feedline.index, written("id,breed\na,pug\n", "train/images/a.png")).match(remedy)
    with warns(match=remedy), pytest.raises(feedline.DataError, match=remedy) as caught:
        first_batch(written("image_id,label\na.png,1\n"), on_error=on_error)
    assert "on_error" not in str(caught.value)
    pytest.raises(feedline.DataError, first_batch, written("gone.png,1\n")).match("pass root= the folder")


@pytest.mark.extras
def test_root_may_be_a_url(written, tmp_path):
    pytest.importorskip("s3fs")  # It brings fsspec and aiohttp.
    path = written("path,label\na.png,1\nb.png,0\n", "web/a.png", "web/b.png")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            for source, root in ((path, f"{url}/web/"), (f"{url}/train.csv", "web")):
                assert first_batch(source, root=root)["image"][:, 0, 0, 0].tolist() == [0, 1]
            error = pytest.raises(feedline.DataError, first_batch, f"{url}/train.csv")
            assert "root=" in str(error.value) and "on_error" not in str(error.value)
        finally:
            server.shutdown()


def test_paths_that_start_above_the_manifest(written, tmp_path, monkeypatch):
    image = "Chest-v1/train/v.png"
    assert feedline.index(written(image, image, name="Chest-v1/train.csv"))["image"].tolist() == [f"{tmp_path}/{image}"]
    monkeypatch.chdir(tmp_path)
    with warns(match='taken from the working folder. Pass root="."'):
        assert feedline.index(written(image, name="lists/train.txt"))["image"].tolist() == [f"{tmp_path}/{image}"]


def test_lists_with_a_header_an_id_a_date_or_boxes(written):
    table = feedline.index(written("2\nBald Smiling Young\n1.png -1  1  1\n2.png  1 -1  1\n", "1.png", "2.png"))
    assert {name: table[name].tolist() for name in table.columns[1:]} == {
        "bald": [-1, 1],
        "smiling": [1, -1],
        "young": [1, 1],
    }
    assert feedline.index(written("image_id x y\n1.png 3 4\n")).columns == ["image_id", "x", "y"]
    table = feedline.index(written("1 001.Gull/a.png\n2 002.Tern/b.png\n", "001.Gull/a.png", "002.Tern/b.png"))
    assert table.columns == ["image", "id"] and all(map(os.path.exists, table["image"]))
    assert feedline.index(written("cat 1.png\ndog 2.png\n")).classes == ["cat", "dog"]
    assert feedline.index(written("1 a.png\n2 b.png\n", "1 a.png", "2 b.png")).columns == ["image"]
    dated = written("1.png 0.000000,2020-01-02 10:00:00:100\n2.png -1.500000,2020-01-02 10:00:00:150\n")
    assert feedline.index(dated, label="column2")["label"].tolist() == [0, -1.5]
    with warns(match="lists boxes"):
        table = feedline.index(written("1.png 1,2,5,6,0 2,2,7,7,1\n2.png 3,1,9,6,1\n3.png\n"))
    assert table["boxes"].tolist() == ["1,2,5,6,0 2,2,7,7,1", "3,1,9,6,1", ""] and "label" not in table


def test_a_list_may_have_any_number_of_tags_on_a_line(written):
    table = feedline.index(written("a.jpg\nb.jpg 10 2\nc.jpg 2\n"), types={"label": "tags"})
    assert (table.classes, table["label"].tolist()) == (["2", "10"], [[0, 0], [1, 1], [1, 0]])


def test_a_very_long_label_does_not_stall_the_checks(written):
    labels = ["1" * 100_000 + "x", "w" * 100_000, "(" + "w," * 50_000]
    assert names_of(feedline.index(written(labelled(labels)))) == labels


def test_hugging_faces_metadata(written):
    objects = [{"bbox": [[1, 2, 3, 4]], "category": [0]}, {"bbox": [], "category": []}]
    rows = [
        {"file_name": f"{i}.png", "depth_file_name": f"d{i}.png", "objects": objects[i], "text": "007"} for i in (0, 1)
    ]
    path = written("\n".join(map(json.dumps, rows)), "0.png", "1.png", "d0.png", "d1.png", name="metadata.jsonl")
    batch = first_batch(path, fields=["image", "depth", "objects", "text"])
    assert (batch["depth"][:, 0, 0, 0].tolist(), batch["text"]) == ([2, 3], ["007", "007"])
    assert list(map(json.loads, batch["objects"])) == objects


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize(
    "cell", ["word, " * 40_000 + "end", "A cat.\nFrom cat.jpg", "See\nb.jpg, too", "1" * 100_000], ids=len
)
def test_long_cells_and_captions_that_name_files(written, separator, cell):
    limit = csv.field_size_limit()
    path = written(f'path{separator}caption\na.png{separator}"{cell}"\n', "a.png")
    table = feedline.index(path)
    assert (table["caption"].tolist(), csv.field_size_limit()) == ([cell], limit)
