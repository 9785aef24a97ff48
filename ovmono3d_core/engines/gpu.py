"""Finds the GPU through its driver alone, so that a machine without one imports nothing for it."""

import ctypes
from pathlib import Path

from ovmono3d_core.errors import EngineError

_NVIDIA, _DISPLAY_CONTROLLER = "0x10de", "0x03"  # PCI vendor and class
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # of CUdevice_attribute


class UnavailableError(EngineError):
    """A backend lacks its hardware or its packages."""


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
