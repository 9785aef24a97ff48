"""An `ObjectMap` in a TF frame, and its messages. The node and bags share this."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.map_file import load_map, save_map
from ovmono3d_core.io.messages.detections import detections_message
from ovmono3d_core.io.messages.markers import markers_message
from ovmono3d_core.io.messages.obstacles import obstacles_message
from ovmono3d_core.io.messages.types import Make
from ovmono3d_core.io.messages.viewpoint import Lookup, Viewpoint, usual_names
from ovmono3d_core.object_map import ObjectMap
from ovmono3d_core.settings import Settings
from ovmono3d_core.tracking import Tracks

log = logging.getLogger(__name__)

_OBSTACLE_RANGE = 15.0  # metres; more than a local costmap covers


class MapSettings(Settings):
    """Where still objects are remembered. That needs tracking, and the camera's poses."""

    map_frame: str = Field(
        "",
        frozen=True,
        description="The TF frame of the object map. Empty: that of map_file, or map if TF has it, or else "
        "the fixed frame.",
    )
    map_file: str = Field(
        "",
        frozen=True,
        description="The map is loaded from this file if it exists, and saved to it.",
    )


class FramedMap:
    """The map that all cameras fill. Any thread may call it.

    Args:
        settings: Its frame and file. The file is loaded if it exists.

    Attributes:
        remembered: The map itself.
        frame: The name of its frame, or "" until a camera has had a pose.
        stamp: Of the last image that had a pose, or None.
        problem: Why the last image with a pose could not be placed in the map, or "".
    """

    def __init__(self, settings: MapSettings) -> None:
        self._settings, self.path = (
            settings,
            Path(settings.map_file).expanduser() if settings.map_file else None,
        )
        self.remembered, self.frame = ObjectMap(), settings.map_frame
        if self.path is not None and self.path.exists():
            self.remembered, frame = load_map(self.path)
            if self.frame not in ("", frame) and len(self.remembered.objects):
                raise InputError(f"the map {self.path} is in {frame!r}, but map_frame is {self.frame!r}")
            self.frame = frame if len(self.remembered.objects) else self.frame
            log.info("Loaded %d objects in %r from %s", len(self.remembered.objects), frame, self.path)
            if len(self.remembered.objects) and frame.rpartition("/")[2] == "odom":
                log.warning("That map is misplaced if odometry has restarted: then call ~/clear_map")
        self._frame_is_given = self._has_frame = bool(self.frame)
        self._map_from: dict[str, np.ndarray] = {}  # the last that TF gave, for each fixed frame
        self._position = np.zeros(3)
        self.stamp: Any = None
        self.problem = ""

    def update(
        self, tracks: Tracks, view: Viewpoint, stamp: Any, depth: np.ndarray | None, lookup: Lookup
    ) -> list[int]:
        """Take in one frame, and give the ids that its tracks have for all cameras.

        Args:
            tracks: As the stream gave them.
            view: The frame's.
            stamp: The image's.
            depth: Metres, registered to the image.
            lookup: For the fixed frame in the map's. It must not wait, and may give an older transform.
        """
        with self.remembered.lock:
            pose, map_from_fixed = view.fixed_from_camera, None
            if pose is not None:
                if tracks.key_frame or not self._has_frame:
                    self._locate(view.fixed_frame, lookup)
                map_from_fixed = (
                    None if view.fixed_frame == self.frame else self._map_from.get(view.fixed_frame)
                )
                if map_from_fixed is None and view.fixed_frame != self.frame:
                    self.problem = f"TF does not join {view.fixed_frame!r} to the map's {self.frame!r}"
                    pose = None
                else:
                    self._position = (pose if map_from_fixed is None else map_from_fixed @ pose)[:3, 3]
                    self.stamp, self.problem = stamp, ""
            return self.remembered.update(tracks, view.camera, pose, map_from_fixed, depth)

    def clear(self) -> None:
        """Forget every object, and the frame unless it was named."""
        with self.remembered.lock:
            self.remembered.clear()
            self._frame_is_given = self._has_frame = bool(self._settings.map_frame)

    def save(self) -> None:
        """Write `map_file` whole, if it is set and the map has a frame."""
        if self.path is not None and self.frame:
            save_map(self.remembered, self.path, self.frame)

    def map_message(self, make: Make) -> Any:
        """A Detection3DArray."""
        with self.remembered.lock:
            objects, header = self.remembered.objects, self.header(make)
        return detections_message(make, header, objects.detections, objects.ids)

    def map_markers_message(self, make: Make) -> Any:
        with self.remembered.lock:  # with no stamp, RViz shows them however old they are
            objects, header = self.remembered.objects, make("std_msgs/msg/Header", frame_id=self.frame)
        return markers_message(make, header, objects.detections, objects.ids)

    def map_obstacles_message(self, make: Make, spacing: float) -> Any:
        """The surfaces of the objects around the camera, with points `spacing` metres apart."""
        with self.remembered.lock:
            found, header = self.remembered.objects.detections, self.header(make)
        near = np.linalg.norm(found.centers - self._position, axis=1) < _OBSTACLE_RANGE
        return obstacles_message(make, header, found[near], spacing)

    def header(self, make: Make) -> Any:
        stamp = {} if self.stamp is None else {"stamp": self.stamp}
        return make("std_msgs/msg/Header", frame_id=self.frame, **stamp)

    def _locate(self, fixed: str, lookup: Lookup) -> None:
        """Choose the map's frame, and find the fixed frame in it. TF may get `map` long after `odom`."""
        usual = [] if self._frame_is_given else usual_names("map", fixed)
        for frame in [*usual, self.frame if self._has_frame else fixed]:
            with suppress(InputError):
                map_from_fixed = np.eye(4) if frame == fixed else lookup(frame, fixed)
                if frame != self.frame:
                    if self._has_frame:
                        self.remembered.transform(lookup(frame, self.frame))
                    self.frame, self._map_from = frame, {}
                    log.info("Remembering objects in %r", frame)
                self._map_from[fixed], self._has_frame = map_from_fixed, True
                return
