"""The Python examples of the README and the guide, run in order as a reader would, on small data."""

import doctest
import importlib.util
import re
from pathlib import Path

import numpy as np
import pytest

import feedline
from tests import pictures
from tests.recordings import write_udacity

torch = pytest.importorskip("torch")
HAS_TORCHVISION = importlib.util.find_spec("torchvision") is not None
pytestmark = [pytest.mark.extras, pytest.mark.filterwarnings("error::feedline.FeedlineWarning")]
ROOT = Path(__file__).parents[1]
# One needs a GPU, and the other's output depends on the machine.
CANNOT_RUN_HERE = ('device="cuda"', '["diagnosis"]', *["torchvision"] * (not HAS_TORCHVISION))


def tokenizer(texts, padding, return_tensors):
    longest = max(map(len, texts))
    return {"input_ids": np.array([list(text.ljust(longest).encode()) for text in texts])}


@pytest.fixture
def reader(tmp_path, monkeypatch, serve):
    """The names that the examples take for granted, in a folder with the data that they name."""
    monkeypatch.chdir(tmp_path)
    paths = pictures.write_set(tmp_path / "photos", 40)
    for name in ("train", "val"):
        pictures.write_set(tmp_path / name, 40)
    write_udacity(tmp_path / "recording", range(0, 700, 70))
    (tmp_path / "captions.csv").write_text(
        "image,caption\n" + "".join(f"{path},a {path.parent.name}\n" for path in paths)
    )
    serve("photos", "--workers", 1)
    steps = []
    names = {"np": np, "torch": torch, "Path": Path, "feedline": feedline, "tokenizer": tokenizer, "steps": steps}
    names |= {"step": lambda *given: steps.append(given), "loss_fn": lambda *given: steps.append(given)}
    names |= {"dataset": torch.utils.data.TensorDataset(torch.zeros(70, 3), torch.arange(70))}
    return names | {"model": torch.nn.Identity(), "rgb_frame": pictures.picture(0)}


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md"])
def test_every_example_runs_and_its_streams_give_batches(reader, page):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    opened = []
    for example in (each for each in examples if not any(words in each for words in CANNOT_RUN_HERE)):
        if example.startswith(">>>"):
            test = doctest.DocTestParser().get_doctest(example, reader, page, page, 0)
            assert not doctest.DocTestRunner().run(test).failed
            continue
        exec(example, reader)
        for stream in [each for each in reader.values() if isinstance(each, feedline.Stream) and each not in opened]:
            opened.append(stream)
            assert "with feedline" in example or len(stream.peek()["index"])
    for stream in opened:
        stream.close()
    assert opened and len(reader["steps"]) == 10 + 2 * (page == "README.md")
