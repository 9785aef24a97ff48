"""Where an image was taken from: its calibration, mount and frames. The node and bags share this."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydantic import Field, model_validator
from scipy.spatial.transform import Rotation

from ovmono3d_core.detections import Detections
from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.ground import UPRIGHT, angles_from_up, level_axes
from ovmono3d_core.io.messages.camera_info import camera_from_info, is_named_rectified
from ovmono3d_core.settings import CameraSettings, DetectorSettings, Settings

# lookup(target, source) is the 4x4 target_from_source at the image's stamp, or raises InputError.
Lookup = Callable[[str, str], np.ndarray]

_LEVEL_FRAMES = ("base_link", "base_footprint", "odom", "map", "world")  # z is up by convention


class FrameSettings(Settings):
    """How the camera relates to the robot's TF frames."""

    target_frame: str = Field(
        "", description="Frame of the 3D output, through TF at the image's stamp. Empty: the camera's."
    )
    ground_frame: str = Field(
        "", description="A TF frame whose z is up and whose origin is on the ground, such as base_footprint."
    )
    ground_offset: float = Field(
        0.0, ge=-1000, le=1000, description="Height of ground_frame's origin above the ground (metres)."
    )
    optical_frame: str = Field(
        "", description="The camera's optical frame (z forward, y down), if images name another."
    )
    site_frame: str = Field(
        "",
        description="For a fixed camera with no TF: the name of a level frame on the road, which is "
        "broadcast, and is that of the 3D output unless target_frame is set.",
    )
    site_pose: tuple[float, ...] = Field(
        (),
        description="The optical frame's x, y, z, qx, qy, qz, qw in site_frame, as `ovmono3d calibrate` "
        "writes them. Empty: the site's origin is under the camera, with x ahead and z up.",
    )
    track: bool = Field(
        False, description="Give boxes lasting ids, filter them and estimate velocities, in target_frame."
    )

    @model_validator(mode="after")
    def _check_site(self) -> "FrameSettings":
        if self.site_pose and (
            len(self.site_pose) != 7 or abs(np.linalg.norm(self.site_pose[3:]) - 1) > 0.01
        ):
            raise ValueError("site_pose must be x, y, z and a unit quaternion qx, qy, qz, qw")
        if self.site_pose and not self.site_frame:
            raise ValueError("site_pose needs site_frame, the name of the frame that it is in")
        if self.site_frame and self.site_frame == self.ground_frame and not self.site_pose:
            raise ValueError("ground_frame is a frame in TF and site_frame a new one; name them differently")
        return self

    @property
    def needs_tf(self) -> bool:
        return bool({self.ground_frame, self.target_frame} - {"", self.site_frame})


def require_pitch(detector: DetectorSettings, camera: CameraSettings, frames: FrameSettings) -> None:
    """A height alone would mean a level camera, which one on a pole never is."""
    known = camera.camera_pitch_deg is not None or frames.ground_frame or frames.site_pose
    if detector.mode == "roadside" and not known:
        raise InputError(
            "roadside mode needs the camera's pitch: set camera_pitch_deg (positive looking down) and "
            "camera_height, or ground_frame. `ovmono3d calibrate` finds them from a clip or a bag"
        )


@dataclass(frozen=True)
class Viewpoint:
    camera: Camera
    optical_frame: str
    output_frame: str
    output_from_camera: np.ndarray | None  # None when the output stays in the optical frame

    def to_output(self, found: Detections) -> Detections:
        return found if self.output_from_camera is None else found.transformed(self.output_from_camera)


def locate(
    image_topic: str,
    image_frame: str,
    width: int,
    height: int,
    info: Any,
    settings: CameraSettings,
    frames: FrameSettings,
    lookup: Lookup,
) -> Viewpoint:
    """`info` is a CameraInfo or what `read_calibration` gave. `lookup` is called only for frames in use."""
    rectified = is_named_rectified(image_topic) if settings.rectified is None else settings.rectified
    camera = camera_from_info(info, width, height, rectified)
    optical = frames.optical_frame or image_frame

    def from_camera(frame: str) -> np.ndarray:
        if frames.site_pose:  # TF knows the camera only through the site
            to_site = np.eye(4) if frame == frames.site_frame else lookup(frame, frames.site_frame)
            return to_site @ site_from_camera(camera, frames)
        if frame == frames.site_frame:
            return site_from_camera(camera, frames)
        if not optical:
            raise InputError(f"the image has no frame_id to look up in {frame!r}; set optical_frame")
        transform = lookup(frame.lstrip("/"), optical.lstrip("/"))  # ROS 1 names may start with a slash
        if not frames.optical_frame and (frame == frames.ground_frame or frame.endswith(_LEVEL_FRAMES)):
            _refuse_body_frame(optical, frame, transform[2, :3])
        return transform

    if frames.ground_frame:
        camera = _on_ground(camera, from_camera(frames.ground_frame), settings, frames)
    elif frames.site_pose and settings.camera_pitch_deg is None:
        pitch, roll = angles_from_up(from_camera(frames.site_frame)[2, :3])
        camera = camera.mounted(settings.camera_height, pitch, roll)
    else:
        camera = camera.mounted(settings.camera_height, settings.camera_pitch_deg, settings.camera_roll_deg)
    output = frames.target_frame or frames.site_frame
    if output in ("", optical):
        return Viewpoint(camera, optical, optical, None)
    return Viewpoint(camera, optical, output, from_camera(output))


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


def _on_ground(
    camera: Camera, ground_from_camera: np.ndarray, settings: CameraSettings, frames: FrameSettings
) -> Camera:
    if settings.camera_pitch_deg is not None or settings.camera_roll_deg is not None:
        raise InputError("ground_frame gives the camera's tilt; unset it or camera_pitch_deg and _roll_deg")
    height = settings.camera_height or ground_from_camera[2, 3] + frames.ground_offset
    if height <= 0:
        raise InputError(
            f"TF puts the camera {-height:.2f} m below the ground of {frames.ground_frame!r}; "
            "set ground_offset to that frame's height above the ground, or set camera_height"
        )
    return replace(camera, up=None, ground=np.append(ground_from_camera[2, :3], height))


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
