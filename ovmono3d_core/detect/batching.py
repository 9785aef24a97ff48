"""Several cameras' key frames as one batch, for a GPU that cannot keep up with them one at a time."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ovmono3d_core.detect.owl import MAX_FRAME_SIDE
from ovmono3d_core.detect.views import Candidates, View
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.ground import quarter_turns

Find = Callable[[np.ndarray, Sequence[View], Any], list[Candidates]]


@dataclass(eq=False)
class _KeyFrame:
    rgb: np.ndarray
    turns: int
    asked: tuple[View, Any] | None = None  # the view and the queries that `candidates` answer
    candidates: Candidates | None = None


class BatchingExecutor(ThreadPoolExecutor):
    """One thread in which streams take turns at a detector: first come, first served.

    When a key frame of a single view runs, those of the same size that are waiting join its batch. None waits
    for a batch to fill. Tiled frames are batches already, and other jobs run as they are.

    Args:
        timed: The detector's `timed`, which is what streams submit.
    """

    def __init__(self, timed: Callable[..., Any]) -> None:
        super().__init__(1)
        self._timed, self._lock = timed, threading.Lock()
        self._waiting: list[_KeyFrame] = []

    def submit(self, job: Callable[..., Any], /, *arguments: Any, **options: Any) -> Future[Any]:
        if job != self._timed or options:
            return super().submit(job, *arguments, **options)
        camera: Camera = arguments[1]
        frame = _KeyFrame(arguments[0], quarter_turns(camera.up))
        with self._lock:
            self._waiting.append(frame)
        result = super().submit(job, *arguments, view_cache=partial(self._find, frame))
        result.add_done_callback(lambda _: self._forget(frame))
        return result

    def _forget(self, frame: _KeyFrame) -> None:
        with self._lock:
            self._waiting.remove(frame)

    def _find(
        self, frame: _KeyFrame, find: Find, upright: np.ndarray, views: Sequence[View], queries: Any
    ) -> list[Candidates]:
        if len(views) > 1:
            return find(upright, views, queries)
        (view,), height = views, len(upright)
        # The settings may have changed since its batch ran.
        if frame.candidates and frame.asked and frame.asked[0] == view and frame.asked[1] is queries:
            return [frame.candidates]
        with self._lock:
            others = [
                other
                for other in self._waiting
                if other is not frame and other.asked is None and _upright(other).shape == upright.shape
            ][: max(MAX_FRAME_SIDE // height - 1, 0)]
        if not others:
            return find(upright, views, queries)
        # The network takes one picture and any views of it, so the frames go one under another.
        stack = np.concatenate([upright, *map(_upright, others)])
        tops = range(0, len(stack), height)
        moved = [view._replace(top=view.top + top, bottom=view.bottom + top) for top in tops]
        own, *found = find(stack, moved, queries)
        for other, candidates in zip(others, found, strict=True):
            other.asked, other.candidates = (view, queries), candidates
        return [own]


def _upright(frame: _KeyFrame) -> np.ndarray:
    return np.rot90(frame.rgb, frame.turns)
