"""The fast LIFT model: a window's pixels and geometry to a few cuboids, each with its uncertainty."""

import math
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from ovmono3d_core.networks.adapted import AdaptedModel
from ovmono3d_core.networks.crop_design import MODEL, Design, Estimates
from ovmono3d_core.networks.cube_head import rotation_from_6d

# A cuboid looks the same after a quarter turn, so three yaws cover the upright. The last is for the rest.
_YAWS = torch.tensor([-30.0, 0.0, 30.0, 0.0]).deg2rad()
_GUESS = (1, 2, 3, 6, 36, 6, 2)  # logit, centre, spans, stds, their couplings, rotation, `log_stds`
_CONDITIONING_ORDER = torch.tensor([0, 1, 5, 2, 3, 4])  # the distance comes last, so that it can be dropped
_HIDDEN, _CELL_WIDTH, _PER_CELL = 512, 96, 16
_LEAST_STD = 0.01


class FrontHead(nn.Module):
    """Tokens to `Estimates.fronts`. Until it is trained, it says that nothing is known."""

    def __init__(self, width: int, tokens: int) -> None:
        super().__init__()
        self.squeeze, self.dropout = nn.Linear(width, _PER_CELL), nn.Dropout(0.2)
        self.hidden, self.out = nn.Linear(tokens * _PER_CELL, 64), nn.Linear(64, 2)
        nn.init.zeros_(self.out.weight)
        nn.init.zeros_(self.out.bias)
        self.requires_grad_(False)

    def forward(self, tokens: Tensor) -> Tensor:
        squeezed = self.dropout(functional.gelu(self.squeeze(tokens)))
        return self.out(functional.gelu(self.hidden(squeezed.flatten(1))))


class CropLift(AdaptedModel):
    """Metric scale comes from appearance alone. With the ray's elevation it would learn a camera height."""

    kind, optional = MODEL, ("front.",)

    def __init__(self, backbone_folder: Path, design: Design, dropout: float = 0.0) -> None:
        super().__init__(backbone_folder, design)
        width = self.backbone.width
        self.cell = nn.Linear(width, _CELL_WIDTH)
        self.cell_places = nn.Parameter(torch.zeros(design.cells**2, _CELL_WIDTH))
        self.context = nn.Linear(2 * width + 1, _CELL_WIDTH)
        self.squeeze = nn.Linear(_CELL_WIDTH, _PER_CELL)
        self.look = nn.Linear(2 * width + 1 + _CELL_WIDTH + _PER_CELL * design.cells**2, _HIDDEN)
        self.dropout = nn.Dropout(dropout)
        self.place = nn.Linear(7, _HIDDEN)
        self.mix = nn.Sequential(nn.GELU(), nn.Linear(_HIDDEN, _HIDDEN), nn.GELU())
        self.guesses = nn.Linear(2 * _HIDDEN, len(_YAWS) * sum(_GUESS))
        self.overall = nn.Linear(_HIDDEN, 3)
        self.cube = nn.Linear(_CELL_WIDTH, 4)
        for layer in (self.guesses, self.overall, self.cube):
            nn.init.normal_(layer.weight, std=0.001)
            nn.init.zeros_(layer.bias)
        self.front = FrontHead(width, design.cells**2 + 1)

        cos, sin, zero = _YAWS.cos(), _YAWS.sin(), torch.zeros(len(_YAWS))
        turns = torch.stack([cos, -sin, zero, sin, cos, zero, zero, zero, zero + 1], dim=1)
        constants = {
            "turns": turns.reshape(-1, 3, 3),
            "coupled": (_CONDITIONING_ORDER[:, None] > _CONDITIONING_ORDER).float(),
            "identity": torch.eye(6),
            "unturned": torch.tensor([1.0, 0, 0, 0, 1, 0]),
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant, persistent=False)

    def forward(self, crops: Tensor, geometry: Tensor, log_depth_units: Tensor) -> tuple[Tensor, ...]:
        """The fields of `Estimates`, from what `Windows` gives."""
        return tuple(self.estimate(self.tokens(crops, geometry), geometry, log_depth_units)[0])

    def estimate(
        self, tokens: Tensor, geometry: Tensor, log_depth_units: Tensor
    ) -> tuple[Estimates[Tensor], Tensor]:
        """Also for each cell: its log surface depth, the centre's offset from it, and their log stds."""
        halves = geometry[:, 3:]
        log_halves = halves.log()
        with torch.autocast(tokens.device.type, enabled=False):
            tokens = tokens.float()
            aspects = log_halves[:, :1] - log_halves[:, 1:]
            whole = torch.cat([tokens[:, 0], tokens.mean(1), 4 * aspects], 1)
            # With the whole in view, a cell can tell whether it is on the object or on a neighbour.
            patches = functional.gelu(
                self.cell(tokens)[:, 1:] + self.cell_places + self.context(whole)[:, None]
            )
            layout = torch.cat([patches.mean(1), self.squeeze(patches).flatten(1)], 1)
            seen = self.look(torch.cat([whole, self.dropout(layout)], 1))
            appearance = functional.gelu(seen)
            placed = self.mix(seen + self.place(torch.cat([2 * geometry, log_halves / 2 + 1], dim=1)))
            log_metres, log_height, framing = self.overall(appearance).unbind(1)
            raw = self.guesses(torch.cat([appearance, placed], dim=1)).unflatten(1, (len(_YAWS), -1))
            logits, centers, spans, stds, couplings, poses, log_stds = raw.split(_GUESS, dim=2)

            log_extent = log_halves.mean(dim=1)[:, None, None] + math.log(2)
            log_distances = (log_metres[:, None, None] - log_extent).expand_as(logits)
            states = torch.cat([centers * halves[:, None], log_distances, spans + log_extent - 0.5], dim=2)
            units = torch.cat([halves, torch.ones_like(geometry[:, :4])], dim=1)[:, None]
            stds = units * (0.3 * stds.clamp(max=4).exp() + _LEAST_STD)
            whitenings = (couplings.unflatten(2, (6, 6)) * self.coupled + self.identity) / stds[:, :, None]
            poses = rotation_from_6d((poses + self.unturned).flatten(0, 1)).reshape(-1, len(_YAWS), 3, 3)
            rotations = _level_axes(geometry[:, 1], geometry[:, 2])[:, None] @ self.turns @ poses

            surfaces, offsets, *cell_stds = self.cube(patches).unbind(2)
            surfaces = surfaces + log_height[:, None] + log_depth_units
            offsets = offsets * log_extent[:, 0].exp()
            near, across = (0.3 * std.clamp(max=4).exp() + _LEAST_STD for std in cell_stds)
            across = across * log_extent[:, 0].exp()
            precisions = 1 / (near**2 + across**2)
            vote = (precisions * (surfaces + offsets)).sum(dim=1) / precisions.sum(dim=1)
            # The cells' errors are nearly one error, so more of them are no surer.
            cube_depths = torch.stack([vote, -0.5 * precisions.mean(dim=1).log()], dim=1)
            fronts = self.front(tokens)
        estimates = Estimates(
            logits[..., 0], states, whitenings, rotations, log_stds - 1, framing, cube_depths, fronts
        )
        return estimates, torch.stack([surfaces, offsets, near.log(), across.log()], dim=2)


def _level_axes(sin: Tensor, cos: Tensor) -> Tensor:
    """Columns forward, left and up, in a window whose ray has this elevation."""
    zero = torch.zeros_like(sin)
    return torch.stack([zero, zero - 1, zero, sin, zero, -cos, cos, zero, sin], dim=1).reshape(-1, 3, 3)
