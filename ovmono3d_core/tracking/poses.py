"""The camera's 4x4 poses, with their jumps taken out."""

import math

import cv2
import numpy as np

from ovmono3d_core.compiled import compiled, inner
from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.vec3 import (
    EYE,
    Mat3,
    Vec3,
    apply,
    dot,
    inverse,
    mat,
    matmul,
    norm,
    put,
    put_mat,
    scale,
    sub,
    trace,
    transpose,
    vec,
)

UNMOVED = np.eye(4)

# More than any robot or hand does between two frames. A pose that does more has jumped.
_HARDEST = 20.0, 20.0  # metres, and radians, a second squared
_SMALLEST_JUMP = 0.05, math.radians(3)  # metres, and radians
_STAMP_JITTER = 0.06  # seconds


@inner
def shift_of(pose: np.ndarray) -> Vec3:
    return pose[0, 3], pose[1, 3], pose[2, 3]


@compiled
def relative(pose: np.ndarray, other: np.ndarray) -> np.ndarray:
    """inverse(pose) @ other, for a rigid `pose`."""
    return _undone(transpose(mat(pose)), pose, other)


@compiled
def _relative_to_given(pose: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The same for a pose as it was given, which may be only nearly rigid."""
    return _undone(inverse(mat(pose)), pose, other)


@inner
def _undone(back: Mat3, pose: np.ndarray, other: np.ndarray) -> np.ndarray:
    result = np.zeros((4, 4))
    put_mat(result, matmul(back, mat(other)))
    result[0, 3], result[1, 3], result[2, 3] = apply(back, sub(shift_of(other), shift_of(pose)))
    result[3, 3] = 1
    return result


def checked_pose(pose: np.ndarray) -> np.ndarray:
    pose = np.array(pose, float, order="C")
    if pose.shape != (4, 4) or not _is_rigid(pose):
        raise InputError(f"fixed_from_camera must be a rigid 4x4 transform, not {pose.tolist()!s:.200}")
    return pose


@compiled
def _is_rigid(pose: np.ndarray) -> bool:
    turn, is_rigid = mat(pose), True
    for row in range(4):
        for column in range(4):
            is_rigid &= math.isfinite(pose[row, column])
            if row < 3 and column < 3:
                is_rigid &= abs(dot(turn[row], turn[column]) - EYE[row][column]) <= 0.01
    return is_rigid


class Odometry:
    """Poses in a frame that starts at the first one and does not jump when the fixed frame does."""

    def __init__(self, first_pose: np.ndarray) -> None:
        self.fixed_from_camera, self.pose = first_pose, np.eye(4)
        self.rates = np.zeros((2, 3))  # of position and of turn, in the camera's axes
        self._fixed_from_smooth = first_pose
        self._elapsed = 0.0  # over which the rates were taken; 0 while they are not known

    def advance(self, fixed_from_camera: np.ndarray, elapsed: float) -> bool:
        """Take in the next pose. Returns whether it jumped, in which case the last motion is continued."""
        step = _relative_to_given(self.fixed_from_camera, fixed_from_camera)
        self.fixed_from_camera = fixed_from_camera
        span = elapsed or self._elapsed  # a repeated stamp still comes a frame later
        rates, is_sudden = _rates_of(step, span, self.rates, self._elapsed)
        if is_sudden and self._elapsed:
            shift, turn = self.rates * span
            step[:3, 3], step[:3, :3] = shift, cv2.Rodrigues(turn)[0]
            self.pose = self.pose @ step
            self._fixed_from_smooth = fixed_from_camera @ _relative_to_given(self.pose, UNMOVED)
            # The rates may be what was wrong, so the next step is believed.
            self.rates, self._elapsed = np.zeros((2, 3)), 0.0
            return True
        self.pose = _relative_to_given(self._fixed_from_smooth, fixed_from_camera)
        if elapsed:
            self.rates, self._elapsed = rates, elapsed
        return False


@compiled
def _rates_of(
    step: np.ndarray, span: float, before: np.ndarray, span_before: float
) -> tuple[np.ndarray, bool]:
    """Those of a step that took `span` seconds, and whether they are too far from the ones before."""
    rates, is_sudden = np.empty((2, 3)), False
    for row, change in enumerate((shift_of(step), _rotation_vector(mat(step)))):
        limit = _HARDEST[row] * span * (span + span_before) / 2 + _SMALLEST_JUMP[row]
        limit += _STAMP_JITTER * norm(vec(before[row]))
        is_sudden |= norm(sub(change, scale(span, vec(before[row])))) > limit
        put(rates[row], scale(1 / span, change))
    return rates, is_sudden


@inner
def _rotation_vector(turn: Mat3) -> Vec3:
    """Exactly half a turn gets its angle, but any axis."""
    axis = turn[2][1] - turn[1][2], turn[0][2] - turn[2][0], turn[1][0] - turn[0][1]
    angle = math.atan2(norm(axis), trace(turn) - 1)
    return scale(angle / norm(axis), axis) if norm(axis) > 0 else (0.0, 0.0, angle)
