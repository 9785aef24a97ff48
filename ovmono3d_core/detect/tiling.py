"""Which views of a frame the detector looks at."""

from functools import lru_cache
from itertools import product

import numpy as np

from ovmono3d_core.detect.region import check_region
from ovmono3d_core.engines.graphs import Layout
from ovmono3d_core.engines.interface import View
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.roadside.tiles import road_tiles, sample_road
from ovmono3d_core.settings import DetectorSettings

_OVERLAP = 0.2  # of a tile's side
_LARGEST_UNTILED = 1.75  # times the model's side: 1280x720 is one view
_WIDEST_UNTILED = 2.1
_ROAD_TILE_COST = 0.92  # of a full square: what each of `max_tiles` past the first allows in roadside mode


def views_for(camera: Camera, turns: int, layout: Layout, settings: DetectorSettings) -> tuple[View, ...]:
    """The views of the camera's picture once it is turned upright. The first is the whole of it."""
    check_region(settings.region, camera.width, camera.height)
    width, height = (camera.height, camera.width) if turns % 2 else (camera.width, camera.height)
    if settings.mode != "roadside" or camera.up is None:
        return plan_views(width, height, layout, settings.max_tiles)
    # Rounded, so that the last digits of a transform do not cause a new plan.
    up, ground = (None if part is None else tuple(part.round(3)) for part in (camera.up, camera.ground))
    numbers = tuple(camera.K.flat), camera.width, camera.height, up, ground, camera.distortion
    whole = _view(0, 0, width, height, layout)
    return _road_views(numbers, turns, whole, layout, settings.region, settings.max_range, settings.max_tiles)


@lru_cache(maxsize=16)
def _road_views(
    camera: tuple,
    turns: int,
    whole: View,
    layout: Layout,
    region: tuple[float, ...],
    max_range: float,
    max_tiles: int,
) -> tuple[View, ...]:
    road = sample_road(Camera(*camera), turns, region, max_range)
    return whole, *road_tiles(road, whole, layout, _ROAD_TILE_COST * (max_tiles - 1))


@lru_cache(maxsize=16)
def plan_views(width: int, height: int, layout: Layout, max_views: int) -> tuple[View, ...]:
    """The whole frame and, if it is wide or large, a grid of overlapping tiles."""
    whole = _view(0, 0, width, height, layout)
    long, short = max(width, height), min(width, height)
    large = long > _LARGEST_UNTILED * layout.side
    wide = long > _WIDEST_UNTILED * short and long > 1.25 * layout.side
    if max_views < 3 or not (large or wide):
        return (whole,)

    def cost(grid: tuple[int, int]) -> tuple[float, int]:
        # Tiles smaller than the model's side would only enlarge pixels.
        return max(_span(width, grid[0]), _span(height, grid[1]), layout.side), grid[0] * grid[1]

    grids = [
        (across, down) for across in range(1, max_views) for down in range(1, (max_views - 1) // across + 1)
    ]
    across, down = min(grids, key=cost)
    if across * down == 1:
        return (whole,)
    tile_width, tile_height = _span(width, across), _span(height, down)
    lefts = np.linspace(0, width - tile_width, across).round().astype(int).tolist()
    tops = np.linspace(0, height - tile_height, down).round().astype(int).tolist()
    return whole, *(_view(left, top, tile_width, tile_height, layout) for top, left in product(tops, lefts))


def _span(length: int, count: int) -> int:
    return round(length / (count - (count - 1) * _OVERLAP))


def _view(left: int, top: int, width: int, height: int, layout: Layout) -> View:
    return View(left, top, left + width, top + height, *layout.view_size(width, height))
