"""Open-vocabulary metric 3D boxes from one ordinary camera."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ovmono3d_core.detections import Detections
    from ovmono3d_core.detector import Detector
    from ovmono3d_core.geometry.camera import Camera, Distortion
    from ovmono3d_core.object_map import ObjectMap
    from ovmono3d_core.stream import Stream
    from ovmono3d_core.tracking.tracks import Tracks

__all__ = ["Camera", "Detections", "Detector", "Distortion", "ObjectMap", "Stream", "Tracks"]

_HOMES = {
    "Camera": "geometry.camera",
    "Distortion": "geometry.camera",
    "Detections": "detections",
    "Detector": "detector",
    "ObjectMap": "object_map",
    "Stream": "stream",
    "Tracks": "tracking.tracks",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `ovmono3d --help` loads neither NumPy nor OpenCV.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
