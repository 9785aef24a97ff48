"""The `geo` lifter, OVMono3D-GEO: a cuboid around the depth under each box's SAM mask. Nothing is trained."""

from functools import cached_property

import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.engines.torch.device import one_at_a_time, torch_device
from ovmono3d_core.engines.weights import model_config, model_folder, model_type
from ovmono3d_core.errors import EngineError
from ovmono3d_core.geometry.ground import UPRIGHT, quarter_turns
from ovmono3d_core.lift.geo_fit import fit_cuboid, unproject
from ovmono3d_core.lift.lifter import LiftInput, blank_input
from ovmono3d_core.lift.prior import lift_with_priors
from ovmono3d_core.networks import metric_depth
from ovmono3d_core.networks.sam import Segmenter
from ovmono3d_core.settings import DetectorSettings

_SENSOR_STD, _MODEL_STD = 0.02, 0.3  # of the range
_MASK_STD = 0.1  # of the longest side


class GeoLifter:
    def __init__(self, settings: DetectorSettings) -> None:
        self.warnings: list[str] = []
        self._depth_name = settings.depth_model
        if self._depth_name != DetectorSettings().depth_model:  # the default may never be needed
            _check_metric(self._depth_name)
        self._device = torch_device(settings)
        self._segmenter = Segmenter(model_folder(settings.segmenter, ["sam"], "segmenter"), self._device)
        lift_with_priors(blank_input())

    @cached_property
    def _depth_model(self) -> metric_depth.MetricDepth:
        folder = model_folder(self._depth_name, metric_depth.KINDS, "depth_model")
        return metric_depth.MetricDepth(folder, self._device)

    def _estimate_depth(self, seen: LiftInput) -> np.ndarray:
        turns = quarter_turns(seen.camera.up)  # depth models have seen only upright pictures
        upright = np.ascontiguousarray(np.rot90(seen.rgb, turns))
        return np.rot90(self._depth_model(upright, seen.camera.K.diagonal()[turns % 2]), -turns)

    @one_at_a_time()
    def __call__(self, seen: LiftInput) -> Detections:
        if not seen.labels:
            return Detections.empty()
        camera, depth, std = seen.camera, seen.depth, _SENSOR_STD
        if depth is None:
            depth, std = self._estimate_depth(seen), _MODEL_STD
        up = UPRIGHT if camera.up is None else camera.up

        # A box with no mask or no depth (glass, or past the sensor's range) keeps this answer. So does
        # the variance of its rotation: the principal axis of a partial view says as little as an outline.
        cuboids = lift_with_priors(seen)
        for row, mask in enumerate(self._segmenter.masks(seen.rgb, seen.boxes)):
            if cloud := unproject(camera, depth, seen.boxes[row], *mask):
                center, size, rotation = fit_cuboid(cloud, up)
                cuboids.centers[row], cuboids.sizes[row], cuboids.rotations[row] = center, size, rotation
                usual = np.exp(seen.priors.log_size[row])
                cuboids.covariances[row] = _center_covariance(center, size, usual, up, std)
        return Detections(seen.labels, seen.scores, seen.boxes, *cuboids)


def _center_covariance(
    center: np.ndarray, size: np.ndarray, usual: np.ndarray, up: np.ndarray, range_std: float
) -> np.ndarray:
    """Where the size seen is not the usual one, a part is hidden or the mask has taken in something else,
    and the centre is off by up to half the difference."""
    level = np.abs(np.sort(size[:2]) - np.sort(usual[:2])).max() / 2
    vertical = (size[2] - usual[2]) / 2
    about_up = np.outer(up, up)
    return (
        ((_MASK_STD * size.max()) ** 2) * np.eye(3)
        + level**2 * (np.eye(3) - about_up)
        + vertical**2 * about_up
        + range_std**2 * np.outer(center, center)
    )


def _check_metric(model: str) -> None:
    config = model_config(model, "depth_model")
    kind = config.get("model_type")
    if kind == "dpt" or (kind == "depth_anything" and config.get("depth_estimation_type") != "metric"):
        raise EngineError(f"{model} gives relative depth; `depth_model` must give metres")
    model_type(model, metric_depth.KINDS, "depth_model")
