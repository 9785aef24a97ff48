"""Calibration files: ROS's YAML and INI, OpenCV's FileStorage, Kalibr's camchain and a saved CameraInfo."""

import re
from types import SimpleNamespace
from typing import Any
from xml.etree import ElementTree

import numpy as np
import yaml

from ovmono3d_core.errors import InputError

# Each value's names, in lower case with no underscores. OpenCV leaves them to the program: these are
# its samples' and its tutorials'.
_NAMES = {
    "camera_matrix": ("cameramatrix", "k", "mtx", "intrinsicmatrix"),
    "distortion_coefficients": (
        *("distortioncoefficients", "distortioncoeffs", "distortion", "distcoeffs", "distcoeff", "dist", "d"),
    ),
    "projection_matrix": ("projectionmatrix", "projection", "p"),
    "image_width": ("imagewidth", "width"),
    "image_height": ("imageheight", "height"),
    "resolution": ("resolution", "cameraresolution", "imagesize"),
}
_ROI = "x_offset", "y_offset", "width", "height"
_KALIBR_MODELS = {"radtan": "plumb_bob", "equi": "equidistant", "none": ""}
_INI_KEYS = "width|height|camera matrix|distortion|rectification|projection|translation|rotation"
_FORMATS = "ROS's YAML or INI, OpenCV's YAML or XML, Kalibr's camchain, or a saved `ros2 topic echo`"


def parse_calibration(text: str, camera: str = "") -> SimpleNamespace:
    """The fields of a CameraInfo. Its size is 0x0 if the file gives none.

    Args:
        text: The file's content, in any of the formats.
        camera: Which one to take, from a file that holds several.
    """
    text = "\n".join(text.replace("\N{NO-BREAK SPACE}", " ").splitlines())
    if text.lstrip().startswith("<"):
        cameras = {"": _xml(text)}
    elif re.search(r"^\s*\[image\]", text, re.MULTILINE):
        cameras = _ini(text)
    else:
        values = _yaml(text)
        chain = {name: entry for name, entry in values.items() if re.fullmatch(r"cam\d+", name)}
        cameras = chain or {"": values}
    if camera not in cameras and (camera or len(cameras) != 1):
        names = ", ".join(filter(None, cameras)) or "no named camera"
        raise InputError(f"it holds {names:.200}. Choose one camera by writing FILE:NAME")
    return _info(cameras[camera or next(iter(cameras))])


def _yaml(text: str) -> dict[str, Any]:
    if message := re.search(r"^header:.*?(?=^---|\Z)", text, re.MULTILINE | re.DOTALL):
        text = message[0]  # the first that was echoed, without the tool's own remarks
    text = re.sub(r"(?m)^%YAML.*", "", text)  # OpenCV's "%YAML:1.0" is not YAML
    try:
        documents = yaml.load_all(text.expandtabs(2), yaml.BaseLoader)  # which also passes over tags
        values = next(filter(None, documents), None)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"line {mark.line + 1} is not valid YAML" if mark else "it is not text in a known format"
        raise InputError(f"{where}; expected {_FORMATS}") from None
    if not isinstance(values, dict):
        raise InputError(f"it is not {_FORMATS}")
    return values


def _xml(text: str) -> dict[str, Any]:
    try:
        root = ElementTree.fromstring(text.strip())
    except (ElementTree.ParseError, ValueError):
        raise InputError("its XML is damaged or cut short") from None
    return {node.tag: {part.tag: part.text for part in node} or node.text for node in root}


def _ini(text: str) -> dict[str, dict[str, Any]]:
    cameras, values = {}, dict[str, Any]()
    _, *parts = re.split(r"\[([^\[\]\n]*)\]", re.sub(r"[#;].*", "", text))
    for section, body in zip(parts[::2], parts[1::2], strict=True):
        _, *entries = re.split(f"({_INI_KEYS})", body.lower())
        values = ({} if section == "image" else values) | dict(zip(entries[::2], entries[1::2], strict=True))
        if "camera matrix" in entries:
            cameras[section] = values
    return cameras


def _info(entries: Any) -> SimpleNamespace:
    if not isinstance(entries, dict):
        raise InputError(f"it is not {_FORMATS}")
    plain = {re.sub(r"[\s_]", "", key.lower()): value for key, value in entries.items()}
    values = {name: plain[key] for name, keys in _NAMES.items() for key in keys[::-1] if key in plain}

    def required(name: str, count: int = 0) -> np.ndarray:
        if name not in values:
            raise InputError(f"it has no {name!r}; expected {_FORMATS}")
        return _numbers(name, values[name], count)

    model = _word(plain, "distortionmodel")
    if "intrinsics" in plain and "camera_matrix" not in values:
        if (projection := _word(plain, "cameramodel") or "pinhole") != "pinhole":
            raise InputError(
                f"Kalibr's {projection!r:.40} model is not read; use pinhole-radtan or pinhole-equi"
            )
        fx, fy, cx, cy = _numbers("intrinsics", plain["intrinsics"], 4)
        k, model = np.array([fx, 0, cx, 0, fy, cy, 0, 0, 1]), _KALIBR_MODELS.get(model, model)
    else:
        k = required("camera_matrix", 9)
    d = required("distortion_coefficients")
    if _word(plain, "fisheyemodel") in ("1", "true"):
        model = "equidistant"
    if len(d) == 4 and d.any() and not model and not {"fisheyemodel", "projectionmatrix"} & plain.keys():
        raise InputError(
            "four distortion coefficients may be a fisheye's or a pinhole's. For a fisheye add "
            "`distortion_model: equidistant`; for a pinhole add a fifth coefficient, 0"
        )

    if "resolution" in values:
        size = required("resolution", 2)
    elif "image_width" in values or "image_height" in values:
        size = np.append(required("image_width", 1), required("image_height", 1))
    else:
        size = None
    if size is not None and size.min() < 1:
        raise InputError(f"its image size is {size[0]:g}x{size[1]:g}")
    roi = plain.get("roi", {})
    if not isinstance(roi, dict) or ("header" in plain and not roi.keys() >= set(_ROI)):
        raise InputError("the saved CameraInfo is cut short: it has no whole `roi`")
    return SimpleNamespace(
        width=0 if size is None else int(size[0]),
        height=0 if size is None else int(size[1]),
        k=k,
        p=required("projection_matrix", 12) if "projection_matrix" in values else np.zeros(12),
        d=d,
        distortion_model=model,
        binning_x=_count("binning_x", plain.get("binningx", "0")),
        binning_y=_count("binning_y", plain.get("binningy", "0")),
        roi=SimpleNamespace(**{name: _count(f"roi's {name}", roi.get(name, "0")) for name in _ROI}),
    )


def _word(values: dict[str, Any], name: str) -> str:
    value = values.get(name) or ""
    if not isinstance(value, str):
        raise InputError(f"{name} must be one word")
    return value.strip('" \n').lower()


def _count(name: str, value: Any) -> int:
    if (number := int(_numbers(name, value, 1)[0])) < 0:
        raise InputError(f"{name} is negative")
    return number


def _numbers(name: str, value: Any, count: int) -> np.ndarray:
    """The numbers in a matrix with `data`, a list, a list of rows, or a string."""
    value = value.get("data") if isinstance(value, dict) else value
    rows = value.split() if isinstance(value, str) else value or []
    numbers = []
    for row in rows:
        for word in row if isinstance(row, list) and len(row) <= 14 else [row]:
            try:
                numbers.append(float(word))
            except (TypeError, ValueError):
                shown = repr(word)[:40] if isinstance(word, str) else "a list"
                raise InputError(f"{name} holds {shown}, which is not a number") from None
    if count and len(numbers) != count:
        raise InputError(f"{name} has {len(numbers)} numbers, not {count}")
    if not (np.abs(numbers) < 1e12).all():
        raise InputError(f"{name} is not finite")
    return np.array(numbers)
