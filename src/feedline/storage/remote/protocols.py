"""Which store serves a URL, and what has to be installed for it."""

import importlib
import importlib.util
import re
from typing import Any

from feedline.core import urls
from feedline.core.errors import DataError, OptionError, shown
from feedline.storage.remote.replies import described
from feedline.storage.remote.store import Store

_PACKAGES = {"s3": "s3fs", "s3a": "s3fs", "http": "aiohttp", "https": "aiohttp"}
_PACKAGES |= {"hf": "huggingface_hub aiohttp"}
_CLOUD_DRIVERS = {"gs": "gcsfs", "gcs": "gcsfs", "az": "adlfs", "abfs": "adlfs", "abfss": "adlfs"}
"""obstore serves these protocols, unless their fsspec driver is installed, whose settings obstore does not know."""
_CHAINED = re.compile(r"::\w+://")


def key_of(url: str) -> str:
    """A key that is equal for all URLs that one store serves."""
    if "::" in url and _CHAINED.search(urls.without_query(url)):
        raise DataError(f"{shown(url)} is a chain of URLs, which Feedline does not follow. Give only the last of them.")
    return url.partition(":")[0] if urls.is_web(url) else urls.split(url)[0]


def store_for(url: str) -> Store:
    protocol, root = url.partition(":")[0], urls.split(url)[0]
    if protocol in ("s3", "s3a") and urls.has_login(url):
        raise DataError("An S3 URL cannot hold credentials. Put them in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.")
    # Each store is imported only when it is needed, since it depends on libraries that the others do not.
    if protocol in _CLOUD_DRIVERS and not importlib.util.find_spec(_CLOUD_DRIVERS[protocol]):
        from feedline.storage.remote.cloud import CloudStore

        return CloudStore(root, _CLOUD_DRIVERS[protocol])
    try:
        fsspec: Any = importlib.import_module("fsspec")
        kind = fsspec.get_filesystem_class(protocol)
    except ImportError as error:
        packages = f"fsspec {_PACKAGES[protocol]}" if protocol in _PACKAGES else f'"fsspec[{protocol}]"'
        raise OptionError(
            f"Reading {protocol}:// URLs needs a library that cannot be imported ({described(error)}). Install it "
            f"with: pip install {packages}"
        ) from None
    except ValueError:
        raise DataError(
            f"fsspec knows no protocol {protocol!r}, as in {shown(url)}. Correct it, or install its package."
        ) from None
    if kind.__module__.startswith("s3fs."):
        from feedline.storage.remote.s3 import S3Store

        return S3Store(kind, root, fsspec.config.apply_config(kind, {}))
    if kind.__module__ == "fsspec.implementations.http":
        from feedline.storage.remote.web import WebStore

        return WebStore()
    if kind.__module__.startswith(("gcsfs.", "huggingface_hub.")) and importlib.util.find_spec("aiohttp"):
        from feedline.storage.remote.linked import GcsStore, HubStore

        return (GcsStore if kind.__module__.startswith("gcsfs.") else HubStore)(kind, root)
    from feedline.storage.remote.generic import GenericStore

    return GenericStore(kind, root)
