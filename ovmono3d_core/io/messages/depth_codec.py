"""image_transport's `compressedDepth`: twelve bytes of header, then 16-bit pixels as PNG or RVL."""

import struct
from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.images import check_pixel_count

_HEADER = struct.Struct("<iff")
_PNG = b"\x89PNG"
_LONGEST_NUMBER = 10  # nibbles


def decompress_depth(message: Any) -> np.ndarray:
    """HxW, as it was published: uint16, or float32 with NaN for holes."""
    data, (encoding, _, transport) = bytes(message.data), message.format.partition(";")
    if data.startswith(_PNG):  # the plain `compressed` transport
        return _png(data)
    if len(data) < _HEADER.size + 8 or ("compressedDepth" not in transport and data[12:16] != _PNG):
        raise InputError(f"the depth (format {message.format!r:.60}) is not compressedDepth or a 16-bit PNG")
    pixels = (_rvl if "rvl" in transport else _png)(data[_HEADER.size :])
    if not encoding.startswith("32F"):
        return pixels
    _, scale, offset = _HEADER.unpack_from(data)  # floats are stored as quantised inverse depth
    with np.errstate(all="ignore"):
        return np.where(pixels, scale / (pixels.astype(np.float32) - offset), np.float32(np.nan))


def _png(data: bytes) -> np.ndarray:
    try:
        with Image.open(BytesIO(data), formats=["PNG"]) as image:
            check_pixel_count(*image.size)
            if not image.mode.startswith("I"):
                raise InputError("the compressed depth is not a 16-bit grey PNG")
            return np.asarray(image, np.uint16)
    except InputError:
        raise
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        raise InputError("the compressed depth is corrupt: its PNG is cut short or damaged") from None


def _rvl(data: bytes) -> np.ndarray:
    """Wilson's RVL: a count of zeros, a count of other pixels and those pixels' differences, repeated."""
    width, height = struct.unpack_from("<II", data)
    check_pixel_count(width, height)
    numbers, runs, place, left = _rvl_numbers(data[8:]), [], 0, width * height
    counts = numbers.data  # faster to index than the array
    while left > 0 and place + 2 <= len(numbers):
        zeros, others = counts[place], counts[place + 1]
        runs.append((place, zeros, others))
        place, left = place + 2 + others, left - zeros - others
    if left or place > len(numbers):
        raise InputError(f"the compressed depth is corrupt: its RVL does not hold {width}x{height} pixels")
    table = np.array(runs)
    zigzag = np.delete(numbers[:place], [table[:, 0], table[:, 0] + 1])
    pixels = np.zeros(width * height, np.uint16)
    measured = np.repeat(np.tile([False, True], len(runs)), table[:, 1:].ravel())
    pixels[measured] = np.cumsum((zigzag >> 1) ^ -(zigzag & 1), dtype=np.uint16)
    return pixels.reshape(height, width)


def _rvl_numbers(data: bytes) -> np.ndarray:
    """Each number is three bits a nibble, lowest first; the fourth bit says that more follow."""
    octets = np.frombuffer(data, "<u4", len(data) // 4).byteswap().view(np.uint8)  # highest nibble first
    nibbles = np.column_stack([octets >> 4, octets & 15]).ravel()
    ends = np.flatnonzero(nibbles < 8)
    numbers = nibbles[ends].astype(np.int32)
    longer = np.flatnonzero(np.diff(ends, prepend=-1) > 1)
    for back in range(1, _LONGEST_NUMBER):
        numbers[longer] = numbers[longer] << 3 | nibbles[ends[longer] - back] & 7
        longer = longer[(ends[longer] > back) & (nibbles[np.maximum(ends[longer] - back - 1, 0)] > 7)]
    return numbers
