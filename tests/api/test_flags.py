"""The flags of a stream's options mean what the same keywords mean."""

import pytest

import feedline
from feedline import Boxes, Clip, Image, Keypoints, Placement, Spec
from feedline.cli.flags import given

WINDOWS = {"obs/front": [-1, 0], "observation.state": [0], "action": range(4)}


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("fields", "Clip(video, 8, stride=2), label", [Clip("video", 8, 2), "label"]),
        ("fields", "{'a': feedline.Clip('video', 8, 2, 'center')}", {"a": Clip("video", 8, 2, "center")}),
        ("fields", "a=Clip(my/clip, frames=4 , start=spread)", {"a": Clip("my/clip", 4, start="spread")}),
        ("fields", "obs/a.b, x.y=Image(obs/a.b, size=64)", {"obs/a.b": "obs/a.b", "x.y": Image("obs/a.b", 64)}),
        ("fields", "image, Boxes(boxes, labels=Kind), Kind", ["image", Boxes("boxes", labels="Kind"), "Kind"]),
        ("fields", "Boxes(b, xywh, [x, y]), Placement(b)", [Boxes("b", "xywh", ["x", "y"]), Placement("b")]),
        ("fields", "{'a': Boxes('b', format='xywh', labels=('x', 'y'))}", {"a": Boxes("b", "xywh", ["x", "y"])}),
        ("fields", "Keypoints(p, flip_map=[0, 2, 1]), Boxes(b, labels=None)", [Keypoints("p", [0, 2, 1]), Boxes("b")]),
        ("fields", "Keypoints(p, range(3)), Keypoints(q, (1, 0))", [Keypoints("p", range(3)), Keypoints("q", [1, 0])]),
        (
            "augment",
            "Mosaic, RandomErasing(value='random'), RandAugment(2, fill=(1, 2, 3))",
            [feedline.Mosaic(), feedline.RandomErasing(value="random"), feedline.RandAugment(2, fill=(1, 2, 3))],
        ),
        ("windows", "obs/front=[-1, 0], observation.state=(0), action=range(4)", WINDOWS),
        ("windows", """{"obs/front": range(-1, 1), 'observation.state': [0], "action": list(range(4)),}""", WINDOWS),
        ("windows", '{"obs/front": [-1, 0], "observation.state": [0], "action": [0, 1, 2, 3]}', WINDOWS),
        ("weights", "0.7, 0.3", [0.7, 0.3]),
        ("weights", "[7, 3]", [7, 3]),
        ("weights", "2024", "2024"),
        ("shuffle_window", "4096", 4096),
        ("drop_last_steps", "7", 7),
    ],
)
def test_a_flag_gives_the_spec_of_its_keyword(name, text, value):
    assert Spec(batch_size=1, size=8, **given({name: text})) == Spec(batch_size=1, size=8, **{name: value})


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("fields", "Clip(video)", r"as in \"Clip\(video, 8"),
        ("fields", "Clip(video, 8, step=2)", r"as in \"Clip\(video, 8"),
        ("fields", "Clip(video, 8, 1, center, 5)", r"as in \"Clip\(video, 8"),
        ("fields", "Clip(video, 0)", "Clip's frames"),
        ("windows", "action=16", "offsets in whole steps"),
        ("windows", "action=range(0, 4, 0)", "offsets in whole steps"),
        ("windows", "a=[0], b", "offsets in whole steps"),
        ("windows", "a=[0], a=[1]", "'a' twice"),
    ],
)
def test_a_wrong_flag_is_refused(name, text, message):
    with pytest.raises(feedline.OptionError, match=message):
        Spec(batch_size=1, **given({name: text}))
