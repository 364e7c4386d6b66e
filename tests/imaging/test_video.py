"""Any frames of a video, in any order, are those of sequential decoding."""

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

av = pytest.importorskip("av")

from feedline.core.errors import BadSample, DataError
from feedline.imaging.sequences import video
from feedline.imaging.sequences.video import demuxing, h264, indexing, mp4, ordering
from feedline.imaging.sequences.video.file import File
from feedline.storage import reading, waiting
from feedline.storage.recent import Recent
from tests import videos

pytestmark = pytest.mark.extras
FRAMES = videos.moving(34)
OPEN = {"b_frames": 3, "params": "open-gop=1:repeat-headers=1"}
FRAGMENTS = {"movflags": "frag_keyframe+empty_moov"}
UNEVEN = np.cumsum(np.random.default_rng(0).integers(1, 5, len(FRAMES)))


def rotated(degrees):
    return lambda _, stream: stream.set_display_rotation(degrees)


def tagged(matrix, colour_range):
    def prepare(_, stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = matrix, colour_range
        stream.codec_context.color_primaries = stream.codec_context.color_trc = 1

    return prepare


CASES = {
    **{f"{codec}.{kind}": {"b_frames": 2} for codec in ("h264", "hevc", "mpeg4") for kind in ("mp4", "mkv", "ts")},
    **{f"{codec}.{kind}": {} for codec in ("vp9", "av1") for kind in ("mp4", "webm")},
    **{f"h264 open.{kind}": OPEN for kind in ("mp4", "mkv", "avi", "ts", "m2ts", "flv")},
    **{f"h264 refresh.{kind}": {"params": "intra-refresh=1"} for kind in ("mp4", "mkv", "ts")},
    **{f"h264 interlaced.{kind}": {"b_frames": 2, "params": "interlaced=1"} for kind in ("mp4", "ts")},
    **{f"h264 uneven.{kind}": {"b_frames": 2, "ticks": UNEVEN} for kind in ("mov", "mkv")},
    **{f"h264 late.{kind}": {"b_frames": 2, "ticks": range(100, 134)} for kind in ("mp4", "mkv")},
    **{f"{codec} audio.{kind}": {"has_audio": True} for codec, kind in (("h264", "mp4"), ("hevc", "mkv"))},
    **{f"mpeg2 audio.{kind}": {"has_audio": True, "b_frames": 2} for kind in ("mpg", "ts", "avi")},
    **{f"h264 {angle}.mp4": {"prepare": rotated(angle)} for angle in (90, 180, -90)},
    **{f"{codec} 10 bits.mp4": {"pixel_format": "yuv420p10le"} for codec in ("h264", "hevc", "av1")},
    **{f"{codec} 709.{kind}": {"prepare": tagged(1, 2)} for codec in ("mpeg4", "av1") for kind in ("mp4", "mkv")},
    "h264 90.mkv": {"prepare": rotated(90)},
    "h264 early.mp4": {"b_frames": 3, "ticks": range(-13, 21)},
    "hevc early.mp4": {"b_frames": 3, "ticks": range(-9, 25)},
    "h264 no edits.mp4": {"b_frames": 2, "muxing": {"use_editlist": "0"}},
    "h264 negative offsets.mp4": {"b_frames": 2, "muxing": {"movflags": "negative_cts_offsets"}},
    "h264 fragments.mp4": {"b_frames": 2, "muxing": FRAGMENTS, "has_audio": True},
    "h264 slices.mp4": {"b_frames": 3, "params": "slices=3:nal-hrd=cbr:bitrate=300:vbv-bufsize=300:cqm=jvt"},
    "h264 pairs.mp4": {"b_frames": 3, "key_interval": 2},
    "h264 444.mp4": {"pixel_format": "yuv444p"},
    "hevc pairs.mp4": {"b_frames": 3, "key_interval": 2},
    "hevc layers.mp4": {"b_frames": 3, "params": "temporal-layers=3"},
    "hevc flat.mp4": {},
    "av1 long.mkv": {"key_interval": 32},
    "vp9 live.webm": {"muxing": {"live": "1"}},
    "mpeg4 simple.mp4": {},
    "mpeg4.avi": {"b_frames": 2},
    "mpeg4 uneven.avi": {"ticks": UNEVEN},
    "mjpeg.avi": {"pixel_format": "yuvj420p"},
    "libx264rgb.mkv": {"pixel_format": "rgb24"},
    "rawvideo.avi": {"pixel_format": "bgr24"},
    "qtrle.mov": {"pixel_format": "rgb24"},
    "ffv1.mkv": {},
    "libvpx.webm": {},
    "wmv2.wmv": {},
}
PLAIN = [
    *(f"{name}.mp4" for name in ("h264", "hevc", "mpeg4", "vp9", "av1", "h264 open", "h264 late", "h264 audio")),
    *(f"{name}.mp4" for name in ("h264 90", "h264 180", "h264 -90", "h264 no edits", "h264 slices", "h264 pairs")),
    *(f"{name}.mp4" for name in ("hevc flat", "mpeg4 simple", "mpeg4 709", "av1 709")),
    "h264 uneven.mov",
]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")

    def make(name):
        path = folder / name
        return path if path.exists() else videos.write(path, FRAMES, Path(name).stem.split()[0], **CASES[name])

    return make


def check_exact(path, expected=None, stride=1):
    expected = videos.decoded(path) if expected is None else expected
    found = videos.opened(path)
    assert len(found) == len(expected) and (np.diff(video.timeline_of(os.fsencode(path)).times) > 0).all()
    choices = [range(len(found)), range(1, len(found), 3), *([each] for each in range(0, len(found), stride))]
    for frames in choices:
        got = videos.read(found, frames)
        assert list(got) == list(frames)
        assert [each for each in frames if not np.array_equal(got[each], expected[each])] == []


@pytest.mark.parametrize("name", CASES)
def test_every_frame_is_that_of_sequential_decoding(made, name, capfd):
    path = made(name)
    capfd.readouterr()
    check_exact(path)
    assert capfd.readouterr() == ("", "")


def test_real_videos(real_data):
    paths = sorted((real_data / "videos").glob("*/*"))
    assert len(paths) >= 16
    for path in paths:
        check_exact(path, stride=71)


def test_frames_equal_torchcodecs(real_data):
    expected = np.load(real_data / "robots/lerobot_v30_av1_expected.npz")
    found = videos.opened(next((real_data / "robots/lerobot_v30_av1").rglob("*.mp4")))
    got = videos.read(found, sorted(expected["indices"].tolist()))
    for number, frames in zip(expected["indices"], expected["observation.images.cam_high"], strict=True):
        assert np.array_equal(got[number], frames[1].transpose(1, 2, 0))


@pytest.mark.parametrize("name", PLAIN)
def test_sample_tables_give_ffmpegs_index_without_reading_any_media(made, name, monkeypatch):
    spans, read = [], File.read
    with File(os.fsencode(made(name))) as file:
        theirs = indexing.by_demuxing(file, lambda: None, may_keep=False)
        monkeypatch.setattr(File, "read", lambda self, at, size: spans.append(size) or read(self, at, size))
        ours = mp4.plain_index(file)
    assert sum(spans) <= file.size - ours.sizes.sum() + 32
    assert all(np.array_equal(*pair) for pair in zip(ours[1:], theirs[1:], strict=True))
    assert ours.track._replace(matrix=0, colour_range=0) == theirs.track._replace(matrix=0, colour_range=0)


@pytest.mark.parametrize(
    "params, expected",
    [
        ("bframes=0", (False, False)),
        ("bframes=2:cqm=jvt:nal-hrd=vbr:vbv-maxrate=300:vbv-bufsize=300:sar=7/5:overscan=show", (False, True)),
        ("bframes=0:interlaced=1", (True, True)),
    ],
)
def test_a_parameter_set_tells_whether_frames_are_reordered(tmp_path, params, expected):
    with av.open(videos.write(tmp_path / "a.mp4", FRAMES[:2, :60], params=params)) as container:
        assert h264.order_of(container.streams.video[0].codec_context.extradata) == expected


def test_the_timeline_has_the_stored_times_and_the_key_frames(made):
    times, starts = video.timeline_of(os.fsencode(made("h264 uneven.mov")))
    assert np.allclose(times, UNEVEN / 30, atol=1e-3) and starts.tolist() == [0, 10, 20, 30]
    assert (times.dtype, starts.dtype) == (np.float64, np.int64)
    assert video.timeline_of(os.fsencode(made("h264 early.mp4"))).group_starts.tolist() == [0, 7, 17]
    assert videos.opened(made("h264 open.ts")).group_of(19) == range(10, 20)


def test_the_colours_and_the_rotation_are_applied(tmp_path, made):
    def first(path):
        return videos.read(videos.opened(path), [0])[0].astype(int)

    assert np.array_equal(first(made("h264 90.mp4")), np.rot90(first(made("h264 audio.mp4"))))
    content = made("mpeg4 709.mp4").read_bytes()
    (tmp_path / "a.mp4").write_bytes(content.replace(b"colrnclx", b"freenclx"))
    assert abs(first(tmp_path / "a.mp4") - first(made("mpeg4 709.mp4"))).max() > 10


def test_threads_and_files_share_spare_decoders(made, tmp_path):
    paths = [made("av1.mp4"), made("av1 10 bits.mp4"), videos.write(tmp_path / "a.mp4", FRAMES[::-1], "av1")]
    pairs = [(videos.opened(path), videos.decoded(path)) for path in paths]

    def is_exact(number):
        (found, expected), frame = pairs[number % 3], number * 7 % 34
        return np.array_equal(videos.read(found, [frame])[frame], expected[frame])

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_exact, range(200)))


def test_odd_sizes(tmp_path):
    for codec in ("vp9", "mpeg4"):
        check_exact(videos.write(tmp_path / f"{codec}.mkv", FRAMES[:12, :61, :83], codec))


def remuxed(source, target, change=lambda packets: packets, prepare=lambda container: None):
    with av.open(source) as reader, av.open(target, "w") as writer:
        stream = writer.add_stream_from_template(reader.streams.video[0])
        prepare(writer)
        for packet in change([each for each in reader.demux(video=0) if each.size]):
            packet.stream = stream
            writer.mux(packet)
    return target


@pytest.mark.parametrize("name", ["h264.mp4", "hevc.mp4", "mpeg4.mp4"])
@pytest.mark.parametrize("kind", ["mp4", "mkv"])
def test_b_frames_whose_timestamps_are_in_decode_order(made, tmp_path, name, kind):
    def in_decode_order(packets):
        for number, packet in enumerate(packets):
            packet.pts = packet.dts = 512 * number
        return packets

    check_exact(remuxed(made(name), tmp_path / f"a.{kind}", in_decode_order), videos.decoded(made(name)))


@pytest.mark.parametrize("name", ["h264 open.mp4", "hevc.mp4"])
@pytest.mark.parametrize("kind", ["mp4", "mkv", "ts"])
def test_a_video_that_starts_at_an_open_gop(made, tmp_path, name, kind):
    def from_the_second_key(packets):
        return packets[[number for number, each in enumerate(packets) if each.is_keyframe][1] :]

    path = remuxed(made(name), tmp_path / f"a.{kind}", from_the_second_key)
    check_exact(path)
    assert len(videos.opened(path)) == 24


def test_a_video_whose_frames_are_all_marked_as_key_frames(made, tmp_path):
    for name in ("h264.mp4", "hevc.mp4", "vp9.mp4", "av1.mp4", "mpeg4.mp4"):
        (tmp_path / name).write_bytes(made(name).read_bytes().replace(b"stss", b"free"))
        check_exact(tmp_path / name, videos.decoded(made(name)), stride=7)


def test_several_edits(made, tmp_path):
    content = bytearray(made("h264.mp4").read_bytes())
    edits = np.array([0, 2, 300, 512 * 4, 1 << 16, 200, 512 * 23, 1 << 16], ">u4").tobytes()
    at = content.rindex(b"elst") + 4
    content[at : at + 20] = edits
    for box in (b"elst", b"edts", b"trak", b"moov"):
        at = content.rindex(box)
        content[at - 4 : at] = (int.from_bytes(content[at - 4 : at]) + 12).to_bytes(4)
    (tmp_path / "a.mp4").write_bytes(content)
    check_exact(tmp_path / "a.mp4")
    assert len(videos.opened(tmp_path / "a.mp4")) == 15


def test_joined_transport_streams(made, tmp_path):
    (tmp_path / "a.ts").write_bytes(made("h264.ts").read_bytes() + made("h264 open.ts").read_bytes())
    check_exact(tmp_path / "a.ts", stride=5)


def test_parameter_sets_that_change(made, tmp_path):
    second = videos.write(tmp_path / "b.flv", FRAMES[::-1], params="cabac=0")
    first = videos.write(tmp_path / "a.flv", FRAMES)
    (tmp_path / "c.flv").write_bytes(first.read_bytes() + second.read_bytes()[13:])
    check_exact(tmp_path / "c.flv", np.concatenate([videos.decoded(first), videos.decoded(second)]), stride=7)


def test_the_decoder_is_told_which_x264_wrote_a_444_video(tmp_path):
    """Older versions had a bug that FFmpeg imitates, so a file that claims to be theirs decodes differently."""
    path = videos.write(tmp_path / "a.mp4", FRAMES, pixel_format="yuv444p", params="qp=10")
    before = videos.read(videos.opened(path), [10])[10]
    path.write_bytes(re.sub(rb"x264 - core \d+", b"x264 - core 148", path.read_bytes()))
    assert isinstance(before, np.ndarray) and not np.array_equal(videos.read(videos.opened(path), [10])[10], before)


def uncoded_like(packet):
    """An MPEG-4 frame with this one's header, and no data."""
    header = int.from_bytes(bytes(packet).rpartition(b"\0\0\1\xb6")[2][:4])
    bits = 2 + 1 + 1 + 5 + 1  # The type, the seconds, and the time between two markers. The "coded" flag follows.
    return b"\0\0\1\xb6" + (header >> 32 - bits << 16 - bits | 0b001111).to_bytes(2)


def with_content(packet, content):
    new = av.Packet(content)
    new.pts, new.dts, new.time_base, new.is_keyframe = packet.pts, packet.dts, packet.time_base, packet.is_keyframe
    return new


def test_packed_b_frames(tmp_path):
    def packed(packets):
        contents = [
            bytes(each).replace(
                b"\0\0\1\xb6", b"\0\0\1\xb2DivX503b1393p\0\0\1\xb6" if each.is_keyframe else b"\0\0\1\xb6"
            )
            for each in packets
        ]
        for at in range(1, len(packets) - 1, 2):
            contents[at : at + 2] = contents[at] + contents[at + 1], uncoded_like(packets[at])
        return map(with_content, packets, contents)

    source = videos.write(tmp_path / "a.avi", FRAMES[:29], "mpeg4", b_frames=1)
    check_exact(remuxed(source, tmp_path / "b.avi", packed))
    assert len(videos.opened(tmp_path / "b.avi")) == 29


def test_an_uncoded_frame(made, tmp_path):
    def with_an_uncoded_frame(packets):
        return [*packets[:4], with_content(packets[4], uncoded_like(packets[4])), *packets[5:]]

    for kind in ("avi", "mp4"):
        path = remuxed(made("mpeg4 simple.mp4"), tmp_path / f"a.{kind}", with_an_uncoded_frame)
        check_exact(path)
        assert len(videos.opened(path)) == len(FRAMES) - 1


def add_cover(container):
    cover = container.add_stream("mjpeg", 1, width=16, height=16, pix_fmt="yuvj420p")
    cover.disposition = av.stream.Disposition.attached_pic
    return cover


def test_cover_art_is_no_video(made, tmp_path):
    def prepare(container):
        container.mux(add_cover(container).encode(av.VideoFrame(16, 16, "yuvj420p")))

    check_exact(remuxed(made("h264.mp4"), tmp_path / "a.mp4", prepare=prepare), videos.decoded(made("h264.mp4")))
    with av.open(tmp_path / "song.mp4", "w") as container:
        sound = container.add_stream("aac", 8000)
        prepare(container)
        videos.add_silence(container, sound, 0, Fraction(1))
    with pytest.raises(BadSample, match=r"^has no video stream$"):
        videos.opened(tmp_path / "song.mp4")


def test_files_that_are_no_videos_are_named_as_such(made, tmp_path, capfd):
    content = made("h264.mp4").read_bytes()
    huge = content.replace(b"\0\x60\0\x40\0\x48", b"\xff\x00\xff\x00\0\x48")
    cases = {
        b"": "is empty",
        b"version https://git-lfs.github.com/spec/v1\n": "is a Git LFS pointer",
        b"<html>Not found</html>": "is not a video",
        b"ffconcat version 1.0\nfile b.mp4\n": "is not a video",
        content[: len(content) // 2]: "is cut short or damaged: it lacks the index",
        content.replace(b"avc1", b"zzzz").replace(b"avcC", b"free"): "a codec that is not supported",
        huge: "is too large",
    }
    (tmp_path / "b.mp4").write_bytes(content)
    for bad, reason in cases.items():
        (tmp_path / "a.mp4").write_bytes(bad)
        with pytest.raises(BadSample, match=reason):
            video.timeline_of(os.fsencode(tmp_path / "a.mp4"))
    os.mkfifo(tmp_path / "pipe")
    for name, reason in {"none.mp4": "does not exist", "": "is a folder", "pipe": "is a pipe"}.items():
        with pytest.raises(BadSample, match=reason):
            videos.opened(tmp_path / name)
    assert capfd.readouterr() == ("", "")


def test_frames_beyond_the_end_and_of_a_file_that_has_gone_or_changed(made, tmp_path):
    path = Path(shutil.copy(made("h264.mp4"), tmp_path / os.fsdecode(b"\xff:a.mp4")))
    found = videos.opened(path)
    got = dict(found.read([33, 34], None))
    assert got[33].shape == (64, 96, 3) and str(got[34]) == "has only 34 frames, and frame 34 is needed"
    shutil.copy(made("hevc.mp4"), path)
    with pytest.raises(DataError, match="has changed since it was indexed"):
        videos.read(found, [3])
    path.unlink()
    assert [str(each) for each in videos.read(found, [3, 4]).values()] == ["does not exist"] * 2


@pytest.mark.parametrize("name", ["h264.mp4", "h264.mkv", "h264.ts"])
def test_io_errors_are_retried_and_never_taken_for_damage(made, monkeypatch, name, capfd):
    expected, pread, calls, fails = videos.decoded(made(name)), os.pread, [], lambda: len(calls) % 2

    def flaky(*arguments):
        calls.append(None)
        if fails():
            raise OSError(5, "Input/output error")
        return pread(*arguments)

    monkeypatch.setattr(os, "pread", flaky)
    monkeypatch.setattr(reading, "_RETRY_SECONDS", (0, 0, 0))
    assert np.array_equal(videos.read(videos.opened(made(name)), [15])[15], expected[15])
    fails = lambda: False
    calls.clear()
    videos.read(videos.opened(made(name)), [15])
    for first in np.unique(np.linspace(0, len(calls) - 1, 8, dtype=int)):
        calls.clear()
        fails = lambda: len(calls) > first  # noqa: B023
        with pytest.raises(DataError, match="could not be read in 4 tries"):
            videos.read(videos.opened(made(name)), [15])
    assert capfd.readouterr().err == ""


def test_indexes_are_kept_within_a_limit_and_hold_no_descriptor(made, tmp_path, monkeypatch):
    monkeypatch.setattr(video, "_recent", Recent(4 * video._KEPT_BYTES // video._KEPT_VIDEOS))
    before = len(os.listdir("/dev/fd"))
    first, second = (videos.opened(made("h264.mp4"), stamp) for stamp in (1, 2))
    for stamp in range(3, 20):
        assert videos.opened(made("h264.mp4"), 1) is first
        videos.read(videos.opened(made("h264.mp4"), stamp), [0])
    assert videos.opened(made("h264.mp4"), 2) is not second and videos.opened(made("h264.mp4")) is not first
    next(videos.opened(made("h264.ts")).read([11, 12], None))
    assert len(os.listdir("/dev/fd")) == before


def test_a_slow_index_is_made_once_and_with_signs_of_life(made, monkeypatch, cache):
    videos.opened(made("mpeg4.avi"))
    assert not cache.exists()
    signs = []
    monkeypatch.setattr(waiting, "sign_of_life", lambda: signs.append(None))
    monkeypatch.setattr(indexing, "_SECONDS_BETWEEN_SIGNS", 0)
    monkeypatch.setattr(indexing, "_SLOW_TO_DECODE_PIXELS", 0)
    videos.opened(made("mpeg4.avi"))
    assert len(signs) > len(FRAMES)
    monkeypatch.setattr(ordering, "by_decoding", None)
    check_exact(made("mpeg4.avi"), stride=9)
    monkeypatch.setattr(indexing, "_SLOW_TO_READ_BYTES", 0)
    videos.opened(made("h264 90.mkv"))
    monkeypatch.setattr(demuxing, "listing_of", None)
    check_exact(made("h264 90.mkv"), stride=9)


def test_a_transport_stream_is_not_demuxed_from_its_start(tmp_path, monkeypatch):
    for name, codec in (("a.ts", "h264"), ("a.mpg", "mpeg2")):
        path = videos.write(tmp_path / name, np.tile(FRAMES, (6, 1, 1, 1)), codec, b_frames=2)
        found, expected, seen = videos.opened(path), videos.decoded(path), []
        with monkeypatch.context() as patch:
            patch.setattr(demuxing, "_patiently", lambda packets: (seen.append(None) or each for each in packets))  # noqa: B023
            assert np.array_equal(videos.read(found, [200])[200], expected[200])
        assert 0 < len(seen) < 60
