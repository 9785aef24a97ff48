"""A further network on the CPU."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ovmono3d_core.engines.child import run_in_child
from ovmono3d_core.engines.network import Engine, Examples, NetworkSpec
from ovmono3d_core.engines.openvino_int8 import quantize
from ovmono3d_core.engines.openvino_models import (
    PRECISIONS,
    compile_model,
    core,
    entry_for,
    load_compiled,
    options_for,
    save_compiled,
)
from ovmono3d_core.engines.refusal import obtain_engine, refuse
from ovmono3d_core.settings import DetectorSettings

__all__ = ["PRECISIONS", "open_engine"]
_MOST_STREAMS = 16


class _RowByRow:
    """Each core takes a row at a time.

    INT8 is fast only at fixed shapes. One row is a shape that serves every frame, with no padding, and a
    small network is as efficient on it as on a batch.
    """

    def __init__(self, compiled: Any, streams: int) -> None:
        # A second request for each stream keeps it fed while Python collects the first.
        self._requests = [compiled.create_infer_request() for _ in range(2 * streams)]

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        count, requests, rows = len(inputs[0]), self._requests, []
        try:
            for row in range(count + len(requests)):
                request = requests[row % len(requests)]
                if row >= len(requests):
                    request.wait()
                    rows.append([tensor.data.copy() for tensor in request.output_tensors])
                if row < count:
                    request.start_async([values[row : row + 1] for values in inputs])
        finally:  # an interrupt must not leave one busy
            for request in requests:
                request.wait()
        return [np.concatenate(outputs) for outputs in zip(*rows, strict=True)]


def _load(folder: Path, precision: str, threads: int) -> Engine:
    path, options = folder / "network.blob", options_for(precision, threads)
    if not Examples.read(folder).shared:
        streams = min(threads or len(os.sched_getaffinity(0)), _MOST_STREAMS)
        return _RowByRow(load_compiled(path, options | {"NUM_STREAMS": str(streams)}), streams)
    request = load_compiled(path, options).create_infer_request()
    return lambda inputs: list(request.infer(list(inputs)).to_tuple())


def open_engine(
    recipe: NetworkSpec, home: Path, precision: str, settings: DetectorSettings
) -> tuple[Engine, Path]:
    def build_in_child(folder: Path) -> None:
        doing = f"building and checking {recipe.name} in {precision} for OpenVINO"
        run_in_child(doing, f"{__name__}:build", recipe.obtain_graph(home), folder, precision)

    entry = obtain_engine(entry_for(home, precision), build_in_child)
    return _load(entry, precision, settings.threads), entry


def build(graph_folder: str, engine_folder: str, precision: str) -> None:
    examples, folder = Examples.read(Path(graph_folder)), Path(engine_folder)
    examples.write(folder)
    model = core().read_model(Path(graph_folder) / "network.onnx")
    if precision == "int8":
        rows = range(len(examples.inputs[-1]))
        model = quantize(model, [examples.take(examples.inputs, slice(row, row + 1)) for row in rows])
    shapes = [] if examples.shared else examples.shapes(1)
    save_compiled(compile_model(model, options_for(precision, 0), shapes), folder / "network.blob")
    refuse(folder, examples.disagreement(_load(folder, precision, 0)))
