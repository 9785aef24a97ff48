"""The camera of plain image files, from the command line."""

import argparse
import logging

import numpy as np

from ovmono3d_core.cli import options
from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.intrinsics import check_intrinsics
from ovmono3d_core.io.messages.camera_info import camera_from_info, read_calibration
from ovmono3d_core.io.video import Frame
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


def centered_camera(width: int, height: int, field_deg: float, pixel_aspect: float = 1.0) -> Camera:
    """An ideal lens with this field of view along the picture's long side."""
    focal = max(width * pixel_aspect, height) / 2 / np.tan(np.radians(field_deg / 2))
    return Camera(
        np.array([[focal / pixel_aspect, 0, width / 2], [0, focal, height / 2], [0, 0, 1]]), width, height
    )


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
        self.settings = options.read_settings(arguments, CameraSettings)
        self._matrix, self.guessed = arguments.intrinsics, arguments.guess_intrinsics
        self._field = _GUESSED_FIELD_DEG if self.guessed else arguments.fov_deg
        ways = self._matrix is not None, arguments.fov_deg, self.guessed, self.settings.calibration_file
        self.given = any(ways)
        if sum(map(bool, ways)) > 1 or (required and not self.given):
            raise InputError(
                "metric boxes need the camera: give one of --intrinsics FX,FY,CX,CY, "
                "--calibration-file FILE"
                + (", --fov-deg and --guess-intrinsics" if required else " and --fov-deg")
            )
        if self._matrix is not None:
            Camera(self._matrix, 1, 1)  # refuse it now, and not once for each image
        if self.settings.calibration_file:
            self._calibration = read_calibration(self.settings.calibration_file)
        if self.guessed:
            log.warning("The intrinsics are a guess: distances are off by as much as the focal length is")
        self._first_size: np.ndarray | None = None

    def camera(self, frame: Frame) -> Camera:
        """The mounted camera of the frame's pixels."""
        try:
            camera = self._unmounted(frame)
        except InputError as error:
            raise InputError(f"{frame.path}: {error}") from None
        settings = self.settings
        return camera.mounted(settings.camera_height, settings.camera_pitch_deg, settings.camera_roll_deg)

    def _unmounted(self, frame: Frame) -> Camera:
        shown = np.array(frame.rgb.shape[1::-1])
        stored = shown[::-1] if frame.orientation.swap else shown
        if self._field:
            aspect = frame.pixel_aspect ** (-1 if frame.orientation.swap else 1)
            return centered_camera(shown[0], shown[1], self._field, aspect)
        # A calibration is of the stored rows, unless its shape says that it was made on turned pictures.
        if self._misfit(shown) < self._misfit(stored):
            return self._calibrated(shown)
        return frame.orientation.turn_camera(self._calibrated(stored))

    def _misfit(self, size: np.ndarray) -> float:
        if self._matrix is not None:
            across, down = self._matrix[:2, 2]
        else:
            info = self._calibration
            across, down = (
                (info.roi.width or info.width, info.roi.height or info.height)
                if info.width
                else info.k[[2, 5]]
            )
        return float(abs(np.arctan2(down, across) - np.arctan2(size[1], size[0])))

    def _calibrated(self, size: np.ndarray) -> Camera:
        (width, height), settings = size.tolist(), self.settings
        if self._matrix is None:
            camera = camera_from_info(
                self._calibration, width, height, bool(settings.rectified), settings.cropped
            )
        else:
            check_intrinsics(camera := Camera(self._matrix, width, height, cropped=settings.cropped))
        if self._matrix is not None or not self._calibration.width:
            self._first_size = size if self._first_size is None else self._first_size
            if np.abs(size / self._first_size - 1).max() > _SIZE_TOLERANCE:
                raise InputError(
                    f"the image is {width}x{height}, unlike the first; these intrinsics fit only one size"
                )
        return camera
