"""The rules that hold the folders, the public names and the docs together."""

import ast
import collections
import dataclasses
import doctest
import graphlib
import importlib
import inspect
import os
import pydoc
import re
import shutil
import sys
from pathlib import Path

import pytest

import feedline
import feedline.torch
from feedline.cli import main
from feedline.protocol.messages import Message
from feedline.service.keywords import Options
from tests import pictures
from tests.processes import output_of, python

ROOT = Path(__file__).parents[1]
PROCESSES = ("client", "loader", "worker")
LAYERS = [
    ("cli", "compat", "rl", "service", "torch"),
    PROCESSES,
    *((name,) for name in ("pipeline", "sampling", "formats", "transforms", "imaging", "storage", "protocol", "core")),
    ("system",),
]
PACKAGES = [name for layer in LAYERS for name in layer]


def folder_of(package):
    return ROOT / package if package in PROCESSES else ROOT / "src/feedline" / package


def imports(package):
    files = list(folder_of(package).rglob("*.py"))
    assert files
    for file in files:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from ((file, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{file} has a relative import"
                yield from ((file, f"{node.module}.{alias.name}") for alias in node.names)


def test_every_package_has_a_layer_and_says_what_it_is_for():
    assert {file.parent.name for file in ROOT.glob("src/feedline/*/__init__.py")} | {*PROCESSES} == {*PACKAGES}
    for file in (file for package in PACKAGES for file in folder_of(package).rglob("__init__.py")):
        assert len((ast.get_docstring(ast.parse(file.read_text())) or "").split()) >= 3, file


@pytest.mark.parametrize("package", PACKAGES[len(LAYERS[0]) :])
def test_imports_point_only_downwards_and_the_processes_never_import_one_another(package):
    depth = next(at for at, layer in enumerate(LAYERS) if package in layer)
    allowed = {package, *(name for layer in LAYERS[depth + 1 :] for name in layer)}
    for file, name in imports(package):
        top, _, rest = name.partition(".")
        assert top != "feedline" or rest.partition(".")[0] in allowed, f"{file} imports {name}"


def test_no_modules_of_the_loader_import_each_other_in_a_circle():
    graph = collections.defaultdict(set)
    for file, name in imports("loader"):
        graph[file.stem] |= set(re.findall(r"^feedline\.loader\.(\w+)", name))
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) > 10


@pytest.mark.parametrize("package", PACKAGES)
def test_our_own_modules_are_imported_through_the_package_and_only_three_files_unpickle(package):
    allowed = [(name, "pickle") for name in ("unpickling.py", "pickling.py", "long_lists.py")]
    names = {name.partition(".")[0] for file, name in imports(package) if (file.name, name) not in allowed}
    assert not names & {*PACKAGES, "src", "pickle"} - {"torch"}


def test_hosts_compare_all_the_code_that_a_worker_imports():
    code = """
        import json, sys, feedline, feedline.worker.process, feedline.worker.file_stream
        import feedline.pipeline.remote_frames
        from feedline.worker import versions
        feedline.RandomAffine, feedline.ColorJitter, feedline.CenterCrop
        files = {module.__file__ for name, module in sys.modules.items() if name.partition(".")[0] == "feedline"}
        print(json.dumps([len(files), sorted(files - set(map(str, versions._workers_files())))]))
    """
    imported, left_out = output_of(python(code))
    assert imported > 50 and left_out == []


def test_imaging_has_no_files_sockets_or_threads():
    assert not {name.partition(".")[0] for _, name in imports("imaging")} & {"zmq", "socket", "threading", "pathlib"}


def test_every_public_name_exists_and_is_in_the_reference():
    reference = (ROOT / "docs/reference.md").read_text()
    assert all(getattr(feedline, name) for name in feedline.__all__)
    options = [option.name for option in dataclasses.fields(feedline.Spec)]
    methods = [name for name in (*vars(feedline.Stream), *vars(feedline.Table)) if not name.startswith("_")]
    commands = [f"feedline {name}" for name in main.list_commands(None)]
    names = [
        *feedline.__all__,
        *feedline.compat.__all__,
        *feedline.rl.__all__,
        *feedline.torch.__all__,
        *options,
        *methods,
        *commands,
    ]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", reference)] == []


@pytest.mark.parametrize("function", [feedline.load, feedline.connect])
def test_every_option_is_a_typed_keyword_that_help_explains(function):
    parameters, text = inspect.signature(function).parameters, pydoc.render_doc(function)
    assert list(Options.__annotations__) == [option.name for option in dataclasses.fields(feedline.Spec)]
    assert (parameters["normalize"].default, parameters["batch_size"].annotation) == ("rl", int)
    assert "options" not in parameters and "drop_last: Leave out the samples" in text


def test_every_message_is_on_the_protocol_page():
    page = (ROOT / "docs/architecture.md").read_text()
    messages = [each.__name__ for each in Message.__subclasses__()]
    assert len(messages) > 10
    assert [name for name in messages if f"`{name}`" not in page] == []


@pytest.mark.slow
def test_the_format_and_the_op_of_the_contributors_page_work_as_written(tmp_path):
    package = shutil.copytree(Path(feedline.__file__).parent, tmp_path / "src/feedline")
    format_file, format_line, op_file, op_line = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL
    )
    for source in (format_file, op_file):
        (tmp_path / source.partition("\n")[0].removeprefix("# ")).write_text(source)
    for file, after, line in (
        ("formats/registry.py", "FORMATS = {\n", format_line),
        ("__init__.py", "is_public=False)\n", op_line),
    ):
        (package / file).write_text((package / file).read_text().replace(after, after + line, 1))
    pictures.write(tmp_path / "a.png", pictures.picture(0))
    (tmp_path / "list.pairs").write_text("a.png=0.5\n")
    code = """
        import json, feedline
        augment = [feedline.RandomInvert(1)]
        with feedline.load("list.pairs", batch_size=1, normalize=None, workers=1, augment=augment) as stream:
            print(json.dumps({key: values[0].tolist() for key, values in stream.peek().items()}))
    """
    batch = output_of(python(code), cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(package.parent)})
    assert batch == {"image": (255 - pictures.picture(0)).tolist(), "index": 0, "score": 0.5}


def test_the_files_that_the_architecture_page_names_exist():
    names = re.findall(r"`([\w/]+/\w+\.py)`", (ROOT / "docs/architecture.md").read_text())
    assert len(names) > 20
    assert [name for name in names if not ((ROOT / name).exists() or (ROOT / "src/feedline" / name).exists())] == []


def test_links_between_the_docs_lead_somewhere():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\(([^):#]+)[#)]", page.read_text())]
    assert links
    assert [link for page, link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize(
    "name",
    [
        "feedline.core.spec",
        "feedline.core.table",
        "feedline.rl._meanings",
        "feedline.service.inference",
        "feedline.service.mapping_back",
        "feedline.compat",
    ],
)
def test_docstring_examples(name):
    importlib.import_module(name)
    failed, tried = doctest.testmod(sys.modules[name])
    assert tried and not failed
