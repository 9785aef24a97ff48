"""The default lifter: the fast model, the solver, and a second look at each box and score."""

import hashlib
import logging

import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.engines.network import NetworkSpec, open_network
from ovmono3d_core.geometry.boxes2d import box_iou
from ovmono3d_core.geometry.cuboid import corners, outlines
from ovmono3d_core.geometry.windows import Windows
from ovmono3d_core.lift.head import network_inputs
from ovmono3d_core.lift.learned_fusion import fuse
from ovmono3d_core.lift.lifter import LiftInput
from ovmono3d_core.lift.prior import Cuboids
from ovmono3d_core.networks.crop_design import Estimates, read_design, weights_path
from ovmono3d_core.settings import DetectorSettings

_GRAPH_FORMAT = 1
_DEFAULT_THRESHOLD = DetectorSettings().score_threshold
_FRAMING_FLOOR, _WELL_FRAMED = 0.15, 0.9
_WELL_PLACED, _PLACING_POWER = 0.2, 2.0  # a spread of this share of the cuboid's diagonal costs nothing
_VAGUE_SPREAD = 0.1  # of the range
_DUPLICATE_IOU, _DUPLICATE_PENALTY = 0.65, 0.25
_LEAST_OVERLAP = 0.2
log = logging.getLogger(__name__)


class LearnedLifter:
    @staticmethod
    def recipe(settings: DetectorSettings) -> NetworkSpec:
        path = weights_path(settings.weights).absolute()
        identity = _GRAPH_FORMAT, hashlib.sha256(path.read_bytes()).hexdigest()
        return NetworkSpec("lift", "ovmono3d_core.lift.exporting:make", (str(path),), identity, int8=True)

    def __init__(self, settings: DetectorSettings, backend: str) -> None:
        self._design = read_design(weights_path(settings.weights))
        self._network = open_network(self.recipe(settings), settings, backend)
        self.warnings = self._network.warnings
        log.info("Lifting with the weights %s. %s", settings.weights, self._design.terms)

    def estimate(self, seen: LiftInput) -> tuple[Windows, Estimates[np.ndarray]]:
        windows = Windows.around(seen.camera, seen.boxes)
        inputs = network_inputs(seen.rgb, seen.camera, windows, self._design)
        return windows, Estimates(*self._network(*inputs.values()))

    def __call__(self, seen: LiftInput) -> Detections:
        return detections_from(seen, *self.estimate(seen)) if seen.labels else Detections.empty()


def detections_from(seen: LiftInput, windows: Windows, estimates: Estimates[np.ndarray]) -> Detections:
    cuboids = fuse(seen, windows, estimates)
    if seen.foreign:
        return Detections(seen.labels, seen.scores, seen.boxes, *cuboids)
    boxes, _ = outlines(seen.camera, corners(*cuboids[:3]))
    agree = box_iou(boxes[:, None], seen.boxes[:, None])[:, 0] > _LEAST_OVERLAP
    boxes = np.where(agree, boxes, seen.boxes)
    scores = _rescored(seen.scores, estimates, cuboids)
    # A part and the whole often grow into the same cuboid.
    labels = np.array(seen.labels)
    repeats = (
        (box_iou(boxes, boxes) > _DUPLICATE_IOU) & (labels[:, None] == labels) & (scores[:, None] < scores)
    )
    scores = np.where(repeats.any(axis=1), _DUPLICATE_PENALTY, 1) * scores
    # Marking down has crowded the scores just over the threshold. This spreads them again, in the same order.
    excess = np.maximum(scores - _DEFAULT_THRESHOLD, 0)
    scores = scores - excess + np.sqrt(excess * (1 - _DEFAULT_THRESHOLD))
    return Detections(seen.labels, scores, boxes, *cuboids, tight_boxes2d=seen.boxes)


def _rescored(scores: np.ndarray, estimates: Estimates[np.ndarray], cuboids: Cuboids) -> np.ndarray:
    """Well framed, well placed cuboids come first. None falls under the default threshold for that.

    A far car is rightly unsure and a wheel is a badly framed car, but both may be what was asked for.
    """
    framing = np.interp((1 + np.tanh(estimates.framing / 2)) / 2, (0, _WELL_FRAMED), (_FRAMING_FLOOR, 1))
    # A vague usual size is the same for all of a prompt's boxes, so it is no reason to mark one down.
    spreads = np.sqrt(np.trace(cuboids.covariances, axis1=1, axis2=2))
    spreads = np.minimum(spreads, _VAGUE_SPREAD * np.linalg.norm(cuboids.centers, axis=1))
    placing = np.minimum(_WELL_PLACED * np.linalg.norm(cuboids.sizes, axis=1) / spreads, 1) ** _PLACING_POWER
    return scores - np.maximum(scores - _DEFAULT_THRESHOLD, 0) * (1 - framing * placing)
