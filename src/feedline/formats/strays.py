"""Telling the files that come with a dataset, such as a README, from those that may be part of it."""

import re

from feedline.core.files import EXTENSIONS, has_image_extension

_PAPER = re.compile(
    r"(read[ _-]?me|licen[cs]e|copying|copyright|notice|citation|change(s|log)|authors|terms|(md5|sha\d*|check)sums?)"
    r"([ _.-].*)?|.*\.(md|rst|pdf|docx?|rtf|html?|url|bib|md5|sha\d*|log|py|ipynb|sh|xmp|aae)",
    re.IGNORECASE | re.DOTALL,
)
_NAMES_AN_IMAGE = re.compile(
    b"image_array|" + b"|".join(re.escape(each.encode()) for each in EXTENSIONS), re.IGNORECASE
)
_NAMED_AS_DATA = re.compile("label|annot|class|train|val|test|split|caption", re.IGNORECASE)
_NO_MANIFEST = re.compile(r"sample[ _-]?submission|classes|class_|dataset_info|requirements", re.IGNORECASE)
START_BYTES = 1 << 14


def is_paper(name: str) -> bool:
    """Whether a file's name shows that it is meant for people."""
    return bool(_PAPER.fullmatch(name.rpartition("/")[2])) and not has_image_extension(name)


def lists_no_samples(name: str) -> bool:
    """Whether a file's name shows that it is not the dataset's manifest."""
    return is_paper(name) or bool(_NO_MANIFEST.match(name.rpartition("/")[2]))


def is_loose_text(name: str) -> bool:
    """Whether the file could be a manifest or just a note, so that only `names_an_image` tells."""
    return name.lower().endswith((".txt", ".json", ".yaml", ".yml", ".xml"))


def names_an_image(start: bytes) -> bool:
    return bool(_NAMES_AN_IMAGE.search(start.replace(b"\0", b"")))  # UTF-16 has zeros between the letters.


def is_named_as_data(name: str) -> bool:
    return not is_paper(name) and bool(_NAMED_AS_DATA.search(name.rpartition("/")[2]))
