"""Corner points, followed from frame to frame with pyramidal Lucas-Kanade."""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

from ovmono3d_core.geometry.triangulation import Depths, Views, triangulate
from ovmono3d_core.tracking.batches import median
from ovmono3d_core.tracking.frames import Frame

PIXEL_NOISE = 0.3  # of a followed corner, in the pixels that it is followed in
POINTS_A_BOX = 24
_MOST_POINTS, _FEWEST_A_BOX = 1000, 6  # in all boxes together
_GRID, _POINTS_A_CELL = (8, 6), 3  # over the whole picture, for the camera's own motion
_INNER = 0.8  # of a box's sides; its rim is mostly background
_SPACING, _WEAKEST_CORNER = 4, 0.002  # pixels; of the picture's strongest
_WINDOW, _LEVELS = (11, 11), 4
_UNTIL = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 0.03
_ROUND_TRIP = 0.7  # pixels by which the way back may miss
_LARGEST_CHANGE = 3.0  # of a window, in its usual changes

_MOST_VIEWS, _VIEW_LIFETIME = 10, 5.0  # seconds
_VIEW_SECONDS, _VIEW_METRES = 0.2, 0.005  # a view nearer than either to the one before it adds nothing

_POINT = np.dtype(
    [
        ("pixel", float, 2),  # in the source picture
        ("flow", float, 2),  # since the last frame
        ("change", float),  # by which its window usually differs from frame to frame; 0 if not known
        ("key_pixel", float, 2),  # in the last key frame
        ("rays", float, (_MOST_VIEWS, 3)),  # from each kept view, in the fixed frame's axes; NaN if unseen
    ]
)


class Flow(NamedTuple):
    """Where N points were, and where they are, in source pixels."""

    before: np.ndarray
    after: np.ndarray


def points_in(boxes: np.ndarray, pixels: np.ndarray, share: float = _INNER) -> np.ndarray:
    """Boxes x points: which lie in the middle `share` of each box's sides."""
    rims = (1 - share) / 2 * (boxes[:, 2:] - boxes[:, :2])
    # In single precision and with the points in rows, which is several times as fast.
    low, high = (
        (corner.T[..., None]).astype(np.float32) for corner in (boxes[:, :2] + rims, boxes[:, 2:] - rims)
    )
    places = pixels.T.astype(np.float32, order="C")[:, None]
    across, down = (places > low) & (places < high)
    return across & down


def gathered(members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices of each row's first `POINTS_A_BOX` members, and which of those are really members."""
    indices = (~members).argsort(kind="stable")[:, :POINTS_A_BOX]
    return indices, members[np.arange(len(members))[:, None], indices]


class Points:
    """The points of one camera, oldest first. They belong to no object: a box has those that lie in it."""

    def __init__(self) -> None:
        self._points = np.empty(0, _POINT)
        self._views: list[Frame] = []
        self._count_at_key_frame = 0

    def __len__(self) -> int:
        return len(self._points)

    @property
    def pixels(self) -> np.ndarray:
        return self._points["pixel"]

    @property
    def share_left(self) -> float:
        """Of the points that there were after the last key frame."""
        return len(self) / self._count_at_key_frame if self._count_at_key_frame else 1.0

    def follow(self, last: Frame, frame: Frame) -> Flow:
        """Move the points on by a frame, and drop those that are lost."""
        if self._views and self._views[-1].pose is last.pose:  # its rates can now be taken about its own time
            rates = (last.rates + frame.rates) / 2 if last.rates.any() else frame.rates
            self._views[-1] = self._views[-1]._replace(rates=rates)
        before = self.pixels
        after, kept, changes = _followed(last, frame, before, self._points["flow"])
        # An occluder that enters a window drags the point along both ways, but changes the window suddenly.
        usual = np.where(self._points["change"] > 0, self._points["change"], changes)
        if kept.any():
            kept &= changes < _LARGEST_CHANGE * usual * max(median((changes / usual)[kept]), 1)
        self._points["change"] = usual + (changes - usual) / 4
        flow = Flow(before.compress(kept, axis=0), after.compress(kept, axis=0))
        self._points["flow"] = after - before
        self._points["pixel"] = after
        if len(flow.after) < len(after):
            self._points = self._points.compress(kept)
        return flow

    def mark_key_frame(self) -> None:
        self._points["key_pixel"], self._count_at_key_frame = self.pixels, len(self)

    def renew(self, key_frame: Frame, boxes: np.ndarray, frame: Frame, followed: np.ndarray) -> Flow:
        """Find corners in a key frame's boxes and all over it, and bring them forward to the present frame.

        The points in the `followed` boxes of the present frame stay, even if the key frame missed those.
        Returns the flow of all points from the one to the other.
        """
        old = self._points["key_pixel"]
        corners = cv2.goodFeaturesToTrack(key_frame.gray, 0, _WEAKEST_CORNER, _SPACING)
        fresh = _to_source(np.empty((0, 2)) if corners is None else corners[:, 0], key_frame)
        tree = KDTree(old)
        if len(old) and len(fresh):
            spacing = _SPACING * key_frame.scale[0]
            fresh = fresh[tree.query(fresh, distance_upper_bound=spacing)[0] > spacing]
        wanted = _wanted(np.concatenate([old, fresh]), boxes, key_frame)
        wanted[: len(old)] |= _wanted(self.pixels, followed, frame)
        kept, fresh = self._points[wanted[: len(old)]], fresh[wanted[len(old) :]]

        added = np.zeros(len(fresh), _POINT)
        added["pixel"], added["key_pixel"], added["rays"] = fresh, fresh, np.nan
        if len(old) and len(fresh):  # a new point is expected to move as its nearest neighbour does
            nearest = self._points[tree.query(fresh)[1]]
            added["flow"] = nearest["flow"]
            added["pixel"] += nearest["pixel"] - nearest["key_pixel"]
        if key_frame is not frame:
            added["pixel"], found, _ = _followed(key_frame, frame, fresh, added["pixel"] - fresh)
            added = added[found]
        self._points = np.concatenate([kept, added])
        self._count_at_key_frame = len(self)
        self._keep_view(frame)
        return Flow(self._points["key_pixel"].copy(), self.pixels.copy())

    def forget_views(self) -> None:
        self._views = []

    def depths(self, frame: Frame) -> Depths | None:
        """The points' depths in this frame, or None if the camera has not moved."""
        slots = [
            slot
            for slot, view in enumerate(self._views)
            if view.pose is not frame.pose and frame.seconds - view.seconds < _VIEW_LIFETIME
        ]
        if frame.pose is None or not slots or not len(self):
            return None
        frames = [*(self._views[slot] for slot in slots), frame]
        poses = np.array([frame.camera_from(view) for view in frames])
        if np.abs(poses[:, :3, 3]).max() < _VIEW_METRES:
            return None
        earlier = self._points["rays"][:, slots] @ frame.pose[:3, :3]
        rays = np.concatenate([earlier, frame.camera.rays(self.pixels)[:, None]], axis=1)
        rates = np.array([view.rates for view in frames]) @ poses[:, :3, :3].swapaxes(1, 2)
        views = Views(np.array([view.seconds for view in frames]), poses[:, :3, 3], rates[:, 0], rates[:, 1])
        return triangulate(rays, views, PIXEL_NOISE * frame.scale[0] / frame.camera.K[0, 0])

    def _keep_view(self, frame: Frame) -> None:
        if frame.pose is None:
            return
        views, rays = self._views, self._points["rays"]
        if len(views) > 1:
            moved = np.linalg.norm(views[-1].camera_from(views[-2])[:3, 3])
            if moved < _VIEW_METRES or views[-1].seconds - views[-2].seconds < _VIEW_SECONDS:
                views.pop()
        if len(views) == _MOST_VIEWS:
            del views[0]
            rays[:, :-1] = rays[:, 1:]
        rays[:, len(views)] = frame.camera.rays(self.pixels) @ frame.pose[:3, :3].T
        views.append(frame._replace(gray=np.empty(0)))


def _wanted(pixels: np.ndarray, boxes: np.ndarray, frame: Frame) -> np.ndarray:
    """The first few of the points in each box and in each cell of a grid."""
    quota = np.clip(_MOST_POINTS // max(len(boxes), 1), _FEWEST_A_BOX, POINTS_A_BOX)
    inside = points_in(boxes, pixels)
    column, row = (
        (pixels[:, axis] * count / side).clip(0, count - 1).astype(np.uint8)
        for axis, (count, side) in enumerate(
            zip(_GRID, (frame.camera.width, frame.camera.height), strict=True)
        )
    )
    cells = column + _GRID[0] * row
    order = np.argsort(cells, kind="stable")
    wanted = np.empty(len(pixels), bool)
    wanted[order] = np.arange(len(order)) - np.searchsorted(cells[order], cells[order]) < _POINTS_A_CELL
    return wanted | (inside & (inside.cumsum(axis=1, dtype=np.int32) <= quota)).any(axis=0)


def _to_source(pixels: np.ndarray, frame: Frame) -> np.ndarray:
    return (pixels + 0.5) * frame.scale - 0.5


def _followed(last: Frame, frame: Frame, pixels: np.ndarray, guess: np.ndarray) -> tuple[np.ndarray, ...]:
    """Where the pixels went, which of them lead back too, and their windows' changes in grey levels."""
    if not len(pixels):
        return pixels, np.empty(0, bool), np.empty(0)
    start, guess = (
        ((pixels + 0.5) / last.scale - 0.5).astype(np.float32),
        (guess / last.scale).astype(np.float32),
    )
    options = {
        "winSize": _WINDOW,
        "maxLevel": _LEVELS,
        "criteria": _UNTIL,
        "flags": cv2.OPTFLOW_USE_INITIAL_FLOW,
    }
    end, there, changes = cv2.calcOpticalFlowPyrLK(last.gray, frame.gray, start, start + guess, **options)
    back, here, _ = cv2.calcOpticalFlowPyrLK(frame.gray, last.gray, end, end - guess, **options)
    (x, y), (height, width) = end.T, frame.gray.shape
    inside = (x >= 0) & (y >= 0) & (x <= width - 1) & (y <= height - 1)
    kept = (there & here).ravel().view(bool) & inside & (np.hypot(*(back - start).T) < _ROUND_TRIP)
    return _to_source(end, frame), kept, np.where(kept, changes.ravel(), 0) + 1.0
