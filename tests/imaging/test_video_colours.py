"""Colour matrices and ranges, against the standards' formulas. CI runs these with the oldest PyAV too."""

import numpy as np
import pytest

from tests import videos

av = pytest.importorskip("av")
pytestmark = pytest.mark.extras

RED_AND_BLUE = {1: (0.2126, 0.0722), 5: (0.299, 0.114), 6: (0.299, 0.114), 9: (0.2627, 0.0593)}
Y, CB, CR = 120, 90, 170


def expected(matrix, is_full):
    red, blue = RED_AND_BLUE[matrix]
    luma, chroma = (Y, 1) if is_full else ((Y - 16) * 255 / 219, 255 / 224)
    r, b = luma + 2 * (1 - red) * (CR - 128) * chroma, luma + 2 * (1 - blue) * (CB - 128) * chroma
    return r, (luma - red * r - blue * b) / (1 - red - blue), b


@pytest.mark.parametrize("is_full", [False, True])
@pytest.mark.parametrize("matrix", RED_AND_BLUE)
def test_a_videos_own_matrix_and_range_are_applied(tmp_path, matrix, is_full):
    planes = np.array([Y, CB, CR], np.uint8).repeat([32, 8, 8])[:, None].repeat(32, 1)
    name = {1: "bt709", 5: "bt470bg", 6: "smpte170m", 9: "bt2020nc"}[matrix]
    tags = f"colormatrix={name}:fullrange={'on' if is_full else 'off'}"
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("libx264", 10, {"qp": "1", "x264-params": tags})
        stream.width = stream.height = 32
        for frame in (*(av.VideoFrame.from_ndarray(planes, "yuv420p") for _ in range(3)), None):
            container.mux(stream.encode(frame))
    [pixels] = videos.read(videos.opened(tmp_path / "a.mp4"), [0]).values()
    assert np.abs(pixels - expected(matrix, is_full)).max() < 2.5


@pytest.mark.skipif(int(av.__version__.partition(".")[0]) >= 18, reason="needs an older PyAV")
def test_an_old_pyav_refuses_what_it_cannot_read_exactly(tmp_path):
    with pytest.raises(ValueError, match=r"a\.mkv is no ordinary MP4.*av>=18"):
        videos.opened(videos.write(tmp_path / "a.mkv", videos.moving(3)))
