"""Says how the camera is taken to be mounted, and broadcasts the site's frame and one for RViz."""

import time
from contextlib import suppress
from typing import Any

import numpy as np
from rclpy.node import Node
from std_msgs.msg import Header

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.messages.geometry import transform_message
from ovmono3d_core.io.messages.viewpoint import (
    Lookup,
    Viewpoint,
    describe_mount,
    level_from_camera,
    site_from_camera,
)
from ovmono3d_ros.health import Health
from ovmono3d_ros.messages import LATCHED, make, message_type
from ovmono3d_ros.settings import Config
from ovmono3d_ros.transforms import NO_TF

_MOVING_MOUNT_LOG_SECONDS = 30.0
_LARGEST_SITE_TILT_DEG = 0.3


class MountReporter:
    """Logs one camera's mount, and broadcasts its frames."""

    def __init__(self, node: Node, health: Health) -> None:
        self._node, self._health = node, health
        self._static_tf: Any = None
        self._camera: Any = None
        self._mount = ""
        self._logged_at = 0.0

    def report(self, view: Viewpoint, config: Config, lookup_now: Lookup) -> None:
        """Call for each frame. Nothing is said twice, and a mount that moves is logged now and then."""
        camera, mount = view.camera, describe_mount(view.camera)
        (fx, _, cx), (_, fy, cy), _ = camera.K
        lens = "no" if camera.distortion is None else "fisheye" if camera.distortion.fisheye else "pinhole"
        text = (
            f"Camera {view.optical_frame!r}: {camera.width}x{camera.height}, fx {fx:.1f}, fy {fy:.1f}, "
            f"cx {cx:.1f}, cy {cy:.1f}, {lens} distortion"
        )
        identity = text, config.camera, config.frames, config.node.view_frame, view.level_frame
        overdue = time.monotonic() - self._logged_at > _MOVING_MOUNT_LOG_SECONDS
        if identity != self._camera or (mount != self._mount and overdue):
            self._health.info(
                f"{text}; {mount}" + (view.level_frame and f", from {view.level_frame!r} in TF")
            )
            self._health.warn("mount", _suspicion(view, config, lookup_now))
            self._logged_at = time.monotonic()
            self._camera, self._mount = identity, mount
            if view.optical_frame and (links := _links(view, config)):
                self._broadcast(links)

    def _broadcast(self, links: list[Any]) -> None:
        if (kind := message_type("tf2_msgs/msg/TFMessage")) is None:
            return self._health.warn("view_frame", f"view_frame and site_frame are not broadcast: {NO_TF}")
        # tf2_ros's own static broadcaster never updates a frame that it has sent.
        if self._static_tf is None:
            self._static_tf = self._node.create_publisher(kind, "/tf_static", LATCHED)
        self._static_tf.publish(kind(transforms=links))


def _links(view: Viewpoint, config: Config) -> list[Any]:
    """The transforms to broadcast.

    A surveyed site is the camera's parent, so that cameras can share it. Other frames are its children.
    """
    frames, optical = config.frames, view.optical_frame
    under = {config.node.view_frame, "" if frames.site_pose else frames.site_frame} - {""}
    links = [
        transform_message(make, Header(frame_id=optical), name, np.linalg.inv(level_from_camera(view.camera)))
        for name in sorted(under)
    ]
    if frames.site_pose:
        links.append(
            transform_message(
                make, Header(frame_id=frames.site_frame), optical, site_from_camera(view.camera, frames)
            )
        )
    return links


def _suspicion(view: Viewpoint, config: Config, lookup_now: Lookup) -> str:
    frames = config.frames
    if not view.optical_frame:
        return "The image has no frame_id, so RViz and TF cannot place the boxes; set optical_frame"
    if (
        not frames.optical_frame
        and view.optical_frame.endswith("_link")
        and "optical" not in view.optical_frame
    ):
        return (
            f"{view.optical_frame!r} is named like a body frame (x forward), but boxes are in optical axes "
            "(z forward); set optical_frame to the camera's optical frame"
        )
    if frames.site_pose and view.camera.up is not None:
        cosine = site_from_camera(view.camera, frames)[2, :3] @ view.camera.up
        if (tilt := np.degrees(np.arccos(min(cosine, 1)))) > _LARGEST_SITE_TILT_DEG:
            return (
                f"The ground is tilted {tilt:.1f} deg in {frames.site_frame!r}: camera_pitch_deg and "
                "camera_roll_deg disagree with site_pose. Take all three from one `ovmono3d calibrate`"
            )
    if frames.ground_frame.endswith("base_link") and not (
        frames.ground_offset or config.camera.camera_height
    ):
        footprint = frames.ground_frame.replace("base_link", "base_footprint")
        with suppress(InputError):
            if (height := lookup_now(footprint, frames.ground_frame)[2, 3]) > 0.01:
                return (
                    f"ground_frame {frames.ground_frame!r} is {height:.2f} m above {footprint!r}; "
                    "use that frame, or set ground_offset"
                )
    return ""
