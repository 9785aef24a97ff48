"""What the detector and the further networks share of their way from torch to ONNX."""

import pkgutil
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from ovmono3d_core.engines.network import Examples

_OPSET = 18  # has LayerNormalization, which TensorRT must see whole to keep it safe in FP16


def write_onnx(
    module: nn.Module, path: Path, inputs: dict[str, tuple[Tensor, int]], outputs: Sequence[str]
) -> None:
    """`inputs` gives each input an example, and how many of its leading axes may change size."""
    torch.onnx.export(
        module.eval(),
        tuple(example for example, _ in inputs.values()),
        path,
        input_names=list(inputs),
        output_names=list(outputs),
        dynamic_axes={name: list(range(free)) for name, (_, free) in inputs.items() if free},
        opset_version=_OPSET,
        dynamo=False,  # tracing is six times as fast as torch.export, and most of a first start went on that
    )


def make(maker: str, arguments: Sequence[str]) -> tuple[nn.Module, Sequence[Tensor]]:
    module, inputs = pkgutil.resolve_name(maker)(*arguments)
    return module.eval().requires_grad_(False), inputs


def outputs_of(module: nn.Module, *inputs: Tensor) -> list[Tensor]:
    outputs = module(*inputs)
    return [outputs] if isinstance(outputs, Tensor) else list(outputs)


def examples_of(module: nn.Module, inputs: Sequence[Tensor], shared: int) -> Examples:
    outputs = outputs_of(module, *inputs)
    return Examples([tensor.numpy() for tensor in inputs], [tensor.numpy() for tensor in outputs], shared)


def export_network(destination: str, shared: str, maker: str, *arguments: str) -> None:
    """Runs in a child process."""
    (module, inputs), folder = make(maker, arguments), Path(destination)
    examples = examples_of(module, inputs, int(shared))
    examples.write(folder)
    few = enumerate(map(torch.from_numpy, examples.take(examples.inputs, slice(3))))
    named = {f"input{index}": (tensor, int(index >= examples.shared)) for index, tensor in few}
    write_onnx(module, folder / "network.onnx", named, [f"output{i}" for i in range(len(examples.outputs))])
