"""What roadside mode asks of the camera, and promises of the boxes."""

from dataclasses import replace

import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.ground import angles_from_up
from ovmono3d_core.lift.size_table import SizePrior

_HIGHEST_PITCH_DEG = -5.0
_LARGEST_GAP = 1.0  # metres; what is farther from the plane is on a bridge or a transporter


def check_sees_the_road(camera: Camera) -> None:
    if camera.up is None or not camera.pitch_known:
        raise InputError(
            "roadside mode needs the camera's pitch: set camera_pitch_deg (positive looking down) and "
            "camera_height, or give it through TF or the Camera's `ground`. `ovmono3d calibrate` finds both."
        )
    pitch, _ = angles_from_up(camera.up)
    rim = camera.rays(np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * (camera.width, camera.height))
    if pitch < _HIGHEST_PITCH_DEG or (rim @ camera.up >= 0).all():
        raise InputError(
            f"a roadside camera with a pitch of {pitch:.1f} degrees looks up, away from the road: "
            "camera_pitch_deg is positive looking down"
        )


def on_the_road(found: Detections, camera: Camera, priors: SizePrior) -> Detections:
    """The solver leaves a box a little above or below the plane. Signals and signs stay where they hang."""
    if camera.ground is None:
        return found
    up, height = camera.ground[:3], camera.ground[3]
    gaps = (found.corners @ up).min(axis=1) + height
    gaps *= (priors.on_ground >= 0.5) & (np.abs(gaps) < _LARGEST_GAP)
    return replace(found, centers=found.centers - gaps[:, None] * up)
