"""Servers on loopback: moto's S3, a proxy before it that injects failures, and a web server."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import http.client
import http.server
import os
import re
import socket
import struct
import subprocess
import threading
from urllib.parse import quote, unquote, urljoin

from tests.processes import python

KEY, SECRET = "dummy-key", "dummy/secret"
MOTO = """
    import logging, sys
    from moto.server import ThreadedMotoServer

    logging.disable(logging.INFO)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    print(server.get_host_and_port()[1], flush=True)
    sys.stdin.read()
"""


class Moto:
    def __init__(self):
        environment = os.environ | {"AWS_EC2_METADATA_DISABLED": "true"}
        self._process = subprocess.Popen(python(MOTO), stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        self.port = int(self._process.stdout.readline())

    def request(self, method, path, body=None, headers=()):
        login = f"AWS4-HMAC-SHA256 Credential={KEY}/20200101/us-east-1/s3/aws4_request, SignedHeaders=host, Signature=0"
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, path, body, {"Authorization": login, **dict(headers)})
            response = connection.getresponse()
            return response.status, response.getheaders(), response.read()

    def put(self, key, body=b""):
        assert self.request("PUT", "/" + quote(key), body, {"Content-Type": "application/octet-stream"})[0] == 200

    def upload(self, folder, prefix):
        """Empty folders get the markers that consoles make."""
        found = [path for path in folder.rglob("*") if path.is_file() or not any(path.iterdir())]
        keys = [f"{prefix}/{path.relative_to(folder)}" + "/" * path.is_dir() for path in found]
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            list(pool.map(self.put, keys, [path.read_bytes() if path.is_file() else b"" for path in found]))
        return f"s3://{prefix}"

    def stop(self):
        self._process.kill()
        self._process.communicate()


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, handler, tls=None):
        super().__init__(("127.0.0.1", 0), handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.server_port}"
        self.released = threading.Event()
        """Ends the stalls."""
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def handle_error(self, request, client_address):
        pass  # Clients hang up on what they no longer need.

    def server_close(self):
        self.released.set()
        self.shutdown()
        super().server_close()


@dataclasses.dataclass
class Request:
    path: str
    span: str | None
    is_from_botocore: bool
    is_signed_right: bool
    headers: object

    @property
    def is_a_listing(self):
        return "list-type=2" in self.path


class Proxy(_Server):
    """It checks each signature with botocore's own code, which moto does not."""

    def __init__(self, moto, tls=None):
        super().__init__(_Relay, tls)
        self.moto, self.requests = moto, []
        self.fault = lambda request: None
        """Gives None, a status with S3's code and perhaps headers, "reset", "short" or "stall"."""

    def objects(self, part=""):
        return [request for request in self.requests if part in request.path and not request.is_a_listing]

    def fail(self, part, faults):
        """The next requests for each path with this in it."""
        left = {}
        self.fault = lambda r: next(left.setdefault((r.path, r.span), faults()), None) if part in r.path else None


class _Relay(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self):
        span, agent = self.headers["Range"], self.headers.get("User-Agent", "").lower()
        request = Request(unquote(self.path), span, "botocore" in agent, self._is_signed_right(), self.headers)
        self.server.requests.append(request)
        fault = self.server.fault(request)
        if isinstance(fault, tuple):
            return self._refuse(*fault)
        self.close_connection = bool(fault)
        if fault == "stall":
            self.server.released.wait()
        elif fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            os.close(self.connection.detach())
        else:
            status, headers, body = self.server.moto.request("GET", self.path, None, {"Range": span} if span else {})
            self._send(status, headers, body, len(body) // 2 if fault == "short" else None)

    def _refuse(self, status, code, headers=()):
        """In chunks, as Amazon does."""
        body = f"<Error><Code>{code}</Code><Message>No</Message></Error>".encode()
        self.send_response_only(status)
        self.send_header("Transfer-Encoding", "chunked")
        for name, value in dict(headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body))

    def _send(self, status, headers, body, cut=None):
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() in ("etag", "last-modified", "content-range", "content-type"):
                self.send_header(name, value)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body[:cut])

    def _is_signed_right(self):
        from botocore import auth, awsrequest, credentials

        given = re.search(r"/\d{8}/(.+?)/.*SignedHeaders=(.+), Signature=(.+)", self.headers.get("Authorization", ""))
        if not given or any(name.lower() not in given[2] for name in self.headers if name.lower().startswith("x-amz-")):
            return False
        headers = {name: self.headers[name] for name in given[2].split(";")}
        request = awsrequest.AWSRequest("GET", urljoin(self.server.url, self.path), headers)
        request.context["timestamp"] = self.headers["X-Amz-Date"]
        signer = auth.S3SigV4Auth(credentials.Credentials(KEY, SECRET), "s3", given[1])
        return signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request) == given[3]

    def log_message(self, *_):
        pass


class Files(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        path = self.translate_path(self.path)
        if not self.server.admits(self) or (os.path.isdir(path) and not self.server.has_indexes):
            return self.send_error(403)
        self.send_file()

    def send_file(self):
        path = self.translate_path(self.path)
        if not (self.server.has_ranges and os.path.isfile(path)):
            return super().do_GET()
        with open(path, "rb") as file:
            data, span = file.read(), self.headers["Range"]
        first, last = map(int, re.findall(r"\d+", span)) if span else (0, len(data))
        part = data[first : last + 1]
        self.send_response((206 if part else 416) if span else 200)
        if span:
            self.send_header("Content-Range", f"bytes {first}-{first + len(part) - 1}/{len(data)}")
        self.send_header("Last-Modified", "Mon, 01 Jan 2024 00:00:00 GMT")
        self.send_header("ETag", f'"{hash(data)}"')
        self.send_header("Content-Length", len(part))
        self.end_headers()
        self.wfile.write(part)

    def log_message(self, *_):
        pass


class Web(_Server):
    """Python's own file server, which has no ranges unless they are asked for here."""

    handler = Files

    def __init__(self, folder, has_ranges=True, tls=None):
        super().__init__(functools.partial(self.handler, directory=folder), tls)
        self.folder = folder
        self.has_ranges, self.has_indexes, self.paths = has_ranges, True, []
        self.admits = lambda handler: True
