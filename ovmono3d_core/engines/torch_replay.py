"""Runs torch on arrays, as a CUDA graph once their shapes have settled."""

import threading
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ovmono3d_core.engines.gpu import describe_gpu
from ovmono3d_core.engines.gpu_views import RUNS_BEFORE_RECORDING

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
RECORDING = threading.Lock()  # held while a graph is recorded, and by other threads that use the GPU


def describe() -> str:
    return f"torch {torch.__version__} on {describe_gpu() if DEVICE == 'cuda' else 'the CPU'}"


def on_device(values: np.ndarray) -> Tensor:
    return torch.from_numpy(values.copy()).to(DEVICE)  # torch takes no read-only or reversed array


def ready_for(precision: str, module: torch.nn.Module) -> torch.nn.Module:
    """Autocast would convert weights at every frame, so each layer that it covers keeps them converted."""

    def halve(layer: torch.nn.Module, _: object) -> None:
        if torch.is_autocast_enabled(DEVICE) and layer.weight.dtype != torch.float16:
            layer.half()

    for layer in module.modules():
        if precision == "fp16" and isinstance(layer, torch.nn.Linear):
            layer.register_forward_pre_hook(halve)
    return module.to(DEVICE)


def autocast(precision: str) -> torch.autocast:
    """It keeps norms and softmax in FP32."""
    return torch.autocast(DEVICE, torch.float16, enabled=precision == "fp16", cache_enabled=False)


class Replay:
    """A function of tensors, for arrays that always have the same shapes."""

    def __init__(self, function: Callable[..., list[Tensor]]) -> None:
        self._function, self._runs = function, 0
        self._graph: torch.cuda.CUDAGraph | None = None

    @torch.no_grad()
    def __call__(self, *arguments: np.ndarray) -> list[np.ndarray]:
        if DEVICE == "cuda" and self._runs == RUNS_BEFORE_RECORDING:
            with RECORDING:
                self._record(arguments)
        self._runs += 1
        if self._graph is None:
            return [output.cpu().numpy() for output in self._function(*map(on_device, arguments))]
        for values, pinned, tensor in zip(arguments, self._pinned, self._inputs, strict=True):
            np.copyto(pinned.numpy(), values)
            tensor.copy_(pinned, non_blocking=True)
        self._graph.replay()
        return [output.cpu().numpy() for output in self._outputs]

    def _record(self, examples: tuple[np.ndarray, ...]) -> None:
        self._inputs = [on_device(example) for example in examples]
        self._pinned = [tensor.cpu().pin_memory() for tensor in self._inputs]
        # Libraries set themselves up on their first use of a stream, which cannot be recorded.
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            self._function(*self._inputs)
        torch.cuda.current_stream().wait_stream(stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            self._outputs = self._function(*self._inputs)
        self._graph = graph
