"""The backend for Jetson and desktop GPUs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ovmono3d_core.engines import usage
from ovmono3d_core.engines.child import run_in_child
from ovmono3d_core.engines.gpu_cache import entry_for
from ovmono3d_core.engines.gpu_views import unpack
from ovmono3d_core.engines.graphs import Layout, obtain_graphs
from ovmono3d_core.engines.interface import Candidates, View
from ovmono3d_core.engines.refusal import obtain_engine
from ovmono3d_core.engines.tensorrt_library import describe
from ovmono3d_core.engines.tensorrt_plan import MAX_FRAME_SIDE, MAX_SENTENCES, plan_frame, plan_text
from ovmono3d_core.engines.tensorrt_runner import Runner


class TensorRtBackend:
    name = "tensorrt"

    def __init__(self, folder: Path, precision: str) -> None:
        self.folder, self.precision = folder, precision
        self.warnings: list[str] = []
        self._layout, self._embedding = Layout.read(folder), embedding_size(folder)
        self._frames, self._text = Runner(folder, "resize", "find"), Runner(folder, "text")

    def embed(self, ids: np.ndarray) -> np.ndarray:
        parts = np.split(ids, range(MAX_SENTENCES, len(ids), MAX_SENTENCES))
        return np.concatenate(
            [self._text.run(plan_text(part.shape, self._embedding), part)[0] for part in parts]
        )

    def find(self, rgb: np.ndarray, views: Sequence[View], queries: np.ndarray) -> list[Candidates]:
        if max(rgb.shape) > MAX_FRAME_SIDE:  # its views are cut on the CPU, and each is a frame of its own
            return [
                self.find(view.pixels(rgb), [View(0, 0, *view[4:], *view[4:])], queries)[0] for view in views
            ]
        plan = plan_frame(rgb.shape, tuple(views), queries.shape)
        with usage.inside(self.folder):
            tables = self._frames.run(plan, rgb, queries)
        return unpack(tables, views, self._layout)


def embedding_size(folder: Path) -> int:
    with np.load(folder / "reference.npz") as reference:
        return reference["queries"].shape[1]


def open_tensorrt(model: str, home: Path, precision: str) -> TensorRtBackend:
    def build(folder: Path) -> None:
        doing = f"building and checking the {precision} TensorRT engine"
        builder = "ovmono3d_core.engines.tensorrt_build:build"
        run_in_child(doing, builder, obtain_graphs(model, home), folder, precision)

    entry = obtain_engine(entry_for(home, f"tensorrt-{precision}", describe()), build)
    return TensorRtBackend(entry, precision)
