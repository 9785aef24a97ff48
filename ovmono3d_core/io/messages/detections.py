"""`Detections` to and from vision_msgs, and to this package's tracks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ovmono3d_core.detections import UNKNOWN_ANGLE_VARIANCE, UNKNOWN_POSITION_VARIANCE, Detections
from ovmono3d_core.errors import InputError
from ovmono3d_core.io.messages.geometry import pose_messages, rotation_matrix, vector_message, xyz
from ovmono3d_core.io.messages.types import Make

Ids = Sequence[Any] | np.ndarray | None


def detections_message(make: Make, header: Any, found: Detections, ids: Ids = None) -> Any:
    """A Detection3DArray. `found` is in the header's frame."""
    covariances = np.zeros((len(found), 6, 6))
    covariances[:, :3, :3], covariances[:, 3:, 3:] = found.covariances, found.rotation_covariances
    detections = []
    for row, pose in enumerate(pose_messages(make, found)):
        belief = make("geometry_msgs/msg/PoseWithCovariance", pose=pose, covariance=covariances[row].ravel())
        size = vector_message(make, found.sizes[row].tolist())
        detections.append(
            make(
                "vision_msgs/msg/Detection3D",
                header=header,
                results=_results(make, found, row, pose=belief),
                bbox=make("vision_msgs/msg/BoundingBox3D", center=pose, size=size),
                id="" if ids is None else str(ids[row]),
            )
        )
    return make("vision_msgs/msg/Detection3DArray", header=header, detections=detections)


def detections_2d_message(make: Make, header: Any, found: Detections, ids: Ids = None) -> Any:
    """A Detection2DArray, in source pixels."""
    detections = []
    for row, (x1, y1, x2, y2) in enumerate(found.boxes2d.tolist()):
        position = make("vision_msgs/msg/Point2D", x=(x1 + x2) / 2, y=(y1 + y2) / 2)
        center = make("vision_msgs/msg/Pose2D", position=position)
        detections.append(
            make(
                "vision_msgs/msg/Detection2D",
                header=header,
                results=_results(make, found, row),
                bbox=make("vision_msgs/msg/BoundingBox2D", center=center, size_x=x2 - x1, size_y=y2 - y1),
                id="" if ids is None else str(ids[row]),
            )
        )
    return make("vision_msgs/msg/Detection2DArray", header=header, detections=detections)


def _results(make: Make, found: Detections, row: int, **pose: Any) -> list[Any]:
    hypothesis = make(
        "vision_msgs/msg/ObjectHypothesis", class_id=found.labels[row], score=float(found.scores[row])
    )
    return [make("vision_msgs/msg/ObjectHypothesisWithPose", hypothesis=hypothesis, **pose)]


def tracks_message(
    make: Make,
    header: Any,
    found: Detections,
    ids: Sequence[Any] | np.ndarray,
    velocities: np.ndarray,
    velocity_covariances: np.ndarray,
) -> Any:
    """An ovmono3d TrackArray."""
    tracks = [
        make(
            "ovmono3d/msg/Track",
            id=str(ids[row]),
            label=found.labels[row],
            score=float(found.scores[row]),
            pose=pose,
            size=vector_message(make, found.sizes[row].tolist()),
            velocity=vector_message(make, velocities[row].tolist()),
            position_covariance=found.covariances[row].flatten(),
            velocity_covariance=velocity_covariances[row].flatten(),
        )
        for row, pose in enumerate(pose_messages(make, found))
    ]
    return make("ovmono3d/msg/TrackArray", header=header, tracks=tracks)


def detections_from_message(message: Any, message_2d: Any = None) -> Detections:
    """Anyone's Detection3DArray, in its own frame. With no matching Detection2DArray, 2D boxes are zero."""
    detections, best = message.detections, best_results(message)
    boxes2d = np.zeros((len(detections), 4)) if message_2d is None else boxes_from_message(message_2d)
    covariances = np.array([result.pose.covariance for result in best], float).reshape(-1, 6, 6)
    unstated = ~covariances.any(axis=(1, 2))
    covariances[unstated] = np.diag([UNKNOWN_POSITION_VARIANCE] * 3 + [UNKNOWN_ANGLE_VARIANCE] * 3)
    return Detections(
        [result.hypothesis.class_id for result in best],
        np.array([result.hypothesis.score for result in best]),
        boxes2d,
        np.array([xyz(detection.bbox.center.position) for detection in detections]),
        np.array([xyz(detection.bbox.size) for detection in detections]),
        np.array([rotation_matrix(detection.bbox.center.orientation) for detection in detections]),
        covariances[:, :3, :3],
        covariances[:, 3:, 3:],
    )


def best_results(message: Any) -> list[Any]:
    """The likeliest result of each detection in a 2D or 3D array."""
    if not all(detection.results for detection in message.detections):
        raise InputError("a detection has no results, so no label")
    return [max(item.results, key=lambda result: result.hypothesis.score) for item in message.detections]


def boxes_from_message(message_2d: Any) -> np.ndarray:
    """Nx4 x1 y1 x2 y2, from a Detection2DArray. A turned box gives the upright one around it."""
    boxes = [detection.bbox for detection in message_2d.detections]
    centers = np.reshape([(box.center.position.x, box.center.position.y) for box in boxes], (-1, 2))
    halves = np.reshape([(box.size_x, box.size_y) for box in boxes], (-1, 2)) / 2
    turns = np.reshape([box.center.theta for box in boxes], (-1, 1))
    halves = np.abs(np.cos(turns)) * halves + np.abs(np.sin(turns)) * halves[:, ::-1]
    return np.hstack([centers - halves, centers + halves])
