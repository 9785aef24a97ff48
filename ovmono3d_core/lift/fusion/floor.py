"""Where gravity is known and the camera's height is not, things on one floor correct one another's scale."""

import numpy as np

from ovmono3d_core.lift.prior import Cuboids

_LOG_HEIGHTS = np.linspace(np.log(0.05), np.log(40), 200)
# Half of all cameras indoors are held by someone, or sit on a mast of that height. The rest are anywhere.
_HELD_HEIGHT, _HELD_SPREAD, _HELD_SHARE = 1.35, 0.1, 0.5
_ANY_HEIGHT, _ANY_SPREAD = 1.3, 1.1
_BASE_SPREAD = 0.12  # of the cuboid's height
_TILT_SPREAD = 0.015  # radians
_STANDING_CEILING = 0.9
_WITNESS_SCORE = 0.2  # a weaker box may be nothing, and says less about the floor
_ASTRAY = 0.25  # the density, in log height, of a thing that is not on the floor


def on_one_floor(cuboids: Cuboids, up: np.ndarray, on_ground: np.ndarray, scores: np.ndarray) -> Cuboids:
    """Each cuboid is scaled about the camera, which leaves its picture as it is."""
    centers, sizes, rotations, covariances, _ = cuboids
    ranges = np.linalg.norm(centers, axis=1)
    rays = centers / ranges[:, None]
    variances = np.einsum("ni,nij,nj->n", rays, covariances, rays) / ranges**2
    heights = (np.abs(up @ rotations) * sizes).sum(axis=1)
    drops = heights / 2 - centers @ up
    noises = np.hypot(_BASE_SPREAD * heights, _TILT_SPREAD * ranges)
    standing = np.minimum(on_ground, _STANDING_CEILING) * (drops > 2 * noises)
    drops = np.maximum(drops, noises)
    noises = (noises / drops) ** 2

    gaps = _LOG_HEIGHTS - np.log(drops)[:, None]
    fits = _normal(gaps, (variances + noises)[:, None])
    trust = (standing * np.minimum(scores / _WITNESS_SCORE, 1) ** 2)[:, None]
    testimony = np.log(trust * fits + (1 - trust) * _ASTRAY)
    usual = _HELD_SHARE * _normal(_LOG_HEIGHTS - np.log(_HELD_HEIGHT), _HELD_SPREAD**2)
    usual += (1 - _HELD_SHARE) * _normal(_LOG_HEIGHTS - np.log(_ANY_HEIGHT), _ANY_SPREAD**2)
    others = np.log(usual) + testimony.sum(axis=0) - testimony
    floors = np.exp(others - others.max(axis=1, keepdims=True))
    weights = standing[:, None] * fits * floors / floors.sum(axis=1, keepdims=True)
    weights /= (weights.sum(axis=1) + (1 - standing) * _ASTRAY)[:, None]

    gains = variances / (variances + noises)
    shifts = gains * (weights * gaps).sum(axis=1)
    left = (
        variances * (1 - gains * weights.sum(axis=1)) + gains**2 * (weights * gaps**2).sum(axis=1) - shifts**2
    )
    scales = np.exp(shifts)[:, None]
    # Only the spread along the ray changes.
    squeeze = np.eye(3) + (np.sqrt(left / variances) - 1)[:, None, None] * rays[:, :, None] * rays[:, None]
    squeeze *= scales[..., None]
    return cuboids._replace(
        centers=scales * centers, sizes=scales * sizes, covariances=squeeze @ covariances @ squeeze
    )


def _normal(errors: np.ndarray, variance: np.ndarray | float) -> np.ndarray:
    return np.exp(-0.5 * errors**2 / variance) / np.sqrt(2 * np.pi * variance)
