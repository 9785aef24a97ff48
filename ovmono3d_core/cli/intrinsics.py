"""The camera of plain image files, from the command line."""

import argparse
import logging
from pathlib import Path

import numpy as np

from ovmono3d_core.cli import options
from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.io.messages.camera_info import camera_from_info, read_calibration
from ovmono3d_core.settings import CameraSettings

_GUESSED_FIELD_DEG, _WIDEST_FIELD_DEG = 65, 150
_SIZE_TOLERANCE = 0.05
log = logging.getLogger(__name__)


def _matrix(text: str) -> np.ndarray:
    try:
        fx, fy, cx, cy = map(float, text.replace(",", " ").split())
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected four numbers FX,FY,CX,CY, got {text!r}") from None
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])


def _field_of_view(text: str) -> float:
    if not 1 <= float(text) <= _WIDEST_FIELD_DEG:
        raise argparse.ArgumentTypeError(f"expected 1 to {_WIDEST_FIELD_DEG} degrees, got {text!r}")
    return float(text)


def centered_camera(width: int, height: int, field_deg: float) -> Camera:
    """An ideal lens with this field of view along the picture's long side."""
    focal = max(width, height) / 2 / np.tan(np.radians(field_deg / 2))
    return Camera(np.array([[focal, 0, width / 2], [0, focal, height / 2], [0, 0, 1]]), width, height)


class Intrinsics:
    @staticmethod
    def add_arguments(parser: argparse.ArgumentParser, may_guess: bool = True) -> None:
        parser.add_argument("--intrinsics", type=_matrix, metavar="FX,FY,CX,CY", help="in pixels")
        parser.add_argument(
            "--fov-deg",
            type=_field_of_view,
            metavar="DEGREES",
            help="the field of view along the picture's long side, for a lens that keeps lines straight",
        )
        parser.set_defaults(guess_intrinsics=False)
        if may_guess:
            parser.add_argument(
                "--guess-intrinsics",
                action="store_true",
                help=f"assume a {_GUESSED_FIELD_DEG} degree field of view; distances are then only rough",
            )
        options.add_settings(parser, CameraSettings, "camera")

    def __init__(self, arguments: argparse.Namespace, required: bool = True) -> None:
        self._settings = options.read_settings(arguments, CameraSettings)
        self._matrix, self.guessed = arguments.intrinsics, arguments.guess_intrinsics
        self._field = _GUESSED_FIELD_DEG if self.guessed else arguments.fov_deg
        ways = self._matrix is not None, arguments.fov_deg, self.guessed, self._settings.calibration_file
        self.given = any(ways)
        if sum(map(bool, ways)) > 1 or (required and not self.given):
            raise InputError(
                "metric boxes need the camera: give one of --intrinsics FX,FY,CX,CY, "
                "--calibration-file YAML"
                + (", --fov-deg and --guess-intrinsics" if required else " and --fov-deg")
            )
        if self._matrix is not None:
            Camera(self._matrix, 1, 1)  # refuse it now, and not once for each image
        if self._settings.calibration_file:
            self._calibration = read_calibration(self._settings.calibration_file)
        if self.guessed:
            log.warning("The intrinsics are a guess: distances are off by as much as the focal length is")
        self._first_size: np.ndarray | None = None

    def camera(self, source: Path, rgb: np.ndarray) -> Camera:
        try:
            camera = self._unmounted(rgb.shape[1], rgb.shape[0])
        except InputError as error:
            raise InputError(f"{source}: {error}") from None
        settings = self._settings
        return camera.mounted(settings.camera_height, settings.camera_pitch_deg, settings.camera_roll_deg)

    def _unmounted(self, width: int, height: int) -> Camera:
        if self._settings.calibration_file:
            return camera_from_info(self._calibration, width, height, bool(self._settings.rectified))
        if self._field:
            return centered_camera(width, height, self._field)
        size, center = np.array([width, height]), self._matrix[:2, 2]
        if not ((center >= 0) & (center <= size)).all():
            raise InputError(f"the image is {width}x{height}, so CX,CY of {center.tolist()} are not its own")
        self._first_size = size if self._first_size is None else self._first_size
        if np.abs(size / self._first_size - 1).max() > _SIZE_TOLERANCE:
            raise InputError(
                f"the image is {width}x{height}, unlike the first; --intrinsics fits only one size"
            )
        return Camera(self._matrix, width, height)
