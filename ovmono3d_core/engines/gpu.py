"""What the GPU backends share. It asks only the driver, so a machine without a GPU imports nothing for it."""

import ctypes
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ovmono3d_core.engines.spec import Arrays
from ovmono3d_core.errors import EngineError

MAX_FRAME_SIDE = 4096  # GPU memory is set aside for the largest frame
RUNS_BEFORE_RECORDING = 2  # a CUDA graph pays only for shapes that keep coming
_KEPT_PLANS = 16
_NVIDIA, _DISPLAY_CONTROLLER = "0x10de", "0x03"  # PCI vendor and class
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # of CUdevice_attribute


class BackendError(EngineError):
    """A backend failed to build or run an engine. Another backend or precision may not."""


class UnavailableError(BackendError):
    """A backend lacks its hardware or its packages."""


class Work(NamedTuple):
    """All that one CUDA graph does: it uploads some arrays, runs batches on them, and downloads outputs."""

    arrays: tuple[tuple[tuple[int, ...], np.dtype], ...]  # the shape and type of each
    batches: tuple[tuple[tuple[str, int], ...], ...]  # which array each of a batch's inputs is
    outputs: tuple[str, ...]


class Plans:
    """An engine with a plan, and so a CUDA graph, for each recent `Work`: every camera's frames replay."""

    def __init__(self, plan: Callable[[Work], Callable[..., list[list[np.ndarray]]]]) -> None:
        self._plan = lru_cache(_KEPT_PLANS)(plan)

    def __call__(self, batches: Sequence[Arrays], outputs: tuple[str, ...]) -> list[list[np.ndarray]]:
        arrays = {id(values): values for batch in batches for values in batch.values()}
        places = {key: place for place, key in enumerate(arrays)}
        work = Work(
            tuple((values.shape, values.dtype) for values in arrays.values()),
            tuple(tuple((name, places[id(values)]) for name, values in batch.items()) for batch in batches),
            outputs,
        )
        return self._plan(work)(*arrays.values())


def _driver() -> tuple[ctypes.CDLL, ctypes.c_int]:
    """The driver, and its first visible GPU."""
    try:
        driver, device = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    except OSError:
        raise UnavailableError("no NVIDIA driver was found") from None
    _check(driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), 0))
    return driver, device


def _check(status: int) -> None:
    if status:
        raise UnavailableError(f"the NVIDIA driver offers no GPU (CUDA error {status})")


def describe_gpu() -> str:
    """The GPU and its driver: what an engine is built and checked for."""
    (driver, device), version, name = _driver(), ctypes.c_int(), ctypes.create_string_buffer(256)
    _check(
        driver.cuDeviceGetName(name, len(name), device) or driver.cuDriverGetVersion(ctypes.byref(version))
    )
    return f"{name.value.decode()} (CUDA {version.value // 1000}.{version.value % 1000 // 10} driver)"


def compute_capability() -> int:
    """86 for 8.6."""
    (driver, device), major, minor = _driver(), ctypes.c_int(), ctypes.c_int()
    for value, attribute in ((major, _CAPABILITY_MAJOR), (minor, _CAPABILITY_MINOR)):
        _check(driver.cuDeviceGetAttribute(ctypes.byref(value), attribute, device))
    return 10 * major.value + minor.value


def has_gpu(root: Path = Path("/")) -> bool:
    """Also true of one that cannot be used: with no driver, or from a container that was not given it."""
    try:
        return bool(describe_gpu())
    except UnavailableError:
        return (root / "etc/nv_tegra_release").exists() or any(
            vendor.read_text().startswith(_NVIDIA)
            and vendor.with_name("class").read_text().startswith(_DISPLAY_CONTROLLER)
            for vendor in root.glob("sys/bus/pci/devices/*/vendor")
        )
