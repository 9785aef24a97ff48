"""One labelled frame to training crops, made by the code that makes them when running."""

from dataclasses import replace

import cv2
import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.geometry.boxes2d import box_areas, box_iou
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.crops import OUTSIDE
from ovmono3d_core.geometry.windows import Windows
from ovmono3d_core.lift.head import network_inputs
from ovmono3d_core.lift.size_table import has_front
from ovmono3d_core.networks.crop_design import Design

TRUTH, WEIGHT, DETECTED = range(4, 7)  # the columns of `candidates`, after the box
_FEWEST_CROPS, _MOST_CROPS = 10, 24
_DETECTED_SHARE = 0.6
_SMALLEST_SIDE, _DETAILED_SIDE = 5, 60  # pixels; smaller things are many, and teach less
_SAME_OBJECT, _WELL_FRAMED = 0.3, 0.6  # overlaps with the cuboid's outline
_HIDDEN_EDGES = (0.2, 0.08, 0.2, 0.52)  # how often it is the left, top, right or bottom that is out of view
_NOISE = np.random.default_rng(0).normal(128, 16, (509, 509, 3)).astype(np.uint8)


def candidates(truths: Detections, clear: np.ndarray, detected: np.ndarray) -> np.ndarray:
    """Rows of box, truth, weight, and 1 if it is the detector's. `clear` marks truths.

    `detected` has rows of box, score and the first truth with its label. A box that touches no such truth
    teaches nothing: few datasets label everything.
    """
    rows = np.flatnonzero(clear)
    ones = np.ones(len(rows))
    outlines = np.column_stack([truths.boxes2d[rows], rows, ones, 0 * ones])
    # Where the labels say what is visible, that stands in for a detector's box.
    visible = np.column_stack([truths.tight_boxes2d[rows], rows, 1.5 * ones, ones])
    outlines = np.concatenate([outlines, visible[(visible[:, :4] != outlines[:, :4]).any(axis=1)]])
    if not len(detected):
        return outlines
    labels = np.array(truths.labels)
    overlaps, alike = (
        box_iou(detected[:, :4], truths.boxes2d),
        labels[detected[:, 5].astype(int), None] == labels,
    )
    overlaps *= alike | (overlaps > _WELL_FRAMED)
    best = overlaps.max(axis=1)
    weights = np.sqrt(detected[:, 4]) * np.where(best > _SAME_OBJECT, 1, 0.5)
    found = np.column_stack([detected[:, :4], overlaps.argmax(axis=1), weights, np.ones(len(best))])
    found = found[best > 0.03]
    found[:, WEIGHT] *= (
        _DETECTED_SHARE / (1 - _DETECTED_SHARE) * max(len(rows), 1) / max(found[:, WEIGHT].sum(), 0.5)
    )
    return np.concatenate([outlines, found])


def example(
    rgb: np.ndarray,
    camera: Camera,
    truths: Detections,
    choices: np.ndarray,
    design: Design,
    rng: np.random.Generator,
    hidden_share: float = 0.0,
) -> dict[str, np.ndarray]:
    """Crops around some of `choices` (from `candidates`), with their truths in each window's frame.

    In `hidden_share` of them, part of the object is behind something or past the picture's border.
    """
    if len(choices):
        count = np.clip(2 * np.count_nonzero(choices[:, DETECTED] == 0), _FEWEST_CROPS, _MOST_CROPS)
        weights = choices[:, WEIGHT] * np.minimum(
            np.sqrt(box_areas(choices[:, :4])) / _DETAILED_SIDE + 0.05, 1
        )
        choices = choices[rng.choice(len(choices), count, p=weights / weights.sum())]
    boxes = _jittered(choices, rng)
    overlaps = np.maximum(box_iou(boxes, truths.boxes2d), box_iou(boxes, truths.tight_boxes2d))
    # A box that has moved may frame a neighbour.
    rows = (overlaps + 0.2 * (choices[:, TRUTH, None] == np.arange(len(truths)))).argmax(axis=1)
    rgb, seen_by, boxes, left = _reframed(rgb, camera, boxes, rng)
    kept = (left > 0.25) & ((boxes[:, 2:] - boxes[:, :2]).min(axis=1) >= _SMALLEST_SIDE)
    boxes, rows, overlaps = boxes[kept], rows[kept], overlaps[kept, rows[kept]]

    boxes, edges = _shortened(boxes, hidden_share, rng)
    windows = Windows.around(seen_by, boxes)
    mirrors = rng.choice([-1.0, 1.0], len(rows))[:, None]
    windows.frames[:, 0] *= mirrors
    centers = (windows.frames @ truths.centers[rows, :, None])[..., 0]
    rotations = windows.frames @ truths.rotations[rows]
    rotations[:, :, 1] *= mirrors
    ahead = centers[:, 2] > 0.5 * np.linalg.norm(centers, axis=1)
    centers[~ahead] = 0, 0, 1
    targets = {
        "centers": centers,
        "sizes": truths.sizes[rows],
        "rotations": rotations,
        "ups": rotations[:, :, 2] if camera.up is None else windows.frames @ camera.up,
        "fronted": has_front(truths.labels)[rows],
        "matched": ahead & (overlaps > _SAME_OBJECT),
        "framing": np.interp(overlaps, (_SAME_OBJECT - 0.05, _WELL_FRAMED), (0, 1)),
    }
    inputs = network_inputs(relit(rgb, rng), seen_by, windows, design)
    _cover(inputs["crops"], windows, np.where((mirrors[:, 0] < 0) & (edges % 2 == 0), 2 - edges, edges), rng)
    return inputs | {name: values.astype(np.float32) for name, values in targets.items()}


def _jittered(choices: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A detector's box is tighter than the cuboid's outline, and leaves out what is hidden."""
    count, boxes = len(choices), choices[:, :4]
    loosened = (choices[:, DETECTED, None] == 0) & (rng.random((count, 1)) < 0.75)
    inwards = np.abs(rng.normal(0, 0.06, (count, 4))) + rng.normal(0, 0.03, (count, 4))
    inwards += (rng.random((count, 4)) < 0.05) * rng.uniform(0, 0.3, (count, 4))
    inwards += (rng.random((count, 1)) < 0.12) * rng.normal(0.05, 0.35, (count, 4))  # parts, and groups
    inwards = (loosened * inwards + 0.025 * rng.standard_t(4, (count, 4))).clip(-1, 0.4)
    return boxes + inwards * [1, 1, -1, -1] * np.tile(boxes[:, 2:] - boxes[:, :2], 2)


def _shortened(boxes: np.ndarray, share: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The boxes, with one edge of some moved well inwards. Also which edge that is, or -1."""
    sides = np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    chosen = (rng.random(len(boxes)) < share) & (sides.min(axis=1) > 4 * _SMALLEST_SIDE)
    edges = np.where(chosen, rng.choice(4, len(boxes), p=_HIDDEN_EDGES), -1)
    lost = (edges[:, None] == np.arange(4)) * rng.uniform(0.25, 0.75, (len(boxes), 1))
    return boxes + lost * sides * [1, 1, -1, -1], edges


def _cover(crops: np.ndarray, windows: Windows, edges: np.ndarray, rng: np.random.Generator) -> None:
    """Paints over what lies past each box's edge: as the border, a plain surface, or another crop."""
    side = crops.shape[1]
    steps, reaches = (2 * np.arange(side) + 1) / side - 1, windows.box_shares()
    for row in np.flatnonzero(edges >= 0):
        is_end, axis = divmod(edges[row], 2)
        past = (steps if is_end else -steps) + rng.normal(0, 0.08) * steps[:, None] > reaches[row, axis]
        kind = rng.random()
        cover = OUTSIDE if kind < 0.45 else rng.uniform(20, 235) * rng.uniform(0.7, 1, 3)
        if kind > 0.65:
            cover = crops[rng.integers(len(crops))].transpose(1, 0, 2)
        crops[row] = np.where((past.T if axis else past)[..., None], cover, crops[row])


def _reframed(
    rgb: np.ndarray, camera: Camera, boxes: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, Camera, np.ndarray, np.ndarray]:
    """The frame as another camera would see it: narrower, coarser, or without gravity.

    Also the share of each box in view.
    """
    size = np.array([camera.width, camera.height])
    first, cut = (rng.uniform(0, 0.3, (2, 2)) * (rng.random((2, 2)) < 0.2) * size).astype(int)
    rgb = rgb[first[1] : size[1] - cut[1], first[0] : size[0] - cut[0]]
    shrunk = np.ceil((size - first - cut) * (rng.uniform(0.5, 1) if rng.random() < 0.25 else 1)).astype(int)
    scale = shrunk / (size - first - cut)
    rgb = cv2.resize(rgb, shrunk.tolist())
    shift = (0.5 - first) * scale - 0.5
    moved = np.array([[scale[0], 0, shift[0]], [0, scale[1], shift[1]], [0, 0, 1]])
    up = camera.up if rng.random() < 0.75 else None
    boxes = boxes * np.tile(scale, 2) + np.tile(shift, 2)
    inside = boxes.clip(0, np.tile(shrunk, 2))
    seen_by = replace(camera, K=moved @ camera.K, width=shrunk[0], height=shrunk[1], up=up, ground=None)
    return rgb, seen_by, inside, box_areas(inside) / np.maximum(box_areas(boxes), 1e-9)


def relit(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    saturation = rng.uniform(0.5, 1.3) if rng.random() < 0.92 else 0
    colours = saturation * np.eye(3) + (1 - saturation) / 3
    if rng.random() < 0.15:
        colours = colours[rng.permutation(3)]
    colours *= np.exp(rng.normal(0, 0.2) + rng.normal(0, 0.06, (3, 1)))
    rgb = cv2.transform(rgb, np.column_stack([colours, np.full(3, rng.normal(0, 12))]))
    if rng.random() < 0.3:
        rgb = cv2.GaussianBlur(rgb, (5, 5), rng.uniform(0.4, 1.4))
    if rng.random() < 0.3:
        height, width = rgb.shape[:2]
        noise = cv2.repeat(_NOISE, height // len(_NOISE) + 2, width // len(_NOISE) + 2)
        top, left, strength = *rng.integers(len(_NOISE), size=2), rng.uniform(0.1, 0.6)
        rgb = cv2.addWeighted(
            rgb, 1, noise[top : top + height, left : left + width], strength, -128 * strength
        )
    if rng.random() < 0.15:
        _, encoded = cv2.imencode(".jpg", rgb, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(15, 60))])
        rgb = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))
    return rgb
