"""Telling URLs from paths, and taking them apart. It imports nothing that would slow down loading local data."""

import os
import posixpath
import re
from urllib.parse import unquote

_ROOT = re.compile(r"(?:\w+::)*[A-Za-z][\w+.-]+://[^/?]*/?", re.ASCII)
_WEB = ("http://", "https://")
_ON_THIS_HOST = re.compile(r"(?:file|local)://(?:localhost(?=/))?")
# A password may hold a slash, as AWS's secrets do. The text after a host's port, or in an ARN, is not a password.
_PASSWORD = re.compile(r"(?<=://)(?:(?!arn:)([^/:\s\[]*:)(?!\d+/)[^@\s]*@(?![^/\s]*@)|([^/:\s]*:)?[^/\s]*@)")
_QUERY = re.compile(r"(://[^?]*)\?(?=[^/\s]*=)\S*|(https?://[^?]*)\?\S*")


def is_url(path: str) -> bool:
    return "://" in path and _ROOT.match(path) is not None


def is_web(url: str) -> bool:
    return url.startswith(_WEB)


def split(path: str) -> tuple[str, str]:
    """Splits a URL into its root, such as "s3://bucket/", and the rest. A local path has an empty root."""
    found = _ROOT.match(path) if "://" in path else None
    if found is None:
        return "", path
    return found[0] if found[0].endswith("/") else found[0] + "/", path[found.end() :]


def without_query(path: str) -> str:
    """Only web URLs have queries. Elsewhere a question mark is a wildcard, or part of a name."""
    return path.partition("?")[0] if is_web(path) else path


def name_on_disk(part: str) -> str:
    """Returns the file name that a web server maps this part of a URL to."""
    return unquote(part.partition("?")[0], errors="surrogateescape")


def name_on_the_web(name: str) -> str:
    """Undoes `name_on_disk`. It escapes only what would look like an escape or a query; a request does the rest."""
    return re.sub(r"%(?=[0-9A-Fa-f]{2})", "%25", name).replace("?", "%3F")


def has_login(url: str) -> bool:
    return _PASSWORD.match(url, url.find("://") + 3) is not None


def folder_of(path: str) -> str:
    root, rest = split(without_query(path))
    return root + os.path.dirname(rest)


def resolved(url: str) -> str:
    """Returns the URL with `.` and `..` resolved, since an object store does not resolve them."""
    if "./" not in url:
        return url
    plain = without_query(url)
    root, rest = split(plain)
    if {".", ".."}.isdisjoint(rest.split("/")):
        return url
    rest = posixpath.normpath("/" + rest)[1:]
    return root + rest + "/" * (bool(rest) and plain.endswith("/")) + url[len(plain) :]


def unwrapped(path: str) -> str:
    """Converts a `file://` URL to a path. Browsers percent-escape such URLs and fsspec does not, so both work."""
    if not (found := _ON_THIS_HOST.match(path)):
        return path
    path = path[found.end() :]
    return unquote(path, errors="surrogateescape") if "%" in path and not os.path.lexists(path) else path


def redacted(text: str) -> str:
    """Masks the password and the query of any URL in the text. A signed query is as secret as a password."""
    if "://" not in text:
        return text
    return _QUERY.sub(r"\1\2?***", _PASSWORD.sub(r"\1\2***@", text))


def scrubbed(message: str, url: str) -> str:
    """Redacts a library's message about this URL, which may quote the secrets without the rest of the URL."""
    login, query = _PASSWORD.search(url), url[len(without_query(url)) + 1 :]
    for secret in filter(None, [login and login[0].partition(":")[2][:-1], query]):
        message = message.replace(secret, "***")
    return redacted(message)
