"""The scene model: a coarse view of the whole picture to the range of each of its boxes."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from ovmono3d_core.networks.adapted import AdaptedModel
from ovmono3d_core.networks.crop_design import SCENE_MODEL, Design, SceneEstimates

DEPTH_CELLS = 3  # along a side of each patch, in the depth map that only training uses
# Where a box samples the features, in its half sides. The last row is where it touches what it stands on.
_ACROSS, _DOWN = (-0.6, 0.0, 0.6), (-0.6, 0.0, 0.6, 1.0)
_CHANNELS, _BLOCKS, _HIDDEN = 64, 3, 128
_LEAST_STD = 0.015
_HORIZON = 0.02  # the sine of a depression under which a ray says nothing of range


class _Block(nn.Module):
    """Each cell learns of its neighbours, of its row, which is level, and of the whole."""

    def __init__(self) -> None:
        super().__init__()
        self.near = nn.Conv2d(_CHANNELS, _CHANNELS, 3, padding=1)
        self.row, self.whole, self.out = (nn.Conv2d(_CHANNELS, _CHANNELS, 1) for _ in range(3))

    def forward(self, cells: Tensor) -> Tensor:
        around = self.row(cells.mean(3, keepdim=True)) + self.whole(cells.mean((2, 3), keepdim=True))
        return cells + self.out(functional.gelu(self.near(cells) + around))


class SceneModel(AdaptedModel):
    kind = SCENE_MODEL

    def __init__(self, backbone_folder: Path, design: Design) -> None:
        super().__init__(backbone_folder, design)
        width, samples = self.backbone.width, len(_ACROSS) * len(_DOWN)
        # Without this it learns its frames by heart, and is far too sure of real ones.
        self.dropout = nn.Dropout1d(0.3)
        self.patches, self.whole = nn.Linear(width, _CHANNELS), nn.Linear(2 * width, _CHANNELS)
        self.rays = nn.Sequential(nn.Linear(7, _CHANNELS), nn.GELU(), nn.Linear(_CHANNELS, _CHANNELS))
        self.blocks = nn.Sequential(*(_Block() for _ in range(_BLOCKS)))
        self.context = nn.Sequential(nn.Linear(2 * _CHANNELS, _HIDDEN), nn.GELU())
        self.look = nn.Linear(samples * _CHANNELS + 2 * 7 + 4, _HIDDEN)
        self.mix = nn.Sequential(nn.GELU(), nn.Linear(_HIDDEN, _HIDDEN), nn.GELU())
        self.ranges, self.overall = nn.Linear(_HIDDEN, 2), nn.Linear(_HIDDEN, 2)
        self.depths = nn.Conv2d(_CHANNELS, 2 * DEPTH_CELLS**2, 1)
        for layer in (self.ranges, self.overall, self.depths):
            nn.init.normal_(layer.weight, std=0.001)

        steps = (2 * torch.arange(design.cells) + 1) / design.cells - 1
        constants = {
            "steps": steps,
            "grid": torch.cartesian_prod(steps, steps).flip(1),
            "across": torch.tensor(_ACROSS),
            "down": torch.tensor(_DOWN),
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant, persistent=False)

    def estimate(
        self, tokens: Tensor, geometry: Tensor, boxes: Tensor
    ) -> tuple[SceneEstimates[Tensor], Tensor]:
        """`boxes` is BxNx4: middles and half sides, where the window reaches from -1 to 1.

        Also gives Bx2xSxS depth maps: log ranges over the scene's scale, and their standard deviations.
        """
        tokens, cells = self.dropout(tokens.float().transpose(1, 2)).transpose(1, 2), self.design.cells
        whole = self.whole(torch.cat([tokens[:, 0], tokens.mean(1)], dim=1))
        patches = self.patches(tokens)[:, 1:] + self.rays(_ray_features(self.grid[None], geometry))
        features = self.blocks((patches + whole[:, None]).transpose(1, 2).unflatten(2, (cells, cells)))
        context = self.context(torch.cat([whole, features.mean((2, 3))], dim=1))
        log_scale, scale_std = self.overall(context).unbind(1)
        middles, halves = boxes[..., :2], boxes[..., 2:]
        bases = torch.stack([middles[..., 0], middles[..., 1] + halves[..., 1]], dim=2)
        described = [
            self._sampled(features.permute(0, 2, 3, 1), middles, halves),
            _ray_features(middles, geometry),
            _ray_features(bases, geometry),
            (halves * geometry[:, None, 3:]).log() / 2 + 1,
            middles.abs() + halves,
        ]
        offsets, stds = self.ranges(self.mix(self.look(torch.cat(described, 2)) + context[:, None])).unbind(2)
        log_scale = 2 * log_scale - geometry[:, 3:].log().mean(dim=1)
        estimates = SceneEstimates(
            log_scale[:, None] + offsets,
            _std(stds),
            torch.stack([log_scale, _std(scale_std)], dim=1),
        )
        log_map, map_stds = functional.pixel_shuffle(self.depths(features), DEPTH_CELLS).unbind(1)
        return estimates, torch.stack([log_map, _std(map_stds)], dim=1)

    def _sampled(self, features: Tensor, middles: Tensor, halves: Tensor) -> Tensor:
        """Bilinear sampling, as matrix products: every backend has those."""
        cells, count = self.design.cells, middles.shape[1]

        def weights(axis: int, offsets: Tensor) -> Tensor:
            places = middles[..., axis, None] + halves[..., axis, None] * offsets
            places = places.clamp(1 / cells - 1, 1 - 1 / cells)
            return (1 - (places[..., None] - self.steps).abs() * (cells / 2)).clamp(min=0)

        rows = weights(1, self.down).flatten(1, 2) @ features.reshape(-1, cells, cells * _CHANNELS)
        rows = rows.reshape(-1, count, len(_DOWN), cells, _CHANNELS).transpose(2, 3).flatten(3)
        return (weights(0, self.across) @ rows).flatten(2)


def _ray_features(places: Tensor, geometry: Tensor) -> Tensor:
    """BxNx7. On a level plane, log range is log height minus the log of the ray's depression."""
    known, sin, cos = geometry[:, 0, None], geometry[:, 1, None], geometry[:, 2, None]
    across, down = (places * geometry[:, None, 3:]).unbind(2)
    depression = (down * cos - sin) / (1 + across**2 + down**2).sqrt()
    logs = [known * (depression.clamp(min=least).log() / 2 + 0.5) for least in (_HORIZON, 10 * _HORIZON)]
    ones = torch.ones_like(across)
    zoom = geometry[:, 3:].log().mean(dim=1, keepdim=True)
    return torch.stack([across, down, known * ones, 2 * known * depression, *logs, zoom * ones], dim=2)


def _std(raw: Tensor) -> Tensor:
    return 0.3 * raw.clamp(max=3).exp() + _LEAST_STD
