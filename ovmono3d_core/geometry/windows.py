"""A small virtual camera for each 2D box, aimed at it and level with gravity.

What such a window shows does not depend on the real camera's focal length, roll or lens, nor on where in
the picture the object is.
"""

import math
from typing import NamedTuple

import numpy as np

from ovmono3d_core.compiled import compiled, inner
from ovmono3d_core.geometry.camera import Camera, Mount
from ovmono3d_core.geometry.crops import CONTROLS, Pyramid
from ovmono3d_core.geometry.lens import Lens, pixel_of
from ovmono3d_core.geometry.normalized_depth import pitch_factor
from ovmono3d_core.geometry.vec3 import (
    ZERO,
    Mat3,
    Vec3,
    add,
    apply,
    combine,
    cross,
    dot,
    mat,
    put,
    put_mat,
    scale,
    unit,
    vec,
)

_MARGIN = 1.25
_LEAST_AHEAD = 0.2  # no window is wider than about 160 degrees
_FAR_OUTSIDE = 1e6  # pixels
_NOMINAL_FOCAL = 1000.0
# From a box to the x and y of the middles of its edges, then of its corners.
_RIM = np.array([[0, 0.5], [0.5, 0], [1, 0.5], [0.5, 1], [0, 0], [1, 0], [1, 1], [0, 1]])
_TO_RIM = np.vstack([(shares * np.eye(2)[:, None]).reshape(2, -1) for shares in (1 - _RIM, _RIM)])


class Windows(NamedTuple):
    frames: np.ndarray  # Nx3x3; the rows are right, down and the ray, in the camera's frame
    halves: np.ndarray  # Nx2: tangents of half the width and height

    @classmethod
    def around(cls, camera: Camera, boxes: np.ndarray) -> "Windows":
        return _around(camera.rays((boxes @ _TO_RIM).reshape(-1, len(_RIM), 2)), camera.mount.up)

    def box_shares(self) -> np.ndarray:
        """Nx2: how much of each window's width and height its box takes."""
        return (self.halves / self.halves.max(axis=1, keepdims=True)) / _MARGIN

    def rays(self, side: int) -> np.ndarray:
        """N x side x side x 3, at depth 1 in their window: through each pixel of a crop."""
        return _rays(self, side)

    def controls(self, camera: Camera, side: int) -> tuple[np.ndarray, np.ndarray]:
        """Where crops of `side` pixels come from.

        Returns:
            (N, 2, CONTROLS, CONTROLS) x and y in the picture, and (N,) how often to halve it first.
        """
        return _controls(self, camera.lens, side, min(camera.width, camera.height))

    def crops(self, picture: np.ndarray | Pyramid, camera: Camera, side: int) -> np.ndarray:
        """N x side x side x 3."""
        pyramid = picture if isinstance(picture, Pyramid) else Pyramid(picture)
        return pyramid.crops(*self.controls(camera, side), side)

    def geometry(self, camera: Camera) -> np.ndarray:
        """Nx5: whether gravity is known, the sine and cosine of the ray's elevation, and `halves`."""
        return _geometry(self, camera.mount)

    def log_depth_units(self, camera: Camera, cells: int, encoding: str) -> np.ndarray:
        """N x cells²: from a cell's depth in the `encoding`, times the window's pixel height, to its own."""
        factor = _NOMINAL_FOCAL / camera.K[1, 1] if encoding == "plain" else 1.0
        return _log_depth_units(self, cells, factor, encoding == "normalized", camera.mount.up)


@compiled
def _around(rims: np.ndarray, up: Vec3) -> Windows:
    windows = Windows(np.empty((len(rims), 3, 3)), np.empty((len(rims), 2)))
    for row in range(len(rims)):
        ray = ZERO
        for edge in range(4):
            ray = add(ray, vec(rims[row, edge]))
        ray = unit(ray)
        # Straight down has no horizon, so there the picture's own bottom decides.
        right = unit(cross(ray, add(up, (0.0, -1e-6, 0.0))))
        frame = right, cross(ray, right), ray
        (edge_x, edge_y), (corner_x, corner_y) = _reach(frame, rims[row, :4]), _reach(frame, rims[row, 4:])
        across, down = (edge_x + corner_x) / 2 + 1e-9, (edge_y + corner_y) / 2 + 1e-9
        # A thin object is stretched half way to a square: more pixels for it, and still some surroundings.
        longer = max(across, down)
        put_mat(windows.frames[row], frame)
        put(windows.halves[row], (_MARGIN * math.sqrt(across * longer), _MARGIN * math.sqrt(down * longer)))
    return windows


@inner
def _reach(frame: Mat3, rays: np.ndarray) -> tuple[float, float]:
    """The largest tangents across and down."""
    across, down = 0.0, 0.0
    for row in range(len(rays)):
        x, y, z = apply(frame, vec(rays[row]))
        across, down = max(across, abs(x) / max(z, _LEAST_AHEAD)), max(down, abs(y) / max(z, _LEAST_AHEAD))
    return across, down


@inner
def _grid(windows: Windows, row: int, count: int, side: int) -> Mat3:
    """From (column, line, 1) to a ray, for `count` points a side, from a crop's first pixel to its last."""
    right, down, _ = frame = mat(windows.frames[row])
    across, along = windows.halves[row, 0] * (1 - 1 / side), windows.halves[row, 1] * (1 - 1 / side)
    step = 2 / (count - 1)
    return scale(step * across, right), scale(step * along, down), combine((-across, -along, 1.0), frame)


@inner
def _ray(grid: Mat3, column: int, line: int) -> Vec3:
    return combine((float(column), float(line), 1.0), grid)


@compiled
def _rays(windows: Windows, side: int) -> np.ndarray:
    rays = np.empty((len(windows.frames), side, side, 3))
    for row, line, column in np.ndindex(rays.shape[:3]):
        put(rays[row, line, column], _ray(_grid(windows, row, side, side), column, line))
    return rays


@compiled
def _controls(windows: Windows, lens: Lens, side: int, shorter_side: int) -> tuple[np.ndarray, np.ndarray]:
    count, middle = len(windows.frames), CONTROLS // 2
    points, levels = np.empty((count, 2, CONTROLS, CONTROLS)), np.empty(count, np.int64)
    for row in range(count):
        grid, xs, ys = _grid(windows, row, CONTROLS, side), points[row, 0], points[row, 1]
        for line, column in np.ndindex(xs.shape):
            x, y = pixel_of(lens, _ray(grid, column, line))
            seen = abs(x) < _FAR_OUTSIDE and abs(y) < _FAR_OUTSIDE  # NaN is behind the camera
            xs[line, column], ys[line, column] = (x, y) if seen else (-_FAR_OUTSIDE, -_FAR_OUTSIDE)
        x, y = xs[middle, middle], ys[middle, middle]
        across = math.hypot(xs[middle, middle + 1] - x, ys[middle, middle + 1] - y)
        down = math.hypot(xs[middle + 1, middle] - x, ys[middle + 1, middle] - y)
        # Bilinear sampling aliases past a halving.
        shrink = math.sqrt(2 * across * down) * CONTROLS / side
        levels[row] = math.log2(min(max(shrink, 1.0), shorter_side))
    return points, levels


@compiled
def _geometry(windows: Windows, mount: Mount) -> np.ndarray:
    table = np.empty((len(windows.frames), 5), np.float32)
    for row in range(len(table)):
        sine, (across, down) = dot(vec(windows.frames[row, 2]), mount.up), windows.halves[row]
        put(table[row], (1.0 * mount.pitch_known, sine, math.sqrt(max(1 - sine**2, 0.0)), across, down))
    return table


@compiled
def _log_depth_units(windows: Windows, cells: int, factor: float, normalized: bool, up: Vec3) -> np.ndarray:
    logs = np.empty((len(windows.frames), cells**2), np.float32)
    for row in range(len(logs)):
        grid = _grid(windows, row, cells, cells)
        top, bottom = _ahead(_ray(grid, cells // 2, 0)), _ahead(_ray(grid, cells // 2, cells - 1))
        across, down, _ = add(scale(1 / bottom[2], bottom), scale(-1 / top[2], top))
        height = math.hypot(across, down) * cells / (cells - 1)  # pixels over f
        for cell in range(cells**2):
            ray = _ahead(_ray(grid, cell % cells, cell // cells))
            pitched = max(pitch_factor(ray, up), 0.1) if normalized else 1.0
            logs[row, cell] = math.log(factor * pitched / (height * ray[2]))
    return logs


@inner
def _ahead(ray: Vec3) -> Vec3:
    return ray[0], ray[1], max(ray[2], _LEAST_AHEAD)
