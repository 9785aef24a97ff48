"""One road user's path, fitted to all of its observations at once, past and future alike."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve_banded, cholesky_banded, solve_banded

from ovmono3d_core.roadside.traffic.site import Site

STEP = 0.1  # seconds between the points of a path
PROCESS_NOISE = 1.5  # metres a second: the standard deviation of a velocity's change in a second
LONGEST_GAP = 5.0  # seconds for which a moving object may be unseen
_USUAL_SPEED = 12.0  # metres a second: the prior standard deviation of a velocity
_BOX_ERROR, _EDGE_ERROR = 0.04, 0.7  # of a detection's middle: a share of its sides, and pixels
_HIDDEN_ERROR = 0.25  # more of that share, for a box that is wholly hidden or cut by the border
_FLOW_ERROR, _FLOW_SHARE = 0.4, 0.15  # of a followed step: pixels, and a share of its length
_STEP_BIAS_STD = 0.2  # the standard deviation of the share by which all of a track's steps are too short
_TALLEST_FOLLOWED = 2.6  # metres; the points on a truck or bus are too far from its middle to give its speed
_MIN_STEP_ERROR = 0.03  # metres
_OUTLIER = 2.5  # standard deviations
_ROUNDS, _SAMPLES = 5, 48


class Path(NamedTuple):
    """N points, `STEP` apart, in the site's frame."""

    seconds: np.ndarray
    states: np.ndarray  # Nx4: x, y and their rates
    covariances: np.ndarray  # Nx4x4


class _Measurements(NamedTuple):
    """Linear measurements of a path: weights[0] times one of its points, plus weights[1] times the next."""

    points: np.ndarray
    weights: np.ndarray  # Mx2
    values: np.ndarray  # Mx2
    informations: np.ndarray  # Mx2x2

    def errors(self, places: np.ndarray) -> np.ndarray:
        """Squared, in standard deviations."""
        residuals = (
            self.weights[:, :1] * places[self.points]
            + self.weights[:, 1:] * places[self.points + 1]
            - self.values
        )
        return np.einsum("mi,mij,mj->m", residuals, self.informations, residuals)


def is_cut(boxes: np.ndarray, site: Site) -> np.ndarray:
    margin = 0.004 * site.camera.width
    return (boxes[:, :2] < margin).any(axis=1) | (
        boxes[:, 2:] > np.array([site.camera.width, site.camera.height]) - margin
    ).any(axis=1)


def located(detected: np.ndarray, site: Site) -> tuple[np.ndarray, np.ndarray]:
    """The Nx2 places of N detections, and their covariances. NaN for one that is above the horizon."""
    heights = np.minimum(detected["size"][:, 2], site.position[2]) / 2
    places, boxes = site.along(detected["center"], heights), detected["box"]
    shares = _BOX_ERROR + _HIDDEN_ERROR * np.maximum(detected["hidden"], is_cut(boxes, site))
    errors = shares[:, None] * (boxes[:, 2:] - boxes[:, :2]) + _EDGE_ERROR
    return places, site.covariances(places, heights[:, None], errors)


def smooth(rows: np.ndarray, height: float, site: Site, lead: float = 0.0) -> Path:
    """Detections give places, followed points give velocities, and acceleration is kept small.

    Args:
        rows: `OBSERVATION`s with at least one detection. Each detection's ray must meet the road.
        height: Of the object's middle. A followed box is where its ray comes down to that.
        site: The camera.
        lead: The seconds by which the path starts before the first observation, but not before 0.
    """
    start, end = rows["seconds"][[0, -1]]
    first, last = round(max(start - lead, 0) / STEP), round(end / STEP)
    count = max(last - first + 1, 2)
    places, velocities = _measurements(rows, height, site, first, count)
    prior = _prior(count)
    _add(prior, np.zeros(2 * count), *_waiting(rows["seconds"], first, count))

    # Points may have stuck to the background, so their steps start with little weight.
    robust_weights = np.ones(len(places.points)), np.full(len(velocities.points), 0.02)
    for number in range(_ROUNDS):
        bands, totals = prior.copy(), np.zeros(2 * count)
        for measurements, robust_weight in zip((places, velocities), robust_weights, strict=True):
            _add(bands, totals, measurements, robust_weight)
        factor = cholesky_banded(bands, check_finite=False)
        fitted = cho_solve_banded((factor, False), totals, check_finite=False).reshape(count, 2)
        if number == 0:
            velocities = _rescaled(velocities, fitted)
        robust_weights = (
            1 / (1 + places.errors(fitted) / _OUTLIER**2),
            1 / (1 + velocities.errors(fitted) / _OUTLIER**2),
        )

    # The covariances are those of random paths drawn from the fit, which is far quicker than inverting it.
    noise = np.random.default_rng(0).standard_normal((2 * count, _SAMPLES))
    samples = solve_banded((0, 4), factor, noise, check_finite=False).reshape(count, 2, _SAMPLES)
    samples = np.concatenate([samples, np.gradient(samples, STEP, axis=0)], axis=1)
    states = np.hstack([fitted + site.position[:2], np.gradient(fitted, STEP, axis=0)])
    return Path((first + np.arange(count)) * STEP, states, samples @ samples.swapaxes(1, 2) / _SAMPLES)


def _measurements(
    rows: np.ndarray, height: float, site: Site, first: int, count: int
) -> tuple[_Measurements, _Measurements]:
    """The measurements of position, relative to the ground under the camera, and of velocity."""

    def between(seconds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points = np.floor(seconds / STEP - first).astype(int).clip(0, count - 2)
        return points, seconds / STEP - first - points

    seen = rows[rows["score"] > 0]
    (places, covariances), (points, later) = located(seen, site), between(seen["seconds"])
    weights = np.column_stack([1 - later, later])
    of_places = _Measurements(points, weights, places - site.position[:2], np.linalg.inv(covariances))

    ends = site.along(rows["followed"], height)
    steps = ends - site.along(rows["followed"] - rows["step"], height)
    usable = np.isfinite(steps[:, 0]) & ~is_cut(rows["box"], site) & (2 * height < _TALLEST_FOLLOWED)
    seen, ends, steps = (column[usable] for column in (rows, ends, steps))
    spans = seen["step_seconds"][:, None]
    noise = site.covariances(ends, height, np.full((len(seen), 2), _FLOW_ERROR))
    noise += (_FLOW_SHARE**2 * (steps**2).sum(axis=1) + _MIN_STEP_ERROR**2)[:, None, None] * np.eye(2)
    points, _ = between(seen["seconds"] - spans[:, 0] / 2)
    weights = np.tile([-1 / STEP, 1 / STEP], (len(seen), 1))
    return of_places, _Measurements(
        points, weights, steps / spans, np.linalg.inv(noise / spans[..., None] ** 2)
    )


def _rescaled(velocities: _Measurements, places: np.ndarray) -> _Measurements:
    """The still background biases optical flow towards zero, so scale the steps to fit the detections."""
    rates = np.diff(places, axis=0)[velocities.points] / STEP
    weighted, prior = np.einsum("mi,mij->mj", rates, velocities.informations), _STEP_BIAS_STD**-2
    gain = ((weighted * velocities.values).sum() + prior) / ((weighted * rates).sum() + prior)
    return velocities._replace(values=velocities.values / max(gain, 0.5))


def _waiting(seconds: np.ndarray, first: int, count: int) -> tuple[_Measurements, np.ndarray]:
    """A velocity of 0 inside each long gap: tracks are joined across one only if the object was waiting."""
    times = (first + np.arange(count - 1)) * STEP
    after = np.searchsorted(seconds, times).clip(1, len(seconds) - 1)
    start, end = seconds[after - 1], seconds[after]
    points = np.flatnonzero((end - start > LONGEST_GAP) & (times > start + 1) & (times < end - 1))
    weights = np.tile([-1 / STEP, 1 / STEP], (len(points), 1))
    informations = np.tile(np.eye(2), (len(points), 1, 1))
    return _Measurements(points, weights, np.zeros((len(points), 2)), informations), np.ones(len(points))


def _prior(count: int) -> np.ndarray:
    """The upper bands of the normal equations of x0, y0, x1, y1, ..., as LAPACK stores them."""
    bands = np.zeros((5, count, 2))
    slow = np.array([-1, 1]) / (STEP * _USUAL_SPEED * np.sqrt(count - 1))
    for stencil in np.array([1, -2, 1]) / (PROCESS_NOISE * STEP**1.5), slow:
        for row, column in zip(*np.triu_indices(len(stencil)), strict=True):
            bands[4 - 2 * (column - row), column : count - len(stencil) + 1 + column] += (
                stencil[row] * stencil[column]
            )
    return bands.reshape(5, -1)


def _add(
    bands: np.ndarray, totals: np.ndarray, measurements: _Measurements, robust_weights: np.ndarray
) -> None:
    weights, informations = measurements.weights, measurements.informations * robust_weights[:, None, None]
    blocks = np.einsum("ma,mb,mij->maibj", weights, weights, informations).reshape(-1, 4, 4)
    pulls = np.einsum("ma,mij,mj->mai", weights, informations, measurements.values).reshape(-1, 4)
    starts, (rows, columns) = 2 * measurements.points[:, None], np.triu_indices(4)
    np.add.at(bands, (4 + rows - columns, starts + columns), blocks[:, rows, columns])
    np.add.at(totals, starts + np.arange(4), pulls)
