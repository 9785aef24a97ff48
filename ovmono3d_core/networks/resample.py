"""Cuts and resizes views of a frame on the device that runs the network."""

import torch
from torch import Tensor, nn


class Resample(nn.Module):
    """A frame (HxWx3 uint8) to B views of it (B x h x w x 3, rounded to whole levels).

    `rows` (B x h x T x 2) and `columns` (B x w x T x 2) hold the place and the weight of the T lines of
    the frame that make each line of a view. They are inputs, so one graph serves every size and filter.
    """

    def forward(self, frame: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        strips = _blend(frame, rows, 0).transpose(1, 2)
        firsts = torch.arange(rows.shape[0], device=rows.device)[:, None] * frame.shape[1]
        views = _blend(strips.flatten(0, 1), columns, firsts).transpose(1, 2)
        return (views + 0.5).floor().clamp(0, 255)


def _blend(lines: Tensor, taps: Tensor, firsts: Tensor | int) -> Tensor:
    """One tap at a time, so that no tensor is T times the size of the result."""
    terms = (lines[tap[..., 0].long() + firsts].float() * tap[..., 1:, None] for tap in taps.unbind(2))
    return sum(terms, next(terms))
