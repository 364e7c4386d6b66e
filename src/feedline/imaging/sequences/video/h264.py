"""What an H.264 sequence parameter set says about the order of frames. The standard has its syntax in 7.3.2.1."""

import functools
import re
from typing import NamedTuple

_BASELINE = 66
_WITHOUT_CHROMA_FIELDS = (_BASELINE, 77, 88)
_ANNEX_B_SET = re.compile(rb"\x00\x00\x01[\x07\x27\x47\x67](.*)", re.DOTALL)


class Order(NamedTuple):
    may_have_fields: bool
    """Whether a frame may be coded as two fields, which some containers store as two packets."""
    may_reorder: bool


class _Bits:
    def __init__(self, data: bytes) -> None:
        self._value, self._left = int.from_bytes(data), 8 * len(data)

    def take(self, count: int = 1) -> int:
        """Raises `ValueError` beyond the end."""
        self._left -= count
        return self._value >> self._left & (1 << count) - 1

    def golomb(self, times: int = 1) -> int:
        """Returns the last of this many exponential Golomb codes."""
        value = 0
        for _ in range(times):
            zeros = 0
            while not self.take():
                zeros += 1
            value = (1 << zeros) - 1 + self.take(zeros)
        return value


@functools.lru_cache(64)
def order_of(extradata: bytes) -> Order:
    """Assumes the worst where the extradata does not say."""
    if extradata[:1] == b"\1":
        data = extradata[9 : 8 + int.from_bytes(extradata[6:8])] if extradata[5:6] == b"\xe1" else b""
    else:
        data = found[1] if (found := _ANNEX_B_SET.search(extradata)) else b""
    try:
        return _parsed(_Bits(data[:1024].replace(b"\0\0\3", b"\0\0")))
    except ValueError:
        return Order(True, True)


def _parsed(bits: _Bits) -> Order:
    profile = bits.take(24) >> 16
    bits.golomb()
    if profile not in _WITHOUT_CHROMA_FIELDS:
        _skip_chroma_fields(bits)
    count_type = bits.golomb(2)
    if count_type == 0:
        bits.golomb()
    elif count_type == 1:
        bits.take()
        bits.golomb(bits.golomb(3))
    bits.golomb()  # The number of reference frames.
    bits.take()
    bits.golomb(2)  # The size.
    if not bits.take():
        return Order(True, True)
    if profile == _BASELINE or count_type == 2:
        return Order(False, False)
    bits.take()
    bits.golomb(4 * bits.take())  # The cropping.
    try:
        return Order(False, not bits.take() or _reordered_frames(bits) != 0)
    except ValueError:  # Some encoders cut the last part short.
        return Order(False, True)


def _skip_chroma_fields(bits: _Bits) -> None:
    is_444 = bits.golomb() == 3
    bits.take(is_444)
    bits.golomb(2)
    if bits.take(2) & 1:
        for matrix in range(12 if is_444 else 8):
            scale = 8
            for _ in range(bits.take() * (16 if matrix < 6 else 64)):
                code = bits.golomb()
                if not (scale := (scale + ((code + 1) // 2 if code % 2 else -code // 2)) % 256):
                    break


def _reordered_frames(bits: _Bits) -> int | None:
    """Reads the video usability information up to `max_num_reorder_frames`."""
    if bits.take() and bits.take(8) == 255:  # The aspect ratio.
        bits.take(32)
    bits.take(bits.take())
    if bits.take():  # The colours.
        bits.take(24 * (bits.take(5) & 1))
    bits.golomb(2 * bits.take())
    bits.take(65 * bits.take())  # The timing.
    has_buffers = False
    for _ in range(2):
        if bits.take():
            has_buffers, count = True, bits.golomb() + 1
            bits.take(8)
            for _ in range(count):
                bits.golomb(2)
                bits.take()
            bits.take(20)
    bits.take(has_buffers + 1)
    if not bits.take():
        return None
    bits.take()
    return bits.golomb(5)
