"""Moves cuboids from one frame to another: by the camera's poses, and then by what their points did."""

import math

import numpy as np

from ovmono3d_core.compiled import compiled, compiled_long, floats, inner
from ovmono3d_core.geometry.lens import Lens, pixel_of
from ovmono3d_core.geometry.median import median
from ovmono3d_core.geometry.vec3 import (
    Mat3,
    Vec3,
    add,
    apply,
    dot,
    mat,
    norm,
    put,
    scale,
    sub,
    vec,
)
from ovmono3d_core.tracking.boxes import (
    FEWEST_POINTS,
    SURFACE_INSIDE,
    crossing,
    height_of,
    own_points,
    put_turned,
)
from ovmono3d_core.tracking.frames import Frame
from ovmono3d_core.tracking.points import PIXEL_NOISE, Flow
from ovmono3d_core.tracking.poses import shift_of

_FASTEST_APPROACH = 0.5  # ranges a second, beyond what was predicted: a standard deviation
_STANDING = 0.25  # of its height: the largest gap under something that stands on the ground
_NEAREST = 0.02  # metres in front of the camera
_NO_GROUND = np.zeros(4)

# What an object did between two frames, in the new camera's axes.
MOVE = np.dtype(
    [
        ("predicted", float, 3),  # its centre, by the poses and its velocity
        ("pixel", float, 2),  # of its centre, by its points
        ("growth", float),  # of its picture, beyond what was predicted
        ("count", int),  # of those points
        ("extent", float),  # the root of their summed squared distances from their middle
        ("shift", float, 3),  # metres of its own motion
    ]
)


def follow(rows: np.ndarray, flow: Flow, last: Frame, frame: Frame) -> tuple[np.ndarray, np.ndarray]:
    """Bring the objects' boxes from `last` to `frame`, in place. A box with no points moves with the scene.

    Returns the 4x4 transform from the old camera's frame to the new one's, and a `MOVE` for each object.
    """
    boxes, camera, moves = rows["box"], frame.camera, np.empty(len(rows), MOVE)
    step, elapsed = frame.camera_from(last), frame.seconds - last.seconds
    noise, lens, is_posed = PIXEL_NOISE * frame.scale[0], camera.lens, frame.pose is not None
    corners = boxes["boxes2d"], boxes["tight_boxes2d"]
    rays = last.camera.rays(np.concatenate([flow.before, *corners], axis=None).reshape(-1, 2))
    is_fixed = _move_pictures(rows, moves, *flow, rays, step, elapsed, lens, noise, is_posed)
    ground = camera.ground if is_fixed and camera.ground is not None and camera.pitch_known else _NO_GROUND
    _move_cuboids(rows, moves, camera.rays(moves["pixel"]), step, floats(ground), camera.K[1, 1])
    return step, moves


@inner
def _usual_flow(before: np.ndarray, after: np.ndarray) -> tuple[complex, float]:
    """The medians of the points' shifts, as x + iy, and of their lengths."""
    across, down, lengths = np.empty(len(before)), np.empty(len(before)), np.empty(len(before))
    for point in range(len(before)):
        x, y = after[point, 0] - before[point, 0], after[point, 1] - before[point, 1]
        across[point], down[point], lengths[point] = x, y, math.sqrt(x * x + y * y)
    return complex(median(across), median(down)), median(lengths)


@compiled_long
def _move_pictures(
    rows: np.ndarray,
    moves: np.ndarray,
    before: np.ndarray,
    after: np.ndarray,
    rays: np.ndarray,
    step: np.ndarray,
    elapsed: float,
    lens: Lens,
    noise: float,
    is_posed: bool,
) -> bool:
    """Predict each box's picture, and correct that by the shift and magnification that its points show.

    `rays` are the old camera's: of the points, of two corners of each 2D box, and of each tight one.
    Returns whether the picture as a whole has stayed put.
    """
    indices, counts = own_points(rows, before, np.zeros((len(rows), len(before)), np.bool_))
    usual_slip, usual_distance = _usual_flow(before, after)
    turn, scene_slip = mat(step), 0j if is_posed or len(before) < FEWEST_POINTS else usual_slip
    predicted, errors = np.empty(indices.shape[1], np.complex128), np.empty(indices.shape[1], np.complex128)
    for row in range(len(rows)):
        box, move = rows[row]["box"], moves[row]
        put(box["velocity"], apply(turn, vec(box["velocity"])))
        seconds = 0.0 if box["still"] else elapsed
        ahead = add(shift_of(step), scale(seconds, vec(box["velocity"])))

        middle, slip, move["growth"], move["extent"] = 0j, scene_slip, 0.0, 0.0
        count = move["count"] = counts[row]
        if count >= FEWEST_POINTS:
            for number in range(count):
                point = indices[row, number]
                ray = vec(rays[point])
                predicted[number] = _predict(lens, turn, ahead, scale(_surface(box, ray), ray))
                errors[number] = complex(after[point, 0], after[point, 1]) - predicted[number]
            fit = _similarity(predicted[:count], errors[:count], noise, _FASTEST_APPROACH * seconds + 1e-6)
            middle, slip, move["growth"], move["extent"] = fit
        zoom, offset = 1 + move["growth"], slip - move["growth"] * middle

        outline, tight = len(before) + 2 * row, len(before) + 2 * (len(rows) + row)
        distance = 0.0  # of the 2D boxes' corners, on average
        for corner in (outline, outline + 1, tight, tight + 1):
            distance += _surface(box, vec(rays[corner])) / 4
        for first, sides in ((outline, box["boxes2d"]), (tight, box["tight_boxes2d"])):
            a = offset + zoom * _predict(lens, turn, ahead, scale(distance, vec(rays[first])))
            b = offset + zoom * _predict(lens, turn, ahead, scale(distance, vec(rays[first + 1])))
            sides[0], sides[1] = min(a.real, b.real), min(a.imag, b.imag)
            sides[2], sides[3] = max(a.real, b.real), max(a.imag, b.imag)
        center = offset + zoom * _predict(lens, turn, ahead, vec(box["centers"]))
        move["pixel"][0], move["pixel"][1] = center.real, center.imag
        put(move["predicted"], add(apply(turn, vec(box["centers"])), ahead))
    return len(before) > 0 and usual_distance < noise


@inner
def _surface(box: np.void, ray: Vec3) -> float:
    enters, way = crossing(box, ray)
    return enters + SURFACE_INSIDE * way


@inner
def _predict(lens: Lens, turn: Mat3, ahead: Vec3, place: Vec3) -> complex:
    x, y, z = add(apply(turn, place), ahead)
    u, v = pixel_of(lens, (x, y, max(z, _NEAREST)))
    return complex(u, v)


@inner
def _similarity(
    predicted: np.ndarray, errors: np.ndarray, noise: float, freedom: float
) -> tuple[complex, complex, float, float]:
    """A robust fit of error = slip + growth (predicted - middle), to pixels as x + iy.

    `freedom` is the standard deviation of the growth beforehand. Returns middle, slip, growth and extent.
    """
    count = len(errors)
    weights, spare = np.empty(count), np.empty(count)
    for point in range(count):
        weights[point], spare[point] = errors[point].real, errors[point].imag
    middle, slip, growth, squares = 0j, complex(median(weights), median(spare)), 0.0, 0.0
    for _ in range(2):
        for point in range(count):
            weights[point] = spare[point] = abs(errors[point] - slip - growth * (predicted[point] - middle))
        usual, total, middle, slip = max(median(spare), noise), 1e-12, 0j, 0j
        for point in range(count):
            weight = weights[point] = 1 / (1 + (weights[point] / (2 * usual)) ** 2) ** 2
            total, middle, slip = (
                total + weight,
                middle + weight * predicted[point],
                slip + weight * errors[point],
            )
        middle, slip, squares, product = middle * (1 / total), slip * (1 / total), 0.0, 0.0
        for point in range(count):
            offset = predicted[point] - middle
            squares += weights[point] * (offset.conjugate() * offset).real
            product += weights[point] * (offset.conjugate() * (errors[point] - slip)).real
        growth = product / (squares + (usual / freedom) ** 2)
    return middle, slip, min(max(growth, -0.5), 1.0), math.sqrt(squares)


@compiled
def _move_cuboids(
    rows: np.ndarray, moves: np.ndarray, rays: np.ndarray, step: np.ndarray, ground: np.ndarray, focal: float
) -> None:
    """Put each centre on its new ray. `ground` is zero unless the camera is fixed, and knows it."""
    turn, shift = mat(step), shift_of(step)
    for row in range(len(rows)):
        box, move = rows[row]["box"], moves[row]
        depth = move["predicted"][2]
        center = scale(depth / (1 + move["growth"]) / rays[row, 2], vec(rays[row]))
        if ground[3] > 0 and move["count"] >= FEWEST_POINTS:
            center = _along_the_ground(box, move, center, vec(ground), ground[3], focal)
        if not (depth > _NEAREST and norm(center) < math.inf):
            center = vec(move["predicted"])
        put(move["shift"], sub(center, add(apply(turn, vec(box["centers"])), shift)))
        put_turned(box, turn, center)


@inner
def _along_the_ground(
    box: np.void, move: np.void, center: Vec3, up: Vec3, height: float, focal: float
) -> Vec3:
    """What stands on the ground keeps its height, which from a fixed camera says more than its growth.

    The move's extent becomes that which points would need to give its range as well.
    """
    before, now, tall = dot(vec(box["centers"]), up), dot(center, up), height_of(box, up)
    lever = focal * -max(now, before) / norm(center)  # the pixels by which it is below the horizon
    if not (abs(before + height - tall / 2) < _STANDING * tall and lever > 0):
        return center
    share = lever**2 / (lever**2 + move["extent"] ** 2 + 1e-12)
    move["extent"] = math.hypot(move["extent"], lever)
    return scale((before / min(now, -1e-9)) ** share, center)
