"""Image files to and from RGB arrays."""

from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from ovmono3d_core.errors import InputError
from ovmono3d_core.limits import MAX_PIXELS

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm")


def check_pixel_count(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise InputError(f"the image is {width}x{height}; it must have from 1 to {MAX_PIXELS:,} pixels")


def _read(source: Path | BinaryIO, name: str) -> Image.Image:
    try:
        with Image.open(source) as image:
            check_pixel_count(*image.size)  # from the header, before anything is unpacked
            image.load()
            return image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from None


def read_rgb(source: Path | BinaryIO, name: str = "") -> np.ndarray:
    """HxWx3 uint8, as the sensor stored it: a calibration knows nothing of an EXIF orientation."""
    image = _read(source, name or str(source))
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it
        image = Image.fromarray((np.asarray(image) / 257).round().astype(np.uint8))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def read_depth(path: Path) -> np.ndarray:
    """Metres, from a 16-bit image in millimetres or a floating-point one in metres."""
    image = _read(path, str(path))
    if image.mode != "F" and not image.mode.startswith("I"):
        raise InputError(f"{path} is not a depth image: expected 16-bit millimetres or float metres")
    return np.asarray(image, dtype=np.float32) / (1 if image.mode == "F" else 1000)


def write_rgb(path: Path, rgb: np.ndarray) -> None:
    try:
        Image.fromarray(rgb).save(path, quality=92, compress_level=1)
    except ValueError as error:
        raise InputError(f"cannot write {path}: {error}") from None
