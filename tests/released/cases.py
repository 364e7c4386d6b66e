"""The streams and calls whose results are pinned, written against the first release's public names only."""

import collections
import hashlib
import itertools

import numpy as np

import feedline
from feedline import CenterCrop, ColorJitter, HorizontalFlip, Mask, RandomAffine, RandomResizedCrop
from tests.released import data

CROP, FLIP, JITTER = RandomResizedCrop(), HorizontalFlip(), ColorJitter(0.4, 0.4, 0.4, 0.1)
AFFINE = RandomAffine(20, (0.1, 0.1), (0.8, 1.2), 10, fill=9)
STEERED = HorizontalFlip(negate=["steering"], remap={"action": [0, 2, 1]})
MIRRORED = HorizontalFlip(negate=["gaze"], remap={"action": {1: 2, 2: 1}})
PERMUTED = HorizontalFlip(remap={"action": [0, 2, 1]}, permute={"action_values": [0, 2, 1]})
SMALL, WITH_MASK = {"size": (15, 22)}, {"image": "path", "mask": Mask("seg", fill=7)}

STREAMS = {
    "defaults": ("folder", {}),
    "in order": ("folder", {"shuffle": False, "normalize": None}),
    "another seed, full batches": ("folder", {"seed": 2**63 + 5, "drop_last": True}),
    "a rank": ("folder", {"rank": 2, "world_size": 3}),
    "a large shuffle": ("many", {"batch_size": 1500, "seed": 3}),
    "a split": ("folder", {"subset": (0.2, 0.7)}),
    "repeated rows": ("folder", {"subset": [3, 3, 9, 3, 1], "augment": [FLIP]}),
    "balanced": ("folder", {"weights": "balanced", "augment": [FLIP]}),
    "weighted in a subset": ("manifest", {"weights": "weight", "subset": np.arange(17) % 3 > 0}),
    "imagenet": ("folder", SMALL | {"normalize": "imagenet", "layout": "CHW"}),
    "halved, bgr": ("folder", {"size": (20, 28), "color": "bgr", "normalize": "imagenet"}),
    "enlarged, float16": ("folder", {"size": (47, 90), "normalize": "tf", "dtype": "float16"}),
    "linear, grey": ("folder", SMALL | {"interpolation": "linear", "color": "gray", "normalize": (0.4, 0.2)}),
    "max, mean": ("folder", SMALL | {"color": "mean", "normalize": "max", "layout": "CHW"}),
    "roi": ("folder", {"roi": (3, 5, 31, 20), "normalize": ((0.1, 0.2, 0.3), (1, 2, 3))}),
    "roi and max_side": ("folder", {"roi": (3, 5, 31, 20), "max_side": 12}),
    "centre crop": ("folder", SMALL | {"augment": [CenterCrop(), FLIP]}),
    "two crops, two flips": ("folder", SMALL | {"augment": [FLIP, CenterCrop(0.9), CROP, HorizontalFlip(0.3)]}),
    "jitter": ("folder", SMALL | {"augment": [CROP, JITTER, FLIP], "color": "bgr"}),
    "grey jitter": ("folder", {"augment": [JITTER], "color": "gray"}),
    "skipped": ("damaged", {"on_error": "skip", "augment": [FLIP]}),
    "replaced": ("damaged", {"on_error": "replace", "augment": [FLIP]}),
    "transform": ("folder", SMALL | {"transform": "noisy", "augment": [FLIP], "layout": "CHW"}),
    "JPEGs": ("photos", {"batch_size": 1, "normalize": None}),
    "cropped JPEGs": ("photos", SMALL | {"augment": [CROP, FLIP]}),
    "reduced JPEGs": ("photos", SMALL | {"max_side": 50}),
    "flipped labels": ("manifest", {"augment": [STEERED]}),
    "a mask": ("manifest", SMALL | {"images": WITH_MASK, "augment": [CROP, STEERED], "layout": "CHW"}),
    "two cameras": ("manifest", SMALL | {"images": ["path", "side"], "augment": [CROP]}),
    "two views": ("manifest", SMALL | {"images": {"a": "path", "b": "path", "m": Mask("seg")}, "augment": [CROP]}),
    "no images": ("manifest", {"images": {}}),
    "JSON Lines": ("json_lines", {"stack": 2, "follow": ["pose"]}),
    "Udacity": ("udacity", {"images": ["center", "left", "right"], "augment": [HorizontalFlip(negate=["steering"])]}),
    "a tub's split": ("tub", {"batch_size": 50, "subset": (0.0, 0.5), "stack": 3, "pad": "zeros", "normalize": "tf"}),
    "shards": ("shards", SMALL),
    "events": ("events", {}),
    "stacks": ("events", {"stack": 4, "color": "gray", "layout": "CHW", "normalize": None}),
    "interleaved stacks": ("events", {"stack": 3, "size": (8, 9), "augment": [MIRRORED], "follow": ["gaze"]}),
    "transitions": ("events", {"stack": 2, "transitions": True, "n_step": 3, "gamma": 0.5, "follow": ["gaze"]}),
    "cropped transitions": (
        "events",
        SMALL | {"transitions": True, "augment": [CROP, MIRRORED], "subset": [*range(12)]},
    ),
    "transformed stacks": ("events", {"stack": 2, "pad": "zeros", "transitions": True, "transform": "noisy"}),
    "states": ("states", {"stack": 2, "transitions": True, "n_step": 2, "gamma": 0.5}),
    "runs": ("runs", SMALL | {"stack": 2, "augment": [PERMUTED]}),
}
# OpenCV computes these pixels, and its versions and processors round them differently.
THROUGH_OPENCV = {
    "affine": ("folder", SMALL | {"augment": [FLIP, AFFINE], "normalize": None}),
    "an affine mask": ("manifest", {"images": WITH_MASK, "augment": [AFFINE], "normalize": None}),
    "two-step": ("folder", {"size": (6, 8), "interpolation": "two-step", "normalize": None}),
}
# Their files are compressed, so a probe of their bytes depends on the library that wrote them.
COMPRESSED = ("photos", "events", "runs")


def digest(arrays):
    described = [(each.dtype.str, each.shape, each.tobytes()) for each in map(np.asarray, arrays)]
    return hashlib.sha256(repr(described).encode()).hexdigest()[:16]


def outline(images):
    """The mean of each quarter of the first images: enough to show any other draw or geometry."""
    halves = [half for image in images[:4] for half in np.array_split(image, 2)]
    return [round(float(quarter.mean()), 3) for half in halves for quarter in np.array_split(half, 2, axis=1)]


def of_stream(name, opened):
    """`opened(dataset, **options)` gives a stream. The result has a digest of each key over two epochs."""
    dataset, options = (STREAMS | THROUGH_OPENCV)[name]
    with opened(dataset, **{"batch_size": 5} | options) as stream:
        batches = [batch for _ in range(2) for batch in stream]
        next(iter(stream))
        state = stream.state_dict()
    if dataset in COMPRESSED:
        state["fingerprint"] = state["fingerprint"].partition("-")[0]
    state["fingerprint"] = digest([state["fingerprint"]])
    pixels = {"image", "mask"} if name in THROUGH_OPENCV else ()
    keys = [[key, digest(batch[key] for batch in batches)] for key in batches[0] if key not in pixels]
    outlines = [value for key in batches[-1] if key in pixels for value in outline(batches[-1][key])]
    return {"keys": keys, "outlines": outlines, "state": state, "classes": stream.classes}


def _table(source):
    table = feedline.index(source)
    return [[name, digest([table[name]])] for name in table if table[name].dtype.kind not in "UO"], []


def _preprocessed(_):
    options = [options for dataset, options in STREAMS.values() if dataset == "folder" and "transform" not in options]
    return [digest([feedline.preprocess(data.scene(1), **each)]) for each in options], []


def _autoencoder_loader(sources):
    paths = sorted(sources["folder"].glob("*/*"))
    np.random.seed(1)
    loader = feedline.compat.DataLoader([[0, 4], [9], [2, 1]], paths, is_training=True, infinite_loop=False)
    return [[number, digest([batch])] for number, batch in loader], []


def _imitation_recipe(sources):
    np.random.seed(1)
    batches = feedline.compat.batch_generator(sources["runs"], 3, "policy_loss", flip_map=[0, 2, 1], batch_size=7)
    frames, *others = zip(*itertools.islice(batches, 5), strict=True)
    batches.close()
    state = feedline.compat.make_state(data.scene(1), collections.deque(maxlen=2))
    return list(map(digest, others)), outline(255 * frames[-1][:, -1]) + outline(255 * state[0])


CALLS = {
    "preprocess": _preprocessed,
    "compat.DataLoader": _autoencoder_loader,
    "compat.batch_generator": _imitation_recipe,
    **{
        f"index of {name}": lambda sources, name=name: _table(sources[name])
        for name in ("manifest", "json_lines", "udacity", "tub", "shards", "events", "states", "runs")
    },
}


def of_call(name, sources):
    keys, outlines = CALLS[name](sources)
    return {"keys": keys, "outlines": outlines}


def picklable():
    """What ends up in checkpoints, or crosses to another process as an exception."""
    table = feedline.index(
        {"image": ["/a/1.jpg", "/a/2.jpg"], "label": ["x", "y"], "note": ["p", "q"], "episode": [0, 0]}
    )
    errors = feedline.OptionError, feedline.DataError, feedline.ServiceError, feedline.FeedlineError
    try:
        table["missing"]
    except feedline.OptionError as error:
        raised = error
    return {
        "spec": feedline.Spec(
            batch_size=3,
            subset=[4, 1],
            images=WITH_MASK,
            augment=[CROP, CenterCrop(), PERMUTED, MIRRORED, JITTER, AFFINE],
            **SMALL,
        ),
        "plain spec": feedline.Spec(batch_size=3),
        "table": table,
        "errors": [*(kind("text") for kind in errors), feedline.FeedlineWarning("text"), raised],
        "lazy frames": feedline.rl.LazyFrames([data.scene(0, 4, 4), data.scene(1, 4, 4)]),
    }
