"""Runs a further network, such as a lifter's, on the backend that the 2D detector runs on."""

import logging
import threading
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ovmono3d_core.engines import cache, usage
from ovmono3d_core.engines.child import run_in_child
from ovmono3d_core.engines.refusal import RefusedError
from ovmono3d_core.errors import EngineError
from ovmono3d_core.settings import DetectorSettings

GPU_ROWS = (16, 32, 64, 128)  # batches are padded to these, so that a few CUDA graphs serve every frame
EXAMPLES = "examples.npz"
_MAX_ERROR = 0.35  # of the outputs' spread over the examples; a sound INT8 engine has about 0.15
_ROUNDING = 0.01  # of their size, for outputs that hardly vary
log = logging.getLogger(__name__)

Engine = Callable[[Sequence[np.ndarray]], list[np.ndarray]]


class NetworkSpec(NamedTuple):
    """`maker(*arguments)` returns a torch module and a tuple of real inputs, with some 20 varied rows.

    The module gives float32 tensors with a row for each row of its inputs, and rows do not affect each other.
    """

    name: str
    maker: str  # "module:function"
    arguments: tuple[str, ...]
    identity: object  # its repr changes whenever the module or its weights do
    shared: int = 0  # how many leading inputs are for all rows, and keep the shape of their example
    int8: bool = False  # on the CPU, for the linear layers between the first and last norms of tokens

    def home(self, cache_dir: str) -> Path:
        name = cache.entry_name(self.name, self.maker, self.identity, self.shared)
        return cache.cache_root(cache_dir) / f"v{cache.FORMAT}" / name

    def obtain_graph(self, home: Path) -> Path:
        def export(folder: Path) -> None:
            exporter = "ovmono3d_core.engines.torch_export:export_network"
            run_in_child(f"exporting {self.name}", exporter, folder, self.shared, self.maker, *self.arguments)

        return cache.obtain(home / "graphs", export)


class Examples(NamedTuple):
    """The maker's inputs, and what its module makes of them in FP32."""

    inputs: list[np.ndarray]
    outputs: list[np.ndarray]
    shared: int

    def write(self, folder: Path) -> None:
        np.savez(folder / EXAMPLES, *self.inputs, *self.outputs, counts=[len(self.inputs), self.shared])

    @classmethod
    def read(cls, folder: Path) -> "Examples":
        with np.load(folder / EXAMPLES) as stored:
            inputs, shared = stored["counts"].tolist()
            arrays = [stored[f"arr_{index}"] for index in range(len(stored) - 1)]
        return cls(arrays[:inputs], arrays[inputs:], shared)

    def shapes(self, rows: int) -> list[tuple[int, ...]]:
        return [
            values.shape if index < self.shared else (rows, *values.shape[1:])
            for index, values in enumerate(self.inputs)
        ]

    def take(self, inputs: Sequence[np.ndarray], rows: slice | np.ndarray) -> list[np.ndarray]:
        return [*inputs[: self.shared], *(values[rows] for values in inputs[self.shared :])]

    def disagreement(self, engine: Engine, rehearsals: int = 0) -> str:
        """How the engine departs from FP32. Rehearsals on other rows make it record its CUDA graph."""
        for _ in range(rehearsals):
            engine(self.take(self.inputs, np.zeros(len(self.inputs[-1]), int)))
        for actual, expected in zip(engine(self.inputs), self.outputs, strict=True):
            if not np.isfinite(actual).all():
                return "its results are not finite"
            error, spread = (
                np.linalg.norm(actual - expected),
                np.linalg.norm(expected - expected.mean(axis=0)),
            )
            if error > _MAX_ERROR * spread + _ROUNDING * np.linalg.norm(expected):
                return f"its results are {error:.3g} from FP32's, whose spread is {spread:.3g}"
        return ""

    def in_batches(self, engine: Engine, padded: bool, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        count, most, parts = len(inputs[-1]), GPU_ROWS[-1], []
        for first in range(0, count, most):
            size = min(count - first, most)
            if padded:
                size = min(rows for rows in GPU_ROWS if rows >= size)
            parts.append(engine(self.take(inputs, np.arange(first, first + size).clip(max=count - 1))))
        return [np.concatenate(outputs)[:count] for outputs in zip(*parts, strict=True)]


class Network:
    def __init__(self, engine: Engine, folder: Path, backend: str, precision: str) -> None:
        self.folder, self.backend, self.precision = folder, backend, precision
        self.warnings: list[str] = []
        self._engine, self._examples, self._lock = engine, Examples.read(folder), threading.Lock()

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        examples, count = self._examples, len(inputs[-1])
        if not count:
            return [output[:0] for output in examples.outputs]
        if (shapes := [values.shape for values in inputs]) != examples.shapes(count):
            raise EngineError(f"{self.folder.parent.name} takes {examples.shapes(count)}, not {shapes}")
        typed = [np.ascontiguousarray(v, like.dtype) for v, like in zip(inputs, examples.inputs, strict=True)]
        with self._lock, usage.inside(self.folder):
            return self._engine(typed)


def open_network(recipe: NetworkSpec, settings: DetectorSettings, backend: str) -> Network:
    """In the fastest precision that the settings allow and that agrees with FP32 on this machine."""
    backends = [backend, "openvino"] if settings.backend == settings.precision == "auto" else [backend]
    refusals: list[str] = []
    for name in dict.fromkeys(backends):
        module = import_module(f"ovmono3d_core.engines.{name}_network")
        offered = [precision for precision in module.PRECISIONS if recipe.int8 or precision != "int8"]
        if settings.precision != "auto":
            offered = [settings.precision if settings.precision in offered else "fp32"]
        for precision in offered:
            try:
                engine, folder = module.open_engine(
                    recipe, recipe.home(settings.cache_dir), precision, settings
                )
            except RefusedError as error:
                refusals.append(f"{recipe.name} in {precision} on {name}: {error}")
                continue
            network = Network(engine, folder, name, precision)
            network.warnings += [f"{refusal}; using {precision} on {name}" for refusal in refusals]
            for warning in network.warnings:
                log.warning(warning)
            return network
    raise EngineError("; ".join(refusals))
