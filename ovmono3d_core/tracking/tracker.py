"""Tracking by detection: the births, matches and deaths of tracks, and the boxes that they report."""

import itertools
import math
from dataclasses import replace

import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.tracking import motion, shape
from ovmono3d_core.tracking.association import Positions, associate
from ovmono3d_core.tracking.batches import joined, outer
from ovmono3d_core.tracking.clock import time_step
from ovmono3d_core.tracking.motion import BIAS, FREE, POSITION, STILL, VELOCITY
from ovmono3d_core.tracking.observations import OBSERVATION, observe
from ovmono3d_core.tracking.tracks import Tracks

# A track ends after a gap of both this many seconds and frames, so that slow cameras keep theirs too.
_GAP_SECONDS, _GAP_FRAMES = 1.5, 3

_BIAS_LIFETIME = 0.3  # camera travel, in ranges, over which the bias fades to 1/e
_VIEW_ERROR = 0.12  # a larger error of scale is one of size, which no new view changes
# Errors of bearing last for many frames too, so parallax says less than the filter adds up.
_PARALLAX_TRUST = 0.4
_SMALLEST_SCALE = 0.3
_MATCH_SLACK = 0.05  # of the longest side: how far a box may slip when part of the object is hidden
_STEADY_ERROR = 0.25  # the share by which a stated error of range varies while its cues stay the same

# For each model (still, cruising, agile, free). Large things move faster, so speeds are in body lengths.
_SPEED = np.array([0.0, 2.0, 2.0, 2.0])
_SPEED_CHANGE = np.array([0.0, 0.3, 1.5, 0.15])
_CAMERA_TURN_RATE = np.array([0.0, 0.0, 0.4, 0.0])  # radians a second, when the camera has no pose
_SUDDEN_TURN_RATE = 0.2  # allowed for in a second round of matching
_SHORTEST_BODY = 0.5  # metres: smaller things are carried

_TRACK = np.dtype(
    [
        ("id", int),
        ("count", int),  # of its observations
        ("frame", int),  # of the last one
        ("seconds", float),
        ("last", OBSERVATION),
        ("filter", motion.FILTER),
        ("shape", shape.SHAPE),
    ]
)
_sources = itertools.count(1)


class Tracker:
    """Tracks boxes alone. `Detector.stream` also uses the pictures, which is faster and more exact.

    Feed it every frame, empty ones too. Call `reset` when the prompts or the fixed frame change.
    """

    def __init__(self) -> None:
        self.source = next(_sources)
        self._ids = itertools.count(1)
        self._frame = 0
        self.reset()

    def reset(self) -> None:
        """Forget every track. Ids are never used twice."""
        self._tracks = np.empty(0, _TRACK)
        self._seconds = -math.inf
        self._viewpoint = np.zeros(3)
        self._posed = False

    def update(
        self,
        found: Detections,
        seconds: float,
        fixed_from_camera: np.ndarray | None = None,
        ids: np.ndarray | None = None,
        elsewhere: np.ndarray | None = None,
    ) -> Tracks:
        """A track for each of a frame's N detections, in their order.

        Args:
            found: The detections, in the camera's frame.
            seconds: The frame's time.
            fixed_from_camera: The camera's 4x4 pose. The result is in that fixed frame, if one is given.
            ids: N ids of the tracks that the detections are known to continue, with 0 for not known.
            elsewhere: The ids of tracks that are known to be none of the other detections.
        """
        posed, elapsed = fixed_from_camera is not None, time_step(self._seconds, seconds)
        if elapsed is None or posed != self._posed:
            self.reset()
            elapsed = 0.0
        pose = np.eye(4) if fixed_from_camera is None else fixed_from_camera
        travel, self._viewpoint = self._viewpoint - pose[:3, 3], pose[:3, 3].copy()
        self._frame, self._posed, self._seconds = self._frame + 1, posed, max(seconds, self._seconds)

        seen = observe(found, pose)
        ids = np.zeros(len(seen), int) if ids is None else ids
        self._predict(elapsed, travel)
        tracks, rows = self._match(seen, elapsed, ids, np.empty(0) if elsewhere is None else elsewhere)
        current, born = np.empty(len(seen), _TRACK), np.ones(len(seen), bool)
        current[rows], born[rows] = self._continued(self._tracks.take(tracks), seen.take(rows)), False
        if born.any():
            current[born] = self._started(seen[born], ids[born])

        mean, covariance = motion.mixture(current["filter"])
        result = self._report(current, mean, covariance.copy(), found, pose)
        # The gap since a track's last observation stands in for that until its next.
        gaps = np.maximum(self._seconds - current["seconds"], elapsed)
        motion.interact(current["filter"], mean, covariance, gaps)
        current["frame"], current["seconds"] = self._frame, self._seconds
        unseen = (self._tracks["id"][:, None] != current["id"]).all(axis=1)
        self._tracks = joined(current, self._tracks.compress(unseen))
        return result

    def _speeds(self, body_lengths: np.ndarray, seen: np.ndarray) -> np.ndarray:
        own = np.maximum(seen["size"].max(axis=1), _SHORTEST_BODY)[:, None] * body_lengths
        return own if self._posed else own + seen["range"][:, None] * _CAMERA_TURN_RATE

    def _predict(self, elapsed: float, travel: np.ndarray) -> None:
        recent = self._tracks["seconds"] >= self._seconds - _GAP_SECONDS
        self._tracks = self._tracks.compress(recent | (self._tracks["frame"] >= self._frame - _GAP_FRAMES))
        last, distance = self._tracks["last"], math.hypot(*travel)
        lasting = np.maximum(last["scale_error"] / _VIEW_ERROR, 1) ** 2
        motion.predict(
            self._tracks["filter"],
            elapsed,
            speed_changes=self._speeds(_SPEED_CHANGE, last),
            parallax=travel * last["scale_error"][:, None],
            range_errors=last["range_error"],
            bias_kept=np.exp(-distance / _BIAS_LIFETIME / (last["range"] * lasting)),
            slips=distance * last["slip"],
        )

    def _match(
        self, seen: np.ndarray, elapsed: float, ids: np.ndarray, elsewhere: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The paired tracks and observations."""
        track_ids = self._tracks["id"][:, None]
        alike = self._tracks["last"]["label"][:, None] == seen["label"]
        tracks, rows = (alike & (track_ids == ids)).nonzero()
        if ids.all():
            return tracks, rows
        allowed = alike & (ids == 0) & (track_ids != np.append(ids, elsewhere)).all(axis=1, keepdims=True)
        mean, covariance = motion.mixture(self._tracks["filter"])
        expected = Positions(mean[:, POSITION] - self._viewpoint, covariance[:, POSITION, POSITION])
        missed = self._frame - 1 - self._tracks["frame"]
        # Without a pose, what the first round leaves may have been swept aside by a turn of the camera.
        for turn in [0.0] if self._posed else [0.0, _SUDDEN_TURN_RATE * min(elapsed, 0.5)]:
            if not allowed.any():
                break
            slack = (_MATCH_SLACK * seen["size"].max(axis=1)) ** 2 + (turn * seen["range"]) ** 2
            covariances = seen["jitter"] + seen["covariance"] + slack[:, None, None] * np.eye(3)
            more = associate(
                expected, Positions(seen["center"] - self._viewpoint, covariances), allowed, missed
            )
            tracks, rows = np.append(tracks, more[0]), np.append(rows, more[1])
            allowed[tracks] = allowed[:, rows] = allowed[missed > 0] = False
        return tracks, rows

    def _started(self, seen: np.ndarray, ids: np.ndarray) -> np.ndarray:
        tracks = np.ones(len(seen), _TRACK)
        tracks["id"] = [known or next(self._ids) for known in ids]
        tracks["seconds"], tracks["last"], tracks["shape"] = self._seconds, seen, shape.start(seen)
        tracks["filter"] = motion.start(seen["center"], seen["jitter"], self._speeds(_SPEED, seen))
        return tracks

    def _continued(self, tracks: np.ndarray, seen: np.ndarray) -> np.ndarray:
        # When a cue comes or goes, or the border cuts a box, it jumps by about the change in its error.
        last, filters = tracks["last"], tracks["filter"]
        range_change = np.maximum(np.abs(1 - last["scale_error"] / seen["scale_error"]) - _STEADY_ERROR, 0)
        old_width, width = (np.sqrt(np.maximum(one["across"].trace(0, 1, 2), 1e-12)) for one in (last, seen))
        jumps = outer(range_change[:, None] * seen["range_error"])
        jumps += (1 - old_width / width)[:, None, None] ** 2 * seen["across"]
        filters["covariances"][..., POSITION, POSITION] += jumps[:, None]
        motion.correct(filters, seen["center"], seen["jitter"])

        stillness, gaps = filters["weights"][:, STILL] * self._posed, self._seconds - tracks["seconds"]
        tracks["shape"] = shape.average(tracks["shape"], seen, tracks["count"], gaps, stillness)
        tracks["last"] = seen
        tracks["count"] += 1
        return tracks

    def _report(
        self,
        tracks: np.ndarray,
        mean: np.ndarray,
        covariance: np.ndarray,
        found: Detections,
        pose: np.ndarray,
    ) -> Tracks:
        """Apparent positions, sizes and velocities with the error of scale taken out."""
        seen, turn = tracks["last"], pose[:3, :3]
        # The bias as if only part of the information beyond its prior, N(0, 1), had been gained.
        widening = 1 / (_PARALLAX_TRUST + (1 - _PARALLAX_TRUST) * np.minimum(covariance[:, BIAS, BIAS], 1))
        covariance[:, BIAS, BIAS] *= widening
        scales = 1 + _PARALLAX_TRUST * seen["scale_error"] * mean[:, BIAS] * widening
        scales = np.maximum(scales, _SMALLEST_SCALE)[:, None]
        unbias = np.eye(3, 7)[None].repeat(len(tracks), axis=0)
        unbias[..., BIAS] = -seen["range_error"] / scales
        position_covariances = unbias @ covariance @ unbias.swapaxes(1, 2) / scales[..., None] ** 2
        lasting = seen["covariance"] - outer(seen["range_error"])  # across the ray, where nothing reveals it
        boxes = replace(
            found,
            centers=self._viewpoint + (mean[:, POSITION] - self._viewpoint) / scales,
            sizes=tracks["shape"]["size"] / scales,
            rotations=shape.rotations(tracks["shape"], seen),
            covariances=lasting + position_covariances,
            rotation_covariances=turn @ found.rotation_covariances @ turn.T,
        )

        velocities, filters = mean[:, VELOCITY], tracks["filter"]
        errors = filters["covariances"][:, FREE, VELOCITY, VELOCITY]
        errors = errors + outer(filters["means"][:, FREE, VELOCITY] - velocities)
        errors += outer(seen["scale_error"][:, None] * velocities)
        motions = velocities / scales, errors / scales[..., None] ** 2
        return Tracks(boxes, tracks["id"].tolist(), *motions, seconds=self._seconds, source=self.source)
