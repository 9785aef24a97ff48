"""A depth image as a cue: how far away the cuboid must be for the measured surface to lie just inside it."""

import numpy as np

from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.lift.fusion.cues import DistanceCue, log_odds_of
from ovmono3d_core.lift.fusion.solver import LOG_DISTANCE, LOG_SPANS, directions

_ACROSS = np.linspace(0.1, 0.9, 9)  # the margin of a box is mostly background
_GRID = np.reshape(np.meshgrid(_ACROSS, _ACROSS), (2, -1))
_FEWEST_SAMPLES = 8
# In thicknesses of the cuboid along the rays. They were chosen on rendered rooms and tables.
_SURFACE_INSIDE, _SURFACE_STD, _LAYER = 0.25, 0.25, 0.4
_SENSOR_STD = 0.02  # of the distance
_APPLIES = 0.97
_OUTLIER_LOG_RANGE = 3.0
_MISSING = 1e3  # a log distance that is near no other


def depth_cue(
    depth: np.ndarray,
    camera: Camera,
    boxes: np.ndarray,
    ray_frames: np.ndarray,
    rotations: np.ndarray,
    start: np.ndarray,
    scale_stds: np.ndarray,
) -> tuple[DistanceCue, np.ndarray]:
    """Also which boxes have enough depth for it. `start` is a rough state for each box and rotation."""
    rays, log_ranges = _samples(depth, camera, boxes)
    entries, thicknesses = _crossings(rays, ray_frames, rotations, start)
    valid = np.isfinite(log_ranges) & (thicknesses > 0)
    thickness = (thicknesses * valid).sum(axis=1) / np.maximum(valid.sum(axis=1), 1)
    # Each sample's distance, if it lay on the cuboid's near face. A slanted surface gives just one.
    implied = np.where(valid, log_ranges - entries, _MISSING) - _SURFACE_INSIDE * thickness[:, None]
    expected, bands = start[..., LOG_DISTANCE].mean(axis=1), _LAYER * thickness + _SENSOR_STD
    layer = _likeliest_layer(implied, valid, expected, scale_stds, bands)
    counts = layer.sum(axis=1)
    measured, stds = counts >= _FEWEST_SAMPLES, np.hypot(_SENSOR_STD, _SURFACE_STD * thickness)
    log_distances = np.where(measured, (implied * layer).sum(axis=1) / np.maximum(counts, 1), expected)
    means, rows = np.zeros((2, *start.shape))
    means[..., LOG_DISTANCE], rows[..., LOG_DISTANCE] = log_distances[:, None], 1 / stds[:, None]
    log_odds = log_odds_of(_APPLIES * measured, stds, _OUTLIER_LOG_RANGE)
    return DistanceCue(means, rows, log_odds[:, None]), measured


def _samples(depth: np.ndarray, camera: Camera, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A grid of rays through each box, and the log of the range along each, which in a hole is not finite."""
    pixels = boxes[:, :2, None] + _GRID * (boxes[:, 2:] - boxes[:, :2])[..., None]
    limits, rays = np.array(depth.shape[::-1])[:, None], camera.rays(pixels.swapaxes(1, 2))
    cells = (pixels * limits / [[camera.width], [camera.height]]).astype(int).clip(0, limits - 1)
    with np.errstate(all="ignore"):
        return rays, np.log(depth[cells[:, 1], cells[:, 0]] / rays[..., 2])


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
    # Side by side on one line, all the boxes' samples are counted by two searches.
    placed = samples + 4 * _MISSING * np.arange(len(samples))[:, None]
    line, bands = np.sort(placed[valid]), bands[:, None]
    counts = line.searchsorted(placed + bands) - line.searchsorted(placed - bands)
    plausibility = (1 + ((samples - expected[:, None]) / stds[:, None]) ** 2 / 4) ** -2.5  # Student's t
    middles = samples[np.arange(len(samples)), (counts * plausibility).argmax(axis=1)]
    return (np.abs(samples - middles[:, None]) < bands) & valid
