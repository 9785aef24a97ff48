"""The way from a decoded image to its result messages, which the node and bags share."""

import logging
import time
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.errors import InputError
from ovmono3d_core.io.drawing import draw_overlay, track_captions
from ovmono3d_core.io.messages.detections import detections_2d_message, detections_message, tracks_message
from ovmono3d_core.io.messages.geometry import nanoseconds
from ovmono3d_core.io.messages.images import image_message
from ovmono3d_core.io.messages.lifting import lift_message
from ovmono3d_core.io.messages.markers import markers_message
from ovmono3d_core.io.messages.obstacles import clearing_message, obstacles_message
from ovmono3d_core.io.messages.types import Make
from ovmono3d_core.io.messages.viewpoint import Lookup, Viewpoint, describe_poses

if TYPE_CHECKING:
    from ovmono3d_core.detector import Detector
    from ovmono3d_core.io.messages.mapping import FramedMap
    from ovmono3d_core.stream import StreamSettings
    from ovmono3d_core.tracking import Tracks

log = logging.getLogger(__name__)


def known_velocities(tracks: "Tracks") -> np.ndarray:
    """Nx3, with NaN for those that are unknown."""
    return np.where(tracks.velocity_known[:, None], tracks.velocities, np.nan)


@dataclass(frozen=True)
class FrameResult:
    """What one image gave. Each `*_message` method builds the message of the node's topic of that name.

    Attributes:
        stamp: The image's stamp, as a builtin_interfaces Time.
        rgb: The image, HxWx3 uint8.
        view: Its camera and frames.
        in_camera: The boxes in the optical frame.
        in_fixed: The tracks as the stream gave them: in `view.fixed_frame` if there is one, else in the
            optical frame. None without tracking.
        stage_seconds: The time that each stage took.
    """

    stamp: Any
    rgb: np.ndarray
    view: Viewpoint
    in_camera: Detections
    in_fixed: "Tracks | None"
    stage_seconds: dict[str, float]

    @cached_property
    def tracks(self) -> "Tracks | None":
        """The tracks in the output frame."""
        pose = self.view.output_from_fixed
        return self.in_fixed if self.in_fixed is None or pose is None else self.in_fixed.transformed(pose)

    @cached_property
    def detections(self) -> Detections:
        """The boxes in the output frame."""
        return self.view.to_output(self.in_camera) if self.tracks is None else self.tracks.detections

    @property
    def _ids(self) -> list[int] | None:
        return None if self.in_fixed is None else self.in_fixed.ids

    def _header(self, make: Make, frame: str = "") -> Any:
        return make("std_msgs/msg/Header", stamp=self.stamp, frame_id=frame or self.view.output_frame)

    def detections_message(self, make: Make) -> Any:
        return detections_message(make, self._header(make), self.detections, self._ids)

    def detections_2d_message(self, make: Make) -> Any:
        header = self._header(make, self.view.optical_frame)
        return detections_2d_message(make, header, self.in_camera, self._ids)

    def tracks_message(self, make: Make) -> Any:
        """Only with tracking."""
        assert self.tracks is not None
        motion = self.tracks.ids, self.tracks.velocities, self.tracks.velocity_covariances
        return tracks_message(make, self._header(make), self.detections, *motion)

    def markers_message(self, make: Make) -> Any:
        velocities = None if self.tracks is None else known_velocities(self.tracks)
        return markers_message(make, self._header(make), self.detections, self._ids, velocities)

    def obstacles_message(self, make: Make, spacing: float) -> Any:
        return obstacles_message(make, self._header(make), self.detections, spacing)

    def clearing_message(self, make: Make) -> Any:
        return clearing_message(make, self._header(make, self.view.optical_frame), self.view.up)

    def debug_image_message(self, make: Make) -> Any:
        return image_message(make, self._header(make, self.view.optical_frame), self.overlay())

    def overlay(self) -> np.ndarray:
        """The image with its boxes drawn, and with tracking their ids and speeds."""
        captions = None if self.in_fixed is None else track_captions(self.in_fixed)
        return draw_overlay(self.rgb, self.view.camera, self.in_camera, captions=captions)


def _no_tf(target: str, source: str) -> np.ndarray:
    raise InputError(f"no transform from {source!r} to {target!r}")


class CameraPipeline:
    """One camera's images, in order, through a `Stream` or one by one through the detector.

    Args:
        detector: May be shared with other cameras.
        tracking: The stream's settings, or None for independent frames. It may be changed between frames.
        executor: Runs key frames in the background, for a live camera.
        objects_map: Remembers what the tracks show, and gives them ids that all of its cameras share.
    """

    def __init__(
        self,
        detector: "Detector",
        tracking: "StreamSettings | None",
        executor: Executor | None = None,
        objects_map: "FramedMap | None" = None,
    ) -> None:
        self.tracking, self._map = tracking, objects_map
        self.detector, self._stream = detector, detector.stream(executor)
        self._frames: tuple[str, str] | None = None  # the optical and the fixed frame of the tracks

    def __call__(
        self,
        header: Any,
        rgb: np.ndarray,
        view: Viewpoint,
        depth: np.ndarray | None = None,
        boxes: Any = None,
        seconds: float | None = None,
        map_lookup: Lookup = _no_tf,
    ) -> FrameResult:
        """Process the next image.

        Args:
            header: The image's own header.
            rgb: HxWx3 uint8.
            view: From `locate`.
            depth: Metres, registered to the image.
            boxes: Another detector's Detection2DArray, which is lifted in place of our own boxes.
            seconds: The time of the image, if not its stamp.
            map_lookup: TF for the fixed frame in the map's. It must not wait.
        """
        found, stages = None, {}
        if boxes is not None:
            started = time.perf_counter()
            found = lift_message(self.detector, boxes, header.frame_id, rgb, view, depth)
            stages = {"lift": time.perf_counter() - started}
        if self.tracking is None:
            self._frames = None
            if found is None:
                found, stages = self.detector.timed(rgb, view.camera, depth)
            return FrameResult(header.stamp, rgb, view, found, None, stages)

        if self._frames != (view.optical_frame, view.fixed_frame):
            log.info("Tracking %s", describe_poses(view))
            self._frames = view.optical_frame, view.fixed_frame
            self._stream.reset()
        self._stream.settings, pose = self.tracking, view.fixed_from_camera
        seconds = nanoseconds(header.stamp) / 1e9 if seconds is None else seconds
        tracks = self._stream(rgb, view.camera, seconds, pose, depth, found)
        if self._map is not None:
            started = time.perf_counter()
            tracks = replace(tracks, ids=self._map.update(tracks, view, header.stamp, depth, map_lookup))
            tracks.stage_seconds["map"] = time.perf_counter() - started
        found = tracks.detections if pose is None else tracks.detections.transformed(np.linalg.inv(pose))
        return FrameResult(header.stamp, rgb, view, found, tracks, stages | tracks.stage_seconds)

    def reset(self) -> None:
        """End every track."""
        self._stream.reset()
