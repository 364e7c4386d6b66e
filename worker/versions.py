"""The versions of everything besides the data and the spec that affects pixels. A daemon's workers must all agree."""

import contextlib
import hashlib
import importlib
import importlib.util
import platform
from pathlib import Path

from feedline.transforms import handover

_NEVER_IN_A_WORKER = ("cli", "client", "formats", "loader", "rl", "sampling", "service")
"""Every other package is hashed, so that code cannot escape the check by moving to a new package."""


def of_sources(transforms_fd: int | None) -> dict[str, str]:
    """Hashes our code and the transforms in `transforms_fd` as they are on disk now, so call it at start-up."""
    code = hashlib.sha256()
    for file in _workers_files():
        with contextlib.suppress(OSError):
            code.update(file.read_bytes())
    origins = handover.origins(transforms_fd)
    return {"Feedline's code": code.hexdigest()[:8]} | {f"the transform {name}": each for name, each in origins.items()}


def _workers_files() -> list[Path]:
    package = Path(__file__).parents[1]
    return sorted(
        file for file in package.rglob("*.py") if file.relative_to(package).parts[0] not in _NEVER_IN_A_WORKER
    )


def with_libraries(sources: dict[str, str]) -> dict[str, str]:
    """Adds the libraries' versions. That imports OpenCV, so call it only once a second host takes part."""
    libraries = {"OpenCV": "cv2", "simplejpeg": "simplejpeg", "Pillow": "PIL"}
    if len(sources) > 1:
        libraries["NumPy"] = "numpy"  # A transform's random generator may change from one release to the next.
    found = {
        name: importlib.import_module(module).__version__ if importlib.util.find_spec(module) else "none"
        for name, module in libraries.items()
    }
    return sources | found | {"the processor": platform.machine()}
