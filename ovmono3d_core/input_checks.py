"""Checks of the arrays that a `Detector` is given. Each raises `InputError`."""

import numpy as np
from numpy.typing import ArrayLike

from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.io.images import check_pixel_count


def check_image(rgb: np.ndarray) -> None:
    if not isinstance(rgb, np.ndarray) or rgb.dtype != np.uint8 or rgb.shape[2:] != (3,):
        given = f"{rgb.shape} {rgb.dtype}" if isinstance(rgb, np.ndarray) else type(rgb).__name__
        raise InputError(f"the image must be an HxWx3 array of uint8 in RGB order, not {given}")
    check_pixel_count(rgb.shape[1], rgb.shape[0])


def check_frame(rgb: np.ndarray, camera: Camera, depth: np.ndarray | None) -> None:
    check_image(rgb)
    if rgb.shape[:2] != (camera.height, camera.width):
        raise InputError(
            f"the image is {rgb.shape[1]}x{rgb.shape[0]}; the camera is for {camera.width}x{camera.height}"
        )
    if depth is None:
        return
    if depth.ndim != 2 or not depth.size or depth.dtype.kind != "f":
        raise InputError(f"depth must be an HxW array of floats in metres, not {depth.shape} {depth.dtype}")
    if abs(depth.shape[1] * camera.height / (depth.shape[0] * camera.width) - 1) > 0.02:
        raise InputError(
            f"depth is {depth.shape[1]}x{depth.shape[0]}, so it cannot be registered to "
            f"a {camera.width}x{camera.height} image"
        )


def checked_boxes(boxes2d: ArrayLike, count: int, rgb: np.ndarray) -> np.ndarray:
    boxes = np.asarray(boxes2d, dtype=float)
    if boxes.shape != (count, 4) and (count or boxes.size):
        raise InputError(f"boxes2d has shape {boxes.shape}; {count} labels need ({count}, 4)")
    boxes = boxes.reshape(count, 4)
    inside = boxes.clip(0, rgb.shape[1::-1] * 2)
    for box in boxes[~((inside[:, 2:] > inside[:, :2]).all(axis=1) & np.isfinite(boxes).all(axis=1))]:
        raise InputError(f"the 2D box {box.tolist()} covers nothing of the image; expected x1 y1 x2 y2")
    return boxes
