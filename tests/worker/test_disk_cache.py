"""`cache_dir`. The reference is `workers=0`, which has no cache."""

import fcntl
import json
import os
import shutil
import signal
import stat
import tarfile
from pathlib import Path

import numpy as np
import pytest

import feedline
from feedline.client.cache_report import cache_report
from feedline.protocol.messages import CacheBytes
from feedline.worker.cache.disk import folder, index
from tests import marks, pictures
from tests.pictures import frozen
from tests.processes import cli, isolated, linux_only, output_of, python, running, wait_until
from tests.worker.test_cache import hits_in_an_epoch, settle

pytestmark = linux_only
LARGE = {"size": (100, 100)}
LARGE_RECORD = 100 * 100 * 3


@pytest.fixture
def data(pets, tmp_path):
    copy = shutil.copytree(pets.folder, tmp_path / "pets")
    settle(*copy.glob("*/*"))
    return copy


@pytest.fixture
def cache_dir(tmp_path):
    return tmp_path / "scratch/cache"


def opened(source, cache_dir, cache=None, workers=1, **options):
    options |= {"workers": workers, "cache_dir": cache_dir, "cache": cache}
    return feedline.load(source, batch_size=10, prefetch=1, **options)


def expected(source, epochs=1, **options):
    with feedline.load(source, batch_size=10, workers=0, **options) as stream:
        return [frozen(stream) for _ in range(epochs)]


def hits_of_a_run(source, cache_dir, cache=None, workers=1, epochs=1, **options):
    """Checks the bytes of a new stream, and returns the hits in its first epoch."""
    with opened(source, cache_dir, cache, workers, **options) as stream:
        first, hits = frozen(stream), stream.stats()["cache_hits"]
        assert [first, *(frozen(stream) for _ in range(epochs - 1))] == expected(source, epochs, **options)
    return hits


def size_of(path):
    """The larger of what `du` and `ls` would add up."""
    statuses = [each.lstat() for each in path.rglob("*")]
    return max(sum(each.st_size for each in statuses), sum(512 * each.st_blocks for each in statuses))


def test_later_runs_use_it_with_other_seeds_labels_rows_and_files(data, cache_dir):
    assert hits_of_a_run(data, cache_dir, workers=2, epochs=2, size=16) == 0
    other = {"seed": 9, "normalize": "tf", "layout": "CHW", "color": "bgr", "augment": [feedline.HorizontalFlip()]}
    assert hits_of_a_run(data, cache_dir, size=16, threads=3, **other) == 50
    table = feedline.index(data)[np.arange(49, 9, -2)]
    table["label"] = np.arange(20) % 2
    assert hits_of_a_run(table, cache_dir, size=16) == 20
    lines = [f"{path.relative_to(data.parent)},{row % 3}\n" for row, path in enumerate(data.glob("*/*"))]
    (data.parent / "labels.csv").write_text("image,label\n" + "".join(lines))
    assert hits_of_a_run(data.parent / "labels.csv", cache_dir, size=16) == 50
    settle(pictures.write(data / "cat/new.jpg", pictures.picture(77)))
    assert hits_of_a_run(data, cache_dir, size=16) == 50
    assert hits_of_a_run(data, cache_dir, size=17) == 0


def test_it_changes_no_byte_on_any_route(serve, data, cache_dir):
    flip, crop = feedline.HorizontalFlip(), feedline.RandomResizedCrop()
    cases = [
        {},
        {"size": (9, 13), "normalize": "imagenet", "layout": "CHW", "augment": [flip]},
        {"size": (9, 13), "interpolation": "bicubic", "fit": "crop"},
        {"size": (9, 13), "color": "gray", "normalize": "max"},
        {"size": (9, 13), "augment": [crop, flip]},
        {"size": (8, 8), "max_side": 12, "augment": [crop]},
        {"size": (8, 8), "stack": 3, "pad": "zeros"},
        {"size": (8, 8), "windows": {"image": [-1, 0, 2]}},
        {"fields": {"a": feedline.Image("image", size=5), "b": feedline.Image("image", size=7, full_range=True)}},
        {"fields": {"a": "image", "mask": feedline.Mask("image")}, "size": 6},
    ]
    lines = [f"{path},{row // 7}\n" for row, path in enumerate(sorted(data.glob("*/*")))]
    (data := data / "steps.csv").write_text("image,episode\n" + "".join(lines))
    daemon = serve(data, "--workers", 2, "--threads", 2, "--cache-dir", cache_dir)
    assert str(cache_dir) in daemon.line
    for case in cases:
        for least_hits in (0, 50):
            with daemon.connect(batch_size=10, prefetch=1, **case) as stream:
                first, hits = frozen(stream), stream.stats()["cache_hits"]
                assert [first, frozen(stream)] == expected(data, 2, **case), case
                assert hits >= least_hits, case


def test_a_copy_of_the_data_hits_and_other_data_with_the_same_names_does_not(data, cache_dir, tmp_path):
    hits_of_a_run(data, cache_dir)
    staged = shutil.copytree(data, tmp_path / "staged/pets")
    other = pictures.write_set(tmp_path / "other/pets", 50, seed=1000)
    settle(*staged.glob("*/*"), *other)
    assert [hits_of_a_run(each, cache_dir) for each in (staged, tmp_path / "other/pets", data)] == [50, 0, 50]


def test_a_changed_file_is_decoded_again_and_a_touched_one_is_not(tmp_path, cache_dir):
    paths = [pictures.write(tmp_path / f"set/{i}.bmp", pictures.picture(i)) for i in range(30)]
    settle(*paths)
    hits_of_a_run(tmp_path / "set", cache_dir)
    before = paths[22].stat()
    pictures.write(paths[22], pictures.picture(100))  # The same size, and then the same date.
    os.utime(paths[22], ns=(before.st_atime_ns, before.st_mtime_ns))
    paths[3].touch()
    settle(*paths)
    assert hits_of_a_run(tmp_path / "set", cache_dir, shuffle=False) == 29
    table = feedline.index(tmp_path / "set")
    paths[25].unlink()
    with opened(table, cache_dir, shuffle=False) as stream, pytest.raises(feedline.DataError, match=r"25\.bmp does n"):
        list(stream)


def test_a_stream_checks_each_file_once_on_all_its_workers(data, cache_dir):
    with opened(data, cache_dir, workers=2, shuffle=False) as stream:
        first = frozen(stream)
        shutil.rmtree(data)
        assert frozen(stream) == first


def test_neighbouring_images_of_other_sizes_are_not_written_as_one(tmp_path, cache_dir):
    heights = [16] * 15 + [40] * 5 + [40] * 5 + [16] * 15
    settle(*[pictures.write(tmp_path / f"set/{i:02}.png", pictures.picture(i, each)) for i, each in enumerate(heights)])
    options = {"batch_size": 10, "shuffle": False, "fields": {"image": "image"}}
    with feedline.load(tmp_path / "set", workers=0, **options) as plain:
        reference = [image for batch in plain for image in batch["image"]]
    with feedline.load(tmp_path / "set", workers=1, threads=2, prefetch=1, cache_dir=cache_dir, **options) as stream:
        for _ in range(3):
            images = [image for batch in stream for image in batch["image"]]
            assert all(np.array_equal(*pair) for pair in zip(images, reference, strict=True))
    with opened(tmp_path / "set", cache_dir, shuffle=False, threads=2) as stream:
        pytest.raises(feedline.FeedlineError, list, stream).match("must have one size")


def test_an_array_that_is_rewritten_through_its_mapping_is_not_served_stale(tmp_path, cache_dir):
    array, hits = np.lib.format.open_memmap(tmp_path / "images.npy", "w+", np.uint8, (20, 24, 32, 3)), []
    for changed in (20, 5, 0):
        array[:changed] = np.random.default_rng(changed).integers(0, 256, array[:changed].shape)
        settle(tmp_path / "images.npy")
        hits.append(hits_of_a_run(tmp_path / "images.npy", cache_dir))
    assert hits == [0, 15, 20]


def test_members_of_a_rewritten_archive_are_not_served_stale(data, cache_dir, tmp_path):
    def pack(seed):
        with tarfile.open(tmp_path / "shard.tar", "w") as archive:
            for i in range(20):
                archive.add(pictures.write(tmp_path / "one.bmp", pictures.picture(i + seed * (i < 5))), f"{i:02}.bmp")
        settle(tmp_path / "shard.tar")
        return tmp_path / "shard.tar"

    assert [hits_of_a_run(pack(seed), cache_dir) for seed in (0, 100)] == [0, 15]


def test_another_version_of_a_decoder_has_a_cache_of_its_own(data, cache_dir, in_children):
    hits_of_a_run(data, cache_dir)
    in_children("""
        from importlib import metadata
        real = metadata.version
        metadata.version = lambda name: "99" if name == "pillow" else real(name)
    """)
    assert hits_of_a_run(data, cache_dir) == 0


def flip_bytes(path):
    content = np.fromfile(path, np.uint8)
    content[:: max(1, len(content) // 97)] ^= 1
    content.tofile(path)


DAMAGE = {
    "flipped": flip_bytes,
    "halved": lambda path: os.truncate(path, path.stat().st_size // 2),
    "emptied": lambda path: os.truncate(path, 0),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "random": lambda path: path.write_bytes(np.random.default_rng(0).bytes(path.stat().st_size)),
    "deleted": os.unlink,
}


@pytest.mark.parametrize("files", ["*.pack", "index-*", marks.slow("*")])
def test_damage_costs_only_time_and_is_repaired(serve, data, cache_dir, files):
    daemon, [reference] = serve(data, "--workers", 2, "--cache-dir", cache_dir), expected(data)

    def hits():
        with daemon.connect(batch_size=10, prefetch=1) as stream:
            assert frozen(stream) == reference
            return stream.stats()["cache_hits"]

    hits()
    for name, damage in DAMAGE.items():
        daemon.wait_until_idle()
        for path in filter(os.path.isfile, list(cache_dir.rglob(files))):
            damage(path)
        assert hits() < 50, name
        assert hits() == 50, name
    assert daemon.status()["workers_lost"] == 0


def test_an_entry_that_points_at_other_sound_pixels_is_a_miss(data, cache_dir):
    hits_of_a_run(data, cache_dir)
    [path] = cache_dir.rglob("index-0")
    content = bytearray(path.read_bytes())
    first, second = [at for at in range(0, len(content), 1024) if any(content[at : at + 8])][:2]
    content[first + 16 : first + 52] = content[second + 16 : second + 52]  # As a torn write could leave it.
    path.write_bytes(content)
    assert hits_of_a_run(data, cache_dir) == 49


def test_a_folder_that_is_deleted_in_mid_run_is_made_again(data, cache_dir):
    with opened(data, cache_dir, workers=2, shuffle=False) as stream:
        first = frozen(stream)
        shutil.rmtree(cache_dir.parent)

        def is_whole_again():
            assert frozen(stream) == first
            return sum(path.stat().st_size for path in cache_dir.rglob("*.pack")) >= 50 * 24 * 32 * 3

        wait_until(is_whole_again)


@pytest.mark.slow
def test_workers_that_are_killed_while_writing_leave_nothing_wrong(data, cache_dir, in_children, tmp_path):
    (tmp_path / "killed").mkdir()
    in_children(f"""
        import os
        real, calls, killed = os.pwrite, [], {str(tmp_path / "killed")!r}
        def torn(fd, data, at):
            calls.append(at)
            if len(calls) == 9 + (count := len(os.listdir(killed))) and count < 4:
                open(f"{{killed}}/{{os.getpid()}}", "w").close()
                real(fd, bytes(data)[: len(bytes(data)) // 2], at)
                os.kill(os.getpid(), {signal.SIGKILL:d})
            return real(fd, data, at)
        os.pwrite = torn
    """)
    hits_of_a_run(data, cache_dir, epochs=2)
    assert len(os.listdir(tmp_path / "killed")) == 4
    assert hits_of_a_run(data, cache_dir) == 50


def test_concurrent_runs_keep_to_its_size_together(data, cache_dir):
    size = 30 * LARGE_RECORD
    streams = [opened(data, cache_dir, size, workers=2, seed=seed, **LARGE) for seed in range(2)]
    for _ in range(3):
        for _ in zip(*streams, strict=True):
            assert size_of(cache_dir) <= size
    assert all(22 <= hits_in_an_epoch(stream) <= 30 for stream in streams)
    stats = streams[0].stats()
    assert stats["cache_budget"] == size and 0.7 * size < stats["cache_bytes"] <= size
    assert stats["cache_bytes_needed"] == pytest.approx(50 * LARGE_RECORD, rel=0.02)
    assert "take about 1.51 MB, and the cache holds 60% of that" in stats["cache_advice"]
    for stream in streams:
        stream.close()


def test_what_nobody_uses_makes_room_and_what_is_in_use_stays(data, cache_dir):
    size, other = 65 * LARGE_RECORD, {"size": (100, 99)}
    with opened(data, cache_dir, size, **other) as second:
        with opened(data, cache_dir, size, **LARGE) as first:
            list(first), list(second)
            assert hits_in_an_epoch(first) == 50 and hits_in_an_epoch(second) < 16
            assert "no room for all" in second.stats()["cache_advice"] and "fit in" in first.stats()["cache_advice"]
        wait_until(lambda: hits_in_an_epoch(second) == 50)
    assert size_of(cache_dir) <= size
    assert hits_of_a_run(data, cache_dir, size // 2, **other) < 33
    assert size_of(cache_dir) <= size // 2


def test_an_open_stream_keeps_its_images_from_another_dataset_of_the_same_name(data, cache_dir, tmp_path):
    settle(*pictures.write_set(tmp_path / "other/pets", 50, seed=1000))
    with opened(data, cache_dir, 65 * LARGE_RECORD, **LARGE) as first:
        list(first)
        assert hits_of_a_run(tmp_path / "other/pets", cache_dir, 65 * LARGE_RECORD, epochs=6, **LARGE) == 0
        assert hits_in_an_epoch(first) == 50


@pytest.mark.slow
def test_a_paused_stream_lets_go_of_deleted_packs(data, cache_dir):
    others = running("feedline.worker")
    with opened(data, cache_dir) as stream:
        list(stream), list(stream)
        [worker] = set(running("feedline.worker")) - set(others)
        shutil.rmtree(cache_dir)
        links = Path(f"/proc/{worker.pid}/fd")
        wait_until(lambda: not any(".pack" in os.path.realpath(link) for link in links.iterdir()))


def test_the_room_of_changed_files_comes_back(data, cache_dir):
    size = 56 * LARGE_RECORD
    hits_of_a_run(data, cache_dir, size, **LARGE)
    settle(*pictures.write_set(data, 50, seed=1000))
    with opened(data, cache_dir, size, **LARGE) as stream:
        wait_until(lambda: hits_in_an_epoch(stream) == 50)
    assert size_of(cache_dir) <= size


def test_a_full_disk_gives_one_warning_and_keeps_a_reserve(data, tmp_path):
    code = """
        import json, shutil, subprocess, sys, warnings, feedline
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "none", sys.argv[2]], check=True)
        options = {"batch_size": 10, "size": 100}
        with warnings.catch_warnings(record=True) as seen, feedline.load(sys.argv[1], workers=0, **options) as plain:
            with feedline.load(sys.argv[1], workers=2, cache_dir=sys.argv[2], cache="1GB", **options) as stream:
                same = [(a["image"] == b["image"]).all() for _ in range(4) for a, b in zip(plain, stream, strict=True)]
        free = shutil.disk_usage(sys.argv[2]).free
        print(json.dumps([bool(all(same)), stream.stats()["cache_hits"], free, [str(each.message) for each in seen]]))
    """
    (tmp_path / "disk").mkdir()
    same, hits, free, [warning] = output_of([*isolated("--mount"), *python(code, data, tmp_path / "disk")])
    assert same and hits > 60 and free > 2**20 // 20 - 3 * 4096
    assert f"{tmp_path / 'disk'} cannot be written: its disk is nearly full. Free some space" in warning


@pytest.mark.slow
def test_a_stopped_holder_of_its_lock_holds_nobody_up(data, cache_dir):
    hits_of_a_run(data, cache_dir)
    with open(next(cache_dir.rglob("usage"))) as usage:
        fcntl.flock(usage, fcntl.LOCK_EX)
        assert [hits_of_a_run(data, cache_dir, epochs=3, **each) for each in ({}, LARGE)] == [50, 0]


def test_it_is_off_unless_asked_for_and_its_files_are_private(data, cache_dir, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(cache_dir))
    hits_of_a_run(data, False), hits_of_a_run(data, None, cache=0)
    assert not cache_dir.exists()
    umask = os.umask(0)
    try:
        assert [hits_of_a_run(data, None) for _ in range(2)] == [0, 50]
    finally:
        os.umask(umask)
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in [cache_dir, *cache_dir.rglob("*")]}
    assert modes == {(True, 0o700), (False, 0o600)}
    assert json.loads(next(cache_dir.rglob("about.json")).read_text())["version"] == folder.FORMAT_VERSION


def test_bad_folders(data, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "linked").mkdir()
    folder.Folder(str(tmp_path / "linked")).path.symlink_to(data)
    for given, message in [
        (tmp_path / "file", "cannot be kept in .*file: it is not a folder. Give cache_dir"),
        (tmp_path / "file/below", "cannot be kept in .*below: Not a directory"),
        (tmp_path / "linked", "is a link, or belongs to another user"),
        ("s3://bucket/cache", "cache_dir must be the path of a folder on a local disk"),
        (data / "cache", "would be taken for a part of .*pets. Give cache_dir .* a folder outside"),
        (True, "cache_dir must be"),
    ]:
        with pytest.raises(feedline.OptionError, match=message):
            opened(data, given)
    with pytest.raises(feedline.OptionError, match="feedline serve --cache-dir"):
        feedline.connect(batch_size=1, cache_dir=tmp_path)
    with pytest.warns(UserWarning, match="cache_dir has no effect"):
        feedline.load(range(5), batch_size=1, workers=0, cache_dir=tmp_path).close()


def test_the_index_grows_beyond_its_first_size(tmp_path):
    def add_level(path, size):
        path.write_bytes(bytes(size))
        return True

    names = np.random.default_rng(0).integers(1, 2**62, 3000).tolist()
    entries = {name: index.Entry(name + 1, 2, name + 2, 1, 0, 1, 1, 1, 0) for name in names}
    writer, reader = index.Index(tmp_path, add_level), index.Index(tmp_path, add_level)
    assert writer.create() and all(writer.store(name, entry) for name, entry in entries.items())
    assert all(
        reader.at_place(name, name + 1) == reader.with_content(name, name + 2) == entries[name] for name in names
    )
    assert reader.at_place(names[0], 12345) is None and len(list(tmp_path.iterdir())) > 2


@pytest.mark.parametrize("augment", [[], [feedline.RandomResizedCrop()]])
def test_stats_say_what_a_cache_would_take_even_with_none(tmp_path, augment):
    heights = np.random.default_rng(0).integers(50, 400, 30).tolist()
    for row, height in enumerate(heights):
        pictures.write(tmp_path / f"{row}.jpg", pictures.picture(row, height, 100))
    with opened(tmp_path, None, cache=0, augment=augment, **LARGE) as stream:
        list(stream)
    needed = 300 * sum(heights) if augment else 30 * LARGE_RECORD
    assert stream.stats()["cache_bytes_needed"] == pytest.approx(needed, rel=0.01)
    assert "the cache holds 0% of that" in stream.stats()["cache_advice"]


@pytest.mark.parametrize(
    ("reach", "is_on_disk", "bottleneck", "advice"),
    [
        (10**9, False, "workers", 'holds 5% of that. With cache="22GB" and cache_dir on a fast local disk, each would'),
        (10**9, True, "disk", 'With cache="22GB", each would'),
        (10**9, False, "trainer", "the trainer would be no faster"),
        (10**11, False, "workers", "fit in memory. With cache_dir, later runs"),
        (10**11, True, "workers", "fit in cache_dir."),
    ],
)
def test_advice(reach, is_on_disk, bottleneck, advice):
    cache = CacheBytes(is_on_disk=is_on_disk, host_budget=reach, row_bytes=195_000)
    assert advice in cache_report(cache, 100_000, bottleneck)["cache_advice"]


def test_the_command_fills_lists_and_clears(data, cache_dir):
    def run(*arguments):
        done = cli("cache", *arguments, env=os.environ | {"FEEDLINE_CACHE_DIR": str(cache_dir)})
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert "holds no cache" in run("list")
    assert "Read 50 samples" in run("fill", data, "--size", 16, "--workers", 1, "--drop-last", "--device", "cuda")
    assert "fit in cache_dir" in run("fill", data, "--size", 8, "--augment", "RandomResizedCrop", "--workers", 1)
    (cache_dir / "notes.txt").write_text("mine")
    with opened(data, cache_dir, size=16) as stream:
        assert hits_in_an_epoch(stream) == 50
        parts = {part["stages"]: part for part in json.loads(run("list", "--json"))["parts"]}
    resized = parts["decode, resize to 16×16 (area)"]
    assert resized["is_in_use"] and not parts["decode, for random crops"]["is_in_use"]
    assert resized["source"] == str(data)
    run("clear", resized["id"])
    assert resized["id"] not in run("list")
    assert hits_of_a_run(data, cache_dir, size=20, augment=[feedline.RandomResizedCrop()]) == 50
    assert "has no part" in cli("cache", "clear", "..", "--cache-dir", cache_dir).stderr
    run("clear")
    assert os.listdir(cache_dir) == ["notes.txt"]
    assert "--cache-dir" in cli("cache", "list").stderr
