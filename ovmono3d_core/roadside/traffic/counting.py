"""Lines and zones on the road, and who crosses them. The node and `ovmono3d traffic` share this."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, NamedTuple

import cv2
import numpy as np
from pydantic import AfterValidator, Field

from ovmono3d_core.errors import InputError
from ovmono3d_core.roadside.traffic.site import Site
from ovmono3d_core.settings import Polygon, Prompt, Settings

if TYPE_CHECKING:
    from ovmono3d_core.tracking import Tracks

DIRECTIONS = ("forward", "backward")
_MARGIN = 1.0  # metres past a line before a crossing counts, so that jitter on the line is not counted
_FORGOTTEN = 120.0  # seconds
_MAX_SHAPES = 100


def _two_ends(numbers: tuple[float, ...]) -> tuple[float, ...]:
    if len(numbers) != 4 or numbers[:2] == numbers[2:]:
        raise ValueError("a line is two different points: x1, y1, x2, y2")
    return numbers


class CountSettings(Settings):
    """Where road users are counted."""

    lines: dict[Prompt, Annotated[tuple[float, ...], AfterValidator(_two_ends)]] = Field(
        {},
        max_length=_MAX_SHAPES,
        description="Counting lines on the road, each NAME=x1,y1,x2,y2 in pixels. Seen from the first point "
        "towards the second, forward is from left to right.",
    )
    lines_in_metres: bool = Field(
        False, description="Lines and zones are in the site's frame, not in pixels."
    )


class StudySettings(CountSettings):
    """What a traffic study counts."""

    zones: dict[Prompt, Annotated[Polygon, Field(min_length=6)]] = Field(
        {},
        max_length=_MAX_SHAPES,
        description="Polygons on the road, each NAME=x1,y1,x2,y2,... A turning movement is from the first "
        "that a road user is in to the last.",
    )
    interval: float = Field(900.0, ge=1, le=1e6, description="The length of each period of counts (seconds).")


def on_the_road(shapes: dict[str, tuple[float, ...]], in_metres: bool, site: Site) -> dict[str, np.ndarray]:
    """Each line's or zone's corners, as Nx2 places in the site's frame."""
    placed, camera = {}, site.camera
    for name, numbers in shapes.items():
        corners = np.reshape(numbers, (-1, 2))
        size = np.array([camera.width, camera.height])
        if in_metres:
            pixels = site.pixels(np.linspace(corners, np.roll(corners, 1, axis=0), 50).reshape(-1, 2))
            if not np.isfinite(site.places(pixels[((pixels >= 0) & (pixels <= size)).all(axis=1)])).any():
                raise InputError(
                    f"{name!r} is out of the camera's view; with lines_in_metres it is in the site's frame"
                )
        elif (corners < -0.05 * size).any() or (corners > 1.05 * size).any() or corners.max() <= 1:
            raise InputError(f"{name!r} is not in the pixels of the {size[0]}x{size[1]} image")
        placed[name] = corners if in_metres else site.places(corners)
        if not np.isfinite(placed[name]).all():
            raise InputError(f"{name!r} reaches the horizon; draw it on the road's surface")
    return placed


def zones_visited(zones: dict[str, np.ndarray], places: np.ndarray) -> list[tuple[str, int]]:
    """The zone and row of each entry into another zone, along a path of Nx2 places."""
    inside = np.full(len(places), -1)
    for number, corners in enumerate(zones.values()):
        near = np.flatnonzero(((places >= corners.min(axis=0)) & (places <= corners.max(axis=0))).all(axis=1))
        # Map coordinates are too long for single precision.
        polygon, points = (corners - corners[0]).astype(np.float32), (places[near] - corners[0]).tolist()
        inside[near[[cv2.pointPolygonTest(polygon, point, False) >= 0 for point in points]]] = number
    rows, names = np.flatnonzero(inside >= 0), list(zones)
    return [(names[inside[row]], int(row)) for row in rows[np.diff(inside[rows], prepend=-1) != 0]]


class Crossing(NamedTuple):
    """One road user over one line, at a time in seconds and a speed in metres a second."""

    line: str
    direction: str
    id: int
    label: str
    seconds: float
    speed: float


@dataclass
class _Passage:
    """One road user's state with respect to each line."""

    sides: np.ndarray  # 1 on the left and -1 on the right, as last seen clear of the line
    last: np.ndarray  # x, y, seconds and speed
    passes: dict[int, np.ndarray] = field(default_factory=dict)  # as `last`, where it last met each line
    counted: set[tuple[int, int]] = field(default_factory=set)


class LineCounter:
    """Counts each road user at most once in each direction over each line.

    Args:
        lines: Each name's two ends (2x2), in the site's frame, as `on_the_road` gives them.
    """

    def __init__(self, lines: dict[str, np.ndarray]) -> None:
        self._names, ends = list(lines), np.reshape(list(lines.values()), (-1, 2, 2))
        self._starts, self._spans = ends[:, 0], ends[:, 1] - ends[:, 0]
        self._lefts = self._spans[:, ::-1] * (-1, 1) / np.linalg.norm(self._spans, axis=1, keepdims=True)
        self._passages: dict[int, _Passage] = {}

    def update(self, tracks: "Tracks") -> list[Crossing]:
        """The crossings that a live frame completes. `tracks` must be in the site's frame."""
        now, found = tracks.seconds, tracks.detections
        self._passages = {
            number: passage
            for number, passage in self._passages.items()
            if 0 <= now - passage.last[2] < _FORGOTTEN
        }
        speeds = np.linalg.norm(tracks.velocities[:, :2], axis=1)
        samples = np.column_stack([found.centers[:, :2], np.full(len(found), now), speeds])
        crossings = []
        for number, label, sample in zip(tracks.ids, found.labels, samples, strict=True):
            passage = self._passages.get(number) or self._passages.setdefault(number, self._start(sample))
            crossings += self._advance(passage, number, label, sample[None])
        return crossings

    def of_path(self, number: int, label: str, samples: np.ndarray) -> list[Crossing]:
        """The crossings of a whole path, given as Nx4 rows of x, y, seconds and speed."""
        return self._advance(self._start(samples[0]), number, label, samples)

    def _offsets(self, samples: np.ndarray) -> np.ndarray:
        """Each sample's distance to the left of each line, in metres: (samples, lines)."""
        return ((samples[:, None, :2] - self._starts) * self._lefts).sum(axis=2)

    def _start(self, sample: np.ndarray) -> _Passage:
        return _Passage(np.where(self._offsets(sample[None])[0] > 0, 1, -1), sample)

    def _advance(self, passage: _Passage, number: int, label: str, samples: np.ndarray) -> list[Crossing]:
        way = np.vstack([passage.last, samples])
        passage.last, offsets, crossings = way[-1], self._offsets(way), []
        meets = np.diff(offsets > 0, axis=0)
        clear = np.sign(offsets[1:]) * (np.abs(offsets[1:]) > _MARGIN)
        for step, line in np.argwhere(
            meets | (np.diff(clear, axis=0, prepend=passage.sides[None]) * clear > 0)
        ).tolist():
            if meets[step, line]:
                share = offsets[step, line] / (offsets[step, line] - offsets[step + 1, line])
                passage.passes[line] = way[step] + share * (way[step + 1] - way[step])
            if clear[step, line] != -passage.sides[line]:
                continue
            passage.sides[line], met, span = clear[step, line], passage.passes[line], self._spans[line]
            backward = int(passage.sides[line] > 0)
            if (
                0 <= (met[:2] - self._starts[line]) @ span <= span @ span
                and (line, backward) not in passage.counted
            ):
                passage.counted.add((line, backward))
                crossings.append(
                    Crossing(self._names[line], DIRECTIONS[backward], number, label, *met[2:].tolist())
                )
        return crossings
