"""An interacting-multiple-model Kalman filter on box centres, run on all tracks at once.

A monocular detector's main error is one of scale, and it lasts: a car smaller than most is always placed
too far. With scale error s, an object at p seen from c *appears* at c + (1 + s)(p - c). The state is the
apparent position, the apparent velocity, and the bias: s in standard deviations. Looking longer says
nothing of the bias. But when the camera moves by d a still object appears to move by -s d, which is
triangulation, and is exactly linear in this state.

That holds only for an object known to be still. So each track keeps three models: still, cruising, and
agile (a sharp manoeuvre, or a turn of a camera that has no pose). The mixture prefers stillness when it
has no evidence, so a fourth, free filter that is never mixed says how well the velocity is really known.
"""

import numpy as np

from ovmono3d_core.tracking.batches import dot, outer

POSITION, VELOCITY, BIAS = slice(0, 3), slice(3, 6), 6
STILL, FREE = 0, 3
FILTER = np.dtype([("weights", float, 4), ("means", float, (4, 7)), ("covariances", float, (4, 7, 7))])

_PRIOR = np.array([0.6, 0.3, 0.1, 0.0])  # still, cruising, agile, free
_SWITCHES_PER_SECOND = 0.1
_OUTLIER_DISTANCE = 9.0  # squared Mahalanobis; a detection beyond it pulls less, the farther it is
_CREDIBLE_BIAS = 2.0
_EYE = np.eye(7)
_COASTING = _EYE[:, POSITION] @ _EYE[VELOCITY]  # adds the velocity to the position
_POSITIONS, _VELOCITIES = _COASTING @ _COASTING.T, _COASTING.T @ _COASTING


def start(centers: np.ndarray, jitter: np.ndarray, speeds: np.ndarray) -> np.ndarray:
    """New filters. `speeds` (Nx4) is the standard deviation of the velocity under each model."""
    filters = np.zeros(len(centers), FILTER)
    filters["weights"], filters["means"][..., POSITION] = _PRIOR, centers[:, None]
    covariances = filters["covariances"]
    covariances[..., POSITION, POSITION] = jitter[:, None]
    covariances[..., VELOCITY, VELOCITY] = speeds[..., None, None] ** 2 * np.eye(3)
    covariances[..., BIAS, BIAS] = 1
    return filters


def predict(
    filters: np.ndarray,
    seconds: float,
    speed_changes: np.ndarray,
    parallax: np.ndarray,
    range_errors: np.ndarray,
    bias_kept: np.ndarray,
    slips: np.ndarray,
) -> None:
    """Move the filters on, in place.

    Args:
        filters: N of `FILTER`.
        seconds: The time that has passed.
        speed_changes: Nx4 standard deviations that velocity gains in a second under each model.
        parallax: Nx3, how far a bias of 1 has appeared to move each object meanwhile.
        range_errors: Nx3, how far a bias of 1 displaces each object.
        bias_kept: N correlations of the bias with what it was: a new view brings a new error.
        slips: Nx3x3 covariances of how far each box's centre has slid over its object.
    """
    steps = np.empty((len(filters), 4, 7, 7))
    steps[:] = _EYE + seconds * _COASTING
    steps[:, STILL, :, VELOCITY] = 0
    steps[..., POSITION, BIAS] = (parallax + (bias_kept[:, None] - 1) * range_errors)[:, None]
    steps[..., BIAS, BIAS] = bias_kept[:, None]

    # By random acceleration.
    wander = seconds**3 / 3 * _POSITIONS + seconds**2 / 2 * (_COASTING + _COASTING.T) + seconds * _VELOCITIES
    renewal = np.zeros((len(filters), 7))
    renewal[:, POSITION], renewal[:, BIAS] = range_errors, 1
    noise = (1 - bias_kept**2)[:, None, None] * outer(renewal)
    noise[:, POSITION, POSITION] += slips

    filters["means"] = (steps @ filters["means"][..., None])[..., 0]
    moved = steps @ filters["covariances"] @ steps.swapaxes(-1, -2)
    filters["covariances"] = moved + noise[:, None] + speed_changes[..., None, None] ** 2 * wander


def correct(filters: np.ndarray, centers: np.ndarray, jitter: np.ndarray) -> None:
    """Take in one centre for each filter, in place."""
    means, covariances = filters["means"], filters["covariances"]
    errors = centers[:, None] - means[..., POSITION]
    information = np.linalg.inv(covariances[..., POSITION, POSITION] + jitter[:, None])
    distances = dot(errors, (information @ errors[..., None])[..., 0])
    gains = covariances[..., POSITION] @ information
    gains[:, :FREE] /= np.maximum(distances[:, :FREE].min(axis=1) / _OUTLIER_DISTANCE, 1)[:, None, None, None]
    means += (gains @ errors[..., None])[..., 0]
    kept = _EYE - gains @ _EYE[POSITION]  # Joseph's form, which stays positive for any gain
    covariances[:] = kept @ covariances @ kept.swapaxes(2, 3) + gains @ jitter[:, None] @ gains.swapaxes(2, 3)

    # Student's t with 5 degrees of freedom: one bad box must not set a parked car moving.
    weights = filters["weights"] * np.sqrt(np.abs(np.linalg.det(information))) / (5 + distances) ** 4
    # A car ahead at half our speed looks exactly like a still one twice as far and as large, and stillness
    # is the simpler story in every frame. So a bias beyond belief counts against it in every frame too.
    weights *= np.exp(-(means[..., BIAS] ** 2).clip(_CREDIBLE_BIAS**2, 25) / 2)
    filters["weights"] = weights / weights.sum(axis=1, keepdims=True)


def mixture(filters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Nx7 means and Nx7x7 covariances over the models."""
    weights, means = filters["weights"], filters["means"]
    mean = np.einsum("nm,nmi->ni", weights, means)
    return mean, np.einsum("nm,nmij->nij", weights, filters["covariances"] + outer(means - mean[:, None]))


def interact(filters: np.ndarray, mean: np.ndarray, covariance: np.ndarray, seconds: np.ndarray) -> None:
    """Let each model take in, in place, the chance that the `mixture` switches to it within `seconds`."""
    chances = -np.expm1(-_SWITCHES_PER_SECOND * seconds)[:, None]
    filters["weights"] += chances * (_PRIOR - filters["weights"])
    arrived = (chances * _PRIOR / np.maximum(filters["weights"], 1e-300))[..., None]
    offsets = filters["means"] - mean[:, None]
    filters["means"] -= arrived * offsets
    arrived = arrived[..., None]
    stayed = (1 - arrived) * (filters["covariances"] + arrived * outer(offsets))
    filters["covariances"] = stayed + arrived * covariance[:, None]
