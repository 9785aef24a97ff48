"""The fast lifter's network, in torch."""

from pathlib import Path

import numpy as np
from torch import Tensor, nn

from ovmono3d_core import samples
from ovmono3d_core.engines.spec import Model, Stage
from ovmono3d_core.engines.weights import model_folder
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.windows import Windows
from ovmono3d_core.io.images import read_rgb
from ovmono3d_core.lift.cropping import with_crop_stage
from ovmono3d_core.lift.head import network_inputs
from ovmono3d_core.networks.crop_design import Estimates, read_design
from ovmono3d_core.networks.crop_lift import CropLift

# In the picture's width and height: large and small, wide and tall, and cut by the border.
_BOXES = np.array([[0.15, 0.15, 0.85, 0.9], [0, 0.4, 0.5, 1], [0.6, 0.1, 0.8, 0.7], [0.4, 0.4, 0.48, 0.45]])


class _Backbone(nn.Module):
    def __init__(self, network: CropLift) -> None:
        super().__init__()
        self.network = network

    def forward(self, crops: Tensor, geometry: Tensor) -> Tensor:
        return self.network.tokens(crops, geometry)


class _Head(nn.Module):
    """A stage of its own, to be exact: in BF16 its rotations were 1% too large."""

    def __init__(self, network: CropLift) -> None:
        super().__init__()
        self.network = network

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.network.estimate(*inputs)[0])


def make(weights: str) -> Model:
    """The network, and inputs from the bundled pictures on which its engines are calibrated and checked."""
    design = read_design(Path(weights))
    network = CropLift(model_folder(design.backbone, ["dinov2"], "backbone"), design)
    network.load(Path(weights))
    network.backbone.merge()
    pictures = []
    for number, path in enumerate(sorted(samples.FOLDER.glob("*.jpg"))):
        rgb = read_rgb(path)
        height, width = rgb.shape[:2]
        camera = Camera([[width, 0, width / 2], [0, width, height / 2], [0, 0, 1]], width, height)
        camera = camera.mounted(None, 8 * number or None, None)
        windows = Windows.around(camera, _BOXES * (width, height, width, height))
        pictures.append((rgb, camera, windows))
    examples = [network_inputs(*picture, design) for picture in pictures]
    inputs = {name: np.concatenate([example[name] for example in examples]) for name in examples[0]}
    backbone = Stage("backbone", ("crops", "geometry"), ("tokens",))
    head = Stage("head", ("tokens", "geometry", "log_depth_units"), Estimates._fields, exact=True)
    return with_crop_stage(Model({backbone: _Backbone(network), head: _Head(network)}, inputs), pictures)
