"""How both GPU backends cut, batch and return a frame's views."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from ovmono3d_core.engines.graphs import Layout
from ovmono3d_core.engines.interface import Candidates, View

MAX_BATCH = 5  # a frame and its four tiles
TOP_K = 256  # candidates of a view that leave the GPU
RUNS_BEFORE_RECORDING = 2  # a CUDA graph pays only if the shapes stay as they are


def batches(views: Sequence[View], most: int = MAX_BATCH) -> Iterator[list[View]]:
    """Runs of views of one size, in their order."""
    for _, group in groupby(views, key=lambda view: (view.height, view.width)):
        alike = list(group)
        yield from (alike[first : first + most] for first in range(0, len(alike), most))


def resizings(view: View) -> list[tuple[int, int]]:
    """The heights and widths through which `View.pixels` takes its region."""
    height, width, sizes = view.bottom - view.top, view.right - view.left, []
    while width >= 2 * view.width and height >= 2 * view.height:
        height, width = height // 2, width // 2
        sizes.append((height, width))
    return sizes if sizes[-1:] == [(view.height, view.width)] else [*sizes, (view.height, view.width)]


def unpack(tables: Sequence[np.ndarray], views: Sequence[View], layout: Layout) -> list[Candidates]:
    """From each batch's views x candidates x (x1 y1 x2 y2 score query). Rows past the patches are padding."""
    found = []
    for view, table in zip(views, (table for batch in tables for table in batch), strict=True):
        rows = table[: view.height * view.width // layout.patch**2]
        found.append(Candidates(rows[:, :4], rows[:, 4], rows[:, 5].astype(np.int64)))
    return found
