"""Cuboids as a network predicts them, and the paper's head that turns an object's features into one."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

VIRTUAL_FOCAL = 512.0  # the head's depths are those of a camera with this focal length


class Cubes(NamedTuple):
    """N cuboids in the camera's optical frame."""

    rays: Tensor  # Nx3, the projected centre as (x/z, y/z, 1)
    depths: Tensor  # N, the centre's z
    sizes: Tensor  # Nx3: length, width, height
    rotations: Tensor  # Nx3x3, whose columns are the box's length, width and up axes

    @classmethod
    def at(cls, centers: Tensor, sizes: Tensor, rotations: Tensor) -> "Cubes":
        return cls(centers / centers[:, 2:], centers[:, 2], sizes, rotations)

    @property
    def centers(self) -> Tensor:
        return self.rays * self.depths[:, None]


def exact_matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b` for small matrices, in a form that autocast and TF32 leave in full precision."""
    return (a[..., None] * b[..., None, :, :]).sum(-2)


def rotation_from_6d(values: Tensor) -> Tensor:
    """Nx3x3 from Nx6, by Gram-Schmidt. The two given vectors become the first two rows."""
    first, second = normalize(values[:, :3].float(), dim=1), values[:, 3:].float()
    second = normalize(second - (first * second).sum(1, keepdim=True) * first, dim=1)
    third = first.roll(-1, 1) * second.roll(1, 1) - first.roll(1, 1) * second.roll(-1, 1)
    return torch.stack([first, second, third], dim=1)


def from_allocentric(rotations: Tensor, rays: Tensor) -> Tensor:
    """Camera-frame rotations, from those seen by a camera turned the shortest way to look along each ray.

    No gradient reaches the rays: a wrong pose is not to be mended by moving the object.
    """
    x, y, z = normalize(rays.detach().float(), dim=1).unbind(1)
    xx, xy, yy = x * x / (1 + z), x * y / (1 + z), y * y / (1 + z)
    turn = torch.stack([1 - xx, -xy, x, -xy, 1 - yy, y, -x, -y, z], dim=1)
    return exact_matmul(turn.reshape(-1, 3, 3), rotations)


class CubeHead(nn.Module):
    """The class-agnostic head: two hidden layers, then the 13 numbers that `decode` reads."""

    def __init__(self, inputs: int, width: int = 1024) -> None:
        super().__init__()
        self.hidden = nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())
        self.output = nn.Linear(width, 13)
        for layer in self.hidden[::2]:
            nn.init.kaiming_uniform_(layer.weight, a=1)
            nn.init.zeros_(layer.bias)
        nn.init.normal_(self.output.weight, std=0.001)
        nn.init.zeros_(self.output.bias)
        nn.init.constant_(self.output.bias[-1:], 5)  # it starts out knowing that it knows nothing

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.hidden(features.flatten(1))
        with torch.autocast(hidden.device.type, enabled=False):  # BF16 would round 50 m to 25 cm
            return self.output(hidden.to(self.output.weight.dtype))


def decode(outputs: Tensor, boxes: Tensor, intrinsics: Tensor) -> tuple[Cubes, Tensor]:
    """The cubes and the log of each one's corner error in metres.

    `boxes` (Nx4) and `intrinsics` (Nx4: fx, fy, cx, cy) are in the pixels of the network's input.
    """
    offsets, depths, log_sizes, pose, log_stds = outputs.float().split([2, 1, 3, 6, 1], dim=1)
    pixels = (boxes[:, :2] + boxes[:, 2:]) / 2 + (boxes[:, 2:] - boxes[:, :2]) * offsets
    rays = torch.cat([(pixels - intrinsics[:, 2:]) / intrinsics[:, :2], torch.ones_like(depths)], dim=1)
    # The head speaks Omni3D: sizes are width, height, length, and axes are length, down, width.
    sizes = log_sizes.clamp(max=5).exp().roll(1, 1)
    along, down, across = from_allocentric(rotation_from_6d(pose), rays).unbind(2)
    rotations = torch.stack([along, across, -down], dim=2)
    cubes = Cubes(rays, depths[:, 0] * intrinsics[:, 1] / VIRTUAL_FOCAL, sizes, rotations)
    return cubes, log_stds[:, 0].clamp(min=0.01)
