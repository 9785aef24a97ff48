"""The settings that name a camera's TF frames."""

import numpy as np
from pydantic import Field, model_validator

from ovmono3d_core.errors import InputError
from ovmono3d_core.modes import MODES
from ovmono3d_core.settings import CameraSettings, DetectorSettings, Settings

NO_FRAME = "none"


class FrameSettings(Settings):
    """How the camera relates to the robot's TF frames."""

    target_frame: str = Field("", description="TF frame of the 3D output. Empty: the camera's.")
    fixed_frame: str = Field(
        "",
        description="With track: a TF frame that stands still, which gives the camera's poses. Empty: odom "
        "if TF has it, else target_frame or site_frame. none: no poses.",
    )
    ground_frame: str = Field(
        "",
        description="A TF frame whose z is up and whose origin is on the ground; one that is not below the "
        "camera gives only gravity. Empty: base_footprint, if TF has it and no angle is set. none: no frame.",
    )
    gravity_frame: str = Field(
        "", description="In place of ground_frame: a TF frame whose z is up, at an unknown height."
    )
    ground_offset: float = Field(
        0.0, ge=-1000, le=1000, description="Height of ground_frame's origin above the ground (metres)."
    )
    optical_frame: str = Field(
        "", description="The camera's optical frame (z forward, y down), if images name another."
    )
    site_frame: str = Field(
        "",
        description="For a fixed camera with no TF: a level frame on the road, which is broadcast. It is "
        "the default target_frame.",
    )
    site_pose: tuple[float, ...] = Field(
        (),
        description="The optical frame's x, y, z, qx, qy, qz, qw in site_frame. Empty: the site's origin is "
        "under the camera.",
    )
    track: bool = Field(
        False,
        description="Follow objects over time, for ids, velocities and range from motion.",
    )

    @model_validator(mode="after")
    def _check_site(self) -> "FrameSettings":
        if self.site_pose and (
            len(self.site_pose) != 7 or abs(np.linalg.norm(self.site_pose[3:]) - 1) > 0.01
        ):
            raise ValueError("site_pose must be x, y, z and a unit quaternion qx, qy, qz, qw")
        if self.site_pose and not self.site_frame:
            raise ValueError("site_pose needs site_frame, the name of the frame that it is in")
        if self.gravity_frame and self.ground_frame not in ("", NO_FRAME):
            raise ValueError("set ground_frame or gravity_frame, not both")
        if self.site_frame and self.site_frame == self.ground_frame and not self.site_pose:
            raise ValueError("ground_frame is a frame in TF and site_frame a new one; name them differently")
        return self

    @property
    def level_frame(self) -> str:
        """The frame that was named to give the camera's tilt, if any."""
        return self.gravity_frame or ("" if self.ground_frame == NO_FRAME else self.ground_frame)

    @property
    def needs_tf(self) -> bool:
        """Whether a frame was named that only TF can give."""
        named = {self.level_frame, self.target_frame, self.fixed_frame if self.track else ""}
        return bool(named - {"", NO_FRAME, self.site_frame})


def may_use_tf(camera: CameraSettings, frames: FrameSettings) -> bool:
    """Whether `locate` will look for any frame in TF."""
    seeks_ground = not frames.ground_frame and camera.camera_pitch_deg is camera.camera_roll_deg is None
    seeks_poses = frames.track and not frames.fixed_frame
    return frames.needs_tf or (not frames.site_frame and (seeks_ground or seeks_poses))


def require_pitch(detector: DetectorSettings, camera: CameraSettings, frames: FrameSettings) -> None:
    """Refuses roadside mode without a pitch.

    A height alone would mean a level camera, which one on a pole never is.
    """
    known = camera.camera_pitch_deg is not None or frames.level_frame or frames.site_pose
    if MODES[detector.mode].fixed_camera and not known:
        raise InputError(
            "roadside mode needs the camera's pitch: set camera_pitch_deg (positive looking down) and "
            "camera_height, or ground_frame. `ovmono3d calibrate` finds them from a clip or a bag"
        )
