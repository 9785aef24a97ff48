"""OVMono3D-LIFT as published: a frozen ViT, a simple feature pyramid, ROI pooling and the cube head."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from ovmono3d_core.networks.cube_head import CubeHead, Cubes, decode
from ovmono3d_core.networks.paper_input import Shape

POOLED = 7


class _Block(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width, self.heads, self.quick = shape.width, shape.heads, shape.activation == "quick_gelu"
        self.sharpness = (width // shape.heads) ** -0.5
        self.norm1, self.norm2 = nn.LayerNorm(width, shape.norm_eps), nn.LayerNorm(width, shape.norm_eps)
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.fc1, self.fc2 = nn.Linear(width, shape.mlp_width), nn.Linear(shape.mlp_width, width)
        self.scale1, self.scale2 = nn.Parameter(torch.ones(width)), nn.Parameter(torch.ones(width))

    def forward(self, tokens: Tensor) -> Tensor:
        parts = self.qkv(self.norm1(tokens)).unflatten(2, (3 * self.heads, -1)).transpose(1, 2)
        query, key, value = parts.chunk(3, dim=1)
        if torch.onnx.is_in_onnx_export():  # some TensorRT versions miscompile the exported fused operator
            mixed = (query * self.sharpness @ key.transpose(2, 3)).softmax(-1) @ value
        else:
            mixed = functional.scaled_dot_product_attention(query, key, value)
        tokens = tokens + self.scale1 * self.proj(mixed.transpose(1, 2).flatten(2))
        hidden = self.fc1(self.norm2(tokens))
        hidden = hidden * torch.sigmoid(1.702 * hidden) if self.quick else functional.gelu(hidden)
        return tokens + self.scale2 * self.fc2(hidden)


class Backbone(nn.Module):
    """From `Fit.pixels` to a BxCxHxW map: the last block's patch tokens, with no final norm."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.grid = shape.size // shape.patch
        self.register_buffer("mean", 255 * torch.tensor(shape.mean, device="cpu"), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(shape.std, device="cpu"), persistent=False)
        self.patches = nn.Conv2d(3, shape.width, shape.patch, shape.patch)
        self.class_token = nn.Parameter(torch.zeros(1, 1, shape.width))
        self.positions = nn.Parameter(torch.zeros(1, 1 + self.grid**2, shape.width))
        self.norm = nn.LayerNorm(shape.width, shape.norm_eps) if shape.norm_first else nn.Identity()
        self.blocks = nn.Sequential(*(_Block(shape) for _ in range(shape.layers)))

    def forward(self, pixels: Tensor) -> Tensor:
        values = pixels.to(self.mean.dtype)
        image = (values[..., :3] - self.mean) / self.std * values[..., 3:]
        patches = self.patches(image.permute(0, 3, 1, 2)).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.class_token.expand(patches.shape[0], -1, -1), patches], dim=1)
        tokens = self.blocks(self.norm(tokens + self.positions))
        return tokens[:, 1:].transpose(1, 2).unflatten(2, (self.grid, self.grid))


class _NormedConv(nn.Conv2d):
    def __init__(self, inputs: int, outputs: int, kernel: int) -> None:
        super().__init__(inputs, outputs, kernel, padding=kernel // 2, bias=False)
        self.norm = nn.LayerNorm(outputs, 1e-6)

    def forward(self, features: Tensor) -> Tensor:
        return self.norm(super().forward(features).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def _bin_weights(starts: Tensor, ends: Tensor, cells: int) -> Tensor:
    """... x POOLED x cells: what each cell of one axis gives to each bin under ROIAlign.

    A bin averages bilinear samples on a regular grid, so the two axes separate and pooling is two matrix
    products, which every backend has. The number of samples is the bin's size in cells, rounded up.
    """

    def numbers(count: int) -> Tensor:
        return torch.arange(count, device=starts.device, dtype=starts.dtype)

    step = ((ends - starts) / POOLED)[..., None, None]
    count, samples = step.ceil().clamp(min=1), numbers(math.ceil(cells / POOLED))
    places = starts[..., None, None] - 0.5 + step * (numbers(POOLED)[:, None] + (samples + 0.5) / count)
    shares = (1 - (places.clamp(0, cells - 1)[..., None] - numbers(cells)).abs()).clamp(min=0)
    return (shares * ((samples < count).to(starts.dtype) / count)[..., None]).sum(-2)


def roi_align(features: Tensor, boxes: Tensor) -> Tensor:
    """B x N x C x POOLED x POOLED, from BxCxHxW and BxNx4 boxes that lie inside the map, in cells."""
    count, channels, (height, width) = features.shape[0], features.shape[1], map(int, features.shape[2:])
    down = _bin_weights(boxes[..., 1], boxes[..., 3], height).to(features.dtype)
    across = _bin_weights(boxes[..., 0], boxes[..., 2], width).to(features.dtype)
    rows = down.flatten(1, 2) @ features.permute(0, 2, 1, 3).flatten(2)
    pooled = rows.reshape(count, -1, POOLED * channels, width) @ across.transpose(2, 3)
    return pooled.reshape(count, -1, POOLED, channels, POOLED).transpose(2, 3)


class PaperLift(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape, width, channels = shape, shape.width, shape.channels
        self.backbone = Backbone(shape).requires_grad_(False)

        def mixers(inputs: int) -> list[nn.Module]:
            return [_NormedConv(inputs, channels, 1), _NormedConv(channels, channels, 3)]

        self.pyramid = nn.ModuleList(
            [
                nn.Sequential(nn.ConvTranspose2d(width, width // 2, 2, 2), *mixers(width // 2)),
                nn.Sequential(*mixers(width)),
                nn.Sequential(nn.MaxPool2d(2), *mixers(width)),
            ]
        )
        self.head = CubeHead(channels * POOLED**2, shape.head_width)

    def lift(self, features: Tensor, boxes: Tensor, intrinsics: Tensor) -> tuple[Cubes, Tensor]:
        """The rows of `boxes` and `intrinsics` are the same number for each of the backbone's maps."""
        grouped, stride = boxes.reshape(features.shape[0], -1, 4), self.shape.patch / 2
        # FPN's rule: level 4 starts at a side of 224 pixels, and a stride of 2**n is level n.
        least = 224 * 2.0 ** (int(math.log2(stride)) - 3)
        sides = (grouped[..., 2:] - grouped[..., :2]) / least
        areas = (sides[..., 0] * sides[..., 1])[..., None, None, None]
        fine, middle, coarse = (
            roi_align(level(features), grouped / (stride * 2**number))
            for number, level in enumerate(self.pyramid)
        )
        pooled = torch.where(areas < 1, fine, torch.where(areas < 4, middle, coarse))
        return decode(self.head(pooled.flatten(0, 1)), boxes, intrinsics)

    def forward(self, pixels: Tensor, boxes: Tensor, intrinsics: Tensor) -> tuple[Tensor, ...]:
        """The fields of `Cubes`, then the log stds."""
        cubes, log_stds = self.lift(self.backbone(pixels), boxes, intrinsics)
        return (*cubes, log_stds)
