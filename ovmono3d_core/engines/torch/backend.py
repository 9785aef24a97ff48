"""Runs a network's own modules, as a CUDA graph once their shapes keep coming. Nothing is compiled."""

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor, nn

from ovmono3d_core.engines.backends import Engine
from ovmono3d_core.engines.export import run_stage
from ovmono3d_core.engines.gpu import RUNS_BEFORE_RECORDING, Plans, Work, describe_gpu
from ovmono3d_core.engines.spec import NetworkSpec, Stage

Forward = Callable[[Sequence[Tensor]], list[list[Tensor]]]  # from a `Work`'s arrays to each batch's outputs
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# torch records one graph at a time, and some of its versions refuse to launch another meanwhile.
_LAUNCHING = threading.Lock()


def describe() -> str:
    return f"torch {torch.__version__} on {describe_gpu() if DEVICE == 'cuda' else 'the CPU'}"


def build(graphs: Path, folder: Path, precision: str) -> None:
    """Its cache entry only records that it passed the check."""


def load(spec: NetworkSpec, folder: Path, precision: str, threads: int) -> Engine:
    if DEVICE == "cpu" and threads:
        torch.set_num_threads(threads)
    stages = spec.make().stages
    for module in stages.values():
        for layer in module.to(DEVICE).modules():
            if precision == "fp16" and isinstance(layer, nn.Linear):
                layer.register_forward_pre_hook(_keep_halved)
    forward = partial(_forward, stages, precision == "fp16")
    if DEVICE == "cpu":
        return Plans(lambda work: partial(_run_eagerly, partial(forward, work)))
    stream, graphs = torch.cuda.Stream(), WeakSet[torch.cuda.CUDAGraph]()
    stream.wait_stream(torch.cuda.current_stream())  # which uploaded the weights
    return Plans(lambda work: _CudaPlan(partial(forward, work), stream, graphs))


def _keep_halved(layer: nn.Module, _: object) -> None:
    """Autocast would convert the weights at every frame."""
    if torch.is_autocast_enabled(DEVICE) and layer.weight.dtype != torch.float16:
        layer.half()


@torch.no_grad()
def _forward(
    stages: Mapping[Stage, nn.Module], fp16: bool, work: Work, inputs: Sequence[Tensor]
) -> list[list[Tensor]]:
    results = []
    for batch in work.batches:
        tensors = {name: inputs[place] for name, place in batch}
        for stage, module in stages.items():
            # Autocast keeps norms and softmax in FP32.
            with torch.autocast(DEVICE, torch.float16, fp16 and not stage.exact, cache_enabled=False):
                tensors |= {name: made.float() for name, made in run_stage(stage, module, tensors).items()}
        results.append([tensors[name] for name in work.outputs])
    return results


def _run_eagerly(forward: Forward, *arrays: np.ndarray) -> list[list[np.ndarray]]:
    inputs = [torch.tensor(values, device=DEVICE) for values in arrays]
    return [[output.cpu().numpy() for output in outputs] for outputs in forward(inputs)]


class _CudaPlan:
    """One `Work`. Its graph holds the copies to and from the GPU too, so a replay is a single launch.

    Args:
        stream: The network's own, so that networks run side by side.
        graphs: Those of the network's other plans. They never run at once, so they share their memory.
    """

    def __init__(self, forward: Forward, stream: torch.cuda.Stream, graphs: WeakSet) -> None:
        self._forward, self._stream, self._graphs, self._runs = forward, stream, graphs, 0
        self._graph: torch.cuda.CUDAGraph | None = None
        self._done = torch.cuda.Event()

    def __call__(self, *arrays: np.ndarray) -> list[list[np.ndarray]]:
        with torch.cuda.stream(self._stream):
            if self._runs < RUNS_BEFORE_RECORDING:
                self._runs += 1
                return _run_eagerly(self._forward, *arrays)
            if self._graph is None:
                self._graph = self._record(arrays)
            for pinned, values in zip(self._inputs, arrays, strict=True):
                np.copyto(pinned, values)
            with _LAUNCHING:
                self._graph.replay()
                self._done.record(self._stream)
        self._done.synchronize()
        return [[pinned.copy() for pinned in outputs] for outputs in self._outputs]

    def _record(self, examples: Sequence[np.ndarray]) -> torch.cuda.CUDAGraph:
        # cuBLAS sets itself up for each thread and stream, which cannot be recorded: so run it here first.
        results = _run_eagerly(self._forward, *examples)
        inputs = [torch.tensor(values).pin_memory() for values in examples]
        outputs = [[torch.tensor(values).pin_memory() for values in batch] for batch in results]
        graph, pool = torch.cuda.CUDAGraph(), next((other.pool() for other in self._graphs), None)
        with _LAUNCHING, torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local"):
            made = self._forward([pinned.to(DEVICE, non_blocking=True) for pinned in inputs])
            for pinned, tensor in zip(chain(*outputs), chain(*made), strict=True):
                pinned.copy_(tensor, non_blocking=True)
        self._graphs.add(graph)
        self._inputs = [pinned.numpy() for pinned in inputs]
        self._outputs = [[pinned.numpy() for pinned in batch] for batch in outputs]
        return graph
