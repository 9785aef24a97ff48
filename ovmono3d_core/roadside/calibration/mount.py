"""A camera's pitch, roll and height, from how the size of cars and people changes across the picture."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.ground import up_from_angles
from ovmono3d_core.roadside.calibration.evidence import Evidence, ReferenceObjects, Sizes
from ovmono3d_core.settings import CameraSettings

_RANGE_DEVIATION = 0.1  # of one object's range, as its size gives it
_SLOPE_DEVIATION = 0.01  # radians: a road is not quite a plane
_SHARP = 0.0175  # of the frame's long side; the detector draws shorter boxes too large
_USUAL_HEIGHT = 1.6  # metres, of cars and people alike
_OUTLIER = 2.5  # standard deviations
# Systematic errors, which more boxes do not reduce: roads rise and are cambered, and local cars are larger
# or smaller than usual. Pitch and roll in degrees, and the log of the height.
_SHARED_DEVIATIONS = np.array([0.25, 0.7, 0.08])
_TREND_DEVIATION = 0.02  # of range, across the picture: boxes are looser in some parts of it
_FREE_DEVIATIONS = np.array([90.0, 3.0, 5.0])  # an installer sets the picture about level
_HELD_DEVIATION = 1e-4
_THINNEST_ROW = 0.035  # radians
_FIRST_PITCHES = (0.0, 6.0, 12.0, 20.0, 35.0, 55.0, 75.0)
MIN_BOXES = 20
_MIN_AGREEMENT = 0.6
_WIDEST_DEVIATIONS = np.array([1.5, 3.5, 0.2])  # roll is weakly observed on a narrow road, but matters less


class Mount(NamedTuple):
    pitch_deg: float
    roll_deg: float
    height: float
    covariance: np.ndarray  # of the two angles and the log of the height

    @property
    def state(self) -> np.ndarray:
        return np.array([self.pitch_deg, self.roll_deg, np.log(self.height)])

    @property
    def deviations(self) -> np.ndarray:
        """Standard deviations: degrees, degrees and metres."""
        return np.sqrt(np.diag(self.covariance)) * (1, 1, self.height)

    @property
    def up(self) -> np.ndarray:
        return up_from_angles(self.pitch_deg, self.roll_deg)

    @property
    def is_well_determined(self) -> bool:
        return bool((abs(np.diag(self.covariance)) < _WIDEST_DEVIATIONS**2).all())

    def __str__(self) -> str:
        pitch, roll, height = self.deviations
        return (
            f"height {self.height:.2f} +- {height:.2f} m, pitch {self.pitch_deg:.2f} +- {pitch:.2f} deg, "
            f"roll {self.roll_deg:.2f} +- {roll:.2f} deg"
        )


class MountFit(NamedTuple):
    mount: Mount
    agrees: np.ndarray  # for each box that was used


def estimate_mount(evidence: Evidence, sizes: Sizes, known: CameraSettings) -> MountFit:
    """The mount that fits the evidence, with `known` values held fixed.

    Too little evidence is an `InputError`.
    """
    seen = f"{len(evidence)} whole cars and people at different places in {evidence.frames} frames"
    if len(evidence) < MIN_BOXES:
        raise InputError(
            f"too little evidence: {seen}, and {MIN_BOXES} are needed. Use a longer or busier clip"
        )
    height = known.camera_height
    given = known.camera_pitch_deg, known.camera_roll_deg, height and np.log(height)
    held = np.array([value is not None for value in given])
    fit = fit_mount(evidence, sizes, np.array([value or 0.0 for value in given]), held)
    if fit.agrees.mean() < _MIN_AGREEMENT:
        raise InputError(
            f"of {seen}, only {fit.agrees.mean():.0%} stand on one plane. Check the intrinsics and any "
            "height or angle that you gave, or keep to one flat road with --region"
        )
    if not fit.mount.is_well_determined:
        raise InputError(
            f"too little evidence: {seen} do not settle the mount. Use a clip with traffic near and far, "
            "left and right, or give what you know, such as --camera-height or --camera-roll-deg"
        )
    return fit


def fit_mount(evidence: Evidence, sizes: Sizes, expected: np.ndarray, held: np.ndarray) -> MountFit:
    """Fits a mount.

    `expected` is a `Mount.state`: its `held` numbers are fixed, and the others are a weak prior.
    """
    initial = _fit(evidence, sizes, expected, held)
    # Far boxes are left out by position. Selecting by size would keep just those that are drawn too large.
    camera, boxes = evidence.camera, evidence.boxes
    drops = -camera.rays((boxes[:, :2] + boxes[:, 2:]) / 2) @ initial.mount.up
    heights = camera.K[1, 1] * _USUAL_HEIGHT * drops / max(initial.mount.height - _USUAL_HEIGHT / 2, 0.1)
    sharp = heights > _SHARP * max(camera.width, camera.height)
    if sharp.all() or sharp.sum() < MIN_BOXES:
        return initial
    return _fit(evidence.where(sharp), sizes, expected, held)


def _fit(evidence: Evidence, sizes: Sizes, expected: np.ndarray, held: np.ndarray) -> MountFit:
    references, deviations = (
        ReferenceObjects(evidence, sizes),
        np.where(held, _HELD_DEVIATION, _FREE_DEVIATIONS),
    )

    def errors(state: np.ndarray) -> np.ndarray:
        # How far below the horizon each foot is, against how far its range puts it. The error of the range
        # grows with that angle and the road's does not; arcsinh makes their sum the same everywhere.
        up = up_from_angles(*state[:2])
        contacts, knee = references.contacts(up), _SLOPE_DEVIATION / _RANGE_DEVIATION
        seen, implied = -contacts.rays @ up, np.exp(state[2]) / contacts.distances
        return (np.arcsinh(implied / knee) - np.arcsinh(seen / knee)) / _RANGE_DEVIATION

    def residuals(state: np.ndarray) -> np.ndarray:
        raw = errors(state)
        cauchy = np.sign(raw) * _OUTLIER * np.sqrt(np.log1p((raw / _OUTLIER) ** 2))
        return np.concatenate([cauchy, (state - expected) / deviations])

    def start(pitch: float) -> np.ndarray:
        up = up_from_angles(pitch, expected[1])
        contacts = references.contacts(up)
        height = np.median(-contacts.rays @ up * contacts.distances)
        return np.where(held, expected, [pitch, expected[1], np.log(max(height, 0.5))])

    first = min(map(start, _FIRST_PITCHES), key=lambda state: np.sum(residuals(state) ** 2))
    best = least_squares(residuals, first, method="lm", ftol=1e-4, x_scale="jac")
    scatter = max(2 * best.cost / len(evidence), 1.0)
    inverse = np.linalg.inv(best.jac.T @ best.jac)
    places = evidence.boxes[:, :2] + evidence.boxes[:, 2:]
    trends = (places - places.mean(axis=0)) / (places.std(axis=0) + 1) * _TREND_DEVIATION / _RANGE_DEVIATION
    shifts = inverse @ best.jac[: len(evidence)].T @ trends
    covariance = scatter * inverse + shifts @ shifts.T + np.diag(_SHARED_DEVIATIONS**2 * ~held)
    # One row of traffic also fits a camera that lies almost on the road, whatever the covariance says.
    up = up_from_angles(*best.x[:2])
    if (
        np.ptp(np.percentile(references.contacts(up).rays @ up, [10, 90])) < _THINNEST_ROW
        and not held[::2].any()
    ):
        covariance += np.diag(_FREE_DEVIATIONS**2 * ~held)
    pitch, roll, log_height = np.where(held, expected, best.x).tolist()
    return MountFit(Mount(pitch, roll, float(np.exp(log_height)), covariance), abs(errors(best.x)) < _OUTLIER)
