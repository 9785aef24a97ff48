"""The parts of a frame that a 2D detector looks at, their pixels, and what it finds in each."""

from typing import NamedTuple

import cv2
import numpy as np

_OWLVIT_B32, _SMALL_SIDE = (768, 32), 672  # the only model on which a smaller side has been measured
# Enlarged bilinearly to twice its size, a frame is so blurred that the detector loses 40% of its objects.
# Under this ratio the filters do equally well, and bilinear takes a sixth of the time.
_LANCZOS_FROM = 1.2


class Layout(NamedTuple):
    """The input sizes of a 2D detector."""

    side: int  # pixels of the square that the model was trained on
    patch: int
    context: int  # tokens of text, start and end included

    def view_size(self, width: int, height: int) -> tuple[int, int]:
        """The width and height at which the model sees a region: whole patches, so that none is padding.

        The long side fills the model's square, except for a region that would only be enlarged by that.
        """
        long = max(width, height)
        side = _SMALL_SIDE if self[:2] == _OWLVIT_B32 and long <= _SMALL_SIDE else self.side
        across, down = (max(round(length * side / self.patch / long), 1) for length in (width, height))
        return across * self.patch, down * self.patch


class View(NamedTuple):
    """A region of the frame, and the size (whole patches) at which the network sees it."""

    left: int
    top: int
    right: int
    bottom: int
    width: int
    height: int

    def pixels(self, rgb: np.ndarray) -> np.ndarray:
        region = rgb[self.top : self.bottom, self.left : self.right]
        for size, interpolation in self.resizes():
            region = cv2.resize(region, size, interpolation=interpolation)
        return region

    def resizes(self) -> list[tuple[tuple[int, int], int]]:
        """The width and height, and OpenCV's filter, of each step from the region to the view."""
        width, height, steps = self.right - self.left, self.bottom - self.top, []
        # Bilinear sampling aliases past a halving, and OpenCV's area filter is fast only at whole ratios.
        while width >= 2 * self.width and height >= 2 * self.height:
            width, height = width // 2, height // 2
            steps.append(((width, height), cv2.INTER_LINEAR))
        enlarged = min(self.width / width, self.height / height) > _LANCZOS_FROM
        return [*steps, ((self.width, self.height), cv2.INTER_LANCZOS4 if enlarged else cv2.INTER_LINEAR)]


class Candidates(NamedTuple):
    """One view's boxes, before any threshold."""

    boxes: np.ndarray  # x1 y1 x2 y2 in the view's own pixels
    scores: np.ndarray
    queries: np.ndarray  # the row of the query that each fits best
    evidence: np.ndarray | None = None  # Px4, see `owlvit.Decoder`; Px0 or None without everyday names
