"""Compares an engine with stored FP32 results. Low precision fails silently, and differently on each chip."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ovmono3d_core import samples
from ovmono3d_core.engines.graphs import Layout
from ovmono3d_core.engines.interface import Backend, Candidates, View
from ovmono3d_core.geometry.boxes2d import box_iou
from ovmono3d_core.io.images import read_rgb

_PICTURES = ("motorcycle.jpg", "coffee.jpg", "astronaut.jpg")
_NAMES = ("motorcycle", "bench", "box", "cup", "spoon", "saucer", "human face", "flag", "rocket", "dog")
PROMPTS = [f"a photo of a {name}." for name in _NAMES]

_CLEAR_SCORE = 0.1  # a box this sure must be in both results
_SAME_OBJECT_IOU = 0.6
_MIN_MEAN_IOU = 0.88
_MAX_SCORE_ERROR = 0.33  # mean size of the log of the ratio; a sound INT8 engine has about 0.15
_LOST_SCORE = 0.02
_MIN_TEXT_COSINE = 0.999


def pictures(layout: Layout) -> Iterator[tuple[np.ndarray, View]]:
    """All at one view size, so that checking compiles only one."""
    size = layout.view_size(4 * layout.side, 3 * layout.side)
    for name in _PICTURES:
        rgb = read_rgb(samples.FOLDER / name)
        right, bottom = min(rgb.shape[1], rgb.shape[0] * 4 // 3), min(rgb.shape[0], rgb.shape[1] * 3 // 4)
        yield rgb, View(0, 0, right, bottom, *size)


def save_reference(folder: Path, ids: np.ndarray, queries: np.ndarray, results: list[Candidates]) -> None:
    boxes, scores, best = map(np.stack, zip(*results, strict=True))
    np.savez(folder / "reference.npz", ids=ids, queries=queries, boxes=boxes, scores=scores, best=best)


def _errors(these: Candidates, those: Candidates) -> np.ndarray:
    """Rows of IoU and log score ratio between each clear box and its counterpart.

    Any patch may be the counterpart: rounding can move an object to the next one.
    """
    clear = these.scores > _CLEAR_SCORE
    overlaps = box_iou(these.boxes[clear], those.boxes)
    same_object = (overlaps > _SAME_OBJECT_IOU) & (these.queries[clear, None] == those.queries)
    scores = np.maximum((same_object * those.scores).max(axis=1), _LOST_SCORE)
    return np.column_stack([(same_object * overlaps).max(axis=1), np.log(scores / these.scores[clear])])


def disagreement(backend: Backend) -> str:
    """How the backend departs from FP32; empty if it agrees."""
    with np.load(backend.folder / "reference.npz") as stored:
        reference = dict(stored)
    cosine = (backend.embed(reference["ids"]) * reference["queries"]).sum(axis=1).min()
    if not cosine > _MIN_TEXT_COSINE:
        return f"its text embeddings are at cosine {cosine:.4f} to FP32's"
    errors = []
    for index, (rgb, view) in enumerate(pictures(Layout.read(backend.folder))):
        expected = Candidates(*(reference[name][index] for name in ("boxes", "scores", "best")))
        (actual,) = backend.find(rgb, [view], reference["queries"])
        if not (np.isfinite(actual.boxes).all() and np.isfinite(actual.scores).all()):
            return "its results are not finite"
        errors += [*_errors(expected, actual), *_errors(actual, expected)]
    if not errors:  # a model that finds none of these things leaves nothing to compare
        return ""
    overlaps, log_ratios = np.transpose(errors)
    overlap, score_error = overlaps.mean(), np.abs(log_ratios).mean()
    if overlap < _MIN_MEAN_IOU or score_error > _MAX_SCORE_ERROR:
        return f"its boxes overlap FP32's by {overlap:.2f}, and scores are {np.expm1(score_error):.0%} off"
    return ""
