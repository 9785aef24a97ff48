"""Detections as JSON records and as lines of text."""

import json
from collections.abc import Sequence
from typing import Any, TextIO

import numpy as np

from ovmono3d_core.detections import Detections

FORMAT = 1


class JsonList:
    """Writes a JSON list to an open file, a record a line, as the records come."""

    def __init__(self, file: TextIO) -> None:
        self._file, self.count = file, 0
        file.write("[")

    def extend(self, rows: list[dict[str, Any]]) -> None:
        for row in rows:
            self._file.write(",\n " * bool(self.count) + json.dumps(row))
            self.count += 1

    def finish(self) -> None:
        self._file.write("]\n")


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


def describe(found: Detections, names: Sequence[str] | None = None) -> str:
    """A line for each object. `names` stand in for the labels."""
    names = found.labels if names is None else names
    lines, label_width = [], max(map(len, names), default=0)
    for row, label in enumerate(names):
        (x, y, z), (length, width, height) = found.centers[row], found.sizes[row]
        deviation = np.sqrt(np.trace(found.covariances[row]))
        lines.append(
            f"  {label:<{label_width}}  {found.scores[row]:.2f}  at ({x:+.2f}, {y:+.2f}, {z:.2f}) "
            f"+/- {deviation:.2f} m, {length:.2f} x {width:.2f} x {height:.2f} m"
        )
    return "\n".join(lines) or "  nothing found"
