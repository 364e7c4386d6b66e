"""Kernels that are called without Numba, against the same kernels called through it."""

import importlib
import importlib.util
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from feedline.imaging import precompiled
from feedline.storage import machine_code
from tests.imaging.test_kernel_cache import edit, package
from tests.processes import output_of, python

__all__ = ["package"]
pytestmark = pytest.mark.skipif(not machine_code.is_supported(), reason="needs Linux on x86-64 and a known Numba")

RUN_TOY = python("""
    import json, sys
    from feedline.imaging import precompiled
    toy = precompiled.stand_in("feedline.imaging.toy").toy
    print(json.dumps([toy(10), "numba" in sys.modules]))
""")
PROBES = """
import numba
import numpy as np
from feedline.imaging.compiling import BYTES, kernel
from feedline.imaging.simd.float32 import pointer
from feedline.imaging.simd.int32 import fence

@kernel(numba.int64(numba.int64))
def allocate(size):
    scratch = np.empty(size, np.uint8)
    for i in range(0, size, 4096):
        pointer(scratch, i, np.uint8)[0] = 1
    fence()
    scratch[0] = 0
    return scratch.ctypes.data

@kernel(numba.void(BYTES))
def wait(flags):
    flags[0] = 1
    while not flags[1]:
        fence()
"""


def test_every_module_with_a_kernel_has_a_stand_in_with_its_kernels_and_constants():
    files = [file for file in Path(precompiled.__file__).parents[1].rglob("*.py") if "\n@kernel(" in file.read_text()]
    assert sorted(file.stem for file in files) == precompiled.__all__
    for file in files:
        original = vars(importlib.import_module(f"feedline.imaging.{file.parent.name}.{file.stem}"))
        stand_in = vars(getattr(precompiled, file.stem))
        kernels = set(re.findall(r"\n@kernel\(.*?\ndef ([a-z]\w*)", file.read_text(), re.DOTALL))
        assert kernels and all(type(stand_in[name]) is type(len) for name in kernels)
        assert all(value == original[name] for name, value in stand_in.items() if not callable(value))


def read_only(array):
    array.flags.writeable = False
    return array


PIXELS = np.random.default_rng(0).integers(0, 256, (12, 10, 3), np.uint8)
WINDOW, ITEMS, HEIGHT, LINEAR, SCALING, OUT = 0, 1, 2, 4, 7, 8


def rendered(render, changes):
    arguments = [PIXELS, np.zeros(1, np.int64), 5, 4, 0, 0, 0, np.float32([1, 2, 3, 4, 5, 6]), np.zeros(240, np.uint8)]
    arguments = [changes.get(number, each) for number, each in enumerate(arguments)]
    assert render(*arguments) is None
    return arguments[OUT].tobytes()


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {WINDOW: PIXELS[2:9, 1:8]},
        {WINDOW: PIXELS[::-1]},
        {WINDOW: PIXELS[:1]},
        {WINDOW: read_only(PIXELS.copy())},
        {WINDOW: PIXELS.view(np.memmap)},
        {ITEMS: np.ones(1, np.longlong)},
        {HEIGHT: np.int32(5), LINEAR: np.True_},
        {LINEAR: True},
    ],
)
def test_arguments_that_numba_takes_give_the_same_bytes(changes):
    from feedline.imaging.kernels.render import render

    expected = rendered(
        render, {number: np.asarray(each) if np.ndim(each) else each for number, each in changes.items()}
    )
    assert rendered(precompiled.render.render, changes) == expected != bytes(240)


@pytest.mark.parametrize(
    "changes",
    [
        {WINDOW: PIXELS[0]},
        {WINDOW: PIXELS.view(np.int8)},
        {WINDOW: PIXELS.tobytes()},
        {WINDOW: None},
        {ITEMS: np.zeros(1, np.int32)},
        {ITEMS: np.zeros(1, ">i8")},
        {HEIGHT: None},
        {SCALING: np.ones(12, np.float32)[::2]},
        {OUT: read_only(np.zeros(240, np.uint8))},
    ],
)
def test_arguments_that_numba_refuses_are_refused(changes):
    from feedline.imaging.kernels.render import render

    with pytest.raises(Exception, match=r"No matching definition|Unsupported array dtype"):
        rendered(render, changes)
    with pytest.raises(TypeError):
        rendered(precompiled.render.render, changes)


def test_a_call_needs_every_argument_and_keeps_no_reference():
    with pytest.raises(TypeError, match="render takes 9 arguments"):
        precompiled.render.render(PIXELS)
    before = sys.getrefcount(PIXELS)
    rendered(precompiled.render.render, {})
    assert sys.getrefcount(PIXELS) == before


@pytest.mark.slow
def test_a_kernel_releases_the_gil_and_frees_its_memory_or_says_that_there_is_none(package):
    (package / "imaging/probes.py").write_text(PROBES)
    code = """
        import json, threading, numpy as np, psutil, pytest
        from feedline.imaging import precompiled
        probes, flags = precompiled.stand_in("feedline.imaging.probes"), np.zeros(2, np.uint8)
        thread = threading.Thread(target=probes.wait, args=[flags])
        thread.start()
        while not flags[0]:
            pass
        flags[1] = 1
        thread.join()
        with pytest.raises(MemoryError, match="The kernel allocate cannot"):
            probes.allocate(1 << 60)
        before = psutil.Process().memory_info().rss
        misaligned = [probes.allocate((10 << 20) + size) % 32 for size in range(30)]
        print(json.dumps([any(misaligned), psutil.Process().memory_info().rss - before]))
    """
    misaligned, grown = output_of(python(code))
    assert not misaligned and grown < 50 << 20


def test_saved_code_needs_no_numba_until_a_file_that_it_was_made_from_changes(package):
    assert [output_of(RUN_TOY), output_of(RUN_TOY)] == [[11, True], [11, False]]
    edit(package / "core/toy_constant.py", "1", "2")
    assert [output_of(RUN_TOY), output_of(RUN_TOY)] == [[12, True], [12, False]]
    assert len(list(package.rglob("*.code"))) == 1


def saved_file(package):
    [file] = package.rglob("*.code")
    return file


def flip_a_bit(package, _):
    content = bytearray(saved_file(package).read_bytes())
    content[200] ^= 1
    saved_file(package).write_bytes(content)


def truncate(package, _):
    os.truncate(saved_file(package), 0)


def change_the_linker(package, _):
    edit(package / "imaging/precompiled/linking.py", "import struct", "import struct  # Another version.")


def upgrade_numba(package, _):
    installed = Path(importlib.util.find_spec("numba").origin).parent
    copy = shutil.copytree(installed, package.parent / "numba", copy_function=os.symlink)
    (copy / "_version.py").unlink()
    (copy / "_version.py").write_text((installed / "_version.py").read_text() + "# Another version.\n")


def change_the_processor(_, in_children):
    in_children("from numpy._core._multiarray_umath import __cpu_features__ as has; has['SSE2'] = False")


@pytest.mark.slow
@pytest.mark.parametrize("change", [flip_a_bit, truncate, change_the_linker, upgrade_numba, change_the_processor])
def test_code_that_is_damaged_or_was_made_otherwise_is_made_again(package, in_children, change):
    assert output_of(RUN_TOY) == [11, True]
    change(package, in_children)
    assert [output_of(RUN_TOY), output_of(RUN_TOY)] == [[11, True], [11, False]]


@pytest.mark.slow
@pytest.mark.parametrize("variable", [{"NUMBA_CPU_NAME": "generic"}, {"NUMBA_CACHE_DIR": "/proc/not-writable"}])
def test_where_code_cannot_be_saved_numba_is_used(package, variable):
    assert output_of(RUN_TOY) == [11, True]
    assert [output_of(RUN_TOY, env=os.environ | variable) for _ in range(2)] == [[11, True]] * 2


@pytest.mark.slow
def test_so_it_is_for_a_kernel_that_needs_more_of_its_runtime(package):
    edit(package / "imaging/toy.py", "return toy_step.added(x)", "return sum([i for i in range(x)])")
    assert output_of(RUN_TOY) == [45, True]
    assert not list(package.rglob("*.code"))


def test_a_run_with_numba_turned_off_saves_nothing(package):
    assert output_of(RUN_TOY, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}) == [11, True]
    assert output_of(RUN_TOY) == [11, True]
