"""The objects that one camera follows: what key frames say of them, and what their points add."""

import math

import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.geometry.boxes2d import box_areas, box_iou
from ovmono3d_core.geometry.triangulation import Depths
from ovmono3d_core.tracking import evidence, velocity
from ovmono3d_core.tracking.association import best_pairs
from ovmono3d_core.tracking.batches import lengths, outer
from ovmono3d_core.tracking.boxes import BOX, log_range_variances, own_points, rescale, to_detections
from ovmono3d_core.tracking.following import follow
from ovmono3d_core.tracking.frames import Frame, rigid_inverse
from ovmono3d_core.tracking.points import Flow
from ovmono3d_core.tracking.ranging import Ranges, measure
from ovmono3d_core.tracking.tracker import Tracker

_SAME_LABEL_IOU, _OTHER_LABEL_IOU = 0.3, 0.6
_LEAST_IN_VIEW = 0.3  # of a 2D box
_KEPT = 0.5  # of a followed box's bearing and size, against a new detection's
_RANGE_DRIFT = 0.05  # the error of a followed log range, once camera and object have moved by that range

_OBJECT = np.dtype([("id", int), ("box", BOX), ("evidence", evidence.EVIDENCE), ("motion", velocity.MOTION)])


class Objects:
    """All in the present camera's frame. `rows` also holds those that are not yet, or no longer, shown."""

    def __init__(self) -> None:
        self.tracker = Tracker()
        self.clear()

    def clear(self) -> None:
        """Follow nothing. The tracker still knows where things were, and may give them their ids again."""
        self.rows = np.empty(0, _OBJECT)
        self.is_first = True

    def follow(self, flow: Flow, last: Frame, frame: Frame) -> bool:
        """Move everything on by a frame. Returns whether an object that is shown has just lost its points."""
        rows = self.rows
        if not len(rows):
            return False
        boxes, elapsed = rows["box"], frame.seconds - last.seconds
        moves = follow(boxes, flow, last, frame)
        velocity.add_moves(rows["motion"], moves, elapsed)
        ways = elapsed * lengths(boxes["velocity"]) + math.hypot(*moves.step[:3, 3])
        drifts = _RANGE_DRIFT**2 * ways / lengths(boxes["centers"]) * boxes["measured"]
        boxes["covariances"] += drifts[:, None, None] * outer(boxes["centers"])
        lost = evidence.add_frame(rows["evidence"], moves.counts, elapsed)

        tight, limits = boxes["tight_boxes2d"], (frame.camera.width, frame.camera.height) * 2
        in_view = box_areas(tight.clip(0, limits)) / (box_areas(tight) + 1e-9)
        kept = (in_view > _LEAST_IN_VIEW) & (boxes["centers"][:, 2] > 0)
        self.rows = rows if kept.all() else rows[kept]
        return bool((lost & (in_view > 0.99)).any())

    def triangulate(self, frame: Frame, pixels: np.ndarray, depths: Depths) -> None:
        """Between key frames, take each measured range that is better than what is known."""
        boxes = self.rows["box"]
        ranges, known = measure(boxes, frame.camera, pixels, depths), log_range_variances(boxes)
        better = ranges.variances < known
        shifts, variances = np.where(
            boxes["measured"], _merged(np.zeros(len(boxes)), known, *ranges[:2]), _fused(known, ranges)
        )
        self._rescale(self.rows, np.where(better, shifts, 0), np.where(better, variances, known))
        boxes["measured"] |= better
        boxes["still"] = ranges.still

    def detect(self, found: np.ndarray, frame: Frame, pixels: np.ndarray, depths: Depths | None) -> None:
        """Take in a key frame's detections: rows of `BOX`, brought forward to the present frame."""
        old = self.rows
        found, ids = self._match(found)
        elsewhere = old["id"][evidence.is_followed(old["evidence"])]
        tracks = self.tracker.update(to_detections(found), frame.seconds, frame.pose, ids, elsewhere)
        tracks = tracks if frame.pose is None else tracks.transformed(rigid_inverse(frame.pose))

        new = np.zeros(len(found), _OBJECT)
        new["id"], new["box"] = tracks.ids, _reshaped(found, tracks.detections)
        rows, before = (new["id"][:, None] == old["id"]).nonzero()
        new["evidence"][rows], new["motion"][rows] = old["evidence"][before], old["motion"][before]
        velocity.set_from_boxes(new["motion"], tracks.velocities, tracks.velocity_covariances)
        known = evidence.is_followed(old["evidence"]) | old["box"]["measured"]
        followed = (ids[rows] > 0) & known[before] & (old["box"]["labels"][before] == found["labels"][rows])
        followed &= ~velocity.drop_background(new["motion"], new["box"], frame)[rows]
        ranges = measure(new["box"], frame.camera, pixels, depths)
        self._place(new, rows[followed], old["box"][before[followed]], ranges, frame)
        counts = own_points(new["box"], pixels)[1].sum(axis=1)
        evidence.add_detection(new["evidence"], new["box"]["scores"], counts, self.is_first)

        missed = np.delete(old, before)
        evidence.add_miss(missed["evidence"])
        overlaps = box_iou(missed["box"]["tight_boxes2d"], found["tight_boxes2d"])
        replaced = (overlaps > _least_overlaps(missed["box"], found)).any(axis=1)
        self.rows = np.concatenate([new, missed[evidence.is_alive(missed["evidence"]) & ~replaced]])
        self.is_first = False

    def _match(self, found: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The detections, each under the label that its object has mostly had, and those objects' ids."""
        old, ids = self.rows, np.zeros(len(found), int)
        overlaps = box_iou(old["box"]["tight_boxes2d"], found["tight_boxes2d"])
        before, rows = best_pairs(overlaps - _least_overlaps(old["box"], found))
        ids[rows] = old["id"][before]
        agree = old["box"]["labels"][before] == found["labels"][rows]
        outvoted = evidence.vote(old["evidence"], before, agree, found["scores"][rows])
        # Under another label it was lifted with another usual size, so the followed cuboid is the better one.
        found = found.copy()
        found[rows[outvoted]] = old["box"][before[outvoted]]
        return found, ids

    def _place(
        self, new: np.ndarray, rows: np.ndarray, followed: np.ndarray, ranges: Ranges, frame: Frame
    ) -> None:
        """Fuse three ranges: the detector's, the triangulated one, and the one that `rows` had so far."""
        boxes, own = new["box"], log_range_variances(new["box"])
        kept_shifts, kept = np.zeros(len(new)), np.full(len(new), np.inf)
        kept_shifts[rows] = np.log(lengths(followed["centers"]) / lengths(boxes["centers"][rows]))
        kept[rows] = log_range_variances(followed)
        shifts, variances = _merged(kept_shifts, kept, *_fused(own, ranges))
        boxes["measured"], boxes["still"] = ranges.variances < own, ranges.still
        boxes["measured"][rows] |= followed["measured"] & (kept < own)[rows]
        rescale(boxes, shifts, variances)
        velocity.rescale_boxes(new["motion"], shifts)
        velocity.rescale_moves(new["motion"], shifts - kept_shifts)

        # A detection's bearing and size jitter, and the points hold them steady.
        scales = np.exp(shifts - kept_shifts)[rows, None]
        for name in ("centers", "sizes"):
            boxes[name][rows] += _KEPT * (scales * followed[name] - boxes[name][rows])
        boxes["velocity"] = velocity.estimate(new["motion"], boxes, frame)[0]

    @staticmethod
    def _rescale(rows: np.ndarray, shifts: np.ndarray, variances: np.ndarray) -> None:
        rescale(rows["box"], shifts, variances)
        velocity.rescale_boxes(rows["motion"], shifts)
        velocity.rescale_moves(rows["motion"], shifts)


def _least_overlaps(old: np.ndarray, found: np.ndarray) -> np.ndarray:
    return np.where(old["labels"][:, None] == found["labels"], _SAME_LABEL_IOU, _OTHER_LABEL_IOU)


def _reshaped(found: np.ndarray, filtered: Detections) -> np.ndarray:
    """The detections with their tracks' rotations and proportions."""
    volumes = found["sizes"].prod(axis=1) / filtered.sizes.prod(axis=1)
    found["sizes"], found["rotations"] = filtered.sizes * np.cbrt(volumes)[:, None], filtered.rotations
    return found


def _fused(own: np.ndarray, ranges: Ranges) -> tuple[np.ndarray, np.ndarray]:
    """The shifts and variances of ranges whose variances are `own`, after an independent measurement."""
    # A range from looks has heavy tails (Student's t): it counts for less the more it is contradicted.
    surprises = np.where(ranges.variances < own, ranges.shifts**2 / (own + ranges.variances), 0)
    own = own * np.maximum((4 + surprises) / 5, 1)
    gains = own / (own + ranges.variances)
    return gains * ranges.shifts, (1 - gains) * own


def _merged(
    old: np.ndarray, old_variances: np.ndarray, new: np.ndarray, new_variances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Covariance intersection, since two estimates of one object's range share most of their error.

    The weights are squared, or a vague detection that comes again and again would wear a measurement down.
    """
    shares = 1 / (1 + (new_variances / old_variances) ** 2)
    return old + shares * (new - old), 1 / ((1 - shares) / old_variances + shares / new_variances)
