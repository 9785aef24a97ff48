"""The node's result topics. All but the detections are built only while someone subscribes."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from ovmono3d.msg import TrackArray
from rclpy.node import Node
from sensor_msgs.msg import Image, PointCloud2
from std_msgs.msg import Header
from vision_msgs.msg import Detection2DArray, Detection3DArray
from visualization_msgs.msg import MarkerArray

from ovmono3d_core.detections import Detections
from ovmono3d_core.io.drawing import draw_overlay
from ovmono3d_core.io.messages.detections import detections_2d_message, detections_message, tracks_message
from ovmono3d_core.io.messages.images import image_message
from ovmono3d_core.io.messages.markers import markers_message
from ovmono3d_core.io.messages.obstacles import obstacles_message
from ovmono3d_core.io.messages.viewpoint import Viewpoint
from ovmono3d_core.tracking import Tracks
from ovmono3d_ros.messages import make, publisher_on


class Outputs:
    def __init__(self, node: Node) -> None:
        self._detections = publisher_on(node, Detection3DArray, "~/detections", 5)
        self._detections_2d = publisher_on(node, Detection2DArray, "~/detections_2d", 5)
        self._tracks = publisher_on(node, TrackArray, "~/tracks", 5)
        self._markers = publisher_on(node, MarkerArray, "~/markers", 1)
        self._obstacles = publisher_on(node, PointCloud2, "~/obstacles", 1)
        self._debug_image = publisher_on(node, Image, "~/debug_image", 1)
        self._shown: Header | None = None
        self.published_at = 0.0  # time.monotonic()

    def publish(
        self,
        stamp: Any,
        rgb: np.ndarray,
        view: Viewpoint,
        found: Detections,
        tracks: Tracks | None,
        obstacle_spacing: float,
    ) -> None:
        """`found` is in the camera's frame. `tracks`, if any, stand in for it in 3D."""
        header = Header(stamp=stamp, frame_id=view.output_frame)
        image_header = Header(stamp=stamp, frame_id=view.optical_frame)
        boxes = view.to_output(found) if tracks is None else tracks.detections
        ids, velocities = (None, None) if tracks is None else (tracks.ids, tracks.velocities)

        self._detections.publish(detections_message(make, header, boxes, ids))
        _offer(self._detections_2d, lambda: detections_2d_message(make, image_header, found, ids))
        if tracks is not None:
            motion = tracks.ids, tracks.velocities, tracks.velocity_covariances
            _offer(self._tracks, lambda: tracks_message(make, header, boxes, *motion))
        _offer(self._obstacles, lambda: obstacles_message(make, header, boxes, obstacle_spacing))
        _offer(self._markers, lambda: markers_message(make, header, boxes, ids, velocities))
        _offer(
            self._debug_image,
            lambda: image_message(make, image_header, draw_overlay(rgb, view.camera, found)),
        )
        self._shown, self.published_at = header, time.monotonic()

    def clear_markers(self) -> None:
        if self._shown is not None:
            self._markers.publish(markers_message(make, self._shown, Detections.empty()))
            self._shown = None


def _offer(publisher: Any, build: Callable[[], Any]) -> None:
    if publisher.get_subscription_count():
        publisher.publish(build())
