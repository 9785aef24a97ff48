"""The least time that an OpenVINO engine could take: its products, at this machine's best INT8 rate."""

import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ovmono3d_core.detect.owl import read_layout
from ovmono3d_core.detect.tiling import plan_views
from ovmono3d_core.engines.openvino.int8 import quantize
from ovmono3d_core.engines.openvino.library import compile_model, core, ops, options_for, ov
from ovmono3d_core.engines.spec import Signature

_TOKENS, _WIDTH, _LAYERS = 1024, 1536, 4


def int8_rate(threads: int) -> float:
    """Operations a second, on nothing but large linear layers."""
    random = np.random.default_rng(0)
    example = random.standard_normal((1, _TOKENS, _WIDTH), np.float32)
    tokens = _norm(source := ops.parameter(example.shape, np.float32))
    for _ in range(_LAYERS):
        weights = random.standard_normal((_WIDTH, _WIDTH), np.float32) * _WIDTH**-0.5
        tokens = ops.matmul(tokens, weights, False, True)
    model = ov.Model([_norm(tokens)], [source])
    request = compile_model(quantize(model, [[example]]), options_for("int8", threads)).create_infer_request()
    seconds = []
    for _ in range(20):
        started = time.perf_counter()
        request.infer([example], share_inputs=True, share_outputs=True)
        seconds.append(time.perf_counter() - started)
    return operations(model, [example.shape]) / min(seconds)


def _norm(tokens: Any) -> Any:
    """`quantize` takes the layers that are between two of these."""
    return ops.mvn(tokens, [2], True, 1e-5, "inside_sqrt")


def frame_operations(entry: Path, size: tuple[int, int], objects: int, max_tiles: int) -> int:
    """The operations for one frame of the network in a cache entry."""
    signature = Signature.read(entry)
    (stage,) = (stage for stage in signature.stages if not stage.exact)
    model = core().read_model(entry.with_name("graphs") / f"{stage.name}.onnx")
    if "views" not in stage.inputs:
        rows = 1 if list(signature.batches) == [1] else objects  # the scene model runs once for them all
        return operations(model, [signature.with_rows(n, signature.shapes[n][0], rows) for n in stage.inputs])
    views = plan_views(*size, read_layout(entry), max_tiles)
    return sum(operations(model, [(1, view.height, view.width, 3)]) for view in views)


def operations(model: Any, shapes: Sequence[Sequence[int]]) -> int:
    """Multiplications and additions."""
    model.reshape(dict(enumerate(map(list, shapes))))
    total = 0
    for layer in model.get_ordered_ops():
        if layer.get_type_name() == "MatMul":
            summed = list(layer.get_input_shape(0))[-2 if layer.get_attributes()["transpose_a"] else -1]
        elif layer.get_type_name() == "Convolution":
            summed = math.prod(list(layer.get_input_shape(1))[1:])
        else:
            continue
        total += 2 * summed * math.prod(layer.get_output_shape(0))
    return total
