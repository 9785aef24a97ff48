"""Detections as JSON records and as lines of text."""

from typing import Any

import numpy as np

from ovmono3d_core.detections import Detections

FORMAT = 1


def records(found: Detections, **source: Any) -> list[dict[str, Any]]:
    """One record for each object, beginning with `source`."""
    return [
        {
            **source,
            "label": label,
            "score": float(found.scores[row]),
            "box2d": found.boxes2d[row].tolist(),
            "center": found.centers[row].tolist(),
            "size": found.sizes[row].tolist(),
            "rotation": found.rotations[row].tolist(),
            "covariance": found.covariances[row].tolist(),
            "format": FORMAT,
        }
        for row, label in enumerate(found.labels)
    ]


def describe(found: Detections) -> str:
    lines, label_width = [], max(map(len, found.labels), default=0)
    for row, label in enumerate(found.labels):
        (x, y, z), (length, width, height) = found.centers[row], found.sizes[row]
        spread = np.sqrt(np.trace(found.covariances[row]))
        lines.append(
            f"  {label:<{label_width}}  {found.scores[row]:.2f}  at ({x:+.2f}, {y:+.2f}, {z:.2f}) "
            f"+/- {spread:.2f} m, {length:.2f} x {width:.2f} x {height:.2f} m"
        )
    return "\n".join(lines) or "  nothing found"
