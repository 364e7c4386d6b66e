"""Importing Gymnasium, with an install hint if it is missing, and checks of an environment's observations."""

from typing import TYPE_CHECKING, Any

import numpy as np

from feedline.core.errors import OptionError
from feedline.rl._extras import required
from feedline.rl._states import is_picture

if TYPE_CHECKING:
    import gymnasium as gym
else:
    gym = required("gymnasium")

__all__ = ["Env", "box_of", "gym", "has_pixels"]
Env = gym.Env[Any, Any]


def box_of(env: Env, asker: str) -> gym.spaces.Box:
    if not isinstance(space := getattr(env, "observation_space", None), gym.spaces.Box):
        raise OptionError(
            f"{asker} needs a Gymnasium environment whose observations are arrays; got {space!r:.100}. Choose one with "
            "gymnasium.wrappers.TransformObservation, or see the screen with AddRenderObservation."
        )
    return space


def has_pixels(space: gym.Space[Any]) -> bool:
    shape = space.shape or ()
    return is_picture(shape) and (space.dtype == np.uint8 or len(shape) == 5)
