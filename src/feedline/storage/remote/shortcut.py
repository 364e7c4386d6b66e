"""GETs from S3 through obstore. botocore spends more CPU time on a photo than decoding it takes."""

import importlib
import os
import re
import time
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import obstore.exceptions
import obstore.store

from feedline.storage.remote import objects
from feedline.storage.remote.replies import PAST_THE_END, THROTTLED, Missing, Reply, Span, TransientError, is_transient

_SIGNED_FOR_S3 = re.compile(r"AWS4-HMAC-SHA256 Credential=.+/\d{8}/([^/]+)/s3/aws4_request,")
# Any other header, as for a customer's key or for S3 Express, leaves the bucket to botocore.
_KNOWN_HEADERS = {f"x-amz-{name}" for name in ("date", "security-token", "content-sha256", "checksum-mode")}
_PAYER = "x-amz-request-payer"
_MOST_FAILURES, _SECONDS_SUSPENDED = 3, 10
_SECONDS_OF_AN_UNSEEN_WAIT = 2


class Shortcut:
    """Copies the endpoint, the region and the payer from a GET that botocore has made. It takes only first tries."""

    def __init__(self, credentials: Any, client_options: dict[str, Any] | None) -> None:
        """Without `client_options`, it takes no reads."""
        self._credentials, self._client_options = credentials, client_options
        self._config: dict[str, Any] | None = None
        self._store: Any = None
        self._keys: Any = None
        self._failures, self._suspended_until = 0, 0.0
        self._may_name_waits = True

    @classmethod
    async def beside(cls, files: Any, client: Any) -> Self:
        """A shortcut with the settings of an s3fs file system and of its botocore client."""
        credentials = None if files.anon else await _credentials_of(files)
        if credentials:  # Signing in can take longer than a request may.
            await credentials.get_frozen_credentials()
        if client.meta.config.proxies or client.meta.config.client_cert:  # obstore knows the environment's proxies.
            return cls(None, None)
        verify = files.client_kwargs.get("verify")
        if verify is None:
            verify = files.session.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE", True)
        options: dict[str, Any] = {"allow_invalid_certificates": not verify}
        if isinstance(verify, str) and os.path.isfile(verify):
            options["root_certificate"] = Path(verify).read_bytes()
        return cls(credentials, options)

    def learn(self, request: Any, key: str) -> None:
        """Takes the settings from botocore's successful request for `key`, if obstore can make one like it."""
        ending = "/" + quote(key, "/~")
        if self._config or self._client_options is None or not request.url.endswith(ending):
            return
        headers = {name.lower(): os.fsdecode(value) for name, value in request.headers.items()}
        signed = _SIGNED_FOR_S3.match(headers.get("authorization", ""))
        is_plain = {name for name in headers if name.startswith("x-amz-")} <= _KNOWN_HEADERS | {_PAYER}
        if is_plain and ((signed and self._credentials) or "authorization" not in headers):
            endpoint = request.url.removesuffix(ending)
            # As "virtual-hosted", the endpoint is used as it is, whether the bucket is in its host or its path.
            self._config = {"endpoint": endpoint, "aws_endpoint_url_s3": endpoint, "virtual_hosted_style_request": True}
            self._config |= {"region": signed[1] if signed else "us-east-1", "skip_signature": not signed}
            self._config |= {"request_payer": _PAYER in headers}
            self._may_name_waits &= ".amazonaws.com" not in endpoint

    def takes(self, key: str) -> bool:
        is_ready = self._config is not None and time.monotonic() >= self._suspended_until
        return is_ready and objects.can_name(key) and objects.is_usable()

    async def read(self, key: str, span: Span, stall: float) -> Reply | None:
        """Returns None after an unusual answer, which botocore can follow or explain."""
        # Credentials are fetched for each read, since that is when botocore renews those that are about to expire.
        keys = self._credentials and await self._credentials.get_frozen_credentials()
        try:
            if self._store is None or keys != self._keys:
                self._store, self._keys = self._new_store(keys, stall), keys
            reply = await objects.read(self._store, key, span, stall)
        except TimeoutError:
            self._count_failure()
            raise
        except (obstore.exceptions.BaseError, FileNotFoundError) as error:
            self._judge(error)
            return None
        self._failures = 0
        return reply

    def _new_store(self, keys: Any, stall: float) -> Any:
        """It always has a provider, since obstore would otherwise look for credentials of its own."""
        given: Any = {"access_key_id": "", "secret_access_key": "", "token": None, "expires_at": None}
        if keys:
            given |= {"access_key_id": keys.access_key, "secret_access_key": keys.secret_key, "token": keys.token}
        options = objects.options(stall, **self._client_options or {}) | {"config": self._config}
        return obstore.store.S3Store("bucket", credential_provider=lambda: given, **options)

    def _judge(self, error: Exception) -> None:
        status = objects.status_of(error)
        if status == 404 and "NoSuchKey" in str(error):
            raise Missing from None
        if status in THROTTLED and self._may_name_waits:
            # obstore hides Retry-After. So all requests pause, and botocore then sees what the server asks for.
            self._suspend(_SECONDS_OF_AN_UNSEEN_WAIT)
            raise TransientError(f"HTTP {status}", _SECONDS_OF_AN_UNSEEN_WAIT) from None
        if is_transient(status):
            raise TransientError(f"HTTP {status}") from None
        if status != PAST_THE_END:
            self._count_failure()

    def note_failure(self, status: int, wait: float | None) -> None:
        """Learns from a failure of botocore's whether this server sends Retry-After."""
        if wait or status in THROTTLED:
            self._may_name_waits = bool(wait)
        if wait:
            self._suspend(wait)

    def _count_failure(self) -> None:
        """Each failure costs a second request, so several in a row suspend the shortcut."""
        self._failures += 1
        if self._failures >= _MOST_FAILURES:
            self._suspend(0)

    def _suspend(self, wait: float) -> None:
        self._suspended_until = time.monotonic() + wait + _SECONDS_SUSPENDED


async def _credentials_of(files: Any) -> Any:
    """The keys in s3fs's settings, or else those that botocore finds."""
    names = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
    own = (files.key, files.secret, files.token)
    keys = [value or files.client_kwargs.get(name) for name, value in zip(names, own, strict=True)]
    if keys[0]:
        return importlib.import_module("aiobotocore.credentials").AioCredentials(*keys)
    return await files.session.get_credentials()
