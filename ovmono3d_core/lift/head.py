"""The fast model's inputs, and its cuboids as they are before any fusing."""

import hashlib

import numpy as np

from ovmono3d_core.engines.spec import NetworkSpec
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.windows import Windows
from ovmono3d_core.lift.fusion.state import LOG_DISTANCE, LOG_SPANS
from ovmono3d_core.networks.crop_design import Design, Estimates, weights_path

_GRAPH_FORMAT = 4


def weights_spec(name: str, weights: str) -> NetworkSpec:
    """The network that the function `name` of `exporting` makes of a weights setting."""
    path = weights_path(weights).absolute()
    identity = _GRAPH_FORMAT, hashlib.sha256(path.read_bytes()).hexdigest()
    return NetworkSpec(name, f"ovmono3d_core.lift.exporting:{name}", (str(path),), identity, int8=True)


def network_inputs(
    rgb: np.ndarray, camera: Camera, windows: Windows, design: Design
) -> dict[str, np.ndarray]:
    """In the order of the network's arguments."""
    return {"crops": windows.crops(rgb, camera, design.side), **window_inputs(camera, windows, design)}


def window_inputs(camera: Camera, windows: Windows, design: Design) -> dict[str, np.ndarray]:
    """All but the crops."""
    return {
        "geometry": windows.geometry(camera),
        "log_depth_units": windows.log_depth_units(camera, design.cells, design.depth_encoding),
    }


def head_alone(
    estimates: Estimates[np.ndarray], windows: Windows
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The centres, sizes and rotations of the likeliest guesses."""
    best = np.arange(len(windows.frames)), estimates.logits.argmax(axis=1)
    states = estimates.states[best]
    distances = np.exp(states[:, LOG_DISTANCE, None])
    centers = distances * ((states[:, None, :2] @ windows.frames[:, :2])[:, 0] + windows.frames[:, 2])
    rotations = windows.frames.transpose(0, 2, 1) @ estimates.rotations[best]
    return centers, distances * np.exp(states[:, LOG_SPANS]), rotations
