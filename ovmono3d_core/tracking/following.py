"""Moves cuboids from one frame to another: by the camera's poses, and then by what their points did."""

from typing import NamedTuple

import numpy as np

from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.tracking.batches import lengths, median, medians_of
from ovmono3d_core.tracking.boxes import crossings, own_points
from ovmono3d_core.tracking.frames import Frame
from ovmono3d_core.tracking.points import PIXEL_NOISE, Flow

FEWEST_POINTS = 3
SURFACE_INSIDE = 0.25  # of the way through a cuboid: how deep in it the surface lies, on average
_FASTEST_APPROACH = 0.5  # ranges a second, beyond what was predicted: a standard deviation
_STANDING = 0.25  # of its height: the largest gap under something that stands on the ground
_NEAREST = 0.02  # metres in front of the camera
_NOWHERE = np.full((1, 2), -1e6)


class Moves(NamedTuple):
    """What N objects did between two frames."""

    step: np.ndarray  # 4x4, from the old camera's frame to the new one's
    shifts: np.ndarray  # Nx3 metres of their own motion, in the new camera's axes
    counts: np.ndarray  # of the points that say so
    extents: np.ndarray  # of those points: the root of their summed squared distances from their middle


def follow(boxes: np.ndarray, flow: Flow, last: Frame, frame: Frame) -> Moves:
    """Bring rows of `BOX` from `last` to `frame`, in place. A box with no points moves with the scene."""
    motion, elapsed = frame.camera_from(last), frame.seconds - last.seconds
    turn, shift = motion[:3, :3], motion[:3, 3]
    # One point that is never used keeps every array from being empty.
    before, after = (np.concatenate([pixels, _NOWHERE]) for pixels in flow)
    indices, used = own_points(boxes, before)
    counts = used.sum(axis=1)
    used &= counts[:, None] >= FEWEST_POINTS

    # Predict the points, on the cuboid's surface, and the corners of the 2D boxes at their middle range.
    corners = np.concatenate([boxes["boxes2d"], boxes["tight_boxes2d"]], axis=1).reshape(-1, 4, 2)
    rays = last.camera.rays(np.concatenate([before.take(indices, axis=0) * used[..., None], corners], axis=1))
    enters, ways = crossings(boxes, rays)
    ranges = enters + SURFACE_INSIDE * ways
    ranges[:, -4:] = _sums(ranges[:, -4:]) / 4
    standing = boxes["centers"] @ turn.T + shift
    boxes["velocity"] = boxes["velocity"] @ turn.T
    ahead = elapsed * boxes["velocity"] * ~boxes["still"][:, None]
    places = np.concatenate([rays * ranges[..., None], boxes["centers"][:, None]], axis=1) @ turn.T
    places += (shift + ahead)[:, None]
    depths = places[:, -1, 2]
    ahead_of_camera = places.copy()
    np.maximum(places[..., 2], _NEAREST, out=ahead_of_camera[..., 2])
    predicted = _as_complex(frame.camera.project(ahead_of_camera))

    # Correct the prediction by the shift and the magnification that the points show.
    noise = PIXEL_NOISE * frame.scale[0]
    freedom = np.where(boxes["still"], 1e-6, _FASTEST_APPROACH * elapsed + 1e-6)[:, None]
    seen = _as_complex(after).take(indices)
    middles, slips, growths, extents = _similarities(predicted[:, :-5], seen, used, noise, freedom)
    if frame.pose is None and len(flow.before) >= FEWEST_POINTS:
        slips[counts < FEWEST_POINTS] = complex(*map(median, (flow.after - flow.before).T))
    moved = predicted[:, -5:] + slips + growths * (predicted[:, -5:] - middles)
    pixels = moved.view(float).reshape(-1, 5, 2)
    rays = frame.camera.rays(pixels[:, -1])
    centers = rays * (depths / (1 + growths[:, 0]) / rays[:, 2])[:, None]
    if frame.camera.ground is not None and frame.camera.pitch_known and _is_fixed(flow, noise):
        centers, extents = _along_the_ground(boxes, centers, extents, counts >= FEWEST_POINTS, frame.camera)
    boxes["centers"] = np.where((depths[:, None] > _NEAREST) & np.isfinite(centers), centers, places[:, -1])
    low, high = np.minimum(pixels[:, :4:2], pixels[:, 1:4:2]), np.maximum(pixels[:, :4:2], pixels[:, 1:4:2])
    boxes["boxes2d"], boxes["tight_boxes2d"] = np.concatenate([low, high], axis=2).swapaxes(0, 1)
    boxes["rotations"] = turn @ boxes["rotations"]
    for name in ("covariances", "rotation_covariances"):
        boxes[name] = turn @ boxes[name] @ turn.T
    return Moves(motion, boxes["centers"] - standing, counts, extents)


def _is_fixed(flow: Flow, noise: float) -> bool:
    return len(flow.before) > 0 and median(np.hypot(*(flow.after - flow.before).T)) < noise


def _along_the_ground(
    boxes: np.ndarray, centers: np.ndarray, extents: np.ndarray, followed: np.ndarray, camera: Camera
) -> tuple[np.ndarray, np.ndarray]:
    """What stands on the ground keeps its height, which from a fixed camera says more than its growth.

    Returns the centres, and the extents that points would need to give their ranges as well.
    """
    assert camera.ground is not None
    up, before = camera.ground[:3], boxes["centers"]
    tall = (np.abs(up @ boxes["rotations"]) * boxes["sizes"]).sum(axis=1)
    standing = np.abs(before @ up + camera.ground[3] - tall / 2) < _STANDING * tall
    below = np.minimum(-centers @ up, -before @ up).clip(0) / lengths(centers)  # the horizon, as a sine
    levers = camera.K[1, 1] * below * (standing & followed)
    shares = levers**2 / (levers**2 + extents**2 + 1e-12)
    scales = np.where(levers > 0, before @ up / np.minimum(centers @ up, -1e-9), 1) ** shares
    return scales[:, None] * centers, np.hypot(extents, levers)


def _as_complex(pixels: np.ndarray) -> np.ndarray:
    """x + iy, on which NumPy takes a fraction of the time that it needs for pairs."""
    return np.ascontiguousarray(pixels, float).view(complex)[..., 0]


def _similarities(
    predicted: np.ndarray, seen: np.ndarray, used: np.ndarray, noise: float, freedom: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Robust fits of seen = predicted + slip + growth (predicted - middle), to rows of NxK complex pixels.

    `freedom` is the standard deviation of the growth beforehand. Returns middles, slips, growths and extents.
    """
    errors, medians = np.where(used, seen - predicted, 0), medians_of(used)
    rest, growths, offsets = errors - (medians(errors.real) + 1j * medians(errors.imag))[:, None], 0.0, 0.0
    for _ in range(2):
        misses = np.abs(rest - growths * offsets)
        usual = np.maximum(medians(misses), noise)[:, None]
        weights = used / (1 + (misses / (2 * usual)) ** 2) ** 2
        shares = weights / (_sums(weights) + 1e-12)
        middles, slips = _sums(shares * predicted), _sums(shares * errors)
        offsets, rest = predicted - middles, errors - slips
        weighted = weights * offsets.conj()
        squares = _sums(weighted * offsets).real
        growths = _sums(weighted * rest).real / (squares + (usual / freedom) ** 2)
    return middles, slips, np.clip(growths, -0.5, 1), np.sqrt(squares)[:, 0]


def _sums(rows: np.ndarray) -> np.ndarray:
    return np.add.reduce(rows, 1, keepdims=True)
