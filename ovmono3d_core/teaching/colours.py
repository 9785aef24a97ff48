"""A box's colour histogram: soft counts over two opponent colours and relative brightness."""

from functools import cache
from typing import NamedTuple

import numpy as np

COLOURS = 9 * 7 * 3  # the bins of the three axes below
CENTRE_WEIGHTED = 0.23  # the standard deviation, in sides: a box's corners are mostly background
_SAMPLES = (np.arange(16, dtype=np.float32) + 0.5) / 16  # along each side of a box
_BIN_DEVIATION = 0.55  # in bins


class _Axis(NamedTuple):
    """Bins that span `reach` on each side of 0, with their shares tabulated at `levels` values.

    With a `gain` they are even in arcsinh(gain * value), and so finest near grey, where most surfaces are.
    """

    bins: int
    reach: float
    levels: int
    gain: float = 0

    @property
    def _limit(self) -> float:
        return float(np.sinh(self.reach)) / self.gain if self.gain else self.reach

    def table(self) -> np.ndarray:
        """(levels, bins): each level's shares of the bins."""
        values = np.linspace(-self._limit, self._limit, self.levels)
        places = (np.arcsinh(self.gain * values) if self.gain else values) / self.reach
        distances = (places[:, None] + 1) * (self.bins - 1) / 2 - np.arange(self.bins)
        shares = gaussian((distances / _BIN_DEVIATION).clip(-6, 6))
        return (shares / shares.sum(axis=1, keepdims=True)).astype(np.float32)

    def level(self, values: np.ndarray) -> np.ndarray:
        scaled = values * ((self.levels - 1) / (2 * self._limit)) + self.levels / 2
        return scaled.clip(0, self.levels - 1).astype(np.int32)


_WARM, _GREEN, _BRIGHT = _Axis(9, 2.0, 2049, 6.7), _Axis(7, 1.5, 513, 3.9), _Axis(3, 0.5, 65)


def colour_histograms(rgb: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """(N, COLOURS) square roots of the counts in (N, 4) boxes. They hardly depend on the exposure."""
    across, down = (
        (boxes[:, [axis]] + _SAMPLES * (boxes[:, [axis + 2]] - boxes[:, [axis]]))
        .astype(int)
        .clip(0, side - 1)
        for axis, side in enumerate(rgb.shape[1::-1])
    )
    weights, warm_table, pair_table = _tables()
    places = (down[:, :, None] * rgb.shape[1] + across[:, None]).reshape(len(boxes), len(weights))
    pixels = rgb.reshape(-1, 3).take(places, axis=0)
    red, green, blue = np.ascontiguousarray(pixels.transpose(2, 0, 1), np.float32) + 8  # black has no hue
    total = red + green + blue
    brightness = np.log(total)
    brightness -= (brightness @ weights)[:, None]
    warm = warm_table.take(_WARM.level((red - blue) / total), axis=0)
    warm *= weights[:, None].repeat(_WARM.bins, axis=1)  # repeated, as NumPy is slow on a short last axis
    pairs = _GREEN.level(3 * green / total - 1) * _BRIGHT.levels + _BRIGHT.level(brightness)
    return np.sqrt(warm.transpose(0, 2, 1) @ pair_table.take(pairs, axis=0)).reshape(len(boxes), COLOURS)


@cache
def _tables() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each sample's weight, the table of warmth, and the joint table of green and brightness."""
    bell = gaussian((_SAMPLES - 0.5) / CENTRE_WEIGHTED)
    weights = np.outer(bell, bell).ravel() / bell.sum() ** 2
    return weights, _WARM.table(), np.kron(_GREEN.table(), _BRIGHT.table())


def gaussian(deviations: np.ndarray) -> np.ndarray:
    return np.exp(-0.5 * deviations**2)
