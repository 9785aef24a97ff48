"""The little of CUDA's driver interface that running an engine takes. Each thing frees itself."""

import ctypes
import math
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from cuda.bindings import driver

from ovmono3d_core.engines.gpu import BackendError


def _call(function: Callable[..., tuple[Any, ...]], *arguments: Any) -> Any:
    status, *values = function(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise BackendError(f"{function.__name__} failed: {status.name}")
    return values[0] if values else None


@cache
def _primary_context() -> Any:
    """The one that TensorRT and torch use too."""
    _call(driver.cuInit, 0)
    return _call(driver.cuDevicePrimaryCtxRetain, _call(driver.cuDeviceGet, 0))


@contextmanager
def on_gpu() -> Iterator[None]:
    """Needed around everything else here: each thread has its own current context."""
    _call(driver.cuCtxPushCurrent, _primary_context())
    try:
        yield
    finally:
        driver.cuCtxPopCurrent()


def _free_with(owner: object, free: Callable[[Any], Any], handle: Any) -> None:
    def release() -> None:
        with on_gpu():
            free(handle)

    weakref.finalize(owner, release).atexit = False


class DeviceMemory:
    def __init__(self, size: int) -> None:
        self.size = max(size, 1)  # CUDA refuses 0
        self.address = int(_call(driver.cuMemAlloc, self.size))
        _free_with(self, driver.cuMemFree, self.address)


class Buffer(DeviceMemory):
    """An array on the GPU, and its twin in host memory that the GPU can copy by itself."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        super().__init__(math.prod(shape) * dtype.itemsize)
        address = int(_call(driver.cuMemAllocHost, self.size))
        memory = (ctypes.c_uint8 * self.size).from_address(address)
        _free_with(memory, driver.cuMemFreeHost, address)
        self.host = np.ctypeslib.as_array(memory).view(dtype).reshape(shape)


class Stream:
    def __init__(self) -> None:
        self.handle = _call(driver.cuStreamCreate, driver.CUstream_flags.CU_STREAM_NON_BLOCKING.value)
        _free_with(self, driver.cuStreamDestroy, self.handle)

    def upload(self, buffer: Buffer) -> None:
        _call(driver.cuMemcpyHtoDAsync, buffer.address, buffer.host.ctypes.data, buffer.size, self.handle)

    def download(self, buffer: Buffer) -> None:
        _call(driver.cuMemcpyDtoHAsync, buffer.host.ctypes.data, buffer.address, buffer.size, self.handle)

    def wait(self) -> None:
        _call(driver.cuStreamSynchronize, self.handle)


class Graph:
    """What `enqueue` puts on the stream, recorded without being run."""

    def __init__(self, stream: Stream, enqueue: Callable[[], None]) -> None:
        self._stream = stream
        # Other threads stay free to allocate, as a change of prompts does.
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        _call(driver.cuStreamBeginCapture, stream.handle, mode)
        try:
            enqueue()
        finally:
            recording = _call(driver.cuStreamEndCapture, stream.handle)
            _free_with(self, driver.cuGraphDestroy, recording)
        self._executable = _call(driver.cuGraphInstantiate, recording, 0)
        _free_with(self, driver.cuGraphExecDestroy, self._executable)

    def launch(self) -> None:
        _call(driver.cuGraphLaunch, self._executable, self._stream.handle)
