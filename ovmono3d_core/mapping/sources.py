"""What the map knows of each camera's stream."""

from dataclasses import dataclass, field

import numpy as np

from ovmono3d_core.detections import Detections

_SHORTEST_STEP, _LONGEST_STEP = 0.001, 10.0  # seconds; beyond them stamps are frozen, paused or reset
_LINK_SECONDS = 15.0  # longer than any track survives unseen


@dataclass
class Link:
    """The object that a track belongs to."""

    id: int
    row: int = -1  # in the map's table, if that row still has this id
    clock: float = 0.0


@dataclass
class Source:
    """`clock` and `odometer` start from the map's own, and only go forward."""

    clock: float
    odometer: float
    key_frame_clock: float
    pruned_at: float = 0.0
    seconds: float | None = None
    pose: np.ndarray | None = None  # map_from_camera
    map_from_fixed: np.ndarray | None = None
    step: np.ndarray = field(default_factory=lambda: np.eye(4))  # the camera's last move, in its own frame
    found: Detections = field(default_factory=Detections.empty)
    links: dict[int, Link] = field(default_factory=dict)  # by the track's id

    def advance(self, seconds: float, pose: np.ndarray | None, found: Detections) -> None:
        if self.seconds is not None:
            self.clock += min(max(seconds - self.seconds, _SHORTEST_STEP), _LONGEST_STEP)
        if self.pose is not None and pose is not None:
            self.step = np.linalg.solve(self.pose, pose)
            self.odometer += float(np.linalg.norm(self.step[:3, 3]))
        self.seconds, self.pose, self.found = seconds, pose, found
        if self.clock - self.pruned_at > 1:
            oldest, self.pruned_at = self.clock - _LINK_SECONDS, self.clock
            self.links = {track: link for track, link in self.links.items() if link.clock > oldest}
