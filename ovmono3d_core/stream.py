"""One camera over time: the networks on key frames, and corner points in between."""

import math
import time
from concurrent.futures import Executor, Future, wait
from typing import NamedTuple, Protocol

import cv2
import numpy as np
from pydantic import Field

from ovmono3d_core.detect.region import stands_in
from ovmono3d_core.detections import Detections
from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.settings import DetectorSettings, Settings
from ovmono3d_core.tracking import Tracks
from ovmono3d_core.tracking.batches import lengths
from ovmono3d_core.tracking.clock import time_step
from ovmono3d_core.tracking.following import follow
from ovmono3d_core.tracking.frames import Frame, to_gray
from ovmono3d_core.tracking.objects import Objects, report, to_rows
from ovmono3d_core.tracking.points import Points
from ovmono3d_core.tracking.poses import UNMOVED, Odometry, checked_pose, shift_of
from ovmono3d_core.tracking.warm_up import warm_up

_CUT_SHARE = 0.25  # of the points; if no more are found again and the picture has changed, the scene has
_CHANGED_SHARE = 0.5  # of a key frame's points; with fewer left, the view has changed
_EARLIEST = 0.3  # of the interval: how soon after a key frame lost points may bring on the next
_NEW_PARALLAX = np.radians(1.5)
_USUAL_PERIOD, _SLOW_PERIOD = 1 / 30, 0.25  # seconds from frame to frame
_WAIT_AFTER_CUT = 0.5  # seconds; the networks may be busy with other cameras

Stages = dict[str, float]


class StreamSettings(Settings):
    """How a camera is followed over time."""

    key_frame_interval: float = Field(
        1 / 3,
        ge=0,
        le=10,
        description="With track: the longest time between two runs of the networks (seconds), and so "
        "before a new object appears. 0 runs them on every frame.",
    )


class FrameDetector(Protocol):
    """What a stream needs of a `Detector`."""

    @property
    def settings(self) -> DetectorSettings: ...

    def timed(
        self, rgb: np.ndarray, camera: Camera, depth: np.ndarray | None = None
    ) -> tuple[Detections, Stages]: ...


class _KeyFrame(NamedTuple):
    frame: Frame
    result: Future[tuple[Detections, Stages]]


class Stream:
    """Turns one camera's frames into tracks. Make one with `Detector.stream`, and call it from one thread."""

    def __init__(self, detector: FrameDetector, settings: StreamSettings, executor: Executor | None) -> None:
        warm_up()
        self.settings = settings
        self._detector, self._executor, self._searched = detector, executor, detector.settings
        self._objects = Objects()
        self._subject: object = None
        self._pending: _KeyFrame | None = None
        self._period, self._returned_at = _USUAL_PERIOD, -math.inf
        self.reset()

    def reset(self) -> None:
        """Forget every track, as when the fixed frame changes. Ids are never used twice."""
        self._last: Frame | None = None
        self._scene: Frame | None = None  # the last frame that had points
        self._odometry: Odometry | None = None
        self._has_waited = False  # for the networks, in the last call
        self._objects.tracker.reset()
        self._start_scene()

    def __call__(
        self,
        rgb: np.ndarray,
        camera: Camera,
        seconds: float,
        fixed_from_camera: np.ndarray | None = None,
        depth: np.ndarray | None = None,
        found: Detections | None = None,
    ) -> Tracks:
        """The objects in the camera's next frame, best first.

        Args:
            rgb: The picture, HxWx3 uint8.
            camera: Its calibration and mount.
            seconds: When it was taken.
            fixed_from_camera: The camera's 4x4 pose in a fixed frame such as odom. With it, ranges are
                triangulated and the result is in that frame. Without it, the result is in the camera's.
            depth: HxW metres, registered to the picture. Key frames use it.
            found: Another detector's boxes for this picture, in the camera's frame, in place of our own.
        """
        started = time.perf_counter()
        frame = self._next_frame(rgb, camera, seconds, fixed_from_camera)
        self._follow(frame)
        followed = time.perf_counter()

        if found is not None:
            self._start_key_frame(frame, _finished(found, {}))
        elif self._pending is None and self._key_frame_is_due():
            self._start_key_frame(frame, self._detect(rgb, camera, depth, idle=started - self._returned_at))
        else:
            self._has_waited = False
        detected = time.perf_counter()

        searched = None if self._pending is None else self._pending.frame
        stages = self._take_key_frame(frame)
        if stages is None:
            self._triangulate(frame)
        tracks = self._tracks(frame, None if stages is None else searched)
        self._returned_at = time.perf_counter()
        tracks.stage_seconds.update(
            stages or {}, follow=followed - started, track=self._returned_at - detected
        )
        return tracks

    def _start_scene(self) -> None:
        self._points = Points()
        self._triangulated: Frame | None = None
        self._start_search()

    def _start_search(self) -> None:
        if self._pending is not None:
            self._pending.result.cancel()
        self._pending, self._since_key_frame, self._has_changed = None, math.inf, False
        self._longest_wait: float | None = None
        self._objects.clear()

    def _next_frame(self, rgb: np.ndarray, camera: Camera, seconds: float, pose: np.ndarray | None) -> Frame:
        """Also starts again if the clock, the picture's size or the detector's settings have changed."""
        shape = camera.height, camera.width, 3
        if not isinstance(rgb, np.ndarray) or rgb.dtype != np.uint8 or rgb.shape != shape:
            given = f"{rgb.shape} {rgb.dtype}" if isinstance(rgb, np.ndarray) else type(rgb).__name__
            raise InputError(f"for this camera the image must be a {shape} array of uint8 RGB, not {given}")
        pose = None if pose is None else checked_pose(pose)
        last, settings, seconds = self._last, self._detector.settings, float(seconds)
        subject = shape, settings.prompts, pose is None
        elapsed = time_step(-math.inf if last is None else last.seconds, seconds)
        if last is None or elapsed is None or subject != self._subject:
            self.reset()
        else:
            seconds, self._period = last.seconds + elapsed, elapsed or self._period
            self._since_key_frame += self._period  # so that frozen stamps do not stop the networks
            if settings is not self._searched and settings != self._searched:
                self._start_search()
        self._searched, self._subject = settings, subject

        if pose is None:
            return Frame(*to_gray(rgb), camera, seconds, None, np.zeros((2, 3)))
        if self._odometry is None:
            self._odometry = Odometry(pose)
        elif self._odometry.advance(pose, elapsed or 0.0):
            self._points.forget_views()
        return Frame(*to_gray(rgb), camera, seconds, self._odometry.pose, self._odometry.rates)

    def _follow(self, frame: Frame) -> None:
        last, self._last, count = self._last, frame, len(self._points)
        if last is None:
            return
        flow = self._points.follow(last, frame)
        self._scene = last if count else self._scene
        if len(self._points) > _CUT_SHARE * count or frame.looks_like(last):
            self._has_changed |= self._objects.follow(flow, last, frame)
            return
        self._start_scene()
        self._longest_wait = _WAIT_AFTER_CUT
        # Ids outlast a blank frame, and the large steps of a slow camera that knows its poses.
        is_slow = frame.pose is not None and self._period >= _SLOW_PERIOD
        if not (is_slow or frame.is_blank or (self._scene and frame.looks_like(self._scene))):
            self._objects.tracker.reset()

    def _key_frame_is_due(self) -> bool:
        interval = self.settings.key_frame_interval
        if self._has_changed or self._points.share_left < _CHANGED_SHARE:
            return self._since_key_frame >= _EARLIEST * interval or self._is_last_chance(interval)
        return self._is_last_chance(interval)

    def _is_last_chance(self, interval: float) -> bool:
        """Whether the next frame would be too late, with some room for uneven stamps."""
        return self._since_key_frame + 0.75 * self._period > interval

    def _detect(
        self, rgb: np.ndarray, camera: Camera, depth: np.ndarray | None, idle: float
    ) -> Future[tuple[Detections, Stages]]:
        if self._executor is None:
            return _finished(*self._detector.timed(rgb, camera, depth))
        # The caller may use its arrays again.
        result = self._executor.submit(
            self._detector.timed, rgb.copy(), camera, None if depth is None else depth.copy()
        )
        # Wait if there is nothing to follow yet, or if the camera is so slow that every frame is a key frame.
        # But the frames that a wait has cost look like a cut, and waiting for that too would never end.
        interval, is_behind = self.settings.key_frame_interval, self._has_waited and idle < _USUAL_PERIOD
        is_slow = self._period >= interval and idle >= interval / 2
        self._has_waited = is_slow or (self._since_key_frame == math.inf and not is_behind)
        if self._has_waited:
            wait([result], None if is_slow else self._longest_wait)
        return result

    def _start_key_frame(self, frame: Frame, result: Future[tuple[Detections, Stages]]) -> None:
        self._pending, self._since_key_frame, self._has_changed = _KeyFrame(frame, result), 0.0, False
        if not (len(self._points) or result.done()):  # points are what brings a late result forward
            self._points.renew(frame, np.empty((0, 4)), frame, np.empty((0, 4)))
        self._points.mark_key_frame()

    def _take_key_frame(self, frame: Frame) -> Stages | None:
        """Use the networks' result, if one has come. Returns the time that they took."""
        if self._pending is None or not self._pending.result.done():
            return None
        (key_frame, result), self._pending = self._pending, None
        found, stages = result.result()
        rows = to_rows(found)
        flow = self._points.renew(
            key_frame, found.tight_boxes2d, frame, self._objects.rows["box"]["tight_boxes2d"]
        )
        if key_frame is not frame and len(rows):
            follow(rows, flow, key_frame, frame)
        self._objects.detect(rows, found.labels, frame, self._points.pixels, self._points.depths(frame))
        self._triangulated = frame
        return stages

    def _triangulate(self, frame: Frame) -> None:
        """Between key frames, once the camera has moved enough to tell more."""
        if self._triangulated is None or not len(self._objects.rows):
            return
        travel = math.hypot(*shift_of(frame.camera_from(self._triangulated)))
        ranges = [math.hypot(*center) for center in self._objects.rows["box"]["centers"].tolist()]
        if travel > _NEW_PARALLAX * sum(ranges) / len(ranges):
            self._triangulated = frame
            if (depths := self._points.depths(frame)) is not None:
                self._objects.triangulate(frame, self._points.pixels, depths)

    def _tracks(self, frame: Frame, key_frame: Frame | None) -> Tracks:
        """`key_frame` is the one whose detections came with this frame, if any."""
        is_late = key_frame is not None and key_frame is not frame
        rows, settings = self._objects.shown(), self._searched
        if settings.region:
            rows = rows.compress(stands_in(settings.region, rows["box"]["tight_boxes2d"]))
        if settings.limits_range:
            ranges = lengths(rows["box"]["centers"])
            rows = rows.compress((ranges >= settings.min_range) & (ranges <= settings.max_range))
        rows = rows[: settings.max_detections]
        motion = report(rows, frame, UNMOVED if self._odometry is None else self._odometry.fixed_from_camera)
        return Tracks(
            self._objects.detections(rows),
            rows["id"].tolist(),
            *motion,
            measured=rows["box"]["measured"],
            seconds=frame.seconds,
            key_frame=key_frame is not None,
            searched=not self._objects.is_first,
            prompts=settings.prompts,
            source=self._objects.tracker.source,
            thumbnail=cv2.pyrDown(frame.gray) if key_frame else None,
            camera_from_searched=frame.camera_from(key_frame) if key_frame and is_late else None,
        )


def _finished(found: Detections, stages: Stages) -> Future[tuple[Detections, Stages]]:
    result: Future[tuple[Detections, Stages]] = Future()
    result.set_result((found, stages))
    return result
