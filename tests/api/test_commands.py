"""`feedline demo`, `bench` and `check`."""

import contextlib
import json
import os
import pty
import re
import subprocess

import pytest

from tests import pictures
from tests.processes import COMMAND, cli


def at_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    environment = {key: value for key, value in os.environ.items() if key not in ("NO_COLOR", "CI")} | {"TERM": "xterm"}
    with subprocess.Popen([*COMMAND, *map(str, arguments)], stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        screen = b""
        with contextlib.suppress(OSError):
            while more := os.read(ours, 65536):
                screen += more
    os.close(ours)
    return screen.decode(errors="replace")


@pytest.mark.slow
def test_demo_shows_progress_and_prints_a_rate():
    screen = at_a_terminal("demo")
    assert "Loading" in screen and "100%" in screen
    assert re.search(r"7,680 images in .*: [1-9][\d,]* images/s", screen)


@pytest.mark.slow
def test_bench_times_the_given_options(pets):
    flags = "--size 8x9 --roi 0,0,9,9 --normalize (0.5,0.2) --no-shuffle --batch-size 4 --workers 1 --threads 2"
    flags += " --augment CenterCrop(0.9),HorizontalFlip"
    report = json.loads(cli("bench", pets.folder, *flags.split(), "--seconds", 0.2, "--json").stdout)
    assert report["samples"] == 50 and report["runs"] == [report["best"]]
    assert (report["best"]["workers"], report["best"]["threads"]) == (1, 2)
    assert report["best"]["samples_per_second"] > 0 and report["cached"]["samples_per_second"] > 0
    assert 50 * 8 * 9 * 3 < report["cache_bytes_needed"] < 4 * 50 * 8 * 9 * 3


@pytest.mark.slow
def test_bench_needs_no_flags_even_for_mixed_sizes(tmp_path):
    for side in (8, 9):
        pictures.write(tmp_path / f"{side}.jpg", pictures.picture(0, side, side))
    done = cli("bench", tmp_path, "--seconds", 0.1)
    assert "224x224" in done.stderr
    assert re.search(r"[1-9][\d,]* images/s on 2 files", done.stdout)
    assert re.search(r"Use workers=\d+, threads=\d+", done.stdout) and "fits the cache" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["bench", "nowhere"], "nowhere does not exist"),
        (["bench", "x", "--size", "big"], "size must be (height, width)"),
        (["bench", "x", "--color", "red"], '"rgb", "bgr"'),
        (["bench", "x", "--seconds", "0"], "--seconds must be"),
        (["bench", "x", "--augment", "Blur(3)"], "augment must be"),
        (["bench", "x", "--augment", "CenterCrop(224)"], "CenterCrop's fraction must be"),
        (["bench", "x", "--transform", "nowhere:edit"], "cannot be imported"),
        (["bench", "x", "--cache", "plenty"], "cache must be"),
        (["check", "nowhere"], "nowhere does not exist"),
    ],
)
def test_bad_arguments_give_no_traceback(arguments, words):
    done = cli(*arguments)
    assert done.returncode == 2 and words in done.stderr and "Traceback" not in done.stderr


def test_help_lists_every_command_and_a_mistyped_one_is_an_error():
    listed = re.findall(r"^  (\w+)  +\S", cli("--help").stdout, re.MULTILINE)
    assert listed == ["bench", "cache", "check", "demo", "dump", "keys", "preview", "serve", "status", "worker"]
    done = cli("statsu")
    assert done.returncode == 2 and "No such command 'statsu'" in done.stderr


def test_status_starts_without_the_imaging_libraries():
    """A health check runs it every few seconds."""
    done = subprocess.run(
        [*COMMAND, "status", "--help"], env=os.environ | {"PYTHONVERBOSE": "1"}, capture_output=True, text=True
    )
    imported = set(re.findall(r"^import '([\w.]+)'", done.stderr, re.MULTILINE))
    assert "feedline.cli.status" in imported and not imported & {"cv2", "numba", "feedline.cli.demo"}


@pytest.mark.slow
def test_check_passes_a_good_folder_with_a_progress_bar(pets):
    assert cli("check", pets.folder, "--workers", 1).returncode == 0
    screen = at_a_terminal("check", pets.folder)
    assert "Decoding" in screen and "50 samples: 0 bad, 0 suspect" in screen


@pytest.mark.slow
def test_check_lists_every_bad_and_suspect_file(tmp_path):
    paths = pictures.write_set(tmp_path, 30, classes=())
    whole = paths[0].read_bytes()
    paths[3].write_bytes(whole[:-60])
    paths[11].write_bytes(whole[:20] + b"junk" + whole[20:])
    (tmp_path / "gone.jpg").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe.jpg")
    (tmp_path / os.fsdecode(b"z\xff[red]\x1b.png")).touch()
    done = cli("check", tmp_path, "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["samples"], done.stderr) == (1, 33, "")
    assert [(each["index"], each["reason"]) for each in report["bad"]] == [
        (3, "is cut short"),
        (30, "does not exist"),
        (31, "is a named pipe, not a file"),
        (32, "is empty"),
    ]
    assert all(os.path.lexists(each["path"]) for each in report["bad"])
    assert [each["path"] for each in report["suspect"]] == [str(paths[11])]
    text = cli("check", tmp_path).stdout
    assert "z\\xff[red]\\x1b.png is empty" in text and "33 samples: 4 bad, 1 suspect" in text


@pytest.mark.slow
def test_check_survives_and_names_a_file_that_crashes_or_hangs_the_decoder(tmp_path, in_children):
    paths = pictures.write_set(tmp_path / "set", 9, classes=())
    for row, word in ((2, b"CRASH"), (7, b"HANG")):
        paths[row].write_bytes(paths[row].read_bytes() + word)
    in_children("""
        import os, resource, time, simplejpeg
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        real = simplejpeg.decode_jpeg
        def decode(data, **options):
            data.endswith(b"CRASH") and os.abort()
            data.endswith(b"HANG") and time.sleep(1000)
            return real(data, **options)
        simplejpeg.decode_jpeg = decode
    """)
    report = json.loads(cli("check", tmp_path / "set", "--json", "--timeout", 5).stdout)
    assert [(each["index"], each["reason"]) for each in report["bad"]] == [
        (2, "crashes the decoder"),
        (7, "was not read in 5 s"),
    ]
