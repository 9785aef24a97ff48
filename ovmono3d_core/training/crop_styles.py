"""Changes of appearance that are made to each crop, on the training device."""

import torch
from torch import Tensor
from torch.nn import functional

from ovmono3d_core.geometry.crops import OUTSIDE


def restyled(crops: Tensor) -> Tensor:
    """(N, S, S, 3) from 0 to 255, with other textures, shadows, contrast and sharpness, and the same shapes.

    Rendered pictures are too clean, and a network would come to rely on that.
    """
    count, side, device = len(crops), crops.shape[1], crops.device

    def normal(*shape: int) -> Tensor:
        return torch.randn(count, *shape, device=device)

    def sometimes(share: float) -> Tensor:
        return torch.rand(count, 1, 1, 1, device=device) < share

    pixels = crops.permute(0, 3, 1, 2).float() / 255
    # Phase holds the shapes, and amplitude the style. The finer the detail, the more it is changed.
    down, across = torch.fft.fftfreq(side, device=device), torch.fft.rfftfreq(side, device=device)
    fineness = 2 * (down[:, None] ** 2 + across**2)
    gains = 1 + sometimes(0.5) * (fineness > 0) * (0.2 + 2 * fineness) * normal(1, *fineness.shape)
    blurs = (sometimes(0.3) * -8 * normal(1, 1, 1).abs() * fineness).exp()
    pixels = torch.fft.irfft2(torch.fft.rfft2(pixels) * gains * blurs, (side, side))

    shadows = functional.interpolate(normal(1, 5, 5), (side, side), mode="bicubic")
    pixels = pixels * (sometimes(0.35) * 0.22 * (3 * shadows).tanh()).exp()
    pixels = pixels.clamp(1e-3, 1) ** (0.25 * normal(1, 1, 1)).exp()
    outside = torch.stack([crops[..., channel] == value for channel, value in enumerate(OUTSIDE)]).all(dim=0)
    return torch.where(outside[..., None], crops, 255 * pixels.permute(0, 2, 3, 1))
