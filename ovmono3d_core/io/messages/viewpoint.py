"""Where an image was taken from: its calibration, mount and frames. The node and bags share this."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from ovmono3d_core.detections import Detections
from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.ground import UPRIGHT, angles_from_up, level_axes
from ovmono3d_core.io.messages.camera_info import camera_from_info, is_named_rectified
from ovmono3d_core.io.messages.frame_settings import NO_FRAME, FrameSettings
from ovmono3d_core.settings import CameraSettings

# lookup(target, source) is the 4x4 target_from_source at the image's stamp, or raises InputError.
Lookup = Callable[[str, str], np.ndarray]

_LEVEL_FRAMES = ("base_link", "base_footprint", "odom", "map", "world")  # z is up by convention
_ROBOT_FRAMES = ("_link", "_footprint", "base")  # these move with the camera
_LOWEST_MOUNT = 0.01  # metres


@dataclass(frozen=True)
class Viewpoint:
    """An image's camera, and its 4x4 poses at the image's stamp."""

    camera: Camera
    optical_frame: str
    output_frame: str
    output_from_camera: np.ndarray | None  # None when the output stays in the optical frame
    fixed_frame: str = ""
    fixed_from_camera: np.ndarray | None = None  # None without tracking, or without a fixed frame
    level_frame: str = ""  # the TF frame that gave the camera's tilt

    def to_output(self, found: Detections) -> Detections:
        return found if self.output_from_camera is None else found.transformed(self.output_from_camera)

    @property
    def up(self) -> np.ndarray:
        """The best guess of the unit vector that points up, in the optical frame."""
        if self.camera.up is not None:
            return self.camera.up
        return UPRIGHT if self.fixed_from_camera is None else self.fixed_from_camera[2, :3]

    @property
    def output_from_fixed(self) -> np.ndarray | None:
        """Takes a stream's tracks to the output frame. None if they are there already."""
        if self.fixed_from_camera is None:
            return self.output_from_camera
        if self.fixed_frame == self.output_frame:
            return None
        camera_from_fixed = np.linalg.inv(self.fixed_from_camera)
        if self.output_from_camera is None:
            return camera_from_fixed
        return self.output_from_camera @ camera_from_fixed


def locate(
    image_topic: str,
    image_frame: str,
    width: int,
    height: int,
    info: Any,
    settings: CameraSettings,
    frames: FrameSettings,
    lookup: Lookup,
    try_lookup: Lookup | None = None,
) -> Viewpoint:
    """The viewpoint of one image.

    Args:
        image_topic: Its name says whether the image is rectified.
        image_frame: The frame_id of the image.
        width: Of the image, in pixels.
        height: Likewise.
        info: A CameraInfo, or what `read_calibration` gave.
        settings: What the user said of the camera.
        frames: The frames that the user named.
        lookup: For the named frames. If it fails, so does this.
        try_lookup: For odom and base_footprint, where no other frame is named. It must not wait, and
            a frame for which it fails is left out. None: do not look for them.
    """
    rectified = is_named_rectified(image_topic) if settings.rectified is None else settings.rectified
    camera = camera_from_info(info, width, height, rectified, settings.cropped)
    optical = frames.optical_frame or image_frame

    def from_camera(frame: str, lookup: Lookup = lookup) -> np.ndarray:
        if frames.site_pose:  # TF knows the camera only through the site
            to_site = np.eye(4) if frame == frames.site_frame else lookup(frame, frames.site_frame)
            return to_site @ site_from_camera(camera, frames)
        if frame == frames.site_frame:
            return site_from_camera(camera, frames)
        if not optical:
            raise InputError(f"the image has no frame_id to look up in {frame!r}; set optical_frame")
        transform = lookup(frame.lstrip("/"), optical.lstrip("/"))  # ROS 1 names may start with a slash
        if not frames.optical_frame and (frame == frames.level_frame or frame.endswith(_LEVEL_FRAMES)):
            _refuse_body_frame(optical, frame, transform[2, :3])
        return transform

    def usual(name: str) -> tuple[str, np.ndarray | None]:
        """The robot's frame of this name, and the camera's pose in it."""
        if try_lookup is not None and not frames.site_frame:
            for frame in usual_names(name, optical):
                with suppress(InputError):
                    return frame, from_camera(frame, try_lookup)
        return "", None

    has_angles = settings.camera_pitch_deg is not None or settings.camera_roll_deg is not None
    level, in_level = frames.level_frame, None
    if level and has_angles:
        raise InputError(
            f"{level!r} in TF gives the camera's tilt; unset it or camera_pitch_deg and _roll_deg"
        )
    if level:
        in_level = from_camera(level)
    elif not (has_angles or frames.ground_frame):
        level, in_level = usual("base_footprint")
    if in_level is not None:
        camera = _levelled(camera, level, in_level, settings, frames)
    elif frames.site_pose and settings.camera_pitch_deg is None:
        pitch, roll = angles_from_up(from_camera(frames.site_frame)[2, :3])
        camera = camera.mounted(settings.camera_height, pitch, roll)
    else:
        camera = camera.mounted(settings.camera_height, settings.camera_pitch_deg, settings.camera_roll_deg)

    output = frames.target_frame or frames.site_frame or optical
    in_output = None if output == optical else from_camera(output)

    fixed, in_fixed = "", None
    if frames.track and frames.fixed_frame not in ("", NO_FRAME):
        fixed, in_fixed = frames.fixed_frame, from_camera(frames.fixed_frame)
    elif frames.track and not frames.fixed_frame:
        fixed, in_fixed = usual("odom")
        if not fixed and in_output is not None and not output.endswith(_ROBOT_FRAMES):
            fixed, in_fixed = output, in_output
    return Viewpoint(camera, optical, output, in_output, fixed, in_fixed, level)


def usual_names(name: str, beside: str) -> list[str]:
    """What a frame such as odom may be called on the robot that has the frame `beside`, best first."""
    prefix = beside.lstrip("/").rpartition("/")[0]
    return [f"{prefix}/{name}", name] if prefix else [name]


def site_from_camera(camera: Camera, frames: FrameSettings) -> np.ndarray:
    if not frames.site_pose:
        return level_from_camera(camera)
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_quat(frames.site_pose[3:]).as_matrix(), frames.site_pose[:3]
    return pose


def level_from_camera(camera: Camera) -> np.ndarray:
    """The frame with x ahead and z up, on the ground under the camera if its height is known."""
    pose = np.eye(4)
    pose[:3, :3] = level_axes(UPRIGHT if camera.up is None else camera.up).T
    pose[2, 3] = 0 if camera.ground is None else camera.ground[3]
    return pose


def _levelled(
    camera: Camera, frame: str, pose: np.ndarray, settings: CameraSettings, frames: FrameSettings
) -> Camera:
    """The camera with the tilt of its pose in a level frame, and with its height if that is known."""
    height = settings.camera_height
    if height is None and not frames.gravity_frame:
        above = pose[2, 3] + frames.ground_offset
        if above <= 0 and frames.ground_offset and frame == frames.ground_frame:
            raise InputError(
                f"TF puts the camera {-above:.2f} m below the ground of {frame!r}; "
                "set ground_offset to that frame's height above the ground, or set camera_height"
            )
        height = above if above >= _LOWEST_MOUNT else None
    return camera.mounted(height, *angles_from_up(pose[2, :3]))


def _refuse_body_frame(frame: str, level_frame: str, up: np.ndarray) -> None:
    # A body frame's y points left, so it is level at any pitch; an optical frame's y points down.
    sideways_and_not_down = abs(up[1]) < 0.25 and up[2] > -0.25
    if up[2] > 0.95 or (sideways_and_not_down and "optical" not in frame):
        pitch, roll = angles_from_up(up)
        raise InputError(
            f"the image's frame {frame!r} looks like a body frame (x forward, z up): as an optical frame "
            f"it has pitch {pitch:.0f} and roll {roll:.0f} degrees in {level_frame!r}. Set optical_frame "
            f"to the camera's optical frame, or to {frame!r} if the camera really is mounted so"
        )


def describe_mount(camera: Camera) -> str:
    if camera.up is None:
        return "mount unknown, taken as roughly upright (set ground_frame or camera_height for better range)"
    pitch, roll = (round(angle, 1) + 0.0 for angle in angles_from_up(camera.up))  # + 0.0 drops a minus zero
    height = "unknown" if camera.ground is None else f"{camera.ground[3]:.2f} m"
    return f"height {height}, pitch {pitch} deg, roll {roll} deg"


def describe_poses(view: Viewpoint) -> str:
    if view.fixed_frame:
        return f"{view.optical_frame!r} with its poses in {view.fixed_frame!r}"
    return f"{view.optical_frame!r} with no poses (if it moves, set fixed_frame for better range)"
