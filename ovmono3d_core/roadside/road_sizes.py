"""On a known road a 2D box has a size in metres, which may rule out the name that the detector gave it."""

import numpy as np

from ovmono3d_core.compiled import floats
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.cuboid import upright_rotations
from ovmono3d_core.lift.fusion.outline import Outline, reaches
from ovmono3d_core.lift.size_table import SizePrior
from ovmono3d_core.roadside.road import hidden_shares

_YAWS = np.radians(np.arange(0, 180, 15))
_EDGE_STD = 0.1  # of a box's side
_SLOPE_STD = 0.012  # radians
_RULED_OUT, _FITTING = 9.2, 5.0  # chi-squared, of two degrees of freedom
_HIDDEN_SHARE = 0.1
_PENALTY = 0.5  # not 0: the road may rise, or the pole have moved
_STANDING = 0.9  # probability
_MAX_RIVALS = 50


def named_by_size(
    camera: Camera, boxes: np.ndarray, scores: np.ndarray, queries: np.ndarray, priors: SizePrior
) -> tuple[np.ndarray, np.ndarray]:
    """Scores and queries. `priors` has a row for each prompt.

    A "car" as narrow as a motorcycle takes the prompt that fits it best. One as large as a house loses score.
    """
    standing = np.flatnonzero(priors.on_ground >= _STANDING)
    if camera.ground is None or not len(boxes) or not len(standing):
        return scores, queries
    outline = Outline.of(camera, boxes)
    chi2, _, too_large = _size_errors(outline, camera.ground, priors.rows(queries))
    # What is partly hidden is rightly too small.
    hidden = hidden_shares(boxes, scores[None] > _PENALTY * scores[:, None]) > _HIDDEN_SHARE
    whole = ~(hidden | outline.edges.cut.any(axis=1))
    wrong = np.isin(queries, standing) & (chi2 > _RULED_OUT) & (whole | too_large)

    scores, queries, rivals = scores.copy(), queries.copy(), standing[:_MAX_RIVALS]
    rows = np.flatnonzero(wrong)
    scores[rows] *= _PENALTY
    if len(rows := rows[~too_large[rows]]):
        each = Outline.of(camera, boxes[rows].repeat(len(rivals), axis=0))
        judged = _size_errors(each, camera.ground, priors.rows(np.tile(rivals, len(rows))))
        chi2, costs, _ = (part.reshape(len(rows), -1) for part in judged)
        fits = (chi2 < _FITTING).any(axis=1)
        queries[rows[fits]] = rivals[np.where(chi2 < _FITTING, costs, np.inf).argmin(axis=1)[fits]]
        scores[rows[fits]] /= _PENALTY
    return scores, queries


def _size_errors(
    outline: Outline, ground: np.ndarray, priors: SizePrior
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """At its best heading, each box's chi-squared and -2 log likelihood, and whether it is the larger."""
    up, heights = ground[:3], np.exp(priors.log_size[:, 2])
    below = np.maximum(-outline.ray_frames[:, 2] @ up, 1e-4)
    distances = np.maximum(ground[3] - heights / 2, 1e-3) / below
    reach = reaches(outline.edges.normals, floats(upright_rotations(up, _YAWS)), floats(priors.log_size))
    seen = outline.edges.extents[:, None, :2] * distances[:, None, None]
    errors = np.log(seen / (reach[..., :2] + reach[..., 2:]))  # N x yaws x width and height

    # The error that the two sides share, and the one between them, are independent.
    apart = (priors.shape_std**2 + _EDGE_STD**2)[:, None]
    shared = (priors.scale_std**2 + (_SLOPE_STD / below) ** 2)[:, None] + apart / 2
    chi2 = errors.mean(axis=2) ** 2 / shared + np.diff(errors)[..., 0] ** 2 / (2 * apart)
    best = chi2.min(axis=1)
    return best, best + np.log(shared * apart)[:, 0], errors.mean(axis=2).min(axis=1) > 0
