"""The cues that come from the robot and not from the image."""

import numpy as np

from ovmono3d_core.lift.fusion.cues import GroundCue
from ovmono3d_core.lift.fusion.depth import depth_cue
from ovmono3d_core.lift.fusion.solver import RobustCue
from ovmono3d_core.lift.lifter import LiftInput
from ovmono3d_core.lift.size_table import SizePrior

_ADDED_SCALE_STD = 0.35


def sensor_cues(
    seen: LiftInput, ray_frames: np.ndarray, rotations: np.ndarray, start: np.ndarray
) -> tuple[list[RobustCue], SizePrior]:
    """Also the priors to use with them. `rotations` is Rx3x3, or NxRx3x3 if each box has its own."""
    camera, priors = seen.camera.measured(), seen.priors
    cues: list[RobustCue] = []
    if seen.depth is not None:
        # A sensor that contradicts the usual size is more often right than wrong.
        widened = np.hypot(priors.scale_std, _ADDED_SCALE_STD)
        cue, measured = depth_cue(seen.depth, camera, seen.boxes, ray_frames, rotations, start, widened)
        priors = priors._replace(scale_std=np.where(measured, widened, priors.scale_std))
        cues.append(cue)
    if camera.ground is not None:
        cues.append(GroundCue(camera, ray_frames, rotations, priors.on_ground, seen.fixed_camera))
    return cues, priors
