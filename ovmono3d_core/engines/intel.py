"""The only place that imports OpenVINO, because importing it would send telemetry."""

import sys
from importlib import import_module
from typing import Any


def import_quietly(name: str) -> Any:
    """It falls back to a stub that sends nothing when its telemetry package cannot be imported."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    return import_module(name)
