"""Births, matches and deaths of tracks, and the boxes that they report."""

import itertools
import math
from dataclasses import dataclass, field, replace

import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.errors import InputError
from ovmono3d_core.tracking import motion
from ovmono3d_core.tracking.association import Guesses, associate
from ovmono3d_core.tracking.gaussians import IDENTITY, dot, outer, turned
from ovmono3d_core.tracking.motion import BIAS, MEAN, POSITION, VELOCITY, Motion
from ovmono3d_core.tracking.observations import (
    COUNT,
    FRAME,
    HEADING,
    ID,
    LABEL,
    LONGEST_SIDE,
    RANGE,
    RANGE_ERROR,
    SCALE_ERROR,
    SECONDS,
    SIZE,
    SLIP,
    WIDTH_ERROR,
    Observations,
    sight,
)

# A track ends after a gap of both this many seconds and frames, so that slow cameras keep theirs too.
_GAP_SECONDS, _GAP_FRAMES = 1.5, 3
_LONGEST_GAP_SECONDS = 10.0

_BIAS_LIFETIME = 0.3  # camera travel, in ranges, over which the bias fades to 1/e
_VIEW_ERROR = 0.12  # a larger error of scale is one of size, which no new view changes
# Errors of bearing last for many frames too, so parallax says less than the filter adds up.
_PARALLAX_TRUST = 0.4
_SMALLEST_SCALE = 0.3
_MATCH_SLACK = 0.05  # of the longest side: how far a box may slip when part of the object is hidden
_STEADY_ERROR = 0.25  # the share by which a stated error of range varies while its cues stay the same

# Per hypothesis (still, cruising, agile). Large things move faster, so speeds are in body lengths.
_SPEED = np.array([0.0, 2.0, 2.0])[:, None]
_SPEED_CHANGE = np.array([0.0, 0.3, 1.5])[:, None]
_CAMERA_TURN_RATE = np.array([0.0, 0.0, 0.4])[:, None]  # radians a second, when the camera has no pose
_SUDDEN_TURN_RATE = 0.2  # allowed for in a second round of matching
_SHORTEST_BODY = 0.5  # metres: smaller things are carried
_SHAPE_SECONDS = np.array([1.0, 0.3])[:, None]  # memory of the size and of the heading
_UNMOVED, _NONE = np.eye(4), np.empty(0, int)


@dataclass(frozen=True, eq=False)
class Tracks:
    """One row for each detection of the frame, in the same order. Velocities are in metres a second."""

    detections: Detections
    ids: list[int]
    velocities: np.ndarray
    velocity_covariances: np.ndarray
    stage_seconds: dict[str, float] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.ids)

    def transformed(self, target_from_source: np.ndarray) -> "Tracks":
        """The same tracks in another frame. Velocities are turned, and stay relative to the fixed frame."""
        turn = target_from_source[:3, :3]
        return replace(
            self,
            detections=self.detections.transformed(target_from_source),
            velocities=self.velocities @ turn.T,
            velocity_covariances=turn @ self.velocity_covariances @ turn.T,
        )


class Tracker:
    """Feed it every frame, empty ones too. Call `reset` when the prompts or the fixed frame change."""

    def __init__(self) -> None:
        self._ids = itertools.count(1)
        self._frame = 0
        self.reset()

    def reset(self) -> None:
        """Forget every track. Ids are never used twice."""
        self._motion = Motion(np.empty((3, 0)), np.empty((7, 8, 3, 0)))
        self._facts = np.empty((SLIP.stop, 0))
        self._seconds = -math.inf
        self._viewpoint = np.zeros((3, 1))
        self._posed = False

    def update(
        self, found: Detections, seconds: float, fixed_from_camera: np.ndarray | None = None
    ) -> Tracks:
        """`found` is in the camera's frame. The result is in the fixed frame if there is one."""
        if not math.isfinite(seconds):
            raise InputError(f"the frame's time is {seconds}")
        posed, elapsed = fixed_from_camera is not None, seconds - self._seconds
        if not 0 < elapsed <= _LONGEST_GAP_SECONDS or posed != self._posed:
            self.reset()
            elapsed = 0.0
        pose = _UNMOVED if fixed_from_camera is None else fixed_from_camera
        travel, self._viewpoint = self._viewpoint - pose[:3, 3:], pose[:3, 3:].copy()
        self._frame, self._posed, self._seconds = self._frame + 1, posed, seconds

        seen = sight(found, pose, seconds, self._frame)
        self._predict(elapsed, travel)
        tracks, rows = self._pairs(seen, elapsed)
        current, facts = self._continued_or_born(seen, tracks, rows)
        # The gap since a track's last sighting stands in for that until its next.
        whole = motion.mix(current, np.maximum(seconds - facts[SECONDS], elapsed))
        facts[SECONDS] = seconds
        if len(tracks) < self._facts.shape[1]:
            unseen = np.ones(self._facts.shape[1], bool)
            unseen[tracks] = False
            fields = zip((*current, facts), (*self._motion, self._facts), strict=True)
            *kept, self._facts = (np.concatenate([new, old.compress(unseen, -1)], -1) for new, old in fields)
            self._motion = Motion(*kept)
        else:
            self._motion, self._facts = current, facts
        return _report(whole, facts, seen, found, pose)

    def _speeds(self, body_lengths: np.ndarray, facts: np.ndarray) -> np.ndarray:
        own = np.maximum(facts[LONGEST_SIDE], _SHORTEST_BODY) * body_lengths
        return own if self._posed else own + facts[RANGE] * _CAMERA_TURN_RATE

    def _predict(self, elapsed: float, travel: np.ndarray) -> None:
        facts, distance = self._facts, math.hypot(*travel.flat)
        alive = (facts[SECONDS] >= self._seconds - _GAP_SECONDS) | (facts[FRAME] >= self._frame - _GAP_FRAMES)
        if not alive.all():
            self._motion = self._motion.take(alive.nonzero()[0])
            self._facts = facts = facts.compress(alive, axis=1)
        lasting = np.maximum(facts[SCALE_ERROR] / _VIEW_ERROR, 1) ** 2
        motion.predict(
            self._motion.gaussians,
            elapsed,
            speed_changes=self._speeds(_SPEED_CHANGE, facts),
            parallax=travel * facts[SCALE_ERROR],
            range_errors=facts[RANGE_ERROR],
            bias_kept=np.exp(-distance / _BIAS_LIFETIME / (facts[RANGE] * lasting)),
            slips=distance * facts[SLIP].reshape(3, 3, -1),
        )

    def _pairs(self, seen: Observations, elapsed: float) -> tuple[np.ndarray, np.ndarray]:
        if not (self._facts.size and seen.facts.size):
            return _NONE, _NONE
        positions, covariances = motion.expected_positions(self._motion)
        expected, offsets = Guesses(positions - self._viewpoint, covariances), seen.centers - self._viewpoint
        spreads = seen.jitter + seen.covariances + (_MATCH_SLACK * seen.facts[LONGEST_SIDE]) ** 2 * IDENTITY
        allowed = self._facts[LABEL, :, None] == seen.facts[LABEL]
        missed = self._frame - 1 - self._facts[FRAME]
        tracks, rows = associate(expected, Guesses(offsets, spreads), allowed, missed)
        if self._posed:
            return tracks, rows

        # What is left may have been swept aside by a turn of the camera that no filter has seen yet.
        allowed[tracks] = allowed[:, rows] = allowed[missed > 0] = False
        if not allowed.any():
            return tracks, rows
        sweep = _SUDDEN_TURN_RATE * min(elapsed, 0.5) * seen.facts[RANGE]
        swept = associate(expected, Guesses(offsets, spreads + sweep**2 * IDENTITY), allowed, missed)
        return np.append(tracks, swept[0]), np.append(rows, swept[1])

    def _continued_or_born(
        self, seen: Observations, tracks: np.ndarray, rows: np.ndarray
    ) -> tuple[Motion, np.ndarray]:
        """A track for each detection, in their order. SECONDS is still that of its last sighting."""
        facts = seen.facts
        sources = np.full(facts.shape[1], -1)
        sources[rows] = tracks
        if len(rows):
            # To keep the arrays whole, a newcomer continues the last track, and is then started over it.
            current, facts = _continued(self._motion.take(sources), self._facts.take(sources, axis=1), seen)
            if len(rows) == len(sources):
                return current, facts
        else:
            current = Motion(np.empty((3, len(sources))), np.empty((7, 8, 3, len(sources))))
        born = np.flatnonzero(sources < 0)
        fresh = seen.facts.take(born, axis=1)
        fresh[ID] = list(itertools.islice(self._ids, len(born)))
        started = motion.start(seen.centers[:, born], seen.jitter[..., born], self._speeds(_SPEED, fresh))
        current.weights[:, born], current.gaussians[..., born], facts[:, born] = *started, fresh
        return current, facts


def _continued(before: Motion, old: np.ndarray, seen: Observations) -> tuple[Motion, np.ndarray]:
    """Tracks after the detections paired with them, one for one."""
    new = seen.facts.copy()
    # When a cue comes or goes, or the border cuts a box, it jumps by about the change in its stated error.
    range_change = np.maximum(np.abs(1 - old[SCALE_ERROR] / new[SCALE_ERROR]) - _STEADY_ERROR, 0)
    width_change = 1 - old[WIDTH_ERROR] / new[WIDTH_ERROR]
    jumps = outer(range_change * new[RANGE_ERROR]) + width_change**2 * seen.across
    before.gaussians[POSITION, POSITION] += jumps[:, :, None]

    new[ID], new[COUNT], new[SECONDS] = old[ID], old[COUNT] + 1, old[SECONDS]
    size_kept, heading_kept = np.minimum(
        np.exp((old[SECONDS] - seen.facts[SECONDS]) / _SHAPE_SECONDS), old[COUNT] / new[COUNT]
    )
    new[SIZE] += size_kept * (old[SIZE] - new[SIZE])
    new[HEADING] *= np.copysign(1 - heading_kept, dot(old[HEADING], new[HEADING]))  # end for end is the same
    new[HEADING] += heading_kept * old[HEADING]
    return motion.correct(before, seen.centers, seen.jitter), new


def _report(
    whole: np.ndarray, facts: np.ndarray, seen: Observations, found: Detections, pose: np.ndarray
) -> Tracks:
    """Apparent positions, sizes and velocities with the error of scale taken out."""
    turn, viewpoint, means = pose[:3, :3], pose[:3, 3:], whole[:, MEAN]
    # The bias as if only part of the information beyond its prior, N(0, 1), had been gained.
    widening = 1 / (_PARALLAX_TRUST + (1 - _PARALLAX_TRUST) * np.minimum(whole[BIAS, BIAS], 1))
    whole[BIAS, BIAS] *= widening
    scales = np.maximum(1 + _PARALLAX_TRUST * facts[SCALE_ERROR] * means[BIAS] * widening, _SMALLEST_SCALE)
    per_bias = np.concatenate([facts[RANGE_ERROR], facts[SCALE_ERROR] * means[VELOCITY]]) / scales
    covariances = whole[:BIAS, :MEAN] - per_bias[:, None] * whole[BIAS, :MEAN]
    covariances = (covariances[:, :BIAS] - covariances[:, BIAS:] * per_bias) / scales**2
    lasting = seen.covariances - outer(facts[RANGE_ERROR])  # across the ray, where nothing reveals it

    # The heading is turned about the detection's own up axis, so a box that stood level still does.
    rotations = (turn @ found.rotations).T.copy()
    along, across, _ = rotations
    yaws = np.arctan2(dot(across, facts[HEADING]), dot(along, facts[HEADING]))
    cos, sin = np.cos(yaws), np.sin(yaws)
    along[:], across[:] = cos * along + sin * across, cos * across - sin * along
    filtered = Detections(
        found.labels,
        found.scores,
        found.boxes2d,
        centers=(viewpoint + (means[POSITION] - viewpoint) / scales).T,
        sizes=(facts[SIZE] / scales).T,
        rotations=rotations.T,
        covariances=(lasting + covariances[POSITION, POSITION]).T,
        rotation_covariances=turned(turn, found.rotation_covariances).T,
        tight_boxes2d=found.tight_boxes2d,
    )
    ids = facts[ID].astype(int).tolist()
    return Tracks(filtered, ids, (means[VELOCITY] / scales).T, covariances[VELOCITY, VELOCITY].T)
