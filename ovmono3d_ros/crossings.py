"""Counts the road users that cross a fixed camera's lines, as `ovmono3d traffic` does in a recording."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
from ovmono3d.msg import Crossing
from rclpy.node import Node
from rclpy.time import Time

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.messages.pipeline import FrameResult, known_velocities
from ovmono3d_core.io.messages.viewpoint import site_from_camera
from ovmono3d_core.roadside.traffic.counting import LineCounter, on_the_road
from ovmono3d_core.roadside.traffic.site import Site
from ovmono3d_ros.messages import publisher_on
from ovmono3d_ros.settings import Config


class Crossings:
    """Counts one camera's crossings, for as long as the node runs."""

    def __init__(self, node: Node, topic: str) -> None:
        self._publisher = publisher_on(node, Crossing, topic, 100)
        self._counts: Counter[tuple[str, str, str]] = Counter()
        self._counter: LineCounter | None = None
        self._placed_for: Any = None

    def update(self, result: FrameResult, config: Config) -> str:
        """Publish the crossings that this frame completes. Returns why nothing can be counted, or ""."""
        settings, view, tracks = config.counting, result.view, result.in_fixed
        if not settings.lines:
            return ""
        if tracks is None or view.camera.measured().ground is None:
            return "Nothing is counted: lines need track, and the camera's height and pitch"
        pose = site_from_camera(view.camera, config.frames)
        subject = settings, view.camera.K.tolist(), pose.round(3).tolist()
        if self._counter is None or subject != self._placed_for:
            try:
                lines = on_the_road(settings.lines, settings.lines_in_metres, Site(view.camera, pose))
            except InputError as error:
                return f"Nothing is counted: {error}"
            self._counter, self._placed_for = LineCounter(lines), subject

        if view.fixed_from_camera is not None:
            pose = pose @ np.linalg.inv(view.fixed_from_camera)
        tracks = replace(tracks, velocities=known_velocities(tracks))
        for line, direction, number, label, seconds, speed in self._counter.update(tracks.transformed(pose)):
            self._counts[line, direction, label] += 1
            stamp, count = (
                Time(nanoseconds=round(seconds * 1e9)).to_msg(),
                self._counts[line, direction, label],
            )
            names = {"line": line, "direction": direction, "id": str(number), "label": label}
            self._publisher.publish(Crossing(stamp=stamp, speed=speed, count=count, **names))
        return ""
