"""Tiles for a camera over a road: bands that magnify more the farther the road is, and skip the sky."""

from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from ovmono3d_core.detect.region import holds
from ovmono3d_core.detect.views import Layout, View
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.settings import DetectorSettings

_SAMPLES = 48, 135  # across and down the upright picture
_USUAL_HEIGHT = 7.0  # metres, for a pole of unknown height
_FARTHEST = 150.0  # metres
_MIN_PIXELS_A_METRE = 5.0  # of the source; magnifying less than that shows nothing
# The detector finds half of the cars at the first of these, and half of the people at the second.
_HALF_FOUND_PIXELS_A_METRE, _SHARES, _STEEPNESS = np.array([9.0, 36.0]), np.array([0.7, 0.3]), 4
_MAGNIFICATIONS = 2 ** np.arange(0.5, -2.6, -0.25)  # of the finest band; more only enlarges the blur
_WANTED_PIXELS_A_METRE = 2 ** np.arange(3, 6.1, 0.25)
_BAND_RATIO = 1.75
_TILE_COST = 0.92  # of a full square: what each of `max_tiles` past the first allows
_MAX_BANDS = 3  # with the whole view, as many sizes as stay compiled
_WORTH_A_VIEW = 0.002  # share of objects that one more full square must find
# In the view's pixels. Whatever is too large for these is large enough for a coarser view.
_OVERLAP, _HEADROOM, _FOOTROOM = 96, 72, 16


class Road(NamedTuple):
    """Points of the road, as the upright picture shows them."""

    pixels: np.ndarray
    scales: np.ndarray  # pixels a metre
    shares: np.ndarray  # of the traffic


def road_views(
    camera: Camera, turns: int, whole: View, layout: Layout, settings: DetectorSettings
) -> list[View]:
    """The tiles to look at beside the `whole` view."""
    # Rounded, so that the last digits of a transform do not cause a new plan.
    up, ground = (None if part is None else tuple(part.round(3)) for part in (camera.up, camera.ground))
    numbers = tuple(camera.K.flat), camera.width, camera.height, up, ground, camera.distortion
    squares = _TILE_COST * (settings.max_tiles - 1)
    return _planned(numbers, turns, whole, layout, settings.region, settings.max_range, squares)


@lru_cache(maxsize=16)
def _planned(
    camera: tuple,
    turns: int,
    whole: View,
    layout: Layout,
    region: tuple[float, ...],
    max_range: float,
    squares: float,
) -> list[View]:
    return road_tiles(sample_road(Camera(*camera), turns, region, max_range), whole, layout, squares)


def sample_road(camera: Camera, turns: int, region: tuple[float, ...], max_range: float) -> Road:
    assert camera.up is not None
    size = np.array([camera.width, camera.height])
    upright_size = size[::-1] if turns % 2 else size
    counts = np.array(_SAMPLES[::-1] if turns % 2 else _SAMPLES)
    source, upright = np.rot90(_grid(counts, size), turns), _grid(np.array(_SAMPLES), upright_size)
    source, upright = source.reshape(-1, 2), upright.reshape(-1, 2)

    rays = camera.rays(source)
    height = _USUAL_HEIGHT if camera.ground is None else camera.ground[3]
    distances = height / np.maximum(-rays @ camera.up, 1e-9)
    pixel_angles = np.linalg.norm(camera.rays(source + np.sqrt(0.5)) - rays, axis=1)
    scales = 1 / (distances * pixel_angles)
    seen = (distances < min(max_range, _FARTHEST)) & (scales > _MIN_PIXELS_A_METRE)
    seen[seen] = holds(region, source[seen])
    # Traffic is spread evenly along a road, and a row of pixels spans a length that goes as range squared.
    shares = distances[seen] ** 2
    return Road(upright[seen], scales[seen], shares / shares.sum())


def road_tiles(road: Road, whole: View, layout: Layout, squares: float) -> list[View]:
    """Of the plans that cost at most as much as `squares` full views, the one expected to find most."""
    coarsest = whole.width / whole.right
    best: list[View] = []
    best_worth = _found_share(road, np.full(len(road.scales), coarsest))
    for finest, wanted in product(_MAGNIFICATIONS, _WANTED_PIXELS_A_METRE):
        levels = [m for m in finest / _BAND_RATIO ** np.arange(_MAX_BANDS) if m > 1.2 * coarsest]
        tiles, magnifications = [], np.full(len(road.scales), coarsest)
        waiting = np.ones(len(road.scales), bool)
        for level, coarser in zip(levels, [*levels[1:], coarsest], strict=False):
            served = waiting & (road.scales * coarser < wanted)
            if served.any():
                tiles += _band(road.pixels[served], level, whole, layout)
                magnifications[served], waiting = level, waiting & ~served
        cost = sum(tile.width * tile.height for tile in tiles) / layout.side**2
        if (
            cost <= squares
            and (worth := _found_share(road, magnifications) - _WORTH_A_VIEW * cost) > best_worth
        ):
            best, best_worth = tiles, worth
    return best


def _found_share(road: Road, magnifications: np.ndarray) -> float:
    odds = ((road.scales * magnifications)[:, None] / _HALF_FOUND_PIXELS_A_METRE) ** _STEEPNESS
    return float(road.shares @ (odds / (1 + odds)) @ _SHARES)


def _band(feet: np.ndarray, magnification: float, whole: View, layout: Layout) -> list[View]:
    """A row of tiles of one size over the road points `feet`.

    Each is placed at its own height, to follow a roll.
    """
    step = np.array([whole.right, whole.bottom]) / _SAMPLES / 2
    before = step + np.array([_OVERLAP / 2, _HEADROOM]) / magnification
    after = step + np.array([_OVERLAP / 2, _FOOTROOM]) / magnification

    def cover(places: np.ndarray, axis: int) -> tuple[float, float]:
        return max(places.min() - before[axis], 0), min(places.max() + after[axis], whole[2 + axis])

    def split(length: float, axis: int) -> tuple[int, int, int]:
        """How many tiles, and their side in the view's pixels and in the source's."""
        count = max(int(np.ceil((length * magnification - _OVERLAP) / (layout.side - _OVERLAP))), 1)
        side = (length * magnification + (count - 1) * _OVERLAP) / count
        side = int(np.ceil(side / layout.patch - 1e-9)) * layout.patch
        return count, side, min(int(np.ceil(side / magnification)), whole[2 + axis])

    def starts(span: tuple[float, float], count: int, side: int, axis: int) -> list[int]:
        places = np.linspace(span[0], max(span[1] - side, span[0]), count)
        return places.clip(0, whole[2 + axis] - side).astype(int).tolist()

    span = cover(feet[:, 0], 0)
    across, view_width, width = split(span[1] - span[0], 0)
    columns = [
        (left, cover(feet[inside, 1], 1))
        for left in starts(span, across, width, 0)
        if (inside := (feet[:, 0] >= left) & (feet[:, 0] <= left + width)).any()
    ]
    down, view_height, height = split(max(bottom - top for _, (top, bottom) in columns), 1)
    return [
        View(left, top, left + width, top + height, view_width, view_height)
        for left, rows in columns
        for top in dict.fromkeys(starts(rows, down, height, 1))
    ]


def _grid(counts: np.ndarray, size: np.ndarray) -> np.ndarray:
    return np.stack(
        np.meshgrid(*((np.arange(n) + 0.5) * s / n for n, s in zip(counts, size, strict=True))), -1
    )
