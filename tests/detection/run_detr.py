"""Prints as JSON what a pretrained DETR finds in a folder's photos, through its processor and through Feedline.

It prints null if the model cannot be had.
"""

import json
import sys

import PIL.Image
import torch
import transformers
from torchvision.ops import box_convert

import feedline

MODEL = "facebook/detr-resnet-50"
SIZES = [(800, 1066), (1201, 800)]  # What the processor makes of the test's photos.


def through_the_processor(model, processor, path):
    photo = PIL.Image.open(path)
    output = model(**processor(photo, return_tensors="pt"))
    [found] = processor.post_process_object_detection(output, 0.5, [photo.size[::-1]])
    found["boxes"] = found["boxes"].clamp(min=0).minimum(torch.tensor(photo.size * 2))
    return {key: values.tolist() for key, values in found.items()}


def through_feedline(model, batch):
    output, (height, width) = model(batch["image"]), batch["image"].shape[2:]
    scores, labels = output.logits[0].softmax(1)[:, :-1].max(1)
    boxes = box_convert(output.pred_boxes[0], "cxcywh", "xyxy") * torch.tensor([width, height] * 2)
    boxes = torch.from_numpy(feedline.map_back(boxes, batch["placement"][0]))
    found = {"scores": scores, "labels": labels, "boxes": boxes}
    return {key: values[scores > 0.5].tolist() for key, values in found.items()}


def main(folder):
    try:
        processor = transformers.AutoImageProcessor.from_pretrained(MODEL)
        model = transformers.AutoModelForObjectDetection.from_pretrained(MODEL).eval()
    except OSError:
        return None
    fields = {"image": "image", "path": feedline.Text("image"), "placement": feedline.Placement("image")}
    options = {"interpolation": "bilinear", "normalize": "imagenet", "layout": "CHW", "to": "torch", "workers": 0}
    with feedline.load(folder, batch_size=1, buckets=SIZES, fields=fields, **options) as stream:
        return [
            (through_the_processor(model, processor, batch["path"][0]), through_feedline(model, batch))
            for batch in stream
        ]


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    print(json.dumps(main(sys.argv[1])))
