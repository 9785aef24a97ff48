"""`Detections` as RViz markers."""

import math
from typing import Any

import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.io.drawing import label_colour
from ovmono3d_core.io.messages.detections import Ids
from ovmono3d_core.io.messages.geometry import point_message, pose_messages, vector_message
from ovmono3d_core.io.messages.types import Make

_MARKER, _POSE = "visualization_msgs/msg/Marker", "geometry_msgs/msg/Pose"
_ARROW, _CUBE, _TEXT = 0, 1, 9
_DELETE_ALL = 3
_SLOWEST_ARROW = 0.2  # m/s


def markers_message(
    make: Make, header: Any, found: Detections, ids: Ids = None, velocities: np.ndarray | None = None
) -> Any:
    """A MarkerArray that first clears the last one, so no marker needs a lifetime.

    `velocities` is Nx3, in metres a second, with NaN where one is unknown.
    """
    letter_heights = np.clip(found.sizes.max(axis=1) / 6, 0.03, 0.6)
    tops = found.centers + found.rotations[..., 2] * (found.sizes[:, 2] / 2 + letter_heights)[:, None]
    velocities = np.full((len(found), 3), np.nan) if velocities is None else velocities
    columns = (column.tolist() for column in (found.sizes, letter_heights, tops, velocities))

    # Building the parts takes most of the time, so markers share those that are equal.
    origin, unturned = (
        point_message(make, (0, 0, 0)),
        make("geometry_msgs/msg/Quaternion", x=0.0, y=0.0, z=0.0, w=1.0),
    )
    colours = {label: (_colour(make, label, 0.45), _colour(make, label, 1.0)) for label in set(found.labels)}
    markers = [make(_MARKER, header=header, action=_DELETE_ALL)]

    def add(namespace: str, row: int, scale: Any, **fields: Any) -> None:
        scale = vector_message(make, scale)
        markers.append(make(_MARKER, header=header, ns=namespace, id=row, scale=scale, **fields))

    rows = zip(found.labels, pose_messages(make, found), *columns, strict=True)
    for row, (label, pose, size, letter_height, top, velocity) in enumerate(rows):
        faint, solid = colours[label]
        add("boxes", row, size, type=_CUBE, pose=pose, color=faint)

        text = f"{label} " + (f"{found.scores[row]:.2f}" if ids is None else f"#{ids[row]}")
        if math.isfinite(speed := math.hypot(*velocity)):
            text += f"\n{speed:.1f} m/s"
            if speed >= _SLOWEST_ARROW:  # the arrow ends where the centre will be in a second
                start = make(_POSE, position=pose.position, orientation=unturned)
                ends, widths = (
                    [origin, point_message(make, velocity)],
                    (0.3 * letter_height, 0.6 * letter_height, 0),
                )
                add("velocities", row, widths, type=_ARROW, pose=start, color=solid, points=ends)
        above = make(_POSE, position=point_message(make, top), orientation=unturned)
        # RViz takes the width of a space from the x scale.
        add(
            "labels",
            row,
            (letter_height / 3, 0, letter_height),
            type=_TEXT,
            pose=above,
            color=solid,
            text=text,
        )
    return make("visualization_msgs/msg/MarkerArray", markers=markers)


def _colour(make: Make, label: str, alpha: float) -> Any:
    red, green, blue = label_colour(label)
    return make("std_msgs/msg/ColorRGBA", r=red / 255, g=green / 255, b=blue / 255, a=alpha)
