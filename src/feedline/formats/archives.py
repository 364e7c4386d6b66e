"""Telling tars and zips from other paths. The code that reads them is imported only for one of them."""

from feedline.core import account, urls
from feedline.core.catalog import Catalog
from feedline.core.errors import DataError, shown
from feedline.core.files import LFS_POINTER
from feedline.formats.options import SourceOptions
from feedline.formats.readers import Part
from feedline.storage import unpacking


def opened(path: str, options: SourceOptions) -> str | Part | None:
    """Returns the source that an archive was unpacked into, or its samples. Returns None for any other path.

    An archive that holds nothing gives a catalog without columns, which `joining.joined` leaves out.
    """
    is_zip = unpacking.is_zip(path)
    if is_zip and path.lower().endswith(".npz") and not options.format:
        raise DataError(
            f"{shown(path)} holds NumPy arrays. Load them as a dict, as in "
            '{"image": arrays["x"], "label": arrays["y"]} with arrays = np.load(path).'
        )
    is_tar = not is_zip and unpacking.is_tar(path)
    if is_tar or urls.without_query(path).lower().endswith(".zip"):
        start = unpacking.first_block(path)
        _check_start(path, start)
        if start == b"":
            account.doubt(f"{shown(path)} has no bytes, and is left out. If its download failed, download it again.")
            return Part("", path, Catalog({}))
    if not (is_zip or (is_tar and options.format != "runs")):
        return None
    from feedline.formats import archive_content

    return archive_content.of_zip(path, options) if is_zip else archive_content.of_tar(path, options)


def _check_start(path: str, start: bytes | None) -> None:
    """Names the two things that are often downloaded in an archive's place."""
    if start and start.startswith(LFS_POINTER):
        raise DataError(f'{shown(path)} is a Git LFS pointer, not the archive itself. Run "git lfs pull" to fetch it.')
    if start and start.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        raise DataError(f"{shown(path)} is a web page, such as a login form, and no archive. Download it again.")
