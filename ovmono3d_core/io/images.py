"""Image files to and from RGB arrays."""

import logging
import struct
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
from PIL import Image, UnidentifiedImageError

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.orientation import AS_STORED, Orientation
from ovmono3d_core.io.outputs import write_file
from ovmono3d_core.io.pixels import to_metres, to_uint8
from ovmono3d_core.limits import MAX_PIXELS

IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pnm", ".gif", ".jp2", ".tga", ".avif"),
)
# These are pictures too, so skipping one is an error. Pillow would read only a raw file's thumbnail.
UNREAD_SUFFIXES = (".heic", ".heif", ".jxl", ".exr", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf")
_ORIENTATION, _BITS_PER_SAMPLE, _WIDTH, _HEIGHT = 274, 258, 256, 257  # TIFF and EXIF tags
_TIFF_STARTS = (b"II*\0", b"MM\0*")
_DAMAGE = (OSError, SyntaxError, ValueError, TypeError, EOFError, struct.error, cv2.error)
log = logging.getLogger(__name__)


def check_pixel_count(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise InputError(f"the image is {width}x{height}; it must have from 1 to {MAX_PIXELS:,} pixels")


def read_rgb(source: Path | BinaryIO, name: str = "", bit_depth: int | None = None) -> np.ndarray:
    """HxWx3 uint8 as the sensor stored it, for sources whose calibration knows no orientation tag."""
    return _as_rgb(_read(source, name or str(source))[0], bit_depth)


def read_photo(path: Path, bit_depth: int | None = None) -> tuple[np.ndarray, Orientation]:
    """HxWx3 uint8 as stored, and the turn that shows it upright."""
    pixels, orientation = _read(path, str(path))
    return _as_rgb(pixels, bit_depth), orientation


def read_depth(path: Path, unit: float | None = None) -> np.ndarray:
    """HxW metres. `unit` is as for `to_metres`."""
    depth, _ = _read(path, str(path))
    if depth.ndim != 2 or depth.dtype == np.uint8:
        raise InputError(f"{path} is not a depth image: expected one channel of 16-bit integers or floats")
    return to_metres(depth, unit)


def write_rgb(path: Path, rgb: np.ndarray) -> None:
    if (kind := Image.registered_extensions().get(path.suffix.lower())) not in Image.SAVE:
        raise InputError(f"cannot write {path}: use a name that ends in .png or .jpg")
    if kind == "PNG":  # in half of Pillow's time
        return write_file(path, cv2.imencode(".png", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))[1].tobytes())
    encoded = BytesIO()  # writing to a file itself, Pillow does not notice a full disk
    Image.fromarray(rgb).save(encoded, kind, **({} if kind == "TIFF" else {"quality": 92}))
    write_file(path, encoded.getvalue())


def _as_rgb(pixels: np.ndarray, bit_depth: int | None) -> np.ndarray:
    pixels = to_uint8(pixels, bit_depth)
    return cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB) if pixels.ndim == 2 else pixels


def _read(source: Path | BinaryIO, name: str) -> tuple[np.ndarray, Orientation]:
    """HxW or HxWx3, in the file's own sample type."""
    if isinstance(source, Path) and source.suffix.lower() in UNREAD_SUFFIXES:
        raise InputError(f"cannot read {name}: {source.suffix} files are not read; export it as JPEG or PNG")
    try:
        with source.open("rb") if isinstance(source, Path) else source as file:
            return _decode(file, name)
    except InputError as error:
        reason = str(error)
    except Image.DecompressionBombError:
        reason = f"it has over {MAX_PIXELS:,} pixels"
    except UnidentifiedImageError:
        reason = "it is not a picture in a known format, such as JPEG or PNG"
    except _DAMAGE as error:
        reason = getattr(error, "strerror", None) or "the picture is damaged or cut short"
    raise InputError(f"cannot read {name}: {reason}")


def _decode(file: BinaryIO, name: str) -> tuple[np.ndarray, Orientation]:
    try:
        image = Image.open(file)
    except UnidentifiedImageError:
        file.seek(0)
        if file.read(4) not in _TIFF_STARTS:
            raise
        tags = Image.Exif()  # Pillow opens no TIFF of float colours, but can read its size
        file.seek(0)
        tags.load_from_fp(file)
        check_pixel_count(tags.get(_WIDTH, 0), tags.get(_HEIGHT, 0))
        return _deep_colours(file), AS_STORED
    check_pixel_count(*image.size)  # from the header, before anything is unpacked
    if image.format != "MPO" and getattr(image, "is_animated", False):  # MPO is a phone's JPEG
        log.warning("%s holds several pictures; only the first is used", name)
    deep = image.mode in ("RGB", "RGBA") and _has_16_bits(image)
    orientation = Orientation.from_exif(image.getexif().get(_ORIENTATION))
    if deep:
        pixels = _deep_colours(file)
    else:
        plain = image.mode in ("RGB", "F") or image.mode.startswith("I")
        pixels = np.asarray(image if plain else image.convert("RGB"))
        pixels = pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    # Both libraries turn a TIFF as they load it.
    return orientation.inverse().turn(pixels) if image.format == "TIFF" else pixels, orientation


def _has_16_bits(image: Image.Image) -> bool:
    if image.format == "TIFF":
        return np.max(image.getexif().get(_BITS_PER_SAMPLE, 8)) > 8
    layout = str(image.tile[0][3]) if image.format in ("PNG", "PPM") else ""  # type: ignore[attr-defined]
    return ";16" in layout or "65535" in layout


def _deep_colours(file: BinaryIO) -> np.ndarray:
    """Reads colours of over 8 bits with OpenCV.

    Pillow keeps only the high byte, which for 10 bits is nearly black.
    """
    file.seek(0)
    pixels = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError
    return pixels if pixels.ndim == 2 else np.ascontiguousarray(pixels[..., 2::-1])
