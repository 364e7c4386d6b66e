"""The rules that hold the folders, the public names and the docs together."""

import ast
import dataclasses
import doctest
import importlib
import re
import sys
from pathlib import Path

import pytest

import feedline
from feedline._cli import main

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "core": set(),
    "imaging": {"core"},
    "sources": {"core"},
    "client": {"core"},
    "loader": {"core", "sources"},
    "rl": {"core", "sources", "imaging"},
    "worker": {"core", "imaging"},
}


def imports(folder):
    files = list((ROOT / folder).rglob("*.py"))
    assert files
    for file in files:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from ((file, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{file} has a relative import"
                yield from ((file, f"{node.module}.{alias.name}") for alias in node.names)


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_a_folder_imports_only_what_it_may(folder):
    for file, name in imports(folder):
        top, _, rest = name.partition(".")
        if top == "feedline":
            assert rest.partition(".")[0] in {folder, *MAY_IMPORT[folder]}, f"{file} imports {name}"


@pytest.mark.parametrize("folder", [*MAY_IMPORT, "api"])
def test_our_own_modules_are_imported_through_the_package_and_nothing_is_pickled(folder):
    names = {
        name.partition(".")[0] for file, name in imports(folder) if (file.name, name) != ("unpickling.py", "pickle")
    }
    assert not names & {*MAY_IMPORT, "api", "pickle"}


def test_imaging_has_no_files_sockets_or_threads():
    assert not {name.partition(".")[0] for _, name in imports("imaging")} & {"zmq", "socket", "threading", "pathlib"}


def test_every_public_name_exists_and_is_in_the_reference():
    reference = (ROOT / "docs/reference.md").read_text()
    assert all(getattr(feedline, name) for name in feedline.__all__)
    options = [option.name for option in dataclasses.fields(feedline.Spec)]
    methods = [name for name in (*vars(feedline.Stream), *vars(feedline.Table)) if not name.startswith("_")]
    commands = [f"feedline {name}" for name in main.list_commands(None)]
    names = [*feedline.__all__, *feedline.compat.__all__, *feedline.rl.__all__, *options, *methods, *commands]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", reference)] == []


def test_every_message_is_on_the_protocol_page():
    page = (ROOT / "docs/architecture.md").read_text()
    messages = re.findall(r"@message\nclass (\w+)", (ROOT / "core/messages.py").read_text())
    assert len(messages) > 10
    assert [name for name in messages if f"`{name}`" not in page] == []


def test_links_between_the_docs_lead_somewhere():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\(([^):#]+)[#)]", page.read_text())]
    assert links
    assert [link for page, link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize(
    "name",
    ["feedline.core.spec", "feedline.core.table", "feedline.rl._meanings", "feedline._inference", "feedline.compat"],
)
def test_docstring_examples(name):
    importlib.import_module(name)
    failed, tried = doctest.testmod(sys.modules[name])
    assert tried and not failed
