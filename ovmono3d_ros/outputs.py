"""What one camera offers, whether or not the node is active."""

import time
from typing import Any

from ovmono3d.msg import Stats, TrackArray
from rclpy.node import Node
from sensor_msgs.msg import Image, PointCloud2
from vision_msgs.msg import Detection2DArray, Detection3DArray
from visualization_msgs.msg import MarkerArray

from ovmono3d_core.detections import Detections
from ovmono3d_core.io.messages.markers import markers_message
from ovmono3d_core.io.messages.obstacles import obstacles_message
from ovmono3d_core.io.messages.pipeline import FrameResult
from ovmono3d_ros.crossings import Crossings
from ovmono3d_ros.health import Health
from ovmono3d_ros.messages import make, offer, publisher_on
from ovmono3d_ros.mount import MountReporter
from ovmono3d_ros.service import DetectService
from ovmono3d_ros.teach import TeachService


class Outputs:
    """Its topics, service, frames and diagnostics. All but the detections are built only for a subscriber.

    Args:
        node: Makes the publishers.
        name: The camera's, which its topics go under. Empty if it is the only one.
        health: The camera's.
    """

    def __init__(self, node: Node, name: str, health: Health) -> None:
        under = f"~/{name}" if name else "~"
        self.health, self.mount = health, MountReporter(node, health)
        self.service = DetectService(node, f"{under}/detect")
        self.teaching = TeachService(node, f"{under}/teach")
        self.crossings = Crossings(node, f"{under}/crossings")
        self.published_at = 0.0  # time.monotonic()
        self._detections = publisher_on(node, Detection3DArray, f"{under}/detections", 5)
        self._detections_2d = publisher_on(node, Detection2DArray, f"{under}/detections_2d", 5)
        self._tracks = publisher_on(node, TrackArray, f"{under}/tracks", 5)
        self._markers = publisher_on(node, MarkerArray, f"{under}/markers", 1)
        self._obstacles = publisher_on(node, PointCloud2, f"{under}/obstacles", 1)
        self._clearing = publisher_on(node, PointCloud2, f"{under}/clearing", 1)
        self._debug_image = publisher_on(node, Image, f"{under}/debug_image", 1)
        self._stats = publisher_on(node, Stats, f"{under}/stats", 10)
        self._shown: Any = None  # the header of the last boxes

    def publish(self, result: FrameResult, spacing: float, decode_time: float, inference_time: float) -> None:
        """`spacing` is that of the obstacles' points, in metres. The times are in seconds."""
        self.teaching.image = result.rgb
        began, detections = time.perf_counter(), result.detections_message(make)
        self._detections.publish(detections)
        offer(self._detections_2d, result.detections_2d_message)
        if result.in_fixed is not None:
            offer(self._tracks, result.tracks_message)
        offer(self._obstacles, result.obstacles_message, spacing)
        offer(self._clearing, result.clearing_message)
        offer(self._markers, result.markers_message)
        offer(self._debug_image, result.debug_image_message)
        self._shown, self.published_at = detections.header, time.monotonic()

        stages = {"decode": decode_time, **result.stage_seconds, "publish": time.perf_counter() - began}
        self.health.frame_done(result.stamp, inference_time, stages)
        offer(self._stats, self.health.stats_message, result.stamp, result.view.optical_frame)

    def withdraw(self) -> None:
        """Publishes empty markers and obstacles.

        RViz and a costmap would otherwise keep a stopped camera's last boxes.
        """
        self.teaching.image = None
        if self._shown is not None:
            self._markers.publish(markers_message(make, self._shown, Detections.empty()))
            self._obstacles.publish(obstacles_message(make, self._shown, Detections.empty()))
            self._shown = None
