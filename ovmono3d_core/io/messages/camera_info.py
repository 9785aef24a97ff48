"""CameraInfo messages and calibration files to a `Camera`, and back."""

import re
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import yaml

from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.camera import Camera, Distortion
from ovmono3d_core.io.messages.types import Make

_PINHOLE_MODELS = ("plumb_bob", "rational_polynomial", "")
_FISHEYE_MODELS = ("equidistant", "fisheye")
_TRANSPORTS = ("compressed",)
_ASPECT_TOLERANCE = 0.01  # a resized stream's sides are rounded
_MAX_CALIBRATION_BYTES = 100_000


def camera_info_topic(image_topic: str) -> str:
    """The topic beside an image's, where image_transport looks for it."""
    *folder, name = image_topic.split("/")
    if name in _TRANSPORTS:
        folder = folder[:-1]
    return "/".join([*folder, "camera_info"])


def is_named_rectified(image_topic: str) -> bool:
    return re.search("(?<![a-z])rect", image_topic) is not None  # not "direction"


def read_calibration(path: Path | str) -> Any:
    """The YAML that camera_calibration writes, with the fields of a CameraInfo."""
    try:
        path = Path(path).expanduser()
        if path.stat().st_size > _MAX_CALIBRATION_BYTES:
            raise ValueError(f"it is over {_MAX_CALIBRATION_BYTES:,} bytes")
        values = yaml.safe_load(path.read_bytes())
        if not isinstance(values, dict):
            raise ValueError("it holds no keys")
        info = SimpleNamespace(
            width=int(values["image_width"]),
            height=int(values["image_height"]),
            k=_matrix(values, "camera_matrix", 9),
            p=_matrix(values, "projection_matrix", 12) if "projection_matrix" in values else np.zeros(12),
            d=_matrix(values, "distortion_coefficients", -1),
            distortion_model=str(values.get("distortion_model", "")),
            binning_x=int(values.get("binning_x", 0)),
            binning_y=int(values.get("binning_y", 0)),
            roi=SimpleNamespace(
                **{
                    name: int(values.get("roi", {}).get(name, 0))
                    for name in ("x_offset", "y_offset", "width", "height")
                }
            ),
        )
        camera_from_info(info, *_stream_size(info), rectified=False)
        return info
    except KeyError as error:
        raise InputError(f"{path} is not a ROS calibration file: it has no {error}") from None
    except (OSError, ValueError, TypeError, AttributeError, OverflowError, yaml.YAMLError) as error:
        reason = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise InputError(f"cannot use the calibration file {path}: {reason}") from None


def _matrix(values: dict[str, Any], name: str, count: int) -> np.ndarray:
    numbers = np.array([float(number) for number in values[name]["data"]])
    if count not in (-1, len(numbers)):
        raise ValueError(f"{name} has {len(numbers)} numbers, not {count}")
    return numbers


def camera_from_info(info: Any, width: int, height: int, rectified: bool) -> Camera:
    """The camera of a `width` x `height` image, which may be cropped, binned or resized."""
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
        matrix[:2, 2] -= info.roi.x_offset, info.roi.y_offset
        matrix[:2] *= (scale / (info.binning_x or 1, info.binning_y or 1))[:, None]
    return Camera(matrix, width, height, distortion=distortion)


def calibration_key(info: Any) -> tuple[Any, ...]:
    """All that `camera_from_info` reads of a ROS 2 CameraInfo, in a form that compares."""
    roi, numbers = info.roi, (info.k.tobytes(), info.p.tobytes(), tuple(info.d), info.distortion_model)
    window = roi.x_offset, roi.y_offset, roi.width, roi.height
    return *numbers, *window, info.width, info.height, info.binning_x, info.binning_y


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
