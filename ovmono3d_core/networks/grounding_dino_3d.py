"""G-DINO-3D, the paper's baseline: the cube head on the features of Grounding DINO's last decoder layer."""

from pathlib import Path

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.networks import paper_weights
from ovmono3d_core.networks.cube_head import CubeHead, Cubes, decode
from ovmono3d_core.networks.grounding_dino import Found, GroundingDino
from ovmono3d_core.networks.paper_input import stored_settings
from ovmono3d_core.settings import Settings


class GroundingDinoOptions(Settings):
    detector: str = Field("IDEA-Research/grounding-dino-base", description="A hub name or a folder.")
    fine_tune: bool = Field(False, description="Train the detector too, with its 2D losses.")
    head_width: int = Field(1024, ge=1, le=16384)
    absent_names: int = Field(8, ge=0, description="Other categories that each training caption also names.")
    mirror: bool = Field(True, description="Mirror half of the pictures.")


class GroundingDino3d(nn.Module):
    def __init__(self, detector_folder: Path, head_width: int) -> None:
        super().__init__()
        self.detector = GroundingDino(detector_folder)
        self.head = CubeHead(self.detector.width, head_width)

    def load(self, path: Path) -> None:
        paper_weights.fill(self, paper_weights.read_state(path), path)

    def find(self, pixels: Tensor, names: list[str]) -> Found:
        """For one picture, with no batch axis. A long list of names takes several passes."""
        passes = [self.detector(pixels[None], caption) for caption in self.detector.captions(names)]
        boxes, scores, features = ([part[0].float() for part in parts] for parts in zip(*passes, strict=True))
        return Found(torch.cat(boxes), torch.block_diag(*scores), torch.cat(features))

    def lift(self, found: Found, queries: Tensor, intrinsics: Tensor, pixels: Tensor) -> tuple[Cubes, Tensor]:
        """`intrinsics` is fx, fy, cx and cy as fractions of the picture's width and height."""
        extent = intrinsics.new_tensor([pixels.shape[2], pixels.shape[1]] * 2)
        boxes = found.boxes[queries].detach() * extent
        return decode(self.head(found.features[queries]), boxes, intrinsics[None] * extent)


def stored_options(path: Path) -> GroundingDinoOptions:
    return GroundingDinoOptions.model_validate_json(stored_settings(path, "gdino3d"))


def in_fractions(K: np.ndarray, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    """The intrinsics as `lift` takes them, and what they were divided by."""
    extent = np.array((camera.width, camera.height) * 2)
    return (K[[0, 1, 0, 1], [0, 1, 2, 2]] / extent).astype(np.float32), extent
