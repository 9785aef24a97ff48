"""Cuboids for another detector's Detection2DArray. The node and bags share this."""

from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from ovmono3d_core.detect.region import stands_in
from ovmono3d_core.detections import Detections
from ovmono3d_core.errors import InputError
from ovmono3d_core.io.messages.detections import best_results, boxes_from_message
from ovmono3d_core.io.messages.viewpoint import Viewpoint
from ovmono3d_core.limits import MAX_DETECTIONS, MAX_PROMPT_LENGTH
from ovmono3d_core.settings import Settings

if TYPE_CHECKING:
    from ovmono3d_core.detector import Detector


class BoxSettings(Settings):
    boxes_topic: str = Field(
        "",
        description="Another detector's Detection2DArray, to lift in place of our own boxes.",
    )


def lift_message(
    detector: "Detector",
    message: Any,
    image_frame: str,
    rgb: np.ndarray,
    view: Viewpoint,
    depth: np.ndarray | None,
) -> Detections:
    """The cuboids, best first. The region, the ranges and `max_detections` apply, but not the thresholds."""
    settings, frame = detector.settings, message.header.frame_id.lstrip("/")
    if frame not in ("", image_frame.lstrip("/"), view.optical_frame.lstrip("/")):
        raise InputError(f"the 2D boxes are in frame {frame!r} and the image in {image_frame!r}")
    if len(message.detections) > MAX_DETECTIONS:
        raise InputError(f"there are {len(message.detections):,} 2D boxes; the limit is {MAX_DETECTIONS:,}")
    hypotheses = [result.hypothesis for result in best_results(message)]
    boxes, scores = boxes_from_message(message), np.array([guess.score for guess in hypotheses], float)
    if not np.isfinite(boxes).all():
        raise InputError("a 2D box is not finite")

    rows = np.flatnonzero((boxes[:, 2:] > boxes[:, :2]).all(axis=1) & stands_in(settings.region, boxes))
    rows = rows[np.argsort(-scores[rows], kind="stable")]
    rows = rows if settings.limits_range else rows[: settings.max_detections]
    labels = [_label(hypotheses[row].class_id.strip(), settings.prompts) for row in rows]
    found = detector.lift(rgb, view.camera, boxes[rows], labels, scores[rows], depth)
    if not settings.limits_range:
        return found
    ranges = np.linalg.norm(found.centers, axis=1)
    return found[(ranges >= settings.min_range) & (ranges <= settings.max_range)][: settings.max_detections]


def _label(class_id: str, prompts: tuple[str, ...]) -> str:
    if not 0 < len(class_id) <= MAX_PROMPT_LENGTH:
        raise InputError(f"a 2D box's class_id must have 1 to {MAX_PROMPT_LENGTH} characters")
    if not class_id.isdecimal():
        return class_id
    if int(class_id) >= len(prompts):  # a number says nothing of an object's size
        raise InputError(
            f"a 2D box has the class number {class_id}, and there are {len(prompts)} prompts; "
            "set prompts to the other detector's class names, in its order"
        )
    return prompts[int(class_id)]
