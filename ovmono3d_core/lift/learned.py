"""The default lifter: a network looks at a crop of each box, and the solver fuses its guesses."""

import logging

import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.engines.network import open_network
from ovmono3d_core.engines.spec import NetworkSpec
from ovmono3d_core.geometry.boxes2d import paired_iou
from ovmono3d_core.geometry.cuboid import corners, outlines
from ovmono3d_core.geometry.windows import Windows
from ovmono3d_core.lift.cropping import run_on_crops
from ovmono3d_core.lift.fusion.front import facing_front
from ovmono3d_core.lift.fusion.guesses import fuse, placed_together, widened
from ovmono3d_core.lift.fusion.noise import fitted_noise
from ovmono3d_core.lift.fusion.scene import SceneRanges
from ovmono3d_core.lift.head import weights_spec, window_inputs
from ovmono3d_core.lift.lifter import Cuboids, LiftInput
from ovmono3d_core.lift.scene import SceneRanger
from ovmono3d_core.networks.crop_design import Estimates, read_design, weights_path
from ovmono3d_core.settings import DetectorSettings

_LEAST_OVERLAP = 0.2  # an outline that shares less with its 2D box does not replace it
_RANKING_SHARE = 0.15  # of a score: enough to order the sure boxes, and too little to spoil calibration
_WELL_PLACED = 0.4  # the centre's standard deviation over the cuboid's diagonal
log = logging.getLogger(__name__)


class LearnedLifter:
    @staticmethod
    def recipe(settings: DetectorSettings) -> NetworkSpec:
        return weights_spec("lift", settings.weights)

    def __init__(self, settings: DetectorSettings, backend: str) -> None:
        self._design = read_design(weights_path(settings.weights))
        self._network = open_network(self.recipe(settings), settings, backend)
        self._scene = SceneRanger(settings, backend) if settings.scene_weights else None
        self.warnings = self._network.warnings + (self._scene.warnings if self._scene else [])
        log.info("Lifting with the weights %s. %s", settings.weights, self._design.terms)

    def estimate(self, seen: LiftInput) -> tuple[Windows, Estimates[np.ndarray]]:
        """Each box's window, and the network's guesses for it."""
        windows = Windows.around(seen.camera, seen.boxes)
        inputs = window_inputs(seen.camera, windows, self._design)
        return windows, Estimates(*run_on_crops(self._network, seen.rgb, seen.camera, windows, inputs))

    def scene_ranges(self, seen: LiftInput) -> SceneRanges | None:
        """None where a depth image has measured them, or the road under a fixed camera gives them."""
        return self._scene(seen) if self._scene and seen.depth is None and not seen.fixed_camera else None

    def __call__(self, seen: LiftInput) -> Detections:
        if not seen.labels:
            return Detections.empty()
        return detections_from(seen, *self.estimate(seen), self.scene_ranges(seen))


def detections_from(
    seen: LiftInput, windows: Windows, estimates: Estimates[np.ndarray], scene: SceneRanges | None = None
) -> Detections:
    noise = fitted_noise()
    cuboids = fuse(seen, windows, estimates, noise)
    scores = seen.scores * (1 - _RANKING_SHARE * (1 - _quality(seen, estimates, widened(cuboids, noise))))
    cuboids = widened(placed_together(cuboids, seen, scene, noise), noise)
    cuboids = facing_front(cuboids, seen, windows, estimates.fronts)
    boxes, _ = outlines(seen.camera, corners(*cuboids[:3]))
    agree = paired_iou(boxes, seen.boxes)[:, None] > _LEAST_OVERLAP
    return Detections(seen.labels, scores, np.where(agree, boxes, seen.boxes), *cuboids, seen.boxes)


def _quality(seen: LiftInput, estimates: Estimates[np.ndarray], cuboids: Cuboids) -> np.ndarray:
    """Near 1 for a box that frames one whole object, whose position is sure for its size."""
    whole = (1 + np.tanh(estimates.framing / 2)) / 2
    if (
        seen.camera.up is None and seen.depth is None
    ):  # no position is sure, so all would be marked down alike
        return whole
    variances = np.trace(cuboids.covariances, axis1=1, axis2=2) / (cuboids.sizes**2).sum(axis=1)
    return whole / (1 + variances / _WELL_PLACED**2)
