"""A manifest as people really save it gives what a clean one does, or says where and why it cannot."""

import json
import os
import unicodedata

import numpy as np
import pytest

import feedline
from tests.processes import output_of, python

pytestmark = pytest.mark.filterwarnings("error")
NAMES = ["img/007.jpg", "img/café.jpg", "img/two words.jpg"]
CLEAN = "path,label,angle\nimg/007.jpg,cat,0.5\nimg/café.jpg,dog,-0.25\nimg/two words.jpg,cat,1.0\n"
BODY = CLEAN.partition("\n")[2]
SEMICOLONS = CLEAN.replace(",", ";").replace("0.", "0,").replace("1.0", "1")
OBJECTS = [
    {"path": p, "label": c, "angle": a} for p, c, a in zip(NAMES, ["cat", "dog", "cat"], [0.5, -0.25, 1], strict=True)
]
LINES = "".join(json.dumps(each) + "\n" for each in OBJECTS)


@pytest.fixture
def indexed(tmp_path):
    (tmp_path / "img").mkdir()
    for name in NAMES:
        (tmp_path / name).write_bytes(b"x")

    def index(content, name="data.csv", **keywords):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return feedline.index(tmp_path / name, **keywords)

    return index


def relative(table, root):
    return [os.path.relpath(path, root) for path in table["image"]]


SAVED_AS = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 with no mark": CLEAN.encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
    "UTF-32 with no mark": SEMICOLONS.encode("utf-32-le"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "doubled CR": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.strip(),
    "semicolons": SEMICOLONS,
    "sep line": "sep=;\n" + SEMICOLONS,
    "pipes": CLEAN.replace(",", "|"),
    "quoted decimal commas": CLEAN.replace("0.5", '"0,5"').replace("-0.25", '"-0,25"'),
    "all quoted": "".join('"' + line.replace(",", '" , "') + '" \n' for line in CLEAN.splitlines()),
    "backslashes": CLEAN.replace("/", "\\"),
    "another machine": CLEAN.replace("img/", "C:\\Users\\me\\set\\IMG\\"),
    "dot slash": CLEAN.replace("img/", "./img/"),
    "no extensions": CLEAN.replace(".jpg", ""),
    "spaces": CLEAN.replace(",", " ,\u00a0").replace("\n", "  \n "),
    "letter case": CLEAN.replace("path,label,angle", "PATH,Label,ANGLE").replace("img/two", "IMG/Two"),
    "empty rows": "\n,,\n" + CLEAN.replace("\n", "\n\n,,\n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "titles": "Training set, 2024\nby hand; v2\n\n" + CLEAN,
    "padded title": "Training set,,\n,,\n" + CLEAN,
    "joined files": CLEAN.replace("img/two", "\ufeffpath,label,angle\nimg/two"),
    "Markdown fences": f"```csv\n{CLEAN}```\n",
    "other order": "".join(";".join(line.split(";")[::-1]) + "\n" for line in SEMICOLONS.splitlines()),
    "other names": CLEAN.replace("path,label", "shot,Class"),
    "other spellings of numbers": CLEAN.replace("0.5", "+5E-1").replace("-0.25", "−.25"),
    "JSON Lines": LINES,
    "JSON Lines from Windows": ("\n" + LINES.replace("\n", "\r\n\r\n").replace("/", "\\\\")).encode("utf-16"),
    "JSON with quoted numbers": LINES.replace("0.5", '"0.5"').replace('"label"', '"Label"', 1),
    "JSON Lines in Markdown fences": f"```json\n{LINES}```\n",
    "a JSON array": json.dumps(OBJECTS, indent=2),
}


@pytest.mark.parametrize("how", SAVED_AS)
def test_every_way_of_saving_gives_the_same_table(indexed, tmp_path, how):
    table = indexed(SAVED_AS[how])
    assert relative(table, tmp_path) == NAMES
    assert (table.classes, table["label"].tolist(), table["label"].dtype) == (["cat", "dog"], [0, 1, 0], np.int64)
    assert (table["angle"].tolist(), table["angle"].dtype) == ([0.5, -0.25, 1], np.float32)


@pytest.mark.parametrize("title", ["", "My set\n", "My set,,\n,,\n", "0,1,2\n"])
def test_with_no_header_the_column_after_the_path_is_the_label(indexed, tmp_path, title):
    with pytest.warns(feedline.FeedlineWarning, match='column2 is taken as the label.*label="column2"'):
        table = indexed(title + BODY)
    assert (relative(table, tmp_path), table["label"].tolist()) == (NAMES, [0, 1, 0])
    assert table["column3"].tolist() == [0.5, -0.25, 1]


@pytest.mark.parametrize(
    ("content", "labels", "classes"),
    [
        ("{} 0\n{} 1\n{} 0\n", [0, 1, 0], []),
        ("# made by hand\npath label\n{}   0  \n\n{}\t1\n{} 0", [0, 1, 0], []),
        ("{} golden retriever\n{} cat\n{} cat\n", [1, 0, 0], ["cat", "golden retriever"]),
        ("3\nTraining set\n{} 0\n{} 1\n{} 0\n", [0, 1, 0], []),
        ("{}\n{}\n{}\n", None, []),
        ("file\n{}\n{}\n{}\n", None, []),
        ("{},0.0\n{},1.0\n{},0.0\n", [0, 1, 0], []),
    ],
)
def test_lists(indexed, tmp_path, content, labels, classes):
    table = indexed(content.format(*NAMES), "list")
    assert (relative(table, tmp_path), table.classes) == (NAMES, classes)
    assert table.columns == ["file" if "file" in content else "path" if "path" in content else "image"] + [
        "label"
    ] * bool(labels)
    assert labels is None or (table["label"].tolist(), table["label"].dtype) == (labels, np.int64)


def test_a_path_of_digits_keeps_its_zeros(indexed, tmp_path):
    (tmp_path / "007").write_bytes(b"x")
    assert relative(indexed("image,label\n007,1\n0080,2\n"), tmp_path) == ["007", "0080"]
    assert relative(indexed("id,label\n007,1\n"), tmp_path) == ["007"]


@pytest.mark.parametrize(
    ("cells", "expected", "dtype"),
    [
        (["1", "007", "-3"], [1, 7, -3], "int64"),
        (["TRUE", "false", "True"], [True, False, True], "bool"),
        (["1,234.5", "2,000", "0.5"], [1234.5, 2000, 0.5], "float32"),
        (["1.234,5", "2.000", "0,5"], [1234.5, 2000, 0.5], "float32"),
        (["1\u00a0234,5", "1'000", "1,125"], [1234.5, 1000, 1.125], "float32"),
        (["1,000,000", "2,500", "3"], [1000000, 2500, 3], "int64"),
        (["1602421393.771", "0", "1"], [1602421393.771, 0, 1], "float64"),
        (["1" * 25, "2", "3"], ["1" * 25, "2", "3"], "<U25"),
        (["2024-01-02", "1.2.3", ""], ["2024-01-02", "1.2.3", ""], "<U10"),
    ],
)
def test_numbers(indexed, cells, expected, dtype):
    column = indexed("path,x\n" + "".join(f'{name},"{cell}"\n' for name, cell in zip(NAMES, cells, strict=True)))["x"]
    assert (column.tolist(), column.dtype) == (expected, dtype)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (CLEAN.replace("-0.25", "left"), r"line 3: 'angle' is 'left', which is no number"),
        (CLEAN.replace("-0.25", "1_0"), r"line 3: 'angle' is '1_0'"),
        (CLEAN.replace("-0.25", "-0,25"), r"line 3 has 4 cells, and the header has 3.*decimal comma"),
        ("\n\n" + CLEAN.replace("dog", ""), r"line 5: 'label' is empty"),
        ("path,label\nimg/007.jpg,1\nimg/café.jpg\n", r"line 3: 'label' is empty"),
        ("img/007.jpg 1\nimg/two words.jpg\n", r"line 2: 'label' is empty"),
        (CLEAN.replace("img/café.jpg", ""), r"line 3 names no image"),
        (BODY.replace("img/007.jpg", ""), r"line 1 names no image"),
        (",bee\nimg/007.jpg,dog\n", "line 1 names no image"),
        ('path,note\nimg/007.jpg,"\nimg/café.jpg,"\n', "line 2: a quotation mark"),
        ('path,labels\nimg/007.jpg,"1,10"\n', "line 2: the label '1,10' could be one number or two"),
        (CLEAN.replace("dog", '"dog'), r"line 3: a quotation mark"),
        (CLEAN.replace("dog", "d\0g"), r"line 3: 'label' is .* damaged"),
        (CLEAN.replace("angle", "Label"), "two columns named 'label'"),
        ('path,x\nimg/007.jpg,"1,234"\n', r"line 2: 'x' is '1,234', where the mark could"),
        ("path;x;y\nimg/007.jpg;1.234;0,5\n", r"line 2: 'x' is '1.234', where the mark could"),
        ("path,label\n", "has a header and no rows"),
        ("", "names no image"),
        ("a,b\n1,2\n", "names no image"),
        (LINES.replace('"dog"', "dog"), "line 2 is not valid JSON"),
        (LINES.replace('"label": "dog", ', ""), "line 2: 'label' is empty"),
        (LINES + "3\n", "line 4 is no JSON object"),
        ('{"a": 1}', "no column of images"),
    ],
)
def test_what_cannot_be_read_names_the_file_the_line_and_the_cause(indexed, content, words):
    with pytest.raises(feedline.DataError, match=r"data\.csv.*" + words):
        indexed(content)


@pytest.mark.parametrize(
    "content", [CLEAN.replace("-0.25", gap) for gap in ("", "N/A", "nan")] + [LINES.replace("-0.25", "null")]
)
def test_a_gap_among_numbers_is_nan_and_is_not_silent(indexed, content):
    with pytest.warns(feedline.FeedlineWarning, match=r"data\.csv, line [23]: 'angle' is empty"):
        assert np.array_equal(indexed(content)["angle"], [0.5, np.nan, 1], equal_nan=True)


def test_labels_that_differ_only_in_case_stay_apart_with_a_warning(indexed):
    with pytest.warns(feedline.FeedlineWarning, match="line 3: the label 'Cat'"):
        assert indexed(CLEAN.replace("dog", "Cat")).classes == ["Cat", "cat"]


def test_a_name_that_two_files_are_like_is_not_guessed(indexed, tmp_path):
    for name in ("a.jpg", "A.jpg"):
        (tmp_path / name).write_bytes(b"x")
    assert relative(indexed("A.jpg,0\na.jpg,1\na.JPG,2\n"), tmp_path) == ["A.jpg", "a.jpg", "a.JPG"]


def test_further_columns(indexed, tmp_path):
    row = {"url": "http://host/a.jpg", "file": NAMES[0], "seg": NAMES[1], "box": [1, 2.5], "index": 4, "note": "hi"}
    table = indexed(json.dumps(row | {"episode": "x"}) + "\n" + json.dumps(row | {"episode": "y", "seg": None}))
    assert relative(table, tmp_path) == [NAMES[0]] * 2
    assert table["seg"].tolist() == [str(tmp_path / NAMES[1]), ""]
    assert (table["box"].tolist(), table["source_index"].tolist()) == ([[1, 2.5]] * 2, [4, 4])
    assert (table["note"].tolist(), table["episode"].tolist(), table["step"].tolist()) == (["hi"] * 2, [0, 1], [0, 0])


def test_a_missing_image_shows_the_path_that_was_tried(indexed, tmp_path):
    indexed("path,label\nphotos\\gone.jpg,1\n")
    with feedline.load(tmp_path / "data.csv", batch_size=1, workers=0) as stream:
        pytest.raises(feedline.DataError, stream.peek).match(f"{tmp_path}/photos/gone.jpg does not exist")


def test_several_manifests_merge_their_classes_by_name(indexed, tmp_path):
    indexed(CLEAN, "a.csv"), indexed("file,label,angle\nimg/007.jpg,bee,2\nimg/007.jpg,dog,3\n", "b.csv")
    for source in ([tmp_path / "a.csv", tmp_path / "b.csv"], tmp_path / "*.csv", tmp_path / "{a,b}.csv"):
        table = feedline.index(source)
        assert [table.classes[label] for label in table["label"]] == ["cat", "dog", "cat", "bee", "dog"]
        assert (table.classes, table["angle"].dtype) == (["bee", "cat", "dog"], np.float32)
        assert relative(table, tmp_path) == [*NAMES, NAMES[0], NAMES[0]]
    for other, words in (("img", "of one kind"), ("c.csv", "c.csv are numbers"), ("gone.csv", "does not exist")):
        indexed("path,label,angle\nimg/007.jpg,1,1\n", "c.csv")
        pytest.raises(feedline.DataError, feedline.index, [tmp_path / "a.csv", tmp_path / other]).match(words)


def test_the_sample_manifests(real_data):
    files = sorted((real_data / "awkward/manifests").glob("*.*"))
    assert len(files) == 4
    for file in files:
        table = feedline.index(file)
        assert table["label"].tolist() == [0, 1, 0] and all(map(os.path.exists, table["image"]))
        assert file.suffix != ".csv" or (table.classes, table["angle"].tolist()) == (["cat", "dog"], [0.5, -0.25, 1])


def test_accents_are_one_class_however_they_are_encoded_and_in_any_locale(indexed, tmp_path):
    assert indexed("img/007.jpg,caf\u00e9\nimg/café.jpg,cafe\u0301\n").classes == ["caf\u00e9"]
    code = "import feedline, json, sys; print(json.dumps(feedline.index(sys.argv[1]).classes))"
    bare = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert output_of(python(code, tmp_path / "data.csv"), env=bare) == ["caf\u00e9"]


def test_a_row_of_totals_is_pointed_out(indexed):
    for total in ("Total,all,1.25", ",Sum,1.25", "TOTAL:,,"):
        with pytest.warns(feedline.FeedlineWarning, match="line 5 starts with .* so it is left out"):
            table = indexed(f"{CLEAN}{total}\n")
        assert (len(table), table.classes) == (3, ["cat", "dog"])
    with pytest.warns(feedline.FeedlineWarning, match="line 5 is taken as a sample, though 'Summe'"):
        assert len(indexed(CLEAN + "Summe,alle,1.25\n")) == 4


def test_pictures_that_happen_to_be_named_like_a_cell_change_nothing(indexed, tmp_path):
    for name in ("label.png", "angle.png", "0.jpg", "1.jpg", "3.jpg", "4.jpg"):
        (tmp_path / name).write_bytes(b"x")
    assert relative(indexed(CLEAN), tmp_path) == relative(indexed(CLEAN.replace("path", "shot")), tmp_path) == NAMES
    table = indexed("label,id\n1,3\n0,4\n")
    assert (relative(table, tmp_path), table["label"].tolist()) == (["3.jpg", "4.jpg"], [1, 0])
    pytest.raises(feedline.DataError, indexed, "a,b\n1,3\n0,4\n").match("both 'a' and 'b' could name the images")


def test_a_first_row_with_a_faulty_path_is_not_taken_for_a_header(indexed, tmp_path):
    assert relative(indexed("a.jgp,bee\nimg/007.jpg,dog\n"), tmp_path) == ["a.jgp", NAMES[0]]
    with pytest.warns(feedline.FeedlineWarning, match="line 1 names no image, and is taken as a title"):
        assert indexed("Cats and dogs, 2020\nimg/007.jpg,0\n")["label"].tolist() == [0]


def test_stray_quotes_in_a_tsv_and_nulls_in_lists(indexed):
    assert indexed('path\tnote\nimg/007.jpg\t"so\nimg/café.jpg\t5"\n')["note"].tolist() == ['"so', '5"']
    with pytest.warns(feedline.FeedlineWarning, match="line 1: 'box' is empty"):
        assert np.array_equal(indexed('{"path": "a.jpg", "box": [0, null]}')["box"], [[0, np.nan]], equal_nan=True)


def test_two_folders_of_another_machine_never_become_one(indexed, tmp_path):
    assert not any(map(os.path.exists, indexed("C:/train/img/007.jpg,0\nC:/val/img/007.jpg,1\n")["image"]))
