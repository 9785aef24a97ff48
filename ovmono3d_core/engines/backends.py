"""What a backend offers, and the order in which they are tried. None is imported until then."""

from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import NamedTuple, Protocol, cast

import numpy as np

from ovmono3d_core.engines.gpu import UnavailableError, describe_gpu
from ovmono3d_core.engines.spec import Arrays, NetworkSpec
from ovmono3d_core.settings import DetectorSettings

# From the inputs of some batches, and the names of outputs, to those outputs for each batch.
Engine = Callable[[Sequence[Arrays], tuple[str, ...]], list[list[np.ndarray]]]


class Backend(Protocol):
    """The module `backend` of a folder that is named in `BACKENDS`."""

    DEVICE: str  # "cpu" or "cuda"

    def describe(self) -> str:
        """The library's version and the device, for which engines are cached."""

    def build(self, graphs: Path, folder: Path, precision: str) -> None:
        """Write an engine into `folder`, from what `export` wrote into `graphs`."""

    def load(self, spec: NetworkSpec, folder: Path, precision: str, threads: int) -> Engine: ...


class Traits(NamedTuple):
    precisions: tuple[str, ...]
    gpu: bool  # it runs the `gpu_only` stages, and takes padded batches
    onnx: bool  # it builds from exported graphs, in a child process


BACKENDS = {
    "tensorrt": Traits(("fp16", "fp32"), gpu=True, onnx=True),
    "torch": Traits(("fp16", "fp32"), gpu=True, onnx=False),
    "openvino": Traits(("int8", "fp32"), gpu=False, onnx=True),
}


def choices(settings: DetectorSettings, gpu: bool) -> list[tuple[str, str]]:
    """The backends and precisions to try, fastest first: never one other than was asked for by name."""
    offered = [
        (name, precision)
        for name, traits in BACKENDS.items()
        for precision in traits.precisions
        if settings.backend in ("auto", name) and settings.precision in ("auto", precision)
        if gpu or not traits.gpu or settings.backend == name or settings.precision == "fp16"
    ]
    return sorted(offered, key=lambda choice: (not BACKENDS[choice[0]].gpu, choice[1] == "fp32"))


def import_backend(name: str, needs_gpu: bool = False) -> Backend:
    if needs_gpu:
        describe_gpu()  # before seconds go on an import
    try:
        backend = cast(Backend, import_module(f"ovmono3d_core.engines.{name}.backend"))
    except (ImportError, OSError) as error:  # a package, or a library that it loads, is missing
        raise UnavailableError(f"{error} (see docs/gpu.md)") from None
    if needs_gpu and backend.DEVICE == "cpu":
        raise UnavailableError("it finds no GPU")
    return backend


def survey() -> list[str]:
    """A line for each backend: what it would run on, or why it is not usable."""
    lines = []
    for name in BACKENDS:
        try:
            lines.append(f"{name}: usable, {import_backend(name).describe()}")
        except UnavailableError as error:
            lines.append(f"{name}: not usable, {error}")
    return lines
