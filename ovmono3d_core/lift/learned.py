"""The default lifter: a network looks at a crop of each box, and the solver fuses its guesses."""

import logging

import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.engines.network import open_network
from ovmono3d_core.engines.spec import NetworkSpec
from ovmono3d_core.geometry.crops import Pyramid
from ovmono3d_core.geometry.windows import Windows
from ovmono3d_core.lift.cropping import run_on_crops
from ovmono3d_core.lift.fusion.pipeline import detections_from
from ovmono3d_core.lift.fusion.scene import SceneRanges
from ovmono3d_core.lift.head import weights_spec, window_inputs
from ovmono3d_core.lift.lifter import LiftInput, blank_input
from ovmono3d_core.lift.scene import SceneRanger
from ovmono3d_core.networks.crop_design import Estimates, read_design, weights_path
from ovmono3d_core.settings import DetectorSettings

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
        self(blank_input())

    def estimate(self, seen: LiftInput) -> tuple[Windows, Estimates[np.ndarray], SceneRanges | None]:
        """Each box's window, the network's guesses for it, and the scene model's ranges.

        There are no ranges where a depth image, or the road under a fixed camera, gives them.
        """
        windows, picture = Windows.around(seen.camera, seen.boxes), Pyramid(seen.rgb)
        inputs = window_inputs(seen.camera, windows, self._design)
        estimates = Estimates(*run_on_crops(self._network, picture, seen.camera, windows, inputs))
        scene = self._scene if seen.depth is None and not seen.fixed_camera else None
        return windows, estimates, scene(seen, picture) if scene else None

    def __call__(self, seen: LiftInput) -> Detections:
        return detections_from(seen, *self.estimate(seen)) if seen.labels else Detections.empty()
