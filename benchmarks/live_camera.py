"""Plays a clip with known poses to the node, as a robot's camera and odometry would. Needs tf2_ros."""

import json
import time
from functools import cache
from pathlib import Path

import numpy as np
import rclpy
from std_msgs.msg import Header
from tf2_ros import TransformBroadcaster

from ovmono3d_core import Camera
from ovmono3d_core.io.images import read_rgb
from ovmono3d_core.io.messages.camera_info import info_message
from ovmono3d_core.io.messages.geometry import transform_message
from ovmono3d_core.io.messages.images import image_message
from ovmono3d_ros.harness import Client, Player
from ovmono3d_ros.messages import make

PROMPTS = ["mug", "book", "chair", "television"]


@cache
def odometry() -> TransformBroadcaster:
    """In a DDS participant of its own, as on a robot, so that it does not queue behind the images."""
    context = rclpy.Context()
    context.init(initialize_logging=False)
    return TransformBroadcaster(rclpy.create_node("odometry", context=context))


class Clip:
    """A video.json of frames at 30 Hz, each with K and world_from_camera. It plays forth and back."""

    def __init__(self, path: Path) -> None:
        rows = json.loads(path.read_bytes())["images"]
        self.camera = Camera(rows[0]["K"], rows[0]["width"], rows[0]["height"])
        images = [image_message(make, Header(), read_rgb(path.parent / row["file_path"])) for row in rows]
        frames = list(zip(images, (np.array(row["world_from_camera"]) for row in rows), strict=True))
        self.frames = frames + frames[-2:0:-1]


class LiveCamera:
    """Publishes NAME/image_raw and its pose in odom, from `offset` seconds into the clip, until stopped."""

    def __init__(self, client: Client, clip: Clip, name: str, rate: float, offset: float = 0.0) -> None:
        self._client, self._clip, self._name, self._rate = client, clip, name, rate
        self._began, self._tf = time.monotonic() - offset, odometry()
        self.sent = 0
        self.start()

    def start(self) -> None:
        self.player = Player(self._client, topic=f"{self._name}/image_raw", frame=f"{self._name}/optical")
        self._timer = self._client.node.create_timer(1 / self._rate, self._send)

    def stop(self) -> None:
        self._client.node.destroy_timer(self._timer)
        self.player.close()

    def _send(self) -> None:
        image, pose = self._clip.frames[int(30 * (time.monotonic() - self._began)) % len(self._clip.frames)]
        image.header = header = self.player.header()
        odom = Header(stamp=header.stamp, frame_id="odom")
        level = np.eye(4)  # at the camera, as the clip gives gravity but not the floor
        level[:3, :3] = pose[:3, :3].T
        links = (odom, header.frame_id, pose), (header, f"{self._name}/base_footprint", level)
        self._tf.sendTransform([transform_message(make, *link) for link in links])
        self.player.images.publish(image)
        self.player.infos.publish(info_message(make, header, self._clip.camera))
        self.sent += 1
