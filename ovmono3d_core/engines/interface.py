"""What every backend offers."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import cv2
import numpy as np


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
        # Bilinear sampling aliases past a halving, and OpenCV's area filter is fast only at whole ratios.
        while region.shape[1] >= 2 * self.width and region.shape[0] >= 2 * self.height:
            region = cv2.resize(region, (region.shape[1] // 2, region.shape[0] // 2))
        return cv2.resize(region, (self.width, self.height))


class Candidates(NamedTuple):
    """One view's boxes, before any threshold."""

    boxes: np.ndarray  # x1 y1 x2 y2 in the view's own pixels
    scores: np.ndarray
    queries: np.ndarray  # the row of the query that each fits best


class Backend(Protocol):
    name: str
    precision: str
    folder: Path  # its cache entry, which also holds the graphs' `COMPANIONS`
    warnings: list[str]

    def embed(self, ids: np.ndarray) -> np.ndarray:
        """Token ids (BxL) to unit embeddings. May be called while `find` runs on another thread."""

    def find(self, rgb: np.ndarray, views: Sequence[View], queries: np.ndarray) -> list[Candidates]:
        """The candidates of each view, scored against unit queries (QxD)."""
