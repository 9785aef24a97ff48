"""What every lifter is given and gives back."""

from typing import NamedTuple, Protocol

import numpy as np

from ovmono3d_core.compiled import inner
from ovmono3d_core.detections import Detections
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.vec3 import Mat3, Vec3, mat, put, put_mat, vec
from ovmono3d_core.lift.size_table import SizePrior, read_table


class LiftInput(NamedTuple):
    """A frame and the N objects found in it. N may be 0."""

    rgb: np.ndarray
    camera: Camera
    depth: np.ndarray | None  # metres, at any resolution
    labels: list[str]
    scores: np.ndarray
    boxes: np.ndarray  # Nx4, around what is visible
    priors: SizePrior
    fixed_camera: bool = False  # on a pole over a road


def blank_input() -> LiftInput:
    """A lifter runs this when it is made, so that no camera's frame waits for the compiler."""
    camera = Camera([[64, 0, 32], [0, 64, 32], [0, 0, 1]], 64, 64).mounted(None, 0, 0)
    rgb, boxes = np.zeros((64, 64, 3), np.uint8), np.array([[16.0, 16, 48, 48]])
    return LiftInput(rgb, camera, None, [""], np.ones(1), boxes, read_table()[1].rows([0]))


class Cuboids(NamedTuple):
    """The 3D fields of `Detections`."""

    centers: np.ndarray
    sizes: np.ndarray
    rotations: np.ndarray
    covariances: np.ndarray
    rotation_covariances: np.ndarray


class Cuboid(NamedTuple):
    """One row of `Cuboids`."""

    center: Vec3
    size: Vec3
    rotation: Mat3
    covariance: Mat3
    rotation_covariance: Mat3


@inner
def empty_cuboids(count: int) -> Cuboids:
    vectors, matrices = np.empty((2, count, 3)), np.empty((3, count, 3, 3))
    return Cuboids(vectors[0], vectors[1], matrices[0], matrices[1], matrices[2])


@inner
def cuboid_at(cuboids: Cuboids, row: int) -> Cuboid:
    centers, sizes, rotations, covariances, turns = cuboids
    return Cuboid(
        vec(centers[row]), vec(sizes[row]), mat(rotations[row]), mat(covariances[row]), mat(turns[row])
    )


@inner
def put_cuboid(cuboids: Cuboids, row: int, cuboid: Cuboid) -> None:
    put(cuboids.centers[row], cuboid.center)
    put(cuboids.sizes[row], cuboid.size)
    put_mat(cuboids.rotations[row], cuboid.rotation)
    put_mat(cuboids.covariances[row], cuboid.covariance)
    put_mat(cuboids.rotation_covariances[row], cuboid.rotation_covariance)


class Lifter(Protocol):
    """Turns 2D boxes into cuboids."""

    warnings: list[str]  # such as an engine that fell back to a slower precision

    def __call__(self, seen: LiftInput) -> Detections:
        """One detection for each box, in their order. Its score and `boxes2d` may be revised."""
