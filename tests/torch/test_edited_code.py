"""Workers run the code that the trainer runs, as torch's forked workers do, whatever happens to the files."""

import pytest

from tests.processes import output_of, python

pytest.importorskip("torch")
pytestmark = pytest.mark.extras
MODULE = """
import helper

HANDLE = None

class Numbers:
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return helper.shifted(index) + {offset}

class Handled(Numbers):
    def __getitem__(self, index):
        return HANDLE.locked()
"""
SCRIPT = """
    import json, pathlib, sys, threading
    sys.path.insert(0, ".")
    sys.dont_write_bytecode = True
    import data
    from feedline.torch import DataLoader

    def epoch(loader):
        return next(iter(loader)).tolist()

    def edit(file, old, new):
        pathlib.Path(file).write_text(pathlib.Path(file).read_text().replace(old, new))

    seen, loader = {}, DataLoader(data.Numbers(), batch_size=2, num_workers=1)
    seen["at first"] = epoch(loader)
    edit("data.py", "+ 10", "+ 2000")
    seen["edited"] = epoch(loader)

    fresh = {}  # This is what IPython's autoreload does.
    exec(compile(pathlib.Path("data.py").read_text(), data.__file__, "exec"), fresh)
    data.Numbers.__getitem__.__code__ = fresh["Numbers"].__getitem__.__code__
    seen["reloaded"] = epoch(loader)

    original, data.Numbers.__getitem__ = data.Numbers.__getitem__, lambda self, index: 77
    seen["patched"] = epoch(loader)
    data.Numbers.__getitem__ = original

    data.HANDLE = threading.Lock()
    try:
        epoch(DataLoader(data.Handled(), num_workers=1))
    except AttributeError as error:
        seen["names the global"] = "data.HANDLE" in str(error)
    data.HANDLE = None

    edit("helper.py", "index + 1", "index + 500")
    seen["a new loader after an edit"] = epoch(DataLoader(data.Numbers(), batch_size=2, num_workers=1))
    print(json.dumps(seen))
"""


def test_edits_reloads_and_patches(tmp_path):
    (tmp_path / "data.py").write_text(MODULE.format(offset=10))
    (tmp_path / "helper.py").write_text("def shifted(index):\n    return index + 1\n")
    assert output_of(python(SCRIPT), cwd=tmp_path) == {
        "at first": [11, 12],
        "edited": [11, 12],
        "reloaded": [2001, 2002],
        "patched": [77, 77],
        "names the global": True,
        "a new loader after an edit": [2001, 2002],
    }
