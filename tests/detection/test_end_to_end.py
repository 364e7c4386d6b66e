"""A pretrained detector and COCO's own evaluation agree with Feedline's preprocessing."""

import importlib.util
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import feedline
from tests import detection_sets
from tests.processes import output_of

pytestmark = pytest.mark.extras
# Each test has a cache folder of its own, and the model is worth keeping.
HF_HOME = os.environ.get("HF_HOME") or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "huggingface")
PHOTOS = "n03201208_dining_table.JPEG", "n04509417_unicycle.JPEG"


@pytest.mark.slow
def test_detr_finds_the_same_objects_as_through_its_own_processor(real_data, tmp_path):
    if not all(map(importlib.util.find_spec, ("transformers", "timm"))):
        pytest.skip("transformers and timm are not installed")
    for name in PHOTOS:
        shutil.copy(real_data / "photos" / name, tmp_path)
    environment = os.environ | {"HF_HOME": str(HF_HOME), "HF_HUB_DISABLE_TELEMETRY": "1"}
    photos = output_of([sys.executable, Path(__file__).with_name("run_detr.py"), tmp_path], env=environment)
    if photos is None:
        pytest.skip("facebook/detr-resnet-50 cannot be downloaded")
    assert len(photos) == len(PHOTOS)
    for theirs, ours in photos:
        assert ours["labels"] == theirs["labels"] and len(ours["labels"]) > 10
        np.testing.assert_allclose(ours["scores"], theirs["scores"], atol=0.02)
        np.testing.assert_allclose(ours["boxes"], theirs["boxes"], atol=1)


def average_precision(file, source, map_back=feedline.map_back, **options):
    """Scores the boxes of a letterboxed stream as if a model had predicted them."""
    coco, cocoeval = (pytest.importorskip(f"pycocotools.{name}") for name in ("coco", "cocoeval"))
    fields, results = ["image", "boxes", "category_id", "image_id", feedline.Placement("boxes")], []
    with feedline.load(source, batch_size=4, fields=fields, fit="pad", normalize=None, workers=0, **options) as stream:
        for batch in stream:
            for at, image in enumerate(batch["image_id"].tolist()):
                boxes = map_back(batch["boxes"][at], batch["placement"][at]).tolist()
                for (x, y, right, bottom), category in zip(boxes, batch["category_id"][at].tolist(), strict=True):
                    box = [x, y, right - x, bottom - y]
                    results.append({"image_id": image, "category_id": category, "bbox": box, "score": 1})
    truth = coco.COCO(file)
    for annotation in truth.dataset["annotations"]:
        annotation["id"] += 1  # pycocotools takes a match with the id 0, which Roboflow uses, for no match.
    truth.createIndex()
    evaluation = cocoeval.COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.params.iouThrs = np.append(evaluation.params.iouThrs, 0.999)  # The usual ones end at 0.95.
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats[0]


@pytest.mark.parametrize("options", [{"size": 640}, {"size": (333, 200), "max_side": 500}])
def test_a_real_ground_truth_scores_1_after_letterboxing_and_mapping_back(real_data, options):
    folder = real_data / "detection/coco"
    assert average_precision(folder / "test/_annotations.coco.json", folder, **options) == pytest.approx(1)


@pytest.mark.parametrize("orientation", [1, 6])
def test_so_does_one_with_crowds_empty_images_and_gaps_in_its_ids(tmp_path, orientation):
    file = detection_sets.write_coco(tmp_path, detection_sets.scenes(12, ending=".jpg"), orientation=orientation)
    assert average_precision(file, tmp_path, size=(120, 160)) == pytest.approx(1)
    assert average_precision(file, tmp_path, lambda boxes, _: boxes, size=(120, 160)) < 0.1
