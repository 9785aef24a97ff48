"""`Detections` as RViz markers."""

import math
from functools import cache
from typing import Any

import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.io.drawing import label_colour
from ovmono3d_core.io.messages.detections import Ids
from ovmono3d_core.io.messages.geometry import point_message, pose_message, pose_messages, vector_message
from ovmono3d_core.io.messages.types import Make

_MARKER = "visualization_msgs/msg/Marker"
_ARROW, _CUBE, _TEXT = 0, 1, 9
_DELETE_ALL = 3
_SLOWEST_ARROW = 0.2  # m/s


def markers_message(
    make: Make, header: Any, found: Detections, ids: Ids = None, velocities: np.ndarray | None = None
) -> Any:
    """A MarkerArray that first clears the last one, so no marker needs a lifetime.

    `velocities` is Nx3, in metres a second, with NaN where one is unknown.
    """
    markers = [make(_MARKER, header=header, action=_DELETE_ALL)]

    letter_heights = np.clip(found.sizes.max(axis=1) / 6, 0.03, 0.6)
    tops = found.centers + found.rotations[..., 2] * (found.sizes[:, 2] / 2 + letter_heights)[:, None]
    speeds = np.full(len(found), np.nan) if velocities is None else np.linalg.norm(velocities, axis=1)

    @cache
    def colour(label: str, alpha: float) -> Any:
        red, green, blue = (channel / 255 for channel in label_colour(label))
        return make("std_msgs/msg/ColorRGBA", r=red, g=green, b=blue, a=alpha)

    def add(namespace: str, row: int, alpha: float, scale: Any, **fields: Any) -> None:
        fields["color"], fields["scale"] = colour(found.labels[row], alpha), vector_message(make, scale)
        markers.append(make(_MARKER, header=header, ns=namespace, id=row, **fields))

    for row, pose in enumerate(pose_messages(make, found)):
        add("boxes", row, 0.45, found.sizes[row].tolist(), type=_CUBE, pose=pose)

        center, letter_height, speed = found.centers[row], float(letter_heights[row]), float(speeds[row])
        text = f"{found.labels[row]} " + (f"{found.scores[row]:.2f}" if ids is None else f"#{ids[row]}")
        if velocities is not None and math.isfinite(speed):
            text += f"\n{speed:.1f} m/s"
            if speed >= _SLOWEST_ARROW:  # the arrow ends where the centre will be in a second
                ends = [point_message(make, end) for end in ((0, 0, 0), velocities[row])]
                widths = np.array([0.3, 0.6, 0.0]) * letter_height
                add("velocities", row, 1.0, widths, type=_ARROW, pose=pose_message(make, center), points=ends)
        above = pose_message(make, tops[row].tolist())
        # RViz takes the width of a space from the x scale.
        add("labels", row, 1.0, (letter_height / 3, 0, letter_height), type=_TEXT, pose=above, text=text)
    return make("visualization_msgs/msg/MarkerArray", markers=markers)
