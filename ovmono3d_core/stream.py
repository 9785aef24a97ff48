"""One camera over time."""

import time
from concurrent.futures import Executor
from dataclasses import replace
from typing import Protocol

import numpy as np
from pydantic import Field

from ovmono3d_core.detections import Detections
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.settings import DetectorSettings, Settings
from ovmono3d_core.tracking import Tracker, Tracks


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
    ) -> tuple[Detections, dict[str, float]]: ...


class Stream:
    """Turns one camera's frames into tracks. Make one with `Detector.stream`."""

    def __init__(self, detector: FrameDetector, settings: StreamSettings, executor: Executor | None) -> None:
        self.settings = settings
        self._detector, self._executor, self._tracker = detector, executor, Tracker()
        self._prompts = detector.settings.prompts

    def __call__(
        self,
        rgb: np.ndarray,
        camera: Camera,
        seconds: float,
        fixed_from_camera: np.ndarray | None = None,
        depth: np.ndarray | None = None,
        found: Detections | None = None,
    ) -> Tracks:
        """The tracks in this frame. `found` stands in for the detector's own boxes."""
        if self._prompts != self._detector.settings.prompts:
            self.reset()
        stages: dict[str, float] = {}
        if found is None:
            found, stages = self._detector.timed(rgb, camera, depth)
        started = time.perf_counter()
        tracks = self._tracker.update(found, seconds, fixed_from_camera)
        return replace(tracks, stage_seconds=stages | {"track": time.perf_counter() - started})

    def reset(self) -> None:
        """Forget every track. Ids are never used twice."""
        self._prompts = self._detector.settings.prompts
        self._tracker.reset()
