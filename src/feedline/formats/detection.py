"""Detecting the format of a path, and calling that format's reader."""

import contextlib
import itertools
import os
from collections.abc import Iterator

from feedline.core import account, urls
from feedline.core.errors import DataError, FeedlineError, shown
from feedline.core.files import has_image_extension, has_video_extension
from feedline.core.texts import Texts
from feedline.formats import (
    archives,
    braces,
    choosing,
    containers,
    folder,
    manifest,
    media,
    paths,
    pattern,
    readers,
    registry,
    runs,
    splits,
    tub,
    walking,
)
from feedline.formats.arrow import source as tables
from feedline.formats.events import source as events
from feedline.formats.options import SourceOptions
from feedline.formats.readers import Part
from feedline.formats.registry import FORMATS
from feedline.formats.robots import aloha, finding, replay_buffer
from feedline.formats.robots.lerobot import finding as lerobot
from feedline.storage import filesystem, unpacking

_FOLDERS = ("folder", "all-images", "videos")
_ANNOTATED = ("coco", "yolo", "voc", "masks")


def is_a_source(path: str) -> bool:
    """Whether the path is a dataset rather than an image. If its extension says so, it need not exist."""
    if has_video_extension(path):
        return filesystem.is_folder(path)
    name = urls.without_query(path).lower()
    endings = [ending for format in FORMATS for ending in getattr(registry.module(format), "ENDINGS", ())]
    has_known_ending = unpacking.is_named_as_tar(name) or name.endswith((".zip", *endings))
    return has_known_ending or filesystem.is_folder(path) or events.recognizes(path) or bool(lerobot.in_cache(path))


def parts_at(path: str, options: SourceOptions) -> list[Part]:
    with lerobot.naming_the_whole(path, options):
        return _parts_at(lerobot.in_cache(path) or path, options)


def _parts_at(path: str, options: SourceOptions) -> list[Part]:
    is_url = urls.is_url(path)
    if not filesystem.exists(path):
        if not pattern.is_pattern(path):
            if is_url:
                filesystem.listings().raise_if_denied(path)
            where = "" if is_url or os.path.isabs(path) else f" (looking from {shown(os.getcwd())})"
            hint = lerobot.how_to_download(path)
            raise DataError(f"{shown(path) or repr(path)} does not exist{where}. Correct the path.{hint}")
        return _parts_of_glob(path, options)
    if filesystem.is_folder(path):
        filesystem.expect([path], deep=True)
        return _parts_of_folder(path, options)
    is_a_video = options.format in (None, "videos") and has_video_extension(path)
    if not is_a_video and options.format in (None, "zarr") and replay_buffer.recognizes(path):
        return [readers.read("zarr", path, options)]  # Such a zip is read in place.
    if not is_a_video and (content := archives.opened(path, options)):
        return _parts_of_unpacked(content, options) if isinstance(content, str) else [content]
    if options.format == "videos" and manifest.has_known_ending(path):
        return [readers.read("manifest", path, options)]
    if is_a_video or options.format == "videos" or (options.format is None and paths.is_image_file(path)):
        return [readers.finished(Part("", path, paths.read([path], options.format)), options)]
    if options.format in _FOLDERS:
        raise DataError(f"{shown(path)} is a file, and format says that it is a folder. Leave format out.")
    if format := options.format or next((name for name in FORMATS if registry.module(name).recognizes(path)), None):
        return [readers.read(format, path, options)]
    readers.check_url(path, None)
    raise DataError(
        f"{shown(path)} is not in a format that Feedline reads. Give a folder of images or videos, a manifest, "
        "COCO, YOLO or VOC annotations, Parquet or Arrow files, a tub, a Udacity log, tar shards, an event log, "
        "recorded runs, a glob or a list of paths."
    )


def _parts_of_folder(path: str, options: SourceOptions) -> list[Part]:
    if options.format in _ANNOTATED:
        return [readers.read(options.format, path, options)]
    # Some formats' folders look like folders of images or shards, and those formats are listed first.
    candidates = [options.format] if options.format else itertools.takewhile(lambda name: name != "folder", FORMATS)
    own = (name for name in candidates if name not in _FOLDERS and registry.module(name).recognizes(path))
    own = (name for name in own if not (name in _ANNOTATED and _asks_for_a_table(path, options)))
    format = next(own, None)
    if options.format in (None, "lerobot") and format in (None, "parquet") and (inside := lerobot.sets_in(path)):
        return parts_of(inside, options) if options.split else _parts_inside(inside, options)
    if format:
        part = readers.read(format, path, options)
        if format in containers.RECORDINGS and format not in ("minari", "zarr"):
            containers.report_beside_recording(path)
        return [part]
    if inside := finding.asked_for(path, options):
        return parts_of(inside, options)
    if options.split:
        return choosing.in_folder(path, options, is_a_source, _parts_at_each)
    if options.format == "manifest" or (choosing.asks_for_a_manifest(options) and _has_only_a_manifest(path, options)):
        return _parts_inside(containers.the_manifests_of(path), options.without("format"))
    if options.format == "webdataset":
        if not (inside := containers.shards_in(path) or containers.at_any_depth(path)):
            raise DataError(f"{shown(path)} holds no .tar file. Give a folder of shards, or leave format out.")
        return _parts_inside(inside, options)
    if options.format not in _FOLDERS and (inside := containers.directly_in(path)):
        return _parts_inside(inside, options)
    try:
        return [readers.read(options.format or "folder", path, options)]
    except folder.NoImages as error:
        if options.format != "videos" and (inside := containers.at_any_depth(path)):
            with _mentioning_videos(path, error.leftovers.has_videos):
                return _parts_inside(inside, options.without("format"))
        if options.format != "videos" and error.leftovers.has_rarer_images:
            return [readers.read("all-images", path, options)]
        if error.leftovers.has_videos:
            return [readers.read("videos", path, options)]
        if options.format is None and (inside := finding.hdf5_files_in(path)):  # Their readers say what is wrong.
            return parts_of(inside, options)
        error.leftovers.report(Texts.of([]), has_labels=False)
        raise DataError(f"{error} {readers.NOT_BY_URL}" if urls.is_url(path) else str(error)) from None


@contextlib.contextmanager
def _mentioning_videos(source: str, has_videos: bool) -> Iterator[None]:
    """For reading the sources in a folder or a glob, which go before its videos."""
    sentence = f'{shown(source)} also has videos. To read those, pass format="videos".'
    try:
        yield
    except FeedlineError as error:
        if has_videos:
            error.add_note(sentence)
        raise
    if has_videos:
        account.note(sentence)


def _asks_for_a_table(folder: str, options: SourceOptions) -> bool:
    """Whether the options are meant for a manifest such as train.csv, in a folder that has annotations too."""
    manifests = containers.manifests_in(folder) if options.label or options.split or options.root else []
    return any(options.label or not each.lower().endswith((".txt", ".json")) for each in manifests)


def _has_only_a_manifest(folder: str, options: SourceOptions) -> bool:
    """Whether nothing but a manifest in the folder can have what `root` or `label` asks for."""
    is_asked = options.root or options.label != "label"
    return bool(is_asked and containers.manifests_in(folder) and not containers.holds_sources(folder))


def _parts_of_unpacked(path: str, options: SourceOptions) -> list[Part]:
    """Reads an archive's folder. Users cannot name a file in it, so its manifest is read if it has no classes."""
    if options.format or options.split or not filesystem.is_folder(path):
        return parts_at(path, options)
    manifests = containers.manifests_in(path)
    if len(manifests) == 1 and not containers.is_recording(path) and not folder.has_classes(path):
        with contextlib.suppress(FeedlineError), account.tentatively():
            [part] = parts_at(manifests[0], options)
            if not os.path.exists(part.catalog.first.path(0)):
                raise DataError("It is the manifest of other images.")
            if "label" not in part.catalog.columns and not walking.listing(path).folders:
                raise DataError("Without labels, the images are as well read as a plain folder.")
            containers.report_unlisted(path, manifests[0], part.catalog)
            return [part]
    return parts_at(path, options)


def _parts_inside(paths: list[str], options: SourceOptions) -> list[Part]:
    containers.report_mixed_parts(paths)
    return parts_of(paths, options)


def parts_of(paths: list[str], options: SourceOptions) -> list[Part]:
    if tables.are_tables(paths, options):  # They are read together, so that all shards give a column the same type.
        with lerobot.naming_the_whole(paths[0], options):
            catalog = tables.of_files(paths, options)
        return [readers.finished(Part("parquet", paths[0], catalog), options, tables.OPTIONS)]
    if aloha.are_episodes(paths, options):
        chosen = splits.chosen(paths, options.split) if options.split else []
        episodes = Part("aloha", paths[0], aloha.of_files(chosen or paths, options))
        return [readers.finished(episodes, options, ["split"] if chosen else [])]
    if options.split and splits.chosen(paths, options.split):
        return choosing.among(paths, options, _parts_at_each)
    if all(map(runs.has_known_ending, paths)) and all(map(os.path.isfile, paths)):  # They may be chunks of one run.
        return [readers.finished(Part("runs", paths[0], runs.of_files(paths)), options)]
    with splits.among_others() if len(paths) > 1 else contextlib.nullcontext():
        parts = _parts_at_each(paths, options)
    choosing.report_lone_classes(parts, options)
    return parts


def _parts_at_each(paths: list[str], options: SourceOptions) -> list[Part]:
    empty: list[DataError] = []

    def read(path: str) -> list[Part]:
        try:
            return parts_at(path, options)
        except tub.NoRecords as error:
            empty.append(error)
            account.doubt(f"The tub {shown(path)} has no records, and is left out. Remove it, or record into it.")
            return []

    if not (parts := [part for parts in filesystem.each(read, paths) for part in parts]) and empty:
        raise empty[0]
    return parts


def _parts_of_glob(glob: str, options: SourceOptions) -> list[Part]:
    """The images that a glob matches or, if it matches none, the sources, or else the videos."""
    expanded = braces.expand_braces(glob)
    is_literal = not any(map(pattern.has_wildcard, expanded))
    are_videos = all(has_video_extension(each) and not os.path.isdir(each) for each in expanded)
    if is_literal and not are_videos and not any(map(has_image_extension, expanded)):
        return parts_of(expanded, options)
    medium = media.VIDEOS if are_videos or options.format == "videos" else media.IMAGES
    if catalog := pattern.files(glob, medium):
        return [readers.finished(Part("glob", glob, catalog), options)]
    found = [
        each
        for each in pattern.others(glob)
        if not events.is_torn_tail(each)
        and is_a_source(each)
        and (not filesystem.is_folder(each) or containers.is_recording(each))
    ]
    if any(map(unpacking.is_named_as_tar, found)):  # img2dataset describes each shard in a table beside it.
        found = [each for each in found if not each.lower().endswith((*tables.ENDINGS, ".npy"))]
    videos = pattern.files(glob, media.VIDEOS) if medium is media.IMAGES and not is_literal else None
    if not found:
        if videos:
            return [readers.finished(Part("glob", glob, videos), options)]
        example = "photos/**/*.jpg" if medium is media.IMAGES else "clips/**/*.mp4"
        raise DataError(
            f'No {medium.noun} matches {shown(glob)}. A glob names the files themselves, as in "{example}".'
        )
    with _mentioning_videos(glob, bool(videos)):
        return parts_of(found, options) if options.split else _parts_inside(found, options)
