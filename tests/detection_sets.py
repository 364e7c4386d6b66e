"""Small detection sets. Each object is a rectangle of its class's colour on black, so pixels show where it belongs."""

import json
from typing import NamedTuple

import numpy as np
from PIL import Image

CLASSES = ["blue", "green", "red"]
COLOURS = np.array([[0, 0, 255], [0, 255, 0], [255, 0, 0]], np.uint8)
CATEGORY_IDS = [3, 7, 20]
_UNDO = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_90",
    7: "TRANSVERSE",
    8: "ROTATE_270",
}


class Scene(NamedTuple):
    name: str
    height: int
    width: int
    boxes: np.ndarray
    """Whole pixels, as xyxy. They do not overlap."""
    labels: np.ndarray

    @property
    def masks(self):
        masks = np.zeros((len(self.boxes), self.height, self.width), np.uint8)
        for mask, (left, top, right, bottom) in zip(masks, self.boxes, strict=True):
            mask[top:bottom, left:right] = 1
        return masks

    @property
    def pixels(self):
        return np.einsum("nhw,nc->hwc", self.masks, COLOURS[self.labels])

    @property
    def polygons(self):
        return self.boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]]

    @property
    def keypoints(self):
        """For each object, a left and a right point inside it, and one that is not labelled."""
        left, top, right, bottom = self.boxes.T
        middle, zero = (top + bottom) / 2, 0 * top
        points = [
            [0.75 * left + 0.25 * right, middle, zero + 2],
            [0.25 * left + 0.75 * right, middle, zero + 2],
            [zero] * 3,
        ]
        return np.array(points, np.float32).transpose(2, 0, 1)


def scenes(count=6, seed=0, size=None, ending=".png"):
    """Scene i has (i + 1) % 5 objects, each in a quarter of its own. Their sizes vary, unless one is given."""
    rng, made = np.random.default_rng(seed), []
    for at in range(count):
        height, width = size or rng.integers(48, 97, 2).tolist()
        half = np.array([width // 2, height // 2])
        corners = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])[rng.permutation(4)[: (at + 1) % 5]] * half
        starts, ends = (rng.integers(1, half // 3, corners.shape) for _ in range(2))
        boxes = np.hstack([corners + starts, corners + half - ends])
        made.append(Scene(f"{seed}_{at:03}{ending}", height, width, boxes, rng.integers(0, 3, len(boxes))))
    return made


def write_image(path, scene, orientation=1):
    """With an EXIF orientation, the pixels are stored so that the upright image is the scene."""
    path.parent.mkdir(parents=True, exist_ok=True)
    image, exif = Image.fromarray(scene.pixels), Image.Exif()
    if orientation != 1:
        image, exif[0x0112] = image.transpose(Image.Transpose[_UNDO[orientation]]), orientation
    image.save(path, exif=exif, quality=98, subsampling=0)


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def runs_of(mask):
    """COCO's uncompressed run lengths."""
    edges = np.flatnonzero(np.diff(mask.T.ravel().astype(int), prepend=0))
    return {"size": list(mask.shape), "counts": np.diff([0, *edges, mask.size]).tolist()}


def coco_of(scenes, keypoints=False):
    """An image's third object is a crowd, with run lengths. The annotations are not grouped by image."""
    images, annotations = [], []
    for at, scene in enumerate(scenes):
        images.append({"id": 100 + 7 * at, "file_name": scene.name, "width": scene.width, "height": scene.height})
        for own, (left, top, right, bottom) in enumerate(scene.boxes.tolist()):
            annotation = {
                "id": 1000 * own + at + 1,
                "image_id": images[-1]["id"],
                "category_id": CATEGORY_IDS[scene.labels[own]],
                "bbox": [left, top, right - left, bottom - top],
                "area": (right - left) * (bottom - top),
                "iscrowd": int(own == 2),
                "segmentation": runs_of(scene.masks[own]) if own == 2 else [scene.polygons[own].tolist()],
            }
            points = {"keypoints": scene.keypoints[own].ravel().tolist(), "num_keypoints": 2}
            annotations.append(annotation | points if keypoints else annotation)
    categories = [{"id": key, "name": name} for key, name in zip(CATEGORY_IDS, CLASSES, strict=True)]
    annotations.sort(key=lambda each: each["id"])
    return {"info": {}, "images": images, "annotations": annotations, "categories": categories[::-1]}


def write_coco(folder, scenes, split="train2017", keypoints=False, roboflow=False, orientation=1):
    """Returns the JSON file."""
    for scene in scenes:
        write_image(folder / split / scene.name, scene, orientation)
    name = f"{split}/_annotations.coco.json" if roboflow else f"annotations/instances_{split}.json"
    return write_text(folder / name, json.dumps(coco_of(scenes, keypoints)))


def write_yolo(folder, scenes, split="train", kind="boxes", layout="{what}/{split}", orientation=1):
    """`kind` is "boxes", "polygons" or "keypoints". Returns data.yaml, to which each call adds its split."""
    images, labels = (layout.format(what=what, split=split) for what in ("images", "labels"))
    for scene in scenes:
        write_image(folder / images / scene.name, scene, orientation)
        size = np.array([scene.width, scene.height])
        starts, ends = scene.boxes[:, :2] / size, scene.boxes[:, 2:] / size
        numbers = (
            scene.polygons / np.tile(size, 4) if kind == "polygons" else np.hstack([(starts + ends) / 2, ends - starts])
        )
        if kind == "keypoints":
            numbers = np.hstack([numbers, (scene.keypoints / [*size, 1]).reshape(-1, 9)])
        lines = [
            " ".join(f"{each:.8g}" for each in [label, *own]) + "\n"
            for label, own in zip(scene.labels, numbers, strict=True)
        ]
        if lines:
            write_text((folder / labels / scene.name).with_suffix(".txt"), "".join(lines))
    path = folder / "data.yaml"
    start = path.read_text() if path.exists() else f"names: {CLASSES}\n" + "kpt_shape: [3, 3]\n" * (kind == "keypoints")
    return write_text(path, f"{start}{split}: {images}\n")


def write_voc(folder, scenes, split="train"):
    """An image's second object is difficult."""
    for scene in scenes:
        write_image(folder / "JPEGImages" / scene.name, scene)
        text = f"<filename>{scene.name}</filename>\n"
        text += f"<size><width>{scene.width}</width><height>{scene.height}</height></size>\n"
        for own, (left, top, right, bottom) in enumerate(scene.boxes):
            box = f"<xmin>{left + 1}</xmin><ymin>{top + 1}</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax>"
            about = f"<name>{CLASSES[scene.labels[own]]}</name><difficult>{int(own == 1)}</difficult>"
            text += f"<object>{about}<bndbox>{box}</bndbox></object>\n"
        write_text((folder / "Annotations" / scene.name).with_suffix(".xml"), f"<annotation>\n{text}</annotation>\n")
    write_text(
        folder / f"ImageSets/Main/{split}.txt", "".join(f"{scene.name.rpartition('.')[0]}\n" for scene in scenes)
    )
    return folder
