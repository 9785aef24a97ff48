"""What every lifter is given and gives back, and the choice of one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.engines.network import NetworkSpec
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.lift.prior import lift_with_priors
from ovmono3d_core.lift.size_table import SizePrior
from ovmono3d_core.networks.crop_design import MODEL, stored_model, weights_path
from ovmono3d_core.settings import DetectorSettings


class LiftInput(NamedTuple):
    """A frame and the N things found in it. N may be 0."""

    rgb: np.ndarray
    camera: Camera
    depth: np.ndarray | None
    labels: list[str]
    scores: np.ndarray
    boxes: np.ndarray
    priors: SizePrior
    mode: str
    foreign: bool = False  # the boxes and scores are someone else's, and are to stay as they are


# One detection for each box, in their order. Its score and its 2D box may be better than those given.
Lifter = Callable[[LiftInput], Detections]


def open_lifter(settings: DetectorSettings, backend: str) -> Lifter:
    """`backend` is the one that the 2D detector runs on. Only the chosen lifter is imported."""
    if settings.lifter == "geo":
        from ovmono3d_core.lift.geo import GeoLifter

        return GeoLifter(settings)
    return _prior if settings.lifter == "prior" else _network_lifter(settings)(settings, backend)


def recipes(settings: DetectorSettings) -> list[NetworkSpec]:
    """The networks that the lifter exports."""
    return [_network_lifter(settings).recipe(settings)] if settings.lifter == "lift" else []


def _network_lifter(settings: DetectorSettings) -> Any:
    path = weights_path(settings.weights)
    if path.suffix == ".safetensors" and stored_model(path).get("model") == MODEL:
        from ovmono3d_core.lift.learned import LearnedLifter

        return LearnedLifter
    from ovmono3d_core.lift.paper import PaperLifter

    return PaperLifter


def _prior(seen: LiftInput) -> Detections:
    cuboids = lift_with_priors(seen.camera, seen.boxes, seen.priors, seen.depth, seen.mode)
    return Detections(seen.labels, seen.scores, seen.boxes, *cuboids)
