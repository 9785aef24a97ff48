"""OWL-ViT and OWLv2 as a `Detector2D`."""

import json
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np

from ovmono3d_core.detect.text import TextEncoder
from ovmono3d_core.detect.views import Candidates, Layout, View
from ovmono3d_core.engines.gpu import MAX_FRAME_SIDE
from ovmono3d_core.engines.network import open_network
from ovmono3d_core.engines.spec import Arrays, NetworkSpec
from ovmono3d_core.engines.weights import model_identity
from ovmono3d_core.geometry.boxes2d import box_iou
from ovmono3d_core.settings import DetectorSettings

TAPS = 8  # lines of the frame in a line of a view: enough for Lanczos, or for two halvings and bilinear
_GRAPH_FORMAT = 1

_CLEAR_SCORE = 0.1  # a box this sure must be in both results
_SAME_OBJECT_IOU = 0.6
_MIN_MEAN_IOU = 0.88
_MAX_SCORE_ERROR = 0.33  # mean size of the log of the ratio; a sound INT8 engine has about 0.15
_LOST_SCORE = 0.02
_MIN_TEXT_COSINE = 0.999


def network_specs(model: str) -> tuple[NetworkSpec, NetworkSpec]:
    """The image network and the text network. Being apart, they never wait for each other."""
    (name, files), maker = model_identity(model), "ovmono3d_core.detect.owl_export"
    return (
        NetworkSpec(name, f"{maker}:image_network", (model,), (_GRAPH_FORMAT, files), int8=True),
        NetworkSpec(f"{name} (text)", f"{maker}:text_network", (model,), (_GRAPH_FORMAT, files), int8=True),
    )


def read_layout(folder: Path) -> Layout:
    return Layout(**json.loads((folder / "layout.json").read_bytes()))


class OwlDetector:
    def __init__(self, settings: DetectorSettings) -> None:
        image_spec, text_spec = network_specs(settings.detector)
        self.network = image = open_network(image_spec, settings)
        text = open_network(text_spec, settings, image.backend)
        self.backend, self.precision, self.folder = image.backend, image.precision, image.folder
        self.warnings, self.layout = image.warnings + text.warnings, read_layout(image.folder)
        encoder = TextEncoder(text)
        self.queries, self.encode = encoder.queries_with_negatives, encoder.encode

    def find(self, rgb: np.ndarray, views: Sequence[View], queries: np.ndarray) -> list[Candidates]:
        calls = [{**pixels, "queries": queries} for pixels in pixel_inputs(rgb, views, self.network.gpu)]
        return [_candidates(table) for (tables,) in self.network.run(calls) for table in tables]

    def find_with_patches(
        self, rgb: np.ndarray, views: Sequence[View], queries: np.ndarray
    ) -> list[tuple[Candidates, np.ndarray]]:
        """As `find`, with each view's features too: rows x columns x channels."""
        calls = [{**pixels, "queries": queries} for pixels in pixel_inputs(rgb, views, self.network.gpu)]
        return [
            (_candidates(table), patches[..., 4:])
            for outputs in self.network.run(calls, also=["patches"])
            for table, patches in zip(*outputs, strict=True)
        ]


def _candidates(table: np.ndarray) -> Candidates:
    return Candidates(table[:, :4], table[:, 4], table[:, 5].astype(np.int64), table[:, 6:])


def pixel_inputs(rgb: np.ndarray, views: Sequence[View], gpu: bool) -> list[Arrays]:
    """Each view's pixels or, for each run of views of one size, the frame and how a GPU cuts them."""
    if not gpu:
        return [{"views": view.pixels(rgb)[None]} for view in views]
    if max(rgb.shape) > MAX_FRAME_SIDE or any(2 ** len(view.resizes()) > TAPS for view in views):
        # Each view is cut on the CPU, and is a frame of its own.
        return [{"frame": view.pixels(rgb), **taps((View(0, 0, *view[4:], *view[4:]),))} for view in views]
    frame = np.ascontiguousarray(rgb)
    return [{"frame": frame, **taps(tuple(run))} for _, run in groupby(views, key=lambda view: view[4:])]


@lru_cache(maxsize=64)
def taps(views: tuple[View, ...]) -> Arrays:
    """The inputs with which `Resample` gives what `View.pixels` does."""
    axes = {"rows": 1, "columns": 0}
    return {name: np.stack([_axis_taps(view, axis) for view in views]) for name, axis in axes.items()}


def _axis_taps(view: View, axis: int) -> np.ndarray:
    """OpenCV shows its weights by resizing a comb, whose column c marks the lines at c modulo a period."""
    length, period = view[2 + axis] - view[axis], 2 * TAPS
    comb = np.eye(period, dtype=np.float32)[np.arange(length) % period]
    for size, interpolation in view.resizes():
        comb = cv2.resize(comb, (period, size[axis]), interpolation=interpolation)
    teeth = np.argsort(-np.abs(comb), axis=1)[:, :TAPS]
    centers = (np.arange(len(comb))[:, None] + 0.5) * length / len(comb) - 0.5
    places = view[axis] + (teeth + period * np.rint((centers - teeth) / period)).clip(0, length - 1)
    return np.stack([places, np.take_along_axis(comb, teeth, axis=1)], axis=-1).astype(np.float32)


def compare_embeddings(actual: np.ndarray, expected: np.ndarray) -> str:
    cosine = (actual * expected).sum(axis=1).min()
    return "" if cosine > _MIN_TEXT_COSINE else f"its text embeddings are at cosine {cosine:.4f} to FP32's"


def compare_boxes(actual: np.ndarray, expected: np.ndarray) -> str:
    return compare_candidates(list(map(_candidates, actual)), list(map(_candidates, expected)))


def compare_candidates(actual: Sequence[Candidates], expected: Sequence[Candidates]) -> str:
    """How some views' candidates depart from FP32's; empty if they agree."""
    errors = []
    for these, those in zip(actual, expected, strict=True):
        errors += [*_errors(these, those), *_errors(those, these)]
    if not errors:  # a model that finds none of these things leaves nothing to compare
        return ""
    overlaps, log_ratios = np.transpose(errors)
    overlap, score_error = overlaps.mean(), np.abs(log_ratios).mean()
    if not (overlap >= _MIN_MEAN_IOU and score_error <= _MAX_SCORE_ERROR):
        return f"its boxes overlap FP32's by {overlap:.2f}, and scores are {np.expm1(score_error):.0%} off"
    return ""


def _errors(these: Candidates, those: Candidates) -> np.ndarray:
    """Rows of IoU and log score ratio between each clear box and its counterpart.

    Any patch may be the counterpart: rounding can move an object to the next one.
    """
    clear = these.scores > _CLEAR_SCORE
    overlaps = box_iou(these.boxes[clear], those.boxes)
    same_object = (overlaps > _SAME_OBJECT_IOU) & (these.queries[clear, None] == those.queries)
    scores = np.maximum((same_object * those.scores).max(axis=1), _LOST_SCORE)
    return np.column_stack([(same_object * overlaps).max(axis=1), np.log(scores / these.scores[clear])])
