import os
import shutil
import signal
import time

import numpy as np
import pytest

import feedline
from feedline.system import machine, shm
from feedline.worker.cache.budget import cache_budget
from tests import pictures
from tests.pictures import frozen, opencv_rgb
from tests.processes import linux_only, output_of, python, wait_until

pytestmark = linux_only
RECORD = 64 + 24 * 32 * 3
PAGES = 2 * os.sysconf("SC_PAGE_SIZE")  # The last of a segment's index and of its records are partly used.
ONE_AT_A_TIME = {"batch_size": 10, "prefetch": 1}


def hits_in_an_epoch(stream):
    before = stream.stats()["cache_hits"]
    list(stream)
    return stream.stats()["cache_hits"] - before


def settle(*paths):
    """A file that has only just changed is not cached."""
    wait_until(lambda: all(time.time() - os.stat(path).st_ctime > 0.1 for path in paths))


def resident(daemon):
    """What the cache really takes, by the kernel's count."""
    links = [f"/proc/{daemon.process.pid}/fd/{fd}" for fd in os.listdir(f"/proc/{daemon.process.pid}/fd")]
    return sum(512 * os.stat(link).st_blocks for link in links if "feedline-cache" in os.path.realpath(link))


@pytest.fixture
def copy(pets, tmp_path):
    folder = shutil.copytree(pets.folder, tmp_path / "pets")
    settle(*folder.glob("*/*"))
    return folder


def test_the_cache_changes_no_byte(serve, copy):
    flip, crop = feedline.HorizontalFlip(), feedline.RandomResizedCrop()
    cases = [
        {},
        {"size": (9, 13), "normalize": "imagenet", "layout": "CHW", "augment": [flip]},
        {"size": (9, 13), "color": "bgr", "dtype": "float16", "augment": [flip]},
        {"size": (9, 13), "interpolation": "linear"},
        {"size": (9, 13), "augment": [feedline.CenterCrop(0.5)]},
        {"size": (9, 13), "color": "gray", "augment": [flip], "normalize": None},
        {"size": (9, 13), "color": "mean", "normalize": "max"},
        {"size": (40, 40), "roi": (1, 2, 20, 9)},
        {"size": (9, 13), "augment": [crop, flip]},
        {"size": (8, 8), "max_side": 12, "color": "gray", "augment": [feedline.CenterCrop(), crop]},
        {"color": "gray", "augment": [feedline.ColorJitter(0.4, 0.4), flip, feedline.RandomAffine(20)]},
    ]
    plain, caching = (
        serve(copy, "--bind", "tcp://127.0.0.1:0", "--workers", 2, "--threads", 3, *flags)
        for flags in (["--cache", 0], [])
    )
    for case in cases:
        with plain.connect(**ONE_AT_A_TIME, **case) as fresh, caching.connect(**ONE_AT_A_TIME, **case) as cached:
            for _ in range(3):
                assert frozen(cached) == frozen(fresh), case
            assert cached.stats()["cache_hits"] >= 100 and fresh.stats()["cache_hits"] == 0


def test_trainers_share_it_whatever_their_seed_batch_size_or_normalization(serve, copy):
    daemon = serve(copy, "--workers", 2)
    with daemon.connect(size=(16, 16), **ONE_AT_A_TIME) as first:
        assert hits_in_an_epoch(first) == 0
    other = {"seed": 9, "normalize": "tf", "layout": "CHW", "color": "bgr", "augment": [feedline.HorizontalFlip()]}
    with daemon.connect(size=(16, 16), batch_size=7, **other) as second:
        assert hits_in_an_epoch(second) == 50
    cache = wait_until(lambda: (found := daemon.status()["cache"])["bytes"] >= 50 * 16 * 16 * 3 and found)
    assert cache["misses"] == 50 and 0.5 <= cache["hit_rate"] < 1
    assert cache["bytes"] < 2 * 50 * 16 * 16 * 3


def test_random_crops_of_any_size_share_the_whole_images(serve, copy):
    daemon, hits = serve(copy, "--workers", 1), []
    for side in (8, 20):
        with daemon.connect(size=(side, side), augment=[feedline.RandomResizedCrop()], **ONE_AT_A_TIME) as stream:
            hits.append(hits_in_an_epoch(stream))
    assert hits == [0, 50]


def test_a_cached_epoch_reads_no_file(copy):
    with feedline.load(copy, shuffle=False, workers=2, **ONE_AT_A_TIME) as stream:
        first = frozen(stream)
        shutil.rmtree(copy)
        assert frozen(stream) == first


def test_a_dataset_that_does_not_fit_gains_in_proportion_and_stays_within_the_budget(serve, copy):
    daemon = serve(copy, "--workers", 2, "--cache", 20 * RECORD + 1000)
    with daemon.connect(**ONE_AT_A_TIME) as stream:
        hits = [hits_in_an_epoch(stream) for _ in range(4)]
    assert hits[0] == 0 and all(18 <= count <= 20 for count in hits[1:])
    assert 18 * RECORD < resident(daemon) <= 20 * RECORD + 1000 + PAGES


def test_space_is_given_up_only_once_nobody_uses_it_and_another_needs_it(serve, copy):
    daemon = serve(copy, "--workers", 2, "--cache", 65 * RECORD)
    with daemon.connect(size=(32, 24), **ONE_AT_A_TIME) as second:
        with daemon.connect(**ONE_AT_A_TIME) as first:
            list(first)
            list(second)
            assert hits_in_an_epoch(first) == 50 and hits_in_an_epoch(second) < 16
        wait_until(lambda: hits_in_an_epoch(second) == 50)
    wait_until(lambda: resident(daemon) <= 65 * RECORD + 2 * PAGES)
    with daemon.connect(size=(2, 2), **ONE_AT_A_TIME) as small:
        list(small)
    with daemon.connect(size=(32, 24), **ONE_AT_A_TIME) as again:
        assert hits_in_an_epoch(again) == 50


def test_a_changed_file_is_not_served_stale_to_a_new_stream(serve, tmp_path):
    paths = [pictures.write(tmp_path / f"{i}.bmp", pictures.picture(i)) for i in range(6)]
    daemon, options = serve(tmp_path, "--workers", 2), {"batch_size": 6, "shuffle": False, "normalize": None}
    with daemon.connect(**options) as old:
        for version in range(1, 4):
            wait_until(lambda: hits_in_an_epoch(old) == 6)
            before = paths[2].stat()
            pictures.write(paths[2], pictures.picture(100 * version))  # The same size, and then the same date.
            os.utime(paths[2], ns=(before.st_atime_ns, before.st_mtime_ns))
            with daemon.connect(**options) as new:
                assert np.array_equal(new.peek()["image"], [opencv_rgb(path) for path in paths])
                wait_until(lambda: hits_in_an_epoch(new) == 6)
                assert np.array_equal(new.peek()["image"], [opencv_rgb(path) for path in paths])
    paths[4].unlink()
    with daemon.connect(**options) as new, pytest.raises(feedline.DataError, match=r"4\.bmp does not exist"):
        new.peek()


@pytest.mark.slow
def test_a_worker_killed_while_writing_does_not_poison_it(serve, copy, served, in_children, tmp_path):
    in_children(f"""
        import os
        real, calls = os.pwritev, []
        def torn(fd, parts, at):
            calls.append(at)
            if len(calls) == 7 and len(os.listdir({str(tmp_path)!r})) < 5:
                open({str(tmp_path)!r} + f"/{{os.getpid()}}", "w").close()
                real(fd, [parts[0], b"garbage" * 100], at)
                os.kill(os.getpid(), {signal.SIGKILL:d})
            return real(fd, parts, at)
        os.pwritev = torn
    """)
    daemon = serve(copy, "--workers", 1)
    with daemon.connect(**ONE_AT_A_TIME) as stream, served.connect(**ONE_AT_A_TIME) as clean:
        assert frozen(stream) + frozen(stream) == frozen(clean) + frozen(clean)
        assert hits_in_an_epoch(stream) == 50
    assert daemon.status()["workers_lost"] == 3


@pytest.mark.slow
@pytest.mark.parametrize("request_name", ["open", "grant"])
def test_a_worker_whose_allocator_is_gone_fails_no_batch(serve, copy, served, in_children, request_name):
    """A killed supervisor's sockets close a moment before Linux kills its workers. Here that moment lasts."""
    in_children(f"""
        import os, socket
        def send(line, data):
            if data.startswith(b'["{request_name}"'):
                near, far = socket.socketpair(type=socket.SOCK_DGRAM)
                far.close()
                os.dup2(near.fileno(), line.fileno())
            return line.sendmsg([data])
        socket.socket.send = send
    """)
    daemon = serve(copy, "--workers", 1)
    with daemon.connect(**ONE_AT_A_TIME) as stream, served.connect(**ONE_AT_A_TIME) as clean:
        assert frozen(stream) + frozen(stream) == frozen(clean) + frozen(clean)
        assert stream.stats()["cache_hits"] == 0
    assert daemon.status()["workers_lost"] == 0


def test_the_default_fits_under_a_limit_on_address_space(copy):
    code = """
        import resource, sys, feedline
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
        with feedline.load(sys.argv[1], batch_size=10, prefetch=1, workers=1, threads=1) as stream:
            list(stream), list(stream)
        print(stream.stats()["cache_hits"])
    """
    assert output_of(python(code, copy), env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}) == 50


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (0, 0),
        ("0", 0),
        (False, 0),
        (4096, 4096),
        (1e6, 10**6),
        ("1.5 kB", 1500),
        ("64mb", 64 * 10**6),
        ("2MiB", 2**21),
        (".1G", 10**8),
    ],
)
def test_sizes(given, expected):
    assert cache_budget(given) == expected


@pytest.mark.parametrize("given", [-1, True, 0.25, "", "8 gigs", "1,5GB", "900TB", [1]])
def test_bad_sizes(given):
    with pytest.raises(feedline.OptionError, match="cache"):
        cache_budget(given)


def test_the_default_is_a_quarter_of_what_the_host_and_the_cgroup_have_free(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "_ROOT", tmp_path)
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/meminfo").write_text("MemTotal: 900000 kB\nMemAvailable: 400000 kB\n")
    assert cache_budget(None) == 100_000 * 1024
    (tmp_path / "proc/self/cgroup").write_text("0::/\n")
    (tmp_path / "sys/fs/cgroup").mkdir(parents=True)
    for name, text in {
        "max": "9000",
        "current": "7000",
        "stat": "anon 1000\nactive_file 2000\ninactive_file 4000",
    }.items():
        (tmp_path / f"sys/fs/cgroup/memory.{name}").write_text(text)
    assert (cache_budget(None), cache_budget(None, sharers=4)) == (2000, 500)


def test_the_room_of_changed_files_comes_back(serve, copy):
    daemon = serve(copy, "--workers", 1, "--cache", 56 * RECORD)

    def a_new_stream_is_wholly_cached():
        with daemon.connect(**ONE_AT_A_TIME) as stream:
            list(stream)
            return hits_in_an_epoch(stream) == 50

    assert a_new_stream_is_wholly_cached()
    for path in copy.glob("*/*"):
        path.touch()
    wait_until(a_new_stream_is_wholly_cached, 20)


def test_samples_that_two_workers_decode_at_once_are_stored_once(serve, copy, in_children, tmp_path):
    """Both workers begin each sample before either stores it, and the second ends it once the first has moved on."""
    in_children(f"""
        import functools, itertools, os, time, simplejpeg
        real, numbers, folder = simplejpeg.decode_jpeg, itertools.count(), {str(tmp_path)!r}
        @functools.cache
        def turn():
            try:
                return os.mkdir(folder + "/first") or 0
            except FileExistsError:
                return 1
        def decode(data, **options):
            number = next(numbers)
            open(f"{{folder}}/{{turn()}}-{{number}}", "w").close()
            while number < 50 and not os.path.exists(f"{{folder}}/{{1 - turn()}}-{{min(49, number + turn())}}"):
                time.sleep(0.001)
            return real(data, **options)
        simplejpeg.decode_jpeg = decode
    """)
    daemon = serve(copy, "--workers", 2, "--threads", 1)
    with daemon.connect(batch_size=50, shuffle=False, prefetch=2) as stream:
        list(stream), list(stream)
        assert stream.stats()["cache_hits"] == 0
    assert resident(daemon) <= 52 * RECORD + 2 * PAGES


@pytest.mark.slow
@pytest.mark.parametrize("is_refused", [False, True])
def test_huge_pages_change_no_byte_and_keep_to_the_budget(serve, tmp_path, in_children, is_refused):
    if is_refused:
        in_children("from feedline.system import shm; shm._MADV_COLLAPSE = -1")
    paths = [pictures.write(tmp_path / "set" / f"{i:03}.png", pictures.picture(i)) for i in range(200)]
    settle(*paths)
    options, budget = {"size": (500, 499), "normalize": None, **ONE_AT_A_TIME}, 130_000_000
    daemon = serve(tmp_path / "set", "--workers", 2, "--threads", 2, "--cache", budget)
    with daemon.connect(**options) as stream:
        hits = [hits_in_an_epoch(stream) for _ in range(2)]
        for batch in stream:
            for image, row in zip(batch["image"], batch["index"], strict=True):
                assert np.array_equal(image, feedline.preprocess(opencv_rgb(paths[row]), stream.spec))
    assert hits[0] == 0 and hits[1] > 0.9 * budget / (500 * 499 * 3)
    assert resident(daemon) <= budget + PAGES


def test_huge_pages_are_allocated_and_their_neighbours_keep_their_bytes():
    with open(os.memfd_create("test"), "wb") as file:
        file.truncate(4 * shm.HUGE_PAGE)
        mapped = shm.Mapping([file.fileno()], populate=False).array()
        assert mapped.ctypes.data % shm.HUGE_PAGE == 0
        mapped[0] = mapped[-1] = 7
        if not shm.make_huge(mapped[1:-1]):
            pytest.skip("Linux has no huge pages to give")
        assert mapped[0] == mapped[-1] == 7
        assert 512 * os.fstat(file.fileno()).st_blocks >= 2 * shm.HUGE_PAGE
