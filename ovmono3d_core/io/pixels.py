"""The values of picture and depth pixels, whether they come from a file or a message."""

import math
from statistics import median

import cv2
import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.geometry.camera import Camera

_BIT_DEPTHS = (8, 10, 12, 14, 16)
_BRIGHTEST_UNIT_FLOAT = 4.0  # highlights of a picture in 0..1 may pass 1
_MIDDLE = np.reshape(np.meshgrid(*2 * [np.linspace(0.3, 0.7, 5)]), (2, -1))  # of a box
# The factors by which boxes must disagree with the depth: most of several, or all of one or two.
_SEVERAL, _FACTOR_OF_SEVERAL, _FACTOR_OF_FEW = 3, 2.0, 3.0


def to_uint8(pixels: np.ndarray, bit_depth: int | None = None) -> np.ndarray:
    """A picture of any sample type as uint8 of the same shape.

    Args:
        pixels: Integers or floats. What is negative or not a number becomes black.
        bit_depth: The low bits in use. None takes the fewest of 8, 10, 12, 14 and 16 that hold the
            picture, or the range 0 to 1 for floats that keep to it.
    """
    if pixels.dtype == np.uint8:
        return pixels
    is_float = pixels.dtype.kind == "f"
    if pixels.dtype != np.uint16:
        pixels = np.nan_to_num(pixels.astype(np.float32), posinf=0).clip(min=0)
    brightest = np.percentile(pixels[::4, ::4], 99) if is_float else pixels.max()
    if bit_depth is None and is_float and brightest <= _BRIGHTEST_UNIT_FLOAT:
        scale = 255.0
    elif bits := bit_depth or next((bits for bits in _BIT_DEPTHS if brightest < 2**bits), 0):
        scale = 1.0 if bits == 8 else 2 ** (16 - bits) / 257  # as if in the high bits, by cv_bridge's rule
    else:
        scale = 255 / float(brightest)
    return cv2.convertScaleAbs(pixels, alpha=scale).reshape(pixels.shape)


def to_metres(depth: np.ndarray, unit: float | None = None) -> np.ndarray:
    """Depth as float32 metres. `unit` is metres a count; None is REP 118's: 0.001, or 1 for floats."""
    counts_a_metre = 1 / unit if unit else 1 if depth.dtype.kind == "f" else 1000
    return np.divide(depth, counts_a_metre, dtype=np.float32)


def depths_in(
    boxes: np.ndarray, grid: np.ndarray, depth: np.ndarray, camera: Camera
) -> tuple[np.ndarray, np.ndarray]:
    """The pixels (NxSx2) and depths (NxS) at S places in each box. `grid` (2xS) is in shares of a box."""
    pixels = boxes[:, :2, None] + grid * (boxes[:, 2:] - boxes[:, :2])[..., None]
    columns = (pixels[:, 0] * depth.shape[1] / camera.width).astype(int)
    rows = (pixels[:, 1] * depth.shape[0] / camera.height).astype(int)
    return pixels.swapaxes(1, 2), depth.flat[np.ravel_multi_index((rows, columns), depth.shape, mode="clip")]


def depth_warning(found: Detections, depth: np.ndarray | None, camera: Camera) -> str | None:
    """A warning if the depth contradicts the boxes by one large factor, as a wrong unit does.

    Args:
        found: The frame's boxes, in the optical frame.
        depth: HxW metres, registered to the camera's image.
        camera: The image's camera.
    """
    if depth is None or not len(found):
        return None
    ratios = []
    _, samples = depths_in(found.boxes2d, _MIDDLE, depth, camera)
    for depths, z in zip(samples.tolist(), found.centers[:, 2].tolist(), strict=True):
        valid = [value for value in depths if 0 < value < math.inf]
        if len(valid) > len(depths) / 2 and z > 0:
            ratios.append(median(valid) / z)
    if not ratios:
        return None
    ratio, least = median(ratios), _FACTOR_OF_SEVERAL if len(ratios) >= _SEVERAL else _FACTOR_OF_FEW
    if sum(each > least if ratio > 1 else each < 1 / least for each in ratios) < 2 / 3 * len(ratios):
        return None
    return (
        f"The depth image and the picture disagree: the depth puts things about {max(ratio, 1 / ratio):.1f} "
        f"times {'farther' if ratio > 1 else 'nearer'} than they look. If its unit is not millimetres "
        "(integers) or metres (floats), set depth_unit"
    )
