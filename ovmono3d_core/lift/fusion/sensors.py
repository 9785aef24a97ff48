"""The cues that come from the robot and not from the picture."""

import numpy as np

from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.lift.fusion.cues import GroundCue
from ovmono3d_core.lift.fusion.depth import DepthCue
from ovmono3d_core.lift.fusion.solver import RobustCue
from ovmono3d_core.lift.size_table import SizePrior

_SIZE_DOUBT = 0.35


def sensor_cues(
    camera: Camera,
    boxes: np.ndarray,
    priors: SizePrior,
    depth: np.ndarray | None,
    fixed_camera: bool,
    ray_frames: np.ndarray,
    rotations: np.ndarray,
    start: np.ndarray,
) -> tuple[list[RobustCue], SizePrior]:
    """Also the priors to use with them. `rotations` is Rx3x3, or NxRx3x3 if each box has its own."""
    cues: list[RobustCue] = []
    if depth is not None:
        # A sensor that contradicts the usual size is more often right than wrong.
        doubted = np.hypot(priors.scale_spread, _SIZE_DOUBT)
        depth_cue = DepthCue(depth, camera, boxes, ray_frames, rotations, start, doubted)
        priors = priors._replace(scale_spread=np.where(depth_cue.measured, doubted, priors.scale_spread))
        cues.append(depth_cue)
    if camera.ground is not None:
        cues.append(GroundCue(camera.ground, ray_frames, rotations, priors.on_ground, fixed_camera))
    return cues, priors
