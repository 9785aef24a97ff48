"""Intrinsics that no camera has are refused, and those that few have are warned of."""

from functools import lru_cache

import numpy as np

from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.camera import Camera, Distortion

# Fields of view along the long side, as a pinhole would have them. A fisheye of 250 degrees has 131.
_WIDEST_DEG, _WIDE_DEG, _NARROW_DEG = 160, 135, 2
_MOST_ASPECT, _ODD_ASPECT, _ODD_SKEW = 5.0, 1.3, 0.05
# As shares of a side. A K of another resolution moves the principal point the same way along both.
_OFF_CENTER, _OFF_CENTER_ALONG_BOTH = 0.12, 0.08
# A lens model is tried on an ellipse well inside the picture, since real ones often fail in the corners.
_RING = 0.5 + 0.3 * np.array([(np.cos(turn), np.sin(turn)) for turn in np.arange(16) * np.pi / 8])
_MOST_ROUND_TRIP_ERROR, _MOST_PINCUSHION, _MOST_TANGENTIAL = 0.005, 1.3, 0.2


def check_intrinsics(camera: Camera, cropped: bool = False) -> str:
    """Judges a camera's K and distortion against its image size. Cheap enough to call on every frame.

    Args:
        camera: The camera to judge.
        cropped: The image is known to be part of a larger one, so its principal point may be anywhere.

    Returns:
        A warning if the intrinsics are implausible, else "".

    Raises:
        InputError: They are impossible.
    """
    cropped = cropped or camera.cropped
    return _judge(tuple(camera.K.flat), camera.width, camera.height, camera.distortion, cropped)


@lru_cache(maxsize=64)
def _judge(
    matrix: tuple[float, ...], width: int, height: int, distortion: Distortion | None, cropped: bool
) -> str:
    fx, skew, cx, below, fy, cy = matrix[:6]
    image, focal = f"a {width}x{height} image", f"the focal lengths {fx:.6g} and {fy:.6g}"
    field = np.degrees(2 * np.arctan(max(width / fx, height / fy) / 2))
    aspect, offsets = max(fx / fy, fy / fx), np.array([cx / width, cy / height]) - 0.5
    if field > _WIDEST_DEG:
        raise InputError(
            f"{focal} are too short for {image}. K must be in pixels: not an identity matrix, in "
            "millimetres, or divided by the image's size"
        )
    if aspect > _MOST_ASPECT or abs(below) > _ODD_SKEW * fy:
        raise InputError(
            f"K is no camera's: expected fx 0 cx, 0 fy cy, 0 0 1, got {np.round(matrix, 3).tolist()}"
        )
    if not cropped and (abs(offsets).max() > 0.5 or max(cx, cy) <= 1 < min(width, height) / 4):
        raise InputError(
            f"the principal point ({cx:.6g}, {cy:.6g}) is not inside {image}, so K is not its own, or not "
            "in pixels. If the image really is cut from a larger one, set `cropped`"
        )
    if distortion is not None and not _is_a_lens(Camera(matrix, width, height, distortion=distortion)):
        raise InputError(
            f"no lens has the distortion coefficients {list(distortion.coefficients)} with {focal} on "
            f"{image}. Check their order and their model, or calibrate again"
        )

    shifted = abs(offsets).min() > _OFF_CENTER_ALONG_BOTH and offsets.prod() > 0
    if not cropped and (shifted or abs(offsets).max() > _OFF_CENTER):
        return (
            f"The principal point ({cx:.0f}, {cy:.0f}) is far from the middle of {image}. K may be for "
            f"another resolution, about {2 * cx:.0f}x{2 * cy:.0f}, and then every box is misplaced. "
            "If the image is cut from a larger one, set `cropped`"
        )
    if field > _WIDE_DEG or (field < _NARROW_DEG and not cropped):
        return f"On {image}, {focal} give a field of view of {field:.1f} degrees. Check that K is in pixels"
    if aspect > _ODD_ASPECT or abs(skew) > _ODD_SKEW * fx:
        return (
            f"With {focal} and a skew of {skew:.6g}, pixels are far from square. Check that K is for {image}"
        )
    return ""


def _is_a_lens(camera: Camera) -> bool:
    """A lens neither folds the picture over, nor stretches it far more than a pinhole does."""
    assert camera.distortion is not None
    if not camera.distortion.fisheye and np.abs(camera.distortion.coefficients[2:4]).max() > _MOST_TANGENTIAL:
        return False
    pixels = _RING * (camera.width, camera.height)
    with np.errstate(all="ignore"):
        rays = camera.rays(pixels)
        errors = np.linalg.norm(camera.project(rays) - pixels, axis=1) / max(camera.width, camera.height)
        radii = np.linalg.norm((pixels - camera.K[:2, 2]) / camera.K.diagonal()[:2], axis=1)
        stretched = radii > _MOST_PINCUSHION * np.linalg.norm(rays[:, :2], axis=1) / rays[:, 2] + 1e-6
    return bool((errors < _MOST_ROUND_TRIP_ERROR).all() and not stretched.any())
