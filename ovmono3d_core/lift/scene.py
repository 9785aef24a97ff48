"""Runs the scene model, which ranges a frame's boxes from one coarse view of the whole picture."""

import numpy as np

from ovmono3d_core.compiled import compiled
from ovmono3d_core.engines.network import open_network
from ovmono3d_core.engines.spec import NetworkSpec
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.crops import Pyramid
from ovmono3d_core.geometry.vec3 import apply, mat, vec
from ovmono3d_core.geometry.windows import Windows
from ovmono3d_core.lift.cropping import run_on_crops
from ovmono3d_core.lift.fusion.scene import SceneRanges
from ovmono3d_core.lift.head import weights_spec
from ovmono3d_core.lift.lifter import LiftInput
from ovmono3d_core.networks.crop_design import SCENE_MODEL, SceneEstimates, read_design, weights_path
from ovmono3d_core.settings import DetectorSettings

BOXES = 100  # of a frame. Any more are placed without the scene
_WIDEST = 1.7  # the tangent of half the widest view that it was trained on
_CORNERS = np.array([[0, 1], [2, 1], [2, 3], [0, 3]])
_LEAST_HALF = 1e-3


class SceneRanger:
    @staticmethod
    def recipe(settings: DetectorSettings) -> NetworkSpec:
        read_design(weights_path(settings.scene_weights), SCENE_MODEL)
        return weights_spec("scene", settings.scene_weights)

    def __init__(self, settings: DetectorSettings, backend: str) -> None:
        self._network = open_network(self.recipe(settings), settings, backend)
        self.warnings = self._network.warnings

    def __call__(self, seen: LiftInput, picture: Pyramid) -> SceneRanges:
        window, count = scene_window(seen.camera), len(seen.boxes)
        inputs = scene_inputs(window, seen.camera, seen.boxes[:BOXES])
        found = SceneEstimates(*run_on_crops(self._network, picture, seen.camera, window, inputs))
        return _ranges(inputs["boxes"], found, count)


@compiled
def _ranges(boxes: np.ndarray, found: SceneEstimates, count: int) -> SceneRanges:
    ranges = SceneRanges(np.zeros(count), np.full(count, np.inf), np.float64(found.scales[0, 1]))
    for row in range(min(count, BOXES)):
        if min(boxes[0, row, 2], boxes[0, row, 3]) > _LEAST_HALF:
            ranges.log_ranges[row], ranges.stds[row] = found.log_ranges[0, row], found.stds[0, row]
    return ranges


def scene_window(camera: Camera, region: np.ndarray | None = None) -> Windows:
    """The window that a `region` (x1 y1 x2 y2) fills. Left out, that is the whole picture."""
    region = np.array([0.0, 0, camera.width, camera.height]) if region is None else region
    around = Windows.around(camera, region[None])
    return Windows(around.frames, np.minimum(around.halves * around.box_shares(), _WIDEST))


def scene_inputs(
    window: Windows, camera: Camera, boxes: np.ndarray, count: int = BOXES
) -> dict[str, np.ndarray]:
    """All but the crop. The boxes are padded to `count`, so that one engine serves every frame."""
    rows = np.zeros((1, count, 4), np.float32)
    rows[0, : len(boxes)] = boxes_in(window, camera, boxes)
    np.maximum(rows[..., 2:], _LEAST_HALF / 2, out=rows[..., 2:])
    return {"geometry": window.geometry(camera), "boxes": rows}


def boxes_in(window: Windows, camera: Camera, boxes: np.ndarray) -> np.ndarray:
    """Nx4: the middle and half sides of each box's part in a window that reaches from -1 to 1."""
    return _boxes_in(window, camera.rays(boxes.take(_CORNERS, axis=1)))


@compiled
def _boxes_in(window: Windows, corner_rays: np.ndarray) -> np.ndarray:
    boxes, frame = np.empty((len(corner_rays), 4)), mat(window.frames[0])
    for row, axis in np.ndindex(len(boxes), 2):
        low, high = 1.0, -1.0
        for corner in range(4):
            ray = apply(frame, vec(corner_rays[row, corner]))
            place = min(max(ray[axis] / max(ray[2], 1e-3) / window.halves[0, axis], -1.0), 1.0)
            low, high = min(low, place), max(high, place)
        boxes[row, axis], boxes[row, 2 + axis] = (low + high) / 2, (high - low) / 2
    return boxes
