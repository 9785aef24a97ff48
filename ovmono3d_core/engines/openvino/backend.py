"""Each stage is stored compiled, so that neither a start nor a new picture size waits for the compiler."""

import io
import mmap
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ovmono3d_core.engines.backends import Engine
from ovmono3d_core.engines.openvino.int8 import compress_weights, quantize
from ovmono3d_core.engines.openvino.library import compile_model, core, options_for, ov
from ovmono3d_core.engines.spec import Arrays, NetworkSpec, Shape, Signature, Stage

DEVICE = "cpu"
_MOST_STREAMS = 16


def describe() -> str:
    return f"OpenVINO {ov.__version__} on the CPU, {core().get_property('CPU', 'FULL_DEVICE_NAME').strip()}"


def build(graphs: Path, folder: Path, precision: str) -> None:
    signature = Signature.read(graphs)
    for stage in signature.stages_on(gpu=False):
        model = core().read_model(graphs / f"{stage.name}.onnx")
        variants: list[list[Shape]] = [[]]
        if _by_row(signature, stage):
            # INT8 is fastest at fixed shapes, but each holds its own weights. So only usual ones are fixed.
            least, *usual, most = zip(*(signature.shapes[name] for name in stage.inputs), strict=True)
            model.reshape(
                {
                    i: [1, *np.where(np.equal(a, b), a, -1).tolist()]
                    for i, (a, b) in enumerate(zip(least, most, strict=True))
                }
            )
            if least != most and precision == "int8":
                variants += [[(1, *shape) for shape in shapes] for shapes in usual]
        if precision == "int8" and all(other.exact for other in signature.stages):
            compress_weights(model)  # a quarter of the memory, and no slower
        elif precision == "int8" and not stage.exact:
            with np.load(graphs / "calibration.npz") as stored:
                rows = list(zip(*(stored[name][:, None] for name in stage.inputs), strict=True))
            model = quantize(model, rows, any_shape=model.is_dynamic())
        for shapes in variants:
            compiled = compile_model(model, options_for("fp32" if stage.exact else precision, 0), shapes)
            compiled.export_model(stream := io.BytesIO())
            (folder / _file_name(stage, shapes)).write_bytes(stream.getbuffer())


def load(spec: NetworkSpec, folder: Path, precision: str, threads: int) -> Engine:
    signature = Signature.read(folder)
    stages = [
        _Stage(signature, stage, folder, precision, threads) for stage in signature.stages_on(gpu=False)
    ]

    def run(batch: Arrays, outputs: tuple[str, ...]) -> list[np.ndarray]:
        arrays = dict(batch)
        for stage in stages:
            arrays |= stage(arrays)
        return [arrays[name] for name in outputs]

    return lambda batches, outputs: [run(batch, outputs) for batch in batches]


def _by_row(signature: Signature, stage: Stage) -> bool:
    """One row is a shape that serves every frame with no padding, and is as efficient as a batch."""
    return not stage.exact and not set(stage.inputs) & set(signature.shared)


def _file_name(stage: Stage, shapes: Sequence[Shape]) -> str:
    return "-".join([stage.name, *("x".join(map(str, shape)) for shape in shapes)]) + ".blob"


class _Stage:
    def __init__(
        self, signature: Signature, stage: Stage, folder: Path, precision: str, threads: int
    ) -> None:
        self._stage, self._folder, self._by_row = stage, folder, _by_row(signature, stage)
        # Many rows of one fixed shape are small, so each core takes its own. Others are shared by all cores.
        fixed = all(signature.shapes[name][0] == signature.shapes[name][-1] for name in stage.inputs)
        small = self._by_row and fixed and signature.batches[-1] > 1
        self._streams = min(threads or len(os.sched_getaffinity(0)), _MOST_STREAMS) if small else 1
        self._options = options_for("fp32" if stage.exact else precision, threads)
        self._options |= {"NUM_STREAMS": str(self._streams)}
        self._stored = {path.name for path in folder.glob(f"{stage.name}-*.blob")}
        self._loaded: dict[str, tuple[list[Any], mmap.mmap]] = {}
        self._met: set[tuple[Shape, ...]] = set()
        if not self._stored:
            self._compiled_for([])

    def __call__(self, arrays: Arrays) -> dict[str, np.ndarray]:
        inputs = [arrays[name] for name in self._stage.inputs]
        jobs = (
            [list(row) for row in zip(*(v[:, None] for v in inputs), strict=True)]
            if self._by_row
            else [inputs]
        )
        shapes = tuple(values.shape for values in jobs[0])
        (requests, mapped), results = self._compiled_for(shapes), []
        requests = requests[: len(jobs)]
        try:
            for number in range(len(jobs) + len(requests)):
                request = requests[number % len(requests)]
                if number >= len(requests):
                    request.wait()
                    results.append([tensor.data.copy() for tensor in request.output_tensors])
                if number < len(jobs):
                    request.start_async(jobs[number], share_inputs=True)
        finally:  # an interrupt must not leave one busy
            for request in requests:
                request.wait()
        if shapes not in self._met:  # it has repacked the weights by now, and hardly reads the file again
            self._met.add(shapes)
            mapped.madvise(mmap.MADV_DONTNEED)
        return dict(zip(self._stage.outputs, map(np.concatenate, zip(*results, strict=True)), strict=True))

    def _compiled_for(self, shapes: Sequence[Shape]) -> tuple[list[Any], mmap.mmap]:
        """The requests and the file of the model that was compiled for these shapes, or else for any."""
        name = _file_name(self._stage, shapes if _file_name(self._stage, shapes) in self._stored else [])
        if name not in self._loaded:
            with (self._folder / name).open("rb") as file:
                mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
            tensor = ov.Tensor(np.frombuffer(mapped, np.uint8), shared_memory=True)
            compiled = core().import_model(tensor, "CPU", self._options)
            # A second request for each stream keeps it fed while Python collects the first.
            self._loaded[name] = [compiled.create_infer_request() for _ in range(2 * self._streams)], mapped
            mapped.madvise(mmap.MADV_DONTNEED)
        return self._loaded[name]
