"""The paper's loss on a cuboid's eight corners."""

import math

import torch
from torch import Tensor

from ovmono3d_core.networks.cube_head import Cubes, exact_matmul


def _offsets(sizes: Tensor, rotations: Tensor) -> Tensor:
    """Nx8x3, from the centre to each corner."""
    numbers = torch.arange(8, device=sizes.device)  # made in place, since a copy to a GPU waits for it
    halves = torch.stack([numbers // 4, numbers // 2, numbers], dim=1) % 2 - 0.5
    return exact_matmul(halves * sizes[:, None], rotations.mT)


def _chamfer(a: Tensor, b: Tensor) -> Tensor:
    distances = (a[:, :, None] - b[:, None]).abs().sum(-1)
    return distances.amin(1).mean(1) + distances.amin(2).mean(1)


def corner_errors(predicted: Cubes, truth: Cubes) -> dict[str, Tensor]:
    """Metres, for each object. All but `joint` put one predicted part into the true cuboid."""
    offsets = _offsets(truth.sizes, truth.rotations)
    moved = (predicted.centers - truth.centers)[:, None] + _offsets(predicted.sizes, predicted.rotations)
    return {
        "center": ((predicted.rays - truth.rays) * truth.depths[:, None]).abs().mean(1),
        "depth": (truth.rays * (predicted.depths - truth.depths)[:, None]).abs().mean(1),
        "size": (_offsets(predicted.sizes, truth.rotations) - offsets).abs().mean((1, 2)),
        "pose": _chamfer(_offsets(truth.sizes, predicted.rotations), offsets),
        "joint": _chamfer(moved, offsets),
    }


def cube_loss(predicted: Cubes, truth: Cubes, log_stds: Tensor) -> Tensor:
    """N losses: the five errors under a Laplace distribution whose scale the network predicts."""
    errors = torch.stack(list(corner_errors(predicted, truth).values())).sum(0)
    return math.sqrt(2) * torch.exp(-log_stds.float()) * errors + log_stds


def laplace_loss(errors: Tensor, log_stds: Tensor) -> Tensor:
    return 2**0.5 * errors.abs() * (-log_stds).exp() + log_stds


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1)
