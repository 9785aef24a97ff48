"""The result of tracking one frame."""

from dataclasses import dataclass, field, replace

import numpy as np

from ovmono3d_core.detections import Detections

# A velocity is known once its standard deviation is under walking pace, or under this share of the speed.
_WALKING_PACE, _KNOWN_SHARE = 1.5, 0.33


@dataclass(frozen=True, eq=False)
class Tracks:
    """The N objects tracked in one frame, in the fixed frame if the camera has a pose and else in its own.

    Attributes:
        detections: The filtered boxes. Their 2D boxes are those of this frame.
        ids: N positive numbers that last from frame to frame.
        velocities: Nx3, in metres a second. See `velocity_known`.
        velocity_covariances: Nx3x3.
        measured: N flags: whether the range was triangulated from the camera's motion.
        seconds: The frame's time.
        key_frame: Whether fresh detections came with this frame.
        searched: False while the networks are still busy with a new scene, when no tracks mean nothing.
        prompts: What was looked for, if that is known.
        source: A number that differs between trackers, whose ids may collide.
        stage_seconds: The time that each stage of this frame took.
        thumbnail: From a stream's key frame, a small grey copy of the picture, for an `ObjectMap`.
        camera_from_searched: If the detections came late, the 4x4 pose from which their picture was taken.
    """

    detections: Detections
    ids: list[int]
    velocities: np.ndarray
    velocity_covariances: np.ndarray
    measured: np.ndarray = field(default_factory=lambda: np.empty(0, bool))
    seconds: float = 0.0
    key_frame: bool = True
    searched: bool = True
    prompts: tuple[str, ...] = ()
    source: int = 0
    stage_seconds: dict[str, float] = field(default_factory=dict)
    thumbnail: np.ndarray | None = field(default=None, repr=False)
    camera_from_searched: np.ndarray | None = None

    def __post_init__(self) -> None:
        if not len(self.measured):
            object.__setattr__(self, "measured", np.zeros(len(self), bool))

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def velocity_known(self) -> np.ndarray:
        """N flags. Where one is false, the object may be standing or moving: do not show its velocity."""
        deviations = np.sqrt(np.trace(self.velocity_covariances, axis1=1, axis2=2))
        return deviations < np.maximum(_WALKING_PACE, _KNOWN_SHARE * np.linalg.norm(self.velocities, axis=1))

    def transformed(self, target_from_source: np.ndarray) -> "Tracks":
        """The same tracks in another frame. Velocities are turned, and stay relative to the fixed frame."""
        turn = target_from_source[:3, :3]
        return replace(
            self,
            detections=self.detections.transformed(target_from_source),
            velocities=self.velocities @ turn.T,
            velocity_covariances=turn @ self.velocity_covariances @ turn.T,
        )
