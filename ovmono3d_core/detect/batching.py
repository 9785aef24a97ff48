"""Several cameras' key frames as one batch, for a GPU that cannot keep up with them one at a time."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ovmono3d_core.detect.views import Candidates, View
from ovmono3d_core.engines.gpu import MAX_FRAME_SIDE
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.ground import quarter_turns

Find = Callable[[np.ndarray, Sequence[View], Any], list[Candidates]]


@dataclass(eq=False)
class _KeyFrame:
    rgb: np.ndarray
    turns: int
    asked: tuple[View, Any] | None = None  # the view and the queries that `candidates` answer
    candidates: Any = None

    def answers(self, view: View, queries: Any) -> bool:
        """The settings may have changed since its batch ran."""
        return self.asked is not None and self.asked[0] == view and self.asked[1] is queries


class BatchingExecutor(ThreadPoolExecutor):
    """Runs streams' key frames, first come, first served. With two threads, one frame's work on the CPU
    overlaps the next one's on the GPU.

    When a key frame of a single view runs, those of the same size that are waiting join its batch. None waits
    for a batch to fill. Tiled frames are batches already, and other jobs run as they are.

    Args:
        timed: The detector's `timed`, which is what streams submit.
    """

    def __init__(self, timed: Callable[..., Any]) -> None:
        super().__init__(2)
        self._timed, self._lock, self._turn = timed, threading.Lock(), threading.Lock()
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
        if not frame.answers(views[0], queries):
            with self._turn:
                if not frame.answers(views[0], queries):  # or the batch that it waited for took it along
                    self._run_batch(frame, find, upright, views[0], queries)
        return [frame.candidates]

    def _run_batch(self, frame: _KeyFrame, find: Find, upright: np.ndarray, view: View, queries: Any) -> None:
        height = len(upright)
        with self._lock:
            others = [
                other
                for other in self._waiting
                if other is not frame and other.asked is None and _upright(other).shape == upright.shape
            ][: max(MAX_FRAME_SIDE // height - 1, 0)]
        # The network takes one picture and any views of it, so the frames go one under another.
        stack = np.concatenate([upright, *map(_upright, others)]) if others else upright
        tops = range(0, len(stack), height)
        moved = [view._replace(top=view.top + top, bottom=view.bottom + top) for top in tops]
        for each, candidates in zip((frame, *others), find(stack, moved, queries), strict=True):
            each.candidates, each.asked = candidates, (view, queries)


def _upright(frame: _KeyFrame) -> np.ndarray:
    return np.rot90(frame.rgb, frame.turns)
