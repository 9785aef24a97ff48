"""The CPU backend."""

import mmap
import threading
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ovmono3d_core.engines import usage
from ovmono3d_core.engines.child import run_in_child
from ovmono3d_core.engines.graphs import obtain_graphs
from ovmono3d_core.engines.interface import Candidates, View
from ovmono3d_core.engines.openvino_models import (
    PRECISIONS,
    compile_model,
    core,
    entry_for,
    load_compiled,
    options_for,
    ov,
)
from ovmono3d_core.engines.refusal import RefusedError, obtain_engine
from ovmono3d_core.errors import EngineError

_COMPILED_SIZES = 4  # each holds its own copy of the weights


class OpenVinoBackend:
    name = "openvino"

    def __init__(self, folder: Path, precision: str, threads: int = 0) -> None:
        self.folder, self.precision = folder, precision
        self.warnings: list[str] = []
        self._text, self._decoder = (
            load_compiled(folder / f"{name}.blob", options_for("fp32", threads)).create_infer_request()
            for name in ("text", "decoder")
        )
        self._options = options_for(precision, threads)
        self._text_lock = threading.Lock()
        self._image_sides: OrderedDict[tuple[int, int], tuple[Any, mmap.mmap]] = OrderedDict()

    def embed(self, ids: np.ndarray) -> np.ndarray:
        with self._text_lock:
            return self._text.infer([ids])[0]

    def find(self, rgb: np.ndarray, views: Sequence[View], queries: np.ndarray) -> list[Candidates]:
        found = []
        for view in views:
            image_side, pixels = self._image_side(view.height, view.width), view.pixels(rgb)[None]
            with usage.inside(self.folder):
                patches = image_side.infer([pixels], share_inputs=True, share_outputs=True)[0]
                outputs = self._decoder.infer([patches, queries], share_inputs=True)
            found.append(Candidates(*(output[0] for output in outputs.to_tuple())))
        return found

    def _image_side(self, height: int, width: int) -> Any:
        """Compiled for one view size, which is a fifth faster than leaving the size open."""
        size = height, width
        if size not in self._image_sides:
            if len(self._image_sides) == _COMPILED_SIZES:
                self._image_sides.popitem(last=False)
            self._image_sides[size] = self._compiled(height, width)
        self._image_sides.move_to_end(size)
        return self._image_sides[size][0]

    def _compiled(self, height: int, width: int) -> tuple[Any, mmap.mmap]:
        """A request, and the mapped file that it points into."""
        stored = compiled_view(self.folder, height, width)
        with (stored if stored.exists() else self.folder / "image.bin").open("rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        tensor = ov.Tensor(np.frombuffer(mapped, np.uint8), shared_memory=True)
        if stored.exists():
            compiled = core().import_model(tensor, "CPU", self._options)
        else:
            model = core().read_model((self.folder / "image.xml").read_bytes(), tensor)
            compiled = compile_model(model, self._options, [(1, height, width, 3)])
        request = compiled.create_infer_request()
        mapped.madvise(mmap.MADV_DONTNEED)  # it has repacked the weights, and hardly reads these again
        return request, mapped


def compiled_view(folder: Path, height: int, width: int) -> Path:
    return folder / f"image-{width}x{height}.blob"


def describe() -> str:
    return f"OpenVINO {ov.__version__} on the CPU"


def open_openvino(model: str, home: Path, precision: str, threads: int) -> OpenVinoBackend:
    refusals: list[str] = []
    for candidate in PRECISIONS if precision == "auto" else (precision,):
        try:
            backend = OpenVinoBackend(_obtain_engine(model, home, candidate), candidate, threads)
        except RefusedError as error:
            refusals.append(f"{candidate} on OpenVINO: {error}")
            continue
        backend.warnings += [f"{refusal}; using {candidate}" for refusal in refusals]
        return backend
    raise EngineError("; ".join(refusals))


def _obtain_engine(model: str, home: Path, precision: str) -> Path:
    def build(folder: Path) -> None:
        graphs = obtain_graphs(model, home)
        doing = f"building and checking the {precision} OpenVINO engine"
        run_in_child(doing, "ovmono3d_core.engines.openvino_build:build", graphs, folder, precision)

    return obtain_engine(entry_for(home, precision), build)
