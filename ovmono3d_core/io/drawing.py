"""Pictures of cuboids: over the image, and from above."""

import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

import cv2
import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.cuboid import EDGES
from ovmono3d_core.geometry.ground import UPRIGHT, level_axes
from ovmono3d_core.io.captions import Captions, Colour

if TYPE_CHECKING:
    from ovmono3d_core.tracking import Tracks

# Told apart at a glance, and light enough to carry black text.
_PALETTE = (
    *("ff5555", "ff9f1c", "ffe600", "9bff3c", "1fcf6b", "2ef2e0", "38a8ff"),
    *("9a8cff", "e066ff", "ff7eb9", "ffd2a6", "b8e0ff", "c9a227"),
)
_SEED = 227  # chosen so that the commonest prompts of roads, rooms and warehouses get different colours
_GRID: Colour = (70, 74, 82)
_CHI2_95_IN_A_PLANE = 5.991
_FARTHEST_PIXEL, _FRACTION_BITS = 1e5, 4  # of the fixed-point coordinates that OpenCV draws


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
    in_place: bool = False,
) -> np.ndarray:
    """A copy of the image with each cuboid, its thin 2D box and a caption.

    Args:
        rgb: HxWx3 uint8.
        camera: The image's camera.
        found: Boxes in the optical frame.
        colour: One colour for all, in place of each label's own.
        captions: One for each box, in place of its label, score and range.
        in_place: Draw on `rgb` itself, which spares copying a large frame.
    """
    canvas = rgb if in_place else np.array(rgb)
    weight = max(1, round(max(rgb.shape[:2]) / 500))
    ranges = np.linalg.norm(found.centers, axis=1)
    colours = [colour or label_colour(label) for label in found.labels]
    farthest_first = np.argsort(-ranges)
    edges = _edge_lines(camera, found.corners)
    for row in farthest_first:
        x1, y1, x2, y2 = found.boxes2d[row].round().astype(int).tolist()
        cv2.rectangle(canvas, (x1, y1), (x2, y2), [channel // 2 for channel in colours[row]], 1)
        cv2.polylines(canvas, edges[row], False, colours[row], weight, cv2.LINE_AA, _FRACTION_BITS)
    if captions is None:
        captions = [
            f"{a} {b:.2f}, {c:.1f} m" for a, b, c in zip(found.labels, found.scores, ranges, strict=True)
        ]
    tags = Captions(canvas)
    for row in farthest_first[::-1]:
        tags.add(captions[row], found.boxes2d[row, :2], colours[row], 9 + 3 * weight)
    return canvas


def track_captions(tracks: "Tracks", with_speeds: bool = True) -> list[str]:
    """Each track's label and id, and its speed once that is known."""
    rows = zip(
        tracks.detections.labels,
        tracks.ids,
        np.linalg.norm(tracks.velocities, axis=1),
        tracks.velocity_known & with_speeds,
        strict=True,
    )
    return [
        f"{label} #{number}" + (f", {speed:.1f} m/s" if known else "") for label, number, speed, known in rows
    ]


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
        polyline(canvas, origin + circle * radius * scale, _GRID)
    for ray in camera.rays(np.array([[0, camera.K[1, 2]], [camera.width, camera.K[1, 2]]])):
        polyline(canvas, origin + np.outer([0, 2 * side], flatten @ ray), _GRID)

    for row, label in enumerate(found.labels):
        colour = label_colour(label)
        root = np.linalg.cholesky(flatten @ found.covariances[row] @ flatten.T + 1e-12 * np.eye(2))
        ellipse = flatten @ found.centers[row] + np.sqrt(_CHI2_95_IN_A_PLANE) * circle @ root.T
        polyline(canvas, origin + ellipse * scale, [channel // 2 for channel in colour])
        footprint = origin + footprints[row] * scale
        for edge in footprint[EDGES]:
            polyline(canvas, edge, colour, 2)
    tags = Captions(canvas)
    for radius in step * np.arange(1, 9):
        tags.add(f"{radius:g} m", origin - (0, radius * scale), (150, 154, 162), 11)
    for label, footprint in zip(found.labels, footprints, strict=True):
        tags.add(label, origin + footprint.min(axis=0) * scale, label_colour(label), 12)
    return canvas


def draw_both_views(rgb: np.ndarray, camera: Camera, found: Detections) -> np.ndarray:
    return np.hstack([draw_overlay(rgb, camera, found), draw_top_down(camera, found, len(rgb))])


def _edge_lines(camera: Camera, corners: np.ndarray) -> list[list[np.ndarray]]:
    """Each cuboid's 12 polylines. Edges are sampled: a lens bends them, and some pass behind the camera."""
    start, end = corners[:, EDGES[:, 0], None], corners[:, EDGES[:, 1], None]
    points = start + (end - start) * np.linspace(0, 1, 17)[:, None]
    pixels = camera.project(points)
    if camera.distortion is not None:
        # Outside the calibrated field a lens polynomial folds back into the picture.
        cosines = (camera.rays(np.nan_to_num(pixels)) * points).sum(-1) / np.linalg.norm(points, axis=-1)
        pixels[cosines < 0.9999] = np.nan
    seen, lines = np.isfinite(pixels).all(axis=-1), _fixed_point(np.nan_to_num(pixels))
    # A straight edge needs only its ends, and OpenCV's time goes mostly into the joints.
    straight = (np.abs(pixels) < _FARTHEST_PIXEL).all(axis=(1, 2, 3)) & (camera.distortion is None)
    return [
        list(np.ascontiguousarray(own[:, [0, -1]]))
        if is_straight
        else [line[kept] for line, kept in zip(own, mask, strict=True)]
        for own, mask, is_straight in zip(lines, seen, straight, strict=True)
    ]


def _fixed_point(pixels: np.ndarray) -> np.ndarray:
    return (np.clip(pixels, -_FARTHEST_PIXEL, _FARTHEST_PIXEL) * 2**_FRACTION_BITS).astype(np.int32)


def polyline(canvas: np.ndarray, points: np.ndarray, colour: Sequence[int], weight: int = 1) -> None:
    cv2.polylines(canvas, [_fixed_point(points)], False, colour, weight, cv2.LINE_AA, _FRACTION_BITS)
