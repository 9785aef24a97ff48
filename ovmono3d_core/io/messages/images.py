"""Image and CompressedImage messages to arrays, and back."""

import array
from io import BytesIO
from typing import Any

import cv2
import numpy as np
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile
from rosbags.image.image import ENCODINGMAP, convert_color, to_cvtype

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.images import check_pixel_count, read_rgb
from ovmono3d_core.io.messages.depth_codec import decompress_depth
from ovmono3d_core.io.messages.types import Make
from ovmono3d_core.io.messages.video import VideoImage
from ovmono3d_core.io.pixels import to_metres, to_uint8

# What cv_bridge calls an OpenCV picture that was published with no encoding named.
_OPENCV_ENCODINGS = {
    f"{sample}C{channels}": f"{order}{bits}"
    for sample, bits in (("8U", 8), ("16U", 16), ("32F", 8), ("64F", 8))
    for channels, order in ((1, "mono"), (3, "bgr"), (4, "bgra"))
}
_DEPTH_ENCODINGS = ("16UC1", "mono16", "32FC1", "64FC1")
_PLANAR = ("nv12", "nv21")  # half as many rows of colour follow the rows of brightness


def decode_image(message: Any, bit_depth: int | None = None) -> np.ndarray:
    """HxWx3 uint8 RGB.

    Args:
        message: An Image, a CompressedImage that holds a whole picture, or what a `VideoDecoder` gave.
        bit_depth: The bits in use in a 16-bit image. None: the fewest that hold it.
    """
    if isinstance(message, VideoImage):
        return message.rgb()
    if hasattr(message, "format"):
        return _decompress(message, bit_depth)
    encoding = _OPENCV_ENCODINGS.get(message.encoding, message.encoding)
    if encoding not in ENCODINGMAP:
        raise InputError(f"the image encoding {encoding!r:.40} is not one of {', '.join(ENCODINGMAP)}")
    return _to_rgb(_pixels(message), encoding, bit_depth)


def image_size(message: Any) -> tuple[int, int]:
    """The width and height of anything that `decode_image` takes, without decoding it."""
    if not hasattr(message, "format"):
        return message.width, message.height
    try:
        return Image.open(BytesIO(message.data)).size
    except (OSError, ValueError, Image.DecompressionBombError):
        return decode_image(message).shape[1::-1]  # which says what is wrong


def decode_depth(message: Any, unit: float | None = None) -> np.ndarray:
    """HxW float32 metres.

    Args:
        message: An Image, or a CompressedImage of the compressedDepth transport.
        unit: Metres for each unit. None: millimetres for integers and metres for floats, as in REP 118.
    """
    if hasattr(message, "format"):
        return to_metres(decompress_depth(message), unit)
    if message.encoding not in _DEPTH_ENCODINGS:
        raise InputError(
            f"the depth encoding {message.encoding!r:.40} is not 16UC1 (millimetres) or 32FC1 (metres)"
        )
    return to_metres(_pixels(message), unit)


def image_message(make: Make, header: Any, rgb: np.ndarray) -> Any:
    height, width = rgb.shape[:2]
    return make(
        "sensor_msgs/msg/Image",
        header=header,
        height=height,
        width=width,
        encoding="rgb8",
        step=3 * width,
        data=byte_array(rgb),
    )


def byte_array(values: np.ndarray) -> array.array:
    """The data as an `array`, the only type that rclpy takes without checking each byte in Python."""
    return array.array("B", values.tobytes())


def _pixels(message: Any) -> np.ndarray:
    width, height, step, encoding = message.width, message.height, message.step, message.encoding
    check_pixel_count(width, height)
    _, _, type_name, channels = to_cvtype(encoding)
    sample = np.dtype(type_name).newbyteorder(">" if message.is_bigendian else "<")
    rows = height * 3 // 2 if encoding in _PLANAR else height
    row_bytes = width * channels * sample.itemsize
    step = step or row_bytes
    if step < row_bytes or len(message.data) < rows * step:
        raise InputError(
            f"the {width}x{height} {encoding} image is corrupt: it needs {rows} rows of at least "
            f"{row_bytes} bytes, and has {len(message.data)} bytes with a step of {step}"
        )
    strides = step, channels * sample.itemsize, sample.itemsize
    pixels = np.ndarray((rows, width, channels), sample, message.data, strides=strides)
    return np.ascontiguousarray(pixels[..., 0] if channels == 1 else pixels, type_name)


def _to_rgb(pixels: np.ndarray, encoding: str, bit_depth: int | None = None) -> np.ndarray:
    if pixels.dtype.kind == "f":
        pixels = to_uint8(pixels[..., :3] if pixels.ndim == 3 else pixels)
        encoding = encoding.replace("bgra", "bgr")
    if pixels.shape[2:] == (2,) and pixels.shape[1] % 2:  # older OpenCV writes past its buffer
        raise InputError(f"the image is corrupt: {encoding} needs an even width")
    try:
        if pixels.dtype == np.uint16:
            return to_uint8(convert_color(pixels, encoding, "rgb16"), bit_depth)
        return convert_color(pixels, encoding, "rgb8")
    except cv2.error:
        raise InputError(f"the image is corrupt: {encoding} needs an even width and height") from None


def _whole_jpeg(data: np.ndarray) -> np.ndarray | None:
    """Decodes a complete JPEG with OpenCV, which copies less than Pillow.

    None for other data: OpenCV 4 would accept a cut file.
    """
    if (data[:2].tobytes(), data[-2:].tobytes()) != (b"\xff\xd8", b"\xff\xd9"):
        return None
    try:
        check_pixel_count(*JpegImageFile(BytesIO(data.data)).size)
    except (OSError, SyntaxError):
        return None
    bgr = cv2.imdecode(data, cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
    return None if bgr is None else cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB, bgr)


def _decompress(message: Any, bit_depth: int | None) -> np.ndarray:
    rgb = _whole_jpeg(np.frombuffer(message.data, np.uint8))
    if rgb is None:
        name = f"the compressed image (format {message.format!r:.60})"
        rgb = read_rgb(BytesIO(message.data), name, bit_depth)
    # image_transport writes "bayer_rggb8; png compressed " for a mosaic that it stored as grey.
    source, _, stored = message.format.partition(";")
    if source.startswith("bayer") and source in ENCODINGMAP and "bgr" not in stored:
        return _to_rgb(np.ascontiguousarray(rgb[..., 0]), source.replace("16", "8"))
    return rgb
