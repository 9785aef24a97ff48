"""Runs a network's own modules, as a CUDA graph once their shapes keep coming. Nothing is compiled."""

import threading
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor, nn

from ovmono3d_core.engines.backends import Engine
from ovmono3d_core.engines.export import run_stage
from ovmono3d_core.engines.gpu import RUNS_BEFORE_RECORDING, Plans, Work, describe_gpu
from ovmono3d_core.engines.spec import NetworkSpec, Stage

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# Recording a graph must not overlap another network's recording, or its plain run.
_RECORDING = threading.Lock()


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
    return Plans(partial(_Plan, stages, precision == "fp16", WeakSet()))


def _keep_halved(layer: nn.Module, _: object) -> None:
    """Autocast would convert the weights at every frame."""
    if torch.is_autocast_enabled(DEVICE) and layer.weight.dtype != torch.float16:
        layer.half()


def _on_device(values: np.ndarray) -> Tensor:
    return torch.from_numpy(values.copy()).to(DEVICE)  # torch takes no read-only array


class _Plan:
    """One `Work`. `graphs` are those of the network's other plans, whose memory it shares."""

    def __init__(self, stages: Mapping[Stage, nn.Module], fp16: bool, graphs: WeakSet, work: Work) -> None:
        self._stages, self._fp16, self._graphs, self._work, self._runs = stages, fp16, graphs, work, 0
        self._graph: torch.cuda.CUDAGraph | None = None

    @torch.no_grad()
    def __call__(self, *arrays: np.ndarray) -> list[list[np.ndarray]]:
        if DEVICE == "cuda" and self._runs == RUNS_BEFORE_RECORDING:
            with _RECORDING:
                self._record(arrays)
        self._runs += 1
        if self._graph is None:
            with _RECORDING if DEVICE == "cuda" else threading.Lock():
                results = self._forward([_on_device(values) for values in arrays])
        else:
            for values, pinned, tensor in zip(arrays, self._pinned, self._inputs, strict=True):
                np.copyto(pinned.numpy(), values)
                tensor.copy_(pinned, non_blocking=True)
            self._graph.replay()
            results = self._results
        return [[output.cpu().numpy() for output in outputs] for outputs in results]

    def _forward(self, inputs: list[Tensor]) -> list[list[Tensor]]:
        results = []
        for batch in self._work.batches:
            tensors = {name: inputs[place] for name, place in batch}
            for stage, module in self._stages.items():
                # Autocast keeps norms and softmax in FP32.
                with torch.autocast(
                    DEVICE, torch.float16, self._fp16 and not stage.exact, cache_enabled=False
                ):
                    tensors |= {
                        name: made.float() for name, made in run_stage(stage, module, tensors).items()
                    }
            results.append([tensors[name] for name in self._work.outputs])
        return results

    def _record(self, examples: tuple[np.ndarray, ...]) -> None:
        self._inputs = [_on_device(example) for example in examples]
        self._pinned = [tensor.cpu().pin_memory() for tensor in self._inputs]
        # Libraries set themselves up on their first use of a stream, which cannot be recorded.
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            self._forward(self._inputs)
        torch.cuda.current_stream().wait_stream(stream)
        graph, pool = torch.cuda.CUDAGraph(), next((other.pool() for other in self._graphs), None)
        with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
            self._results = self._forward(self._inputs)
        self._graphs.add(graph)
        self._graph = graph
