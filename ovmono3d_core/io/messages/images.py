"""Image and CompressedImage messages to arrays, and back."""

import array
from io import BytesIO
from typing import Any

import cv2
import numpy as np
from PIL.JpegImagePlugin import JpegImageFile
from rosbags.image.image import ENCODINGMAP, convert_color, to_cvtype

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.images import check_pixel_count, read_rgb
from ovmono3d_core.io.messages.types import Make

# What cv_bridge calls an OpenCV picture that was published with no encoding named.
_OPENCV_ENCODINGS = {"8UC1": "mono8", "8UC3": "bgr8", "8UC4": "bgra8"}
_DEPTH_UNITS_PER_METRE = {"16UC1": 1000, "mono16": 1000, "32FC1": 1, "64FC1": 1}
_PLANAR = ("nv12", "nv21")  # half as many rows of colour follow the rows of brightness


def decode_image(message: Any) -> np.ndarray:
    """HxWx3 uint8 RGB, from an Image or a CompressedImage."""
    if hasattr(message, "format"):
        return _decompress(message)
    encoding = _OPENCV_ENCODINGS.get(message.encoding, message.encoding)
    if encoding not in ENCODINGMAP:
        raise InputError(f"the image encoding {encoding!r:.40} is not one of {', '.join(ENCODINGMAP)}")
    return _to_rgb(_pixels(message, encoding), encoding)


def decode_depth(message: Any) -> np.ndarray:
    """HxW float32 metres. The unit comes from the encoding, as in REP 118."""
    if message.encoding not in _DEPTH_UNITS_PER_METRE:
        raise InputError(
            f"the depth encoding {message.encoding!r:.40} is not 16UC1 (millimetres) or 32FC1 (metres)"
        )
    units = _DEPTH_UNITS_PER_METRE[message.encoding]
    return np.divide(_pixels(message, message.encoding), units, dtype=np.float32)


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
    """The one form that rclpy takes without checking each byte in Python."""
    return array.array("B", values.tobytes())


def _pixels(message: Any, encoding: str) -> np.ndarray:
    width, height, step = message.width, message.height, message.step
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


def _to_rgb(pixels: np.ndarray, encoding: str) -> np.ndarray:
    try:
        if pixels.dtype == np.uint16:  # rounded as cv_bridge does; rosbags would truncate
            return cv2.convertScaleAbs(convert_color(pixels, encoding, "rgb16"), alpha=1 / 257)
        return convert_color(pixels, encoding, "rgb8")
    except cv2.error:
        raise InputError(f"the image is corrupt: {encoding} needs an even width and height") from None


def _whole_jpeg(data: np.ndarray) -> np.ndarray | None:
    """The pixels that Pillow gives, without its two copies of them. OpenCV 4 would pass a cut file."""
    if (data[:2].tobytes(), data[-2:].tobytes()) != (b"\xff\xd8", b"\xff\xd9"):
        return None
    try:
        check_pixel_count(*JpegImageFile(BytesIO(data.data)).size)
    except (OSError, SyntaxError):
        return None
    bgr = cv2.imdecode(data, cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
    return None if bgr is None else cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB, bgr)


def _decompress(message: Any) -> np.ndarray:
    rgb = _whole_jpeg(np.frombuffer(message.data, np.uint8))
    if rgb is None:
        rgb = read_rgb(BytesIO(message.data), f"the compressed image (format {message.format!r:.60})")
    # image_transport writes "bayer_rggb8; png compressed " for a mosaic that it stored as grey.
    source, _, stored = message.format.partition(";")
    if source.startswith("bayer") and source in ENCODINGMAP and "bgr" not in stored:
        return _to_rgb(np.ascontiguousarray(rgb[..., 0]), source.replace("16", "8"))
    return rgb
