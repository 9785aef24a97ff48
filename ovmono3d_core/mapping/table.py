"""What the map keeps of each object, as rows of one array. Metres and seconds, in the map's frame."""

import numpy as np

from ovmono3d_core.compiled import compiled, floats
from ovmono3d_core.geometry.vec3 import apply, dot, inverse_covariance, mat, vec
from ovmono3d_core.tracking.batches import IDENTITY

VIEWS = 4  # directions from which an object's estimates are kept
PATCH_SIDE = 8  # cells
LOADED = -2  # the source of the views that came from a file

# One track's estimate of an object from one direction.
VIEW = np.dtype(
    [
        ("source", int),  # the camera's stream. 0: this view is unused
        ("track", int),
        ("origin", float, 3),  # where the camera was
        ("center", float, 3),
        ("covariance", float, (3, 3)),
        ("size", float, 3),
        ("direction", float, 3),  # from the camera to the object, when it was first seen from this side
        ("reach", float),  # the longest range from which it was detected on this side
        ("clock", float),
        ("odometer", float),
        ("patch", np.uint8, (PATCH_SIDE,) * 2),  # its grey levels when last wholly in view; zero if unknown
        (
            "window",
            np.float32,
            (2, 2),
        ),  # that patch's corners, as shares of the sides of the cuboid's outline
    ]
)

OBJECT = np.dtype(
    [
        ("id", int),  # 0: this row is free
        ("label", int),
        ("remembered", bool),  # else it is unconfirmed, moving or forgotten, and only holds an id
        ("center", float, 3),
        ("reach", float),  # the longest of its views'
        ("expires", float),
        ("covariance", float, (3, 3)),
        ("size", float, 3),
        ("rotation", float, (3, 3)),
        ("rotation_covariance", float, (3, 3)),
        ("score", float),
        ("speed", float),  # 0 unless it is known to move
        ("hits", int),  # key frames in which it was detected standing
        ("missed", float),  # seconds of clear view since it was last detected
        ("pixels", float),  # the smallest apparent size at which it was detected
        ("excused", int),  # times that it was kept, though missed, because its place looked as before
        ("covered", float),  # the share of its outline that nearer things overlapped, at its last detections
        ("cut", bool),  # by the image's border, at its last detection
        ("stamp", float),  # of the last frame that showed it
        # The map's own clock and odometer never go back, whatever stamps and poses do.
        ("first_clock", float),
        ("clock", float),
        ("odometer", float),
        ("views", VIEW, VIEWS),
    ]
)

# The standard deviation of a pose's drift: as a share of the way travelled, and at most (metres).
_DRIFT_RATE, LARGEST_DRIFT = 0.01, 0.15


def drift_variances(travelled: np.ndarray) -> np.ndarray:
    """...x3x3: how far the poses may have drifted since an estimate was made."""
    return isotropic(np.minimum(_DRIFT_RATE * travelled, LARGEST_DRIFT))


def isotropic(deviations: np.ndarray) -> np.ndarray:
    return np.square(deviations)[..., None, None] * IDENTITY


def mahalanobis(offsets: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """N squared distances in standard deviations."""
    return _mahalanobis(floats(offsets), floats(covariances))


@compiled
def _mahalanobis(offsets: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    squares = np.empty(len(offsets))
    for row in range(len(offsets)):
        offset = vec(offsets[row])
        squares[row] = dot(offset, apply(inverse_covariance(mat(covariances[row])), offset))
    return squares
