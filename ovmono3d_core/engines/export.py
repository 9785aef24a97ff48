"""From torch to all that a backend needs: a signature, FP32 results, and an ONNX graph for each stage."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ovmono3d_core.engines.spec import NetworkSpec, Signature, Stage

_OPSET = 18  # has LayerNormalization, which TensorRT must see whole to keep it safe in FP16


def run_stage(stage: Stage, module: nn.Module, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    outputs = module(*(tensors[name] for name in stage.inputs))
    return dict(zip(stage.outputs, [outputs] if isinstance(outputs, Tensor) else outputs, strict=True))


def export(spec: NetworkSpec, folder: Path, onnx: bool) -> None:
    model = spec.make()
    tensors = {name: torch.from_numpy(values) for name, values in model.examples.items()}
    for stage, module in model.stages.items():
        if not stage.gpu_only:
            tensors |= run_stage(stage, module, tensors)
    arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
    shapes = {name: 3 * [values.shape[name not in model.shared :]] for name, values in arrays.items()}
    dtypes = {name: values.dtype.name for name, values in arrays.items()}
    signature = Signature(
        list(model.stages), model.shared, {**shapes, **model.shapes}, dtypes, model.batches, model.compare
    )
    signature.write(folder)
    np.savez(folder / "examples.npz", **arrays)
    for name, text in model.files.items():
        (folder / name).write_text(text, encoding="utf-8")
    if onnx:
        np.savez(folder / "calibration.npz", **(model.calibration or model.examples))
        for stage, module in model.stages.items():
            examples = signature.take({name: arrays[name] for name in stage.inputs}, slice(2))
            torch.onnx.export(
                module,
                tuple(map(torch.from_numpy, examples.values())),
                folder / f"{stage.name}.onnx",
                input_names=list(stage.inputs),
                output_names=list(stage.outputs),
                dynamic_axes={name: _free_axes(signature, name) for name in (*stage.inputs, *stage.outputs)},
                opset_version=_OPSET,
                dynamo=False,  # tracing is six times as fast as torch.export
            )


def _free_axes(signature: Signature, name: str) -> dict[int, str]:
    """TensorRT takes equally named axes to be equal."""
    first, shapes = int(name not in signature.shared), signature.shapes[name]
    free = np.flatnonzero(np.not_equal(shapes[0], shapes[-1])) + first
    return {axis: f"{name}_{axis}" for axis in free.tolist()} | ({0: "rows"} if first else {})
