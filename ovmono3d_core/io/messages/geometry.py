"""Stamps, points, poses and transforms."""

import math
from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.errors import InputError
from ovmono3d_core.io.messages.types import Make


def nanoseconds(stamp: Any) -> int:
    return stamp.sec * 10**9 + stamp.nanosec


def xyz(vector: Any) -> tuple[float, float, float]:
    return vector.x, vector.y, vector.z


def rotation_matrix(quaternion: Any) -> np.ndarray:
    values = [*xyz(quaternion), quaternion.w]
    if not 1e-6 < (norm := math.hypot(*values)) < math.inf:
        raise InputError(f"the quaternion {list(map(float, values))} is not a rotation")
    x, y, z, w = (value / norm for value in values)
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    return np.eye(3) + 2 * (w * cross + cross @ cross)


def quaternions(rotations: np.ndarray) -> np.ndarray:
    """Nx4 x y z w of Nx3x3 rotations. SciPy's checks would cost more than the rest of a small message."""
    trace, turned = rotations.trace(0, 1, 2), rotations.swapaxes(1, 2)
    products = np.empty((len(rotations), 4, 4))  # four times those of each two components
    products[:, :3, :3] = rotations + turned + (1 - trace)[:, None, None] * np.eye(3)
    products[:, 3, :3] = products[:, :3, 3] = (rotations - turned)[:, [2, 0, 1], [1, 2, 0]]
    products[:, 3, 3] = 1 + trace
    rows = products[np.arange(len(rotations)), products.diagonal(0, 1, 2).argmax(axis=1)]
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def transform_matrix(transform: Any) -> np.ndarray:
    """The 4x4 of a geometry_msgs Transform."""
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = rotation_matrix(transform.rotation), xyz(transform.translation)
    return matrix


def extrapolate(before: np.ndarray, last: np.ndarray, steps: float) -> np.ndarray:
    """The 4x4 pose after the motion from `before` to `last` has gone on for `steps` times as long again."""
    pose, turn = np.eye(4), cv2.Rodrigues(last[:3, :3] @ before[:3, :3].T)[0]
    pose[:3, :3] = cv2.Rodrigues(steps * turn)[0] @ last[:3, :3]
    pose[:3, 3] = last[:3, 3] + steps * (last[:3, 3] - before[:3, 3])
    return pose


def point_message(make: Make, values: Iterable[float]) -> Any:
    x, y, z = values
    return make("geometry_msgs/msg/Point", x=float(x), y=float(y), z=float(z))


def vector_message(make: Make, values: Iterable[float]) -> Any:
    x, y, z = values
    return make("geometry_msgs/msg/Vector3", x=float(x), y=float(y), z=float(z))


def pose_message(make: Make, position: Iterable[float], quaternion: Iterable[float] = (0, 0, 0, 1)) -> Any:
    x, y, z, w = map(float, quaternion)
    orientation = make("geometry_msgs/msg/Quaternion", x=x, y=y, z=z, w=w)
    return make("geometry_msgs/msg/Pose", position=point_message(make, position), orientation=orientation)


def transform_message(make: Make, header: Any, child: str, parent_from_child: np.ndarray) -> Any:
    """A TransformStamped of a 4x4 pose. The header names the parent."""
    turn = pose_message(make, (0, 0, 0), quaternions(parent_from_child[None, :3, :3])[0]).orientation
    shift = vector_message(make, parent_from_child[:3, 3])
    transform = make("geometry_msgs/msg/Transform", translation=shift, rotation=turn)
    return make(
        "geometry_msgs/msg/TransformStamped", header=header, child_frame_id=child, transform=transform
    )


def pose_messages(make: Make, found: Detections) -> list[Any]:
    poses = zip(found.centers.tolist(), quaternions(found.rotations).tolist(), strict=True)
    return [pose_message(make, *pose) for pose in poses]
