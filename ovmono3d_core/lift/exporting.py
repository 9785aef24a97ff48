"""The default lifter's two networks in torch, with inputs that calibrate and check their engines."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from torch import Tensor, nn

from ovmono3d_core import samples
from ovmono3d_core.engines.spec import Arrays, Model, Stage
from ovmono3d_core.engines.weights import model_folder
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.windows import Windows
from ovmono3d_core.io.images import read_rgb
from ovmono3d_core.lift.cropping import with_crop_stage
from ovmono3d_core.lift.head import window_inputs
from ovmono3d_core.lift.scene import BOXES, scene_inputs, scene_window
from ovmono3d_core.networks.adapted import AdaptedModel
from ovmono3d_core.networks.crop_design import Estimates, SceneEstimates, read_design
from ovmono3d_core.networks.crop_lift import CropLift
from ovmono3d_core.networks.scene import SceneModel

# In the picture's width and height: large and small, wide and tall, and cut by the border.
_BOXES = np.array([[0.15, 0.15, 0.85, 0.9], [0, 0.4, 0.5, 1], [0.6, 0.1, 0.8, 0.7], [0.4, 0.4, 0.48, 0.45]])
_Picture = tuple[np.ndarray, Camera, Windows]


class _Backbone(nn.Module):
    def __init__(self, network: AdaptedModel) -> None:
        super().__init__()
        self.network = network

    def forward(self, crops: Tensor, geometry: Tensor) -> Tensor:
        return self.network.tokens(crops, geometry)


class _Head(nn.Module):
    """A stage of its own, to be exact: in BF16 the lifter's rotations were 1% too large."""

    def __init__(self, network: CropLift | SceneModel) -> None:
        super().__init__()
        self.network = network

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.network.estimate(*inputs)[0])


def lift(weights: str) -> Model:
    network = _loaded(CropLift, Path(weights))
    pictures = [(rgb, camera, Windows.around(camera, boxes)) for rgb, camera, boxes in _samples()]
    inputs = [window_inputs(camera, windows, network.design) for _, camera, windows in pictures]
    return _model(network, pictures, inputs, Estimates._fields)


def scene(weights: str) -> Model:
    pictures, inputs = [], []
    for rgb, camera, boxes in _samples():
        pictures.append((rgb, camera, window := scene_window(camera)))
        inputs.append(scene_inputs(window, camera, np.tile(boxes, (BOXES // len(boxes), 1))))
    model = _model(_loaded(SceneModel, Path(weights)), pictures, inputs, SceneEstimates._fields)
    return model._replace(batches=(1,))


def _loaded(kind: type[CropLift | SceneModel], path: Path) -> CropLift | SceneModel:
    design = read_design(path, kind.kind)
    network = kind(model_folder(design.backbone, ["dinov2"], "backbone"), design)
    network.load(path)
    network.backbone.merge()
    return network


def _samples() -> Iterator[tuple[np.ndarray, Camera, np.ndarray]]:
    """Each bundled picture, with a camera and some boxes that are made up."""
    for number, path in enumerate(sorted(samples.FOLDER.glob("*.jpg"))):
        rgb = read_rgb(path)
        height, width = rgb.shape[:2]
        camera = Camera([[width, 0, width / 2], [0, width, height / 2], [0, 0, 1]], width, height)
        yield rgb, camera.mounted(None, 8 * number or None, None), _BOXES * (width, height, width, height)


def _model(
    network: CropLift | SceneModel, pictures: list[_Picture], inputs: Sequence[Arrays], outputs: Sequence[str]
) -> Model:
    crops = np.concatenate(
        [windows.crops(rgb, camera, network.design.side) for rgb, camera, windows in pictures]
    )
    others = {name: np.concatenate([own[name] for own in inputs]) for name in inputs[0]}
    stages = {
        Stage("backbone", ("crops", "geometry"), ("tokens",)): _Backbone(network),
        Stage("head", ("tokens", *others), outputs, exact=True): _Head(network),
    }
    return with_crop_stage(Model(stages, {"crops": crops, **others}), pictures)
