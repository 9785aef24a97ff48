"""A dataset, a video or a folder of frames as a bag of images, CameraInfo, TF and truth."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from ovmono3d_core.geometry.ground import level_axes
from ovmono3d_core.io.bags import notes
from ovmono3d_core.io.bags.reader import IMAGE, TF
from ovmono3d_core.io.bags.writer import BagWriter
from ovmono3d_core.io.datasets.frames import Dataset, Frame
from ovmono3d_core.io.datasets.kitti_raw import DriveFrame
from ovmono3d_core.io.messages.camera_info import info_message
from ovmono3d_core.io.messages.detections import detections_message
from ovmono3d_core.io.messages.geometry import pose_message, vector_message
from ovmono3d_core.io.messages.images import byte_array, image_message
from ovmono3d_core.io.messages.types import make_stored as make

OPTICAL_FRAME = "camera_optical"
START, _PERIOD = 10**18, 10**8  # nanoseconds, for sources with no clock


def convert(dataset: Dataset | None, frames: Iterable[Frame], writer: BagWriter) -> None:
    """Write frames to a bag.

    Args:
        dataset: Its categories and ignore rules are stored for scoring. None for plain footage.
        frames: The dataset's, perhaps behind a progress bar.
        writer: The bag.
    """
    for number, frame in enumerate(frames):
        stamp = START + number * _PERIOD if frame.stamp is None else frame.stamp
        messages = _messages(frame, stamp)  # all or none, should an image be missing
        if dataset is not None:
            if not number:
                writer.write(notes.DATASET_TOPIC, stamp, notes.dataset_note(dataset))
            writer.write(notes.FRAME_TOPIC, stamp, notes.frame_note(stamp, frame))
        for topic, message in messages.items():
            writer.write(topic, stamp, message)
        writer.frames += 1


def header_message(stamp: int, frame_id: str) -> Any:
    time = make("builtin_interfaces/msg/Time", sec=stamp // 10**9, nanosec=stamp % 10**9)
    return make("std_msgs/msg/Header", stamp=time, frame_id=frame_id)


def transform_message(stamp: int, parent: str, child: str, parent_from_child: np.ndarray) -> Any:
    pose = pose_message(make, (0, 0, 0), Rotation.from_matrix(parent_from_child[:3, :3]).as_quat())
    shift = vector_message(make, parent_from_child[:3, 3])
    return make(
        "geometry_msgs/msg/TransformStamped",
        header=header_message(stamp, parent),
        child_frame_id=child,
        transform=make("geometry_msgs/msg/Transform", translation=shift, rotation=pose.orientation),
    )


def _messages(frame: Frame, stamp: int) -> dict[str, Any]:
    """By topic, the image last: a node then has all else by the time it comes."""
    header, camera = header_message(stamp, OPTICAL_FRAME), frame.camera
    messages = {}
    if transforms := _transforms(frame, stamp):
        messages["/tf"] = make(TF, transforms=transforms)
    if frame.truths is not None:
        ids = frame.track_ids if isinstance(frame, DriveFrame) else None
        messages[notes.TRUTH_TOPIC] = detections_message(make, header, frame.truths.boxes, ids)
    messages["/camera/camera_info"] = info_message(make, header, camera)
    if frame.load_depth is not None:
        depth = frame.load_depth().astype("<f4")
        height, width = depth.shape
        shape = {"height": height, "width": width, "step": 4 * width}
        messages[notes.DEPTH_TOPIC] = make(
            IMAGE, header=header, encoding="32FC1", data=byte_array(depth), **shape
        )
    messages["/camera/image"] = image_message(make, header, frame.load_rgb())
    return messages


def _transforms(frame: Frame, stamp: int) -> list[Any]:
    transforms, camera = [], frame.camera
    if frame.world_from_camera is not None:
        transforms.append(transform_message(stamp, "map", OPTICAL_FRAME, frame.world_from_camera))
        transforms.append(transform_message(stamp, "map", "odom", np.eye(4)))  # tracking looks for it
    if camera.up is not None and camera.pitch_known:
        level = np.eye(4)
        level[:3, :3] = level_axes(camera.up)
        if camera.ground is not None:
            level[:3, 3] = -camera.ground[3] * camera.up
        child = "level" if camera.ground is None else "ground"
        transforms.append(transform_message(stamp, OPTICAL_FRAME, child, level))
    return transforms
