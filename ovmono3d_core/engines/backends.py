"""Chooses the backend. None is imported until it is tried."""

import logging
from importlib import import_module
from pathlib import Path
from typing import Any

from ovmono3d_core.engines.gpu import UnavailableError, describe_gpu, has_gpu
from ovmono3d_core.engines.graphs import model_home
from ovmono3d_core.engines.interface import Backend
from ovmono3d_core.errors import EngineError, InputError
from ovmono3d_core.settings import DetectorSettings

# Fastest first. OpenVINO chooses its own precision.
_GPU_CHOICES = (("tensorrt", "fp16"), ("torch", "fp16"), ("tensorrt", "fp32"), ("torch", "fp32"))
_CPU_PRECISIONS = ("auto", "int8", "fp32")
log = logging.getLogger(__name__)


def choices(settings: DetectorSettings, gpu: bool) -> list[tuple[str, str]]:
    """The backends and precisions to try, in order: never one other than was asked for by name."""
    offered = [
        (name, precision)
        for name, precision in _GPU_CHOICES
        if settings.precision in ("auto", precision)
        and (gpu or settings.backend == name or settings.precision == "fp16")
    ]
    if settings.precision in _CPU_PRECISIONS:
        offered.append(("openvino", settings.precision))
    return [choice for choice in offered if settings.backend in ("auto", choice[0])]


def open_backend(settings: DetectorSettings) -> Backend:
    home = model_home(settings.detector, settings.cache_dir)
    gpu = settings.backend != "openvino" and has_gpu()
    if not (candidates := choices(settings, gpu)):
        raise InputError(f"backend {settings.backend} has no precision {settings.precision}")
    reasons, faults = [], []
    for name, precision in candidates:
        try:
            backend = _open(name, precision, settings, home)
            break
        except UnavailableError as error:
            reasons.append(f"{name} is not usable: {error}")
        except EngineError as error:
            if len(candidates) == 1:
                raise
            faults.append(f"{name} in {precision} failed: {error}")
            reasons.append(faults[-1])
    else:
        raise EngineError("; ".join(dict.fromkeys(reasons)))

    why = "; ".join(dict.fromkeys(reasons))
    if gpu and (name == "openvino" or (name == "torch" and _module(name).DEVICE == "cpu")):
        why = why or ("torch finds no GPU" if name == "torch" else f"only OpenVINO has precision {precision}")
        faults = [f"This machine has an NVIDIA GPU, but the detector runs on the CPU: {why}"]
    backend.warnings += faults
    for warning in backend.warnings:
        log.warning(warning)
    why = why or ("the fastest that fits the settings" if gpu else "no NVIDIA GPU was found")
    because = f" ({why})" if settings.backend == "auto" else ""
    log.info("Running %s on %s in %s%s", settings.detector, backend.name, backend.precision, because)
    return backend


def survey() -> list[str]:
    """A line for each backend: what it would run on, or why it is not usable."""
    lines = []
    for name in ("tensorrt", "torch", "openvino"):
        try:
            lines.append(f"{name}: usable, {_module(name).describe()}")
        except UnavailableError as error:
            lines.append(f"{name}: not usable, {error}")
    return lines


def _open(name: str, precision: str, settings: DetectorSettings, home: Path) -> Backend:
    if name == "openvino":
        return _module(name).open_openvino(settings.detector, home, precision, settings.threads)
    if name == "tensorrt":
        return _module(name).open_tensorrt(settings.detector, home, precision)
    needs_gpu = settings.backend == "auto" or precision == "fp16"
    if needs_gpu:
        describe_gpu()  # before seconds go on importing torch
    return _module(name).open_torch(settings.detector, home, precision, settings.threads, needs_gpu)


def _module(name: str) -> Any:
    try:
        return import_module(f"ovmono3d_core.engines.{name}_backend")
    except (ImportError, OSError) as error:  # a package, or a library that it loads, is missing
        raise UnavailableError(f"{error} (see docs/gpu.md)") from None
