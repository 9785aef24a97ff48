"""Precision-recall curves, error against range, the worst frames, and a dataset's labels over its images."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ovmono3d_core.detections import Detections
from ovmono3d_core.evaluation.omni3d_ap import RECALLS
from ovmono3d_core.evaluation.plain import Errors
from ovmono3d_core.evaluation.run import Run
from ovmono3d_core.evaluation.scores import NAMED_IOUS, Scores
from ovmono3d_core.evaluation.table import counted
from ovmono3d_core.io.captions import Colour
from ovmono3d_core.io.datasets.frames import Frame, Truths
from ovmono3d_core.io.drawing import draw_overlay
from ovmono3d_core.io.images import write_rgb
from ovmono3d_core.io.outputs import atomic_output

WORST_FRAMES = 8
_MAX_CURVES = 10
_MAX_DOTS = 5000
_MAX_CAPTIONS = 10  # more would bury the picture
_GREEN: Colour = (80, 230, 100)
_GREY: Colour = (175, 175, 175)
_RED: Colour = (255, 110, 90)


def write_pictures(folder: Path, run: Run, scores: Scores) -> None:
    charts = {"precision_recall": _precision_recall(scores), "error_by_range": _error_by_range(scores.errors)}
    for name, figure in charts.items():
        with atomic_output(folder / f"{name}.png") as partial:
            figure.savefig(partial)

    faults, places = scores.errors.faults_per_frame(), list(run.labelled)
    worst = [row for row in np.argsort(-faults, kind="stable")[:WORST_FRAMES] if faults[row]]
    ranks = {places[row]: rank for rank, row in enumerate(worst, 1)}
    for place, frame in enumerate(islice(run.dataset.frames, max(ranks, default=-1) + 1)):
        if place in ranks and frame.truths is not None:
            outcome = run.outcomes[place]
            picture = _draw_comparison(frame, frame.truths, outcome.found[outcome.kept])
            write_rgb(folder / f"worst_{ranks[place]}_{frame.stem}.jpg", picture)


def write_label_overlays(folder: Path, frames: Iterable[Frame]) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    written = 0
    for frame in frames:
        if frame.truths is not None:
            write_rgb(
                folder / f"{frame.stem}.jpg", _draw_truths(frame.load_rgb(), frame, frame.truths, named=True)
            )
            written += 1
    return written


def _draw_comparison(frame: Frame, truths: Truths, found: Detections) -> np.ndarray:
    """The labels above; below, the detections in red, with the labels over them."""
    rgb, found = frame.load_rgb(), found[np.argsort(-found.scores)]
    lower = draw_overlay(rgb, frame.camera, found[_MAX_CAPTIONS:], _RED, [""] * len(found))
    lower = draw_overlay(lower, frame.camera, found[:_MAX_CAPTIONS], _RED)
    return np.vstack(
        [_draw_truths(rgb, frame, truths, named=True), _draw_truths(lower, frame, truths, named=False)]
    )


def _draw_truths(picture: np.ndarray, frame: Frame, truths: Truths, named: bool) -> np.ndarray:
    """Green if counted in AP, grey if ignored."""
    is_counted = counted(truths, frame.camera.height)
    for boxes, colour in ((truths.boxes[~is_counted], _GREY), (truths.boxes[is_counted], _GREEN)):
        ranges = np.linalg.norm(boxes.centers, axis=1)
        captions = [f"{a}, {b:.1f} m" * named for a, b in zip(boxes.labels, ranges, strict=True)]
        picture = draw_overlay(picture, frame.camera, boxes, colour, captions)
    return picture


def _precision_recall(scores: Scores) -> Figure:
    panels = {"2D, IoU 0.50": scores.curves["2d"].precision[:, 0]}
    for percent, column in NAMED_IOUS.items():
        panels[f"3D, IoU 0.{percent}"] = scores.curves["3d"].precision[:, column]
    commonest = [
        row for row in np.argsort(-scores.counted, kind="stable")[:_MAX_CURVES] if scores.counted[row]
    ]
    figure = Figure((14, 4), layout="constrained")
    for axes, (title, precision) in zip(figure.subplots(1, 4, sharey=True), panels.items(), strict=True):
        lines = axes.plot(100 * RECALLS, 100 * precision[commonest].T)
        axes.set(title=title, xlabel="recall (%)", xlim=(0, 100), ylim=(0, 102))
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("precision (%)")
    names = [f"{scores.table.categories[row]:.30} ({scores.counted[row]})" for row in commonest]
    for text in axes.legend(
        lines, names, title="counted truths", loc="upper left", bbox_to_anchor=(1, 1)
    ).texts:
        text.set_parse_math(False)
    return figure


def _error_by_range(errors: Errors) -> Figure:
    figure = Figure((14, 4), layout="constrained")
    bins = [row for row in errors.by_range() if row["findable"]]
    inside = [(errors.ranges >= row["from_m"]) & (errors.ranges < (row["to_m"] or np.inf)) for row in bins]
    middles = [np.median(errors.ranges[rows & errors.pooled]) for rows in inside]
    dots = np.flatnonzero(errors.pooled & errors.is_found)
    dots = dots[:: len(dots) // _MAX_DOTS + 1]
    panels = (
        ("found (%)", "found", None),
        ("centre error (m)", "center_error_m", errors.values["distance"]),
        ("size error (%)", "size_error", 100 * errors.values["size"]),
        ("yaw error (degrees)", "yaw_error_deg", errors.values["yaw"]),
    )
    for axes, (title, key, values) in zip(figure.subplots(1, 4, sharex=True), panels, strict=True):
        if values is not None:
            axes.plot(errors.ranges[dots], values[dots], ".", markersize=3, alpha=0.35, label="one object")
        axes.plot(
            middles, np.array([row[key] for row in bins], dtype=float), "o-", color="C1", label="median"
        )
        axes.set(title=title, xlabel="true range (m)", ylim=(0, 102 if values is None else None))
        axes.grid(alpha=0.3)
    figure.axes[1].legend(loc="upper left")
    return figure
