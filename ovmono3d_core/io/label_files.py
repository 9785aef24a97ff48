"""Reading label files and their images, with errors that name the file and the cause."""

import gc
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.io.images import IMAGE_SUFFIXES, read_rgb
from ovmono3d_core.io.text import read_text

_MAX_LABEL_BYTES = 50_000_000
_MALFORMED = (
    ValueError,
    TypeError,
    IndexError,
    AttributeError,
    OverflowError,
    RecursionError,
    Image.DecompressionBombError,
)


@contextmanager
def explained(place: str) -> Iterator[None]:
    """Turns what goes wrong while a user's file is picked apart into an `InputError` about that place."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"{place}: {error} is missing") from None
    except OSError as error:
        raise InputError(f"{place}: {error.strerror or error}") from None
    except _MALFORMED as error:
        raise InputError(f"{place}: {error}") from None


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pauses the garbage collector, which would search millions of parsed lists for cycles and find none."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def read_json(path: Path) -> Any:
    with explained(f"cannot read {path}"):
        return json.loads(path.read_bytes())


def read_lines(path: Path) -> list[tuple[int, list[str]]]:
    """The number and the words of each line that has any."""
    lines = read_text(path, _MAX_LABEL_BYTES).splitlines()
    return [(number, words) for number, line in enumerate(lines, 1) if (words := line.split())]


def finite_numbers(values: Any) -> np.ndarray:
    try:
        array = np.array(values, dtype=float)
    except (TypeError, ValueError):
        raise ValueError(f"expected plain numbers, not {values!r:.150}") from None
    if not np.isfinite(array).all():
        raise ValueError("a number is not finite")
    return array


def image_size(path: Path) -> tuple[int, int]:
    """Width and height, from the header alone."""
    with explained(f"cannot read {path}"), Image.open(path) as image:
        return image.size


def find_image(*paths: Path) -> Path:
    """The first of the paths that exists, with any image suffix, since datasets get re-encoded."""
    for path in paths:
        for suffix in (path.suffix, *IMAGE_SUFFIXES, *map(str.upper, IMAGE_SUFFIXES)):
            if path.with_suffix(suffix).is_file():
                return path.with_suffix(suffix)
    raise InputError(f"cannot read {paths[0]}: no such image, under any suffix")


def read_sized_rgb(path: Path, camera: Camera) -> np.ndarray:
    rgb = read_rgb(path)
    if rgb.shape[:2] != (camera.height, camera.width):
        raise InputError(
            f"{path} is {rgb.shape[1]}x{rgb.shape[0]}, but its calibration is for "
            f"{camera.width}x{camera.height}"
        )
    return rgb
