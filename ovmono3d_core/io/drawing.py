"""Pictures of cuboids: over the image, and from above."""

import zlib
from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ovmono3d_core.detections import Detections
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.cuboid import EDGES
from ovmono3d_core.geometry.ground import UPRIGHT, level_axes

Colour = tuple[int, int, int]
# Told apart at a glance, and light enough to carry black text.
_PALETTE = (
    *("ff5555", "ff9f1c", "ffe600", "9bff3c", "1fcf6b", "2ef2e0", "38a8ff"),
    *("9a8cff", "e066ff", "ff7eb9", "ffd2a6", "b8e0ff", "c9a227"),
)
_SEED = 227  # one under which the commonest prompts of roads, rooms and warehouses do not share colours
_GRID: Colour = (70, 74, 82)
_CHI2_95_IN_A_PLANE = 5.991


def label_colour(label: str) -> Colour:
    """The same bright colour for a label in every frame, picture and run."""
    red, green, blue = bytes.fromhex(_PALETTE[zlib.crc32(label.encode(), _SEED) % len(_PALETTE)])
    return red, green, blue


def draw_overlay(
    rgb: np.ndarray,
    camera: Camera,
    found: Detections,
    colour: Colour | None = None,
    captions: Sequence[str] | None = None,
) -> np.ndarray:
    """A copy of the image with each cuboid, its thin 2D box and a caption (label, score and range)."""
    canvas = np.array(rgb)
    weight = max(1, round(max(rgb.shape[:2]) / 500))
    ranges = np.linalg.norm(found.centers, axis=1)
    colours = [colour or label_colour(label) for label in found.labels]
    farthest_first = np.argsort(-ranges)
    edges = _edge_pixels(camera, found.corners)
    for row in farthest_first:
        x1, y1, x2, y2 = found.boxes2d[row].round().astype(int).tolist()
        cv2.rectangle(canvas, (x1, y1), (x2, y2), [channel // 2 for channel in colours[row]], 1)
        for edge in edges[row]:
            _polyline(canvas, edge[np.isfinite(edge).all(axis=1)], colours[row], weight)
    if captions is None:
        captions = [
            f"{a} {b:.2f}, {c:.1f} m" for a, b, c in zip(found.labels, found.scores, ranges, strict=True)
        ]
    for row in farthest_first:
        _caption(canvas, captions[row], found.boxes2d[row, :2], colours[row], 9 + 3 * weight)
    return canvas


def draw_top_down(camera: Camera, found: Detections, side: int = 640) -> np.ndarray:
    """Footprints and 95% position ellipses from above, with the camera at the middle of the bottom."""
    canvas = np.full((side, side, 3), 28, np.uint8)
    forward, left, _ = level_axes(UPRIGHT if camera.up is None else camera.up).T
    flatten = -np.stack([left, forward])
    footprints = found.corners @ flatten.T
    behind, reach = footprints[..., 1].max(initial=0.0), -footprints[..., 1].min(initial=-1.0)
    scale = 0.9 * side / max(reach + behind, 2 * np.abs(footprints[..., 0]).max(initial=0.0))
    origin = np.array([side / 2, 0.97 * side - behind * scale])

    step = 10 ** np.floor(np.log10(side / scale / 3))
    step *= next(multiple for multiple in (1, 2, 5, 10) if side / scale / step / multiple <= 8)
    turn = np.linspace(0, 2 * np.pi, 121)
    circle = np.column_stack([np.cos(turn), np.sin(turn)])
    for radius in step * np.arange(1, 9):
        _polyline(canvas, origin + circle * radius * scale, _GRID)
        _caption(canvas, f"{radius:g} m", origin - (0, radius * scale), (150, 154, 162), 11)
    for ray in camera.rays(np.array([[0, camera.K[1, 2]], [camera.width, camera.K[1, 2]]])):
        _polyline(canvas, origin + np.outer([0, 2 * side], flatten @ ray), _GRID)

    for row, label in enumerate(found.labels):
        colour = label_colour(label)
        spread = np.linalg.cholesky(flatten @ found.covariances[row] @ flatten.T + 1e-12 * np.eye(2))
        ellipse = flatten @ found.centers[row] + np.sqrt(_CHI2_95_IN_A_PLANE) * circle @ spread.T
        _polyline(canvas, origin + ellipse * scale, [channel // 2 for channel in colour])
        footprint = origin + footprints[row] * scale
        for edge in footprint[EDGES]:
            _polyline(canvas, edge, colour, 2)
        _caption(canvas, label, footprint.min(axis=0), colour, 12)
    return canvas


def draw_both_views(rgb: np.ndarray, camera: Camera, found: Detections) -> np.ndarray:
    return np.hstack([draw_overlay(rgb, camera, found), draw_top_down(camera, found, len(rgb))])


def _edge_pixels(camera: Camera, corners: np.ndarray) -> np.ndarray:
    """Nx12xKx2. Edges are sampled because a lens bends them and some pass behind the camera."""
    start, end = corners[:, EDGES[:, 0], None], corners[:, EDGES[:, 1], None]
    points = start + (end - start) * np.linspace(0, 1, 17)[:, None]
    pixels = camera.project(points)
    if camera.distortion is not None:
        # Outside the calibrated field a lens polynomial folds back into the picture.
        cosines = (camera.rays(np.nan_to_num(pixels)) * points).sum(-1) / np.linalg.norm(points, axis=-1)
        pixels[cosines < 0.9999] = np.nan
    return pixels


def _polyline(canvas: np.ndarray, points: np.ndarray, colour: Sequence[int], weight: int = 1) -> None:
    sixteenths = (np.clip(points, -1e5, 1e5) * 16).astype(np.int32)
    cv2.polylines(canvas, [sixteenths], False, colour, weight, cv2.LINE_AA, 4)


@lru_cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    from matplotlib import get_data_path  # its DejaVu covers far more scripts than OpenCV's fonts

    return ImageFont.truetype(f"{get_data_path()}/fonts/ttf/DejaVuSans.ttf", size)


def _caption(canvas: np.ndarray, text: str, bottom_left: np.ndarray, colour: Colour, size: int) -> None:
    if not text:
        return
    tag = Image.new("RGB", (int(_font(size).getlength(text)) + 4, round(1.3 * size)), colour)
    ImageDraw.Draw(tag).text((2, 0), text, (0, 0, 0), _font(size))
    pixels = np.asarray(tag)[: canvas.shape[0], : canvas.shape[1]]
    height, width = pixels.shape[:2]
    if bottom_left[1] < 0:
        return
    x = int(np.clip(bottom_left[0], 0, canvas.shape[1] - width))
    y = int(np.clip(bottom_left[1] - height, 0, canvas.shape[0] - height))
    canvas[y : y + height, x : x + width] = pixels
