"""All that decides a pixel besides the data and the spec. Workers that serve one daemon must agree in it."""

import contextlib
import hashlib
import importlib
import importlib.util
import platform
from pathlib import Path

from feedline.core import transforms

_WORKERS_CODE = ("core", "imaging", "worker")


def of_sources(parcel: int | None) -> dict[str, str]:
    """Of the files as they are now, so a service takes these as it starts. `parcel` has the transforms."""
    code = hashlib.sha256()
    for folder in _WORKERS_CODE:
        for file in sorted(Path(importlib.import_module(f"feedline.{folder}").__path__[0]).rglob("*.py")):
            with contextlib.suppress(OSError):
                code.update(file.read_bytes())
    origins = {} if parcel is None else transforms.origins(parcel)
    return {"Feedline's code": code.hexdigest()[:8]} | {f"the transform {name}": each for name, each in origins.items()}


def with_libraries(sources: dict[str, str]) -> dict[str, str]:
    """This imports OpenCV, so it waits until a second host takes part."""
    libraries = {"OpenCV": "cv2", "simplejpeg": "simplejpeg"}
    if len(sources) > 1:
        libraries["NumPy"] = "numpy"  # A transform's random generator may change from one release to the next.
    found = {
        name: importlib.import_module(module).__version__ if importlib.util.find_spec(module) else "none"
        for name, module in libraries.items()
    }
    return sources | found | {"the processor": platform.machine()}
