"""A folder of images, read with the rarer types of file too. They are opt-in, since they change a folder's rows."""

from feedline.core.catalog import Catalog
from feedline.core.files import EXTENSIONS, RARER_EXTENSIONS
from feedline.formats import folder
from feedline.formats.options import SourceOptions

READS_URLS = True


def recognizes(path: str) -> bool:
    return folder.recognizes(path)


def read(path: str, options: SourceOptions) -> Catalog:
    return folder.read(path, options, (*EXTENSIONS, *RARER_EXTENSIONS))
