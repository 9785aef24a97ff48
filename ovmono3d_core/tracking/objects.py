"""The objects that one camera follows: what key frames say of them, and what their points add."""

import numpy as np

from ovmono3d_core.geometry.boxes2d import box_areas, box_iou
from ovmono3d_core.geometry.triangulation import Depths
from ovmono3d_core.tracking import evidence, velocity
from ovmono3d_core.tracking.association import best_pairs
from ovmono3d_core.tracking.batches import lengths
from ovmono3d_core.tracking.boxes import BOX, log_range_variances, own_points, rescale, to_detections, to_rows
from ovmono3d_core.tracking.following import follow
from ovmono3d_core.tracking.frames import Frame, rigid_inverse
from ovmono3d_core.tracking.points import Flow
from ovmono3d_core.tracking.ranging import measure
from ovmono3d_core.tracking.tracker import Tracker

_SAME_LABEL_IOU, _OTHER_LABEL_IOU = 0.3, 0.6
_LEAST_IN_VIEW = 0.3  # of a 2D box
_KEPT = 0.5  # of a followed box's bearing and size, against a new detection's
_RANGE_DRIFT = 0.02  # what following adds to the standard deviation of a still object's log range in a second
_MOVING_DRIFT = 0.1

_OBJECT = np.dtype([("id", int), ("box", BOX), ("evidence", evidence.EVIDENCE), ("motion", velocity.MOTION)])


class Objects:
    """All in the present camera's frame. `rows` also holds those that are not yet, or no longer, shown."""

    def __init__(self) -> None:
        self.tracker = Tracker()
        self.clear()

    def clear(self) -> None:
        """Follow nothing. The tracker still knows where things were, and may give them their ids again."""
        self.rows = np.empty(0, _OBJECT)
        self._is_first = True

    def follow(self, flow: Flow, last: Frame, frame: Frame) -> bool:
        """Move everything on by a frame. Returns whether an object that is shown has just lost its points."""
        rows = self.rows
        if not len(rows):
            return False
        boxes, elapsed = rows["box"], frame.seconds - last.seconds
        moves = follow(boxes, flow, last, frame)
        velocity.add_moves(rows["motion"], moves, last, frame)
        drifts = np.where(boxes["still"], _RANGE_DRIFT, _MOVING_DRIFT) ** 2 * elapsed * boxes["measured"]
        rescale(boxes, np.zeros(len(rows)), log_range_variances(boxes) + drifts)
        lost = evidence.add_frame(rows["evidence"], moves.counts, elapsed)

        tight, limits = boxes["tight_boxes2d"], (frame.camera.width, frame.camera.height) * 2
        in_view = box_areas(tight.clip(0, limits)) / (box_areas(tight) + 1e-9)
        kept = (in_view > _LEAST_IN_VIEW) & (boxes["centers"][:, 2] > 0)
        self.rows = rows if kept.all() else rows[kept]
        return bool((lost & (in_view == 1)).any())

    def triangulate(self, frame: Frame, pixels: np.ndarray, depths: Depths) -> None:
        """Between key frames, take each measured range that is better than what is known."""
        boxes = self.rows["box"]
        ranges, known = measure(boxes, frame.camera, pixels, depths), log_range_variances(boxes)
        better = ranges.variances < known
        shifts, variances = _fused(0.0, known, ranges.shifts, ranges.variances, boxes["measured"])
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
        new["id"], new["box"] = tracks.ids, _on_own_rays(to_rows(tracks.detections), found)
        rows, before = (new["id"][:, None] == old["id"]).nonzero()
        new["evidence"][rows], new["motion"][rows] = old["evidence"][before], old["motion"][before]
        velocity.set_from_boxes(new["motion"], tracks.velocities, tracks.velocity_covariances)
        followed = ids[rows] > 0
        self._place(new, rows[followed], old["box"][before[followed]], frame, pixels, depths)
        counts = own_points(new["box"], pixels)[1].sum(axis=1)
        evidence.add_detection(new["evidence"], new["box"]["scores"], counts, self._is_first)

        missed = np.delete(old, before)
        evidence.add_miss(missed["evidence"])
        overlaps = box_iou(missed["box"]["tight_boxes2d"], found["tight_boxes2d"])
        replaced = (overlaps > _least_overlaps(missed["box"], found)).any(axis=1)
        self.rows = np.concatenate([new, missed[evidence.is_alive(missed["evidence"]) & ~replaced]])
        self._is_first = False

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
        self,
        new: np.ndarray,
        rows: np.ndarray,
        followed: np.ndarray,
        frame: Frame,
        pixels: np.ndarray,
        depths: Depths | None,
    ) -> None:
        """Fuse three ranges: the detector's, the triangulated one, and the one that `rows` had so far."""
        boxes = new["box"]
        measured = measure(boxes, frame.camera, pixels, depths)
        kept_shifts, kept = np.zeros(len(new)), np.full(len(new), np.inf)
        kept_shifts[rows] = np.log(lengths(followed["centers"]) / lengths(boxes["centers"][rows]))
        kept[rows] = np.where(followed["measured"], log_range_variances(followed), np.inf)
        learned = _fused(kept_shifts, kept, measured.shifts, measured.variances, correlated=True)
        boxes["measured"], boxes["still"] = learned[1] < log_range_variances(boxes), measured.still
        shifts, variances = _fused(0.0, log_range_variances(boxes), *learned, correlated=False)
        rescale(boxes, shifts, variances)
        velocity.rescale_boxes(new["motion"], shifts)
        velocity.rescale_moves(new["motion"], shifts - kept_shifts)

        # A detection's bearing and size jitter, and the points hold them steady.
        scales = np.exp(shifts - kept_shifts)[rows, None]
        steady = _KEPT * (followed["labels"] == boxes["labels"][rows])[:, None]
        for name in ("centers", "sizes"):
            boxes[name][rows] += steady * (scales * followed[name] - boxes[name][rows])
        boxes["velocity"] = velocity.estimate(new["motion"], boxes, frame)[0]

    @staticmethod
    def _rescale(rows: np.ndarray, shifts: np.ndarray, variances: np.ndarray) -> None:
        rescale(rows["box"], shifts, variances)
        velocity.rescale_boxes(rows["motion"], shifts)
        velocity.rescale_moves(rows["motion"], shifts)


def _least_overlaps(old: np.ndarray, found: np.ndarray) -> np.ndarray:
    return np.where(old["labels"][:, None] == found["labels"], _SAME_LABEL_IOU, _OTHER_LABEL_IOU)


def _on_own_rays(filtered: np.ndarray, found: np.ndarray) -> np.ndarray:
    """The tracker's cuboids, moved and scaled to fill the detections' place in the picture, which it lags."""
    scales = (lengths(filtered["centers"]) / lengths(found["centers"]))[:, None]
    volumes = found["sizes"].prod(axis=1) / filtered["sizes"].prod(axis=1)
    filtered["centers"] = scales * found["centers"]
    filtered["sizes"] *= scales * np.cbrt(volumes)[:, None]
    filtered["covariances"] = scales[..., None] ** 2 * found["covariances"]
    return filtered


def _fused(
    a: np.ndarray | float,
    a_variances: np.ndarray,
    b: np.ndarray,
    b_variances: np.ndarray,
    correlated: np.ndarray | bool,
) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean of two estimates, and its variance. An infinite variance is no estimate.

    Where they are `correlated`, as two triangulations of one object are, this is covariance intersection.
    """
    a_information, b_information = 1 / a_variances, 1 / b_variances
    total = a_information + b_information + 1e-300
    share = b_information / total
    shared = (1 - share) * a_information + share * b_information + 1e-300
    return (1 - share) * a + share * b, 1 / np.where(correlated, shared, total)
