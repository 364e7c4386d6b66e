"""Imitations of GCS, Azure and the Hugging Face Hub on loopback. Each serves a folder."""

import json
import math
import re
import threading
import time
from urllib.parse import parse_qsl, quote, unquote
from xml.sax.saxutils import escape

from tests.storage.servers import Files, Web

DATE = "Mon, 01 Jan 2024 00:00:00 GMT"


class Replying(Files):
    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def reply_json(self, value):
        self.reply(200, json.dumps(value).encode(), Content_Type="application/json")

    def reply_file(self, name):
        if not (self.server.folder / name).is_file():
            return self.reply(404)
        self.path = "/" + quote(name)
        self.send_file()

    def parts(self):
        self.server.paths.append(self.path)
        path, _, query = self.path.partition("?")
        return unquote(path), dict(parse_qsl(query))


class _Buckets(Replying):
    """The bucket or container is named "data". GCS has an XML API, which obstore uses, and a JSON one for gcsfs."""

    def do_GET(self):
        path, query = self.parts()
        if status := self.server.fault(self):
            return self.reply(status, b'{"error": {"message": "No"}}')
        if key := re.sub(r"^(/download/storage/v1/b/data/o|/storage/v1/b/data/o|/data)/?", "", path):
            return self.reply(404) if path.startswith("/storage") else self.reply_file(key)
        files, folders = self._listing(query.get("prefix", ""), "delimiter" in query)
        if path.startswith("/storage"):
            items = [{"bucket": "data", "name": name, "size": size} for name, size in files.items()]
            return self.reply_json({"kind": "storage#objects", "items": items, "prefixes": folders})
        if query.get("comp") == "list":
            whole = "<EnumerationResults><Blobs>{}</Blobs></EnumerationResults>"
            file = f"<Blob><Name>{{}}</Name><Properties><Last-Modified>{DATE}</Last-Modified><Content-Length>{{}}"
            file += "</Content-Length><Content-Type>a/b</Content-Type></Properties></Blob>"
            folder = "<BlobPrefix><Name>{}</Name></BlobPrefix>"
        else:
            whole = "<ListBucketResult>{}</ListBucketResult>"
            file = "<Contents><Key>{}</Key><Size>{}</Size><LastModified>2024-01-01T00:00:00Z</LastModified></Contents>"
            folder = "<CommonPrefixes><Prefix>{}</Prefix></CommonPrefixes>"
        entries = [file.format(escape(name), size) for name, size in files.items()]
        self.reply(200, whole.format("".join(entries + [folder.format(escape(name)) for name in folders])).encode())

    def _listing(self, prefix, is_shallow):
        """Each empty folder has a marker."""
        files, folders = {}, set()
        for path in sorted(self.server.folder.rglob("*")):
            key = str(path.relative_to(self.server.folder)) + "/" * path.is_dir()
            if key.startswith(prefix) and (path.is_file() or not any(path.iterdir())):
                name, slash, _ = key[len(prefix) :].partition("/")
                if is_shallow and slash:
                    folders.add(f"{prefix}{name}/")
                else:
                    files[key] = path.stat().st_size * path.is_file()
        return files, sorted(folders)


class Buckets(Web):
    handler = _Buckets

    def __init__(self, folder):
        super().__init__(folder)
        self.fault = lambda handler: None


class _Cdn(Replying):
    def do_GET(self):
        path, query = self.parts()
        # Its signature covers the exact spelling, and another host's token is none of its business.
        is_signed = (
            self.path == self.server.signed(path[1:], query.get("Expires")) and not self.headers["Authorization"]
        )
        if not is_signed or time.time() > int(query["Expires"]):
            self.server.refused.append(self.path)
            return self.reply(403)
        self.reply_file(self.server.older.get(self.path, path[1:]))


class Cdn(Web):
    handler = _Cdn

    def __init__(self, folder):
        super().__init__(folder)
        self.refused, self.key = [], "1"
        self.older = {}
        """The file that a signed URL gives, if that is not the current version."""

    def signed(self, name, expiry):
        return f"/{quote(name, '')}?Expires={expiry}&disposition=a%3B+b%2A%27%7E&Signature=x~%2Fy%3d{self.key}"


class _Hub(Replying):
    def do_GET(self):
        path, query = self.parts()
        hub = self.server
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            return self.reply(401)
        if found := re.fullmatch(r"/datasets/me/set/resolve/[^/]+/(.*)", path):
            left, seconds = hub.spend()
            limit = f'"resolvers";r={max(0, left)};t={seconds}'
            if left < 0 or not (hub.folder / found[1]).is_file():
                return self.reply(429 if left < 0 else 404, RateLimit=limit)
            target = hub.cdn.url + hub.cdn.signed(found[1], int(time.time()) + hub.lifetime)
            return self.reply(302, Location=target, RateLimit=limit)
        if found := re.fullmatch(r"/api/datasets/me/set/tree/[^/]+/?(.*)", path):
            if not (folder := hub.folder / found[1]).is_dir():
                return self.reply(404, X_Error_Code="EntryNotFound")
            paths = folder.rglob("*") if query.get("recursive", "").lower() == "true" else folder.iterdir()
            return self.reply_json([self._entry(each) for each in sorted(paths)])
        if re.fullmatch(r"/api/datasets/me/set(/revision/[^/]+)?", path):
            return self.reply_json({"id": "me/set", "sha": "0" * 40})
        self.reply(404, X_Error_Code="RepoNotFound")

    def _entry(self, path):
        name, kind = str(path.relative_to(self.server.folder)), "file" if path.is_file() else "directory"
        return {"type": kind, "path": name, "size": path.stat().st_size, "oid": "0" * 40}


class Hub(Web):
    """The dataset me/set. It allows `quota` requests for files in each `window` of seconds."""

    handler = _Hub

    def __init__(self, folder, cdn):
        super().__init__(folder)
        self.cdn, self.files = cdn, f"{self.url}/datasets/me/set/resolve/main"
        self.token, self.lifetime, self.quota, self.window = None, 3600, 3000, 300
        self.throttled, self._spent, self._renewal, self._lock = 0, 0, 0, threading.Lock()

    def spend(self):
        with self._lock:
            if (now := time.monotonic()) >= self._renewal:
                self._spent, self._renewal = 0, now + self.window
            self._spent += 1
            self.throttled += self._spent > self.quota
            return self.quota - self._spent, math.floor(self._renewal - now)

    def resolved(self):
        return [path for path in self.paths if "/resolve/" in path]
