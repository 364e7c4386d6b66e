"""COCO, YOLO, VOC and paired masks, against the scenes that the files were written from."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import feedline
from feedline.core.table import catalog_of
from feedline.imaging.instance_masks import rasterize
from tests import detection_sets as sets
from tests.detection_sets import CLASSES, write_text
from tests.processes import cli

pytestmark = pytest.mark.filterwarnings("error::feedline.FeedlineWarning")
TRAIN, VAL = sets.scenes(6), sets.scenes(2, seed=1)


def space_of(table):
    return catalog_of(table).columns["boxes"].space


def assert_holds(table, scenes, classes=CLASSES):
    assert [path.rpartition("/")[2] for path in table["image"]] == [scene.name for scene in scenes]
    assert table.classes == classes
    for row, scene in enumerate(scenes):
        scale = np.array([scene.width, scene.height, 1] if space_of(table) == "fractions" else [1, 1, 1])
        boxes, labels = table["boxes"][row], table["labels"][row]
        assert (boxes.dtype, boxes.shape, labels.dtype) == (np.float32, scene.boxes.shape, np.int64)
        assert np.allclose(boxes * np.tile(scale[:2], 2), scene.boxes, atol=1e-3)
        assert labels.tolist() == scene.labels.tolist()
        if "masks" in table:
            masks = rasterize(table["masks"][row], None, np.diag(scale), scene.height, scene.width)
            assert np.array_equal(masks, scene.masks)
        if "keypoints" in table:
            assert np.allclose(table["keypoints"][row] * scale, scene.keypoints, atol=1e-3)


def warned(words, source, **options):
    with pytest.warns(feedline.FeedlineWarning, match=words):
        return feedline.index(source, **options)


def edited(path, change):
    whole = json.loads(path.read_text())
    change(whole)
    return write_text(path, json.dumps(whole))


WRITERS = {
    "coco": lambda folder, scenes, split: sets.write_coco(folder, scenes, f"{split}2017", keypoints=True),
    "roboflow coco": lambda folder, scenes, split: sets.write_coco(folder, scenes, split, roboflow=True),
    "yolo": sets.write_yolo,
    "yolo polygons": lambda *given: sets.write_yolo(*given, "polygons", "{split}/{what}"),
    "yolo keypoints": lambda *given: sets.write_yolo(*given, "keypoints"),
    "voc": sets.write_voc,
}


@pytest.mark.parametrize("kind", WRITERS)
def test_each_split_has_its_objects_by_folder_by_file_and_in_a_zip(tmp_path, kind):
    folder = tmp_path / "set"
    WRITERS[kind](folder, VAL, "val")
    file = WRITERS[kind](folder, TRAIN, "train")
    table = feedline.index(folder, split="train")
    assert_holds(table, TRAIN)
    assert ("masks" in table, "keypoints" in table) == (
        "coco" in kind or "polygons" in kind,
        kind in ("coco", "yolo keypoints"),
    )
    assert_holds(table[[4, 3, 3]], [TRAIN[4], TRAIN[3], TRAIN[3]])
    assert_holds(feedline.index(file, split="train", format=kind.replace("roboflow ", "").split()[0]), TRAIN)
    assert_holds(feedline.index(shutil.make_archive(folder, "zip", tmp_path, "set"), split="validation"), VAL)
    both = warned('loaded together.*split="train', folder)
    assert_holds(both[np.argsort([path.rpartition("/")[2] for path in both["image"]])], TRAIN + VAL)
    pytest.raises(feedline.OptionError, feedline.index, folder, split="test").match("no such part. It has")
    backwards = feedline.index(folder, split="train", classes=CLASSES[::-1])
    assert backwards["labels"][3].tolist() == (2 - TRAIN[3].labels).tolist()


def test_format_folder_gives_what_the_first_release_gave(tmp_path):
    sets.write_yolo(tmp_path / "yolo", TRAIN)
    table = feedline.index(tmp_path / "yolo", format="folder")
    assert (table.columns, table.classes) == (["image", "label"], ["images", "labels"])
    sets.write_coco(tmp_path / "coco", TRAIN, "train", roboflow=True)
    assert feedline.index(tmp_path / "coco/train", format="folder").columns == ["image"]
    assert feedline.index(tmp_path / "coco", format="folder", split="train").columns == ["image"]


def test_classes_beside_a_data_yaml_and_json_lines_with_cocos_keys_are_read_as_before(tmp_path):
    for name in ("cat", "dog"):
        sets.write_image(tmp_path / f"train/{name}/1.png", VAL[0])
    write_text(tmp_path / "data.yaml", "train: train\nnames: [cat, dog]\n")
    assert feedline.index(tmp_path, split="train")["label"].tolist() == [0, 1]
    line = json.dumps({"image": "train/cat/1.png", "n": 1, "images": [], "annotations": [{"image_id": 1}]}) + "\n"
    assert len(feedline.index(write_text(tmp_path / "rows.json", line + line))) == 2


def test_class_folders_and_manifests_beside_annotations_are_read_as_before(tmp_path):
    sets.write_coco(tmp_path / "coco", VAL, "other")
    for name in ("cat", "dog"):
        sets.write_image(tmp_path / f"coco/train/{name}/1.png", VAL[0])
    assert feedline.index(tmp_path / "coco", split="train").classes == ["cat", "dog"]
    sets.write_yolo(tmp_path / "yolo", VAL, layout="{what}").unlink()
    write_text(tmp_path / "yolo/train.txt", f"./images/{VAL[1].name}")
    assert_holds(feedline.index(tmp_path / "yolo", split="train", classes=CLASSES), VAL[1:])
    write_text(tmp_path / "yolo/train.csv", f"image,age\nimages/{VAL[0].name},3")
    assert feedline.index(tmp_path / "yolo", split="train").columns == ["image", "age"]


def test_coco_keeps_its_ids_and_crowds(tmp_path):
    table = feedline.index(sets.write_coco(tmp_path, TRAIN))
    assert table["image_id"].tolist() == list(range(100, 142, 7))
    assert (table["height"][2], table["width"][2]) == (TRAIN[2].height, TRAIN[2].width)
    assert table["category_id"][3].tolist() == [sets.CATEGORY_IDS[label] for label in TRAIN[3].labels]
    assert table["iscrowd"][3].tolist() == [0, 0, 1, 0]
    assert table["area"][3].tolist() == TRAIN[3].masks.sum((1, 2)).tolist()


def test_coco_as_other_tools_write_it(tmp_path):
    def change(whole):
        for image in whole["images"]:
            image |= {
                "id": f"i{image['id']}",
                "file_name": f"C:\\set\\{image['file_name']}",
                "width": 1.0 * image["width"],
            }
        for each in whole["annotations"]:
            each |= {"image_id": f"i{each['image_id']}", "iscrowd": False, "bbox": [], "area": None}
        whole["categories"].append({"id": 0, "name": "red"})

    path = edited(sets.write_coco(tmp_path, TRAIN), change)
    path.write_text(json.dumps(json.loads(path.read_text()), indent=2), "utf-16", newline="\r\n")
    assert feedline.index(path).classes == ["red (0)", *CLASSES]
    assert_holds(feedline.index(path, classes=CLASSES), TRAIN)
    (tmp_path / "train2017").rename(tmp_path / "elsewhere")
    warned("do not exist. Pass root=", path)
    assert feedline.index(path, root=tmp_path / "elsewhere")["image"][0] == f"{tmp_path}/elsewhere/{TRAIN[0].name}"


def test_a_large_coco_file_gives_the_same_objects(tmp_path):
    def change(whole):
        whole["annotations"] *= 300
        whole["padding"] = " " * 2**24

    table = feedline.index(edited(sets.write_coco(tmp_path, TRAIN), change))
    assert np.array_equal(table["boxes"][3], np.tile(TRAIN[3].boxes, (300, 1)))
    assert np.array_equal(rasterize(table["masks"][3], range(1196, 1200), np.eye(3), *TRAIN[3][1:3]), TRAIN[3].masks)


def test_coco_splits_with_their_own_ids_share_labels_and_one_without_images_is_left_out(tmp_path):
    def change(whole):
        whole["categories"] = [{"id": 7, "name": "red"}, {"id": 3, "name": "amber"}, {"id": 20, "name": "blue"}]

    sets.write_coco(tmp_path, TRAIN)
    edited(sets.write_coco(tmp_path, VAL, "val2017"), change)
    train, val = (feedline.index(tmp_path, split=name) for name in ("train", "val"))
    assert train.classes == val.classes == ["amber", *CLASSES]
    assert val["labels"][1].tolist() == [[0, 3, 1][label] for label in VAL[1].labels]
    shutil.rmtree(tmp_path / "train2017")
    assert len(warned("no images for the split train2017", tmp_path)) == 2


def test_an_orientation_that_no_size_settles_and_a_resized_image_get_a_warning(tmp_path):
    warned("Feedline assumes before", sets.write_coco(tmp_path / "half", VAL, orientation=3))
    warned(
        "Feedline assumes before", sets.write_coco(tmp_path / "square", sets.scenes(1, size=(60, 60)), orientation=6)
    )
    path = sets.write_coco(tmp_path / "resized", VAL)
    Image.fromarray(VAL[1].pixels[::2, ::2]).save(tmp_path / "resized/train2017" / VAL[1].name)
    warned(f"{VAL[1].name} does not have the width and height", path)


def test_joined_yolo_sets_without_names_keep_their_numbers(tmp_path):
    for name, label in (("a", 2), ("b", 11)):
        sets.write_yolo(tmp_path / name, [VAL[0]._replace(labels=np.array([0]))]).unlink()
        write_text(tmp_path / name / "labels/train/1_000.txt", f"{label} 0.5 0.5 0.1 0.1")
    table = feedline.index([tmp_path / "a", tmp_path / "b"])
    assert (np.concatenate(table["labels"]).tolist(), table.classes) == ([2, 11], list(map(str, range(12))))


@pytest.mark.parametrize("stale", ["labels", "keypoints", "category_id"])
def test_removing_boxes_and_not_their_entries_is_refused(tmp_path, stale):
    table = feedline.index(sets.write_coco(tmp_path, TRAIN, keypoints=True))
    names = ["boxes", "labels", "keypoints", "category_id"]
    for name in set(names) - {stale}:
        table[name] = [each[crowds == 0] for each, crowds in zip(table[name], table["iscrowd"], strict=True)]
    with pytest.raises(feedline.OptionError, match=f"Row 2 .* 2 boxes in 'boxes', and 3 entries in '{stale}'"):
        feedline.load(table, batch_size=1, fields=["image", *names], workers=0)


@pytest.mark.parametrize("ending", [".jpg", ".png"])
@pytest.mark.parametrize("is_upright", [True, False])
def test_the_stated_size_tells_whether_a_turned_image_was_annotated_upright(tmp_path, is_upright, ending):
    def swap(whole):
        whole["images"][0] |= {"width": 80, "height": 50}
        whole["annotations"] = []

    path = sets.write_coco(tmp_path, sets.scenes(1, size=(80, 50), ending=ending), orientation=6)
    assert space_of(feedline.index(path if is_upright else edited(path, swap))) == (
        "upright" if is_upright else "stored"
    )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"bbox": [1, 2, 3]}, r"annotations\[4\].*bbox has 3 numbers"),
        ({"bbox": [1, 2, "x", 4]}, r"annotations\[4\].*bbox\[2\]"),
        ({"bbox": [1, 2, 1e99, 4]}, r"annotations\[4\].*not finite"),
        ({"category_id": None}, r"annotations\[4\].*category_id"),
        ({"bbox": None, "segmentation": []}, r"annotations\[4\].*no bbox"),
        ({"segmentation": [[1, 2, 3]]}, r"annotations\[4\].*polygon has 3 numbers"),
        ({"segmentation": {"size": [2, 2], "counts": [4]}}, r"annotations\[4\].*size \[2, 2\]"),
        ({"keypoints": [1, 2]}, r"annotations\[4\].*keypoints"),
        ({"area": float("nan")}, "line 1 is not valid JSON"),
    ],
)
def test_a_malformed_coco_record_is_named(tmp_path, change, words):
    path = edited(sets.write_coco(tmp_path, TRAIN), lambda whole: whole["annotations"][4].update(change))
    pytest.raises(feedline.DataError, feedline.index, path).match(f"{path.name}.*{words}")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('{"images": [], "annotations": [{"image_id": 1, "id": 2, "caption": "A cat."}]}', "captions"),
        ('{"images": [], "annotations": [{"image_id": 1, "segments_info": []}]}', "panoptic"),
        ('[{"image_id": 1, "category_id": 2, "bbox": [1, 2, 3, 4], "score": 0.5}]', "a model's results"),
        ('{"images": [{"id": 1, "file_name": "a"}, {"id": 1, "file_name": "b"}], "annotations": []}', r"images\[1\]"),
        ('{"images": [{"id": 1,\n"file_name": "a', "line 2 is not valid JSON"),
        ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_other_files_of_coco_are_told_apart(tmp_path, content, words):
    pytest.raises(feedline.DataError, feedline.index, write_text(tmp_path / "a.json", content)).match(words)


@pytest.mark.parametrize("kind", ["boxes", "polygons", "keypoints"])
@pytest.mark.parametrize("layout", ["{what}/{split}", "{split}/{what}"])
def test_yolo_without_a_data_yaml(tmp_path, kind, layout):
    few = [scene._replace(labels=0 * scene.labels) for scene in VAL]
    sets.write_yolo(tmp_path, TRAIN, "train", kind, layout)
    sets.write_yolo(tmp_path, few, "val", kind, layout).unlink()
    table = feedline.index(tmp_path, split="val")
    assert_holds(table, few, ["0", "1", "2"])
    assert ("keypoints" in table, "masks" in table) == (kind == "keypoints", kind == "polygons")
    assert_holds(feedline.index(tmp_path, split="train", classes=CLASSES), TRAIN)
    write_text(tmp_path / layout.format(what="labels", split="train") / "classes.txt", "\r\n".join(CLASSES))
    assert_holds(feedline.index(tmp_path, split="val"), few)


@pytest.mark.parametrize(
    "paths",
    [
        "train: ../train/images\nval: ../valid/images",
        "path: ../datasets/set\ntrain: [train/images]\ntest:",
        "train: /content/drive/set/train/images",
        "train: C:\\Users\\me\\set\\train\\images",
        "path: /gone\ntrain: lists/train.txt",
    ],
)
def test_yolo_paths_as_people_write_them(tmp_path, paths):
    sets.write_yolo(tmp_path, TRAIN, layout="{split}/{what}")
    write_text(tmp_path / "lists/train.txt", "".join(f"data/train/images/{scene.name}\r\n\r\n" for scene in TRAIN))
    path = write_text(tmp_path / "data.yaml", f"\ufeff{paths}\nnames:\n  2: 007\n  0: no\n  1: on\n")
    assert_holds(feedline.index(path, split="train"), TRAIN, ["no", "on", "007"])
    assert_holds(feedline.index(tmp_path / "train"), TRAIN, ["no", "on", "007"])
    if "val" in paths:
        pytest.raises(feedline.OptionError, feedline.index, path, split="val").match("cannot be found")
        assert len(warned("no images for the split val", path)) == 6


def test_yolo_in_a_hub_cache_and_with_labels_beside_the_images(tmp_path):
    sets.write_yolo(tmp_path / "set", TRAIN)
    for number, file in enumerate([each for each in tmp_path.rglob("*") if each.is_file()]):
        file.symlink_to(file.rename(tmp_path / f"blob{number}"))
    assert_holds(feedline.index(tmp_path / "set/data.yaml"), TRAIN)
    sets.write_yolo(tmp_path / "darknet", TRAIN, layout="").unlink()
    write_text(tmp_path / "darknet/obj.names", "\n".join(CLASSES))
    assert_holds(feedline.index(tmp_path / "darknet", format="yolo"), TRAIN)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("0 0.5 0.5 0.1", "has 4 numbers"),
        ("0 0.5 0.5 0.1 0.1 0.93", "has 6 numbers"),
        ("red 0.5 0.5 0.1 0.1", "is not all numbers"),
        ("0 0,5 0,5 0,1 0,1", "is not all numbers"),
        ("0.5 0.5 0.1 0.1 0", "does not start with a class"),
        ("0 nan 0.5 0.1 0.1", "has a number that is not finite"),
        ("0 120 80 30 40", "seems to be in pixels"),
    ],
)
def test_a_malformed_yolo_line_is_named(tmp_path, line, words):
    path = sets.write_yolo(tmp_path, VAL)
    write_text(tmp_path / "labels/train/1_001.txt", f"0 0.5 0.5 0.1 0.1\n\n{line}")
    pytest.raises(feedline.DataError, feedline.index, path).match(f"1_001.txt, line 3 {words}")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("nc: 4", "nc must be"),
        ("kpt_shape: 17", "kpt_shape must be"),
        ("kpt_shape: [2, 2]", "takes 9"),
        ("a: b: c", "line 3"),
    ],
)
def test_a_wrong_data_yaml_is_named(tmp_path, line, words):
    path = sets.write_yolo(tmp_path, VAL)
    pytest.raises(feedline.DataError, feedline.index, write_text(path, path.read_text() + line)).match(words)


def test_voc_counts_from_one_and_keeps_difficult_objects_but_not_their_parts(tmp_path):
    folder = sets.write_voc(tmp_path / "VOCdevkit/VOC2007", VAL)
    box = lambda *ends: "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>".format(*ends)
    whole = f"<object><part><name>head</name>{box(5, 5, 6, 6)}</part><name>red</name>{box(1, 0, 40, 30.5)}</object>"
    path = write_text(folder / "Annotations/1_000.xml", f"<annotation>{whole}</annotation>")
    table = feedline.index(tmp_path, format="voc")
    assert table["boxes"][0].tolist() == [[0, 0, 40, 30.5]] and "head" not in table.classes
    assert (table["difficult"][1].tolist(), table["image_id"].tolist()) == ([0, 1], ["1_000", "1_001"])
    write_text(folder / "ImageSets/Main/red_train.txt", "1_000  1\n1_001 -1\n")
    assert feedline.index(folder, split="red_train")["image_id"].tolist() == ["1_000"]
    write_text(path, path.read_text().replace("40", "forty"))
    pytest.raises(feedline.DataError, feedline.index, folder).match("1_000.xml, object 1 .*xmax is 'forty'")
    write_text(path, "<annotation>\n<object>")
    pytest.raises(feedline.DataError, feedline.index, folder).match("1_000.xml is not valid XML.*line 2")


@pytest.mark.parametrize("layout", ["{what}/{split}", "{split}/{what}"])
def test_masks_are_paired_with_their_images_by_name(tmp_path, layout):
    for split, scenes in (("train", TRAIN), ("val", VAL)):
        images, masks = (tmp_path / layout.format(what=what, split=split) for what in ("images", "masks"))
        masks.mkdir(parents=True)
        for scene in scenes:
            sets.write_image(images / scene.name, scene)
            Image.fromarray(scene.masks.sum(0, np.uint8)).save(masks / scene.name.replace(".", "_mask."))
    with feedline.load(tmp_path, format="masks", split="val", batch_size=1, normalize=None, workers=0) as stream:
        for batch in stream:
            assert np.array_equal(batch["mask"][0], VAL[batch["index"][0]].masks.sum(0))
    (images / VAL[0].name).rename(images / "new.png")
    pytest.raises(feedline.DataError, feedline.index, tmp_path, format="masks", split="val").match(
        "new.png has no mask"
    )
    (images / "new.png").unlink()
    assert len(warned("1_000_mask.png has no image", tmp_path, format="masks", split="val")) == 1


def checked(source):
    done = cli("check", source, "--json", "--workers", "1")
    facts = json.loads(done.stdout)
    assert done.returncode == bool(facts["bad"])
    return facts, {each["path"].rpartition("/")[2]: each["reason"] for each in facts["bad"] + facts["suspect"]}


def test_check_lists_what_is_wrong_with_coco(tmp_path):
    def change(whole):
        whole["annotations"][0]["bbox"][2] = 0
        whole["annotations"][1]["bbox"][0] = 500
        whole["annotations"][2]["category_id"] = 99
        whole["annotations"][3]["image_id"] = 5
        whole["annotations"][4]["segmentation"] = {"size": TRAIN[5][1:3], "counts": "1"}
        whole["images"][4]["width"] = 1000

    facts, reasons = checked(edited(sets.write_coco(tmp_path, TRAIN), change))
    assert sum(facts["classes"].values()) == facts["columns"]["boxes"]["entries"]["total"] == 9
    assert reasons.keys() == {"instances_train2017.json", *(TRAIN[row].name for row in (0, 1, 4, 5))}
    for row, words in ((0, "no area"), (1, "outside the image"), (4, "annotations say 1000"), (5, "run lengths")):
        assert words in reasons[TRAIN[row].name]
    assert all(words in reasons["instances_train2017.json"] for words in ("category_id 99", "image_id 5"))


def test_check_lists_what_is_wrong_with_yolo(tmp_path):
    path = sets.write_yolo(tmp_path, VAL)
    write_text(tmp_path / "labels/train/1_001.txt", "0 0.9 0.5 0.4 0.1\n3 0.5 0.5 0.1 0.1")
    write_text(tmp_path / "labels/train/gone.txt", "")
    assert warned("unknown classes", path)["labels"][1].tolist() == [0]
    _, reasons = checked(path)
    assert reasons.keys() == {"1_001.txt", "1_001.png", "gone.txt"}
    assert "class 3 in line 2" in reasons["1_001.txt"] and "outside" in reasons["1_001.png"]


@pytest.mark.extras
def test_roboflows_coco_agrees_with_pycocotools(real_data):
    theirs = pytest.importorskip("pycocotools.coco").COCO(real_data / "detection/coco/test/_annotations.coco.json")
    table = feedline.index(real_data / "detection/coco")
    assert table["image_id"].tolist() == list(theirs.imgs)
    for key, boxes, labels in zip(table["image_id"], table["boxes"], table["labels"], strict=True):
        own = theirs.imgToAnns[key]
        assert np.allclose(
            np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]),
            np.reshape([each["bbox"] for each in own], (-1, 4)),
            atol=1e-3,
        )
        assert [table.classes[label] for label in labels] == [theirs.cats[each["category_id"]]["name"] for each in own]


def test_roboflows_yolo(real_data):
    table = feedline.index(real_data / "detection/yolo", split="test")
    lines = [
        line for path in (real_data / "detection/yolo/test/labels").iterdir() for line in path.read_text().splitlines()
    ]
    assert (len(table), table.classes, sum(map(len, table["boxes"]))) == (63, ["cone", "cube"], len(lines))


def test_a_blank_line_among_the_names_of_classes_is_warned_of(tmp_path):
    sets.write_yolo(tmp_path, TRAIN, "train").unlink()
    write_text(tmp_path / "classes.txt", "\n".join([CLASSES[0], "", *CLASSES[1:], "", ""]))
    with pytest.warns(feedline.FeedlineWarning, match=r"Line 2 of .*classes\.txt is blank"):
        assert feedline.index(tmp_path).classes == list(CLASSES)
