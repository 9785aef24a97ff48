"""A depth image as a cue: how far away the cuboid must be for the measured surface to lie just inside it."""

import numpy as np

from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.lift.fusion.cues import log_odds_of
from ovmono3d_core.lift.fusion.solver import LOG_DISTANCE, LOG_SPANS, Residuals, RobustCue, directions

_ACROSS = np.linspace(0.1, 0.9, 9)  # the margin of a box is mostly background
_GRID = np.stack(np.meshgrid(_ACROSS, _ACROSS), axis=-1).reshape(-1, 2)
_FEWEST_SAMPLES = 8
# In thicknesses of the cuboid along the rays. They were chosen on rendered rooms and tables.
_SURFACE_INSIDE, _SURFACE_STD, _LAYER = 0.25, 0.25, 0.4
_SENSOR_STD = 0.02  # of the distance
_APPLIES = 0.97
_OUTLIER_LOG_RANGE = 3.0
_MISSING = 1e3  # a log distance that is near no other


class DepthCue(RobustCue):
    def __init__(
        self,
        depth: np.ndarray,
        camera: Camera,
        boxes: np.ndarray,
        ray_frames: np.ndarray,
        rotations: np.ndarray,
        start: np.ndarray,
        scale_stds: np.ndarray,
    ) -> None:
        """`start` is a rough state for each box and rotation."""
        rays, log_ranges = _samples(depth, camera, boxes)
        entries, thicknesses = _crossings(rays, ray_frames, rotations, start)
        valid = np.isfinite(log_ranges) & (thicknesses > 0)
        thickness = (thicknesses * valid).sum(axis=1) / np.maximum(valid.sum(axis=1), 1)
        # Each sample's distance, if it lay on the cuboid's near face. A slanted surface gives just one.
        implied = np.where(valid, log_ranges - entries, _MISSING) - _SURFACE_INSIDE * thickness[:, None]
        expected, bands = start[..., LOG_DISTANCE].mean(axis=1), _LAYER * thickness + _SENSOR_STD
        layer = _likeliest_layer(implied, valid, expected, scale_stds, bands)
        counts = layer.sum(axis=1)
        self.measured = counts >= _FEWEST_SAMPLES
        means = (implied * layer).sum(axis=1) / np.maximum(counts, 1)
        self._log_distances = np.where(self.measured, means, expected)[:, None]
        self._stds = np.hypot(_SENSOR_STD, _SURFACE_STD * thickness)[:, None]

    def residuals(self, states: np.ndarray) -> Residuals:
        errors = (states[..., LOG_DISTANCE] - self._log_distances) / self._stds
        jacobians = np.zeros(states.shape)
        jacobians[..., LOG_DISTANCE] = 1 / self._stds
        return Residuals(errors[..., None], jacobians[:, :, None])

    def log_odds(self, states: np.ndarray) -> np.ndarray:
        return log_odds_of(_APPLIES * self.measured[:, None], self._stds, _OUTLIER_LOG_RANGE)


def _samples(depth: np.ndarray, camera: Camera, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A grid of rays through each box, and the log of the range along each, which in a hole is not finite."""
    pixels = boxes[:, None, :2] + _GRID * (boxes[:, None, 2:] - boxes[:, None, :2])
    limits, rays = np.array(depth.shape[::-1]), camera.rays(pixels)
    columns, rows = (pixels * limits / (camera.width, camera.height)).astype(int).clip(0, limits - 1).T
    with np.errstate(all="ignore"):
        return rays, np.log(depth[rows, columns].T / rays[..., 2])


def _crossings(
    rays: np.ndarray, ray_frames: np.ndarray, rotations: np.ndarray, states: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """In log range, over the rotations: where each ray enters a cuboid at distance 1, and its way through."""
    axes = rotations.swapaxes(-1, -2)
    slopes = axes @ rays.swapaxes(1, 2)[:, None] + 1e-12  # N x R x 3 x rays
    middles = axes @ directions(states, ray_frames)[..., None] / slopes
    reaches = np.exp(states[..., LOG_SPANS, None]) / 2 / np.abs(slopes)
    enters = np.log((middles - reaches).max(axis=2).clip(min=0.1))
    ways = (np.log((middles + reaches).min(axis=2).clip(min=0.1)) - enters).clip(min=0)
    hits = np.maximum(np.count_nonzero(ways, axis=1), 1)
    return (enters * (ways > 0)).sum(axis=1) / hits, ways.sum(axis=1) / hits


def _likeliest_layer(
    samples: np.ndarray, valid: np.ndarray, expected: np.ndarray, stds: np.ndarray, bands: np.ndarray
) -> np.ndarray:
    """The one that is both large and near what is expected, which passes over an occluder and the wall."""
    layers = (np.abs(samples[:, :, None] - samples[:, None]) < bands[:, None, None]) & valid[:, None]
    plausibility = (1 + ((samples - expected[:, None]) / stds[:, None]) ** 2 / 4) ** -2.5  # Student's t
    return layers[np.arange(len(samples)), (layers.sum(axis=2) * plausibility).argmax(axis=1)]
