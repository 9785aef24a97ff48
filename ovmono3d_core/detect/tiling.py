"""Which views of a frame the detector looks at."""

from functools import lru_cache
from itertools import product

import numpy as np

from ovmono3d_core.detect.views import Layout, View

_OVERLAP = 0.2  # of a tile's side
_LARGEST_UNTILED = 1.75  # times the model's side: 1280x720 is one view
_WIDEST_UNTILED = 2.1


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
