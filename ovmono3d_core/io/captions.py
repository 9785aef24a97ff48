"""Text on a picture, placed so that no caption covers another."""

from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

Colour = tuple[int, int, int]
# The places that a caption may move to, in its own widths and heights.
_SHIFTS_ACROSS, _SHIFTS_DOWN = np.array([0, -0.5, 0.5, -1, 1]), np.arange(-8, 9)
_MAX_LINE_POINTS = 2000


class Captions:
    """Draws captions on `canvas`. The first added get the best places.

    Attributes:
        taken: (N, 4) x1 y1 x2 y2 of the captions so far.
    """

    def __init__(self, canvas: np.ndarray) -> None:
        self._canvas, self.taken = canvas, np.empty((0, 4), int)
        self._covered = np.zeros(canvas.shape[:2], bool)

    def add(self, text: str, bottom_left: np.ndarray, colour: Colour, size: int) -> None:
        """At the free place nearest `bottom_left`, with a line to it. With none near, it is left out."""
        if not text or not bottom_left[1] >= 0:
            return
        rows, columns = self._covered.shape
        width, height = min(_width(text, size), columns), min(_height(size), rows)
        wanted = (
            int(min(max(0, bottom_left[0]), columns - width)),
            int(min(max(0, bottom_left[1] - height), rows - height)),
        )
        if (corner := self._nearest_free(*wanted, width, height)) is None:
            return
        x, y = corner
        if corner != wanted:
            self._draw_line(np.clip(bottom_left, corner, (x + width, y + height)), bottom_left, colour)
        self._canvas[y : y + height, x : x + width] = _rendered(text, colour, size)[:height, :width]
        self._covered[y : y + height, x : x + width] = True
        self.taken = np.concatenate([self.taken, [[x, y, x + width, y + height]]])

    def _nearest_free(self, x: int, y: int, width: int, height: int) -> tuple[int, int] | None:
        if not self._covered[y : y + height, x : x + width].any():
            return x, y
        (rows, columns), (left, top, right, bottom) = self._covered.shape, self.taken.T
        xs = (x + _SHIFTS_ACROSS * (width + 1)).clip(0, columns - width).astype(int)[:, None]
        ys = (y + _SHIFTS_DOWN * (height + 1)).clip(0, rows - height)[:, None]
        covers = ((xs < right) & (xs + width > left)) @ ((ys < bottom) & (ys + height > top)).T
        distances = np.where(covers, np.inf, (xs - x) ** 2 + (ys.T - y) ** 2)
        across, down = divmod(int(distances.argmin()), len(ys))
        return None if covers[across, down] else (int(xs[across, 0]), int(ys[down, 0]))

    def _draw_line(self, start: np.ndarray, end: np.ndarray, colour: Colour) -> None:
        """It passes behind the captions so far."""
        steps = int(min(max(np.abs(end - start).max(), 1), _MAX_LINE_POINTS))
        x, y = (start[:, None] + np.outer((end - start) / steps, np.arange(steps + 1))).round().astype(int)
        inside = (x >= 0) & (y >= 0) & (x < self._covered.shape[1]) & (y < self._covered.shape[0])
        x, y = x[inside], y[inside]
        free = ~self._covered[y, x]
        self._canvas[y[free], x[free]] = colour


@lru_cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    from matplotlib import get_data_path  # its DejaVu covers far more scripts than OpenCV's fonts

    return ImageFont.truetype(f"{get_data_path()}/fonts/ttf/DejaVuSans.ttf", size)


@lru_cache(maxsize=1024)
def _width(text: str, size: int) -> int:
    return int(_font(size).getlength(text)) + 4


def _height(size: int) -> int:
    return round(1.3 * size)


@lru_cache(maxsize=1024)
def _rendered(text: str, colour: Colour, size: int) -> np.ndarray:
    caption = Image.new("RGB", (_width(text, size), _height(size)), colour)
    ImageDraw.Draw(caption).text((2, 0), text, (0, 0, 0), _font(size))
    return np.asarray(caption)
