"""Damage to a video makes the frames that need the damaged packets bad, and leaves the others as they were."""

import contextlib

import numpy as np
import pytest

av = pytest.importorskip("av")

from feedline.core.errors import BadSample
from tests import videos

pytestmark = pytest.mark.extras
FRAMES = videos.moving(30) + np.random.default_rng(0).integers(0, 12, (30, 64, 96, 3), np.uint8)
MUXING = {"mp4": {"movflags": "faststart"}, "mov": {"movflags": "frag_keyframe+empty_moov"}}
MUXING |= dict.fromkeys(("mkv", "webm"), {"cluster_size_limit": "1"})  # noqa: RUF024
CODECS = ["h264.mp4", "hevc.mp4", "vp9.mp4", "av1.mp4", "mpeg4.mp4"]


class Sample:
    def __init__(self, folder, name, b_frames=0, **options):
        codec, kind = name.split(".")
        self.path = videos.write(folder / name, FRAMES, codec, 10, b_frames, muxing=MUXING.get(kind), **options)
        self.content, self.frames = self.path.read_bytes(), videos.decoded(self.path)
        with av.open(self.path) as container:
            packets = [each for each in container.demux(video=0) if each.size]
            self.spans = [(self.content.find(bytes(each)[:60], each.pos), each.size) for each in packets]

    def overwritten(self, at, data):
        return self.content[:at] + data + self.content[at + len(data) :]

    def bad_frames(self, content, length=30):
        """Checks that all other frames are right, and that reading one frame gives the same verdict as reading all."""
        self.path.write_bytes(content)
        found = videos.opened(self.path)
        assert length is None or len(found) == length
        got = videos.read(found, range(len(found)))
        bad = [number for number, frame in got.items() if isinstance(frame, BadSample)]
        assert [each for each in got if each not in bad and not np.array_equal(got[each], self.frames[each])] == []
        assert [each for each in got if isinstance(videos.read(found, [each])[each], BadSample)] == bad
        return bad


@pytest.fixture(autouse=True)
def silence(capfd):
    yield
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", [*CODECS, "h264.mkv", "vp9.webm", "mpeg4.avi", "h264.mov"])
def test_zeros_spoil_the_rest_of_the_group(tmp_path, name):
    sample = Sample(tmp_path, name, params="pred-struct=1" if name == "av1.mp4" else "")
    for packet in (0, 10, 14):
        start, size = sample.spans[packet]
        for at, count in ((start, size), (start + size - 80, 70)):
            assert size > 90
            bad = sample.bad_frames(sample.overwritten(at, bytes(count)))
            assert bad == list(range(packet, packet // 10 * 10 + 10))


def test_the_error_gives_the_time_and_the_frame(tmp_path):
    sample = Sample(tmp_path, "h264.mp4", ticks=range(60, 90))
    assert sample.bad_frames(sample.content[: sample.spans[24][0] + 20]) == list(range(24, 30))
    assert str(videos.read(videos.opened(sample.path), [27])[27]) == "is cut short or damaged at 0.90 s (frame 27)"


@pytest.mark.parametrize("name", ["h264.mp4", "hevc.mp4"])
def test_damage_to_a_frame_that_none_refers_to_spoils_only_that_one(tmp_path, name):
    sample = Sample(tmp_path, name, b_frames=1)
    (start, size), (b_start, b_size) = sample.spans[3:5]  # These are the frames 4 and 3.
    assert sample.bad_frames(sample.overwritten(b_start + b_size // 2, bytes(8))) == [3]
    assert sample.bad_frames(sample.overwritten(start + size // 2, bytes(8))) == list(range(3, 10))


def test_a_damaged_key_frame_spoils_the_leading_frames_of_an_open_gop(tmp_path):
    sample = Sample(tmp_path, "hevc.mp4", b_frames=3)
    start, size = sample.spans[9]  # Frame 10 is decoded before frame 9.
    assert sample.bad_frames(sample.overwritten(start + size // 2, bytes(50))) == list(range(9, 20))


@pytest.mark.parametrize("b_frames", [0, 2])
@pytest.mark.parametrize("name", ["h264.mp4", "h264.mkv", "vp9.webm", "mpeg4.avi", "h264.avi", "h264.mov"])
def test_a_cut_video_does_not_pass_for_a_shorter_one(tmp_path, name, b_frames):
    sample = Sample(tmp_path, name, b_frames)
    start, size = sample.spans[15]
    for end in (start + size // 2, start + size):
        for tail in (b"", bytes(len(sample.content) - end)):
            bad = sample.bad_frames(sample.content[:end] + tail, None if name == "h264.mov" else 30)
            assert min(bad) >= 15 - 2 * b_frames and (name == "h264.mov" or set(bad) >= set(range(18, 30)))


@pytest.mark.parametrize("name", ["h264.mkv", "vp9.webm", "mpeg4.avi", "h264.mov"])
def test_a_cut_after_the_last_frame_spoils_none(tmp_path, name):
    sample = Sample(tmp_path, name)
    assert sample.bad_frames(sample.content[:-10]) == []


@pytest.mark.parametrize("b_frames", [0, 2])
@pytest.mark.parametrize("name", ["h264.mkv", "av1.webm", "mpeg4.avi", "h264.avi", "h264.ts", "mpeg2.ts"])
def test_frames_keep_their_numbers_after_packets_that_the_demuxer_loses(tmp_path, name, b_frames):
    sample = Sample(tmp_path, name, b_frames, has_audio=name.endswith(("mkv", "avi")))
    start = sample.spans[13][0] + 1
    bad = sample.bad_frames(sample.overwritten(start, bytes(sample.spans[16][0] - start)))
    assert 16 in bad and 10 <= min(bad) <= max(bad) <= 20


def test_frames_keep_their_numbers_if_the_first_ones_are_lost(tmp_path):
    sample = Sample(tmp_path, "h264.mkv")
    start = sample.spans[0][0] - 4
    assert sample.bad_frames(sample.overwritten(start, bytes(sample.spans[3][0] - start))) == list(range(10))


def test_at_a_variable_rate_all_frames_after_lost_packets_are_bad(tmp_path):
    sample = Sample(tmp_path, "h264.mkv", ticks=np.cumsum(np.arange(30) % 4 + 1))
    start = sample.spans[13][0] + 20
    bad = sample.bad_frames(sample.overwritten(start, bytes(sample.spans[16][0] - start)), None)
    assert bad == list(range(13, len(videos.opened(sample.path)))) and len(bad) > 10


def with_noise(sample):
    rng = np.random.default_rng(0)
    for start, size in sorted(sample.spans, key=lambda span: -span[1])[:8]:
        yield sample.overwritten(start + size // 3, rng.bytes(size // 3))


def test_noise_in_av1_is_found(tmp_path):
    sample = Sample(tmp_path, "av1.mp4")
    assert all(sample.bad_frames(content) for content in with_noise(sample))


@pytest.mark.parametrize("name", ["h264.mp4", "mpeg4.mp4"])
def test_no_frame_that_the_decoder_conceals_is_given(tmp_path, name):
    sample, count = Sample(tmp_path, name, 2), 0
    for content in with_noise(sample):
        sample.path.write_bytes(content)
        concealed = []
        with av.open(sample.path) as container, contextlib.suppress(av.InvalidDataError):
            container.streams.video[0].thread_count = 1
            concealed.extend(round(30 * frame.time) for frame in container.decode(video=0) if frame.is_corrupt)
        got = videos.read(videos.opened(sample.path), concealed)
        assert all(isinstance(each, BadSample) for each in got.values())
        count += len(concealed)
    assert count


@pytest.mark.parametrize("name", ["h264.mp4", "mpeg4.mp4", "h264.mov", "vp9.webm", "mpeg4.avi"])
def test_a_damaged_header_raises_only_bad_sample(tmp_path, name):
    sample, rng, outcomes = Sample(tmp_path, name, 2), np.random.default_rng(0), set()
    for at in rng.integers(0, min(sample.spans[0][0], 1200), 60).tolist():
        sample.path.write_bytes(sample.overwritten(at, rng.bytes(4)))
        try:
            found = videos.opened(sample.path)
            outcomes |= {type(each) for each in videos.read(found, range(min(len(found), 12))).values()}
        except BadSample:
            outcomes.add(BadSample)
    assert outcomes == {np.ndarray, BadSample}
