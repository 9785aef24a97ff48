"""A fixed camera sees the same background all day, so the 2D network need only look where it has changed."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from ovmono3d_core.detect.views import Candidates, View

_CELL = 4  # pixels of the view, over which sensor noise and compression average out
_MIN_CHANGE, _MIN_CELLS = 14, 2  # grey levels of any colour; fewer cells are no object that can be found
_MAX_REUSES = 20

Find = Callable[[np.ndarray, Sequence[View], Any], list[Candidates]]


class _CachedView(NamedTuple):
    cells: np.ndarray
    candidates: Candidates
    reuses: int


class ViewCache:
    """One camera's views as the network last saw them. Give it to `Detector.timed`.

    Attributes:
        asked: How many views were asked for.
        run: How many of those the network ran on.
    """

    def __init__(self) -> None:
        self._seen: dict[View, _CachedView] = {}
        self._queries: Any = None
        self.asked = self.run = 0

    def __call__(self, find: Find, rgb: np.ndarray, views: Sequence[View], queries: Any) -> list[Candidates]:
        """What `find(rgb, views, queries)` gives, with old results for the views that look the same."""
        old, seen, changed = self._seen if queries is self._queries else {}, {}, {}
        for view in views:
            size = max(view.width // _CELL, 1), max(view.height // _CELL, 1)
            cells = view._replace(width=size[0], height=size[1]).pixels(rgb)
            before = old.get(view)
            # Against the last run and not the last frame, so that slow changes add up.
            if before and before.reuses < _MAX_REUSES and not _differ(cells, before.cells):
                seen[view] = before._replace(reuses=before.reuses + 1)
            else:
                changed[view] = cells
        if changed:
            for view, candidates in zip(changed, find(rgb, list(changed), queries), strict=True):
                seen[view] = _CachedView(changed[view], candidates, 0)
        self._seen, self._queries = seen, queries
        self.asked, self.run = self.asked + len(views), self.run + len(changed)
        return [seen[view].candidates for view in views]


def _differ(cells: np.ndarray, others: np.ndarray) -> bool:
    return int(np.count_nonzero(cv2.absdiff(cells, others).max(axis=2) > _MIN_CHANGE)) >= _MIN_CELLS
