"""An object's position from its estimates in several directions.

A track's estimates are already filtered over time, so adding them up would count the same evidence many
times. One is kept for each camera and direction. Errors of range are mostly a wrong guess of size, which all
views share, so only the surest view gives a range. All give their bearings, and two that cross fix the range.
"""

import numpy as np

from ovmono3d_core.mapping.association import GATE, center_slack
from ovmono3d_core.mapping.table import VIEW, drift_variances, isotropic, mahalanobis
from ovmono3d_core.tracking.batches import lengths

_SAME_SIDE = np.cos(np.radians(20))
_AGEING = 10.0  # seconds after which a kept estimate's variance counts twice against a new one's
_AGREEMENT = 4.6  # chi-square of three degrees of freedom at 80%
_BEARING_SLACK = 0.05  # of the longest side
_NO_RANGE = 100.0  # the factor on a variance of range that is not to count
_LEAST_ERROR = 1e-4  # metres
_BYTES = np.dtype((np.void, VIEW.itemsize))  # NumPy copies these faster than records


def add_views(views: np.ndarray, new: np.ndarray) -> None:
    """Put each of N new estimates among its object's views (NxVIEWS), and drop those that it contradicts."""
    rows, _ = used = views["source"].nonzero()
    covariances = views["covariance"][used] + (new["covariance"] + center_slack(new["size"]))[rows]
    covariances += drift_variances(new["odometer"][rows] - views["odometer"][used])
    views["source"][used] *= mahalanobis(views["center"][used] - new["center"][rows], covariances) < GATE

    # The view of this camera from this side; else a free one; else the one from the nearest side.
    cosines = np.einsum("nki,ni->nk", views["direction"], new["direction"])
    same_side = (views["source"] == new["source"][:, None]) & (cosines > _SAME_SIDE)
    place = np.arange(len(new)), np.where(views["source"] == 0, 2, cosines + 4 * same_side).argmax(axis=1)
    old, continued = views[place], same_side[place]
    aged = _variances(old) * (1 + np.minimum((new["clock"] - old["clock"]) / _AGEING, 1))
    # A surer estimate is kept only while the new ones bear it out: they may be of a thing that it hid.
    both = old["covariance"] + new["covariance"] + 1e-9 * np.eye(3)
    stays = (
        continued & (aged < _variances(new)) & (mahalanobis(old["center"] - new["center"], both) < _AGREEMENT)
    )
    kept = np.where(stays, old.view(_BYTES), new.view(_BYTES)).view(VIEW)
    kept["direction"][continued] = old["direction"][continued]
    kept["reach"] = np.maximum(old["reach"] * continued, new["reach"])
    is_cut = continued & ~new["patch"].any(axis=(1, 2))
    for name in ("patch", "window"):
        kept[name] = np.where(is_cut[:, None, None], old[name], new[name])
    views[place] = kept


def fuse(objects: np.ndarray) -> None:
    """Set the centres, covariances and sizes of objects from their views."""
    views, rows = objects["views"], np.arange(len(objects))
    used = views["source"] != 0
    if not used[:, 1:].any():  # as until a camera has gone round something
        only = views[:, 0]
        objects["center"], objects["size"] = only["center"], only["size"]
        drifts = drift_variances(objects["odometer"] - only["odometer"])
        objects["covariance"] = only["covariance"] + drifts + _LEAST_ERROR**2 * np.eye(3)
        return
    covariances = views["covariance"] + drift_variances(objects["odometer"][:, None] - views["odometer"])
    best = rows, np.where(used, np.einsum("nkii->nk", covariances), np.inf).argmin(axis=1)
    others = used.copy()
    others[best] = False

    offsets = views["center"] - views["origin"]
    rays = offsets / lengths(offsets)[..., None]
    along = np.einsum("nkij,nkj->nki", covariances, rays)
    range_variances = np.einsum("nki,nki->nk", along, rays) + 1e-12
    vaguer = along[..., None] * along[..., None, :] * (_NO_RANGE / range_variances)[..., None, None]
    slack = isotropic(
        _BEARING_SLACK * views["size"].max(axis=-1) * others.any(axis=1, keepdims=True) + _LEAST_ERROR
    )
    information = (
        np.linalg.inv(covariances + slack + vaguer * others[..., None, None]) * used[..., None, None]
    )
    objects["covariance"] = np.linalg.inv(information.sum(axis=1))
    pull = np.einsum("nkij,nkj->ni", information, views["center"] - views["center"][best][:, None])
    objects["center"] = views["center"][best] + np.einsum("nij,nj->ni", objects["covariance"], pull)
    # A box keeps its apparent size when its range changes.
    scales = lengths(objects["center"] - views["origin"][best]) / lengths(offsets[best])
    objects["size"] = views["size"][best] * scales[:, None]


def _variances(views: np.ndarray) -> np.ndarray:
    return views["covariance"].trace(0, 1, 2)
