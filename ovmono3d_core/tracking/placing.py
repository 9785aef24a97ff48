"""Fuses an object's three ranges: the detector's, the triangulated one, and the one that it had so far."""

import math

import numpy as np

from ovmono3d_core.compiled import compiled, inner
from ovmono3d_core.geometry.vec3 import put
from ovmono3d_core.tracking.boxes import log_range_variance, range_of, rescale
from ovmono3d_core.tracking.velocity import Drift, estimate, is_misled, rescale_motion

_KEPT = 0.5  # of a followed box's bearing and size, against a new detection's


@compiled
def place(new: np.ndarray, old: np.ndarray, earlier: np.ndarray, ranges: np.ndarray, drift: Drift) -> None:
    """Place a key frame's objects.

    Args:
        new: N objects as they were detected.
        old: The objects as they were followed.
        earlier: For each of the N, its row in `old`, or -1 if that has no range to give.
        ranges: N of `RANGE`.
        drift: That of the frame.
    """
    for row in range(len(new)):
        box, motion, measured = new[row]["box"], new[row]["motion"], ranges[row]
        motion["misled"], own = is_misled(motion, box, drift), log_range_variance(box)
        box["measured"], box["still"] = measured["variance"] < own, measured["still"]
        shift, variance = _fused(own, measured)
        if earlier[row] < 0 or motion["misled"]:
            rescale(box, shift, variance)
            rescale_motion(motion, shift, shift)
        else:
            _continue(box, motion, old[earlier[row]]["box"], shift, variance)
        put(box["velocity"], estimate(motion, box, drift)[0])


@inner
def _continue(box: np.void, motion: np.void, followed: np.void, shift: float, variance: float) -> None:
    """Merge the range of a detection, which is to have that shift and variance, with the followed one."""
    kept_shift, kept = math.log(range_of(followed) / range_of(box)), log_range_variance(followed)
    shift, variance = _merged(kept_shift, kept, shift, variance)
    box["measured"] |= followed["measured"] and kept < log_range_variance(box)
    rescale(box, shift, variance)
    rescale_motion(motion, shift, shift - kept_shift)
    # A detection's bearing and size jitter, and the points hold them steady.
    factor = math.exp(shift - kept_shift)
    for axis in range(3):
        box["centers"][axis] += _KEPT * (factor * followed["centers"][axis] - box["centers"][axis])
        box["sizes"][axis] += _KEPT * (factor * followed["sizes"][axis] - box["sizes"][axis])


@compiled
def refine(rows: np.ndarray, ranges: np.ndarray) -> None:
    """Between key frames, take each measured range that is better than what is known."""
    for row in range(len(rows)):
        box, measured = rows[row]["box"], ranges[row]
        box["still"], known = measured["still"], log_range_variance(box)
        if not measured["variance"] < known:
            continue
        if box["measured"]:
            shift, variance = _merged(0.0, known, measured["shift"], measured["variance"])
        else:
            shift, variance = _fused(known, measured)
        box["measured"] = True
        rescale(box, shift, variance)
        rescale_motion(rows[row]["motion"], shift, shift)


@inner
def _fused(own: float, measured: np.void) -> tuple[float, float]:
    """The shift and variance of a range whose variance is `own`, after an independent measurement."""
    if measured["variance"] < own:
        # A range from looks has heavy tails (Student's t): it counts for less the more it is contradicted.
        own *= max((4 + measured["shift"] ** 2 / (own + measured["variance"])) / 5, 1.0)
    gain = own / (own + measured["variance"])
    return gain * measured["shift"], (1 - gain) * own


@inner
def _merged(old: float, old_variance: float, new: float, new_variance: float) -> tuple[float, float]:
    """Covariance intersection, since two estimates of one object's range share most of their error.

    The weights are squared, or a vague detection that comes again and again would wear a measurement down.
    """
    share = 1 / (1 + (new_variance / old_variance) ** 2)
    return old + share * (new - old), 1 / ((1 - share) / old_variance + share / new_variance)
