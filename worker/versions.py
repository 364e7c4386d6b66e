"""The versions of everything besides the data and the spec that affects pixels. A daemon's workers must all agree."""

import contextlib
import functools
import hashlib
import importlib
import importlib.util
import platform
from collections.abc import Iterable
from pathlib import Path

from feedline.core.catalog import Catalog
from feedline.core.files import VIDEO
from feedline.transforms import handover

OWN_CODE, VIDEO_DECODER, ARRAY_CODECS = "Feedline's code", "PyAV", "imagecodecs"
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
    found |= {VIDEO_DECODER: of_video(), ARRAY_CODECS: _installed(ARRAY_CODECS) or "none"}
    return sources | found | {"the processor": platform.machine()}


def needed_for(catalogs: Iterable[Catalog], versions: dict[str, str]) -> dict[str, str]:
    """Leaves out the optional decoders that none of these datasets needs, since a host may do without those."""
    columns = [files for catalog in catalogs for files in catalog.images.values()]
    kinds = {kind for files in columns for kind in files.kinds_of_sequences}
    is_needed = {
        VIDEO_DECODER: VIDEO in kinds or any(files.is_of_videos for files in columns),
        ARRAY_CODECS: b"zarr" in kinds,
    }
    return {name: version for name, version in versions.items() if is_needed.get(name, True)}


@functools.cache
def of_video() -> str:
    """PyAV's version with FFmpeg's, which differs between the builds of one PyAV."""
    try:
        import av
    except ImportError:
        return "none"
    return f"{av.__version__} with FFmpeg {av.ffmpeg_version_info}"


def _installed(package: str) -> str:
    from importlib import metadata

    with contextlib.suppress(metadata.PackageNotFoundError):
        return metadata.version(package)
    return ""


@functools.cache
def of_decoding(own_code: str) -> str:
    """Returns the version of everything that makes cached pixels, without importing any of it."""
    packages = [f"{package} {version}" for package in _DECODING_PACKAGES if (version := _installed(package))]
    return ", ".join([own_code, platform.machine(), *packages])
