"""Converting a state between an array and the fields of an event."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import DataError, OptionError
from feedline.formats.events import schema
from feedline.imaging import headers
from feedline.imaging.opencv import MAX_PIXELS

_POSE = (2, 7)


def is_picture(shape: tuple[int, ...]) -> bool:
    return 0 not in shape and (len(shape) == 2 or shape[2:] in ((1,), (3,)) or (len(shape) == 5 and shape[2] == 3))


def put_pixels(event: Any, state: NDArray[Any]) -> None:
    """Stores a state's pictures in the event as PNGs. They are always RGB, as readers of the original format expect."""
    if not is_picture(state.shape):
        raise OptionError(
            "With use_raw_pixels, a state has the shape (height, width, 3, cameras, repeats), or is one RGB or grey "
            f"picture; got {state.shape}."
        )
    if state.dtype != np.uint8:
        if not (state.min() >= 0 and state.max() <= 1):
            raise OptionError(f"Pixels must be uint8, or from 0 to 1; got {state.dtype} up to {state.max()}.")
        state = np.rint(state * 255.0).astype(np.uint8)
    views = state.reshape(*state.shape, *[1] * (5 - state.ndim))
    for cameras in views.transpose(4, 3, 0, 1, 2):
        renders = event.state.add().render
        for picture in cameras:
            bgr = (
                picture.repeat(3, 2)
                if picture.shape[2] == 1
                else cv2.cvtColor(np.ascontiguousarray(picture), cv2.COLOR_RGB2BGR)
            )
            renders.add(height=bgr.shape[0], width=bgr.shape[1], png_bytes=cv2.imencode(".png", bgr)[1].tobytes())


def put_numbers(event: Any, state: NDArray[Any]) -> None:
    if state.shape[1:] == _POSE and len(state):
        for cart, pole in state.tolist():
            event.state.add(cart_pose=cart, pole_pose=pole)
    else:
        schema.add_column(event, "state", state)


def pixels_of(png: bytes) -> NDArray[np.uint8]:
    """Decodes a PNG to RGB. Raises `ValueError` if it is damaged or too large."""
    is_png = png.startswith(headers.PNG_START) and len(png) > 32 and np.prod(headers.png_size(png)) <= MAX_PIXELS
    bgr = cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_COLOR) if is_png else None
    if bgr is None:
        raise ValueError("a picture is no whole PNG")
    return np.asarray(bgr[:, :, ::-1], np.uint8)


def read_state_from_event(event: Any) -> NDArray[Any]:
    """Pixels as float32 (height, width, 3, cameras, repeats) in [0, 1], poses as (repeats, 2, 7), and any other state
    as it was given.
    """
    try:
        if (state := schema.numeric_state(event)) is not None:
            return state.copy()
        if not event.state:
            raise ValueError("it has none")
        levels = np.array([[pixels_of(render.png_bytes) for render in state.render] for state in event.state])
        return np.ascontiguousarray(levels.transpose(2, 3, 4, 1, 0), np.float32) / np.float32(255)
    except ValueError as error:
        raise DataError(f"This event's state cannot be read: {error}. Leave its episode out.") from None
