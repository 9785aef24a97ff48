"""Runs plans on TensorRT. With `cuda`, this is all the code that cannot run without a GPU."""

import logging
import threading
from pathlib import Path
from typing import Any

import numpy as np

from ovmono3d_core.engines import cuda
from ovmono3d_core.engines.gpu_views import RUNS_BEFORE_RECORDING
from ovmono3d_core.engines.tensorrt_library import IS_RTX, LOGGER, require, trt
from ovmono3d_core.engines.tensorrt_plan import Area, Plan, Step
from ovmono3d_core.errors import EngineError

log = logging.getLogger(__name__)


class _Engine:
    def __init__(self, runtime: Any, path: Path) -> None:
        self._engine = require(runtime.deserialize_cuda_engine(path.read_bytes()), f"load {path.name}")
        self.scratch_size = self._engine.device_memory_size_v2
        self._contexts: list[Any] = []
        self._options = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        if IS_RTX:
            config = self._engine.create_runtime_config()
            config.set_execution_context_allocation_strategy(self._options)
            # It swaps in faster kernels as it compiles them, so only it knows when to record a graph.
            config.cuda_graph_strategy = trt.CudaGraphStrategy.WHOLE_GRAPH_CAPTURE
            self._kernels = config.create_runtime_cache()
            config.set_runtime_cache(self._kernels)
            self._options = config

    def context(self, use: int) -> Any:
        """Each use in a plan has its own: a context must not change while a graph holds its work."""
        if use == len(self._contexts):
            self._contexts.append(require(self._engine.create_execution_context(self._options), "start"))
        return self._contexts[use]


class Runner:
    """One stream and its memory, which only grows. A plan that keeps coming is replayed as a CUDA graph."""

    def __init__(self, folder: Path, *engines: str) -> None:
        self._lock = threading.Lock()
        with cuda.on_gpu():
            self._runtime = trt.Runtime(LOGGER)
            self._engines = {name: _Engine(self._runtime, folder / f"{name}.engine") for name in engines}
            # Steps run one after another, so they can share it.
            self._scratch = cuda.DeviceMemory(max(engine.scratch_size for engine in self._engines.values()))
            self._stream = cuda.Stream()
        self._device: dict[Area, cuda.DeviceMemory] = {}
        self._host: dict[Area, np.ndarray] = {}
        self._plan: Plan | None = None
        self._graph: cuda.Graph | None = None

    def run(self, plan: Plan, *arguments: np.ndarray) -> list[np.ndarray]:
        with self._lock, cuda.on_gpu():
            if plan is not self._plan:
                self._bind(plan)
            for tensor, values in zip(plan.arguments, arguments, strict=True):
                np.copyto(tensor.within(self._host["upload"]), values)
            if self._runs == RUNS_BEFORE_RECORDING and not IS_RTX:
                self._record(plan)
            self._runs += 1
            try:
                if self._graph:
                    self._graph.launch()
                else:
                    self._enqueue(plan)
            finally:
                self._stream.wait()
            return [tensor.within(self._host["download"]).copy() for tensor in plan.results]

    def _bind(self, plan: Plan) -> None:
        self._plan, self._graph, self._runs = None, None, 0
        for area, size in plan.sizes.items():
            if area not in self._device or self._device[area].size < size:
                if area != "work":
                    self._host[area] = cuda.pinned_bytes(size)
                self._device[area] = cuda.DeviceMemory(size)
        for tensor, values in plan.constants.items():
            np.copyto(tensor.within(self._host["upload"]), values)
        names = [step.engine for step in plan.steps]
        self._contexts = [
            self._prepare(step, names[:i].count(step.engine)) for i, step in enumerate(plan.steps)
        ]
        self._plan = plan

    def _prepare(self, step: Step, use: int) -> Any:
        context = self._engines[step.engine].context(use)
        for name, tensor in step.inputs.items():
            require(context.set_input_shape(name, tensor.shape), f"take {name} of shape {tensor.shape}")
        for name, tensor in (step.inputs | step.outputs).items():
            require(tuple(context.get_tensor_shape(name)) == tensor.shape, f"make {name} {tensor.shape}")
            address = self._device[tensor.area].address + tensor.offset
            require(context.set_tensor_address(name, address), f"take the address of {name}")
        context.set_device_memory(self._scratch.address, self._scratch.size)
        return context

    def _enqueue(self, plan: Plan) -> None:
        self._stream.upload(self._host["upload"][: plan.sizes["upload"]], self._device["upload"])
        for context in self._contexts:
            require(context.execute_async_v3(int(self._stream.handle)), "run an engine")
        self._stream.download(self._device["download"], self._host["download"][: plan.sizes["download"]])

    def _record(self, plan: Plan) -> None:
        """Only after a plain run, in which TensorRT does the work that new shapes call for."""
        try:
            self._graph = cuda.Graph(self._stream, lambda: self._enqueue(plan))
        except EngineError as error:
            log.warning("Running without a CUDA graph, which is slower: %s", error)
