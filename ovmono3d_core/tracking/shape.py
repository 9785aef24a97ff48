"""Averages a track's size and heading, so that neither flickers."""

import numpy as np

from ovmono3d_core.tracking.batches import cross, dot

SHAPE = np.dtype(
    [
        ("size", float, 3),
        ("heading", float, 3),  # the box's x axis
        ("agreement", float),  # from 0 to 1: how well past detections agree on the line of that axis
        ("facing", float),  # from 0 to 1: how well they agree on which end of it is the front
    ]
)
_SIZE_SECONDS, _TURNING_SECONDS, _STILL_SECONDS = 1.0, 0.3, 3.0  # memories
_LEAST_KEPT = 0.6  # so that one detection never outvotes those before it, however slow the camera
_TURNED_AROUND = -0.3


def start(seen: np.ndarray) -> np.ndarray:
    shapes = np.ones(len(seen), SHAPE)
    shapes["size"], shapes["heading"] = seen["size"], seen["rotation"][..., 0]
    return shapes


def average(
    shapes: np.ndarray, seen: np.ndarray, counts: np.ndarray, gaps: np.ndarray, stillness: np.ndarray
) -> np.ndarray:
    """The shapes after one more observation each.

    Args:
        shapes: N of `SHAPE`.
        seen: N observations.
        counts: How many observations each shape holds.
        gaps: The seconds since the last of them.
        stillness: The probability that each object is still, and so does not turn.
    """
    along, across, sizes = seen["rotation"][..., 0], seen["rotation"][..., 1], seen["size"]
    yaws = np.arctan2(dot(across, shapes["heading"]), dot(along, shapes["heading"]))  # of the old heading
    # The same cuboid may come a quarter turned, with its length called the width.
    before, now = np.log(shapes["size"] + 1e-30), np.log(sizes + 1e-30)
    oblong = (before[:, 0] - before[:, 1]) * (now[:, 0] - now[:, 1])
    swapped = (np.cos(2 * yaws) < 0) & (oblong < 0.3**2)
    sizes = np.where(swapped[:, None], sizes[:, [1, 0, 2]], sizes)
    new_yaws = swapped * np.pi / 2

    evenly = counts / (counts + 1)
    memories = _TURNING_SECONDS + stillness * (_STILL_SECONDS - _TURNING_SECONDS)
    kept = np.minimum(np.maximum(np.exp(-gaps / memories), _LEAST_KEPT), evenly + 0.01)
    # As doubled angles, the two ends of a box are the same and a box at right angles is outvoted.
    lines = kept * shapes["agreement"] + (1 - kept) * np.exp(2j * (new_yaws - yaws))
    yaws = yaws + np.angle(lines) / 2
    facing = kept * shapes["facing"] + (1 - kept) * np.cos(yaws)
    yaws += np.pi * (facing < _TURNED_AROUND)

    averaged = np.empty(len(seen), SHAPE)
    size_kept = np.minimum(np.exp(-gaps / _SIZE_SECONDS), evenly)[:, None]
    averaged["size"] = sizes + size_kept * (shapes["size"] - sizes)
    averaged["heading"] = np.cos(yaws)[:, None] * along + np.sin(yaws)[:, None] * across
    averaged["agreement"], averaged["facing"] = abs(lines), np.where(facing < _TURNED_AROUND, -facing, facing)
    return averaged


def rotations(shapes: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Nx3x3. The heading turns about the detection's own up axis, so a box that stood level still does."""
    turned, up, ahead = seen["rotation"].copy(), seen["rotation"][..., 2], shapes["heading"]
    turned[..., 0], turned[..., 1] = ahead, cross(up, ahead)
    return turned
