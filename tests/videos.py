"""Small videos for tests, and their frames by plain sequential decoding. Both need PyAV."""

import itertools
import os
from fractions import Fraction

import numpy as np

from feedline.core.files import VIDEO, Home
from feedline.imaging import sequences

ENCODERS = {"h264": "libx264", "hevc": "libx265", "vp9": "libvpx-vp9", "av1": "libsvtav1", "mpeg2": "mpeg2video"}


def moving(count, height=64, width=96, seed=0):
    """RGB frames that all differ, of a smooth texture that drifts."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width]
    waves = rng.uniform(0.05, 0.4, (3, 4))
    frames = [
        [np.sin(a * (x + 2 * at) + b * y) + np.cos(c * x + d * (y - at)) for a, b, c, d in waves] for at in range(count)
    ]
    return (128 + 55 * np.array(frames).transpose(0, 2, 3, 1)).astype(np.uint8)


def _options(codec, interval, b_frames, params):
    fixed = f"keyint={interval}:min-keyint={interval}:scenecut=0:bframes={b_frames}:b-adapt=0"
    more = ":" + params if params else ""
    return {
        "h264": {"preset": "veryfast", "x264-params": fixed + more},
        "hevc": {"preset": "ultrafast", "x265-params": f"{fixed}:log-level=none:pools=none:rc-lookahead=8{more}"},
        "vp9": {"g": str(interval), "keyint_min": str(interval), "cpu-used": "8", "crf": "30", "b": "0"},
        "av1": {"g": str(interval), "preset": "12", "svtav1-params": "lp=1" + more},
    }.get(codec, {"g": str(interval), "bf": str(b_frames), "sc_threshold": "1000000000", "b": "500k"})


def write(
    path,
    frames,
    codec="h264",
    key_interval=10,
    b_frames=0,
    fps=30,
    *,
    ticks=None,
    pixel_format="yuv420p",
    params="",
    options=None,
    muxing=None,
    prepare=None,
    has_audio=False,
):
    """Encodes RGB frames in the container that the extension names, and returns the path.

    `codec` is h264, hevc, vp9, av1 (at least 64×64), mpeg4, mpeg2 or an encoder's name. `ticks` has each frame's time
    in units of 1 / fps. `params` is for x264, x265 or SVT-AV1, `options` for the encoder and `muxing` for the
    container. `prepare(container, stream)` is called before the first frame.
    """
    import av

    os.environ.setdefault("SVT_LOG", "0")
    os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
    with av.open(str(path), "w", options=muxing or {}) as container:
        own = _options(codec, key_interval, b_frames, params) | (options or {})
        stream = container.add_stream(ENCODERS.get(codec, codec), Fraction(fps), own)
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt, stream.codec_context.thread_count = pixel_format, 1
        sound = container.add_stream("aac" if str(path)[-4:] == ".mp4" else "mp2", 32000) if has_audio else None
        if prepare:
            prepare(container, stream)
        for pixels, tick in zip(frames, range(len(frames)) if ticks is None else ticks, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts, frame.time_base = int(tick), 1 / Fraction(fps)
            container.mux(stream.encode(frame))
            if sound:
                add_silence(container, sound, tick * frame.time_base, frame.time_base)
        container.mux(stream.encode())
    return path


def add_silence(container, stream, start, seconds):
    import av

    first, end = (round(each * stream.rate) for each in (start, start + seconds))
    frame = av.AudioFrame.from_ndarray(np.zeros((1, end - first), np.int16), "s16", "mono")
    frame.sample_rate, frame.pts = stream.rate, first
    container.mux(stream.encode(frame))


def opened(path, stamp=None):
    return sequences.opened(Home(os.fsencode(path), sequence=VIDEO), stamp)


def read(sequence, frames):
    """Returns a dict with a copy of each of these rising frames, or its error, as Feedline reads them."""
    return {
        number: frame if isinstance(frame, Exception) else frame.copy()
        for _, group in itertools.groupby(frames, sequence.group_of)
        for number, frame in sequence.read(list(group), None)
    }


def decoded(path):
    """Returns all frames, upright and in RGB, as an array of shape (frames, height, width, 3)."""
    import av

    with av.open(str(path)) as container:
        stream = next(each for each in container.streams.video if not each.disposition & each.disposition.attached_pic)
        stream.thread_count = 1
        settings = {"threads": 1} if int(av.__version__.partition(".")[0]) >= 18 else {}
        frames = ((frame.to_ndarray(format="rgb24", **settings), frame.rotation) for frame in container.decode(stream))
        return np.stack([np.rot90(pixels, round(degrees / 90)) for pixels, degrees in frames])
