"""`feedline serve`, `connect` and `feedline status`."""

import json
import os
import socket
import stat
import subprocess
import threading

import psutil
import pytest
import zmq

import feedline
from tests import pictures
from tests.pictures import rows
from tests.processes import cli, linux_only, output_of, python, wait_until


def test_the_default_address_is_found_private_and_cleaned_up(serve, pets, short_folder):
    daemon = serve(pets.folder, "--workers", 1, "--cache", 0)
    [folder] = short_folder.iterdir()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    for transport in ("auto", "frames"):
        with feedline.connect(batch_size=8, transport=transport) as stream:
            assert len(rows(stream)) == 50
    assert "pets" in cli("status").stdout
    daemon.stop()
    assert (daemon.process.returncode, list(folder.iterdir())) == (0, [])


def test_a_default_folder_that_others_can_enter_is_refused(serve, short_folder):
    (short_folder / f"feedline-{os.getuid()}").mkdir()
    (short_folder / f"feedline-{os.getuid()}").chmod(0o755)
    with pytest.raises(feedline.ServiceError, match="not private"):
        feedline.connect(batch_size=8)


def test_several_datasets_are_told_apart_by_name(serve, pets, tmp_path):
    pictures.write_set(tmp_path / "year=2024", 3)
    daemon = serve(pets.folder, f"dogs={pets.folder}/dog/*.jpg", tmp_path / "year=2024", "--workers", 1)
    for name, count in {"pets": 50, "dogs": 25, "year=2024": 3}.items():
        with daemon.connect(name, batch_size=8) as stream:
            assert len(rows(stream)) == count
    for name in (None, "cats", str(pets.folder)):
        with pytest.raises(feedline.FeedlineError, match='"pets", "dogs", "year=2024"'):
            daemon.connect(name, batch_size=8)


def test_status_shows_workers_and_clients(serve, pets):
    daemon = serve(pets.folder, "--workers", 2, "--threads", 3)
    with daemon.connect(batch_size=5) as stream:
        list(stream)
        report, text = json.loads(cli("status", daemon.address, "--json").stdout), cli("status", daemon.address).stdout
    children = {child.pid for child in psutil.Process(daemon.process.pid).children()}
    assert {worker["pid"] for worker in report["workers"]} == children
    assert [worker["threads"] for worker in report["workers"]] == [3, 3]
    assert report["datasets"] == [{"name": "pets", "samples": 50, "classes": 2}]
    assert report["clients"][0]["samples"] >= 50
    assert all(str(pid) in text for pid in children) and "samples/s" in text
    wait_until(lambda: not daemon.status()["clients"])


def test_no_workers_is_ready_at_once_and_a_trainer_is_told(serve, pets):
    with (
        serve(pets.folder, "--workers", 0).connect(batch_size=8, timeout=3) as stream,
        pytest.raises(feedline.ServiceError, match=r"no workers.*--workers"),
    ):
        list(stream)


def test_closing_from_another_thread_ends_a_wait(serve, pets):
    daemon = serve(pets.folder, "--workers", 0)
    stream = daemon.connect(batch_size=8, timeout=1000)

    def close_once_it_waits():
        wait_until(lambda: daemon.status()["clients"][0]["pending"])
        stream.close()

    threading.Thread(target=close_once_it_waits).start()
    with pytest.raises(feedline.FeedlineError, match="closed"):
        list(stream)


def test_no_daemon_at_the_address(short_folder):
    address = f"ipc://{short_folder}/none"
    with pytest.raises(feedline.ServiceError, match=f"No Feedline daemon answers at {address}.*feedline serve"):
        feedline.connect(address, batch_size=8, timeout=0.5)
    done = cli("status", address)
    assert done.returncode == 2 and address in done.stderr and "Traceback" not in done.stderr


def test_another_kind_of_server_at_the_address():
    with zmq.Context() as context, context.socket(zmq.ROUTER) as stranger:
        address = f"tcp://127.0.0.1:{stranger.bind_to_random_port('tcp://127.0.0.1')}"
        thread = threading.Thread(target=lambda: stranger.send_multipart([stranger.recv_multipart()[0], b"hello"]))
        thread.start()
        with pytest.raises(feedline.ServiceError, match="is no Feedline daemon"):
            feedline.connect(address, batch_size=8, timeout=60)
        thread.join()


@pytest.mark.parametrize("address", ["", "photos", "localhost:5710", "tcp://127.0.0.1", "tcp://127.0.0.1:99999", 5710])
def test_an_address_of_the_wrong_form(address):
    with pytest.raises(feedline.OptionError, match="An address looks like"):
        feedline.connect(address, batch_size=8)


def test_an_address_in_use_is_an_error_and_its_daemon_serves_on(serve, served, pets):
    for daemon in (served, serve(pets.folder, "--workers", 1)):
        done = cli("serve", pets.folder, "--bind", daemon.address)
        assert done.returncode == 2 and f"{daemon.address} is already in use" in done.stderr
        with daemon.connect(batch_size=8, transport="frames") as stream:
            assert len(rows(stream)) == 50


def test_bind_deletes_neither_a_file_nor_a_link_nor_another_programs_socket(pets, short_folder):
    (short_folder / "thesis").write_text("years of work")
    (short_folder / "link").symlink_to("thesis")
    with socket.socket(socket.AF_UNIX) as other:
        other.bind(str(short_folder / "other"))
        other.listen()
        for name, words in {"thesis": "not a socket", "link": "not a socket", "other": "in use"}.items():
            done = cli("serve", pets.folder, "--bind", f"ipc://{short_folder / name}")
            assert done.returncode == 2 and words in done.stderr
    assert (short_folder / "link").read_text() == "years of work" and (short_folder / "other").is_socket()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["nowhere"], "nowhere does not exist"),
        (["a=x", "a=y"], "NAME=SOURCE"),
        (["x", "--workers", "-1"], "workers must be"),
        (["x", "--bind", "tcp://0.0.0.0:0"], "--insecure"),
        (["x", "--bind", "ipc:///" + "long" * 30], "shorter"),
        (["x", "--bind", "ipc:///no/such/folder/socket"], "Cannot listen"),
    ],
)
def test_serve_refuses_bad_arguments_without_a_traceback(serve, arguments, words):
    done = cli("serve", *arguments)
    assert done.returncode == 2 and words in done.stderr and "Traceback" not in done.stderr


@linux_only
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to become another user")
def test_another_user_cannot_reach_the_daemon_behind_load(pets):
    code = """
        import json, os, sys, psutil, feedline
        from feedline.client.status import fetch_status
        with feedline.load(sys.argv[1], batch_size=8, workers=1):
            address = json.loads(psutil.Process().children()[0].cmdline()[-1])["address"]
            print(json.dumps(address), flush=True)
            input()
    """
    stranger = """
        import json, os, sys, feedline
        from feedline.client.status import fetch_status
        as_owner = fetch_status(sys.argv[1], 30)["datasets"][0]["name"]
        os.setuid(65534)
        try:
            fetch_status(sys.argv[1], 1)
        except feedline.ServiceError as error:
            print(json.dumps([as_owner, str(error)[:18]]))
    """
    with subprocess.Popen(python(code, pets.folder), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as owner:
        assert output_of(python(stranger, json.loads(owner.stdout.readline()))) == ["pets", "No Feedline daemon"]
        owner.communicate("\n")
