"""Each road user as the study reports it: one class, one size, and a path that faces the way it goes."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ovmono3d_core.lift.size_table import read_table
from ovmono3d_core.prompts import singular_key
from ovmono3d_core.roadside.traffic.joining import joined_tracks
from ovmono3d_core.roadside.traffic.site import Site
from ovmono3d_core.roadside.traffic.track import Track
from ovmono3d_core.settings import DetectorSettings

_SLOWEST, _CLEAR = 0.5, 2.0  # metres a second, and standard deviations, past which it is moving
_MIN_TRAVEL, _CLEAR_TRAVEL = 2.0, 3.0  # metres, and standard deviations, past which it has moved
_STANDING_SCORE = 2.0  # times the threshold: a false box on the background comes in every frame, but weakly
_HEADING_SPEED = 2.0  # metres a second, above which the direction of travel is the heading
_CARS_A_VAN = 5.0  # roughly, on public roads
_HEIGHT_ERROR = 0.2  # of the height of its middle, which scales its whole path


class RoadUser(NamedTuple):
    """In metres, seconds and radians, in the site's frame. Each `*_deviations` is a standard deviation."""

    id: int
    label: str
    score: float  # the mean of its detections'
    moved: bool  # if not, its heading may be the wrong way round
    size: np.ndarray
    size_deviations: np.ndarray  # among its detections
    seconds: np.ndarray  # N times
    places: np.ndarray  # Nx2
    place_deviations: np.ndarray  # Nx2
    speeds: np.ndarray
    speed_deviations: np.ndarray  # with the calibration's
    calibration_errors: np.ndarray  # the calibration's alone, as a share of the speed
    headings: np.ndarray
    heading_deviations: np.ndarray
    moving: np.ndarray  # N flags


def road_users(parts: Iterable[np.ndarray], site: Site, settings: DetectorSettings) -> Iterator[RoadUser]:
    """From the parts of a `Store` that a detector with these settings filled. Ids count from 1."""
    thresholds, count = settings.thresholds(settings.prompts), 0
    for track in joined_tracks(parts, site):
        user = _described(track, count + 1, _class_of(track, settings), site)
        if user.moved or user.score >= min(_STANDING_SCORE * thresholds[track.label], 0.5):
            count += 1
            yield user


def _class_of(track: Track, settings: DetectorSettings) -> str:
    """The detector calls most vans cars, but a whole track's size tells the two apart."""
    label = settings.prompts[track.label]
    named = {singular_key(prompt): prompt for prompt in settings.prompts}
    if singular_key(label) != "car" or "van" not in named:
        return label
    (names, table), costs = read_table(), []
    given = {singular_key(prompt): size for prompt, size in settings.sizes.items()}
    for name in "car", "van":
        prior = table.rows(names.index(name))
        residuals = np.log(track.size) - (np.log(given[name]) if name in given else prior.log_size)
        covariance = prior.scale_std**2 + prior.shape_std**2 * np.eye(3)
        costs.append(residuals @ np.linalg.solve(covariance, residuals) + np.linalg.slogdet(covariance)[1])
    return named["van"] if costs[0] - costs[1] > 2 * np.log(_CARS_A_VAN) else label


def _described(track: Track, number: int, label: str, site: Site) -> RoadUser:
    seconds, states, covariances = track.path
    places, velocities = states[:, :2], states[:, 2:]
    speeds, forward = np.linalg.norm(velocities, axis=1), np.arctan2(velocities[:, 1], velocities[:, 0])
    along, across = (_deviations(covariances[:, 2:, 2:], forward + turn) for turn in (0, np.pi / 2))

    travels = places - places[0]
    travel_deviations = _deviations(
        covariances[:, :2, :2] + covariances[0, :2, :2], np.arctan2(travels[:, 1], travels[:, 0])
    )
    moved = (
        np.linalg.norm(travels, axis=1)
        > np.maximum(max(_MIN_TRAVEL, track.size[0] / 2), _CLEAR_TRAVEL * travel_deviations)
    ).any()
    moving = speeds > np.maximum(_SLOWEST, _CLEAR * along)
    moved = bool(moved or (moving.all() and len(seconds) > 1))
    moving &= moved
    if moved:
        # While it stands it faces as it last went, or will next. Jitter in a queue is no turn.
        sure = np.flatnonzero(speeds >= min(np.percentile(speeds, 90), _HEADING_SPEED))
        directions = np.unwrap(forward[sure])
        headings = np.angle(np.exp(1j * np.interp(seconds, seconds[sure], directions)))
        heading_deviations = np.interp(seconds, seconds[sure], np.arctan2(across, speeds)[sure])
    else:
        headings, heading_deviations = np.full(len(seconds), track.heading), np.full(len(seconds), np.pi / 2)
        speeds = np.zeros(len(seconds))

    calibration = site.speed_errors(places, headings)
    scale = _HEIGHT_ERROR * track.height / (site.position[2] - track.height)
    place_variances = covariances[:, [0, 1], [0, 1]] + (scale * (places - site.position[:2])) ** 2
    return RoadUser(
        id=number,
        label=label,
        score=float(track.detected["score"].mean()),
        moved=moved,
        size=track.size,
        size_deviations=track.size_deviations,
        seconds=seconds,
        places=places,
        place_deviations=np.sqrt(place_variances),
        speeds=speeds,
        speed_deviations=np.hypot(along, speeds * np.hypot(calibration, scale)),
        calibration_errors=calibration,
        headings=headings,
        heading_deviations=heading_deviations,
        moving=moving,
    )


def _deviations(covariances: np.ndarray, directions: np.ndarray) -> np.ndarray:
    units = np.column_stack([np.cos(directions), np.sin(directions)])
    return np.sqrt(np.einsum("ni,nij,nj->n", units, covariances, units))
