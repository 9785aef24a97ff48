"""One 3-vector or 3x3 matrix as a tuple, for compiled code, in which a tuple costs no memory or loop."""

import math
from typing import Any

import numpy as np

from ovmono3d_core.compiled import inner

Vec3 = tuple[float, float, float]
Mat3 = tuple[Vec3, Vec3, Vec3]  # rows
ZERO: Vec3 = (0.0, 0.0, 0.0)
EYE: Mat3 = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))


@inner
def vec(values: Any) -> Vec3:
    """The first three values of an array."""
    return values[0], values[1], values[2]


@inner
def mat(m: np.ndarray) -> Mat3:
    return (m[0, 0], m[0, 1], m[0, 2]), (m[1, 0], m[1, 1], m[1, 2]), (m[2, 0], m[2, 1], m[2, 2])


@inner
def put(array: np.ndarray, values: tuple[float, ...]) -> None:
    """`array[:] = values`, which takes Numba seconds to compile."""
    for index, value in enumerate(values):
        array[index] = value


@inner
def put_mat(array: np.ndarray, m: Mat3) -> None:
    for row in range(3):
        array[row, 0], array[row, 1], array[row, 2] = m[row]


@inner
def dot(a: Vec3, b: Vec3) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inner
def cross(a: Vec3, b: Vec3) -> Vec3:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inner
def add(a: Vec3, b: Vec3) -> Vec3:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@inner
def sub(a: Vec3, b: Vec3) -> Vec3:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inner
def scale(factor: float, a: Vec3) -> Vec3:
    return factor * a[0], factor * a[1], factor * a[2]


@inner
def multiply(a: Vec3, b: Vec3) -> Vec3:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@inner
def absolute(a: Vec3) -> Vec3:
    return abs(a[0]), abs(a[1]), abs(a[2])


@inner
def exp(a: Vec3) -> Vec3:
    return math.exp(a[0]), math.exp(a[1]), math.exp(a[2])


@inner
def mean(a: Vec3) -> float:
    return (a[0] + a[1] + a[2]) / 3


@inner
def norm(a: Vec3) -> float:
    return math.sqrt(dot(a, a))


@inner
def unit(a: Vec3) -> Vec3:
    """A zero vector stays zero."""
    return scale(1 / math.sqrt(dot(a, a) + 1e-60), a)


@inner
def transpose(m: Mat3) -> Mat3:
    return (m[0][0], m[1][0], m[2][0]), (m[0][1], m[1][1], m[2][1]), (m[0][2], m[1][2], m[2][2])


@inner
def apply(m: Mat3, a: Vec3) -> Vec3:
    """m @ a."""
    return dot(m[0], a), dot(m[1], a), dot(m[2], a)


@inner
def combine(a: Vec3, m: Mat3) -> Vec3:
    """a @ m: the rows of `m`, weighted by `a`."""
    return apply(transpose(m), a)


@inner
def matmul(a: Mat3, b: Mat3) -> Mat3:
    return combine(a[0], b), combine(a[1], b), combine(a[2], b)


@inner
def sandwich(m: Mat3, covariance: Mat3) -> Mat3:
    """m @ covariance @ m.T: the covariance of `m` times a vector."""
    return matmul(matmul(m, covariance), transpose(m))


@inner
def outer(a: Vec3, b: Vec3) -> Mat3:
    return scale(a[0], b), scale(a[1], b), scale(a[2], b)


@inner
def trace(m: Mat3) -> float:
    return m[0][0] + m[1][1] + m[2][2]


@inner
def determinant(m: Mat3) -> float:
    return dot(m[0], cross(m[1], m[2]))


@inner
def inverse(m: Mat3) -> Mat3:
    (a, b, c), factor = transpose(m), 1 / determinant(m)
    return scale(factor, cross(b, c)), scale(factor, cross(c, a)), scale(factor, cross(a, b))


@inner
def inverse_covariance(m: Mat3) -> Mat3:
    """By L D L^T. An adjugate would lose every digit where one direction is far less sure than the others."""
    b, c = m[1][0] / m[0][0], m[2][0] / m[0][0]
    second, shared = m[1][1] - b * m[1][0], m[2][1] - c * m[1][0]
    e = shared / second
    u, v = (-b, 1.0, 0.0), (b * e - c, -e, 1.0)
    rest = blend(1 / second, outer(u, u), 1 / (m[2][2] - c * m[2][0] - e * shared), outer(v, v))
    return blend(1 / m[0][0], outer(EYE[0], EYE[0]), 1.0, rest)


@inner
def blend(s: float, a: Mat3, t: float, b: Mat3) -> Mat3:
    """s * a + t * b."""
    return (
        add(scale(s, a[0]), scale(t, b[0])),
        add(scale(s, a[1]), scale(t, b[1])),
        add(scale(s, a[2]), scale(t, b[2])),
    )
