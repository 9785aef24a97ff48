"""Cuts the crops of `Windows` from a frame, on the device that runs the network."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ovmono3d_core.geometry.crops import OUTSIDE, control_weights

_PAST_THE_BORDER = 4.0


class CropSampler(nn.Module):
    """A frame (HxWx3 uint8) to N crops of it (N x side x side x 3, rounded to whole levels).

    `levels` (N) says how often the frame is halved for each crop, rounding its size up. `controls`
    (N x 2 x C x C) are the x and y of the crop's control points, where that level reaches from -1 to 1.
    """

    weights: Tensor
    outside: Tensor

    def __init__(self, side: int, halvings: int) -> None:
        super().__init__()
        self.halvings = halvings
        self.register_buffer("weights", torch.tensor(control_weights(side)))
        self.register_buffer("outside", torch.tensor(OUTSIDE).float())

    def forward(self, frame: Tensor, controls: Tensor, levels: Tensor) -> Tensor:
        # The crops lie one under another in one grid. Past the border a sample is 0, and so is `OUTSIDE`.
        points = (self.weights.T @ controls @ self.weights).permute(0, 2, 3, 1)
        pyramid = [(frame.float() - self.outside).permute(2, 0, 1)[None].contiguous()]
        for _ in range(self.halvings):
            pyramid.append(functional.avg_pool2d(pyramid[-1], 2, ceil_mode=True, count_include_pad=False))
        crops = self.outside[:, None, None] + 0.5
        for level, image in enumerate(pyramid):
            grid = torch.where(levels[:, None, None, None] == level, points, _PAST_THE_BORDER)
            crops = crops + functional.grid_sample(image, grid.flatten(0, 1)[None], align_corners=False)[0]
        side = self.weights.shape[1]
        return crops.floor().permute(1, 2, 0).reshape(-1, side, side, 3)
