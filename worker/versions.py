"""The versions of everything besides the data and the spec that affects pixels. A daemon's workers must all agree."""

import contextlib
import functools
import hashlib
import importlib
import importlib.util
import platform
from pathlib import Path

from feedline.transforms import handover

OWN_CODE = "Feedline's code"
_DECODING_PACKAGES = (
    *("opencv-python-headless", "opencv-python", "opencv-contrib-python-headless", "opencv-contrib-python"),
    *("simplejpeg", "pillow", "pillow-heif", "tifffile", "imagecodecs"),
)
_NEVER_IN_A_WORKER = ("cli", "client", "formats", "loader", "rl", "sampling", "service")
"""Every other package is hashed, so that code cannot escape the check by moving to a new package."""


def of_sources(transforms_fd: int | None) -> dict[str, str]:
    """Hashes our code and the transforms in `transforms_fd` as they are on disk now, so call it at start-up."""
    code = hashlib.sha256()
    for file in _workers_files():
        with contextlib.suppress(OSError):
            code.update(file.read_bytes())
    origins = handover.origins(transforms_fd)
    return {OWN_CODE: code.hexdigest()[:8]} | {f"the transform {name}": each for name, each in origins.items()}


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


@functools.cache
def of_decoding(own_code: str) -> str:
    """Returns the version of everything that makes cached pixels, without importing any of it."""
    from importlib import metadata

    found = [own_code, platform.machine()]
    for package in _DECODING_PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found.append(f"{package} {metadata.version(package)}")
    return ", ".join(found)
