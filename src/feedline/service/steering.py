"""Refuses a flip that would silently make a source's steering or actions wrong.

The pipeline flips whichever columns it is told to, and knows none of them by name.
"""

from feedline.core.errors import OptionError
from feedline.pipeline.datasets import StreamData
from feedline.transforms.flip import HorizontalFlip

_STEERING = ("steering", "steering_angle", "steering angle", "steer", "user/angle", "user/steering")
_ACTIONS = {"action": "remap", "action_values": "permute"}
"""For each action column, the argument of `HorizontalFlip` that mirrors it."""


def check_flips(stream_data: StreamData) -> list[str]:
    """Raises `OptionError` if a flip names none of the batch's columns that have a left and a right.

    Returns a warning for each such column that a flip leaves out while it changes another.
    """
    sided = [name for name in stream_data.columns.numbers.values() if name.casefold() in (*_STEERING, *_ACTIONS)]
    is_a_robot, warnings = stream_data.dataset.catalog.recording is not None, []
    if is_a_robot:
        sided = [name for name in stream_data.columns.numbers.values() if name.casefold().startswith("action")]
    for flip in (op for op in stream_data.spec.augment if sided and isinstance(op, HorizontalFlip)):
        arguments = flip.negate, flip.remap, flip.permute
        changed = {stream_data.dataset.catalog.canonical_name(name) for names in arguments for name in names or ()}
        if not changed and arguments != (None, None, None):
            continue  # An empty argument says that the columns are to stay as they are.
        if changed.isdisjoint(sided):
            name = sided[0]
            is_discrete = name in _ACTIONS and not is_a_robot
            example = f'{_ACTIONS[name]}={{"{name}": flip_map}}' if is_discrete else f'negate=["{name}"]'
            raise OptionError(
                f"This source has {name!r}, which a flip would make wrong. Say what becomes of it, as in "
                f"HorizontalFlip({example}), or pass negate=[] to leave it as it is."
            )
        for name in sided if not is_a_robot else ():
            if name not in changed and getattr(flip, argument := _ACTIONS.get(name, "negate")) is None:
                warnings.append(
                    f"HorizontalFlip leaves {name!r} as it is. Name it in {argument}, or pass an empty {argument}."
                )
    return warnings
