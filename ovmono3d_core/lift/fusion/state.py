"""What the solver seeks for each cuboid, and the form in which a cue speaks of it.

A state is six numbers: the cuboid's direction (two offsets from the ray through the middle of its 2D box),
the log of its distance, and the logs of its three sides over that distance. What the image says is then
free of scale, and what fixes the scale is nearly linear, so a few steps converge.
"""

from typing import NamedTuple

import numpy as np

from ovmono3d_core.compiled import inner
from ovmono3d_core.geometry.vec3 import Mat3, Vec3, combine, put

State = tuple[float, float, float, float, float, float]
LOG_DISTANCE, LOG_SPANS, STATE_SIZE = 2, slice(3, 6), 6
ROW_SIZE = STATE_SIZE + 1  # a linear measurement is stored as its slopes, then its error at the state zero


class Residual(NamedTuple):
    """One measurement's error at some state, in standard deviations, and its derivatives by the state."""

    error: float
    slopes: State


@inner
def state_of(values: np.ndarray) -> State:
    return values[0], values[1], values[2], values[3], values[4], values[5]


@inner
def joined(position: Vec3, log_spans: Vec3) -> State:
    return position[0], position[1], position[2], log_spans[0], log_spans[1], log_spans[2]


@inner
def only_distance(value: float) -> State:
    return 0.0, 0.0, value, 0.0, 0.0, 0.0


@inner
def product(a: State, b: State) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3] + a[4] * b[4] + a[5] * b[5]


@inner
def direction(state: State, ray_frame: Mat3) -> Vec3:
    """The centre over its distance. A ray frame's rows are two unit offsets, then the ray."""
    return combine((state[0], state[1], 1.0), ray_frame)


@inner
def put_measurement(row: np.ndarray, slopes: State, mean: State, factor: float) -> None:
    """Stores the linear measurement whose error is `factor * slopes · (state - mean)`."""
    put(row, slopes)
    row[STATE_SIZE] = -product(slopes, mean)
    for index in range(ROW_SIZE):
        row[index] *= factor


@inner
def linear_residual(row: np.ndarray, state: State) -> Residual:
    slopes = state_of(row)
    return Residual(product(slopes, state) + row[STATE_SIZE], slopes)
