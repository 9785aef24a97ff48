"""What all OpenVINO engines share: their cache entries, and the models that are stored there compiled."""

import functools
import io
import platform
from pathlib import Path
from typing import Any

from numpy._core._multiarray_umath import __cpu_features__

from ovmono3d_core.engines import cache
from ovmono3d_core.engines.intel import import_quietly

ov = import_quietly("openvino")
# One, never freed: each installs a signal stack, and freeing them out of order makes the next signal a crash.
core = functools.cache(ov.Core)
PRECISIONS = ("int8", "fp32")  # fastest first
# Left to itself OpenVINO takes BF16 or FP16 where it can: good around INT8 layers, not for boxes.
EXACT = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}


def options_for(precision: str, threads: int) -> dict[str, Any]:
    # Pinned threads cannot move away from the robot's other processes.
    options = {"INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
    return options | (EXACT if precision == "fp32" else {})


def compile_model(model: Any, options: dict[str, Any], shapes: Any = ()) -> Any:
    """With `shapes`, for inputs of just those, which is faster than leaving them open."""
    if shapes:
        model = model.clone()
        model.reshape(dict(enumerate(map(list, shapes))))
    return core().compile_model(model, "CPU", options)


def save_compiled(compiled: Any, path: Path) -> None:
    """Loading it takes a third of the time of compiling it again."""
    compiled.export_model(stream := io.BytesIO())
    path.write_bytes(stream.getbuffer())


def load_compiled(path: Path, options: dict[str, Any]) -> Any:
    return core().import_model(io.BytesIO(path.read_bytes()), "CPU", options)


def entry_for(home: Path, precision: str) -> Path:
    """An engine is checked, and laid out, for one kind of processor and its instruction sets."""
    name = core().get_property("CPU", "FULL_DEVICE_NAME").strip()
    processor = f"{name} {platform.machine()} {' '.join(filter(__cpu_features__.get, __cpu_features__))}"
    return home / cache.entry_name(f"openvino-{precision}", ov.__version__, processor)
