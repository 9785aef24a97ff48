"""Faults that spoil a camera's boxes without stopping them, such as a frozen picture or a wrong unit."""

import zlib
from collections import deque
from dataclasses import replace

from ovmono3d_core.detections import Detections
from ovmono3d_core.geometry.intrinsics import check_intrinsics
from ovmono3d_core.io.pixels import depth_warning
from ovmono3d_core.modes import MODES
from ovmono3d_core.roadside.calibration.drift import PlaneWatch
from ovmono3d_ros.inputs import Frame, Scene
from ovmono3d_ros.settings import Config

_BUFFERS = 8  # a stalled driver may cycle through its last few
_FEWEST_REPEATS = 3
_SAMPLED_ROWS = 60
_OTHER_CLOCK_SECONDS = 3600


class _Repeats:
    def __init__(self) -> None:
        self._recent: deque[int] = deque(maxlen=_BUFFERS)
        self._count, self._since = 0, 0.0

    def seconds(self, value: int, now: float) -> float:
        """For how long values have been coming, and none was new."""
        self._count = self._count + 1 if value in self._recent else 0
        if not self._count:
            self._recent.append(value)
        if self._count <= 1:
            self._since = now
        return now - self._since if self._count >= _FEWEST_REPEATS else 0.0


class FrameChecks:
    """Checks one camera. Call it with each frame."""

    def __init__(self) -> None:
        self._stamps, self._pixels, self._plane = _Repeats(), _Repeats(), PlaneWatch()
        self._boxes_checked_at = 0.0

    def __call__(
        self, frame: Frame, scene: Scene, found: Detections, config: Config, now: int
    ) -> dict[str, str]:
        """A warning, or "" if all is well, for each subject that was checked.

        Args:
            frame: As it came.
            scene: As it was read.
            found: Its boxes, in the optical frame.
            config: The camera's.
            now: The node's clock, in nanoseconds.
        """
        camera, timeout = scene.view.camera, config.node.input_timeout
        warnings = {
            "pixels": self._frozen_pixels(frame, scene, timeout),
            "stamps": self._bad_stamps(frame, now, timeout),
            "intrinsics": check_intrinsics(camera, camera.cropped),
        }
        # The frames between two key frames say nothing new about the boxes.
        if (
            not config.frames.track
            or frame.received - self._boxes_checked_at >= config.stream.key_frame_interval
        ):
            self._boxes_checked_at = frame.received
            warnings |= {"depth unit": depth_warning(found, scene.depth, camera) or "", "plane": ""}
            if MODES[config.detector.mode].fixed_camera:
                tight = replace(found, boxes2d=found.tight_boxes2d)
                warnings["plane"] = self._plane.observe(camera, tight, config.detector.sizes)
        return warnings

    def _frozen_pixels(self, frame: Frame, scene: Scene, timeout: float) -> str:
        """A real sensor has noise, so even a still scene never gives the same pixels twice."""
        rows = scene.rgb[:: max(1, len(scene.rgb) // _SAMPLED_ROWS)]
        if (seconds := self._pixels.seconds(zlib.crc32(rows.tobytes()), frame.received)) > timeout:
            return f"The picture has not changed for {seconds:.1f} s: the camera or its driver may be stuck"
        return ""

    def _bad_stamps(self, frame: Frame, now: int, timeout: float) -> str:
        if frame.stamp == 0:
            return "Images have no stamp, so their age is unknown"
        if (seconds := self._stamps.seconds(frame.stamp, frame.received)) > timeout:
            return f"The images' stamp has not advanced for {seconds:.1f} s: the driver may be stuck"
        if (gap := abs(now - frame.stamp) / 1e9) > _OTHER_CLOCK_SECONDS:
            return f"Images are stamped {gap:.0f} s from the node's clock. Is use_sim_time right?"
        return ""
