"""The objects that one camera follows: what key frames say of them, and what their points add."""

import numpy as np

from ovmono3d_core.compiled import compiled
from ovmono3d_core.detections import Detections
from ovmono3d_core.geometry.boxes2d import area, box_iou, intersection
from ovmono3d_core.geometry.triangulation import Depths
from ovmono3d_core.geometry.vec3 import add, apply, blend, mat, norm, outer, put, put_mat, sandwich, vec
from ovmono3d_core.tracking.association import best_pairs
from ovmono3d_core.tracking.batches import joined
from ovmono3d_core.tracking.boxes import BOX, COLUMNS, own_points, put_turned, range_of, tight_box
from ovmono3d_core.tracking.evidence import (
    EVIDENCE,
    add_detection,
    add_frame,
    add_miss,
    is_alive,
    is_followed,
    is_shown,
    vote,
)
from ovmono3d_core.tracking.following import follow
from ovmono3d_core.tracking.frames import Frame
from ovmono3d_core.tracking.placing import place, refine
from ovmono3d_core.tracking.points import Flow
from ovmono3d_core.tracking.poses import UNMOVED, relative, shift_of
from ovmono3d_core.tracking.ranging import measure
from ovmono3d_core.tracking.tracker import Tracker
from ovmono3d_core.tracking.velocity import MOTION, Drift, add_move, drift_in, estimate

_SAME_LABEL_IOU, _OTHER_LABEL_IOU = 0.3, 0.6
_LEAST_IN_VIEW = 0.3  # of a 2D box
_RANGE_DRIFT = 0.05  # the error of a followed log range, once camera and object have moved by that range

OBJECT = np.dtype([("id", int), ("box", BOX), ("evidence", EVIDENCE), ("motion", MOTION)], align=True)


def to_rows(found: Detections) -> np.ndarray:
    rows = np.zeros(len(found), OBJECT)
    boxes = rows["box"]
    boxes["label"] = list(map(hash, found.labels))
    for name, *_ in COLUMNS:
        boxes[name] = getattr(found, name)
    return rows


class Objects:
    """In the present camera's frame, best first. `rows` also holds those not yet, or no longer, shown."""

    def __init__(self) -> None:
        self.tracker = Tracker()
        self.clear()

    def clear(self) -> None:
        """Follow nothing. The tracker still knows where things were, and may give them their ids again."""
        self.rows = np.empty(0, OBJECT)
        self.is_first = True
        self._labels: dict[int, str] = {}  # by their hashes

    def shown(self) -> np.ndarray:
        """A copy of the rows that are to be reported."""
        return self.rows.compress(_are_shown(self.rows))

    def detections(self, rows: np.ndarray) -> Detections:
        boxes = rows["box"]
        labels = [self._labels[label] for label in boxes["label"].tolist()]
        return Detections.unchecked(labels=labels, **{name: boxes[name].copy() for name, *_ in COLUMNS})

    def follow(self, flow: Flow, last: Frame, frame: Frame) -> bool:
        """Move everything on by a frame. Returns whether an object that is shown has just lost its points."""
        if not len(self.rows):
            return False
        step, moves = follow(self.rows, flow, last, frame)
        size = frame.camera.width, frame.camera.height
        kept, has_lost = _add_moves(self.rows, moves, step, frame.seconds - last.seconds, *size)
        self.rows = self.rows[:kept]
        return has_lost

    def triangulate(self, frame: Frame, pixels: np.ndarray, depths: Depths) -> None:
        refine(self.rows, measure(self.rows, frame.camera, pixels, depths))

    def detect(
        self, new: np.ndarray, labels: list[str], frame: Frame, pixels: np.ndarray, depths: Depths | None
    ) -> None:
        """Take in a key frame's detections: from `to_rows`, and brought forward to the present frame."""
        old, boxes = self.rows, new["box"]
        self._labels = {label: self._labels[label] for label in old["box"]["label"].tolist()}
        self._labels |= {hash(label): label for label in labels}
        ids, was_followed = self._match(boxes), is_followed(old["evidence"])
        tracks = self.tracker.update(
            self.detections(new), frame.seconds, frame.pose, ids, old["id"][was_followed]
        )
        tracks = tracks if frame.pose is None else tracks.transformed(relative(frame.pose, UNMOVED))

        new["id"] = tracks.ids
        _reshape(boxes, tracks.detections)
        rows, before = (new["id"][:, None] == old["id"]).nonzero()
        continued = old.take(before)
        new["evidence"][rows], new["motion"][rows] = continued["evidence"], continued["motion"]
        new["motion"]["box_velocity"] = tracks.velocities
        new["motion"]["box_covariance"] = tracks.velocity_covariances
        has_range = (was_followed[before] | continued["box"]["measured"]) & (ids[rows] > 0)
        earlier = np.full(len(new), -1, np.int64)
        earlier[rows] = np.where(has_range & (continued["box"]["label"] == boxes["label"][rows]), before, -1)
        place(new, old, earlier, measure(new, frame.camera, pixels, depths), drift_in(frame))
        counts = own_points(new, pixels, np.zeros((len(new), len(pixels)), bool))[1]
        add_detection(new["evidence"], boxes["scores"], counts, self.is_first)

        is_missed = np.ones(len(old), bool)
        is_missed[before] = False
        new = _with_missed(new, old.compress(is_missed))
        self.rows, self.is_first = new.take((-new["box"]["scores"]).argsort(kind="stable")), False

    def _match(self, found: np.ndarray) -> np.ndarray:
        """The id of each box's object, or 0. A box gets the label that its object has mostly had."""
        old, ids = self.rows, np.zeros(len(found), int)
        before, rows = best_pairs(_excess_overlaps(old["box"], found))
        ids[rows] = old["id"][before]
        agree = old["box"]["label"][before] == found["label"][rows]
        outvoted = vote(old["evidence"], before, agree, found["scores"][rows])
        # Under another label it was lifted with another usual size, so the followed cuboid is the better one.
        if outvoted.any():
            found[rows[outvoted]] = old["box"][before[outvoted]]
        return ids


def report(rows: np.ndarray, frame: Frame, pose: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Clip the 2D boxes and move the cuboids by a pose, in place. Returns velocities, with covariances."""
    return _report(rows, pose, drift_in(frame), (frame.camera.width, frame.camera.height))


@compiled
def _report(
    rows: np.ndarray, pose: np.ndarray, drift: Drift, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    velocities, covariances, turn = np.empty((len(rows), 3)), np.empty((len(rows), 3, 3)), mat(pose)
    for row in range(len(rows)):
        box = rows[row]["box"]
        velocity, covariance = estimate(rows[row]["motion"], box, drift)
        put(velocities[row], apply(turn, velocity))
        put_mat(covariances[row], sandwich(turn, covariance))
        put_turned(box, turn, add(apply(turn, vec(box["centers"])), shift_of(pose)))
        for sides in (box["boxes2d"], box["tight_boxes2d"]):
            for side in range(4):
                sides[side] = min(max(sides[side], 0.0), float(size[side % 2]))
    return velocities, covariances


@compiled
def _are_shown(rows: np.ndarray) -> np.ndarray:
    shown = np.empty(len(rows), np.bool_)
    for row in range(len(rows)):
        shown[row] = is_shown(rows[row]["evidence"])
    return shown


@compiled
def _add_moves(
    rows: np.ndarray, moves: np.ndarray, step: np.ndarray, elapsed: float, width: int, height: int
) -> tuple[int, bool]:
    """Moves the objects that are still in view to the front.

    Returns their number, and whether one that is wholly in view has just lost its points.
    """
    kept, has_lost = 0, False
    turn, shift = mat(step), shift_of(step)
    for row in range(len(rows)):
        box, center = rows[row]["box"], vec(rows[row]["box"]["centers"])
        add_move(rows[row]["motion"], moves[row], turn, shift, elapsed)
        if box["measured"]:
            drift = _RANGE_DRIFT**2 * (elapsed * norm(vec(box["velocity"])) + norm(shift)) / range_of(box)
            put_mat(box["covariances"], blend(1.0, mat(box["covariances"]), drift, outer(center, center)))
        in_view = intersection(tight_box(box), (0.0, 0.0, float(width), float(height)))
        in_view /= area(tight_box(box)) + 1e-9
        has_lost |= add_frame(rows[row]["evidence"], moves[row]["count"], elapsed) and in_view > 0.99
        if in_view > _LEAST_IN_VIEW and center[2] > 0:
            rows[kept], kept = rows[row], kept + 1
    return kept, has_lost


def _with_missed(new: np.ndarray, missed: np.ndarray) -> np.ndarray:
    """The detected objects, and then those of the missed ones that stay."""
    if not len(missed):
        return new
    add_miss(missed["evidence"])
    replaced = (_excess_overlaps(missed["box"], new["box"]) > 0).any(axis=1)
    return joined(new, missed.compress(is_alive(missed["evidence"]) & ~replaced))


def _excess_overlaps(old: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Positive for the pairs of boxes that may be one object."""
    least = np.where(old["label"][:, None] == found["label"], _SAME_LABEL_IOU, _OTHER_LABEL_IOU)
    return box_iou(old["tight_boxes2d"], found["tight_boxes2d"]) - least


def _reshape(found: np.ndarray, filtered: Detections) -> None:
    """Give boxes their tracks' rotations and proportions. A flat box has none, and keeps its size."""
    volumes = filtered.sizes.prod(axis=1, keepdims=True)
    scales = np.cbrt(found["sizes"].prod(axis=1, keepdims=True) / np.where(volumes > 0, volumes, 1))
    found["sizes"] = np.where(volumes > 0, scales * filtered.sizes, found["sizes"])
    found["rotations"] = filtered.rotations
