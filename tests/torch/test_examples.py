"""Each example prints the same losses with our import as with torch's, where its samples have no randomness."""

import json
import runpy
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from tests.pictures import picture, write

EXAMPLES = Path(__file__).parents[2] / "examples"
OURS, TORCHS = "from feedline.torch import DataLoader", "from torch.utils.data import DataLoader"


@pytest.fixture
def losses(tmp_path, monkeypatch, capsys):
    """Runs an example as `__main__` in this process, which has imported its libraries already."""

    def run(name, importing, *arguments):
        source = (EXAMPLES / name).read_text()
        assert source.count("feedline") == source.count(OURS) == 1
        (script := tmp_path / name).write_text(source.replace(OURS, importing))
        monkeypatch.setattr(sys, "argv", [name, "--epochs=2", *map(str, arguments)])
        runpy.run_path(str(script), run_name="__main__").clear()
        _, _ = printed = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
        return printed

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield run
    torch.set_num_threads(threads)


def check_images(losses, name, folder, tolerance=0):
    wanted = losses(name, TORCHS, folder, "--workers=0", "--no-augment")
    assert losses(name, OURS, folder, "--workers=1", "--no-augment") == pytest.approx(wanted, abs=tolerance)
    assert losses(name, OURS, folder, "--workers=0") != pytest.approx(wanted, abs=tolerance)


def test_classification(losses, pets):
    pytest.importorskip("torchvision")
    check_images(losses, "torch_classification.py", pets.folder, 2e-6)  # Our kernels round `Normalize` otherwise.


def test_detection(losses, tmp_path):
    pytest.importorskip("torchvision")
    for i in range(7):
        write(tmp_path / f"{i}.jpg", picture(i, 40, 40 + i))
        (tmp_path / f"{i}.json").write_text(json.dumps([[2, i, 20, 30], [15, 10, 30 + i, 38]][: i % 3]))
    check_images(losses, "torch_detection.py", tmp_path)


def test_text(losses, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    transformers, tokenizers = pytest.importorskip("transformers"), pytest.importorskip("tokenizers")
    words = ["[PAD]", "[UNK]", "bad", "good", "very"]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: i for i, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="[PAD]").save_pretrained(tmp_path)
    (file := tmp_path / "reviews.tsv").write_text(
        "".join(f"{i % 2}\t{'very ' * (i % 5)}{words[2 + i % 2]} film\n" for i in range(50))
    )
    first, last = wanted = losses("torch_text.py", TORCHS, file, tmp_path, "--workers=0")
    assert losses("torch_text.py", OURS, file, tmp_path, "--workers=1") == wanted and last < first
