"""The mistakes that are easy to make in a new op or format are harmless, or are named."""

import dataclasses
from typing import ClassVar

import numpy as np
import pytest

import feedline
from feedline.core import op_registry
from feedline.core.catalog import Catalog
from feedline.core.ops import PixelOp
from feedline.core.texts import Texts
from tests.pictures import noise


def with_op(monkeypatch, change, image):
    @dataclasses.dataclass(frozen=True)
    class Toy(PixelOp):
        DRAWS: ClassVar[int] = 0

        def apply(self, image, draws):
            return change(image)

    monkeypatch.setattr(op_registry, "class_named", {"Toy": Toy}.get)
    return feedline.preprocess(image, augment=[Toy()], normalize=None)


@pytest.mark.parametrize("view", [np.s_[:, ::-1], np.s_[..., ::-1], np.s_[::-1]])
def test_an_op_may_return_a_view(monkeypatch, view):
    image = noise(0, 9, 14)
    assert np.array_equal(with_op(monkeypatch, lambda pixels: pixels[view], image), image[view])


@pytest.mark.parametrize("change", [lambda pixels: pixels * 0.5, lambda pixels: pixels[1:]])
def test_an_op_that_changes_the_type_or_the_shape_is_named(monkeypatch, change):
    pytest.raises(TypeError, with_op, monkeypatch, change, noise(0, 9, 14)).match(
        r"Toy\(\) must return uint8 \(9, 14, 3"
    )


def test_a_setting_without_a_check_is_named():
    plain = dataclasses.make_dataclass("Plain", [("times", int, 3)], bases=(PixelOp,), frozen=True)
    pytest.raises(TypeError, plain).match("Declare Plain's times with checks.option")


def test_a_formats_columns_are_not_misread():
    pytest.raises(TypeError, Texts.of, ["one", "two"]).match("call Texts.of_any")
    columns = {"caption": Texts.of_any(["one", "two"]), "number": np.arange(5)}
    pytest.raises(ValueError, Catalog.of, columns).match("'caption': 2, 'number': 5")
