"""One object's observations, with the class, size and path that are estimated from them."""

from functools import cached_property

import numpy as np

from ovmono3d_core.geometry.boxes2d import box_areas
from ovmono3d_core.roadside.traffic.site import Site
from ovmono3d_core.roadside.traffic.smoothing import STEP, Path, is_cut, smooth

MIN_DETECTIONS = 3
STRETCH = 8.0  # metres
_CREEPING, _SLOWEST_CREEP, _FASTEST_CREEP = 0.4, 0.5, 1.5  # lengths a second; metres a second
_CONFIDENT_SCORE = 0.5  # a score
_SLIP = 0.15  # of its length: how far an object's middle seems to move when it is partly hidden
_VELOCITY_SLIP = 0.7  # metres a second
_LONGEST_FOLLOWED = 0.45  # seconds after a detection; then the points may be another's
_LEAD = 0.25  # seconds for which a newcomer is in view before the networks next run, on average


class Track:
    """Made from `OBSERVATION`s in order of time, of which at least one is a detection.

    Attributes:
        rows: Those that are detections, or soon after one.
        detected: The detections alone; the first is at `start` and the last at `end`.
        label: The number of the prompt with the most weight.
        size: The weighted median of that prompt's sizes.
        creeping: The speed under which it may be waiting. A walker's is less than a car's.
    """

    def __init__(self, rows: np.ndarray, site: Site) -> None:
        self.detected = detected = rows[rows["score"] > 0]
        since = rows["seconds"] - np.maximum.accumulate(np.where(rows["score"] > 0, rows["seconds"], -np.inf))
        self.rows, self._site = rows[since < _LONGEST_FOLLOWED], site
        self.start, self.end = detected["seconds"][[0, -1]]
        whole = (1.05 - np.maximum(detected["hidden"], is_cut(detected["box"], site))) * detected["score"]
        self._weights = whole * np.sqrt(box_areas(detected["box"]))  # near, whole boxes count most
        self.label = int(np.bincount(detected["label"], self._weights).argmax())
        own = detected["label"] == self.label
        order = np.argsort(detected["size"][own], axis=0)
        shares = self._weights[own][order].cumsum(axis=0)
        self.size = detected["size"][own][
            order[(shares >= shares[-1] / 2).argmax(axis=0), range(3)], range(3)
        ]
        self.size_deviations = np.sqrt(np.average((detected["size"] - self.size) ** 2, 0, self._weights))
        self.height = min(float(self.size[2]), site.position[2]) / 2  # of its middle
        self.creeping = float(np.clip(_CREEPING * self.size[0], _SLOWEST_CREEP, _FASTEST_CREEP))

    @cached_property
    def path(self) -> Path:
        return smooth(self.rows, self.height, self._site, _LEAD)

    @cached_property
    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        """Its states (2x4) and their covariances at its first and last detections."""
        path = self.path
        points = np.abs(path.seconds - [[self.start], [self.end]]).argmin(axis=1)
        slip = np.diag([1, 1, 0, 0]) * (_SLIP * self.size[0]) ** 2 + np.diag([0, 0, 1, 1]) * _VELOCITY_SLIP**2
        return path.states[points], path.covariances[points] + slip

    @cached_property
    def courses(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The times at which it moves, and its displacements over the `STRETCH` before and after each, as x +
        iy.
        """
        seconds, states, _ = self.path
        speeds = np.hypot(*states[:, 2:].T)
        moving = speeds > self.creeping
        places, ways = states[moving, :2] @ (1, 1j), STEP * speeds[moving].cumsum()
        if not moving.any():
            return seconds[:0], places, places
        before, after = (np.interp(ways + way, ways, places) for way in (-STRETCH, STRETCH))
        return seconds[moving], places - before, after - places

    @property
    def is_confirmed(self) -> bool:
        """Whether it is a real object.

        A false box seldom repeats, but a fast vehicle may get only two confident detections.
        """
        scores, ids = self.detected["score"], self.detected["track"]
        return len(scores) >= MIN_DETECTIONS or (
            len(scores) == 2 and scores.min() > _CONFIDENT_SCORE and ids[1] > 0
        )

    @property
    def heading(self) -> float:
        """Its heading from appearance, in radians. Detections agree on its axis more than on its front."""
        fronts = np.exp(1j * self.detected["yaw"])
        axis = np.sqrt(self._weights @ fronts**2)
        return float(np.angle(axis if (self._weights @ fronts * axis.conjugate()).real >= 0 else -axis))

    def followed_by(self, later: "Track") -> "Track":
        rows = self.rows[self.rows["seconds"] < later.start], later.rows[later.rows["seconds"] >= later.start]
        return Track(np.concatenate(rows), self._site)
