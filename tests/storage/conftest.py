import importlib.util
import os
import socket
import ssl
import subprocess
import uuid

import pytest

from feedline.storage import fetching
from tests.storage.servers import KEY, SECRET, Moto, Proxy

_SETTINGS = ("AWS_", "AZURE_", "GOOGLE_", "HF_", "STORAGE_EMULATOR", "FSSPEC_", "FEEDLINE_STORAGE")


@pytest.fixture(autouse=True)
def _nothing_beyond_loopback(tmp_path, monkeypatch):
    """Nor anything of the account of whoever runs the tests."""
    for name in list(os.environ):
        if name.startswith(_SETTINGS) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "FSSPEC_CONFIG_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    # On a busy machine, a slow answer must not pass for a stall and change the count of requests.
    monkeypatch.setenv("FEEDLINE_STORAGE_SECONDS", "120")
    if importlib.util.find_spec("fsspec"):  # It may have read its settings already.
        monkeypatch.setattr("fsspec.config.conf", {})
    yield
    fetching.access().close()  # Its stores have this test's settings.
    fetching.access.cache_clear()


@pytest.fixture
def no_route_out():
    """For libraries that may turn to an outside or a metadata address of their own accord."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.skip("needs a network namespace with no route out; see .ci/isolated")


@pytest.fixture(scope="session")
def moto():
    for module in ("s3fs", "moto", "flask", "flask_cors"):
        pytest.importorskip(module)
    server = Moto()
    server.put("data")
    yield server
    server.stop()


@pytest.fixture
def proxy(moto, monkeypatch):
    with Proxy(moto) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        yield server


@pytest.fixture
def upload(moto, proxy):
    """Copies a folder to a place of its own that ends in the folder's name, and gives the URL."""
    return lambda folder: moto.upload(folder, f"data/{uuid.uuid4().hex}/{folder.name}")


@pytest.fixture(scope="session")
def pets_url(moto, pets):
    return moto.upload(pets.folder, "data/pets")


@pytest.fixture
def certificate(tmp_path):
    """The path of one that is made for loopback, and a server's context with it."""
    path, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    made = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    made += " -addext basicConstraints=critical,CA:FALSE"  # obstore refuses an authority's as a server's.
    try:
        subprocess.run(["openssl", "req", *made.split(), "-out", path, "-keyout", key], check=True, capture_output=True)
    except FileNotFoundError:
        pytest.skip("needs the openssl command")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path, key)
    return path, context
