"""How a zarr array is stored, in version 2 or 3 of the format, and the codecs that decode its chunks."""

import json
from typing import Any, NamedTuple

import numpy as np

from feedline.core.errors import BadSample, missing, quoted
from feedline.imaging.sequences.arrays import check_not_lfs

try:
    import numcodecs
    import numcodecs.blosc
except ImportError as error:
    raise missing("Reading zarr", "feedline[robots]", error) from None

FILES = (".zarray", "zarr.json")
numcodecs.blosc.use_threads = False  # zarr sets this too. Workers have their own threads.


class Metadata(NamedTuple):
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    dtype: np.dtype[Any]
    axes: tuple[int, ...]
    """The order in which a chunk's axes are stored."""
    prefix: str
    separator: str
    codecs: list[Any]
    """In the order of decoding."""

    def key_of(self, position: tuple[int, ...]) -> str:
        return self.prefix + self.separator.join(map(str, position))


def parsed(data: bytes) -> Metadata:
    check_not_lfs(data)
    try:
        fields = json.loads(data)
        found = _of_version_2(fields) if fields["zarr_format"] == 2 else _of_version_3(fields)
        sides = (*found.shape, *(side - 1 for side in found.chunks))
        if len(found.shape) != len(found.chunks) or not all(isinstance(side, int) and side >= 0 for side in sides):
            raise ValueError("its shape and its chunks do not fit")
    except ImportError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise BadSample(f"has damaged or unsupported metadata ({error})") from None
    return found


def _of_version_2(fields: dict[str, Any]) -> Metadata:
    shape, chunks = tuple(fields["shape"]), tuple(fields["chunks"])
    axes = tuple(range(len(shape)))[:: -1 if fields["order"] == "F" else 1]
    configs = filter(None, [fields["compressor"], *reversed(fields.get("filters") or [])])
    separator = fields.get("dimension_separator") or "."
    return Metadata(shape, chunks, np.dtype(fields["dtype"]), axes, "", separator, list(map(_codec, configs)))


def _of_version_3(fields: dict[str, Any]) -> Metadata:
    shape, chunks = tuple(fields["shape"]), tuple(fields["chunk_grid"]["configuration"]["chunk_shape"])
    dtype = np.dtype(object if fields["data_type"] == "string" else fields["data_type"])
    axes, codecs = tuple(range(len(shape))), list[Any]()
    for each in fields["codecs"]:
        name, settings = each["name"], each.get("configuration", {})
        if name == "transpose":
            axes = tuple(axes[axis] for axis in settings["order"])
        elif name == "bytes":
            dtype = dtype.newbyteorder(">" if settings.get("endian") == "big" else "<")
        elif name in ("blosc", "gzip", "zstd", "crc32c", "vlen-utf8"):  # Decoding needs none of their settings.
            codecs.insert(0, _codec({"id": name}))
        else:
            raise BadSample(f"is stored with {quoted(name)}, which Feedline does not read")
    keys = fields["chunk_key_encoding"]
    is_default = keys["name"] == "default"
    separator = keys.get("configuration", {}).get("separator", "/" if is_default else ".")
    return Metadata(shape, chunks, dtype, axes, f"c{separator}" if is_default else "", separator, codecs)


def _codec(config: dict[str, Any]) -> Any:
    if config["id"] == "pickle":
        raise BadSample("holds pickles, which are never loaded, since they can run code")
    if not config["id"].startswith("imagecodecs_"):
        return numcodecs.get_codec(config)
    try:
        from imagecodecs import numcodecs as image_codecs
    except ImportError as error:
        raise missing(f"The zarr codec {quoted(config['id'])}", "feedline[robots]", error) from None
    # They are not registered with numcodecs, since the user's program may have its own copies under these names.
    classes = {getattr(each, "codec_id", None): each for each in vars(image_codecs).values()}
    return classes[config["id"]](**{name: value for name, value in config.items() if name not in ("id", "numthreads")})
