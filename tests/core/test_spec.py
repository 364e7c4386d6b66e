import dataclasses
import json
import sys

import numpy as np
import pytest

import feedline

BAD = [
    ("batch_size", [0, -1, 2.0, "8", True, None], "whole number"),
    ("shuffle", [1, "yes", None], "True or False"),
    ("seed", [-1, 2**64, 0.5, None], "whole number from 0"),
    ("drop_last", ["False"], "True or False"),
    ("rank", [-1, "0"], "whole number"),
    ("world_size", [0], "whole number"),
    ("subset", [0.9, (0.5, 0.2), (1, 2, 3), [[1]], "ab", {"x": 1}, [0.5, 1.5]], "array of rows"),
    ("weights", [[], [0, 0], ["a"], ""], '"balanced", the name of a column'),
    ("shuffle_window", [0, 1, True, 2.5], "whole number from 2"),
    ("drop_last_steps", [-1, None, 0.5], "whole number"),
    ("images", [3, {"a": 3}, ["a", "a"], {"a": {"fill": 3}}], "a dict from"),
    ("stack", [0, 2.0, 10**4], "whole number"),
    ("pad", ["edge"], '"first", "zeros"'),
    ("transitions", [1], "True or False"),
    ("n_step", [0], "whole number"),
    ("gamma", [1.1, None], "from 0 to 1"),
    ("follow", [3, [3]], "list of columns"),
    ("buckets", [[], 8, (8, 4), [(4, 0)], "8x8"], "a list of 1 to 256 sizes"),
    ("roi", [(0, 0, 5), (0, 0, 0, 5), (-1, 0, 5, 5), (0.5, 0, 5, 5)], r"\(x, y, width, height\)"),
    ("size", [0, True, (224,), (0, 5), (5, 5, 3), "ab", (1e3, 5), (70_000, 1)], r"\(height, width\)"),
    ("fields", ["image", [3], ["a", "a"], {"a": {"kind": "Text"}}], "a list of different columns"),
    ("windows", [[0], {"a": 1}, {"a": []}, {"a": [0.5]}, {"a": range(2000)}], "offsets in whole steps"),
    ("exif", [None, "no"], "True or False"),
    ("pad_last", [1], "True or False"),
    ("batch_transform", [3], r"\(batch, rng\)"),
    ("image_transform", [3, [abs]], "a function of one PIL image"),
    ("native", [None, "no"], "True or False"),
    ("max_side", [0, (5, 5), 2.5], "whole number"),
    ("augment", ["flip", [feedline.HorizontalFlip], [print], [{"kind": "Blur"}]], r"RandomResizedCrop\(\)"),
    ("transform", [3, ""], r"function of \(sample, rng\)"),
    ("fit", ["cover", None], '"stretch"'),
    ("fill", [256, -1, "grey"], "0 to 255"),
    ("interpolation", ["cubic", 3], '"area", "linear"'),
    ("color", ["RGB", "grey", ["rgb"]], '"rgb", "bgr", "gray", "mean"'),
    ("normalize", ["zscore", True, (0.5,), ((1, 2), (1, 2)), (0.5, float("nan"))], '"rl", "tf", "imagenet", "max"'),
    ("normalize", [(0.5, 0), (0.5, (1, -1, 1))], "std above 0"),
    ("normalize", [((123.7, 116.3, 103.5), (58.4, 57.1, 57.4))], "divide both by 255"),
    ("layout", ["NCHW", None], '"HWC", "CHW"'),
    ("dtype", ["float64", np.uint8, float], '"float32", "float16" or "bfloat16"'),
    ("channels_last", [1, None], "True or False"),
    ("device", ["", "CUDA", "cuda:", "cuda:-1", "cuda:01", -1, True, 0.0, ["cuda"]], '"cuda", "cuda:1" or "cpu"'),
    ("on_error", ["ignore"], '"raise", "skip", "replace"'),
    ("max_errors", [-1, 1.5, "1%"], "count of samples"),
    ("transport", ["shm"], '"auto", "frames"'),
    ("to", ["tensorflow"], '"numpy", "torch"'),
    ("prefetch", [0, 10**6], "from 1 to 1,024"),
    ("timeout", [0, None, float("inf"), float("nan"), 10**400], "finite"),
]


@pytest.mark.parametrize(("name", "values", "rule"), BAD)
def test_a_bad_option_is_refused_with_its_name_and_the_valid_values(name, values, rule):
    for value in values:
        with pytest.raises(feedline.OptionError, match=f"^{name} must be .*{rule}.*; got "):
            feedline.load("never looked at", **{"batch_size": 1, name: value})


def test_every_option_has_a_bad_value_above():
    assert {name for name, *_ in BAD} == {option.name for option in dataclasses.fields(feedline.Spec)}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"shufle": True}, "Did you mean shuffle"),
        ({"num_workers": 2}, "Did you mean workers"),
        ({"rank": 2, "world_size": 2}, "rank must be below world_size"),
        ({"color": "gray", "normalize": "imagenet"}, "three channels"),
        ({"normalize": None, "dtype": "float16"}, "gives uint8"),
        ({"device": "cpu", "to": "jax"}, 'to="jax" asks for other arrays'),
        ({"device": "cpu", "to": "numpy"}, 'to="numpy" asks for other arrays'),
        ({"dtype": "bfloat16"}, "needs PyTorch's tensors"),
        ({"dtype": "bfloat16", "normalize": None, "device": "cpu"}, "gives uint8"),
        ({"channels_last": True, "layout": "CHW", "to": "jax"}, "channels_last needs PyTorch's tensors"),
        ({"channels_last": True, "device": "cpu"}, 'Pass layout="CHW"'),
        ({"workers": -1}, "workers must be"),
        ({"threads": 0}, "threads must be"),
        ({"cache": "lots"}, "cache must be"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, words):
    with pytest.raises(feedline.OptionError, match=words):
        feedline.load("never looked at", batch_size=1, **options)


def test_batch_size_is_required_and_the_pool_is_not_for_connect():
    with pytest.raises(feedline.OptionError, match="batch_size is required"):
        feedline.load("never looked at")
    with pytest.raises(feedline.OptionError, match="feedline serve --workers"):
        feedline.connect("ipc://@never-dialled", batch_size=1, workers=2)


def test_values_take_one_standard_form_that_survives_json():
    spec = feedline.Spec(
        batch_size=np.int32(4), size=np.array([8, 9]), dtype=np.float16, normalize=[np.float32(0.5), [1, 2, 3]]
    )
    assert (spec.size, spec.dtype, spec.normalize) == ((8, 9), "float16", ((0.5,), (1.0, 2.0, 3.0)))
    assert feedline.Spec(batch_size=1, normalize="image_net").normalize == "imagenet"
    for saved in (spec.to_json(), "\ufeff" + spec.to_json(), spec.to_json().encode("utf-16")):
        assert feedline.Spec.from_json(saved) == spec


def test_a_device_without_torch_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(feedline.OptionError, match=r'device="cuda" needs PyTorch.*pip install torch'):
        feedline.load("never looked at", batch_size=1, device="cuda")


def test_only_a_spec_with_a_device_needs_version_3():
    plain = json.loads(feedline.Spec(batch_size=1, to="torch").to_json())
    assert plain["version"] == 1 and not plain.keys() & {"device", "channels_last"}
    for options, device in (({"device": 1}, "cuda:1"), ({"to": "torch", "dtype": "bfloat16"}, "cpu")):
        spec = feedline.Spec(batch_size=1, **options)
        assert (spec.device, spec.to, json.loads(spec.to_json())["version"]) == (device, "torch", 3)
        assert feedline.Spec.from_json(spec.to_json()) == spec


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("spec.json", "not the JSON of a spec"),
        ("[]", "not a Feedline spec"),
        (json.dumps({"format": "feedline-spec", "version": 6}), "Upgrade Feedline"),
        (json.dumps({"format": "feedline-spec", "version": 1, "batch_size": 1, "sise": 3}), "Did you mean size"),
    ],
)
def test_json_that_is_no_spec_is_refused(text, words):
    with pytest.raises(feedline.OptionError, match=words):
        feedline.Spec.from_json(text)
