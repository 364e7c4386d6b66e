"""All that decides a pixel besides the data and the spec. Hosts that work together must agree in it."""

import hashlib
import importlib
import platform
from pathlib import Path

from feedline.core import transforms

_PIXEL_CODE = ("imaging/**/*.py", "core/augment/*.py", "core/hashing.py", "core/scaling.py", "worker/seeding.py")


def of_this_host(parcel: int | None) -> dict[str, str]:
    """`parcel` has the transforms. This imports OpenCV, so it waits until a second host takes part."""
    code = hashlib.sha256()
    for pattern in _PIXEL_CODE:
        folder, _, rest = pattern.partition("/")
        for file in sorted(Path(importlib.import_module(f"feedline.{folder}").__path__[0]).glob(rest)):
            code.update(file.read_bytes())
    versions = {"Feedline's pixel code": code.hexdigest()[:8], "the processor": platform.machine()}
    libraries = {"OpenCV": "cv2", "simplejpeg": "simplejpeg"}
    if parcel is not None:
        libraries["NumPy"] = "numpy"  # Its random generators may change from one release to the next.
        versions |= {f"the transform {name}": origin for name, origin in transforms.origins(parcel).items()}
    return versions | {name: importlib.import_module(module).__version__ for name, module in libraries.items()}
