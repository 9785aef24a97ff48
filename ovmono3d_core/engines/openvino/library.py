"""The only place that imports OpenVINO, because importing it would send telemetry."""

import functools
import sys
from importlib import import_module
from typing import Any

# It falls back to a stub that sends nothing when its telemetry package cannot be imported.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
ov: Any = import_module("openvino")
ops: Any = import_module("openvino.opset13")
# One, never freed: each installs a signal stack, and freeing them out of order makes the next signal a crash.
core = functools.cache(ov.Core)
# Left to itself OpenVINO takes BF16 or FP16 where it can: good around INT8 layers, not for boxes.
EXACT = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}


def options_for(precision: str, threads: int) -> dict[str, Any]:
    # Pinned threads cannot move away from the robot's other processes.
    options = {"INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
    return options | (EXACT if precision == "fp32" else {})


def compile_model(model: Any, options: dict[str, Any], shapes: Any = ()) -> Any:
    """With `shapes`, for inputs of just those. An axis of -1 stays open."""
    if shapes:
        model = model.clone()
        model.reshape(dict(enumerate(map(list, shapes))))
    return core().compile_model(model, "CPU", options)
