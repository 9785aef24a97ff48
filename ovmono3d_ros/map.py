"""The object map's topics, services and file."""

import time
from threading import Lock, Thread
from typing import Any

import numpy as np
from ovmono3d.srv import Nearest
from rclpy.node import Node
from rclpy.time import Time
from sensor_msgs.msg import PointCloud2
from std_srvs.srv import Trigger
from vision_msgs.msg import Detection3DArray
from visualization_msgs.msg import MarkerArray

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.messages.detections import detections_message
from ovmono3d_core.io.messages.mapping import FramedMap
from ovmono3d_ros.health import Health, explain
from ovmono3d_ros.messages import LATCHED, make, message_type, offer, publisher_on
from ovmono3d_ros.moveit import COLLISION_OBJECT, CollisionScene
from ovmono3d_ros.settings import Config
from ovmono3d_ros.transforms import Transforms

_PUBLISH_SECONDS, _SAVE_SECONDS = 0.5, 3.0
_REST = 10  # times the work's own processor time, so that a large map leaves the cameras their time


class MapServer:
    """Publishes and saves the map in a thread of its own, from start to `close`.

    Attributes:
        map: For the cameras to fill.
        config: The node's. Keep it current.
    """

    def __init__(self, node: Node, config: Config, transforms: Transforms, health: Health) -> None:
        self.map, self.config = FramedMap(config.map), config
        self._transforms, self._health = transforms, health
        self._objects = publisher_on(node, Detection3DArray, "~/map", LATCHED)
        self._markers = publisher_on(node, MarkerArray, "~/map_markers", LATCHED)
        self._obstacles = publisher_on(node, PointCloud2, "~/map_obstacles", 1)
        self._scene = (
            CollisionScene(node, config.node.collision_topic) if message_type(COLLISION_OBJECT) else None
        )
        node.create_service(Nearest, "~/nearest", self._nearest)
        node.create_service(Trigger, "~/clear_map", self._clear)
        self._revisions = {"file": self.map.remembered.revision}  # what each output last got
        self._saved_at, self._closed = 0.0, False
        self._publishing, self._saving = Lock(), Lock()
        Thread(target=self._run, daemon=True).start()

    def close(self) -> None:
        """Save what has changed, and stop."""
        self._save()
        with self._publishing:
            self._closed = True

    def _run(self) -> None:
        while True:
            began = time.thread_time()
            with self._publishing:
                if self._closed:
                    return
                try:
                    self._publish()
                    self._health.warn(
                        "map", self.map.problem and f"Nothing is remembered: {self.map.problem}"
                    )
                except Exception as error:
                    self._health.error("map", f"Cannot publish the map: {explain(error)}")
            if time.monotonic() - self._saved_at > _SAVE_SECONDS:
                self._save()
            time.sleep(max(_PUBLISH_SECONDS, _REST * (time.thread_time() - began)))

    def _is_new_to(self, output: str) -> bool:
        before, self._revisions[output] = self._revisions.get(output), self.map.remembered.revision
        return before != self._revisions[output]

    def _publish(self) -> None:
        if not self.map.frame:
            return
        if self._is_new_to("objects"):
            self._objects.publish(self.map.map_message(make))
        if self._markers.get_subscription_count() and self._is_new_to("markers"):
            self._markers.publish(self.map.map_markers_message(make))
        if self.map.stamp is not None:  # again and again, as a costmap measures range from where it was sent
            offer(self._obstacles, self.map.map_obstacles_message, self.config.node.obstacle_spacing)
        if self._scene is not None:
            self._scene.publish(self.map)

    def _save(self) -> None:
        with self._saving:
            try:
                if self._is_new_to("file"):
                    self._saved_at = time.monotonic()
                    self.map.save()
                    self._health.clear("map file")
            except OSError as error:
                del self._revisions["file"]
                self._health.error("map file", f"The map is not being saved: {error}")

    def _nearest(self, request: Nearest.Request, _: Any) -> Nearest.Response:
        frame, map_from_frame = request.frame_id.lstrip("/") or self.map.frame, np.eye(4)
        if not self.map.frame:
            return Nearest.Response(message="there is no map yet: it needs tracking and the camera's poses")
        if frame != self.map.frame:
            self._transforms.listen()
            try:
                map_from_frame = self._transforms.latest(self.map.frame, frame)
            except InputError as error:
                return Nearest.Response(message=f"no transform from {frame!r} to {self.map.frame!r}: {error}")
        nearest = self.map.remembered.nearest(map_from_frame[:3, 3], request.label.strip())
        if not len(nearest):
            return Nearest.Response(message=f"the map has no {request.label.strip() or 'object':.200}")
        found = nearest.detections.transformed(np.linalg.inv(map_from_frame))
        stamp = Time(nanoseconds=max(round(nearest.last_seen[0] * 1e9), 0)).to_msg()
        header = make("std_msgs/msg/Header", stamp=stamp, frame_id=frame)
        (detection,) = detections_message(make, header, found, nearest.ids).detections
        return Nearest.Response(
            found=True, distance=float(np.linalg.norm(found.centers)), detection=detection
        )

    def _clear(self, *_: Any) -> Trigger.Response:
        count = len(self.map.remembered.objects)
        self.map.clear()
        return Trigger.Response(success=True, message=f"forgot {count}")
