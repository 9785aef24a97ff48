"""CameraInfo messages and calibration files to a `Camera`, and back."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.camera import Camera, Distortion
from ovmono3d_core.geometry.intrinsics import check_intrinsics
from ovmono3d_core.io.calibration import parse_calibration
from ovmono3d_core.io.messages.types import Make
from ovmono3d_core.io.text import read_text

_PINHOLE_MODELS = ("plumb_bob", "rational_polynomial", "")
_FISHEYE_MODELS = ("equidistant", "fisheye")
_TRANSPORTS = ("compressed", "compressedDepth", "ffmpeg", "foxglove", "zstd", "h264", "h265", "theora")
_ASPECT_TOLERANCE = 0.01  # a resized stream's sides are rounded
_MAX_CALIBRATION_BYTES = 1_000_000


def camera_info_topic(image_topic: str) -> str:
    """The topic beside an image's, where image_transport looks for it."""
    *folder, name = image_topic.split("/")
    if name in _TRANSPORTS:
        folder = folder[:-1]
    return "/".join([*folder, "camera_info"])


def is_named_rectified(image_topic: str) -> bool:
    return re.search("(?<![a-z])rect", image_topic) is not None  # not "direction"


def read_calibration(path: Path | str) -> Any:
    """A calibration file with the fields of a CameraInfo. FILE:NAME picks one camera of several."""
    file, camera = Path(path).expanduser(), ""
    if not file.exists() and ":" in file.name:
        name, _, camera = str(file).rpartition(":")
        file = Path(name)
    text = read_text(file, _MAX_CALIBRATION_BYTES)
    try:
        info = parse_calibration(text, camera)
        size = _stream_size(info) if info.width else np.maximum(2 * info.k[[2, 5]], 1)
        camera_from_info(info, size[0], size[1], rectified=False, cropped=True)
    except InputError as error:
        raise InputError(f"cannot use the calibration file {file}: {error}") from None
    return info


def camera_from_info(info: Any, width: int, height: int, rectified: bool, cropped: bool = False) -> Camera:
    """The camera of a `width` x `height` image, which may be cut to a ROI, binned or resized.

    Impossible intrinsics are an `InputError`. `cropped` says that K is already that of a part of an image.
    """
    k, p, d = (
        np.array(getattr(info, name if hasattr(info, name) else name.upper()), float)  # upper case in ROS 1
        for name in "kpd"
    )
    if rectified and p[0] != 0:
        matrix, distortion = p.reshape(3, 4)[:, :3], None
    else:
        matrix, distortion = k.reshape(3, 3), _distortion(info.distortion_model, d)
        if rectified and distortion is not None:
            raise InputError("the image is rectified, but the calibration's projection matrix P is zero")

    if info.width and info.height:
        expected_width, expected_height = _stream_size(info)
        scale = np.array([width / expected_width, height / expected_height])
        if abs(scale[0] / scale[1] - 1) > _ASPECT_TOLERANCE:
            raise InputError(
                f"the image is {width}x{height} but the calibration is for {expected_width:g}x"
                f"{expected_height:g}, another aspect ratio, and no ROI or binning explains it"
            )
        whole = matrix.copy()
        matrix[:2, 2] -= info.roi.x_offset, info.roi.y_offset
        matrix[:2] *= (scale / (info.binning_x or 1, info.binning_y or 1))[:, None]
        if (info.roi.width or info.width, info.roi.height or info.height) != (info.width, info.height):
            check_intrinsics(
                Camera(whole, info.width, info.height, cropped=cropped)
            )  # the ROI excuses no more
            cropped = True
    camera = Camera(matrix, width, height, distortion=distortion, cropped=cropped)
    check_intrinsics(camera)
    return camera


def _stream_size(info: Any) -> tuple[Any, Any]:
    width, height = info.roi.width or info.width, info.roi.height or info.height
    return width / (info.binning_x or 1), height / (info.binning_y or 1)


def _distortion(model: str, coefficients: np.ndarray) -> Distortion | None:
    if model in _FISHEYE_MODELS:  # still a fisheye with all of them zero; some drivers pad to five
        used = np.trim_zeros(coefficients, "b")
        return Distortion((*used, *[0.0] * (4 - len(used))), fisheye=True)
    if not coefficients.any():
        return None
    if model not in _PINHOLE_MODELS:
        raise InputError(
            f"the distortion model {model!r:.40} is not plumb_bob, rational_polynomial or equidistant; "
            "use the rectified image"
        )
    return Distortion(tuple(coefficients))


def info_message(make: Make, header: Any, camera: Camera) -> Any:
    lens = camera.distortion or Distortion((0.0,) * 5)
    pinhole_model = "plumb_bob" if len(lens.coefficients) <= 5 else "rational_polynomial"
    return make(
        "sensor_msgs/msg/CameraInfo",
        header=header,
        width=camera.width,
        height=camera.height,
        distortion_model="equidistant" if lens.fisheye else pinhole_model,
        d=list(lens.coefficients),
        k=camera.K.flatten(),
        r=np.eye(3).flatten(),
        p=np.column_stack([camera.K, np.zeros(3)]).flatten(),
    )
