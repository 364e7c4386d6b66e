"""Returning a model's predictions to the image that they came from."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from feedline.core.errors import OptionError
from feedline.core.moves import Move, clipped


def map_back(predictions: ArrayLike, placement: ArrayLike) -> NDArray[np.float32]:
    """Maps one sample's boxes or points from the output's pixels to the original image's, and clips them to that.

    `placement` is the sample's entry in a `Placement` field. The last axis of `predictions` is an xyxy box, or x and y,
    or x, y and a visibility. That is kept, and a point whose visibility is 0 becomes all zeros.

    >>> map_back([[0, 80, 320, 400]], [2, 0, 0, 0, 2, -160, 1280, 960]).tolist()
    [[0.0, 0.0, 640.0, 640.0]]
    """
    values, numbers = _numbers("predictions", predictions), _numbers("placement", placement)
    if numbers.shape != (8,):
        raise OptionError(
            f"placement must be one sample's 8 numbers, such as batch['placement'][i]; got the shape {numbers.shape}."
        )
    xx, xy, x, yx, yy, y, width, height = numbers.tolist()
    move = Move(xx, xy, x, yx, yy, y, 0, 0, width, height)
    if values.shape[-1:] == (4,):
        boxes = [clipped(move.around((x1, y1, x2, y2)), move.bounds) for x1, y1, x2, y2 in values.reshape(-1, 4)]
        values = np.reshape(boxes, values.shape)
    elif values.shape[-1:] in ((2,), (3,)):
        values[..., :2] = move.of_points(values).clip(0, (width, height))
        values[(values[..., 2:] == 0).any(-1)] = 0
    elif values.size:
        raise OptionError(
            f"predictions must have 4 numbers for each box, or 2 or 3 for each point; got the shape {values.shape}."
        )
    return values.astype(np.float32)


def _numbers(name: str, value: ArrayLike) -> NDArray[np.float64]:
    try:
        return np.asarray(value).astype(np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise OptionError(f"{name} must be an array of numbers on the CPU: {error}") from None
