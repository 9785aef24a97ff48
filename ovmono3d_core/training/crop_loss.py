"""The fast model's losses: the paper's on the corners, and likelihoods that calibrate its covariances."""

from itertools import permutations, product

import torch
from torch import Tensor, nn
from torch.nn import functional

from ovmono3d_core.networks.crop_lift import CropLift
from ovmono3d_core.networks.cube_head import Cubes
from ovmono3d_core.training.crop_styles import restyled
from ovmono3d_core.training.loss import cube_loss, laplace_loss, weighted_mean

_UPRIGHT_COSINE = 0.978  # 12 degrees
_YAW_SHARING = 0.2  # radians: a truth between two guesses trains both
_FREEDOM = 5.0  # of Student's t: hidden parts and loose labels give heavy tails
_CORNER_WEIGHT, _CELL_WEIGHT, _FRONT_WEIGHT = 1.0, 0.3, 2.0
_SUREST_FRONT = 12.0


class CropLosses(nn.Module):
    def __init__(self, network: CropLift, restyle: bool = False, fronts: bool = False) -> None:
        super().__init__()
        self.network, self._restyle, self._fronts = network, restyle, fronts
        network.front.requires_grad_(fronts)
        axes = [torch.eye(3)[:, order] for order in permutations(range(3))]
        turns = [axis * torch.tensor(signs) for axis in axes for signs in product((1, -1), repeat=3)]
        self.register_buffer("symmetries", torch.stack([t for t in turns if t.det() > 0]), persistent=False)

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        geometry = batch["geometry"]
        if (tokens := batch.get("tokens")) is None:
            crops = restyled(batch["crops"]) if self._restyle and self.training else batch["crops"]
            tokens = self.network.tokens(crops, geometry)
        estimates, cells = self.network.estimate(tokens, geometry, batch["log_depth_units"])
        with torch.autocast(cells.device.type, enabled=False):
            centers, matched = batch["centers"], batch["matched"]
            rotations, sizes, weights = self._targets(batch, estimates.rotations[:, -1].detach())
            log_distances = centers[:, 2:].log()
            position = torch.cat([centers[:, :2] / centers[:, 2:], log_distances], dim=1)
            states = torch.cat([position[:, None].expand_as(sizes), sizes.log() - log_distances[:, None]], 2)

            errors = (estimates.whitenings @ (estimates.states - states)[..., None])[..., 0] ** 2
            log_precisions = estimates.whitenings.diagonal(dim1=2, dim2=3).log()
            shape = (
                _student(errors.sum(2) - errors[..., 2], 5) - log_precisions.sum(2) + log_precisions[..., 2]
            )
            shape = shape - batch["geometry"][:, 3:].log().sum(1, keepdim=True)  # in the window's own units
            angles = (((estimates.rotations - rotations) ** 2).sum((2, 3)) / 2 + 1e-6).sqrt()
            per_guess = {
                "guess": -estimates.logits.log_softmax(1),
                "shape": shape / 2,
                "distance": _student(errors[..., 2], 1) - log_precisions[..., 2],
                "rotation": laplace_loss(angles, estimates.log_stds[..., 0]),
                "corners": _CORNER_WEIGHT * _corner_loss(estimates, states, rotations),
            }
            losses = {name: (values * weights).sum(1) for name, values in per_guess.items()}
            # Normalized depth needs the pitch, and has no meaning straight down.
            pitched = batch["geometry"][:, 0] * (batch["geometry"][:, 2] > 0.3)
            losses["cube depth"] = pitched * _cube_depth_loss(batch, cells, estimates.cube_depths)
            if self._fronts:
                losses["front"] = _FRONT_WEIGHT * batch["fronted"] * _front_loss(batch, estimates.fronts)
            framing = functional.binary_cross_entropy_with_logits(estimates.framing, batch["framing"])
            return {name: weighted_mean(values, matched) for name, values in losses.items()} | {
                "framing": framing
            }

    def _targets(self, batch: dict[str, Tensor], tumbled: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each predicted rotation: the nearest of the truth's 24 equivalent forms, and its weight."""
        up = batch["ups"]
        left = functional.normalize(torch.stack([up[:, 1], -up[:, 0], 0 * up[:, 0]], dim=1), dim=1)
        level = torch.stack([torch.linalg.cross(left, up), left, up], dim=2)
        anchors = torch.cat([level[:, None] @ self.network.turns[:-1], tumbled[:, None]], dim=1)
        relative = batch["rotations"].transpose(1, 2)[:, None] @ anchors
        traces, nearest = (relative.flatten(2) @ self.symmetries.flatten(1).T).max(dim=2)
        turns = self.symmetries[nearest]
        upright = ((up[:, None] @ batch["rotations"]).abs().amax(dim=2) > _UPRIGHT_COSINE).float()
        shares = ((traces[:, :-1] - 3) / (2 * _YAW_SHARING**2)).softmax(dim=1)
        sizes = (batch["sizes"][:, None, None] @ turns.abs())[:, :, 0]
        # A very thin side, such as a sheet of paper's, would dominate the loss on the log of the size.
        sizes = torch.maximum(sizes, 0.04 * sizes.amax(dim=2, keepdim=True))
        return batch["rotations"][:, None] @ turns, sizes, torch.cat([upright * shares, 1 - upright], dim=1)


def _corner_loss(estimates: tuple, states: Tensor, rotations: Tensor) -> Tensor:
    """The corner loss at the true distance, in diagonals, so that a mug counts as much as a bus."""
    _, guessed, _, guessed_rotations, log_stds, *_ = estimates
    guessed, states = guessed.flatten(0, 1), states.flatten(0, 1)
    depths = 1 / states[:, 3:].exp().norm(dim=1)

    def cubes(state: Tensor, turned: Tensor) -> Cubes:
        rays = functional.pad(state[:, :2], (0, 1), value=1.0)
        return Cubes(rays, depths, state[:, 3:].clamp(max=3).exp() * depths[:, None], turned.flatten(0, 1))

    losses = cube_loss(
        cubes(guessed, guessed_rotations), cubes(states, rotations), log_stds[..., 1].flatten()
    )
    return losses.reshape(rotations.shape[:2])


def _front_loss(batch: dict[str, Tensor], fronts: Tensor) -> Tensor:
    """Von Mises's likelihood of the truth's x axis, as level forward and left."""
    up, along = batch["ups"], batch["rotations"][:, :, 0]
    truths = torch.stack([along[:, 1] * up[:, 2] - along[:, 2] * up[:, 1], -along[:, 0]], dim=1)
    lengths = (fronts.square().sum(dim=1) + 1e-6).sqrt()
    sureness = lengths.clamp(max=_SUREST_FRONT)  # the side matters, and the other losses see to the angle
    return torch.special.i0e(sureness).log() + sureness * (1 - (fronts * truths).sum(dim=1) / lengths)


def surface_depths(halves: Tensor, cells: int, centers: Tensor, sizes: Tensor, rotations: Tensor) -> Tensor:
    """N x cells²: where each cell's ray enters the cuboid, or 0 if it does not. MonoUNI's cube depth."""
    steps = (2 * torch.arange(cells, device=halves.device) + 1) / cells - 1
    grid = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), dim=2).flatten(0, 1)
    slopes = functional.pad(grid * halves[:, None], (0, 1), value=1.0) @ rotations
    slopes = torch.where(slopes.abs() < 1e-9, 1e-9, slopes)
    middles, reaches = centers[:, None] @ rotations / slopes, sizes[:, None] / 2 / slopes.abs()
    enters, leaves = (middles - reaches).amax(dim=2), (middles + reaches).amin(dim=2)
    return torch.where(enters < leaves, enters.clamp(min=0), 0.0)


def _cube_depth_loss(batch: dict[str, Tensor], cells: Tensor, votes: Tensor) -> Tensor:
    side, distances = round(cells.shape[1] ** 0.5), batch["centers"][:, 2:]
    depths = surface_depths(
        batch["geometry"][:, 3:], side, batch["centers"], batch["sizes"], batch["rotations"]
    )
    hit = depths > 0.1 * distances
    surfaces = torch.where(hit, depths, distances).log()
    each = laplace_loss(cells[..., 0] - surfaces, cells[..., 2])
    each = each + laplace_loss(cells[..., 1] - (distances.log() - surfaces), cells[..., 3])
    per_object = (each * hit).sum(dim=1) / hit.sum(dim=1).clamp(min=1)
    return _CELL_WEIGHT * (per_object + laplace_loss(votes[:, 0] - distances[:, 0].log(), votes[:, 1]))


def _student(squared: Tensor, dimensions: int) -> Tensor:
    return (_FREEDOM + dimensions) / 2 * torch.log1p(squared.clamp(min=0) / _FREEDOM)
