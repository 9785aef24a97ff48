"""A peer's torch module as an OpenVINO model."""

import warnings
from io import BytesIO
from typing import Any

import torch

from ovmono3d_core.engines.openvino.library import ov


def to_openvino(module: torch.nn.Module, example: torch.Tensor) -> Any:
    """Converts through ONNX: OpenVINO's own converter needs `torch.jit.trace`, which torch has dropped."""
    graph = BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(module, (example,), graph, opset_version=18, dynamo=False)
    return ov.convert_model(graph)
