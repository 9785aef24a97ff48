"""A depth message as the image's own camera would have measured it. The node and bags share this."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.camera import Camera, Distortion
from ovmono3d_core.io.messages.camera_info import camera_from_info, is_named_rectified
from ovmono3d_core.io.messages.images import decode_depth
from ovmono3d_core.io.messages.viewpoint import Lookup, Viewpoint

_MOST_POINTS = 110_000  # reprojected; finer depth is thinned
_CELL = 1.2  # in spacings of the points, so that no background shows between those of a nearer surface
_WIDEST = 4.0  # tangent of the angle from the optical axis
_LARGEST_TURN_DEG = 60


def registered_depth(
    message: Any,
    topic: str,
    image_frame: str,
    view: Viewpoint,
    own_info: Callable[[], Any],
    lookup: Lookup,
    unit: float | None = None,
) -> np.ndarray:
    """Float32 metres over the image's whole view, at any resolution.

    Depth with a CameraInfo of its own is reprojected by it. Depth without one must be in the image's frame,
    and is taken as registered.

    Args:
        message: What `decode_depth` takes.
        topic: The depth's. Its name says whether it is rectified.
        image_frame: The frame_id of the image.
        view: The image's viewpoint.
        own_info: Gives the CameraInfo beside the depth's topic, or raises `InputError`.
        lookup: TF at the image's stamp.
        unit: As for `decode_depth`.
    """
    depth, frame = decode_depth(message, unit), message.header.frame_id.lstrip("/")
    same_frame = frame in (image_frame.lstrip("/"), view.optical_frame.lstrip("/"))
    try:
        info = own_info()
        if info.header.frame_id.lstrip("/") not in ("", frame):
            raise InputError(f"the CameraInfo beside it is for {info.header.frame_id!r}")
        source = camera_from_info(info, depth.shape[1], depth.shape[0], is_named_rectified(topic))
        camera_from_source = np.eye(4) if same_frame else lookup(view.optical_frame.lstrip("/"), frame)
        if camera_from_source[2, 2] < np.cos(np.radians(_LARGEST_TURN_DEG)):
            raise InputError(f"by TF their z axes are over {_LARGEST_TURN_DEG} degrees apart")
    except InputError as error:
        if same_frame:
            return depth
        raise InputError(
            f"the depth is in frame {frame!r} and the image in {image_frame!r}, and it cannot be "
            f"reprojected: {error}. Or use registered depth, such as aligned_depth_to_color"
        ) from None
    if same_frame and _same_view(source, view.camera):
        return depth
    return reproject(depth, source, view.camera, camera_from_source)


def _same_view(one: Camera, other: Camera) -> bool:
    """Whether they differ only in resolution, to within a pixel of the coarser."""
    shares = [camera.K[:2] / [[camera.width], [camera.height]] for camera in (one, other)]
    pixel = 1 / min(one.height, other.height)
    return one.distortion == other.distortion and np.abs(shares[0] - shares[1]).max() <= pixel


def reproject(
    depth: np.ndarray, source: Camera, camera: Camera, camera_from_source: np.ndarray
) -> np.ndarray:
    """The depth as `camera` would see it, at the resolution that it can fill. NaN where it has no value."""
    step = int(np.ceil(np.sqrt(depth.size / _MOST_POINTS)))
    thinned = depth[::step, ::step]
    valid = (thinned > 0) & (thinned < np.inf)
    x, y = _directions(*_lens(source), thinned.shape, step, 0.0)
    z = thinned[valid]
    turn, shift = np.hsplit(camera_from_source[:3].astype(np.float32), [3])
    points = turn @ np.stack([x[valid] * z, y[valid] * z, z]) + shift

    # The nearest point in each cell of a pinhole's view, which is then read through the camera's real lens.
    cell = max(_CELL * step / source.K.diagonal()[:2].min(), 1 / camera.K[0, 0])
    spacing = min(cell * camera.K[0, 0], min(camera.width, camera.height) / 64)  # keeps the aspect ratio
    shape = round(camera.height / spacing), round(camera.width / spacing)
    wanted = _directions(*_lens(camera), shape, camera.width / shape[1], 0.5)
    lowest, highest = wanted.min(axis=(1, 2)), wanted.max(axis=(1, 2))
    cell = max(cell, (highest - lowest).max() / 2000)
    columns, rows = ((highest - lowest) / cell).astype(int) + 2
    with np.errstate(all="ignore"):
        column, row = (points[:2] / points[2] - lowest[:, None]) / np.float32(cell) + 0.5
    seen = (points[2] > 0) & (column >= 0) & (column < columns) & (row >= 0) & (row < rows)
    nearest = np.full(rows * columns, np.inf, np.float32)
    np.minimum.at(nearest, row[seen].astype(int) * columns + column[seen].astype(int), points[2][seen])
    nearest[nearest == np.inf] = np.nan
    column, row = ((wanted - lowest[:, None, None]) / np.float32(cell) + 0.5).astype(int)
    return nearest[row * columns + column]


def _lens(camera: Camera) -> tuple[tuple[float, ...], Distortion | None]:
    return tuple(camera.K.flat), camera.distortion


@lru_cache(maxsize=4)
def _directions(
    matrix: tuple[float, ...],
    distortion: Distortion | None,
    shape: tuple[int, int],
    step: float,
    offset: float,
) -> np.ndarray:
    """2xHxW: x/z and y/z along a grid of pixels."""
    pixels = (np.indices(shape)[::-1].transpose(1, 2, 0) + offset) * step - offset
    rays = Camera(matrix, 1, 1, distortion=distortion).rays(pixels).transpose(2, 0, 1)
    return np.ascontiguousarray((rays[:2] / rays[2]).clip(-_WIDEST, _WIDEST), np.float32)
