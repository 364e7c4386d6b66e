"""Resolves the op modules that the first release's pickles name, such as `feedline.core.augment.flip`."""

import sys
from typing import Any

from feedline.core import op_registry

sys.modules.update({f"{__name__}.{name}": sys.modules[__name__] for name in ("affine", "crops", "flip", "jitter")})


def __getattr__(name: str) -> Any:
    if (op := op_registry.class_named(name)) is None:
        raise AttributeError(name)
    return op
