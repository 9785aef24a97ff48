"""What roadside mode asks of the camera, and promises of the boxes."""

from dataclasses import replace

import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.boxes2d import box_areas, box_intersections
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
    """Stands boxes exactly on the road, where the solver leaves them slightly off.

    Signs and signals are not moved.
    """
    if camera.ground is None:
        return found
    up, height = camera.ground[:3], camera.ground[3]
    gaps = (found.corners @ up).min(axis=1) + height
    gaps *= (priors.on_ground >= 0.5) & (np.abs(gaps) < _LARGEST_GAP)
    return replace(found, centers=found.centers - gaps[:, None] * up)


def hidden_shares(boxes: np.ndarray, may_hide: np.ndarray | bool = True) -> np.ndarray:
    """The largest share of each of N 2D boxes that a nearer one covers. On a road, nearer is lower.

    Args:
        boxes: (N, 4) x1 y1 x2 y2.
        may_hide: (N, N) whether the column's box counts against the row's.
    """
    in_front = (boxes[None, :, 3] > boxes[:, None, 3]) & may_hide
    return (box_intersections(boxes, boxes) * in_front).max(axis=1) / box_areas(boxes).clip(min=1e-9)
