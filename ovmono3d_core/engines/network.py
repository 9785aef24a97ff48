"""Opens a network on the fastest backend that gives the right results on this machine."""

import logging
import shutil
import threading
from collections.abc import Sequence
from operator import le
from pathlib import Path

import numpy as np
from numpy._core._multiarray_umath import __cpu_features__

from ovmono3d_core import cache
from ovmono3d_core.engines import check, usage
from ovmono3d_core.engines.backends import BACKENDS, choices, import_backend
from ovmono3d_core.engines.child import CrashError, run_in_child
from ovmono3d_core.engines.gpu import BackendError, UnavailableError, has_gpu
from ovmono3d_core.engines.spec import Arrays, NetworkSpec, Signature
from ovmono3d_core.errors import EngineError, InputError
from ovmono3d_core.settings import DetectorSettings

_REFUSAL = "refusal.txt"
log = logging.getLogger(__name__)


class Network:
    """A loaded engine. Threads may share it: they take turns, and do not wait for other networks.

    Attributes:
        folder: Its cache entry, which also holds the model's `files`.
        gpu: Whether it takes the inputs of the `gpu_only` stages, or their outputs.
        warnings: What was tried before it, and failed.
    """

    def __init__(self, spec: NetworkSpec, folder: Path, backend: str, precision: str, threads: int = 0):
        self.folder, self.backend, self.precision = folder, backend, precision
        self.signature, self.gpu = Signature.read(folder), BACKENDS[backend].gpu
        self.warnings: list[str] = []
        self._inputs, self._lock = self.signature.inputs(self.gpu), threading.Lock()
        self._engine = import_backend(backend).load(spec, folder, precision, threads)

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        """The last stage's outputs, for any number of rows."""
        return self.run([dict(zip(self._inputs, inputs, strict=True))])[0]

    def run(self, calls: Sequence[Arrays], also: Sequence[str] = ()) -> list[list[np.ndarray]]:
        """Several calls at once. A GPU uploads an array that they share only once.

        Args:
            calls: The inputs of each, by name.
            also: Outputs of earlier stages, to be returned after those of the last.
        """
        signature, counts, batches = self.signature, [], []
        names = (*signature.stages[-1].outputs, *also)
        for call in calls:
            inputs = {name: self._checked(name, call[name]) for name in self._inputs}
            (count,) = {len(values) for name, values in inputs.items() if name not in signature.shared}
            counts.append(count)
            batches.append([signature.take(inputs, rows) for rows in self._batches(count)])
        if not any(counts):
            return [[np.zeros((0, *signature.shapes[n][0]), np.float32) for n in names] for _ in calls]
        with self._lock, usage.inside(self.folder):
            results = iter(self._engine([batch for own in batches for batch in own], names))
        return [
            [_joined(parts)[:count] for parts in zip(*[next(results) for _ in own], strict=True)]
            for count, own in zip(counts, batches, strict=True)
        ]

    def _checked(self, name: str, values: np.ndarray) -> np.ndarray:
        least, *_, most = self.signature.shapes[name]
        shape = values.shape[name not in self.signature.shared :]
        if not (len(shape) == len(least) and all(map(le, least, shape)) and all(map(le, shape, most))):
            raise EngineError(f"{self.folder.parent.name} takes {name} from {least} to {most}, not {shape}")
        return np.ascontiguousarray(values, self.signature.dtypes[name])

    def _batches(self, count: int) -> list[slice | np.ndarray]:
        """The rows of each. A GPU's last batch is padded with its last row."""
        sizes = self.signature.batches
        batches: list[slice | np.ndarray] = [slice(at, at + sizes[-1]) for at in range(0, count, sizes[-1])]
        if self.gpu and (rest := count % sizes[-1]) and rest not in sizes:
            padded = min(size for size in sizes if size > rest)
            batches[-1] = count - rest + np.arange(padded).clip(max=rest - 1)
        return batches


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def open_network(spec: NetworkSpec, settings: DetectorSettings, backend: str = "") -> Network:
    """Tries each backend and precision that the settings allow, until one builds and agrees with FP32.

    Args:
        backend: The one that another network already runs on. Only it and the CPU's are then tried.
    """
    gpu = BACKENDS[backend].gpu if backend else settings.backend != "openvino" and has_gpu()
    candidates = dict.fromkeys(
        (name, "fp32" if precision == "int8" and not spec.int8 else precision)
        for name, precision in choices(settings, gpu)
        if backend in ("", name) or not BACKENDS[name].gpu
    )
    if not candidates:
        raise InputError(f"backend {settings.backend} has no precision {settings.precision}")
    reasons, faults = [], []
    for name, precision in candidates:
        needs_gpu = BACKENDS[name].gpu and (precision == "fp16" or name not in (settings.backend, backend))
        try:
            entry = _obtain_engine(spec, settings.cache_dir, name, precision, needs_gpu)
            network = Network(spec, entry, name, precision, settings.threads)
            break
        except UnavailableError as error:
            reasons.append(f"{name} is not usable: {error}")
        except BackendError as error:
            faults.append(f"{spec.name} in {precision} on {name}: {error}")
            reasons.append(faults[-1])
    else:
        raise EngineError("; ".join(dict.fromkeys(reasons)))

    network.warnings = [f"{fault}; using {precision} on {name}" for fault in faults]
    if not backend:
        why = "; ".join(dict.fromkeys(reasons))
        if gpu and import_backend(name).DEVICE == "cpu":
            why = why or ("torch finds no GPU" if network.gpu else f"only {name} has precision {precision}")
            network.warnings = [f"This machine has an NVIDIA GPU, but the detector runs on the CPU: {why}"]
        why = why or ("the fastest that fits the settings" if gpu else "no NVIDIA GPU was found")
        because = f" ({why})" if settings.backend == "auto" else ""
        log.info("Running %s on %s in %s%s", spec.name, name, precision, because)
    for warning in network.warnings:
        log.warning(warning)
    return network


def obtain_graphs(spec: NetworkSpec, cache_dir: str, onnx: bool = True) -> Path:
    """The cache entry that `export` writes. It is the same on every machine."""

    def write(folder: Path) -> None:
        exporter = "ovmono3d_core.engines.export:export"
        run_in_child(f"fetching and exporting {spec.name}", exporter, spec, folder, onnx, here=not onnx)

    return cache.obtain(spec.home(cache_dir) / ("graphs" if onnx else "examples"), write)


def _obtain_engine(spec: NetworkSpec, cache_dir: str, name: str, precision: str, needs_gpu: bool) -> Path:
    """An engine that is wrong on this machine leaves only the reason in its entry, and is not built again."""
    backend = import_backend(name, needs_gpu)
    instructions = [key for key, has in __cpu_features__.items() if has and backend.DEVICE == "cpu"]
    label = cache.entry_name(f"{name}-{precision}", backend.describe(), instructions)

    def write(folder: Path) -> None:
        graphs = obtain_graphs(spec, cache_dir, onnx := BACKENDS[name].onnx)
        doing = f"building and checking {spec.name} in {precision} on {name}"
        try:
            run_in_child(
                doing, f"{__name__}:build_engine", spec, graphs, folder, name, precision, here=not onnx
            )
        except CrashError as error:
            _refuse(folder, str(error))
        except RuntimeError as error:
            raise BackendError(str(error)) from None

    entry = cache.obtain(spec.home(cache_dir) / label, write)
    if (entry / _REFUSAL).exists():
        reason = (entry / _REFUSAL).read_text(encoding="utf-8")
        raise BackendError(f"it is wrong on this machine (delete {entry} to try again): {reason}")
    return entry


def build_engine(spec: NetworkSpec, graphs: Path, folder: Path, backend: str, precision: str) -> None:
    """Builds an engine into `folder` and checks it."""
    # With its own copy of the small files, a warm start never opens the graphs.
    shutil.copytree(
        graphs, folder, ignore=shutil.ignore_patterns("*.onnx", "*.npz", "manifest.json"), dirs_exist_ok=True
    )
    try:
        import_backend(backend).build(graphs, folder, precision)
        network = Network(spec, folder, backend, precision)
        reason = check.disagreement(network, graphs, network.gpu)
    except BackendError as error:
        if "memory" in (reason := str(error)).lower():  # a busy GPU may be free at the next start
            raise
    if reason:
        _refuse(folder, reason)


def _refuse(folder: Path, reason: str) -> None:
    for path in folder.iterdir():
        path.unlink()
    (folder / _REFUSAL).write_text(reason, encoding="utf-8")
