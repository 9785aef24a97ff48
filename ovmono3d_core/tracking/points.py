"""Corner points, followed from frame to frame with pyramidal Lucas-Kanade."""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np

from ovmono3d_core.compiled import compiled, compiled_long, floats, inner
from ovmono3d_core.geometry.boxes2d import Box, box_at
from ovmono3d_core.geometry.median import median
from ovmono3d_core.geometry.triangulation import Depths, Views, triangulate
from ovmono3d_core.tracking.batches import joined
from ovmono3d_core.tracking.frames import Frame
from ovmono3d_core.tracking.poses import shift_of

PIXEL_NOISE = 0.3  # of a followed corner, in the pixels that it is followed in
POINTS_A_BOX = 24
_MOST_POINTS, _FEWEST_A_BOX = 1000, 6  # in all boxes together
_GRID, _POINTS_A_CELL = (8, 6), 3  # over the whole picture, for the camera's own motion
_INNER = 0.8  # of a box's sides; its rim is mostly background
_SPACING, _WEAKEST_CORNER = 4, 0.002  # pixels; of the picture's strongest
_FLOW = {
    "winSize": (11, 11),
    "maxLevel": 4,
    "criteria": (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 0.03),
    "flags": cv2.OPTFLOW_USE_INITIAL_FLOW,
}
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


@inner
def holds(box: Box, x: float, y: float) -> bool:
    return box[0] < x < box[2] and box[1] < y < box[3]


@inner
def middle_of(box: Box) -> Box:
    across, down = (1 - _INNER) / 2 * (box[2] - box[0]), (1 - _INNER) / 2 * (box[3] - box[1])
    return box[0] + across, box[1] + down, box[2] - across, box[3] - down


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
        return floats(self._points["pixel"])

    @property
    def share_left(self) -> float:
        """Of the points that there were after the last key frame."""
        return len(self) / self._count_at_key_frame if self._count_at_key_frame else 1.0

    def follow(self, last: Frame, frame: Frame) -> Flow:
        """Move the points on by a frame, and drop those that are lost."""
        if self._views and self._views[-1].pose is last.pose:  # its rates can now be taken about its own time
            rates = (last.rates + frame.rates) / 2 if last.rates.any() else frame.rates
            self._views[-1] = self._views[-1]._replace(rates=rates)
        flow = Flow(*_advance(self._points, *_followed(last, frame, self._points)))
        self._points = self._points[: len(flow.after)]
        return flow

    def mark_key_frame(self) -> None:
        self._points["key_pixel"], self._count_at_key_frame = self.pixels, len(self)

    def renew(self, key_frame: Frame, boxes: np.ndarray, frame: Frame, followed: np.ndarray) -> Flow:
        """Find corners in a key frame's boxes and all over it, and bring them forward to the present frame.

        The points in the `followed` boxes of the present frame stay, even if the key frame missed those.
        Returns the flow of all points from the one to the other.
        """
        old, size = self._points["key_pixel"], (frame.camera.width, frame.camera.height)
        corners = cv2.goodFeaturesToTrack(key_frame.gray, 0, _WEAKEST_CORNER, _SPACING)
        fresh = np.empty((0, 2)) if corners is None else _to_source(corners[:, 0], key_frame.scale)
        spacing = _SPACING * key_frame.scale[0]
        wanted, nearest = _wanted(
            floats(np.concatenate([old, fresh])), len(old), floats(boxes), size, spacing
        )
        kept = wanted[: len(old)] | _wanted(self.pixels, len(old), floats(followed), size, spacing)[0]
        chosen = wanted[len(old) :].nonzero()[0]

        fresh, added = fresh[chosen], np.zeros(len(chosen), _POINT)
        added["pixel"], added["key_pixel"], added["rays"] = fresh, fresh, np.nan
        if len(old):  # a new point is expected to move as its nearest neighbour does
            neighbours = self._points.take(nearest[chosen])
            added["flow"] = neighbours["flow"]
            added["pixel"] += neighbours["pixel"] - neighbours["key_pixel"]
        if key_frame is not frame:
            earlier = added.copy()
            earlier["pixel"], earlier["flow"] = fresh, added["pixel"] - fresh
            added["pixel"], changes = _followed(key_frame, frame, earlier)
            added = added.compress(changes > 0)
        self._points = joined(self._points.compress(kept), added)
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
        # The last slot only makes room for this frame.
        rays = self._points["rays"].take([*slots, 0], axis=1).reshape(-1, 3) @ frame.pose[:3, :3]
        rays = rays.reshape(len(self), -1, 3)
        rays[:, -1] = frame.camera.rays(self.pixels)
        rates = np.array([view.rates for view in frames]) @ poses[:, :3, :3].swapaxes(1, 2)
        views = Views(np.array([view.seconds for view in frames]), poses[:, :3, 3], rates[:, 0], rates[:, 1])
        return triangulate(rays, views, PIXEL_NOISE * frame.scale[0] / frame.camera.K[0, 0])

    def _keep_view(self, frame: Frame) -> None:
        if frame.pose is None:
            return
        views, rays = self._views, self._points["rays"]
        if len(views) > 1:
            moved = math.hypot(*shift_of(views[-1].camera_from(views[-2])))
            if moved < _VIEW_METRES or views[-1].seconds - views[-2].seconds < _VIEW_SECONDS:
                views.pop()
        if len(views) == _MOST_VIEWS:
            del views[0]
            rays[:, :-1] = rays[:, 1:]
        rays[:, len(views)] = frame.camera.rays(self.pixels) @ frame.pose[:3, :3].T
        views.append(frame._replace(gray=np.empty(0)))


@compiled_long
def _wanted(
    pixels: np.ndarray, old: int, boxes: np.ndarray, size: tuple[int, int], spacing: float
) -> tuple[np.ndarray, np.ndarray]:
    """Marks the first few of the points in each box and in each cell of a grid over a picture of `size`.

    The first `old` pixels are followed already. A later one is passed over if it is within `spacing` of
    the nearest of those, whose index is returned too.
    """
    quota = min(max(_MOST_POINTS // max(len(boxes), 1), _FEWEST_A_BOX), POINTS_A_BOX)
    wanted, nearest = np.zeros(len(pixels), np.bool_), np.zeros(len(pixels) - old, np.int64)
    in_cells, in_boxes = np.zeros(_GRID[0] * _GRID[1], np.int64), np.zeros(len(boxes), np.int64)
    for point in range(len(pixels)):
        x, y = pixels[point, 0], pixels[point, 1]
        cell = min(max(int(x * _GRID[0] / size[0]), 0), _GRID[0] - 1)
        cell += min(max(int(y * _GRID[1] / size[1]), 0), _GRID[1] - 1) * _GRID[0]
        has_room = in_cells[cell] < _POINTS_A_CELL
        for row in range(len(boxes)):
            has_room = has_room or (in_boxes[row] < quota and holds(middle_of(box_at(boxes, row)), x, y))
        least = math.inf
        for other in range(old if has_room and point >= old else 0):
            square = (pixels[other, 0] - x) ** 2 + (pixels[other, 1] - y) ** 2
            if square < least:
                least, nearest[point - old] = square, other
        if has_room and least >= spacing**2:
            wanted[point] = True
            in_cells[cell] += 1
            for row in range(len(boxes)):
                in_boxes[row] += holds(middle_of(box_at(boxes, row)), x, y)
    return wanted, nearest


@compiled
def _advance(points: np.ndarray, pixels: np.ndarray, changes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Take in what `_followed` gave, and move the points that stay to the front. Returns their `Flow`."""
    ratios, found = np.empty(len(points)), 0
    for index in range(len(points)):
        if changes[index] > 0:
            points[index]["change"] = points[index]["change"] or changes[index]
            ratios[found], found = changes[index] / points[index]["change"], found + 1
    # An occluder that enters a window drags the point along both ways, but changes the window suddenly.
    largest = _LARGEST_CHANGE * max(median(ratios[:found]), 1.0)
    before, after, kept = np.empty((found, 2)), np.empty((found, 2)), 0
    for index in range(len(points)):
        point = points[index]
        if 0 < changes[index] < largest * point["change"]:
            point["change"] += (changes[index] - point["change"]) / 4
            for axis in range(2):
                before[kept, axis], after[kept, axis] = point["pixel"][axis], pixels[index, axis]
                point["flow"][axis], point["pixel"][axis] = (
                    after[kept, axis] - before[kept, axis],
                    after[kept, axis],
                )
            points[kept], kept = point, kept + 1
    return before[:kept], after[:kept]


@inner
def _to_source(pixels: Any, scale: Any) -> Any:
    return (pixels + np.float32(0.5)) * scale - 0.5


def _followed(last: Frame, frame: Frame, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the points went, and their windows' changes in grey levels plus 1, or 0 for those lost."""
    if not len(points):
        return np.empty((0, 2)), np.empty(0)
    start, guess = _to_gray(points, last.scale)
    end, there, changes = cv2.calcOpticalFlowPyrLK(last.gray, frame.gray, start, start + guess, **_FLOW)
    back, here, _ = cv2.calcOpticalFlowPyrLK(frame.gray, last.gray, end, end - guess, **_FLOW)
    return _arrivals(
        end, back - start, (there & here).ravel(), changes.ravel(), frame.scale, frame.gray.shape
    )


@compiled
def _to_gray(points: np.ndarray, scale: tuple[float, float]) -> tuple[np.ndarray, np.ndarray]:
    """The points' pixels and flows in the pixels of a frame's `gray`, as OpenCV takes them."""
    starts, guesses = np.empty((len(points), 2), np.float32), np.empty((len(points), 2), np.float32)
    for index in range(len(points)):
        for axis in range(2):
            starts[index, axis] = (points[index]["pixel"][axis] + 0.5) / scale[axis] - 0.5
            guesses[index, axis] = points[index]["flow"][axis] / scale[axis]
    return starts, guesses


@compiled
def _arrivals(
    ends: np.ndarray,
    misses: np.ndarray,
    found: np.ndarray,
    errors: np.ndarray,
    scale: tuple[float, float],
    shape: tuple[int, int],
) -> tuple[np.ndarray, np.ndarray]:
    """A point is lost unless it was found both ways, is in the picture, and leads back to where it was."""
    pixels, changes = np.empty((len(ends), 2)), np.zeros(len(ends))
    for point in range(len(ends)):
        x, y = ends[point, 0], ends[point, 1]
        pixels[point, 0], pixels[point, 1] = _to_source(x, scale[0]), _to_source(y, scale[1])
        is_back = misses[point, 0] ** 2 + misses[point, 1] ** 2 < _ROUND_TRIP**2
        if found[point] and is_back and 0 <= x <= shape[1] - 1 and 0 <= y <= shape[0] - 1:
            changes[point] = errors[point] + 1.0
    return pixels, changes
