"""What every lifter is given and gives back."""

from typing import NamedTuple, Protocol

import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.lift.size_table import SizePrior


class LiftInput(NamedTuple):
    """A frame and the N objects found in it. N may be 0."""

    rgb: np.ndarray
    camera: Camera
    depth: np.ndarray | None  # metres, at any resolution
    labels: list[str]
    scores: np.ndarray
    boxes: np.ndarray  # Nx4, around what is visible
    priors: SizePrior
    fixed_camera: bool = False  # on a pole over a road


class Cuboids(NamedTuple):
    """The 3D fields of `Detections`."""

    centers: np.ndarray
    sizes: np.ndarray
    rotations: np.ndarray
    covariances: np.ndarray
    rotation_covariances: np.ndarray


class Lifter(Protocol):
    """Turns 2D boxes into cuboids."""

    warnings: list[str]  # such as an engine that fell back to a slower precision

    def __call__(self, seen: LiftInput) -> Detections:
        """One detection for each box, in their order. Its score and `boxes2d` may be revised."""
