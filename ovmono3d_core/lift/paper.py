"""The paper's LIFT model as a lifter. Its boxes are the network's own: no solver, no size table."""

import logging
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.engines.network import open_network
from ovmono3d_core.engines.spec import Model, NetworkSpec, Stage
from ovmono3d_core.engines.weights import model_file
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.lift.lifter import LiftInput
from ovmono3d_core.networks.paper_input import Fit, shape_of
from ovmono3d_core.samples import demo_frame
from ovmono3d_core.settings import DetectorSettings

RELEASED_FILE = "ovmono3d_lift.pth"
_GRAPH_VERSION = 1
_NEAREST = 0.01  # metres; the head's depth is linear, so it can come out at or behind the camera
# The head's uncertainty is sqrt(2) times the sum of the loss's five errors. For an error in depth, that is
# about twice its standard deviation.
_DEVIATIONS_IN_UNCERTAINTY = 2.0
log = logging.getLogger(__name__)


def as_detections(
    camera: Camera, labels: list[str], scores: np.ndarray, boxes: np.ndarray, outputs: list[np.ndarray]
) -> Detections:
    """`outputs` are the fields of `Cubes`, then the log uncertainties."""
    rays, depths, sizes, rotations, log_uncertainties = (output.astype(float) for output in outputs)
    if camera.distortion is not None:  # the head took its pixels for a pinhole camera's
        rays = camera.rays(rays[:, :2] * camera.K.diagonal()[:2] + camera.K[:2, 2])
    centers = rays / rays[:, 2:] * np.maximum(depths, _NEAREST)[:, None]
    fused = np.sqrt(scores * np.exp(-log_uncertainties))
    found = Detections.without_covariance(labels, fused, boxes, centers, sizes, rotations)
    deviations = np.exp(log_uncertainties)[:, None, None] / _DEVIATIONS_IN_UNCERTAINTY * np.eye(3)
    in_front = (depths > _NEAREST)[:, None, None]
    return replace(found, covariances=np.where(in_front, deviations**2, found.covariances))


def make(path: str) -> Model:
    """The network, and a real picture with boxes of all three pyramid levels."""
    from ovmono3d_core.networks.paper_weights import load

    shape, (rgb, camera) = shape_of(Path(path)), demo_frame()
    fit = Fit.of(camera.width, camera.height, shape.short_side, shape.size)
    reach = np.geomspace(0.03, 0.5, 16)[:, None]
    middles = np.random.default_rng(0).uniform(reach, 1 - reach, (len(reach), 2))
    boxes = fit.boxes(np.hstack([middles - reach, middles + reach]) * ((camera.width, camera.height) * 2))
    inputs = {"pixels": fit.pixels(rgb), "boxes": boxes, "intrinsics": fit.intrinsics(camera.K, len(boxes))}
    stage = Stage("lift", tuple(inputs), ("rays", "depths", "sizes", "rotations", "log_uncertainties"))
    return Model({stage: load(Path(path), shape)}, inputs, shared=("pixels",))


class PaperLifter:
    @staticmethod
    def recipe(settings: DetectorSettings) -> NetworkSpec:
        path = model_file(settings.weights, RELEASED_FILE, "weights").absolute()
        identity = _GRAPH_VERSION, path.stat().st_size, zlib.crc32(path.read_bytes())
        return NetworkSpec("paper-lift", f"{__name__}:make", (str(path),), identity)

    def __init__(self, settings: DetectorSettings, backend: str) -> None:
        path = model_file(settings.weights, RELEASED_FILE, "weights")
        self._shape = shape_of(path)
        self._network = open_network(self.recipe(settings), settings, backend)
        self.warnings = self._network.warnings
        if path.suffix != ".safetensors":
            log.info("The paper's weights were trained on Omni3D, whose terms are non-commercial")

    def __call__(self, seen: LiftInput) -> Detections:
        if not seen.labels:
            return Detections.empty()
        camera, shape = seen.camera, self._shape
        fit = Fit.of(camera.width, camera.height, shape.short_side, shape.size)
        inputs = fit.pixels(seen.rgb), fit.boxes(seen.boxes), fit.intrinsics(camera.K, len(seen.labels))
        return as_detections(camera, seen.labels, seen.scores, seen.boxes, self._network(*inputs))
