"""Compiled kernels, in a copy of the package that the tests can edit."""

import os
import pty
import shutil
import subprocess
from pathlib import Path

import pytest

import feedline
from tests import pictures
from tests.processes import output_of, python

TOY = {
    "imaging/toy.py": """
import numba
from feedline.imaging import toy_step
from feedline.imaging.compiling import kernel

@kernel(numba.int64(numba.int64))
def toy(x):
    return toy_step.added(x)
""",
    "imaging/toy_step.py": """
from feedline.core.toy_constant import AMOUNT
from feedline.imaging.compiling import step

@step
def added(x):
    return x + AMOUNT
""",
    "core/toy_constant.py": "AMOUNT = 1\n",
}
RUN_TOY = python("""
    from feedline.imaging.toy import toy
    print([toy(10), len(toy.stats.cache_hits)])
""")


@pytest.fixture
def package(tmp_path, monkeypatch):
    copy = tmp_path / "site/feedline"
    shutil.copytree(Path(feedline.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__"))
    for name, source in TOY.items():
        (copy / name).write_text(source)
    monkeypatch.setenv("PYTHONPATH", str(copy.parent))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # Python's own cache misses an edit within the same second.
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    return copy


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def on_a_terminal(command):
    """What it writes to standard error."""
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as terminal, open(theirs, "wb", buffering=0) as other_end:
        subprocess.run(command, stderr=other_end, stdout=subprocess.DEVNULL, check=True, timeout=150)
        other_end.write(b"end")
        written = b""
        while not written.endswith(b"end"):
            written += terminal.read(4096)
    return written.removesuffix(b"end").decode()


def test_a_change_in_a_step_compiles_its_kernel_again(package):
    assert output_of(RUN_TOY) == [11, 0]
    edit(package / "imaging/toy_step.py", "x + AMOUNT", "x - AMOUNT")
    assert output_of(RUN_TOY) == [9, 0]


@pytest.mark.slow
def test_so_does_one_in_any_file_that_it_uses_and_in_no_other(package):
    assert [output_of(RUN_TOY), output_of(RUN_TOY)] == [[11, 0], [11, 1]]
    edit(package / "core/toy_constant.py", "1", "2")
    assert output_of(RUN_TOY) == [12, 0]
    edit(package / "imaging/kernels/color_jitter.py", "import numba", "import numba  # The toy does not use this file.")
    assert output_of(RUN_TOY) == [12, 1]
    assert len(list(package.rglob("*.nb?"))) == 2, "outdated files were left"


@pytest.mark.slow
def test_each_processor_has_files_of_its_own(package):
    other = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    assert [output_of(RUN_TOY, env=env)[1] for env in (None, other, None, other)] == [0, 0, 1, 1]
    assert len(list(package.rglob("*.nbi"))) == 2


@pytest.mark.slow
def test_a_change_in_the_colour_conversion_reaches_the_pixels_and_a_terminal_is_told_once(package, tmp_path):
    path = pictures.write(tmp_path / "set/0.jpg", pictures.grainy(0))
    load = python("import sys, feedline; feedline.load(sys.argv[1], batch_size=1, workers=2).peek()", path.parent)
    assert on_a_terminal(load).count("compiling its kernels") == 1
    assert on_a_terminal(load) == ""
    code = """
        import sys
        from feedline.imaging import decoding
        decoding.is_faster_for = lambda *_: True
        print(decoding.Decoder().decode(open(sys.argv[1], "rb").read())[0, 0].tolist())
    """
    red, green, blue = pictures.opencv_rgb(path)[0, 0].tolist()
    assert output_of(python(code, path)) == [red, green, blue] != [blue, green, red]
    edit(package / "imaging/jpeg/ycbcr.py", "r, g, b)", "b, g, r)")
    assert output_of(python(code, path)) == [blue, green, red]


@pytest.mark.slow
def test_compiling_in_the_users_own_process_is_said_only_on_a_terminal(package):
    assert on_a_terminal(RUN_TOY).count("compiling its kernels") == 1
    edit(package / "core/toy_constant.py", "1", "2")
    assert subprocess.run(RUN_TOY, capture_output=True, check=True).stderr == b""
