"""Runs TensorRT's engines. With `cuda`, this is all the code that cannot run without a GPU."""

import logging
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from ovmono3d_core.engines.gpu import RUNS_BEFORE_RECORDING, BackendError, Work
from ovmono3d_core.engines.tensorrt import cuda
from ovmono3d_core.engines.tensorrt.library import IS_RTX, LOGGER, require, trt

log = logging.getLogger(__name__)


class LoadedEngine:
    """An engine, with the stream and the scratch memory that its plans use in turn."""

    def __init__(self, path: Path) -> None:
        with cuda.on_gpu():
            self._runtime = runtime = trt.Runtime(LOGGER)
            self._engine = require(runtime.deserialize_cuda_engine(path.read_bytes()), f"load {path.name}")
            self.scratch, self.stream = cuda.DeviceMemory(self._engine.device_memory_size_v2), cuda.Stream()
            self._options = trt.ExecutionContextAllocationStrategy.USER_MANAGED
            if IS_RTX:
                config = self._engine.create_runtime_config()
                config.set_execution_context_allocation_strategy(self._options)
                # It swaps in faster kernels as it compiles them, so only it knows when to record a graph.
                config.cuda_graph_strategy = trt.CudaGraphStrategy.WHOLE_GRAPH_CAPTURE
                self._kernels = config.create_runtime_cache()
                config.set_runtime_cache(self._kernels)
                self._options = config
        self.tensors = [self._engine.get_tensor_name(index) for index in range(self._engine.num_io_tensors)]
        self._idle: list[Any] = []

    def context_for(self, plan: object) -> Any:
        """A context must not change while a CUDA graph holds its work, so the plan has it for life."""
        if not self._idle:
            self._idle.append(require(self._engine.create_execution_context(self._options), "start"))
        context = self._idle.pop()
        weakref.finalize(plan, self._idle.append, context)
        return context


class Plan:
    """The memory and the contexts of one `Work`. Once it has run twice, it is replayed as a CUDA graph."""

    def __init__(self, engine: LoadedEngine, work: Work) -> None:
        self._loaded, self._runs = engine, 0
        self._graph: cuda.Graph | None = None
        with cuda.on_gpu():
            self._inputs = [cuda.Buffer(*array) for array in work.arrays]
            self._contexts = [engine.context_for(self) for _ in work.batches]
            self._tensors = [
                self._bind(context, {name: self._inputs[place] for name, place in batch})
                for context, batch in zip(self._contexts, work.batches, strict=True)
            ]
        self._outputs = [[tensors[name] for name in work.outputs] for tensors in self._tensors]

    def __call__(self, *arrays: np.ndarray) -> list[list[np.ndarray]]:
        for buffer, values in zip(self._inputs, arrays, strict=True):
            np.copyto(buffer.host, values)
        with cuda.on_gpu():
            # Only after a plain run, in which TensorRT does the work that new shapes call for.
            if self._runs == RUNS_BEFORE_RECORDING and not IS_RTX:
                try:
                    self._graph = cuda.Graph(self._loaded.stream, self._enqueue)
                except BackendError as error:
                    log.warning("Running without a CUDA graph, which is slower: %s", error)
            self._runs += 1
            try:
                (self._graph.launch if self._graph else self._enqueue)()
            finally:
                self._loaded.stream.wait()
        return [[buffer.host.copy() for buffer in outputs] for outputs in self._outputs]

    def _bind(self, context: Any, buffers: dict[str, cuda.Buffer]) -> dict[str, cuda.Buffer]:
        """The inputs' buffers, and new ones for the outputs."""
        for name, buffer in buffers.items():
            shape = buffer.host.shape
            require(context.set_input_shape(name, shape), f"take {name} of shape {shape}")
        for name in self._loaded.tensors:
            if name not in buffers:
                buffers[name] = cuda.Buffer(tuple(context.get_tensor_shape(name)), np.dtype(np.float32))
            require(context.set_tensor_address(name, buffers[name].address), f"take the address of {name}")
        context.set_device_memory(self._loaded.scratch.address, self._loaded.scratch.size)
        return buffers

    def _enqueue(self) -> None:
        stream = self._loaded.stream
        for buffer in self._inputs:
            stream.upload(buffer)
        for context, outputs in zip(self._contexts, self._outputs, strict=True):
            require(context.execute_async_v3(int(stream.handle)), "run an engine")
            for buffer in outputs:
                stream.download(buffer)
