"""One bucket of Google Cloud Storage, or one container of Azure, through obstore."""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

import obstore
import obstore.exceptions
import obstore.store

from feedline.core.errors import DataError, Unavailable, shown
from feedline.storage import waiting
from feedline.storage.remote import objects
from feedline.storage.remote.pacing import Pacer
from feedline.storage.remote.replies import PAST_THE_END, Missing, Reply, Span, TransientError, denied, is_transient
from feedline.storage.remote.store import LISTING_SLOWNESS, WHOLE_LISTING_SLOWNESS, Store, TooMany, is_utf8

T = TypeVar("T")
_PAGE = 1000
_LONGEST_STALL = 3  # In idle timeouts. obstore fixes it for a store, so it cannot grow with each try.
_CREDENTIALS = {
    "gcsfs": "Check GOOGLE_APPLICATION_CREDENTIALS; for a public bucket, set GOOGLE_SKIP_SIGNATURE=true.",
    "adlfs": "Check AZURE_STORAGE_ACCOUNT_NAME and its key; for a public container, set AZURE_SKIP_SIGNATURE=true.",
}


class CloudStore(Store):
    def __init__(self, root: str, driver: str) -> None:
        """`driver` is the fsspec package for the same protocol, which can do what obstore cannot."""
        self._root, self._driver, self._pacer = root, driver, Pacer()
        self._reader: Any = None
        self._lister: Any = None
        self._has_signed_in = False

    async def open(self) -> None:
        if not objects.is_usable():
            raise Unavailable(
                f"{shown(self._root)} cannot be read in a fork of a process that has used an object store. Start this "
                f'process with the method "spawn", or run: pip install {self._driver}'
            )
        root, config = self._root.replace("gcs://", "gs://"), dict[str, Any]()
        if self._driver == "gcsfs" and (emulator := os.environ.get("STORAGE_EMULATOR_HOST")):
            config = {"base_url": emulator if "://" in emulator else f"http://{emulator}", "skip_signature": True}
        stall = _LONGEST_STALL * waiting.Patience.of(*waiting.limit()).idle_seconds
        try:
            self._reader = obstore.store.from_url(root, **objects.options(stall), **config)
            self._lister = obstore.store.from_url(root, **objects.options(stall * LISTING_SLOWNESS), **config)
        except obstore.exceptions.BaseError as error:
            raise self._cannot_sign_in(error) from None

    async def close(self) -> None:
        self._reader = self._lister = None

    def _key(self, url: str) -> str:
        key = url[len(self._root) :]
        if not is_utf8(key):
            raise Missing
        if key and not objects.can_name(key.removesuffix("/")):
            raise self._odd_name(url)
        return key

    async def read(self, url: str, span: Span) -> Reply:
        if (key := self._key(url))[-1:] in ("", "/"):
            raise Missing

        async def attempt(stall: float) -> Reply:
            try:
                return await objects.read(self._reader, key, span, stall)
            except obstore.exceptions.BaseError as error:
                if objects.status_of(error) != PAST_THE_END:
                    raise
                return Reply(b"", 0, "")

        return await self._call(url, attempt)

    async def entries(self, folder: str, most: int | None = None) -> list[str]:
        prefix = self._key(folder)

        async def attempt(stall: float) -> Any:
            async with asyncio.timeout(stall):
                return await obstore.list_with_delimiter_async(self._lister, prefix)

        # obstore gives a folder's own entries only all at once, which is too slow just to see that it exists.
        if most is not None and most < _PAGE and len(await self._objects(folder, _PAGE)) >= _PAGE:
            raise TooMany
        found = await self._call(folder, attempt, WHOLE_LISTING_SLOWNESS)
        if prefix and not (found["objects"] or found["common_prefixes"]):
            raise Missing
        if most is not None and len(found["objects"]) > max(most, _PAGE):
            raise TooMany
        files = [each["path"][len(prefix) :] for each in found["objects"]]
        return [*filter(None, files), *(each[len(prefix) :] + "/" for each in found["common_prefixes"])]

    async def below(self, folder: str, depth: int = 0) -> list[str]:
        return _with_markers(await self._objects(folder))

    async def _objects(self, folder: str, most: int | None = None) -> list[tuple[str, int]]:
        """The relative path and the size of each object below the folder, until there are `most`."""
        prefix = self._key(folder)

        async def attempt(stall: float) -> list[tuple[str, int]]:
            pages, found = obstore.list(self._lister, prefix, chunk_size=_PAGE), list[tuple[str, int]]()
            with contextlib.suppress(StopAsyncIteration):
                while most is None or len(found) < most:
                    async with asyncio.timeout(stall):
                        found += [(each["path"][len(prefix) :], each["size"]) for each in await anext(pages)]
            return found

        return await self._call(folder, attempt, LISTING_SLOWNESS)

    async def _call(self, url: str, attempt: Callable[[float], Awaitable[T]], slowness: float = 1) -> T:
        async def translating(stall: float) -> T:
            try:
                result = await attempt(stall)
            except (obstore.exceptions.BaseError, FileNotFoundError) as error:
                raise self._translated(error, url) from None
            self._has_signed_in = True
            return result

        return await self._pacer.run(url, translating, slowness)

    def _translated(self, error: Exception, url: str) -> Exception:
        status, why = objects.status_of(error), objects.summary(error)
        if isinstance(error, obstore.exceptions.InvalidPathError):
            return self._odd_name(url)
        if "token request" in why:
            return TransientError(why) if self._has_signed_in else self._cannot_sign_in(error)
        if "InvalidCertificate" in str(error):
            return Unavailable(f"The certificate of the server of {shown(url)} is not trusted. Set SSL_CERT_FILE.")
        if "NoSuchBucket" in str(error) or "ContainerNotFound" in str(error):
            return Unavailable(f"The bucket of {shown(url)} does not exist. Correct it.")
        if status == 404:
            return Missing()
        if status and not is_transient(status):
            return denied(url, f"HTTP {status}", _CREDENTIALS[self._driver])
        return TransientError(f"HTTP {status}" if status else why)

    def _cannot_sign_in(self, error: Exception) -> Unavailable:
        why = shown(objects.summary(error))
        return Unavailable(f"Cannot sign in to {shown(self._root)} ({why}). {_CREDENTIALS[self._driver]}")

    def _odd_name(self, url: str) -> DataError:
        return DataError(
            f"A name in {shown(url)} has a doubled slash or a control character, which obstore cannot read. Rename "
            f"that object, or run: pip install {self._driver}"
        )


def _with_markers(found: Sequence[tuple[str, int]]) -> list[str]:
    """obstore drops the slash of a folder's marker. So an empty object is one if it has children or no extension."""
    folders = {path.rpartition("/")[0] for path, _ in found}
    folders |= {folder[:at] for folder in folders for at, character in enumerate(folder) if character == "/"}
    return [
        path + "/" * (not size and (path in folders or "." not in path.rpartition("/")[2]))
        for path, size in found
        if path
    ]
