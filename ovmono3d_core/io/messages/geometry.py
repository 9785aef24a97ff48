"""Stamps, points, poses and transforms."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from ovmono3d_core.detections import Detections
from ovmono3d_core.errors import InputError
from ovmono3d_core.io.messages.types import Make


def nanoseconds(stamp: Any) -> int:
    return stamp.sec * 10**9 + stamp.nanosec


def xyz(vector: Any) -> tuple[float, float, float]:
    return vector.x, vector.y, vector.z


def rotation_matrix(quaternion: Any) -> np.ndarray:
    values = np.array([*xyz(quaternion), quaternion.w])
    if not (np.isfinite(values).all() and np.linalg.norm(values) > 1e-6):
        raise InputError(f"the quaternion {values.tolist()} is not a rotation")
    return Rotation.from_quat(values).as_matrix()


def transform_matrix(transform: Any) -> np.ndarray:
    """The 4x4 of a geometry_msgs Transform."""
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = rotation_matrix(transform.rotation), xyz(transform.translation)
    return matrix


def extrapolate(before: np.ndarray, last: np.ndarray, steps: float) -> np.ndarray:
    """The 4x4 pose after the motion from `before` to `last` has gone on for `steps` times as long again."""
    pose, turn = np.eye(4), Rotation.from_matrix(last[:3, :3] @ before[:3, :3].T).as_rotvec()
    pose[:3, :3] = Rotation.from_rotvec(steps * turn).as_matrix() @ last[:3, :3]
    pose[:3, 3] = last[:3, 3] + steps * (last[:3, 3] - before[:3, 3])
    return pose


def point_message(make: Make, values: Iterable[float], kind: str = "Point") -> Any:
    x, y, z = map(float, values)
    return make(f"geometry_msgs/msg/{kind}", x=x, y=y, z=z)


def vector_message(make: Make, values: Iterable[float]) -> Any:
    return point_message(make, values, "Vector3")


def pose_message(make: Make, position: Iterable[float], quaternion: Iterable[float] = (0, 0, 0, 1)) -> Any:
    x, y, z, w = map(float, quaternion)
    orientation = make("geometry_msgs/msg/Quaternion", x=x, y=y, z=z, w=w)
    return make("geometry_msgs/msg/Pose", position=point_message(make, position), orientation=orientation)


def transform_message(make: Make, header: Any, child: str, parent_from_child: np.ndarray) -> Any:
    """A TransformStamped of a 4x4 pose. The header names the parent."""
    turn = pose_message(
        make, (0, 0, 0), Rotation.from_matrix(parent_from_child[:3, :3]).as_quat()
    ).orientation
    shift = vector_message(make, parent_from_child[:3, 3])
    transform = make("geometry_msgs/msg/Transform", translation=shift, rotation=turn)
    return make(
        "geometry_msgs/msg/TransformStamped", header=header, child_frame_id=child, transform=transform
    )


def pose_messages(make: Make, found: Detections) -> list[Any]:
    quaternions = Rotation.from_matrix(found.rotations).as_quat().tolist() if len(found) else []
    return [pose_message(make, *pose) for pose in zip(found.centers.tolist(), quaternions, strict=True)]
