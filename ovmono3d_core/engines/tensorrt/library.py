"""Imports TensorRT, or failing that TensorRT for RTX, which mirrors its interface."""

import logging
from collections import deque
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from ovmono3d_core.engines import gpu

IS_RTX = not find_spec("tensorrt") and bool(find_spec("tensorrt_rtx"))
trt: Any = import_module("tensorrt_rtx" if IS_RTX else "tensorrt")
VERSION = f"TensorRT {'for RTX ' if IS_RTX else ''}{trt.__version__}"
if not IS_RTX and tuple(map(int, trt.__version__.split(".")[:2])) < (10, 3):
    raise ImportError(f"{VERSION} is older than 10.3, which JetPack 6.1 has")
log = logging.getLogger(__name__)


class _Logger(trt.ILogger):
    """Keeps the last errors, because a call that fails gives its reason only to the logger."""

    def __init__(self) -> None:
        super().__init__()
        self.errors: deque[str] = deque(maxlen=4)

    def log(self, severity: Any, message: str) -> None:
        if int(severity) <= int(self.ERROR):
            self.errors.append(message.strip()[:400])
        if int(severity) <= int(self.WARNING):
            log.warning("%s", message)


LOGGER = _Logger()  # TensorRT keeps the first that it is given for the whole process


def require(outcome: Any, action: str) -> Any:
    reasons = "; ".join(LOGGER.errors) or "it gives no reason"
    LOGGER.errors.clear()  # a call that succeeds may log errors too, which are not the next one's
    if outcome is None or outcome is False:
        raise gpu.BackendError(f"{VERSION} could not {action}: {reasons}")
    return outcome


def describe() -> str:
    """The library and the GPU, if the one runs on the other."""
    device = gpu.describe_gpu()
    if IS_RTX:  # on any other GPU it builds an engine that it then cannot load
        listed = [int(name[2:]) for name in trt.ComputeCapability.__members__ if name.startswith("SM")]
        if (capability := gpu.compute_capability()) not in listed:
            raise gpu.UnavailableError(
                f"{VERSION} is for compute capabilities {', '.join(str(c / 10) for c in sorted(listed))}, "
                f"and {device} has {capability / 10}; install TensorRT itself (see docs/gpu.md)"
            )
    return f"{VERSION} on {device}"
