"""Cuts crops out of a picture on the CPU, from a coarse grid of the points that they show."""

from functools import cache

import cv2
import numpy as np

from ovmono3d_core.compiled import compiled, inner

OUTSIDE = (124, 116, 104)  # what lies past the picture's border
CONTROLS = 13  # points a side that are projected; the pixels between them are interpolated


class Pyramid:
    """A picture (HxWx3 uint8), and its halvings as they come to be needed."""

    def __init__(self, rgb: np.ndarray) -> None:
        self.rgb, self._levels = rgb, [rgb]

    def crops(self, controls: np.ndarray, levels: np.ndarray, side: int) -> np.ndarray:
        """N x side x side x 3. The other arguments are from `Windows.controls`."""
        crops, places = (
            np.empty((len(levels), side, side, 3), np.uint8),
            np.empty((2, side, side), np.float32),
        )
        for crop, points, level in zip(crops, controls, levels.tolist(), strict=True):
            while len(self._levels) <= level:
                half = cv2.resize(self._levels[-1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
                self._levels.append(half)
            source = self._levels[level]
            # Only the part in view is handed over: OpenCV takes no side over 32,767.
            left, right = _put_places(places[0], points[0], level, source.shape[1])
            top, bottom = _put_places(places[1], points[1], level, source.shape[0])
            # It remaps four channels in half the time of three.
            part = cv2.cvtColor(source[top:bottom, left:right], cv2.COLOR_RGB2RGBA)
            remapped = cv2.remap(part, places[0], places[1], cv2.INTER_LINEAR, borderValue=OUTSIDE)
            cv2.cvtColor(remapped, cv2.COLOR_RGBA2RGB, crop)
        return crops


@cache
def control_weights(side: int) -> np.ndarray:
    """CONTROLS x side: each control point's share in each pixel along a crop's side."""
    positions = np.linspace(0, CONTROLS - 1, side, dtype=np.float32)
    return (1 - np.abs(np.arange(CONTROLS, dtype=np.float32)[:, None] - positions)).clip(min=0)


@compiled
def _put_places(places: np.ndarray, controls: np.ndarray, level: int, length: int) -> tuple[int, int]:
    """Where each pixel of a crop lies along one axis of a level, counted from the start of the span in view.

    Returns:
        That span. The level has `length` pixels along the axis.
    """
    side, scale = len(places), 0.5**level
    first = min(max(int((controls.min() + 0.5) * scale - 0.5), 0), length - 1)
    last = min(max(int((controls.max() + 0.5) * scale - 0.5), 0), length - 1)
    lines = np.empty((CONTROLS, side), np.float32)
    for column in range(side):
        before, share = _between_controls(column, side)
        for line in range(CONTROLS):
            place = (1 - share) * controls[line, before] + share * controls[line, before + 1]
            lines[line, column] = (place + 0.5) * scale - 0.5 - first
    for line in range(side):
        before, share = _between_controls(line, side)
        above, under, row = lines[before], lines[before + 1], places[line]
        for column in range(side):
            row[column] = above[column] + np.float32(share) * (under[column] - above[column])
    return first, last + 2


@inner
def _between_controls(pixel: int, side: int) -> tuple[int, float]:
    place = pixel * ((CONTROLS - 1) / (side - 1))
    before = min(int(place), CONTROLS - 2)
    return before, place - before
