"""A manifest gives the same result with and without PyArrow, wherever its chunks end."""

import csv
import io
import random
import sys

import numpy as np
import pytest

import feedline
from feedline import formats
from feedline.core.account import Account
from feedline.formats.manifests import arrow_csv, tokens
from feedline.formats.manifests import csv as reader
from feedline.storage.fingerprint import Fingerprint
from tests.processes import output_of, python

POOLS = [
    ["cat", "dog", "golden retriever", "é"],
    ["0", "1", "-0", "007", "+3"],
    ["0.5", "-0", "1e3", "2", ".5"],
    ["1", "", "NA", "3", "-"],
    ["1,5", "2,25", "3"],
    ["a,b", 'say "hi"', "two\nlines", "a;b|c\td", "", "x\u2028y"],
    ["true", "False"],
]
ODD_CELLS = [" 1 ", "\u00a01\u3000", '"', '5"', ' "1"', '"1" ', '"1"x', '""', "\x1c1", "\0", "\\", "a\x0cb", "\x85"]


def random_manifest(rng):
    separator, pools = rng.choice(",,;\t|"), rng.choices(POOLS, k=rng.randint(0, 3))
    header = ["path", *rng.sample(["label", "x", "note", "split", "episode"], len(pools))]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    writer.writerows([header] * (rng.random() < 0.8))
    writer.writerows([f"img/{row}.jpg", *map(rng.choice, pools)] for row in range(rng.randint(1, 90)))
    lines = text.getvalue().split("\r\n")
    for _ in range(rng.choice([0, 0, 1, 2])):
        odd = separator.join(["z.jpg", *rng.choices(ODD_CELLS, k=len(pools))])
        others = ["", separator * len(pools), separator.join(header), "z.jpg", odd + separator, "```", "Total"]
        lines.insert(rng.randint(1, len(lines)), rng.choice([odd] * 5 + others))
    return rng.choice(["\n", "\r\n"]).join(lines)


def outcome(path):
    account = Account()
    try:
        catalog = formats.index(path, kept=account)
    except feedline.DataError as error:
        return str(error)
    types = [(name, getattr(column, "dtype", type(column))) for name, column in catalog.columns.items()]
    return Fingerprint.of(catalog).digest, types, catalog.classes, list(account.doubts), list(account.notes)


@pytest.mark.slow
def test_pyarrow_and_the_size_of_chunks_change_nothing(tmp_path, monkeypatch):
    path, parsed, columns = tmp_path / "data.csv", [], arrow_csv.columns
    monkeypatch.setattr(arrow_csv, "columns", lambda *arguments: parsed.append(columns(*arguments)) or parsed[-1])
    for seed in range(150):
        rng = random.Random(seed)
        path.write_bytes(random_manifest(rng).encode())
        expected = outcome(path)
        with monkeypatch.context() as patch:
            patch.setattr(tokens, "_CHUNK_CHARACTERS", rng.choice([1, 40, 300]))
            patch.setattr(reader, "_ARROW_FROM", 0)
            assert outcome(path) == expected, seed
            patch.setitem(sys.modules, arrow_csv.__name__, None)
            assert outcome(path) == expected, seed
    assert sum(map(bool, parsed)) > len(parsed) / 2 and None in parsed


@pytest.mark.parametrize("form", ["{!r}", "{:.6f}", "{:.25e}", "{:.0f}"])
def test_numbers_are_parsed_as_python_parses_them(tmp_path, form):
    rng = random.Random(0)
    cells = [form.format(rng.uniform(-1, 1) * 10.0 ** rng.randint(-30, 18)) for _ in range(20_000)] + ["0.5"]
    (tmp_path / "a.csv").write_text("path,x\n" + "".join(f"a.jpg,{cell}\n" for cell in cells))
    column = feedline.index(tmp_path / "a.csv", types={"x": "number"})["x"]
    assert column.tobytes() == np.array(list(map(float, cells))).tobytes()


@pytest.mark.parametrize(("rows", "imported"), [(1000, []), (50_000, ["pyarrow"])])
def test_only_a_large_file_imports_pyarrow(tmp_path, rows, imported):
    (tmp_path / "a.csv").write_text("".join(f"{'a' * 200}{row}.jpg,{row % 3}\n" for row in range(rows)))
    code = (
        "import feedline, json, sys; feedline.index(sys.argv[1]);"
        "print(json.dumps(sorted({'pyarrow', 'pandas', 'charset_normalizer'} & set(sys.modules))))"
    )
    assert output_of(python(code, tmp_path / "a.csv")) == imported
